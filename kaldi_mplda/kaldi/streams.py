"""Kaldi's single streams: files, stdin and stdout, pipes, and byte offsets; also `.gz` files.

An input is opened once and never rewound. An output file appears whole or not at all. Every
child's exit status is checked, and no child outlives a failure.
"""

import errno
import gzip
import io
import mmap
import os
import re
import stat
import subprocess
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import IO, Any, cast

from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.overwrites import File, reading, writing
from kaldi_mplda.signals import child_process

Buffer = bytes | mmap.mmap

_TABLE_PREFIX = re.compile(r"(\w{1,3},)*(ark|scp)(,\w{1,3})*:")
_OPEN_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")
_SHELL_WORD = re.compile(r"""(?=(?:'([^']+)'|"([^"]+)"))|([^\s'"|&;<>()=:]+)""")
_REDIRECTION = re.compile(r"""(?<![2>])>\s*(?:'([^']+)'|"([^"]+)"|([^\s|&;<>()]+))""")
_READ_ERRORS = (OSError, ValueError, EOFError, zlib.error)
# This is the status of a stage that a later one, such as `head`, cut short. It is no failure.
_CUT_SHORT = 141


def display_name(name: str) -> str:
    """How messages refer to an input."""
    return "standard input" if name in ("", "-") else name


def is_table(name: str) -> bool:
    """Whether an argument starts with `ark:` or `scp:`, and so is not a single stream."""
    return bool(_TABLE_PREFIX.match(name.strip()))


def split_offset(name: str) -> tuple[str, int]:
    """Split `path:123` into its two parts. Any other name has offset 0."""
    path, _, offset = name.rpartition(":")
    return (path, int(offset)) if path and offset.isdecimal() and len(offset) < 19 else (name, 0)


def files_read(rxfilename: str) -> list[File]:
    """The files behind an input. Any word of a command may be one."""
    name = rxfilename.strip()
    if name.endswith("|"):
        return ["".join(groups) for groups in _SHELL_WORD.findall(name)]
    return [0 if name in ("", "-") else split_offset(name)[0]]


def files_written(wxfilename: str) -> list[File]:
    """The files behind an output. Of a command's, only those after a `>` are known."""
    name = wxfilename.strip()
    if name.startswith("|"):
        return ["".join(groups) for groups in _REDIRECTION.findall(name)]
    return [1 if name in ("", "-") else name]


@contextmanager
def open_input(rxfilename: str) -> Iterator[IO[bytes]]:
    """Open a path, `path:offset`, `command |`, or `-` for reading."""
    name = rxfilename.strip()
    _refuse_table(name)
    reading(files_read(name))
    if name in ("", "-"):
        yield sys.stdin.buffer
    elif name.endswith("|"):
        with _pipe(name[:-1], "stdout") as output:
            yield output
            # The command is left to finish, so that its exit status means something.
            while output.read(1 << 20):
                pass
    else:
        path, offset = split_offset(name)
        try:
            stream: Any = (gzip.open if is_gzip(path) else open)(path, "rb")
            if offset:
                stream.seek(offset)
        except _READ_ERRORS as error:
            raise InputError(f"cannot read {name}: {_reason(error)}") from None
        with stream:
            yield io.BufferedReader(_Unzipped(stream, name)) if is_gzip(path) else stream


def is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def file_size(stream: IO[bytes]) -> int:
    """The size of the regular file that a stream reads, or 0 for any other stream."""
    status = os.fstat(stream.fileno()) if stream.seekable() else None
    return status.st_size if status and stat.S_ISREG(status.st_mode) else 0


def read_bytes(rxfilename: str) -> Buffer:
    """All of an input. A whole regular file is mapped, so only what is looked at is read."""
    with open_input(rxfilename) as stream:
        mappable = file_size(stream) > 1 << 16 and stream.tell() == 0
        return mapped(stream) if mappable else stream.read()


def mapped(file: IO[bytes]) -> mmap.mmap:
    """The whole of a regular file that is not empty."""
    try:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise (MemoryError() if error.errno == errno.ENOMEM else error) from None


@contextmanager
def open_output(wxfilename: str) -> Iterator[IO[bytes]]:
    """Open a path, `| command`, or `-` for writing. An `OSError` inside is taken as ours."""
    with writing(files_written(wxfilename)), open_reported_output(wxfilename) as stream:
        yield stream


