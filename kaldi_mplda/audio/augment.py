"""Choose each utterance's noise, offset and SNR from a seed and its key, and nothing else."""

import random
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio.mix import Mixture, SilentNoise, add_noise, check_snr
from kaldi_mplda.audio.resample import resample
from kaldi_mplda.audio.samples import as_samples, check_rate
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.processes import forked_imap
from kaldi_mplda.progress import progress

_CACHE_BYTES = 128 << 20  # in each process
_ATTEMPTS = 20  # noise corpora hold stretches of digital silence


@dataclass(frozen=True)
class SnrRange:
    """Any SNR from `low` to `high` dB, all equally likely."""

    low: float
    high: float


@dataclass(frozen=True)
class NoisyCopy(Mixture):
    """A mixture and what was drawn for it. `offset` is in samples at the speech's rate."""

    noise: str
    offset: int
    snr: float


class NoiseMixer:
    """Makes noisy copies. `noises` maps names to (samples, rate), and is read only as needed.

    `snr` is one value in dB, a list to pick from, or an `SnrRange`. `offset` fixes where in the
    noise to start; otherwise that is drawn, if the noise is longer than the speech.
    """

    def __init__(
        self,
        noises: Mapping[str, tuple[ArrayLike, int]],
        snr: float | Sequence[float] | SnrRange,
        seed: int = 0,
        offset: int | None = None,
    ) -> None:
        self._noises, self._names = noises, sorted(noises)
        self._seed, self._offset = seed, offset
        self._ranges = _as_ranges(snr)
        self._cache: dict[tuple[str, int], Floats] = {}
        self._room, self._lock = _CACHE_BYTES, threading.Lock()
        if not self._names:
            raise InputError("there is no noise to choose from")

    def mix(self, key: str, speech: ArrayLike, rate: int) -> NoisyCopy:
        """The noisy copy of one utterance: int16, or floats with full scale at 1."""
        clean, rate = as_samples(speech), check_rate(rate)
        # Python promises that `random()`, seeded with a string, is the same in every version.
        draw = random.Random(f"{self._seed} {key}").random
        choice = self._ranges[int(draw() * len(self._ranges))]
        snr = choice.low + draw() * (choice.high - choice.low)
        for _ in range(_ATTEMPTS):
            name = self._names[int(draw() * len(self._names))]
            with naming(f"noise {quoted(name)}"):
                noise = self._noise(name, rate)
                offset = int(draw() * max(len(noise) - len(clean), 0))
                offset = offset if self._offset is None else self._offset
                try:
                    mixed = add_noise(clean, noise, rate, snr, offset)
                except SilentNoise:
                    continue
            return NoisyCopy(mixed.samples, mixed.gain, mixed.scale, name, offset, snr)
        raise InputError(f"the noise was silent in {_ATTEMPTS} draws, the last from {quoted(name)}")

    def mix_all(self, utterances: Mapping[str, ArrayLike], rate: int) -> dict[str, NoisyCopy]:
        """The noisy copies of many utterances, made on every core."""

        def mix(key: str) -> tuple[str, NoisyCopy]:
            with naming(f"utterance {quoted(key)}"):
                return key, self.mix(key, utterances[key], rate)

        return dict(progress(forked_imap(mix, list(utterances)), "mixing", len(utterances)))

    def _noise(self, name: str, rate: int) -> Floats:
        if (noise := self._cache.get((name, rate))) is not None:
            return noise
        samples, own_rate = self._noises[name]
        noise = resample(as_samples(samples), check_rate(own_rate), rate)
        # Draws are uniform, so keeping the first that fit is as good as any other policy.
        with self._lock:
            if noise.nbytes <= self._room and (name, rate) not in self._cache:
                self._cache[name, rate] = noise
                self._room -= noise.nbytes
        return noise


def _as_ranges(snr: float | Sequence[float] | SnrRange) -> list[SnrRange]:
    if isinstance(snr, SnrRange):
        ranges = [snr]
    else:
        ranges = [SnrRange(value, value) for value in np.asarray(snr, float).ravel().tolist()]
    if not ranges:
        raise InputError("the list of SNRs is empty")
    for choice in ranges:
        check_snr(choice.low)
        check_snr(choice.high)
        if choice.low > choice.high:
            raise InputError(f"the SNR range {choice.low:g} to {choice.high:g} runs backwards")
    return ranges
