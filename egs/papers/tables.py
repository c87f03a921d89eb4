"""Make the tables of both papers for a recipe's protocols. This is stage 10 of egs/sre12.

The tables have scoring times, so this script works through the commands.
"""

import argparse
import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import kaldiio
from papers_systems import HARD, PLDA, SIZES, System, soft_decision
from report import Report, shell

from kaldi_mplda.settings import option_name

TABLES = {
    "Table 1 of the 2014 paper: hard and soft decisions": [PLDA, *HARD, soft_decision(3)],
    "Table IV of the 2015 paper: exact and fast scoring": [
        PLDA,
        *(soft_decision(size, top) for top in (None, 1) for size in SIZES),
    ],
}


def train(data: Path, folder: Path, systems: Iterable[System], lda_dim: int) -> None:
    """In a new `folder`, `data` links to the protocol, and <side>.ark holds its vectors."""
    folder.mkdir()
    (folder / "data").symlink_to(data.resolve())
    for side in ("train", "enroll", "test"):
        vectors = kaldiio.load_scp(str(data / side / "ivector.scp"))
        kaldiio.save_ark(str(folder / f"{side}.ark"), vectors)
    for model, settings in {system.model: system.training for system in systems}.items():
        shell(
            f"ivector-mplda-train --preset=paper --lda-dim={lda_dim} {as_options(settings)} "
            "--missing-snr=prior --utt2snr=ark:data/train/utt2snr "
            f"ark:data/train/spk2utt ark:train.ark {model}",
            folder,
        )


def measure(folder: Path, trials: str, system: System) -> dict[str, str]:
    """A system's cells for one list, by the heading of their column."""
    start = time.perf_counter()
    shell(
        f"ivector-mplda-score {as_options(system.scoring)} --missing-snr=prior "
        "--enroll-spk2utt=ark:data/enroll/spk2utt --enroll-utt2snr=ark:data/enroll/utt2snr "
        f"--test-utt2snr=ark:data/test/utt2snr {system.model} ark:enroll.ark ark:test.ark "
        f"data/test/{trials} scores",
        folder,
    )
    seconds = time.perf_counter() - start
    shell(f"ivector-mplda-eval --json=results.json data/test/{trials} scores", folder)
    (result,) = json.loads((folder / "results.json").read_bytes())["systems"]
    return {
        f"`{trials}`: EER %": f"{result['eer_percent']:.2f}",
        f"`{trials}`: minDCF": f"{result['min_c_primary']:.3f}",
        f"`{trials}`: seconds": f"{seconds:.2f}",
    }


def as_options(settings: Mapping[str, Any]) -> str:
    return " ".join(
        f"--{option_name(name)}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for name, value in settings.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lda-dim", type=int, default=200)
    parser.add_argument("output", type=Path, help="a new folder for models, scores and tables.md")
    parser.add_argument("protocols", type=Path, nargs="+", help="each holds train, enroll and test")
    arguments = parser.parse_args()

    report = Report(arguments.output)
    systems = {system.name: system for listed in TABLES.values() for system in listed}
    for data in arguments.protocols:
        train(data, folder := report.path(data.name), systems.values(), arguments.lda_dim)
        for trials in sorted(data.glob("test/trials_*")):
            cells = {name: measure(folder, trials.name, one) for name, one in systems.items()}
            for title, listed in TABLES.items():
                for system in listed:
                    for column, cell in cells[system.name].items():
                        report.put(title, system.name, column, cell)
    report.write("tables.md")


if __name__ == "__main__":
    main()
