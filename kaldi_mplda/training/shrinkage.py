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
    means, loadings = mixture.means, mixture.loadings
    counts = stats.counts.sum(axis=0)
    common = counts @ means / counts.sum()
    # The mean of a component that a few speakers fill would stand for them, so it borrows too.
    shares = stats.counts / np.maximum(counts, 1e-300)
    own = np.minimum(1 / np.maximum((shares**2).sum(axis=0), 1e-300) / CLUSTER_SPEAKERS, 1) * (
        counts > 0
    )
    means = means + ((1 - own**2)[:, None] * (common - means) if len(means) > 1 else 0)
    if settings.mean_shrink:
        errors = np.trace(mixture.residuals, axis1=1, axis2=2) / np.maximum(counts, 1e-9)
        means = james_stein(means - common, errors[:, None], min(settings.mean_shrink, 1))
        means += stats.denoised(common, settings.mean_shrink)
    if settings.speaker_shrink:
        loadings = _isotropic_speakers(loadings, counts / counts.sum(), settings.speaker_shrink)
        loadings = leading_factors(loadings, settings.n_factors) if settings.n_factors else loadings
    residuals = [
        toward_isotropy(part + noise, settings.residual_shrink or 0) for part in mixture.residuals
    ]
    return FullMixture(means, np.sqrt(settings.speaker_gain or 1) * loadings, np.array(residuals))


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
