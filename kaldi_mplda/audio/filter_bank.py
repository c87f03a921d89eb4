"""Kaldi's log mel filter bank, as the toolkits compute it for their speaker networks.

The window and the mel filters come from kaldi-native-fbank. Its own loop over the frames would add
an eighth to a quick network's time, so here they are applied to many frames at once.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.audio.samples import FULL_SCALE

BANDS = 80
_BLOCK_FRAMES = 256  # This many frames stay in the processor's cache.


@dataclass(frozen=True)
class Convention:
    """A toolkit's `window`, the value of a sample at `full_scale`, and the `rate` in Hz."""

    window: str
    full_scale: int
    rate: int = 16000


CONVENTIONS = {"wespeaker": Convention("hamming", FULL_SCALE), "3d-speaker": Convention("povey", 1)}


class FilterBank:
    """Frames of 25 ms every 10 ms, with no dither and no energy."""

    def __init__(self, convention: Convention) -> None:
        import kaldi_native_fbank as knf

        options = knf.FbankOptions()
        framing, options.mel_opts.num_bins = options.frame_opts, BANDS
        framing.samp_freq, framing.window_type = convention.rate, convention.window
        window = np.array(knf.FeatureWindowFunction(framing).window, np.float32)
        self._window = window * np.float32(convention.full_scale)
        self._filters = np.array(knf.MelBanks(options.mel_opts, framing).get_matrix()).T.copy()
        self._shift = int(convention.rate * framing.frame_shift_ms / 1000)
        self._emphasis = np.float32(framing.preemph_coeff)

    def __call__(self, samples: Floats) -> Floats:
        """From (n,) float32 samples with full scale at 1, make (frames, bands), less their mean."""
        length, size = len(self._window), 2 * (len(self._filters) - 1)
        emphasised = samples.copy()
        emphasised[1:] -= self._emphasis * samples[:-1]
        plain, frames = (
            sliding_window_view(signal, length)[:: self._shift] for signal in (samples, emphasised)
        )
        energies = np.empty((len(frames), BANDS), np.float32)
        for block in blocks(len(frames), _BLOCK_FRAMES):
            # Kaldi removes each frame's mean before the pre-emphasis, which leaves this part of it.
            means = np.einsum("ij->i", plain[block]) / np.float32(length)
            windowed = frames[block] - ((1 - self._emphasis) * means)[:, None]
            windowed[:, 0] = (1 - self._emphasis) * (plain[block, 0] - means)
            windowed *= self._window
            # With this norm, NumPy stays in single precision.
            spectra = np.fft.rfft(windowed, size, norm="forward")
            energies[block] = (spectra.real**2 + spectra.imag**2) @ self._filters
        logs = np.log(np.maximum(energies * np.float32(size**2), np.finfo(np.float32).eps))
        return logs - logs.mean(axis=0)
