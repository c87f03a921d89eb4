"""Add noise to speech at a set SNR, as Hirsch's FaNT does.

With S the P.56 active level of the speech and N the RMS level of the noise, both in the G.712
band, the output is speech + k noise, with k = 10^((S - snr - N) / 20). The filter only sets k.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio.g712 import RATE, g712_pieces
from kaldi_mplda.audio.p56 import SILENT, read_level
from kaldi_mplda.audio.samples import FULL_SCALE, as_samples, check_rate, decibels, peak
from kaldi_mplda.audio.snr import MAX_SNR
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import serial_blas

# Dither and a codec's idle pattern span at most this many steps of 16 bits, and take at most this
# many values.
_IDLE_STEPS, _IDLE_VALUES = 64, 9
# Means over blocks this short follow a drifting DC offset, and average speech away.
_DC_BLOCKS_PER_SECOND = 10
_DC_ENERGY_RATIO = 5  # An offset with over one part in this many of the energy can move a level.


class SilentNoise(InputError):
    """A stretch of noise that no gain can bring to a level."""


@dataclass(frozen=True)
class NoisyCopy:
    """`samples` = `scale` * (speech + `gain` * the noise from sample `offset` on), in float32.

    `scale` is below 1 where the sum would have clipped. `gain` is 0 if the voltmeter finds no
    speech, which leaves no level to set the noise `snr` dB below. `noise` is the name that a
    `NoiseMixer` drew.
    """

    samples: Floats
    gain: float
    scale: float
    offset: int
    snr: float
    noise: str = ""


def add_noise(
    speech: ArrayLike, noise: ArrayLike, rate: int, snr: float, offset: int = 0
) -> NoisyCopy:
    """Mix `speech`, (n,), and `noise`, (m,), at `snr` dB. Both are at `rate` Hz, and are int16 or
    floats with full scale at 1. The noise is taken from sample `offset` on, and starts again
    from 0 whenever it runs out."""
    clean, rate = as_samples(speech), check_rate(rate)
    check_snr(snr)
    if not len(clean):
        raise InputError("the speech has no samples")
    stretch = _stretch(np.atleast_1d(noise), offset, len(clean))
    with serial_blas():
        sums = [(float(piece @ piece), len(piece)) for piece in _band(stretch, rate)]
        speech_level, gain = read_level(_band(clean, rate), RATE).active, 0.0
    if speech_level != SILENT:
        if is_silence(stretch):
            raise SilentNoise(f"the noise is silent for {len(clean)} samples from sample {offset}")
        energy, length = np.sum(sums, axis=0)
        gain = 10 ** ((speech_level - snr - decibels(energy / length)) / 20)
    total = stretch * np.float32(gain)
    total += clean
    if (highest := max(peak(total), 1.0)) > 1:
        total /= np.float32(highest)
    return NoisyCopy(total, gain, 1 / highest, offset, snr)


def is_silence(samples: Floats) -> bool:
    """Whether this is nothing but a constant, dither or a codec's idle pattern: all of those stay
    within a few steps of 16 bits and take few values, while a faint recording takes many."""
    if not len(samples) or (width := np.ptp(samples)) < 1e-7:
        return True
    return bool(width <= _IDLE_STEPS / FULL_SCALE) and len(np.unique(samples)) <= _IDLE_VALUES


def check_snr(snr: float) -> None:
    if not abs(snr) <= MAX_SNR:
        raise InputError(f"the SNR is {snr}, but must be {-MAX_SNR:g} to {MAX_SNR:g} dB")


def _band(samples: Floats, rate: int) -> Iterator[Floats]:
    """FaNT's filter, which also takes out a DC offset if that is large enough to move a level."""
    size = min(rate // _DC_BLOCKS_PER_SECOND, len(samples))
    sums = samples[: len(samples) // size * size].reshape(-1, size) @ np.ones(size, np.float32)
    has_offset = sums @ sums / size > samples @ samples / _DC_ENERGY_RATIO
    return g712_pieces(samples, rate, centred=bool(has_offset))


def _stretch(noise: Floats, offset: int, length: int) -> Floats:
    if not 0 <= offset < len(noise):
        raise InputError(f"the noise has {len(noise)} samples, so it has no sample {offset}")
    if offset + length <= len(noise):
        return as_samples(noise[offset : offset + length])
    return np.resize(np.roll(as_samples(noise), -offset), length)
