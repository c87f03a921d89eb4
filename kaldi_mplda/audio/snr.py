"""The SNR of Mak's fast-scoring paper (section IV-B).

After the G.712 filter, S is the P.56 active level of the whole utterance, noise included, and N
is the level of its pauses. SNR = S - N. The paper leaves open whether N is an active or an RMS
level; we take the RMS, because the active level of a short or quiet stretch drops to -100.

The reading is not the SNR that a copy was mixed at. S includes the noise, which raises the reading
near 0 dB, and below about 16 dB the noise keeps the voltmeter active in the pauses, which lowers
it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools, Floats, blocks
from kaldi_mplda.audio.decisions import VadDecisions
from kaldi_mplda.audio.events import is_lone, loudest_event
from kaldi_mplda.audio.frames import FEWEST_PAUSES, FRAMES_PER_SECOND
from kaldi_mplda.audio.g712 import FRAME, RATE, TelephoneBand, frame_powers
from kaldi_mplda.audio.network import STEP_FRAMES, Listener
from kaldi_mplda.audio.p56 import SILENT, Voltmeter, read_level
from kaldi_mplda.audio.samples import FULL_SCALE, PIECE, as_samples, check_rate, decibels, peak
from kaldi_mplda.audio.silence import find_silence, is_mute
from kaldi_mplda.audio.vad import find_pauses, quietest_tenth
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.processes import forked_imap
from kaldi_mplda.progress import progress

MAX_SNR = 100.0
MIN_SECONDS = 0.2

_CLIPPED_SHARE = 0.001
_LEAST_GIVEN_PAUSES = 0.02  # Fewer pauses than this share of the frames are the noise's lulls.


class Unmeasurable(InputError):
    """Sound audio that has no SNR, because it is too short or silent."""


class Caveat(Enum):
    """Why a reading deserves less trust than usual."""

    CLIPPED = "over 0.1% of the samples are at full scale, so the SNR may read low"
    VAD_REPLACED = "the given VAD leaves too few pauses, so the built-in one was used"
    NO_PAUSES = "under 0.2 s of pauses, so the noise was read in the quietest tenth"
    CAPPED = "the pauses are digital silence, so the SNR is capped at 100 dB"


@dataclass(frozen=True)
class SnrReading:
    """`snr` is `speech_level` less `noise_level`, which are in dBov. `pauses` is the seconds in
    which the noise was read, and `caveats` says why the reading may be off. `duration` is the
    seconds of the whole utterance."""

    snr: float
    speech_level: float
    noise_level: float
    pauses: float
    caveats: tuple[Caveat, ...]
    duration: float


class SnrMeter:
    """Measures one utterance at `rate` Hz that arrives in pieces, keeping 25 MB for each hour."""

    def __init__(self, rate: int) -> None:
        self._rate = check_rate(rate)
        self._band, self._voltmeter = TelephoneBand(self._rate), Voltmeter(RATE)
        self._listener = Listener()
        self._powers: list[Floats] = []
        self._length = self._clipped = 0
        # The newest samples wait, so that a short utterance is filtered in one call.
        self._waiting: Floats = np.empty(0, np.float32)

    def add(self, samples: ArrayLike) -> None:
        """Take the next `samples`, (n,): int16, or floats with full scale at 1."""
        given = np.atleast_1d(samples)
        for piece in blocks(len(given), PIECE):
            if len(self._waiting) >= PIECE // 4:
                self._filter(last=False)
            signal = as_samples(given[piece])
            self._waiting = np.concatenate([self._waiting, signal])
            self._length += len(signal)
            if peak(signal) >= 1 - 1 / FULL_SCALE:  # Floats beyond full scale were not clipped.
                self._clipped += int(np.sum(np.abs(np.abs(signal) - 1) <= 1 / FULL_SCALE))

    def finish(self, vad: VadDecisions | ArrayLike | None = None) -> SnrReading:
        """End the utterance and read it, or raise `Unmeasurable`. `vad` is as in `measure_snr`."""
        seconds = self._length / self._rate
        if seconds < MIN_SECONDS:
            raise Unmeasurable(f"it lasts {seconds:.3f} s, and {MIN_SECONDS} s are needed")
        self._filter(last=True)
        level = self._voltmeter.level()
        if level.active == SILENT:
            raise Unmeasurable(f"the voltmeter finds no speech (RMS level {level.rms:.0f} dBov)")
        frames, speech_level = np.concatenate(self._powers, dtype=float), level.active
        silent = find_silence(frames)
        pauses, caveats = self._noise_frames(frames, silent, np.ones_like(silent), vad)
        if (event := loudest_event(frames, pauses, silent)) is not None:
            without = self._noise_frames(frames, silent, ~event, vad)
            if is_lone(event, frames, without[0], silent, self._listener):
                pauses, caveats = without
                speech_level += _rough_level(frames[~event]) - _rough_level(frames)
        if self._clipped > _CLIPPED_SHARE * self._length:
            caveats.insert(0, Caveat.CLIPPED)
        noise_level = decibels(float(frames[pauses].mean()))
        if speech_level - noise_level > MAX_SNR:
            caveats.append(Caveat.CAPPED)
        snr = max(-MAX_SNR, min(speech_level - noise_level, MAX_SNR))
        pause_seconds = int(pauses.sum()) / FRAMES_PER_SECOND
        return SnrReading(snr, speech_level, noise_level, pause_seconds, tuple(caveats), seconds)

    def speech(self) -> Bools:
        """After `finish`, mark the frames in which the built-in detector hears speech."""
        frames = np.concatenate(self._powers, dtype=float)
        recorded = ~find_silence(frames)
        return recorded & ~self._pauses(frames, recorded)

    @property
    def frame_seconds(self) -> float:
        """The length of a frame, which is 10 ms or very nearly so."""
        return float(FRAME / self._band.ratio / self._rate)

    def _filter(self, last: bool) -> None:
        signal = self._band(self._waiting, last)
        self._waiting = self._waiting[:0]
        self._voltmeter.add(signal)
        self._powers.append(frame_powers(signal))
        self._listener.add(signal, self._powers[-1])

    def _noise_frames(
        self, frames: Floats, silent: Bools, kept: Bools, vad: VadDecisions | ArrayLike | None
    ) -> tuple[Bools, list[Caveat]]:
        """Mark the `kept` frames in which to read the noise, from the best source there is."""
        caveats: list[Caveat] = []
        recorded, has_silence = kept & ~silent, silent[kept].any()
        own = self._pauses(frames, recorded) if vad is None or has_silence else None
        if own is not None and has_silence and not is_mute(frames[kept], silent[kept], own[kept]):
            recorded, own = kept, None
        if vad is not None:
            decisions = vad if isinstance(vad, VadDecisions) else VadDecisions(vad)
            shift = FRAME / self._band.ratio
            pauses = recorded & decisions.pauses(len(frames), shift, self._length, self._rate)
            if pauses.sum() >= max(FEWEST_PAUSES, _LEAST_GIVEN_PAUSES * recorded.sum()):
                return pauses, caveats
            caveats.append(Caveat.VAD_REPLACED)
        pauses = self._pauses(frames, recorded) if own is None else own
        if pauses.sum() < FEWEST_PAUSES:
            caveats.append(Caveat.NO_PAUSES)
            pauses[recorded] = quietest_tenth(frames[recorded])
        return pauses, caveats

    def _pauses(self, frames: Floats, recorded: Bools) -> Bools:
        """The built-in detector's pauses, found as if there were only the `recorded` frames."""
        whole = len(frames) - len(frames) % STEP_FRAMES
        steps = np.flatnonzero(recorded[STEP_FRAMES // 2 : whole : STEP_FRAMES])
        pauses = np.zeros(len(frames), bool)
        if len(steps) * STEP_FRAMES >= FEWEST_PAUSES:
            powers = frames[:whole].reshape(-1, STEP_FRAMES)[steps]
            found = find_pauses(powers, self._listener.speech_odds(powers, steps))
            pauses[:whole].reshape(-1, STEP_FRAMES)[steps] = found
        return pauses & recorded


def _rough_level(powers: Floats) -> float:
    """The voltmeter's reading of one value a frame, which stands in for samples that are gone."""
    return read_level([np.sqrt(powers, dtype=np.float32)], FRAMES_PER_SECOND).active


def measure_snr(
    samples: ArrayLike, rate: int, vad: VadDecisions | ArrayLike | None = None
) -> SnrReading:
    """Measure `samples`, (n,) at `rate` Hz: int16, or floats with full scale at 1.

    `vad`, (frames,), replaces the built-in detector with Kaldi's decisions, one for each 10 ms.
    Audio that is too short or silent raises `Unmeasurable`.
    """
    meter = SnrMeter(rate)
    with serial_blas():
        meter.add(samples)
        return meter.finish(vad)


def measure_snrs(utterances: Sequence[ArrayLike], rate: int) -> list[SnrReading | None]:
    """Apply `measure_snr` to `utterances`, all at `rate` Hz, on every core. One that is too short
    or silent gives None."""

    def measure(index: int) -> SnrReading | None:
        with naming(f"utterance {index}"):
            try:
                return measure_snr(utterances[index], rate)
            except Unmeasurable:
                return None

    readings = forked_imap(measure, range(len(utterances)))
    return list(progress(readings, "measuring", len(utterances)))
