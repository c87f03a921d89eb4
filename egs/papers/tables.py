"""Make the tables of both papers for a recipe's protocols. This is stage 10 of egs/sre12."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import kaldiio
from comparison import SIDES, Comparison, table


class System(NamedTuple):
    """A row of a table. Systems may share a model, and differ in how they score."""

    name: str
    model: str
    training: str
    scoring: str = ""


def hard_decision(thresholds: str = "") -> System:
    """With no thresholds, the limits lie where the SNR components cross."""
    name = f"hard {thresholds or 'by the gate'}"
    return System(name, "hard", "--alignment=hard", f"--snr-thresholds={thresholds}")


def soft_decision(size: int, top: int | None = None) -> System:
    name = f"K = {size} " + (f"top-{top}" if top else "exact")
    return System(name, f"k{size}", f"--num-components={size}", f"--top-n={top or size}")


PLDA = System("K = 1", "k1", "--num-components=1")
HARD = [hard_decision(thresholds) for thresholds in ("0,15", "0,25", "0,30", "5,25")]
SIZES = (2, 3, 4)
TABLES = {
    "Table 1 of the 2014 paper: hard and soft decisions": [PLDA, *HARD, soft_decision(3)],
    "Table IV of the 2015 paper: exact and fast scoring": [
        PLDA,
        *(soft_decision(size, top) for top in (None, 1) for size in SIZES),
    ],
}


def train_and_score(work: Comparison, systems: Iterable[System], options: str = "") -> None:
    """`options` go to every training, after the papers' preset."""
    for system in dict.fromkeys(systems):
        if not (work.folder / system.model).exists():
            work.train(system.model, f"--preset=paper {options} {system.training}")
        work.score(system.name, system.model, system.scoring)


def measure(
    works: Iterable[Comparison], names: Sequence[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """A header, and each system's row: its EER, minimum C_primary and scoring time on each list."""
    header, rows = ["System"], {name: [name] for name in names}
    for work in works:
        for trials in work.lists:
            header += [f"`{trials}`: EER %", "minDCF", "seconds"]
            for name, result in work.evaluate(trials, names).items():
                figures = result["eer_percent"], result["min_c_primary"], work.seconds[trials, name]
                rows[name] += map(format, figures, (".2f", ".3f", ".2f"))
    return header, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lda-dim", type=int, default=200)
    parser.add_argument("output", type=Path, help="a new folder for models, scores and tables.md")
    parser.add_argument("protocols", type=Path, nargs="+", help="each holds train, enroll and test")
    arguments = parser.parse_args()

    systems = [system for listed in TABLES.values() for system in listed]
    works = []
    for data in arguments.protocols:
        lists = {path.name: f"test/{path.name}" for path in sorted(data.glob("test/trials_*"))}
        work = Comparison(data, lists, arguments.output / data.name, repeats=1, allow_no_snr=True)
        for side in SIDES:
            vectors = kaldiio.load_scp(str(data / side / "ivector.scp"))
            kaldiio.save_ark(str(work.folder / f"{side}.ark"), vectors)
        train_and_score(work, systems, f"--lda-dim={arguments.lda_dim}")
        works.append(work)

    header, rows = measure(works, list(dict.fromkeys(system.name for system in systems)))
    sections = (
        f"{title}\n\n{table(header, (rows[system.name] for system in listed))}\n"
        for title, listed in TABLES.items()
    )
    (arguments.output / "tables.md").write_text("\n".join(sections), "utf-8")


if __name__ == "__main__":
    main()
