"""The two kernels, for all pairs and for listed ones.

score = log Σ_terms exp(enrolment features · test features + biases)
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.inference.preparation import IMPOSSIBLE, Features, Prepared, Preparer
from kaldi_mplda.inference.speaker_models import Group, OneVector, enrollment_groups
from kaldi_mplda.linalg import log_sum_exp, row_dots
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.utterances import Speakers, Utterances

_TEST_COLUMNS = 512
_TILE_SCORES = 1 << 20  # terms × rows × columns, small enough to stay in cache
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
        features = self._enroll_features
        scores = np.empty((len(self.speakers), len(test)))
        width = _TEST_COLUMNS * (1 if self._prepare.top_n is None else 2)

        def fill(columns: slice) -> None:
            parts = self._prepare(test.take(columns))
            order = np.argsort(np.concatenate([part.rows for part in parts]))
            for group, own in zip(self._groups, features, strict=True):
                pieces = [_block(group, own, part) for part in parts]
                block = pieces[0] if len(parts) == 1 else np.hstack(pieces).take(order, axis=1)
                if len(self._groups) == 1:
                    scores[:, columns] = block
                else:
                    scores[group.rows, columns] = block.astype(float, copy=False)

        parallel_map(fill, blocks(len(test), width))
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

    def _decompose(self) -> None:
        bases = self._prepare.backend.mixture.bases
        own = {h.component for g in self._groups for h in g.models if isinstance(h, OneVector)}
        bases.prepare({(s, t) for s in own for t in range(len(bases.means))})

    @cached_property
    def _enroll_features(self) -> list[list[list[Floats]]]:
        """For each group, model and test component: the rows [vector, bias, 1]."""
        self._decompose()
        components = range(len(self._prepare.backend.mixture))
        terms = [(h, t) for group in self._groups for h in group.models for t in components]
        made = iter(parallel_map(lambda term: _joined(term[0].enroll_features(term[1]), 0), terms))
        return [[[next(made) for _ in components] for _ in g.models] for g in self._groups]


def _joined(features: Features, slot: int) -> Floats:
    """Append a bias and a 1, in the order that makes one product add both sides' biases."""
    vectors, biases = features
    joined = np.empty((len(vectors), vectors.shape[1] + 2), vectors.dtype)
    joined[:, :-2], joined[:, slot - 2], joined[:, -1 - slot] = vectors, biases, 1
    return joined


def _block(group: Group, features: list[list[Floats]], part: Prepared) -> Floats:
    """All members of a group against all of some prepared tests."""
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


def _listed(group: Group, part: Prepared, members: Ints, columns: Ints) -> Floats:
    """Listed pairs of members and tests, a term at a time so that only one is in memory."""
    total = np.full(len(members), IMPOSSIBLE)

    def add(enroll: Features, test: Features, trials: slice) -> None:
        e, t = members[trials], columns[trials]
        term = (enroll[1][e] + test[1][t]).astype(float)
        for rows in blocks(len(e), _GATHER_ROWS):
            term[rows] += row_dots(enroll[0].take(e[rows], axis=0), test[0].take(t[rows], axis=0))
        total[trials] = log_sum_exp(np.array([total[trials], term]))

    for halves in _terms(group, part):
        parallel_map(partial(add, *halves), blocks(len(members), _PAIR_ROWS))
        del halves  # or two terms would be in memory while the next is made
    return total


def _terms(group: Group, part: Prepared) -> Iterator[tuple[Features, Features]]:
    for i, model in enumerate(group.models):
        # With the same utterances on both sides, the term (t, s) is (s, t) with its halves swapped.
        mirrored = isinstance(model, OneVector) and model.part is part
        for j in range(i if mirrored else 0, len(part.components)):
            enroll = model.enroll_features(part.components[j])
            test = enroll if mirrored and i == j else model.test_features(part, j)
            yield enroll, test
            if mirrored and i != j:
                yield test, enroll
            del enroll, test


def _locate(groups: list[Ints], rows: Ints) -> tuple[Ints, Ints]:
    """For each row, the group that it is in and its place there."""
    places = np.empty((2, sum(map(len, groups))), np.int32)
    for number, members in enumerate(groups):
        places[0, members], places[1, members] = number, np.arange(len(members))
    return places[0].take(rows), places[1].take(rows)
