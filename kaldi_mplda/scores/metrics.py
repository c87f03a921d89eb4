"""Detection metrics of one system: EER, detection costs and Cllr.

A trial is accepted when its score is at least the threshold, so tied scores stand or fall together.
Actual costs and Cllr read the scores as natural-log likelihood ratios.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks
from kaldi_mplda.errors import InputError, warn


@dataclass(frozen=True)
class Cost:
    """An operating point: the prior of a target, and what each kind of error costs.

    Attributes:
        p_target: the prior probability of a target trial, between 0 and 1.
        c_miss, c_fa: the cost of a miss and of a false alarm.
    """

    p_target: float = 0.01
    c_miss: float = 1.0
    c_fa: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.p_target < 1:
            raise InputError(f"the target prior must lie between 0 and 1, not {self.p_target}")
        if not (self.c_miss > 0 and self.c_fa > 0 and 0 < self.beta < math.inf):
            raise InputError(f"costs must be positive and finite, not {self.c_miss}, {self.c_fa}")

    @property
    def beta(self) -> float:
        """How much more the false-alarm rate weighs than the miss rate."""
        return self.c_fa / self.c_miss * (1 - self.p_target) / self.p_target

    @property
    def threshold(self) -> float:
        """The Bayes threshold on a log-likelihood ratio."""
        return math.log(self.beta)

    def normalised(self, p_miss: Floats, p_fa: Floats) -> Floats:
        """The expected cost over that of the better of always and never accepting."""
        return (p_miss + self.beta * p_fa) / min(1, self.beta)


DEFAULT_COST = Cost()
_SRE12_COSTS = Cost(0.01), Cost(0.001)
# Scores seem reversed if the EER exceeds this percentage, or exceeds 50% by three standard errors.
_REVERSED_EER = 60


@dataclass(frozen=True)
class Metrics:
    """One system on one set of trials. Costs are normalised, and Cllr is in bits.

    The threshold of the minimum DCF is infinite if it is best to accept nothing.
    """

    eer_percent: float
    eer_threshold: float
    min_dcf: float
    min_dcf_threshold: float
    act_dcf: float
    act_dcf_threshold: float
    min_c_primary: float
    act_c_primary: float
    cllr: float
    min_cllr: float


@dataclass(frozen=True)
class DetectionCosts:
    """The normalised DCF at one `Cost`: at the best threshold, and at the Bayes threshold."""

    min_dcf: float
    min_dcf_threshold: float
    act_dcf: float
    act_dcf_threshold: float


@dataclass(frozen=True)
class OperatingPoint:
    """The lowest threshold that keeps false alarms within a rate. Rates are shares of 1.

    The threshold is infinite if even the highest score would be one false alarm too many.
    """

    false_alarm_rate: float
    threshold: float
    miss_rate: float
    actual_false_alarm_rate: float


@dataclass(frozen=True)
class ErrorCurve:
    """Error rates at rising thresholds, from accepting everything to accepting nothing.

    Rates are (T,), or (R, T) for R resamplings of the trials. `p_fa` pools all non-targets, and
    `p_fa_primary` is SRE12's mean of the rates of the known and the unknown ones.
    """

    thresholds: Floats
    p_miss: Floats
    p_fa: Floats
    p_fa_primary: Floats

    @classmethod
    def from_counts(cls, thresholds: Floats, below: list[NDArray[Any]]) -> ErrorCurve:
        """From the number of trials below each threshold, for each of `split_classes`.

        As in the scorer of the papers' author, an absent kind of non-target has a rate of zero.
        """
        targets, *kinds = below
        pooled = np.sum(kinds, axis=0)
        p_fa = p_fa_primary = _share(pooled[..., -1:] - pooled, pooled)
        if len(kinds) > 1:
            p_fa_primary = np.mean([_share(n[..., -1:] - n, n) for n in kinds], axis=0)
        return cls(thresholds, _share(targets, targets), p_fa, p_fa_primary)

    def eer(self) -> Floats:
        """Where the straight lines between the curve's points cross P_miss = P_fa."""
        gaps = self.p_miss - self.p_fa
        around = np.argmax(gaps >= 0, axis=-1, keepdims=True) + np.array([-1, 0])
        miss, gap = (np.take_along_axis(x, around, axis=-1).T for x in (self.p_miss, gaps))
        return np.asarray((miss[0] * gap[1] - miss[1] * gap[0]) / (gap[1] - gap[0]))

    def error_metrics(self, cost: Cost) -> dict[str, Floats]:
        """The fields of `Metrics` that count errors. The curve must hold `bayes_thresholds`."""

        def min_and_actual(cost: Cost, p_fa: Floats) -> Floats:
            costs = cost.normalised(self.p_miss, p_fa)
            actual = costs[..., np.searchsorted(self.thresholds, cost.threshold)]
            return np.array([costs.min(axis=-1), actual])

        dcf = min_and_actual(cost, self.p_fa)
        primary = np.mean([min_and_actual(c, self.p_fa_primary) for c in _SRE12_COSTS], axis=0)
        return {
            "eer_percent": 100 * self.eer(),
            "min_dcf": dcf[0],
            "act_dcf": dcf[1],
            "min_c_primary": primary[0],
            "act_c_primary": primary[1],
        }

    def min_cllr(self) -> float:
        """Cllr after the best rising map from scores to likelihood ratios.

        That map is constant along each edge of the curve's convex hull, and equals its slope.
        """
        miss, fa = self.p_miss, self.p_fa
        while True:
            targets, others = np.diff(miss), -np.diff(fa)
            # Repeated points go first, and after them those that are not a convex turn.
            keep = np.append(True, targets + others > 0)
            if keep.all():
                keep[1:-1] = targets[:-1] * others[1:] < targets[1:] * others[:-1]
            if keep.all():
                break
            miss, fa = miss[keep], fa[keep]
        shares = np.array([targets, others])[:, (targets > 0) & (others > 0)]
        return float(np.sum(shares * np.log2(shares.sum(axis=0) / shares)) / 2)

    def best_threshold(self, cost: Cost) -> float:
        """The lowest score that is accepted at the minimum DCF."""
        best = cost.normalised(self.p_miss, self.p_fa).argmin()
        same = (self.p_miss == self.p_miss[best]) & (self.p_fa == self.p_fa[best])
        return float(self.thresholds[same][-1])

    def detection_costs(self, cost: Cost) -> DetectionCosts:
        """The curve must hold the cost's threshold."""
        least, actual = (float(self.error_metrics(cost)[name]) for name in ("min_dcf", "act_dcf"))
        return DetectionCosts(least, self.best_threshold(cost), actual, cost.threshold)

    def operating_point(self, false_alarm_rate: float) -> OperatingPoint:
        """The curve must have been measured for this rate."""
        row = np.argmax(self.p_fa <= false_alarm_rate)
        same = (self.p_miss == self.p_miss[row]) & (self.p_fa == self.p_fa[row])
        found = self.thresholds[same][-1], self.p_miss[row], self.p_fa[row]
        return OperatingPoint(false_alarm_rate, *map(float, found))

    def thinned(self, n_points: int) -> ErrorCurve:
        """At most about `n_points` of the points, evenly spread on logarithmic axes."""
        if len(self.thresholds) <= n_points:
            return self
        length = np.zeros(len(self.thresholds))
        for sign, rate in ((1, self.p_miss), (-1, self.p_fa)):
            length += sign * np.log(rate + rate.min(where=rate > 0, initial=1))
        marks = np.searchsorted(length, np.linspace(length[0], length[-1], n_points))
        kept = np.union1d(marks, [len(length) - 1])
        return ErrorCurve(*(values[kept] for values in vars(self).values()))


