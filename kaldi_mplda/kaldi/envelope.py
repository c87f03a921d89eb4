"""The opening that our model and calibration files share: a token and a format version."""

from kaldi_mplda import __version__
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.kaldi.objects import Reader, Writer
from kaldi_mplda.kaldi.streams import display_name, read_bytes
from kaldi_mplda.kaldi.text import without_mark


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
