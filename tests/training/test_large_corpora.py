"""What training does to stay quick and small on large corpora and wide vectors."""

import gc
import logging
import weakref

import numpy as np
import pytest
from kaldi_mplda.training.training_set import TrainingSet
from numpy.testing import assert_array_equal

from kaldi_mplda import InputError, MixturePlda, Utterances, arrays
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.settings import PLAIN, TrainingSettings
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.training import held_out
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import fit_backend

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")


def training_set(sample):
    corpus = Corpus(Utterances.of(sample.vectors, sample.snr), sample.speakers)
    return TrainingSet(corpus, Gate.flat(np.ones(1)), np.ones((len(sample.snr), 1)))


@pytest.fixture(scope="module")
def ample():
    simulator = Simulator(24, seed=1, contrast=6)
    return simulator.sample([4] * 3000), simulator.sample([4] * 300)


def test_an_ample_corpus_calibrates_on_speakers_whom_it_is_not_trained_on(ample, monkeypatch):
    train, test = ample
    rest, spared = held_out.spare_speakers(training_set(train).corpus)
    seen = {row.tobytes() for row in rest.utterances.vectors}
    assert (rest.n_speakers, spared.corpus.n_speakers) == (2850, 150)
    assert seen.isdisjoint(row.tobytes() for row in spared.corpus.utterances.vectors)

    model = MixturePlda().fit(train.vectors, train.speakers, train.snr)
    scores = model.score_matrix(test.vectors, test.vectors, test.snr, test.snr)
    upper = np.triu_indices(len(scores), 1)
    metrics = compute_metrics(scores[upper], (test.speakers[:, None] == test.speakers)[upper])
    assert metrics.cllr - metrics.min_cllr < 0.06

    monkeypatch.setattr(arrays, "_MOST_BYTES_READ", 200_000)  # the rest is no longer copied
    viewed = MixturePlda().fit(train.vectors, train.speakers, train.snr)
    assert viewed.backend.digest() == model.backend.digest()


def test_a_sample_of_the_speakers_is_searched_in_a_like_share_of_the_coordinates(
    ample, monkeypatch, caplog
):
    train = ample[0]
    monkeypatch.setattr(held_out, "_NARROWEST", 4)
    folds = held_out.make_folds(training_set(train), narrow=True)
    narrow = folds[0].held.corpus.utterances.vectors
    whole = held_out.make_folds(training_set(train))[0].held.corpus.utterances.vectors
    columns = {column.tobytes() for column in np.sort(whole, axis=0).T}
    assert narrow.shape == (len(whole), 12)
    assert all(column.tobytes() in columns for column in np.sort(narrow, axis=0).T)

    with caplog.at_level(logging.INFO, "kaldi_mplda"):
        model = MixturePlda().fit(train.vectors, train.speakers, train.snr)
    assert "Held-out error" in caplog.text
    assert model.backend.mixture.means.shape[1] == 24


def test_a_row_view_is_indexed_as_its_copy_would_be():
    rng = np.random.default_rng(0)
    values, rows = rng.normal(size=(30, 3)), rng.permutation(30)[:20]
    view = arrays.RowView(values, rows)
    for index in (slice(2, None, 3), np.array([4, 4, 0]), rng.random(20) < 0.5):
        assert_array_equal(view[index], values[rows][index])
        assert_array_equal(np.asarray(view.subset(index)), values[rows][index])
    assert (view.shape, view.nbytes) == (values[rows].shape, values[rows].nbytes)


def test_settings_that_lost_are_let_go_without_the_garbage_collector():
    data = training_set(Simulator(8).sample([4] * 40))
    winner, loser = (
        TrainingSettings(n_components=1, whitening_shrink=share).over(PLAIN) for share in (0.2, 0.9)
    )
    gc.disable()
    try:
        kept, lost = (weakref.ref(fit_backend(data, s).mixture) for s in (winner, loser))
        data.forget(but_for=winner)
        assert lost() is None
        assert fit_backend(data, winner).mixture is kept()
    finally:
        gc.enable()


def test_the_search_refuses_vectors_that_are_too_wide_for_it():
    vectors = np.random.default_rng(0).normal(size=(4, 2049))
    with pytest.raises(InputError, match=r"dimension is 2049.*at most 2048.*--shrink=none"):
        MixturePlda(alignment="vector").fit(vectors, [0, 0, 1, 1])
