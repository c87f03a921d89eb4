"""Train, score and evaluate systems on ready-made vectors, through the commands."""

import argparse
import json
import shutil
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from shlex import quote
from typing import Any

UTILS = Path(__file__).resolve().parents[2] / "utils"
LDA_SIZES = (50, 75, 100, 150, 200)
PAPER = "--preset=paper"
COHORT = "--cohort=ark:train.ark --cohort-utt2snr=ark:data/train/utt2snr"
SNR = "--enroll-utt2snr=ark:data/enroll/utt2snr --test-utt2snr=ark:data/test/utt2snr"

Result = dict[str, Any]


class Comparison:
    """Works in one folder, where `data` links to the input. Each list has a folder of scores."""

    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path, help="holds train/, enroll/, test/ and trials[.gz]")
        parser.add_argument("vectors", help="NAME, if each of those folders has NAME.ark")
        parser.add_argument("output", type=Path, help="a new folder for models, scores and figures")
        arguments = parser.parse_args()
        data, self.folder = arguments.data, arguments.output
        self.lists = {
            name: file
            for name in ("trials", "trials_multi")
            for file in (name, f"{name}.gz")
            if (data / file).is_file()
        }
        sides, archive = ("train", "enroll", "test"), f"{arguments.vectors}.ark"
        for file in (
            data / s / name for s in sides for name in (archive, "utt2snr", "utt2spk", "spk2utt")
        ):
            if not file.is_file():
                parser.error(f"{file} is missing")
        if not self.lists:
            parser.error(f"{data} has neither trials nor trials_multi")
        for program in ("ivector-compute-plda", "ivector-mplda-train"):
            if not shutil.which(program):
                parser.error(f"{program} is not on PATH")
        if self.folder.exists() and any(self.folder.iterdir()):
            parser.error(f"{self.folder} is not empty")
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "data").symlink_to(data.resolve())
        for side in sides:
            (self.folder / f"{side}.ark").symlink_to(f"data/{side}/{archive}")
        for name, file in self.lists.items():
            self.run(f"mkdir {name}; gunzip -cf data/{file} > {name}/key")
            self.run(f"awk 'NF {{print $1, $2}}' {name}/key > {name}/pairs")
        self.seconds: dict[tuple[str, str], float] = {}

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
        self.run(f"ivector-mplda-train {options} {data} {model}")

    def score(self, system: str, model: str, options: str = "") -> None:
        for trials in self.lists:
            speakers = "--enroll-spk2utt=ark:data/enroll/spk2utt" * (trials == "trials_multi")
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
            self.run(
                f". {quote(str(UTILS / 'systems.sh'))}; data=kaldi dir=kaldi/{size} lda_dim={size};"
                " mkdir $dir; train_kaldi"
            )
        best = {}
        for trials in self.lists:
            counts = "--num-utts=ark:num_utts.ark" * (trials == "trials_multi")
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
            mkdir -p kaldi/train; cp -f data/train/{spk2utt,utt2spk} kaldi/train
            copy-vector ark:train.ark ark,scp:kaldi/train/ivector.ark,kaldi/train/ivector.scp
            ivector-mean ark:train.ark mean.vec
            ivector-mean ark:data/enroll/spk2utt ark:enroll.ark ark:means.ark ark,t:num_utts.ark
        """)

    def _timed(
        self, trials: str, system: str, command: str, with_list: bool = True, repeats: int = 2
    ) -> None:
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            pairs = f"{trials}/pairs" * with_list
            self.run(f"OPENBLAS_NUM_THREADS=1 {command} {pairs} {trials}/{quote(system)}")
            times.append(time.perf_counter() - start)
        self.seconds[trials, system] = min(times)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _sides(trials: str) -> tuple[str, str]:
    return "means" if trials == "trials_multi" else "enroll", "test"


def _normalised(name: str, mean: str, lda: str | None = None) -> str:
    """An archive through Kaldi's usual pipe."""
    project = f"ivector-transform {lda} ark:- ark:- | " if lda else ""
    centre = f"ivector-subtract-global-mean {mean} ark:{name}.ark ark:-"
    return quote(f"ark:{centre} | {project}ivector-normalize-length ark:- ark:- |")
