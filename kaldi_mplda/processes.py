"""Share work among forked processes, where threads would not help.

An utterance of audio is a hundred NumPy calls of a few microseconds. Threads spend longer
passing the interpreter's lock around than they gain: two take nearly twice as long as one.
"""

import os
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from signal import SIGTERM
from threading import Thread
from typing import Any

from kaldi_mplda.parallel import Item, Result, num_threads, serial_blas, thread_count
from kaldi_mplda.signals import signals_held, stop_worker_on_signals

_BATCH_SECONDS = 0.01  # long beside the cost of a task, and short enough to keep results small

_function: Callable[[int], Any]  # a worker's job, which it inherits, so that nothing is pickled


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
    import fcntl
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import Pipe, current_process, get_context

    if current_process().daemon:  # a worker of the caller's own pool may not have children
        yield from map(job, todo)
        return
    stop, stopper = Pipe(duplex=False)
    pool: Any = ProcessPoolExecutor(count, get_context("fork"), _start, (job, stop, stopper))
    results_pipe = pool._result_queue._writer
    with suppress(OSError):  # room for a batch of audio
        fcntl.fcntl(results_pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    pending: deque[Any] = deque()
    size = 1
    try:
        while todo or pending:
            while todo and len(pending) < 2 * count:
                with signals_held():  # the first task forks the workers
                    pending.append(pool.submit(_work, todo[:size]))
                todo = todo[size:]
            results, messages, seconds = pending.popleft().result()
            size = max(1, min(4 * size, 64, int(_BATCH_SECONDS * len(results) / seconds)))
            for message in messages:
                warnings.warn(message, stacklevel=2)
            yield from results
    except BaseException:
        stopper.send("stop")
        results_pipe.close()  # or the pool waits for ever for half a result
        raise
    finally:
        pool.shutdown()


def _start(job: Callable[[int], Any], stop: Any, stopper: Any) -> None:
    def watch() -> None:
        stop.poll(None)  # until the parent says so, or is gone
        os.kill(os.getpid(), SIGTERM)

    global _function
    _function = job
    stopper.close()
    stop_worker_on_signals()
    Thread(target=watch, daemon=True).start()


def _work(batch: range) -> tuple[list[Any], list[Warning | str], float]:
    began = time.perf_counter()
    with num_threads(1), warnings.catch_warnings(record=True) as caught:
        results = [_function(index) for index in batch]
    return results, [each.message for each in caught], time.perf_counter() - began
