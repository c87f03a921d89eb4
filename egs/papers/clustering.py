"""Find the speakers of the test vectors, and diarize meetings that are simulated from them.

Needs Kaldi on PATH. The meetings' RTTM files stay in the output folder.
"""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from shlex import quote

import kaldiio
import numpy as np
from dataset import COSINE, Dataset, Side, Words
from kaldi_plda import KaldiPlda, pipe, write_rows
from report import Report, count, main, parser, shell
from scipy.optimize import linear_sum_assignment

from kaldi_mplda import InputError
from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.formats.rttm import rttm_text
from kaldi_mplda.kaldi.segments import Segment
from kaldi_mplda.kaldi.tables import read_tokens

N_MEETINGS, SPEAKERS, TURNS = 200, (2, 7), (2, 12)
# Kaldi's thresholds run between two quantiles of its scores, whose scale changes with the energy.
ENERGIES, QUANTILES, N_THRESHOLDS = (0.1, 0.5, 0.9, 1), (0.4, 0.95), 100


class Meetings:
    """Speakers of one corpus take turns, in random order and with no pause or overlap.

    A turn is one utterance, and no two turns of a meeting are copies of one recording.
    """

    def __init__(self, test: Side, corpora: Sequence[str], n_meetings: int) -> None:
        rng, drawn = np.random.default_rng(0), []
        for number in range(n_meetings):
            people = test.split(corpora[number % len(corpora)])[0].draw_copies(number)
            people = people.draw_speakers(int(rng.integers(*SPEAKERS, endpoint=True)), number)
            turns = [
                rng.permutation(people.keys[rows])[: rng.integers(*TURNS, endpoint=True)]
                for _, rows in group_rows(np.unique(people.speakers, return_inverse=True)[1])
            ]
            drawn.append(rng.permutation(np.flatnonzero(np.isin(test.keys, np.hstack(turns)))))
        self.names = np.repeat(
            [f"m{n:04}" for n in range(n_meetings)], [len(rows) for rows in drawn]
        )
        side = test.take(np.concatenate(drawn))
        keys = np.array([f"{name}-{row:06}" for row, name in enumerate(self.names)])
        self.side = Side(side.utterances, keys, side.speakers)
        if side.utterances.durations is None:
            raise InputError("the meetings need test/utt2dur")
        self.seconds: Floats = side.utterances.durations
        self.rows = {name: np.flatnonzero(self.names == name) for name in np.unique(self.names)}
        self.ends = np.concatenate([self.seconds[rows].cumsum() for rows in self.rows.values()])
        self.starts = np.maximum(self.ends - self.seconds, 0)

    def write(self, folder: Path) -> None:
        keys, times = self.side.keys, (self.starts.round(3), self.ends.round(3))
        write_rows(folder / "segments", zip(keys, self.names, *times, strict=True))
        write_rows(folder / "reco2utt", ([name, *keys[rows]] for name, rows in self.rows.items()))
        write_rows(folder / "utt2dur", zip(keys, self.seconds, strict=True))
        write_rows(folder / "utt2snr", zip(keys, np.asarray(self.side.utterances.snr), strict=True))

    def write_rttm(self, path: Path, labels: Words) -> None:
        times = zip(self.names, self.starts.round(3), self.ends.round(3), strict=True)
        keys = self.side.keys
        segments = {key: Segment(*own, None) for key, own in zip(keys, times, strict=True)}
        path.write_text(rttm_text(segments, dict(zip(keys, labels, strict=True)), 0), "utf-8")

    def read_labels(self, path: Path) -> Words:
        labels = read_tokens(f"ark:{path}")
        return np.array([labels[key] for key in self.side.keys])

    def error(self, labels: Words) -> float:
        """DER in percent. The turns are given, so it is all speaker confusion."""
        right = 0.0
        for rows in self.rows.values():
            shared = contingency(labels[rows], self.side.speakers[rows], self.seconds[rows])
            right += shared[linear_sum_assignment(shared, maximize=True)].sum()
        return 100 * (1 - right / self.seconds.sum())


