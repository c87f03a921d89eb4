"""The two kernels, for all pairs and for listed ones.

score = log Σ_terms exp(enrolment features · test features + biases)
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.linalg import log_sum_exp, row_dots
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scoring import preparation
from kaldi_mplda.scoring.preparation import IMPOSSIBLE, Features, Prepared, Preparer
from kaldi_mplda.scoring.speaker_models import Group, OneVector, enrollment_groups
from kaldi_mplda.utterances import Speakers, Utterances

_TEST_COLUMNS = 512
_TILE_SCORES = 1 << 20  # terms × rows × columns, small enough to stay in cache
_FEW_ENROLMENTS = 32
_PAIR_ROWS = 1 << 15
_GATHER_ROWS = 1024


class RawScorer(Protocol):
    """Some enrolled speakers, and their scores before normalisation and calibration."""

    speakers: Speakers

    def matrix(self, test: Utterances) -> Floats:
        """Every speaker against every test utterance."""

    def pairs(self, test: Utterances, enroll_rows: Ints, test_rows: Ints) -> Floats:
        """Only the listed pairs."""


class MixtureScorer:
    """Scores by the mixture itself; a speaker's utterances are pooled."""

    def __init__(self, prepare: Preparer, speakers: Speakers) -> None:
        self.speakers = speakers
        self._prepare = prepare
        self._groups = enrollment_groups(prepare, speakers)

    def matrix(self, test: Utterances) -> Floats:
        scores = np.empty((len(self.speakers), len(test)))
        n_terms = (self._prepare.top_n or len(self._prepare.backend.mixture)) ** 2
        width = _TEST_COLUMNS * (1 if self._prepare.top_n is None else 2) // (1 + n_terms // 64)
        if swapped := self._swapped_kernels(test):
            width *= 3
        kernels = swapped or self._kernels

        def fill(columns: slice) -> None:
            parts = self._prepare(test.take(columns))
            order = np.argsort(np.concatenate([part.rows for part in parts]))
            for group, kernel in zip(self._groups, kernels, strict=True):
                pieces = [kernel(part) for part in parts]
                block = pieces[0] if len(parts) == 1 else np.hstack(pieces).take(order, axis=1)
                if len(self._groups) == 1:
                    scores[:, columns] = block
                else:
                    scores[group.rows, columns] = block.astype(float, copy=False)

        parallel_map(fill, blocks(len(test), max(width, 1)))
        return scores

    def pairs(self, test: Utterances, enroll_rows: Ints, test_rows: Ints) -> Floats:
        if test is self.speakers.utterances and self.speakers.one_each and test.counts is None:
            parts = [
                first.part for g in self._groups if isinstance(first := g.models[0], OneVector)
            ]
        else:
            parts = self._prepare(test)
        self._decompose()
        groups, members = _locate([group.rows for group in self._groups], enroll_rows)
        homes, columns = _locate([part.rows for part in parts], test_rows)
        scores = np.empty(len(enroll_rows))
        for label, trials in group_rows(groups * len(parts) + homes):
            group, part = self._groups[label // len(parts)], parts[label % len(parts)]
            # In rough order one side is read from the cache, and 16-bit keys sort in linear time.
            places = (members[trials] // (1 + len(group.rows) // 65536)).astype(np.uint16)
            trials = trials[np.argsort(places, kind="stable")]
            scores[trials] = _listed(group, part, members[trials], columns[trials])
        return scores

    def _swapped_kernels(self, test: Utterances) -> list[Callable[[Prepared], Floats]]:
        """The score is symmetric, so very many tests can take the part of many enrolments."""
        first, n_values = self._groups[0].models[0], math.prod(test.vectors.shape)
        few = len(self._groups) == 1 and len(self.speakers) <= _FEW_ENROLMENTS
        few &= self._prepare.top_n is None and len(self._prepare.backend.mixture) > 1
        if not (few and isinstance(first, OneVector) and n_values > preparation.MANY_VALUES):
            return []
        self._decompose()
        return [lambda part: _ManyVectors(part)(first.part).T]

    def _decompose(self) -> None:
        bases = self._prepare.backend.mixture.bases
        own = {h.component for g in self._groups for h in g.models if isinstance(h, OneVector)}
        bases.prepare({(s, t) for s in own for t in range(len(bases.means))})

    @cached_property
    def _kernels(self) -> list[Callable[[Prepared], Floats]]:
        """For each group, what scores all of its members against some prepared tests."""
        self._decompose()
        size = len(self._prepare.backend.mixture)

        def kernel(group: Group) -> Callable[[Prepared], Floats]:
            if isinstance(first := group.models[0], OneVector) and size > 1:
                n_values = first.part.coordinates[0].size * len(group.models) * size
                if n_values > preparation.MANY_VALUES:
                    return _ManyVectors(first.part)
            terms = [(model, t) for model in group.models for t in range(size)]
            made = parallel_map(lambda term: _joined(term[0].enroll_features(term[1]), 0), terms)
            return partial(_block, group, [made[i : i + size] for i in range(0, len(made), size)])

        return parallel_map(kernel, self._groups)


def _joined(features: Features, slot: int) -> Floats:
    """Append a bias and a 1, in the order that makes one product add both sides' biases."""
    vectors, biases = features
    joined = np.empty((len(vectors), vectors.shape[1] + 2), vectors.dtype)
    joined[:, :-2], joined[:, slot - 2], joined[:, -1 - slot] = vectors, biases, 1
    return joined


def _block(group: Group, features: list[list[Floats]], part: Prepared) -> Floats:
    """`features` has the rows [vector, bias, 1] for each model and test component."""
    terms = [
        (own[t], _joined(model.test_features(part, j), 1).T)
        for model, own in zip(group.models, features, strict=True)
        for j, t in enumerate(part.components)
    ]
    if len(terms) == 1:
        return terms[0][0] @ terms[0][1]
    scores = np.empty((len(group.rows), len(part.rows)), np.result_type(*terms[0]))
    height = min(len(scores), max(32, _TILE_SCORES // (len(terms) * len(part.rows))))
    space = np.empty((len(terms), height, len(part.rows)), scores.dtype)
    for rows in blocks(len(scores), height):
        tile = space[:, : rows.stop - rows.start]
        for term, (enroll, test) in zip(tile, terms, strict=True):
            np.matmul(enroll[rows], test, out=term)
        scores[rows] = log_sum_exp(tile)
    return scores


class _ManyVectors:
    """Enrolments that keep one vector y each, in place of K² feature vectors.

    A feature vector is linear in y, so v · v' is y · g plus a constant, with g made from v' alone.
    """

    def __init__(self, enrolled: Prepared) -> None:
        self._enrolled = enrolled
        self._biases = np.array([enrolled.biases(j) for j in range(len(enrolled.components))])

    def __call__(self, part: Prepared) -> Floats:
        bases, own, y = part.bases, self._enrolled.components, self._enrolled.coordinates[0]
        dtype, width = np.result_type(y, part.coordinates), len(part.rows)
        g = np.empty((len(own), len(part.components), width, y.shape[1]), dtype)
        constants = np.empty((*g.shape[:3], 1), dtype)
        for i, s in enumerate(own):
            change, shift = (array[..., : bases.rank] for array in bases.change(own[0], s))
            for j, t in enumerate(part.components):
                (v, biases), rotation = part.canonical(j, s), bases.canonical(s, t).astype(dtype)[0]
                g[i, j, :, : bases.rank] = v * rotation if rotation.ndim == 1 else v @ rotation.T
                constants[i, j, :, 0] = biases + g[i, j, :, : bases.rank] @ shift
            g[i] = g[i, :, :, : bases.rank] @ change.T.astype(dtype)
        scores, flat = np.empty((width, len(y)), dtype), g.reshape(-1, y.shape[1])
        padded = np.pad(flat, ((0, -len(flat) % 4), (0, 0)))  # BLAS works on four rows at a time

        def fill(rows: slice) -> None:
            tile = (padded @ y[rows].T)[: len(flat)].reshape(*g.shape[:3], -1)
            tile += self._biases[:, part.components, None, rows]
            tile += constants
            scores[:, rows] = log_sum_exp(tile.reshape(-1, *tile.shape[2:]))

        parallel_map(fill, blocks(len(y), int(np.clip(_TILE_SCORES // len(flat), 256, 4096))))
        return scores.T


def _listed(group: Group, part: Prepared, members: Ints, columns: Ints) -> Floats:
    """Listed pairs of members and tests. One term is in memory at a time, or a part of one."""
    # With the same utterances on both sides, the term (t, s) is (s, t) with its halves swapped.
    mirrored = isinstance(first := group.models[0], OneVector) and first.part is part
    if len(columns) < len(part.rows) and not mirrored:  # each group makes its own test features
        used, columns = np.unique(columns, return_inverse=True)
        part = part.take(used)
    total = np.full(len(members), IMPOSSIBLE)

    def add(term: Floats, enroll: Features, test: Features, trials: slice) -> None:
        e, t, own = members[trials], columns[trials], term[trials]
        own += enroll[1].take(e) + test[1].take(t)
        for rows in blocks(len(e), _GATHER_ROWS):
            own[rows] += row_dots(enroll[0].take(e[rows], axis=0), test[0].take(t[rows], axis=0))

    def absorb(terms: Floats, trials: slice) -> None:
        total[trials] = log_sum_exp(np.vstack([total[trials], terms[:, trials]]))

    chunks = blocks(len(members), _PAIR_ROWS)
    for i, model in enumerate(group.models):
        for j in range(i if mirrored else 0, len(part.components)):
            terms = np.zeros((1 + (mirrored and i != j), len(members)))
            shared = mirrored and i == j
            for dims in _pieces(part, shared):
                enroll = model.enroll_features(part.components[j], dims)
                test = enroll if shared else model.test_features(part, j, dims)
                parallel_map(partial(add, terms[0], enroll, test), chunks)
                if len(terms) == 2:
                    parallel_map(partial(add, terms[1], test, enroll), chunks)
                del enroll, test  # or they would stay in memory while the next are made
            parallel_map(partial(absorb, terms), chunks)
    return total


def _pieces(part: Prepared, shared: bool) -> list[slice]:
    """The dimensions of a term to take at a time: halves for a large set, thirds for a huge one.

    Features that are `shared` by both sides take half the memory, and so one piece fewer.
    """
    size, n_values = max(part.bases.loadings.shape[1:]), part.coordinates[0].size
    count = 1 + (n_values > preparation.MANY_VALUES) + (n_values > 8 * preparation.MANY_VALUES)
    return blocks(size, math.ceil(size / max(count - shared, 1)))


def _locate(groups: list[Ints], rows: Ints) -> tuple[Ints, Ints]:
    """For each row, the group that it is in and its place there."""
    places = np.empty((2, sum(map(len, groups))), np.int32)
    for number, members in enumerate(groups):
        places[0, members], places[1, members] = number, np.arange(len(members))
    return places[0].take(rows), places[1].take(rows)
