"""compute-snr: write utt2snr from audio."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING

from kaldi_mplda.cli.program import NothingDone, Program, log
from kaldi_mplda.errors import examples, quoted
from kaldi_mplda.kaldi.options import Option

if TYPE_CHECKING:
    from kaldi_mplda.audio import SnrReading

CHANNEL = Option(
    "channel", -1, "Channel to read, from 0; -1 warns on stereo and takes 0", minimum=-1
)
WRITE_UTT2DUR = Option("write-utt2dur", str, "Wspecifier for each utterance's duration in seconds")
OPTIONS = [
    WRITE_UTT2DUR,
    CHANNEL,
    Option("segments", str, "Segments file; measure its utterances instead of whole recordings"),
    Option("vad", str, "Rspecifier of Kaldi's VAD decisions, in place of the built-in VAD"),
    Option("frame-shift", 10.0, "Frame shift of --vad in milliseconds", minimum=1, maximum=1000),
    Option("frame-length", 25.0, "Frame length of --vad in milliseconds", minimum=1, maximum=1000),
]


def compute_snr(options: SimpleNamespace, wav_rspecifier: str, snr_wspecifier: str) -> None:
    from kaldi_mplda.kaldi.writers import open_table

    done, failed, doubtful = 0, 0, defaultdict(list)
    with ExitStack() as stack:
        table = stack.enter_context(open_table(snr_wspecifier))
        durations = options.write_utt2dur and stack.enter_context(open_table(options.write_utt2dur))
        for key, reading in _readings(options, wav_rspecifier).items():
            if isinstance(reading, str):
                log.warning("no SNR for %s: %s", quoted(key), reading)
                failed += 1
                continue
            table.write_float(key, reading.snr)
            if durations:
                durations.write_float(key, reading.duration)
            done += 1
            log.debug("%s: %s", key, reading)
            for caveat in reading.caveats:
                doubtful[caveat.value].append(key)
        if not done:
            raise NothingDone(f"{wav_rspecifier}: no utterance was measured; {failed} left out")
    for problem, keys in doubtful.items():
        log.warning("in %d utterances (%s), %s", len(keys), examples(keys), problem)
    advice = "; use --missing-snr=prior to train or score them" if failed else ""
    log.info("Measured %d utterances, left out %d%s", done, failed, advice)


def _readings(options: SimpleNamespace, rspecifier: str) -> dict[str, "SnrReading | str"]:
    """Each utterance in order, with its reading or the reason why it has none."""
    from kaldi_mplda.audio import VadDecisions, measure_spans
    from kaldi_mplda.audio.decisions import as_decisions
    from kaldi_mplda.formats.wave import Recording
    from kaldi_mplda.kaldi.tables import read_table
    from kaldi_mplda.kaldi.wave_tables import RecordingSegments, map_recordings, wave_entries

    vad = options.vad and read_table(options.vad, lambda reader: as_decisions(reader.vector()))
    framing = options.frame_shift, options.frame_length
    parts = RecordingSegments(options.segments, options.channel)

    def measure(name: str, audio: Recording) -> dict[str, "SnrReading | str"]:
        spans, results = {}, {}
        for key, span in parts.spans(name, audio).items():
            if options.vad and key not in vad:
                results[key] = f"it is not in {options.vad}"
            else:
                spans[key] = replace(span, vad=VadDecisions(vad[key], *framing)) if vad else span
        readings = measure_spans(audio.pieces, audio.rate, spans)
        return results | {k: str(r) if isinstance(r, Exception) else r for k, r in readings.items()}

    entries = wave_entries(rspecifier, parts.wanted)
    with map_recordings(measure, entries) as found:
        readings = {
            k: r for name, got in found for k, r in (got or {name: "it cannot be read"}).items()
        }
    if not options.segments:
        return readings
    return {
        key: readings.get(key, f"no audio for its recording, {quoted(segment.recording)}")
        for key, segment in parts.segments.items()
    }


PROGRAM = Program(
    "compute-snr",
    """
Measure each utterance's signal-to-noise ratio in dB, and write the table utt2snr.
It is the P.56 active speech level less the level of the pauses, both in the G.712 telephone band.
An utterance that is silent or shorter than 0.2 s is named and left out.
""",
    "<wav-rspecifier> <snr-wspecifier>",
    "compute-snr scp:data/train/wav.scp ark,t:data/train/utt2snr",
    OPTIONS,
    compute_snr,
)
main = PROGRAM.main
