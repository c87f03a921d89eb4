"""Several systems on the same trials: overall, by test SNR and by group, with paired intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools, Floats, Ints, group_rows
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.limits import MAX_GROUPS
from kaldi_mplda.scores.identification import DEFAULT_RATES, Identification, evaluate_identification
from kaldi_mplda.scores.intervals import (
    Interval,
    SafePoint,
    draw_speakers,
    percentile_intervals,
    resample_metrics,
    safe_point,
)
from kaldi_mplda.scores.metrics import (
    DEFAULT_COST,
    Cost,
    DetectionCosts,
    ErrorCurve,
    Metrics,
    OperatingPoint,
    check_direction,
    check_flags,
    check_pairs,
    check_trials,
    measure,
    per_trial,
    split_classes,
)
from kaldi_mplda.utterances import label_numbers, sorted_labels

DEFAULT_SNR_EDGES = (10.0, 15.0, 20.0, 30.0)
_CURVE_POINTS = 2000
_FEW_SPEAKERS = 20  # Resampling fewer speakers gives intervals that are too narrow, so it warns.


@dataclass(frozen=True)
class Band:
    """The test SNRs from `low` up to but not including `high`, in dB."""

    low: float
    high: float
    median: float  # This is taken over the band's test utterances.

    def __str__(self) -> str:
        if self.low == -math.inf:
            return f"below {self.high:g} dB"
        if self.high == math.inf:
            return f"{self.low:g} dB and above"
        return f"{self.low:g} to {self.high:g} dB"


@dataclass(frozen=True)
class Result:
    """One system in one condition. The dictionaries are keyed by field names of `Metrics`.

    Attributes:
        curve: thinned for drawing.
        differences: the intervals of this system's metrics minus the first system's.
        detection_costs: one for each of the comparison's costs.
        operating_points: one for each false-alarm rate.
        safe_points: the same, if there are intervals.
    """

    metrics: Metrics
    curve: ErrorCurve
    intervals: dict[str, Interval]
    differences: dict[str, Interval]
    detection_costs: list[DetectionCosts]
    operating_points: list[OperatingPoint]
    safe_points: list[SafePoint]


@dataclass(frozen=True)
class Errors:
    """A condition's errors at a threshold that all trials share. `chosen_by` says which one."""

    chosen_by: str
    threshold: float
    n_misses: int
    n_false_alarms: int


@dataclass(frozen=True)
class Condition:
    """All trials, or those whose tests are in one band or one group.

    Attributes:
        results: one for each system, or none if the condition lacks targets or non-targets.
        errors: for each system, those at each shared threshold.
    """

    band: Band | None
    group: Any
    n_targets: int
    n_nontargets: int
    results: list[Result] = field(default_factory=list)
    errors: list[list[Errors]] = field(default_factory=list)


@dataclass(frozen=True)
class Resampling:
    """How intervals are made: the number of draws, the interval's level, and the draws' seed."""

    n_resamples: int = 1000
    confidence: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        if self.n_resamples < 2:
            raise InputError(f"intervals need at least 2 resamples, not {self.n_resamples}")
        if not 0 < self.confidence < 1:
            raise InputError(f"the confidence must lie between 0 and 1, not {self.confidence}")


@dataclass(frozen=True)
class Comparison:
    """What `compare_systems` found. `overall.results[i]` belongs to the system `names[i]`.

    Attributes:
        bands, groups: those that hold trials, by rising SNR and in sorted order.
        identification: one for each system, if ranks were given.
    """

    names: list[str]
    costs: list[Cost]
    overall: Condition
    bands: list[Condition]
    groups: list[Condition]
    identification: list[Identification]
    resampling: Resampling | None
    n_speakers: int | None


Selection = tuple[Band | None, Any, Bools | Ints | slice]  # It holds a band, a group and trials.


