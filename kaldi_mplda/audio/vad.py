"""Find the pauses of an utterance from the power of its 10 ms frames.

The aim is a fair sample of the noise, not a transcript's boundaries. A threshold a fixed few dB
above the quiet frames suits steady noise, but of a crowd it keeps only the lulls. So the
threshold rises with the noise's own unsteadiness, which shows in how widely the quietest frames
are spread, and it follows the background where that swells for longer than a syllable lasts.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda.arrays import Bools, Floats

FRAMES_PER_SECOND = 100
FEWEST_PAUSES = 20  # frames in which noise can be read

_SMOOTHING = np.convolve(np.ones(7), np.ones(5)) / 35
_SWELL = 60  # frames on each side: speech dips at least once in 1.2 s
_HANGOVER = 25  # frames on each side of speech that may still hold its weak edges
_MARGIN = 1.0  # dB above steady noise
_SPREAD_WEIGHT = 2.5  # further dB for each dB from the 5th to the 20th percentile
# Where pauses are few, the spread and the swell are speech's own. So a frame is always speech if
# it is both this many dB above the quiet frames and within this many of the loud ones.
_ALWAYS_ABOVE, _ALWAYS_WITHIN = 11.0, 20.0
_FEW, _GAP_MARGIN = 0.12, 6.0  # a share of the frames, and dB
# Powers under which silence may lie. The loudest, that of A-law, is at -72 dBov.
_SILENCE_CEILINGS = 10 ** (np.arange(-64, -125, -1) / 10)


def find_mutes(powers: Floats) -> Bools:
    """Mark padding and mutes: silence that interrupts a recording with a background of its own.

    Silence is whatever is very quiet and has next to no frames in the 6 dB above it, be it zeros,
    a codec's idle pattern or dither. Where it stands in for the pauses, as after a noise gate,
    the recording is clean and nothing is marked.
    """
    nothing = np.zeros(len(powers), bool)
    if powers.min() > _SILENCE_CEILINGS[0]:
        return nothing
    below, near = np.searchsorted(np.sort(powers), [_SILENCE_CEILINGS, 4 * _SILENCE_CEILINGS])
    apart = _SILENCE_CEILINGS[near - below < 0.02 * (len(powers) - near)]
    silent = _sliding(np.maximum, powers < apart.max(initial=0), 2)  # with its edges
    if not silent.any() or len(sound := powers[~silent]) < FEWEST_PAUSES:
        return nothing
    levels = _levels(sound, np.full(3, 1 / 3))
    p5, quiet, p20, median, loud = _percentiles(levels, 5, 10, 20, 50, 95)
    if loud - quiet < 4:  # a steady sound and silence: neither is the other's background
        return nothing
    # A background is level, or shows in pauses that hold a good part of the quietest frames.
    pauses = find_pauses(sound) & ~_sliding(np.maximum, silent, _HANGOVER)[~silent]
    if p20 - p5 < 2 or pauses[levels <= p20].mean() > 0.3:
        return silent
    # Without one, silence is a pause if the sound fades into it, or has deep dips all around it.
    fades = _sliding(np.maximum, silent, 4)[~silent][levels <= quiet].mean() > 0.1
    is_inside = np.diff(np.flatnonzero(~silent)).max() > 1
    return nothing if is_inside and (fades or median - p5 > 20) else silent


def find_pauses(powers: Floats) -> Bools:
    """Mark the frames that hold no speech. `powers` is each frame's mean square."""
    levels = _levels(powers, _SMOOTHING)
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
    brief = _levels(powers, np.full(3, 1 / 3))
    return brief <= _percentiles(brief, 10)[0] + margin


def _percentiles(values: Floats, *percents: int) -> list[float]:
    ranked = np.sort(values)  # np.percentile takes ten times as long on a short utterance
    return [float(ranked[(len(ranked) - 1) * percent // 100]) for percent in percents]


def _levels(powers: Floats, weights: Floats) -> Floats:
    """Smooth, and convert to dB."""
    reach = len(weights) // 2
    mirrored = np.concatenate([powers[:reach][::-1], powers, powers[-reach:][::-1]])
    return 10 * np.log10(np.convolve(mirrored, weights, "valid") + 1e-20)


def _sliding(extreme: np.ufunc, values: NDArray[Any], reach: int) -> NDArray[Any]:
    """The least or greatest value within `reach` places of each, by doubling the window."""
    result = np.concatenate([values[:1].repeat(reach), values, values[-1:].repeat(reach)])
    width = 1
    while step := min(width, 2 * reach + 1 - width):
        result = extreme(result[:-step], result[step:])
        width += step
    return result
