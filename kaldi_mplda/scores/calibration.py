"""Turn scores into log-likelihood ratios that mean the same in quiet and in noise.

With e and t short feature vectors made from the SNR and duration of a trial's two sides,

    x = exp(e' A t) (score - pivot) + e' B t        llr = log(exp(x) + exp(floor))

The first feature is 1, so A[0, 0] and B[0, 0] are the usual affine calibration, the first row and
column hold what each side does alone, and the rest what they do together (matched noise, say).
The slope is positive, so among trials of equal quality the order of the scores is kept.
`regression` explains the floor, and fits A, B and it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.scores.far_tables import warn_of_far_durations, warn_of_far_snrs
from kaldi_mplda.scores.metrics import check_pairs, check_trials
from kaldi_mplda.scores.ranges import ScoreRange, report_outliers
from kaldi_mplda.scores.regression import PreparedCalibration, for_trials, regress, thin_trials
from kaldi_mplda.utterances import noise_share

# The features are 1, the noise share, its square, a flag for an unknown SNR, and the log duration.
N_FEATURES = 5
TRIALS_PER_CLASS = 100_000
# A quality measure is clipped to these quantiles of the fitted data, so that no fit extrapolates.
RANGE_QUANTILES = 0.005, 0.995
# The range of a measure is scaled to this width, and the flag for an unknown SNR to this height.
# The features are then all of order one, and one ridge penalty suits them all.
_FEATURE_WIDTH, _UNKNOWN_FLAG = 3, 2


@dataclass(frozen=True)
class Quality:
    """What is known about the utterances of one side, one value each.

    Attributes:
        snr: (n,) in dB; NaN where it is unknown.
        duration: (n,) in seconds.
    """

    snr: ArrayLike | None = None
    duration: ArrayLike | None = None


@dataclass(frozen=True)
class Calibration:
    """A fitted calibration; every value is finite.

    Attributes:
        pivot: (1,) the score about which the slope turns.
        floor: (1,) the lowest log-likelihood ratio.
        log_slope: (5, 5) A; enrolment features index the rows.
        offset: (5, 5) B.
        enroll_ranges: (2, 3) lowest, mean and highest value fitted on, of the noise share (row 0)
            and the log duration (row 1). A quality with no spread is not used.
        test_ranges: (2, 3) the same for the test side.
    """

    pivot: Floats
    floor: Floats
    log_slope: Floats
    offset: Floats
    enroll_ranges: Floats
    test_ranges: Floats

    def __post_init__(self) -> None:
        square = (N_FEATURES, N_FEATURES)
        shapes = [(1,), (1,), square, square, (2, 3), (2, 3)]
        for (name, value), shape in zip(vars(self).items(), shapes, strict=True):
            if np.shape(value) != shape or not np.isfinite(value).all():
                raise InputError(f"the calibration's {name} must be finite and of shape {shape}")
        if (np.diff([self.enroll_ranges, self.test_ranges]) < 0).any():
            raise InputError("the calibration's ranges must rise from lowest to mean to highest")

    def needs(self, side: str) -> tuple[str, ...]:
        """The fields of `Quality` that must be given for the side "enroll" or "test"."""
        ranges = {"enroll": self.enroll_ranges, "test": self.test_ranges}[side]
        return tuple(np.array(["snr", "duration"])[ranges[:, 2] > ranges[:, 0]].tolist())

    def require(self, side: str, quality: Quality | None) -> None:
        """Refuse a side's `quality` if it lacks something that is needed."""
        for name in self.needs(side):
            if getattr(quality, name, None) is None:
                raise InputError(f"the calibration was fitted with the {side} {name}: give it")

    def prepare(self, enroll: Quality | None, test: Quality | None) -> PreparedCalibration:
        """Do the per-utterance work, once for any number of trials."""
        self.require("enroll", enroll)
        self.require("test", test)
        measures = _measures(enroll), _measures(test)
        _warn_if_far("enroll", measures[0], self.enroll_ranges)
        _warn_if_far("test", measures[1], self.test_ranges)
        e, t = map(_features, measures, (self.enroll_ranges, self.test_ranges))
        pivot, floor = float(self.pivot[0]), float(self.floor[0])
        return PreparedCalibration(pivot, floor, e @ self.log_slope, e @ self.offset, t)


