"""Pull a trained mixture toward the model whose score is a cosine."""

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.linalg import (
    VARIANCE_FLOOR,
    gram,
    inverse_root,
    leading_factors,
    toward_isotropy,
)
from kaldi_mplda.model.local_steps import CLUSTER_SPEAKERS
from kaldi_mplda.model.mixture import FullMixture
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.statistics import Statistics, james_stein


def shrink(
    mixture: FullMixture, stats: Statistics, noise: Floats | float, settings: TrainingSettings
) -> FullMixture:
    """`noise` (D, D) is added to each residual first."""
    loadings, counts = mixture.loadings, stats.counts.sum(axis=0)
    means = shrunk_means(stats, np.trace(mixture.residuals, axis1=1, axis2=2), settings)
    if settings.speaker_shrink:
        loadings = _isotropic_speakers(loadings, counts / counts.sum(), settings.speaker_shrink)
        loadings = leading_factors(loadings, settings.n_factors) if settings.n_factors else loadings
    residuals = [
        toward_isotropy(part + noise, settings.residual_shrink or 0) for part in mixture.residuals
    ]
    return FullMixture(means, np.sqrt(settings.speaker_gain or 1) * loadings, np.array(residuals))


def shrunk_means(stats: Statistics, residual_traces: Floats, settings: TrainingSettings) -> Floats:
    """The components' means, (K, D), pulled toward their common mean and that toward zero."""
    counts = stats.counts.sum(axis=0)
    common = counts @ stats.means / counts.sum()
    # The mean of a component with only a few speakers would reveal them, so it is pulled further
    # toward the common mean.
    n_speakers = counts**2 / np.maximum((stats.counts**2).sum(axis=0), 1e-300)
    offsets = (stats.means - common) * np.minimum(n_speakers / CLUSTER_SPEAKERS, 1)[:, None] ** 2
    share, errors = settings.mean_shrink or 0, residual_traces / np.maximum(counts, 1e-9)
    return james_stein(offsets, errors[:, None], min(share, 1)) + stats.denoised(common, share)


def _isotropic_speakers(loadings: Floats, weights: Floats, share: float) -> Floats:
    """Blend each V_k V_kᵀ with c_k² I, where c_k² is its mean variance.

    That is V_k → [√(1 - s) V_k, √s c_k I], which doubles M. We keep the D factors that the pooled
    loadings V_0 use after the same step, and these score as well.
    """
    dimension = loadings.shape[1]
    pooled = np.tensordot(weights, loadings, axes=1)
    sizes = (
        np.linalg.norm(loadings, axis=(1, 2), keepdims=True) * np.linalg.norm(pooled) / dimension
    )
    blended = (1 - share) * loadings @ pooled.T + share * sizes * np.eye(dimension)
    covariance = toward_isotropy(gram(pooled), max(share, VARIANCE_FLOOR))
    return blended @ inverse_root(covariance + 1e-300 * np.eye(dimension)).T
