"""Turn scores into log-likelihood ratios that mean the same in quiet and in noise.

With e and t short feature vectors made from the SNR and duration of a trial's two sides,

    x = exp(e' A t) (score - pivot) + e' B t        llr = log(exp(x) + exp(floor))

The first feature is 1, so A[0, 0] and B[0, 0] are the usual affine calibration, the first row and
column hold what each side does alone, and the rest what they do together (matched noise, say).
The slope is positive, so among trials of equal quality the order of the scores is kept.
The floor says that a share exp(floor) of targets score as impostors do (a cold, another
microphone), so no score is taken for certain proof against. A, B and the floor minimise the
prior-weighted cross-entropy plus a light penalty.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.scores.metrics import Cost, check_pairs, check_trials, per_trial
from kaldi_mplda.scores.regression import Regression, floored

N_FEATURES = 5  # 1, noise share, its square, "SNR unknown", log duration
# The penalty on the quality terms fades with more speakers, not with more trials of the same ones.
_RIDGE_FLOOR, _RIDGE_ONE_SPEAKER = 1e-3, 3.0
# The fit imagines this much of one more speaker, whose target trials all fail.
_UNSEEN_FAILURE, _FEWEST_SPEAKERS = 0.1, 20
_TRIALS_PER_CLASS = 200_000
_BLOCK = 1 << 15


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

    def prepare(self, enroll: Quality | None, test: Quality | None) -> PreparedCalibration:
        """Do the per-utterance work, once for any number of trials."""
        for side, quality in (("enroll", enroll), ("test", test)):
            for name in self.needs(side):
                if getattr(quality, name, None) is None:
                    raise InputError(f"the calibration was fitted with the {side} {name}: give it")
        e = _features(_measures(enroll), self.enroll_ranges)
        t = _features(_measures(test), self.test_ranges)
        pivot, floor = float(self.pivot[0]), float(self.floor[0])
        return PreparedCalibration(pivot, floor, e @ self.log_slope, e @ self.offset, t)


@dataclass(frozen=True)
class PreparedCalibration:
    """A calibration bound to utterances. A side with one row stands for all of its utterances."""

    pivot: float
    floor: float
    enroll_log_slope: Floats  # (n_enroll, 5) e'A
    enroll_offset: Floats  # (n_enroll, 5) e'B
    test_features: Floats  # (n_test, 5) t

    def apply_matrix(self, scores: ArrayLike) -> Floats:
        """Calibrate the (n_enroll, n_test) scores of every pair."""
        llrs = np.asarray(scores, dtype=np.float64) - self.pivot
        sizes = len(self.enroll_offset), len(self.test_features)
        if llrs.ndim != 2 or any(n not in (1, m) for n, m in zip(sizes, llrs.shape, strict=True)):
            raise InputError(f"scores of shape {llrs.shape} do not fit qualities for {sizes}")
        work = self.enroll_log_slope @ self.test_features.T
        llrs *= np.exp(work, out=work)
        llrs += np.matmul(self.enroll_offset, self.test_features.T, out=work)
        return floored(llrs, self.floor)

    def apply_pairs(self, scores: ArrayLike, pairs: ArrayLike) -> Floats:
        """Calibrate the (n,) scores of the (n, 2) enrolment and test row numbers `pairs`."""
        llrs = np.asarray(scores, dtype=np.float64).ravel() - self.pivot
        rows = check_pairs(pairs, llrs.size)
        for block in blocks(len(llrs), _BLOCK):
            e, t = rows[block, 0], _take(self.test_features, rows[block, 1])
            llrs[block] *= np.exp(np.einsum("ij,ij->i", _take(self.enroll_log_slope, e), t))
            llrs[block] += np.einsum("ij,ij->i", _take(self.enroll_offset, e), t)
            llrs[block] = floored(llrs[block], self.floor)
        return llrs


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
        scores: (n,) on any scale.
        is_target: (n,) booleans.
        pairs: (n, 2) row numbers into the enrolment and the test quality.
        enroll_quality: SNR and duration of the enrolments, if known.
        test_quality: the same for the test utterances.
        p_target: the prior at which the fit should be best. It is not part of the output.
    """
    values, labels = check_trials(scores, is_target)
    prior_log_odds = -Cost(p_target).threshold
    measures = _measures(enroll_quality), _measures(test_quality)
    if pairs is None:
        if any(len(side) > 1 for side in measures):
            raise InputError("qualities need pairs, to say which utterances each trial joins")
        pairs = np.broadcast_to(0, (len(values), 2))
    rows = check_pairs(pairs, len(values))

    targets, target_weights = _thin(np.flatnonzero(labels), values, hardest=-1)
    others, other_weights = _thin(np.flatnonzero(~labels), values, hardest=1)
    kept = np.concatenate([targets, others])
    enroll, test = (_take(side, rows[kept, i]) for i, side in enumerate(measures))
    enroll_ranges, test_ranges = _ranges(enroll), _ranges(test)

    typical_target, typical_other = (
        float(np.median(values[labels])),
        float(np.median(values[~labels])),
    )
    if typical_target <= typical_other:
        warn("targets score no higher than non-targets, so the calibration is of no use")
    pivot = (typical_target + typical_other) / 2
    centred = values[kept].astype(np.float64) - pivot
    spread = float(np.median(np.abs(centred)) or np.abs(centred).max() or 1)
    # Dividing by the prior's entropy gives the penalty the same strength at every prior.
    entropy = -p_target * np.log2(p_target) - (1 - p_target) * np.log2(1 - p_target)
    n_speakers = _effective_speakers(rows[targets])
    strength = _RIDGE_FLOOR + _RIDGE_ONE_SPEAKER / n_speakers**2
    ridge = np.full((2, N_FEATURES, N_FEATURES), strength)
    ridge[:, 0, 0] = 0
    regression = Regression(
        scores=centred / spread,
        signs=np.where(labels[kept], 1.0, -1.0),
        weights=np.concatenate([p_target * target_weights, (1 - p_target) * other_weights])
        / entropy,
        enroll=_features(enroll, enroll_ranges),
        test=_features(test, test_ranges),
        prior_log_odds=prior_log_odds,
        ridge=np.append(ridge.ravel() + 0.1 / min(len(targets), len(others)), 0),
        failure_weight=p_target / entropy * _UNSEEN_FAILURE / max(n_speakers, _FEWEST_SPEAKERS),
    )
    parameters = regression.solve()
    log_slope, offset = parameters[:-1].reshape(ridge.shape)
    log_slope[0, 0] -= np.log(spread)
    return Calibration(
        np.array([pivot]), parameters[-1:], log_slope, offset, enroll_ranges, test_ranges
    )


