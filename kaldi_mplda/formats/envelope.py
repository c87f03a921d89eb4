"""What our model and calibration files share: a token, a format version, and checked arrays."""

from collections.abc import Collection

import numpy as np

from kaldi_mplda import __version__
from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.objects import Reader, Writer
from kaldi_mplda.kaldi.streams import display_name, read_bytes
from kaldi_mplda.kaldi.text import without_mark

_LARGEST = 1e100  # The squares of anything smaller stay finite.


def open_file(rxfilename: str) -> tuple[Reader, bytes]:
    """A reader that stands after the file's first token, and that token."""
    data = read_bytes(rxfilename)
    with naming(display_name(rxfilename)):
        if not len(data):
            raise InputError("the file is empty")
        reader = Reader(without_mark(data)).begin_object()
    return reader, reader.word()


def begin_file(token: str, version: int, binary: bool) -> Writer:
    writer = Writer(binary)
    writer.token(token)
    writer.field("<Version>", version)
    return writer


def read_version(reader: Reader, newest: int) -> int:
    version = reader.field("<Version>").integer()
    if not 1 <= version <= newest:
        raise InputError(
            f"the file has format version {version}, and kaldi_mplda {__version__} reads "
            f"versions up to {newest}; a newer kaldi_mplda is needed"
        )
    return version


def read_choice(reader: Reader, token: str, choices: Collection[str]) -> str:
    if (value := reader.field(token).token()) not in choices:
        raise InputError(f"{token} is {quoted(value)}, not one of {', '.join(choices)}")
    return value


def read_array(reader: Reader, token: str, *shape: int | None) -> Floats:
    """A token, and the vector or matrix that follows it."""
    reader.field(token)
    with naming(token):
        values = reader.vector() if len(shape) == 1 else reader.matrix()
    return checked(values, token, shape)


def checked(values: Floats, name: str, shape: tuple[int | None, ...]) -> Floats:
    """The values in double precision. None in `shape` stands for any size but 0."""
    wanted = tuple(size or found or 1 for size, found in zip(shape, values.shape, strict=True))
    if values.shape != wanted:
        raise InputError(f"{name} has shape {values.shape}, but should have {wanted}")
    values = values.astype(float)
    if np.abs(values).max() > _LARGEST:
        raise InputError(f"{name} holds a value above {_LARGEST:g}; is the file damaged?")
    return values
