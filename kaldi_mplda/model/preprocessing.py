"""What happens to a raw vector before the mixture sees it, and how that is learnt."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.model.linalg import diagonalise, floored, row_dots, spectrum, toward_isotropy
from kaldi_mplda.model.statistics import Statistics

# Variances below this share of the mean variance are rounding error, or as good as that.
VARIANCE_FLOOR = 1e-6
_SINGLE_PRECISION_CONDITION = 30.0


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Subtract `centre` (D0,), multiply by `first` (D1, D0), scale to length √D1 if `normalise`
    is set, and multiply by `second` (D, D1) if there is one."""

    centre: Floats
    first: Floats
    normalise: bool = True
    second: Floats | None = None

    def __call__(self, vectors: Floats) -> Floats:
        x = self.whiten(vectors)
        if self.normalise:
            squares = row_dots(x, x)
            x *= np.sqrt(x.shape[1] / np.where(squares > 0, squares, 1))[:, None]
        return x if self.second is None else x @ self.second.T

    def whiten(self, vectors: Floats) -> Floats:
        return (vectors - self.centre) @ self.first.T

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
        if not sound or np.abs(self.first @ self.centre).max() > _SINGLE_PRECISION_CONDITION:
            return self
        first, *second = (matrix.astype(np.float32) for matrix in matrices)
        return Preprocessing(self.centre.astype(np.float32), first, self.normalise, *second)

    def then(self, matrix: Floats) -> "Preprocessing":
        """The same chain with one more matrix at its end."""
        return replace(self, second=matrix if self.second is None else matrix @ self.second)


def rank(covariance: Floats) -> int:
    values = np.linalg.eigvalsh(covariance)
    return int((values > VARIANCE_FLOOR * values.mean()).sum())


def partial_whitening(raw: Statistics, isotropy: float) -> Floats:
    """Whiten by the within-speaker covariance blended toward I; at 1 this only rescales."""
    values, vectors = spectrum(toward_isotropy(raw.covariances[0], isotropy))
    return (vectors / np.sqrt(np.maximum(values, VARIANCE_FLOOR * values.mean()))) @ vectors.T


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
