"""From a model and raw vectors to final scores: mixture, then cohort, then calibration."""

from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.model.backend import Backend, checked_thresholds, digest
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.scores.calibration import Quality, fit_calibration
from kaldi_mplda.scores.regression import PreparedCalibration, floored
from kaldi_mplda.scoring.binding import BoundCalibration, enrolment_of
from kaldi_mplda.scoring.calibrated import CalibratedScorer
from kaldi_mplda.scoring.checks import check_utterances
from kaldi_mplda.scoring.cosine import CosineScorer
from kaldi_mplda.scoring.kernels import RawScorer
from kaldi_mplda.scoring.normalisation import Cohort, normalise
from kaldi_mplda.scoring.paper_scorers import HardDecisionScorer, combining_scorer
from kaldi_mplda.scoring.preparation import Preparer
from kaldi_mplda.scoring.routing import compact, score_listed
from kaldi_mplda.settings import ScoringSettings
from kaldi_mplda.utterances import Speakers, Utterances, as_utterances, as_vectors

_LARGEST = 1e30  # scores are written, and added up, in single precision
_NO_ARRAYS: dict[str, Any] = dict.fromkeys(
    ["mean", "snr_thresholds", "cohort", "cohort_snr", "cohort_speakers"]
)


def raw_scorer(prepare: Preparer, speakers: Speakers) -> RawScorer:
    if prepare.backend.is_cosine:
        return CosineScorer(prepare.backend.preprocessing, speakers)
    hard = prepare.backend.alignment == "hard"
    return (HardDecisionScorer if hard else combining_scorer)(prepare, speakers)


class Scorer:
    """A model with its scoring settings. It checks the utterances that it is given.

    The mean and the thresholds go into `backend`, and the cohort into `cohort`. `settings` keeps
    the rest, and so none of the caller's arrays.
    """

    def __init__(
        self, backend: Backend, settings: ScoringSettings, with_floor: bool = True
    ) -> None:
        self._with_floor = with_floor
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
        self.backend = backend
        self.settings = replace(settings, **_NO_ARRAYS)
        self.stored = None if settings.raw_scores else backend.calibration
        self._prepare = Preparer(backend, top_n, kaldi_norm)
        self.cohort = self._cohort(settings)
        if settings.calibration is not None:
            if not isinstance(settings.calibration, BoundCalibration):
                raise InputError("calibration must be what calibrate or load_calibration returns")
            settings.calibration.check(self._valid_for())

    def with_settings(self, with_floor: bool = True, **changes: Any) -> "Scorer":
        """A scorer of the same model, with the mean and thresholds that it has, and no cohort."""
        settings = replace(self.settings, **changes)
        return Scorer(self.backend, settings, with_floor and self._with_floor)

    def check(
        self, utterances: Utterances, side: str, missing_snr: str | None = None
    ) -> Utterances:
        if self.backend.uses_snr:
            utterances.check_snr(missing_snr or self.settings.missing_snr, side)
        check_utterances(self.backend, utterances, side)
        return utterances

    def check_speakers(self, speakers: Speakers) -> Speakers:
        self.check(speakers.utterances, "enrolment")
        self.check_enrolment(speakers)
        return speakers

    def check_enrolment(self, speakers: Speakers) -> None:
        """Check the way in which they are enrolled, and that the calibration can take them."""
        if speakers.utterances.counts is not None and not speakers.one_each:
            raise InputError(
                "enrolment: give either means with their counts, or several utterances"
            )
        if bound := self.settings.calibration:
            bound.check_enrolment(speakers)
            own = speakers.utterances
            bound.calibration.require("enroll", Quality(own.snr, own.durations))

    def enrol(self, speakers: Speakers) -> RawScorer:
        """Their scorer, before the cohort, the floor and the user's own calibration."""
        raw = raw_scorer(self._prepare, speakers)
        return CalibratedScorer(raw, self.backend, self.stored) if self.stored else raw

    def matrix(self, speakers: Speakers, test: Utterances) -> Floats:
        speakers, test = self.check_speakers(speakers), self.check(test, "test")
        return PreparedSpeakers(self, speakers).matrix(test)

    def pairs(self, speakers: Speakers, test: Utterances, rows: Ints, columns: Ints) -> Floats:
        """Score listed pairs. Only the vectors that they name are checked and prepared."""
        exact = any(
            side.snr is not None and np.isnan(side.snr).any()
            for side in (speakers.utterances, test)
        )
        used_rows, (own_rows,) = compact(len(speakers), rows, exact=exact)
        used_columns, (own_columns,) = compact(len(test), columns, exact=exact)
        shared = test is speakers.utterances and speakers.one_each
        if shared and len(np.intersect1d(used_rows, used_columns, True)) > len(used_rows) / 2:
            used, (own_rows, own_columns) = compact(len(test), rows, columns, exact=exact)
            speakers = self.check_speakers(speakers.take(used))
            test = speakers.utterances
        else:
            speakers = self.check_speakers(speakers.take(used_rows))
            test = self.check(test.take(used_columns), "test")
        return PreparedSpeakers(self, speakers).pairs(test, own_rows, own_columns)

    def calibrate(
        self, speakers: Speakers, test: Utterances, pairs: Ints, is_target: Bools, p_target: float
    ) -> BoundCalibration:
        if not len(pairs):
            raise InputError("there are no trials to calibrate on")
        scores = self.pairs(speakers, test, pairs[:, 0], pairs[:, 1])
        qualities = quality_of(speakers), quality_of(Speakers.of(test))
        fitted = fit_calibration(scores, is_target, pairs, *qualities, p_target)
        return BoundCalibration(fitted, self._valid_for(), enrolment_of(speakers))

    def finish(self, scores: Floats) -> Floats:
        """Apply the floor of the stored calibration, in place."""
        if self.stored and self._with_floor:
            scores = floored(scores, float(self.stored.floor[0]))
        return _finite(scores)

    def _cohort(self, settings: ScoringSettings) -> Cohort | None:
        if settings.cohort is None:
            if settings.cohort_snr is not None or settings.cohort_speakers is not None:
                raise InputError("cohort_snr or cohort_speakers was given without a cohort")
            return None
        with naming("cohort"):
            whole = as_utterances(settings.cohort, settings.cohort_snr)
        self.check(whole, "cohort")
        with naming(whole.files.get("vectors", "cohort")):
            return Cohort.of(whole, self.backend, settings, self.enrol)

    def _valid_for(self) -> dict[str, str]:
        """Everything that shapes a score, for a calibration to be bound to."""
        cohort = "none"
        if self.cohort:
            impostors, sizes = self.cohort.impostors.utterances, self.cohort.impostors.sizes
            used = impostors.vectors, impostors.snr if self.backend.uses_snr else None
            sample = digest([None if part is None else part.astype(np.float32) for part in used])
            sample += "" if self.cohort.impostors.one_each else f"-in-{len(sizes)}-speakers"
            cohort = f"top-{self.cohort.top}-of-{sample}-weight-{self.cohort.weight:g}"
        raw = self.backend.calibration and not self.stored
        return {
            "model": self.backend.digest() + ("-raw" if raw else ""),
            "top-n": str(self._prepare.top_n or "exact"),
            "length-normalization": self._prepare.kaldi_norm or "none",
            "cohort": cohort,
        }


