"""One short sound away from the speech is not its noise, and sounds that repeat are."""

import numpy as np
import pytest

from kaldi_mplda.audio import measure_snr

TIME = np.arange(4000) / 8000
EVENTS = {
    "beep": np.sin(2 * np.pi * 1000 * TIME),
    "key tone": (np.sin(2 * np.pi * 770 * TIME) + np.sin(2 * np.pi * 1336 * TIME))[:1280] / 2,
    "click": np.random.default_rng(0).normal(0, 0.5, 80),
    "knock": np.random.default_rng(0).normal(0, 0.5, 4000) * np.exp(-TIME / 0.04),
}
GAP = np.zeros(6400)
PLACES = {
    "before": lambda event, speech: [event, speech],
    "after": lambda event, speech: [speech, GAP, event],
    "between": lambda event, speech: [speech, GAP, event, GAP, speech],
}


def snr(parts, hiss):
    samples = np.concatenate(parts)
    return measure_snr(samples + np.random.default_rng(1).normal(0, hiss, len(samples)), 8000).snr


@pytest.mark.parametrize("name", EVENTS)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("hiss", [0.0003, 0.003])
def test_one_event_leaves_the_reading_as_it_was(voices, name, place, hiss):
    changes = [
        snr(PLACES[place](0.3 * EVENTS[name], clips[0]), hiss)
        - snr(PLACES[place](0 * EVENTS[name], clips[0]), hiss)
        for clips in voices
    ]
    assert np.median(np.abs(changes)) < 2


@pytest.mark.parametrize("gap", [0, 4000])
def test_clean_speech_stays_clean_after_a_beep(voices, gap):
    for clips in voices:
        assert snr([0.1 * EVENTS["beep"], np.zeros(gap), clips[1]], 0) > 20


@pytest.mark.parametrize("name", ["beep", "knock"])
def test_the_same_event_counts_if_it_comes_again(voices, name):
    event = 0.3 * EVENTS[name]
    drops = [
        snr([event, clips[0], GAP, 0 * event], 0.0003) - snr([event, clips[0], GAP, event], 0.0003)
        for clips in voices
    ]
    assert np.median(drops) > 15


def test_a_beep_counts_if_its_repeats_fall_on_the_speech(voices):
    beep = 0.1 * EVENTS["beep"][:1600]
    beeps = np.tile(np.pad(beep, (6400, 0)), 5)
    readings = [snr([beep, clips[0] + beeps[: len(clips[0])]], 0.0003) for clips in voices]
    assert np.median(readings) < 15


def test_given_decisions_pass_over_a_lone_event_too(talk):
    speech = talk(seconds=8) / 32768
    found = []
    for event in (0 * TIME, 0.3 * EVENTS["beep"]):
        samples = np.r_[event + speech[9600:13600], speech]
        vad = (np.arange(850) / 100 - 0.5) % 2 < 1.05
        found.append(measure_snr(samples, 8000, vad).snr)
    assert found[1] == pytest.approx(found[0], abs=1)
