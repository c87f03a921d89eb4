"""The papers' way with several enrolment utterances: the mean of their scores."""

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, run_starts
from kaldi_mplda.model.scoring import MixtureScorer, RawScorer
from kaldi_mplda.model.sides import Preparer
from kaldi_mplda.model.utterances import Speakers, Utterances

_BLOCK_SCORES = 1 << 23


class AveragingScorer:
    def __init__(self, prepare: Preparer, speakers: Speakers) -> None:
        self.speakers = speakers
        self._each = MixtureScorer(prepare, Speakers.of(speakers.utterances))
        evidence = speakers.evidence()
        self._shares = evidence / speakers.sum(evidence)[speakers.owners]

    def matrix(self, test: Utterances) -> Floats:
        scores = np.empty((len(self.speakers), len(test)))
        for columns in blocks(len(test), max(1024, _BLOCK_SCORES // len(self._shares))):
            each = self._each.matrix(test.take(columns))
            each *= self._shares[:, None]
            scores[:, columns] = self.speakers.sum(each)
        return scores

    def pairs(self, test: Utterances, enroll_rows: Ints, test_rows: Ints) -> Floats:
        scores = np.empty(len(enroll_rows))
        step = max(1, _BLOCK_SCORES * len(self.speakers) // len(self._shares))
        for trials in blocks(len(scores), step):
            rows = self.speakers.rows_of(enroll_rows[trials])
            sizes = self.speakers.sizes[enroll_rows[trials]]
            each = self._each.pairs(test, rows, np.repeat(test_rows[trials], sizes))
            scores[trials] = np.add.reduceat(each * self._shares[rows], run_starts(sizes))
        return scores


def combining_scorer(prepare: Preparer, speakers: Speakers) -> RawScorer:
    """Average or pool, as the model says."""
    average = prepare.system.pooling == "average" and not speakers.one_each
    return (AveragingScorer if average else MixtureScorer)(prepare, speakers)
