"""The audio formats, whole and damaged. AUDIO_FUZZ_CASES sets the length of the fuzz test."""

import io
import os
import random
import struct
import tracemalloc
import warnings
from collections import Counter

import kaldiio
import numpy as np
import pytest
import soundfile

from kaldi_mplda.audio import Span, measure_spans
from kaldi_mplda.audio.samples import as_samples
from kaldi_mplda.errors import DataWarning, InputError
from kaldi_mplda.formats.wave import encode_wave, open_recording
from kaldi_mplda.kaldi.segments import Segment, read_segments
from kaldi_mplda.kaldi.wave_tables import wave_entries

RAMP = (np.arange(-1200, 1200) * 13).astype(np.int16)
PLAIN = encode_wave(RAMP, 8000)
FORMATS = [
    ("WAV", each) for each in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE", "PCM_U8", "ULAW", "ALAW")
]
FORMATS += [("WAVEX", "PCM_24"), ("FLAC", "PCM_24"), ("NIST", "ULAW"), ("OGG", "OPUS")]
# SD2 keeps its header in a second file, and RAW has none.
FORMATS += [(kind, None) for kind in sorted(soundfile.available_formats().keys() - {"SD2", "RAW"})]
MONO = ("HTK", "SDS", "SVX", "WVE", "XI")


def encoded(samples, kind, subtype):
    file = io.BytesIO()
    soundfile.write(file, samples, 8000, subtype, format=kind)
    return file.getvalue()


def kaldiio_archive(entries, kind):
    file = io.BytesIO()
    kaldiio.save_ark(file, entries, write_function="soundfile", write_kwargs={"format": kind})
    return file.getvalue()


def sized(wave, riff, data):
    at = wave.index(b"data") + 4
    return b"RIFF" + struct.pack("<I", riff) + wave[8:at] + struct.pack("<I", data) + wave[at + 4 :]


def read(name):
    with open_recording(str(name)) as recording:
        return recording.read()


def read_all(rspecifier):
    return {e.key: e.apply(lambda _, audio: audio.read()) for e in wave_entries(rspecifier)}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "input").write_bytes(data)
        return tmp_path / "input"

    return save


