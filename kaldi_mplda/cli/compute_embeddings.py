"""compute-embeddings: write vectors, SNRs and durations from audio and an ONNX network."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from kaldi_mplda.cli.compute_snr import CHANNEL, WRITE_UTT2DUR
from kaldi_mplda.cli.program import NothingDone, Program, log
from kaldi_mplda.errors import InputError, examples, quoted
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.overwrites import reading
from kaldi_mplda.kaldi.streams import is_table, open_output

if TYPE_CHECKING:
    from kaldi_mplda.audio import Span
    from kaldi_mplda.audio.embedding import Embedding
    from kaldi_mplda.kaldi.wave_tables import RecordingSegments, WaveEntry

CONVENTION = Option(
    "convention",
    str,
    "The toolkit whose features the network takes, if its file does not tell",
    ("wespeaker", "3d-speaker"),
)
OPTIONS = [
    Option("write-utt2snr", str, "Wspecifier for each utterance's SNR in dB, as from compute-snr"),
    WRITE_UTT2DUR,
    Option("segments", str, "Segments file; embed its utterances instead of whole recordings"),
    Option(
        "write-segments",
        str,
        "Embed sliding windows of the speech, or of --segments, and write their times to this file",
    ),
    Option("window", float, "With --write-segments, a window's length in seconds; unset, 1.5"),
    Option("shift", float, "The seconds from one window to the next; unset, half a window"),
    CHANNEL,
    CONVENTION,
]


def compute_embeddings(options: SimpleNamespace, network: str, audio: str, wspecifier: str) -> None:
    from kaldi_mplda.extraction.extractor import Extractor
    from kaldi_mplda.formats.extractor_record import record_extractor
    from kaldi_mplda.formats.wave import Recording
    from kaldi_mplda.kaldi.specifiers import parse_wspecifier
    from kaldi_mplda.kaldi.wave_tables import RecordingSegments, map_recordings
    from kaldi_mplda.kaldi.writers import open_table

    reading([network])
    sliding, extractor = _sliding(options), Extractor(network, options.convention)
    segments = RecordingSegments(options.segments, options.channel)

    def embed(
        name: str, audio: Recording
    ) -> tuple[bool, dict[str, tuple["Span", "Embedding | str"]]]:
        spans = segments.spans(name, audio)
        return audio.channels > 1, extractor.embed_spans(
            audio, spans, sliding, not options.segments
        )

    done, failed, unheard = 0, 0, set(segments.by_recording)
    with ExitStack() as stack:
        vectors = stack.enter_context(open_table(wspecifier))
        snrs, durations = (
            name and stack.enter_context(open_table(name))
            for name in (options.write_utt2snr, options.write_utt2dur)
        )
        times = sliding and stack.enter_context(open_output(options.write_segments))
        recordings = map_recordings(embed, _entries(audio, segments), threads=True)
        for name, found in stack.enter_context(recordings):
            unheard.discard(name)
            has_channels, results = found or (False, {})
            failed += 0 if found else len(segments.by_recording.get(name, [name]))
            for key, (span, result) in results.items():
                if isinstance(result, str):
                    log.warning("no vector for %s: %s", quoted(key), result)
                    failed += 1
                    continue
                vectors.write_array(key, result.vector)
                for table, value in ((snrs, result.snr), (durations, result.duration)):
                    if table:
                        table.write_float(key, value)
                if times:
                    channel = f" {span.channel}" * has_channels
                    times.write(f"{key} {name} {span.start:.2f} {span.end:.2f}{channel}\n".encode())
                done += 1
        if unheard:
            log.warning("no audio for %d recordings: %s", len(unheard), examples(sorted(unheard)))
            failed += sum(len(segments.by_recording[name]) for name in unheard)
        if not done:
            raise NothingDone(f"{audio}: no utterance was embedded; {failed} left out")
    if archive := parse_wspecifier(wspecifier).archive:
        record_extractor(archive, extractor.identity)
    log.info("Embedded %d utterances with %s, left out %d", done, extractor.identity, failed)


def _sliding(options: SimpleNamespace) -> tuple[float, float] | None:
    from kaldi_mplda.audio.embedding import check_windows

    if not options.write_segments:
        if (options.window, options.shift) != (None, None):
            raise InputError("--window and --shift need --write-segments, for the windows' times")
        return None
    window = 1.5 if options.window is None else options.window
    shift = window / 2 if options.shift is None else options.shift
    check_windows(window, shift)
    return window, shift


def _entries(audio: str, segments: "RecordingSegments") -> Iterable["WaveEntry"]:
    """The recordings of a table, a folder or one file. Any of them may fail by itself."""
    from kaldi_mplda.formats.audio_folder import file_key, find_audio, is_audio
    from kaldi_mplda.kaldi.wave_tables import LEFT_OUT, WaveEntry, wave_entries

    if os.path.isdir(audio):
        files = find_audio(audio)
    elif not is_table(audio) and is_audio(Path(audio)):
        files = {file_key(Path(audio).stem): Path(audio)}
    elif is_table(audio) or os.path.exists(audio):
        listed = wave_entries(audio, segments.wanted)
        lenient = (replace(entry, excuse=LEFT_OUT) for entry in listed)
        return list(lenient) if isinstance(listed, list) else lenient
    else:
        raise InputError(f"there is no folder or file {audio}, and a table needs 'scp:' or 'ark:'")
    reading(map(str, files.values()))
    wanted = files if segments.wanted is None else segments.wanted
    return [WaveEntry.lenient(key, path) for key, path in files.items() if key in wanted]


PROGRAM = Program(
    "compute-embeddings",
    """
Run your own ONNX speaker network (WeSpeaker, 3D-Speaker or sherpa-onnx) on audio of any rate, and
write a vector for each utterance. The audio is a table such as scp:wav.scp, a folder or one file.
A bad or silent file is named and left out. It needs the extra 'extract'.
""",
    "<extractor.onnx> <wav-rspecifier> <vector-wspecifier>",
    "compute-embeddings --write-utt2snr=ark,t:utt2snr extractor.onnx scp:wav.scp ark:xvector.ark",
    OPTIONS,
    compute_embeddings,
)
main = PROGRAM.main
