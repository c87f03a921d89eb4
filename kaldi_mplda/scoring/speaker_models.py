"""What enrolment says about a speaker, in a form that meets a test vector as a dot product.

A score is the log of a sum of terms: one for each model of the speaker (a single vector gives one
for each component that it may be in) and each component of the test. `Speakers` become `Group`s,
whose members have models of the same kinds.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import comb
from typing import Any, Protocol

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows, group_sums
from kaldi_mplda.linalg import row_dots
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.preparation import ALL, Features, Prepared, Preparer
from kaldi_mplda.utterances import Speakers

_POOLED_SPEAKERS = 256


class SpeakerModel(Protocol):
    def enroll_features(self, component: int, dims: slice = ALL) -> Features:
        """The enrolment's half of the term for a test utterance in `component`."""

    def test_features(self, part: Prepared, j: int, dims: slice = ALL) -> Features:
        """The test's half of the term for the j-th component that `part` keeps."""


@dataclass(frozen=True, eq=False)
class Group:
    rows: Ints
    models: list[SpeakerModel]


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
        """B is this `blend` (K,) of the B_k, `counts` is n, and `linear` (n, M) is L z. The
        features get the precision of `log_weights`."""
        self._bases, self._blend, self._counts, self._linear = bases, tuple(blend), counts, linear
        values, vectors, _ = bases.frame(self._blend, None)
        self._own_bias = log_weights - _gaussian(linear @ vectors, counts, values)[1]
        self._dtype = log_weights.dtype
        # `bases` keeps only a few frames, and every block of tests asks for all of these again.
        self._projections: dict[tuple[int, np.dtype[Any]], Floats] = {}

    def enroll_features(self, component: int, dims: slice = ALL) -> Features:
        values, axes, _ = self._bases.frame(self._blend, component)
        self._projection(component, self._dtype)  # while its frame is at hand
        p = self._linear @ axes[:, dims]
        d, bias = _gaussian(p, self._counts, values[dims])
        return np.hstack([d * p, (d - 1) / 2], dtype=self._dtype), bias + self._own_bias * (
            not dims.start
        )

    def test_features(self, part: Prepared, j: int, dims: slice = ALL) -> Features:
        u = part.project(j, self._projection(part.components[j], part.coordinates.dtype)[:, dims])
        return np.hstack([u, np.square(u)]), part.log_weights[j] * (not dims.start)

    def _projection(self, component: int, dtype: "np.dtype[Any]") -> Floats:
        """What takes y to u."""
        if (key := (component, dtype)) not in self._projections:
            matrix = self._bases.frame(self._blend, component)[2]
            self._projections[key] = matrix.astype(dtype, copy=False)
        return self._projections[key]


def _gaussian(p: Floats, counts: Floats, values: Floats) -> tuple[Floats, Floats]:
    """d = 1 / (1 + n λ), and Σ (d p² + log d) / 2 for each row."""
    d = 1 / (1 + counts[:, None] * values)
    return d, (row_dots(d * p, p) + np.log(d).sum(axis=1)) / 2


def enrollment_groups(prepare: Preparer, speakers: Speakers) -> list[Group]:
    counts = speakers.utterances.counts
    several = speakers.sizes > 1
    averaged = np.zeros_like(several) if counts is None else counts[speakers.starts] != 1
    groups = []
    if len(rows := np.flatnonzero(~several & ~averaged)):
        groups += _single_groups(prepare, speakers.take(rows), rows)
    if len(rows := np.flatnonzero(averaged)):
        groups += _mean_groups(prepare, speakers.take(rows), rows)
    if len(rows := np.flatnonzero(several)):
        groups += _pooled_groups(prepare, speakers.take(rows), rows)
    return groups


def _single_groups(prepare: Preparer, speakers: Speakers, rows: Ints) -> list[Group]:
    return [
        Group(rows[part.rows], [OneVector(part, j) for j in range(len(part.components))])
        for part in prepare(replace(speakers.utterances, counts=None))
    ]


def _mean_groups(prepare: Preparer, speakers: Speakers, rows: Ints) -> list[Group]:
    """Each vector is the mean of n, which are taken to share a component."""
    bases, groups = prepare.backend.mixture.bases, []
    assert speakers.utterances.counts is not None
    for part in prepare(speakers.utterances):
        n = speakers.utterances.counts[part.rows]
        models: list[SpeakerModel] = []
        for j, k in enumerate(part.components):
            linear = n[:, None] * part.project(j, bases.projections[k])
            models.append(
                KnownFactor(bases, np.eye(len(bases.means))[k], n, linear, part.log_weights[j])
            )
        groups.append(Group(rows[part.rows], models))
    return groups


def _pooled_groups(prepare: Preparer, speakers: Speakers, rows: Ints) -> list[Group]:
    """Pool utterances: b = Σ_jk d_j w_jk b_jk and L = I + Σ_k n_k B_k, with n_k = Σ_j d_j w_jk.

    The posterior mean L⁻¹ b is kept exactly. An L for each speaker would cost M² a trial, so in
    the covariance the mix of the B_k is rounded to one of a few blends, scaled to the same size.
    """
    bases = prepare.backend.mixture.bases
    sizes = bases.typical[1]
    parts = parallel_map(partial(_pool, prepare), speakers.split(_POOLED_SPEAKERS))
    counts, z, log_weights = map(np.concatenate, zip(*parts, strict=True))
    blends, labels = np.unique(
        round_blends(counts, prepare.max_blends), axis=0, return_inverse=True
    )
    groups = []
    for label, members in group_rows(labels.ravel()):
        gain = np.tensordot(blends[label], bases.gains, axes=1)
        n = counts[members] @ sizes / (blends[label] @ sizes)
        linear = z[members] + n[:, None] * (z[members] @ gain)
        model = KnownFactor(bases, blends[label], n, linear, log_weights[members])
        groups.append(Group(rows[members], [model]))
    return groups


def _pool(prepare: Preparer, speakers: Speakers) -> tuple[Floats, Floats, Floats]:
    """Each speaker's n_k, its L⁻¹ b, and a log weight of zero in the precision that it needs."""
    bases = prepare.backend.mixture.bases
    weights = np.zeros((len(speakers.utterances), len(bases.means)))
    sums = np.zeros((len(speakers), bases.gains.shape[1]))
    shares, owners = speakers.copy_weights(), speakers.owners
    parts = prepare(speakers.utterances)
    for part in parts:
        present, numbers = np.unique(owners[part.rows], return_inverse=True)
        for j, k in enumerate(part.components):
            weights[part.rows, k] = w = shares[part.rows] * np.exp(part.log_weights[j])
            sums[present] += group_sums(part.project(j, bases.projections[k]) * w[:, None], numbers)
    counts, posterior = speakers.sum(weights), bases.typical[0]
    z = posterior.means(counts, sums @ posterior.basis) @ posterior.basis.T
    return counts, z, np.zeros(len(z), np.result_type(*(part.coordinates for part in parts)))


def round_blends(counts: Floats, most: int = 10) -> Floats:
    """Round each row's proportions to whole steps (thirds if K = 3) by largest remainder."""
    size = counts.shape[1]
    steps = max([min(2, most)] + [q for q in range(1, 10) if comb(q + size - 1, q) <= most])
    exact = steps * counts / counts.sum(axis=1, keepdims=True)
    whole = np.floor(exact)
    ranks = np.argsort(np.argsort(whole - exact, axis=1, kind="stable"), axis=1)
    return (whole + (ranks < steps - whole.sum(axis=1, keepdims=True))) / steps
