"""Train, score and evaluate systems on ready-made vectors, through the commands."""

import argparse
import json
import shutil
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from shlex import quote
from typing import Any

TRAIN_KALDI = Path(__file__).resolve().parents[2] / "utils/internal/train_kaldi_plda.sh"
SIDES = ("train", "enroll", "test")
LDA_SIZES = (50, 75, 100, 150, 200)
COHORT = "--cohort=ark:train.ark --cohort-utt2snr=ark:data/train/utt2snr"
SNR = "--enroll-utt2snr=ark:data/enroll/utt2snr --test-utt2snr=ark:data/test/utt2snr"

Result = dict[str, Any]


class Comparison:
    """Works in one folder, where `data` links to the input and <side>.ark holds the vectors.

    `lists` gives the file of each trial list within `data`. Each gets a folder of scores. The list
    called "trials" enrols single utterances, and any other enrols speakers. A scoring time is the
    best of `repeats` runs. An utterance with no SNR is an error unless `allow_no_snr`.
    """

    def __init__(
        self,
        data: Path,
        lists: Mapping[str, str],
        folder: Path,
        repeats: int = 2,
        allow_no_snr: bool = False,
    ) -> None:
        self.lists, self.folder = lists, folder
        self.repeats, self.allow_no_snr = repeats, allow_no_snr
        self.seconds: dict[tuple[str, str], float] = {}
        if folder.exists() and any(folder.iterdir()):
            raise SystemExit(f"{folder} is not empty")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "data").symlink_to(data.resolve())
        for name, file in lists.items():
            self.run(f"mkdir {name}; gunzip -cf data/{file} > {name}/key")
            self.run(f"awk 'NF {{print $1, $2}}' {name}/key > {name}/pairs")

    @classmethod
    def from_arguments(cls, description: str | None) -> "Comparison":
        """The comparison that a script's command line, DATA NAME OUTPUT, asks for."""
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path, help="holds train/, enroll/, test/ and trials[.gz]")
        parser.add_argument("vectors", help="NAME, if each of those folders has NAME.ark")
        parser.add_argument("output", type=Path, help="a new folder for models, scores and figures")
        arguments = parser.parse_args()
        data, archive = arguments.data, f"{arguments.vectors}.ark"
        lists = {
            name: file
            for name in ("trials", "trials_multi")
            for file in (name, f"{name}.gz")
            if (data / file).is_file()
        }
        for file in (
            data / s / name for s in SIDES for name in (archive, "utt2snr", "utt2spk", "spk2utt")
        ):
            if not file.is_file():
                parser.error(f"{file} is missing")
        if not lists:
            parser.error(f"{data} has neither trials nor trials_multi")
        for program in ("ivector-compute-plda", "ivector-mplda-train"):
            if not shutil.which(program):
                parser.error(f"{program} is not on PATH")
        work = cls(data, lists, arguments.output)
        for side in SIDES:
            (work.folder / f"{side}.ark").symlink_to(f"data/{side}/{archive}")
        return work

    def run(self, command: str) -> None:
        log = self.folder / "log"
        with open(log, "ab") as stream:
            script = ["bash", "-euo", "pipefail", "-c", command]
            if subprocess.run(script, cwd=self.folder, stdout=stream, stderr=stream).returncode:
                raise SystemExit(f"A command failed; see {log}: {command}")

    def copies(self, option: str, side: str) -> str:
        """The option that marks noisy copies, if the data says which they are."""
        table = f"data/{side}/utt2uniq"
        return f"--{option}=ark:{table}" if (self.folder / table).exists() else ""

    def train(self, model: str, options: str) -> None:
        data = "--utt2snr=ark:data/train/utt2snr ark:data/train/spk2utt ark:train.ark"
        missing = "--missing-snr=prior" * self.allow_no_snr
        self.run(f"ivector-mplda-train {missing} {options} {data} {model}")

    def score(self, system: str, model: str, options: str = "") -> None:
        options += " --missing-snr=prior" * self.allow_no_snr
        for trials in self.lists:
            speakers = "--enroll-spk2utt=ark:data/enroll/spk2utt" * (trials != "trials")
            tables = "ark:enroll.ark ark:test.ark"
            self._timed(
                trials, system, f"ivector-mplda-score {SNR} {speakers} {options} {model} {tables}"
            )

    def cosine(self, system: str) -> None:
        self._prepare_kaldi()
        for trials in self.lists:
            tables = " ".join(_normalised(name, "mean.vec") for name in _sides(trials))
            command = f"ivector-compute-dot-products {trials}/pairs {tables}"
            self._timed(trials, system, command, with_list=False)

    def kaldi(self, system: str, with_cohort: str | None = None) -> dict[str, int]:
        """Kaldi's LDA and PLDA, at the LDA size that is best on each list, which favours Kaldi."""
        self._prepare_kaldi()
        for size in LDA_SIZES:
            self.run(f"bash {quote(str(TRAIN_KALDI))} {size} data/train ark:train.ark kaldi/{size}")
        best = {}
        for trials in self.lists:
            counts = "--num-utts=ark:num_utts.ark" * (trials != "trials")
            arguments = {}
            for size in LDA_SIZES:
                steps = "mean.vec", f"kaldi/{size}/lda.mat"
                tables = " ".join(_normalised(name, *steps) for name in _sides(trials))
                arguments[size] = f"{counts} kaldi/{size}/model {tables}"
                self._timed(
                    trials, f"lda{size}", f"ivector-plda-scoring {arguments[size]}", repeats=1
                )
            results = self.evaluate(trials, [f"lda{size}" for size in LDA_SIZES])
            size = best[trials] = min(LDA_SIZES, key=lambda n: results[f"lda{n}"]["eer_percent"])
            self._timed(trials, system, f"ivector-plda-scoring {arguments[size]}")
            if with_cohort:
                cohort = _normalised("train", "mean.vec", f"kaldi/{size}/lda.mat")
                self._timed(
                    trials, with_cohort, f"ivector-mplda-score --cohort={cohort} {arguments[size]}"
                )
        return best

    def evaluate(self, trials: str, systems: Sequence[str], options: str = "") -> dict[str, Result]:
        options += " --missing-snr=skip" * self.allow_no_snr
        self.run(
            f"cd {trials}; ivector-mplda-eval --json=results.json {options} "
            f"--test-utt2snr=ark:../data/test/utt2snr key {' '.join(map(quote, systems))}"
        )
        results = json.loads((self.folder / trials / "results.json").read_bytes())["systems"]
        return dict(zip(systems, results, strict=True))

    def report(self, name: str, sections: Iterable[str]) -> None:
        text = "\n\n".join(sections) + "\n"
        (self.folder / name).write_text(text, "utf-8")
        print(text)

    def _prepare_kaldi(self) -> None:
        self.run("""
            ivector-mean ark:train.ark mean.vec
            ivector-mean ark:data/enroll/spk2utt ark:enroll.ark ark:means.ark ark,t:num_utts.ark
        """)

    def _timed(
        self, trials: str, system: str, command: str, with_list: bool = True, repeats: int = 0
    ) -> None:
        times = []
        for _ in range(repeats or self.repeats):
            start = time.perf_counter()
            pairs = f"{trials}/pairs" * with_list
            self.run(f"OPENBLAS_NUM_THREADS=1 {command} {pairs} {trials}/{quote(system)}")
            times.append(time.perf_counter() - start)
        self.seconds[trials, system] = min(times)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _sides(trials: str) -> tuple[str, str]:
    return "enroll" if trials == "trials" else "means", "test"


def _normalised(name: str, mean: str, lda: str | None = None) -> str:
    """An archive through Kaldi's usual pipe."""
    project = f"ivector-transform {lda} ark:- ark:- | " if lda else ""
    centre = f"ivector-subtract-global-mean {mean} ark:{name}.ark ark:-"
    return quote(f"ark:{centre} | {project}ivector-normalize-length ark:- ark:- |")
