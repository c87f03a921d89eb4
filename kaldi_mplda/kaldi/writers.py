"""Write tables, given a wspecifier."""

import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.archive import parse_script
from kaldi_mplda.kaldi.objects import BINARY_MARK, array_pieces
from kaldi_mplda.kaldi.overwrites import writing
from kaldi_mplda.kaldi.specifiers import Wspecifier, parse_wspecifier
from kaldi_mplda.kaldi.streams import files_written, open_output, open_reported_output
from kaldi_mplda.kaldi.text import read_file


class TableWriter:
    """Takes one entry at a time. Made by `open_table`.

    `write_bytes(key, *pieces)` writes an object that is encoded already.
    """

    def __init__(self, write: Callable[..., None], binary: bool) -> None:
        self.write_bytes, self._binary = write, binary

    def write_float(self, key: str, value: float) -> None:
        binary = BINARY_MARK + struct.pack("<bf", 4, value)
        self.write_bytes(key, binary if self._binary else b"%.7g \n" % value)

    def write_array(self, key: str, values: Floats) -> None:
        """Write a vector or a matrix in single precision."""
        self.write_bytes(key, BINARY_MARK * self._binary, *array_pieces(values, b"F", self._binary))


@contextmanager
def open_table(wspecifier: str | Wspecifier) -> Iterator[TableWriter]:
    """Open a table for writing. Its files appear only if the block ends without an error."""
    target = parse_wspecifier(wspecifier) if isinstance(wspecifier, str) else wspecifier
    if target.archive is None:
        with _open_listed_files(target) as table:
            yield table
        return
    with ExitStack() as stack:
        script = stack.enter_context(open_output(target.script)) if target.script else None
        archive = stack.enter_context(open_output(target.archive))
        position = 0

        def write(key: str, *pieces: bytes) -> None:
            nonlocal position
            position += archive.write(key.encode() + b" ")
            if script:
                script.write(f"{key} {target.archive}:{position}\n".encode())
            position += sum(map(archive.write, pieces))
            if target.flush:
                archive.flush()

        yield TableWriter(write, target.binary)
        if script:
            script.flush()  # A full disk must show before the archive is put in place.


@contextmanager
def _open_listed_files(target: Wspecifier) -> Iterator[TableWriter]:
    name = target.script or "-"
    data = read_file(name)
    with naming(name):
        files = parse_script(data, of_inputs=False)

    def write(key: str, *pieces: bytes) -> None:
        if key in files:
            with open_reported_output(files[key]) as stream:
                stream.writelines(pieces)
        elif not target.permissive:
            raise InputError(f"{name}: no file is listed for key {quoted(key)}")

    with writing(file for listed in files.values() for file in files_written(listed)):
        yield TableWriter(write, target.binary)
