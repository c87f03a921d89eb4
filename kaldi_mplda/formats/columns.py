"""Split long files of words in columns, such as trials and scores, a block at a time."""

import csv
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from kaldi_mplda.arrays import Ints
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.formats.words import Words
from kaldi_mplda.kaldi.streams import display_name, open_input
from kaldi_mplda.kaldi.text import decode, without_mark
from kaldi_mplda.limits import MAX_KEY_BYTES

CHUNK_BYTES = 1 << 20
_LONGEST_LINE = 16 * MAX_KEY_BYTES
_SPACE, _TAB, _LINE_FEED, _RETURN = b" \t\n\r"


class Lines:
    """The words of some whole lines, the first of which is line `first_line` of the file `name`.

    Blank lines are passed over. Row i has `widths[i]` words, from number `firsts[i]` on, and
    word j is `data[starts[j]:ends[j]]`.
    """

    def __init__(self, data: bytes, name: str = "", first_line: int = 1) -> None:
        self.data, self.name, self.first_line = data, name, first_line
        if not data.isascii():
            with naming(name):
                decode(data)
        codes = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(codes <= _SPACE)
        gaps = codes[ends]
        if not (is_space := (gaps == _SPACE) | ((gaps >= _TAB) & (gaps <= _RETURN))).all():
            ends, gaps = ends[is_space], gaps[is_space]
        starts = np.append(0, ends[:-1] + 1)
        # This is the number of words up to the end of each line.
        word_counts: Ints = np.flatnonzero((gaps == _LINE_FEED) | (gaps == _RETURN)) + 1
        if not (is_word := starts < ends).all():
            starts, ends = starts[is_word], ends[is_word]
            word_counts = np.cumsum(is_word, dtype=np.intp)[word_counts - 1]
            word_counts = word_counts[np.diff(word_counts, prepend=0) > 0]
        self.starts, self.ends, self.widths = starts, ends, np.diff(word_counts, prepend=0)
        self.firsts = word_counts - self.widths

    def __len__(self) -> int:
        return len(self.widths)

    def column(self, index: int) -> Words:
        """Word `index` of every row. It is empty where a row is too short."""
        if len(self) and index >= self.widths.min():
            words = self.firsts + np.minimum(index, self.widths - 1)
            starts = np.where(index < self.widths, self.starts[words], self.ends[words])
            return Words.spans(self.data, starts, self.ends[words])
        words = self.firsts + index
        return Words.spans(self.data, self.starts[words], self.ends[words])

    def words(self, row: int) -> list[str]:
        first, last = self.firsts[row], self.firsts[row] + self.widths[row] - 1
        return [word.decode() for word in self.data[self.starts[first] : self.ends[last]].split()]

    def line(self, row: int) -> int:
        """The line number in the file, from 1."""
        up_to_row = self.data[: self.ends[self.firsts[row]]]
        return self.first_line + len(up_to_row.splitlines()) - 1

    def error(self, row: int, cause: str) -> InputError:
        text = quoted(" ".join(self.words(row)))
        return InputError(f"{self.name}: line {self.line(row)} ({text}): {cause}")


def plain_lines(data: bytes) -> Lines | None:
    """The lines of a table, for a shortcut: None unless they are UTF-8 with short enough keys."""
    try:
        lines = Lines(data)
    except InputError:
        return None
    too_long = lines.ends[lines.firsts] - lines.starts[lines.firsts] > MAX_KEY_BYTES
    return None if too_long.any() else lines


def read_chunks(rxfilename: str) -> Iterator[tuple[bytes, str, int]]:
    """Read a stream once, in pieces that any thread can make into `Lines`."""
    name, line = display_name(rxfilename), 1
    with open_input(rxfilename) as stream, naming(name):
        for chunk in _whole_lines(stream):
            if not chunk.isspace():
                yield chunk, name, line
            codes = np.frombuffer(chunk, np.uint8)
            line += int(np.count_nonzero(codes == _LINE_FEED) or np.count_nonzero(codes == _RETURN))


def csv_separator(data: bytes) -> bytes | None:
    """The comma or semicolon of a CSV file that starts with `data`, or None for any other file.

    Keys may hold commas, so a line counts only if it has no other separator. The second line is
    tried too, because the names in a header row may hold spaces.
    """
    lines = data[:_LONGEST_LINE].strip().splitlines()[:2]
    for separator in (b";", b","):
        for line in lines:
            cells = re.sub(rb'"[^"]*"', b"", line).split(separator)
            if len(cells) > 1 and separator in lines[0] and all(len(c.split()) < 2 for c in cells):
                return separator
    return None


def csv_as_words(data: bytes, separator: bytes) -> bytes:
    """Lines of CSV with one word for each cell, and spaces between. So that no column moves, an
    empty cell becomes `""`, and a space within a cell becomes a no-break space."""
    spaced = data.replace(separator, b" ")
    has_empty_cell = spaced[:1] == b" " or any(x in spaced for x in (b"  ", b" \n", b" \r", b"\n "))
    if not (has_empty_cell or any(x in data for x in (b'"', b" ", b"\t"))):
        return spaced
    text = decode(data).replace("\t", " ").splitlines()
    try:
        rows = list(csv.reader(text, delimiter=separator.decode(), skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"the CSV cannot be read ({error})") from None
    if len(rows) < len(text):
        raise InputError("a quotation mark is not closed on its line")
    cells = ([cell.strip().replace(" ", "\xa0") for cell in row] for row in rows)
    lines = (" ".join(cell or '""' for cell in row) if any(row) else "" for row in cells)
    return "".join(line + "\n" for line in lines).encode()


def _whole_lines(stream: IO[bytes]) -> Iterator[bytes]:
    pending = bytes(without_mark(stream.read(3)))
    while data := stream.read(CHUNK_BYTES):
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if end:
            yield pending + memoryview(data)[:end]
        pending = data[end:] if end else pending + data
        if len(pending) > _LONGEST_LINE:
            raise InputError(f"a line is too long for keys of at most {MAX_KEY_BYTES} bytes")
    if pending:
        yield pending + b"\n"
