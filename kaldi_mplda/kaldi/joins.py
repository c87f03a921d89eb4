"""Line up side tables (utt2snr, spk2utt, ...) with the keys of a table of vectors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Ints, is_every_row
from kaldi_mplda.errors import InputError, examples, missing_keys, naming, quoted, warn
from kaldi_mplda.kaldi.tables import (
    read_counts,
    read_floats,
    read_token_lists,
    read_tokens,
    table_name,
)
from kaldi_mplda.kaldi.vectors import VectorTable, read_vectors
from kaldi_mplda.utterances import Utterances, zero_rows


def read_usable_vectors(rspecifier: str) -> VectorTable:
    """Read a table without its all-zero vectors, which then count as missing."""
    table = read_vectors(rspecifier)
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
    name = f"{table.name} (without its all-zero vectors)"
    return VectorTable(name, [table.keys[row] for row in kept.tolist()], table.values[kept])


class Grouping:
    """A spk2utt-like table: group i, `names[i]`, owns the next `sizes[i]` of `rows`."""

    def __init__(self, rspecifier: str, vectors: VectorTable, *, complete: bool = False) -> None:
        """Utterances with no vector are skipped with a warning, unless `complete` is set."""
        self.name, lists = table_name(rspecifier), read_token_lists(rspecifier)
        if not lists:
            raise InputError(f"{self.name}: the table is empty")
        keys = list(chain.from_iterable(lists.values()))
        rows = np.fromiter(map(vectors.rows.get, keys, repeat(-1)), np.intp, len(keys))
        owners = np.repeat(np.arange(len(lists)), list(map(len, lists.values())))
        found = rows >= 0
        if not found.all():
            self._report_missing(
                lists,
                [keys[i] for i in np.flatnonzero(~found)],
                vectors,
                complete or not found.any(),
            )
        sizes = np.bincount(owners[found], minlength=len(lists))
        self.names = [name for name, size in zip(lists, sizes, strict=True) if size]
        self.rows, self.sizes = rows[found], sizes[sizes > 0]
        self._vectors = vectors
        if np.bincount(self.rows).max() > 1:
            for name, members in lists.items():
                if len(set(members)) < len(members):
                    twice = Counter(members).most_common(1)[0][0]
                    raise InputError(f"{self.name}: {quoted(name)} lists {quoted(twice)} twice")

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

    def _report_missing(
        self, lists: dict[str, list[str]], missing: list[str], vectors: VectorTable, fatal: bool
    ) -> None:
        total, sizes = sum(map(len, lists.values())), set(map(len, lists.values()))
        if sum(key in vectors.rows for key in lists) > total - len(missing) and max(sizes) <= 4:
            kind = (
                "utt2spk" if sizes == {1} else "segments" if min(sizes) >= 3 else "the wrong table"
            )
            raise InputError(
                f"{self.name}: its keys are utterances, so it looks like {kind}; spk2utt or "
                "reco2utt is needed: a speaker or recording, then its utterances, on each line"
            )
        problem = (
            f"{self.name}: {len(missing)} of {total} utterances have no vector "
            f"in {vectors.name}: {missing_keys(missing, vectors.keys)}"
        )
        if fatal:
            raise InputError(problem)
        warn(f"{problem}; they are skipped")


def join_tables(
    vectors: VectorTable,
    tables: Mapping[str, str],
    rows: Ints | None = None,
    speakers: Grouping | None = None,
) -> Utterances:
    """These `rows` of `vectors`, or all. `tables` has an rspecifier for some of the columns."""
    keys, values = vectors.keys, vectors.values
    if rows is not None and not is_every_row(rows, len(keys)):
        keys, values = [keys[row] for row in rows.tolist()], values[rows]
    files = {"vectors": vectors.name} | {name: table_name(table) for name, table in tables.items()}
    files |= {"speakers": speakers.name} if speakers else {}
    columns = {name: _column(name, table, keys, speakers) for name, table in tables.items()}
    return Utterances(values, keys=np.array(keys, object), files=files).with_columns(**columns)


def _read_posteriors(rspecifier: str) -> Mapping[str, Any]:
    weights = read_vectors(rspecifier)
    return dict(zip(weights.keys, weights.values, strict=True))


# For each column of `Utterances`: its reader, and what a missing entry is called.
_COLUMNS: dict[str, tuple[Callable[[str], Mapping[str, Any]], str]] = {
    "snr": (read_floats, "SNR"),
    "durations": (read_floats, "duration"),
    "counts": (read_counts, "count"),
    "originals": (read_tokens, "entry"),
    "posteriors": (_read_posteriors, "posteriors"),
}


def _column(name: str, rspecifier: str, keys: Sequence[str], speakers: Grouping | None) -> Any:
    read, what = _COLUMNS[name]
    table = read(rspecifier)
    # An SNR may be missing, and as in Kaldi a key that utt2uniq omits is its own original.
    optional = name in ("snr", "originals") and any(map(table.__contains__, keys))
    with naming(table_name(rspecifier)):
        if not optional and (missing := [key for key in keys if key not in table]):
            shown = missing_keys(missing, table)
            raise InputError(f"no {what} for {len(missing)} of {len(keys)} keys: {shown}")
        if name == "originals" and speakers:
            originals = set(table.values())
            if originals >= set(speakers.names) and originals.isdisjoint(keys):
                raise InputError(
                    f"it maps utterances to speakers, such as {quoted(speakers.names[0])}, so it "
                    "looks like utt2spk; utt2uniq maps each noisy copy to its original utterance"
                )
    if name == "originals":
        numbers: dict[str, int] = {}
        return [
            numbers.setdefault(original, len(numbers)) for original in map(table.get, keys, keys)
        ]
    return list(map(table.get, keys, repeat(np.nan)))