def compute_metrics(
    scores: ArrayLike,
    is_target: ArrayLike,
    cost: Cost = DEFAULT_COST,
    is_known: ArrayLike | None = None,
) -> Metrics:
    """Every metric of one system.

    Args:
        scores: (n,) finite; higher means more likely a target.
        is_target: (n,) booleans.
        cost: the operating point of the minimum and actual DCF.
        is_known: (n,) marks SRE12's known non-targets. Without it C_primary pools the non-targets.
    """
    metrics = measure(scores, is_target, cost, is_known)[0]
    check_direction(metrics.eer_percent, np.asarray(is_target, bool))
    return metrics


def operating_points(
    scores: ArrayLike, is_target: ArrayLike, false_alarm_rates: Sequence[float]
) -> list[OperatingPoint]:
    """The threshold and the miss rate at each false-alarm rate.

    Args:
        scores: (n,) finite; higher means more likely a target.
        is_target: (n,) booleans.
        false_alarm_rates: the shares of non-targets that may be accepted, such as [0.01, 0.001].
    """
    metrics, curve = measure(scores, is_target, false_alarm_rates=false_alarm_rates)
    check_direction(metrics.eer_percent, np.asarray(is_target, bool))
    return [curve.operating_point(rate) for rate in false_alarm_rates]


