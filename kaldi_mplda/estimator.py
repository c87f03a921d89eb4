"""`MixturePlda`: training, adaptation and scoring on arrays."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import wraps
from inspect import Parameter, cleandoc, signature
from operator import attrgetter
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.enrollment import Enrollment
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.model_file import model_bytes
from kaldi_mplda.formats.models import read_model
from kaldi_mplda.formats.pyannote_folder import pyannote_files
from kaldi_mplda.formats.rttm import Diarization
from kaldi_mplda.kaldi.streams import open_output, write_files
from kaldi_mplda.model.backend import Backend, Cosine, KaldiBackend
from kaldi_mplda.model.kaldi_plda import KaldiExport, export
from kaldi_mplda.model.pyannote_plda import PyannotePlda
from kaldi_mplda.model.summary import summary
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.scores.metrics import check_flags
from kaldi_mplda.scoring.binding import BoundCalibration
from kaldi_mplda.scoring.options import ScoringOptions
from kaldi_mplda.scoring.recording import RecordingScorer
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.settings import SCORING, TRAINING, ScoringSettings, TrainingSettings
from kaldi_mplda.speakers.clustering import cluster
from kaldi_mplda.speakers.counts import SpeakerCount
from kaldi_mplda.speakers.linking import Enrolled
from kaldi_mplda.speakers.recordings import Diarizer, usable_rows
from kaldi_mplda.speakers.timeline import Recording, Timeline
from kaldi_mplda.training.adaptation import adapt
from kaldi_mplda.training.kaldi_update import Scales, kaldi_update
from kaldi_mplda.training.train import train
from kaldi_mplda.utterances import (
    Speakers,
    Utterances,
    as_pairs,
    as_utterances,
    as_vectors,
    common_extractor,
    label_numbers,
    sorted_labels,
)

Vectors = Utterances | ArrayLike
Documented = TypeVar("Documented")
Method = TypeVar("Method", bound=Callable[..., Any])

_OPTIONS = signature(ScoringOptions).parameters
_RECORDING_OPTIONS = (
    "raw_scores",
    "top_n",
    "missing_snr",
    "mean",
    "normalize_length",
    "simple_length_normalization",
)

_PARAMETERS = {name: setting.help + "." for name, setting in (SCORING | TRAINING).items()} | {
    "vectors": "(n, D) raw vectors, one a row, or `Utterances`.",
    "snr": "(n,) in dB; NaN where it is unknown.",
    "speakers": "(n,) a label of any kind for each vector.",
    "enroll": "(n_enroll, D) raw vectors, one a row, or `Utterances`.",
    "test": "(n_test, D) the same for the test side.",
    "enroll_snr": "(n_enroll,) in dB.",
    "test_snr": "(n_test,) in dB.",
    "enroll_speakers": "A label for each enrolment row. The enrolled models are then the distinct "
    "labels, in sorted order.",
    "pairs": "(n, 2) the number of an enrolled model and of a test row.",
    "is_target": "(n,) whether each pair is one speaker.",
    "p_target": "The prior at which the calibration is best.",
    "mean": "(D,) centre on this in-domain mean in place of the stored one.",
    "cohort": "(n_cohort, D) raw vectors, or `Utterances`, for adaptive score normalisation.",
    "cohort_snr": "(n_cohort,) in dB.",
    "cohort_speakers": "(n_cohort,) labels. Each speaker's mean then stands in the cohort.",
    "path": "The gallery's file.",
    "calibration": "From `calibrate` or `load_calibration`.",
    "target_energy": "Share of the recording's variance that its PCA keeps; 1 skips the PCA. "
    "Unset, it is 0.5, or 1 for calibrated scores and the cosine.",
    "threshold": "Merge clusters while their mean score is at least this. Unset, the data choose.",
    "recording": "The vectors are one recording's windows, in order of time. `diarize` does "
    "better, since it takes their times.",
    "num_speakers": "The number of speakers, if it is known. `diarize` also takes a mapping from "
    "each recording to its number.",
    "min_speakers": "The least number of speakers.",
    "max_speakers": "The greatest number of speakers.",
    "times": "(n, 2) each window's start and end in seconds. With None, the rows have to be in "
    "order of time, and there are no turns.",
    "recordings": "The name of each window's recording, or one name for all.",
    "channels": "(n,) each window's channel, from 0.",
    "link": "Give a person one label in all the recordings.",
    "match_threshold": "The cosine above which a speaker is an enrolled person, or is linked. "
    "Unset, it follows from how alike the known strangers are.",
    "within_covar_scale": "Share of the excess variance that goes within speakers (Kaldi's: 0.3).",
    "between_covar_scale": "Share of the excess variance that goes between speakers (0.7).",
    "mean_diff_scale": "How much the mean's shift adds to the variance (1).",
}


def _documented(function: Documented) -> Documented:
    """End a docstring with its parameters, each of which is described once."""
    names = [name for name in signature(function).parameters if name != "self"]  # type: ignore[arg-type]
    lines = [f"    {name}: {_PARAMETERS[name]}" for name in names]
    function.__doc__ = "\n".join([cleandoc(function.__doc__ or ""), "", "Args:", *lines])
    return function


def _taking(*names: str) -> Callable[[Method], Method]:
    """Let a method's `**options` be these scoring options, which its signature then shows."""

    def decorate(method: Method) -> Method:
        *own, _ = signature(method).parameters.values()
        options = [_OPTIONS[name].replace(kind=Parameter.KEYWORD_ONLY) for name in names]
        whole = signature(method).replace(parameters=[*own, *options])

        @wraps(method)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            if unknown := keywords.keys() - whole.parameters.keys():
                problem = f"got an unexpected keyword argument {min(unknown)!r}"
                raise TypeError(f"{method.__name__}() {problem}")
            return method(*arguments, **keywords)

        vars(checked)["__signature__"] = whole
        return cast(Method, checked)

    return decorate


