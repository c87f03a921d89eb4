"""Fit a system to a training set, for a recipe that leaves nothing open."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, sample_rows
from kaldi_mplda.errors import warn
from kaldi_mplda.model.checks import training_ranges
from kaldi_mplda.model.em import Tying, em_step, initial_mixture, objective
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.local_whitening import LocalWhitening
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing, lda, partial_whitening, wccn
from kaldi_mplda.model.refinements import Crowding, LocalCentring, Warp, signed_power
from kaldi_mplda.model.shrinkage import shrink, shrunk_mean
from kaldi_mplda.model.statistics import Statistics
from kaldi_mplda.model.system import System
from kaldi_mplda.model.training_set import TrainingSet
from kaldi_mplda.progress import progress
from kaldi_mplda.recipe import Recipe

log = logging.getLogger(__name__)
Value = TypeVar("Value")

_LEVEL_COHORT = 2000
_LANDMARKS = 512
# The settings that each stage depends on, so that a search can share stages between recipes.
_WHITENING = ("power", "mean_shrink", "whitening_shrink", "noise_whitening")
_CHAIN = (*_WHITENING, "local_centring", "lda_dim")
_PLDA = (*_CHAIN, "n_factors", "n_iterations")
_MIXTURE = (*_PLDA, "tie_loadings", "tie_residuals")


class Fitter:
    """Fits systems to one training set, whose utterances have the weights `gamma` (n, K).

    A recipe with one component ignores `gate` and `gamma`. The `final` fit shows its progress,
    and is the only one that its fitter is asked for.
    """

    def __init__(self, data: TrainingSet, gate: Gate, gamma: Floats, *, final: bool) -> None:
        self._data, self._gate, self._gamma, self._final = data, gate, gamma, final
        self._stages: dict[tuple[Any, ...], Any] = {}

    def system(self, recipe: Recipe) -> System:
        single = recipe.n_components == 1
        gate = Gate.flat(np.ones(1)) if single else self._gate
        chain = self._chain(recipe)
        thresholds, cohorts = None, []
        if recipe.alignment == "hard" and not single:
            levels = [self._gamma.argmax(axis=1) == k for k in range(len(gate.weights))]
            mixture = Mixture.side_by_side([self._level(recipe, level) for level in levels])
            thresholds = np.array(recipe.snr_thresholds or gate.boundaries(), float)
            cohorts = [self._level_cohort(level) for level in levels]
        else:
            mixture = self._mixture(recipe, single)
        if recipe.local_whitening:
            chain = replace(chain, bend=self._bend(replace(recipe, lda_dim=0)))
        if recipe.crowding:
            chain = replace(chain, crowding=self._crowding(recipe))
        alignment = "snr" if single else recipe.alignment or "snr"
        ranges = training_ranges(chain, self._data.utterances)
        pooling, options = recipe.pooling or "posterior", recipe.as_options()
        return System(
            chain, mixture, gate, alignment, pooling, ranges, thresholds, tuple(cohorts), options
        )

    def statistics(self, recipe: Recipe, single: bool) -> Statistics:
        """The statistics that EM sees, which are before local whitening and the crowding scale."""

        def gather() -> Statistics:
            if single and self._final and recipe.n_components != 1:
                return self.statistics(recipe, False).pooled()
            return self._data.statistics(self._chain(recipe), 1 if single else self._gamma)

        return self._stage(("statistics", single), recipe, _CHAIN, gather)

    def _stage(
        self, name: object, recipe: Recipe, depends: tuple[str, ...], make: Callable[[], Value]
    ) -> Value:
        key = (name, *(getattr(recipe, setting) for setting in depends))
        if key not in self._stages:
            self._stages[key] = make()
        return self._stages[key]

    def _chain(self, recipe: Recipe) -> Preprocessing:
        def make() -> Preprocessing:
            data = self._data
            chain = self._stage("whitening", recipe, _WHITENING, lambda: whitening(data, recipe))
            if recipe.local_centring:
                rows = data.sample(1000, 20)
                weights = 1 / np.bincount(data.speakers[rows])[data.speakers[rows]]
                y = chain(data.utterances.vectors[rows])
                chain = replace(chain, local=LocalCentring.fit(y, weights, recipe.local_centring))
            if recipe.lda_dim:
                stats = data.statistics(chain)
                chain = chain.then(lda(stats, min(recipe.lda_dim, len(stats.counts) - 1)))
            return chain

        return self._stage("chain", recipe, _CHAIN, make)

    def _trained(self, recipe: Recipe, single: bool) -> Mixture:
        stats, depends = self.statistics(recipe, single), _PLDA if single else _MIXTURE
        return self._stage(("em", single), recipe, depends, lambda: self._run_em(stats, recipe))

    def _mixture(self, recipe: Recipe, single: bool) -> Mixture:
        return self._shrunk(self._trained(recipe, single), self.statistics(recipe, single), recipe)

    def _shrunk(self, mixture: Mixture, stats: Statistics, recipe: Recipe) -> Mixture:
        def noise() -> Floats:
            if self._data.has_copies:
                return self._data.noise(self._chain(recipe))
            return self.statistics(recipe, True).covariances[0]

        boost = recipe.noise_boost
        extra = boost * self._stage("noise", recipe, _CHAIN, noise) if boost else 0
        return shrink(mixture, stats, extra, recipe)

    def _run_em(self, stats: Statistics, recipe: Recipe) -> Mixture:
        mixture = initial_mixture(stats, recipe.n_factors or stats.means.shape[1])
        tying = Tying(recipe.tie_loadings or 0, recipe.tie_residuals or 0)
        iterations = range(recipe.n_iterations or 0)
        for iteration in progress(iterations, "EM") if self._final else iterations:
            mixture = em_step(stats, mixture, tying)
            if self._final and log.isEnabledFor(logging.DEBUG):
                value = objective(stats, mixture) / stats.counts.sum()
                log.debug("EM iteration %d: objective %.6f a vector", iteration + 1, value)
        return mixture

    def _bend(self, recipe: Recipe) -> LocalWhitening | None:
        def fit() -> LocalWhitening | None:
            some = self._data.take(self._data.bounded_sample())
            y = self._chain(recipe)(some.utterances.vectors)
            plda = self._trained(recipe, True)
            return LocalWhitening.fit(y, some.speakers, plda, recipe.local_whitening or 0)

        return self._stage("bend", recipe, (*_PLDA, "local_whitening"), fit)

    def _crowding(self, recipe: Recipe) -> Crowding:
        chain, rows = self._chain(recipe), self._data.sample(_LANDMARKS, 20)
        y = replace(chain, second=None)(self._data.utterances.vectors[rows])
        matrix = np.eye(y.shape[1]) if chain.second is None else chain.second
        settings = recipe.crowding or 0, recipe.crowding_own or 0
        return Crowding.fit(
            y, self._data.speakers[rows], self._mixture(recipe, True), matrix, *settings
        )

    def _level(self, recipe: Recipe, level: Bools) -> Mixture:
        """The PLDA of one noise level, or of all the data if that level cannot train one."""
        if (np.bincount(self._data.speakers[level]) > 1).sum() < 2:
            warn("a noise level lacks speakers with 2 or more utterances; its PLDA uses all levels")
            return self._mixture(recipe, True)
        stats = self._data.statistics(self._chain(recipe), level[:, None].astype(float))
        return self._shrunk(self._run_em(stats, recipe), stats, recipe)

    def _level_cohort(self, level: Bools) -> Floats:
        rows = np.flatnonzero(level if level.sum() > 1 else np.ones_like(level))
        return self._data.utterances.vectors[rows[sample_rows(len(rows), _LEVEL_COHORT)]].astype(
            float
        )


def whitening(data: TrainingSet, recipe: Recipe) -> Preprocessing:
    """The chain up to length normalisation."""
    power, centre = recipe.power or 1, data.raw()[0]
    mean, raw = data.raw(power)
    offset = shrunk_mean(mean, raw, recipe.mean_shrink or 0)
    warp = (
        Warp(np.array([power], float), centre, offset) if power != 1 or recipe.mean_shrink else None
    )
    if not recipe.whitening_shrink:
        return Preprocessing(centre, wccn(raw), warp=warp)
    within = raw.covariances[0]
    if recipe.noise_whitening and data.has_copies:
        noise = data.noise(lambda x: signed_power(x, power) - mean)
        within = within + recipe.noise_whitening * noise
    return Preprocessing(centre, partial_whitening(within, raw, recipe.whitening_shrink), warp=warp)