def compare_systems(
    systems: Mapping[str, ArrayLike] | Iterable[tuple[str, ArrayLike]],
    is_target: ArrayLike,
    pairs: ArrayLike | None = None,
    *,
    cost: Cost | Sequence[Cost] = DEFAULT_COST,
    false_alarm_rates: Sequence[float] = (),
    is_known: ArrayLike | None = None,
    test_snr: ArrayLike | None = None,
    snr_edges: Sequence[float] = DEFAULT_SNR_EDGES,
    test_groups: ArrayLike | None = None,
    threshold: float | None = None,
    ranks: Sequence[int] = (),
    speakers: tuple[ArrayLike, ArrayLike] | None = None,
    resampling: Resampling | None = None,
) -> Comparison:
    """Evaluate each system, and compare it with the first.

    Args:
        systems: names and (n,) scores. From a generator, one system is in memory at a time.
        is_target: (n,) booleans.
        pairs: (n, 2) enrolment and test row numbers; needed with SNRs, groups, ranks or speakers.
        cost: the operating point of the DCF, or several; `metrics` and intervals use the first.
        false_alarm_rates: shares such as 0.01, at which to give the threshold and the miss rate.
        is_known: (n,) marks SRE12's known non-targets.
        test_snr: (n_test,) in dB. An utterance with NaN counts overall but in no band.
        snr_edges: where the bands meet, rising.
        test_groups: (n_test,) a label for each test row, such as its language or device.
        threshold: count each band's and group's errors here. Otherwise they are counted at the
            threshold of each false-alarm rate or, with none, at that of the minimum DCF.
        ranks: such as [1, 5]; adds the results of `evaluate_identification`.
        speakers: the speaker of each enrolment and of each test row; gives intervals.
        resampling: settings of the intervals.
    """
    labels = check_flags(is_target, "is_target", np.size(is_target))
    known = None if is_known is None else check_flags(is_known, "is_known", len(labels))
    if pairs is None and (
        len(ranks) or any(x is not None for x in (test_snr, test_groups, speakers))
    ):
        raise InputError(
            "SNRs, groups, ranks and speakers need pairs, to say what each trial joins"
        )
    if threshold is not None and math.isnan(threshold):
        raise InputError("the threshold must be a number, not NaN")
    rows = np.empty((0, 2), int) if pairs is None else check_pairs(pairs, len(labels))
    selections: list[Selection] = [(None, None, slice(None))]
    if test_snr is not None:
        selections += _bands(np.asarray(test_snr, dtype=np.float64), rows[:, 1], snr_edges)
    if test_groups is not None:
        selections += _groups(test_groups, rows[:, 1])
    resampling = resampling or Resampling()
    bootstrap = None if speakers is None else _Bootstrap.draw(speakers, rows, labels, resampling)
    costs = [cost] if isinstance(cost, Cost) else list(cost)
    if not costs:
        raise InputError("cost must hold at least one operating point")
    tallies = [_Tally(*selection, labels, known, bootstrap) for selection in selections]
    n_nontargets = tallies[0].condition.n_nontargets
    if low := [rate for rate in false_alarm_rates if 0 < rate * n_nontargets < 1]:
        warn(f"{n_nontargets} non-targets are too few to measure a false-alarm rate of {low[0]:g}")

    names, identification, overall = [], [], tallies[0].condition
    for name, scores in systems.items() if isinstance(systems, Mapping) else systems:
        with naming(name):
            values, _ = check_trials(scores, labels)
        for tally in tallies:
            tally.add(values, costs, false_alarm_rates)
        shared = _shared_thresholds(overall.results[-1], threshold)
        for tally in tallies:
            tally.count_errors(values, shared)
        if len(ranks):
            rates = false_alarm_rates if len(false_alarm_rates) else DEFAULT_RATES
            identification.append(evaluate_identification(values, labels, rows, ranks, rates))
        del scores, values  # This frees their memory before the next system is read.
        names.append(name)
        check_direction(overall.results[-1].metrics.eer_percent, labels, f"{name}: ")
    if not names:
        raise InputError("there are no systems to evaluate")
    bands = [tally.condition for tally in tallies if tally.condition.band]
    groups = [tally.condition for tally in tallies[1 + len(bands) :]]
    drawn = (resampling, len(bootstrap.draws)) if bootstrap else (None, None)
    return Comparison(names, costs, overall, bands, groups, identification, *drawn)


