"""The kinds of back end: the cosine, a mixture, Kaldi's PLDA and the hard decision."""

import hashlib
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.quality import QualityModel, StoredCalibration
from kaldi_mplda.model.steps import Centring, Lda, LengthNormalisation, Whitening
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.utterances import Utterances

SameKind = TypeVar("SameKind", bound="Backend")


@dataclass(frozen=True, eq=False)
class Backend:
    """What every kind of back end has.

    Attributes:
        preprocessing: the steps that a raw vector passes through first.
        settings: those that train this model again.
        quality: the measures that a learned gate and a calibration go by.
        calibration: the map from raw scores to log-likelihood ratios.
        extractor: the one that made the training vectors, if that is known.
    """

    preprocessing: Preprocessing
    settings: TrainingSettings = field(default_factory=TrainingSettings, kw_only=True)
    quality: QualityModel | None = field(default=None, kw_only=True)
    calibration: StoredCalibration | None = field(default=None, kw_only=True)
    extractor: str | None = field(default=None, kw_only=True)

    @property
    def n_components(self) -> int:
        return 1

    @property
    def uses_snr(self) -> bool:
        return False

    @property
    def uses_posteriors(self) -> bool:
        return False

    @property
    def input_dimension(self) -> int:
        """It is 0 for the cosine with no mean, which takes vectors of any dimension."""
        return len(self.preprocessing.centre) if self.preprocessing.find(Centring) else 0

    def check_dimension(self, dimension: int, what: str = "each vector") -> None:
        if self.input_dimension not in (0, dimension):
            raise InputError(
                f"{what} has dimension {dimension}, but the model takes {self.input_dimension}"
            )

    def check_extractor(self, extractor: str | None) -> None:
        if extractor and self.extractor not in (None, extractor):
            raise InputError(
                f"the model is for the extractor {self.extractor}, not for {extractor}; "
                "use the model's own network, or train a model for this one"
            )

    def centred_on(self: SameKind, mean: Floats) -> SameKind:
        self.check_dimension(len(mean), "the mean")
        return replace(self, preprocessing=self.preprocessing.centred_on(mean))

    def measure(self, utterances: Utterances) -> Floats:
        """The measures of quality, (n, 4)."""
        assert self.quality
        return self.quality.measure(utterances, self.preprocessing.centre)

    def trained(self, purpose: str) -> "MixtureBackend":
        """This model, for a `purpose` that needs trained parameters."""
        raise NotImplementedError

    def digest(self) -> str:
        """A short hash that tells this model from any that scores differently."""
        raise NotImplementedError

    def _digest(self, parameters: list[Floats | None], text: str) -> str:
        first = [self.preprocessing.find(kind) for kind in (Centring, Whitening, Lda)]
        arrays: list[Floats | None] = []
        for step in [*first, *(step for step in self.preprocessing if step not in first)]:
            arrays += step.arrays().values() if step else [None]
        return digest(arrays + parameters, text)


@dataclass(frozen=True, eq=False)
class Cosine(Backend):
    """The plain cosine, which needs no training."""

    preprocessing: Preprocessing = field(default=Preprocessing((LengthNormalisation(),)))

    def trained(self, purpose: str) -> "MixtureBackend":
        raise InputError(
            f"the cosine has no parameters {purpose}; train a model, "
            "on speakers that ivector-mplda-cluster finds if there are no labels"
        )

    def digest(self) -> str:
        # Saved calibrations know the cosine by the digest of a mixture that has no dimensions.
        return self._digest([None, np.array([1.0, 0, 1])], "snr posterior True")