def measure(data: Dataset, report: Report, arguments: Namespace) -> None:
    model, test = data.train.fit(), data.test
    unmarked = replace(test.utterances, originals=None)
    for system, found in {
        "centred cosine": COSINE.cluster(test.utterances, mean=data.train.mean),
        "default": model.cluster(test.utterances),
        "centred cosine, copies not marked": COSINE.cluster(unmarked, mean=data.train.mean),
        "default, copies not marked": model.cluster(unmarked),
    }.items():
        cell = f"{pairwise_f1(found, test.speakers):.3f} ({found.max() + 1})"
        report.put("Clustering: pairwise F1 (speakers found)", system, data.label, cell)

    kaldi = KaldiPlda(data.train, folder := report.path(data.label, "meetings"))
    meetings = Meetings(test, arguments.corpora, arguments.meetings)
    kaldi.write(meetings.side, "test")
    meetings.write(folder)
    meetings.write_rttm(folder / "reference.rttm", meetings.side.speakers)
    labels = {"kaldi": min(kaldi_labels(kaldi, meetings), key=meetings.error)}
    meetings.write_rttm(folder / "formats.rttm", labels["kaldi"])
    model.save(folder / "mplda")
    for system, options in {
        "cosine": "--mean=train/mean builtin:cosine",
        "default": "--utt2snr=ark:utt2snr --utt2dur=ark:utt2dur mplda",
    }.items():
        command = f"ivector-mplda-cluster --segments=segments --rttm={system}.rttm {options}"
        shell(f"{command} ark:test/vectors ark,t:labels", folder)
        labels[system] = meetings.read_labels(folder / "labels")
    for system, speakers in labels.items():
        title = "Simulated meetings: DER %"
        report.put(title, system, data.label, f"{meetings.error(speakers):.2f}")
        if arguments.md_eval:
            cell = nist_error(arguments.md_eval, folder, system)
            report.put(f"{title}, by md-eval", system, data.label, cell)


def kaldi_labels(kaldi: KaldiPlda, meetings: Meetings) -> Iterator[Words]:
    """What Kaldi's diarization finds, with each LDA size, target energy and threshold."""
    for size, energy in product(kaldi.sizes, ENERGIES):
        inputs = f"{size}/model ark:reco2utt {pipe('test/vectors', size)}"
        kaldi.run(f"ivector-plda-scoring-dense --target-energy={energy} {inputs} ark:scores")
        matrices = (matrix for _, matrix in kaldiio.load_ark(str(kaldi.folder / "scores")))
        scores = np.concatenate([m[np.triu_indices(len(m), 1)] for m in matrices])
        low, high = np.quantile(scores, QUANTILES)
        for threshold in np.linspace(low, high, N_THRESHOLDS):
            tables = "ark:scores ark:reco2utt ark,t:labels"
            kaldi.run(f"agglomerative-cluster --threshold={threshold} {tables}")
            yield meetings.read_labels(kaldi.folder / "labels")


def nist_error(md_eval: Path, folder: Path, system: str) -> str:
    """DER in percent, with no collar."""
    script = quote(str(md_eval.resolve()))
    shell(f"perl {script} -r reference.rttm -s {system}.rttm > {system}.der", folder)
    return re.findall(r"DIARIZATION ERROR = (\S+)", (folder / f"{system}.der").read_text())[-1]


def contingency(found: Words | Ints, true: Words, weights: Floats | float = 1) -> Floats:
    """How much each found speaker shares with each true one."""
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (found, true))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), weights)
    return table


def pairwise_f1(found: Ints, true: Words) -> float:
    """Over all pairs of utterances, of being given the same speaker."""
    table = contingency(found, true)
    both, ours, theirs = ((n * (n - 1)).sum() for n in (table, table.sum(1), table.sum(0)))
    return float(2 * both / (ours + theirs))


if __name__ == "__main__":
    command_line = parser(__doc__, ["corpora"])
    command_line.add_argument("--meetings", type=count, default=N_MEETINGS, help="how many (200)")
    command_line.add_argument("--md-eval", type=Path, help="NIST's md-eval.pl, to score them too")
    main(command_line, "clustering.md", measure)
