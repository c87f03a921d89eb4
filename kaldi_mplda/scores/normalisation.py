"""Adaptive symmetric score normalisation (AS-norm)."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.parallel import parallel_map


@dataclass(frozen=True, eq=False)
class ImpostorMoments:
    """For each utterance or speaker, the mean and spread of its highest cohort scores."""

    means: Floats
    spreads: Floats

    @classmethod
    def of(cls, cohort_scores: Floats, top: int, weight: float) -> "ImpostorMoments":
        """`cohort_scores` is (n, cohort size). A `weight` below 1 goes only part of the way: it
        multiplies the mean and is the power of the spread."""

        def moments(rows: slice) -> Floats:
            scores = np.array(cohort_scores[rows], order="C")
            scores.partition(-min(top, scores.shape[1]), axis=1)
            return np.array([scores[:, -top:].mean(axis=1), scores[:, -top:].std(axis=1)])

        means, spreads = np.hstack(parallel_map(moments, blocks(len(cohort_scores), 64)))
        spreads = np.where(spreads > 1e-6 * (1 + np.abs(means)), spreads, 1)
        return cls(weight * means, spreads**weight)

    @classmethod
    def join(cls, parts: list["ImpostorMoments"]) -> "ImpostorMoments":
        return cls(np.hstack([p.means for p in parts]), np.hstack([p.spreads for p in parts]))

    def take(self, rows: Ints | tuple[slice, None]) -> "ImpostorMoments":
        return ImpostorMoments(self.means[rows], self.spreads[rows])


def normalise(scores: Floats, enroll: ImpostorMoments, test: ImpostorMoments) -> Floats:
    """The mean of the score's two standardisations. The moments broadcast against `scores`."""
    return ((scores - enroll.means) / enroll.spreads + (scores - test.means) / test.spreads) / 2
