"""From clips to vectors with their SNRs, and from a recording to windows of its speech."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio.clips import Clip
from kaldi_mplda.audio.frames import FRAMES_PER_SECOND
from kaldi_mplda.audio.resample import resample
from kaldi_mplda.audio.snr import MIN_SECONDS, SnrMeter, Unmeasurable
from kaldi_mplda.audio.speaker_network import SpeakerNetwork
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import parallel_imap, parallel_map

# A network's memory grows with its input, so a longer clip is heard in equal chunks.
CHUNK_SECONDS = 60
_BATCH_SECONDS = 6  # Short clips of one length are a fifth quicker in batches of about this size.
_SHORTEST_PAUSE = 0.3  # A shorter one does not end a turn, by the rule of NIST's evaluations.


class Embedding(NamedTuple):
    """A clip's (D,) `vector`, its `snr` in dB and its `duration` in seconds."""

    vector: Floats
    snr: float
    duration: float


def embed_clips(network: SpeakerNetwork, clips: Sequence[Clip]) -> Iterator[Embedding | str]:
    """Give each clip its embedding, or the reason why it has none."""
    batches: list[list[Clip]] = []
    for clip in clips:
        last = batches[-1] if batches and network.takes_batches else []
        is_alike = last and (last[0].length, last[0].rate) == (clip.length, clip.rate)
        if is_alike and clip.seconds * (len(last) + 1) <= _BATCH_SECONDS:
            last.append(clip)
        else:
            batches.append([clip])
    for results in parallel_imap(lambda batch: _embed_batch(network, batch), batches):
        yield from results


def _embed_batch(network: SpeakerNetwork, clips: list[Clip]) -> list[Embedding | str]:
    results: dict[int, Embedding | str] = {}
    snrs = {}
    for index, clip in enumerate(clips):
        try:
            snrs[index] = (meter := clip.meter()).finish().snr
        except Unmeasurable as reason:
            results[index] = str(reason)
    if snrs:
        vectors = _vectors(network, [clips[index] for index in snrs], meter)
        for (index, snr), vector in zip(snrs.items(), vectors, strict=True):
            is_sound = vector.any() and np.isfinite(vector).all()
            embedding = Embedding(vector, snr, clips[index].seconds)
            results[index] = embedding if is_sound else "the network gives only zeros, or NaN"
    return [results[index] for index in range(len(clips))]


def _vectors(network: SpeakerNetwork, clips: list[Clip], meter: SnrMeter) -> Floats:
    """A long clip comes alone, with its `meter`. Its chunks count by the speech that they hold."""

    def run(parts: list[Clip]) -> Floats:
        return network([resample(part.read(), part.rate, network.rate) for part in parts])

    if (count := math.ceil(clips[0].seconds / CHUNK_SECONDS)) == 1:
        return run(clips)
    edges = np.linspace(0, clips[0].length, count + 1).astype(int).tolist()
    speech = np.array([marks.sum() for marks in np.array_split(meter.speech(), count)])
    weights = speech if speech.any() else np.ones(count)
    heard = [[clips[0].part(*edges[i : i + 2])] for i in np.flatnonzero(weights)]
    return np.average(parallel_map(run, heard), 0, weights[weights > 0]).astype(np.float32)


def find_speech(clip: Clip, window: float) -> list[tuple[float, float]]:
    """The start and end of each stretch of speech, in seconds, by the detector of `SnrMeter`.

    A brief pause counts as speech. Yet that is where speakers change, so a stretch ends in the
    middle of one, if it fills a `window` by then.
    """
    (meter := clip.meter()).finish()
    speech = meter.speech()
    # At an odd sample rate a frame is not quite 10 ms, which would add up over an hour.
    edges = np.flatnonzero(np.diff(speech, prepend=False, append=False)) * meter.frame_seconds
    stretches: list[tuple[float, float]] = []
    for start, end in edges.reshape(-1, 2).tolist():
        if stretches and start - stretches[-1][1] < _SHORTEST_PAUSE:
            first, middle = stretches[-1][0], (stretches.pop()[1] + start) / 2
            is_cut = middle - first >= window and end - middle > MIN_SECONDS
            stretches += [(first, middle)] * is_cut
            start = middle if is_cut else first
        stretches.append((start, end))
    return [(start, end) for start, end in stretches if end - start > MIN_SECONDS]


def check_windows(window: float, shift: float) -> None:
    if not (MIN_SECONDS <= window <= CHUNK_SECONDS and 1 / FRAMES_PER_SECOND <= shift <= window):
        raise InputError(
            f"the window must be {MIN_SECONDS} to {CHUNK_SECONDS} s, and the shift from 0.01 s up "
            f"to the window, not {window:g} and {shift:g}"
        )


def slide(start: float, end: float, window: float, shift: float) -> list[tuple[float, float]]:
    """Windows that cover a stretch, in whole frames. The last one moves back to be whole too."""
    first, stop, length, step = (round(t * FRAMES_PER_SECOND) for t in (start, end, window, shift))
    last = max(stop - length, first)
    return [
        (frame / FRAMES_PER_SECOND, min(frame + length, stop) / FRAMES_PER_SECOND)
        for frame in [*range(first, last, step), last]
    ]