def fit_calibration(
    scores: ArrayLike,
    is_target: ArrayLike,
    pairs: ArrayLike | None = None,
    enroll_quality: Quality | None = None,
    test_quality: Quality | None = None,
    p_target: float = 0.5,
) -> Calibration:
    """Fit a calibration on labelled trials. Without qualities it is affine above its floor.

    Args:
        scores: (n,) on any scale. Outliers, such as -999 for a failed trial, are left out.
        is_target: (n,) booleans.
        pairs: (n, 2) row numbers into the enrolment and the test quality.
        enroll_quality: SNR and duration of the enrolments, if known.
        test_quality: the same for the test utterances.
        p_target: the prior at which the fit should be best. It is not part of the output.
    """
    values, labels = check_trials(scores, is_target)
    measures = _measures(enroll_quality), _measures(test_quality)
    if pairs is None:
        if any(len(side) > 1 for side in measures):
            raise InputError("qualities need pairs, to say which utterances each trial joins")
        pairs = np.broadcast_to(0, (len(values), 2))
    rows = check_pairs(pairs, len(values))

    usual = ScoreRange.of(values, labels)
    if (failed := usual.outside(values)).any():
        report_outliers("calibration", values[failed], usual, "left out of the fit")
        values, labels, rows = values[~failed], labels[~failed], rows[~failed]
    kept, weights = thin_trials(values, labels, TRIALS_PER_CLASS)
    enroll, test = (for_trials(side, rows[kept, i]) for i, side in enumerate(measures))
    ranges = _ranges(enroll), _ranges(test)
    if np.median(values[labels]) <= np.median(values[~labels]):
        warn("targets score no higher than non-targets, so the calibration is of no use")
    terms = np.einsum("ij,ik->ijk", _features(enroll, ranges[0]), _features(test, ranges[1]))
    used = terms.any(axis=0)
    n_speakers = effective_speakers(rows[labels])
    fit = regress(values[kept], labels[kept], weights, (terms[:, used],) * 2, n_speakers, p_target)
    log_slope, offset = np.zeros((2, N_FEATURES, N_FEATURES))
    log_slope[used], offset[used] = fit.log_slope, fit.offset
    return Calibration(np.array([fit.pivot]), np.array([fit.floor]), log_slope, offset, *ranges)


def _measures(quality: Quality | None) -> Floats:
    """(n, 2) noise share and log duration, NaN where unknown; one row if nothing is known."""
    quality = quality or Quality()
    snr, duration = (
        np.asarray(np.nan if values is None else values, dtype=np.float64)
        for values in (quality.snr, quality.duration)
    )
    unequal = snr.ndim and duration.ndim and snr.size != duration.size
    if max(snr.ndim, duration.ndim) > 1 or unequal:
        raise InputError(
            f"SNR and duration need one value an utterance, not {snr.shape}, {duration.shape}"
        )
    if quality.duration is not None and (np.isinf(duration) | (duration <= 0)).any():
        raise InputError("durations must be positive and finite")
    return np.column_stack(np.broadcast_arrays(noise_share(snr), np.log(duration)))


def _ranges(measures: Floats) -> Floats:
    """(2, 3) low end, mean and high end of each measure; zeros for one that hardly varies."""
    ranges = np.zeros((2, 3))
    for row, column in zip(ranges, measures.T, strict=True):
        known = column[~np.isnan(column)]
        if known.size:
            low, high = np.quantile(known, RANGE_QUANTILES)
            if high - low > 1e-3:
                row[:] = low, np.clip(known.mean(), low, high), high
    return ranges


def _warn_if_far(side: str, measures: Floats, ranges: Floats) -> None:
    """The features are clipped to the fitted ranges, which would hide a table in other units."""
    if ranges[0, 2] > ranges[0, 0]:
        # This undoes `noise_share`.
        shares = np.append(ranges[0, [2, 0]], measures[:, 0]).clip(1e-9, 1 - 1e-9)
        snr = 20 * np.log10(1 / shares - 1)
        warn_of_far_snrs(f"the {side} SNRs", snr[2:], snr[:2], "the calibration's")
    if ranges[1, 2] > ranges[1, 0]:
        durations, span = np.exp(measures[:, 1]), np.exp(ranges[1, [0, 2]])
        warn_of_far_durations(f"the {side} durations", durations, span, "the calibration's")


def _features(measures: Floats, ranges: Floats) -> Floats:
    """(n, 5) features of order one. An unknown SNR counts as the mean and raises its own flag."""
    low, mean, high = ranges.T
    used = high > low
    scaled = _FEATURE_WIDTH * (measures.clip(low, high) - mean) / np.where(used, high - low, 1)
    noise, duration = np.nan_to_num(scaled).T
    unknown = _UNKNOWN_FLAG * (np.isnan(measures[:, 0]) & used[0])
    return np.column_stack([np.ones(len(noise)), noise, noise**2 / 2, unknown, duration])


def effective_speakers(target_pairs: Ints) -> float:
    """Estimate how many speakers with equal numbers of trials these target trials are worth.

    A test utterance's first matching enrolment stands for its speaker.
    """
    tests, test_rows = np.unique(target_pairs[:, 1], return_inverse=True)
    speakers = np.full(len(tests), target_pairs[:, 0].max())
    np.minimum.at(speakers, test_rows, target_pairs[:, 0])
    shares = np.unique(speakers[test_rows], return_counts=True)[1] / len(target_pairs)
    return float(1 / (shares @ shares))
