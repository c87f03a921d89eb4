"""Line up side tables (utt2snr, spk2utt, ...) with the keys of a table of vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Ints, is_every_row, take_rows
from kaldi_mplda.errors import InputError, examples, missing_keys, quoted, warn
from kaldi_mplda.formats.extractor_record import table_extractor
from kaldi_mplda.formats.words import Words
from kaldi_mplda.kaldi.side_tables import WordTable
from kaldi_mplda.kaldi.tables import read_counts, read_number_table, read_word_table, table_name
from kaldi_mplda.kaldi.vectors import StoredTable, VectorTable, open_vectors, read_vectors
from kaldi_mplda.utterances import Utterances, zero_rows

Table = VectorTable | StoredTable

_MOST_BYTES = 1 << 29  # A larger table stays on disk if it can.
_ENTRIES = {
    "snr": "SNR",
    "durations": "duration",
    "originals": "entry",
    "counts": "count",
    "posteriors": "posteriors",
}


def read_usable_vectors(rspecifier: str, remedy: str = "") -> Table:
    """Read a table without its all-zero vectors, which then count as missing.

    Where nothing else would show that they are missing, a `remedy` makes them an error.
    """
    table: Any = open_vectors(rspecifier, _MOST_BYTES)
    if not len(zeros := zero_rows(table.values)):
        return table
    shown = examples([table.keys[row] for row in zeros[:4]])
    problem = f"{table.name}: {len(zeros)} vectors are all zeros, as from a failed extractor"
    if len(zeros) == len(table.keys):
        raise InputError(f"{problem} ({shown}), and there are no others")
    if remedy:
        raise InputError(f"{problem} ({shown}); {remedy}")
    warn(f"{problem} ({shown}); they count as missing")
    kept = np.delete(np.arange(len(table.keys)), zeros)
    name = f"{table.name} (without its all-zero vectors)"
    keys = [table.keys[row] for row in kept.tolist()]
    return replace(table, name=name, keys=keys, values=take_rows(table.values, kept))


class Grouping:
    """A spk2utt-like table: group i, `names[i]`, owns the next `sizes[i]` of `rows`."""

    @classmethod
    def read(
        cls, rspecifier: str, vectors: Table, *, complete: bool = False, inverse: bool = False
    ) -> "Grouping":
        """An `inverse` table is like utt2spk."""
        name, table = table_name(rspecifier), read_word_table(rspecifier, one_each=inverse)
        if inverse and len(table.keys):
            table = _inverted(table)
        else:
            _refuse_utterance_keys(name, table, vectors)
        return cls(name, table, vectors, complete=complete)

    def __init__(self, name: str, table: WordTable, vectors: Table, *, complete: bool) -> None:
        """Utterances with no vector are skipped with a warning, unless `complete` is set."""
        if not len(table.keys):
            raise InputError(f"{name}: the table is empty")
        self.name, self._vectors, rows = name, vectors, table.rows_in(vectors.keys)
        if len(missing := np.flatnonzero(rows < 0)):
            shown = missing_keys(list(table.words.take(missing[:4])), vectors.keys)
            problem = (
                f"{name}: {len(missing)} of {len(rows)} utterances have no vector "
                f"in {vectors.name}: {shown}"
            )
            if complete or len(missing) == len(rows):
                raise InputError(problem)
            warn(f"{problem}; they are skipped")
        owners = np.repeat(np.arange(len(table.keys)), table.sizes)
        sizes = np.bincount(owners[rows >= 0], minlength=len(table.keys))
        self.names = list(table.keys.take(np.flatnonzero(sizes)))
        self.rows, self.sizes = rows[rows >= 0].astype(np.intp), sizes[sizes > 0]
        if np.bincount(self.rows).max() > 1:
            pairs, counts = np.unique(
                np.column_stack([self.labels, self.rows]), axis=0, return_counts=True
            )
            if counts.max() > 1:
                group, row = pairs[counts.argmax()]
                name, key = quoted(self.names[group]), quoted(vectors.keys[row])
                raise InputError(f"{self.name}: {name} lists {key} twice")

    @property
    def labels(self) -> Ints:
        """The number of the group that each of `rows` is in."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def in_table_order(self) -> tuple[Ints, Ints]:
        """The rows in the table's order, so that they need no copy, and each one's speaker.

        Speakers are numbered in sorted order, as labels are in Python.
        """
        self.check_disjoint("speakers")
        order, numbers = np.argsort(self.rows), np.argsort(np.argsort(self.names))
        return self.rows[order], numbers[self.labels[order]]

    def check_disjoint(self, groups: str) -> None:
        if (uses := np.bincount(self.rows)).max() > 1:
            key = self._vectors.keys[np.argmax(uses)]
            raise InputError(f"{self.name}: utterance {quoted(key)} belongs to several {groups}")


