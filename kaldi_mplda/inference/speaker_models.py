"""What enrolment says about a speaker, in a form that meets a test vector as a dot product.

A score is the log of a sum of terms: one for each model of the speaker (a single vector gives one
for each component that it may be in) and each component of the test. `Speakers` become `Group`s,
whose members have models of the same kinds.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Protocol

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.inference.preparation import Features, Prepared, Preparer
from kaldi_mplda.linalg import diagonalise, row_dots
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.model.posterior import FactorPosterior, precisions
from kaldi_mplda.utterances import Speakers

_MAX_BLENDS = 10


class SpeakerModel(Protocol):
    def enroll_features(self, component: int) -> Features:
        """The enrolment's half of the term for a test utterance in `component`."""

    def test_features(self, part: Prepared, j: int) -> Features:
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

    def enroll_features(self, component: int) -> Features:
        return self.part.canonical(self.j, component)

    def test_features(self, part: Prepared, j: int) -> Features:
        return part.canonical(j, self.component)


class KnownFactor:
    """The speaker factor is N(z, L⁻¹) with L = I + n B, for one B and each speaker's own n.

    For test component t, take U with Uᵀ (I + B_t) U = I and Uᵀ B U = diag(λ). With p = Uᵀ L z,
    u = Uᵀ b_t and d = 1 / (1 + n λ), the log-likelihood ratio is

        Σ [d p u - (1 - d) u² / 2] + Σ (d p² + log d) / 2 - (zᵀ L z - log|L|) / 2.
    """

    def __init__(
        self, bases: Bases, gain: Floats, counts: Floats, linear: Floats, log_weights: Floats
    ) -> None:
        """`gain` is B (M, M), `counts` is n, and `linear` (n, M) is L z. The features get the
        precision of `log_weights`."""
        self._bases, self._gain, self._counts, self._linear = bases, gain, counts, linear
        self._log_weights, self._dtype = log_weights, log_weights.dtype
        self._frames: dict[int, tuple[Floats, Floats, Floats]] = {}

    @cached_property
    def _own_bias(self) -> Floats:
        values, vectors = np.linalg.eigh(self._gain)
        return self._log_weights - _gaussian(self._linear @ vectors, self._counts, values)[1]

    def _frame(self, component: int) -> tuple[Floats, Floats, Floats]:
        if component not in self._frames:
            unit = np.eye(len(self._gain)) + self._bases.gains[component]
            values, axes = diagonalise(unit, self._gain)
            self._frames[component] = values, axes, self._bases.projections[component] @ axes
        return self._frames[component]

    def enroll_features(self, component: int) -> Features:
        values, axes, _ = self._frame(component)
        p = self._linear @ axes
        d, bias = _gaussian(p, self._counts, values)
        return np.hstack([d * p, (d - 1) / 2], dtype=self._dtype), bias + self._own_bias

    def test_features(self, part: Prepared, j: int) -> Features:
        projection = self._frame(part.components[j])[2].astype(part.coordinates.dtype)

        size = projection.shape[1]

        def project(y: Floats, features: Floats) -> float:
            np.square(np.matmul(y, projection, out=features[:, :size]), out=features[:, size:])
            return 0

        return part.features(j, 2 * size, project)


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
        terms = zip(part.components, part.coordinates, part.log_weights, strict=True)
        models: list[SpeakerModel] = [
            KnownFactor(bases, bases.gains[k], n, n[:, None] * (y @ bases.projections[k]), log_w)
            for k, y, log_w in terms
        ]
        groups.append(Group(rows[part.rows], models))
    return groups


def _pooled_groups(prepare: Preparer, speakers: Speakers, rows: Ints) -> list[Group]:
    """Pool utterances: b = Σ_jk d_j w_jk b_jk and L = I + Σ_k n_k B_k, with n_k = Σ_j d_j w_jk.

    The posterior mean L⁻¹ b is kept exactly. An L for each speaker would cost M² a trial, so in
    the covariance the mix of the B_k is rounded to one of a few blends, scaled to the same size.
    """
    bases = prepare.backend.mixture.bases
    weights = np.zeros((len(speakers.utterances), len(bases.means)))
    sums = np.zeros((len(speakers), bases.gains.shape[1]))
    shares, owners = speakers.votes(), speakers.owners
    parts = prepare(speakers.utterances)
    dtype = np.result_type(*(part.coordinates for part in parts))
    for part in parts:
        present, starts = np.unique(owners[part.rows], return_index=True)
        for k, y, log_w in zip(part.components, part.coordinates, part.log_weights, strict=True):
            weights[part.rows, k] = w = shares[part.rows] * np.exp(log_w)
            sums[present] += np.add.reduceat(y * w[:, None], starts) @ bases.projections[k]
    counts = speakers.sum(weights)

    even = np.ones((1, len(bases.means))) / len(bases.means)
    posterior = FactorPosterior(bases.gains, even)
    z = posterior.means(counts, sums @ posterior.basis) @ posterior.basis.T
    # The size of B_k: how much it adds to log|L| for a typical speaker.
    sizes = (np.linalg.inv(precisions(even, bases.gains)) * bases.gains).sum(axis=(1, 2)) + 1e-300
    blends, labels = np.unique(round_blends(counts), axis=0, return_inverse=True)
    groups = []
    for label, members in group_rows(labels.ravel()):
        gain = np.tensordot(blends[label], bases.gains, axes=1)
        n = counts[members] @ sizes / (blends[label] @ sizes)
        linear = z[members] + n[:, None] * (z[members] @ gain)
        model = KnownFactor(bases, gain, n, linear, np.zeros(len(members), dtype))
        groups.append(Group(rows[members], [model]))
    return groups


def round_blends(counts: Floats) -> Floats:
    """Round each row's proportions to whole steps (thirds if K = 3) by largest remainder."""
    size = counts.shape[1]
    steps = max([2] + [q for q in range(1, 10) if comb(q + size - 1, q) <= _MAX_BLENDS])
    exact = steps * counts / counts.sum(axis=1, keepdims=True)
    whole = np.floor(exact)
    ranks = np.argsort(np.argsort(whole - exact, axis=1, kind="stable"), axis=1)
    return (whole + (ranks < steps - whole.sum(axis=1, keepdims=True))) / steps
