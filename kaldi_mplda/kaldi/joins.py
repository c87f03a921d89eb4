"""Line up side tables (utt2snr, spk2utt, ...) with the rows of a table of vectors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import TypeVar

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError, examples, quoted, warn
from kaldi_mplda.kaldi.tables import (
    read_counts,
    read_floats,
    read_token_lists,
    read_tokens,
    table_name,
)
from kaldi_mplda.kaldi.vectors import VectorTable, read_vectors
from kaldi_mplda.limits import MAX_SNR_DB

Value = TypeVar("Value")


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

    def check_disjoint(self) -> None:
        if (uses := np.bincount(self.rows)).max() > 1:
            key = self._vectors.keys[np.argmax(uses)]
            raise InputError(f"{self.name}: utterance {quoted(key)} belongs to several speakers")

    def _report_missing(
        self, lists: dict[str, list[str]], missing: list[str], vectors: VectorTable, fatal: bool
    ) -> None:
        total = sum(map(len, lists.values()))
        if total == len(lists) and sum(key in vectors.rows for key in lists) > total - len(missing):
            raise InputError(
                f"{self.name}: its keys are utterances, so it looks like utt2spk; "
                "spk2utt is needed, with a speaker and then its utterances on each line"
            )
        problem = (
            f"{self.name}: {len(missing)} of {total} utterances have no vector "
            f"in {vectors.name} ({examples(missing)})"
        )
        if fatal:
            raise InputError(problem)
        warn(f"{problem}; they are skipped")


def join_snr(rspecifier: str, keys: Sequence[str]) -> Floats:
    """The SNR of each key, or NaN if it has none."""
    snr = np.fromiter(map(read_floats(rspecifier).get, keys, repeat(np.nan)), float, len(keys))
    if len(rows := np.flatnonzero(np.abs(snr) > MAX_SNR_DB)):
        key, value = quoted(keys[rows[0]]), snr[rows[0]]
        raise InputError(f"{table_name(rspecifier)}: key {key}: {value:g} is no SNR in dB")
    return snr


def join_durations(rspecifier: str, keys: Sequence[str]) -> Floats:
    durations = np.array(_join(rspecifier, read_floats(rspecifier), keys, "duration"))
    if durations.min() <= 0:
        key = keys[int(np.argmin(durations))]
        raise InputError(
            f"{table_name(rspecifier)}: key {quoted(key)}: a duration must be positive"
        )
    return durations


def join_counts(rspecifier: str, keys: Sequence[str]) -> Floats:
    return np.array(_join(rspecifier, read_counts(rspecifier), keys, "count"), float)


def join_originals(rspecifier: str, keys: Sequence[str]) -> Ints:
    """Number the recordings. As in Kaldi, a key that utt2uniq omits is its own original."""
    table = read_tokens(rspecifier)
    if table.keys().isdisjoint(keys):
        raise InputError(lacks(rspecifier, "entry", keys, keys))
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in map(table.get, keys, keys)])


def join_posteriors(rspecifier: str, keys: Sequence[str]) -> Floats:
    table = read_vectors(rspecifier)
    weights = table.values[_join(rspecifier, table.rows, keys, "posteriors")].astype(float)
    totals = weights.sum(axis=1, keepdims=True)
    if len(rows := np.flatnonzero((weights < 0).any(axis=1) | (totals[:, 0] == 0))):
        raise InputError(
            f"{table.name}: key {quoted(keys[rows[0]])}: "
            "posteriors must not be negative (no logs), nor all zero"
        )
    return weights / totals


def _join(
    rspecifier: str, table: Mapping[str, Value], keys: Sequence[str], what: str
) -> list[Value]:
    if missing := [key for key in keys if key not in table]:
        raise InputError(lacks(rspecifier, what, missing, keys))
    return [table[key] for key in keys]


def lacks(rspecifier: str, what: str, missing: Sequence[str], keys: Sequence[str]) -> str:
    """Say which keys a table has nothing for."""
    share = f"{len(missing)} of {len(keys)} keys"
    return f"{table_name(rspecifier)}: no {what} for {share} ({examples(missing)})"
