"""Per-utterance preparation, done once however many trials an utterance is in."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.linalg import log_normalised
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.kernel import Part, energy_weights, fill_rows, row_blocks
from kaldi_mplda.utterances import Utterances

# A set with more values than this makes its coordinates and features only as they are needed.
MANY_VALUES = 1 << 24
ALL = slice(None)

Features = tuple[Floats, Floats]
"""Vectors (n, F) and biases (n,). Enrolment and test meet as a dot product plus both biases.

Some `dims` of the features can be asked for at a time; the parts' terms add up to the whole.
"""


@dataclass(frozen=True, eq=False)
class Prepared(Part):
    """Utterances in the coordinates of `bases`.

    `coordinates[j]` is y (n, D) for the j-th component that the part keeps.

    A large set stores y for its first component only, since the others are affine functions of it.
    """

    bases: Bases
    coordinates: Floats

    def take(self, positions: Ints) -> "Prepared":
        coordinates, log_weights = (
            a.take(positions, 1) for a in (self.coordinates, self.log_weights)
        )
        return Prepared(self.rows[positions], self.components, log_weights, self.bases, coordinates)

    def project(
        self, j: int, matrix: Floats, finish: Callable[[slice, Floats], None] | None = None
    ) -> Floats:
        """y[:, : len(matrix)] @ matrix for the j-th component.

        `finish` is called on each block of the result while that is still in the cache.
        """
        y, shift = self.coordinates[min(j, len(self.coordinates) - 1)], None
        if j >= len(self.coordinates):
            change, shift = self.bases.change(self.components[0], self.components[j])
            matrix, shift = change[:, : len(matrix)] @ matrix, shift[: len(matrix)] @ matrix
        matrix = matrix.astype(y.dtype, copy=False)
        result = np.empty((len(y), matrix.shape[1]), y.dtype)

        def fill(rows: slice) -> None:
            block = np.matmul(y[rows, : len(matrix)], matrix, out=result[rows])
            if shift is not None:
                block += shift.astype(y.dtype)
            if finish:
                finish(rows, block)

        parallel_map(fill, row_blocks(len(y)))
        return result

    def canonical(self, j: int, other: int, dims: slice = ALL) -> Features:
        """The vector v of `model.bases` and its bias, for trials against component `other`."""
        canonical = self.bases.canonical(self.components[j], other)
        rotation, weights = canonical.astype(self.coordinates.dtype)
        biases = (self.log_weights[j] + canonical.half_constant) * (not dims.start)

        def finish(rows: slice, v: Floats) -> None:
            biases[rows] += np.square(v) @ weights[dims]

        if rotation.ndim == 1 and j < len(self.coordinates):
            vectors = self.coordinates[j][:, : len(rotation)][:, dims] * rotation[dims]
            parallel_map(lambda rows: finish(rows, vectors[rows]), row_blocks(len(vectors)))
            return vectors, biases
        matrix = np.diag(rotation) if rotation.ndim == 1 else rotation
        return self.project(j, matrix[:, dims], finish), biases


def prepare(
    bases: Bases, steps: Preprocessing, utterances: Utterances, part: Part, energy_limit: float
) -> Prepared | None:
    """Compute the coordinates, and update the component weights by each vector's likelihood.

    The result is None if the values exceed `energy_limit`, so that more precision is needed.
    """
    components, log_weights, dtype = part.components, part.log_weights, part.log_weights.dtype.type
    psi = bases.psi[components]
    energies = energy_weights(psi)
    if energies.sum(axis=1).max() > energy_limit:
        return None
    kept = 1 if psi.size * len(utterances) > MANY_VALUES else len(components)
    coordinates = np.empty((kept, len(utterances), psi.shape[1]), dtype)
    axes, means = bases.astype(dtype)

    def fill(block: slice) -> bool:
        x = steps(utterances.vectors[block]).astype(dtype, copy=False)
        joint = log_weights[:, block].T - bases.log_dets[components] / 2
        for j, k in enumerate(components):
            y = np.matmul(x - means[k], axes[k], out=coordinates[j, block] if j < kept else None)
            squares = np.square(y)
            if not (squares @ energies[j].astype(dtype)).max() <= energy_limit:
                return False
            if utterances.counts is not None:
                # A mean of n vectors has the speaker's variance, and an n-th of the residual's.
                variances = (psi[j] + 1 / utterances.counts[block, None]) / (1 + psi[j])
                squares = squares / variances + np.log(variances)
            joint[:, j] -= squares.sum(axis=1) / 2
        log_weights[:, block] = log_normalised(joint).T
        return True

    fits = fill_rows(fill, len(utterances))
    return Prepared(part.rows, components, log_weights, bases, coordinates) if fits else None
