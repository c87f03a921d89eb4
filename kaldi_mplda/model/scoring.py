"""The scoring core: score = log Σ_terms exp(enrolment features · test features + biases)."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.model.hypotheses import Group, OneVector, enrollment_groups
from kaldi_mplda.model.linalg import log_sum_exp, row_dots
from kaldi_mplda.model.sides import IMPOSSIBLE, Features, Preparer, Side
from kaldi_mplda.model.utterances import Speakers, Utterances
from kaldi_mplda.parallel import parallel_map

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
            sides = self._prepare(test.take(columns))
            order = np.argsort(np.concatenate([side.rows for side in sides]))
            for group, own in zip(self._groups, features, strict=True):
                parts = [_block(group, own, side) for side in sides]
                block = parts[0] if len(sides) == 1 else np.hstack(parts).take(order, axis=1)
                if len(self._groups) == 1:
                    scores[:, columns] = block
                else:
                    scores[group.rows, columns] = block.astype(float, copy=False)

        parallel_map(fill, blocks(len(test), width))
        return scores

    def pairs(self, test: Utterances, enroll_rows: Ints, test_rows: Ints) -> Floats:
        if test is self.speakers.utterances and self.speakers.one_each and test.counts is None:
            sides = [
                first.side for g in self._groups if isinstance(first := g.hypotheses[0], OneVector)
            ]
        else:
            sides = self._prepare(test)
        self._decompose()
        groups, members = _locate([group.rows for group in self._groups], enroll_rows)
        parts, columns = _locate([side.rows for side in sides], test_rows)
        scores = np.empty(len(enroll_rows))
        for label, trials in group_rows(groups * len(sides) + parts):
            group, side = self._groups[label // len(sides)], sides[label % len(sides)]
            # In rough order one side is read from the cache, and 16-bit keys sort in linear time.
            places = (members[trials] // (1 + len(group.rows) // 65536)).astype(np.uint16)
            trials = trials[np.argsort(places, kind="stable")]
            scores[trials] = _listed(group, side, members[trials], columns[trials])
        return scores

    def _decompose(self) -> None:
        bases = self._prepare.system.bases
        own = {h.component for g in self._groups for h in g.hypotheses if isinstance(h, OneVector)}
        bases.prepare({(s, t) for s in own for t in range(len(bases.means))})

    @cached_property
    def _enroll_features(self) -> list[list[list[Floats]]]:
        """For each group, hypothesis and test component: the rows [vector, bias, 1]."""
        self._decompose()
        components = range(len(self._prepare.system.mixture))
        terms = [(h, t) for group in self._groups for h in group.hypotheses for t in components]
        made = iter(parallel_map(lambda term: _joined(term[0].enroll_features(term[1]), 0), terms))
        return [[[next(made) for _ in components] for _ in g.hypotheses] for g in self._groups]


def _joined(features: Features, slot: int) -> Floats:
    """Append a bias and a 1, in the order that makes one product add both sides' biases."""
    vectors, biases = features
    joined = np.empty((len(vectors), vectors.shape[1] + 2), vectors.dtype)
    joined[:, :-2], joined[:, slot - 2], joined[:, -1 - slot] = vectors, biases, 1
    return joined


def _block(group: Group, features: list[list[Floats]], side: Side) -> Floats:
    """All members of a group against all of a side."""
    terms = [
        (own[t], _joined(hypothesis.test_features(side, j), 1).T)
        for hypothesis, own in zip(group.hypotheses, features, strict=True)
        for j, t in enumerate(side.components)
    ]
    if len(terms) == 1:
        return terms[0][0] @ terms[0][1]
    scores = np.empty((len(group.rows), len(side.rows)), np.result_type(*terms[0]))
    height = min(len(scores), max(32, _TILE_SCORES // (len(terms) * len(side.rows))))
    space = np.empty((len(terms), height, len(side.rows)), scores.dtype)
    for rows in blocks(len(scores), height):
        tile = space[:, : rows.stop - rows.start]
        for term, (enroll, test) in zip(tile, terms, strict=True):
            np.matmul(enroll[rows], test, out=term)
        scores[rows] = log_sum_exp(tile)
    return scores


def _listed(group: Group, side: Side, members: Ints, columns: Ints) -> Floats:
    """Some members against some of a side, a term at a time so that only one term is in memory."""
    total = np.full(len(members), IMPOSSIBLE)

    def add(enroll: Features, test: Features, trials: slice) -> None:
        e, t = members[trials], columns[trials]
        term = (enroll[1][e] + test[1][t]).astype(float)
        for part in blocks(len(e), _GATHER_ROWS):
            term[part] += row_dots(enroll[0].take(e[part], axis=0), test[0].take(t[part], axis=0))
        total[trials] = log_sum_exp(np.array([total[trials], term]))

    for halves in _terms(group, side):
        parallel_map(partial(add, *halves), blocks(len(members), _PAIR_ROWS))
        del halves  # or two terms would be in memory while the next is made
    return total


def _terms(group: Group, side: Side) -> Iterator[tuple[Features, Features]]:
    for i, hypothesis in enumerate(group.hypotheses):
        # With the same utterances on both sides, the term (t, s) is (s, t) with its halves swapped.
        mirrored = isinstance(hypothesis, OneVector) and hypothesis.side is side
        for j in range(i if mirrored else 0, len(side.components)):
            enroll = hypothesis.enroll_features(side.components[j])
            test = enroll if mirrored and i == j else hypothesis.test_features(side, j)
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
