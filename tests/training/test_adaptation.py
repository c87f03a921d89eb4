"""Adaptation to simulated domains."""

import logging
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import DataWarning, InputError, MixturePlda, Utterances
from kaldi_mplda.arrays import group_means
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.simulation import Simulator
from kaldi_mplda.training import pseudo_labels
from tests.corpus import pairwise_f1

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
D = 32


class Domain:
    """Speakers, sessions and noise, each with directions of its own. A recording has 3 copies."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.mean = rng.normal(size=D)
        self.axes = [
            np.linalg.qr(rng.normal(size=(D, D)))[0] * np.geomspace(s, s / 8, D)
            for s in (2.4, 1, 2)
        ]

    def draw(self, n_speakers, copies=3):
        speakers, recordings = np.arange(n_speakers * 6 * copies) // [[6 * copies], [copies]]
        snr = np.resize([30.0, 15, 6], len(speakers)) + self.rng.normal(size=len(speakers))
        own, session, noise = (self.rng.normal(size=(len(snr), D)) @ axes.T for axes in self.axes)
        x = self.mean + own[speakers] + session[recordings] + noise * (6 / snr[:, None]) ** 0.5
        return Utterances.of(x, snr, originals=recordings if copies > 1 else None), speakers


def metrics(model, test, **options):
    data, speakers = test
    upper = np.triu_indices(len(speakers), 1)
    scores = model.score_matrix(data, data, **options)[upper]
    return compute_metrics(scores, (speakers[:, None] == speakers)[upper])


@pytest.fixture(scope="module")
def model():
    return MixturePlda().fit(*Domain(0).draw(200))


def test_it_recovers_most_of_what_labels_give(model, caplog):
    new = Domain(1)
    (data, speakers), test = new.draw(200), new.draw(100, copies=1)
    with caplog.at_level(logging.INFO, "kaldi_mplda"):
        adapted = metrics(model.adapted(data), test)
    recentred = metrics(model, test, mean=data.vectors.mean(axis=0))
    labelled = metrics(model.adapted(data, speakers=speakers), test)
    assert adapted.eer_percent < 0.6 * recentred.eer_percent
    assert recentred.eer_percent - adapted.eer_percent > 0.8 * (
        recentred.eer_percent - labelled.eer_percent
    )
    assert adapted.cllr - adapted.min_cllr < 0.08
    assert all(
        word in caplog.text for word in ("Averaging over", "of the way", "calibration is now")
    )


@pytest.mark.parametrize(("n_speakers", "copies"), [(200, 1), (20, 3), (20, 1)])
def test_little_data_does_no_worse_than_centring(model, n_speakers, copies):
    new = Domain(1)
    data, test = new.draw(n_speakers, copies)[0], new.draw(100, copies=1)
    recentred = metrics(model, test, mean=data.vectors.mean(axis=0))
    assert metrics(model.adapted(data), test).eer_percent < 1.03 * recentred.eer_percent


@pytest.mark.parametrize("n_speakers", [1, 10, 100])
def test_its_own_domain_does_no_harm(model, n_speakers):
    same = Domain(0)
    same.rng = np.random.default_rng(5)  # other speakers than the model's
    test = same.draw(150, copies=1)
    before, after = metrics(model, test), metrics(model.adapted(same.draw(n_speakers)[0]), test)
    assert after.eer_percent < 1.05 * before.eer_percent


def test_a_large_set_is_sampled_by_neighbourhood(model, monkeypatch):
    monkeypatch.setattr(pseudo_labels, "MOST_RECORDINGS", 900)
    new = Domain(1)
    data, test = new.draw(1500)[0], new.draw(100, copies=1)
    recentred = metrics(model, test, mean=data.vectors.mean(axis=0))
    assert metrics(model.adapted(data), test).eer_percent < 0.7 * recentred.eer_percent


def test_a_given_mean_is_kept_and_the_sizes_stay(model):
    adapted = model.adapted(Domain(1).draw(40)[0], mean=np.ones(D))
    assert_allclose(adapted.backend.preprocessing.centre, 1)
    assert adapted.loadings_.shape == model.loadings_.shape


def test_kaldis_update_takes_no_speakers(model):
    data, speakers = Domain(1).draw(9)
    with pytest.raises(InputError, match="takes no speakers"):
        model.adapted(data, speakers=speakers, mean_diff_scale=1)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parents[1].glob("saved/v1/[!c]*.bin")), ids=lambda f: f.stem
)
def test_version_1_models_adapt(file, tmp_path):
    old, sample = MixturePlda.load(file), Simulator(4, contrast=6).sample([6] * 60)
    data = Utterances.of(sample.vectors + 1, sample.snr, posteriors=np.ones((360, 3)))
    old.adapted(data, speakers=None if file.stem == "kaldi" else sample.speakers).save(
        tmp_path / "new"
    )
    new = MixturePlda.load(tmp_path / "new")
    assert np.isfinite(old.adapted(data).score_matrix(data, data)).all()
    assert new.backend.calibration is None


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("n_speakers", [1, 3])
def test_the_mean_of_a_few_people_is_not_stored(model, n_speakers, labelled):
    data, speakers = Domain(1).draw(n_speakers)
    far = Utterances.of(data.vectors + 9, data.snr, originals=data.originals)
    with pytest.warns(DataWarning, match="would give their voices away"):
        adapted = model.adapted(far, speakers=speakers if labelled else None)
    assert_allclose(adapted.backend.preprocessing.centre, model.backend.preprocessing.centre)


@pytest.mark.parametrize("labelled", [False, True])
def test_the_centre_does_not_stand_for_a_host_who_speaks_most(model, labelled):
    new = Domain(1)
    data, speakers = new.draw(200, copies=1)
    people = group_means(data.vectors, speakers)
    speakers[speakers >= 80] = 0
    host = np.flatnonzero(speakers == 0)
    data.vectors[host] += people[0] - np.repeat(people, 6, axis=0)[host]
    adapted = model.adapted(data, speakers=speakers if labelled else None)
    toward_host = people[0] - new.mean
    shift = adapted.backend.preprocessing.centre - new.mean
    assert abs(shift @ toward_host) < 0.15 * toward_host @ toward_host  # the plain mean has 0.6


@pytest.mark.parametrize("shift", [3, 30])
def test_a_domain_so_far_away_that_all_seem_one_speaker_is_still_centred(model, shift):
    same = Domain(0)
    same.rng = np.random.default_rng(5)
    near, speakers = same.draw(60)
    far = Utterances.of(near.vectors + shift, near.snr, originals=near.originals)
    centre = model.adapted(far).backend.preprocessing.centre
    assert_allclose(centre, far.vectors.mean(axis=0), atol=0.1)
    assert pairwise_f1(model.cluster(far), speakers) > 0.9 * pairwise_f1(
        model.cluster(near), speakers
    )


def test_the_order_of_the_rows_does_not_matter(model):
    data = Domain(1).draw(60)[0]
    shuffled = data.take(np.random.default_rng(0).permutation(len(data)))
    one, other = (model.adapted(some).score_matrix(data, data) for some in (data, shuffled))
    assert_allclose(one, other, atol=1e-2)


def test_adapting_again_and_again_changes_little(model):
    new = Domain(1)
    data, test = new.draw(100)[0], new.draw(100, copies=1)
    once = again = model.adapted(data)
    for _ in range(4):
        again = again.adapted(data)
    assert metrics(again, test).eer_percent < 1.03 * metrics(once, test).eer_percent
    assert len(again.backend.preprocessing.steps) == len(once.backend.preprocessing.steps)


@pytest.mark.parametrize("mean", [None, np.ones(D)])
def test_one_call_from_each_person_leaves_the_calibration_alone(model, mean):
    data = Domain(1).draw(300, copies=1)[0].take(slice(None, None, 6))
    before, after = (own.backend.calibration for own in (model, model.adapted(data, mean=mean)))
    slope = np.exp(before.log_slope)
    assert_allclose(after.log_slope, before.log_slope)
    assert_allclose(after.offset - slope * after.pivot, before.offset - slope * before.pivot)