def measure(
    scores: ArrayLike,
    is_target: ArrayLike,
    cost: Cost = DEFAULT_COST,
    is_known: ArrayLike | None = None,
    *,
    more_costs: Sequence[Cost] = (),
    false_alarm_rates: Sequence[float] = (),
) -> tuple[Metrics, ErrorCurve]:
    """Return what `compute_metrics` does, and the curve that the metrics were read from.

    The curve also has the points that `more_costs` and `false_alarm_rates` need.
    """
    check_false_alarm_rates(false_alarm_rates)
    values, labels = check_trials(scores, is_target)
    classes = [
        values[mask].astype(np.float64, copy=False) for mask in split_classes(labels, is_known)
    ]
    for members in classes:
        members.sort()
    corners = [_corners(classes[0], others) for others in classes[1:]]
    points = [_threshold_at(classes, rate) for rate in false_alarm_rates]
    points += [*bayes_thresholds(cost), *(other.threshold for other in more_costs), np.inf]
    thresholds = np.unique(np.concatenate([*corners, points]))
    curve = ErrorCurve.from_counts(thresholds, [np.searchsorted(c, thresholds) for c in classes])

    target_bits = _total_bits(classes[0]) / len(classes[0])
    other_bits = sum(_total_bits(c, sign=-1) for c in classes[1:]) / (len(values) - len(classes[0]))
    metrics = Metrics(
        **{name: float(value) for name, value in curve.error_metrics(cost).items()},
        eer_threshold=_lowest_score(classes, lambda p_miss, p_fa: p_miss >= p_fa),
        min_dcf_threshold=curve.best_threshold(cost),
        act_dcf_threshold=cost.threshold,
        cllr=(target_bits + other_bits) / 2,
        min_cllr=curve.min_cllr(),
    )
    return metrics, curve


def check_direction(eer_percent: float, is_target: Bools, source: str = "") -> None:
    """Warn of an EER above 60%, or so far above 50% that chance does not explain it."""
    n_rarer = min(np.count_nonzero(is_target), np.count_nonzero(~is_target))
    if eer_percent > min(_REVERSED_EER, 50 + 150 / math.sqrt(n_rarer)):
        warn(
            f"{source}the EER is {eer_percent:.0f}%, so the scores run the wrong way, as distances "
            "do, or the labels are swapped. Targets must score higher: negated, these scores "
            f"have an EER of {100 - eer_percent:.2f}%"
        )


def check_false_alarm_rates(rates: Sequence[float]) -> None:
    if wrong := [rate for rate in rates if not 0 <= rate < 1]:
        raise InputError(f"a false-alarm rate is a share below 1, such as 0.01; not {wrong[0]:g}")


def check_trials(scores: ArrayLike, is_target: ArrayLike) -> tuple[NDArray[Any], Bools]:
    """Scores and labels as arrays, or an error if they cannot be evaluated."""
    values = np.asarray(scores)
    if values.ndim != 1 or values.dtype.kind not in "fiu":
        raise InputError(f"scores must be one number a trial, not {values.dtype} {values.shape}")
    labels = check_flags(is_target, "is_target", len(values))
    if not np.isfinite(values).all():
        row = np.isfinite(values).argmin()
        raise InputError(f"the score of trial {row} is {values[row]}; scores must be finite")
    n_targets = np.count_nonzero(labels)
    if not 0 < n_targets < len(labels):
        raise InputError(
            "both kinds of trial are needed, but there are "
            f"{n_targets} targets and {len(labels) - n_targets} non-targets"
        )
    return values, labels


