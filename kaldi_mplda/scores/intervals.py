"""Confidence intervals from resampling speakers.

Trials that share a speaker are not independent, so the unit that is drawn is the speaker. If
speaker s is drawn c_s times, a target trial of s counts c_s times, and a non-target trial between
s and t counts c_s c_t times. Every system gets the same draws, so differences are paired.

No resampling sorts the trials again. They are binned once by score, and for the matrix N of a bin's
trials by enrolment and test speaker, its weight is c' N c: one sparse product for all draws.
"""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks
from kaldi_mplda.parallel import parallel_imap
from kaldi_mplda.scores.metrics import Cost, ErrorCurve, bayes_thresholds, log_loss_bits

_MAX_THRESHOLDS = 1000
_TRIALS_PER_BLOCK = 1 << 20
_ROWS_PER_PRODUCT = 512


@dataclass(frozen=True)
class Interval:
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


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
) -> dict[str, Floats]:
    """The error metrics and Cllr under each draw that holds both targets and non-targets.

    Args:
        scores: (n,).
        classes: masks from `split_classes`.
        speakers: (n,) each; the rows of `draws` for the enrolment and the test side.
        draws: from `draw_speakers`.
        curve: the scores' own curve, which says where the thresholds are needed.
        cost: the operating point of the DCF.
    """
    thresholds = np.union1d(
        curve.thinned(_MAX_THRESHOLDS).thresholds,
        [*bayes_thresholds(cost), curve.best_threshold(cost)],
    )
    # A last speaker, always drawn once, stands on the test side of every target trial.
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
    return {
        **curves.error_metrics(cost),
        "cllr": (bits[:, usable] / totals[:, usable]).mean(axis=0),
    }


def percentile_intervals(samples: Mapping[str, Floats], confidence: float) -> dict[str, Interval]:
    """The central share `confidence` of each metric's resampled values."""
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    return {
        name: Interval(*np.quantile(values, tails).tolist())
        for name, values in samples.items()
        if len(values) > 1
    }


def allowed_false_alarms(
    n_trials: int, rate: float, confidence: float, design_effect: float = 1
) -> int | None:
    """The most false alarms among these trials that still put the true rate within `rate`.

    This is Clopper and Pearson's one-sided bound, where `design_effect` trials count as one. The
    result is None if the trials are too few even with no false alarm.
    """
    from scipy.special import betainc

    def is_too_many(count: int) -> bool:
        return (
            betainc(count / design_effect + 1, (n_trials - count) / design_effect, rate)
            < confidence
        )

    first = bisect_left(range(n_trials), True, key=is_too_many)
    return first - 1 if first else None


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
