"""Vectors that stay in their binary archives, and are read when rows are asked for."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks, group_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.uniform import BinaryForm
from kaldi_mplda.parallel import parallel_map

_BLOCK_BYTES = 1 << 20
_WIDEST_GAP = 1 << 13  # Reading across this many bytes costs about as much as another system call.


@dataclass(frozen=True)
class StoredVectors:
    """An (n, D) array on disk. Indexing it, with whatever indexes an array's rows and then perhaps
    its columns, reads those rows into an ordinary array.

    Row i is the object at `offsets[i]` of `paths[files[i]]`. The files are read, not mapped, so
    none of them counts towards the process's memory, and none stays open.
    """

    form: BinaryForm
    paths: Sequence[str]
    versions: Sequence[tuple[int, ...]]
    files: Ints
    offsets: Ints

    ndim = 2

    @classmethod
    def of(
        cls, form: BinaryForm, paths: Sequence[str], files: Ints, offsets: Ints
    ) -> "StoredVectors":
        paths = [os.path.realpath(path) for path in paths]
        return cls(form, paths, list(map(_version, paths)), files, offsets)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.form.dimension

    @property
    def dtype(self) -> "np.dtype[Any]":
        return self.form.dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self.form.dimension * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.offsets)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Floats:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        shape, chosen = np.shape(self.offsets[rows]), self.subset(rows)
        values = np.empty((len(chosen), *np.empty(self.shape[1])[columns].shape), self.dtype)

        def keep(rows: Ints, block: Floats) -> None:
            values[rows] = block[:, columns]

        if not (sound := chosen.visit(keep)).all():
            path = self.paths[chosen.files[sound.argmin()]]
            raise InputError(f"{path} was changed or removed while its vectors were in use")
        return values.reshape(shape + values.shape[1:])

    def subset(self, rows: ArrayLike | slice) -> "StoredVectors":
        """These rows, still on disk."""
        index: Any = rows
        files, offsets = np.reshape(self.files[index], -1), np.reshape(self.offsets[index], -1)
        return replace(self, files=files, offsets=offsets)

    def visit(self, use: Callable[[Ints, Floats], None]) -> Bools:
        """Call `use(rows, values)` on blocks of rows, from several threads and in the order of the
        files. Return which rows are sound: whole, of the right form, and finite."""
        sound, size = np.zeros(len(self), bool), 1 + _BLOCK_BYTES // self.form.size

        def read(rows: Ints) -> None:
            if (found := self._read(rows)) is not None:
                values, sound[rows] = self.form.decode(*found)
                use(rows, values)

        parts = []
        for file, rows in group_rows(self.files):
            rows = rows[self.offsets[rows] + self.form.size <= self.versions[file][0]]
            rows = rows[np.argsort(self.offsets[rows])]
            parts += [rows[block] for block in blocks(len(rows), size)]
        parallel_map(read, parts)
        return sound

    def _read(self, rows: Ints) -> tuple[Any, Ints] | None:
        """The stretches of one file that hold these rows, end to end, and each row's start."""
        offsets, size, file = self.offsets[rows], self.form.size, self.files[rows[0]]
        is_first = np.append(True, np.diff(offsets) > size + _WIDEST_GAP)
        begins = offsets[is_first]
        lengths = offsets[np.roll(is_first, -1)] + size - begins
        places = np.cumsum(lengths) - lengths
        data = np.empty(lengths.sum(), np.uint8).data
        try:
            with open(self.paths[file], "rb", buffering=0) as stream:
                for begin, place, length in np.column_stack([begins, places, lengths]).tolist():
                    stream.seek(begin)
                    if stream.readinto(data[place : place + length]) != length:
                        return None
        except OSError:
            return None
        if _version(self.paths[file]) != self.versions[file]:
            return None
        return data, offsets + (places - begins)[np.cumsum(is_first) - 1]


def _version(path: str) -> tuple[int, ...]:
    """A file's size, and what else changes when it is rewritten."""
    try:
        status = os.stat(path)
    except OSError:
        return (0,)
    return status.st_size, status.st_ino, status.st_mtime_ns
