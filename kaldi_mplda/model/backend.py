"""Everything that a model file holds: the mixture, and what is needed to use it."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.model.basic_steps import Centring, Lda, LengthNormalisation, Whitening
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.quality import QualityModel, StoredCalibration
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.utterances import Utterances


@dataclass(frozen=True, eq=False)
class Backend:
    """A trained back end.

    Attributes:
        alignment: where the component weights γ come from.
        pooling: how a speaker's several utterances are combined.
        ranges: (2, 2) low and high end, in training, of the SNR and of the whitened length.
        thresholds: (K - 1,) for the hard decision, the limits on the test SNR.
        level_cohorts: K of (n, D0) for the hard decision, each level's raw vectors for Z-norm.
        settings: those that train this model again.
        from_kaldi: it came from a `<Plda>`, and has Kaldi's own length normalisation.
        quality: for a learned gate and for the calibration.
        learned_gate: the gate goes by the effective SNR of `quality`, not by the measured one.
        calibration: from raw scores to log-likelihood ratios.
    """

    preprocessing: Preprocessing
    mixture: Mixture
    gate: Gate
    alignment: str
    pooling: str
    ranges: Floats
    thresholds: Floats | None = None
    level_cohorts: tuple[Floats, ...] = ()
    settings: TrainingSettings = field(default_factory=TrainingSettings)
    from_kaldi: bool = False
    quality: QualityModel | None = None
    learned_gate: bool = False
    calibration: StoredCalibration | None = None

    @classmethod
    def cosine(cls) -> "Backend":
        """The plain cosine, for vectors of any dimension. Its mixture is empty."""
        nothing = Mixture(np.zeros((1, 0)), np.zeros((1, 0, 0)), np.zeros((1, 0, 0)))
        steps, ranges = Preprocessing((LengthNormalisation(),)), np.array([[0, 0], [0, np.inf]])
        return cls(steps, nothing, Gate.flat(np.ones(1)), "snr", "posterior", ranges)

    @property
    def is_cosine(self) -> bool:
        return not self.mixture.means.size

    def trained(self, purpose: str) -> "Backend":
        """This model, for something that the cosine cannot do."""
        if self.is_cosine:
            raise InputError(
                f"the cosine has no parameters {purpose}; train a model, "
                "on speakers that ivector-mplda-cluster finds if there are no labels"
            )
        return self

    def uncalibrated(self, change: str) -> "Backend":
        """This model without its calibration, which `change` would leave wrong."""
        if not self.calibration:
            return self
        warn(f"the model's calibration does not hold after {change}, so the scores are raw")
        return replace(self, calibration=None, quality=self.quality if self.learned_gate else None)

    @property
    def input_dimension(self) -> int:
        """0 for the cosine with no mean, which takes any."""
        return len(self.preprocessing.centre) if self.preprocessing.find(Centring) else 0

    @property
    def uses_snr(self) -> bool:
        return len(self.mixture) > 1 and self.alignment in ("snr", "hard")

    @property
    def uses_posteriors(self) -> bool:
        return len(self.mixture) > 1 and self.alignment == "posteriors"

    @cached_property
    def levels(self) -> list["Backend"]:
        """Each component as a PLDA of its own."""
        alone = replace(self, gate=Gate.flat(np.ones(1)), alignment="snr")
        return [replace(alone, mixture=self.mixture.component(k)) for k in range(len(self.mixture))]

    def measure(self, utterances: Utterances) -> Floats:
        """The measures of quality, (n, 4)."""
        assert self.quality
        return self.quality.measure(utterances, self.preprocessing.centre)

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

    def centred_on(self, mean: Floats) -> "Backend":
        self.check_dimension(len(mean), "the mean")
        # The Z-norm vectors stand for the training data, so they keep their own centring.
        moved = tuple(part + (mean - self.preprocessing.centre) for part in self.level_cohorts)
        return replace(self, preprocessing=self.preprocessing.centred_on(mean), level_cohorts=moved)

    def check_dimension(self, dimension: int, what: str = "each vector") -> None:
        if self.input_dimension not in (0, dimension):
            raise InputError(
                f"{what} has dimension {dimension}, but the model takes {self.input_dimension}"
            )

    def digest(self) -> str:
        """Tells this model from any that scores differently."""
        steps, mixture, gate = self.preprocessing, self.mixture, self.gate
        first = [steps.find(kind) for kind in (Centring, Whitening, Lda)]
        arrays: list[Floats | None] = []
        for step in [*first, *(step for step in steps if step not in first)]:
            arrays += step.arrays().values() if step else [None]
        arrays += [*self.level_cohorts, self.thresholds]
        arrays += [mixture.means, mixture.loadings, mixture.residuals]
        arrays += [gate.weights, gate.means, gate.stds]
        for part in (self.quality, self.calibration):
            arrays += vars(part).values() if part else []
        normalised = steps.find(LengthNormalisation) is not None
        return digest(
            arrays, f"{self.alignment} {self.pooling} {normalised}" + " learned" * self.learned_gate
        )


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
