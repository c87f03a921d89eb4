"""The parameters of the mixture of PLDA, with full covariances or in one shared basis.

Component k generates x = m_k + V_k z + ε, with ε ~ N(0, Σ_k). The speaker factor z ~ N(0, I) is
shared by all components.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.linalg import diagonalise, gram, symmetric, variances_along
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.model.evidence import Evidence
from kaldi_mplda.model.steps import stored
from kaldi_mplda.parallel import cached_property


@dataclass(frozen=True, eq=False)
class FullMixture:
    """The papers' mixture, in the preprocessed space.

    Attributes:
        means: (K, D) m.
        loadings: (K, D, M) V.
        residuals: (K, D, D) Σ.
    """

    means: Floats
    loadings: Floats
    residuals: Floats

    def __len__(self) -> int:
        return len(self.means)

    def __reduce__(self) -> tuple[type, tuple[Floats, ...]]:
        """Pickle the parameters alone, without what scoring has derived from them."""
        return FullMixture, (self.means, self.loadings, self.residuals)

    @cached_property
    def bases(self) -> Bases:
        with _invertible():
            return Bases(self.means, self.loadings, self.residuals)

    @property
    def full(self) -> "FullMixture":
        return self

    @cached_property
    def shared(self) -> "SharedMixture":
        """Approximate the components by their diagonals in the basis of their average PLDA.

        With one component this is exact.
        """
        between = gram(self.loadings)
        with _invertible():
            basis = diagonalise(self.residuals.mean(axis=0), between.mean(axis=0))[1]
        speaker, residual = (variances_along(c, basis) for c in (between, self.residuals))
        loadings = np.sqrt(np.maximum(speaker, 0))
        return SharedMixture(basis, self.means @ basis, loadings, residual)

    @classmethod
    def side_by_side(cls, parts: list["FullMixture"]) -> "FullMixture":
        """Independent PLDAs as one object. Those with fewer factors are padded with zeros."""
        most = max(part.loadings.shape[2] for part in parts)
        loadings = [
            np.pad(p.loadings, ((0, 0), (0, 0), (0, most - p.loadings.shape[2]))) for p in parts
        ]
        means, residuals = [p.means for p in parts], [p.residuals for p in parts]
        return cls(np.concatenate(means), np.concatenate(loadings), np.concatenate(residuals))

    def component(self, k: int) -> "FullMixture":
        """One component, as an ordinary PLDA."""
        return FullMixture(self.means[[k]], self.loadings[[k]], self.residuals[[k]])

    def projected(self, matrix: Floats) -> "FullMixture":
        """The model of `matrix @ x`."""
        residuals = symmetric(matrix @ self.residuals @ matrix.T)
        return FullMixture(self.means @ matrix.T, matrix @ self.loadings, residuals)

    def smoothed(self, share: float) -> "FullMixture":
        """Add a share of the between-speaker covariance to the within-speaker one."""
        return replace(self, residuals=self.residuals + share * gram(self.loadings))

    def sample(self, speakers: Ints, components: Ints, rng: np.random.Generator) -> Floats:
        """Draw one vector for each given speaker number and component."""
        factors = rng.standard_normal((speakers.max() + 1, self.loadings.shape[2]))
        vectors = rng.standard_normal((len(speakers), self.means.shape[1]))
        for k, rows in group_rows(components):
            centres = self.means[k] + factors @ self.loadings[k].T
            noise = vectors[rows] @ np.linalg.cholesky(self.residuals[k]).T
            vectors[rows] = centres[speakers[rows]] + noise
        return vectors


@dataclass(frozen=True, eq=False)
class SharedMixture:
    """A mixture whose components are all diagonal in one basis.

    With y = x A, component k generates y_d = m_kd + a_kd z_d plus noise of variance s_kd.

    Attributes:
        basis: (D, D) A, which takes a preprocessed vector to y.
        means: (K, D) m, in y.
        loadings: (K, D) a. It is zero beyond the model's number of speaker factors.
        residuals: (K, D) s.
    """

    basis: Floats = stored("<Basis>", "D D")
    means: Floats = stored("<Means>", "K D")
    loadings: Floats = stored("<Loadings>", "K D")
    residuals: Floats = stored("<Residuals>", "K D")

    def __len__(self) -> int:
        return len(self.means)

    def __reduce__(self) -> tuple[type, tuple[Floats, ...]]:
        """Pickle the parameters alone, without what scoring has derived from them."""
        return SharedMixture, (self.basis, self.means, self.loadings, self.residuals)

    @property
    def shared(self) -> "SharedMixture":
        return self

    @cached_property
    def full(self) -> FullMixture:
        """The same model, written out as matrices in the preprocessed space."""
        with _invertible():
            back = np.linalg.inv(self.basis)
        loadings = (back.T * self.loadings[:, None])[:, :, : self.n_factors]
        return FullMixture(
            self.means @ back, loadings, gram(back.T * self.residuals[:, None] ** 0.5)
        )

    @property
    def n_factors(self) -> int:
        return int(np.flatnonzero(self.loadings.any(axis=0)).max(initial=0)) + 1

    @cached_property
    def totals(self) -> Floats:
        """(K, D) the variance of y in each component, a² + s."""
        return self.loadings**2 + self.residuals

    def evidence(self, y: Floats, weights: Floats) -> Evidence:
        """The evidence of each vector y (n, D), given its component `weights` (n, K)."""
        gains = self.loadings / self.residuals
        linear = y * (weights @ gains) - weights @ (gains * self.means)
        return Evidence(weights @ (gains * self.loadings), linear)

    def smoothed(self, share: float) -> "SharedMixture":
        """Add a share of the between-speaker covariance to the within-speaker one."""
        return replace(self, residuals=self.residuals + share * self.loadings**2)


Mixture = FullMixture | SharedMixture


@contextmanager
def _invertible() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise InputError("the model's covariances cannot be inverted; is it damaged?") from None
