"""Adaptive symmetric score normalisation (AS-norm)."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from kaldi_mplda.arrays import Floats, blocks, sample_rows, shuffle_keys
from kaldi_mplda.inference.kernels import RawScorer
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.utterances import Speakers, Utterances

_BLOCK = 2048


class Cohort:
    """Impostors, and the moments (2, n) of others' highest scores against them: mean and spread.

    A `weight` below 1 goes only part of the way: it multiplies the mean, and is the power of the
    spread. `enrol` makes the scorer of some speakers.
    """

    def __init__(
        self, impostors: Utterances, top: int, weight: float, enrol: Callable[[Speakers], RawScorer]
    ) -> None:
        self.impostors, self.top, self.weight = impostors, min(top, len(impostors)), weight
        self._enrol = enrol

    def enroll_moments(self, enrolled: RawScorer) -> Floats:
        few = len(enrolled.speakers) <= _BLOCK
        parts = [enrolled] if few else map(self._enrol, enrolled.speakers.split(_BLOCK))
        return self._moments(part.matrix(self.impostors) for part in parts)

    def test_moments(self, test: Utterances) -> Floats:
        parts = map(test.take, blocks(len(test), _BLOCK))
        return self._moments(self._enrolled.matrix(part).T for part in parts)

    @cached_property
    def _enrolled(self) -> RawScorer:
        return self._enrol(Speakers.of(self.impostors))

    def _moments(self, matrices: Iterable[Floats]) -> Floats:
        def moments(rows: Floats) -> Floats:
            scores = np.array(rows, order="C")
            scores.partition(-self.top, axis=1)
            return np.array(
                [scores[:, -self.top :].mean(axis=1), scores[:, -self.top :].std(axis=1)]
            )

        parts = (parallel_map(moments, [m[rows] for rows in blocks(len(m), 64)]) for m in matrices)
        means, spreads = np.hstack([part for some in parts for part in some])
        spreads = np.where(spreads > 1e-6 * (1 + np.abs(means)), spreads, 1)
        return np.array([self.weight * means, spreads**self.weight])


def sample_cohort(whole: Utterances, size: int, by_row: bool) -> Utterances:
    """A copy of at most `size` utterances, which is the same however they were ordered.

    Calibrations of format version 1 are bound to a sample that is taken `by_row`.
    """
    rows = (
        sample_rows(len(whole), size) if by_row else np.argsort(shuffle_keys(whole.vectors))[:size]
    )
    return replace(whole.take(rows).copy(), counts=None)


def normalise(scores: Floats, enroll: Floats, test: Floats) -> Floats:
    """The mean of the score's two standardisations. The moments broadcast against `scores`."""
    return ((scores - enroll[0]) / enroll[1] + (scores - test[0]) / test[1]) / 2
