"""Joint EM for all components (2014, Eq. 7 and 8, with the weights γ that Eq. 7 omits).

    L_i = I + Σ_k n_ik B_k        z_i = L_i⁻¹ Σ_k V_kᵀ Σ_k⁻¹ F_ik       B_k = V_kᵀ Σ_k⁻¹ V_k
    T_k = Σ_i F_ik z_iᵀ           A_k = Σ_i n_ik (L_i⁻¹ + z_i z_iᵀ)
    V_k = T_k A_k⁻¹               N_k Σ_k = S_k - V_k T_kᵀ - T_k V_kᵀ + V_k A_k V_kᵀ

n, F and S are the `counts`, `sums` and `scatters` of `Statistics`, and N_k = Σ_i n_ik.
"""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.linalg import (
    VARIANCE_FLOOR,
    diagonalise,
    gram,
    inverse_root,
    spectrum,
    symmetric,
)
from kaldi_mplda.model.mixture import FullMixture
from kaldi_mplda.model.posterior import FactorPosterior, is_small
from kaldi_mplda.parallel import parallel_imap, parallel_map
from kaldi_mplda.progress import progress
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.statistics import Statistics

log = logging.getLogger(__name__)

_BLOCK_SPEAKERS = 256


def run_em(stats: Statistics, settings: TrainingSettings) -> FullMixture:
    # S speakers span no more than S factors. The rest are zero, and are added afterwards.
    n_factors = min(settings.n_factors or stats.means.shape[1], stats.means.shape[1])
    mixture = initial_mixture(stats, min(n_factors, len(stats.counts)))
    ties = (settings.tie_loadings or 0, settings.tie_residuals or 0) if len(mixture) > 1 else ()
    for iteration in progress(range(settings.n_iterations or 0), "EM"):
        mixture = em_step(stats, mixture, *ties)
        if log.isEnabledFor(logging.DEBUG):
            value = objective(stats, mixture) / stats.counts.sum()
            log.debug("EM iteration %d: objective %.6f a vector", iteration + 1, value)
    unused = (0, 0), (0, 0), (0, n_factors - mixture.loadings.shape[2])
    return replace(mixture, loadings=np.pad(mixture.loadings, unused))


def initial_mixture(stats: Statistics, n_factors: int) -> FullMixture:
    """Every component starts from the same pooled PLDA, so that all agree on what z means."""
    within, between = stats.covariances
    within = stats.usable(within)
    # With fewer speakers than dimensions, their Gram matrix gives the same factors more cheaply.
    if n_factors <= len(stats.counts) < len(within):
        offsets = stats.speaker_offsets
        loading = offsets.T @ spectrum(gram(offsets @ inverse_root(within).T))[1][:, :n_factors]
    else:
        ratios, axes = diagonalise(within, between)
        loading = within @ axes[:, :n_factors] * np.sqrt(ratios[:n_factors])
    # What the factors leave out of the between-speaker covariance belongs to the residual.
    residual = symmetric(within + between - loading @ loading.T)
    size = len(stats.means)
    return FullMixture(stats.means, np.array([loading] * size), np.array([residual] * size))


def em_step(
    stats: Statistics, mixture: FullMixture, tie_loadings: float = 0, tie_residuals: float = 0
) -> FullMixture:
    """Tying moves each V_k or Σ_k by that share toward a multiple of the pooled one."""
    cross, moments, prior = _expect(stats, mixture)
    totals = stats.counts.sum(axis=0)
    borrowed = stats.scarcity
    loadings = _loadings(cross, moments, borrowed, tie_loadings)
    explained = (loadings @ moments - 2 * cross) @ np.swapaxes(loadings, 1, 2)
    residuals = _residuals(
        symmetric(stats.scatters + explained), totals, np.maximum(borrowed, tie_residuals), stats
    )
    # Minimum divergence: absorb the factors' observed covariance, so that their prior stays I.
    return FullMixture(stats.means, loadings @ np.linalg.cholesky(prior), residuals)


