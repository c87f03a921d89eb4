"""Share work among the cores that the process was given.

Work is cut into blocks that do not depend on the number of threads, so results do not either.
BLAS runs on one thread meanwhile: its own workers spin while they wait, which ruins a node that
several jobs share, and they cannot help with the element-wise half of our work.
"""

import ctypes
import functools
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Job schedulers say in these environment variables how many CPUs a job may use.
_CPU_COUNT_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",  # SGE
    "NCPUS",  # PBS Pro
    "PBS_NUM_PPN",  # Torque
    "LSB_DJOB_NUMPROC",  # LSF
    "OMP_NUM_THREADS",
)

_requested_threads: ContextVar[int] = ContextVar("threads", default=0)
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
# A forked child must not inherit the lock while another thread holds it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_blas_lock.acquire,
        after_in_parent=_blas_lock.release,
        after_in_child=_blas_lock.release,
    )


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """The lock-free version of Python 3.12. Before it, all instances shared one lock."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def thread_count() -> int:
    """The number set by `num_threads`, or else the tightest limit on this job's CPUs."""
    if _requested_threads.get():
        return _requested_threads.get()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    grants = [os.environ.get(name, "").partition(",")[0].strip() for name in _CPU_COUNT_VARIABLES]
    counts = [int(grant) for grant in grants if grant.isdecimal()]
    return min(filter(None, [cores or 1, *counts, *_cgroup_quotas()]))


@cache
def _cgroup_quotas(root: str = "/") -> list[int]:
    """The CPU quotas of this process's control group and its parents, in whole CPUs."""
    quotas = []
    with suppress(OSError), open(f"{root}proc/self/cgroup") as groups:
        for _, controllers, group in (line.strip().split(":", 2) for line in groups):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for parent in (Path(group), *Path(group).parents):
                folder = Path(f"{root}sys/fs/cgroup/{controllers}/{parent}")
                # The group may not exist, and its quota may be the word "max".
                with suppress(OSError, ValueError):
                    quota, period = " ".join((folder / f).read_text() for f in files).split()
                    # A quota of -1 means no limit. It gives 0, which the caller ignores.
                    quotas.append(max(0, math.ceil(int(quota) / int(period))))
    return quotas


@contextmanager
def num_threads(count: int) -> Iterator[None]:
    """Set the number of threads inside a `with` block. Results do not depend on it.

    Args:
        count: threads to use; 0 means every CPU that the job was granted.
    """
    token = _requested_threads.set(count)
    try:
        yield
    finally:
        _requested_threads.reset(token)


@cache
def keep_freed_memory() -> None:
    """Make glibc keep freed blocks for reuse.

    At first it returns arrays of a block's size to the kernel, and faulting them in again doubles
    our time. These are the thresholds that it would grow to by itself: see mallopt(3).
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD
        mallopt(-1, 64 << 20)  # M_TRIM_THRESHOLD
        mallopt(-8, 1)  # M_ARENA_MAX, so that one thread can use what another has freed


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread until the last caller, on any thread, has left."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == os.environ.get("MKL_NUM_THREADS") == "1":
        yield
        return
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()


def parallel_imap(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, from threads that run only a few items ahead."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    with serial_blas():
        if (threads := thread_count()) == 1:
            yield from map(function, chain(first, remaining))
            return
        # Workers see a thread count of 1, so a nested call starts no pool of its own.
        pool = ThreadPoolExecutor(threads, initializer=_requested_threads.set, initargs=(1,))
        pending: deque[Future[Result]] = deque()
        try:
            for item in chain(first, remaining):
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on several threads."""
    return list(parallel_imap(function, items))
