"""From a model and raw vectors to final scores: mixture, then cohort, then calibration."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks, sample_rows
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.limits import MAX_SEGMENTS
from kaldi_mplda.model.averaging import combining_scorer
from kaldi_mplda.model.checks import check_utterances
from kaldi_mplda.model.hard_decision import HardDecisionScorer, checked_thresholds
from kaldi_mplda.model.recording import reduce_to_recording
from kaldi_mplda.model.routing import MAX_MATRIX_SPEAKERS, compact, score_listed
from kaldi_mplda.model.scoring import RawScorer
from kaldi_mplda.model.sides import Preparer
from kaldi_mplda.model.system import System, digest
from kaldi_mplda.model.utterances import Speakers, Utterances, as_utterances, as_vectors
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.scores.binding import BoundCalibration
from kaldi_mplda.scores.calibration import PreparedCalibration, Quality, fit_calibration
from kaldi_mplda.scores.normalisation import ImpostorMoments, normalise

_COHORT_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class ScoringOptions:
    """The options of `ivector-mplda-score`, under the same names and with the same defaults."""

    top_n: int | None = None
    missing_snr: str = "fail"
    mean: ArrayLike | None = None
    snr_thresholds: ArrayLike | None = None
    cohort: Utterances | ArrayLike | None = None
    cohort_snr: ArrayLike | None = None
    cohort_top: int = 100
    cohort_size: int = 5000
    cohort_weight: float | None = None
    calibration: BoundCalibration | None = None
    normalize_length: bool = True
    simple_length_normalization: bool = False


class Scorer:
    """A model with its scoring options. Its methods trust input that `check` has passed."""

    def __init__(self, system: System, options: ScoringOptions) -> None:
        if options.top_n is not None and options.top_n < 1:
            raise InputError(f"top_n must be at least 1, not {options.top_n}")
        if options.cohort is None and options.cohort_snr is not None:
            raise InputError("cohort_snr was given without a cohort")
        if options.mean is not None:
            system = system.centred_on(as_vectors(options.mean).ravel())
        if options.snr_thresholds is not None and system.alignment != "hard":
            warn("the SNR thresholds are ignored, since this is not a hard-decision model")
        elif options.snr_thresholds is not None:
            thresholds = np.atleast_1d(np.asarray(options.snr_thresholds, float))
            system = replace(system, thresholds=checked_thresholds(thresholds, len(system.mixture)))
        kaldi_norm = None
        if system.from_kaldi and options.normalize_length:
            kaldi_norm = "simple" if options.simple_length_normalization else "plda"
        top_n = options.top_n if (options.top_n or np.inf) < len(system.mixture) else None
        self.system, self.options = system, options
        self._prepare = Preparer(system, top_n, kaldi_norm)
        # The crowding scale is a normalisation already, and a full one on top of it overshoots.
        usual = 0.5 if system.preprocessing.crowding else 1.0
        self._cohort_weight = usual if options.cohort_weight is None else options.cohort_weight
        self.cohort = None if options.cohort is None else self._sample(options.cohort)
        if options.calibration:
            options.calibration.check(self.settings())

    def check(self, utterances: Utterances, name: str) -> Utterances:
        check_utterances(self.system, utterances, name, self.options.missing_snr)
        return utterances

    def check_speakers(self, speakers: Speakers, name: str) -> Speakers:
        self.check(speakers.utterances, name)
        if speakers.utterances.counts is not None and not speakers.one_each:
            raise InputError(f"{name}: give either means with their counts, or several utterances")
        calibration = self.options.calibration
        if calibration and len(speakers) > 1 and calibration.pooled != _pooled(speakers):
            kinds = "one utterance", "several utterances"
            warn(
                f"the calibration was fitted on enrolments of {kinds[calibration.pooled]}, "
                f"but these have {kinds[_pooled(speakers)]}: thresholds may be off"
            )
        return speakers

    def settings(self) -> dict[str, str]:
        """Everything that shapes a score, for a calibration to be bound to."""
        cohort = "none"
        if self.cohort:
            top = min(self.options.cohort_top, len(self.cohort))
            used = self.cohort.vectors, self.cohort.snr if self.system.uses_snr else None
            sample = digest([None if part is None else part.astype(np.float32) for part in used])
            cohort = f"top-{top}-of-{sample}-weight-{self._cohort_weight:g}"
        return {
            "model": self.system.digest(),
            "top-n": str(self._prepare.top_n or "exact"),
            "length-normalization": self._prepare.kaldi_norm or "none",
            "cohort": cohort,
        }

    def raw(self, speakers: Speakers) -> RawScorer:
        hard = self.system.alignment == "hard"
        return (HardDecisionScorer if hard else combining_scorer)(self._prepare, speakers)

    def matrix(self, speakers: Speakers, test: Utterances) -> Floats:
        if len(speakers) <= MAX_MATRIX_SPEAKERS:
            return Enrollment(self, speakers).matrix(test)
        parts = speakers.split(MAX_MATRIX_SPEAKERS)
        return np.vstack([Enrollment(self, part).matrix(test) for part in parts])

    def pairs(self, speakers: Speakers, test: Utterances, rows: Ints, columns: Ints) -> Floats:
        """Score listed pairs. Only the vectors that they name are prepared."""
        shared = test is speakers.utterances and speakers.one_each
        used_rows, (own_rows,) = compact(len(speakers), rows)
        used_columns, (own_columns,) = compact(len(test), columns)
        if shared and len(np.intersect1d(used_rows, used_columns, True)) > len(used_rows) / 2:
            used, (own_rows, own_columns) = compact(len(test), rows, columns)
            speakers = speakers.take(used)
            test = speakers.utterances
        else:
            speakers, test = speakers.take(used_rows), test.take(used_columns)
        return Enrollment(self, speakers).pairs(test, own_rows, own_columns)

    def recording(self, segments: Utterances, target_energy: float) -> Floats:
        """Every pair of one recording's segments, after a PCA of their own."""
        if len(segments) > MAX_SEGMENTS:
            raise InputError(f"{len(segments)} segments are more than the limit, {MAX_SEGMENTS}")
        if not 0 <= target_energy <= 1:
            raise InputError(f"the target energy must be from 0 to 1, not {target_energy}")
        if self.cohort or self.options.calibration:
            raise InputError("a recording is scored with no cohort and no calibration")
        system = reduce_to_recording(self.system, segments.vectors, target_energy)
        scorer = Scorer(system, replace(self.options, mean=None, snr_thresholds=None))
        return scorer.matrix(Speakers.of(segments), segments)

    def calibrate(
        self, speakers: Speakers, test: Utterances, pairs: Ints, is_target: Bools, p_target: float
    ) -> BoundCalibration:
        if self.options.calibration:
            raise InputError(
                "a calibration is fitted on uncalibrated scores; leave the old one out"
            )
        if not len(pairs):
            raise InputError("there are no trials to calibrate on")
        scores = self.pairs(speakers, test, pairs[:, 0], pairs[:, 1])
        qualities = _quality(speakers), _quality(Speakers.of(test))
        fitted = fit_calibration(scores, is_target, pairs, *qualities, p_target)
        return BoundCalibration(fitted, self.settings(), _pooled(speakers))

    def enroll_moments(self, raw: RawScorer) -> ImpostorMoments:
        assert self.cohort
        few = len(raw.speakers) <= _COHORT_BLOCK
        parts = [raw] if few else map(self.raw, raw.speakers.split(_COHORT_BLOCK))
        return self._moments(part.matrix(self.cohort) for part in parts)

    def test_moments(self, test: Utterances) -> ImpostorMoments:
        parts = map(test.take, blocks(len(test), _COHORT_BLOCK))
        return self._moments(self._enrolled_cohort.matrix(part).T for part in parts)

    def _moments(self, matrices: Iterable[Floats]) -> ImpostorMoments:
        settings = self.options.cohort_top, self._cohort_weight
        return ImpostorMoments.join([ImpostorMoments.of(matrix, *settings) for matrix in matrices])

    @cached_property
    def _enrolled_cohort(self) -> RawScorer:
        assert self.cohort
        return self.raw(Speakers.of(self.cohort))

    def _sample(self, cohort: Utterances | ArrayLike) -> Utterances:
        with naming("cohort"):
            whole = as_utterances(cohort, self.options.cohort_snr)
            if min(len(whole), self.options.cohort_top, self.options.cohort_size) < 2:
                raise InputError("its length, its size and its top must each be at least 2")
            if not 0 <= self._cohort_weight <= 1:
                raise InputError(f"its weight must be from 0 to 1, not {self._cohort_weight}")
        sample = whole.take(sample_rows(len(whole), self.options.cohort_size))
        return self.check(replace(sample, counts=None), "cohort")


