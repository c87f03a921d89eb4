"""Simulated data for the benchmarks, and the command lines that use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.timing import time_command
from kaldi_mplda.arrays import Ints
from kaldi_mplda.formats.words import Words, interleaved
from kaldi_mplda.simulation import Sample, Simulator

TRAINING_DATA = "ark:train/spk2utt ark:train/ivector.ark"
TRAIN = "ivector-mplda-train --utt2snr=ark:train/utt2snr"


@dataclass
class Workshop:
    """A folder of simulated data of one dimension. Each part is made when first asked for."""

    folder: Path
    dimension: int = 200
    n_training_speakers: int = 5000
    samples: dict[str, Sample] = field(default_factory=dict)
    keys: dict[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.dimension, seed=self.dimension)

    def data(self, name: str, sizes: Ints, long_keys: bool = False) -> str:
        """Write a data folder whose speakers have these numbers of utterances."""
        if name not in self.samples:
            sample = self.samples[name] = self.simulator.sample(sizes)
            long = [
                f"id{10000 + speaker}-{row * 2654435761 % 16**11:011x}-{row % 99:05d}"
                for row, speaker in enumerate(sample.speakers.tolist() if long_keys else ())
            ]
            self.keys[name] = sample.write(self.folder / name, long)
        return name

    def singles(self, name: str, count: int, long_keys: bool = False) -> str:
        return self.data(name, np.full(count // 10 or 1, min(count, 10)), long_keys)

    def in_parts(self, name: str, n_parts: int, n_speakers: int, size: int) -> None:
        """Write a data folder too large to hold: an archive for each `n_speakers`, and one scp."""
        for part in range(n_parts):
            sample = self.simulator.sample(np.full(n_speakers, size))
            renumbered = replace(sample, speakers=sample.speakers + part * n_speakers)
            renumbered.write(self.folder / name / f"part{part:03}")
        tables = "ivector.scp spk2utt utt2spk utt2snr"
        time_command(f"for x in {tables}; do cat part*/$x > $x; done", self.folder / name, 1)

    def recording(self, name: str) -> str:
        """Write a reco2utt table that makes one recording of a data folder."""
        (self.folder / name / "reco2utt").write_text(f"call {' '.join(self.keys[name])}\n")
        return f"ark:{name}/reco2utt"

    def on_recording(self, program: str, count: int) -> str:
        """The command that scores or clusters one recording of `count` segments."""
        table, model = self.singles(f"v{count}", count), self.model()
        reco2utt = self.recording(table)
        clustering = program.startswith("cluster")
        rest = f"--reco2utt={reco2utt} {model}" if clustering else f"{model} {reco2utt}"
        return (
            f"ivector-mplda-{program} --utt2snr=ark:{table}/utt2snr {rest} "
            f"ark:{table}/ivector.ark ark:/dev/null"
        )

    def training_data(self) -> Sample:
        sizes = np.random.default_rng(0).integers(21, 62, self.n_training_speakers)
        return self.samples[self.data("train", sizes)]

    def model(self, name: str = "default", options: str = "") -> str:
        """Train a model once. "plda" is Kaldi's."""
        if not (self.folder / name).exists():
            self.training_data()
            program = "ivector-compute-plda" if name == "plda" else f"{TRAIN} {options}"
            time_command(f"{program} {TRAINING_DATA} {name}", self.folder, repeats=1)
        return name

    def fullest_model(self) -> str:
        """The dearest model to score with that the options can make."""
        steps = "--power=0.7 --local-centring=0.7 --local-whitening=0.15 --crowding=0.05"
        return self.model("fullest", f"--shrink=none {steps}")

    def trials(
        self,
        name: str,
        enroll: Sequence[str],
        test: Sequence[str],
        count: int | None = None,
        shuffled: bool = False,
    ) -> str:
        """Write every pair of keys, or `count` random ones."""
        rng, total = np.random.default_rng(1), len(enroll) * len(test)
        if count:
            cells = rng.integers(total, size=count)
        else:
            cells = rng.permutation(total) if shuffled else np.arange(total)
        with open(self.folder / name, "wb") as stream:
            for part in np.array_split(cells, 1 + len(cells) // 5_000_000):
                rows, columns = np.divmod(part, len(test))
                sides = Words.of(enroll, " ").take(rows), Words.of(test, "\n").take(columns)
                stream.write(interleaved(*sides))
        return name


@dataclass(frozen=True)
class Job:
    """A trial list over two data folders, as our command and as Kaldi's."""

    enroll: str
    test: str
    trials: str
    table: str = "ark:{}/ivector.ark"

    @property
    def tables(self) -> str:
        return " ".join(f"'{self.table.format(side)}'" for side in (self.enroll, self.test))

    @property
    def snr(self) -> str:
        return f"--enroll-utt2snr=ark:{self.enroll}/utt2snr --test-utt2snr=ark:{self.test}/utt2snr"

    def ours(self, model: str, options: str = "", output: str = "scores") -> str:
        arguments = f"{model} {self.tables} '{self.trials}' {output}"
        return f"ivector-mplda-score {self.snr} {options} {arguments}"

    def identify(self, model: str) -> str:
        return f"ivector-mplda-identify {self.snr} {model} {self.tables} matches"

    def kaldi(self, model: str) -> str:
        return f"ivector-plda-scoring {model} {self.tables} '{self.trials}' scores.kaldi"


def dense_job(shop: Workshop, n_enroll: int = 1000, n_test: int = 5000, **style: bool) -> Job:
    long_keys = style.get("long_keys", False)
    sides = [
        shop.singles(f"{side}{count}{'long' * long_keys}", count, long_keys)
        for side, count in (("e", n_enroll), ("t", n_test))
    ]
    keys, shuffled = [shop.keys[side] for side in sides], style.get("shuffled", False)
    name = "-".join(sides) + "-shuffled" * shuffled
    if not (shop.folder / name).exists():
        shop.trials(name, keys[0], keys[1], shuffled=shuffled)
    return Job(sides[0], sides[1], name)


def sparse_job(shop: Workshop, n_vectors: int = 145_000) -> Job:
    """As in VoxCeleb: one table for both sides, and four trials a vector."""
    table = shop.singles(f"v{n_vectors}", n_vectors)
    keys = shop.keys[table]
    return Job(table, table, shop.trials(f"{table}-trials", keys, keys, count=4 * n_vectors))
