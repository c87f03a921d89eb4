"""The posterior of the speaker factor, for many speakers at once.

Speaker i has precision L_i = I + Σ_k n_ik B_k and mean L_i⁻¹ b_i. Inverting every L_i would be
most of the cost of training, so means come from conjugate gradients and covariances from groups.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_means, group_sums
from kaldi_mplda.linalg import row_dots, spectrum
from kaldi_mplda.parallel import parallel_imap

# With S speakers and M factors, every L_i is inverted as long as S M³ is at most this.
_EXACT_WORK = 5e8
# Beyond that, speakers with similar counts share an inverse. There are G groups of them, within
# these bounds, and as many as keep G M³ below `_GROUP_WORK`.
_FEWEST_GROUPS, _MOST_GROUPS = 4, 32
_GROUP_WORK = 1e9


def precisions(counts: Floats, gains: Floats) -> Floats:
    """L (n, M, M) from counts (n, K) and B (K, M, M)."""
    return np.eye(gains.shape[1]) + np.tensordot(counts, gains, axes=1)


class FactorPosterior:
    """Solves for the speakers' factors in `basis`, the eigenvectors of the mean precision.

    There every L_i is nearly diagonal, and exactly so if K = 1. `gains` is B (K, M, M), and
    `counts` (S, K) serves only to choose the basis.
    """

    def __init__(self, gains: Floats, counts: Floats) -> None:
        self.basis = spectrum(np.tensordot(counts.mean(axis=0), gains, axes=1))[1]
        self.gains = self.basis.T @ gains @ self.basis
        self._diagonals = np.diagonal(self.gains, axis1=1, axis2=2).copy()

    def means(self, counts: Floats, linear: Floats, tolerance: float = 1e-7) -> Floats:
        """Solve L_i z_i = b_i. `linear` is b (n, M); it and z are in `basis`."""
        diagonal = 1 + counts @ self._diagonals
        if len(self.gains) == 1:
            return linear / diagonal.astype(linear.dtype)
        dtype: Any = np.float32 if tolerance >= 1e-5 else np.float64
        gains, weights = self.gains.astype(dtype), counts.T.astype(dtype)[:, :, None]
        inverse = (1 / diagonal).astype(dtype)
        z, residual = np.zeros_like(inverse), linear.astype(dtype)
        direction = residual * inverse
        error = row_dots(residual, direction)
        goal, tiny = error * tolerance**2, np.finfo(dtype).tiny
        for _ in range(5 * z.shape[1] + 20):
            if (error <= goal).all():
                break
            image = direction + sum(
                (direction @ B) * n for B, n in zip(gains, weights, strict=True)
            )
            step = (error / np.maximum(row_dots(direction, image), tiny))[:, None]
            z += step * direction
            residual -= step * image
            scaled = residual * inverse
            error, previous = row_dots(residual, scaled), error
            direction = scaled + direction * (error / np.maximum(previous, tiny))[:, None]
        return z.astype(linear.dtype)

    def covariance_sums(self, counts: Floats, weights: Floats) -> Floats:
        """Σ_i weights[i, c] L_i⁻¹ for each column c, (C, M, M), in `basis`."""
        size = len(self.basis)
        if len(self.gains) == 1:
            return (weights.T @ (1 / (1 + counts @ self._diagonals)))[:, :, None] * np.eye(size)
        return self._weighted_sums(np.linalg.inv, counts, weights)

    def log_determinant_sum(self, counts: Floats) -> float:
        """Σ_i log|L_i|."""
        if len(self.gains) == 1:
            return float(np.log1p(counts @ self._diagonals).sum())
        weights = np.ones((len(counts), 1))
        return float(self._weighted_sums(lambda L: np.linalg.slogdet(L)[1], counts, weights)[0])

    def _weighted_sums(
        self, function: Callable[[Floats], Floats], counts: Floats, weights: Floats
    ) -> Floats:
        """Σ_i weights[i, c] function(L_i). In a large problem, similar speakers share an L."""
        size = len(self.basis)
        if not is_small(len(counts), size):
            n_groups = int(np.clip(_GROUP_WORK / size**3, _FEWEST_GROUPS, _MOST_GROUPS))
            labels = _similar_counts(counts, n_groups)
            counts, weights = group_means(counts, labels), group_sums(weights, labels)

        def part(rows: slice) -> Floats:
            return np.tensordot(weights[rows].T, function(precisions(counts[rows], self.gains)), 1)

        return reduce(np.add, parallel_imap(part, blocks(len(counts), 1 + 300_000 // size**2)))


def is_small(n_speakers: int, n_factors: int) -> bool:
    """Whether exact arithmetic for every speaker costs next to nothing."""
    return n_speakers <= _FEWEST_GROUPS or n_speakers * max(n_factors, 16) ** 3 <= _EXACT_WORK


def _similar_counts(counts: Floats, n_groups: int) -> Ints:
    """Group the speakers, by repeatedly splitting the group whose log counts vary most."""
    points = np.log(counts + 0.5 * counts.mean(axis=1, keepdims=True))
    labels = np.zeros(len(points), np.intp)
    spreads = {0: points.var(axis=0) * len(points)}
    for new in range(1, n_groups):
        old = max(spreads, key=lambda label: spreads[label].max())
        if spreads[old].max() < 1e-12:
            break
        rows = np.flatnonzero(labels == old)
        values = points[rows, np.argmax(spreads[old])]
        upper = values > values.mean()
        labels[rows[upper]] = new
        for label, half in ((old, rows[~upper]), (new, rows[upper])):
            spreads[label] = points[half].var(axis=0) * len(half)
    return labels
