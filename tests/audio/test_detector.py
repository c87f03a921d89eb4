"""The built-in speech detector, on readers and noises that it was not trained on."""

import numpy as np
import pytest
from scipy import signal

from benchmarks import snr_accuracy, snr_signals
from benchmarks.snr_accuracy import survey, utterance
from kaldi_mplda.audio import SnrMeter, active_level, add_noise, g712_filter, measure_snr, network
from kaldi_mplda.audio.g712 import frame_powers

RECORDED = ["birds", "boat", "coffee-shop", "storm", "train", "waves"]
SUDDEN = [snr_signals.sudden_noises(np.random.default_rng(seed)) for seed in range(4)]
STEADY = snr_signals.steady_noises(8000, np.random.default_rng(0))


@pytest.fixture(scope="module")
def turns(voices):
    return [utterance(clips, "turns") for clips in voices]


def errors(found):
    return np.abs(found[..., 0] - found[..., 1])


def median_errors(found):
    return errors(np.median(found, axis=0))


@pytest.mark.parametrize("rate", snr_accuracy.RATES)
@pytest.mark.parametrize("layout", ["turns", "sentences"])
def test_steady_noise_reads_as_with_a_perfect_vad(voices, rate, layout):
    cleans = [utterance(clips, layout) for clips in voices[: 8 if rate == 8000 else 3]]
    for noise in snr_signals.steady_noises(rate, np.random.default_rng(0)):
        found = errors(survey(cleans, [noise], rate))
        assert found.mean() < 0.2
        assert found.max() < 1.5


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_noises_read_as_with_a_perfect_vad(shared, turns, name):
    noise = snr_accuracy.load(shared / f"audio/noise/{name}.flac")
    assert median_errors(survey(turns, [noise])).max() < 2.5


@pytest.mark.parametrize("name", SUDDEN[0])
def test_events_in_the_pauses_count_as_noise(turns, name):
    assert median_errors(survey(turns, [draw[name] for draw in SUDDEN])).max() < 2.5


def test_babble_is_noise(voices, turns):
    noise = snr_signals.babble(voices[:6], np.random.default_rng(0))
    assert median_errors(survey(turns, [noise])).max() < 1.5


@pytest.mark.parametrize("layout", ["turns", "sentences"])
def test_the_silence_between_beeps_is_no_mute(voices, layout):
    time = np.arange(80000) / 8000
    beeps = 0.1 * np.sin(2 * np.pi * 1000 * time) * (time % 0.5 < 0.1)
    cleans = [utterance(clips, layout) for clips in voices]
    assert median_errors(survey(cleans, [beeps])).max() < 1.5


@pytest.mark.parametrize("voice", snr_accuracy.VOICES)
def test_other_voices_are_speech(voices, turns, voice):
    alter = snr_accuracy.VOICES[voice]
    altered = [alter(each) for each in turns]
    assert errors(survey(altered, STEADY)).mean() < 0.2
    assert median_errors(survey(altered, list(SUDDEN[0].values()))).max() < 2
    for clips in voices:
        assert measure_snr(alter(utterance(clips, "continuous")), 8000).snr > 25


def test_speech_without_pauses_never_has_its_words_taken_for_noise(voices):
    hiss = np.random.default_rng(0).normal(size=40000)
    for clip in (clip for clips in voices for clip in clips):
        level = active_level(g712_filter(clip, 8000), 8000).active
        noisy = clip + hiss[: len(clip)] * 10 ** ((level - 15) / 20)
        assert measure_snr(noisy, 8000).snr == pytest.approx(15.5, abs=4)
        assert measure_snr(clip, 8000).snr > 20


def test_with_no_voice_in_it_the_loud_part_is_the_signal():
    time = np.arange(64000) / 8000
    tone = 0.1 * np.sqrt(2) * np.sin(2 * np.pi * 1000 * time) * (time % 2 < 1)
    reading = measure_snr(tone + np.random.default_rng(0).normal(0, 0.001, len(time)), 8000)
    assert reading.snr == pytest.approx(40, abs=1.5)


def test_a_long_recording_in_pieces_reads_as_its_parts_do(turns):
    parts = [add_noise(turns[0], SUDDEN[0]["chirps"], 8000, 6, 9000 * i).samples for i in range(9)]
    whole, meter = np.concatenate(parts), SnrMeter(8000)
    for piece in np.array_split(whole, 77):
        meter.add(piece)
    found = meter.finish().snr
    assert found == pytest.approx(measure_snr(whole, 8000).snr, abs=0.01)
    assert found == pytest.approx(np.mean([measure_snr(x, 8000).snr for x in parts]), abs=0.5)


def test_the_network_follows_its_plain_formula(talk):
    band = g712_filter(talk(seconds=3), 8000)
    powers, weights = frame_powers(band).reshape(-1, 4), network.trained_weights()
    listener = network.Listener()
    listener.add(band, powers.ravel())

    window = signal.windows.cosine(320)
    spectra = np.abs(np.fft.rfft(band.reshape(-1, 320) * window))[:, 2:146] / np.sqrt(320)
    embedded = np.log(spectra / np.sqrt(0.02 * powers.sum(1))[:, None] + 0.1) @ weights["shapes"]
    levels, halves = network.level_features(powers)
    context = np.concatenate(halves @ embedded) @ weights["halves"] + weights["first_bias"]
    hidden = np.maximum(embedded + levels @ weights["levels"] + context, 0) @ weights["mix"]
    for layer, reach in enumerate(network.DILATIONS):
        summary = np.concatenate([*(halves @ hidden), hidden.max(0)]) @ weights["summary"]
        padded = np.pad(hidden, ((reach, reach), (0, 0)), "edge")
        taps = [padded[step : step + 2 * reach + 1 : reach].ravel() for step in range(len(hidden))]
        sums = taps @ weights["layers"][layer] + weights["biases"][layer] + summary * (layer == 3)
        hidden = hidden + np.maximum(sums, 0)
    expected = hidden @ weights["output"] + weights["output_bias"]
    np.testing.assert_allclose(listener.speech_odds(powers, np.arange(75)), expected, atol=1e-2)
