"""The papers' other two ways to score: averaging a speaker's scores, and the hard decision."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows, run_starts
from kaldi_mplda.model.backend import HardDecision, MixtureBackend
from kaldi_mplda.scoring.kernel import Kernel, MixtureScorer, RawScorer
from kaldi_mplda.scoring.routing import in_blocks
from kaldi_mplda.utterances import Speakers, Utterances

_BLOCK_SCORES = 1 << 23


class AveragingScorer:
    """A speaker's score is the mean of its utterances' scores."""

    def __init__(self, kernel: Kernel, speakers: Speakers) -> None:
        self.speakers = speakers
        self._each = MixtureScorer(kernel, Speakers.of(speakers.utterances))
        weights = speakers.copy_weights()
        self._shares = weights / speakers.sum(weights)[speakers.owners]

    def matrix(self, test: Utterances) -> Floats:
        return self.speakers.sum(self._each.matrix(test) * self._shares[:, None])

    def pairs(self, test: Utterances | None, enroll_rows: Ints, test_rows: Ints) -> Floats:
        scores = np.empty(len(enroll_rows))
        step = max(1, _BLOCK_SCORES * len(self.speakers) // len(self._shares))
        for trials in blocks(len(scores), step):
            rows = self.speakers.rows_of(enroll_rows[trials])
            sizes = self.speakers.sizes[enroll_rows[trials]]
            each = self._each.pairs(test, rows, np.repeat(test_rows[trials], sizes))
            scores[trials] = np.add.reduceat(each * self._shares[rows], run_starts(sizes))
        return scores


class HardDecisionScorer:
    """2014, Eq. 9: the test SNR picks one of K independent PLDAs.

    Each scores with the speaker's utterances of its own noise level, and has its own Z-norm.
    `plda_scorer` makes the scorer of one level.
    """

    def __init__(
        self,
        kernel: Kernel,
        speakers: Speakers,
        plda_scorer: Callable[[MixtureBackend, Speakers], RawScorer],
    ) -> None:
        self.speakers = speakers
        backend = kernel.backend
        assert isinstance(backend, HardDecision)
        self._kernel, self._thresholds = kernel, backend.thresholds
        enrolled_levels = self._fill_unknown(
            backend.log_gate(speakers.utterances).argmax(axis=1), speakers.utterances
        )
        self._levels: list[tuple[RawScorer, Floats, Floats]] = []
        for k, (plda, cohort) in enumerate(zip(backend.levels, backend.level_cohorts, strict=True)):
            # A speaker with nothing at this level uses the nearest level that it has.
            distances = np.abs(backend.gate.means[enrolled_levels] - backend.gate.means[k])
            chosen = distances == np.minimum.reduceat(distances, speakers.starts)[speakers.owners]
            subset = Speakers(
                speakers.utterances.take(np.flatnonzero(chosen)),
                np.bincount(speakers.owners[chosen]),
            )
            enrol = partial(plda_scorer, plda)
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

    def pairs(self, test: Utterances | None, enroll_rows: Ints, test_rows: Ints) -> Floats:
        test, scores = test or self.speakers.utterances, np.empty(len(enroll_rows))
        for level, trials in group_rows(self._test_levels(test)[test_rows]):
            scorer, mean, spread = self._levels[level]
            rows = enroll_rows[trials]
            raw = scorer.pairs(test, rows, test_rows[trials])
            scores[trials] = (raw - mean[rows]) / spread[rows]
        return scores

    def _test_levels(self, test: Utterances) -> Ints:
        snr = np.zeros(len(test)) if test.snr is None else test.snr
        return self._fill_unknown(np.searchsorted(self._thresholds, snr), test)

    def _fill_unknown(self, levels: Ints, utterances: Utterances) -> Ints:
        """Where there is no SNR, the vector alone picks the level."""
        if len(rows := self._kernel.backend.ungated(utterances)):
            exact = replace(self._kernel, top_n=None)
            levels[rows] = exact.log_weights(utterances.take(rows)).argmax(axis=1)
        return levels
