"""Judge recipes on training speakers that the fit has not seen."""

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.model.fitting import Fitter
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.refinements import nearest, spherical_k_means
from kaldi_mplda.model.scoring import MixtureScorer
from kaldi_mplda.model.sides import Preparer
from kaldi_mplda.model.training_set import TrainingSet
from kaldi_mplda.model.utterances import Speakers
from kaldi_mplda.recipe import Recipe

MIN_SPEAKERS = 8
_FOLD_SPEAKERS = 125
_TEST_UTTERANCES = 12


class Fold:
    """Some held-out speakers with their trials, and a fitter for the rest.

    As in real evaluations, impostors resemble the target: they come from its cluster of speakers.
    Copies of one recording never meet.
    """

    def __init__(self, data: TrainingSet, held: Ints, gate: Gate, gamma: Floats) -> None:
        is_held = np.isin(data.speakers, held)
        kept = np.flatnonzero(~is_held)
        self._fitter = Fitter(data.take(kept), gate, gamma[kept], final=False)
        rows = np.flatnonzero(is_held)
        rows = rows[data.take(rows).sample(len(held), _TEST_UTTERANCES)]
        self._test, recordings = data.utterances.take(rows), data.recordings[rows]
        speakers = np.unique(data.speakers[rows], return_inverse=True)[1]
        clusters = _clusters(self._test.vectors, speakers)[speakers]
        self._trials = (clusters[:, None] == clusters) & (recordings[:, None] != recordings)
        enrolled, tested = (speakers[side] for side in np.nonzero(self._trials))
        self._enrolled, self._is_target = enrolled, enrolled == tested
        # Each speaker's targets weigh as much as any other's, and so do its impostors.
        cells = 2 * enrolled + self._is_target
        self._weights = 1 / np.bincount(cells)[cells]

    @property
    def usable(self) -> bool:
        return bool(self._is_target.any() and not self._is_target.all())

    def errors(self, recipe: Recipe) -> Floats:
        """Each speaker's share of errors at the equal-error threshold, counted with a soft step."""
        scorer = MixtureScorer(Preparer(self._fitter.system(recipe)), Speakers.of(self._test))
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


def make_folds(data: TrainingSet, gate: Gate, gamma: Floats) -> list[Fold]:
    """Up to four folds of a bounded sample of the data; none if it has too few speakers."""
    rows = data.bounded_sample()
    data, gamma = data.take(rows), gamma[rows]
    first_copies = np.unique(data.recordings, return_index=True)[1]
    testable = np.flatnonzero(np.bincount(data.speakers[first_copies]) > 1)
    if len(testable) < MIN_SPEAKERS:
        return []
    shuffled = testable[np.random.default_rng(0).permutation(len(testable))]
    parts = np.array_split(shuffled, max(4, len(testable) // _FOLD_SPEAKERS))
    folds = [Fold(data, held, gate, gamma) for held in parts[: 4 if len(parts) < 12 else 2]]
    return [fold for fold in folds if fold.usable]


def _clusters(vectors: Floats, speakers: Ints) -> Ints:
    """Group the speakers by their mean vectors, about twenty to a group."""
    means = np.array([vectors[rows].mean(axis=0, dtype=float) for _, rows in group_rows(speakers)])
    means -= means.mean(axis=0)
    size = int(np.clip(len(means) // 20, 1, 6))
    return nearest(means, spherical_k_means(means, np.ones(len(means)), size)[0])