@contextmanager
def open_reported_output(wxfilename: str) -> Iterator[IO[bytes]]:
    """As `open_output`, for an output that `writing` has been told of already."""
    name = wxfilename.strip()
    _refuse_table(name)
    if name.endswith("|"):
        raise InputError(f"{name} is an input pipe; an output pipe is written '| command'")
    try:
        if name in ("", "-"):
            name = "standard output"
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif name.startswith("|"):
            with _pipe_to(name[1:]) as stream:
                yield stream
        elif _OPEN_DESCRIPTOR.fullmatch(name) or (
            os.path.exists(name) and not os.path.isfile(name)
        ):
            with open(name, "ab") as stream:
                yield stream
        elif is_gzip(name):
            with (
                _replacing(os.path.realpath(name)) as file,
                gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed,
            ):
                yield cast(IO[bytes], packed)
        else:
            with _replacing(os.path.realpath(name)) as stream:
                yield stream
    except OSError as error:
        raise InputError(f"cannot write {name}: {_reason(error)}") from None


def write_files(files: Mapping[str, bytes] | Iterable[tuple[str, bytes]]) -> None:
    """Write several outputs, so that none is replaced unless all can be written.

    Pass pairs where the user chooses the names: a dictionary would hide one that is given twice.
    """
    pairs = list(files.items() if isinstance(files, Mapping) else files)
    with writing(f for name, _ in pairs for f in files_written(name)), ExitStack() as stack:
        for name, data in pairs:
            stream = stack.enter_context(open_reported_output(name))
            stream.write(data)
            stream.flush()


def _refuse_table(name: str) -> None:
    if prefix := _TABLE_PREFIX.match(name):
        raise InputError(
            f"{name} names a table where a single file is expected: "
            f"drop '{prefix[0]}', or check the order of the arguments"
        )


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """Write beside `path`, and move the result into place only on success."""
    folder, base = os.path.split(path)
    temporary = os.path.join(folder, f".{base[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if os.path.exists(path):
                # This fails on a write-protected file, which thus stays protected.
                open(path, "ab").close()
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
            yield stream
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


class _Unzipped(io.RawIOBase):
    """A gzip file that reads like a pipe, so that no caller maps its compressed bytes as data."""

    def __init__(self, file: gzip.GzipFile, name: str) -> None:
        self.file, self.name = file, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.file.readinto(buffer)
        except _READ_ERRORS as error:
            raise InputError(f"cannot unpack {self.name}: {_reason(error)}") from None


class _LazyPipe(io.RawIOBase):
    """Starts its command at the first write, so bad input leaves the command's target alone."""

    def __init__(self, command: str, stack: ExitStack) -> None:
        self.command, self.stack = command, stack

    @cached_property
    def pipe(self) -> IO[bytes]:
        return self.stack.enter_context(_pipe(self.command, "stdin"))

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self.pipe.write(data)


@contextmanager
def _pipe_to(command: str) -> Iterator[IO[bytes]]:
    with ExitStack() as stack, _LazyPipe(command, stack) as lazy:
        stream = io.BufferedWriter(lazy)
        yield stream
        stream.flush()
        lazy.write(b"")  # The command is started even if the output is empty.


@contextmanager
def _pipe(command: str, end: str) -> Iterator[IO[bytes]]:
    """The "stdin" or "stdout" of a command. It is an error if the command fails."""
    # With pipefail, `gunzip -c damaged.gz | cut ...` fails instead of giving half a list.
    arguments = ["bash", "-o", "pipefail", "-c", command]
    with ExitStack() as stack:
        try:
            settings = {end: subprocess.PIPE, "bufsize": 0 if end == "stdin" else -1}
            child = stack.enter_context(child_process(arguments, **settings))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot run {command.strip()!r}: {_reason(error)}") from None
        pipe = getattr(child, end)
        try:
            yield pipe
        except BaseException:
            # The command is stopped first, or it would take the end of its input for a success.
            stack.close()
            raise
        finally:
            pipe.close()
        if (status := child.wait()) not in (0, _CUT_SHORT):
            raise InputError(f"the command '{command.strip()}' failed with status {status}")
