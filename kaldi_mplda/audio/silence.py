"""Tell padding and mutes, which say nothing of the noise, from pauses that are truly silent."""

import numpy as np

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.audio.frames import BRIEF, FEWEST_PAUSES, percentiles, sliding, smoothed_levels

# Powers under which silence may lie. The loudest, that of A-law, is at -72 dBov.
_SILENCE_CEILINGS = 10 ** (np.arange(-64, -125, -1) / 10)
# Silence lies apart from the sound: up to this many times its power, the frames number under this
# share of the louder ones.
_NEAR_RATIO, _NEAR_SHARE = 4, 0.03
# Digital silence is even: its median power is within this ratio of its 10th percentile.
_EVEN_RATIO = 1.45
# GSM rings on for up to 0.3 s into a long silence. These reaches, in frames on either side, say
# how long that silence is and how far from it the ringing is looked for.
_LONG_REACH, _RINGING_REACH = 10, 40
_RINGING_RATIO = 2  # The ringing has this many times less power than the quietest of the sound.
_EDGE_FRAMES = 2  # This many frames at each edge of a silence are partly silent, and belong to it.

# The remaining values tell a mute from silent pauses.
_STEADY_DB = 4  # A sound whose levels span less than this is steady, which speech never is.
_EVENTS_DB = 25  # Pauses this far above the quiet frames hold beeps or knocks, not a background.
_FLOOR_DB = 3  # The quietest fifth of the frames lie within this range over a level background.
# An unsteady background shows in pauses that hold over this share of the quietest frames. Pauses
# within this many frames of the silence do not count, since they may be the tails of words.
_HELD_SHARE, _TAIL_FRAMES = 0.25, 10
# A sound fades into silence if over this share of its quiet frames are within this many of it.
_FADING_SHARE, _FADE_FRAMES = 0.2, 4
_MOST_MUTES = 2  # Silence that interrupts the sound more often is more likely a noise gate's.
_CLEAN_DIP_DB = 20  # Noise would fill in dips that lie this far below the median level.


def find_silence(powers: Floats) -> Bools:
    """Mark what is very quiet and has next to no frames in the 6 dB above it, be it zeros, a
    codec's idle pattern or dither. Nothing is marked if there is little else."""
    nothing = np.zeros(len(powers), bool)
    if powers.min() > _SILENCE_CEILINGS[0]:
        return nothing
    below, near = np.searchsorted(
        np.sort(powers), [_SILENCE_CEILINGS, _NEAR_RATIO * _SILENCE_CEILINGS]
    )
    apart = _SILENCE_CEILINGS[near - below < _NEAR_SHARE * (len(powers) - near)]
    if not (silent := powers < apart.max(initial=0)).any():
        return nothing
    low, median = percentiles(powers[silent], 10, 50)
    # A quiet room is neither as faint nor as even as digital silence.
    if low > 1e-10 and median > _EVEN_RATIO * low:
        return nothing
    near_long = sliding(np.maximum, sliding(np.minimum, silent, _LONG_REACH), _RINGING_REACH)
    silent = sliding(np.maximum, silent, _EDGE_FRAMES)
    if len(rest := powers[~silent & ~near_long]) >= FEWEST_PAUSES:
        silent |= near_long & (powers < percentiles(rest, 2)[0] / _RINGING_RATIO)
    return silent if np.count_nonzero(~silent) >= FEWEST_PAUSES else nothing


def is_mute(powers: Floats, silent: Bools, own_pauses: Bools) -> bool:
    """Whether the silence is padding or a mute, which interrupts a recording that has a background
    of its own. If not, it is the pauses, as after a noise gate. `own_pauses` are those that were
    found with the silence cut out.

    A few seconds of unbroken speech in unsteady noise show no background, so a mute there can be
    misjudged.
    """
    levels = smoothed_levels(powers[~silent], BRIEF)
    p1, p5, quiet, p20, median, loud = percentiles(levels, 1, 5, 10, 20, 50, 95)
    if loud - quiet < _STEADY_DB:
        return False  # Of a steady sound and silence, neither is the other's background.
    # Count the stretches within the sound that go all the way down to the silence.
    deep = silent & (powers < max(2 * percentiles(powers[silent], 50)[0], 1e-8))
    gaps = np.count_nonzero(np.diff(np.cumsum(deep)[~silent]))
    if not gaps:
        return True
    if own_pauses.any() and 10 * np.log10(powers[own_pauses].mean()) > quiet + _EVENTS_DB:
        return False  # The silence is what lies between beeps or knocks.
    # A background is a floor under everything. It is level, or shows in pauses that hold a good
    # part of the quietest frames.
    held = (own_pauses & ~sliding(np.maximum, silent, _TAIL_FRAMES))[~silent]
    if (
        p20 - p1 < _FLOOR_DB
        or min(held[levels <= p5].mean(), held[levels <= p20].mean()) > _HELD_SHARE
    ):
        return True
    # Without one, silence is a pause if it comes often, if the sound fades into it, or if the
    # sound is clean, with deep dips.
    fades = (
        sliding(np.maximum, silent, _FADE_FRAMES)[~silent][levels <= quiet].mean() > _FADING_SHARE
    )
    return not (gaps > _MOST_MUTES or fades or median - p5 > _CLEAN_DIP_DB)
