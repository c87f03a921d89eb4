"""utt2snr, utt2uniq, spk2utt and their kin as columns, for joining millions of keys quickly."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.formats.columns import plain_lines
from kaldi_mplda.formats.words import Words
from kaldi_mplda.kaldi.streams import Buffer
from kaldi_mplda.kaldi.text import line_blocks
from kaldi_mplda.parallel import parallel_map


@dataclass(frozen=True)
class NumberTable:
    """`values[i]` belongs to `keys[i]`."""

    keys: Words
    values: Floats

    def of(self, keys: Sequence[str]) -> Floats:
        """The number of each of these keys, or NaN if it has none."""
        return np.append(self.values, np.nan)[Words.of(keys).rows_in(self.keys)]


@dataclass(frozen=True)
class WordTable:
    """`keys[i]` owns the next `sizes[i]` of `words`."""

    keys: Words
    sizes: Ints
    words: Words

    @classmethod
    def from_lists(cls, lists: dict[str, list[str]]) -> "WordTable":
        sizes = np.array([len(words) for words in lists.values()], np.intp)
        return cls(Words.of(lists), sizes, Words.of(chain.from_iterable(lists.values())))

    def rows_in(self, keys: Sequence[str]) -> Ints:
        """The row of each of `words` among these keys, or -1 for a word that is not one of them."""
        return self.words.rows_in(Words.of(keys))

    def of(self, keys: Sequence[str]) -> tuple[Ints, Words, Ints]:
        """Look up keys in a table that has one word for each, such as utt2uniq or utt2spk.

        Returns the number of each key's word, the distinct words in the order of those numbers, and
        the rows of the keys that the table lacks. Such a key is its own word.
        """
        own = Words.of(keys)
        rows = own.rows_in(self.keys)
        missing = np.flatnonzero(rows < 0)
        rows = np.where(rows < 0, len(self.words) + np.cumsum(rows < 0) - 1, rows)
        words, numbers = Words.concatenate([self.words, own.take(missing)]).take(rows).numbered()
        return numbers, words, missing


def plain_table(data: Buffer) -> WordTable | None:
    """Parse a well-formed text table in bulk.

    For anything else the result is None, and the caller uses `entries`, which names the fault.
    """
    parts = parallel_map(_plain_block, line_blocks(data, 1 << 20))
    if not parts or len(sound := [part for part in parts if part]) < len(parts):
        return None
    table = WordTable(
        Words.concatenate([part.keys for part in sound]),
        np.concatenate([part.sizes for part in sound]),
        Words.concatenate([part.words for part in sound]),
    )
    return table if table.keys.are_distinct() else None


def _plain_block(data: bytes) -> WordTable | None:
    lines = None if b"\0B" in data or b"[" in data else plain_lines(data)
    if not lines or lines.widths.min() < 2:
        return None
    values = (np.delete(edges, lines.firsts) for edges in (lines.starts, lines.ends))
    return WordTable(lines.column(0), lines.widths - 1, Words.spans(data, *values))
