"""Fit one system to one training set, for a recipe that leaves nothing open."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.model.em import Tying, em_step, initial_mixture, objective
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing, lda, partial_whitening, wccn
from kaldi_mplda.model.statistics import Statistics, accumulate
from kaldi_mplda.model.utterances import Utterances, evidence
from kaldi_mplda.progress import progress
from kaldi_mplda.recipe import Recipe

log = logging.getLogger(__name__)

_SINGLE_PRECISION_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Utterances, and the number of each one's speaker."""

    utterances: Utterances
    speakers: Ints

    def take(self, rows: Ints) -> "TrainingSet":
        return TrainingSet(self.utterances.take(rows), self.speakers[rows])

    @cached_property
    def evidence(self) -> Floats:
        """(n, 1): copies of a recording share one vote."""
        return evidence(self.speakers, self.utterances.originals)[:, None]

    @cached_property
    def raw(self) -> tuple[Floats, Statistics]:
        """The mean of the raw vectors, and their statistics."""
        vectors = self.utterances.vectors
        some = vectors[:: -(-len(vectors) // 1000)].astype(float)
        rough = some.mean(axis=0)
        if self._large and 1e-10 < np.abs(some - rough).max() < 1e10:
            rough = rough.astype(vectors.dtype)
        stats = accumulate(vectors, lambda x: x - rough, self.speakers, self.evidence)
        return rough + stats.means[0], stats

    @property
    def _large(self) -> bool:
        """Whether single precision would save time that anyone notices."""
        return self.utterances.vectors.size > _SINGLE_PRECISION_VALUES

    def statistics(self, chain: Preprocessing, gamma: Floats) -> Statistics:
        chain = chain.quick if self._large else chain
        return accumulate(self.utterances.vectors, chain, self.speakers, gamma * self.evidence)

    def whitening(self, recipe: Recipe) -> Preprocessing:
        """The chain up to length normalisation."""
        centre, raw = self.raw
        shrink = recipe.whitening_shrink
        return Preprocessing(centre, partial_whitening(raw, shrink) if shrink else wccn(raw))


def with_lda(
    chain: Preprocessing, stats: Statistics, recipe: Recipe
) -> tuple[Preprocessing, Statistics]:
    """Add LDA and WCCN to the chain, if the recipe has them."""
    if not recipe.lda_dim:
        return chain, stats
    matrix = lda(stats.pooled(), min(recipe.lda_dim, len(stats.counts) - 1))
    return chain.then(matrix), stats.projected(matrix)


def run_em(stats: Statistics, recipe: Recipe, *, report: bool = False) -> Mixture:
    mixture = initial_mixture(stats, recipe.n_factors or stats.means.shape[1])
    tying = Tying(recipe.tie_loadings or 0, recipe.tie_residuals or 0)
    iterations = range(recipe.n_iterations or 0)
    for iteration in progress(iterations, "EM") if report else iterations:
        mixture = em_step(stats, mixture, tying)
        if report and log.isEnabledFor(logging.DEBUG):
            value = objective(stats, mixture) / stats.counts.sum()
            log.debug("EM iteration %d: objective %.6f a vector", iteration + 1, value)
    return mixture


def stacked(parts: list[Mixture]) -> Mixture:
    """Independent PLDAs, side by side."""
    return Mixture(
        *(np.concatenate(arrays) for arrays in zip(*(vars(p).values() for p in parts), strict=True))
    )
