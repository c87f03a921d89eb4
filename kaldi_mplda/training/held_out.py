"""Hold training speakers out, and judge settings on them."""

from functools import cached_property

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, group_means, group_rows
from kaldi_mplda.inference.preparation import Preparer
from kaldi_mplda.inference.scorer import raw_scorer
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.model.local_steps import cluster_speakers
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import fit_backend
from kaldi_mplda.training.training_set import TrainingSet
from kaldi_mplda.utterances import Speakers

MIN_SPEAKERS = 8
_FOLD_SPEAKERS = 125
_FOUR_FOLD_DIMENSION = 400  # past this a fold costs so much that two have to do
_TEST_UTTERANCES = 12


class HeldOut:
    """Some speakers, and the trials among their utterances.

    As in real evaluations, impostors resemble the target: they come from its cluster of speakers.
    Copies of one recording never meet.
    """

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus = corpus.take(corpus.sample_rows(n_each=_TEST_UTTERANCES))
        means = group_means(corpus.utterances.vectors, corpus.speakers)
        self.clusters = cluster_speakers(means, min(len(means) // 20, 6))
        clusters, recordings = self.clusters[corpus.speakers], corpus.recordings
        self.trials: Bools = (clusters[:, None] == clusters) & (recordings[:, None] != recordings)
        self._enrolled, tested = (corpus.speakers[side] for side in np.nonzero(self.trials))
        self._is_target = self._enrolled == tested

    @property
    def usable(self) -> bool:
        return bool(self._is_target.any() and not self._is_target.all())

    def scores(self, backend: Backend) -> Floats:
        """The raw score of each trial, row by row of `trials`."""
        scores = np.empty(self.trials.shape, np.float32)
        for _, rows in group_rows(self.clusters[self.corpus.speakers]):
            some = self.corpus.utterances.take(rows)
            scores[np.ix_(rows, rows)] = raw_scorer(Preparer(backend), Speakers.of(some)).matrix(
                some
            )
        return scores[self.trials].astype(float)

    def errors(self, backend: Backend) -> Floats:
        """Each speaker's share of errors at the equal-error threshold, counted with a soft step."""
        target, weights, scores = self._is_target, self._weights, self.scores(backend)
        shares = weights / np.where(target, weights[target].sum(), weights[~target].sum())
        order = np.argsort(scores)
        crossing = np.searchsorted(np.cumsum(shares[order]), 1 - 1e-9)  # P_miss + 1 - P_fa = 1
        threshold = scores[order[crossing : crossing + 2]].mean()
        signs = np.where(target, 1, -1)
        width = abs((signs * shares) @ scores) / 10 + 1e-30
        wrong = (1 - np.tanh(signs * (scores - threshold) / width)) / 2
        return np.bincount(self._enrolled, weights * wrong) / 2

    @cached_property
    def _weights(self) -> Floats:
        """Each speaker's targets weigh as much as any other's, and so do its impostors."""
        cells = 2 * self._enrolled + self._is_target
        return 1 / np.bincount(cells)[cells]


class Fold:
    """Held-out speakers, and a training set of the rest."""

    def __init__(self, data: TrainingSet, rows: Ints, held: Ints) -> None:
        self.held = HeldOut(data.corpus.take(held))
        self._data = data.take(np.setdiff1d(rows, held))

    def fit(self, settings: TrainingSettings) -> Backend:
        return fit_backend(self._data, settings)


def held_out_rows(corpus: Corpus, rows: Ints) -> list[Ints]:
    """Up to four sets of speakers among these rows; none if too few have two recordings."""
    speakers = corpus.speakers[rows]
    first_copies = np.unique(corpus.recordings[rows], return_index=True)[1]
    testable = np.flatnonzero(np.bincount(speakers[first_copies]) > 1)
    dimension = corpus.utterances.vectors.shape[1]
    if len(testable) < MIN_SPEAKERS:
        return []
    shuffled = testable[np.random.default_rng(0).permutation(len(testable))]
    parts = np.array_split(shuffled, max(4, len(testable) // _FOLD_SPEAKERS))
    return [
        rows[np.isin(speakers, part)]
        for part in parts[: 4 if len(parts) < 8 and dimension <= _FOUR_FOLD_DIMENSION else 2]
    ]


def make_folds(data: TrainingSet) -> list[Fold]:
    """The folds of a bounded sample of the data."""
    rows = data.corpus.sample_rows()
    folds = [Fold(data, rows, held) for held in held_out_rows(data.corpus, rows)]
    return [fold for fold in folds if fold.held.usable]