def _measures(quality: Quality | None) -> Floats:
    """(n, 2) noise share and log duration, NaN where unknown; one row if nothing is known.

    The noise's share of the amplitude, 1 / (1 + 10^(SNR / 20)), levels off as the effect of noise
    does, so that a nominal 100 dB lies next to a measured 40 dB.
    """
    quality = quality or Quality()
    snr, duration = (
        np.asarray(np.nan if values is None else values, dtype=np.float64)
        for values in (quality.snr, quality.duration)
    )
    if max(snr.ndim, duration.ndim) > 1 or (
        snr.ndim and duration.ndim and snr.size != duration.size
    ):
        raise InputError(
            f"SNR and duration need one value an utterance, not {snr.shape}, {duration.shape}"
        )
    if quality.duration is not None and not (np.isfinite(duration) & (duration > 0)).all():
        raise InputError("durations must be positive and finite")
    noise_share = (1 - np.tanh(snr * np.log(10) / 40)) / 2
    return np.column_stack(np.broadcast_arrays(noise_share, np.log(duration)))


def _ranges(measures: Floats) -> Floats:
    """(2, 3) low end, mean and high end of each measure; zeros for one that hardly varies."""
    ranges = np.zeros((2, 3))
    for row, column in zip(ranges, measures.T, strict=True):
        known = column[~np.isnan(column)]
        if known.size:
            low, high = np.quantile(known, [0.005, 0.995])
            if high - low > 1e-3:
                row[:] = low, np.clip(known.mean(), low, high), high
    return ranges


def _features(measures: Floats, ranges: Floats) -> Floats:
    """(n, 5) features of order one. An unknown SNR counts as the mean and raises its own flag."""
    low, mean, high = ranges.T
    used = high > low
    scaled = 3 * (measures.clip(low, high) - mean) / np.where(used, high - low, 1)
    noise, duration = np.nan_to_num(scaled).T
    unknown = np.isnan(measures[:, 0]) & used[0]
    return np.column_stack([np.ones(len(noise)), noise, noise**2 / 2, 2 * unknown, duration])


def _take(side: Floats, rows: Ints) -> Floats:
    if len(side) == 1:
        return np.broadcast_to(side, (len(rows), side.shape[1]))
    return per_trial(side, rows)


def _effective_speakers(target_pairs: Ints) -> float:
    """Roughly how many equally busy speakers these target trials are worth.

    A test utterance's first matching enrolment stands for its speaker.
    """
    tests, test_rows = np.unique(target_pairs[:, 1], return_inverse=True)
    speakers = np.full(len(tests), target_pairs[:, 0].max())
    np.minimum.at(speakers, test_rows, target_pairs[:, 0])
    shares = np.unique(speakers[test_rows], return_counts=True)[1] / len(target_pairs)
    return float(1 / (shares @ shares))


def _thin(trials: Ints, scores: Floats, hardest: int) -> tuple[Ints, Floats]:
    """At most `_TRIALS_PER_CLASS` of one class's trials, and weights that sum to 1.

    The hardest trials (highest `hardest * score`) carry most of the loss and are all kept.
    A fixed sample stands in for the rest.
    """
    n, half = len(trials), _TRIALS_PER_CLASS // 2
    if n <= _TRIALS_PER_CLASS:
        return trials, np.full(n, 1 / n)
    order = np.argpartition(scores[trials] * float(hardest), n - half)
    easy = order[np.random.default_rng(0).choice(n - half, half, replace=False)]
    weights = np.repeat([(n - half) / half, 1], half) / n
    return trials[np.concatenate([easy, order[n - half :]])], weights
