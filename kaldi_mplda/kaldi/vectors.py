"""Read a table of i-vectors or x-vectors into one matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.archive import entries, load
from kaldi_mplda.kaldi.objects import Reader
from kaldi_mplda.kaldi.specifiers import Rspecifier, parse_rspecifier
from kaldi_mplda.kaldi.streams import Buffer, display_name
from kaldi_mplda.kaldi.text import read_file
from kaldi_mplda.kaldi.uniform import read_uniform
from kaldi_mplda.limits import check_dimension


@dataclass(frozen=True)
class VectorTable:
    """A table of vectors.

    Attributes:
        name: how messages refer to it.
        keys: its n keys, in the order of the file.
        values: (n, D), a row for each key.
        rows: the row of each key.
    """

    name: str
    keys: list[str]
    values: Floats

    @cached_property
    def rows(self) -> dict[str, int]:
        return dict(zip(self.keys, range(len(self.keys)), strict=True))


def read_vectors(rspecifier: str) -> VectorTable:
    """Read finite vectors of one length, in single precision unless they are binary doubles.

    Args:
        rspecifier: a Kaldi table, such as "scp:xvector.scp" or "ark:ivector.ark".
    """
    source = parse_rspecifier(rspecifier)
    data = load(source)
    if uniform := read_uniform(data, source.is_script):
        table = VectorTable(source.name, *uniform)
        if len(table.rows) == len(table.keys):
            return table
    return _read_one_by_one(source, data)


def read_vector(rxfilename: str) -> Floats:
    """Read a file that holds one vector, such as mean.vec."""
    data = read_file(rxfilename)
    with naming(display_name(rxfilename)):
        return Reader(data).begin_object().vector()


def _read_one_by_one(source: Rspecifier, data: Buffer) -> VectorTable:
    table: dict[str, Floats] = {}
    for key, vector in entries(source, data, _vector):
        first = next(iter(table), key)
        table[key] = vector
        if len(vector) != len(table[first]):
            raise InputError(
                f"{source.name}: key {quoted(key)} has dimension {len(vector)}, "
                f"but {quoted(first)} has dimension {len(table[first])}"
            )
    if not table:
        raise InputError(f"{source.name}: the table holds no vectors")
    return VectorTable(source.name, list(table), np.array(list(table.values())))


def _vector(reader: Reader) -> Floats:
    vector = reader.vector()
    check_dimension(len(vector))
    if reader.binary:
        return vector
    if np.abs(vector).max() > np.finfo(np.float32).max:
        raise InputError("a value is too large for single precision, so it is not finite")
    return vector.astype(np.float32)
