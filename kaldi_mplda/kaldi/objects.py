"""Kaldi's tokens, scalars, vectors and matrices, binary and text.

This is the strict reader that everything else builds on. It accepts these layouts alone, and it
checks a claimed size against the bytes that are there before it allocates anything.
"""

import re
import struct

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.kaldi.streams import Buffer
from kaldi_mplda.kaldi.text import decode, number
from kaldi_mplda.limits import MAX_KEY_BYTES

BINARY_MARK = b"\0B"

_WORD = re.compile(rb"\s*(\S{0,%d})" % (MAX_KEY_BYTES + 1))
_LINE = re.compile(rb"[^\r\n]*")
_OPENING = re.compile(rb"\s*\[")
FLOAT_TYPES = {b"F": "<f4", b"D": "<f8"}


class Reader:
    """A position in a buffer, and whether the object there is binary."""

    def __init__(self, data: Buffer, position: int = 0) -> None:
        self.data, self.position, self.binary = data, position, False

    def begin_object(self) -> "Reader":
        """Step over the mark that opens a binary object, if it is there."""
        self.binary = self.peek(2) == BINARY_MARK
        self.position += 2 * self.binary
        return self

    def peek(self, size: int) -> bytes:
        return self.data[self.position : self.position + size]

    def word(self) -> bytes:
        """The next word and the one space or tab after it. Empty at the end of the buffer."""
        match = _WORD.match(self.data, self.position)
        assert match
        end = match.end()
        self.position = end + (self.data[end : end + 1] in (b" ", b"\t"))
        return match[1]

    def rest_of_line(self) -> bytes:
        match = _LINE.match(self.data, self.position)
        assert match
        self.position = match.end()
        return match[0]

    def token(self) -> str:
        if not (word := self.word()):
            raise InputError("the file ends too early (truncated?)")
        return decode(word)

    def field(self, token: str) -> "Reader":
        """Step over a token that has to come next."""
        if (found := self.token()) != token:
            raise InputError(f"expected {token}, found {quoted(found)}")
        return self

    def tokens(self) -> list[str]:
        """A count, and that many tokens."""
        return [self.token() for _ in range(self.integer())]

    def integer(self) -> int:
        if self.binary:
            width, value = struct.unpack("<bi", self.take(5))
            if width != 4:
                raise InputError("expected a 4-byte integer")
            return int(value)
        value = number(self.token().encode())
        if not value.is_integer() or abs(value) >= 2**31:
            raise InputError(f"expected a whole number below 2^31, found {value:g}")
        return int(value)

    def real(self) -> float:
        if not self.binary:
            return number(self.token().encode())
        width = self.take(1)
        if width not in (b"\x04", b"\x08"):
            raise InputError("expected a number, but found a vector, a matrix or other data")
        return float(self._values(FLOAT_TYPES[b"F" if width == b"\x04" else b"D"], 1)[0])

    def vector(self) -> Floats:
        if self.binary:
            return self._values(self._tag(b"V"), self.integer())
        body = self._bracketed()
        if len(body.splitlines()) > 1:
            raise InputError("expected a vector on one line, but found a matrix or a missing ']'")
        return _numbers(body)

    def matrix(self) -> Floats:
        if self.binary:
            dtype, rows, columns = self._tag(b"M"), self.integer(), self.integer()
            if min(rows, columns) < 0 or (rows == 0) != (columns == 0):
                raise InputError(f"a matrix cannot be {rows} by {columns}")
            return self._values(dtype, rows * columns).reshape(rows, columns)
        lines = [_numbers(line) for line in self._bracketed().splitlines() if line.strip()]
        if len({len(line) for line in lines}) > 1:
            raise InputError("the rows of a matrix differ in length")
        return np.array(lines) if lines else np.empty((0, 0))

    def take(self, size: int) -> bytes:
        left = len(self.data) - self.position
        if not 0 <= size <= left:
            raise InputError(f"truncated: {size} more bytes are due, but {max(left, 0)} are left")
        self.position += size
        return self.data[self.position - size : self.position]

    def _tag(self, shape: bytes) -> str:
        tag = self.take(3)
        if tag[:1] in FLOAT_TYPES and tag[1:] == shape + b" ":
            return FLOAT_TYPES[tag[:1]]
        found = {b"M": "a matrix (features?)", b"V": "a vector"}.get(tag[1:2], quoted(tag))
        raise InputError(f"expected {'a vector' if shape == b'V' else 'a matrix'}, found {found}")

    def _values(self, dtype: str, count: int) -> Floats:
        values = np.frombuffer(self.take(count * np.dtype(dtype).itemsize), dtype)
        if not np.isfinite(values).all():
            raise InputError("a value is not finite (NaN or infinity)")
        return values

    def _bracketed(self) -> bytes:
        opening = _OPENING.match(self.data, min(self.position, len(self.data)))
        if not opening:
            found = self.peek(40)
            if found[:4] in (b"RIFF", b"fLaC", b"NIST") or re.search(rb"\.(wav|flac|sph)", found):
                raise InputError("expected a vector, found audio (was wav.scp given for vectors?)")
            shown = quoted(found.partition(b"\n")[0]) if found else "the end (truncated?)"
            raise InputError(
                f"expected numbers in '[ ]', found {shown}; check the order of the arguments"
            )
        closing = self.data.find(b"]", opening.end())
        if closing < 0:
            raise InputError("truncated: a '[' has no ']'")
        self.position = closing + 1
        return self.data[opening.end() : closing]


def _numbers(text: bytes) -> Floats:
    words = text.split()
    try:
        values = np.array(list(map(float, words)))
        if np.isfinite(values).all():
            return values
    except ValueError:
        pass
    # This raises an error that names the faulty word.
    return np.array([number(word) for word in words])


class Writer:
    """Builds one file of Kaldi objects. Numbers are doubles, and text loses no digit of them."""

    def __init__(self, binary: bool) -> None:
        self.binary = binary
        self.data = bytearray(BINARY_MARK if binary else b"")

    def token(self, token: str) -> None:
        self.data += token.encode() + b" "

    def field(self, token: str, value: str | int | list[str] | Floats) -> None:
        """Write a token and what it introduces."""
        self.token(token)
        if isinstance(value, np.ndarray):
            self.array(value)
            return
        if isinstance(value, list):
            self.integer(len(value))
            self.data += "".join(word + " " for word in value).encode()
        elif isinstance(value, str):
            self.token(value)
        else:
            self.integer(value)
        self.data += b"" if self.binary else b"\n"

    def integer(self, value: int) -> None:
        self.data += struct.pack("<bi", 4, value) if self.binary else b"%d " % value

    def array(self, values: Floats) -> None:
        """Write a vector or a matrix."""
        self.data += b"".join(array_pieces(values, b"D", self.binary))


def array_pieces(values: Floats, precision: bytes, binary: bool) -> list[bytes | memoryview]:
    """A vector or matrix in b"F" or b"D" precision, without copying one that is so already."""
    values = np.ascontiguousarray(values, FLOAT_TYPES[precision])
    if binary:
        sizes = b"".join(struct.pack("<bi", 4, size) for size in values.shape)
        tag = precision + (b"V " if values.ndim == 1 else b"M ")
        return [tag + sizes, values.reshape(-1).view(np.uint8).data]
    # Neither way of spelling a number loses a digit.
    spell = repr if precision == b"D" else "{:.9g}".format
    rows = [" ".join(map(spell, row.tolist())).encode() for row in np.atleast_2d(values)]
    return [b" [ " if values.ndim == 1 else b" [\n  ", b" \n  ".join(rows), b" ]\n"]