@pytest.mark.parametrize(("kind", "subtype"), FORMATS)
@pytest.mark.parametrize("name", ["{}", "cat {} |"])
def test_every_format_reads_as_soundfile_reads_it(saved, kind, subtype, name):
    channels = [RAMP] if kind in MONO else [RAMP, -RAMP // 2]
    path = saved(encoded(np.stack(channels, axis=1) / 32768, kind, subtype))
    samples = read(name.format(path))
    scale = 32768 if samples.dtype == np.int16 else 1
    np.testing.assert_allclose(samples / scale, soundfile.read(path, always_2d=True)[0], atol=1e-6)


def test_a_file_is_known_by_its_name_only_if_it_has_no_header(tmp_path):
    (tmp_path / "call.gsm").write_bytes(encoded(RAMP, "RAW", "GSM610"))
    (tmp_path / "call.raw").write_bytes(encoded(RAMP, "FLAC", None))
    assert len(read(tmp_path / "call.gsm")) == len(read(tmp_path / "call.raw")) == len(RAMP)


@pytest.mark.parametrize("kind", ["flac", "wav", "ogg"])
def test_kaldiios_archives_read_as_kaldiio_reads_them(saved, kind):
    stereo = np.stack([RAMP, -RAMP], axis=1)
    archive = kaldiio_archive({"a": (RAMP, 8000), "b": (stereo, 16000)}, kind)
    path = saved(archive + b"c " + PLAIN)
    expected = dict(kaldiio.load_ark(io.BytesIO(archive)))
    for found in (
        read_all(f"ark:{path}"),
        read_all(f"ark:cat {path} |"),
        {key: read(f"{path}:{archive.index(key.encode() + b' AUDIO') + 2}") for key in "ab"},
    ):
        for key, (_, samples) in expected.items():
            np.testing.assert_allclose(as_samples(found[key].ravel()), samples.ravel(), atol=1e-6)
    with pytest.raises(InputError, match="read it with 'ark:'"):
        read_all(f"scp:{path}")
    with pytest.raises(InputError, match="key 'b': truncated"):
        read_all(f"ark:{saved(archive[:-1])}")


def test_a_pickle_in_an_archive_is_never_loaded(saved, tmp_path):
    path = saved(b"a PKLcos\nmkdir\n(S'%s'\ntR." % os.fsencode(tmp_path / "loaded"))
    for reading in (lambda: read_all(f"ark:{path}"), lambda: read(f"{path}:2")):
        with pytest.raises(InputError, match="pickles are not audio"):
            reading()
    assert not (tmp_path / "loaded").exists()


def test_other_formats_get_the_pipe_that_converts_them(tmp_path):
    (path := tmp_path / "my call.m4a").write_bytes(b"\0\0\0\x1cftypM4A \0\0\2\0" + bytes(999))
    with pytest.raises(InputError) as caught:
        read(path)
    assert str(caught.value).endswith(f"ffmpeg -nostdin -v error -i '{path}' -f wav - |")


def test_a_long_stream_that_is_no_audio_is_refused_before_its_end(saved, tmp_path):
    with pytest.raises(InputError, match="cannot decode"):
        read(f"head -c 200000000 /dev/zero && touch {tmp_path}/ended |")
    assert not (tmp_path / "ended").exists()
    assert len(read(f"cat {saved(encoded(np.zeros(9_000_000, np.int16), 'AU', None))} |")) == 9e6


def test_frames_stay_whole_from_piece_to_piece(saved):
    samples = np.random.default_rng(0).integers(-9999, 9999, (200001, 3), np.int16)
    np.testing.assert_array_equal(read(saved(encoded(samples, "WAV", "PCM_16"))), samples)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize(
    "sizes",
    [(0, 0), (36, 0), (0xFFFFFFFF, 0xFFFFFFFF)]
    + [(size + 36, size) for size in (0x7FFFF000, 0x7FFFEFFF, 0x7FFFEFFC, 0x7FFF0000, 1 << 31)],
)
@pytest.mark.filterwarnings("error")
def test_a_streamed_header_reads_to_the_end(saved, subtype, sizes):
    path = saved(sized(encoded(RAMP, "WAV", subtype), *sizes))
    assert read(f"cat {path} |").shape == read(path).shape == (len(RAMP), 1)


@pytest.mark.parametrize("size", [0, 0x7F000008])
def test_a_streamed_aiff_reads_to_the_end(saved, size):
    aiff = bytearray(encoded(RAMP, "AIFF", "PCM_16"))
    for at in (4, aiff.index(b"SSND") + 4):
        aiff[at : at + 4] = struct.pack(">I", size)
    assert len(read(saved(aiff))) == len(RAMP)


# A cut WAV file is used, as in Kaldi, and the other four formats do not record their length.
CONTAINERS = [
    each for each in FORMATS if each[0] not in ("WAV", "WAVEX", "IRCAM", "PAF", "PVF", "XI")
]
CONTAINERS += [("AIFF", "IMA_ADPCM")]


@pytest.mark.parametrize(("kind", "subtype"), CONTAINERS)
@pytest.mark.parametrize("name", ["{}", "cat {} |"])
def test_a_cut_file_is_refused_wherever_it_was_cut(saved, kind, subtype, name):
    whole = encoded(np.random.default_rng(0).normal(0, 0.1, 40000), kind, subtype)
    assert len(read(name.format(saved(whole)))) >= 40000
    last_page = [whole.rindex(b"OggS") + step for step in (0, 3, 9, 27)] if kind == "OGG" else []
    for end in (len(whole) // 2, len(whole) - 500, len(whole) - 20, *last_page):
        with pytest.raises(InputError, match=r"truncated|cannot decode"):
            read(name.format(saved(whole[:end])))


def test_a_flac_of_unknown_length_reads_to_the_end(saved):
    flac = bytearray(encoded(RAMP, "FLAC", "PCM_16"))
    flac[22:26] = bytes(4)
    np.testing.assert_array_equal(read(saved(flac))[:, 0] * 32768, RAMP)


def test_other_chunks_are_passed_over_in_files_and_archives(saved):
    body = PLAIN[8:36] + b"LIST\3\0\0\0abc\0" + PLAIN[36:] + b"cue \4\0\0\0abcd"
    wave = b"RIFF" + struct.pack("<I", len(body)) + body
    np.testing.assert_array_equal(read(saved(wave))[:, 0], RAMP)
    empty = encode_wave(RAMP[:0], 8000)
    path = saved(b"a " + wave + b"empty " + empty + "é ".encode() + PLAIN + b"\n")
    found = read_all(f"ark:{path}")
    assert {key: len(audio) for key, audio in found.items()} == {"a": 2400, "empty": 0, "é": 2400}
    assert len(read(f"{path}:2")) == 2400
    assert len(read(f"{path}:{len(wave) + 8}")) == 0


def test_a_short_file_warns_but_a_short_archive_fails(saved):
    with pytest.warns(DataWarning, match="promises 4800 bytes of audio, but 4699"):
        assert len(read(saved(PLAIN[:-101]))) == 2349
    path = saved(b"a " + PLAIN + b"b " + PLAIN[:-100])
    with pytest.raises(InputError, match="key 'b': truncated"):
        read_all(f"ark:{path}")
    with pytest.raises(InputError, match="truncated"):
        read(f"{path}:{len(PLAIN) + 4}")
    with pytest.warns(DataWarning, match="reading stops"):
        assert list(read_all(f"ark,p:{path}")) == ["a"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"utt1 a.wav\n", "needs 'scp:'"),
        (PLAIN[:30], "truncated"),
        (PLAIN.replace(b"WAVE", b"AVI "), "not WAVE"),
        (PLAIN.replace(b"fmt ", b"junk"), "no format chunk"),
        (PLAIN[:22] + b"\0\0" + PLAIN[24:], "0 channels"),
        (PLAIN[:16] + b"\xf0\xff\xff\xff" + PLAIN[20:], "claims 4294967280 bytes"),
        (PLAIN[:12] + bytes(4000), "first 64 chunks"),
        (encoded(RAMP, "FLAC", "PCM_16")[:-20], "truncated|cannot decode"),
        (
            encoded(RAMP, "NIST", "PCM_16").replace(b"s3 pcm", b"s26 pcm,embedded-shorten-v2.00"),
            "sph2pipe",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_audio_names_the_cause(saved, data, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(data))


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([48, 120, 1 << 20])) + 1)
        size = rng.choice([0, 1, 0x7FFFF000, 0x7FFFFFF0, 0xFFFFFFF0, rng.getrandbits(32)])
        change = rng.randrange(5)
        if change == 0:
            data[at : at + 1] = rng.randbytes(1)
        elif change == 1:
            data[at & ~1 : (at & ~1) + 4] = struct.pack("<I", size)
        elif change == 2:
            del data[at : at + rng.choice([1, 4, 1 << 20])]
        elif change == 3:
            data[at:at] = rng.randbytes(rng.randint(1, 8))
        else:
            data[at : at + 2] = struct.pack("<H", rng.choice([0, 1, 2, 3, 8, 24, 0xFFFE]))
    return bytes(data)


def test_mutated_audio_is_measured_or_refused_in_little_memory(saved, tmp_path):
    rng, outcomes = random.Random(0), Counter()
    files = [PLAIN] * 8 + [encoded(RAMP, *each) for each in FORMATS]
    packed = [kaldiio_archive({kind: (RAMP, 8000)}, kind) for kind in ("flac", "wav")]
    files += [archive.partition(b" ")[2] for archive in packed] * 3
    archives = [b"a " + PLAIN + b"b " + files[10], b"".join(packed)]
    (tmp_path / "wav.scp").write_text(f"key {tmp_path / 'input'}\n")
    descriptors = len(os.listdir("/dev/fd"))
    tracemalloc.start()
    for case in range(int(os.environ.get("AUDIO_FUZZ_CASES", 1500))):
        path = saved(mutated(rng, rng.choice(files if case % 3 else archives)))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.simplefilter("ignore", DataWarning)
                for entry in wave_entries(f"scp:{tmp_path}/wav.scp" if case % 3 else f"ark:{path}"):
                    got = entry.apply(lambda k, a: measure_spans(a.pieces, a.rate, {k: Span()}))
                    assert abs(getattr(got[entry.key], "snr", 0)) <= 100
            outcomes["read"] += 1
        except InputError as error:
            assert str(tmp_path) in str(error)
            outcomes["refused"] += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(outcomes, f"peak {peak >> 20} MB")
    assert peak < 100 << 20
    assert len(os.listdir("/dev/fd")) <= descriptors
    assert min(outcomes["read"], outcomes["refused"]) > 100


def test_segments_read_as_people_save_them(saved):
    text = "\ufeffé\trec  0 1.5\r\n\r\n007 rec +1e0 -1 1"
    assert read_segments(str(saved(text.encode()))) == {
        "é": Segment("rec", 0, 1.5, None),
        "007": Segment("rec", 1, None, 1),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("utt rec start end", "line 1: .*header row"),
        ("u r 0 1\nv r 0,5 1", "line 2: .*decimal comma"),
        ("u r 0 1\nu r 1 2", "line 2: duplicate key"),
        ("u r 2 1", "start <= end"),
        ("u r -1 1", "start <= end"),
        ("u r 0 1e300", "start <= end"),
        ("u r 0 nan", "not finite"),
        ("u r 0 1 A", "channel"),
        ("u a.wav", "expected 'utterance recording"),
    ],
)
def test_bad_segments_name_the_line(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_segments(str(saved(text.encode())))
