"""Millions of keys or numbers as text, without a Python object for each.

This is all our use of Arrow. The kernels used here run on the caller's thread and release the
interpreter's lock, so `parallel` decides the number of threads and a forked child can use them.
Arrays go in and out as buffers, because Arrow's own converters import pandas if it is installed.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.text import number


@dataclass(frozen=True)
class Words:
    """An array of strings."""

    array: Any

    @classmethod
    def of(cls, words: Iterable[str], end: str = "") -> "Words":
        """These words, which hold no tab, each followed by `end`."""
        data = f"{end}\t".join([*words, ""]).encode()
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\t"))
        return cls.spans(data, np.append(0, ends + 1)[:-1], ends)

    @classmethod
    def spans(cls, data: Any, starts: Ints, ends: Ints) -> "Words":
        """`data[start:end]` for spans of UTF-8 that follow each other."""
        edges = np.zeros(2 * len(starts) + 1, np.int64)
        edges[1::2], edges[2::2] = starts, ends
        return cls.cut(data, edges).take(np.arange(1, len(edges), 2))

    @classmethod
    def cut(cls, data: Any, edges: Ints) -> "Words":
        """The pieces of `data` between these rising int64 positions."""
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
        return cls(pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers))

    @classmethod
    def concatenate(cls, parts: Sequence["Words"]) -> "Words":
        return cls(pa.concat_arrays([part.array for part in parts]))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, row: int | np.integer[Any]) -> str:
        return self.array[int(row)].as_py()

    def __iter__(self) -> Iterator[str]:
        return iter(self.array.to_pylist())

    def take(self, rows: Ints) -> "Words":
        return Words(pc.take(self.array, _to_arrow(rows)))

    def lower(self) -> "Words":
        return Words(pc.ascii_lower(self.array))

    def rows_in(self, table: "Words") -> Ints:
        """The row of each word in `table`, or -1. Every call hashes the whole table,
        unless the two are the same. The words of the table must be distinct."""
        if self.array.equals(table.array):
            return np.arange(len(self), dtype=np.int32)
        rows = pc.index_in(self.array, table.array)
        return _to_numpy(pc.fill_null(rows, _to_arrow(np.array([-1], np.int32))[0]), np.int32)

    def are_distinct(self) -> bool:
        is_sorted = pc.all(pc.less(self.array[:-1], self.array[1:])).as_py()
        return is_sorted or len(pc.unique(self.array)) == len(self)

    def numbered(self) -> tuple["Words", Ints]:
        """The distinct words in order of appearance, and the row of each word among them."""
        encoded = self.array.dictionary_encode()
        return Words(encoded.dictionary), _to_numpy(encoded.indices, np.int32)

    def floats(self, dtype: DTypeLike = np.float64) -> Floats:
        """The words as numbers. What `number` would refuse is NaN or infinite."""
        try:
            return _to_numpy(self.array.cast(pa.from_numpy_dtype(np.dtype(dtype))), dtype)
        except pa.ArrowInvalid:
            with np.errstate(over="ignore"):
                return np.array([_number_or_nan(word) for word in self], dtype)


def interleaved(*columns: Words) -> memoryview:
    """The bytes of the first word of every column, then of the second, and so on."""
    order = np.arange(len(columns) * len(columns[0])).reshape(len(columns), -1).T.ravel()
    _, edges, data = Words.concatenate(columns).take(order).array.buffers()
    return memoryview(data)[: np.frombuffer(edges, np.int64)[len(order)]]


def _to_arrow(values: Ints) -> Any:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _to_numpy(array: Any, dtype: DTypeLike) -> NDArray[Any]:
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array))


def _number_or_nan(word: str) -> float:
    try:
        return number(word.encode())
    except InputError:
        return math.nan
