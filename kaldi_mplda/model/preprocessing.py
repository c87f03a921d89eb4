"""What happens to a raw vector before the mixture sees it, and how that is learnt."""

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.model.linalg import (
    diagonalise,
    floored,
    scaled_to_length,
    spectrum,
    toward_isotropy,
)
from kaldi_mplda.model.local_whitening import LocalWhitening
from kaldi_mplda.model.refinements import Crowding, LocalCentring, Warp
from kaldi_mplda.model.statistics import Statistics

# Variances below this share of the mean variance are rounding error, or as good as that.
VARIANCE_FLOOR = 1e-6
_SINGLE_PRECISION_CONDITION = 30.0


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """In order: subtract `centre` (D0,), `warp`, multiply by `first` (D1, D0), scale to length
    √D1 if `normalise` is set, `local` centring, local whitening (`bend`), the `crowding` scale,
    and multiply by `second` (D, D1). Steps that are None are left out."""

    centre: Floats
    first: Floats
    normalise: bool = True
    second: Floats | None = None
    warp: Warp | None = None
    local: LocalCentring | None = None
    bend: LocalWhitening | None = None
    crowding: Crowding | None = None

    def __call__(self, vectors: Floats) -> Floats:
        x = self.whiten(vectors)
        x = scaled_to_length(x) if self.normalise else x
        for step in (self.local, self.bend, self.crowding):
            x = step(x) if step else x
        return x if self.second is None else x @ self.second.T

    def whiten(self, vectors: Floats) -> Floats:
        x = vectors - self.centre
        return (self.warp(x) if self.warp else x) @ self.first.T

    def arrays(self) -> list[Floats | None]:
        steps = [step for step in (self.warp, self.local, self.bend, self.crowding) if step]
        return [self.centre, self.first, self.second, *(a for s in steps for a in vars(s).values())]

    @cached_property
    def quick(self) -> "Preprocessing":
        """This chain in single precision, if that loses next to nothing; or else itself.

        Double-precision vectors stay so either way.
        """
        matrices = [self.first] if self.second is None else [self.first, self.second]
        values = [np.linalg.eigvalsh(matrix @ matrix.T) for matrix in matrices]
        sound = all(
            1e-20 < v[-1] < min(1e20, v[0] * _SINGLE_PRECISION_CONDITION**2) for v in values
        )
        # Rounding the centre moves every vector the same way, so it has to be small once whitened.
        origin = self.warp.offset if self.warp else self.centre
        if not sound or np.abs(self.first @ origin).max() > _SINGLE_PRECISION_CONDITION:
            return self
        return _in_single_precision(self)

    def then(self, matrix: Floats) -> "Preprocessing":
        """The same chain with one more matrix at its end."""
        return replace(self, second=matrix if self.second is None else matrix @ self.second)


def _in_single_precision(part: Any) -> Any:
    if isinstance(part, np.ndarray):
        return part.astype(np.float32)
    if is_dataclass(part):
        return type(part)(*(_in_single_precision(getattr(part, f.name)) for f in fields(part)))  # type: ignore[misc]
    return part


def rank(covariance: Floats) -> int:
    values = np.linalg.eigvalsh(covariance)
    return int((values > VARIANCE_FLOOR * values.mean()).sum())


def partial_whitening(covariance: Floats, raw: Statistics, isotropy: float) -> Floats:
    """Whiten by a covariance blended toward I; at 1 this only rescales."""
    values, vectors = spectrum(toward_isotropy(covariance, isotropy))
    floor = VARIANCE_FLOOR * max(values.mean(), VARIANCE_FLOOR * np.trace(raw.covariances[1]))
    return (vectors / np.sqrt(np.maximum(values, floor))) @ vectors.T


def wccn(stats: Statistics) -> Floats:
    """Whiten the within-speaker covariance, in the directions where it can be estimated."""
    within, between = stats.covariances
    basis: Floats = np.eye(len(within))
    if stats.freedom < 2 * rank(within):
        basis = spectrum(within + between)[1][:, : max(2, stats.freedom // 2)]
    within = basis.T @ within @ basis
    values, vectors = spectrum(within)
    kept = max(1, rank(within))
    floor = VARIANCE_FLOOR**2 * np.trace(between)
    return (basis @ vectors[:, :kept] / np.sqrt(np.maximum(values[:kept], floor))).T


def lda(stats: Statistics, dimension: int) -> Floats:
    """LDA to at most `dimension`, scaled so that it includes the WCCN that follows it."""
    within, between = stats.covariances
    basis = wccn(stats)
    unit = floored(basis @ within @ basis.T, VARIANCE_FLOOR)
    return diagonalise(unit, basis @ between @ basis.T)[1][:, :dimension].T @ basis
