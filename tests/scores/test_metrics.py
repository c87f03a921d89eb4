"""Metrics against cases worked out on paper, and against their slow definitions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression

from kaldi_mplda.errors import InputError
from kaldi_mplda.scores.metrics import Cost, compute_metrics, measure, operating_points

pytestmark = pytest.mark.filterwarnings("ignore:.*run the wrong way")

tied_scores = st.lists(st.integers(-8, 8), min_size=1, max_size=25)


def metrics_of(targets, others, cost=None, unknown=None):
    scores = [*targets, *others, *(unknown or [])]
    kinds = np.repeat([0, 1, 2], [len(targets), len(others), len(unknown or [])])
    is_known = None if unknown is None else kinds == 1
    return compute_metrics(scores, kinds == 0, cost or Cost(), is_known)


@pytest.mark.parametrize(
    ("targets", "others", "eer", "min_dcf", "threshold", "min_cllr"),
    [
        ([2, 3], [0, 1], 0, 0, 2, 0),
        ([0, 1], [2, 3], 100, 1, 0, 1),
        ([5, 5], [5, 5, 5], 50, 1, 5, 1),
        # The middle two scores are the wrong way round, and pool to a likelihood ratio of 1.
        ([1, 3], [0, 2], 50, 0.5, 1, 0.5),
        # The tie joins (P_fa, P_miss) = (1/2, 0) to (0, 1/2).
        ([1, 2], [0, 1], 25, 0.5, 1, 0.5),
        # The tie joins (1/4, 0) to (0, 1/2); its likelihood ratio is 2.
        ([1, 2], [0, 0, 0, 1], 100 / 6, 0.25, 1, math.log2(1.5) / 4 + math.log2(3) / 8),
    ],
)
def test_cases_worked_on_paper(targets, others, eer, min_dcf, threshold, min_cllr):
    metrics = metrics_of(targets, others, Cost(0.5))
    assert metrics.eer_percent == pytest.approx(eer)
    assert metrics.min_dcf == pytest.approx(min_dcf)
    assert metrics.min_dcf_threshold == threshold
    assert metrics.min_cllr == pytest.approx(min_cllr)


def test_a_score_at_the_bayes_threshold_is_accepted():
    metrics = metrics_of([0, 0, -1, 3], [0, -2], Cost(0.5))
    assert (metrics.act_dcf_threshold, metrics.act_dcf) == (0, 1 / 4 + 1 / 2)


def test_cllr_of_known_ratios_and_of_huge_scores():
    assert metrics_of([0], [0, 0]).cllr == pytest.approx(1)
    assert metrics_of([math.log(3)], [-math.log(3)]).cllr == pytest.approx(math.log2(4 / 3))
    assert metrics_of([-1e6], [-1e6]).cllr == pytest.approx(1e6 / math.log(2) / 2)


def test_accepting_nothing_can_be_best():
    metrics = metrics_of([0], [1])
    assert (metrics.min_dcf, metrics.min_dcf_threshold) == (1, math.inf)


def test_c_primary_worked_on_paper():
    # At ln 99: 1 of 4 targets missed, P_fa = (1/1000 + 0) / 2. At ln 999: 3 missed, no alarm.
    metrics = metrics_of([1, 5, 5, 8], [6] + [0] * 999, unknown=[2] + [0] * 9)
    assert metrics.act_c_primary == pytest.approx((1 / 4 + 99 / 2000 + 3 / 4) / 2)
    assert metrics.min_c_primary == pytest.approx((1 / 4 + 99 / 2000 + 1 / 4 + 999 / 2000) / 2)


def test_an_absent_kind_of_nontarget_halves_the_false_alarm_cost():
    assert metrics_of([9], [9, 0]).act_c_primary == pytest.approx((99 + 999) / 4)
    assert metrics_of([9], [9, 0], unknown=[]).act_c_primary == pytest.approx((99 + 999) / 8)


@given(tied_scores, tied_scores, tied_scores, st.sampled_from([0.01, 0.3, 0.9]))
def test_agrees_with_the_slow_definitions(targets, known, unknown, p_target):
    metrics = metrics_of(targets, known, Cost(p_target, c_miss=2, c_fa=3), unknown)
    others = np.array(known + unknown)
    levels = [*np.unique([*targets, *others]), np.inf]

    def accepted(scores, at):
        return (np.array(scores)[:, None] >= at).mean(axis=0)

    def dcf(at):
        miss, fa = 2 * p_target, 3 * (1 - p_target)
        return (miss * (1 - accepted(targets, at)) + fa * accepted(others, at)) / min(miss, fa)

    def c_norm(beta, at):
        return 1 - accepted(targets, at) + beta * (accepted(known, at) + accepted(unknown, at)) / 2

    p_miss = 1 - accepted(targets, levels)
    gap = p_miss - accepted(others, levels)
    assert metrics.eer_percent == pytest.approx(100 * np.interp(0, gap, p_miss))
    assert metrics.eer_threshold == levels[np.argmax(gap >= -1e-12)]
    assert metrics.min_dcf == pytest.approx(dcf(levels).min())
    assert metrics.min_dcf == pytest.approx(dcf([metrics.min_dcf_threshold])[0])
    assert metrics.act_dcf == pytest.approx(dcf([np.log(1.5 * (1 - p_target) / p_target)])[0])
    assert metrics.min_c_primary == pytest.approx(
        np.mean([c_norm(b, levels).min() for b in (99, 999)])
    )
    assert metrics.act_c_primary == pytest.approx(
        np.mean([c_norm(b, np.log(b)) for b in (99, 999)])
    )
    nats = np.logaddexp(0, -np.array(targets)).mean() + np.logaddexp(0, others).mean()
    assert metrics.cllr == pytest.approx(nats / np.log(4))

    t, n = np.diff(p_miss), -np.diff(accepted(others, levels))
    posterior = isotonic_regression(t / (t + n), weights=t + n).x
    bits = -t[t > 0] @ np.log2(posterior[t > 0]) - n[n > 0] @ np.log2(1 - posterior[n > 0])
    assert metrics.min_cllr == pytest.approx(bits / 2, abs=1e-9)


def test_true_likelihood_ratios_cost_almost_their_minimum():
    rng = np.random.default_rng(0)
    is_target = rng.random(200_000) < 0.3
    metrics, curve = measure(rng.normal(np.where(is_target, 2, -2), 2), is_target)
    assert metrics.eer_percent == pytest.approx(15.87, abs=0.2)
    assert 0 < metrics.cllr - metrics.min_cllr < 0.002
    thin = curve.thinned(200)
    assert len(thin.thresholds) <= 201
    assert thin.eer() == pytest.approx(curve.eer(), abs=3e-4)


def test_the_callers_scores_stay_in_their_order():
    scores = np.array([3.0, 1.0, 2.0, 0.0])
    compute_metrics(scores, [1, 1, 0, 0])
    assert scores.tolist() == [3, 1, 2, 0]


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([1, np.nan], [1, 0], "trial 1 is nan"),
        ([1, 2], [1, 1], "2 targets and 0 non-targets"),
        ([], [], "0 targets"),
        ([1, 2], [1, 0, 0], "there are 2 trials"),
        ([1, 2], [1, -1], "booleans"),
        ([1, 2], ["target", "nontarget"], "booleans"),
        ([[1, 2]], [[1, 0]], "one number a trial"),
    ],
)
def test_bad_arrays(scores, labels, message):
    with pytest.raises(InputError, match=message):
        compute_metrics(scores, labels)


@pytest.mark.parametrize(
    "settings", [(0,), (1,), (np.nan,), (0.5, 0), (0.5, -1, -1), (0.5, 1, np.inf)]
)
def test_bad_costs(settings):
    with pytest.raises(InputError, match="must"):
        Cost(*settings)


@given(st.integers(0, 999), st.sampled_from([0, 0.01, 0.1, 0.3, 0.29, 0.99]), st.integers(0, 2))
def test_operating_points_against_trying_every_threshold(seed, rate, decimals):
    is_target = np.arange(130) < 30
    scores = np.random.default_rng(seed).normal(1.5 * is_target).round(decimals)
    allowed = [t for t in [*scores, np.inf] if np.mean(scores[~is_target] >= t) <= rate]
    (point,) = operating_points(scores, is_target, [rate])
    assert point.threshold == min(allowed)
    assert point.miss_rate == np.mean(scores[is_target] < point.threshold)
    assert point.actual_false_alarm_rate == np.mean(scores[~is_target] >= point.threshold)


def test_a_weak_distance_is_noticed_among_many_trials():
    is_target = np.arange(20_000) % 2 == 0
    with pytest.warns(UserWarning, match="the EER is 5.%, so the scores run the wrong way"):
        compute_metrics(np.random.default_rng(0).normal(-0.2 * is_target), is_target)
