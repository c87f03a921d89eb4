"""From a model and raw vectors to final scores: mixture, then cohort, then calibration."""

from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.inference.binding import BoundCalibration, enrolment_of
from kaldi_mplda.inference.checks import check_utterances
from kaldi_mplda.inference.kernels import RawScorer
from kaldi_mplda.inference.normalisation import Cohort, normalise, sample_cohort
from kaldi_mplda.inference.paper_scorers import HardDecisionScorer, combining_scorer
from kaldi_mplda.inference.preparation import Preparer
from kaldi_mplda.inference.recording import reduce_to_recording
from kaldi_mplda.inference.routing import MAX_MATRIX_SPEAKERS, compact, score_listed
from kaldi_mplda.limits import MAX_SEGMENTS
from kaldi_mplda.model.backend import Backend, checked_thresholds, digest
from kaldi_mplda.model.local_steps import Crowding
from kaldi_mplda.scores.calibration import PreparedCalibration, Quality, fit_calibration
from kaldi_mplda.settings import ScoringSettings
from kaldi_mplda.utterances import Speakers, Utterances, as_utterances, as_vectors


class Scorer:
    """A model with its scoring settings. It checks the utterances that it is given."""

    def __init__(self, backend: Backend, settings: ScoringSettings) -> None:
        if settings.mean is not None:
            backend = backend.centred_on(as_vectors(settings.mean).ravel())
        if settings.snr_thresholds is not None and backend.alignment != "hard":
            warn("the SNR thresholds are ignored, since this is not a hard-decision model")
        elif settings.snr_thresholds is not None:
            limits = checked_thresholds(settings.snr_thresholds, len(backend.mixture))
            backend = replace(backend, thresholds=limits)
        kaldi_norm = None
        if backend.from_kaldi and settings.normalize_length:
            kaldi_norm = "simple" if settings.simple_length_normalization else "plda"
        top_n = settings.top_n if (settings.top_n or np.inf) < len(backend.mixture) else None
        self.backend, self.settings = backend, settings
        self._prepare = Preparer(backend, top_n, kaldi_norm)
        self.cohort = self._cohort()
        if settings.calibration:
            settings.calibration.check(self._valid_for())

    def check(
        self, utterances: Utterances, side: str, missing_snr: str | None = None
    ) -> Utterances:
        if self.backend.uses_snr:
            utterances.check_snr(missing_snr or self.settings.missing_snr, side)
        check_utterances(self.backend, utterances, side)
        return utterances

    def check_speakers(self, speakers: Speakers) -> Speakers:
        self.check(speakers.utterances, "enrolment")
        if speakers.utterances.counts is not None and not speakers.one_each:
            raise InputError(
                "enrolment: give either means with their counts, or several utterances"
            )
        if self.settings.calibration:
            self.settings.calibration.check_enrolment(speakers)
        return speakers

    def raw(self, speakers: Speakers) -> RawScorer:
        hard = self.backend.alignment == "hard"
        return (HardDecisionScorer if hard else combining_scorer)(self._prepare, speakers)

    def matrix(self, speakers: Speakers, test: Utterances) -> Floats:
        speakers, test = self.check_speakers(speakers), self.check(test, "test")
        parts = [Enrolled(self, part).matrix(test) for part in speakers.split(MAX_MATRIX_SPEAKERS)]
        return parts[0] if len(parts) == 1 else np.vstack(parts)

    def pairs(self, speakers: Speakers, test: Utterances, rows: Ints, columns: Ints) -> Floats:
        """Score listed pairs. Only the vectors that they name are checked and prepared."""
        used_rows, (own_rows,) = compact(len(speakers), rows)
        used_columns, (own_columns,) = compact(len(test), columns)
        shared = test is speakers.utterances and speakers.one_each
        if shared and len(np.intersect1d(used_rows, used_columns, True)) > len(used_rows) / 2:
            used, (own_rows, own_columns) = compact(len(test), rows, columns)
            speakers = self.check_speakers(speakers.take(used))
            test = speakers.utterances
        else:
            speakers = self.check_speakers(speakers.take(used_rows))
            test = self.check(test.take(used_columns), "test")
        return Enrolled(self, speakers).pairs(test, own_rows, own_columns)

    def recording(self, segments: Utterances, target_energy: float) -> Floats:
        """Every pair of one recording's checked segments, after a PCA of their own."""
        if len(segments) > MAX_SEGMENTS:
            raise InputError(f"{len(segments)} segments are more than the limit, {MAX_SEGMENTS}")
        if not 0 <= target_energy <= 1:
            raise InputError(f"the target energy must be from 0 to 1, not {target_energy}")
        backend = reduce_to_recording(self.backend, segments.vectors, target_energy)
        scorer = Scorer(backend, replace(self.settings, mean=None, snr_thresholds=None))
        return Enrolled(scorer, Speakers.of(segments)).matrix(segments)

    def calibrate(
        self, speakers: Speakers, test: Utterances, pairs: Ints, is_target: Bools, p_target: float
    ) -> BoundCalibration:
        if not len(pairs):
            raise InputError("there are no trials to calibrate on")
        scores = self.pairs(speakers, test, pairs[:, 0], pairs[:, 1])
        qualities = quality_of(speakers), quality_of(Speakers.of(test))
        fitted = fit_calibration(scores, is_target, pairs, *qualities, p_target)
        return BoundCalibration(fitted, self._valid_for(), enrolment_of(speakers))

    def _cohort(self) -> Cohort | None:
        settings, weight = self.settings, self.settings.cohort_weight
        if settings.cohort is None:
            if settings.cohort_snr is not None:
                raise InputError("cohort_snr was given without a cohort")
            return None
        with naming("cohort"):
            if len(whole := as_utterances(settings.cohort, settings.cohort_snr)) < 2:
                raise InputError("it needs at least 2 vectors")
        by_row = bool(settings.calibration and settings.calibration.is_version_1)
        sample = sample_cohort(self.check(whole, "cohort"), settings.cohort_size, by_row)
        # The crowding scale is a normalisation already, and a full one on top of it overshoots.
        usual = 0.5 if self.backend.preprocessing.find(Crowding) else 1.0
        return Cohort(sample, settings.cohort_top, usual if weight is None else weight, self.raw)

    def _valid_for(self) -> dict[str, str]:
        """Everything that shapes a score, for a calibration to be bound to."""
        cohort = "none"
        if self.cohort:
            impostors = self.cohort.impostors
            used = impostors.vectors, impostors.snr if self.backend.uses_snr else None
            sample = digest([None if part is None else part.astype(np.float32) for part in used])
            cohort = f"top-{self.cohort.top}-of-{sample}-weight-{self.cohort.weight:g}"
        return {
            "model": self.backend.digest(),
            "top-n": str(self._prepare.top_n or "exact"),
            "length-normalization": self._prepare.kaldi_norm or "none",
            "cohort": cohort,
        }