def check_snr_edges(edges: Sequence[float]) -> None:
    if not (len(edges) and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise InputError(f"the edges of the SNR bands must be finite and rise, not {list(edges)}")


def _bands(snr: Floats, test_rows: Ints, edges: Sequence[float]) -> list[Selection]:
    check_snr_edges(edges)
    if snr.ndim != 1 or np.isinf(snr).any():
        raise InputError("test_snr must hold one finite value or NaN for each test utterance")
    masks = [
        (low, high, (low <= snr) & (snr < high))
        for low, high in pairwise([-math.inf, *map(float, edges), math.inf])
    ]
    return [
        (Band(low, high, float(np.median(snr[inside]))), None, trials)
        for low, high, inside in masks
        if (trials := per_trial(inside, test_rows)).any()
    ]


def _groups(labels: ArrayLike, test_rows: Ints) -> list[Selection]:
    numbers = label_numbers(labels, np.size(labels), "test_groups")
    if len(names := sorted_labels(labels)) > MAX_GROUPS:
        raise InputError(f"there are {len(names)} groups, but the limit is {MAX_GROUPS}")
    return [(None, names[n], trials) for n, trials in group_rows(per_trial(numbers, test_rows))]


def _shared_thresholds(overall: Result, given: float | None) -> list[tuple[str, float]]:
    if given is not None:
        return [("given", float(given))]
    at_rates = [
        (f"FA {100 * p.false_alarm_rate:g}%", p.threshold) for p in overall.operating_points
    ]
    return at_rates or [("minDCF", overall.metrics.min_dcf_threshold)]


@dataclass(frozen=True)
class _Bootstrap:
    """Each trial's two speakers, and the draws that every system and condition shares."""

    enroll: Ints
    test: Ints
    draws: Floats
    confidence: float

    @classmethod
    def draw(
        cls, speakers: tuple[ArrayLike, ArrayLike], rows: Ints, labels: Bools, settings: Resampling
    ) -> "_Bootstrap":
        enroll_names, test_names = map(np.ravel, speakers)
        names, codes = np.unique(np.concatenate([enroll_names, test_names]), return_inverse=True)
        sides = np.split(codes.astype(np.min_scalar_type(len(names))), [len(enroll_names)])
        enroll, test = (per_trial(side, rows[:, i]) for i, side in enumerate(sides))
        if (crossed := labels & (enroll != test)).any():
            row = crossed.argmax()
            raise InputError(
                f"trial {row} is a target, but joins the speakers "
                f"{names[enroll[row]]} and {names[test[row]]}"
            )
        if len(names) < _FEW_SPEAKERS:
            warn(f"intervals from only {len(names)} speakers are rough, and often too narrow")
        draws = draw_speakers(len(names), settings.n_resamples, settings.seed)
        return cls(enroll, test, draws, settings.confidence)


class _Tally:
    """Fills one condition with the systems' results as they arrive."""

    def __init__(
        self,
        band: Band | None,
        group: Any,
        trials: Bools | Ints | slice,
        labels: Bools,
        known: Bools | None,
        bootstrap: _Bootstrap | None,
    ) -> None:
        self.trials, self.bootstrap = trials, bootstrap
        self.labels, self.known = labels[trials], None if known is None else known[trials]
        self.baseline: dict[str, Floats] = {}
        n_targets, *kinds = (int(mask.sum()) for mask in split_classes(self.labels, self.known))
        self.condition = Condition(band, group, n_targets, sum(kinds))
        if any(kinds) and not all(kinds):
            where = f" at {band}" if band else "" if group is None else f" in group {group!r}"
            warn(
                f"there are no {'unknown' if kinds[0] else 'known'} non-targets"
                f"{where}; C_primary takes their false-alarm rate as 0, "
                "which halves the cost of false alarms"
            )

    def count_errors(self, all_scores: Floats, thresholds: list[tuple[str, float]]) -> None:
        scores, errors = all_scores[self.trials].astype(float, copy=False), []
        for chosen_by, threshold in thresholds:
            accepted = scores >= threshold
            n_hits, n_accepted = (
                int(np.count_nonzero(x)) for x in (accepted[self.labels], accepted)
            )
            n_misses = self.condition.n_targets - n_hits
            errors.append(Errors(chosen_by, threshold, n_misses, n_accepted - n_hits))
        self.condition.errors.append(errors)

    def add(self, all_scores: Floats, costs: list[Cost], rates: Sequence[float]) -> None:
        if not (self.condition.n_targets and self.condition.n_nontargets):
            return
        scores, bootstrap = all_scores[self.trials], self.bootstrap
        metrics, curve = measure(
            scores, self.labels, costs[0], self.known, more_costs=costs, false_alarm_rates=rates
        )
        points = list(map(curve.operating_point, rates))
        intervals, differences, safe_points = {}, {}, []
        if bootstrap:
            speakers = bootstrap.enroll[self.trials], bootstrap.test[self.trials]
            classes = split_classes(self.labels, self.known)
            samples, curves = resample_metrics(
                scores, classes, speakers, bootstrap.draws, curve, costs[0], points
            )
            safe_points = [
                safe_point(scores, self.labels, point, curves, bootstrap.confidence)
                for point in points
            ]
            gaps = {name: samples[name] - values for name, values in self.baseline.items()}
            intervals = percentile_intervals(samples, bootstrap.confidence)
            differences = percentile_intervals(gaps, bootstrap.confidence)
            self.baseline = self.baseline or samples
        result = Result(
            metrics,
            curve.thinned(_CURVE_POINTS),
            intervals,
            differences,
            list(map(curve.detection_costs, costs)),
            points,
            safe_points,
        )
        self.condition.results.append(result)
