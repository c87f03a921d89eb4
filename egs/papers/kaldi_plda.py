"""Kaldi's own back end, through its programs: centring, LDA, length normalisation and PLDA.

Each result is that of the settings with the least error on the very trials, which favours Kaldi.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path
from shlex import quote

import kaldiio
import numpy as np
from dataset import Side, Trials
from report import shell

from kaldi_mplda.arrays import Floats
from kaldi_mplda.kaldi.score_files import ScoredTrials

LDA_SIZES = (50, 75, 100, 150, 200)
# The defaults of ivector-adapt-plda, and the scales of Kaldi's sre16 recipe.
SCALES = ("", "--within-covar-scale=0.75 --between-covar-scale=0.25")
_TRAIN = Path(__file__).resolve().parents[2] / "utils/internal/train_kaldi_plda.sh"


class KaldiPlda:
    """A model for each LDA size, in the subfolder of that name of a new `folder`."""

    def __init__(self, train: Side, folder: Path) -> None:
        if not shutil.which("ivector-compute-plda"):
            raise SystemExit("Kaldi's programs are not on PATH")
        self.folder = folder
        self.sizes = sorted({min(size, len(train.mean)) for size in LDA_SIZES})
        self.write(train, "train")
        self.run("ivector-mean ark:train/vectors train/mean")
        for size in self.sizes:
            self.run(f"bash {quote(str(_TRAIN))} {size} train ark:train/vectors {size}")

    def run(self, script: str) -> None:
        shell(script, self.folder)

    def write(self, side: Side, name: str) -> None:
        """Make the data folder `name`, with `vectors`, `utt2spk` and `spk2utt`."""
        (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
        vectors = dict(zip(side.keys.tolist(), side.utterances.vectors, strict=True))
        kaldiio.save_ark(str(folder / "vectors"), vectors)
        write_rows(folder / "utt2spk", zip(side.keys, side.speakers, strict=True))
        write_rows(
            folder / "spk2utt",
            ([name, *side.keys[side.speakers == name]] for name in np.unique(side.speakers)),
        )

    def score(self, trials: Trials) -> Floats:
        return self._best(trials, [(size, f"{size}/model") for size in self.sizes], "train/mean")

    def score_adapted(self, trials: Trials, unlabelled: Side) -> Floats:
        """As the sre16 recipe does: centre on the new domain, and run ivector-adapt-plda."""
        self.write(unlabelled, "new")
        self.run("ivector-mean ark:new/vectors new/mean")
        models = []
        for size in self.sizes:
            for number, scales in enumerate(SCALES):
                vectors, model = pipe("new/vectors", size, "new/mean"), f"{size}/adapted{number}"
                self.run(f"ivector-adapt-plda {scales} {size}/model {vectors} {model}")
                models.append((size, model))
        return self._best(trials, models, "new/mean")

    def _best(self, trials: Trials, models: Iterable[tuple[int, str]], mean: str) -> Floats:
        self.write(trials.enroll, "enroll")
        self.write(trials.test, "test")
        enrolled, names, counts = "enroll/vectors", trials.enroll.keys, ""
        if trials.by_speaker:
            self.run("ivector-mean ark:enroll/spk2utt ark:enroll/vectors ark:means ark:num_utts")
            enrolled, names, counts = "means", trials.speakers[0], "--num-utts=ark:num_utts"
        keys = names[trials.pairs[:, 0]], trials.test.keys[trials.pairs[:, 1]]
        write_rows(self.folder / "trials", zip(*keys, strict=True))

        def score(size: int, model: str) -> Floats:
            tables = f"{pipe(enrolled, size, mean)} {pipe('test/vectors', size, mean)}"
            self.run(f"ivector-plda-scoring {counts} {model} {tables} trials scores")
            return ScoredTrials(self.folder / "scores", columns="enroll,test,score").scores

        return min((score(*model) for model in models), key=lambda s: trials.metrics(s).eer_percent)


def pipe(archive: str, size: int, mean: str = "train/mean") -> str:
    """The rspecifier of an archive after Kaldi's usual preprocessing."""
    return quote(
        f"ark:ivector-subtract-global-mean {mean} ark:{archive} ark:- | "
        f"ivector-transform {size}/lda.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |"
    )


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows), "utf-8")
