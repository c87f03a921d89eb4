"""Gather the results of all genders and conditions into one table."""

import json
from pathlib import Path
from types import SimpleNamespace

from data_dir import write_lines

from kaldi_mplda.cli.program import Program

_COLUMNS = {  # Each key of the JSON has a heading and a format.
    "n_targets": ("targets", "d"),
    "n_nontargets": ("non-targets", "d"),
    "eer_percent": ("EER%", ".2f"),
    "min_c_primary": ("minCprimary", ".4f"),
    "act_c_primary": ("actCprimary", ".4f"),
}


def summarise(_: SimpleNamespace, target: str, *reports: str) -> None:
    rows = [["gender", "condition", "system", *(heading for heading, _ in _COLUMNS.values())]]
    for report in map(Path, reports):
        for system in json.loads(report.read_bytes())["systems"]:
            figures = (format(system[key], spec) for key, (_, spec) in _COLUMNS.items())
            rows.append([*report.parts[-3:-1], system["name"], *figures])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([*map(str.ljust, row[:3], widths), *map(str.rjust, row[3:], widths[3:])])
        for row in rows
    )
    write_lines(Path(target), lines)


if __name__ == "__main__":
    Program(
        "summarise.py",
        "Write one table from ivector-mplda-eval's reports, each in <gender>/<condition>/.",
        "<table-out> <json> [<json> ...]",
        "summarise.py exp/RESULTS exp/results/*/*/results.json",
        [],
        summarise,
    ).main()