def check_flags(flags: ArrayLike, name: str, n_trials: int) -> Bools:
    """(n_trials,) booleans from booleans or from zeros and ones."""
    array = np.asarray(flags)
    if array.shape != (n_trials,):
        raise InputError(f"{name} has shape {array.shape}, but there are {n_trials} trials")
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError(f"{name} must hold booleans, or zeros and ones")
    return array.astype(bool, copy=False)


def check_pairs(pairs: ArrayLike, n_trials: int) -> Ints:
    """(n_trials, 2) enrolment and test row numbers."""
    rows = np.asarray(pairs)
    if rows.shape != (n_trials, 2) or rows.dtype.kind not in "iu":
        raise InputError(
            f"pairs must hold two row numbers for each of {n_trials} trials, "
            f"not {rows.dtype} of shape {rows.shape}"
        )
    return rows


def per_trial(values: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """The values of the utterances that one column of `pairs` names."""
    if rows.size and (rows.min() < 0 or rows.max() >= len(values)):
        raise InputError(f"pairs name rows outside the {len(values)} utterances given")
    return values[rows]


def split_classes(is_target: Bools, is_known: ArrayLike | None) -> list[Bools]:
    """Masks of the targets, then of all non-targets or of the known and the unknown ones."""
    if is_known is None:
        return [is_target, ~is_target]
    known = check_flags(is_known, "is_known", len(is_target))
    return [is_target, ~is_target & known, ~is_target & ~known]


def bayes_thresholds(cost: Cost) -> list[float]:
    """The thresholds at which the actual costs are read."""
    return [c.threshold for c in (cost, *_SRE12_COSTS)]


def log_loss_bits(log_odds: Floats) -> Floats:
    """log2(1 + exp(-x)) for log odds x in favour of the truth; faster than `np.logaddexp`."""
    return (np.log1p(np.exp(-np.abs(log_odds))) - np.minimum(log_odds, 0)) / math.log(2)


def _total_bits(scores: Floats, sign: int = 1) -> float:
    return float(sum(log_loss_bits(sign * scores[b]).sum() for b in blocks(len(scores), 1 << 15)))


def _share(counts: NDArray[Any], cumulative: NDArray[Any]) -> Floats:
    return np.asarray(counts / np.maximum(cumulative[..., -1:], 1), dtype=np.float64)


def _corners(targets: Floats, others: Floats) -> Floats:
    """The scores at which the curve turns: those that start a run of one class, or a tie.

    Both arguments are sorted. Between corners only one rate moves, so nothing is lost.
    """
    below, not_above = (np.searchsorted(others, targets, side) for side in ("left", "right"))
    starts = np.append(True, not_above[1:] > below[:-1])
    following = not_above[starts]
    return np.concatenate([others[:1], targets[starts], others[following[following < len(others)]]])


def _threshold_at(classes: Sequence[Floats], false_alarm_rate: float) -> float:
    return _lowest_score(classes, lambda _, p_fa: p_fa <= false_alarm_rate)


def _lowest_score(classes: Sequence[Floats], holds: Callable[[float, float], bool]) -> float:
    """The lowest score from which on `holds(p_miss, p_fa)`. Each class is sorted."""
    targets, *kinds = classes
    n_others = sum(map(len, kinds))

    def reached(threshold: float) -> bool:
        false_alarms = n_others - sum(int(np.searchsorted(c, threshold)) for c in kinds)
        return holds(
            int(np.searchsorted(targets, threshold)) / len(targets), false_alarms / n_others
        )

    firsts = ((c, bisect.bisect_left(c, True, key=reached)) for c in classes)
    return min((float(c[i]) for c, i in firsts if i < len(c)), default=math.inf)
