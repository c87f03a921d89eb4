"""The model for one recording's segments, reduced by PCA as `ivector-plda-scoring-dense` does."""

from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.linalg import spectrum
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.model.basic_steps import Lda
from kaldi_mplda.model.kaldi_plda import transform_of


def reduce_to_recording(backend: Backend, vectors: Floats, target_energy: float) -> Backend:
    """Keep one direction more than the fewest that hold over `target_energy` of the variance."""
    if target_energy > 0.999:
        return backend
    backend.trained("to project")
    # Kaldi looks at the vectors as they come; our own models look at them once preprocessed.
    vectors = np.asarray(vectors)
    x = vectors.astype(float) if backend.from_kaldi else backend.preprocessing(vectors)
    x -= x.mean(axis=0)
    energies, directions = spectrum(x.T @ x)
    kept = np.searchsorted(np.cumsum(energies), target_energy * energies.sum(), side="right") + 2
    # A few segments span fewer directions than that. Kaldi then takes one by rounding error.
    if min(kept, len(energies)) > np.count_nonzero(energies > 1e-9 * energies[0] + 1e-20):
        return backend
    matrix = directions[:, :kept].T
    if backend.from_kaldi:
        matrix = np.linalg.solve(transform_of(backend).T, matrix.T).T
    return replace(
        backend,
        preprocessing=backend.preprocessing.then(Lda(matrix)),
        mixture=backend.mixture.projected(matrix),
    )
