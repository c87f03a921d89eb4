"""Tables of one number or of some words a key: utt2snr, num_utts, spk2utt, utt2uniq."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.kaldi.archive import entries, load
from kaldi_mplda.kaldi.objects import Reader
from kaldi_mplda.kaldi.specifiers import parse_rspecifier
from kaldi_mplda.kaldi.text import decode, number

if TYPE_CHECKING:
    from kaldi_mplda.kaldi.side_tables import NumberTable, WordTable

Value = TypeVar("Value")


def table_name(rspecifier: str) -> str:
    """How messages refer to a table."""
    return parse_rspecifier(rspecifier).name


def read_table(rspecifier: str, read: Callable[[Reader], Value]) -> dict[str, Value]:
    """Read any table; `read_table(rspecifier, Reader.vector)` takes vectors of unequal length."""
    source = parse_rspecifier(rspecifier)
    return dict(entries(source, load(source), read))


def read_floats(rspecifier: str) -> dict[str, float]:
    """Read a table of finite numbers, such as utt2snr or utt2dur, in the order of the file.

    Args:
        rspecifier: a Kaldi table, text or binary, such as "ark:data/test/utt2snr".
    """
    table = read_number_table(rspecifier)
    return dict(zip(table.keys, table.values.tolist(), strict=True))


def read_counts(rspecifier: str) -> dict[str, int]:
    """Read a table of positive integers, such as num_utts.ark."""
    return read_table(rspecifier, _count)


def read_tokens(rspecifier: str) -> dict[str, str]:
    """Read a table of one word a key, such as utt2spk or utt2uniq."""
    table = read_word_table(rspecifier, one_each=True)
    return dict(zip(table.keys, table.words, strict=True))


def read_number_table(rspecifier: str) -> "NumberTable":
    """As `read_floats`, with no Python object for each key."""
    from kaldi_mplda.formats.words import Words
    from kaldi_mplda.kaldi.side_tables import NumberTable, plain_table

    source = parse_rspecifier(rspecifier)
    data = load(source)
    plain = None if source.is_script else plain_table(data)
    if plain and plain.sizes.max() == 1 and np.isfinite(values := plain.words.floats()).all():
        return NumberTable(plain.keys, values)
    table = dict(entries(source, data, _float))
    return NumberTable(Words.of(table), np.array(list(table.values())))


def read_word_table(rspecifier: str, *, one_each: bool = False) -> "WordTable":
    """Read a table such as spk2utt or, with `one_each`, utt2spk, into arrays of words."""
    from kaldi_mplda.kaldi.side_tables import WordTable, plain_table

    source = parse_rspecifier(rspecifier)
    data = load(source)
    plain = None if source.is_script else plain_table(data)
    if plain and not (one_each and plain.sizes.max() > 1):
        return plain
    read = (lambda reader: [decode(_only_word(reader))]) if one_each else _tokens
    return WordTable.from_lists(dict(entries(source, data, read)))


def _words(reader: Reader) -> list[bytes]:
    if reader.binary:
        raise InputError("expected words, found binary data; check the order of the arguments")
    words = reader.rest_of_line().split()
    if not words:
        raise InputError("nothing follows the key (columns are separated by spaces or tabs)")
    if words[0] == b"[":
        raise InputError("found a vector; check the order of the arguments")
    return words


def _tokens(reader: Reader) -> list[str]:
    return decode(b" ".join(_words(reader))).split(" ")


def _only_word(reader: Reader) -> bytes:
    words = _words(reader)
    if len(words) > 1:
        raise InputError(f"expected one value after the key, found {quoted(b' '.join(words))}")
    return words[0]


def _float(reader: Reader) -> float:
    if reader.binary:
        return reader.real()
    start = reader.position
    word = _only_word(reader)
    try:
        return number(word)
    except InputError as error:
        header = word[:1].isalpha() and start < 200 and b"\n" not in reader.data[:start].lstrip()
        raise InputError(f"{error}; is this line a header row?" if header else str(error)) from None


def _count(reader: Reader) -> int:
    value = reader.integer() if reader.binary else _float(reader)
    # A binary float read as an integer is a billion or so.
    if not 1 <= value < 10**8 or value != int(value):
        raise InputError(f"a count must be a positive whole number below 10^8, not {value:g}")
    return int(value)
