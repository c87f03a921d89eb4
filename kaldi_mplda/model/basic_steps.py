"""The usual preprocessing: centring, a power, whitening, length normalisation and LDA."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kaldi_mplda.arrays import Floats, thinned
from kaldi_mplda.errors import InputError
from kaldi_mplda.linalg import (
    VARIANCE_FLOOR,
    diagonalise,
    floored,
    rank,
    scaled_to_length,
    spectrum,
    toward_isotropy,
)
from kaldi_mplda.model.step import Step, stored
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.settings import TrainingSettings

if TYPE_CHECKING:
    from kaldi_mplda.training.training_set import TrainingSet

SINGLE_PRECISION_GAIN = 30.0  # how much a step may magnify rounding errors


@dataclass(frozen=True, eq=False)
class Centring(Step):
    """Subtract the mean of the raw vectors. `--mean` replaces it."""

    name = "centring"
    only_shifts = True
    centre: Floats = stored("<Centre>", "D")

    @classmethod
    def fit(cls, data: "TrainingSet", settings: TrainingSettings) -> Step:
        return cls(data.mean)

    def __call__(self, x: Floats) -> Floats:
        return x - self.centre


@dataclass(frozen=True, eq=False)
class Power(Step):
    """Put the `origin` back, raise each value to `power` keeping its sign, and subtract `offset`.

    A root evens out embeddings that come from a rectifier. With a power of 1, the step only
    shrinks the centre.
    """

    name = "power"
    candidates = (TrainingSettings(power=0.7),)
    power: Floats = stored("<Power>", "1")
    origin: Floats = stored("<Origin>", "D")
    offset: Floats = stored("<Offset>", "D")

    def __post_init__(self) -> None:
        if not 0 < self.power[0] <= 1:
            raise InputError(f"<Power> is {self.power[0]:g}, but must be above 0 and at most 1")

    @classmethod
    def suits(cls, data: "TrainingSet") -> bool:
        return bool(thinned(data.corpus.utterances.vectors, 1000).min() >= 0)

    @classmethod
    def fit(cls, data: "TrainingSet", settings: TrainingSettings) -> Step | None:
        if settings.power == 1 and not settings.mean_shrink:
            return None
        power, origin = np.array([settings.power], float), data.raw.mean
        raised = data.then(cls(power, origin, 0 * origin))
        return cls(power, origin, raised.pooled.denoised(raised.mean, settings.mean_shrink or 0))

    @property
    def only_shifts(self) -> bool:
        return bool(self.power[0] == 1)

    def __call__(self, x: Floats) -> Floats:
        x = x + self.origin
        return (x if self.only_shifts else np.copysign(abs(x) ** self.power[0], x)) - self.offset


@dataclass(frozen=True, eq=False)
class LinearStep(Step):
    """Multiply by `matrix`."""

    matrix: Floats

    def __call__(self, x: Floats) -> Floats:
        return x @ self.matrix.T

    @cached_property
    def well_conditioned(self) -> bool:
        values = np.linalg.eigvalsh(self.matrix @ self.matrix.T)
        return bool(1e-20 < values[-1] < min(1e20, values[0] * SINGLE_PRECISION_GAIN**2))


@dataclass(frozen=True, eq=False)
class Whitening(LinearStep):
    """Whiten by the within-speaker covariance, with that of noise added, blended toward I."""

    name = "whitening"
    matrix: Floats = stored("<Transform>", "N D")

    @classmethod
    def fit(cls, data: "TrainingSet", settings: TrainingSettings) -> Step:
        within, between = data.pooled.covariances
        if settings.noise_whitening and data.has_copies:
            within = within + settings.noise_whitening * data.noise
        if not settings.whitening_shrink:
            return cls(_wccn(data, within))
        values, vectors = spectrum(toward_isotropy(within, settings.whitening_shrink))
        floor = VARIANCE_FLOOR * max(values.mean(), VARIANCE_FLOOR * np.trace(between))
        return cls((vectors / np.sqrt(np.maximum(values, floor))) @ vectors.T)


@dataclass(frozen=True, eq=False)
class LengthNormalisation(Step):
    """Scale to length √D."""

    name = "length-normalisation"

    def __call__(self, x: Floats) -> Floats:
        return scaled_to_length(x)


@dataclass(frozen=True, eq=False)
class Lda(LinearStep):
    """LDA, scaled so that it includes the WCCN that follows it in the papers."""

    name = "lda"
    matrix: Floats = stored("<SecondTransform>", "N D")

    @classmethod
    def fit(cls, data: "TrainingSet", settings: TrainingSettings) -> Step | None:
        if not settings.lda_dim:
            return None
        within, between = data.pooled.covariances
        basis = _wccn(data, within)
        unit = floored(basis @ within @ basis.T, VARIANCE_FLOOR)
        dimension = min(settings.lda_dim, len(data.pooled.counts) - 1)
        return cls(diagonalise(unit, basis @ between @ basis.T)[1][:, :dimension].T @ basis)


def _wccn(data: "TrainingSet", within: Floats) -> Floats:
    """Whiten a within-speaker covariance, in the directions where the data can estimate it."""
    between, freedom = data.pooled.covariances[1], data.pooled.freedom
    basis: Floats = np.eye(len(within))
    if freedom < 2 * rank(within):
        basis = spectrum(within + between)[1][:, : max(2, freedom // 2)]
    within = basis.T @ within @ basis
    values, vectors = spectrum(within)
    kept = max(1, rank(within))
    floor = VARIANCE_FLOOR**2 * np.trace(between)
    return (basis @ vectors[:, :kept] / np.sqrt(np.maximum(values[:kept], floor))).T
