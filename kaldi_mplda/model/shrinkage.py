"""Pull a trained mixture toward the model whose score is a cosine."""

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.model.linalg import gram, leading_factors, spectrum, toward_isotropy
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.statistics import Statistics
from kaldi_mplda.recipe import Recipe


def shrink(mixture: Mixture, stats: Statistics, noise: Floats | float, recipe: Recipe) -> Mixture:
    """`noise` (D, D) is added to each residual first."""
    means, loadings = mixture.means, mixture.loadings
    counts = stats.counts.sum(axis=0)
    if recipe.mean_shrink:
        common = counts @ means / counts.sum()
        errors = np.trace(mixture.residuals, axis1=1, axis2=2) / np.maximum(counts, 1e-9)
        means = _denoised(common, mean_error(stats), recipe.mean_shrink) + _denoised(
            means - common, errors[:, None], recipe.mean_shrink
        )
    if recipe.speaker_shrink:
        loadings = _isotropic_speakers(loadings, counts / counts.sum(), recipe.speaker_shrink)
        loadings = leading_factors(loadings, recipe.n_factors) if recipe.n_factors else loadings
    residuals = [
        toward_isotropy(part + noise, recipe.residual_shrink or 0) for part in mixture.residuals
    ]
    return Mixture(means, np.sqrt(recipe.speaker_gain or 1) * loadings, np.array(residuals))


def shrunk_mean(mean: Floats, stats: Statistics, share: float) -> Floats:
    """With few speakers a mean near zero is mostly sampling error, so pull it in (James-Stein)."""
    return _denoised(mean, mean_error(stats), share)


def mean_error(stats: Statistics) -> float:
    """The expected squared length of the error in the overall mean."""
    shares = stats.counts.sum(axis=1) / stats.counts.sum()
    return float(np.trace(stats.covariances[1]) * (shares @ shares) / (1 - shares @ shares))


def _denoised(means: Floats, errors: Floats | float, share: float) -> Floats:
    squares = (means**2).sum(axis=-1, keepdims=True)
    return means * (1 - share * errors / np.maximum(squares, np.maximum(errors, 1e-300)))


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
    values, vectors = spectrum(toward_isotropy(gram(pooled), share))
    blended = (1 - share) * loadings @ pooled.T + share * sizes * np.eye(dimension)
    return blended @ (vectors / np.sqrt(np.maximum(values, 1e-300)))
