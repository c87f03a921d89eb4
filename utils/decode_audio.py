"""One job of decode_audio.sh."""

from types import SimpleNamespace

from kaldi_mplda.audio.resample import resample
from kaldi_mplda.audio.samples import as_samples, check_rate, pick_channel, to_int16
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.tables import read_tokens
from kaldi_mplda.kaldi.wave import Recording, encode_wave
from kaldi_mplda.kaldi.wave_tables import map_recordings, wave_entries
from kaldi_mplda.kaldi.writers import open_table


def decode_audio(options: SimpleNamespace, sources: str, utt2channel: str, target: str) -> None:
    channels, rate = read_tokens(utt2channel), check_rate(options.sample_rate)

    def decode(key: str, audio: Recording) -> bytes:
        if not channels.get(key, "").isdecimal():
            raise InputError(f"{utt2channel} gives it no channel number")
        samples = as_samples(pick_channel(audio.read(), int(channels[key])))
        if not len(samples):
            raise InputError("there are no samples")
        return encode_wave(to_int16(resample(samples, check_rate(audio.rate), rate)), rate)

    done = 0
    with open_table(target) as table, map_recordings(decode, wave_entries(sources)) as waves:
        for key, wave in waves:
            if wave:
                table.write_bytes(key, wave)
                done += 1
    log.info("Decoded %d recordings", done)


if __name__ == "__main__":
    Program(
        "decode_audio.py",
        "Write one channel of each recording as 16-bit WAV at one sample rate.",
        "<wav-rspecifier> <utt2channel-rspecifier> <wav-wspecifier>",
        "decode_audio.py scp:source.scp ark:utt2channel ark,scp:wav.ark,wav.scp",
        [Option("sample-rate", 8000, "Sample rate of the output, in Hz")],
        decode_audio,
    ).main()
