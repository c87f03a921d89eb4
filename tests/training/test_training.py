"""Training survives real data: it warns, stays finite and still tells speakers apart."""

import warnings

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kaldi_mplda import DataWarning, InputError, MixturePlda, Utterances
from kaldi_mplda.scores.metrics import compute_metrics
from kaldi_mplda.scoring import routing
from kaldi_mplda.simulation import Sample, Simulator
from kaldi_mplda.training import corpus

SYSTEMS = {
    "default": {},
    "plain": {"shrink": "none"},
    "paper": {"preset": "paper"},
    "hard": {"preset": "paper", "alignment": "hard"},
    "vector": {"alignment": "vector", "shrink": "none"},
}
each_system = pytest.mark.parametrize("settings", SYSTEMS.values(), ids=SYSTEMS)


def draw(dimension=16, sizes=(9,) * 100, contrast=8):
    simulator = Simulator(dimension, seed=3, contrast=contrast)
    return simulator.sample(sizes), simulator.sample([6] * 30)


def scores(model, test):
    return model.score_matrix(test.vectors[::2], test.vectors[1::2], test.snr[::2], test.snr[1::2])


def eer(matrix, test):
    same = test.speakers[::2, None] == test.speakers[1::2]
    return compute_metrics(matrix.ravel(), same.ravel()).eer_percent