def _parameter(path: str, doc: str, without_snr: float | None = None) -> Any:
    """A trained array. It is a copy, since scoring keeps results that derive from the original."""

    def get(model: "MixturePlda") -> Floats:
        array = attrgetter(path)(model.backend.trained("to show"))
        return (
            array.copy()
            if without_snr is None or model.backend.uses_snr
            else 0 * array + without_snr
        )

    return property(get, doc=doc)


class _NotTrained(InputError, AttributeError):
    """`hasattr(model, "means_")` is how scikit-learn asks whether a model is trained."""


@_documented
@dataclass(eq=False, repr=False)
class MixturePlda(TrainingSettings):
    """An SNR-dependent mixture of PLDA.

    The parameters are the options of `ivector-mplda-train`. None leaves a setting to the preset
    or to held-out training speakers.
    """

    _backend: ClassVar[Backend | None] = None  # until an instance has its own

    @classmethod
    def from_backend(cls, backend: Backend) -> "MixturePlda":
        """Wrap a trained `backend`."""
        model = cls(**backend.settings.given())
        vars(model)["_backend"] = backend
        return model

    @classmethod
    def cosine(cls) -> "MixturePlda":
        """The plain cosine, from -1 to 1, as a model that needs no training."""
        return cls.from_backend(Cosine())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "MixturePlda":
        """Read our model file, Kaldi's `<Plda>` or pyannote's folder, by any `path` of a command.

        Its parameters are those that it was trained with, so `fit` trains the same system again.
        """
        return cls.from_backend(read_model(os.fspath(path)))

    def save(self, path: str | os.PathLike[str], binary: bool = True) -> None:
        """Write the commands' model file to `path`, as text unless `binary`."""
        with open_output(os.fspath(path)) as stream:
            stream.write(model_bytes(self.backend, binary))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters, as scikit-learn asks for them. `deep` has no effect."""
        return {name: getattr(self, name) for name in TRAINING}

    def set_params(self, **params: Any) -> "MixturePlda":
        """Change some of the constructor's parameters, for the next `fit`."""
        if unknown := params.keys() - TRAINING.keys():
            raise InputError(f"MixturePlda has no parameter {min(unknown)!r}")
        TrainingSettings(**params)  # checks them
        vars(self).update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._backend is not None

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this, so the package need not depend on it."""
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(None, TargetTags(required=True), TransformerTags())

    def __repr__(self) -> str:
        return f"MixturePlda({', '.join(f'{k}={v!r}' for k, v in self.given().items())})"

    @_documented
    @serial_blas()
    def fit(
        self,
        vectors: Vectors,
        speakers: ArrayLike,
        snr: ArrayLike | None = None,
        *,
        missing_snr: str = ScoringSettings.missing_snr,
    ) -> "MixturePlda":
        """Train, and return this model."""
        utterances, given = as_utterances(vectors, snr), TrainingSettings(**self.given())
        numbers = label_numbers(speakers, len(utterances), "speakers")
        vars(self)["_backend"] = train(utterances, numbers, given, missing_snr)
        return self

    def transform(self, vectors: ArrayLike) -> Floats:
        """Preprocess raw `vectors`, (n, D) or (D,), into the space of the parameters."""
        matrix = Utterances.of(vectors).vectors
        self.backend.check_dimension(matrix.shape[1])
        transformed = self.backend.preprocessing(matrix)
        return transformed[0] if np.ndim(vectors) == 1 else transformed

    @_documented
    @_taking(*_OPTIONS)
    @serial_blas()
    def score_matrix(
        self,
        enroll: Vectors,
        test: Vectors,
        enroll_snr: ArrayLike | None = None,
        test_snr: ArrayLike | None = None,
        *,
        enroll_speakers: ArrayLike | None = None,
        **options: Any,
    ) -> Floats:
        """Score every enrolled model against every test vector: (n_models, n_test)."""
        sides = _sides(enroll, test, enroll_snr, test_snr, enroll_speakers)
        return self._scorer(**options).matrix(*sides)

    @_documented
    @_taking(*_OPTIONS)
    @serial_blas()
    def score_pairs(
        self,
        enroll: Vectors,
        test: Vectors,
        pairs: ArrayLike,
        enroll_snr: ArrayLike | None = None,
        test_snr: ArrayLike | None = None,
        *,
        enroll_speakers: ArrayLike | None = None,
        **options: Any,
    ) -> Floats:
        """Score listed pairs: (n,)."""
        speakers, tests = _sides(enroll, test, enroll_snr, test_snr, enroll_speakers)
        rows = as_pairs(pairs, len(speakers), len(tests))
        return self._scorer(**options).pairs(speakers, tests, *rows.T) if len(rows) else np.empty(0)

    @_documented
    @_taking(*_OPTIONS)
    @serial_blas()
    def enroll(
        self,
        vectors: Vectors | None = None,
        snr: ArrayLike | None = None,
        *,
        enroll_speakers: ArrayLike | None = None,
        **options: Any,
    ) -> Enrollment:
        """Make a gallery, of these vectors or empty, which then scores and identifies tests.

        Without `enroll_speakers`, each row is a speaker, and its number is its label.
        """
        scorer = self._scorer(**options)
        if vectors is None:
            return Enrollment(scorer, None)
        speakers = Speakers.of(as_utterances(vectors, snr), enroll_speakers)
        labels = sorted_labels(range(len(speakers)) if enroll_speakers is None else enroll_speakers)
        return Enrollment(scorer, (speakers, labels))

    @_documented
    @_taking(*_OPTIONS)
    @serial_blas()
    def open_gallery(self, path: str | os.PathLike[str], **options: Any) -> Enrollment:
        """Open or create a gallery that is kept in one file. Each change to it is durable."""
        return Enrollment.open(self._scorer(**options), os.fspath(path))

    @_documented
    @_taking(*_RECORDING_OPTIONS, "snr_thresholds")
    @serial_blas()
    def score_recording(
        self,
        vectors: Vectors,
        snr: ArrayLike | None = None,
        *,
        target_energy: float | None = None,
        **options: Any,
    ) -> Floats:
        """Score every pair of one recording's segments: (n, n), in single precision."""
        scorer = self._scorer(**options)
        segments = scorer.check(as_utterances(vectors, snr), "segments")
        return RecordingScorer.of(scorer, target_energy).matrix(segments)

    @_documented
    @_taking(*(name for name in _OPTIONS if name != "calibration"))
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
        enroll_speakers: ArrayLike | None = None,
        **options: Any,
    ) -> BoundCalibration:
        """Fit a calibration on labelled pairs. Pass it to a scoring method as `calibration`."""
        speakers, tests = _sides(enroll, test, enroll_snr, test_snr, enroll_speakers)
        rows = as_pairs(pairs, len(speakers), len(tests))
        labels = check_flags(is_target, "is_target", len(rows))
        scorer = Scorer(self.backend, ScoringOptions(**options), with_floor=False)
        return scorer.calibrate(speakers, tests, rows, labels, p_target)

    @_documented
    @serial_blas()
    def adapted(
        self,
        vectors: Vectors,
        snr: ArrayLike | None = None,
        *,
        speakers: ArrayLike | None = None,
        within_covar_scale: float | None = None,
        between_covar_scale: float | None = None,
        mean_diff_scale: float | None = None,
        mean: ArrayLike | None = None,
        missing_snr: str = ScoringSettings.missing_snr,
    ) -> "MixturePlda":
        """A copy that is adapted to vectors of another domain, which need no labels.

        It finds their speakers unless those are given, centres on them unless `mean` is given,
        and learns from them as far as the data allow. Any of the three scales, or a model from
        Kaldi, selects the update of `ivector-adapt-plda` instead, after which scores are raw.
        """
        scorer = self._scorer(mean=mean, missing_snr=missing_snr)
        backend = scorer.backend.trained("to adapt")
        utterances = scorer.check(as_utterances(vectors, snr), "adaptation")
        backend = replace(backend, extractor=backend.extractor or utterances.extractor)
        scales = zip(
            fields(Scales), (within_covar_scale, between_covar_scale, mean_diff_scale), strict=True
        )
        if (given := {f.name: value for f, value in scales if value is not None}) or isinstance(
            backend, KaldiBackend
        ):
            if speakers is not None:
                raise InputError("Kaldi's update, for a <Plda> or given scales, takes no speakers")
            return self.from_backend(kaldi_update(backend, utterances, Scales(**given)))
        numbers = None if speakers is None else label_numbers(speakers, len(utterances), "speakers")
        return self.from_backend(adapt(backend, utterances, numbers, recentre=mean is None))

    @_documented
    @_taking(*_RECORDING_OPTIONS)
    @serial_blas()
    def cluster(
        self,
        vectors: Vectors,
        snr: ArrayLike | None = None,
        *,
        threshold: float | None = None,
        num_speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        recording: bool = False,
        target_energy: float | None = None,
        **options: Any,
    ) -> Ints:
        """Find who is who: (n,) speaker numbers from 0, in order of appearance."""
        scorer = self._scorer(**options)
        utterances = scorer.check(as_utterances(vectors, snr), "clustering")
        count = SpeakerCount(threshold, num_speakers, min_speakers, max_speakers)
        if recording:
            whole = Recording("", np.arange(len(utterances)), None, count)
            return Diarizer(scorer, utterances, target_energy).speakers(whole)[0]
        if target_energy is not None:
            raise InputError("a target energy is for the segments of one recording")
        return cluster(scorer, utterances, count, centred=options.get("mean") is not None)

    @_documented
    @_taking(*_RECORDING_OPTIONS)
    @serial_blas()
    def diarize(
        self,
        vectors: Vectors,
        times: ArrayLike | None,
        snr: ArrayLike | None = None,
        *,
        recordings: ArrayLike = "recording",
        channels: ArrayLike = 0,
        num_speakers: int | Mapping[Any, int] | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        enroll: Vectors | None = None,
        enroll_snr: ArrayLike | None = None,
        enroll_speakers: ArrayLike | None = None,
        link: bool = False,
        match_threshold: float | None = None,
        threshold: float | None = None,
        target_energy: float | None = None,
        **options: Any,
    ) -> Diarization:
        """Find who spoke when, from a vector for each window of speech.

        A speaker who matches an enrolled person takes that name, and the others are numbered from
        1. A vector of zeros is left out with a warning.
        """
        scorer = self._scorer(**options)
        given = vectors if isinstance(vectors, Utterances) else Utterances(as_vectors(vectors))
        windows = as_utterances(given, snr)
        timeline = Timeline.of(len(windows), recordings, channels, times)
        kept = usable_rows(windows)
        count = SpeakerCount(threshold, least=min_speakers, most=max_speakers)
        parts, enrolled = timeline.take(kept).split(count, num_speakers), None
        if enroll is not None:
            known = as_utterances(enroll, enroll_snr)
            common_extractor(known.extractor, windows.extractor)
            enrolled = Enrolled.of(scorer, known, enroll_speakers)
        elif enroll_snr is not None or enroll_speakers is not None:
            raise InputError("enroll_snr or enroll_speakers was given without enroll")
        diarizer = Diarizer(scorer, scorer.check(windows.take(kept), "windows"), target_energy)
        speakers = np.full(len(windows), None)
        speakers[kept] = diarizer.labels(parts, enrolled, link, match_threshold)
        return Diarization(
            speakers.tolist(), timeline.recordings, timeline.channels.tolist(), timeline.times
        )

    def smoothed(self, share: float) -> "MixturePlda":
        """A copy with this `share` of the between-speaker covariance added to the residuals.

        A stored calibration would no longer hold, so the copy's scores are raw.
        """
        if not 0 <= share <= 1:
            raise InputError(f"the smoothing must be from 0 to 1, not {share}")
        if not share:
            return self.from_backend(self.backend)
        backend = self.backend.trained("to smooth").uncalibrated("smoothing")
        return self.from_backend(replace(backend, mixture=backend.mixture.smoothed(share)))

    def to_kaldi(self) -> KaldiExport:
        """A one-component model as Kaldi's mean, transform and PLDA, which give its raw scores."""
        return export(self.backend.trained("to export"))

    def save_pyannote(self, folder: str | os.PathLike[str]) -> None:
        """Write a one-component model into `folder`, as the PLDA files of pyannote and DiariZen."""
        plda = PyannotePlda.of(self.backend.trained("to export"))
        write_files(pyannote_files(os.fspath(folder), plda))

    def summary(self) -> str:
        """What the model holds, as `ivector-mplda-info` prints it."""
        return summary(self.backend)

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            raise _NotTrained("the model is not trained: call fit, or MixturePlda.load")
        return self._backend

    means_ = _parameter("mixture.full.means", "m_k, (K, D).")
    loadings_ = _parameter("mixture.full.loadings", "V_k, (K, D, M).")
    residuals_ = _parameter("mixture.full.residuals", "Σ_k, (K, D, D).")
    snr_weights_ = _parameter("gate.weights", "π_k, (K,).")
    snr_means_ = _parameter(
        "gate.means", "μ_k in dB, (K,), rising; zeros if the model has no use for SNR.", 0
    )
    snr_stds_ = _parameter("gate.stds", "σ_k in dB, (K,); ones if the model has no use for SNR.", 1)

    def _scorer(self, **options: Any) -> Scorer:
        backend, cohort = self.backend, options.get("cohort")
        if isinstance(cohort, Utterances) and cohort.extractor and not backend.extractor:
            backend = replace(backend, extractor=cohort.extractor)  # The sides have to match it.
        return Scorer(backend, ScoringOptions(**options))


def _sides(
    enroll: Vectors,
    test: Vectors,
    enroll_snr: ArrayLike | None,
    test_snr: ArrayLike | None,
    enroll_speakers: ArrayLike | None,
) -> tuple[Speakers, Utterances]:
    enrolled = as_utterances(enroll, enroll_snr)
    same = test is enroll and test_snr is enroll_snr  # one table, so it is prepared once
    tests = enrolled if same else as_utterances(test, test_snr)
    common_extractor(enrolled.extractor, tests.extractor)
    return Speakers.of(enrolled, enroll_speakers), tests
