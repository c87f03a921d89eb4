"""Training vectors as some preprocessing leaves them, and all that fitting asks of them."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, map_rows, sample_rows, thinned
from kaldi_mplda.model.basic_steps import Whitening
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import FullMixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.quality import QualityModel
from kaldi_mplda.model.step import Step
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.progress import progress
from kaldi_mplda.settings import PLAIN, TrainingSettings
from kaldi_mplda.training.corpus import SAMPLE_SPEAKERS, Corpus
from kaldi_mplda.training.em import VECTORS_PER_DIMENSION, em_step, initial_mixture, objective
from kaldi_mplda.training.quality_fit import fit_quality, quality_gate
from kaldi_mplda.training.shrinkage import shrink
from kaldi_mplda.training.statistics import Statistics, accumulate

log = logging.getLogger(__name__)
Stage = TypeVar("Stage", bound=Callable[..., Any])

_SINGLE_PRECISION_VALUES = 1_000_000
_NOISE_RECORDINGS = 10_000


class _Watched:
    """Stands in for settings, and notes which of them are read."""

    def __init__(self, settings: TrainingSettings) -> None:
        self.settings, self.read = settings, dict[str, Any]()

    def __getattr__(self, name: str) -> Any:
        return self.read.setdefault(name, getattr(self.settings, name))


def _agree(settings: TrainingSettings, read: dict[str, Any]) -> bool:
    return all(getattr(settings, name) == value for name, value in read.items())


def _reused(stage: Stage) -> Stage:
    """Run a stage again only if a setting that it read has changed. The search relies on this."""

    @wraps(stage)
    def run(self: "TrainingSet", settings: TrainingSettings, *arguments: Any) -> Any:
        earlier = self.results.setdefault((stage, *arguments), [])
        for read, result in earlier:
            if _agree(settings, read):
                return result
        watched = _Watched(settings)
        earlier.append((watched.read, stage(self, watched, *arguments)))
        return earlier[-1][1]

    return cast(Stage, run)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A corpus with a `gate` and the weights `gamma` (n, K) that it gives, seen through `steps`.

    The `final` fit shows its progress, and is the only one that its set is asked for.
    """

    corpus: Corpus
    gate: Gate
    gamma: Floats
    final: bool = False
    steps: Preprocessing = field(default_factory=Preprocessing)
    parent: "TrainingSet | None" = None
    results: dict[tuple[Any, ...], list[Any]] = field(default_factory=dict, init=False)
    _gathered: dict[str | None, Statistics] = field(default_factory=dict, init=False)

    @property
    def raw(self) -> "TrainingSet":
        return self.parent.raw if self.parent else self

    def weighted(self, gate: Gate, gamma: Floats) -> "TrainingSet":
        """The same raw data with other weights. What does not depend on them is kept."""
        other = replace(self, gate=gate, gamma=gamma)
        vars(other)["pooled"] = self.pooled
        return other

    def take(self, rows: Ints) -> "TrainingSet":
        return TrainingSet(self.corpus.take(rows), self.gate, self.gamma[rows])

    def forget(self, but_for: TrainingSettings | None = None) -> None:
        """Let go of what was fitted, except what these settings would use again.

        Results refer back to their set, so they would otherwise wait for the garbage collector.
        """
        for earlier in self.results.values():
            kept = [entry for entry in earlier if but_for and _agree(but_for, entry[0])]
            for read, result in earlier:
                if isinstance(result, tuple) and result[1] is not self:
                    result[1].forget(but_for if but_for and _agree(but_for, read) else None)
            earlier[:] = kept

    def then(self, step: Step) -> "TrainingSet":
        return replace(self, steps=self.steps.then(step), parent=self)

    @_reused
    def fit_step(
        self, settings: TrainingSettings, kind: type[Step]
    ) -> tuple[Step | None, "TrainingSet"]:
        """A step fitted to this data, and the data that the next step or EM should see."""
        step = kind.fit(self, settings)
        return step, self.then(step) if step and step.seen_by_em else self

    def sample(
        self, n_speakers: int = SAMPLE_SPEAKERS, n_each: int | None = None
    ) -> tuple[Floats, Ints]:
        """Some preprocessed vectors, speaker by speaker, and their speakers, numbered from 0."""
        some = self.corpus.take(self.corpus.sample_rows(n_speakers, n_each))
        steps = self.steps.quick if self._large else self.steps
        return map_rows(steps, some.utterances.vectors), some.speakers

    @property
    def has_copies(self) -> bool:
        return bool(self.corpus.copy_weights.min() < 1)

    @cached_property
    def mean(self) -> Floats:
        if self._source is not self:
            return self.steps.steps[-1](cast(TrainingSet, self.parent).mean)
        return self.pooled.means[0]

    @cached_property
    def pooled(self) -> Statistics:
        """The statistics of a single component; its mean may be that before a mere shift."""
        if self._source is not self:
            return self._source.pooled
        if self.final and self._gathered:
            return next(iter(self._gathered.values())).pooled()
        return self.gather(self.corpus.speakers, self.corpus.copy_weights)

    def statistics(self, settings: TrainingSettings) -> Statistics:
        """The statistics of all components."""
        if (kind := settings.gate) not in self._gathered:
            weights = self.alignment(settings)[1] * self.corpus.copy_weights
            self._gathered[kind] = self.gather(self.corpus.speakers, weights)
        return self._gathered[kind]

    def alignment(self, settings: TrainingSettings) -> tuple[Gate, Floats]:
        """The gate, and γ."""
        return self.raw._learned if settings.gate == "learned" else (self.gate, self.gamma)

    @cached_property
    def quality(self) -> QualityModel:
        """Of the raw vectors."""
        whitening = Whitening.fit(self, PLAIN).arrays()["matrix"]
        return fit_quality(self.corpus.take(self.corpus.sample_rows()), self.mean, whitening)

    @cached_property
    def _learned(self) -> tuple[Gate, Floats]:
        levels = self.quality.effective_snr(self.quality.measure(self.corpus.utterances, self.mean))
        gate = quality_gate(levels, self.gamma.shape[1])
        return gate, np.exp(gate.log_posteriors(levels))

    @cached_property
    def noise(self) -> Floats:
        """The covariance among the copies of a recording.

        The fewer the copies, the more it takes the shape of the within-speaker covariance, and
        with none it is that covariance.
        """
        if self._source is not self:
            return self._source.noise
        if not self.has_copies:
            return self.pooled.covariances[0]
        numbers = self.corpus.recordings
        copied = np.flatnonzero(np.bincount(numbers) > 1)
        chosen = np.isin(numbers, copied[sample_rows(len(copied), _NOISE_RECORDINGS)])
        stats = self.gather(numbers, chosen[:, None].astype(float))
        noise = stats.covariances[0] * stats.n_vectors / stats.freedom
        if (trust := stats.freedom / (VECTORS_PER_DIMENSION * len(noise))) >= 1:
            return noise
        within = self.pooled.covariances[0]
        return trust * noise + (1 - trust) * np.trace(noise) / (np.trace(within) or 1) * within

    def gather(self, groups: Ints, weights: Floats) -> Statistics:
        """One pass over the vectors, in single precision if that saves time anyone notices."""
        vectors = self.corpus.utterances.vectors
        large = self._large
        steps = self.steps.quick if large and self.parent else self.steps
        # Sums of squares lose less about a rough mean.
        some = self.steps(thinned(vectors, 200).astype(float))
        rough = some.mean(axis=0)
        if large and 1e-10 < np.abs(some - rough).max() < 1e10:
            rough = rough.astype(vectors.dtype)
        stats = accumulate(vectors, lambda x: steps(x) - rough, groups, weights)
        return replace(stats, means=stats.means + rough)

    @_reused
    def estimate(self, settings: TrainingSettings, single: bool) -> FullMixture:
        """What EM makes of the data, with one component or with all."""
        return self.run_em(self.pooled if single else self.statistics(settings), settings)

    def run_em(self, stats: Statistics, settings: TrainingSettings) -> FullMixture:
        # S speakers span no more than S factors. The rest are zero, and are added afterwards.
        n_factors = min(settings.n_factors or stats.means.shape[1], stats.means.shape[1])
        mixture = initial_mixture(stats, min(n_factors, len(stats.counts)))
        ties = (settings.tie_loadings or 0, settings.tie_residuals or 0) if len(mixture) > 1 else ()
        iterations = range(settings.n_iterations or 0)
        for iteration in progress(iterations, "EM") if self.final else iterations:
            mixture = em_step(stats, mixture, *ties)
            if self.final and log.isEnabledFor(logging.DEBUG):
                value = objective(stats, mixture) / stats.counts.sum()
                log.debug("EM iteration %d: objective %.6f a vector", iteration + 1, value)
        unused = (0, 0), (0, 0), (0, n_factors - mixture.loadings.shape[2])
        return replace(mixture, loadings=np.pad(mixture.loadings, unused))

    @_reused
    def mixture(self, settings: TrainingSettings, single: bool) -> FullMixture:
        """The estimate after shrinkage."""
        stats = self.pooled if single else self.statistics(settings)
        return self.shrunk(self.estimate(settings, single), stats, settings)

    def shrunk(
        self, mixture: FullMixture, stats: Statistics, settings: TrainingSettings
    ) -> FullMixture:
        noise = settings.noise_boost * self.noise if settings.noise_boost else 0
        return shrink(mixture, stats, noise, settings)

    @property
    def _large(self) -> bool:
        return math.prod(self.corpus.utterances.vectors.shape) > _SINGLE_PRECISION_VALUES

    @property
    def _source(self) -> "TrainingSet":
        """The first set that has the same covariances as this one."""
        return self.parent._source if self.parent and self.steps.steps[-1].only_shifts else self
