"""Turn a trial list into row numbers, in batches, and write scores back beside its keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import polars as pl

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError, examples, quoted, warn
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.kaldi.trials import UNLABELLED, Trials, first_conflict, read_trials
from kaldi_mplda.parallel import prefetched

_WRITE_ROWS = 1 << 20


@dataclass(frozen=True)
class Keys:
    """What one column of the trials may name, and the table that messages should blame."""

    table: str
    keys: Sequence[str]


@dataclass(frozen=True)
class Batch:
    """Trials in their own order. `keys` holds both columns as enums, whose codes are the rows."""

    keys: pl.DataFrame
    labels: Ints | None

    def __len__(self) -> int:
        return self.keys.height

    def rows(self) -> tuple[Ints, Ints]:
        enroll, test = (column.to_physical().to_numpy().astype(np.int32) for column in self.keys)
        return enroll, test

    def write(self, stream: IO[bytes], scores: Floats) -> None:
        for rows in blocks(len(self), _WRITE_ROWS):
            lines = self.keys[rows].with_columns(score=scores[rows].astype(np.float32))
            lines.write_csv(stream, include_header=False, separator=" ", quote_style="never")


class TrialRows:
    """Reads one trial list against the keys of the enrolment and test tables."""

    def __init__(self, rxfilename: str, enroll: Keys, test: Keys, *, skip_missing: bool) -> None:
        self._rxfilename, self._name = rxfilename, display_name(rxfilename)
        self._sides, self._skip = (enroll, test), skip_missing
        # Built once: making such an expression takes time in proportion to the number of keys.
        first = pl.Enum(enroll.keys).to_dtype_expr()
        enums = first, first if test.keys is enroll.keys else pl.Enum(test.keys).to_dtype_expr()
        self._casts = [pl.nth(i).cast(enum, strict=False) for i, enum in enumerate(enums)]
        self._complaint = ""
        self.n_read = self.n_missing = 0

    def batches(self, size: float, *, need_labels: bool = False) -> Iterator[Batch]:
        """Yield about `size` trials at a time. After a fault, read on only to count its kind."""
        pending: list[Batch] = []
        for trials in prefetched(read_trials(self._rxfilename, need_labels=need_labels)):
            pending.append(self._look_up(trials))
            if self.n_missing and not self._skip:
                pending.clear()
            elif sum(map(len, pending)) >= size:
                yield self._join(pending)
        if self.n_missing:
            problem = (
                f"{self._name}: {self.n_missing} of {self.n_read} trials name a key "
                f"that has no vector. {self._complaint}"
            )
            if self.n_missing == self.n_read:
                raise InputError(f"{problem} No trial can be scored")
            if not self._skip:
                raise InputError(f"{problem} --missing-trials=skip would leave them out")
            warn(f"{problem} They are left out, so join scores and labels by key")
        if any(map(len, pending)):
            yield self._join(pending)

    def _look_up(self, trials: Trials) -> Batch:
        keys = pl.DataFrame({"enroll": trials.enroll, "test": trials.test}).select(self._casts)
        self.n_read += keys.height
        if not any(column.has_nulls() for column in keys):
            return Batch(keys, trials.labels)
        found = keys["enroll"].is_not_null() & keys["test"].is_not_null()
        self.n_missing += keys.height - int(found.sum())
        self._complaint = self._complaint or self._complain(trials, keys, found.not_().arg_true())
        labels = None if trials.labels is None else trials.labels[found.to_numpy()]
        return Batch(keys.filter(found), labels)

    def _complain(self, trials: Trials, keys: pl.DataFrame, rows: pl.Series) -> str:
        line = trials.source.line(rows[0])
        parts = [f"The first is on line {line}."]
        for words, column, side in zip(
            (trials.enroll, trials.test), keys, self._sides, strict=True
        ):
            if unknown := words.filter(column.is_null()).unique(maintain_order=True)[:4].to_list():
                parts.append(f"Not in {side.table}: {examples(unknown)}.")
        if len(parts) == 3 and trials.enroll[rows[0]] in self._sides[1].keys:
            parts.append("Are the enrolment and test arguments swapped?")
        elif line == 1 and len(rows) == 1 and keys.row(0) == (None, None):
            parts.append("Is that line a header row?")
        return " ".join(parts)

    def _join(self, pending: list[Batch]) -> Batch:
        """Make one batch of these, and empty the list."""
        labels = None
        if any(part.labels is not None for part in pending):
            labels = np.concatenate(
                [
                    np.full(len(p), UNLABELLED, np.int8) if p.labels is None else p.labels
                    for p in pending
                ]
            )
        batch = Batch(pl.concat([part.keys for part in pending]), labels)
        pending.clear()
        if labels is not None:
            enroll, test = batch.rows()
            row = first_conflict(enroll.astype(np.int64) * len(self._sides[1].keys) + test, labels)
            if row is not None:
                trial = quoted(" ".join(batch.keys.row(row)))
                raise InputError(f"{self._name}: the trial {trial} has conflicting labels")
        return batch
