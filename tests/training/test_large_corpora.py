"""What training does to stay quick and small on large corpora and wide vectors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kaldi_mplda import InputError, MixturePlda, Utterances, arrays
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.settings import PLAIN, TrainingSettings
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.training import held_out
from kaldi_mplda.training.alignment import Alignment
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")


def corpus_of(sample):
    return Corpus(Utterances.of(sample.vectors, sample.snr), sample.speakers)


@pytest.fixture(scope="module")
def ample():
    simulator = Simulator(24, seed=1, contrast=6)
    return simulator.sample([4] * 3000), simulator.sample([4] * 300)


def test_an_ample_corpus_calibrates_on_speakers_whom_it_is_not_trained_on(ample, monkeypatch):
    train, test = ample
    rest, spared = held_out.spare_speakers(corpus_of(train))
    seen = {row.tobytes() for row in rest.utterances.vectors}
    assert (rest.n_speakers, spared.corpus.n_speakers) == (2875, 125)
    assert seen.isdisjoint(row.tobytes() for row in spared.corpus.utterances.vectors)

    model = MixturePlda().fit(train.vectors, train.speakers, train.snr)
    scores = model.score_matrix(test.vectors, test.vectors, test.snr, test.snr)
    upper = np.triu_indices(len(scores), 1)
    metrics = compute_metrics(scores[upper], (test.speakers[:, None] == test.speakers)[upper])
    assert metrics.cllr - metrics.min_cllr < 0.06

    monkeypatch.setattr(arrays, "_MOST_BYTES_READ", 200_000)  # the rest is no longer copied
    viewed = MixturePlda().fit(train.vectors, train.speakers, train.snr)
    assert viewed.backend.digest() == model.backend.digest()


def test_a_row_view_is_indexed_as_its_copy_would_be():
    rng = np.random.default_rng(0)
    values, rows = rng.normal(size=(30, 3)), rng.permutation(30)[:20]
    view = arrays.RowView(values, rows)
    for index in (slice(2, None, 3), np.array([4, 4, 0]), rng.random(20) < 0.5):
        assert_array_equal(view[index], values[rows][index])
        assert_array_equal(np.asarray(view.subset(index)), values[rows][index])
    assert (view.shape, view.nbytes) == (values[rows].shape, values[rows].nbytes)


def test_settings_that_preprocess_alike_share_one_pass_over_the_vectors(monkeypatch):
    corpus, passes = corpus_of(Simulator(8).sample([4] * 40)), []
    gather, trainer = Corpus.gather, Trainer(corpus)
    monkeypatch.setattr(Corpus, "gather", lambda *given: passes.append(1) or gather(*given))
    for changes in ({}, {"residual_shrink": 0.9}, {"speaker_shrink": 0.5}):
        trainer.fit(TrainingSettings(**changes).over(PLAIN), Alignment.single(len(corpus)))
    assert len(passes) == 2  # One is of the raw vectors, and one of the preprocessed ones.


def test_the_search_refuses_vectors_that_are_too_wide_for_it():
    vectors = np.random.default_rng(0).normal(size=(4, 2049))
    with pytest.raises(InputError, match=r"dimension is 2049.*at most 2048.*--shrink=none"):
        MixturePlda(alignment="vector").fit(vectors, [0, 0, 1, 1])
