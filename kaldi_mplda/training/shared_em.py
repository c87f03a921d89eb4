"""Train a mixture in one shared basis, where EM needs no inverse.

The basis is the one in which the pooled, shrunk PLDA is diagonal. There the updates of `em` hold
for each dimension alone:

    L_i = 1 + Σ_k n_ik a_k² / s_k      z_i = Σ_k a_k F_ik / s_k / L_i
    T_k = Σ_i F_ik z_i                 A_k = Σ_i n_ik (1 / L_i + z_i²)
    a_k = T_k / A_k                    N_k s_k = S_k - 2 a_k T_k + a_k² A_k
"""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.linalg import VARIANCE_FLOOR, diagonalise, toward_isotropy, variances_along
from kaldi_mplda.model.evidence import Evidence
from kaldi_mplda.model.mixture import SharedMixture
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.shrinkage import shrunk_means
from kaldi_mplda.training.statistics import Statistics


@dataclass(frozen=True, eq=False)
class DiagonalStatistics:
    """`Statistics` in a basis: `counts` (S, K), `sums` (K, S, D) and the `squares` (K, D)."""

    counts: Floats
    sums: Floats
    squares: Floats

    @classmethod
    def of(cls, stats: Statistics, basis: Floats) -> "DiagonalStatistics":
        basis = basis.astype(stats.sums.dtype)
        return cls(stats.counts, stats.sums @ basis, variances_along(stats.scatters, basis))

    def variances(self) -> tuple[Floats, Floats]:
        """The diagonals of `Statistics.covariances`."""
        counts = self.counts.sum(axis=1)
        between = (1 / counts) @ self.sums.sum(axis=0) ** 2 / counts.sum()
        return np.maximum(self.squares.sum(axis=0) / counts.sum() - between, 0), between

    def evidence(self, mixture: SharedMixture) -> Evidence:
        """Each speaker's evidence, with the component weights held at γ."""
        dtype, gains = self.sums.dtype, mixture.loadings / mixture.residuals
        precision = self.counts.astype(dtype) @ (gains * mixture.loadings).astype(dtype)
        return Evidence(precision, np.einsum("kd,ksd->sd", gains.astype(dtype), self.sums))


def fit_shared(
    stats: Statistics, noise: Floats | float, settings: TrainingSettings
) -> SharedMixture:
    """`noise` (D, D) is added to each residual before the residuals are shrunk."""
    within, between = stats.usable(stats.covariances[0]), stats.covariances[1]
    residual_shrink, speaker_shrink = settings.residual_shrink or 0, settings.speaker_shrink or 0
    pooled_residual = toward_isotropy(within + noise, residual_shrink)
    basis = diagonalise(pooled_residual, toward_isotropy(between, speaker_shrink))[1]

    used = np.arange(len(basis)) < (settings.n_factors or len(basis))
    diagonals, borrowed = DiagonalStatistics.of(stats, basis), stats.scarcity
    residual, speaker = diagonals.variances()
    residual = np.maximum(residual, VARIANCE_FLOOR)
    ones = np.ones((len(stats.means), 1))
    mixture = SharedMixture(
        basis,
        stats.means @ basis,
        ones * used * np.sqrt(speaker),
        ones * (residual + ~used * speaker),
    )
    ties = [
        np.maximum(borrowed, tie or 0) for tie in (settings.tie_loadings, settings.tie_residuals)
    ]
    for _ in range(settings.n_iterations or 0):
        mixture = em_step(diagonals, mixture, *ties)

    # Shrinkage is toward isotropy in the preprocessed space. `identity` is the diagonal of that
    # space's I in the basis, and a diagonal's dot product with `traces` is its trace in that space.
    quick = basis.astype(stats.sums.dtype)
    identity = (basis**2).sum(axis=0)
    traces = ((pooled_residual.astype(quick.dtype) @ quick) ** 2).sum(axis=0, dtype=float)

    def shrunk(variances: Floats, share: float) -> Floats:
        isotropic = np.outer(variances @ traces / len(basis), identity)
        return (1 - share) * variances + share * isotropic

    speaker = (settings.speaker_gain or 1) * shrunk(mixture.loadings**2, speaker_shrink) * used
    residuals = mixture.residuals + (
        variances_along(noise, quick) if isinstance(noise, np.ndarray) else 0
    )
    residuals = shrunk(shrunk(residuals, stats.unknown_share), residual_shrink)
    means = shrunk_means(stats, residuals @ traces, settings) @ basis
    return SharedMixture(basis, means, np.sqrt(speaker), residuals)


def em_step(
    stats: DiagonalStatistics,
    mixture: SharedMixture,
    tie_loadings: Floats | float = 0,
    tie_residuals: Floats | float = 0,
) -> SharedMixture:
    """Tying moves each a_k or s_k by that share toward a multiple of the pooled one."""
    evidence, totals = stats.evidence(mixture), stats.counts.sum(axis=0)[:, None]
    variances = 1 / (1 + evidence.precision)
    z = evidence.linear * variances
    second = variances + z**2
    cross = np.einsum("ksd,sd->kd", stats.sums, z).astype(float)
    moments = (stats.counts.T.astype(z.dtype) @ second).astype(float) + 1e-300

    # Each multiple has a prior worth one average vector, which keeps it at 1 for an empty
    # component.
    pooled, weights = cross.sum(axis=0) / moments.sum(axis=0), 1 / mixture.residuals.mean(axis=0)
    average = moments.sum(axis=0) / totals.sum() @ (weights * pooled**2) + 1e-300
    multiples = (cross @ (weights * pooled) + average) / (moments @ (weights * pooled**2) + average)
    loadings = _tied(cross / moments, np.outer(multiples, pooled), tie_loadings)

    scatters = np.maximum(stats.squares - 2 * loadings * cross + loadings**2 * moments, 0)
    floor = VARIANCE_FLOOR * mixture.residuals.mean(axis=0)
    pooled = np.maximum(scatters.sum(axis=0) / totals.sum(), floor)
    multiples = ((scatters / pooled).mean(axis=1) + 1) / (totals[:, 0] + 1)
    residuals = _tied(scatters / (totals + 1e-300), np.outer(multiples, pooled), tie_residuals)
    # Minimum divergence: absorb the factors' observed variance, so that their prior stays N(0, I).
    loadings *= np.sqrt(second.mean(axis=0))
    return replace(mixture, loadings=loadings, residuals=np.maximum(residuals, floor))


def _tied(own: Floats, pooled: Floats, shares: Floats | float) -> Floats:
    return own + np.reshape(shares, (-1, 1)) * (pooled - own)
