"""Samples as the rest of this package takes them: one channel, float32, full scale at 1.

Levels are in dBov, where a mean square of 1 is 0 dB.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError

# As a file holds them: int16, or floats with full scale at 1.
Samples = NDArray[Any]

FULL_SCALE = 32768
MIN_RATE, MAX_RATE = 1000, 768_000
MAX_PEAK = 16.0  # Float files may overshoot 1, but a higher peak than this means another scale.
# Long signals are worked on in pieces of this many samples, which stay in the processor's cache.
PIECE = 64_000


def as_samples(samples: ArrayLike) -> Floats:
    """Check one channel of audio, and return it as float32 with full scale at 1."""
    values = np.asarray(samples)
    if values.ndim != 1:
        raise InputError(f"expected one channel, a 1-D array, not shape {values.shape}; pick one")
    if values.dtype.kind == "i" and values.itemsize == 2:
        return np.multiply(values, 1 / FULL_SCALE, dtype=np.float32)
    if values.dtype.kind != "f":
        raise InputError(f"samples must be int16, or floats from -1 to 1, not {values.dtype}")
    highest = peak(values)
    if not math.isfinite(highest):
        raise InputError("a sample is not finite (NaN or infinity)")
    if highest > MAX_PEAK:
        raise InputError(
            f"float samples should lie from -1 to 1, but one is {highest:g} in size; "
            f"if they are on Kaldi's 16-bit scale, divide them by {FULL_SCALE}"
        )
    return values.astype(np.float32, copy=False)


def pick_channel(samples: Samples, channel: int) -> Samples:
    """One column of (samples, channels). Channels are different speakers, and never averaged."""
    columns = samples[:, None] if samples.ndim == 1 else samples
    if not 0 <= channel < columns.shape[1]:
        raise InputError(
            f"there is no channel {channel}: the audio has {columns.shape[1]}, counted from 0"
        )
    return columns[:, channel]


def to_int16(samples: Floats) -> NDArray[np.int16]:
    """Round floats with full scale at 1 to 16 bits, halves away from zero, clipping any beyond."""
    scaled = samples * np.float32(FULL_SCALE)
    scaled += np.copysign(np.float32(0.5), samples)
    return np.clip(scaled, -FULL_SCALE, FULL_SCALE - 1, out=scaled).astype(np.int16)


def check_rate(rate: float) -> int:
    if not MIN_RATE <= rate <= MAX_RATE or rate != int(rate):
        raise InputError(
            f"the sample rate is {rate}, but must be a whole {MIN_RATE} to {MAX_RATE} Hz"
        )
    return int(rate)


def peak(samples: Floats) -> float:
    return float(max(samples.max(), -samples.min())) if len(samples) else 0.0


def decibels(power: float) -> float:
    """The level of a mean square. Digital silence reads -200, as on the ITU's voltmeter."""
    return 10 * math.log10(power + 1e-20)