def trained(settings, train, expected=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", DataWarning)
        model = MixturePlda(**settings).fit(train.vectors, train.speakers, train.snr)
    if expected and settings.get("alignment") != "vector":
        assert any(expected in str(warning.message) for warning in caught), caught
    return model


def changed(sample, vectors=lambda x: x, snr=lambda x: x):
    return Sample(vectors(sample.vectors), sample.speakers, snr(sample.snr))


@each_system
def test_dead_and_repeated_dimensions(settings):
    train, test = (
        changed(s, lambda x: np.c_[x, x[:, :2], 0 * x[:, :2], 0 * x[:, :1] + 3]) for s in draw()
    )
    model = trained(settings, train, "rank 16 of 21")
    assert eer(scores(model, test), test) < 20
    test.vectors[:, -2] = 0.01 * test.vectors[:, 0]  # a dimension that was dead in training
    assert eer(scores(model, test), test) < 20


@each_system
@pytest.mark.parametrize("sizes", [(20,) * 12, (4,) * 6, (2, 2)])
def test_few_speakers_and_few_vectors(settings, sizes):
    train, test = draw(40, sizes)
    matrix = scores(trained(settings, train, "few"), test)
    assert np.abs(matrix).max() < 1e5
    assert eer(matrix, test) < (40 if len(sizes) > 2 else 55)


@each_system
@pytest.mark.parametrize("scale", [2.0**-80, 2.0**70])
def test_any_overall_scale(settings, scale):
    train, test = draw()
    expected = scores(trained(settings, train), test)
    train, test = (changed(s, lambda x: x * np.float32(scale)) for s in (train, test))
    assert_allclose(scores(trained(settings, train), test), expected, atol=2e-3)


@each_system
def test_speakers_with_one_utterance_among_the_others(settings):
    train, test = draw(sizes=(1,) * 300 + (9,) * 40)
    assert eer(scores(trained(settings, train), test), test) < 20


@each_system
@pytest.mark.parametrize(
    ("snr", "warning"),
    [
        (lambda snr: np.choose(np.digitize(snr, [10, 22]), [6.0, 15, 100]), None),
        (lambda snr: np.where(snr < 20, 6.0, 100), "2 distinct values"),
        (lambda snr: np.full(len(snr), 30.0), "1 distinct values"),
        (lambda snr: np.r_[0, 0, np.where(snr < 20, 15.0, 16)[2:]], None),
        (lambda snr: np.r_[0, np.where(snr < 20, 15.0, 100)[1:]], "borrows"),
    ],
    ids=["nominal", "two", "one", "stray", "starved"],
)
def test_awkward_snrs(settings, snr, warning):
    train, test = draw()
    model = trained({"gate": "plain", **settings}, changed(train, snr=snr), warning)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        assert eer(scores(model, test), test) < 25


def test_a_component_of_one_vector_borrows_and_does_not_store_it():
    train = changed(draw()[0], snr=lambda snr: np.r_[0, np.where(snr < 20, 15.0, 100)[1:]])
    model = trained({"shrink": "none"}, train, "borrows")
    sizes = np.linalg.norm(model.loadings_, axis=(1, 2))
    assert sizes[0] > 0.5 * sizes[1:].min()
    assert np.linalg.norm(model.means_[0]) < 0.2 * np.linalg.norm(model.transform(train.vectors[0]))


def test_posteriors_with_an_empty_component():
    train, test = draw()
    weights = np.c_[train.snr < 20, train.snr >= 20, 0 * train.snr]
    with pytest.warns(DataWarning, match="component 3 has only about 0"):
        model = MixturePlda().fit(Utterances.of(train.vectors, posteriors=weights), train.speakers)
    sides = [Utterances.of(test.vectors[i::2], posteriors=np.ones((90, 3))) for i in (0, 1)]
    assert eer(model.score_matrix(*sides), test) < 20


@pytest.mark.parametrize("settings", [{"n_components": 3, "shrink": "none"}, {"preset": "paper"}])
def test_voxcelebs_case_of_512_dimensions_and_clean_speech(settings):
    rng = np.random.default_rng(0)
    train, test = (
        changed(s, snr=lambda snr: rng.normal(38, 5, len(snr))) for s in draw(512, (12,) * 200, 3)
    )
    model = trained({**settings, "n_iterations": 2}, train, "clean")
    assert eer(scores(model, test), test) < 20


def test_the_paper_preset_has_the_papers_sizes_unless_the_data_caps_them():
    model = trained({"preset": "paper", "n_iterations": 1}, draw(210, (5,) * 260)[0])
    assert model.loadings_.shape == (3, 200, 150)
    assert trained({"preset": "paper"}, draw(16, (30,) * 9)[0]).loadings_.shape == (3, 8, 8)
    given = {"preset": "paper", "n_components": 2, "lda_dim": 10, "n_factors": 4}
    assert trained(given, draw()[0]).loadings_.shape == (2, 10, 4)


def test_the_mixture_beats_one_plda_on_data_from_a_mixture():
    simulator = Simulator(30, seed=5, contrast=4)
    train, test = simulator.sample([20] * 400), simulator.sample([10] * 100)
    one, three = (trained({"n_components": k, "shrink": "none"}, train) for k in (1, 3))
    assert eer(scores(three, test), test) < 0.9 * eer(scores(one, test), test)


@pytest.mark.parametrize("settings", [{"shrink": "none"}, {"preset": "paper"}])
def test_single_precision_training_equals_double(monkeypatch, settings):
    train, test = draw()
    expected = scores(trained(settings, train), test)
    monkeypatch.setattr(corpus, "_SINGLE_PRECISION_VALUES", 0)
    assert_allclose(scores(trained(settings, train), test), expected, atol=0.02, rtol=2e-3)


def test_marked_copies_count_once():
    train, test = draw()
    rows = np.r_[np.arange(len(train.snr)), np.repeat(np.arange(200), 3)]
    settings = {"n_components": 1, "shrink": "none"}
    marked = MixturePlda(**settings).fit(
        Utterances.of(train.vectors[rows], originals=rows), train.speakers[rows]
    )
    assert_allclose(scores(marked, test), scores(trained(settings, train), test), atol=1e-3)


@pytest.mark.parametrize("block", [1, 2])
def test_the_hard_decision_follows_eq_9(monkeypatch, block):
    monkeypatch.setattr(routing, "BLOCK_SIDES", block)
    train, test = draw()
    model = trained({"preset": "paper", "alignment": "hard", "snr_thresholds": [11, 24]}, train)
    snr, speakers = np.array([5.0, 6, 14, 40, 5, 41]), [0, 0, 0, 0, 1, 1]
    chosen = {0: ([0, 1], [4]), 1: ([2], [4]), 2: ([3], [5])}  # speaker 1 has no middle level
    test_snr = np.array([11, 11.1, 24, 24.1])
    enroll, probes = test.vectors[:6], test.vectors[6:10]
    expected = np.empty((2, 4))
    for column, level in enumerate([0, 1, 1, 2]):
        plda = MixturePlda.from_backend(model.backend.levels[level])
        for speaker, rows in enumerate(chosen[level]):
            impostors = plda.score_matrix(enroll[rows], model.backend.level_cohorts[level]).mean(0)
            raw = plda.score_matrix(enroll[rows], probes[column]).mean()
            expected[speaker, column] = (raw - impostors.mean()) / impostors.std()
    got = model.score_matrix(enroll, probes, snr, test_snr, enroll_speakers=speakers)
    assert_allclose(got, expected, atol=1e-4)
    drawn = model.backend.level_cohorts[0]
    real = train.vectors[model.backend.gate.log_posteriors(train.snr).argmax(axis=1) == 0]
    assert_allclose(drawn.mean(axis=0), real.mean(axis=0), atol=1e-5)
    assert np.linalg.norm(np.cov(drawn.T) - np.cov(real.T)) < 0.15 * np.linalg.norm(np.cov(real.T))


def test_adaptation_helps_in_a_shifted_domain():
    simulator = Simulator(16, seed=3, contrast=8)
    model = trained({"shrink": "none"}, simulator.sample([9] * 200))
    rng = np.random.default_rng(0)
    channel = rng.normal(size=(3, 16))
    unlabelled, test = (
        changed(simulator.sample([6] * n), lambda x: x + 3 + rng.normal(size=(len(x), 3)) @ channel)
        for n in (200, 60)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        scales = {"within_covar_scale": 0.75, "between_covar_scale": 0.25}
        for rows in (slice(None), np.flatnonzero(unlabelled.snr > 25)):
            part = unlabelled.take(rows)
            adapted = model.adapted(part.vectors, part.snr, **scales)
            assert eer(scores(adapted, test), test) < 0.9 * eer(scores(model, test), test)


def tiny_corpus(seed):
    """Few, coarse, repeated or badly scaled vectors."""
    rng = np.random.default_rng(seed)
    dimension, n_speakers = rng.choice([1, 2, 3, 8, 30]), rng.choice([2, 3, 9, 25])
    speakers = np.repeat(np.arange(n_speakers), rng.integers(1, rng.choice([3, 9]), n_speakers))
    x = rng.choice([0, 1, 30]) * rng.normal(size=(n_speakers, dimension))[speakers]
    x += rng.normal(size=x.shape)
    spoil = [
        np.round,
        np.abs,
        np.sign,
        lambda x: x * np.geomspace(1, 1e5, dimension),
        lambda x: x + 1e4,
    ]
    x = spoil[rng.integers(5)](x) if rng.random() < 0.8 else x
    x[~x.any(axis=1)] = 1
    snr = rng.choice([6.0, 15, 100], len(x)) if rng.random() < 0.5 else rng.uniform(0, 40, len(x))
    originals = rng.integers(3, size=len(x)) if rng.random() < 0.5 else None
    return Utterances.of(x, snr, originals=originals), speakers


@each_system
@given(st.integers(0, 10**6))
@example(25)  # after length normalisation, no variance is left within a component
@example(309)
@example(400)
def test_tiny_corpora_give_finite_scores_or_a_named_cause(settings, seed):
    data, speakers = tiny_corpus(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", DataWarning)
        try:
            model = MixturePlda(**settings).fit(data, speakers)
        except InputError as error:
            assert "all the same" in str(error) or "2 or more utterances" in str(error)
            return
        assert np.isfinite(model.score_matrix(data, data, enroll_speakers=speakers)).all()


@pytest.mark.parametrize("seed", range(6))
def test_in_adaptation_an_snr_of_nan_is_the_same_as_none(seed):
    sample = Simulator(8, seed=seed, contrast=8).sample([9] * 60)
    model = trained({"shrink": "none"}, sample)
    x, unknown = 1.2 * sample.vectors, np.full(len(sample.snr), np.nan)
    one, other = (model.adapted(x, snr, missing_snr="prior") for snr in (unknown, None))
    assert_allclose(one.means_, other.means_, atol=1e-6)
