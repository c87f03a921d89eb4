"""Hold training speakers out, and judge settings on them."""

from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import (
    Bools,
    Floats,
    Ints,
    RowView,
    group_means,
    group_rows,
    sample_rows,
    thinned,
)
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.local_steps import cluster_speakers
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scoring.scorer import kernel_of, raw_scorer
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import fit_backend
from kaldi_mplda.training.training_set import TrainingSet
from kaldi_mplda.utterances import Speakers

MIN_SPEAKERS = 8
_NARROWEST = 256
_FOLD_SPEAKERS = 125
_COSTLY_DIMENSION = 400
_TEST_UTTERANCES = 12
# From this many speakers on, a few can be spared to calibrate the final model itself.
_AMPLE_SPEAKERS, _SPARED_SHARE, _MOST_SPARED = 2500, 0.05, 200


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

    def scores(self, backend: MixtureBackend) -> Floats:
        """The raw score of each trial, row by row of `trials`."""
        scores = np.empty(self.trials.shape, np.float32)
        for _, rows in group_rows(self.clusters[self.corpus.speakers]):
            some = self.corpus.utterances.take(rows)
            scores[np.ix_(rows, rows)] = raw_scorer(kernel_of(backend), Speakers.of(some)).matrix(
                some
            )
        return scores[self.trials].astype(float)

    def errors(self, backend: MixtureBackend) -> Floats:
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

    def __init__(self, data: TrainingSet, held: Ints) -> None:
        self.held = HeldOut(data.corpus.take(held))
        self.data = data.take(np.delete(np.arange(len(data.gamma)), held))

    def fit(self, settings: TrainingSettings) -> MixtureBackend:
        return fit_backend(self.data, settings)


def make_folds(data: TrainingSet, narrow: bool = False) -> list[Fold]:
    """The folds of a bounded sample of the data.

    How far to shrink depends on the speakers that there are to a dimension. So if the folds may be
    `narrow`, a sample of the speakers keeps a like share of the coordinates, which is quicker too.
    """
    sample, dimension = (
        data.take(data.corpus.sample_rows()),
        data.corpus.utterances.vectors.shape[1],
    )
    width = max(_NARROWEST, dimension * sample.corpus.n_speakers // data.corpus.n_speakers)
    sample = _narrowed(sample, width) if narrow and width < dimension else sample
    folds = parallel_map(lambda held: Fold(sample, held), held_out_rows(sample.corpus))
    return [fold for fold in folds if fold.held.usable]


def _narrowed(data: TrainingSet, width: int) -> TrainingSet:
    """Keep some coordinates, evenly from the most varying to the least.

    Unlike a PCA, that keeps the spread of variances, on which shrinkage acts, and the signs.
    """
    vectors = np.asarray(data.corpus.utterances.vectors)
    order = np.argsort(-thinned(vectors, 2000).var(axis=0, dtype=float), kind="stable")
    columns = np.sort(order[np.arange(width) * len(order) // width])
    narrow = replace(data.corpus.utterances, vectors=vectors.take(columns, axis=1))
    return replace(data, corpus=Corpus(narrow, data.corpus.speakers))


def held_out_rows(corpus: Corpus) -> list[Ints]:
    """The rows of up to four sets of speakers; none if too few have two recordings."""
    if len(testable := _testable(corpus)) < MIN_SPEAKERS:
        return []
    shuffled = testable[np.random.default_rng(0).permutation(len(testable))]
    parts = np.array_split(shuffled, max(4, len(testable) // _FOLD_SPEAKERS))
    cheap = len(parts) < 8 and not is_costly(corpus)
    return [np.flatnonzero(np.isin(corpus.speakers, part)) for part in parts[: 4 if cheap else 2]]


def is_costly(corpus: Corpus) -> bool:
    """Whether a fit takes so long that two folds have to do."""
    return bool(corpus.utterances.vectors.shape[1] > _COSTLY_DIMENSION)


def spare_speakers(corpus: Corpus) -> tuple[Corpus, HeldOut | None]:
    """The corpus to train on, and from an ample corpus some speakers who are not in it.

    A fold of such a corpus is so much smaller that its scores have another scale.
    """
    if len(testable := _testable(corpus)) < _AMPLE_SPEAKERS:
        return corpus, None
    count = min(int(_SPARED_SHARE * len(testable)), _MOST_SPARED)
    spared = np.isin(corpus.speakers, testable[sample_rows(len(testable), count)])
    if not (held := HeldOut(corpus.take(np.flatnonzero(spared)))).usable:
        return corpus, None
    view: Any = RowView(corpus.utterances.vectors, np.arange(len(spared)))
    uncopied = Corpus(replace(corpus.utterances, vectors=view), corpus.speakers)
    return uncopied.take(np.flatnonzero(~spared)), held


def _testable(corpus: Corpus) -> Ints:
    """The speakers who have two recordings."""
    owners = np.empty(corpus.recordings.max() + 1, np.intp)
    owners[corpus.recordings] = corpus.speakers
    return np.flatnonzero(np.bincount(owners) > 1)
