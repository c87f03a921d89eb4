"""Find the pauses of an utterance from the power of its 10 ms frames.

The aim is a fair sample of the noise, not a transcript's boundaries. A threshold a fixed few dB
above the quiet frames suits steady noise, but of a crowd it keeps only the lulls. So the
threshold rises with the noise's own unsteadiness, which shows in how widely the quietest frames
are spread, and it follows the background where that swells for longer than a syllable lasts.
"""

import numpy as np

from kaldi_mplda.arrays import Bools, Floats

FRAMES_PER_SECOND = 100

_SMOOTHING = np.convolve(np.ones(7), np.ones(5)) / 35
_SWELL = 60  # frames on each side: speech dips at least once in 1.2 s
_HANGOVER = 25  # frames on each side of speech that may still hold its weak edges
_MARGIN = 1.0  # dB above steady noise
_SPREAD_WEIGHT = 2.5  # further dB for each dB from the 5th to the 20th percentile
# Where pauses are few, the spread and the swell are speech's own. So a frame is always speech if
# it is both this many dB above the quiet frames and within this many of the loud ones.
_ALWAYS_ABOVE, _ALWAYS_WITHIN = 11.0, 20.0
_FEW, _GAP_MARGIN = 0.12, 6.0  # a share of the frames, and dB


def find_pauses(powers: Floats) -> Bools:
    """Mark the frames that hold no speech. `powers` is each frame's mean square."""
    levels = 10 * np.log10(_smoothed(powers, _SMOOTHING) + 1e-20)
    p5, quiet, p20, loud = _percentiles(levels, 5, 10, 20, 95)
    # A morphological opening takes away every peak narrower than its window.
    background = _sliding(np.maximum, _sliding(np.minimum, levels, _SWELL), _SWELL)
    threshold = np.maximum(background, quiet) + (_MARGIN + _SPREAD_WEIGHT * (p20 - p5))
    threshold = np.minimum(threshold, max(quiet + _ALWAYS_ABOVE, loud - _ALWAYS_WITHIN))
    # In a clean recording, breaths and rustles far below the speech belong to the noise.
    threshold = np.maximum(threshold, quiet + (loud - quiet) / 4)
    pauses = _sliding(np.maximum, levels - threshold, _HANGOVER) <= 0
    if np.count_nonzero(pauses) < _FEW * len(pauses):
        # The percentiles were then speech's, and a breath or a weak word may have passed. The
        # brief gaps between syllables tell where the noise lies.
        pauses &= _near_gaps(powers, _GAP_MARGIN)
    return pauses


def quietest_tenth(powers: Floats) -> Bools:
    """Stand in for the pauses of speech that has none."""
    return _near_gaps(powers, 0.0)


def _near_gaps(powers: Floats, margin: float) -> Bools:
    """The quietest tenth of the frames, each taken with its neighbours, and those within
    `margin` dB of them."""
    brief = _smoothed(powers, np.full(3, 1 / 3))
    return brief <= _percentiles(brief, 10)[0] * 10 ** (margin / 10)


def _percentiles(values: Floats, *percents: int) -> list[float]:
    ranked = np.sort(values)  # np.percentile takes ten times as long on a short utterance
    return [float(ranked[(len(ranked) - 1) * percent // 100]) for percent in percents]


def _smoothed(values: Floats, weights: Floats) -> Floats:
    reach = len(weights) // 2
    mirrored = np.concatenate([values[:reach][::-1], values, values[-reach:][::-1]])
    return np.convolve(mirrored, weights, "valid")


def _sliding(extreme: np.ufunc, values: Floats, reach: int) -> Floats:
    """The least or greatest value within `reach` places of each, by doubling the window."""
    result = np.concatenate([values[:1].repeat(reach), values, values[-1:].repeat(reach)])
    width = 1
    while step := min(width, 2 * reach + 1 - width):
        result = extreme(result[:-step], result[step:])
        width += step
    return result
