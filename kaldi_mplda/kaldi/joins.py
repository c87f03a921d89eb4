"""Line up side tables (utt2snr, spk2utt, ...) with the keys of a table of vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Ints, is_every_row, take_rows
from kaldi_mplda.errors import InputError, examples, missing_keys, quoted, warn
from kaldi_mplda.kaldi.side_tables import WordTable
from kaldi_mplda.kaldi.tables import read_counts, read_number_table, read_word_table, table_name
from kaldi_mplda.kaldi.vectors import StoredTable, VectorTable, open_vectors, read_vectors
from kaldi_mplda.kaldi.words import Words
from kaldi_mplda.utterances import Utterances, zero_rows

Table = VectorTable | StoredTable

_MOST_BYTES = 1 << 29  # a larger table stays on disk if it can


def read_usable_vectors(rspecifier: str) -> Table:
    """Read a table without its all-zero vectors, which then count as missing."""
    table: Any = open_vectors(rspecifier, _MOST_BYTES)
    if not len(zeros := zero_rows(table.values)):
        return table
    keys = examples([table.keys[row] for row in zeros[:4]])
    problem = (
        f"{table.name}: {len(zeros)} vectors are all zeros, as from a failed extractor ({keys})"
    )
    if len(zeros) == len(table.keys):
        raise InputError(f"{problem}, and there are no others")
    warn(f"{problem}; they count as missing")
    kept = np.delete(np.arange(len(table.keys)), zeros)
    name, own = (
        f"{table.name} (without its all-zero vectors)",
        [table.keys[row] for row in kept.tolist()],
    )
    return replace(table, name=name, keys=own, values=take_rows(table.values, kept))


class Grouping:
    """A spk2utt-like table: group i, `names[i]`, owns the next `sizes[i]` of `rows`."""

    def __init__(
        self,
        source: str | tuple[str, WordTable],
        vectors: Table,
        *,
        complete: bool = False,
        inverse: bool = False,
    ) -> None:
        """Utterances with no vector are skipped with a warning, unless `complete` is set.
        An `inverse` table is like utt2spk. `source` is an rspecifier, or a name and a table."""
        if isinstance(source, str):
            source = table_name(source), read_word_table(source, one_each=inverse)
        (self.name, table), self._vectors = source, vectors
        if not len(table.keys):
            raise InputError(f"{self.name}: the table is empty")
        table = _inverted(table) if inverse else table
        rows, owners = (
            table.rows_in(vectors.keys),
            np.repeat(np.arange(len(table.keys)), table.sizes),
        )
        if not (found := rows >= 0).all():
            self._report_missing(
                table, np.flatnonzero(~found), complete or not found.any(), inverse
            )
        sizes = np.bincount(owners[found], minlength=len(table.keys))
        self.names = list(table.keys.take(np.flatnonzero(sizes)))
        self.rows, self.sizes = rows[found].astype(np.intp), sizes[sizes > 0]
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
        if (uses := np.bincount(self.rows)).max() > 1:
            key = self._vectors.keys[np.argmax(uses)]
            raise InputError(f"{self.name}: utterance {quoted(key)} belongs to several speakers")
        order, numbers = np.argsort(self.rows), np.argsort(np.argsort(self.names))
        return self.rows[order], numbers[self.labels[order]]

    def _report_missing(self, table: WordTable, missing: Ints, fatal: bool, inverse: bool) -> None:
        vectors, total = self._vectors, len(table.words)
        as_utterances = (table.keys.rows_in(Words.of(vectors.keys)) >= 0).sum()
        if as_utterances > total - len(missing) and table.sizes.max() <= 4 and not inverse:
            kind = {1: "utt2spk", 2: "the wrong table"}.get(int(table.sizes.min()), "segments")
            raise InputError(
                f"{self.name}: its keys are utterances, so it looks like {kind}; spk2utt or "
                "reco2utt is needed: a speaker or recording, then its utterances, on each line"
            )
        problem = (
            f"{self.name}: {len(missing)} of {total} utterances have no vector "
            f"in {vectors.name}: {missing_keys(list(table.words.take(missing[:4])), vectors.keys)}"
        )
        if fatal:
            raise InputError(problem)
        warn(f"{problem}; they are skipped")


def _inverted(table: WordTable) -> WordTable:
    speakers, numbers = table.words.numbered()
    return WordTable(
        speakers, np.bincount(numbers), table.keys.take(np.argsort(numbers, kind="stable"))
    )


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
    stored: Any = values  # where it is on disk, it is indexed as an array is
    return Utterances(stored, keys=np.array(keys, object), files=files).with_columns(**columns)


def read_column(
    name: str, rspecifier: str, keys: Sequence[str], speakers: Grouping | None = None
) -> Any:
    """A column of `Utterances` for these keys. An SNR or a duration may be missing for some, and
    as in Kaldi a key that utt2uniq omits is its own original."""
    present: Iterable[str]
    column: Any
    if name == "originals":
        table = read_word_table(rspecifier, one_each=True)
        (column, originals, missing), present = table.of(keys), table.keys
        as_keys, as_speakers = (
            originals.rows_in(Words.of(some)) >= 0
            for some in (keys, speakers.names if speakers else [])
        )
        if as_speakers.all() and not as_keys.any():
            raise InputError(
                f"{table_name(rspecifier)}: it maps utterances to speakers, such as "
                f"{quoted(originals[0])}, so it looks like utt2spk; "
                "utt2uniq maps each noisy copy to its original utterance"
            )
    elif name in ("snr", "durations"):
        numbers = read_number_table(rspecifier)
        column, present = numbers.of(keys), numbers.keys
        missing = np.flatnonzero(np.isnan(column))
    else:
        weights = read_vectors(rspecifier) if name == "posteriors" else None
        present = found = (
            dict(zip(weights.keys, weights.values, strict=True))
            if weights
            else read_counts(rspecifier)
        )
        column, missing = (
            [found.get(key) for key in keys],
            np.flatnonzero([key not in found for key in keys]),
        )
    required = len(missing) == len(keys) or name in ("counts", "posteriors")
    if len(missing) and (required or name == "durations"):
        what = {"snr": "SNR", "originals": "entry", "posteriors": name}.get(name, name[:-1])
        shown = missing_keys([keys[row] for row in missing[:4]], present)
        problem = (
            f"{table_name(rspecifier)}: no {what} for {len(missing)} of {len(keys)} keys: {shown}"
        )
        if required:
            raise InputError(problem)
        warn(problem)
    return column
