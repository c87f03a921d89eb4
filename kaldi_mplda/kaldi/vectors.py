"""Read a table of i-vectors or embeddings into one matrix, or leave a large one on disk.

An archive is decoded a few megabytes at a time, so a table costs little more than its matrix.
"""

import math
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import IO

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.errors import InputError, memory_for, naming, quoted
from kaldi_mplda.formats.embeddings import ZIP_MARK, npz_entries, read_embedding, read_single_vector
from kaldi_mplda.kaldi.archive import duplicate_key, entries, load
from kaldi_mplda.kaldi.objects import Reader
from kaldi_mplda.kaldi.overwrites import reading
from kaldi_mplda.kaldi.specifiers import Rspecifier, parse_rspecifier
from kaldi_mplda.kaldi.stored import StoredVectors
from kaldi_mplda.kaldi.streams import (
    Buffer,
    display_name,
    file_size,
    is_gzip,
    mapped,
    open_input,
    read_bytes,
    split_offset,
)
from kaldi_mplda.kaldi.text import read_file, without_mark
from kaldi_mplda.kaldi.uniform import BinaryForm, decode_keys, decode_text, split_script

_FEWEST_TEXT_BYTES = 1 << 19  # For less text than this, importing Arrow costs more than it saves.
_BINARY_BYTES = 1 << 20
_TEXT_BYTES = 1 << 23


@dataclass(frozen=True)
class KeyedRows:
    """The keys of a table of vectors.

    Attributes:
        name: how messages refer to the table.
        keys: its n keys, in the order of the file.
        rows: the row of each key.
    """

    name: str
    keys: list[str]

    @cached_property
    def rows(self) -> dict[str, int]:
        return dict(zip(self.keys, range(len(self.keys)), strict=True))


@dataclass(frozen=True)
class VectorTable(KeyedRows):
    """`values` (n, D) has a row for each key."""

    values: Floats


@dataclass(frozen=True)
class StoredTable(KeyedRows):
    """As `VectorTable`, but the `values` are on disk until they are indexed."""

    values: StoredVectors


def read_vectors(rspecifier: str) -> VectorTable:
    """Read finite vectors of one length, in single precision unless they are binary doubles.

    Args:
        rspecifier: a Kaldi table, such as "scp:xvector.scp" or "ark:ivector.ark", or a .npz file.
    """
    table = open_vectors(rspecifier, math.inf)
    assert isinstance(table, VectorTable)
    return table


def open_vectors(rspecifier: str, most_bytes: float = 1 << 28) -> VectorTable | StoredTable:
    """As `read_vectors`, but check a large table and leave it on disk, if it is binary vectors of
    one precision in regular files. Anything else, such as a pipe or text, is held in memory.

    Args:
        rspecifier: as for `read_vectors`.
        most_bytes: the size from which a table is left on disk.
    """
    source = parse_rspecifier(rspecifier)
    remedy = "a table takes 4 bytes for each number, so list only the vectors that are needed"
    with memory_for(f"reading the vectors of {source.name}", remedy):
        keys, values = (_read_script if source.is_script else _read_archive)(source, most_bytes)
        if not keys:
            raise InputError(f"{source.name}: the table holds no vectors")
        if len(set(keys)) < len(keys):
            twice = next(key for key, count in Counter(keys).items() if count > 1)
            raise InputError(f"{source.name}: {duplicate_key(twice)}")
    if isinstance(values, StoredVectors):
        return StoredTable(source.name, keys, values)
    return VectorTable(source.name, keys, values)


def read_vector(rxfilename: str) -> Floats:
    """Read a file that holds one vector, such as mean.vec or mean.npy."""
    data = read_file(rxfilename)
    with naming(display_name(rxfilename)):
        return read_single_vector(Reader(data).begin_object())


_Table = tuple[list[str], Floats | StoredVectors]