def _refuse_utterance_keys(name: str, table: WordTable, vectors: Table) -> None:
    """Recognise utt2spk, segments and the like where a spk2utt is needed."""
    if not len(table.keys) or table.sizes.max() > 4:
        return
    as_keys = (table.keys.rows_in(Words.of(vectors.keys)) >= 0).sum()
    if as_keys > (table.rows_in(vectors.keys) >= 0).sum():
        kind = {1: "utt2spk", 2: "the wrong table"}.get(int(table.sizes.min()), "segments")
        raise InputError(
            f"{name}: its keys are utterances, so it looks like {kind}; spk2utt or "
            "reco2utt is needed: a speaker or recording, then its utterances, on each line"
        )


def _inverted(table: WordTable) -> WordTable:
    speakers, numbers = table.words.numbered()
    utterances = table.keys.take(np.argsort(numbers, kind="stable"))
    return WordTable(speakers, np.bincount(numbers), utterances)


def join_tables(
    vectors: Table,
    tables: Mapping[str, str],
    rows: Ints | None = None,
    speakers: Grouping | None = None,
) -> Utterances:
    """These `rows` of `vectors`, or all. `tables` has an rspecifier for some of the columns."""
    keys, values = vectors.keys, vectors.values
    if rows is not None and not is_every_row(rows, len(keys)):
        keys, values = [keys[row] for row in rows.tolist()], take_rows(values, rows)
    files = {"vectors": vectors.name} | {name: table_name(table) for name, table in tables.items()}
    files |= {"speakers": speakers.name} if speakers else {}
    columns = {name: read_column(name, table, keys, speakers) for name, table in tables.items()}
    stored: Any = values  # A table on disk is indexed as an array is.
    named = Utterances(stored, keys=np.array(keys, object), files=files)
    return replace(named.with_columns(**columns), extractor=table_extractor(vectors.name))


def read_column(
    name: str, rspecifier: str, keys: Sequence[str], speakers: Grouping | None = None
) -> Any:
    """A column of `Utterances` for these keys. An SNR or a duration may be missing for some, and
    as in Kaldi a key that utt2uniq omits is its own original."""
    present: Iterable[str]
    column: Any
    if name == "originals":
        column, missing, present = _read_originals(rspecifier, keys, speakers)
    elif name in ("snr", "durations"):
        numbers = read_number_table(rspecifier)
        column, present = numbers.of(keys), numbers.keys
        missing = np.flatnonzero(np.isnan(column))
    else:
        present = found = (read_counts if name == "counts" else _read_posteriors)(rspecifier)
        column = [found.get(key) for key in keys]
        missing = np.flatnonzero([key not in found for key in keys])
    required = len(missing) == len(keys) or name in ("counts", "posteriors")
    # A missing SNR is left to a check of its own.
    if len(missing) and (required or name == "durations"):
        shown = missing_keys([keys[row] for row in missing[:4]], present)
        problem = f"no {_ENTRIES[name]} for {len(missing)} of {len(keys)} keys: {shown}"
        if required:
            raise InputError(f"{table_name(rspecifier)}: {problem}")
        warn(f"{table_name(rspecifier)}: {problem}")
    return column


def _read_posteriors(rspecifier: str) -> dict[str, Any]:
    table = read_vectors(rspecifier)
    return dict(zip(table.keys, table.values, strict=True))


def _read_originals(
    rspecifier: str, keys: Sequence[str], speakers: Grouping | None
) -> tuple[Ints, Ints, Words]:
    """The number of each key's original, the rows that the table lacks, and its keys."""
    table = read_word_table(rspecifier, one_each=True)
    numbers, originals, missing = table.of(keys)
    are_speakers = speakers and (originals.rows_in(Words.of(speakers.names)) >= 0).all()
    if are_speakers and (originals.rows_in(Words.of(keys)) < 0).all():
        raise InputError(
            f"{table_name(rspecifier)}: it maps utterances to speakers, such as "
            f"{quoted(originals[0])}, so it looks like utt2spk; "
            "utt2uniq maps each noisy copy to its original utterance"
        )
    return numbers, missing, table.keys
