"""Find one short sound apart from the speech, such as a voicemail's beep or a handset's click.

The noise level is a mean of powers, so one such sound would outweigh all the quiet pauses, though
the speech was not heard in it. A sound that repeats is another matter: it falls on the speech too.
All arrays here have a value for each 10 ms frame, and `silent` marks digital silence.
"""

import numpy as np

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.audio.frames import BRIEF, FEWEST_PAUSES, percentiles, sliding, smoothed_levels
from kaldi_mplda.audio.network import STEP_FRAMES, Listener
from kaldi_mplda.audio.vad import SURELY_SPEECH

_STANDS_OUT = 10.0  # A sound this many dB above another is heard as twice as loud.
_SHARE = 0.75  # With this share of the pauses' energy, a sound raises the noise level by 6 dB.
_LONGEST = 200  # Two seconds outlast a beep or a slammed door, but not a passing car.
_APART = 25  # A sound between two words comes within a quarter of a second of one of them.
# A repeat's spectrum is nearer to the event's than this share of the median step's distance.
_ALIKE = 0.75


def loudest_event(powers: Floats, pauses: Bools, silent: Bools) -> Bools | None:
    """Mark the short sound that holds most of the energy of the pauses, if there is one."""
    levels = smoothed_levels(powers, BRIEF)
    peak = int(np.argmax(np.where(pauses, levels, -np.inf)))
    audible = levels > percentiles(levels, 10)[0] + _STANDS_OUT / 2
    # The detector may have taken a loud part of the sound for speech.
    inside = audible & (pauses | (levels > levels[peak] - _STANDS_OUT))
    stretches = np.cumsum(~inside)
    event = inside & (stretches == stretches[peak])
    if event.sum() > _LONGEST or powers[event & pauses].sum() <= _SHARE * powers[pauses].sum():
        return None
    # The detector leaves two steps beside any speech out of the pauses, so they are added.
    event = sliding(np.maximum, event, 2 * STEP_FRAMES)
    return event if np.count_nonzero(~event & ~silent) >= FEWEST_PAUSES else None


def is_lone(event: Bools, powers: Floats, pauses: Bools, silent: Bools, listener: Listener) -> bool:
    """Whether the `event` is away from the speech, and nothing else in the recording is like it.

    `pauses` are those that were found with the event cut out.
    """
    levels = smoothed_levels(powers, BRIEF)
    as_loud = ~event & (levels > levels[event].max() - _STANDS_OUT)
    # The detector judges whole steps, so a few frames that are no pause need not be speech.
    speech = np.flatnonzero(sliding(np.minimum, ~(pauses | silent | event), STEP_FRAMES))
    if not len(speech) or (as_loud & pauses & ~silent).any():
        return False
    first, last = np.flatnonzero(event)[[0, -1]]
    is_between_speech = speech[0] < first and last < speech[-1]
    if is_between_speech and sliding(np.maximum, event, _APART)[speech].any():
        return False
    return not _repeats_over_speech(event, powers, as_loud, listener)


def _repeats_over_speech(event: Bools, powers: Floats, as_loud: Bools, listener: Listener) -> bool:
    """A repeat that falls on the speech is in no pause, but it leaves a step that is as loud as the
    event and has its spectrum. So can a consonant, but the detector knows that for speech."""
    spectra = listener.spectra()
    by_step = np.arange(len(spectra) * STEP_FRAMES).reshape(-1, STEP_FRAMES)
    event, powers, as_loud = event[by_step], powers[by_step], as_loud[by_step]
    energies, others = (powers * event).sum(axis=1), np.flatnonzero(~event.any(axis=1))
    if not (energies.any() and len(others)):
        return False
    distances = np.linalg.norm(spectra[others] - energies @ spectra / energies.sum(), axis=1)
    alike = as_loud[others].any(axis=1) & (distances < _ALIKE * np.median(distances))
    return bool((alike & (listener.speech_odds(powers[others], others) < SURELY_SPEECH)).any())
