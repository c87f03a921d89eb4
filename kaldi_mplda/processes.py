"""Share work among forked processes, where threads would not help.

An utterance of audio is a hundred NumPy calls of a few microseconds. Threads spend longer
passing the interpreter's lock around than they gain: two take nearly twice as long as one.
"""

import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import IO, Any, TypeVar

from kaldi_mplda.parallel import num_threads, serial_blas, thread_count
from kaldi_mplda.signals import signals_held, stop_worker_on_signals

Item = TypeVar("Item")
Result = TypeVar("Result")

_PIPE_BYTES = 1 << 20  # how far a worker may run ahead


def forked_imap(
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, with its warnings and exceptions. Of n workers, each takes
    every n-th item. Only on Linux is it safe to fork, so elsewhere the caller does the work."""
    count = min(thread_count(), len(items)) if sys.platform == "linux" else 1
    workers: list[tuple[int, IO[bytes]]] = []
    with serial_blas():
        if count < 2:
            yield from map(function, items)
            return
        try:
            for first in range(count):
                _start(function, items[first::count], workers)
            for index in range(len(items)):
                yield _receive(workers[index % count][1])
            while workers:
                pid, pipe = workers.pop()
                pipe.close()
                os.waitpid(pid, 0)
        finally:
            _end(workers)


def _end(workers: list[tuple[int, IO[bytes]]]) -> None:
    """Stop the workers. A signal that comes just before a read does not wake it, so repeat."""
    for _, pipe in workers:
        pipe.close()
    pids = [pid for pid, _ in workers]
    while pids:
        time.sleep(0.005)
        pids = [pid for pid in pids if not os.waitpid(pid, os.WNOHANG)[0]]
        for pid in pids:
            os.kill(pid, signal.SIGTERM)


def _start(
    function: Callable[[Item], Any], items: Sequence[Item], workers: list[tuple[int, IO[bytes]]]
) -> None:
    import fcntl

    reading, writing = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    # Signals wait until the worker is on the list, and cannot unwind its parent's stack.
    with signals_held():
        try:
            if not (pid := os.fork()):
                try:
                    # With no reader but its parent, an orphaned worker ends at its next write.
                    for descriptor in (reading, *(pipe.fileno() for _, pipe in workers)):
                        os.close(descriptor)
                    stop_worker_on_signals()
                    _work(function, items, writing)
                finally:
                    os._exit(0)
            workers.append((pid, open(reading, "rb")))  # noqa: SIM115 (closed by forked_imap)
        finally:
            os.close(writing)


def _work(function: Callable[[Item], Any], items: Sequence[Item], descriptor: int) -> None:
    with num_threads(1), warnings.catch_warnings(record=True) as caught:
        pipe = open(descriptor, "wb")  # noqa: SIM115 (closing would wait to flush it)
        for item in items:
            result = failure = None
            try:
                result = function(item)
            except Exception as error:
                failure = error
            pickle.dump((result, failure, [each.message for each in caught]), pipe, protocol=5)
            pipe.flush()
            caught.clear()
            if failure:
                return


def _receive(pipe: IO[bytes]) -> Any:
    try:
        result, failure, messages = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise RuntimeError("a worker process was killed (out of memory?)") from None
    for message in messages:
        warnings.warn(message, stacklevel=2)
    if failure:
        raise failure
    return result
