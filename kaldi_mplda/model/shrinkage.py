"""Pull a trained mixture toward the model whose score is a cosine."""

import numpy as np

from kaldi_mplda.model.linalg import toward_isotropy
from kaldi_mplda.model.mixture import Mixture


def shrink(mixture: Mixture, residual: float, speaker: float) -> Mixture:
    loadings = mixture.loadings
    dimension = loadings.shape[1]
    if speaker:
        sizes = np.sqrt((loadings**2).sum(axis=(1, 2), keepdims=True) / dimension)
        loadings = np.concatenate(
            [np.sqrt(1 - speaker) * loadings, np.sqrt(speaker) * sizes * np.eye(dimension)], axis=2
        )
    residuals = np.array([toward_isotropy(part, residual) for part in mixture.residuals])
    return Mixture(mixture.means, loadings, residuals)
