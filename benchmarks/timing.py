"""Time our work beside a peer's in the same run."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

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
    """One line of the report. `target` is the least speed ratio (peer / ours) that we aim for."""

    work: str
    ours: Cost
    beside: str
    peer: Cost
    target: float | None = None


def time_command(command: str, folder: Path, repeats: int = 3) -> Cost:
    """The best wall time of a bash command line, and the peak memory of its largest process."""
    costs, log = [], folder / "benchmark.log"
    for _ in range(repeats):
        with open(log, "wb") as stream:
            done = subprocess.run(
                [sys.executable, "-c", _STOPWATCH, "bash", "-euo", "pipefail", "-c", command],
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=stream,
            )
        if done.returncode:
            raise RuntimeError(f"{command}\n{log.read_text()[-2000:]}")
        costs.append(Cost(*map(float, done.stdout.split())))
    return min(costs, key=lambda cost: cost.seconds)


def time_kaldi(command: str, folder: Path, repeats: int = 1) -> Cost:
    """Kaldi is quickest with one BLAS thread."""
    return time_command(f"export OPENBLAS_NUM_THREADS=1; {command}", folder, repeats)


def time_call(function: Callable[[], object], repeats: int = 3) -> Cost:
    """The best wall time of a Python call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return Cost(min(times))
