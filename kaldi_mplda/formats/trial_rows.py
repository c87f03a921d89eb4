"""Turn a trial list into row numbers, in batches, and write scores back beside its keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np
import orjson

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError, missing_keys, quoted, warn
from kaldi_mplda.formats.trials import UNLABELLED, Trials, first_conflict, map_trials
from kaldi_mplda.formats.words import Words, interleaved
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.parallel import parallel_imap

_WRITE_ROWS = 1 << 15


@dataclass(frozen=True)
class Keys:
    """What one column of the trials may name, and the table that messages should blame.

    `grouped` says that the keys are the speakers of --enroll-spk2utt.
    """

    table: str
    keys: Sequence[str]
    grouped: bool = False

    @cached_property
    def words(self) -> Words:
        return Words.of(self.keys)

    @cached_property
    def spaced(self) -> Words:
        return Words.of(self.keys, end=" ")


@dataclass(frozen=True)
class Batch:
    """Trials in their own order, as rows of the enrolment and test keys in `sides`."""

    sides: tuple[Keys, Keys]
    enroll: Ints
    test: Ints
    labels: Ints | None = None

    def __len__(self) -> int:
        return len(self.enroll)

    def rows(self) -> tuple[Ints, Ints]:
        return self.enroll, self.test

    def text(self, row: int) -> str:
        return f"{self.sides[0].keys[self.enroll[row]]} {self.sides[1].keys[self.test[row]]}"

    def write(self, stream: IO[bytes], scores: Floats) -> None:
        """Write `enrol test score` lines, with the fewest digits that keep single precision."""
        enroll, test = (side.spaced for side in self.sides)

        def format_lines(rows: slice) -> memoryview:
            values = scores[rows].astype(np.float32)
            if not (finite := np.isfinite(values)).all():
                trial = quoted(self.text(rows.start + finite.argmin()))
                raise InputError(f"the score of {trial} is not finite; are its vectors sound?")
            # orjson writes numbers, as "[1.5,2.0]", several times quicker than NumPy or Arrow.
            text = np.array(memoryview(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)))
            edges = np.r_[0, np.flatnonzero(text == ord(",")), len(text) - 1]
            text[edges] = ord("\n")
            keys = enroll.take(self.enroll[rows]), test.take(self.test[rows])
            return interleaved(*keys, Words.cut(text, edges + 1))

        stream.writelines(parallel_imap(format_lines, blocks(len(self), _WRITE_ROWS)))


class TrialRows:
    """Reads one trial list against the keys of the enrolment and test tables.

    `columns` is the value of --trial-columns.
    """

    def __init__(
        self,
        rxfilename: str,
        enroll: Keys,
        test: Keys,
        *,
        skip_missing: bool,
        columns: str | None = None,
    ) -> None:
        self._rxfilename, self._name, self._columns = rxfilename, display_name(rxfilename), columns
        self._sides, self._skip = (enroll, enroll if test == enroll else test), skip_missing
        self.n_read = self.n_missing = 0

    def batches(self, size: float, *, need_labels: bool = False) -> Iterator[Batch]:
        """Yield about `size` trials at a time. After a fault, read on only to count its kind."""
        enroll, test = (side.words for side in self._sides)

        def look_up(trials: Trials) -> tuple[Trials, Batch]:
            rows = trials.enroll.rows_in(enroll), trials.test.rows_in(test)
            return trials, Batch(self._sides, *rows, trials.labels)

        pending: list[Batch] = []
        complaint, n_joined = "", 0
        for trials, part in map_trials(
            look_up, self._rxfilename, ["label"] * need_labels, self._columns
        ):
            self.n_read += len(part)
            if not (found := (part.enroll >= 0) & (part.test >= 0)).all():
                self.n_missing += int(np.count_nonzero(~found))
                complaint = complaint or self._complain(trials, part, np.flatnonzero(~found))
                labels = None if part.labels is None else part.labels[found]
                part = Batch(self._sides, part.enroll[found], part.test[found], labels)
            pending.append(part)
            if self.n_missing and not self._skip:
                pending.clear()
            elif self.n_read - self.n_missing - n_joined >= size:
                n_joined = self.n_read - self.n_missing
                yield self._join(pending)
        if self.n_missing:
            problem = (
                f"{self._name}: {self.n_missing} of {self.n_read} trials name a key "
                f"that has no vector. {complaint}"
            )
            if self.n_missing == self.n_read:
                raise InputError(f"{problem} No trial can be scored")
            if not self._skip:
                raise InputError(f"{problem} --missing-trials=skip would leave them out")
            warn(f"{problem} They are left out, so join scores and labels by key")
        if any(map(len, pending)):
            yield self._join(pending)

    def _complain(self, trials: Trials, part: Batch, lost: Ints) -> str:
        first, (enroll, test) = int(lost[0]), self._sides
        line = trials.source.line(first)
        parts = [f"The first is on line {line}."]
        for words, rows, side in zip(
            (trials.enroll, trials.test), part.rows(), self._sides, strict=True
        ):
            if unknown := list(words.take(np.flatnonzero(rows < 0)).numbered()[0]):
                parts.append(f"Not in {side.table}: {missing_keys(unknown, side.keys)}.")
        if len(parts) == 3 and trials.enroll[first] in test.keys:
            parts.append("Are the enrolment and test arguments swapped?")
        elif line == len(lost) == 1 and part.enroll[0] == part.test[0]:
            parts.append("Is that line a header row?")
        elif part.enroll.max() < 0 <= part.test.max() and not enroll.grouped:
            parts.append("If the trials name speakers, give their utterances by --enroll-spk2utt.")
        return " ".join(dict.fromkeys(parts))

    def _join(self, pending: list[Batch]) -> Batch:
        """Make one batch of these, and empty the list."""
        enroll, test = map(np.concatenate, zip(*(part.rows() for part in pending), strict=True))
        labels = None
        if any(part.labels is not None for part in pending):
            labels = np.concatenate(
                [
                    np.full(len(p), UNLABELLED, np.int8) if p.labels is None else p.labels
                    for p in pending
                ]
            )
        pending.clear()
        batch = Batch(self._sides, enroll, test, labels)
        if labels is not None:
            row = first_conflict(enroll.astype(np.int64) * len(self._sides[1].keys) + test, labels)
            if row is not None:
                trial = quoted(batch.text(row))
                raise InputError(f"{self._name}: the trial {trial} has conflicting labels")
        return batch
