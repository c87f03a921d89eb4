"""The usual preprocessing steps: centring, a power, whitening, length normalisation and LDA."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError
from kaldi_mplda.linalg import (
    VARIANCE_FLOOR,
    VECTORS_PER_DIMENSION,
    diagonalise,
    floored,
    gram,
    has_full_rank,
    inverse_root,
    is_positive_definite,
    rank,
    scaled_to_length,
    spectrum,
    toward_isotropy,
)
from kaldi_mplda.parallel import cached_property

# A step runs in single precision only if it magnifies rounding errors by at most this factor.
SINGLE_PRECISION_GAIN = 30.0


def stored(token: str, shape: str) -> Any:
    """Declare an array of a model: its token in the model file, and its shape.

    D is the dimension that the step is given. Any other letter is a size that has to be the same
    throughout the step, and "JD" is a product.
    """
    return field(metadata={"token": token, "shape": shape.split()})


@dataclass(frozen=True, eq=False)
class Step:
    """One preprocessing step. Its `name` stands in the model file and in ivector-mplda-info."""

    name: ClassVar[str]

    def __call__(self, x: Floats) -> Floats:
        """Transform (n, D) vectors, in the precision that they and the step's arrays have."""
        raise NotImplementedError

    @property
    def only_shifts(self) -> bool:
        """Whether the step leaves covariances as they were."""
        return False

    def arrays(self) -> dict[str, Floats]:
        return {array.name: getattr(self, array.name) for array in fields(self)}

    @cached_property
    def single(self) -> "Step":
        """This step in single precision."""
        return replace(self, **{k: v.astype(np.float32) for k, v in self.arrays().items()})


@dataclass(frozen=True, eq=False)
class Centring(Step):
    """Subtract the mean of the raw vectors. `--mean` replaces it."""

    name = "centring"
    only_shifts = True
    centre: Floats = stored("<Centre>", "D")

    def __call__(self, x: Floats) -> Floats:
        return x - self.centre


@dataclass(frozen=True, eq=False)
class Power(Step):
    """Put the `origin` back, raise each value to `power` keeping its sign, and subtract `offset`.

    A power below 1 reduces the skew of embeddings that come from a ReLU. With a power of 1, the
    step only replaces the centre by `offset`, which is the mean shrunk toward zero.
    """

    name = "power"
    power: Floats = stored("<Power>", "1")
    origin: Floats = stored("<Origin>", "D")
    offset: Floats = stored("<Offset>", "D")

    def __post_init__(self) -> None:
        if not 0 < self.power[0] <= 1:
            raise InputError(f"<Power> is {self.power[0]:g}, but must be above 0 and at most 1")

    @property
    def only_shifts(self) -> bool:
        return bool(self.power[0] == 1)

    def __call__(self, x: Floats) -> Floats:
        if self.only_shifts:
            return x + (self.origin - self.offset)
        x = x + self.origin
        return np.copysign(abs(x) ** self.power[0], x) - self.offset


@dataclass(frozen=True, eq=False)
class LinearStep(Step):
    """Multiply by `matrix`."""

    matrix: Floats

    def __call__(self, x: Floats) -> Floats:
        return x @ self.matrix.T

    @cached_property
    def well_conditioned(self) -> bool:
        """Whether no direction is shortened so much that rounding errors would swamp it."""
        squares = gram(self.matrix)
        typical = np.trace(squares) / len(squares)
        least = typical / SINGLE_PRECISION_GAIN**2 * np.eye(len(squares))
        return bool(1e-20 < typical < 1e20) and is_positive_definite(squares - least)


@dataclass(frozen=True, eq=False)
class Whitening(LinearStep):
    """Whiten by the within-speaker covariance, blended toward a multiple of the identity."""

    name = "whitening"
    matrix: Floats = stored("<Transform>", "N D")

    @classmethod
    def fit(cls, within: Floats, between: Floats, freedom: int, shrink: float) -> "Whitening":
        """`freedom` is the degrees of freedom of `within`. With no `shrink`, this is WCCN."""
        if not shrink:
            return cls(_wccn(within, between, freedom))
        floor = VARIANCE_FLOOR * max(np.diagonal(within).mean(), VARIANCE_FLOOR * np.trace(between))
        return cls(inverse_root(floored(toward_isotropy(within, shrink), floor)))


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
    def fit(cls, within: Floats, between: Floats, freedom: int, dimension: int) -> "Lda":
        basis = _wccn(within, between, freedom)
        unit = floored(basis @ within @ basis.T, VARIANCE_FLOOR)
        return cls(diagonalise(unit, basis @ between @ basis.T)[1][:, :dimension].T @ basis)


def _wccn(within: Floats, between: Floats, freedom: int) -> Floats:
    """Whiten a within-speaker covariance, in the directions where the data can estimate it."""
    basis: Floats = np.eye(len(within))
    if freedom >= VECTORS_PER_DIMENSION * len(within) and has_full_rank(within):
        return inverse_root(within)
    if freedom < VECTORS_PER_DIMENSION * rank(within):
        basis = spectrum(within + between)[1][:, : max(2, freedom // VECTORS_PER_DIMENSION)]
    within = basis.T @ within @ basis
    values, vectors = spectrum(within)
    kept = max(1, rank(within))
    floor = VARIANCE_FLOOR**2 * np.trace(between)
    return (basis @ vectors[:, :kept] / np.sqrt(np.maximum(values[:kept], floor))).T
