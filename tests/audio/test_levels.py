"""The filters and the voltmeter, against SciPy, a plain loop and the ITU's own readings."""

import csv

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

from kaldi_mplda.audio import active_level, g712_filter, to_int16
from kaldi_mplda.audio.p56 import _crossing
from kaldi_mplda.audio.resample import Resampler, resample


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def test_voltmeter_matches_the_itu_tool(shared):
    expected = rows(shared / "p56/expected.tsv")
    assert len(expected) >= 12
    for row in expected:
        samples, rate = soundfile.read(shared / "p56" / row["file"], dtype="int16")
        for prefix, audio in (("", samples), ("g712_", g712_filter(samples, rate))):
            if row[prefix + "rms_dbov"] != "NA":
                level = active_level(audio, rate)
                assert level.active == pytest.approx(float(row[prefix + "active_dbov"]), abs=0.001)
                assert level.rms == pytest.approx(float(row[prefix + "rms_dbov"]), abs=0.001)
                assert level.activity == pytest.approx(float(row[prefix + "activity"]), abs=2e-4)


def test_g712_matches_fants_gains(shared):
    gains = np.abs(np.fft.rfft(g712_filter(np.eye(1, 8000)[0], 8000).astype(float)))
    for row in rows(shared / "p56/g712_gain.tsv"):
        gain = 20 * np.log10(gains[int(row["freq_hz"])])
        assert gain == pytest.approx(float(row["gain_db"]), abs=0.007)


@pytest.mark.parametrize("length", [1, 159, 160, 1001, 64000, 150001])
def test_g712_is_scipys_elliptic_filter(length):
    samples = np.random.default_rng(length).normal(0.05, 0.2, length)
    design = signal.ellip(2, 0.493143, 14.93856, [300, 3400], "bandpass", fs=8000, output="sos")
    expected = signal.sosfilt(design, samples) * 10 ** (-0.006857 / 20)
    np.testing.assert_allclose(g712_filter(samples, 8000), expected, atol=3e-6)


@pytest.mark.parametrize("rate", [1000, 6000, 11025, 16000, 22050, 44100, 48000, 192000])
def test_resampling_is_scipys(rate):
    samples = np.random.default_rng(rate).normal(0, 0.2, 70001).astype(np.float32)
    for old, new in ((rate, 8000), (8000, rate)):
        expected = signal.resample_poly(samples.astype(float), new, old)
        np.testing.assert_allclose(resample(samples, old, new), expected, atol=2e-6)


@given(st.lists(st.integers(0, 700), max_size=6), st.sampled_from([6000, 16000, 44100, 44101]))
def test_resampling_does_not_depend_on_the_pieces(sizes, rate):
    samples = np.random.default_rng(0).normal(0, 0.2, sum(sizes)).astype(np.float32)
    convert = Resampler(rate, 8000)
    pieces = [convert(piece) for piece in np.split(samples, np.cumsum(sizes, dtype=int))]
    joined = np.concatenate([*pieces, convert(samples[:0], last=True)])
    np.testing.assert_allclose(joined, resample(samples, rate, 8000), atol=1e-6)


def plain_active_level(samples, rate):
    """P.56 as the standard words it, a sample at a time and in double precision."""
    decay, envelope = np.exp(-1 / (0.03 * rate)), np.abs(samples)
    for _ in range(2):
        envelope = signal.lfilter([1 - decay], [1, -decay], envelope)
    hangover = round(0.2 * rate)
    held = ndimage.maximum_filter1d(envelope, hangover + 1, origin=hangover // 2, mode="constant")
    thresholds = 2.0 ** np.arange(-15, 0)
    counts = np.array([np.sum(held >= threshold) for threshold in thresholds])
    levels = 10 * np.log10(np.sum(samples**2) / counts[counts > 0])
    excess = levels - 20 * np.log10(thresholds[counts > 0]) - 15.9
    j = np.argmax(excess <= 0)
    return np.interp(_crossing(excess[j - 1], excess[j]), [0, 1], levels[[j - 1, j]])


@given(st.integers(0, 1000), st.sampled_from([8000, 16000, 48000]), st.floats(-40, 0))
def test_voltmeter_follows_the_plain_formula_across_pieces(seed, rate, gain):
    rng = np.random.default_rng(seed)
    loudness = np.repeat(rng.choice([0, 0.003, 0.03, 0.2], 50), 3001) * 10 ** (gain / 20)
    samples = loudness * rng.normal(size=len(loudness))
    expected = plain_active_level(samples, rate)
    assert active_level(samples, rate).active == pytest.approx(expected, abs=0.001)


def test_a_full_scale_sine_reads_minus_three():
    level = active_level(np.sin(np.arange(160000)), 8000)
    assert level.rms == pytest.approx(-3.0103, abs=1e-3)
    assert level.active == pytest.approx(-3.0, abs=0.02)


def test_rounding_takes_halves_away_from_zero_and_never_wraps():
    values = np.array([0.5, -0.5, 1.5, 2.5, -2.5, 0.49, 32768, -32768], np.float32) / 32768
    assert to_int16(values).tolist() == [1, -1, 2, 3, -3, 0, 32767, -32768]
