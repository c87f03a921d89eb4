"""Tell padding and mutes, which say nothing of the noise, from pauses that are truly silent."""

import numpy as np

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.audio.frames import BRIEF, FEWEST_PAUSES, percentiles, sliding, smoothed_levels

# Powers under which silence may lie. The loudest, that of A-law, is at -72 dBov.
_SILENCE_CEILINGS = 10 ** (np.arange(-64, -125, -1) / 10)


def find_silence(powers: Floats) -> Bools:
    """Mark what is very quiet and has next to no frames in the 6 dB above it, be it zeros, a
    codec's idle pattern or dither. Nothing is marked if there is little else."""
    nothing = np.zeros(len(powers), bool)
    if powers.min() > _SILENCE_CEILINGS[0]:
        return nothing
    below, near = np.searchsorted(np.sort(powers), [_SILENCE_CEILINGS, 4 * _SILENCE_CEILINGS])
    apart = _SILENCE_CEILINGS[near - below < 0.03 * (len(powers) - near)]
    if not (silent := powers < apart.max(initial=0)).any():
        return nothing
    low, median = percentiles(powers[silent], 10, 50)
    # A quiet room is neither as faint nor as even as digital silence.
    if low > 1e-10 and median > 1.45 * low:
        return nothing
    # GSM rings on for up to 0.3 s into a long silence, below all the rest.
    near_long = sliding(np.maximum, sliding(np.minimum, silent, 10), 40)
    silent = sliding(np.maximum, silent, 2)  # The frames at the edges of a silence belong to it.
    if len(rest := powers[~silent & ~near_long]) >= FEWEST_PAUSES:
        silent |= near_long & (powers < percentiles(rest, 2)[0] / 2)
    return silent if np.count_nonzero(~silent) >= FEWEST_PAUSES else nothing


def is_mute(powers: Floats, silent: Bools, own_pauses: Bools) -> bool:
    """Whether the silence is padding or a mute, which interrupts a recording that has a background
    of its own. If not, it is the pauses, as after a noise gate. `own_pauses` are those that were
    found with the silence cut out."""
    levels = smoothed_levels(powers[~silent], BRIEF)
    p1, p5, quiet, p20, median, loud = percentiles(levels, 1, 5, 10, 20, 50, 95)
    if loud - quiet < 4:  # Of a steady sound and silence, neither is the other's background.
        return False
    # Count the stretches within the sound that go all the way down to the silence.
    deep = silent & (powers < max(2 * percentiles(powers[silent], 50)[0], 1e-8))
    gaps = np.count_nonzero(np.diff(np.cumsum(deep)[~silent]))
    if not gaps:
        return True
    if own_pauses.any() and 10 * np.log10(powers[own_pauses].mean()) > quiet + 25:
        return False  # The silence is what lies between beeps or knocks.
    # A background is a floor under everything. It is level, or shows in pauses that hold a good
    # part of the quietest frames.
    held = (own_pauses & ~sliding(np.maximum, silent, 10))[~silent]
    if p20 - p1 < 3 or min(held[levels <= p5].mean(), held[levels <= p20].mean()) > 0.25:
        return True
    # Without one, silence is a pause if it comes often, if the sound fades into it, or if the
    # sound is clean, with deep dips.
    fades = sliding(np.maximum, silent, 4)[~silent][levels <= quiet].mean() > 0.2
    return not (gaps > 2 or fades or median - p5 > 20)
