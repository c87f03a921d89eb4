"""What enrolment says about a speaker, in a form that meets a test vector as a dot product.

A score is the log of a sum of terms: one for each model of the speaker (a single vector gives one
for each component that it may be in) and each component of the test.
"""

from dataclasses import dataclass
from math import comb
from typing import Any, Protocol

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.linalg import row_dots
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.scoring.full.preparation import ALL, Features, Prepared

# Each blend of the B_k costs K + 1 decompositions, so there are few. With K = 3, ten blends allow
# proportions in thirds.
_MOST_BLENDS = 10


class SpeakerModel(Protocol):
    def enroll_features(self, component: int, dims: slice = ALL) -> Features:
        """The enrolment's half of the term for a test utterance in `component`."""

    def test_features(self, part: Prepared, j: int, dims: slice = ALL) -> Features:
        """The test's half of the term for the j-th component that `part` keeps."""


@dataclass(frozen=True, eq=False)
class OneVector:
    """The enrolment is one vector, from the j-th component that `part` keeps."""

    part: Prepared
    j: int

    @property
    def component(self) -> int:
        return self.part.components[self.j]

    def enroll_features(self, component: int, dims: slice = ALL) -> Features:
        return self.part.canonical(self.j, component, dims)

    def test_features(self, part: Prepared, j: int, dims: slice = ALL) -> Features:
        return part.canonical(j, self.component, dims)


class KnownFactor:
    """The speaker factor is N(z, L⁻¹) with L = I + n B, for one B and each speaker's own n.

    For test component t, take U with Uᵀ (I + B_t) U = I and Uᵀ B U = diag(λ). With p = Uᵀ L z,
    u = Uᵀ b_t and d = 1 / (1 + n λ), the log-likelihood ratio is

        Σ [d p u - (1 - d) u² / 2] + Σ (d p² + log d) / 2 - (zᵀ L z - log|L|) / 2.
    """

    def __init__(
        self, bases: Bases, blend: Floats, counts: Floats, linear: Floats, log_weights: Floats
    ) -> None:
        """B is the `blend` (K,) of the B_k, `counts` is n, and `linear` (n, M) is L z.

        The features get the floating-point type of `log_weights`.
        """
        self._bases, self._blend, self._counts, self._linear = bases, tuple(blend), counts, linear
        values, vectors, _ = bases.frame(self._blend, None)
        self._own_bias = log_weights - _gaussian(linear @ vectors, counts, values)[1]
        self._dtype = log_weights.dtype
        # `bases` keeps only a few frames, and every block of tests asks for all of these again.
        self._projections: dict[tuple[int, np.dtype[Any]], Floats] = {}

    def enroll_features(self, component: int, dims: slice = ALL) -> Features:
        values, axes, _ = self._bases.frame(self._blend, component)
        # This is cached now, while `bases` still holds the frame.
        self._projection(component, self._dtype)
        p = self._linear @ axes[:, dims]
        d, bias = _gaussian(p, self._counts, values[dims])
        vectors = np.hstack([d * p, (d - 1) / 2], dtype=self._dtype)
        return vectors, bias + self._own_bias * (not dims.start)

    def test_features(self, part: Prepared, j: int, dims: slice = ALL) -> Features:
        u = part.project(j, self._projection(part.components[j], part.coordinates.dtype)[:, dims])
        return np.hstack([u, np.square(u)]), part.log_weights[j] * (not dims.start)

    def _projection(self, component: int, dtype: "np.dtype[Any]") -> Floats:
        """The matrix that takes y to u."""
        if (key := (component, dtype)) not in self._projections:
            matrix = self._bases.frame(self._blend, component)[2]
            self._projections[key] = matrix.astype(dtype, copy=False)
        return self._projections[key]


def _gaussian(p: Floats, counts: Floats, values: Floats) -> tuple[Floats, Floats]:
    """d = 1 / (1 + n λ), and Σ (d p² + log d) / 2 for each row."""
    d = 1 / (1 + counts[:, None] * values)
    return d, (row_dots(d * p, p) + np.log(d).sum(axis=1)) / 2


def round_blends(counts: Floats) -> Floats:
    """Round each row's proportions to whole steps (thirds if K = 3) by largest remainder."""
    size = counts.shape[1]
    steps = max([2] + [q for q in range(1, 10) if comb(q + size - 1, q) <= _MOST_BLENDS])
    exact = steps * counts / counts.sum(axis=1, keepdims=True)
    whole = np.floor(exact)
    ranks = np.argsort(np.argsort(whole - exact, axis=1, kind="stable"), axis=1)
    return (whole + (ranks < steps - whole.sum(axis=1, keepdims=True))) / steps
