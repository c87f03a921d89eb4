"""The telephone band of ITU-T G.712, in which every level here is measured."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.audio.filters import Filter
from kaldi_mplda.audio.resample import Resampler
from kaldi_mplda.audio.samples import PIECE, as_samples, check_rate
from kaldi_mplda.parallel import serial_blas

RATE = 8000
FRAME = 80  # A frame has this many samples, which last 10 ms.
# The speech detector takes this many samples at once, which are two of the filters' groups.
STEP = 4 * FRAME

# scipy.signal.ellip(2, 0.493143, 14.93856, [300, 3400], "bandpass", fs=8000), less 0.006857 dB:
# an elliptic filter fitted to the response of FaNT's.
_SECTIONS = [
    (0.6952960895, 1.3707125329, 0.6952960895, 1.5681492602, 0.6904451787),
    (1.0, -1.9930131512, 1.0, -1.7970438328, 0.8301292197),
]
# scipy.signal.butter(2, 10, "highpass", fs=8000)
_HIGH_PASS = (0.99446178895, -1.9889235779, 0.99446178895, -1.98889290590, 0.98895424993)
_FILTERS = {False: Filter(_SECTIONS), True: Filter([_HIGH_PASS, *_SECTIONS])}


class TelephoneBand:
    """Brings a stream to 8 kHz and filters it, once and forwards.

    The filter is not redesigned for higher rates: its stop band is only 15 dB down, so sound
    above 4 kHz would move the levels. So would a DC offset, which `centred` takes out with all
    else below 10 Hz.
    """

    def __init__(self, rate: int, centred: bool = True) -> None:
        self._resampler = None if rate == RATE else Resampler(rate, RATE)
        self.ratio = float(self._resampler.ratio) if self._resampler else 1.0
        self._filter, self._state = _FILTERS[centred], _FILTERS[centred].at_rest
        self._offset = None if centred else 0.0
        self._held: Floats = np.empty(0, np.float32)

    def __call__(self, samples: Floats, last: bool = False) -> Floats:
        """Return the output that is ready: whole steps, unless `last`."""
        # The first offset is subtracted, because the step up to it from nothing would be a click.
        if self._offset is None:
            self._offset = float(samples[:1000].sum()) / min(len(samples), 1000)
        if self._offset:
            samples = samples - self._offset
        if self._resampler:
            samples = self._resampler(samples, last)
        if len(self._held):
            samples = np.concatenate([self._held, samples])
        ready = len(samples) if last else len(samples) - len(samples) % STEP
        self._held = samples[ready:].copy()
        output, self._state = self._filter(samples[:ready], self._state)
        return output


def g712_pieces(samples: Floats, rate: int, centred: bool = True) -> Iterator[Floats]:
    """Filter a whole float32 signal, a piece at a time."""
    band = TelephoneBand(rate, centred)
    for piece in blocks(len(samples), PIECE):
        yield band(samples[piece], last=piece.stop == len(samples))


def frame_powers(band: Floats) -> Floats:
    """The mean square of each whole frame."""
    frames = band[: len(band) - len(band) % FRAME].reshape(-1, FRAME)
    return np.einsum("ij,ij->i", frames, frames) / FRAME


def g712_filter(samples: ArrayLike, rate: int) -> Floats:
    """Return `samples`, (n,) at `rate` Hz, as a telephone line passes them: float32 at 8 kHz."""
    signal = as_samples(samples)
    with serial_blas():
        return np.concatenate([signal[:0], *g712_pieces(signal, check_rate(rate), centred=False)])
