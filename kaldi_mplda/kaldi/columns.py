"""Stream long files of whitespace-separated words (trials, scores) as polars frames."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import polars as pl

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.streams import display_name, open_input
from kaldi_mplda.kaldi.text import decode, without_mark
from kaldi_mplda.limits import MAX_KEY_BYTES

CHUNK_BYTES = 1 << 21


@dataclass(frozen=True)
class Columns:
    """Some lines of a file, without the blank ones.

    `frame` has String columns "0", "1", ..., as many as the longest of these lines has words.
    Shorter lines end in nulls.
    """

    frame: pl.DataFrame
    name: str
    first_line: int
    offsets: pl.Series | None = None

    def line(self, row: int) -> int:
        """The line number in the file, from 1."""
        return self.first_line + (row if self.offsets is None else self.offsets[row])

    def error(self, row: int, cause: str) -> InputError:
        text = " ".join(word for word in self.frame.row(row) if word is not None)
        return InputError(f"{self.name}: line {self.line(row)} ({quoted(text)}): {cause}")


def read_columns(rxfilename: str, max_columns: int) -> Iterator[Columns]:
    """Read a stream once, a few megabytes at a time. Words past `max_columns` are an error."""
    name, line = display_name(rxfilename), 1
    with open_input(rxfilename) as stream, naming(name):
        for chunk in _whole_lines(stream, max_columns):
            frame, offsets = _split_single_spaces(chunk, max_columns), None
            if frame is None:
                frame, offsets = _split_any_spaces(chunk, max_columns, line)
            if frame.height:
                yield Columns(frame, name, line, offsets)
            line += frame.height if offsets is None else chunk.count(b"\n")


def _whole_lines(stream: IO[bytes], max_columns: int) -> Iterator[bytes]:
    """Chunks that end where a line does, with only spaces and line feeds between words."""
    pending = bytes(without_mark(stream.read(3)))
    while data := stream.read(CHUNK_BYTES):
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if end:
            yield _tidy(pending + memoryview(data)[:end])
        pending = data[end:] if end else pending + data
        if len(pending) > max_columns * (MAX_KEY_BYTES + 2):
            raise InputError(f"a line is too long for keys of at most {MAX_KEY_BYTES} bytes")
    if pending:
        yield _tidy(pending + b"\n")


def _tidy(chunk: bytes) -> bytes:
    if b"\r" in chunk:
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return chunk.replace(b"\t", b" ") if b"\t" in chunk else chunk


def _split_single_spaces(chunk: bytes, max_columns: int) -> pl.DataFrame | None:
    """The quick way, for lines that all have the same number of words and nothing extra."""
    width = len(chunk[: chunk.find(b"\n")].split())
    # polars would take a few first bytes for a sign of compression, and unpack the rest.
    if 0 < width <= max_columns and chunk[:2] not in (
        b"x\x01",
        b"x^",
        b"x\x9c",
        b"x\xda",
        b"(\xb5",
    ):
        schema = {str(column): pl.String for column in range(width)}
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(
                chunk, has_header=False, separator=" ", quote_char=None, schema=schema
            )
            if frame.width == width and not any(column.has_nulls() for column in frame):
                return frame
    return None


def _split_any_spaces(
    chunk: bytes, max_columns: int, first_line: int
) -> tuple[pl.DataFrame, pl.Series]:
    lines = pl.Series([decode(chunk)]).str.split("\n")[0]
    words = lines.str.extract_all("[^ ]+")
    counts = words.list.len()
    if len(long := (counts > max_columns).arg_true()):
        raise InputError(
            f"line {first_line + long[0]} ({quoted(lines[long[0]])}): "
            f"expected at most {max_columns} columns, found {counts[long[0]]}"
        )
    offsets = (counts > 0).arg_true()
    words = words.gather(offsets)
    width = int(counts.to_numpy().max())
    return pl.DataFrame(
        {str(i): words.list.get(i, null_on_oob=True) for i in range(width)}
    ), offsets
