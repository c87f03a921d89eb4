"""Simulated speakers in noise, for the demo, the benchmarks and trying things out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.linalg import gram
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import FullMixture

THREE_LEVELS = Gate(np.ones(3) / 3, np.array([6.0, 14.0, 35.0]), np.array([3.0, 3.0, 7.0]))


@dataclass(frozen=True, eq=False)
class Sample:
    """Simulated `vectors` (n, D) in single precision, with each one's speaker and SNR."""

    vectors: Floats
    speakers: Ints
    snr: Floats

    def take(self, rows: Ints | slice) -> "Sample":
        return Sample(self.vectors[rows], self.speakers[rows], self.snr[rows])

    def write(self, folder: Path, keys: Sequence[str] | None = None) -> Sequence[str]:
        """Write a Kaldi data folder with ivector.ark and ivector.scp, and return the keys."""
        from kaldiio import save_ark

        names = [f"spk{speaker:05d}" for speaker in self.speakers.tolist()]
        keys = keys or [f"{name}-{folder.name}{row:06d}" for row, name in enumerate(names)]
        folder.mkdir(parents=True, exist_ok=True)
        archive, script = (str(folder.resolve() / f"ivector.{kind}") for kind in ("ark", "scp"))
        save_ark(archive, dict(zip(keys, self.vectors, strict=True)), script)
        tables = {
            "utt2snr": zip(keys, map("{:.2f}".format, self.snr.tolist()), strict=True),
            "utt2spk": zip(keys, names, strict=True),
            "spk2utt": (
                (names[rows[0]], *(keys[row] for row in rows.tolist()))
                for _, rows in group_rows(self.speakers)
            ),
        }
        for name, lines in tables.items():
            (folder / name).write_text("".join(" ".join(line) + "\n" for line in lines), "utf-8")
        return keys


class Simulator:
    """A random mixture of PLDA in which more noise weakens and distorts the speaker's part.

    `contrast` scales that part: the larger it is, the easier speakers are to tell apart.
    """

    def __init__(self, dimension: int, seed: int = 0, contrast: float = 2.0) -> None:
        self._rng, self._gate = np.random.default_rng(seed), THREE_LEVELS
        # This is the noise's share of the amplitude in each component.
        noise = 1 / (1 + 10 ** (self._gate.means / 20))[:, None, None]

        def random(*shape: int) -> Floats:
            return self._rng.standard_normal((*shape, dimension)) / np.sqrt(dimension)

        size = len(noise)
        strengths = np.exp(-np.linspace(0, 3, dimension))
        loadings = (1 - 2 * noise) * random(dimension) + 2 * noise * random(size, dimension)
        channel = 0.5 * np.eye(dimension) + 0.5 * gram(random(dimension))
        residuals = channel + 4 * noise * gram(random(size, dimension) * strengths * 2)
        means = 1 + 2 * np.sqrt(dimension) * noise[:, 0] * random(size)
        self.mixture = FullMixture(means, contrast * loadings * strengths, residuals)

    def sample(self, sizes: ArrayLike) -> Sample:
        """Draw new speakers, with `sizes[i]` utterances of speaker i."""
        speakers = np.repeat(np.arange(np.size(sizes)), np.asarray(sizes))
        levels = self._rng.choice(len(self.mixture), len(speakers), p=self._gate.weights)
        snr = self._rng.normal(self._gate.means[levels], self._gate.stds[levels]).round(2)
        vectors = self.mixture.sample(speakers, levels, self._rng)
        return Sample(vectors.astype(np.float32), speakers, snr)
