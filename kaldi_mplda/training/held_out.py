"""Judge settings on training speakers that the fit has not seen."""

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_means
from kaldi_mplda.inference.kernels import MixtureScorer
from kaldi_mplda.inference.preparation import Preparer
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.local_steps import cluster_speakers
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.fitting import fit_backend
from kaldi_mplda.training.training_set import Corpus, TrainingSet
from kaldi_mplda.utterances import Speakers

MIN_SPEAKERS = 8
_FOLD_SPEAKERS = 125
_TEST_UTTERANCES = 12


class Fold:
    """Some held-out speakers with their trials, and a training set of the rest.

    As in real evaluations, impostors resemble the target: they come from its cluster of speakers.
    Copies of one recording never meet.
    """

    def __init__(self, corpus: Corpus, held: Ints, gate: Gate, gamma: Floats) -> None:
        is_held = np.isin(corpus.speakers, held)
        kept = np.flatnonzero(~is_held)
        self._data, self._gate = TrainingSet(corpus.take(kept), gamma[kept]), gate
        test = corpus.take(np.flatnonzero(is_held))
        test = test.take(test.sample_rows(len(held), _TEST_UTTERANCES))
        self._test, speakers, recordings = test.utterances, test.speakers, test.recordings
        means = group_means(self._test.vectors, speakers)
        clusters = cluster_speakers(means - means.mean(axis=0), min(len(held) // 20, 6) or 1)[
            speakers
        ]
        self._trials = (clusters[:, None] == clusters) & (recordings[:, None] != recordings)
        enrolled, tested = (speakers[side] for side in np.nonzero(self._trials))
        self._enrolled, self._is_target = enrolled, enrolled == tested
        # Each speaker's targets weigh as much as any other's, and so do its impostors.
        cells = 2 * enrolled + self._is_target
        self._weights = 1 / np.bincount(cells)[cells]

    @property
    def usable(self) -> bool:
        return bool(self._is_target.any() and not self._is_target.all())

    def errors(self, settings: TrainingSettings) -> Floats:
        """Each speaker's share of errors at the equal-error threshold, counted with a soft step."""
        scorer = MixtureScorer(
            Preparer(fit_backend(self._data, self._gate, settings)), Speakers.of(self._test)
        )
        scores, target, weights = (
            scorer.matrix(self._test)[self._trials],
            self._is_target,
            self._weights,
        )
        shares = weights / np.where(target, weights[target].sum(), weights[~target].sum())
        order = np.argsort(scores)
        crossing = np.searchsorted(np.cumsum(shares[order]), 1 - 1e-9)  # P_miss + 1 - P_fa = 1
        threshold = scores[order[crossing : crossing + 2]].mean()
        signs = np.where(target, 1, -1)
        width = abs((signs * shares) @ scores) / 10 + 1e-30
        wrong = (1 - np.tanh(signs * (scores - threshold) / width)) / 2
        return np.bincount(self._enrolled, weights * wrong) / 2


def make_folds(data: TrainingSet, gate: Gate) -> list[Fold]:
    """Up to four folds of a bounded sample of the data; none if it has too few speakers."""
    rows = data.corpus.sample_rows()
    corpus, gamma = data.corpus.take(rows), data.gamma[rows]
    first_copies = np.unique(corpus.recordings, return_index=True)[1]
    testable = np.flatnonzero(np.bincount(corpus.speakers[first_copies]) > 1)
    if len(testable) < MIN_SPEAKERS:
        return []
    shuffled = testable[np.random.default_rng(0).permutation(len(testable))]
    parts = np.array_split(shuffled, max(4, len(testable) // _FOLD_SPEAKERS))
    folds = [Fold(corpus, held, gate, gamma) for held in parts[: 4 if len(parts) < 12 else 2]]
    return [fold for fold in folds if fold.usable]
