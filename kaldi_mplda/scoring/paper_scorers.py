"""The papers' two other ways to score, both built on the mixture's own."""

from dataclasses import replace
from functools import partial

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows, run_starts
from kaldi_mplda.scoring.kernels import MixtureScorer, RawScorer
from kaldi_mplda.scoring.normalisation import in_blocks
from kaldi_mplda.scoring.preparation import Preparer
from kaldi_mplda.utterances import Speakers, Utterances

_BLOCK_SCORES = 1 << 23


class AveragingScorer:
    """A speaker's score is the mean of its utterances' scores."""

    def __init__(self, prepare: Preparer, speakers: Speakers) -> None:
        self.speakers = speakers
        self._each = MixtureScorer(prepare, Speakers.of(speakers.utterances))
        weights = speakers.copy_weights()
        self._shares = weights / speakers.sum(weights)[speakers.owners]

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
    average = prepare.backend.pooling == "average" and not speakers.one_each
    return (AveragingScorer if average else MixtureScorer)(prepare, speakers)


class HardDecisionScorer:
    """2014, Eq. 9: the test SNR picks one of K independent PLDAs.

    Each scores with the speaker's utterances of its own noise level, and has its own Z-norm.
    """

    def __init__(self, prepare: Preparer, speakers: Speakers) -> None:
        self.speakers = speakers
        self._prepare = prepare
        backend = prepare.backend
        made_at = self._fill_unknown(
            backend.log_gate(speakers.utterances).argmax(axis=1), speakers.utterances
        )
        self._levels: list[tuple[RawScorer, Floats, Floats]] = []
        for k, (plda, cohort) in enumerate(zip(backend.levels, backend.level_cohorts, strict=True)):
            # A speaker with nothing at this level uses the nearest level that it has.
            distances = np.abs(backend.gate.means[made_at] - backend.gate.means[k])
            chosen = distances == np.minimum.reduceat(distances, speakers.starts)[speakers.owners]
            subset = Speakers(
                speakers.utterances.take(np.flatnonzero(chosen)),
                np.bincount(speakers.owners[chosen]),
            )
            enrol = partial(combining_scorer, replace(prepare, backend=plda))
            scorer = enrol(subset)
            matrices = in_blocks(scorer, enrol, Utterances(cohort))
            mean, spread = np.hstack([[m.mean(axis=1), m.std(axis=1)] for m in matrices])
            self._levels.append((scorer, mean, np.where(spread > 0, spread, 1)))

    def matrix(self, test: Utterances) -> Floats:
        scores = np.empty((len(self.speakers), len(test)))
        for level, columns in group_rows(self._test_levels(test)):
            scorer, mean, spread = self._levels[level]
            raw = scorer.matrix(test.take(columns))
            scores[:, columns] = (raw - mean[:, None]) / spread[:, None]
        return scores

    def pairs(self, test: Utterances, enroll_rows: Ints, test_rows: Ints) -> Floats:
        scores = np.empty(len(enroll_rows))
        for level, trials in group_rows(self._test_levels(test)[test_rows]):
            scorer, mean, spread = self._levels[level]
            rows = enroll_rows[trials]
            raw = scorer.pairs(test, rows, test_rows[trials])
            scores[trials] = (raw - mean[rows]) / spread[rows]
        return scores

    def _test_levels(self, test: Utterances) -> Ints:
        thresholds = self._prepare.backend.thresholds
        assert thresholds is not None
        snr = np.zeros(len(test)) if test.snr is None else test.snr
        return self._fill_unknown(np.searchsorted(thresholds, snr), test)

    def _fill_unknown(self, levels: Ints, utterances: Utterances) -> Ints:
        """Where there is no SNR, the vector alone picks the level."""
        if len(rows := self._prepare.backend.ungated(utterances)):
            exact = replace(self._prepare, top_n=None)
            levels[rows] = exact.log_weights(utterances.take(rows)).argmax(axis=1)
        return levels
