"""Diarize recordings with the cosine and with a model, and print the diarization error rates.

Each set is a folder with `segments` and `ref.rttm`, the name of an archive of vectors in it, and a
model for those vectors. The RTTM files stay in the output folder, for other scorers.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from shlex import quote

import numpy as np
from report import Report, shell
from scipy.optimize import linear_sum_assignment

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.formats.rttm import Turn

COLLAR = 0.25  # This many seconds on each side of a reference turn's ends are not scored.


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    turns = defaultdict[str, list[Turn]](list)
    for words in map(str.split, path.read_text("utf-8").splitlines()):
        if words[:1] == ["SPEAKER"]:
            start, length = float(words[3]), float(words[4])
            turns[words[1]].append((start, start + length, words[7]))
    return turns


def speakers_of(turns: list[Turn]) -> list[str]:
    return sorted({speaker for _, _, speaker in turns})


def activity(turns: list[Turn], moments: Floats) -> Bools:
    """Who speaks at each of the sorted moments: (speakers, moments)."""
    speakers = speakers_of(turns)
    active = np.zeros((len(speakers), len(moments)), bool)
    for start, end, speaker in turns:
        active[speakers.index(speaker), slice(*np.searchsorted(moments, (start, end)))] = True
    return active


def errors(reference: list[Turn], found: list[Turn]) -> tuple[float, float]:
    """The seconds of missed, false and confused speech, and of scored speech.

    The collars are left out, and so is speech in which the reference has several speakers.
    """
    collars = [(edge - COLLAR, edge + COLLAR, "") for turn in reference for edge in turn[:2]]
    edges = np.unique([turn[:2] for turn in reference + found + collars])
    moments = (edges[:-1] + edges[1:]) / 2
    true, ours = activity(reference, moments), activity(found, moments)
    seconds = np.diff(edges) * ~activity(collars, moments)[0] * (true.sum(axis=0) < 2)
    shared = true * seconds @ ours.T
    right = shared[linear_sum_assignment(shared, maximize=True)].sum()
    claimed = np.maximum(true.sum(axis=0), ours.sum(axis=0))
    return float(claimed @ seconds - right), float(true.sum(axis=0) @ seconds)


def measure(folder: Path, archive: str, model: Path, report: Report) -> None:
    reference, label = read_rttm(folder / "ref.rttm"), folder.name
    counts = {name: len(speakers_of(turns)) for name, turns in reference.items()}
    table = report.path(label, "reco2num_spk")
    table.write_text("".join(f"{name} {count}\n" for name, count in counts.items()), "utf-8")
    for system, backend in {"cosine": "builtin:cosine", "model": str(model.resolve())}.items():
        for row, options in {
            system: "",
            f"{system}, count given": f"--reco2num-spk=ark:{table.name}",
        }.items():
            rttm = report.path(label, row.replace(", count given", "-count") + ".rttm")
            given = (
                f"--segments={folder}/segments",
                f"--rttm={rttm.name}",
                backend,
                f"ark:{folder / archive}",
            )
            shell(
                f"ivector-mplda-cluster {options} {' '.join(map(quote, given))} ark:labels",
                rttm.parent,
            )
            found = read_rttm(rttm)
            wrong, scored = np.sum([errors(reference[name], found[name]) for name in reference], 0)
            report.put("DER %", row, label, f"{100 * wrong / scored:.2f}")
            if not options:
                total = sum(len(speakers_of(turns)) for turns in found.values())
                report.put("Speakers found (true)", row, label, f"{total} ({sum(counts.values())})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", metavar="FOLDER ARCHIVE MODEL")
    parser.add_argument("output", type=Path, help="a new folder for the tables and the RTTM files")
    arguments = parser.parse_args()
    if len(sets := arguments.sets) % 3:
        parser.error("each FOLDER needs an ARCHIVE and a MODEL, and OUTPUT comes last")
    report = Report(arguments.output)
    for folder, archive, model in zip(sets[::3], sets[1::3], sets[2::3], strict=True):
        measure(Path(folder).resolve(), archive, Path(model), report)
    print(report.write("diarization.md"))


if __name__ == "__main__":
    main()
