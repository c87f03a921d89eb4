"""The SNR measure on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaldi_mplda.audio import (
    Caveat,
    SnrMeter,
    Span,
    Unmeasurable,
    VadDecisions,
    active_level,
    g712_filter,
    measure_snr,
    measure_snrs,
    measure_spans,
)
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import num_threads


def test_the_reading_is_active_level_less_noise_level(talk):
    samples = talk(seconds=10)
    band = g712_filter(samples, 8000)
    in_pause = np.abs(np.arange(len(band)) / 8000 % 2 - 1.5) < 0.4
    expected = active_level(band, 8000).active - 10 * np.log10(np.mean(band[in_pause] ** 2))
    reading = measure_snr(samples, 8000)
    assert reading.snr == pytest.approx(expected, abs=0.1)
    assert reading.caveats == ()


@given(st.lists(st.integers(0, 90000), max_size=5), st.sampled_from([8000, 11025, 16000]))
def test_the_reading_does_not_depend_on_the_pieces(talk, cuts, rate):
    samples, meter = talk(seconds=9, rate=rate), SnrMeter(rate)
    for piece in np.split(samples, sorted(cuts)):
        meter.add(piece)
    assert meter.finish().snr == pytest.approx(measure_snr(samples, rate).snr, abs=1e-3)


def test_a_caller_may_reuse_its_buffer(talk):
    samples, meter, buffer = talk() / 32768, SnrMeter(8000), np.empty(8000, np.float32)
    for second in samples.reshape(-1, 8000):
        buffer[:] = second
        meter.add(buffer)
    assert meter.finish().snr == pytest.approx(measure_snr(samples, 8000).snr, abs=1e-3)


@given(st.floats(-25, 6))
def test_the_reading_does_not_depend_on_loudness(talk, gain):
    louder = talk() / 32768 * 10 ** (gain / 20)
    assert measure_snr(louder, 8000).snr == pytest.approx(measure_snr(talk(), 8000).snr, abs=0.2)


@given(st.lists(st.tuples(st.integers(1, 3000), st.sampled_from([0, 1e-30, 1e-4, 0.1, 1, 16]))))
def test_any_signal_gives_a_finite_reading_or_a_reason(runs):
    samples = np.concatenate([[], *(size * np.cos(np.arange(count)) for count, size in runs)])
    (reading,) = measure_snrs([samples], 8000)
    assert reading is None or -100 <= reading.snr <= 100


def test_digital_silence_in_the_pauses_is_capped(talk):
    reading = measure_snr(talk(hiss=0), 8000)
    assert (reading.snr, reading.caveats) == (100, (Caveat.CAPPED,))


def test_noise_alone_reads_near_zero():
    noise = np.random.default_rng(0).normal(0, 0.05, 32000)
    assert measure_snr(noise, 8000).snr == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("drift", [0, 0.2, 1], ids=lambda hertz: f"{hertz}Hz")
def test_an_offset_is_not_noise(talk, rate, drift):
    samples = talk(rate=rate, hiss=0.0005) / 32768
    offset = 0.05 * np.cos(2 * np.pi * drift * np.arange(len(samples)) / rate)
    expected = measure_snr(samples, rate).snr
    assert measure_snr(samples + offset, rate).snr == pytest.approx(expected, abs=0.5)


def test_floats_above_full_scale_read_as_any_others(talk):
    square = np.sign(talk()) * np.abs(talk() / 32768) ** 0.3
    loud, plain = (measure_snr(square * size, 8000) for size in (15, 1))
    assert loud.speech_level > 10
    assert (loud.snr, loud.caveats) == (pytest.approx(plain.snr, abs=0.2), ())


def test_clipping_and_a_lack_of_pauses_are_reported(talk):
    assert Caveat.CLIPPED in measure_snr(np.clip(talk() / 2000, -1, 1), 8000).caveats
    assert measure_snr(talk(seconds=1), 8000).caveats == (Caveat.NO_PAUSES,)


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (np.zeros(0), "lasts 0.000 s"),
        (np.full(1599, 0.1), "0.2 s are needed"),
        (np.zeros(8000), "no speech"),
        (np.full(8000, 0.3), "no speech"),
        (np.eye(1, 8000, 4000)[0], "no speech"),
        (1e-4 * np.sin(np.arange(8000)), "no speech"),
    ],
)
def test_unmeasurable_audio_says_why(samples, reason):
    with pytest.raises(Unmeasurable, match=reason):
        measure_snr(samples, 8000)


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (np.zeros((8000, 2)), 8000, "one channel"),
        (np.zeros((1, 8000)), 8000, "one channel"),
        (np.full(8000, np.nan), 8000, "not finite"),
        (np.full(8000, 3000.0), 8000, "divide them by 32768"),
        (np.zeros(8000, np.int32), 8000, "int16"),
        (np.zeros(8000), 8, "sample rate"),
        (np.zeros(8000), 8000.5, "sample rate"),
    ],
)
def test_bad_arrays_are_refused(samples, rate, cause):
    with pytest.raises(InputError, match=cause):
        measure_snr(samples, rate)


@pytest.mark.parametrize(("rate", "shift"), [(8000, 10), (16000, 10), (22050, 10), (8000, 20)])
@pytest.mark.parametrize("snip_edges", [True, False])
def test_given_decisions_line_up_under_either_convention(rate, shift, snip_edges):
    """Only the stretch that the decisions call a pause is quiet, so a slip would show."""
    samples = np.random.default_rng(0).normal(0, 0.1, 60 * rate)
    samples[58 * rate : 60 * rate - rate // 2] /= 100
    step, window = rate * shift // 1000, rate * 25 // 1000
    count = 1 + (len(samples) - window) // step if snip_edges else round(len(samples) / step)
    starts = np.arange(count) * step + (0 if snip_edges else step // 2 - window // 2)
    speech = (starts < 58.01 * rate) | (starts + window > 59.49 * rate)
    reading = measure_snr(samples, rate, VadDecisions(speech, frame_shift=shift))
    assert reading.snr == pytest.approx(40, abs=0.3)
    assert reading.caveats == ()


def test_decisions_with_no_pauses_give_way_to_our_vad(talk):
    reading = measure_snr(talk(), 8000, np.arange(398) > 2)
    assert reading.snr == measure_snr(talk(), 8000).snr
    assert reading.caveats == (Caveat.VAD_REPLACED,)


@pytest.mark.parametrize(
    ("vad", "cause"), [(np.ones(200), "200 frames.*398"), (np.full(398, 0.5), "0 and 1")]
)
def test_decisions_of_other_audio_are_refused(talk, vad, cause):
    with pytest.raises(InputError, match=cause):
        measure_snr(talk(), 8000, vad)


@given(
    st.lists(st.tuples(st.integers(0, 500), st.integers(150, 300)), min_size=1, max_size=4),
    st.lists(st.integers(0, 64000), max_size=4),
)
def test_spans_read_as_their_own_samples_do(talk, times, cuts):
    stereo = np.stack([talk(8), talk(8, seed=1, hiss=0.02)], axis=1)
    spans = {f"s{i}": Span(a / 100, (a + n) / 100, i % 2) for i, (a, n) in enumerate(times)}
    readings = measure_spans(np.split(stereo, sorted(cuts)), 8000, spans)
    assert list(readings) == list(spans)
    for i, (a, n) in enumerate(times):
        alone = measure_snr(stereo[80 * a : 80 * (a + n), i % 2], 8000)
        assert readings[f"s{i}"].snr == pytest.approx(alone.snr, abs=1e-3)


def test_spans_may_overshoot_by_half_a_second(talk):
    spans = {"open": Span(1), "near": Span(1, 4.4), "far": Span(1, 4.6), "after": Span(5)}
    readings = measure_spans([talk()], 8000, spans)
    assert readings["near"] == readings["open"] == measure_snr(talk()[8000:], 8000)
    assert all("ends before it, at 4.00 s" in str(readings[key]) for key in ("far", "after"))


@pytest.mark.parametrize("threads", [1, 3])
def test_many_utterances_keep_their_order_and_their_errors(talk, threads):
    waves = [talk(seed=seed, hiss=0.001 * (1 + seed)) for seed in range(5)]
    with num_threads(threads):
        found = measure_snrs([*waves, np.zeros(8000)], 8000)
        with pytest.raises(InputError, match="utterance 5: a sample is not finite"):
            measure_snrs([*waves, np.full(8000, np.inf), *waves], 8000)
    assert found == [*(measure_snr(wave, 8000) for wave in waves), None]
