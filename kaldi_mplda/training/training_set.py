"""Training vectors as some preprocessing leaves them, and all that fitting asks of them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, sample_rows, shuffle_keys, thinned
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.step import Step
from kaldi_mplda.progress import progress
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.em import VECTORS_PER_DIMENSION, em_step, initial_mixture, objective
from kaldi_mplda.training.shrinkage import shrink
from kaldi_mplda.training.statistics import Statistics, accumulate
from kaldi_mplda.utterances import Utterances, recordings, votes

log = logging.getLogger(__name__)
Stage = TypeVar("Stage", bound=Callable[..., Any])

_SINGLE_PRECISION_VALUES = 1_000_000
_NOISE_RECORDINGS = 10_000
_SAMPLE_SPEAKERS, _SAMPLE_VECTORS = 2000, 60_000


class _Watched:
    """Stands in for settings, and notes which of them are read."""

    def __init__(self, settings: TrainingSettings) -> None:
        self.settings, self.read = settings, dict[str, Any]()

    def __getattr__(self, name: str) -> Any:
        return self.read.setdefault(name, getattr(self.settings, name))


def _reused(stage: Stage) -> Stage:
    """Run a stage again only if a setting that it read has changed. The search relies on this."""

    @wraps(stage)
    def run(self: "TrainingSet", settings: TrainingSettings, *arguments: Any) -> Any:
        earlier = self.results.setdefault((stage, *arguments), [])
        for read, result in earlier:
            if all(getattr(settings, name) == value for name, value in read.items()):
                return result
        watched = _Watched(settings)
        earlier.append((watched.read, stage(self, watched, *arguments)))
        return earlier[-1][1]

    return cast(Stage, run)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Raw utterances, and each one's speaker, numbered from 0."""

    utterances: Utterances
    speakers: Ints

    def take(self, rows: Ints) -> "Corpus":
        speakers = np.unique(self.speakers[rows], return_inverse=True)[1]
        return Corpus(self.utterances.take(rows), speakers)

    @cached_property
    def recordings(self) -> Ints:
        """The number of each utterance's recording, which its noisy copies share."""
        return recordings(self.speakers, self.utterances.originals)

    @cached_property
    def votes(self) -> Floats:
        return votes(self.recordings)[:, None]

    def sample_rows(self, n_speakers: int = _SAMPLE_SPEAKERS, n_each: int | None = None) -> Ints:
        """At most `n_each` utterances of at most `n_speakers` speakers, speaker by speaker.

        Recordings are picked with all of their copies. By default the sample is large enough to
        choose settings on, and no larger.
        """
        chosen = sample_rows(int(self.speakers.max()) + 1, n_speakers)
        rows = self._shuffled[np.isin(self.speakers[self._shuffled], chosen)]
        owners = self.speakers[rows]
        places = np.arange(len(rows)) - np.searchsorted(owners, owners)
        return rows[places < (n_each or _SAMPLE_VECTORS // len(chosen))]

    @cached_property
    def _shuffled(self) -> Ints:
        """Rows by speaker and recording, in an order that does not depend on the table's."""
        keys = shuffle_keys(self.utterances.vectors)
        shared = np.bincount(self.recordings, keys) % 1
        return np.lexsort((keys, shared[self.recordings], self.speakers))


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A corpus with its weights `gamma` (n, K), seen through `steps`.

    The `final` fit shows its progress, and is the only one that its set is asked for.
    """

    corpus: Corpus
    gamma: Floats
    final: bool = False
    steps: Preprocessing = field(default_factory=Preprocessing)
    parent: "TrainingSet | None" = None
    results: dict[tuple[Any, ...], list[Any]] = field(default_factory=dict, init=False)

    @property
    def raw(self) -> "TrainingSet":
        return self.parent.raw if self.parent else self

    def weighted(self, gamma: Floats) -> "TrainingSet":
        """The same raw data with other weights. What does not depend on them is kept."""
        other = replace(self, gamma=gamma)
        vars(other)["pooled"] = self.pooled
        return other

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
        self, n_speakers: int = _SAMPLE_SPEAKERS, n_each: int | None = None
    ) -> tuple[Floats, Ints]:
        """Some preprocessed vectors, speaker by speaker, and their speakers, numbered from 0."""
        some = self.corpus.take(self.corpus.sample_rows(n_speakers, n_each))
        return self.steps(some.utterances.vectors), some.speakers

    @property
    def has_copies(self) -> bool:
        return bool(self.corpus.votes.min() < 1)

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
        if "statistics" in vars(self):
            return self.statistics.pooled()
        return self.gather(self.corpus.speakers, self.corpus.votes)

    @cached_property
    def statistics(self) -> Statistics:
        return self.gather(self.corpus.speakers, self.gamma * self.corpus.votes)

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
        large = vectors.size > _SINGLE_PRECISION_VALUES
        steps = self.steps.quick if large and self.parent else self.steps
        # Sums of squares lose less about a rough mean.
        some = self.steps(thinned(vectors, 200).astype(float))
        rough = some.mean(axis=0)
        if large and 1e-10 < np.abs(some - rough).max() < 1e10:
            rough = rough.astype(vectors.dtype)
        stats = accumulate(vectors, lambda x: steps(x) - rough, groups, weights)
        return replace(stats, means=stats.means + rough)

    @_reused
    def estimate(self, settings: TrainingSettings, single: bool) -> Mixture:
        """What EM makes of the data, with one component or with all."""
        return self.run_em(self.pooled if single else self.statistics, settings)

    def run_em(self, stats: Statistics, settings: TrainingSettings) -> Mixture:
        mixture = initial_mixture(stats, settings.n_factors or stats.means.shape[1])
        ties = (settings.tie_loadings or 0, settings.tie_residuals or 0) if len(mixture) > 1 else ()
        iterations = range(settings.n_iterations or 0)
        for iteration in progress(iterations, "EM") if self.final else iterations:
            mixture = em_step(stats, mixture, *ties)
            if self.final and log.isEnabledFor(logging.DEBUG):
                value = objective(stats, mixture) / stats.counts.sum()
                log.debug("EM iteration %d: objective %.6f a vector", iteration + 1, value)
        return mixture

    def mixture(self, settings: TrainingSettings, single: bool) -> Mixture:
        """The estimate after shrinkage."""
        stats = self.pooled if single else self.statistics
        return self.shrunk(self.estimate(settings, single), stats, settings)

    def shrunk(self, mixture: Mixture, stats: Statistics, settings: TrainingSettings) -> Mixture:
        noise = settings.noise_boost * self.noise if settings.noise_boost else 0
        return shrink(mixture, stats, noise, settings)

    @property
    def _source(self) -> "TrainingSet":
        """The first set that has the same covariances as this one."""
        return self.parent._source if self.parent and self.steps.steps[-1].only_shifts else self
