"""Utterances with speaker labels, and samples of them."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, sample_rows, shuffle_keys
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.utterances import Utterances, copy_weights, recordings

SAMPLE_SPEAKERS, _SAMPLE_VECTORS = 1500, 18_000


@dataclass(frozen=True, eq=False)
class Corpus:
    """Raw utterances, and each one's speaker, numbered from 0."""

    utterances: Utterances
    speakers: Ints

    @property
    def n_speakers(self) -> int:
        return int(self.speakers.max()) + 1

    def take(self, rows: Ints) -> "Corpus":
        speakers = np.unique(self.speakers[rows], return_inverse=True)[1]
        return Corpus(self.utterances.take(rows), speakers)

    @cached_property
    def recordings(self) -> Ints:
        """The number of each utterance's recording, which its noisy copies share."""
        return recordings(self.speakers, self.utterances.originals)

    @cached_property
    def copy_weights(self) -> Floats:
        return copy_weights(self.recordings)[:, None]

    def sample_rows(self, n_speakers: int = SAMPLE_SPEAKERS, n_each: int | None = None) -> Ints:
        """At most `n_each` utterances of at most `n_speakers` speakers, speaker by speaker.

        Recordings are picked with all of their copies. By default the sample is large enough to
        choose settings on, and no larger.
        """
        chosen = sample_rows(self.n_speakers, n_speakers)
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
