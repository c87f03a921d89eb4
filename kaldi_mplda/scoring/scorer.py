"""From a model and raw vectors to final scores: mixture, then cohort, then calibration."""

from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks
from kaldi_mplda.errors import InputError, naming, warn
from kaldi_mplda.model.backend import (
    Backend,
    HardDecision,
    KaldiBackend,
    MixtureBackend,
    checked_thresholds,
)
from kaldi_mplda.model.evidence import Evidence
from kaldi_mplda.model.mixture import SharedMixture
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scores.calibration import Quality, fit_calibration
from kaldi_mplda.scores.regression import PreparedCalibration, floored
from kaldi_mplda.scoring.binding import BoundCalibration, enrolment_of
from kaldi_mplda.scoring.calibrated import CalibratedScorer
from kaldi_mplda.scoring.checks import check_utterances
from kaldi_mplda.scoring.cohort import Cohort, normalise
from kaldi_mplda.scoring.cosine import CosineScorer
from kaldi_mplda.scoring.full.kernels import FullKernel
from kaldi_mplda.scoring.kernel import Kernel, MixtureScorer, RawScorer
from kaldi_mplda.scoring.options import ScoringOptions
from kaldi_mplda.scoring.paper_scorers import AveragingScorer, HardDecisionScorer
from kaldi_mplda.scoring.routing import by_columns, compact, is_dense, pick_pairs
from kaldi_mplda.scoring.shared import SharedKernel
from kaldi_mplda.utterances import Speakers, Utterances, as_utterances, as_vectors

_LARGEST = 1e30  # Scores are written and summed in single precision, so they must fit in it.
_NO_ARRAYS: dict[str, Any] = dict.fromkeys(
    ["mean", "snr_thresholds", "cohort", "cohort_snr", "cohort_speakers"]
)


def kernel_of(
    backend: MixtureBackend, top_n: int | None = None, kaldi_norm: str | None = None
) -> Kernel:
    """A single PLDA is always diagonal in some basis, so it takes the shared kernel too."""
    if isinstance(backend.mixture, SharedMixture) or backend.n_components == 1:
        return SharedKernel(backend, top_n, kaldi_norm)
    return FullKernel(backend, top_n)


def raw_scorer(kernel: Kernel, speakers: Speakers) -> RawScorer:
    if isinstance(kernel.backend, HardDecision):
        return HardDecisionScorer(
            kernel, speakers, lambda plda, some: raw_scorer(kernel_of(plda), some)
        )
    if kernel.backend.pooling == "average" and not speakers.one_each:
        return AveragingScorer(kernel, speakers)
    return MixtureScorer(kernel, speakers)


