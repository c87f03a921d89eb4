"""Quick statistics of the powers of 10 ms frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda.arrays import Floats

FRAMES_PER_SECOND = 100
FEWEST_PAUSES = 20  # The noise level needs at least this many frames.
BRIEF = np.full(3, 1 / 3)  # This smoothing keeps the gaps between syllables.


def percentiles(values: Floats, *percents: int) -> list[float]:
    ranked = np.sort(values)  # np.percentile takes ten times as long on a short utterance.
    return [float(ranked[(len(ranked) - 1) * percent // 100]) for percent in percents]


def smoothed_levels(powers: Floats, weights: Floats) -> Floats:
    """Smooth, and convert to dB."""
    reach = len(weights) // 2
    mirrored = np.concatenate([powers[:reach][::-1], powers, powers[-reach:][::-1]])
    return 10 * np.log10(np.convolve(mirrored, weights, "valid") + 1e-20)


def sliding(extreme: np.ufunc, values: NDArray[Any], reach: int) -> NDArray[Any]:
    """The least or greatest value within `reach` places of each, by doubling the window."""
    result = np.concatenate([values[:1].repeat(reach), values, values[-1:].repeat(reach)])
    width = 1
    while step := min(width, 2 * reach + 1 - width):
        result = extreme(result[:-step], result[step:])
        width += step
    return result
