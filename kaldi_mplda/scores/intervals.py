"""Confidence intervals from resampling speakers.

Trials that share a speaker are not independent, so the unit that is drawn is the speaker. If
speaker s is drawn c_s times, a target trial of s counts c_s times, and a non-target trial between
s and t counts c_s c_t times. Every system gets the same draws, so differences are paired.

No resampling sorts the trials again. They are binned once by score, and for the matrix N of a bin's
trials by enrolment and test speaker, its weight is c' N c: one sparse product for all draws.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks
from kaldi_mplda.parallel import parallel_imap
from kaldi_mplda.scores.metrics import (
    Cost,
    ErrorCurve,
    OperatingPoint,
    bayes_thresholds,
    log_loss_bits,
)

_MAX_THRESHOLDS = 1000
_RANKS = 500  # Thresholds at so many ranks of the non-targets lie within 4% of any rate.
_TRIALS_PER_BLOCK = 1 << 20
_ROWS_PER_PRODUCT = 512


@dataclass(frozen=True)
class Interval:
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class SafePoint:
    """The upper end of a threshold's interval, at which its rate holds for other speakers too.

    The threshold is infinite if the non-targets are too few to promise the rate.
    """

    threshold_interval: Interval
    safe_threshold: float
    safe_miss_rate: float


def draw_speakers(n_speakers: int, n_resamples: int, seed: int = 0) -> Floats:
    """(n_speakers, n_resamples) how often each speaker is drawn, with replacement."""
    draws = np.random.default_rng(seed).multinomial(
        n_speakers, np.full(n_speakers, 1 / n_speakers), n_resamples
    )
    return np.ascontiguousarray(draws.T, dtype=np.float32)


def resample_metrics(
    scores: Floats,
    classes: list[Bools],
    speakers: tuple[Ints, Ints],
    draws: Floats,
    curve: ErrorCurve,
    cost: Cost,
    points: Sequence[OperatingPoint] = (),
) -> tuple[dict[str, Floats], ErrorCurve]:
    """The metrics and the curve under each draw that holds both targets and non-targets.

    Args:
        scores: (n,).
        classes: masks from `split_classes`.
        speakers: (n,) each; the rows of `draws` for the enrolment and the test side.
        draws: from `draw_speakers`.
        curve: the scores' own curve, which says where the thresholds are needed.
        cost: the operating point of the DCF.
        points: those whose thresholds are to get intervals.
    """
    needed = [*bayes_thresholds(cost), curve.best_threshold(cost)]
    needed += [point.threshold for point in points]
    if points:  # The curve has no points within a run of non-targets.
        others = np.sort(scores[~classes[0]])
        needed += _just_above(others[-np.geomspace(1, len(others), _RANKS).astype(int)]).tolist()
    thresholds = np.union1d(curve.thinned(_MAX_THRESHOLDS).thresholds, needed)
    # A target trial counts c_s times and not c_s², so its test side is given to a dummy speaker who
    # is drawn exactly once.
    counts = np.vstack([draws, np.ones_like(draws[:1])])

    def sums(block: slice) -> tuple[Floats, Floats]:
        is_target = classes[0][block]
        kinds = sum(index * mask[block].astype(np.intp) for index, mask in enumerate(classes))
        sides = speakers[0][block], np.where(is_target, len(draws), speakers[1][block])
        values = scores[block].astype(np.float64)
        bins = kinds * len(thresholds) + np.searchsorted(thresholds, values, side="right")
        bits = log_loss_bits(np.where(is_target, values, -values))
        return (
            _weighted_sums(np.ones(len(bins)), bins, len(classes) * len(thresholds), sides, counts),
            _weighted_sums(bits, (~is_target).astype(np.intp), 2, sides, counts),
        )

    weights = np.zeros((len(classes), len(thresholds), draws.shape[1]))
    bits = np.zeros((2, draws.shape[1]))
    for block_weights, block_bits in parallel_imap(sums, blocks(len(scores), _TRIALS_PER_BLOCK)):
        weights += block_weights.reshape(weights.shape)
        bits += block_bits
    below = weights.cumsum(axis=1)
    totals = np.array([below[0, -1], below[1:, -1].sum(axis=0)])
    usable = (totals > 0).all(axis=0)
    curves = ErrorCurve.from_counts(thresholds, [n.T[usable] for n in below])
    cllr = (bits[:, usable] / totals[:, usable]).mean(axis=0)
    return {**curves.error_metrics(cost), "cllr": cllr}, curves


def safe_point(
    scores: Floats, is_target: Bools, point: OperatingPoint, curves: ErrorCurve, confidence: float
) -> SafePoint:
    """The interval of a point's threshold, from the `curves` of the draws.

    No draw can hold a pair of speakers who are more alike than any that was seen, so the draws'
    thresholds stop short at the top. The upper end is therefore raised until a binomial bound
    holds, with the trials discounted by how much more the draws vary than independent ones would.
    """
    tail, others = (1 - confidence) / 2, np.sort(scores[~is_target])
    drawn = curves.thresholds[np.argmax(curves.p_fa <= point.false_alarm_rate, axis=1)]
    drawn = np.sort(np.append(drawn, point.threshold))
    low, high = drawn[int(tail * len(drawn))], drawn[-1 - int(tail * len(drawn))]
    counts = len(others) - np.searchsorted(others, curves.thresholds)
    variances = np.vstack([curves.p_fa * len(others), counts]).var(axis=0)
    design_effects = np.maximum(variances / np.maximum(counts, 1), 1)
    is_safe = is_within_rate(counts, len(others), point.false_alarm_rate, 1 - tail, design_effects)
    is_safe &= curves.thresholds >= max(high, point.threshold)
    ends = Interval(
        float(min(low, point.threshold)), float(curves.thresholds[is_safe].min(initial=np.inf))
    )
    return SafePoint(ends, ends.high, float((scores[is_target].astype(float) < ends.high).mean()))


def percentile_intervals(samples: Mapping[str, Floats], confidence: float) -> dict[str, Interval]:
    """The central share `confidence` of each metric's resampled values."""
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    return {
        name: Interval(*np.quantile(values, tails).tolist())
        for name, values in samples.items()
        if len(values) > 1
    }


