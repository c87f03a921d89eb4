"""Bands and speaker intervals on simulated scores."""

import numpy as np
import pytest
from scipy.stats import norm

from kaldi_mplda.errors import DataWarning, InputError
from kaldi_mplda.parallel import num_threads
from kaldi_mplda.scores import intervals
from kaldi_mplda.scores.comparison import Resampling, compare_systems
from kaldi_mplda.scores.metrics import Cost, compute_metrics, measure, split_classes


def simulate(seed, n_speakers=30, n_tests=5):
    """Every speaker against every test; some speakers are much easier than others."""
    rng = np.random.default_rng(seed)
    speakers = np.arange(n_speakers), np.repeat(np.arange(n_speakers), n_tests)
    pairs = np.argwhere(np.ones((n_speakers, n_speakers * n_tests)))
    enroll, test = pairs[:, 0], speakers[1][pairs[:, 1]]
    ease, appeal = rng.normal(size=(2, n_speakers))
    means = np.where(enroll == test, 3 + 1.5 * ease[enroll], (appeal[enroll] + appeal[test]) / 2)
    return means + rng.normal(size=len(pairs)), enroll == test, pairs, speakers


@pytest.mark.parametrize(("size", "tolerance"), [((12, 3), 1e-5), ((100, 30), 0.01)])
def test_resampled_metrics_are_those_of_the_repeated_trials(monkeypatch, size, tolerance):
    scores, is_target, pairs, speakers = simulate(0, *size)
    monkeypatch.setattr(intervals, "_TRIALS_PER_BLOCK", len(scores) // 3)
    scores = scores.round(1 if len(scores) < 1000 else 9)
    enroll, test = pairs[:, 0], speakers[1][pairs[:, 1]]
    known, cost, draws = test % 2 == 0, Cost(0.05), intervals.draw_speakers(size[0], 6)
    curve, classes = measure(scores, is_target, cost, known)[1], split_classes(is_target, known)
    samples, curves = intervals.resample_metrics(
        scores, classes, (enroll, test), draws, curve, cost, [curve.operating_point(0.03)]
    )
    for r, counts in enumerate(draws.T.astype(int)):
        rows = np.repeat(
            np.arange(len(scores)), counts[enroll] * np.where(is_target, 1, counts[test])
        )
        slow = compute_metrics(scores[rows], is_target[rows], cost, known[rows])
        for name, values in samples.items():
            assert values[r] == pytest.approx(getattr(slow, name), rel=tolerance), name
        others = scores[rows][~is_target[rows]]
        slow_rates = [(others >= threshold).mean() for threshold in curves.thresholds[::9]]
        assert curves.p_fa[r, ::9] == pytest.approx(slow_rates, abs=1e-5)


def test_intervals_cover_the_true_eer_at_about_their_level():
    rng = np.random.default_rng(0)
    population = np.append(rng.normal(3, 3.25**0.5, 10**6), rng.normal(0, 1.5**0.5, 10**6))
    truth = compute_metrics(population, np.repeat([True, False], 10**6)).eer_percent
    covered = 0
    for seed in range(100):
        scores, is_target, pairs, speakers = simulate(seed)
        settings = {"speakers": speakers, "resampling": Resampling(200, confidence=0.9)}
        result = compare_systems({"a": scores}, is_target, pairs, **settings).overall.results[0]
        covered += (
            result.intervals["eer_percent"].low < truth < result.intervals["eer_percent"].high
        )
    assert 80 <= covered <= 97


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    scores, is_target, pairs, speakers = simulate(0, 60, 10)
    systems = {"base": scores, "same": 2 * scores, "better": scores + 0.3 * is_target}
    base, same, better = compare_systems(
        systems, is_target, pairs, speakers=speakers
    ).overall.results
    assert base.differences == {}
    assert better.intervals["eer_percent"].high > base.metrics.eer_percent
    assert better.differences["eer_percent"].high < 0
    assert not same.differences["eer_percent"].excludes_zero


def test_intervals_follow_the_seed_and_not_the_threads(monkeypatch):
    monkeypatch.setattr(intervals, "_TRIALS_PER_BLOCK", 1000)
    scores, is_target, pairs, speakers = simulate(0)

    def run(threads, seed):
        settings = {"speakers": speakers, "resampling": Resampling(50, seed=seed)}
        with num_threads(threads):
            comparison = compare_systems({"a": scores}, is_target, pairs, **settings)
        return comparison.overall.results[0].intervals

    assert run(1, 0) == run(3, 0) != run(1, 1)


def test_bands_hold_their_lower_edge_and_leave_out_unknown_snr():
    scores, is_target, pairs, _ = simulate(0)
    snr = np.resize([3, 10, 12, 100, np.nan], 150)
    comparison = compare_systems(
        {"a": scores}, is_target, pairs, test_snr=snr, snr_edges=[10, 20, 30]
    )
    assert [str(c.band) for c in comparison.bands] == [
        "below 10 dB",
        "10 to 20 dB",
        "30 dB and above",
    ]
    assert [c.n_targets for c in (comparison.overall, *comparison.bands)] == [150, 30, 60, 30]
    inside = np.isin(snr[pairs[:, 1]], [10, 12])
    assert comparison.bands[1].results[0].metrics == compute_metrics(
        scores[inside], is_target[inside]
    )


def test_draws_with_no_nontarget_are_left_out():
    pairs, speakers = [[0, 0], [0, 1], [1, 0], [1, 1]], (["a", "b"], ["a", "b"])
    with pytest.warns(DataWarning, match="only 2 speakers"):
        comparison = compare_systems({"a": [3, 2, 0, 1]}, [1, 0, 0, 1], pairs, speakers=speakers)
    assert comparison.overall.results[0].intervals["eer_percent"] == intervals.Interval(50, 50)


def test_distances_given_as_scores_get_a_warning():
    scores, is_target, *_ = simulate(0)
    with pytest.warns(DataWarning, match="distance: the EER is 8"):
        compare_systems({"distance": -scores}, is_target)


def test_the_safe_threshold_holds_for_other_speakers_where_the_plain_one_does_not():
    plain, safe = [], []
    for seed in range(60):
        scores, is_target, pairs, speakers = simulate(seed, 60)
        settings = {
            "speakers": speakers,
            "resampling": Resampling(200),
            "false_alarm_rates": [0.01],
        }
        result = compare_systems({"a": scores}, is_target, pairs, **settings).overall.results[0]
        (point,), (found,) = result.operating_points, result.safe_points
        assert found.threshold_interval.low < point.threshold < found.safe_threshold
        assert found.safe_miss_rate == (scores[is_target] < found.safe_threshold).mean()
        plain.append(norm.sf(point.threshold / 1.5**0.5) <= 0.01)
        safe.append(norm.sf(found.safe_threshold / 1.5**0.5) <= 0.01)
    assert np.mean(plain) < 0.7 and np.mean(safe) >= 0.9


def test_too_few_nontargets_have_no_safe_threshold():
    scores, is_target, pairs, speakers = simulate(0)
    settings = {"speakers": speakers, "false_alarm_rates": [0.0005]}
    comparison = compare_systems({"a": scores}, is_target, pairs, **settings)
    (found,) = comparison.overall.results[0].safe_points
    assert (found.safe_threshold, found.safe_miss_rate) == (np.inf, 1)


@pytest.mark.parametrize("settings", [{}, {"threshold": 1.5}, {"false_alarm_rates": [0.1, 0.01]}])
def test_groups_share_one_threshold_and_their_errors_add_up(settings):
    scores, is_target, pairs, _ = simulate(0)
    groups = np.resize(["adult", "child", "adult"], 150).astype(object)
    groups[:5], is_target[pairs[:, 1] < 5] = "stranger", False
    comparison = compare_systems({"a": scores}, is_target, pairs, test_groups=groups, **settings)
    overall = comparison.overall.results[0]
    thresholds = [p.threshold for p in overall.operating_points] or [
        settings.get("threshold", overall.metrics.min_dcf_threshold)
    ]
    assert [own.group for own in comparison.groups] == ["adult", "child", "stranger"]
    for own in comparison.groups:
        inside = groups[pairs[:, 1]] == own.group
        targets, others = scores[inside & is_target], scores[inside & ~is_target]
        assert [(e.threshold, e.n_misses, e.n_false_alarms) for e in own.errors[0]] == [
            (t, (targets < t).sum(), (others >= t).sum()) for t in thresholds
        ]
        if len(targets):
            assert own.results[0].metrics == compute_metrics(scores[inside], is_target[inside])


def test_bad_input():
    scores, is_target, pairs, speakers = simulate(0)
    for systems, settings, message in [
        ({}, {}, "no systems"),
        ({"short": scores[1:]}, {}, "short: is_target has shape"),
        ({"a": scores}, {"test_snr": np.ones(150)}, "need pairs"),
        ({"a": scores}, {"ranks": [1]}, "need pairs"),
        ({"a": scores}, {"pairs": pairs, "ranks": [0]}, "whole number from 1"),
        ({"a": scores}, {"pairs": pairs, "test_groups": np.arange(10_001)}, "the limit"),
        ({"a": scores}, {"pairs": pairs, "test_snr": np.ones(30)}, "outside the 30"),
        ({"a": scores}, {"pairs": pairs, "test_snr": np.ones(150), "snr_edges": [2, 1]}, "rise"),
        ({"a": scores}, {"pairs": pairs, "speakers": (speakers[0] + 1, speakers[1])}, "joins"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_systems(systems, is_target, **settings)
