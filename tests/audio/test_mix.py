"""Adding noise to arrays."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from kaldi_mplda.audio import NoiseMixer, SnrRange, active_level, add_noise, g712_filter, to_int16
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import num_threads

HISS = np.random.default_rng(0).normal(0, 0.1, 80000)
NOISES = {"a": (HISS, 8000), "b": (HISS[::-1], 16000), "short": (HISS[:5000], 8000)}


@pytest.mark.parametrize(("snr", "gain"), [(6, 0.316763), (15, 0.112392)])
def test_fants_own_mixtures_are_reproduced(shared, snr, gain):
    clean, noise, expected = (
        soundfile.read(shared / f"p56/{name}_8k.wav", dtype="int16")[0]
        for name in ("clean", "noise", f"crowd{snr:02}")
    )
    mixture = add_noise(clean, noise, 8000, snr, offset=1000)
    assert mixture.gain == pytest.approx(gain, rel=1e-3)
    assert np.abs(to_int16(mixture.samples) - expected).max() <= 1


@given(st.floats(-30, 40), st.sampled_from([8000, 16000]), st.integers(0, 79999))
def test_the_parts_of_the_mixture_have_the_snr_asked_for(talk, snr, rate, offset):
    clean = talk(seconds=2, rate=rate) / 32768
    mixture = add_noise(clean, HISS, rate, snr, offset)
    added = mixture.gain * np.resize(np.roll(HISS, -offset), len(clean))
    np.testing.assert_allclose(mixture.samples, mixture.scale * (clean + added), atol=1e-6)
    speech_level = active_level(g712_filter(clean, rate), 8000).active
    noise_level = active_level(g712_filter(added, rate), 8000).rms
    assert speech_level - noise_level == pytest.approx(snr, abs=1e-3)
    assert mixture.scale == pytest.approx(min(1, 1 / np.abs(clean + added).max()), rel=1e-5)


def test_an_offset_or_a_scale_does_not_change_the_snr(talk):
    clean, gain = talk() / 32768, add_noise(talk(), HISS, 8000, 6).gain
    assert add_noise(clean + 0.5, HISS, 8000, 6).gain == pytest.approx(gain, rel=0.01)
    assert add_noise(clean, HISS / 100 + 0.1, 8000, 6).gain == pytest.approx(100 * gain, rel=0.01)
    assert add_noise(clean * 56, HISS, 8000, 6).gain == pytest.approx(56 * gain, rel=0.02)


def test_silent_speech_gets_no_noise():
    mixture = add_noise(np.zeros(8000), HISS, 8000, 6)
    assert mixture.gain == 0
    assert not mixture.samples.any()


@pytest.mark.parametrize(
    ("noise", "snr", "offset", "cause"),
    [
        (np.zeros(9000), 6, 0, "silent"),
        (np.zeros(0), 6, 0, "0 samples"),
        (HISS, 6, 80000, "no sample 80000"),
        (HISS, np.nan, 0, "SNR is nan"),
        (np.stack([HISS, HISS]), 6, 0, "one channel"),
    ],
)
def test_bad_noise_is_refused(talk, noise, snr, offset, cause):
    with pytest.raises(InputError, match=cause):
        add_noise(talk(), noise, 8000, snr, offset)


def test_draws_depend_on_the_seed_and_the_key_alone(talk):
    utterances = {f"u{i}": talk(1) for i in range(12)}
    with num_threads(3):
        together = NoiseMixer(NOISES, [6, 15]).mix_all(utterances, 8000)
    backwards = NoiseMixer(dict(reversed(NOISES.items())), [6, 15])
    for key in reversed(utterances):
        alone = backwards.mix(key, utterances[key], 8000)
        np.testing.assert_array_equal(alone.samples, together[key].samples)
    reseeded = NoiseMixer(NOISES, [6, 15], seed=1).mix_all(utterances, 8000)
    assert [c.offset for c in reseeded.values()] != [c.offset for c in together.values()]


def test_draws_cover_the_noises_offsets_and_snrs(talk):
    utterances = dict.fromkeys(map(str, range(300)), talk(1))
    copies = NoiseMixer(NOISES, SnrRange(0, 20)).mix_all(utterances, 8000).values()
    assert np.histogram([copy.snr for copy in copies], 4, (0, 20))[0].min() > 50
    offsets = {name: [copy.offset for copy in copies if copy.noise == name] for name in NOISES}
    assert min(map(len, offsets.values())) > 70
    assert min(offsets["a"]) < 7200 and 64800 < max(offsets["a"]) <= 72000
    assert max(offsets["b"]) <= 32000  # counted at the speech's rate
    assert set(offsets["short"]) == {0}


@pytest.mark.parametrize(
    ("snr", "cause"), [([], "empty"), (SnrRange(20, 0), "backwards"), ([6, 600], "-100 to 100")]
)
def test_bad_snrs_are_refused(snr, cause):
    with pytest.raises(InputError, match=cause):
        NoiseMixer(NOISES, snr)
