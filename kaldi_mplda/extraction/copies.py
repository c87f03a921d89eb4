"""The noisy copies from which a model learns what noise and shortness do to a voice."""

import random
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio.augment import NoiseMixer, SnrRange
from kaldi_mplda.audio.clips import Clip, decoded
from kaldi_mplda.audio.mix import is_silence
from kaldi_mplda.audio.resample import resample
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.wave import Recording
from kaldi_mplda.kaldi.wave_tables import WaveEntry, read_noises

# Each copy's key ends in one of these. Together they cover 0 to 20 dB, around the papers' 6 and 15.
SNRS = {"-noisy": SnrRange(0, 10), "-short": SnrRange(10, 20)}
_SHORTEST = 1.5  # A short copy lasts at least this many seconds, as a window of diarization does.
_LONGEST = 30  # A copy of more seconds than this would cost time and teach little more.
_TALKERS = 3, 7  # Babble has from this many voices to this many, as in Kaldi's x-vector recipes.
_CROWD, _CROWD_SECONDS, _CROWD_RATE = 64, 15, 16000  # This much speech is kept to make babble of.


class Copier:
    """Makes each recording's copies from its key, with these `noises` or else with babble.

    `speakers` has the speaker of each of the `files`, and lacks those who are unknown.
    """

    def __init__(
        self,
        files: Mapping[str, Path],
        speakers: Mapping[str, str],
        noises: Mapping[str, Path],
        channel: int,
    ) -> None:
        self._files, self._speakers, self._channel = files, speakers, max(channel, 0)
        sounds = read_noises([WaveEntry.lenient(*item) for item in noises.items()])
        self._mixers = {end: NoiseMixer(sounds, snr) for end, snr in SNRS.items() if noises}
        if noises:  # If no noise is usable, that is said once and not for every recording.
            self._mixers["-noisy"].mix("", np.zeros(_CROWD_RATE), _CROWD_RATE)
        self._crowd: dict[str, Floats] = {}
        self._lock = threading.Lock()

    def copies(self, key: str, clip: Clip) -> Iterator[tuple[str, Clip]]:
        """Each copy, after the ending of its key."""
        for ending, snr in SNRS.items():
            draw = random.Random(key + ending).random
            seconds = min(clip.seconds, _LONGEST)
            if ending == "-short" and seconds > _SHORTEST:
                seconds = _SHORTEST * (seconds / _SHORTEST) ** draw()
            length = round(seconds * clip.rate)
            start = int(draw() * (clip.length - length))
            mixer = self._mixers.get(ending) or NoiseMixer(self._babble(key, ending, seconds), snr)
            copy = mixer.mix(key + ending, clip.part(start, start + length).read(), clip.rate)
            if copy.gain:
                yield ending, Clip.of(copy.samples, clip.rate)

    def _babble(self, key: str, ending: str, seconds: float) -> dict[str, tuple[Floats, int]]:
        with self._lock:
            self._crowd = self._crowd or self._gather_crowd()
        own, rng = self._speakers.get(key, key), random.Random(f"babble {key}{ending}")
        if not (others := [voice for name, voice in self._crowd.items() if name != own]):
            raise InputError("there is no other voice to make babble of; give --noise")
        total = np.zeros(round(seconds * _CROWD_RATE), np.float32)
        for voice in rng.sample(others, min(rng.randint(*_TALKERS), len(others))):
            total += np.resize(np.roll(voice, rng.randrange(len(voice))), len(total))
        return {"babble": (total / np.abs(total).max(initial=1), _CROWD_RATE)}

    def _gather_crowd(self) -> dict[str, Floats]:
        """The start of one recording each of some speakers, all at one level."""
        crowd: dict[str, Floats] = {}
        for key in random.Random(0).sample(list(self._files), len(self._files)):
            if len(crowd) < _CROWD and (name := self._speakers.get(key, key)) not in crowd:
                with suppress(InputError):  # A bad file is named when its own turn comes.
                    voice = WaveEntry(key, self._files[key], key).apply(self._beginning)
                    if voice is not None and not is_silence(voice):
                        crowd[name] = (voice - voice.mean()) / voice.std()
        return crowd

    def _beginning(self, _: str, audio: Recording) -> Floats:
        length = _CROWD_SECONDS * audio.rate
        with decoded(audio.pieces, audio.rate, [self._channel]) as tracks:
            return resample(tracks[self._channel].part(0, length).read(), audio.rate, _CROWD_RATE)
