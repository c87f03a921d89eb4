"""A gallery of labelled speakers, prepared once and scored many times, as a service needs."""

import os
import threading
from typing import Any

from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.speakers.gallery import Gallery, Match
from kaldi_mplda.utterances import Speakers, Utterances, as_utterances, sorted_labels


class Enrollment:
    """What `MixturePlda.enroll` returns. It keeps none of the caller's arrays.

    Any number of threads may score and identify while others add and remove: each call sees the
    gallery as it was before a change or after it. Labels are all text, or all numbers.
    """

    def __init__(self, scorer: Scorer, contents: tuple[Speakers, list[Any]] | None) -> None:
        self._scorer, self._gallery = scorer, Gallery(scorer)
        if contents:
            self._gallery = self._gallery.with_speakers(*contents)
        self._writing, self._saving = threading.Lock(), threading.Lock()

    def __len__(self) -> int:
        return len(self._gallery)

    def __contains__(self, label: object) -> bool:
        return self._gallery.find(label) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return Enrollment, (self._scorer, self._gallery.contents())

    @property
    def labels(self) -> list[Any]:
        """The speakers in sorted order, which is that of the rows that `score` returns."""
        return self._gallery.sorted_labels()

    def add(
        self, label: Any, vectors: Utterances | ArrayLike, snr: ArrayLike | None = None
    ) -> None:
        """Give a new or known speaker these utterances.

        Args:
            label: the speaker's name or number.
            vectors: (n, D) raw vectors, (D,) for one, or `Utterances`.
            snr: (n,) in dB.
        """
        utterances = as_utterances(vectors, snr)
        self.add_all([label] * len(utterances), utterances)

    @serial_blas()
    def add_all(
        self, labels: ArrayLike, vectors: Utterances | ArrayLike, snr: ArrayLike | None = None
    ) -> None:
        """Add the utterances of any number of speakers, as one change.

        Args:
            labels: (n,) the speaker of each utterance.
            vectors: (n, D) raw vectors, or `Utterances`.
            snr: (n,) in dB.
        """
        utterances = as_utterances(vectors, snr)
        speakers = Speakers.of(utterances, labels)
        with self._writing:
            self._gallery = self._gallery.with_speakers(speakers, sorted_labels(labels))

    @serial_blas()
    def remove(self, label: Any) -> None:
        """Forget the speaker with this `label`, and all of its utterances."""
        with self._writing:
            self._gallery = self._gallery.without(label)

    @serial_blas()
    def score(
        self,
        test: Utterances | ArrayLike,
        snr: ArrayLike | None = None,
        *,
        missing_snr: str | None = None,
    ) -> Floats:
        """Score every enrolled speaker against each test vector.

        Args:
            test: (n, D) raw vectors, (D,) for one, or `Utterances`.
            snr: (n,) in dB.
            missing_snr: "fail" or "prior"; by default, as at enrolment.

        Returns:
            (speakers, n) scores, with rows in the order of `labels`.
        """
        return self._gallery.matrix(self._tests(test, snr, missing_snr))

    @serial_blas()
    def identify(
        self,
        test: Utterances | ArrayLike,
        snr: ArrayLike | None = None,
        *,
        num_best: int = 1,
        threshold: float | None = None,
        missing_snr: str | None = None,
    ) -> list[list[Match]]:
        """Find the speakers who match each test vector best.

        Args:
            test: (n, D) raw vectors, (D,) for one, or `Utterances`.
            snr: (n,) in dB.
            num_best: the most matches for each test.
            threshold: leave out matches that score lower, so that a stranger gets none.
            missing_snr: "fail" or "prior"; by default, as at enrolment.

        Returns:
            For each test, its matches, best first. A match has a `label` and a `score`.
        """
        tests = self._tests(test, snr, missing_snr)
        return list(self._gallery.identify(tests, num_best, threshold))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the speakers as Kaldi tables in `folder`, whole or not at all.

        The folder is new, or one that was saved before, which is then replaced.
        """
        from kaldi_mplda.formats.speaker_folder import write_speakers

        with self._saving:  # or a slower thread could put back a speaker who has been removed
            write_speakers(os.fspath(folder), self._gallery.contents())

    @serial_blas()
    def load(self, folder: str | os.PathLike[str]) -> "Enrollment":
        """Replace the speakers by those that were saved in `folder`, and return this gallery.

        Their labels are now text, and each recording is named by its first key in the tables.
        """
        from kaldi_mplda.formats.speaker_folder import read_speakers

        with self._saving:
            loaded = Enrollment(self._scorer, read_speakers(os.fspath(folder)))
        with self._writing:
            self._gallery = loaded._gallery
        return self

    def _tests(
        self, test: Utterances | ArrayLike, snr: ArrayLike | None, missing_snr: str | None
    ) -> Utterances:
        return self._scorer.check(as_utterances(test, snr), "test", missing_snr)
