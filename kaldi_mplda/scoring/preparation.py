"""Per-utterance preparation, done once however many trials an utterance is in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.linalg import log_normalised, scaled_to_length
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.utterances import Utterances

BLOCK_ROWS = 512
IMPOSSIBLE = -1e30  # a log weight of zero that arithmetic cannot turn into NaN
# Scores are sums of terms that grow as Σ (0.3 + ψ / 2) y². Up to this size single precision
# keeps them within 1e-3; past it we work in double precision.
_SINGLE_PRECISION_ENERGY = 1000.0

MANY_VALUES = 1 << 24  # past this many, coordinates and features are made as they are needed
ALL = slice(None)

Features = tuple[Floats, Floats]
"""Vectors (n, F) and biases (n,). Enrolment and test meet as a dot product plus both biases.

Some `dims` of the features can be asked for at a time; the parts' terms add up to the whole.
"""


@dataclass(frozen=True, eq=False)
class Prepared:
    """Those `rows` of a set of utterances that keep the same `components`.

    For the j-th of these, `coordinates[j]` is y (n, D) and `log_weights[j]` is log w (n,), the
    component's posterior given both the gate and the vector. A large set keeps only the first
    coordinates, of which the others are a linear function.
    """

    bases: Bases
    rows: Ints
    components: list[int]
    coordinates: Floats
    log_weights: Floats

    def take(self, places: Ints) -> "Prepared":
        coordinates, log_weights = (a.take(places, 1) for a in (self.coordinates, self.log_weights))
        return Prepared(self.bases, self.rows[places], self.components, coordinates, log_weights)

    def project(
        self, j: int, matrix: Floats, finish: Callable[[slice, Floats], None] | None = None
    ) -> Floats:
        """y[:, : len(matrix)] @ matrix for the j-th component. `finish` sees each fresh block."""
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

        parallel_map(fill, _blocks(len(y)))
        return result

    def canonical(self, j: int, other: int, dims: slice = ALL) -> Features:
        """v and its bias (see `bases`), facing an utterance in component `other`."""
        canonical = self.bases.canonical(self.components[j], other)
        rotation, weights = canonical.astype(self.coordinates.dtype)
        biases = (self.log_weights[j] + canonical.half_constant) * (not dims.start)

        def finish(rows: slice, v: Floats) -> None:
            biases[rows] += np.square(v) @ weights[dims]

        if rotation.ndim == 1 and j < len(self.coordinates):
            vectors = self.coordinates[j][:, : len(rotation)][:, dims] * rotation[dims]
            parallel_map(lambda rows: finish(rows, vectors[rows]), _blocks(len(vectors)))
            return vectors, biases
        matrix = np.diag(rotation) if rotation.ndim == 1 else rotation
        return self.project(j, matrix[:, dims], finish), biases

    def biases(self, j: int) -> Floats:
        """The biases of `canonical` for every other component, (K, n), in about half the time."""
        bases, own, dtype = self.bases, self.components[j], self.coordinates.dtype
        biases = np.empty((len(bases.means), len(self.rows)), dtype)
        biases[own] = self.canonical(j, own)[1]
        others = [k for k in range(len(biases)) if k != own]
        for two in (others[rows] for rows in blocks(len(others), 2)):
            axes, weights = bases.squares(own, tuple(two))
            constants = [[bases.canonical(own, other).half_constant] for other in two]
            u = self.project(j, axes)
            biases[two] = (np.square(u, out=u) @ weights.astype(dtype)).T + self.log_weights[j]
            biases[two] += constants
        return biases


@dataclass(frozen=True, eq=False)
class Preparer:
    """Prepares utterances for scoring. `kaldi_norm` is "plda", "simple" or None: the length
    normalisation that `ivector-plda-scoring` does on top of any preprocessing."""

    backend: Backend
    top_n: int | None = None
    kaldi_norm: str | None = None
    max_blends: int = 10  # of the B_k, for pooled speakers

    def __call__(self, utterances: Utterances) -> list[Prepared]:
        log_gate = np.maximum(self.backend.log_gate(utterances), IMPOSSIBLE)
        parts = []
        for components, rows in self._keep_top(utterances, log_gate):
            arguments = utterances, rows, components, log_gate[rows][:, components]
            part = self._prepare(*arguments, np.float32) or self._prepare(*arguments, np.float64)
            if part is None:
                raise InputError("the vectors are far too large for this model")
            parts.append(part)
        return parts

    def log_weights(self, utterances: Utterances) -> Floats:
        """log w, (n, K)."""
        result = np.full((len(utterances), len(self.backend.mixture)), IMPOSSIBLE)
        for part in self(utterances):
            result[part.rows[:, None], part.components] = part.log_weights.T
        return result

    def _keep_top(self, utterances: Utterances, log_gate: Floats) -> list[tuple[list[int], Ints]]:
        """Rule out all but each row's top N in `log_gate`, and group the rows by what is left."""
        count, size = log_gate.shape
        everything: list[tuple[list[int], Ints]] = [(list(range(size)), np.arange(count))]
        if self.top_n is None or self.top_n >= size:
            return everything
        ranking = log_gate.copy()
        if len(rows := self.backend.ungated(utterances)):  # γ is the same for all of these
            ranking[rows] = replace(self, top_n=None).log_weights(utterances.take(rows))
        top = np.argsort(-ranking, axis=1, kind="stable")[:, : self.top_n]
        masks, labels = np.unique((1 << top).sum(axis=1), return_inverse=True)
        kept = (masks[:, None] >> np.arange(size)) & 1 == 1
        log_gate[~kept[labels]] = IMPOSSIBLE
        if len(masks) > 2 * size:  # so many small groups would cost more than they save
            return everything
        return [(np.flatnonzero(kept[label]).tolist(), rows) for label, rows in group_rows(labels)]

    def _prepare(
        self,
        utterances: Utterances,
        rows: Ints,
        components: list[int],
        log_gate: Floats,
        dtype: type[np.floating[Any]],
    ) -> Prepared | None:
        """None if the utterances need more precision than `dtype` has."""
        bases = self.backend.mixture.bases
        limit = _SINGLE_PRECISION_ENERGY if dtype is np.float32 else 1e25
        psi = bases.psi[components]
        energies = 0.3 + psi / 2
        if energies.sum(axis=1).max() > limit:
            return None
        kept = 1 if psi.size * len(rows) > MANY_VALUES else len(components)
        coordinates = np.empty((kept, len(rows), psi.shape[1]), dtype)
        log_weights = np.empty((len(components), len(rows)), dtype)
        axes, means = bases.astype(dtype)
        steps = self.backend.preprocessing
        steps = steps.quick if dtype is np.float32 else steps

        def fill(block: slice) -> bool:
            x = steps(utterances.vectors[rows[block]]).astype(dtype, copy=False)
            counts = None if utterances.counts is None else utterances.counts[rows[block]]
            joint = log_gate[block] - bases.log_dets[components] / 2
            for j, k in enumerate(components):
                out = coordinates[j, block] if j < kept else None
                y = np.matmul(x - means[k], axes[k], out=out)
                # The variance of y for a mean of n vectors: speaker + residual / n.
                variances = 1 if counts is None else (psi[j] + 1 / counts[:, None]) / (1 + psi[j])
                if self.kaldi_norm:
                    within = 1 / (1 + psi[j])
                    y[:] = scaled_to_length(y, variances if self.kaldi_norm == "plda" else within)
                squares = np.square(y)
                if not (squares @ energies[j].astype(dtype)).max() <= limit:
                    return False
                if counts is not None:
                    squares = squares / variances + np.log(variances)
                joint[:, j] -= squares.sum(axis=1) / 2
            log_weights[:, block] = log_normalised(joint).T
            return True

        def quietly(block: slice) -> bool:
            with np.errstate(over="ignore", invalid="ignore"):
                return fill(block)

        fits = all(parallel_map(quietly, _blocks(len(rows))))
        return Prepared(bases, rows, components, coordinates, log_weights) if fits else None


def gate_weights(backend: Backend, utterances: Utterances) -> Floats:
    """γ (n, K), or w for the utterances that the gate knows nothing of."""
    weights = np.exp(backend.log_gate(utterances))
    if len(rows := backend.ungated(utterances)):
        weights[rows] = np.exp(Preparer(backend).log_weights(utterances.take(rows)))
    return weights


def _blocks(count: int) -> list[slice]:
    """Small blocks share a short job among threads; a long job has less overhead in larger ones."""
    return blocks(count, BLOCK_ROWS * (1 if count < 16 * BLOCK_ROWS else 3))
