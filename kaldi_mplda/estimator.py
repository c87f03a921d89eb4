"""`MixturePlda`: the Python front to everything that the commands do."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.model_file import model_bytes, read_model
from kaldi_mplda.kaldi.streams import open_output
from kaldi_mplda.model.adaptation import Scales, adapt
from kaldi_mplda.model.kaldi_plda import KaldiExport, export
from kaldi_mplda.model.summary import summary
from kaldi_mplda.model.system import System
from kaldi_mplda.model.training import train
from kaldi_mplda.model.utterances import (
    Speakers,
    Utterances,
    as_pairs,
    as_utterances,
    as_vectors,
    label_numbers,
)
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.recipe import Recipe
from kaldi_mplda.scorer import Enrollment, Scorer, ScoringOptions
from kaldi_mplda.scores.binding import BoundCalibration
from kaldi_mplda.scores.metrics import check_flags

Vectors = Utterances | ArrayLike
"""A matrix with one raw vector a row, or `Utterances` where more is known about them."""


class MixturePlda:
    """An SNR-dependent mixture of PLDA.

    `settings` are the fields of `Recipe`, such as `preset="paper"` or `shrink="none"`. The
    `options` of the scoring methods are the fields of `ScoringOptions`, such as `top_n` or
    `cohort`. Given `enroll_speakers`, one label a row, the enrolled models are those speakers
    in sorted order. SNRs are in dB.
    """

    def __init__(self, n_components: int | None = None, **settings: Any) -> None:
        if settings.get("snr_thresholds") is not None:
            settings["snr_thresholds"] = tuple(np.ravel(settings["snr_thresholds"]).tolist())
        self.recipe = Recipe(n_components, **settings)
        self._system: System | None = None

    @classmethod
    def from_system(cls, system: System) -> "MixturePlda":
        model = cls(len(system.mixture))
        model._system = system
        return model

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "MixturePlda":
        """Read our model file or Kaldi's `<Plda>`, by any name that a command takes."""
        return cls.from_system(read_model(os.fspath(path)))

    def save(self, path: str | os.PathLike[str], binary: bool = True) -> None:
        with open_output(os.fspath(path)) as stream:
            stream.write(model_bytes(self.system, binary))

    def fit(
        self,
        vectors: Vectors,
        speakers: ArrayLike,
        snr: ArrayLike | None = None,
        *,
        missing_snr: str = "fail",
    ) -> "MixturePlda":
        """Train on (n, D) vectors with a speaker label of any kind for each."""
        utterances = as_utterances(vectors, snr)
        numbers = label_numbers(speakers, len(utterances), "speakers")
        self._system = train(utterances, numbers, self.recipe, missing_snr)
        return self

    def transform(self, vectors: ArrayLike) -> Floats:
        """The stored preprocessing. The parameters live in the space that it returns."""
        matrix = as_vectors(vectors)
        self.system.check_dimension(matrix.shape[1])
        transformed = self.system.preprocessing(matrix)
        return transformed[0] if np.ndim(vectors) == 1 else transformed

    @serial_blas()
    def score_matrix(
        self,
        enroll: Vectors,
        test: Vectors,
        enroll_snr: ArrayLike | None = None,
        test_snr: ArrayLike | None = None,
        **options: Any,
    ) -> Floats:
        """Every enrolled model against every test vector, (n_enroll, n_test)."""
        scorer, speakers = self._enrolled(enroll, enroll_snr, **options)
        return scorer.matrix(speakers, scorer.check(as_utterances(test, test_snr), "test"))

    @serial_blas()
    def score_pairs(
        self,
        enroll: Vectors,
        test: Vectors,
        pairs: ArrayLike,
        enroll_snr: ArrayLike | None = None,
        test_snr: ArrayLike | None = None,
        **options: Any,
    ) -> Floats:
        """The scores of (n, 2) pairs of enrolment and test row numbers."""
        scorer, speakers, tests = self._both(enroll, test, enroll_snr, test_snr, options)
        rows = as_pairs(pairs, len(speakers), len(tests))
        return scorer.pairs(speakers, tests, rows[:, 0], rows[:, 1]) if len(rows) else np.empty(0)

    @serial_blas()
    def enroll(self, vectors: Vectors, snr: ArrayLike | None = None, **options: Any) -> Enrollment:
        """Prepare enrolled models once; the result's `score` then takes test vectors."""
        return Enrollment(*self._enrolled(vectors, snr, **options))

    @serial_blas()
    def score_recording(
        self,
        vectors: Vectors,
        snr: ArrayLike | None = None,
        *,
        target_energy: float = 0.5,
        **options: Any,
    ) -> Floats:
        """Every pair of one recording's segments after a PCA of their own, for diarization."""
        scorer, segments = self._enrolled(vectors, snr, **options)
        return scorer.recording(segments.utterances, target_energy)

    @serial_blas()
    def calibrate(
        self,
        enroll: Vectors,
        test: Vectors,
        pairs: ArrayLike,
        is_target: ArrayLike,
        enroll_snr: ArrayLike | None = None,
        test_snr: ArrayLike | None = None,
        *,
        p_target: float = 0.5,
        **options: Any,
    ) -> BoundCalibration:
        """Fit a calibration on labelled pairs. Pass it to a scoring method as `calibration`."""
        scorer, speakers, tests = self._both(enroll, test, enroll_snr, test_snr, options)
        rows = as_pairs(pairs, len(speakers), len(tests))
        labels = check_flags(is_target, "is_target", len(rows))
        return scorer.calibrate(speakers, tests, rows, labels, p_target)

    @serial_blas()
    def adapted(
        self,
        vectors: Vectors,
        snr: ArrayLike | None = None,
        *,
        within_covar_scale: float = Scales.within_covar,
        between_covar_scale: float = Scales.between_covar,
        mean_diff_scale: float = Scales.mean_diff,
        mean: ArrayLike | None = None,
        missing_snr: str = "fail",
    ) -> "MixturePlda":
        """A copy that is adapted to unlabelled in-domain vectors."""
        scorer, data = self._enrolled(vectors, snr, mean=mean, missing_snr=missing_snr)
        scales = Scales(within_covar_scale, between_covar_scale, mean_diff_scale)
        return self.from_system(adapt(scorer.system, data.utterances, scales))

    def smoothed(self, share: float) -> "MixturePlda":
        """A copy with this share of the between-speaker covariance added to the residuals."""
        if not 0 <= share <= 1:
            raise InputError(f"the smoothing must be from 0 to 1, not {share}")
        return self.from_system(replace(self.system, mixture=self.system.mixture.smoothed(share)))

    def to_kaldi(self) -> KaldiExport:
        """A one-component model as Kaldi's mean, transform and PLDA."""
        return export(self.system)

    def summary(self) -> str:
        """What the model holds, as `ivector-mplda-info` prints it."""
        return summary(self.system)

    @property
    def system(self) -> System:
        if self._system is None:
            raise InputError("the model is not trained: call fit, or MixturePlda.load")
        return self._system

    @property
    def means_(self) -> Floats:
        """m_k, (K, D)."""
        return self.system.mixture.means

    @property
    def loadings_(self) -> Floats:
        """V_k, (K, D, M)."""
        return self.system.mixture.loadings

    @property
    def residuals_(self) -> Floats:
        """Σ_k, (K, D, D)."""
        return self.system.mixture.residuals

    @property
    def snr_weights_(self) -> Floats:
        """π_k, (K,)."""
        return self.system.gate.weights

    @property
    def snr_means_(self) -> Floats:
        """μ_k in dB, rising; zeros if the model has no use for SNR."""
        return self.system.gate.means

    @property
    def snr_stds_(self) -> Floats:
        """σ_k in dB; ones if the model has no use for SNR."""
        return self.system.gate.stds

    def _enrolled(
        self,
        vectors: Vectors,
        snr: ArrayLike | None,
        enroll_speakers: ArrayLike | None = None,
        **options: Any,
    ) -> tuple[Scorer, Speakers]:
        scorer = Scorer(self.system, ScoringOptions(**options))
        speakers = Speakers.of(as_utterances(vectors, snr), enroll_speakers)
        return scorer, scorer.check_speakers(speakers, "enrolment")

    def _both(
        self,
        enroll: Vectors,
        test: Vectors,
        enroll_snr: ArrayLike | None,
        test_snr: ArrayLike | None,
        options: dict[str, Any],
    ) -> tuple[Scorer, Speakers, Utterances]:
        scorer, speakers = self._enrolled(enroll, enroll_snr, **options)
        if test is enroll and test_snr is enroll_snr and options.get("enroll_speakers") is None:
            return scorer, speakers, speakers.utterances  # one table, so it is prepared once
        return scorer, speakers, scorer.check(as_utterances(test, test_snr), "test")
