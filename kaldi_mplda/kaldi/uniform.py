"""A shortcut for tables of vectors laid out exactly as Kaldi writes them.

It decodes in bulk and explains nothing: on any irregularity it gives up, and the entries are read
one by one, which either accepts them or names the fault.
"""

import os
import re
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.kaldi.objects import FLOAT_TYPES
from kaldi_mplda.kaldi.streams import Buffer, read_bytes
from kaldi_mplda.limits import MAX_DIMENSION, MAX_KEY_BYTES
from kaldi_mplda.parallel import parallel_map

_KEY = rb"(\S{1,%d}) " % MAX_KEY_BYTES
_HEADER = re.compile(rb"\0B([FD])V \x04(....)", re.DOTALL)
_HEADER_BYTES = 10
_FEWEST_TEXT_BYTES = 1 << 20  # below this, importing Arrow costs more than it saves


class _Irregular(Exception):
    pass


def read_uniform(data: Buffer, is_script: bool) -> tuple[list[str], Floats] | None:
    """The keys, which may repeat, and a finite matrix; or None."""
    try:
        archive = _gather_script(data) if is_script else data
        header = _HEADER.match(archive, archive.find(b" ") + 1)
        keys, values = _binary(archive, header) if header else _text(archive)
        return b"\n".join(keys).decode().split("\n"), values
    except (_Irregular, ValueError):
        return None


def _cover(entry: bytes, data: Buffer) -> list[Any]:
    """Match one entry after another, to the very end. A stray byte matches with empty groups."""
    found = re.findall(entry + rb"|.+", data, re.DOTALL)
    if not found or not any(found[-1]):
        raise _Irregular
    return found


def _layout(header: re.Match[bytes]) -> tuple[str, int, int]:
    """The type of the values, their number, and their size in bytes."""
    dtype, dimension = FLOAT_TYPES[header[1]], int.from_bytes(header[2], "little")
    if not 1 <= dimension <= MAX_DIMENSION:
        raise _Irregular
    return dtype, dimension, dimension * np.dtype(dtype).itemsize


def _binary(data: Buffer, header: re.Match[bytes]) -> tuple[list[bytes], Floats]:
    dtype, dimension, size = _layout(header)
    keys = _cover(_KEY + re.escape(header[0]) + b".{%d}" % size, data)
    lengths = np.fromiter(map(len, keys), np.intp, len(keys))
    starts = np.cumsum(lengths + 1 + _HEADER_BYTES + size) - size
    windows = sliding_window_view(np.frombuffer(data, np.uint8), size)
    values = np.empty((len(keys), dimension), dtype)

    def copy(rows: slice) -> bool:
        values[rows] = windows[starts[rows]].view(dtype)
        return bool(np.isfinite(values[rows]).all())

    if not all(parallel_map(copy, blocks(len(keys), 1 + (1 << 21) // size))):
        raise _Irregular
    return keys, values


def _text(data: Buffer) -> tuple[list[bytes], Floats]:
    if len(data) < _FEWEST_TEXT_BYTES:
        raise _Irregular
    from kaldi_mplda.kaldi.columns import Lines
    from kaldi_mplda.kaldi.words import Words

    keys, bodies = zip(*_cover(_KEY + rb" ?\[ ([^\]]*)\]\r?\n", data), strict=True)
    dimension = len(bodies[0].split(None, MAX_DIMENSION))
    if not 1 <= dimension <= MAX_DIMENSION or len(bodies) * dimension > len(data):
        raise _Irregular
    values = np.empty((len(keys), dimension), np.float32)

    def parse(rows: slice) -> bool:
        lines = Lines(b"\n".join([*bodies[rows], b""]))
        if len(lines) != len(values[rows]) or (lines.widths != dimension).any():
            return False
        values[rows].reshape(-1)[:] = Words.spans(lines.data, lines.starts, lines.ends).floats(
            np.float32
        )
        return bool(np.isfinite(values[rows]).all())

    if not all(parallel_map(parse, blocks(len(keys), 1 + (1 << 16) // dimension))):
        raise _Irregular
    return list(keys), values


def _gather_script(data: Buffer) -> bytes:
    """Copy the entries that a script points at into one archive, opening each file once."""
    lines = _cover(_KEY + rb"([^\n:|]+):(\d{1,18})\n", data)
    by_file = defaultdict(list)
    for row, (_, path, _) in enumerate(lines):
        by_file[path].append(row)
    for path, rows in by_file.items():
        if not os.path.isfile(path):
            raise _Irregular
        archive = read_bytes(path.decode())
        header = _HEADER.match(archive, int(lines[rows[0]][2]))
        size = _HEADER_BYTES + _layout(header)[2] if header else 0
        for row in rows:
            key, _, offset = lines[row]
            start = int(offset)
            entry = archive[start : start + size if size else archive.find(b"\n", start) + 1]
            if len(entry) < max(size, 1):
                raise _Irregular
            lines[row] = b"%b %b" % (key, entry)
    return b"".join(lines)
