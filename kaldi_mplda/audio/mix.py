"""Add noise to speech at a set SNR, as Hirsch's FaNT does.

With S the P.56 active level of the speech and N the RMS level of the noise, both in the G.712
band, the output is speech + k noise, with k = 10^((S - snr - N) / 20). The filter only sets k.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio.g712 import RATE, g712_pieces
from kaldi_mplda.audio.p56 import SILENT, Voltmeter
from kaldi_mplda.audio.samples import as_samples, check_rate, decibels, peak
from kaldi_mplda.audio.snr import MAX_SNR
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import serial_blas

_SILENT_NOISE = -150.0  # dBov, below the last bit of a 24-bit file


class SilentNoise(InputError):
    """A stretch of noise that no gain can bring to a level."""


@dataclass(frozen=True)
class Mixture:
    """`samples` = `scale` * (speech + `gain` * noise), as float32 from -1 to 1.

    `scale` is below 1 where the sum would have clipped. `gain` is 0 if the voltmeter finds no
    speech, which leaves no level to set the noise against.
    """

    samples: Floats
    gain: float
    scale: float


def add_noise(
    speech: ArrayLike, noise: ArrayLike, rate: int, snr: float, offset: int = 0
) -> Mixture:
    """Mix two signals of one rate, each int16 or floats with full scale at 1.

    The noise is taken from sample `offset` on, and starts again from 0 whenever it runs out.
    """
    clean, rate = as_samples(speech), check_rate(rate)
    check_snr(snr)
    if not len(clean):
        raise InputError("the speech has no samples")
    stretch = _stretch(np.atleast_1d(noise), offset, len(clean))
    with serial_blas():
        noise_level = _rms_level(g712_pieces(stretch, rate))
        voltmeter = Voltmeter(RATE)
        for piece in g712_pieces(clean, rate):
            voltmeter.add(piece)
    speech_level, gain = voltmeter.level().active, 0.0
    if speech_level != SILENT:
        if noise_level < _SILENT_NOISE:
            raise SilentNoise(f"the noise is silent for {len(clean)} samples from sample {offset}")
        gain = 10 ** ((speech_level - snr - noise_level) / 20)
    total = stretch * np.float32(gain)
    total += clean
    if (highest := max(peak(total), 1.0)) > 1:
        total /= np.float32(highest)
    return Mixture(total, gain, 1 / highest)


def check_snr(snr: float) -> None:
    if not abs(snr) <= MAX_SNR:
        raise InputError(f"the SNR is {snr}, but must be {-MAX_SNR:g} to {MAX_SNR:g} dB")


def _stretch(noise: Floats, offset: int, length: int) -> Floats:
    if not 0 <= offset < len(noise):
        raise InputError(f"the noise has {len(noise)} samples, so it has no sample {offset}")
    if offset + length <= len(noise):
        return as_samples(noise[offset : offset + length])
    return np.tile(np.roll(as_samples(noise), -offset), -(-length // len(noise)))[:length]


def _rms_level(pieces: Iterable[Floats]) -> float:
    energy, length = np.sum([(float(piece @ piece), len(piece)) for piece in pieces], axis=0)
    return decibels(energy / length)
