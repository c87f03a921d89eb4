"""wav-add-noise: make noisy copies of speech."""

from contextlib import ExitStack
from types import SimpleNamespace
from typing import TYPE_CHECKING

from kaldi_mplda.cli.program import NothingDone, Program, log
from kaldi_mplda.errors import InputError, naming, quoted, warn
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import display_name, is_table, open_output
from kaldi_mplda.kaldi.text import number_list

if TYPE_CHECKING:
    from kaldi_mplda.audio import SnrRange

OPTIONS = [
    Option("snr", str, "Required. dB: one value, a list to draw from (6,15), or a range (0:20)"),
    Option("seed", 0, "With an utterance's key, decides its noise, offset and SNR"),
    Option("key", str, "The key of a single file; by default, a checksum of its samples"),
    Option("channel", -1, "Channel of the speech; -1 warns on stereo and takes 0", minimum=-1),
    Option("noise-offset", int, "Start the noise at this sample, not a drawn one", minimum=0),
    Option("report", str, "Write lines of: key, noise, offset, SNR, noise gain, output scale"),
]


def wav_add_noise(options: SimpleNamespace, speech_in: str, noise_in: str, wav_out: str) -> None:
    import zlib

    import numpy as np

    from kaldi_mplda.audio import NoiseMixer, to_int16
    from kaldi_mplda.audio.samples import as_samples, pick_channel
    from kaldi_mplda.formats.wave import Recording, choose_channel, encode_wave
    from kaldi_mplda.kaldi.wave_tables import WaveEntry, map_recordings, read_noises, wave_entries
    from kaldi_mplda.kaldi.writers import TableWriter, open_table

    with naming("--snr"):
        snr = _parse_snr(options.snr)
    if is_table(speech_in) != is_table(wav_out):
        raise InputError(
            f"{speech_in} and {wav_out} must both be tables, with 'scp:' or 'ark:', "
            "or both be single files"
        )
    if options.key and is_table(speech_in):
        raise InputError("--key is for a single file; a table has keys of its own")
    one_noise = iter([WaveEntry("noise", noise_in, display_name(noise_in))])
    if not (noises := read_noises(wave_entries(noise_in) if is_table(noise_in) else one_noise)):
        raise InputError(f"{noise_in} holds no noise")
    mixer = NoiseMixer(noises, snr, options.seed, options.noise_offset)

    def mix(key: str, audio: Recording) -> tuple[bytes, str] | None:
        channel = choose_channel(key or speech_in, audio, options.channel)
        speech = as_samples(pick_channel(audio.read(), channel))
        key = key or f"{zlib.crc32(np.ascontiguousarray(speech).data):08x}"
        if not len(speech):
            warn(f"{quoted(key)} has no samples, and is left out")
            return None
        copy = mixer.mix(key, speech, audio.rate)
        if not copy.gain:
            warn(f"the voltmeter finds no speech in {quoted(key)}, so it gets no noise")
        line = f"{key} {copy.noise} {copy.offset} {copy.snr:.7g} {copy.gain:.7g} {copy.scale:.7g}\n"
        return encode_wave(to_int16(copy.samples), audio.rate), line

    done = failed = 0
    with ExitStack() as stack:
        report = options.report and stack.enter_context(open_output(options.report))
        if is_table(wav_out):
            entries = wave_entries(speech_in)
            table = stack.enter_context(open_table(wav_out))
        else:
            entries = [WaveEntry(options.key or "", speech_in, display_name(speech_in))]
            file = stack.enter_context(open_output(wav_out))
            table = TableWriter(lambda _, data: file.writelines([data]), binary=True)
        for key, result in stack.enter_context(map_recordings(mix, entries)):
            if result is None:
                failed += 1
                continue
            table.write_bytes(key, result[0])
            done += 1
            if report:
                report.write(result[1].encode())
        if not done:
            raise NothingDone(f"{speech_in}: there is no audio to add noise to")
        if report:
            report.flush()  # A full disk must show before the audio is put in place.
    log.info("Added noise to %d utterances, left out %d", done, failed)


def _parse_snr(text: str | None) -> "list[float] | SnrRange":
    from kaldi_mplda.audio import SnrRange

    if text is None or text.count(":") > 1 or (":" in text and "," in text):
        raise InputError("give one value (--snr=6), a list (--snr=6,15) or a range (--snr=0:20)")
    values = number_list(text.replace(":", ","))
    return SnrRange(*values) if ":" in text else values


PROGRAM = Program(
    "wav-add-noise",
    """
Add noise to speech as FaNT does: the SNR is the P.56 active level of the speech less the RMS
level of the noise, both in the G.712 band. The noise, its offset and the SNR depend only on the
seed and the utterance's key. Without 'scp:' or 'ark:', an argument is one audio file, so
a line of wav.scp can be: utt1 wav-add-noise --snr=6 --key=utt1 utt1.wav scp:noise.scp - |
""",
    "<wav-rspecifier> <noise-rspecifier> <wav-wspecifier>",
    "wav-add-noise --snr=6,15 scp:data/train/wav.scp scp:noise.scp ark,scp:noisy.ark,noisy.scp",
    OPTIONS,
    wav_add_noise,
)
main = PROGRAM.main
