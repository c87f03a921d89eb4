"""Utterances with speaker labels, and their weights, samples and statistics."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, map_rows, sample_rows, shuffle_keys, thinned
from kaldi_mplda.linalg import toward_isotropy
from kaldi_mplda.model.local_steps import CLUSTER_SPEAKERS
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.training.statistics import Statistics, accumulate
from kaldi_mplda.utterances import Utterances, copy_weights, recordings

# A sample of this size is large enough to choose settings on, and to fit the smaller parts.
_SAMPLE_SPEAKERS, _SAMPLE_VECTORS = 1500, 18_000
# In a balanced corpus no speaker weighs more than the one at this quantile, so that most speakers
# keep their full weight and none dominates.
_LARGE_SPEAKER = 0.75
_SINGLE_PRECISION_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class Corpus:
    """Raw utterances, and each one's speaker, numbered from 0.

    In a `balanced` corpus, someone who is in every call weighs no more than other frequent
    speakers. Such a person would otherwise show in a model's means and axes. Guessed speakers
    may split one person many times, so they come with `factors` that scale each one's weight.
    """

    utterances: Utterances
    speakers: Ints
    balanced: bool = False
    factors: Floats | None = None

    def __len__(self) -> int:
        return len(self.speakers)

    @property
    def n_speakers(self) -> int:
        return int(self.speakers.max()) + 1

    @property
    def has_copies(self) -> bool:
        return bool(self.recordings.max() + 1 < len(self))

    def take(self, rows: Ints) -> "Corpus":
        speakers = np.unique(self.speakers[rows], return_inverse=True)[1]
        factors = None if self.factors is None else self.factors[rows]
        return Corpus(self.utterances.take(rows), speakers, self.balanced, factors)

    @cached_property
    def recordings(self) -> Ints:
        """The number of each utterance's recording, which its noisy copies share."""
        return recordings(self.speakers, self.utterances.originals)

    @cached_property
    def recording_counts(self) -> Ints:
        """How many recordings each speaker has."""
        return np.bincount(self.speakers, copy_weights(self.recordings)).round().astype(int)

    @cached_property
    def weights(self) -> Floats:
        """What each utterance counts for. The copies of a recording count once between them."""
        weights, counts = copy_weights(self.recordings), self.recording_counts
        if self.factors is not None:
            return weights * self.factors
        if not self.balanced:
            return weights
        # Speakers with one recording show nothing of how a voice varies, and do not set the limit.
        several = np.append(
            counts[counts > 1], np.full(max(CLUSTER_SPEAKERS - (counts > 1).sum(), 0), 2)
        )
        limit = np.quantile(several, _LARGE_SPEAKER, method="lower")
        return weights * np.minimum(limit / counts, 1)[self.speakers]

    def sample_rows(self, n_speakers: int = _SAMPLE_SPEAKERS, n_each: int | None = None) -> Ints:
        """At most `n_each` utterances of at most `n_speakers` speakers, speaker by speaker.

        Recordings are picked with all of their copies.
        """
        chosen = sample_rows(self.n_speakers, n_speakers)
        rows = self._shuffled[np.isin(self.speakers[self._shuffled], chosen)]
        owners = self.speakers[rows]
        ranks = np.arange(len(rows)) - np.searchsorted(owners, owners)
        return rows[ranks < (n_each or _SAMPLE_VECTORS // len(chosen))]

    @cached_property
    def sample(self) -> "Corpus":
        return self.take(self.sample_rows())

    def preprocessed_sample(self, steps: Preprocessing) -> tuple[Floats, Ints]:
        """The vectors of `sample` after these steps, and their speakers."""
        steps = steps.quick if self._is_large else steps
        return map_rows(steps, self.sample.utterances.vectors), self.sample.speakers

    def gather(
        self, steps: Preprocessing, weights: Floats, groups: Ints | None = None
    ) -> Statistics:
        """One pass over the vectors, with the speakers as the `groups` unless those are given."""
        vectors = self.utterances.vectors
        # Sums of squares lose less precision when they are taken about a rough mean.
        some = steps(thinned(vectors, 200).astype(float))
        rough, quick = some.mean(axis=0), steps.quick if self._is_large else steps
        if self._is_large and 1e-10 < np.abs(some - rough).max() < 1e10:
            rough = rough.astype(vectors.dtype)
        groups = self.speakers if groups is None else groups
        stats = accumulate(vectors, lambda x: quick(x) - rough, groups, weights)
        return replace(stats, means=stats.means + rough)

    def noise_covariance(self, steps: Preprocessing) -> Floats | None:
        """The covariance among the copies of a recording. It is shrunk if they are few."""
        if not len(copied := np.flatnonzero(np.bincount(self.recordings) > 1)):
            return None
        chosen = np.isin(self.recordings, copied[sample_rows(len(copied), _SAMPLE_VECTORS // 2)])
        weights = chosen * self.weights / copy_weights(self.recordings)
        stats = self.gather(steps, weights[:, None], self.recordings)
        noise = stats.covariances[0] * stats.n_vectors / stats.freedom
        return toward_isotropy(noise, stats.unknown_share)

    @property
    def _is_large(self) -> bool:
        """Whether single precision saves time that anyone would notice."""
        return math.prod(self.utterances.vectors.shape) > _SINGLE_PRECISION_VALUES

    @cached_property
    def _shuffled(self) -> Ints:
        """Rows by speaker and recording, in an order that does not depend on the table's."""
        keys = shuffle_keys(self.utterances.vectors)
        shared = np.bincount(self.recordings, keys) % 1
        return np.lexsort((keys, shared[self.recordings], self.speakers))
