"""Time every feature beside its peer in one run, and print Markdown tables. Needs Kaldi on PATH."""

import argparse
import compileall
import math
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import kaldi_mplda
from benchmarks import (
    audio,
    diarization,
    evaluation,
    extraction,
    features,
    identification,
    in_memory,
    large,
    limits,
    scaling,
    scoring,
    training,
)
from benchmarks.timing import Cost, Row
from benchmarks.workloads import Workshop

SUITES: dict[str, Callable[[Workshop], Iterable[Row]]] = {
    "scoring": scoring.main_rows,
    "training": training.rows,
    "python": in_memory.rows,
    "identification": identification.rows,
    "diarization": diarization.rows,
    "audio": lambda shop: audio.rows(shop.folder),
    "extraction": lambda shop: extraction.rows(shop.folder),
    "evaluation": lambda shop: evaluation.rows(shop.folder) + evaluation.fifty_million(shop.folder),
    "shapes": scoring.other_shapes,
    "other-training": training.other_rows,
    "scaling": scaling.rows,
    "large": large.rows,
    "limits": limits.rows,
    "features": features.rows,
}


def show(cost: Cost) -> str:
    time = f"{cost.seconds:.2f} s" if cost.seconds >= 0.2 else f"{1000 * cost.seconds:.3g} ms"
    return time + (f", {cost.megabytes:.0f} MB" if cost.megabytes else "")


def ratio(speed: float) -> str:
    return f"{speed:.1f}× faster" if speed >= 1 else f"{1 / speed:.1f}× as long"


def line(row: Row) -> str:
    cells = row.work, show(row.ours), row.beside, show(row.peer), ratio(row.speed)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
    names = parser.parse_args().suites or list(SUITES)
    if unknown := set(names) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    if not shutil.which("ivector-plda-scoring"):
        parser.error("Kaldi's programs are not on PATH")
    compileall.compile_dir(Path(kaldi_mplda.__file__).parent, quiet=1)  # as an install does
    warnings.simplefilter("ignore", kaldi_mplda.DataWarning)
    missed: list[Row] = []
    with tempfile.TemporaryDirectory() as folder:
        shop = Workshop(Path(folder))
        for name in names:
            print(f"\n### {name}\n\n| Work | Ours | Beside | Its cost | Ratio |\n{'|---' * 5}|")
            for row in SUITES[name](shop):
                print(line(row), flush=True)
                missed += [row] * row.missed
    for row in missed:
        aims = [ratio(row.target)] if row.target else []
        aims += [f"{row.megabytes:.0f} MB"] if row.megabytes < math.inf else []
        print(f"\nShort of {' in '.join(aims)}: {row.work}")


main()
