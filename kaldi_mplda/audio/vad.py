"""Find the pauses of an utterance: a fair sample of its noise, not a transcript's boundaries.

The network says where the speech is, and all else is a pause, however loud. Where it hears no
speech at all, as in a test signal or a voice unlike any that it knows, power alone decides, and
whatever stands out is taken for speech.
"""

import numpy as np

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.audio.frames import BRIEF, FEWEST_PAUSES, percentiles, sliding, smoothed_levels

# These are thresholds on the network's log-odds of speech.
SURELY_SPEECH, _UNLIKELY, _RULED_OUT = 2.0, -0.5, -3.0
# Convolving with these widens a mark by two or three steps on each side.
_TWO_STEPS, _THREE_STEPS = np.ones(5, bool), np.ones(7, bool)
_FEWEST_SURE = 3  # Fewer steps of sure speech are shorter than a syllable, so none was heard.
_LEVEL_SPREAD = 1  # A level background has its 5th and 20th percentiles within this many dB.
_BREATH_LOW, _BREATH_HIGH = 3, 12  # A breath rises this many dB above a level background.
# For each dB by which speech stands out less than `_CLEAR_DB`, a pause may have this much higher
# log-odds, so that the peaks of a crowd still count as noise.
_CLEAR_DB, _ODDS_PER_DB = 20, 0.15
# A step this many dB above the quiet ones outweighs a hundred of them, and is an event. Fewer
# events than this may be one stray syllable.
_EVENT_DB, _FEWEST_EVENTS = 20, 3
# A sound is too faint for speech if it is both this many dB below the loud steps and within this
# many of the quiet ones.
_FAINT_BELOW, _FAINT_WITHIN = 32, 40

# The remaining values serve the decision by power alone.
_SMOOTHING = np.convolve(np.ones(7), np.ones(5)) / 35
_SWELL = 60  # Speech dips at least once within this many frames on either side.
_HANGOVER = 25  # This many frames on each side of speech may still hold its weak edges.
# Speech lies `_MARGIN` dB above steady noise. In unsteady noise it lies `_SPREAD_WEIGHT` dB higher
# for each dB between the 5th and the 20th percentile of the levels.
_MARGIN, _SPREAD_WEIGHT = 1.0, 2.5
# Where pauses are few, the spread and the swell are speech's own. So a frame is always speech if
# it is both this many dB above the quiet frames and within this many of the loud ones.
_ALWAYS_ABOVE, _ALWAYS_WITHIN = 11.0, 20.0
# If under this share of the frames are pauses, they must lie within these dB of the quietest.
_FEW, _GAP_MARGIN = 0.12, 6.0
_FAINT_SHARE = 0.25  # This share of the way from quiet to loud frames is too faint for speech.


def find_pauses(powers: Floats, odds: Floats) -> Bools:
    """Mark the frames that hold no speech. `powers` is each frame's mean square, (steps, frames of
    a step), and `odds` is the network's for each step."""
    if np.count_nonzero(sure := odds > SURELY_SPEECH) < _FEWEST_SURE:
        return quiet_stretches(powers.ravel()).reshape(powers.shape)
    levels = 10 * np.log10(powers.sum(axis=1) + 1e-20)
    p5, quiet, p20, loud = percentiles(levels, 5, 10, 20, 95)
    doubtful, rise = odds > _RULED_OUT, levels - quiet
    if p20 - p5 < _LEVEL_SPREAD:  # Over a level background, a slight rise is more often a breath.
        pauses = (odds < _UNLIKELY) & ~((rise > _BREATH_LOW) & (rise < _BREATH_HIGH) & doubtful)
    else:  # Where speech hardly stands out, missing a crowd's peaks costs more than a stray word.
        pauses = odds < _UNLIKELY + _ODDS_PER_DB * max(_CLEAR_DB - (loud - quiet), 0)
    # One stray syllable would outweigh all the true pauses, so a lone event has to be certain.
    events = pauses & (rise > _EVENT_DB)
    if np.count_nonzero(events) < _FEWEST_EVENTS:
        pauses &= ~(events & doubtful)
    # The weak edges of words are left out, if enough pauses remain.
    clear = pauses & ~np.convolve(sure, _TWO_STEPS, "same")
    if np.count_nonzero(clear) * powers.shape[1] >= 2 * FEWEST_PAUSES:
        pauses = clear
    # In a clean recording, breaths and rustles far below the speech belong to the noise.
    audible = levels >= min(loud - _FAINT_BELOW, quiet + _FAINT_WITHIN)
    pauses |= ~np.convolve(audible, _THREE_STEPS)[3:-3]
    return pauses[:, None].repeat(powers.shape[1], axis=1)


def quiet_stretches(powers: Floats) -> Bools:
    """The pauses by power alone.

    A threshold a fixed few dB above the quiet frames suits steady noise, but of a crowd it keeps
    only the lulls. So it rises with the noise's own unsteadiness, which shows in how widely the
    quietest frames are spread, and it follows a background that swells for longer than a syllable.
    """
    levels = smoothed_levels(powers, _SMOOTHING)
    p5, quiet, p20, loud = percentiles(levels, 5, 10, 20, 95)
    # A morphological opening takes away every peak narrower than its window.
    background = sliding(np.maximum, sliding(np.minimum, levels, _SWELL), _SWELL)
    threshold = np.maximum(background, quiet) + (_MARGIN + _SPREAD_WEIGHT * (p20 - p5))
    threshold = np.minimum(threshold, max(quiet + _ALWAYS_ABOVE, loud - _ALWAYS_WITHIN))
    # In a clean recording, breaths and rustles far below the speech belong to the noise.
    threshold = np.maximum(threshold, quiet + (loud - quiet) * _FAINT_SHARE)
    pauses = sliding(np.maximum, levels - threshold, _HANGOVER) <= 0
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
    brief = smoothed_levels(powers, BRIEF)
    return brief <= percentiles(brief, 10)[0] + margin