class _Rows:
    """A matrix that grows in place. With `n_bytes` it starts at that size, which costs nothing
    until it is filled and is quicker than growing."""

    def __init__(self, name: str, n_bytes: int = 0) -> None:
        self.name, self.n_bytes = name, n_bytes
        self.keys: list[str] = []
        self.values: Floats = np.empty((0, 0), np.float32)

    def add(self, keys: list[str], values: Floats) -> None:
        count, dimension = len(self.keys), values.shape[1]
        if not count:
            self.values = np.empty((self.n_bytes // values[0].nbytes, dimension), values.dtype)
        elif dimension != self.values.shape[1]:
            raise InputError(
                f"{self.name}: key {quoted(keys[0])} has dimension {dimension}, "
                f"but {quoted(self.keys[0])} has dimension {self.values.shape[1]}"
            )
        elif values.itemsize > self.values.itemsize:
            self.values = self.values[:count].astype(values.dtype)
        if (end := count + len(keys)) > len(self.values):
            self.values.resize((end + end // 32, dimension), refcheck=False)
        self.values[count:end] = values
        self.keys += keys

    def finish(self, more: Iterable[tuple[str, Floats]] = ()) -> tuple[list[str], Floats]:
        for key, vector in more:
            self.add([key], vector[None])
        return self.keys, self.values[: len(self.keys)]


def _read_archive(source: Rspecifier, most_bytes: float) -> _Table:
    with open_input(source.stream) as stream:
        size, unread = file_size(stream), stream.read(_BINARY_BYTES)
        with naming(source.name):
            unread = bytes(without_mark(unread))
        form = BinaryForm.at(unread, unread.find(b" ") + 1)
        on_disk = size > most_bytes and form is not None and source.stream not in ("", "-")
        rows = _Rows(source.name, size if form and not on_disk else 0)
        if form:
            position = stream.tell() - len(unread) if size else 0
            unread, offsets = _binary_entries(form, stream, unread, rows, keep=not on_disk)
        elif len(unread) > _FEWEST_TEXT_BYTES:
            unread = _text_entries(stream, unread, rows)
        data, start = _remainder(stream, unread, size)
    if not rows.keys and data[start : start + 4] == ZIP_MARK:
        return _read_npz(source, data)
    rest = entries(source, data, read_embedding, start)
    if not (form and on_disk):
        return rows.finish(rest)
    if next(rest, None):
        return _read_archive(source, math.inf)
    paths, files = [split_offset(source.stream)[0]], np.zeros(len(offsets), np.int32)
    return rows.keys, StoredVectors.of(form, paths, files, position + offsets)


def _binary_entries(
    form: BinaryForm, stream: IO[bytes], unread: bytes, rows: _Rows, *, keep: bool
) -> tuple[bytes, Ints]:
    """Take entries while they are regular; only their keys, unless `keep` is set. Return the bytes
    that were read but not used, and the offsets of the objects from the start of `unread`."""
    buffer = memoryview(bytearray(_BINARY_BYTES + form.size))
    filled, position = len(unread), 0
    offsets: list[Ints] = [np.empty(0, np.intp)]
    buffer[:filled] = unread
    while True:
        filled += stream.readinto(buffer[filled:])  # type: ignore[attr-defined]
        words, starts = form.scan(buffer[:filled])
        values, sound = form.decode(buffer, starts)
        count = len(words) if sound.all() else sound.argmin()
        if not (count and (keys := decode_keys(words[:count]))):
            return bytes(buffer[:filled]), np.concatenate(offsets)
        if keep:
            rows.add(keys, values[:count])
        else:
            rows.keys += keys
        offsets.append(position + starts[:count])
        used = int(starts[count - 1]) + form.size
        buffer[: filled - used] = buffer[used:filled]
        filled, position = filled - used, position + used


def _text_entries(stream: IO[bytes], unread: bytes, rows: _Rows) -> bytes:
    """Take lines while they are regular, and return the bytes that were read but not used."""
    while (end := unread.rfind(b"\n") + 1) and (part := decode_text(unread[:end])):
        rows.add(*part)
        unread = unread[end:] + stream.read(_TEXT_BYTES)
    return unread


def _remainder(stream: IO[bytes], unread: bytes, size: int) -> tuple[Buffer, int]:
    """A buffer that holds `unread` and the rest of the stream, and where in it they start."""
    if size and stream.tell() < size:
        return mapped(stream), stream.tell() - len(unread)
    return unread + stream.read(), 0


def _read_npz(source: Rspecifier, data: Buffer) -> _Table:
    def named() -> Iterable[tuple[str, Floats]]:
        with naming(source.name):
            yield from npz_entries(data)

    return _Rows(source.name).finish(named())


def _read_script(source: Rspecifier, most_bytes: float) -> _Table:
    data = load(source)
    if data[:4] == ZIP_MARK:
        return _read_npz(source, data)
    script = split_script(data)
    if not script or not all(map(_is_plain_file, script[1])):
        return _Rows(source.name).finish(entries(source, data, read_embedding))
    del data
    keys, paths, files, offsets = script
    reading(paths)

    def one_by_one(rows: Iterable[int]) -> Iterable[tuple[str, Floats]]:
        lines = "".join(f"{keys[row]} {paths[files[row]]}:{offsets[row]}\n" for row in rows)
        return entries(source, lines.encode(), read_embedding)

    if form := _first_form(paths[files[0]], offsets[0]):
        stored = StoredVectors.of(form, paths, files, offsets)
        on_disk = stored.nbytes > most_bytes
        values = np.empty((0, 0) if on_disk else stored.shape, form.dtype)
        sound = stored.visit((lambda *_: None) if on_disk else values.__setitem__)
        if sound.all():
            return keys, stored if on_disk else values
        del values
        # If none of the faulty entries gives a vector, the 'p' flag skipped them all.
        if not list(one_by_one(np.flatnonzero(~sound))):
            stored = stored.subset(sound)
            return list(compress(keys, sound)), stored if on_disk else stored[:]
    elif (text := _gather_text(paths, files, offsets)) is not None:
        return keys, text
    return _Rows(source.name).finish(one_by_one(range(len(keys))))


def _is_plain_file(path: str) -> bool:
    """Whether the path can be read directly, and is not a pipe, a device or a gzip file.

    A missing file passes too, so that only its own rows go to the slow reader, which reports it.
    """
    special = os.path.exists(path) and not os.path.isfile(path)
    return not (special or is_gzip(path) or path == "-" or path != path.strip() or "\0" in path)


def _first_form(path: str, offset: int) -> BinaryForm | None:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return BinaryForm.at(file.read(16))
    except OSError:
        return None


def _gather_text(paths: list[str], files: Ints, offsets: Ints) -> Floats | None:
    """The text vectors that a script points at, opening each archive once."""
    values = None
    for file, rows in group_rows(files):
        try:
            archive = read_bytes(paths[file])
        except InputError:
            return None
        for block in blocks(len(rows), 2048):
            starts = offsets[rows[block]].tolist()
            lines = [archive[at : archive.find(b"\n", at) + 1] for at in starts]
            part = decode_text(b"key ".join([b"", *lines]))
            if values is None and part:
                values = np.empty((len(files), part[1].shape[1]), np.float32)
            if values is None or not part or part[1].shape != (len(starts), values.shape[1]):
                return None
            values[rows[block]] = part[1]
    return values
