"""Share work among forked processes, where threads would not help.

An utterance of audio is a hundred NumPy calls of a few microseconds. Threads spend longer
passing the interpreter's lock around than they gain: two take nearly twice as long as one.
"""

import os
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from signal import SIGTERM
from threading import Thread
from typing import Any, cast

from kaldi_mplda.parallel import Item, Result, num_threads, serial_blas, thread_count
from kaldi_mplda.signals import signals_held, stop_worker_on_signals

# A batch takes long beside the cost of sending it, and is short enough to keep its results small.
_BATCH_SECONDS = 0.01

# A batch gives its results, its warnings and the seconds that it took, or else an exception.
_Outcome = tuple[list[Any], list[Warning | str], float] | Exception


def forked_imap(
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, with its warnings and exceptions. Only on Linux is it safe
    to fork, so elsewhere the caller does the work."""
    count = min(thread_count(), len(items)) if sys.platform == "linux" else 1
    with serial_blas():
        if count < 2:
            yield from map(function, items)
        else:
            yield from _in_pool(lambda index: function(items[index]), range(len(items)), count)


def _in_pool(job: Callable[[int], Result], todo: range, count: int) -> Generator[Result, Any, Any]:
    from multiprocessing import current_process

    if current_process().daemon:  # A worker of the caller's own pool may not have children.
        yield from map(job, todo)
        return
    pending: deque[int] = deque()  # These are the first indices of the batches that were sent.
    finished: dict[int, _Outcome] = {}
    size = 1
    with _workers(job, count) as (batches, outcomes):
        while todo or pending:
            while todo and len(pending) < 2 * count:
                batches.put(todo[:size])
                pending.append(todo[0])
                todo = todo[size:]
            while pending[0] not in finished:
                finished.update([next(outcomes)])
            if isinstance(outcome := finished.pop(pending.popleft()), Exception):
                raise outcome
            results, messages, seconds = outcome
            size = max(1, min(4 * size, 64, int(_BATCH_SECONDS * len(results) / seconds)))
            for message in messages:
                warnings.warn(message, stacklevel=2)
            yield from results


@contextmanager
def _workers(
    job: Callable[[int], Any], count: int
) -> Iterator[tuple[Any, Iterator[tuple[int, _Outcome]]]]:
    """Fork workers, and give the queue that takes their batches and the outcomes as they come.

    Each worker answers through a pipe of its own. The standard pools share one, and so they wait
    for ever for the rest of an answer if a worker is stopped while it sends.
    """
    import fcntl
    from concurrent.futures import BrokenExecutor
    from multiprocessing import Pipe, get_context
    from multiprocessing.connection import wait

    def outcomes() -> Iterator[tuple[int, _Outcome]]:
        try:
            while True:
                yield from (pipe.recv() for pipe in cast(list[Any], wait(pipes)))
        except (EOFError, OSError):
            raise BrokenExecutor("a worker process was killed, perhaps for its memory") from None

    context, (stop, stopper) = get_context("fork"), Pipe(duplex=False)
    batches, pipes, workers = context.SimpleQueue(), [], []
    try:
        for _ in range(count):
            pipe, answers = Pipe(duplex=False)
            with suppress(OSError):  # A larger pipe has room for a batch of audio.
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
            arguments = job, batches, answers, stop, stopper
            with signals_held(), answers:
                (worker := context.Process(target=_work, args=arguments, daemon=True)).start()
                workers.append(worker)
            pipes.append(pipe)
        yield batches, outcomes()
    finally:
        stopper.send("stop")
        for worker in workers:
            worker.join()


def _work(job: Callable[[int], Any], batches: Any, answers: Any, stop: Any, stopper: Any) -> None:
    def watch() -> None:
        stop.poll(None)  # This returns when the parent says stop, or is gone.
        os.kill(os.getpid(), SIGTERM)

    stopper.close()
    stop_worker_on_signals()
    Thread(target=watch, daemon=True).start()
    while True:
        batch, began = batches.get(), time.perf_counter()
        try:
            with num_threads(1), warnings.catch_warnings(record=True) as caught:
                results = [job(index) for index in batch]
            messages = [each.message for each in caught]
            answers.send((batch[0], (results, messages, time.perf_counter() - began)))
        except Exception as error:
            answers.send((batch[0], error))
