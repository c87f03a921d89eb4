"""Audio for the tests of this folder."""

from functools import cache

import numpy as np
import pytest
import soundfile

from benchmarks import snr_accuracy
from benchmarks.audio import simulated_speech
from benchmarks.extraction import NETWORK
from kaldi_mplda.audio import to_int16
from tests.audio.toy import write_network
from tests.conftest import require


@pytest.fixture
def toy(tmp_path):
    """Write extractor.onnx, a toy network with WeSpeaker's names."""
    return write_network(tmp_path / "extractor.onnx")


@pytest.fixture(scope="session")
def campplus():
    """The path of a real speaker network."""
    require(NETWORK.exists(), "the real network is not built; tools/build_network.sh does that")
    return NETWORK


@pytest.fixture(scope="session")
def talk():
    """Make int16 simulated speech with pauses, in white noise."""

    @cache
    def make(seconds=4, rate=8000, seed=0, hiss=0.003):
        noise = np.random.default_rng(seed).normal(0, hiss, round(seconds * rate))
        return to_int16(simulated_speech(seconds, rate, seed) + noise)

    return make


@pytest.fixture(scope="session")
def voices(shared):
    """Real speech: twelve clips each of eight readers."""
    return snr_accuracy.speakers(shared / "audio/LibriSpeech/eval-small")[::3]


@pytest.fixture
def corpus(tmp_path, talk):
    """Write u0.wav to u3.wav with wav.scp, and n0.wav and n1.flac with noise.scp."""
    waves = {f"u{i}": talk(seed=i, hiss=0.001 * 2**i) for i in range(4)}
    for key, wave in waves.items():
        soundfile.write(tmp_path / f"{key}.wav", wave, 8000)
    (tmp_path / "wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in waves))
    rng = np.random.default_rng(9)
    soundfile.write(tmp_path / "n0.wav", rng.normal(0, 0.1, 80000), 8000)
    soundfile.write(tmp_path / "n1.flac", rng.normal(0, 0.1, 160000), 16000)
    (tmp_path / "noise.scp").write_text("n0 n0.wav\nn1 n1.flac\n")
    return waves
