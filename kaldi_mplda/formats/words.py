"""Millions of keys or numbers as text, without a Python object for each.

This is all our use of Arrow. The kernels used here run on the caller's thread and release the
interpreter's lock, so `parallel` decides the number of threads and a forked child can use them.
Arrays go in and out as buffers, because Arrow's own converters import pandas if it is installed.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.text import number

_FEW_WORDS = 1 << 13
# Mask n keeps the first n bytes of a 64-bit integer.
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)


@dataclass(frozen=True)
class Words:
    """An array of strings."""

    array: Any

    @classmethod
    def of(cls, words: Iterable[str], end: str = "") -> "Words":
        """These words, which hold no white space, each followed by the space or line feed `end`."""
        gap = end or " "
        data = gap.join(chain(words, [""])).encode()
        edges = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord(gap)) + 1)
        return cls.cut(data, edges) if end else cls.spans(data, edges[:-1], edges[1:] - 1)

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
        """The row of each word in `table`, whose words are distinct, or -1."""
        if self.array.equals(table.array):
            return np.arange(len(self), dtype=np.int32)
        if len(table) > _FEW_WORDS and (index := table._index):
            longest, known, known_rows = index
            hashes = self._hashes(longest)
            order, rows = np.argsort(hashes), np.empty(len(self), np.int32)
            rows[order] = known_rows[np.searchsorted(known[:-1], hashes[order])]
            same = pc.equal(self.array, table.take(rows).array).cast(pa.int8())
            return np.where(_to_numpy(same, np.bool_), rows, np.int32(-1))
        found = pc.index_in(self.array, table.array)
        if found.null_count:
            found = pc.fill_null(found, _to_arrow(np.array([-1], np.int32))[0])
        return _to_numpy(found, np.int32)

    def are_distinct(self) -> bool:
        is_sorted = pc.all(pc.less(self.array[:-1], self.array[1:])).as_py()
        return bool(is_sorted or self._index) or len(pc.unique(self.array)) == len(self)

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

    @cached_property
    def _index(self) -> tuple[int, Ints, Ints] | None:
        """The longest word's size, the sorted hashes, and their rows. None if two hashes are equal.

        Arrow keeps no hash table between calls, and building a large one for every block of a
        list would take most of its time.
        """
        longest = int(np.diff(self._buffers()[0]).max(initial=0))
        hashes = self._hashes(longest)
        rows = np.argsort(hashes).astype(np.int32)
        hashes = hashes[rows]
        return None if (hashes[1:] == hashes[:-1]).any() else (longest, hashes, rows)

    def _hashes(self, n_bytes: int) -> Ints:
        """A 64-bit hash of the first `n_bytes` of each word, taken eight bytes at a time."""
        edges, data = self._buffers()
        hashes = np.zeros(len(self), np.uint64)
        for rows in blocks(len(self), 1 << 14):
            bounds, total = edges[rows.start : rows.stop + 1], hashes[rows]
            padded = bytes(data[bounds[0] : bounds[-1]]) + bytes(n_bytes + 8)
            eights = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
            starts, sizes = bounds[:-1] - bounds[0], np.diff(bounds)
            for done in range(0, n_bytes, 8):
                total ^= eights[done:][starts] & _FIRST_BYTES.take(sizes - done, mode="clip")
                total *= np.uint64(0x9E3779B97F4A7C15)
                total ^= total >> np.uint64(32)
        return hashes

    def _buffers(self) -> tuple[Ints, memoryview]:
        """The n + 1 edges of the words, and their bytes."""
        _, edges, data = self.array.buffers()
        return np.frombuffer(edges, np.int64, len(self) + 1), memoryview(data or b"")


def interleaved(*columns: Words) -> memoryview:
    """The bytes of the first word of every column, then of the second, and so on."""
    order = _interleaving_order(len(columns), len(columns[0]))
    edges, data = Words.concatenate(columns).take(order)._buffers()
    return data[: edges[-1]]


@lru_cache(maxsize=1)
def _interleaving_order(n_columns: int, n_rows: int) -> Ints:
    return np.arange(n_columns * n_rows).reshape(n_columns, n_rows).T.ravel()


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
