"""Diarization of simulated recordings, and each fast path beside a slow formula."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kaldi_mplda import DataWarning, InputError, MixturePlda, Utterances
from kaldi_mplda.formats.rttm import turns
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.speakers import diarization, linking, recordings, windows
from kaldi_mplda.speakers.windows import Windows, assumed_times
from tests.corpus import pairwise_f1

COSINE = MixturePlda.cosine()
VOICES = np.random.default_rng(1).normal(size=(40, 128))


def talk(script, shift=0.25, length=1.5, seed=0, voices=VOICES):
    """Vectors, times and speakers of sliding windows over turns of (speaker, seconds).

    Windows that overlap share that much of their noise, which is as strong as the voice.
    """
    who = np.repeat(*np.transpose([(speaker, round(4 * seconds)) for speaker, seconds in script]))
    width, step = round(4 * length), round(4 * shift)
    noise = np.random.default_rng(seed).normal(size=(len(who), voices.shape[1]))
    pieces, starts = voices[who] + width**0.5 * noise, np.arange(0, len(who) - width + 1, step)
    vectors = np.array([pieces[start : start + width].mean(axis=0) for start in starts])
    return vectors, np.column_stack([starts, starts + width]) / 4, who[starts + width // 2]


def found(vectors, times, model=COSINE, **options):
    return np.array(model.diarize(vectors, times, **options).speakers, int) - 1


MEETING = [(0, 12), (1, 7), (2, 9), (0, 5), (3, 8), (1, 10), (2, 4)] * 2


@pytest.mark.parametrize(("shift", "length"), [(0.25, 1.5), (0.75, 1.5), (1, 1), (0.25, 3)])
@pytest.mark.parametrize(
    "script",
    [[(0, 10)], [(0, 300)], [(0, 6), (1, 6), (0, 6)], MEETING, [(0, 60), (1, 5), (0, 60)]],
    ids=["short monologue", "long monologue", "short call", "meeting", "one remark"],
)
def test_one_default_serves_every_shift_and_length(script, shift, length):
    vectors, times, speakers = talk(script, shift, length)
    labels = found(vectors, times)
    assert labels.max() == speakers.max()
    assert pairwise_f1(labels, speakers) > 0.85


def test_turns_of_one_window_each_are_not_taken_for_one_voice():
    vectors, times, speakers = talk([(0, 3), (1, 3), (2, 3)] * 10, 3, 3)
    assert found(vectors, times).tolist() == speakers.tolist()


@pytest.mark.parametrize("script", [[(0, 100)], MEETING], ids=["monologue", "meeting"])
def test_vectors_with_a_large_part_in_common(script):
    vectors, times, speakers = talk(script, 0.75)
    labels = found(vectors + 3, times)
    assert labels.max() == speakers.max()
    assert pairwise_f1(labels, speakers) > 0.85


def test_thirty_speakers_come_out_as_thirty():
    vectors, times, speakers = talk([(speaker, 15) for speaker in range(30)], 3, 3)
    assert found(vectors, times).tolist() == speakers.tolist()


@pytest.mark.parametrize("count", [None, 4])
def test_a_long_recording_is_put_together_from_blocks(monkeypatch, count):
    for module in (diarization, windows):
        monkeypatch.setattr(module, "BLOCK_WINDOWS", 100)
    vectors, times, speakers = talk(MEETING * 2)
    labels = found(vectors, times, num_speakers=count)
    assert labels.max() == 3
    assert pairwise_f1(labels, speakers) > 0.93


@pytest.mark.parametrize(("shift", "span"), [(0.25, 6), (0.75, 2), (1.5, 1)])
def test_without_times_the_overlap_shows_in_the_vectors(shift, span):
    vectors, _, speakers = talk(MEETING, shift)
    times = assumed_times(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    assert times[0].tolist() == [0, span]
    labels = COSINE.cluster(vectors, recording=True)
    assert labels.max() == 3
    assert pairwise_f1(labels, speakers) > 0.85


def test_the_order_of_the_rows_and_the_scale_of_the_vectors_do_not_matter():
    vectors, times, _ = talk(MEETING, 0.75)
    order = np.random.default_rng(0).permutation(len(times))
    assert (found(1e-3 * vectors[order], times[order] + 100) == found(vectors, times)[order]).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_stray_voice_loses_its_label_before_two_similar_parties_share_one(seed):
    voices = np.vstack([VOICES[0], 0.8 * VOICES[1] + 0.6 * VOICES[2:4]])
    vectors, times, speakers = talk([(0, 3), (1, 60), (2, 60)], 3, 3, seed, voices)
    assert pairwise_f1(found(vectors, times, num_speakers=2)[1:], speakers[1:]) > 0.95


@pytest.mark.parametrize(
    ("least", "most", "expected"), [(2, 6, 4), (6, None, 6), (None, 2, 2), (3, 3, 3), (4, 99, 4)]
)
@pytest.mark.parametrize("threshold", [None, 0.25])
def test_bounds_on_the_count(least, most, expected, threshold):
    vectors, times, _ = talk([(speaker, 30) for speaker in range(4)], 3, 3)
    labels = found(vectors, times, min_speakers=least, max_speakers=most, threshold=threshold)
    assert labels.max() + 1 == expected


ANY_WINDOWS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 6)), min_size=1, max_size=14)


@pytest.mark.filterwarnings("ignore:there are fewer vectors")
@given(ANY_WINDOWS, st.none() | st.integers(1, 15), st.integers(0, 99), st.booleans())
def test_any_windows_get_the_count_that_was_asked_for(drawn, count, seed, identical):
    times = np.cumsum(drawn, axis=1) / 2
    vectors = np.random.default_rng(seed).normal(size=(len(times), 5))
    vectors[:] = vectors[0] if identical else vectors
    labels = found(vectors, times, num_speakers=count)
    assert set(labels) == set(range(min(count, len(times)) if count else labels.max() + 1))


@given(ANY_WINDOWS, st.integers(0, 99))
def test_windows_that_share_audio_are_never_compared(drawn, seed):
    rng, times = np.random.default_rng(seed), np.cumsum(sorted(drawn), axis=1) + np.array([0, 1.0])
    speakers = np.unique(rng.integers(3, size=len(times)), return_inverse=True)[1]
    some = Windows.of(rng.normal(size=(len(times), 4)), rng.uniform(1, 2, len(times)), times)
    apart = (times[:, None, 0] >= times[:, 1]) | (times[:, None, 1] <= times[:, 0])
    products = some.points @ some.points.T
    members = np.eye(speakers.max() + 1)[speakers] * some.weights[:, None]
    ((_, totals, weights),) = some.similarities(speakers)
    assert_allclose(totals, (products * apart) @ members, atol=1e-9)
    assert_allclose(weights, apart @ members, atol=1e-9)
    later = np.triu(apart) & (speakers[:, None] == speakers)
    neighbours = [products[row, own.argmax()] for row, own in enumerate(later) if own.any()]
    assert_allclose(np.sort(some.neighbour_similarities(speakers)), np.sort(neighbours))


@pytest.mark.parametrize("shift", [0.25, 0.5, 1.5])
def test_overlapping_windows_count_once(shift):
    vectors, times, _ = talk([(0, 150)], shift)
    weights = Windows.of(vectors, np.ones(len(times)), times).weights
    assert weights.sum() == pytest.approx(100, abs=0.5)


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 3), st.floats(0, 2))
def test_the_best_path_is_the_best_of_all(seed, length, n_states, cost):
    gains = np.random.default_rng(seed).normal(size=(length, n_states))

    def worth(path):
        return gains[np.arange(length), path].sum() - cost * np.count_nonzero(np.diff(path))

    best = max(map(worth, product(range(n_states), repeat=length)))
    assert worth(diarization.best_path(gains, cost)) == pytest.approx(best)


def test_a_mixture_trusts_a_noisy_window_less():
    simulator = Simulator(40, contrast=8)
    train, test = simulator.sample([10] * 300), simulator.sample([90])
    model = MixturePlda(3, shrink="none").fit(train.vectors, train.speakers, train.snr)
    directions, precisions = windows.voices(model._scorer(), Utterances.of(test.vectors, test.snr))
    weights = Windows.of(directions, precisions, np.arange(90.0)[:, None] + [0, 1]).weights
    assert weights[test.snr < 8].max() < 0.8 * weights[test.snr > 28].min()


def test_a_vector_of_zeros_is_left_out_with_a_warning():
    vectors, times, _ = talk(MEETING, 1.5)
    expected = COSINE.diarize(vectors[1:], times[1:])
    vectors[0] = 0
    with pytest.warns(DataWarning, match="all zeros, first in row 0"):
        result = COSINE.diarize(vectors, times)
    assert result.speakers == [None, *expected.speakers]
    assert result.rttm() == expected.rttm()


def test_channels_share_no_audio():
    (left, times, _), (right, _, _) = talk([(0, 20)]), talk([(1, 20)], seed=1)
    channels = np.repeat([0, 1], len(times))
    result = COSINE.diarize(np.vstack([left, right]), np.tile(times, (2, 1)), channels=channels)
    assert result.turns() == {("recording", 0): [(0, 20, "1")], ("recording", 1): [(0, 20, "2")]}


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20), st.sampled_from("abc")), min_size=1),
    st.sampled_from([0.1, 0.0003]),
)
def test_no_turn_is_written_with_zero_length(drawn, unit):
    cut = turns([(start * unit, (start + length) * unit, who) for start, length, who in drawn])
    assert all(f"{end - start:.3f}" != "0.000" for start, end, _ in cut)


def calls(*pairs, voices=VOICES):
    """Vectors, times, recordings and speakers of one call for each pair of speakers."""
    parts = [talk([(a, 15), (b, 15)], 1.5, seed=n, voices=voices) for n, (a, b) in enumerate(pairs)]
    vectors, times, speakers = map(np.concatenate, zip(*parts, strict=True))
    return vectors, times, np.arange(len(times)) // 20, speakers


def labels_by_turn(pairs, voices=VOICES, **options):
    vectors, times, names, _ = calls(*pairs, voices=voices)
    return COSINE.diarize(vectors, times, recordings=names, **options).speakers[::10]


def test_enrolled_people_take_their_names_and_strangers_take_numbers_that_are_no_name():
    enrolled = {"enroll": VOICES[[0, 2, 2, 9]], "enroll_speakers": ["host", "1", "1", "absent"]}
    labels = labels_by_turn([(0, 1), (3, 2), (4, 5)], **enrolled)
    assert labels == ["host", "2", "2", "1", "2", "3"]
    assert "host" not in labels_by_turn([(0, 1)], match_threshold=0.999, **enrolled)


def test_two_speakers_of_a_recording_never_take_one_name():
    enrolled = {"enroll": 1.2 * VOICES[0] + VOICES[1], "enroll_speakers": ["both"]}
    assert labels_by_turn([(0, 1)], match_threshold=0.3, **enrolled) == ["both", "1"]


@pytest.mark.parametrize("offset", [0, 1.2])
def test_linking_gives_a_person_one_label(offset):
    """With the offset, strangers have a cosine of 0.6, which a fixed threshold would link."""
    pairs, voices = [(0, 1), (2, 0), (1, 2), (3, 4)], VOICES + offset
    assert labels_by_turn(pairs, voices, link=True) == list("12312345")
    enrolled = {"enroll": voices[[2]], "enroll_speakers": ["x"]}
    assert labels_by_turn(pairs, voices, link=True, **enrolled) == list("12x12x34")


def test_linking_never_joins_two_speakers_of_a_recording():
    labels = labels_by_turn([(0, 1), (2, 3), (4, 5)], link=True, match_threshold=-1)
    assert all(one != other for one, other in zip(labels[::2], labels[1::2], strict=True))


VECTORS, TIMES, _ = talk([(0, 6), (1, 6)], 1.5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"times": TIMES[1:]}, "a start and an end for 8 vectors"),
        ({"times": TIMES[:, ::-1]}, "row 0"),
        ({"times": TIMES * np.nan}, "row 0"),
        ({"times": "soon"}, "array of numbers"),
        ({"times": None}, "turns need"),
        ({"vectors": 0 * VECTORS}, "every vector is all zeros"),
        ({"recordings": ["a", "b"]}, "recordings has shape"),
        ({"recordings": "my call"}, "one word, unlike 'my call'"),
        ({"channels": -1}, "channels must be"),
        ({"num_speakers": {"other": 2}}, "no number for 'recording'"),
        ({"num_speakers": 2, "max_speakers": 3}, "not both"),
        ({"min_speakers": 3, "max_speakers": 2}, "above the greatest"),
        ({"min_speakers": 1.5}, "whole number"),
        ({"enroll": VOICES}, "give enroll_speakers"),
        ({"enroll": VOICES[0, :9], "enroll_speakers": ["a"]}, "dimension 128.* 9"),
        ({"enroll_speakers": ["a"]}, "without enroll"),
        ({"link": True, "match_threshold": 5}, "from -1 to 1"),
    ],
)
def test_causes_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        COSINE.diarize(**{"vectors": VECTORS, "times": TIMES} | options).rttm()


def test_enrolled_vectors_of_another_extractor_are_refused():
    ours, theirs = Utterances(VECTORS, extractor="one"), Utterances(VOICES[:1], extractor="other")
    with pytest.raises(InputError, match="cannot be compared"):
        COSINE.diarize(ours, TIMES, enroll=theirs, enroll_speakers=["a"])


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (recordings, "MAX_WINDOWS"),
        (windows, "MAX_OVERLAPS"),
        (diarization, "MAX_RECORDING_SPEAKERS"),
        (linking, "MAX_CLUSTERED_SEGMENTS"),
    ],
)
def test_sizes_past_a_limit_are_refused(monkeypatch, module, limit):
    monkeypatch.setattr(diarization, "BLOCK_WINDOWS", 4)
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match=r"limit|at most"):
        COSINE.diarize(VECTORS, TIMES, link=True)
