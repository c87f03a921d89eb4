"""Several systems on the same trials: overall and by test SNR, with paired intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools, Floats, Ints
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.scores.intervals import (
    Interval,
    draw_speakers,
    percentile_intervals,
    resample_metrics,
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

DEFAULT_SNR_EDGES = (10.0, 15.0, 20.0, 30.0)
_CURVE_POINTS = 2000
_FEW_SPEAKERS = 20


@dataclass(frozen=True)
class Band:
    """The test SNRs from `low` up to but not including `high`, in dB."""

    low: float
    high: float
    median: float  # over the band's test utterances

    def __str__(self) -> str:
        if self.low == -math.inf:
            return f"below {self.high:g} dB"
        if self.high == math.inf:
            return f"{self.low:g} dB and above"
        return f"{self.low:g} to {self.high:g} dB"


@dataclass(frozen=True)
class Result:
    """One system in one condition. The dictionaries are keyed by field names of `Metrics`."""

    metrics: Metrics
    curve: ErrorCurve  # thinned for drawing
    intervals: dict[str, Interval]
    differences: dict[str, Interval]  # of this system's metric minus the first system's
    detection_costs: list[DetectionCosts]  # one for each of the comparison's costs
    operating_points: list[OperatingPoint]  # one for each false-alarm rate


@dataclass(frozen=True)
class Condition:
    """All trials or those of one band. It has no results if it lacks targets or non-targets."""

    band: Band | None
    n_targets: int
    n_nontargets: int
    results: list[Result] = field(default_factory=list)  # one a system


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
    """What `compare_systems` found. `overall.results[i]` belongs to the system `names[i]`."""

    names: list[str]
    costs: list[Cost]
    overall: Condition
    bands: list[Condition]  # those that hold trials, by rising SNR
    resampling: Resampling | None
    n_speakers: int | None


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
    speakers: tuple[ArrayLike, ArrayLike] | None = None,
    resampling: Resampling | None = None,
) -> Comparison:
    """Evaluate each system, and compare it with the first.

    Args:
        systems: names and (n,) scores. From a generator, one system is in memory at a time.
        is_target: (n,) booleans.
        pairs: (n, 2) enrolment and test row numbers; needed with `test_snr` or `speakers`.
        cost: the operating point of the DCF, or several; `metrics` and intervals use the first.
        false_alarm_rates: shares such as 0.01, at which to give the threshold and the miss rate.
        is_known: (n,) marks SRE12's known non-targets.
        test_snr: (n_test,) in dB. An utterance with NaN counts overall but in no band.
        snr_edges: where the bands meet, rising.
        speakers: the speaker of each enrolment and of each test row; gives intervals.
        resampling: settings of the intervals.
    """
    labels = check_flags(is_target, "is_target", np.size(is_target))
    known = None if is_known is None else check_flags(is_known, "is_known", len(labels))
    if pairs is None and (test_snr is not None or speakers is not None):
        raise InputError("SNRs and speakers need pairs, to say which utterances each trial joins")
    rows = np.empty((0, 2), int) if pairs is None else check_pairs(pairs, len(labels))
    selections: list[tuple[Band | None, Bools | slice]] = [(None, slice(None))]
    if test_snr is not None:
        selections += _bands(np.asarray(test_snr, dtype=np.float64), rows[:, 1], snr_edges)
    resampling = resampling or Resampling()
    bootstrap = None if speakers is None else _Bootstrap.draw(speakers, rows, labels, resampling)
    costs = [cost] if isinstance(cost, Cost) else list(cost)
    if not costs:
        raise InputError("cost must hold at least one operating point")
    tallies = [_Tally(*selection, labels, known, bootstrap) for selection in selections]
    n_nontargets = tallies[0].condition.n_nontargets
    if low := [rate for rate in false_alarm_rates if 0 < rate * n_nontargets < 1]:
        warn(f"{n_nontargets} non-targets are too few to measure a false-alarm rate of {low[0]:g}")

    names = []
    for name, scores in systems.items() if isinstance(systems, Mapping) else systems:
        with naming(name):
            values, _ = check_trials(scores, labels)
        for tally in tallies:
            tally.add(values, costs, false_alarm_rates)
        del scores, values  # before the next system is read
        names.append(name)
        check_direction(tallies[0].condition.results[-1].metrics.eer_percent, labels, f"{name}: ")
    if not names:
        raise InputError("there are no systems to evaluate")
    overall, *bands = (tally.condition for tally in tallies)
    if bootstrap is None:
        return Comparison(names, costs, overall, bands, None, None)
    return Comparison(names, costs, overall, bands, resampling, len(bootstrap.draws))


def check_snr_edges(edges: Sequence[float]) -> None:
    if not (len(edges) and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise InputError(f"the edges of the SNR bands must be finite and rise, not {list(edges)}")


def _bands(snr: Floats, test_rows: Ints, edges: Sequence[float]) -> list[tuple[Band, Bools]]:
    check_snr_edges(edges)
    if snr.ndim != 1 or np.isinf(snr).any():
        raise InputError("test_snr must hold one finite value or NaN for each test utterance")
    masks = [
        (low, high, (low <= snr) & (snr < high))
        for low, high in pairwise([-math.inf, *map(float, edges), math.inf])
    ]
    return [
        (Band(low, high, float(np.median(snr[inside]))), trials)
        for low, high, inside in masks
        if (trials := per_trial(inside, test_rows)).any()
    ]


@dataclass(frozen=True)
class _Bootstrap:
    """Each trial's two speakers, and the draws that every system and band shares."""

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
        trials: Bools | slice,
        labels: Bools,
        known: Bools | None,
        bootstrap: _Bootstrap | None,
    ) -> None:
        self.trials, self.bootstrap = trials, bootstrap
        self.labels, self.known = labels[trials], None if known is None else known[trials]
        self.baseline: dict[str, Floats] = {}
        n_targets, *kinds = (int(mask.sum()) for mask in split_classes(self.labels, self.known))
        self.condition = Condition(band, n_targets, sum(kinds))
        if any(kinds) and not all(kinds):
            warn(
                f"there are no {'unknown' if kinds[0] else 'known'} non-targets"
                f"{f' at {band}' if band else ''}; C_primary takes their false-alarm rate as 0, "
                "which halves the cost of false alarms"
            )

    def add(self, all_scores: Floats, costs: list[Cost], rates: Sequence[float]) -> None:
        if not (self.condition.n_targets and self.condition.n_nontargets):
            return
        scores, bootstrap = all_scores[self.trials], self.bootstrap
        metrics, curve = measure(
            scores, self.labels, costs[0], self.known, more_costs=costs, false_alarm_rates=rates
        )
        intervals, differences = {}, {}
        if bootstrap:
            speakers = bootstrap.enroll[self.trials], bootstrap.test[self.trials]
            classes = split_classes(self.labels, self.known)
            samples = resample_metrics(scores, classes, speakers, bootstrap.draws, curve, costs[0])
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
            list(map(curve.operating_point, rates)),
        )
        self.condition.results.append(result)
