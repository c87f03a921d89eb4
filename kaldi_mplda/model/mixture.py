"""The parameters of the mixture of PLDA."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.linalg import gram, symmetric
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.parallel import cached_property


@dataclass(frozen=True, eq=False)
class Mixture:
    """Component k generates x = m_k + V_k z + ε, with ε ~ N(0, Σ_k).

    The speaker factor z ~ N(0, I) is shared by all components. `means` is m (K, D), `loadings`
    is V (K, D, M) and `residuals` is Σ (K, D, D), all in the preprocessed space.
    """

    means: Floats
    loadings: Floats
    residuals: Floats

    def __len__(self) -> int:
        return len(self.means)

    def __reduce__(self) -> tuple[type, tuple[Floats, ...]]:
        """Pickle the parameters alone, without what scoring has derived from them."""
        return Mixture, (self.means, self.loadings, self.residuals)

    @cached_property
    def bases(self) -> Bases:
        try:
            return Bases(self.means, self.loadings, self.residuals)
        except np.linalg.LinAlgError:
            raise InputError("the model's covariances cannot be inverted; is it damaged?") from None

    @classmethod
    def side_by_side(cls, parts: list["Mixture"]) -> "Mixture":
        """Independent PLDAs as one object. Those with fewer factors are padded with zeros."""
        most = max(part.loadings.shape[2] for part in parts)
        loadings = [
            np.pad(p.loadings, ((0, 0), (0, 0), (0, most - p.loadings.shape[2]))) for p in parts
        ]
        means, residuals = [p.means for p in parts], [p.residuals for p in parts]
        return cls(np.concatenate(means), np.concatenate(loadings), np.concatenate(residuals))

    def component(self, k: int) -> "Mixture":
        """One component, as an ordinary PLDA."""
        return Mixture(self.means[[k]], self.loadings[[k]], self.residuals[[k]])

    def projected(self, matrix: Floats) -> "Mixture":
        """The model of `matrix @ x`."""
        residuals = symmetric(matrix @ self.residuals @ matrix.T)
        return Mixture(self.means @ matrix.T, matrix @ self.loadings, residuals)

    def smoothed(self, share: float) -> "Mixture":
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
