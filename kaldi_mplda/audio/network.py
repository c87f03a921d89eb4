"""A very small convolutional network that tells speech from other sound, each 40 ms.

It hears the shape of each step's spectrum, which is fine enough to show a voice's harmonics, and
the power of each 10 ms, which shows rhythm. Both are relative, so loudness does not matter. It
judges a step from the 1.3 s on either side, and from averages over the passage that tell it what
the background and the loud parts are like. `tools/detector/train.py` makes its weights.
"""

from functools import cache, lru_cache
from importlib.resources import files
from types import ModuleType

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.audio.g712 import FRAME, STEP

STEP_FRAMES = STEP // FRAME
BINS = slice(2, 146)  # Each bin of the spectrum is 25 Hz wide.
DILATIONS = (1, 2, 4, 8, 16, 1)

Weights = dict[str, Floats]

_WINDOW = np.sin(np.pi * (np.arange(STEP) + 0.5) / STEP).astype(np.float32)
_PASSAGE = 400  # This many steps are judged together.


@cache
def trained_weights() -> Weights:
    with (files("kaldi_mplda.audio") / "network.npy").open("rb") as file:
        record = np.load(file)
    return {name: record[name].astype(np.float32) for name in record.dtype.names}


def spectral_shapes(band: Floats, powers: Floats) -> Floats:
    """The log spectrum of each whole step of `band`, less its level: (steps, bins). `powers` are
    those of its frames."""
    steps = len(powers) // STEP_FRAMES
    windows = band[: steps * STEP].reshape(steps, STEP) * _WINDOW
    sizes = np.abs(np.fft.rfft(windows, norm="ortho")[:, BINS]).astype(np.float32, copy=False)
    by_step = powers[: steps * STEP_FRAMES].reshape(steps, STEP_FRAMES)
    sizes /= np.sqrt(0.02 * by_step.sum(axis=1, keepdims=True) + 1e-13)
    sizes += 0.1  # This floor hides whatever lies some 30 dB below the average bin.
    return np.log(sizes, out=sizes)


def level_features(powers: Floats) -> tuple[Floats, Floats]:
    """From a passage's frame powers, (steps, 4): their levels against the loud and the quiet
    frames, (steps, 8), and weights that average its louder and its quieter steps, (2, steps)."""
    levels = np.log10(powers + 1e-13, dtype=np.float32)
    ranked = np.sort(levels, axis=None)
    quiet, median, loud = (ranked[len(ranked) * percent // 100] for percent in (10, 50, 95))
    features = [np.maximum(levels - loud, -6) / 2 + 1, np.minimum(levels - quiet, 2) * 2 - 2]
    is_loud = levels[:, 1] > median
    halves = np.array([is_loud, ~is_loud], np.float32)
    return np.concatenate(features, axis=1), halves / (halves.sum(axis=1, keepdims=True) + 1)


def log_odds(
    weights: Weights, embedded: Floats, levels: Floats, halves: Floats, xp: ModuleType = np
) -> Floats:
    """The network itself: the log-odds of speech at each step. `embedded` is the spectral shapes
    times `weights["shapes"]`. In training, `xp` is JAX's NumPy."""
    context = halves.dot(embedded).ravel().dot(weights["halves"]) + weights["first_bias"]
    hidden = xp.maximum(embedded + levels.dot(weights["levels"]) + context, 0).dot(weights["mix"])
    neighbours, zeros = _neighbours(len(hidden)), xp.zeros(hidden.shape, np.float32)
    for layer, bias in enumerate(weights["biases"]):
        if layer == 3:  # This layer also hears a summary of the whole passage.
            summary = xp.concatenate([halves.dot(hidden).ravel(), hidden.max(axis=0)])
            bias = bias + summary.dot(weights["summary"])
        taps = hidden.take(neighbours[layer], axis=0).reshape(len(hidden), -1)
        sums = taps.dot(weights["layers"][layer])
        sums += bias
        hidden += xp.maximum(sums, zeros)
    return hidden.dot(weights["output"]) + weights["output_bias"]


@lru_cache(maxsize=1024)
def _neighbours(steps: int) -> Ints:
    """The three steps that each layer joins at each step: (layers, steps, 3)."""
    offsets = np.multiply.outer(DILATIONS, [-1, 0, 1])[:, None]
    return np.clip(np.arange(steps)[:, None] + offsets, 0, steps - 1).astype(np.int16)


class Listener:
    """Hears one utterance in pieces, and keeps only the first layer's output for each step."""

    def __init__(self) -> None:
        self._weights, self._embedded = trained_weights(), bytearray()

    def add(self, band: Floats, powers: Floats) -> None:
        """Take whole steps of the telephone band, and the powers of their frames."""
        self._embedded += spectral_shapes(band, powers).dot(self._weights["shapes"]).tobytes()

    def spectra(self) -> Floats:
        """The spectral shape of each step so far, as the first layer sums it up."""
        width = self._weights["shapes"].shape[1]
        return np.frombuffer(self._embedded, np.float32).reshape(-1, width)

    def speech_odds(self, powers: Floats, steps: Ints) -> Floats:
        """The log-odds of speech at `steps`, heard as if there were no others. `powers`, (steps,
        4), are theirs. Many are cut into passages, each with enough of its neighbours."""
        embedded = self.spectra()
        count, reach, odds = -(-len(steps) // _PASSAGE), sum(DILATIONS), []
        for index in range(count):
            start, stop = len(steps) * index // count, len(steps) * (index + 1) // count
            heard = slice(max(start - reach, 0), stop + reach)
            found = log_odds(self._weights, embedded[steps[heard]], *level_features(powers[heard]))
            odds.append(found[start - heard.start : stop - heard.start])
        return np.concatenate(odds)
