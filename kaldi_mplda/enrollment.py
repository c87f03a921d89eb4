"""A gallery of labelled speakers for a service, which is kept in memory or in a file."""

import os
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.model.backend import digest
from kaldi_mplda.parallel import num_threads, serial_blas
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.speakers.gallery import Layout, Match, SpeakerIndex
from kaldi_mplda.speakers.open_set import stranger_threshold
from kaldi_mplda.utterances import (
    LabelledSpeakers,
    Speakers,
    Utterances,
    as_utterances,
    common_extractor,
    label_numbers,
    sorted_labels,
)

if TYPE_CHECKING:
    from kaldi_mplda.formats.gallery_file import GalleryFile, Progress


class Enrollment:
    """What `MixturePlda.enroll` and `open_gallery` return. It keeps none of the caller's arrays.

    Any number of threads may read it while others change it, and so may processes if it is kept in
    a file: each call sees the gallery as it was before a change or after it. Labels are all text,
    or all numbers.
    """

    def __init__(self, scorer: Scorer, contents: tuple[Speakers, list[Any]] | None) -> None:
        # Without a file, the index is the gallery. With one, it is a copy that follows the file.
        self._scorer, self._index = scorer, SpeakerIndex(scorer)
        self._file: GalleryFile | None = None
        self._progress: Progress | None = None
        self._extractor: str | None = None  # A gallery's file keeps its own record of this.
        self._indexing, self._saving = threading.Lock(), threading.Lock()
        self._folder_states: dict[str, str] = {}
        if contents:
            checked = self._checked(*contents)
            scorer.meet(contents[0].utterances)
            self._write([], checked)

    @classmethod
    def open(cls, scorer: Scorer, path: str) -> "Enrollment":
        from kaldi_mplda.formats.gallery_file import GalleryFile

        gallery = cls(scorer, None)
        gallery._file = file = GalleryFile(path, create=True)
        if layout := file.layout():
            with naming(path):
                scorer.backend.check_dimension(layout.dimension)
                scorer.backend.check_extractor(file.extractor())
        file.compare_use(score_settings(scorer), record=True)
        return gallery

    def close(self) -> None:
        """Let go of the gallery's file, as the end of a `with` block does. No change needs it."""
        if self._file is not None:
            self._file.close()

    def __enter__(self) -> "Enrollment":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._store)

    def __contains__(self, label: object) -> bool:
        return self._store.read([label]) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._file is not None:
            return Enrollment.open, (self._scorer, self._file.path)
        return Enrollment, (self._scorer, self._index.read())

    @property
    def labels(self) -> list[Any]:
        """The speakers in sorted order, which is that of the rows that `score` returns."""
        return self._store.labels()

    def utterances(self, label: Any) -> Utterances:
        """A copy of all that the gallery holds of the speaker with this `label`.

        Its `keys` are those that were given. An utterance with none is named after its vector.
        """
        own = self._speaker(label).speakers.utterances
        return replace(own, keys=np.fromiter(_keys(own), object))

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
        new = self._checked(Speakers.of(as_utterances(vectors, snr), labels), sorted_labels(labels))
        with self._changing():
            if known := self._store.read(new.labels):
                Layout.of(*new).joined(Layout.of(*known))
                new = self._extended(known, new)
            self._write(known.labels if known else [], new)

    @serial_blas()
    def replace(
        self, label: Any, vectors: Utterances | ArrayLike, snr: ArrayLike | None = None
    ) -> None:
        """Give a known speaker these utterances in place of all that it has, as one change.

        Args:
            label: the speaker's name or number.
            vectors: (n, D) raw vectors, (D,) for one, or `Utterances`.
            snr: (n,) in dB.
        """
        utterances = as_utterances(vectors, snr)
        with self._changing():
            labels = self._speaker(label).labels
            self._write(labels, self._checked(_one_speaker(utterances), labels))

    @serial_blas()
    def remove(self, label: Any) -> None:
        """Erase the speaker with this `label`, and all of its utterances."""
        with self._changing():
            self._write(self._speaker(label).labels, None)

    @serial_blas()
    def remove_utterance(self, label: Any, key: Any) -> None:
        """Erase one utterance, or all that share its key. A speaker goes with its last one.

        Args:
            label: the speaker's name or number.
            key: one of the `keys` that `utterances` gives.
        """
        with self._changing():
            speakers, labels = self._speaker(label)
            kept = np.flatnonzero([own != key for own in _keys(speakers.utterances)])
            if len(kept) == len(speakers.utterances):
                raise InputError(f"speaker {label!r} has no utterance {key!r}")
            rest = LabelledSpeakers(_one_speaker(speakers.utterances.take(kept)), labels)
            self._write(labels, rest if len(kept) else None)

    @serial_blas()
    def verify(
        self,
        label: Any,
        test: Utterances | ArrayLike,
        snr: ArrayLike | None = None,
        *,
        missing_snr: str | None = None,
    ) -> float:
        """Score one test vector against the one speaker that it claims to be.

        Args:
            label: the speaker's name or number.
            test: (D,) a raw vector, or `Utterances` with one.
            snr: its SNR in dB.
            missing_snr: "fail" or "prior"; by default, as at enrolment.
        """
        with num_threads(1):
            if len(tests := self._tests(test, snr, missing_snr)) > 1:
                raise InputError(f"verify takes one test vector, not {len(tests)}")
            index = self._index
            if self._file is not None:  # Only this speaker is read, so nothing else is loaded.
                index = SpeakerIndex(self._scorer).with_speakers(self._usable(self._speaker(label)))
            if (score := index.score(label, tests)) is None:
                raise _not_enrolled(label)
            return score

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
        tests = self._tests(test, snr, missing_snr)
        return self._current_index().matrix(tests)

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
        return self._current_index().identify(tests, num_best, threshold)

    @serial_blas()
    def threshold(
        self,
        strangers: Utterances | ArrayLike,
        snr: ArrayLike | None = None,
        *,
        false_alarm_rate: float = 0.01,
        confidence: float = 0.9,
        speakers: ArrayLike | None = None,
        missing_snr: str | None = None,
    ) -> float:
        """Choose the `threshold` of `identify` from the calls of people who are not enrolled.

        If the calls are too few to promise the rate, the error gives the number that is needed.

        Args:
            strangers: (n, D) raw vectors, or `Utterances`. A person may have several calls.
            snr: (n,) in dB.
            false_alarm_rate: the share of strangers' calls that may get a match.
            confidence: the chance that new strangers stay within that rate.
            speakers: (n,) who made each call, if that is known. Otherwise the model judges it.
            missing_snr: "fail" or "prior"; by default, as at enrolment.
        """
        calls = self._tests(strangers, snr, missing_snr, "strangers")
        callers = None if speakers is None else label_numbers(speakers, len(calls), "speakers")
        index = self._current_index()
        return stranger_threshold(index, calls, callers, false_alarm_rate, confidence)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the speakers as Kaldi tables in `folder`, whole or not at all.

        The folder is new, or one that was saved before, which is then replaced. That is refused if
        its speakers have changed since this gallery last loaded or saved it.
        """
        from kaldi_mplda.formats.speaker_folder import write_speakers

        path, states = os.path.realpath(folder), self._folder_states
        with self._saving:  # Otherwise a slower thread could put back a speaker who was removed.
            states[path] = write_speakers(path, self._store.read(), states.get(path))

    @serial_blas()
    def load(self, folder: str | os.PathLike[str]) -> "Enrollment":
        """Replace the speakers by those that were saved in `folder`, and return this gallery."""
        from kaldi_mplda.formats.speaker_folder import read_speakers

        with self._saving:
            contents, state = read_speakers(path := os.path.realpath(folder))
            with naming(path):
                contents = contents and self._checked(*contents)
            with self._changing():
                self._write(self.labels, contents)
            self._folder_states[path] = state
        return self

    @property
    def _store(self) -> "GalleryFile | SpeakerIndex":
        return self._index if self._file is None else self._file

    def _changing(self) -> AbstractContextManager[Any]:
        """Inside this, nobody else changes the gallery."""
        return self._indexing if self._file is None else self._file.transaction(writing=True)

    def _write(self, removed: Sequence[Any], new: LabelledSpeakers | None) -> None:
        """Every change is this: some speakers go, and then some come."""
        if self._file is None:
            index = self._index.without(removed)
            present = self._extractor if len(index) else None
            if new:
                Layout.of(*new).joined(index.layout())
                new = self._with_extractor(new, present)
            self._index = index.with_speakers(new) if new else index
            self._extractor = new.speakers.utterances.extractor if new else present
        else:
            self._file.delete(removed)
            if new:
                new = self._with_extractor(new, self._file.extractor())
                self._file.insert(new, Layout.of(*new).joined(self._file.layout()))

    def _with_extractor(self, new: LabelledSpeakers, present: str | None) -> LabelledSpeakers:
        """Mark new speakers with the extractor that they, the model and those present all share."""
        own = new.speakers.utterances
        extractor = common_extractor(present, self._scorer.backend.extractor, own.extractor)
        speakers = replace(new.speakers, utterances=replace(own, extractor=extractor))
        return LabelledSpeakers(speakers, new.labels)

    def _current_index(self) -> SpeakerIndex:
        if self._file is None:
            return self._index
        from kaldi_mplda.formats.gallery_file import Progress

        with self._indexing:
            # If a step fails, no progress is kept, and the next call starts afresh.
            progress, self._progress, is_current = self._progress, None, False
            if progress is None:
                progress, self._index = Progress(), SpeakerIndex(self._scorer)
            while not is_current:
                removed, new, is_current = self._file.follow(progress)
                if removed:
                    self._index = self._index.without(removed)
                if new:
                    self._index = self._index.with_speakers(self._usable(new))
            self._progress = progress
            return self._index

    def _speaker(self, label: Any) -> LabelledSpeakers:
        if not (found := self._store.read([label])):
            raise _not_enrolled(label)
        return found

    def _checked(self, speakers: Speakers, labels: list[Any]) -> LabelledSpeakers:
        return self._trimmed(self._scorer.check_speakers(speakers), labels)

    def _trimmed(self, speakers: Speakers, labels: list[Any]) -> LabelledSpeakers:
        """These speakers, with their posteriors only if the model has a use for them."""
        if speakers.utterances.posteriors is not None and not self._scorer.backend.uses_posteriors:
            speakers = replace(speakers, utterances=replace(speakers.utterances, posteriors=None))
        return LabelledSpeakers(speakers, labels)

    def _usable(self, stored: LabelledSpeakers) -> LabelledSpeakers:
        """Check speakers from the file, which another model may have put there."""
        assert self._file is not None
        speakers = stored.speakers
        with naming(self._file.name):
            self._scorer.check(speakers.utterances, "enrolment")
            # A speaker with one utterance suits a calibration for any way of enrolling.
            if not speakers.one_each or speakers.utterances.counts is not None:
                self._scorer.check_enrolment(speakers)
        return self._trimmed(*stored)

    def _extended(self, known: LabelledSpeakers, new: LabelledSpeakers) -> LabelledSpeakers:
        """The new speakers, with the utterances that the `known` ones among them have already."""
        numbers = {label: number for number, label in enumerate(new.labels)}
        owners = np.repeat([numbers[label] for label in known.labels], known.speakers.sizes)
        earlier = self._usable(known) if self._file is not None else known
        joined = Utterances.joined([earlier.speakers.utterances, new.speakers.utterances])
        speakers = Speakers.of(joined, np.concatenate([owners, new.speakers.owners]))
        self._scorer.check_enrolment(speakers)
        return LabelledSpeakers(speakers, new.labels)

    def _tests(
        self,
        test: Utterances | ArrayLike,
        snr: ArrayLike | None,
        missing_snr: str | None,
        side: str = "test",
    ) -> Utterances:
        tests = as_utterances(test, snr)
        if tests.extractor:
            enrolled = self._extractor if self._file is None else self._file.extractor()
            common_extractor(enrolled, tests.extractor)
        return self._scorer.check(tests, side, missing_snr)


def score_settings(scorer: Scorer) -> dict[str, str]:
    """Everything that shapes a score, as a gallery's file records it."""
    calibration = "none"
    if bound := scorer.settings.calibration:
        arrays = (getattr(bound.calibration, own.name) for own in fields(bound.calibration))
        calibration = digest([np.asarray(array, np.float32) for array in arrays])
    return scorer.valid_for() | {"calibration": calibration}


def _one_speaker(utterances: Utterances) -> Speakers:
    return Speakers(utterances, np.array([len(utterances)]), True)


def _keys(utterances: Utterances) -> list[Any]:
    """A key that comes from the vector stays the same through other changes and restarts."""
    given = [None] * len(utterances) if utterances.keys is None else utterances.keys.tolist()
    return [
        digest([vector]) if key is None else key
        for key, vector in zip(given, utterances.vectors, strict=True)
    ]


def _not_enrolled(label: Any) -> InputError:
    return InputError(f"no speaker {label!r} is enrolled")
