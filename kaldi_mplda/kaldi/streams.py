"""Kaldi's single streams: files, stdin and stdout, pipes, and byte offsets.

An input is opened once and never rewound. An output file appears whole or not at all. Every
child's exit status is checked, and no child outlives a failure.
"""

import io
import mmap
import os
import re
import signal
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock, current_thread, main_thread
from typing import IO, Any, cast

from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import STOP_SIGNALS

Buffer = bytes | mmap.mmap

_TABLE_PREFIX = re.compile(r"(\w{1,3},)*(ark|scp)(,\w{1,3})*:")
_OPEN_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")
_children: set["subprocess.Popen[bytes]"] = set()
_spawning = RLock()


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


@contextmanager
def open_input(rxfilename: str) -> Iterator[IO[bytes]]:
    """Open a path, `path:offset`, `command |`, or `-` for reading."""
    name = rxfilename.strip()
    _refuse_table(name)
    if name in ("", "-"):
        yield sys.stdin.buffer
    elif name.endswith("|"):
        with _child(name[:-1], stdout=subprocess.PIPE) as child:
            output = cast(IO[bytes], child.stdout)
            yield output
            while output.read(1 << 20):  # let it finish, so that its status means something
                pass
    else:
        path, offset = split_offset(name)
        try:
            stream = open(path, "rb")  # noqa: SIM115 (errors in the caller's block are not ours)
            if offset:
                stream.seek(offset)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {name}: {_reason(error)}") from None
        with stream:
            yield stream


def read_bytes(rxfilename: str) -> Buffer:
    """All of an input. A whole regular file is mapped, so only what is looked at is read."""
    with open_input(rxfilename) as stream:
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size > 1 << 16 and stream.tell() == 0:
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return stream.read()


@contextmanager
def open_output(wxfilename: str) -> Iterator[IO[bytes]]:
    """Open a path, `| command`, or `-` for writing. An `OSError` inside is taken as ours."""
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
        else:
            with _replacing(os.path.realpath(name)) as stream:
                yield stream
    except OSError as error:
        raise InputError(f"cannot write {name}: {_reason(error)}") from None


def write_files(files: dict[str, bytes]) -> None:
    """Write several outputs, so that none is replaced unless all can be written."""
    with ExitStack() as stack:
        for name, data in files.items():
            stream = stack.enter_context(open_output(name))
            stream.write(data)
            stream.flush()


def kill_children() -> None:
    """End every pipe that is still running, whichever thread opened it."""
    with _spawning:
        for child in list(_children):
            _kill(child)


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
                open(path, "ab").close()  # a write-protected file stays protected
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
            yield stream
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


class _LazyPipe(io.RawIOBase):
    """Starts its command at the first write, so bad input leaves the command's target alone."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.child: subprocess.Popen[bytes] | None = None

    def start(self) -> "subprocess.Popen[bytes]":
        self.child = self.child or _spawn(self.command, stdin=subprocess.PIPE, bufsize=0)
        return self.child

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return cast(IO[bytes], self.start().stdin).write(data)


@contextmanager
def _pipe_to(command: str) -> Iterator[IO[bytes]]:
    pipe = _LazyPipe(command)
    stream = io.BufferedWriter(pipe)
    try:
        yield stream
        stream.flush()
        cast(IO[bytes], pipe.start().stdin).close()
        _check_status(pipe.start(), command)
    finally:
        pipe.close()
        if pipe.child:
            _kill(pipe.child)


@contextmanager
def _child(command: str, **pipes: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with _spawn(command, **pipes) as child:
        try:
            yield child
            _check_status(child, command)
        finally:
            _kill(child)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off Python's handlers, so that none runs while a child is started but not yet listed."""
    handled = [
        n
        for n in STOP_SIGNALS
        if current_thread() is main_thread() and callable(signal.getsignal(n))
    ]
    caught: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in handled}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


@_signals_held()
def _spawn(command: str, **pipes: Any) -> "subprocess.Popen[bytes]":
    # With pipefail, `gunzip -c damaged.gz | cut ...` fails instead of giving half a list.
    try:
        with _spawning:
            child = subprocess.Popen(
                ["bash", "-o", "pipefail", "-c", command], start_new_session=True, **pipes
            )
            _children.add(child)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run {command.strip()!r}: {_reason(error)}") from None
    return child


def _check_status(child: "subprocess.Popen[bytes]", command: str) -> None:
    # An early stage that `head` cut short ends by SIGPIPE, and that is no failure.
    if child.wait() not in (0, 128 + signal.SIGPIPE):
        raise InputError(f"the command '{command.strip()}' failed with status {child.returncode}")
    _children.discard(child)


def _kill(child: "subprocess.Popen[bytes]") -> None:
    if child in _children:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        # A signal handler may have interrupted a wait on this child, whose lock is then held.
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout=0.5)
        _children.discard(child)
