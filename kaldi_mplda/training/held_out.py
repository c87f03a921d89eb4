"""Hold training speakers out, and score the trials among them."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_means, group_rows, sample_rows, thinned
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.local_steps import cluster_speakers
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.scorer import kernel_of, raw_scorer
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import Trainer
from kaldi_mplda.utterances import Speakers

MIN_SPEAKERS = 8  # Each of two folds then has a few impostors.
HELD_OUT_SPEAKERS, _HELD_OUT_VECTORS = 125, 1500  # More would cost time and tell little more.
_IMPOSTOR_CLUSTERS = 4  # A cluster is about as alike as speakers of one sex in one corpus.
_SMALLEST_CLUSTER = 3  # Every speaker then has at least two impostors.
# Errors are counted with a smooth step, which makes small differences between settings less noisy.
# The gap between the mean target and impostor scores is this many times the step's width.
_STEP_SHARPNESS = 10
# From this many speakers on, some can be spared to calibrate the final model itself.
_AMPLE_SPEAKERS = 20 * HELD_OUT_SPEAKERS


class HeldOut:
    """Some speakers, and the trials among their utterances.

    As in real evaluations, impostors resemble the target: they come from its cluster of speakers.
    No trial joins two copies of one recording.

    Attributes:
        clusters: the rows of each cluster of speakers.
        enrolled, tested: the two rows of each trial. A pair of utterances is listed only once.
    """

    def __init__(self, corpus: Corpus) -> None:
        size = min(corpus.n_speakers, HELD_OUT_SPEAKERS)
        self.corpus = corpus = corpus.take(corpus.sample_rows(size, _HELD_OUT_VECTORS // size))
        means = group_means(corpus.utterances.vectors, corpus.speakers)
        labels = cluster_speakers(means, _IMPOSTOR_CLUSTERS, _SMALLEST_CLUSTER)
        self.clusters = [rows for _, rows in group_rows(labels[corpus.speakers])]
        recordings = (corpus.recordings[rows] for rows in self.clusters)
        self._pairs = [np.nonzero(np.triu(own[:, None] != own)) for own in recordings]
        pairs = zip(self.clusters, self._pairs, strict=True)
        self.enrolled, self.tested = np.hstack([rows[np.array(at)] for rows, at in pairs])
        self.is_target = corpus.speakers[self.enrolled] == corpus.speakers[self.tested]

    @property
    def usable(self) -> bool:
        return bool(self.is_target.any() and not self.is_target.all())

    def scores(self, backend: MixtureBackend) -> Floats:
        """The raw score of each trial."""
        kernel, scores = kernel_of(backend), []
        for rows, trials in zip(self.clusters, self._pairs, strict=True):
            some = self.corpus.utterances.take(rows)
            scores.append(raw_scorer(kernel, Speakers.of(some)).matrix(some)[trials])
        return np.concatenate(scores, dtype=float)

    def errors(self, backend: MixtureBackend) -> Floats:
        """Each speaker's share of errors at the equal-error threshold, counted with a soft step.

        Each speaker's targets weigh as much as any other's, and so do its impostors.
        """
        scores, target = self.scores(backend), self.is_target
        targets, impostors = (np.sort(thinned(scores[own], 20_000)) for own in (target, ~target))
        misses = np.arange(len(targets)) / len(targets)
        rejected = np.searchsorted(impostors, targets) / len(impostors)
        threshold = np.interp(1, misses + rejected, targets)
        width = abs(targets.mean() - impostors.mean()) / _STEP_SHARPNESS + 1e-30
        wrong = (1 - np.tanh(np.where(target, 1, -1) * (scores - threshold) / width)) / 2
        cells = [2 * self.corpus.speakers[rows] + target for rows in (self.enrolled, self.tested)]
        size = 2 * self.corpus.n_speakers
        sums, counts = (sum(np.bincount(c, w, size) for c in cells) for w in (wrong, None))
        return np.reshape(sums / np.maximum(counts, 1), (-1, 2)).mean(axis=1)


@dataclass(frozen=True, eq=False)
class Fold:
    """Some `held` speakers, and a `trainer` of the others, who are at `rows` of the corpus."""

    held: HeldOut
    rows: Ints
    trainer: Trainer


def make_folds(corpus: Corpus) -> list[Fold]:
    """Two folds of a bounded sample of the corpus; none if too few speakers have two recordings."""
    rows, sample = corpus.sample_rows(), corpus.sample
    if len(testable := np.flatnonzero(sample.recording_counts > 1)) < MIN_SPEAKERS:
        return []
    chosen = np.random.default_rng(0).permutation(testable)[: 2 * HELD_OUT_SPEAKERS]

    def fold(speakers: Ints) -> Fold:
        is_held = np.isin(sample.speakers, speakers)
        held, rest = (sample.take(np.flatnonzero(side)) for side in (is_held, ~is_held))
        return Fold(HeldOut(held), rows[~is_held], Trainer(rest))

    return [fold for fold in parallel_map(fold, np.array_split(chosen, 2)) if fold.held.usable]


def spare_speakers(corpus: Corpus) -> tuple[Corpus, HeldOut | None]:
    """The corpus to train on and, if speakers are ample, some who are held out to calibrate it.

    A fold of such a corpus is far smaller than the whole, so its model's scores have another scale.
    """
    if len(testable := np.flatnonzero(corpus.recording_counts > 1)) < _AMPLE_SPEAKERS:
        return corpus, None
    spared = np.isin(corpus.speakers, testable[sample_rows(len(testable), HELD_OUT_SPEAKERS)])
    rest = np.flatnonzero(~spared)
    speakers = np.unique(corpus.speakers[rest], return_inverse=True)[1]
    held = HeldOut(corpus.take(np.flatnonzero(spared)))
    return replace(corpus, utterances=corpus.utterances.view(rest), speakers=speakers), held