class Enrolled:
    """Checked speakers, prepared once for any number of checked tests."""

    def __init__(self, scorer: Scorer, speakers: Speakers) -> None:
        self.scorer, self.speakers, self._raw = scorer, speakers, scorer.raw(speakers)
        self._moments = scorer.cohort.enroll_moments(self._raw) if scorer.cohort else np.empty(0)

    def matrix(self, test: Utterances) -> Floats:
        test = _single(test)
        scores = self._raw.matrix(test)
        if self.scorer.cohort:
            moments = self._test_moments(self.scorer.cohort, test)
            scores = normalise(scores, self._moments[:, :, None], moments)
        calibration = self._calibration(test)
        return _finite(calibration.apply_matrix(scores) if calibration else scores)

    def pairs(self, test: Utterances, rows: Ints, columns: Ints) -> Floats:
        test = _single(test)
        scores = score_listed(self._raw, test, rows, columns)
        if self.scorer.cohort:
            moments = self._test_moments(self.scorer.cohort, test)
            for b in blocks(len(scores), 1 << 16):
                sides = self._moments.take(rows[b], axis=1), moments.take(columns[b], axis=1)
                scores[b] = normalise(scores[b], *sides)
        if calibration := self._calibration(test):
            scores = calibration.apply_pairs(scores, np.column_stack([rows, columns]))
        return _finite(scores)

    def _test_moments(self, cohort: Cohort, test: Utterances) -> Floats:
        same = test is self.speakers.utterances and self.speakers.one_each
        symmetric = self.scorer.backend.alignment != "hard"
        return self._moments if same and symmetric else cohort.test_moments(test)

    def _calibration(self, test: Utterances) -> PreparedCalibration | None:
        bound = self.scorer.settings.calibration
        qualities = map(quality_of, (self.speakers, Speakers.of(test)))
        return bound.calibration.prepare(*qualities) if bound else None


def quality_of(speakers: Speakers) -> Quality:
    """A speaker has the mean SNR of its utterances, and their total duration."""
    snr, durations, votes = speakers.utterances.snr, speakers.utterances.durations, speakers.votes()
    if snr is not None:
        with np.errstate(invalid="ignore"):
            snr = speakers.sum(votes * np.nan_to_num(snr)) / speakers.sum(votes * ~np.isnan(snr))
    return Quality(snr, None if durations is None else speakers.sum(votes * durations))


def _single(test: Utterances) -> Utterances:
    """As in Kaldi, a test vector always counts as one utterance."""
    return test if test.counts is None else replace(test, counts=None)


def _finite(scores: Floats) -> Floats:
    if not np.isfinite(scores).all():
        raise InputError("a score is not finite: the vectors are far too large for this model")
    return scores