def is_within_rate(
    counts: Ints, n_trials: int, rate: float, confidence: float, design_effect: Floats | float
) -> Bools:
    """Whether each count of false alarms among these trials puts the true rate within `rate`.

    This is Clopper and Pearson's one-sided bound, where `design_effect` trials count as one.
    """
    from scipy.special import betainc

    alarms, rest = counts / design_effect, (n_trials - counts) / design_effect
    return (rest > 0) & (betainc(alarms + 1, rest, rate) >= confidence)


def _just_above(scores: Floats) -> Floats:
    """The next larger values in single precision, a step that a score file's nine digits show."""
    return np.nextafter(np.asarray(scores, np.float32), np.float32(np.inf)).astype(float)


def _weighted_sums(
    values: Floats, groups: Ints, n_groups: int, sides: tuple[Ints, Ints], counts: Floats
) -> Floats:
    """(n_groups, n_resamples) sums over each group's trials of value × c_enrol × c_test."""
    from scipy import sparse

    n_speakers = len(counts)
    keys, rows = np.unique(groups * n_speakers + sides[0], return_inverse=True)
    row_groups, row_speakers = np.divmod(keys, n_speakers)
    trials = sparse.csr_array(
        (values.astype(np.float32), (rows, sides[1])), shape=(len(keys), n_speakers)
    )
    sums = np.zeros((n_groups, counts.shape[1]))
    for block in blocks(len(keys), _ROWS_PER_PRODUCT):
        weights = trials[block] @ counts
        weights *= counts[row_speakers[block]]
        present, starts = np.unique(row_groups[block], return_index=True)
        for group, part in zip(present, np.split(weights, starts[1:]), strict=True):
            sums[group] += part.sum(axis=0)
    return sums
