"""The telephone band of ITU-T G.712, in which every level here is measured."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.audio.filters import BLOCK, Filter
from kaldi_mplda.audio.resample import Resampler
from kaldi_mplda.audio.samples import PIECE, as_samples, check_rate
from kaldi_mplda.parallel import serial_blas

RATE = 8000

# scipy.signal.ellip(2, 0.493143, 14.93856, [300, 3400], "bandpass", fs=8000), less 0.006857 dB:
# an elliptic filter fitted to the response of FaNT's.
_FILTER = Filter(
    [
        (0.6952960895, 1.3707125329, 0.6952960895, 1.5681492602, 0.6904451787),
        (1.0, -1.9930131512, 1.0, -1.7970438328, 0.8301292197),
    ]
)


class TelephoneBand:
    """Brings a stream to 8 kHz and filters it, once and forwards.

    The filter is not redesigned for higher rates: its stop band is only 15 dB down, so sound
    above 4 kHz would move the levels.
    """

    def __init__(self, rate: int, multiple: int = BLOCK) -> None:
        self._resampler = None if rate == RATE else Resampler(rate, RATE)
        self.ratio = float(self._resampler.ratio) if self._resampler else 1.0
        self._multiple = multiple
        self._held: Floats = np.empty(0, np.float32)
        self._state = _FILTER.at_rest

    def __call__(self, samples: Floats, last: bool = False) -> Floats:
        """Return the output that is ready: a whole `multiple` of samples, unless `last`."""
        if self._resampler:
            samples = self._resampler(samples, last)
        if len(self._held):
            samples = np.concatenate([self._held, samples])
        ready = len(samples) if last else len(samples) - len(samples) % self._multiple
        self._held = samples[ready:].copy()
        output, self._state = _FILTER(samples[:ready], self._state)
        return output


def g712_pieces(samples: Floats, rate: int) -> Iterator[Floats]:
    """Filter a whole float32 signal, a piece at a time."""
    band = TelephoneBand(rate)
    for piece in blocks(len(samples), PIECE):
        yield band(samples[piece], last=piece.stop == len(samples))


def g712_filter(samples: ArrayLike, rate: int) -> Floats:
    """Return one channel of audio as a telephone line passes it, at 8 kHz."""
    signal = as_samples(samples)
    with serial_blas():
        return np.concatenate([signal[:0], *g712_pieces(signal, check_rate(rate))])
