"""Names for array types, and ways to cut up and sample rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kaldi_mplda.parallel import parallel_map

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_MOST_BYTES_READ = 1 << 28  # `take_rows` copies a selection into memory only up to this size.


def blocks(count: int, size: int) -> list[slice]:
    """Cut `count` rows into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def map_rows(function: Callable[[Floats], Floats], values: Floats) -> Floats:
    """Apply a function that treats each row independently, in parallel over blocks of rows."""
    return np.concatenate(parallel_map(lambda b: function(values[b]), blocks(len(values), 512)))


def group_rows(labels: Ints) -> list[tuple[int, Ints]]:
    """Return each label that occurs, with its rows in order. Labels are small and not negative."""
    sizes = np.bincount(labels)
    present = np.flatnonzero(sizes)
    if len(present) <= 1:
        return [(int(label), np.arange(len(labels))) for label in present]
    # NumPy sorts 8- and 16-bit integers by radix, in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return list(zip(present.tolist(), np.split(order, np.cumsum(sizes[present])[:-1]), strict=True))


def group_sums(values: Floats, labels: Ints) -> Floats:
    """The sum of the rows of each label. Labels run from 0, with none left out."""
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    sums, starts = np.empty((len(sizes), *values.shape[1:]), values.dtype), run_starts(sizes)
    # Summing all groups of one size at once is several times quicker than `np.add.reduceat`.
    for size, groups in group_rows(sizes):
        sums[groups] = values[order[starts[groups, None] + np.arange(size)]].sum(axis=1)
    return sums


def group_means(values: Floats, labels: Ints) -> Floats:
    """The mean row of each label, in double precision."""
    return group_sums(values, labels) / np.bincount(labels)[:, None]


def sample_rows(count: int, size: int) -> Ints:
    """At most `size` of `count` rows, in order, and the same ones on every run and machine."""
    # Multiples of the golden ratio spread evenly. Unlike a stride, they cannot fall in step with
    # a table in which every recording is followed by the same number of copies.
    keys = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.sort(np.argsort(keys)[:size])


def shuffle_keys(vectors: Floats) -> Floats:
    """Sort keys that mix vectors well, and the same way in whatever order they came.

    A key is the fractional part of a vector's projection on a fixed direction, measured in
    quarters of a standard deviation. Unlike a hash it survives rounding, so a text archive gives
    the same sample as a binary one.
    """
    direction = np.sin(np.arange(1, vectors.shape[1] + 1) ** 2.0)
    projections = map_rows(lambda some: some @ direction, vectors)
    return (projections - projections.mean()) * 4 / (projections.std() or 1) % 1


def is_every_row(rows: Ints, count: int) -> bool:
    """Whether `rows` is 0, 1, ..., `count` - 1, so that indexing by it would only make a copy."""
    return len(rows) == count and bool((rows == np.arange(count)).all())


@dataclass(frozen=True, eq=False)
class RowView:
    """Stands for `values[rows]` without copying it. Indexing it by rows gives an array."""

    values: Floats
    rows: Ints

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.values.shape[1]

    @property
    def dtype(self) -> "np.dtype[Any]":
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self.shape[1] * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.rows)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self[:], dtype)

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return self.values[self.rows[rows]]

    def subset(self, rows: Ints | slice) -> "RowView":
        return RowView(self.values, self.rows[rows])


def take_rows(values: Any, rows: Ints | slice) -> Any:
    """Return `values[rows]`. A large selection from a `RowView` or from disk stays a view."""
    if hasattr(values, "subset") and (some := values.subset(rows)).nbytes > _MOST_BYTES_READ:
        return some
    return values[rows]


def thinned(values: Floats, most: int) -> Floats:
    """Take every n-th row, with the smallest n that leaves no more than `most` rows."""
    return values[:: -(-len(values) // most)]


def run_starts(sizes: Ints) -> Ints:
    """The row at which each group starts, if groups of these sizes follow one another."""
    return np.cumsum(sizes) - sizes
