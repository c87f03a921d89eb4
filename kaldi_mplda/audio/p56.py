"""The active speech level of ITU-T P.56, method B.

The envelope q is |x| smoothed twice over 30 ms. For thresholds c_j, 6 dB apart, a
sample is active if q reached c_j within the last 0.2 s, and A_j is the whole signal's energy
spread over the active samples. The active level is the A that lies 15.9 dB above its threshold.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.audio.filters import Filter
from kaldi_mplda.audio.samples import PIECE, as_samples, check_rate, decibels
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import serial_blas

SILENT = -100.0

_MARGIN = 15.9
# The standard has 15 thresholds, and the others serve floats above full scale.
_EXPONENTS = np.arange(-15, 5)
_THRESHOLD_LEVELS = (20 * np.log10(2.0**_EXPONENTS)).tolist()


@dataclass(frozen=True)
class SpeechLevel:
    """Levels in dBov. Where the voltmeter finds nothing, `active` is -100 and `activity` 0."""

    active: float
    activity: float
    rms: float


class Voltmeter:
    """Takes float32 pieces, each but the last a whole number of `filters.GROUP`s."""

    def __init__(self, rate: int) -> None:
        self._smooth = _smoother(rate)
        self._state = self._smooth.at_rest
        self._hangover = math.floor(0.2 * rate + 0.5)
        self._energy, self._length = 0.0, 0
        # For each threshold: the samples counted, and how far its hangover reaches past the end.
        self._active = np.zeros(len(_EXPONENTS), np.int64)
        self._reach = np.zeros((len(_EXPONENTS), 1), np.int64)

    def add(self, samples: Floats) -> None:
        if not len(samples):
            return
        self._energy += float(samples @ samples)
        self._length += len(samples)
        envelope, self._state = self._smooth(np.abs(samples), self._state)
        # The thresholds are powers of two, so a float's exponent says which ones it reaches. That
        # changes seldom, so the rest works on runs of samples.
        exponents = envelope.view(np.int32) >> 23
        changes = (exponents[1:] != exponents[:-1]).nonzero()[0]
        edges = np.concatenate([[0], changes + 1, [len(samples)]])
        starts, ends = edges[:-1], edges[1:]
        reached = exponents[starts] - 127 >= _EXPONENTS[:, None]
        until = np.maximum.accumulate(np.where(reached, ends + self._hangover, self._reach), axis=1)
        self._active += np.maximum(np.minimum(until, ends) - starts, 0).sum(axis=1)
        self._reach = until[:, -1:] - len(samples)

    def level(self) -> SpeechLevel:
        if not self._length:
            raise InputError("there are no samples to measure")
        rms = decibels(self._energy / self._length)
        levels = [decibels(self._energy / count) for count in self._active.tolist() if count]
        excess = [a - c - _MARGIN for a, c in zip(levels, _THRESHOLD_LEVELS, strict=False)]
        j = next((j for j in range(1, len(excess)) if excess[j] <= 0), None)
        if j is None or excess[0] < 0:
            return SpeechLevel(SILENT, 0.0, rms)
        active = levels[j - 1] + _crossing(excess[j - 1], excess[j]) * (levels[j] - levels[j - 1])
        return SpeechLevel(active, 10 ** ((rms - active) / 10), rms)


def active_level(samples: ArrayLike, rate: int) -> SpeechLevel:
    """Read `samples`, (n,) at `rate` Hz, unfiltered, as the ITU's voltmeter does."""
    signal = as_samples(samples)
    with serial_blas():
        return read_level((signal[piece] for piece in blocks(len(signal), PIECE)), check_rate(rate))


def read_level(pieces: Iterable[Floats], rate: int) -> SpeechLevel:
    meter = Voltmeter(rate)
    for piece in pieces:
        meter.add(piece)
    return meter.level()


@lru_cache(maxsize=16)
def _smoother(rate: int) -> Filter:
    decay = math.exp(-1 / (0.03 * rate))
    return Filter([(1 - decay, 0, 0, -decay, 0)] * 2)


def _crossing(before: float, after: float) -> float:
    """Where, from 0 to 1, the line from `before` to `after` is near zero.

    This is the ITU tool's coarse search. The exact zero would read up to 0.14 dB differently.
    """
    tolerance = 0.5
    if abs(after) < tolerance:
        return 1.0
    if abs(before) < tolerance:
        return 0.0
    low, position, high, passes = 0.0, 0.5, 1.0, 0
    while abs(excess := before + position * (after - before)) > tolerance:
        passes += 1
        if passes >= 20:  # The search can stall, and a growing tolerance ends it.
            tolerance *= 1.1
        if excess > tolerance:
            low = position = (position + high) / 2
        elif excess < -tolerance:
            high = position = (position + low) / 2
    return position
