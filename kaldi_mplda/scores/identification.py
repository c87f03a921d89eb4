"""How well a system finds who is calling, from each test's scores against every enrolment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.scores.metrics import ErrorCurve, check_pairs, check_trials, measure

DEFAULT_RANKS = (1, 5)
DEFAULT_RATES = (0.1, 0.01)


@dataclass(frozen=True)
class Detection:
    """The lowest threshold that keeps the false alarms per call within a rate."""

    false_alarm_rate: float
    threshold: float
    detection_rate: float
    actual_false_alarm_rate: float


@dataclass(frozen=True)
class Identification:
    """Rates are shares of 1.

    Attributes:
        n_known, n_strangers: how many tests have a target among the enrolments, and how many none.
        rank_rates: for each N, the share of known tests whose speaker is among the N best.
        detections: for each false-alarm rate, the share of known tests whose speaker comes first
            and reaches the threshold.
        curve: the same at every threshold, as miss and false-alarm rates.
    """

    n_known: int
    n_strangers: int
    rank_rates: dict[int, float]
    detections: list[Detection]
    curve: ErrorCurve


def evaluate_identification(
    scores: ArrayLike,
    is_target: ArrayLike,
    pairs: ArrayLike,
    ranks: Sequence[int] = DEFAULT_RANKS,
    false_alarm_rates: Sequence[float] = DEFAULT_RATES,
) -> Identification:
    """The rank-N rates, and detection against false alarms per call.

    A tie with a non-target counts against the system. If no test is a stranger's, each test stands
    in for one, as if its own speaker were not enrolled.

    Args:
        scores: (n,) of every enrolment against every test.
        is_target: (n,) booleans.
        pairs: (n, 2) enrolment and test row numbers.
        ranks: the lengths N of the list of best matches.
        false_alarm_rates: the shares of strangers' calls that may get a match.
    """
    check_ranks(ranks)
    values, labels = check_trials(scores, is_target)
    enroll, test = (rows := check_pairs(pairs, len(values))).T
    if rows.min() < 0:
        raise InputError("pairs must hold row numbers from 0")
    n_enroll, n_tests = (np.count_nonzero(np.bincount(side)) for side in (enroll, test))
    if len(values) < n_enroll * n_tests:
        warn(
            f"a test meets only {len(values) / n_tests:.3g} of the {n_enroll} enrolments on "
            "average, so identification among all of them is harder than these rates say"
        )
    own, other = np.full((2, test.max() + 1), -np.inf)
    np.maximum.at(own, test[labels], values[labels].astype(float))
    np.maximum.at(other, test[~labels], values[~labels].astype(float))
    known, has_rival = own > -np.inf, other > -np.inf
    ahead = ~labels & known[test] & (values >= own[test])
    # A trial that is listed twice still takes only one place in the ranking.
    rivals = np.unique(enroll[ahead].astype(np.int64) * len(own) + test[ahead]) % len(own)
    rank = 1 + np.bincount(rivals, minlength=len(own))[known]

    strangers = other[has_rival & ~known]
    alarms = strangers if len(strangers) else other[has_rival]
    if low := [rate for rate in false_alarm_rates if 0 < rate * len(alarms) < 1]:
        warn(f"{len(alarms)} calls are too few to measure a false-alarm rate of {low[0]:g}")
    # A test whose speaker is not first gets a score at which every stranger raises an alarm.
    hits = np.where(rank == 1, own[known], alarms.min())
    is_known = np.arange(len(hits) + len(alarms)) < len(hits)
    curve = measure(np.append(hits, alarms), is_known, false_alarm_rates=false_alarm_rates)[1]
    detections = [
        Detection(p.false_alarm_rate, p.threshold, 1 - p.miss_rate, p.actual_false_alarm_rate)
        for p in map(curve.operating_point, false_alarm_rates)
    ]
    rank_rates = {int(n): float((rank <= n).mean()) for n in ranks}
    return Identification(len(hits), len(strangers), rank_rates, detections, curve)


def check_ranks(ranks: Sequence[float]) -> None:
    if wrong := [rank for rank in ranks if not (rank >= 1 and rank % 1 == 0)]:
        raise InputError(f"a rank is a whole number from 1, not {wrong[0]:g}")