@dataclass(frozen=True, eq=False)
class MixtureBackend(Backend):
    """A mixture of PLDA, and the gate that weighs its components.

    Attributes:
        alignment: where the component weights γ come from.
        pooling: how a speaker's several utterances are combined.
        ranges: (2, 2) the low and high end, in training, of the SNR and of the whitened length.
        learned_gate: whether the gate goes by the effective SNR of `quality`, and not by the
            measured SNR.
    """

    mixture: Mixture
    gate: Gate
    alignment: str
    pooling: str
    ranges: Floats
    learned_gate: bool = field(default=False, kw_only=True)

    @property
    def n_components(self) -> int:
        return len(self.mixture)

    @property
    def uses_snr(self) -> bool:
        return self.n_components > 1 and self.alignment in ("snr", "hard")

    @property
    def uses_posteriors(self) -> bool:
        return self.n_components > 1 and self.alignment == "posteriors"

    def trained(self, purpose: str) -> "MixtureBackend":
        return self

    def uncalibrated(self, change: str) -> "MixtureBackend":
        """This model without its calibration, which `change` would leave wrong."""
        if not self.calibration:
            return self
        warn(f"the model's calibration does not hold after {change}, so the scores are raw")
        return replace(self, calibration=None, quality=self.quality if self.learned_gate else None)

    def log_gate(self, utterances: Utterances) -> Floats:
        """log γ, (n, K)."""
        if self.quality and self.learned_gate:
            return self.gate.log_posteriors(self.quality.effective_snr(self.measure(utterances)))
        if self.uses_snr and utterances.snr is not None:
            return self.gate.log_posteriors(utterances.snr)
        if self.uses_posteriors and utterances.posteriors is not None:
            with np.errstate(divide="ignore"):
                return np.log(utterances.posteriors)
        return np.tile(np.log(self.gate.weights), (len(utterances), 1))

    def ungated(self, utterances: Utterances) -> Ints:
        """The rows that have no SNR or posteriors to go by, so that the vector alone decides."""
        if self.learned_gate:
            return np.arange(0)
        if self.uses_snr and utterances.snr is not None:
            return np.flatnonzero(np.isnan(utterances.snr))
        given = self.uses_posteriors and utterances.posteriors is not None
        return np.arange(0 if given else len(utterances))

    def digest(self) -> str:
        arrays = self._level_arrays()
        for part in filter(None, (self.mixture, self.gate, self.quality, self.calibration)):
            arrays += [getattr(part, array.name) for array in fields(part)]
        normalised = self.preprocessing.find(LengthNormalisation) is not None
        text = f"{self.alignment} {self.pooling} {normalised}" + " learned" * self.learned_gate
        return self._digest(arrays, text)

    def _level_arrays(self) -> list[Any]:
        """What the hard decision adds to the digest. Other models mark its absence."""
        return [None]


@dataclass(frozen=True, eq=False)
class KaldiBackend(MixtureBackend):
    """A `<Plda>`. It is scored with Kaldi's own length normalisation, and saved in Kaldi's form."""


@dataclass(frozen=True, eq=False)
class HardDecision(MixtureBackend):
    """The 2014 paper's hard decision, in which the components are independent PLDAs.

    Attributes:
        thresholds: (K - 1,) the limits on the test SNR.
        level_cohorts: for each noise level, (n, D) imaginary raw vectors for its Z-norm.
    """

    thresholds: Floats
    level_cohorts: tuple[Floats, ...]

    @cached_property
    def levels(self) -> list[MixtureBackend]:
        """Each component as a PLDA of its own."""
        gate, mixture = Gate.flat(np.ones(1)), self.mixture.full
        return [
            MixtureBackend(
                self.preprocessing, mixture.component(k), gate, "snr", self.pooling, self.ranges
            )
            for k in range(len(mixture))
        ]

    def centred_on(self, mean: Floats) -> "HardDecision":
        # The Z-norm vectors stand for the training data, so they keep their own centring.
        centred, shift = super().centred_on(mean), mean - self.preprocessing.centre
        return replace(centred, level_cohorts=tuple(part + shift for part in self.level_cohorts))

    def _level_arrays(self) -> list[Any]:
        return [*self.level_cohorts, self.thresholds]


def digest(arrays: list[Floats | None], text: str = "") -> str:
    """A short hash. Calibration files store it, so what goes in must never change."""
    state = hashlib.sha256(text.encode())
    for array in arrays:
        state.update(b"-" if array is None else np.ascontiguousarray(array, "<f8").data)
    return state.hexdigest()[:16]


def checked_thresholds(values: object, n_components: int) -> Floats:
    """The hard decision's limits on the test SNR, (K - 1,)."""
    thresholds = np.array(values, float).ravel()
    if len(thresholds) != n_components - 1:
        raise InputError(
            f"{n_components} noise levels need {n_components - 1} SNR thresholds, "
            f"not {len(thresholds)}"
        )
    if not np.isfinite(thresholds).all() or (np.diff(thresholds) < 0).any():
        raise InputError(f"SNR thresholds must be finite and rising, not {thresholds.tolist()}")
    return thresholds