class Enrollment:
    """Speakers that are prepared once and scored many times. `MixturePlda.enroll` makes one."""

    def __init__(self, scorer: Scorer, speakers: Speakers) -> None:
        self._scorer, self._raw = scorer, scorer.raw(speakers)
        self._moments = scorer.enroll_moments(self._raw) if scorer.cohort else None

    def __len__(self) -> int:
        return len(self._raw.speakers)

    @serial_blas()
    def score(self, test: Utterances | ArrayLike, snr: ArrayLike | None = None) -> Floats:
        """Scores (speakers, tests) for one test vector or several."""
        return self.matrix(self._scorer.check(as_utterances(test, snr), "test"))

    def matrix(self, test: Utterances) -> Floats:
        test = _single(test)
        scores = self._raw.matrix(test)
        if self._moments:
            scores = normalise(scores, self._moments.take(np.s_[:, None]), self._test_moments(test))
        calibration = self._calibration(test)
        return _finite(calibration.apply_matrix(scores) if calibration else scores)

    def pairs(self, test: Utterances, rows: Ints, columns: Ints) -> Floats:
        test = _single(test)
        scores = score_listed(self._raw, test, rows, columns)
        if self._moments:
            moments = self._test_moments(test)
            for b in blocks(len(scores), 1 << 16):
                scores[b] = normalise(
                    scores[b], self._moments.take(rows[b]), moments.take(columns[b])
                )
        if calibration := self._calibration(test):
            scores = calibration.apply_pairs(scores, np.column_stack([rows, columns]))
        return _finite(scores)

    def _test_moments(self, test: Utterances) -> ImpostorMoments:
        speakers, hard = self._raw.speakers, self._scorer.system.alignment == "hard"
        if self._moments and test is speakers.utterances and speakers.one_each and not hard:
            return self._moments  # the score is symmetric
        return self._scorer.test_moments(test)

    def _calibration(self, test: Utterances) -> PreparedCalibration | None:
        bound = self._scorer.options.calibration
        qualities = map(_quality, (self._raw.speakers, Speakers.of(test)))
        return bound.calibration.prepare(*qualities) if bound else None


def _single(test: Utterances) -> Utterances:
    """As in Kaldi, a test vector always counts as one utterance."""
    return test if test.counts is None else replace(test, counts=None)


def _finite(scores: Floats) -> Floats:
    if not np.isfinite(scores).all():
        raise InputError("a score is not finite: the vectors are far too large for this model")
    return scores


def _pooled(speakers: Speakers) -> bool:
    counts = speakers.utterances.counts
    return not speakers.one_each or (counts is not None and bool((counts > 1).any()))


def _quality(speakers: Speakers) -> Quality:
    """A speaker has the mean SNR of its utterances, and their total duration."""
    snr, durations = speakers.utterances.snr, speakers.utterances.durations
    evidence = speakers.evidence()
    if snr is not None:
        with np.errstate(invalid="ignore"):
            snr = speakers.sum(evidence * np.nan_to_num(snr)) / speakers.sum(
                evidence * ~np.isnan(snr)
            )
    return Quality(snr, None if durations is None else speakers.sum(evidence * durations))
