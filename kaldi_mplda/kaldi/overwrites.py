"""Keep a command from writing over a file that it reads, or over another of its outputs.

`streams` reports every input and output here, and `archive` every file that a script lists, so a
clash is found before anything is replaced, whichever comes first. Files are compared by device and
inode. Inputs are looked at only once an output turns out to exist already. Outside
`protecting_inputs`, as in a Python program, nothing is recorded.
"""

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from kaldi_mplda.errors import InputError

File = str | int  # A file is a path, or the descriptor of standard input or output.
Identity = tuple[int, int]  # A file is identified by its device and its inode.


class Ledger:
    """What one run reads and writes. `in_place` is an input and an output that may be one file."""

    def __init__(self) -> None:
        self.in_place: tuple[Iterable[File], Iterable[File]] = (), ()
        self.unexamined: deque[File] = deque()
        self.inputs: dict[Identity, File] = {}
        self.outputs: dict[Identity | str, File] = {}
        self.any_output_exists = False

    def add_output(self, file: File) -> Identity | None:
        identity = _identity(file)
        has_path = isinstance(file, str) and (identity or not os.path.exists(file))
        for place in filter(None, [identity, os.path.realpath(str(file)) if has_path else None]):
            if place in self.outputs:
                names = f"{_shown(self.outputs[place])} and {_shown(file)}"
                raise InputError(f"two outputs are one file ({names}); give each its own")
            self.outputs[place] = file
        if identity:
            self.any_output_exists = True
            self.examine_inputs()
            self.check(identity)
        return identity

    def examine_inputs(self) -> None:
        with suppress(IndexError):  # Several threads may be emptying the queue.
            while self.any_output_exists:
                file = self.unexamined.popleft()
                if identity := _identity(file):
                    self.inputs[identity] = file
                    self.check(identity)

    def check(self, identity: Identity) -> None:
        if identity in self.inputs and identity in self.outputs:
            source, target = self.inputs[identity], self.outputs[identity]
            if source not in self.in_place[0] or target not in self.in_place[1]:
                alias = "" if source == target else f" as {_shown(source)}"
                raise InputError(
                    f"will not write to {_shown(target)}, which this command also reads{alias}; "
                    "name another output"
                )


_ledger: Ledger | None = None


@contextmanager
def protecting_inputs() -> Iterator[Ledger]:
    """Inside this block, on every thread, refuse to write a file that the run also reads."""
    global _ledger
    outer, _ledger = _ledger, Ledger()
    try:
        yield _ledger
    finally:
        _ledger = outer


def reading(files: Iterable[File]) -> None:
    """Report files that are read, now or later."""
    if ledger := _ledger:
        ledger.unexamined.extend(set(files))
        ledger.examine_inputs()


@contextmanager
def writing(files: Iterable[File]) -> Iterator[None]:
    """Report files that are written inside this block."""
    ledger = _ledger
    identities = [ledger.add_output(file) for file in files] if ledger else []
    yield
    if ledger:
        # Once a file is replaced, its inode may go to a new file.
        for identity in filter(None, identities):
            del ledger.outputs[identity]


def _identity(file: File) -> Identity | None:
    """The device and inode of a regular file. Others give None, as they hold no data to lose."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _shown(file: File) -> str:
    return file if isinstance(file, str) else ("standard input", "standard output")[file]