class Scorer:
    """A model with its scoring settings. It checks the utterances that it is given.

    The mean and the thresholds are copied into `backend`, and the cohort into `cohort`. `settings`
    keeps the other options, so the scorer holds no reference to the caller's arrays.
    """

    def __init__(self, backend: Backend, settings: ScoringOptions, with_floor: bool = True) -> None:
        self._with_floor = with_floor
        if settings.mean is not None:
            backend = backend.centred_on(as_vectors(settings.mean).ravel())
        if settings.snr_thresholds is not None and not isinstance(backend, HardDecision):
            warn("the SNR thresholds are ignored, since this is not a hard-decision model")
        if settings.snr_thresholds is not None and isinstance(backend, HardDecision):
            limits = checked_thresholds(settings.snr_thresholds, backend.n_components)
            backend = replace(backend, thresholds=limits)
        kaldi_norm = None
        if isinstance(backend, KaldiBackend) and settings.normalize_length:
            kaldi_norm = "simple" if settings.simple_length_normalization else "plda"
        top_n = settings.top_n if (settings.top_n or np.inf) < backend.n_components else None
        self.backend = backend
        self.settings = replace(settings, **_NO_ARRAYS)
        self.stored = None if settings.raw_scores else backend.calibration
        self._top_n, self._kaldi_norm = top_n, kaldi_norm
        self._kernel = (
            kernel_of(backend, top_n, kaldi_norm) if isinstance(backend, MixtureBackend) else None
        )
        self.cohort = self._cohort(settings)
        if settings.calibration is not None:
            if not isinstance(settings.calibration, BoundCalibration):
                raise InputError("calibration must be what calibrate or load_calibration returns")
            settings.calibration.check(self.valid_for())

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
        """Check that the speakers' kind of enrolment is valid, and suits the user's calibration."""
        if speakers.utterances.counts is not None and not speakers.one_each:
            raise InputError(
                "enrolment: give either means with their counts, or several utterances"
            )
        if bound := self.settings.calibration:
            bound.check_enrolment(speakers)
            own = speakers.utterances
            bound.calibration.require("enroll", Quality(own.snr, own.durations))

    def meet(self, *tables: Utterances) -> None:
        """Before scoring, let the cohort check whether it holds speakers of these tables."""
        self.cohort = self.cohort.beside(*tables) if self.cohort else None

    def enrol(self, speakers: Speakers) -> RawScorer:
        """The speakers' scorer, without the cohort, the floor or the user's own calibration."""
        if not self._kernel:
            return CosineScorer(self.backend.preprocessing, speakers)
        raw = raw_scorer(self._kernel, speakers)
        return CalibratedScorer(raw, self.backend, self.stored) if self.stored else raw

    def evidence(self, utterances: Utterances) -> Evidence:
        """What each checked utterance says about its speaker, on the scale of the raw scores.

        A mixture with full covariances is approximated by its diagonals in one basis.
        """
        kernel = SharedKernel(self.backend.trained("to weigh"), self._top_n, self._kaldi_norm)
        parts = parallel_map(
            lambda rows: kernel.evidence(utterances.take(rows))[0], blocks(len(utterances), 1024)
        )
        return Evidence(
            np.vstack([p.precision for p in parts]), np.vstack([p.linear for p in parts])
        )

    def matrix(self, speakers: Speakers, test: Utterances) -> Floats:
        speakers, test = self.check_speakers(speakers), self.check(test, "test")
        self.meet(speakers.utterances, test)
        return PreparedSpeakers(self, speakers).matrix(test).astype(float, copy=False)

    def pairs(self, speakers: Speakers, test: Utterances, rows: Ints, columns: Ints) -> Floats:
        """Score listed pairs. Only the vectors that they name are checked and prepared."""
        exact = any(
            side.snr is not None and np.isnan(side.snr).any()
            for side in (speakers.utterances, test)
        )
        # The cohort sees the whole tables, so that a score does not depend on which trials are
        # listed.
        tables = speakers.utterances, test
        used_rows, (own_rows,) = compact(len(speakers), rows, exact=exact)
        used_columns, (own_columns,) = compact(len(test), columns, exact=exact)
        shared = test is speakers.utterances and speakers.one_each and test.counts is None
        if shared and len(np.intersect1d(used_rows, used_columns, True)) > len(used_rows) / 2:
            used, (own_rows, own_columns) = compact(len(test), rows, columns, exact=exact)
            speakers = self.check_speakers(speakers.take(used))
            self.meet(tables[0])
            return PreparedSpeakers(self, speakers).pairs(None, own_rows, own_columns)
        speakers = self.check_speakers(speakers.take(used_rows))
        test = self.check(test.take(used_columns), "test")
        self.meet(*tables)
        return PreparedSpeakers(self, speakers).pairs(test, own_rows, own_columns)

    def calibrate(
        self, speakers: Speakers, test: Utterances, pairs: Ints, is_target: Bools, p_target: float
    ) -> BoundCalibration:
        if not len(pairs):
            raise InputError("there are no trials to calibrate on")
        scores = self.pairs(speakers, test, pairs[:, 0], pairs[:, 1])
        qualities = quality_of(speakers), quality_of(Speakers.of(test))
        fitted = fit_calibration(scores, is_target, pairs, *qualities, p_target)
        return BoundCalibration(fitted, self.valid_for(), enrolment_of(speakers))

    def finish(self, scores: Floats) -> Floats:
        """Apply the floor of the stored calibration, in place."""
        if self.stored and self._with_floor:
            scores = floored(scores, float(self.stored.floor[0]))
        return _finite(scores)

    def _cohort(self, settings: ScoringOptions) -> Cohort | None:
        if settings.cohort is None:
            if settings.cohort_snr is not None or settings.cohort_speakers is not None:
                raise InputError("cohort_snr or cohort_speakers was given without a cohort")
            return None
        with naming("cohort"):
            whole = as_utterances(settings.cohort, settings.cohort_snr)
        self.check(whole, "cohort")
        with naming(whole.files.get("vectors", "cohort")):
            return Cohort.of(whole, self.backend, settings, self.enrol)

    def valid_for(self) -> dict[str, str]:
        """Everything that shapes a score, for a calibration to be bound to."""
        cohort = self.cohort.describe(self.backend.uses_snr) if self.cohort else "none"
        raw = self.backend.calibration and not self.stored
        return {
            "model": self.backend.digest() + ("-raw" if raw else ""),
            "top-n": str(self._top_n or "exact"),
            "length-normalization": self._kaldi_norm or "none",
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
            # Scoring the speakers as tests reuses the cohort's prepared enrolments, whereas the
            # other way round prepares the cohort again on every call.
            as_tests = self._symmetric and own.counts is None
            moments = (
                scorer.cohort.test_moments(own)
                if as_tests
                else scorer.cohort.enroll_moments(self._raw)
            )
        self.moments = np.empty((0, len(speakers))) if moments is None else moments

    def warm_up(self) -> None:
        """Prepare now whatever is prepared at first use, before any thread waits for it."""
        self._raw.matrix(_without_counts(self.speakers.utterances.take(slice(1))))
        if self.scorer.cohort:
            self.scorer.cohort.warm_up()

    def matrix(self, test: Utterances, test_moments: Floats | None = None) -> Floats:
        """(speakers, tests) final scores, in single or double precision.

        `test_moments` are the tests' cohort moments, if those are known already.
        """
        test = _without_counts(test)
        if not self.scorer.cohort:
            return by_columns(self._block, test, len(self.speakers))
        if test_moments is None:
            test_moments = self.scorer.cohort.test_moments(test)
        scores = by_columns(self._raw.matrix, test, len(self.speakers))
        for rows in blocks(len(scores), 1 + (1 << 16) // len(test)):
            scores[rows] = normalise(scores[rows], self.moments[:, rows, None], test_moments)
        return self._finished(scores, test)

    def pairs(self, test: Utterances | None, rows: Ints, columns: Ints) -> Floats:
        """Listed final scores. With no `test`, the speakers' own utterances are the tests."""
        tests, cohort = _without_counts(test or self.speakers.utterances), self.scorer.cohort
        shape = len(self.speakers), len(tests)
        moments: Floats = np.empty((0, len(tests)))
        if cohort:
            moments = self.moments if not test and self._symmetric else cohort.test_moments(tests)
        if is_dense(*shape, len(rows)):
            return pick_pairs(
                lambda strip: self.matrix(tests.take(strip), moments[:, strip]),
                shape,
                rows,
                columns,
            )
        scores = self._raw.pairs(tests if test else None, rows, columns)
        if cohort:
            for b in blocks(len(scores), 1 << 16):
                sides = self.moments.take(rows[b], axis=1), moments.take(columns[b], axis=1)
                scores[b] = normalise(scores[b], *sides)
        if calibration := self._calibration(tests):
            return _finite(calibration.apply_pairs(scores, np.array([rows, columns]).T))
        return self.scorer.finish(scores)

    def _block(self, test: Utterances) -> Floats:
        return self._finished(self._raw.matrix(test), test)

    def _finished(self, scores: Floats, test: Utterances) -> Floats:
        if calibration := self._calibration(test):
            return _finite(calibration.apply_matrix(scores, overwrite=True))
        return self.scorer.finish(scores)

    @property
    def _symmetric(self) -> bool:
        """Whether these speakers would score the same as tests."""
        return self.speakers.one_each and not isinstance(self.scorer.backend, HardDecision)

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


def _without_counts(test: Utterances) -> Utterances:
    """As in Kaldi, a test vector always counts as one utterance."""
    return test if test.counts is None else replace(test, counts=None)


def _finite(scores: Floats) -> Floats:
    if not -_LARGEST < scores.min() <= scores.max() < _LARGEST:
        raise InputError(
            "a score is out of range: the vectors are far too large for this model, "
            "or the model or calibration is damaged"
        )
    return scores
