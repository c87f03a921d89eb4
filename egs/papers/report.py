"""The command line that the scripts share, and the tables and plots that they write."""

import argparse
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import mean

from dataset import Dataset
from matplotlib.figure import Figure

from kaldi_mplda import InputError
from kaldi_mplda.scores.metrics import Metrics
from kaldi_mplda.scores.plots import render


class Report:
    """Tables that are filled cell by cell. Rows and columns stand in order of appearance."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and any(folder.iterdir()):
            raise SystemExit(f"{folder} is not empty")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._tables = defaultdict[str, dict[str, dict[str, str]]](lambda: defaultdict(dict))

    def put(self, title: str, row: str, column: str, cell: str) -> None:
        self._tables[title][row][column] = cell

    def path(self, *parts: str) -> Path:
        """A place for a file in the output folder."""
        path = self.folder.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def plot(self, figure: Figure, *parts: str) -> None:
        self.path(*parts).write_bytes(render(figure, "png"))

    def write(self, name: str) -> str:
        sections = []
        for title, rows in self._tables.items():
            columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
            body = ([row, *(cells.get(c, "") for c in columns)] for row, cells in rows.items())
            lines = [["", *columns], ["---"] * (len(columns) + 1), *body]
            sections.append(f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines))
        self.path(name).write_text(text := "\n".join(sections), "utf-8")
        return text


Measure = Callable[[Dataset, Report, argparse.Namespace], None]


def error_rates(*draws: Metrics) -> str:
    """EER in percent and minDCF, or their means over several draws."""
    return f"{mean(m.eer_percent for m in draws):.2f} / {mean(m.min_dcf for m in draws):.3f}"


def worst(draws: Iterable[Metrics]) -> Metrics:
    return max(draws, key=lambda metrics: metrics.eer_percent)


def shell(script: str, folder: Path) -> None:
    """Run commands in `folder`, with their messages in its file `log`."""
    with open(folder / "log", "ab") as log:
        command = ["bash", "-euo", "pipefail", "-c", f"export OPENBLAS_NUM_THREADS=1; {script}"]
        if subprocess.run(command, cwd=folder, stdout=log, stderr=log).returncode:
            raise SystemExit(f"A command failed; see {folder / 'log'}: {script.strip()}")


def parser(description: str | None, options: Sequence[str] = ()) -> argparse.ArgumentParser:
    """DATA NAME [DATA NAME ...] OUTPUT, with any of "corpora", "draws" and "real" in `options`."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "sets",
        nargs="+",
        metavar="DATA NAME",
        help="a folder with trials[.gz], trials_multi[.gz] or both, and train/, enroll/ and test/, "
        "which each have NAME.ark, utt2snr, utt2spk and, where known, utt2dur and utt2uniq",
    )
    result.add_argument("output", type=Path, help="a new folder for the tables and plots")
    if "corpora" in options:
        result.add_argument(
            "--corpora",
            required=True,
            type=lambda text: text.split(","),
            help="what the keys of each corpus start with, such as so,ls",
        )
    if "draws" in options:
        result.add_argument("--draws", type=count, default=10, help="of each random choice (10)")
    if "real" in options:
        result.add_argument(
            "--real",
            type=Path,
            help="a folder of corpora for the last set's model, each with halves a/ and b/ that "
            "hold NAME.ark, its tables, trials.gz and trials_noisy.gz",
        )
    return result


def main(command_line: argparse.ArgumentParser, name: str, measure: Measure) -> None:
    """Let `measure` put each set's columns into the tables; print them, and save them as `name`."""
    arguments = command_line.parse_args()
    if len(arguments.sets) % 2:
        command_line.error("each DATA needs a NAME, and OUTPUT comes last")
    try:
        folders, names = map(Path, arguments.sets[::2]), arguments.sets[1::2]
        sets = [Dataset(*pair) for pair in zip(folders, names, strict=True)]
        if len({data.label for data in sets}) < len(sets):
            command_line.error("two sets have the same NAME and the same folder name")
        report = Report(arguments.output)
        arguments.last = sets[-1]
        for data in sets:
            measure(data, report, arguments)
    except InputError as error:
        raise SystemExit(f"ERROR: {error}") from None
    print(report.write(name))


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number
