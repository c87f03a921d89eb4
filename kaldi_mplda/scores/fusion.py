"""Fuse the scores of several systems into one log-likelihood ratio, or calibrate one system's."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, thinned
from kaldi_mplda.errors import InputError
from kaldi_mplda.scores.calibration import (
    TRIALS_PER_CLASS,
    Calibration,
    Quality,
    effective_speakers,
    fit_calibration,
)
from kaldi_mplda.scores.metrics import check_pairs, check_trials
from kaldi_mplda.scores.ranges import ScoreRange, report_outliers
from kaldi_mplda.scores.regression import regress, thin_trials

_LARGEST = 1e100  # The squares of anything smaller stay finite.
_SAMPLE = 10_000  # The checks on a system's scores use a sample of this size.
# Two systems look swapped if most of one's scores lie outside its own range, while less than this
# share of each lies outside the other's.
_SWAPPED_SHARE = 0.1


@dataclass(frozen=True)
class Fusion:
    """A weighted sum of the systems' scores, and then a calibration. `fit_fusion` makes one.

    Attributes:
        weights: (systems,) the factor of each system's score.
        calibration: from their sum to a log-likelihood ratio.
        ranges: where each system's scores lay in the fit. Files of format version 1 have none.
    """

    weights: Floats
    calibration: Calibration
    ranges: tuple[ScoreRange, ...] = ()

    def apply(
        self,
        scores: Sequence[ArrayLike],
        pairs: ArrayLike | None = None,
        enroll_quality: Quality | None = None,
        test_quality: Quality | None = None,
        *,
        names: Sequence[str] = (),
    ) -> Floats:
        """(n,) log-likelihood ratios. Scores that plainly differ from those of the fit are refused.

        An outlier, such as -999 for a failed trial, counts neither for nor against its trial.

        Args:
            scores: each system's (n,) scores, in the order of the fit.
            pairs: (n, 2) row numbers into the enrolment and the test quality.
            enroll_quality: SNR and duration of the enrolments, if the fit had them.
            test_quality: the same for the test utterances.
            names: what messages call the systems.
        """
        systems = _stacked(scores)
        if len(systems) != len(self.weights):
            raise InputError(f"the fusion is of {len(self.weights)} systems, not {len(systems)}")
        if pairs is None and (self.calibration.needs("enroll") or self.calibration.needs("test")):
            raise InputError("qualities need pairs, to say which utterances each trial joins")
        names = names or _numbered(len(systems))
        if self.ranges and systems.size:
            self._check_systems([thinned(system, _SAMPLE) for system in systems], names)
        for name, system, usual in zip(names, systems, self.ranges, strict=False):
            failed = usual.outliers(system)
            report_outliers(name, system[failed], usual, "count neither for nor against")
            system[failed] = usual.neutral
        rows = np.broadcast_to(0, (systems.shape[1], 2)) if pairs is None else pairs
        prepared = self.calibration.prepare(enroll_quality, test_quality)
        with np.errstate(all="ignore"):
            llrs = prepared.apply_pairs(self.weights @ systems, rows)
        if not np.isfinite(llrs).all():
            raise InputError("the scores are far too large for this fusion, or it is damaged")
        return llrs

    def _check_systems(self, systems: Sequence[Floats], names: Sequence[str]) -> None:
        # Entry [i][j] is the share of the scores given in place i that lie outside range j.
        outside = [[usual.outside(system).mean() for usual in self.ranges] for system in systems]
        for i, j in permutations(range(len(systems)), 2):
            if outside[i][i] > 0.5 and max(outside[i][j], outside[j][i]) < _SWAPPED_SHARE:
                raise InputError(
                    f"{names[i]}: most scores lie outside the {self.ranges[i]} that the fusion was "
                    f"fitted on, and would fit in place of {names[j]}. Are the two swapped?"
                )
        for name, system, usual in zip(names, systems, self.ranges, strict=True):
            if usual.differs_plainly(system):
                low, high = np.quantile(system, [0.05, 0.95])
                raise InputError(
                    f"{name}: most scores lie from {low:.3g} to {high:.3g}, but the fusion was "
                    f"fitted on scores from {usual}. Give the same systems in the same order, "
                    "or fit the fusion again"
                )


def fit_fusion(
    scores: Sequence[ArrayLike],
    is_target: ArrayLike,
    pairs: ArrayLike | None = None,
    enroll_quality: Quality | None = None,
    test_quality: Quality | None = None,
    p_target: float = 0.5,
    *,
    names: Sequence[str] = (),
) -> Fusion:
    """Fit a fusion on labelled trials. With one system it is that system's calibration.

    A trial is left out if any system gives it an outlier, such as -999 for a failure.

    Args:
        scores: each system's (n,) scores, on any scale. They may be distances, low for targets.
        is_target: (n,) booleans.
        pairs: (n, 2) row numbers into the enrolment and the test quality.
        enroll_quality: SNR and duration of the enrolments, if known.
        test_quality: the same for the test utterances.
        p_target: the prior at which the fit should be best. It is not part of the output.
        names: what messages call the systems.
    """
    systems = _stacked(scores)
    labels = check_trials(systems[0], is_target)[1]
    ranges = tuple(ScoreRange.of(system, labels) for system in systems)
    sound = np.ones(len(labels), bool)
    for name, system, usual in zip(names or _numbered(len(systems)), systems, ranges, strict=True):
        failed = usual.outside(system)
        report_outliers(name, system[failed], usual, "left out of the fit")
        sound &= ~failed
    if not sound.all():
        pairs = None if pairs is None else check_pairs(pairs, len(labels))[sound]
        systems = systems[:, sound]
        labels = check_trials(systems[0], labels[sound])[1]
    spreads = systems.std(axis=1)
    weights = np.sign(systems[:, labels].mean(axis=1) - systems[:, ~labels].mean(axis=1))
    weights /= np.where(spreads > 0, spreads, 1)
    if len(systems) > 1:
        kept, shares = thin_trials(weights @ systems, labels, TRIALS_PER_CLASS)
        some = systems[:, kept].T * weights
        terms = np.column_stack([np.ones(len(some)), some - some.mean(axis=0)])
        count = float(labels.sum())
        if pairs is not None:
            count = effective_speakers(check_pairs(pairs, len(labels))[labels])
        mean, targets = some.mean(axis=1), labels[kept]
        fit = regress(mean, targets, shares, (terms[:, :1], terms), count, p_target)
        weights *= np.exp(fit.log_slope[0]) / len(systems) + fit.offset[1:]
    qualities = enroll_quality, test_quality
    calibration = fit_calibration(weights @ systems, labels, pairs, *qualities, p_target)
    return Fusion(weights, calibration, ranges)


def _numbered(count: int) -> list[str]:
    return [f"system {number + 1}" for number in range(count)]


def _stacked(scores: Sequence[ArrayLike]) -> Floats:
    systems = [np.asarray(system, np.float64) for system in scores]
    if not systems or {system.shape for system in systems} != {(systems[0].size,)}:
        raise InputError("scores must be a list with one row for each system, all of one length")
    if not all((abs(system) < _LARGEST).all() for system in systems):
        raise InputError(f"a score is not finite (NaN or infinity), or beyond {_LARGEST:g}")
    return np.array(systems)
