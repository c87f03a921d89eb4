"""Shortcuts for vectors that are all laid out alike, as Kaldi and kaldiio write them.

They decode in bulk and explain nothing. What they leave is read entry by entry, which either
accepts it or names the fault.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints
from kaldi_mplda.kaldi.objects import FLOAT_TYPES
from kaldi_mplda.kaldi.streams import Buffer
from kaldi_mplda.kaldi.text import line_blocks
from kaldi_mplda.limits import MAX_DIMENSION, MAX_KEY_BYTES
from kaldi_mplda.parallel import parallel_map

_KEY = rb"(\S{1,%d}) " % MAX_KEY_BYTES
_HEADER = re.compile(rb"\0B([FD])(?:V |M \x04\x01\0\0\0)\x04(....)", re.DOTALL)
_SCRIPT_LINE = re.compile(_KEY + rb"([^\s|][^\r\n|]*):(\d{1,14})\r?\n|.+", re.DOTALL)


@dataclass(frozen=True)
class BinaryForm:
    """The bytes that open every vector, or every matrix of one row, and the values that follow."""

    header: bytes
    dtype: "np.dtype[Any]"
    dimension: int

    @classmethod
    def at(cls, data: bytes, start: int = 0) -> "BinaryForm | None":
        header = _HEADER.match(data, start)
        dimension = int.from_bytes(header[2], "little") if header else 0
        if not (header and 1 <= dimension <= MAX_DIMENSION):
            return None
        return cls(header[0], np.dtype(FLOAT_TYPES[header[1]]), dimension)

    @property
    def size(self) -> int:
        return len(self.header) + self.dimension * self.dtype.itemsize

    def scan(self, data: memoryview) -> tuple[list[bytes], Ints]:
        """The keys of the whole entries that `data` starts with, and where their objects begin."""
        entry = _KEY + re.escape(self.header) + b".{%d}" % (self.size - len(self.header))
        # Whatever is left after the regular entries gives an empty key.
        keys = re.findall(entry + b"|.+", data, re.DOTALL)
        keys = keys[:-1] if keys and not keys[-1] else keys
        lengths = np.fromiter(map(len, keys), np.intp, len(keys))
        return keys, np.cumsum(lengths + 1 + self.size) - self.size

    def decode(self, data: Any, starts: Ints) -> tuple[Floats, Bools]:
        """The (n, D) values of the objects that begin at `starts`, and which of them are sound."""

        def gather(skip: int, size: int) -> Any:
            return np.ndarray(len(data) - skip - size + 1, f"V{size}", data, skip, (1,))[starts]

        skip = len(self.header)
        values = gather(skip, self.size - skip).view(self.dtype).reshape(-1, self.dimension)
        return values, (gather(0, skip) == np.void(self.header)) & np.isfinite(values).all(axis=1)


def decode_keys(keys: list[bytes]) -> list[str] | None:
    try:
        return b"\n".join(keys).decode().split("\n")
    except UnicodeDecodeError:
        return None


def decode_text(data: bytes) -> tuple[list[str], Floats] | None:
    """Whole lines of `key [ 1 2 ]`, all of one length and finite."""
    parts = parallel_map(_decode_lines, line_blocks(data, 1 << 19))
    sound = [part for part in parts if part]
    if len(sound) < len(parts) or len({values.shape[1] for _, values in sound}) != 1:
        return None
    return [key for keys, _ in sound for key in keys], np.concatenate([v for _, v in sound])


def _decode_lines(data: bytes) -> tuple[list[str], Floats] | None:
    from kaldi_mplda.formats.columns import plain_lines
    from kaldi_mplda.formats.words import Words

    lines = plain_lines(data)
    if not lines or np.ptp(lines.widths) or not 1 <= lines.widths[0] - 3 <= MAX_DIMENSION:
        return None
    if set(lines.column(1)) != {"["} or set(lines.column(lines.widths[0] - 1)) != {"]"}:
        return None
    starts, ends = (x.reshape(len(lines), -1)[:, 2:-1].ravel() for x in (lines.starts, lines.ends))
    values = Words.spans(lines.data, starts, ends).floats(np.float32).reshape(len(lines), -1)
    return (list(lines.column(0)), values) if np.isfinite(values).all() else None


def split_script(data: Buffer) -> tuple[list[str], list[str], Ints, Ints] | None:
    """From lines of `key path:offset`: keys, distinct paths, and each line's path and offset."""
    keys: list[str] = []
    paths: dict[bytes, int] = {}
    files, offsets = [], []
    for block in line_blocks(data, 1 << 20):
        words, names, digits = zip(*_SCRIPT_LINE.findall(block), strict=True)
        if not words[-1] or not (decoded := decode_keys(list(words))):
            return None
        keys += decoded
        for name in dict.fromkeys(names):
            paths.setdefault(name, len(paths))
        files.append(np.fromiter(map(paths.get, names), np.int32, len(names)))
        offsets.append(np.fromiter(map(int, digits), np.int64, len(digits)))
    if not keys or not (decoded := decode_keys(list(paths))):
        return None
    return keys, decoded, np.concatenate(files), np.concatenate(offsets)
