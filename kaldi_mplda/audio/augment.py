"""Choose each utterance's noise, offset and SNR from a seed and its key, and nothing else."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.audio.mix import NoisyCopy, SilentNoise, add_noise, check_snr, is_silence
from kaldi_mplda.audio.resample import resample
from kaldi_mplda.audio.samples import as_samples, check_rate
from kaldi_mplda.errors import InputError, examples, naming, quoted
from kaldi_mplda.processes import forked_imap
from kaldi_mplda.progress import progress

_CACHE_BYTES = 128 << 20  # Each process keeps this much noise.
_BLOCK = 256  # This many samples of noise are judged together as sound or silence.
# A silent block spans no more than a codec's idle pattern, with full scale at 1. It also spans this
# many times less than the loudest block, so that a faint recording still counts as sound.
_SILENT_WIDTH, _SILENT_RATIO = 0.002, 10
# A stretch with no more than this share of sound would leave much of the speech clean.
_LEAST_SOUND = 0.5


@dataclass(frozen=True)
class SnrRange:
    """Any SNR from `low` to `high` dB, all equally likely."""

    low: float
    high: float


class NoiseMixer:
    """Makes noisy copies. `noises` maps names to (samples, rate), and is read only as needed.

    `snr` is one value in dB, a list to pick from, or an `SnrRange`. `seed` and an utterance's key
    decide every draw. `offset` fixes where in the noise to start; otherwise that is drawn, if
    the noise is longer than the speech. Silent noises and stretches are passed over.
    """

    def __init__(
        self,
        noises: Mapping[str, tuple[ArrayLike, int]],
        snr: float | Sequence[float] | SnrRange,
        seed: int = 0,
        offset: int | None = None,
    ) -> None:
        self._noises, self._names = noises, sorted(noises)
        self._seed, self._offset, self._ranges = seed, offset, _as_ranges(snr)
        self._cache: dict[tuple[str, int], tuple[Floats, Bools]] = {}
        self._room = _CACHE_BYTES
        if not self._names:
            raise InputError("there is no noise to choose from")

    def mix(self, key: str, speech: ArrayLike, rate: int) -> NoisyCopy:
        """The noisy copy of utterance `key`. Its `speech` is (n,) at `rate` Hz: int16, or floats
        with full scale at 1."""
        clean, rate = as_samples(speech), check_rate(rate)
        # Python promises that `random()`, seeded with a string, is the same in every version.
        draw = random.Random(f"{self._seed} {key}").random
        choice = self._ranges[int(draw() * len(self._ranges))]
        snr = choice.low + draw() * (choice.high - choice.low)
        names = self._names.copy()
        while names:
            name = names.pop(int(draw() * len(names)))
            with naming(f"noise {quoted(name)}"), suppress(SilentNoise):
                noise, sounds = self._noise(name, rate)
                if (offset := self._start(noise, sounds, len(clean), draw)) is not None:
                    return replace(add_noise(clean, noise, rate, snr, offset), noise=name)
        where = "" if self._offset is None else f" from sample {self._offset}"
        raise InputError(f"every noise is empty or silent{where}: {examples(self._names)}")

    def mix_all(self, utterances: Mapping[str, ArrayLike], rate: int) -> dict[str, NoisyCopy]:
        """Apply `mix` to `utterances`, which maps keys to samples at `rate` Hz, on every core."""

        def mix(key: str) -> tuple[str, NoisyCopy]:
            with naming(f"utterance {quoted(key)}"):
                return key, self.mix(key, utterances[key], rate)

        return dict(progress(forked_imap(mix, list(utterances)), "mixing", len(utterances)))

    def _noise(self, name: str, rate: int) -> tuple[Floats, Bools]:
        """The samples at this rate, and which of their blocks hold sound."""
        if not (found := self._cache.get((name, rate))):
            samples, own_rate = self._noises[name]
            noise = as_samples(samples)
            noise = noise[:0] if is_silence(noise) else resample(noise, check_rate(own_rate), rate)
            found = noise, _sounds(noise)
            # Draws are uniform, so keeping the first that fit is as good as any other policy.
            if noise.nbytes <= self._room:
                self._cache[name, rate] = found
                self._room -= noise.nbytes
        return found

    def _start(
        self, noise: Floats, sounds: Bools, length: int, draw: Callable[[], float]
    ) -> int | None:
        """Where to take `length` samples that hold sound, if there are any."""
        spare, count = max(len(noise) - length, 0), -(-length // _BLOCK)
        offset = int(draw() * spare) if self._offset is None else self._offset
        taken = sounds[offset // _BLOCK :][:count]
        if not sounds.any() or (self._offset is not None and offset < spare and not taken.any()):
            return None
        if self._offset is not None or not spare or taken.mean() > _LEAST_SOUND:
            return offset
        # Draw again, among the stretches with over half as much sound as the best has.
        totals = np.concatenate([[0], np.cumsum(sounds)])
        held = totals[count:] - totals[:-count]
        starts = np.flatnonzero(2 * held > held.max())
        return min(int(starts[int(draw() * len(starts))]) * _BLOCK, spare)


def _sounds(noise: Floats) -> Bools:
    """Mark the blocks that are not silence, which is both faint and far below the loudest."""
    starts = np.arange(0, len(noise), _BLOCK)
    widths = np.maximum.reduceat(noise, starts) - np.minimum.reduceat(noise, starts)
    return widths > min(_SILENT_WIDTH, widths.max(initial=0) / _SILENT_RATIO)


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
