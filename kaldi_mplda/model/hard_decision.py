"""The hard-decision mixture (2014, Eq. 9): the test SNR picks one of K independent PLDAs."""

from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.model.averaging import combining_scorer
from kaldi_mplda.model.scoring import RawScorer
from kaldi_mplda.model.sides import Preparer
from kaldi_mplda.model.utterances import Speakers, Utterances


class HardDecisionScorer:
    """Each level scores with the speaker's utterances of that level, and has its own Z-norm."""

    def __init__(self, prepare: Preparer, speakers: Speakers) -> None:
        self.speakers = speakers
        self._prepare = prepare
        system = prepare.system
        made_at = self._fill_unknown(
            system.log_gate(speakers.utterances).argmax(axis=1), speakers.utterances
        )
        self._levels: list[tuple[RawScorer, Floats, Floats]] = []
        for k, (plda, cohort) in enumerate(zip(system.levels, system.level_cohorts, strict=True)):
            # A speaker with nothing at this level uses the nearest level that it has.
            distances = np.abs(system.gate.means[made_at] - system.gate.means[k])
            chosen = distances == np.minimum.reduceat(distances, speakers.starts)[speakers.owners]
            subset = Speakers(
                speakers.utterances.take(np.flatnonzero(chosen)),
                np.bincount(speakers.owners[chosen]),
            )
            scorer = combining_scorer(replace(prepare, system=plda), subset)
            impostors = scorer.matrix(Utterances(cohort))
            spread = impostors.std(axis=1)
            self._levels.append((scorer, impostors.mean(axis=1), np.where(spread > 0, spread, 1)))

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
        thresholds = self._prepare.system.thresholds
        assert thresholds is not None
        snr = np.zeros(len(test)) if test.snr is None else test.snr
        return self._fill_unknown(np.searchsorted(thresholds, snr), test)

    def _fill_unknown(self, levels: Ints, utterances: Utterances) -> Ints:
        """Where there is no SNR, the vector alone picks the level."""
        if len(rows := self._prepare.system.ungated(utterances)):
            exact = replace(self._prepare, top_n=None)
            levels[rows] = exact.log_weights(utterances.take(rows)).argmax(axis=1)
        return levels


def checked_thresholds(thresholds: Floats, n_components: int) -> Floats:
    if thresholds.shape != (n_components - 1,):
        raise InputError(
            f"{n_components} noise levels need {n_components - 1} SNR thresholds, "
            f"not {thresholds.size}"
        )
    if not np.isfinite(thresholds).all() or (np.diff(thresholds) < 0).any():
        raise InputError(f"SNR thresholds must be finite and rising, not {thresholds.tolist()}")
    return thresholds
