"""The SNR of Mak's fast-scoring paper (section IV-B).

After the G.712 filter, S is the P.56 active level of the whole utterance, noise included, and N
is the level of its pauses. SNR = S - N. The paper leaves open whether N is an active or an RMS
level; we take the RMS, because the active level of a short or quiet stretch drops to -100.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.audio.decisions import VadDecisions
from kaldi_mplda.audio.g712 import RATE, TelephoneBand
from kaldi_mplda.audio.p56 import SILENT, Voltmeter
from kaldi_mplda.audio.samples import FULL_SCALE, PIECE, as_samples, check_rate, decibels, peak
from kaldi_mplda.audio.vad import FRAMES_PER_SECOND, find_pauses, quietest_tenth
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.processes import forked_imap
from kaldi_mplda.progress import progress

MAX_SNR = 100.0
MIN_SECONDS = 0.2  # of an utterance, and of its pauses

_FRAME = RATE // FRAMES_PER_SECOND
_CLIPPED_SHARE = 0.001
_DIGITAL_SILENCE = 1e-12  # a power 20 dB below the rounding noise of 16 bits
_LEAST_GIVEN_PAUSES = 0.02  # fewer than this share of the frames are only the noise's lulls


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
    """`snr` is in dB, the levels in dBov, and `pauses` is the seconds behind `noise_level`."""

    snr: float
    speech_level: float
    noise_level: float
    pauses: float
    caveats: tuple[Caveat, ...]


class SnrMeter:
    """Measures one utterance that arrives in pieces. It keeps one number for each 10 ms."""

    def __init__(self, rate: int) -> None:
        self._rate = check_rate(rate)
        self._band = TelephoneBand(self._rate, multiple=_FRAME)
        self._voltmeter = Voltmeter(RATE)
        self._powers: list[Floats] = []
        self._length = self._clipped = 0
        # The newest piece waits, so that a short utterance is filtered in one call.
        self._waiting: Floats = np.empty(0, np.float32)

    def add(self, samples: ArrayLike) -> None:
        """Take the next samples: int16, or floats with full scale at 1."""
        given = np.atleast_1d(samples)
        for piece in blocks(len(given), PIECE):
            if len(self._waiting):
                self._filter(last=False)
            signal = as_samples(given[piece])
            self._waiting = signal.copy() if given.dtype == np.float32 else signal
            self._length += len(signal)
            if peak(signal) >= 1 - 1 / FULL_SCALE:
                self._clipped += int(np.count_nonzero(np.abs(signal) >= 1 - 1 / FULL_SCALE))

    def finish(self, vad: VadDecisions | ArrayLike | None = None) -> SnrReading:
        """End the utterance and read it, or raise `Unmeasurable`."""
        seconds = self._length / self._rate
        if seconds < MIN_SECONDS:
            raise Unmeasurable(f"it lasts {seconds:.3f} s, and {MIN_SECONDS} s are needed")
        self._filter(last=True)
        level = self._voltmeter.level()
        if level.active == SILENT:
            raise Unmeasurable(f"the voltmeter finds no speech (RMS level {level.rms:.0f} dBov)")
        caveats = [Caveat.CLIPPED] if self._clipped > _CLIPPED_SHARE * self._length else []
        noise = self._noise_frames(vad, caveats)
        noise_level = decibels(float(noise.sum()) / len(noise))
        if level.active - noise_level > MAX_SNR:
            caveats.append(Caveat.CAPPED)
        snr = max(-MAX_SNR, min(level.active - noise_level, MAX_SNR))
        pauses = len(noise) / FRAMES_PER_SECOND
        return SnrReading(snr, level.active, noise_level, pauses, tuple(caveats))

    def _filter(self, last: bool) -> None:
        signal = self._band(self._waiting, last)
        self._waiting = self._waiting[:0]
        self._voltmeter.add(signal)
        frames = signal[: len(signal) - len(signal) % _FRAME].reshape(-1, _FRAME)
        self._powers.append(np.einsum("ij,ij->i", frames, frames))

    def _noise_frames(self, vad: VadDecisions | ArrayLike | None, caveats: list[Caveat]) -> Floats:
        """The powers of the frames in which to read the noise, from the best source there is."""
        powers = np.concatenate(self._powers, dtype=float) / _FRAME
        enough = MIN_SECONDS * FRAMES_PER_SECOND
        if vad is not None:
            decisions = vad if isinstance(vad, VadDecisions) else VadDecisions(vad)
            shift = _FRAME / self._band.ratio
            noise = powers[decisions.pauses(len(powers), shift, self._length, self._rate)]
            if len(noise) >= max(enough, _LEAST_GIVEN_PAUSES * len(powers)):
                return noise
            caveats.append(Caveat.VAD_REPLACED)
        # Zero padding at the ends says nothing about the noise, unless no other pause is there.
        sound = np.flatnonzero(powers > _DIGITAL_SILENCE)
        inner = powers[sound[0] : sound[-1] + 1] if len(sound) else powers
        for frames in (inner, powers) if enough <= len(inner) < len(powers) else (powers,):
            if len(noise := frames[find_pauses(frames)]) >= enough:
                return noise
        caveats.append(Caveat.NO_PAUSES)
        return powers[quietest_tenth(powers)]


def measure_snr(
    samples: ArrayLike, rate: int, vad: VadDecisions | ArrayLike | None = None
) -> SnrReading:
    """Measure one channel of audio: int16, or floats with full scale at 1.

    `vad` replaces the built-in detector with Kaldi's decisions, one for each 10 ms.
    Audio that is too short or silent raises `Unmeasurable`.
    """
    meter = SnrMeter(rate)
    with serial_blas():
        meter.add(samples)
        return meter.finish(vad)


def measure_snrs(utterances: Sequence[ArrayLike], rate: int) -> list[SnrReading | None]:
    """Measure many utterances on every core. One that cannot be measured gives None."""

    def measure(index: int) -> SnrReading | None:
        with naming(f"utterance {index}"):
            try:
                return measure_snr(utterances[index], rate)
            except Unmeasurable:
                return None

    readings = forked_imap(measure, range(len(utterances)))
    return list(progress(readings, "measuring", len(utterances)))
