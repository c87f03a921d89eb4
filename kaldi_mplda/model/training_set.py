"""Training vectors with their speakers, and the statistics and samples that fitting draws."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, sample_rows, scattered, thinned
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.refinements import signed_power
from kaldi_mplda.model.statistics import Statistics, accumulate
from kaldi_mplda.model.utterances import Utterances, evidence, recordings

_SINGLE_PRECISION_VALUES = 1_000_000
_NOISE_RECORDINGS = 10_000
_SAMPLE_SPEAKERS, _SAMPLE_VECTORS = 2000, 60_000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Utterances, and the number of each one's speaker."""

    utterances: Utterances
    speakers: Ints
    _raw: dict[float, tuple[Floats, Statistics]] = field(default_factory=dict)

    def take(self, rows: Ints) -> "TrainingSet":
        return TrainingSet(self.utterances.take(rows), self.speakers[rows])

    @cached_property
    def recordings(self) -> Ints:
        """The number of each utterance's recording, which its noisy copies share."""
        return recordings(self.speakers, self.utterances.originals)

    @cached_property
    def evidence(self) -> Floats:
        """(n, 1): copies of a recording share one vote."""
        return evidence(self.recordings)[:, None]

    @cached_property
    def has_copies(self) -> bool:
        return bool((self.evidence < 1).mean() > 0.25)

    def raw(self, power: float = 1) -> tuple[Floats, Statistics]:
        """The mean and the statistics of the raw vectors, with each value raised to a power."""
        if power not in self._raw:
            vectors = self.utterances.vectors
            some = signed_power(thinned(vectors, 1000).astype(float), power)
            rough = some.mean(axis=0)
            if self._large and 1e-10 < np.abs(some - rough).max() < 1e10:
                rough = rough.astype(vectors.dtype)
            stats = accumulate(
                vectors, lambda x: signed_power(x, power) - rough, self.speakers, self.evidence
            )
            self._raw[power] = rough + stats.means[0], stats
        return self._raw[power]

    def statistics(self, chain: Preprocessing, gamma: Floats | float = 1) -> Statistics:
        chain = chain.quick if self._large else chain
        return accumulate(self.utterances.vectors, chain, self.speakers, gamma * self.evidence)

    def noise(self, transform: Callable[[Floats], Floats]) -> Floats:
        """The covariance of `transform(vectors)` among the copies of a recording."""
        copied = np.flatnonzero(np.bincount(self.recordings) > 1)
        chosen = np.isin(self.recordings, copied[sample_rows(len(copied), _NOISE_RECORDINGS)])
        weights = chosen[:, None].astype(float)
        stats = accumulate(self.utterances.vectors, transform, self.recordings, weights)
        return stats.covariances[0] * stats.n_vectors / stats.freedom

    def sample(self, n_speakers: int, n_each: int) -> Ints:
        """The rows of at most `n_speakers` speakers, with at most `n_each` utterances of each.

        A speaker's recordings are picked evenly, each with all of its copies.
        """
        present = np.flatnonzero(np.bincount(self.speakers))
        rows = np.flatnonzero(
            np.isin(self.speakers, present[sample_rows(len(present), n_speakers)])
        )
        rows = rows[np.lexsort((scattered(self.recordings[rows]), self.speakers[rows]))]
        owners = self.speakers[rows]
        return rows[np.arange(len(rows)) - np.searchsorted(owners, owners) < n_each]

    def bounded_sample(self) -> Ints:
        """The rows of a sample that is large enough to choose settings on, and no larger."""
        n_speakers = min(_SAMPLE_SPEAKERS, int(np.count_nonzero(np.bincount(self.speakers))))
        return self.sample(n_speakers, _SAMPLE_VECTORS // n_speakers)

    @property
    def _large(self) -> bool:
        """Whether single precision would save time that anyone notices."""
        return self.utterances.vectors.size > _SINGLE_PRECISION_VALUES
