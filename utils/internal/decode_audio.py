"""One job of decode_audio.sh."""

from collections import defaultdict
from types import SimpleNamespace

from kaldi_mplda.audio.resample import resample
from kaldi_mplda.audio.samples import as_samples, check_rate, peak, pick_channel, to_int16
from kaldi_mplda.audio.spans import MAX_OVERSHOOT
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, examples, quoted
from kaldi_mplda.formats.wave import Recording, encode_wave
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.segments import Segment, read_segments
from kaldi_mplda.kaldi.tables import read_tokens
from kaldi_mplda.kaldi.wave_tables import map_recordings, wave_entries
from kaldi_mplda.kaldi.writers import open_table


def decode_audio(options: SimpleNamespace, sources: str, target: str, utt2dur: str) -> None:
    channels = read_tokens(options.utt2channel) if options.utt2channel else {}
    segments: dict[str, dict[str, Segment]] = defaultdict(dict)
    for key, segment in (read_segments(options.segments) if options.segments else {}).items():
        segments[segment.recording][key] = segment

    def channel_of(segment: Segment, audio: Recording) -> int:
        if segment.channel is not None:
            return segment.channel
        if channels.get(segment.recording, "").isdecimal():
            return int(channels[segment.recording])
        if options.channel < 0 and options.utt2channel:
            raise InputError(f"{options.utt2channel} gives it no channel number")
        if options.channel < 0 and audio.channels > 1:
            raise InputError(f"it has {audio.channels} channels; choose one with --channel")
        return max(options.channel, 0)

    def decode(name: str, audio: Recording) -> dict[str, tuple[bytes, float]]:
        """The WAV file and the duration of each utterance of one recording."""
        whole, rate, decoded = audio.read(), check_rate(audio.rate), {}
        new_rate, seconds = check_rate(options.sample_rate or rate), len(whole) / rate
        for key, segment in (segments.get(name) or {name: Segment(name, 0, None, None)}).items():
            end = seconds if segment.end is None else segment.end
            if end > seconds + MAX_OVERSHOOT:
                raise InputError(f"it ends at {seconds:.2f} s, before its segment {quoted(key)}")
            part = whole[int(segment.start * rate + 0.5) : int(end * rate + 0.5)]
            if not len(part):
                raise InputError(f"there are no samples in {quoted(key)}")
            samples = as_samples(pick_channel(part, channel_of(segment, audio)))
            samples = resample(samples, rate, new_rate)
            # Float files pass full scale, and so does loud audio once it is resampled.
            wave = encode_wave(to_int16(samples / max(peak(samples), 1)), new_rate)
            decoded[key] = wave, len(part) / rate
        return decoded

    entries, done = wave_entries(sources, segments or None), set()
    with (
        open_table(target) as waves,
        open_table(utt2dur) as durations,
        map_recordings(decode, entries) as recordings,
    ):
        for name, utterances in recordings:
            for key, (wave, duration) in (utterances or {}).items():
                waves.write_bytes(key, wave)
                durations.write_float(key, duration)
            done.add(name)
        if missing := sorted(segments.keys() - done):
            raise InputError(f"{sources} lacks recordings that segments name: {examples(missing)}")
    log.info("Decoded %d recordings", len(done))


if __name__ == "__main__":
    Program(
        "decode_audio.py",
        "Write one channel of each recording, or of each segment, as 16-bit WAV.",
        "<wav-rspecifier> <wav-wspecifier> <utt2dur-wspecifier>",
        "decode_audio.py scp:source.scp ark,scp:wav.ark,wav.scp ark,t:utt2dur",
        [
            Option("sample-rate", 8000, "Sample rate of the output in Hz; 0 keeps the input's"),
            Option("segments", str, "Segments file; write its utterances, not whole recordings"),
            Option("utt2channel", str, "Rspecifier of each recording's channel, from 0"),
            Option("channel", -1, "The channel where no table gives one", minimum=-1),
        ],
        decode_audio,
    ).main()
