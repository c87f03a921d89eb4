"""Bytes to words and numbers, with messages for the ways in which files are mis-saved."""

import math
import os
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.streams import Buffer, display_name, read_bytes
from kaldi_mplda.limits import MAX_KEY_BYTES


def read_file(rxfilename: str) -> Buffer:
    """Read a whole file, and drop any byte-order mark as `without_mark` does."""
    data = read_bytes(rxfilename)
    with naming(display_name(rxfilename)):
        return without_mark(data)


def without_mark(data: Buffer) -> Buffer:
    """Drop a UTF-8 byte-order mark from the start of a file; refuse files that we do not read."""
    if data[:2] in (BOM_UTF16_LE, BOM_UTF16_BE):
        raise InputError("the file is saved as UTF-16; save it as UTF-8")
    if data[:2] == b"\x1f\x8b":
        raise InputError("the file is compressed; end its name in .gz, or use 'gunzip -c FILE |'")
    return data[3:] if data[:3] == BOM_UTF8 else data


def line_blocks(data: Buffer, size: int) -> Iterator[bytes]:
    """Cut text into pieces of about `size` bytes, each of which ends in a line feed."""
    start = 0
    while start < len(data):
        block = data[start : data.find(b"\n", start + size) + 1 or len(data)]
        start += len(block)
        yield block if block.endswith(b"\n") else block + b"\n"


def decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data[data.rfind(b"\n", 0, error.start) + 1 : error.end + 40].partition(b"\n")[0]
        raise InputError(f"{quoted(line)} is not UTF-8 text; save the file as UTF-8") from None


def decode_key(data: bytes) -> str:
    if len(data) > MAX_KEY_BYTES:
        raise InputError(f"key {quoted(data)} is longer than the limit of {MAX_KEY_BYTES} bytes")
    return decode(data)


def number(word: bytes) -> float:
    """Read one finite number, in any spelling that C accepts for a decimal."""
    try:
        value = float(word.replace(b"_", b"?"))  # Python would read 1_0 as 10, and C would not.
    except ValueError:
        comma = re.fullmatch(rb"[-+]?\d*,\d+([eE][-+]?\d+)?", word)
        cause = "has a decimal comma; write a point" if comma else "is not a number"
        raise InputError(f"{quoted(word)} {cause}") from None
    if not math.isfinite(value):
        raise InputError(f"{quoted(word)} is not finite (NaN or infinity)")
    return value


def number_list(text: str) -> list[float]:
    """Read an option's numbers, separated by commas."""
    return [number(os.fsencode(word)) for word in text.split(",")]
