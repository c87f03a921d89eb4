"""Calibration on simulated scores whose true likelihood ratios are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from kaldi_mplda.errors import DataWarning, InputError
from kaldi_mplda.scores import calibration, regression
from kaldi_mplda.scores.calibration import Quality, fit_calibration
from kaldi_mplda.scores.metrics import compute_metrics


def simulate(seed, n=30_000):
    """Noise and shortness shrink the separation, shift the scores and change their scale."""
    rng = np.random.default_rng(seed)
    sides = [Quality(rng.uniform(0, 40, m), rng.uniform(2, 20, m)) for m in (300, 500)]
    pairs, is_target = rng.integers(0, (300, 500), (n, 2)), rng.random(n) < 0.3
    pairs[is_target, 0] = pairs[is_target, 1] % 300
    e, t = (1 / (1 + 10 ** (side.snr[pairs[:, i]] / 20)) for i, side in enumerate(sides))
    length = np.log(sides[1].duration[pairs[:, 1]])
    mean = 3 * np.exp(-e - 2 * t + 0.3 * length)
    llrs = rng.normal(np.where(is_target, mean, -mean), np.sqrt(2 * mean))
    scores = llrs * np.exp(t) - 12 * t + 20 * e * t + length
    return scores, is_target, pairs, *sides, llrs


@pytest.fixture(scope="module")
def fitted():
    return fit_calibration(*simulate(0)[:5])


def test_new_trials_are_calibrated_in_every_snr_band(fitted):
    scores, is_target, pairs, enroll, test, truth = simulate(1)
    llrs = fitted.prepare(enroll, test).apply_pairs(scores, pairs)
    affine = fit_calibration(*simulate(0)[:2]).prepare(None, None).apply_pairs(scores, pairs)
    bands = np.digitize(test.snr[pairs[:, 1]], [5, 15, 25])
    excess = np.array(
        [
            [compute_metrics(x[bands == b], is_target[bands == b]).cllr for b in range(4)]
            for x in (truth, llrs, affine)
        ]
    )
    excess -= excess[0]
    assert excess[1].max() < 0.01
    assert excess[2].max() > 0.05


@pytest.mark.parametrize("p_target", [0.5, 0.02])
def test_without_qualities_it_is_logistic_regression_with_a_floor(p_target):
    scores, is_target = simulate(0, 10_000)[:2]
    prior = np.log(p_target / (1 - p_target))
    unseen = regression._UNSEEN_FAILURE / regression._FEWEST_SPEAKERS

    def llrs(x, slope, offset, floor):
        return np.logaddexp(slope * x + offset, floor)

    def loss(parameters):
        odds = llrs(scores, *parameters) + prior
        miss, alarm = np.logaddexp(0, -odds[is_target]), np.logaddexp(0, odds[~is_target])
        failure = unseen * np.logaddexp(0, -parameters[2] - prior)
        return p_target * (miss.mean() + failure) + (1 - p_target) * alarm.mean()

    probes = np.array([-50, 0, 5])
    expected = llrs(probes, *minimize(loss, [1, 0, -4], tol=1e-10).x)
    prepared = fit_calibration(scores, is_target, p_target=p_target).prepare(None, None)
    assert prepared.apply_matrix([probes])[0] == pytest.approx(expected, abs=0.01)


def test_targets_that_fail_outright_do_not_ruin_it():
    rng = np.random.default_rng(0)
    is_target = np.arange(20_000) % 2 == 0
    scores = rng.normal(6 * is_target) - 15 * (rng.random(20_000) < 0.04)
    llrs = fit_calibration(scores, is_target).prepare(None, None).apply_matrix([scores])[0]
    metrics = compute_metrics(llrs, is_target)
    assert metrics.cllr - metrics.min_cllr < 0.01


def test_matrix_and_pairs_agree_and_rise_with_the_score(fitted):
    prepared = fitted.prepare(*simulate(1)[3:5])
    scores = np.random.default_rng(0).normal(size=(300, 500))
    pairs = np.argwhere(np.ones_like(scores))
    matrix = prepared.apply_matrix(scores)
    np.testing.assert_allclose(
        prepared.apply_pairs(scores.ravel(), pairs), matrix.ravel(), atol=1e-12
    )
    assert (prepared.apply_matrix(scores + 0.01) > matrix).all()


def test_qualities_are_held_at_the_ends_of_the_fitted_range(fitted):
    test = Quality([-30, -5, 50, 100, np.nan], [0.01, 1, 60, 1e4, 5])
    llrs = fitted.prepare(Quality([10], [5]), test).apply_matrix(np.ones((1, 5)))[0]
    assert llrs[0] == llrs[1] != llrs[2] == llrs[3]
    assert np.isfinite(llrs[4])


def test_utterances_with_no_snr_get_their_own_offset():
    scores, is_target, pairs, enroll, test, _ = simulate(0)
    test.snr[:100] = np.nan
    unknown = pairs[:, 1] < 100
    scores += 6 * unknown
    llrs = fit_calibration(scores, is_target, pairs, enroll, test).prepare(enroll, test)
    metrics = compute_metrics(llrs.apply_pairs(scores, pairs)[unknown], is_target[unknown])
    assert metrics.cllr - metrics.min_cllr < 0.02


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 0), (1e-3, 1e4)])
def test_the_scale_of_the_scores_does_not_matter(scale, shift):
    scores, is_target, pairs, *sides, _ = simulate(0, 2000)
    plain, moved = (
        fit_calibration(x, is_target, pairs, *sides).prepare(*sides).apply_pairs(x, pairs)
        for x in (scores, scale * scores + shift)
    )
    np.testing.assert_allclose(moved, plain, atol=1e-5)


@pytest.mark.parametrize("p_target", [0.5, 0.02])
def test_a_sample_stands_in_for_a_long_list(monkeypatch, p_target):
    scores, is_target, pairs, *sides, _ = simulate(0)
    whole = fit_calibration(scores, is_target, pairs, *sides, p_target)
    monkeypatch.setattr(calibration, "TRIALS_PER_CLASS", 4000)
    sampled = fit_calibration(scores, is_target, pairs, *sides, p_target)
    a, b = (fit.prepare(*sides).apply_pairs(scores, pairs) for fit in (whole, sampled))
    assert 0 < abs((a - b).mean()) < 0.1
    assert compute_metrics(b, is_target).cllr < compute_metrics(a, is_target).cllr + 0.003


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:targets score no higher")
@given(st.integers(0, 999), st.integers(2, 60), st.sampled_from([-50, 0, 1, 50]), st.booleans())
def test_few_separable_reversed_or_constant_scores_stay_finite(seed, n, separation, spread):
    rng = np.random.default_rng(seed)
    is_target, pairs = np.arange(n) % 2 == 0, rng.integers(0, 4, (n, 2))
    quality = Quality(rng.choice([6, 100, np.nan], 4), rng.choice([1, 30], 4))
    scores = separation * is_target + spread * rng.normal(size=n)
    prepared = fit_calibration(scores, is_target, pairs, quality, quality).prepare(quality, quality)
    llrs = prepared.apply_pairs(scores, pairs)
    assert np.abs(llrs).max() < 30
    assert compute_metrics(llrs, is_target).cllr < 1 + 0.5 / n


def test_the_quirks_of_a_few_speakers_are_not_put_down_to_quality():
    rng = np.random.default_rng(0)
    pairs = np.argwhere(np.ones((4, 4000)))
    is_target = pairs[:, 0] == pairs[:, 1] % 4
    scores = rng.normal(3 * is_target + pairs[:, 0] % 2)
    enroll = Quality(duration=[4, 6, 4, 6])
    fit = fit_calibration(scores, is_target, pairs, enroll)
    llrs = fit.prepare(enroll, None).apply_matrix(np.full((4, 1), 2))
    assert 0 < llrs[0, 0] - llrs[1, 0] < 1.5  # these four speakers alone would say 3


def test_reversed_labels_get_a_warning():
    with pytest.warns(DataWarning, match="no higher"):
        fit_calibration([0, 1, 2, 3], [1, 1, 0, 0])


def test_only_qualities_that_varied_are_needed(fitted):
    scores, is_target, pairs, _, test, _ = simulate(0, 2000)
    fit = fit_calibration(scores, is_target, pairs, Quality(np.full(300, 100)), Quality(test.snr))
    assert (fit.needs("enroll"), fit.needs("test")) == ((), ("snr",))
    with pytest.raises(InputError, match="fitted with the test duration"):
        fitted.prepare(test, Quality(test.snr))


def test_bad_input(fitted):
    scores, is_target, pairs, enroll, test, _ = simulate(0, 100)
    for call, message in [
        (lambda: fit_calibration(scores, is_target, None, enroll, test), "need pairs"),
        (lambda: fit_calibration(scores, is_target, pairs, test, enroll), "outside the 300"),
        (lambda: fit_calibration(scores, is_target, pairs[1:]), "two row numbers"),
        (lambda: fit_calibration(scores, is_target, p_target=1), "between 0 and 1"),
        (lambda: fitted.prepare(enroll, Quality([1, 2], [3, 0])), "positive"),
        (lambda: fitted.prepare(enroll, Quality([1, 2], [3])), "one value an utterance"),
        (lambda: fitted.prepare(enroll, test).apply_matrix(np.ones((500, 300))), "do not fit"),
        (lambda: replace(fitted, offset=np.ones(3)), "offset must be"),
        (lambda: replace(fitted, log_slope=np.full((5, 5), np.inf)), "log_slope must be"),
        (lambda: replace(fitted, test_ranges=fitted.test_ranges[:, ::-1]), "must rise"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