class PreparedSpeakers:
    """Checked speakers, prepared once for any number of checked tests.

    `moments` are their cohort moments, if those are known already.
    """

    def __init__(self, scorer: Scorer, speakers: Speakers, moments: Floats | None = None) -> None:
        self.scorer, self.speakers, self._raw = scorer, speakers, scorer.enrol(speakers)
        if moments is None and scorer.cohort:
            own = speakers.utterances
            # The cohort is prepared once as enrolments, but anew each time as tests.
            as_tests = self._symmetric and own.counts is None
            moments = (
                scorer.cohort.test_moments(own)
                if as_tests
                else scorer.cohort.enroll_moments(self._raw)
            )
        self.moments = np.empty((0, len(speakers))) if moments is None else moments

    def warm_up(self) -> None:
        """Prepare now whatever is prepared at first use, before any thread waits for it."""
        self._raw.matrix(_single(self.speakers.utterances.take(slice(1))))
        if self.scorer.cohort:
            self.scorer.cohort.warm_up()

    def matrix(self, test: Utterances, test_moments: Floats | None = None) -> Floats:
        test = _single(test)
        scores = self._raw.matrix(test)
        if self.scorer.cohort:
            if test_moments is None:
                test_moments = self._test_moments(self.scorer.cohort, test)
            for rows in blocks(len(scores), 1 + (1 << 16) // len(test)):
                scores[rows] = normalise(scores[rows], self.moments[:, rows, None], test_moments)
        if calibration := self._calibration(test):
            return _finite(calibration.apply_matrix(scores, overwrite=True))
        return self.scorer.finish(scores)

    def pairs(self, test: Utterances, rows: Ints, columns: Ints) -> Floats:
        test = _single(test)
        scores = score_listed(self._raw, test, rows, columns)
        if self.scorer.cohort:
            moments = self._test_moments(self.scorer.cohort, test)
            for b in blocks(len(scores), 1 << 16):
                sides = self.moments.take(rows[b], axis=1), moments.take(columns[b], axis=1)
                scores[b] = normalise(scores[b], *sides)
        if calibration := self._calibration(test):
            return _finite(calibration.apply_pairs(scores, np.array([rows, columns]).T))
        return self.scorer.finish(scores)

    def _test_moments(self, cohort: Cohort, test: Utterances) -> Floats:
        same = test is self.speakers.utterances and self._symmetric
        return self.moments if same else cohort.test_moments(test)

    @property
    def _symmetric(self) -> bool:
        """Whether these speakers would score the same as tests."""
        return self.speakers.one_each and self.scorer.backend.alignment != "hard"

    def _calibration(self, test: Utterances) -> PreparedCalibration | None:
        if not (bound := self.scorer.settings.calibration):
            return None
        return bound.calibration.prepare(self._quality, quality_of(Speakers.of(test)))

    @cached_property
    def _quality(self) -> Quality:
        return quality_of(self.speakers)


def quality_of(speakers: Speakers) -> Quality:
    """A speaker has the mean SNR of its utterances, and their total duration."""
    durations, weights = speakers.utterances.durations, speakers.copy_weights()
    snr = speakers.average(speakers.utterances.snr, weights)
    return Quality(snr, None if durations is None else speakers.sum(weights * durations))


def _single(test: Utterances) -> Utterances:
    """As in Kaldi, a test vector always counts as one utterance."""
    return test if test.counts is None else replace(test, counts=None)


def _finite(scores: Floats) -> Floats:
    if not -_LARGEST < scores.min() <= scores.max() < _LARGEST:
        raise InputError(
            "a score is out of range: the vectors are far too large for this model, "
            "or the model or calibration is damaged"
        )
    return scores
