"""`Extractor`: vectors, SNRs and durations from a speaker network in an ONNX file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio.clips import Clip, decoded
from kaldi_mplda.audio.embedding import Embedding, check_windows, embed_clips, find_speech, slide
from kaldi_mplda.audio.snr import Unmeasurable
from kaldi_mplda.audio.spans import Span
from kaldi_mplda.audio.speaker_network import SpeakerNetwork
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.audio_folder import find_audio
from kaldi_mplda.formats.wave import Recording, choose_channel
from kaldi_mplda.kaldi.wave_tables import LEFT_OUT, WaveEntry, map_recordings
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.progress import progress
from kaldi_mplda.utterances import Utterances

Audio = str | os.PathLike[str] | tuple[ArrayLike, int]


class Extractor:
    """A speaker network in ONNX form, as WeSpeaker, 3D-Speaker and sherpa-onnx publish them.

    It needs the extra `extract`. Any number of threads may share it.

    Args:
        path: the ONNX file.
        convention: "wespeaker" or "3d-speaker", for a file that does not tell which it follows.
    """

    def __init__(self, path: str | os.PathLike[str], convention: str | None = None) -> None:
        self.network = SpeakerNetwork(os.fspath(path), convention)

    @property
    def identity(self) -> str:
        """What models and galleries record of this extractor."""
        return self.network.identity

    def embed(
        self, audio: Audio | Iterable[Audio], *, channel: int = -1, skip_bad: bool = False
    ) -> Utterances:
        """Give each recording a vector, an SNR and a duration, in order. A file's key is its path.

        Args:
            audio: a path or a pair `(samples, rate)`, or a list of them. Samples are (n,) or
                (n, channels): int16, or floats with full scale at 1. For a folder, the keys are
                those of `compute-embeddings`, and bad files are always left out.
            channel: counted from 0; -1 warns of several and takes the first.
            skip_bad: leave out a bad or silent file with a warning. By default it is an error,
                because the later rows would no longer match their files.
        """
        if isinstance(audio, str | os.PathLike) and os.path.isdir(audio):
            entries = [WaveEntry.lenient(*item) for item in find_audio(audio).items()]
        else:
            entries = [_entry(each, row, skip_bad) for row, each in enumerate(_listed(audio))]

        def embed(key: str, recording: Recording) -> Embedding:
            span = Span(channel=choose_channel(key, recording, channel))
            if isinstance(result := self.embed_spans(recording, {key: span})[key][1], str):
                raise Unmeasurable(result)
            return result

        with map_recordings(embed, entries, threads=True) as results:
            return self.utterances([(key, result) for key, result in results if result])

    def embed_windows(
        self, audio: Audio, *, window: float = 1.5, shift: float = 0.75, channel: int = -1
    ) -> tuple[Utterances, Floats]:
        """Find the speech in one recording, and embed windows of it, for `MixturePlda.diarize`.

        Args:
            audio: a path, or a pair `(samples, rate)`.
            window: the length of a window in seconds.
            shift: the seconds from one window to the next.
            channel: counted from 0; -1 warns of several and takes the first.

        Returns:
            The windows, and (n, 2) their start and end in seconds.
        """
        check_windows(window, shift)

        def embed(key: str, recording: Recording) -> tuple[Utterances, Floats]:
            spans = {key: Span(channel=choose_channel(key, recording, channel))}
            found = self.embed_spans(recording, spans, (window, shift), detect=True)
            kept = [(k, own) for k, (_, own) in found.items() if isinstance(own, Embedding)]
            times = [(found[k][0].start, found[k][0].end) for k, _ in kept]
            return self.utterances(kept), np.array(times)

        result = _entry(audio, 0, skip_bad=False).apply(embed)
        assert result
        return result

    @serial_blas()
    def embed_spans(
        self,
        recording: Recording,
        spans: Mapping[str, Span],
        sliding: tuple[float, float] | None = None,
        detect: bool = False,
    ) -> dict[str, tuple[Span, Embedding | str]]:
        """Each span with its embedding, or the reason why it has none.

        With `sliding`, a window and a shift, windows take each span's place. They cover all of it,
        or with `detect` only its speech.
        """
        results: dict[str, tuple[Span, Embedding | str]] = {}
        clips: dict[str, tuple[Span, Clip]] = {}
        channels = (span.channel for span in spans.values())
        with decoded(recording.pieces, recording.rate, channels) as tracks:
            for key, span in spans.items():
                track = tracks[span.channel]
                try:
                    parts = (
                        _windows(key, span, track, *sliding, detect) if sliding else [(key, span)]
                    )
                    clips |= {name: (part, track.during(part)) for name, part in parts}
                except Unmeasurable as reason:
                    results[key] = span, str(reason)
            found = embed_clips(self.network, [clip for _, clip in clips.values()])
            shown = progress(found, "segments", len(clips)) if len(clips) > 1 else found
            for (key, (span, _)), result in zip(clips.items(), shown, strict=True):
                results[key] = span, result
        return results

    def utterances(self, found: list[tuple[str, Embedding]]) -> Utterances:
        """Gather keys and their embeddings, marked as this extractor's."""
        if not found:
            raise InputError("there is no audio that holds speech")
        vectors, snr, durations = zip(*(embedding for _, embedding in found), strict=True)
        keys = np.array([key for key, _ in found], object)
        utterances = Utterances.of(np.array(vectors), snr, durations=durations, keys=keys)
        return replace(utterances, extractor=self.identity)


def _windows(
    key: str, span: Span, track: Clip, window: float, shift: float, detect: bool
) -> Iterator[tuple[str, Span]]:
    """A window's key ends in its start and end, in hundredths of a second."""
    clip = track.during(span)
    if not (stretches := find_speech(clip, window) if detect else [(0, clip.seconds)]):
        raise Unmeasurable("no speech was found in it")
    for first, last in stretches:
        for start, end in slide(span.start + first, span.start + last, window, shift):
            yield f"{key}-{100 * start:07.0f}-{100 * end:07.0f}", Span(start, end, span.channel)


def _listed(audio: Audio | Iterable[Audio]) -> list[Audio]:
    is_pair = isinstance(audio, tuple) and len(audio) == 2 and isinstance(audio[1], Real)
    return [audio] if is_pair or isinstance(audio, str | os.PathLike) else list(audio)  # type: ignore[arg-type, list-item]


def _entry(audio: Audio, row: int, skip_bad: bool) -> WaveEntry:
    """A path is only ever a file, and never a command as in wav.scp."""
    if isinstance(audio, str | os.PathLike):
        entry = WaveEntry.lenient(os.fspath(audio), Path(audio))
    elif isinstance(audio, tuple) and len(audio) == 2 and np.ndim(audio[0]) in (1, 2):
        samples = np.asarray(audio[0])
        recording = Recording(
            audio[1], samples.shape[1] if samples.ndim > 1 else 1, iter([samples])
        )
        entry = WaveEntry(str(row), recording, f"audio {row}", LEFT_OUT)
    else:
        raise InputError(f"audio {row} is neither a path nor a pair (samples, rate)")
    return entry if skip_bad else replace(entry, excuse="")
