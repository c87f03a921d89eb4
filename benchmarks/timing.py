"""Time our work beside a peer's in the same run."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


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
    costs = []
    for _ in range(repeats):
        with open(folder / "benchmark.log", "wb") as log:
            start = time.perf_counter()
            child = subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", command], cwd=folder, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(child.pid, 0)
            costs.append(Cost(time.perf_counter() - start, usage.ru_maxrss / 1024))
        if status:
            raise RuntimeError(f"{command}\n{(folder / 'benchmark.log').read_text()[-2000:]}")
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
