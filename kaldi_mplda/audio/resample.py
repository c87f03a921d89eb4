"""Change the sample rate of a stream, with the filter of `scipy.signal.resample_poly`.

SciPy's function needs the whole signal at once. Here a row of output is one window of input times
a fixed matrix, so hours of audio pass through in pieces, and at the speed of a matrix product.
"""

from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.audio.samples import PIECE
from kaldi_mplda.parallel import serial_blas


class Resampler:
    """Takes float32 pieces of any length. An odd pair of rates, whose ratio has terms above
    1000, is converted by the nearest ratio that has not, which is within 0.1%."""

    def __init__(self, rate: int, new_rate: int) -> None:
        ratio = Fraction(*sorted((rate, new_rate))).limit_denominator(1000)
        self.ratio = ratio if new_rate <= rate else 1 / ratio
        self._matrix, self._step, history = _design(*self.ratio.as_integer_ratio())
        self._held: Floats = np.zeros(history, np.float32)
        self._taken = self._given = 0

    def __call__(self, samples: Floats, last: bool = False) -> Floats:
        """Return the output that is ready; with `last`, all that remains."""
        window = len(self._matrix)
        self._taken += len(samples)
        held = np.concatenate([self._held, samples, np.zeros(window * last, np.float32)])
        output: Floats = held[:0]
        if len(held) >= window:
            rows = np.ascontiguousarray(sliding_window_view(held, window)[:: self._step])
            due = -(-self._taken * self.ratio.numerator // self.ratio.denominator)
            output = (rows @ self._matrix).ravel()[: due - self._given]
            held = held[len(rows) * self._step :]
        self._held = held
        self._given += len(output)
        return output


def resample(samples: Floats, rate: int, new_rate: int) -> Floats:
    """Convert a whole float32 signal."""
    if rate == new_rate:
        return samples
    convert = Resampler(rate, new_rate)
    with serial_blas():  # With several threads, the last bit of the result would vary.
        pieces = [convert(samples[piece]) for piece in blocks(len(samples), PIECE)]
        return np.concatenate([*pieces, convert(samples[:0], last=True)])


@lru_cache(maxsize=16)
def _design(up: int, down: int) -> tuple[Floats, int, int]:
    """The matrix, the input samples between its windows, and those before a window's centre."""
    slower = max(up, down)
    reach = 10 * slower
    taps = np.sinc(np.arange(-reach, reach + 1) / slower) * np.kaiser(2 * reach + 1, 5.0)
    taps *= up / taps.sum()
    periods, history = -(-32 // up), reach // up + 1
    # Time is counted at `up` times the input's rate, where both grids are whole numbers.
    inputs = np.arange(-history, periods * down + history) * up
    lags = np.arange(periods * up) * down - inputs[:, None]
    matrix = np.where(np.abs(lags) <= reach, taps.take(lags + reach, mode="clip"), 0)
    return matrix.astype(np.float32), periods * down, history
