"""The posterior of the speaker factor, for many speakers at once.

Speaker i has precision L_i = I + Σ_k n_ik B_k and mean L_i⁻¹ b_i. Inverting every L_i would be
most of the cost of training, so means come from conjugate gradients and covariances from groups.
"""

from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.linalg import row_dots, spectrum
from kaldi_mplda.parallel import parallel_imap

_EXACT_WORK = 5e8  # S M³ up to which every speaker gets an inverse of its own
_GROUPS = 32
_GROUP_WORK = 1e9  # and past this much of G M³, there are fewer groups, but at least four


def precisions(counts: Floats, gains: Floats) -> Floats:
    """L (n, M, M) from counts (n, K) and B (K, M, M)."""
    return np.eye(gains.shape[1]) + np.tensordot(counts, gains, axes=1)


class FactorPosterior:
    """Works in the eigenbasis `basis` of the mean precision, where every L_i is nearly diagonal,
    and exactly so if K = 1. `gains` is B (K, M, M); `counts` (S, K) only chooses that basis."""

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
        if not is_small(len(counts), size):
            groups = [
                rows
                for _, rows in group_rows(
                    _similar_counts(counts, int(np.clip(_GROUP_WORK / size**3, 4, _GROUPS)))
                )
            ]
            weights = np.array([weights[rows].sum(axis=0) for rows in groups])
            counts = np.array([counts[rows].mean(axis=0) for rows in groups])

        def part(rows: slice) -> Floats:
            inverses = np.linalg.inv(precisions(counts[rows], self.gains))
            return np.tensordot(weights[rows].T, inverses, axes=1)

        return np.sum(
            list(parallel_imap(part, blocks(len(counts), 1 + 300_000 // size**2))), axis=0
        )


def is_small(n_speakers: int, n_factors: int) -> bool:
    """Whether exact arithmetic for every speaker costs next to nothing."""
    return n_speakers <= 4 or n_speakers * max(n_factors, 16) ** 3 <= _EXACT_WORK


def _similar_counts(counts: Floats, n_groups: int) -> Ints:
    """Label speakers by splitting, again and again, the group whose counts differ most."""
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
