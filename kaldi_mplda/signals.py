"""Stop cleanly on a signal: unwind the stack once, and leave no child process behind.

All handling of signals is here. Names that only POSIX has are looked up before they are used.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_children: set["subprocess.Popen[bytes]"] = set()
_starting = threading.RLock()


def stop_command_on_signals() -> None:
    """Make Ctrl-C, SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that temporary files go."""

    def interrupt() -> NoReturn:
        raise KeyboardInterrupt

    _catch(interrupt)


def stop_worker_on_signals() -> None:
    """Call this first in a worker process. A signal then ends it at once, with its children."""
    # The parent stops a worker with this signal, so it must not stay ignored.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _catch(lambda: os._exit(1))


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off Python's handlers, so that none runs while a child is started but not yet listed."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    handled = [n for n in STOP_SIGNALS if in_main_thread and callable(signal.getsignal(n))]
    caught: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in handled}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


@contextmanager
def child_process(arguments: list[str], **pipes: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program. Unless it has ended by then, it and its children die with the block."""
    child = None
    try:
        with signals_held(), _starting:
            child = subprocess.Popen(arguments, start_new_session=True, **pipes)
            _children.add(child)
        yield child
    finally:
        if child:
            _kill(child)


def kill_children() -> None:
    """End every `child_process` that is still running, whichever thread started it."""
    with _starting:
        for child in list(_children):
            _kill(child)


def _kill(child: "subprocess.Popen[bytes]") -> None:
    if child.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
        # A signal handler may have interrupted a wait on this child, whose lock is then held.
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout=0.5)
    _children.discard(child)


def _catch(stop: Callable[[], NoReturn]) -> None:
    handled = threading.Event()

    def handle(*_: object) -> None:
        if not handled.is_set():
            handled.set()
            kill_children()  # A worker thread may be waiting for one of them.
            stop()

    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handle)

    # A signal can fail to wake the main thread: it may come just before a wait begins, or go to
    # another thread. So keep knocking until it is handled.
    def relay() -> None:
        os.read(listening, 1)
        while not handled.wait(0.05):
            signal.pthread_kill(main_thread, signal.SIGTERM)

    if hasattr(signal, "pthread_kill"):
        main_thread, (listening, ringing) = threading.get_ident(), os.pipe()
        os.set_blocking(ringing, False)
        signal.set_wakeup_fd(ringing)
        threading.Thread(target=relay, daemon=True).start()


def _forget_parent() -> None:
    global _starting
    # A thread that does not exist in the child may have held the old lock.
    _starting = threading.RLock()
    _children.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