def objective(stats: Statistics, mixture: FullMixture) -> float:
    """The γ-weighted log-likelihood with z integrated out, which plain EM never lowers."""
    projections, gains = _projections(mixture)
    posterior = FactorPosterior(gains, stats.counts)
    linear = (stats.sums @ (projections @ posterior.basis)).sum(axis=0)
    total = (linear * posterior.means(stats.counts, linear)).sum()
    total -= posterior.log_determinant_sum(stats.counts)
    total -= stats.counts.sum(axis=0) @ np.linalg.slogdet(2 * np.pi * mixture.residuals)[1]
    total -= (np.linalg.inv(mixture.residuals) * stats.scatters).sum()
    return float(total / 2)


def _projections(mixture: FullMixture) -> tuple[Floats, Floats]:
    """Σ_k⁻¹ V_k (K, D, M) and B_k (K, M, M)."""
    solved = np.array(
        parallel_map(
            lambda k: np.linalg.solve(mixture.residuals[k], mixture.loadings[k]),
            range(len(mixture)),
        )
    )
    return solved, symmetric(np.swapaxes(mixture.loadings, 1, 2) @ solved)


def _expect(stats: Statistics, mixture: FullMixture) -> tuple[Floats, Floats, Floats]:
    """T (K, D, M), A (K, M, M) and the mean of ⟨z zᵀ⟩, in a rotated basis of z."""
    projections, gains = _projections(mixture)
    posterior = FactorPosterior(gains, stats.counts)
    projections = (projections @ posterior.basis).astype(stats.sums.dtype)
    n_speakers = len(stats.counts)
    weights = np.column_stack([stats.counts, np.full(n_speakers, 1 / n_speakers)])
    exact = stats.sums.dtype == float and is_small(n_speakers, len(posterior.basis))
    tolerance = 1e-10 if exact else 1e-3
    roots = np.sqrt(weights.T).astype(stats.sums.dtype)[:, :, None]

    def one_block(rows: slice) -> tuple[Floats, Floats]:
        sums = stats.sums[:, rows]
        z = posterior.means(stats.counts[rows], (sums @ projections).sum(axis=0), tolerance)
        scaled = z * roots[:, rows]
        return np.swapaxes(sums, 1, 2) @ z, np.array([part.T @ part for part in scaled])

    cross = np.zeros_like(mixture.loadings)
    moments = posterior.covariance_sums(stats.counts, weights)
    for block_cross, block_moments in parallel_imap(one_block, blocks(n_speakers, _BLOCK_SPEAKERS)):
        cross += block_cross
        moments += block_moments
    return cross, moments[:-1], moments[-1]


def _loadings(cross: Floats, moments: Floats, borrowed: Floats, tie: float) -> Floats:
    ties = np.maximum(borrowed, tie)
    shared = np.linalg.solve(moments.sum(axis=0), cross.sum(axis=0).T).T if ties.any() else None

    def one(k: int) -> Floats:
        if shared is not None and ties[k] > 1 - 1e-6 and not cross[k].any():
            return shared
        own = np.linalg.solve(moments[k], cross[k].T).T
        if shared is None:
            return own
        scale = (shared * cross[k]).sum() / max((shared @ moments[k] * shared).sum(), 1e-300)
        scale += borrowed[k] * (1 - scale)  # With few vectors, the scale too is shrunk toward 1.
        return (1 - ties[k]) * own + ties[k] * scale * shared

    return np.array(parallel_map(one, range(len(cross))))


def _residuals(scatters: Floats, totals: Floats, ties: Floats, stats: Statistics) -> Floats:
    residuals = scatters / np.maximum(totals, 1e-300)[:, None, None]
    if ties.any():
        shared = stats.usable(scatters.sum(axis=0) / totals.sum())
        inverse = np.linalg.inv(shared)
        # A prior worth one average vector keeps the scale near 1 for a nearly empty component.
        sizes = np.maximum((scatters * inverse).sum(axis=(1, 2)), 0)
        average = max(sizes.sum() / totals.sum(), VARIANCE_FLOOR)
        scales = (sizes / average + 1) / (totals + 1)
        shares = ties[:, None, None]
        residuals = (1 - shares) * residuals + shares * scales[:, None, None] * shared
    return np.array([stats.usable(residual) for residual in residuals])
