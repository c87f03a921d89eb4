"""The model for one recording's segments, reduced by PCA as `ivector-plda-scoring-dense` does."""

from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.model.linalg import spectrum
from kaldi_mplda.model.system import System


def reduce_to_recording(system: System, vectors: Floats, target_energy: float) -> System:
    """Keep one direction more than the fewest that hold over `target_energy` of the variance."""
    if target_energy > 0.999:
        return system
    # Kaldi looks at the vectors as they come; our own models look at them once preprocessed.
    x = vectors.astype(float) if system.from_kaldi else system.preprocessing(vectors)
    x -= x.mean(axis=0)
    energies, directions = spectrum(x.T @ x)
    if energies.sum() <= 1e-20:
        return system
    kept = np.searchsorted(np.cumsum(energies), target_energy * energies.sum(), side="right") + 2
    matrix = directions[:, :kept].T
    if system.from_kaldi:
        matrix = np.linalg.solve(system.preprocessing.first.T, matrix.T).T
    return replace(
        system,
        preprocessing=system.preprocessing.then(matrix),
        mixture=system.mixture.projected(matrix),
    )
