"""Files that libsndfile alone would read only in part."""

import io

import numpy as np
import pytest
import soundfile

from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.wave import open_recording

ID3V1 = b"TAG" + bytes(125)


def encoded(kind, subtype=None, rate=16000, channels=1, seconds=6):
    """A loud start makes the first frames of an MP3 larger than the rest."""
    time = np.arange(seconds * rate) / rate
    samples = 0.2 * np.sin(2 * np.pi * 440 * time)
    samples[: rate // 2] += np.random.default_rng(0).normal(0, 0.1, rate // 2)
    file = io.BytesIO()
    soundfile.write(file, samples[:, None].repeat(channels, 1), rate, subtype, format=kind)
    return file.getvalue()


def without_xing(mp3):
    return mp3[mp3.index(mp3[:2], mp3.index(b"LAME") + 36) :]


def id3v2(body):
    return b"ID3\3\0\0" + bytes(len(body) >> shift & 127 for shift in (21, 14, 7, 0)) + body


@pytest.fixture(params=["{}", "cat {} |"])
def read(request, tmp_path):
    def read(data):
        (tmp_path / "input").write_bytes(data)
        with open_recording(request.param.format(tmp_path / "input")) as recording:
            return recording.read()

    return read


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100])
@pytest.mark.parametrize("channels", [1, 2])
def test_an_mp3_with_no_length_frame_is_read_to_its_end(read, rate, channels):
    mp3 = encoded("MP3", rate=rate, channels=channels)
    whole, found = read(mp3), read(without_xing(mp3))
    # Only the length frame says that the encoder put 576 samples in front.
    np.testing.assert_allclose(found[576 : 576 + len(whole)], whole, atol=1e-5)
    assert len(found) < len(whole) + 3 * 1152


@pytest.mark.parametrize("first", [bytes, without_xing])
@pytest.mark.parametrize("second", [bytes, without_xing])
def test_joined_mp3_files_are_read_whole_whatever_their_tags_hold(read, first, second):
    mp3, tag = encoded("MP3"), id3v2(encoded("MP3", rate=44100, seconds=1))
    found = read(tag + first(mp3) + ID3V1 + tag + second(mp3) + ID3V1)
    assert 12 <= len(found) / 16000 < 12.3
    assert found[-8000:-4000].std() == pytest.approx(0.2 / np.sqrt(2), rel=0.05)


def test_bytes_after_an_mp3_are_not_frames(read):
    mp3 = encoded("MP3")
    assert len(read(mp3 + b"APETAGEX" + np.random.default_rng(0).bytes(300_000))) == 6 * 16000


KINDS = [("OGG", "VORBIS"), ("OGG", "OPUS"), ("FLAC", None), ("NIST", None)]


@pytest.mark.parametrize(("kind", "subtype"), KINDS)
def test_joined_files_give_the_samples_of_each(read, kind, subtype):
    parts = [encoded(kind, subtype, seconds=seconds) for seconds in (1, 35, 1)]
    np.testing.assert_array_equal(read(b"".join(parts)), np.concatenate([*map(read, parts)]))


@pytest.mark.parametrize(("kind", "subtype"), [*KINDS, ("MP3", None)])
@pytest.mark.parametrize("other", [{"rate": 8000}, {"channels": 2}])
def test_joined_files_that_differ_are_refused(read, kind, subtype, other):
    with pytest.raises(InputError, match="differ in sample rate or channels"):
        read(encoded(kind, subtype, seconds=1) + encoded(kind, subtype, seconds=1, **other))


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_joined_wav_files_are_refused(read, subtype):
    with pytest.raises(InputError, match="WAV files were joined"):
        read(2 * encoded("WAV", subtype, seconds=1))
