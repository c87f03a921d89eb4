from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaldi_mplda import InputError, MixturePlda, Utterances
from kaldi_mplda.formats.rttm import turns
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.speakers import clustering
from tests.corpus import pairwise_f1, read_real

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
COSINE = MixturePlda.cosine()


def slow_linkage(scores, threshold=-np.inf, count=1):
    clusters = [[i] for i in range(len(scores))]
    while len(clusters) > count:
        mean, i, j = max(
            (scores[np.ix_(a, b)].mean(), i, j)
            for j, b in enumerate(clusters)
            for i, a in enumerate(clusters[:j])
        )
        if mean < threshold:
            break
        clusters[i] += clusters.pop(j)
    return [next(n for n, own in enumerate(clusters) if i in own) for i in range(len(scores))]


@given(
    st.integers(0, 999), st.integers(1, 14), st.floats(-0.5, 0.9), st.integers(1, 14), st.booleans()
)
def test_it_is_average_linkage(seed, size, threshold, count, recording):
    x = np.random.default_rng(seed).normal(size=(size, 3))
    scores = COSINE.score_matrix(x, x)
    assert COSINE.cluster(x, threshold=threshold, recording=recording).tolist() == slow_linkage(
        scores, threshold
    )
    assert COSINE.cluster(x, num_speakers=count).tolist() == slow_linkage(scores, count=count)


def people(n_speakers, n_each, seed=0, dimension=64):
    rng, speakers = np.random.default_rng(seed), np.repeat(np.arange(n_speakers), n_each)
    x = rng.normal(size=(n_speakers, dimension))[speakers]
    order = rng.permutation(len(x))
    return (x + 0.6 * rng.normal(size=x.shape))[order], speakers[order]


@pytest.mark.parametrize("n_speakers", [2, 5, 20, 200])
@pytest.mark.parametrize("offset", [0, 2])
def test_the_cosine_finds_the_number_of_speakers(n_speakers, offset):
    x, speakers = people(n_speakers, 8)
    assert pairwise_f1(COSINE.cluster(x + offset), speakers) > (0.8 if offset else 0.95)


@pytest.mark.parametrize("n_speakers", [1, 2, 5, 60])
def test_a_model_finds_it_too(n_speakers):
    simulator = Simulator(40, contrast=14)
    train, test = simulator.sample([8] * 300), simulator.sample([8] * n_speakers)
    model = MixturePlda().fit(train.vectors, train.speakers, train.snr)
    assert pairwise_f1(model.cluster(test.vectors, test.snr), test.speakers) > 0.9


@pytest.mark.parametrize("count", [None, 100, 300, 700])
def test_a_large_set_is_clustered_in_blocks(monkeypatch, count):
    monkeypatch.setattr(clustering, "MATRIX_ROWS", 600)
    monkeypatch.setattr(clustering, "_BLOCK_ROWS", 400)
    sizes, of = [], clustering.Tree.of
    monkeypatch.setattr(
        clustering.Tree, "of", lambda scores: sizes.append(len(scores)) or of(scores)
    )
    x, speakers = people(300, 8)
    found = COSINE.cluster(x, num_speakers=count)
    assert max(sizes) <= 600
    assert count is None or found.max() + 1 == count
    assert count in (100, 700) or pairwise_f1(found, speakers) > 0.95


@pytest.mark.parametrize("most_rows", [6000, 200])
@pytest.mark.parametrize("offset", [0, 9])
def test_strangers_are_not_merged(monkeypatch, most_rows, offset):
    monkeypatch.setattr(clustering, "MATRIX_ROWS", most_rows)
    assert COSINE.cluster(people(500, 1)[0] + offset).max() + 1 >= 490


@pytest.mark.parametrize("most_rows", [6000, 200])
@pytest.mark.parametrize(("least", "most", "expected"), [(5, 40, 30), (45, None, 45), (None, 9, 9)])
def test_bounds_on_the_count(monkeypatch, most_rows, least, most, expected):
    monkeypatch.setattr(clustering, "MATRIX_ROWS", most_rows)
    found = COSINE.cluster(people(30, 8)[0], min_speakers=least, max_speakers=most)
    assert found.max() + 1 == expected


@pytest.mark.parametrize("cosine", [True, False])
def test_real_vectors_of_any_traffic(shared, cosine):
    train, speakers = read_real(shared / "field/train", "campplus")
    model = COSINE if cosine else MixturePlda().fit(train, speakers)
    mean = train.vectors.mean(axis=0) if cosine else None
    test, speakers = read_real(shared / "field/test", "campplus")
    assert pairwise_f1(model.cluster(test, mean=mean), speakers) > 0.99
    assert pairwise_f1(model.cluster(replace(test, originals=None), mean=mean), speakers) > 0.8

    one_each = np.unique(speakers, return_index=True)[1]
    host = np.flatnonzero(speakers == speakers[0])
    assert model.cluster(test.take(one_each), mean=mean).max() + 1 >= 68
    with_host = np.union1d(one_each, host)
    assert pairwise_f1(model.cluster(test.take(with_host), mean=mean), speakers[with_host]) > 0.95

    test, speakers = read_real(shared / "real/commonvoice/a", "campplus")
    one_each = np.unique(speakers, return_index=True)[1]
    assert model.cluster(test.take(one_each), mean=mean).max() + 1 >= 0.95 * len(one_each)


def test_copies_stay_together():
    x = np.random.default_rng(0).normal(size=(30, 9))
    found = COSINE.cluster(Utterances.of(x, originals=np.arange(30) % 10), threshold=0.99)
    assert found.tolist() == list(range(10)) * 3


def test_a_threshold_and_a_count_do_not_go_together():
    with pytest.raises(InputError, match="not both"):
        COSINE.cluster(np.eye(3), threshold=0, num_speakers=2)


def as_in_make_rttm(windows):
    """What Kaldi's script makes of windows whose starts and ends both rise."""
    starts, ends, speakers = map(np.array, zip(*windows, strict=True))
    overlap, middles = ends[:-1] > starts[1:], (ends[:-1] + starts[1:]) / 2
    ends[:-1][overlap] = starts[1:][overlap] = middles[overlap]
    new = np.r_[True, (starts[1:] != ends[:-1]) | (speakers[1:] != speakers[:-1])]
    return list(zip(starts[new], ends[np.roll(new, -1)], speakers[new], strict=True))


WINDOWS = st.lists(
    st.tuples(st.integers(0, 20), st.integers(1, 8), st.sampled_from("ab")), min_size=1, max_size=12
)


@given(WINDOWS)
def test_overlapping_windows_are_cut_as_by_kaldi(drawn):
    windows, start, end = [], 0.0, 0.0
    for step, length, speaker in drawn:
        start += (1 + step) / 4
        end = max(start + length / 2, end + 0.25)
        windows.append((start, end, speaker))
    assert turns(windows[::-1]) == as_in_make_rttm(windows)


@given(WINDOWS)
def test_any_windows_give_each_moment_of_speech_to_one_of_its_speakers(drawn):
    windows = [(start, start + length, speaker) for start, length, speaker in drawn]
    found = turns(windows)
    for moment in np.arange(0.01, 29, 0.25):
        heard, given = ([who for a, b, who in some if a < moment < b] for some in (windows, found))
        assert len(given) == bool(heard)
        assert set(given) <= set(heard)


def test_a_window_inside_another_interrupts_it():
    assert turns([(0, 9, "a"), (2, 4, "b")]) == [(0, 2, "a"), (2, 4, "b"), (4, 9, "a")]
