"""Time our work beside a peer's in the same run."""

import math
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

# A child inherits its parent's peak memory, so commands start from this small process.
_STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float | None = None


@dataclass(frozen=True)
class Row:
    """One line of the report.

    We aim for a speed ratio (peer / ours) of at least `target`, in at most `megabytes`.
    """

    work: str
    ours: Cost
    beside: str
    peer: Cost
    target: float = 0
    megabytes: float = math.inf

    @property
    def speed(self) -> float:
        return self.peer.seconds / self.ours.seconds

    @property
    def missed(self) -> bool:
        return self.speed < self.target or (self.ours.megabytes or 0) > self.megabytes


def time_command(command: str, folder: Path, repeats: int | None = None) -> Cost:
    """The median wall time of a bash command line, and the peak memory of its largest process.

    Short commands vary most, so by default there are three runs, or up to nine in ten seconds.
    """
    costs, log = list[list[float]](), folder / "benchmark.log"
    while len(costs) < (repeats or (9 if sum(cost[0] for cost in costs) < 10 else 3)):
        with open(log, "wb") as stream:
            done = subprocess.run(
                [sys.executable, "-c", _STOPWATCH, "bash", "-euo", "pipefail", "-c", command],
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=stream,
            )
        if done.returncode:
            raise RuntimeError(f"{command}\n{log.read_text()[-2000:]}")
        costs.append([float(field) for field in done.stdout.split()])
    seconds, megabytes = zip(*costs, strict=True)
    return Cost(median(seconds), max(megabytes))


def time_kaldi(command: str, folder: Path) -> Cost:
    """Kaldi is quickest with one BLAS thread."""
    return time_command(f"export OPENBLAS_NUM_THREADS=1; {command}", folder)


def time_call(function: Callable[[], object], repeats: int = 3) -> Cost:
    """The median wall time of a Python call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return Cost(median(times))
