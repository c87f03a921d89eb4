"""Silence of every make: as padding or a mute, as the pauses of clean speech, and in a noise."""

import io

import numpy as np
import pytest
import soundfile
from scipy import ndimage

from benchmarks import snr_accuracy
from kaldi_mplda.audio import NoiseMixer, add_noise, measure_snr
from kaldi_mplda.errors import InputError

HISS = np.random.default_rng(0).normal(0, 0.1, 80000)


def coded(samples, subtype):
    file = io.BytesIO()
    soundfile.write(file, samples, 8000, subtype, format="WAV")
    file.seek(0)
    return soundfile.read(file)[0][: len(samples)]


def steps(values, length):
    return np.random.default_rng(1).choice(values, length) / 32768


SILENCES = {
    "zeros": np.zeros,
    "constant": lambda length: np.full(length, 0.01),
    "dither": lambda length: steps([-1, 0, 0, 1], length),
    "A-law": lambda length: coded(np.zeros(length), "ALAW"),
    "A-law, dithered": lambda length: steps([-8, 8], length),
    "mu-law, dithered": lambda length: steps([-8, 0, 0, 8], length),
    "GSM": lambda length: coded(np.zeros(length), "GSM610"),
}
each_silence = pytest.mark.parametrize("silence", SILENCES.values(), ids=SILENCES)


def interrupted(samples, silence, places, share):
    length = int(share * len(samples) / len(places))
    at = np.repeat([int(place * len(samples)) for place in places], length)
    return np.insert(samples, at, silence(len(at)))


@each_silence
@pytest.mark.parametrize("places", [[0], [0.3], [1], [0, 0.2, 0.45, 0.7, 1]], ids=str)
@pytest.mark.parametrize("share", [0.15, 2])
def test_padding_and_mutes_do_not_set_the_noise_level(talk, silence, places, share):
    noisy = talk(seconds=8, hiss=0.02) / 32768
    reading = measure_snr(interrupted(noisy, silence, places, share), 8000)
    assert reading.snr == pytest.approx(measure_snr(noisy, 8000).snr, abs=1)


@pytest.mark.parametrize("subtype", ["ALAW", "ULAW", "GSM610"])
@pytest.mark.parametrize("layout", snr_accuracy.LAYOUTS)
def test_a_muted_call_in_the_rain(shared, voices, subtype, layout):
    rain = snr_accuracy.load(shared / "audio/noise/rain.flac")
    for clips in voices:
        noisy = add_noise(snr_accuracy.utterance(clips, layout), rain, 8000, 6).samples
        muted = interrupted(noisy, np.zeros, [0.3, 0.6, 1], 0.3)
        readings = [measure_snr(coded(each, subtype), 8000).snr for each in (noisy, muted)]
        assert readings[1] == pytest.approx(readings[0], abs=1)


@each_silence
def test_a_mute_is_no_pause_for_a_given_vad_either(talk, silence):
    noisy = talk(hiss=0.02) / 32768
    padded, expected = np.append(noisy, silence(32000)), measure_snr(noisy, 8000).snr
    time = np.arange(798) / 100
    for speech in (time < 4, (time < 4) & (time % 2 < 1)):
        assert measure_snr(padded, 8000, speech).snr == pytest.approx(expected, abs=1)


@each_silence
def test_silent_pauses_read_as_clean(talk, silence):
    clean = talk(hiss=0) / 32768
    assert measure_snr(clean + silence(len(clean)), 8000).snr > 40


@pytest.mark.parametrize("depth", [20, 30])
@pytest.mark.parametrize("hold", [1, 11])
def test_gated_speech_reads_as_clean(voices, depth, hold):
    for clips in voices:
        clean = snr_accuracy.utterance(clips, "continuous")
        powers = snr_accuracy.frame_powers(clean, 8000)
        loud = snr_accuracy.levels(powers, 3) > 10 * np.log10(powers.mean()) - depth
        gate = ndimage.maximum_filter1d(loud, hold, origin=hold // 2).repeat(80)
        assert measure_snr(clean[: len(gate)] * gate, 8000).snr > 28


@each_silence
@pytest.mark.parametrize("noise_rate", [8000, 16000])
def test_noise_is_drawn_from_where_it_sounds(talk, silence, noise_rate):
    clip = np.concatenate([silence(90000), HISS[:4000], silence(90000)])
    noises = {"a": (clip, noise_rate), "b": (silence(90000), noise_rate), "c": ([], noise_rate)}
    full = add_noise(talk(1), HISS, 8000, 6).gain
    for key in range(20):
        copy = NoiseMixer(noises, 6).mix(str(key), talk(1), 8000)
        assert copy.noise == "a"
        assert full < copy.gain < 5 * full


@each_silence
def test_silence_is_never_added_as_noise(talk, silence):
    with pytest.raises(InputError, match="silent"):
        add_noise(talk(1), silence(9000), 8000, 6)
    with pytest.raises(InputError, match="empty or silent from sample 9000: 'n'"):
        clip = np.concatenate([HISS[:4000], silence(90000)])
        NoiseMixer({"n": (clip, 8000)}, 6, offset=9000).mix("u", talk(1), 8000)


def test_a_clip_of_two_kinds_of_silence_gives_way_to_another(talk):
    idle = np.concatenate([SILENCES["dither"](40000), steps(range(-9, 10), 300)])
    mixer = NoiseMixer({"a": (idle, 8000), "b": (HISS, 8000)}, 6, offset=0)
    assert {mixer.mix(str(key), talk(1), 8000).noise for key in range(9)} == {"b"}


def test_a_faint_noise_is_still_a_noise(talk):
    faint = NoiseMixer({"n": (HISS / 2000, 8000)}, 6, offset=0).mix("u", talk(1), 8000)
    np.testing.assert_allclose(faint.samples, add_noise(talk(1), HISS, 8000, 6).samples, atol=1e-5)
