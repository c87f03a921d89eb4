"""Every route through the scoring core, against the joint Gaussian written out in full."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kaldi_mplda import MixturePlda, Utterances, num_threads
from kaldi_mplda.scoring import kernel, routing, shared
from kaldi_mplda.scoring.full import kernels, preparation
from kaldi_mplda.scoring.full.speaker_models import round_blends
from kaldi_mplda.scoring.options import ScoringOptions
from kaldi_mplda.scoring.scorer import Scorer
from tests import reference
from tests.reference import (
    all_pairs,
    factor_terms,
    joint_gaussian_matrix,
    joint_gaussian_score,
    pooled_score,
    utterances,
)

TOLERANCE = {"atol": 1e-3, "rtol": 0}


@pytest.fixture(params=["shared", "full"])
def random_model(request):
    """Makes models of one of the two forms."""
    return partial(reference.random_model, shared=request.param == "shared")


@pytest.fixture(params=["matrix", "picked", "listed", "large matrix", "large listed"])
def score(request, monkeypatch):
    """Score every pair by one of the routes, with blocks so small that all loops turn."""
    for module, name in [
        *(
            (kernel, name)
            for name in ("BLOCK_ROWS", "BLOCK_SPEAKERS", "GATHER_ROWS", "TILE_SCORES")
        ),
        (kernels, "_PAIR_ROWS"),
        (shared, "_STRIP_COLUMNS"),
        (shared, "_TILE_FEATURES"),
    ]:
        monkeypatch.setattr(module, name, 3)
    monkeypatch.setattr(routing, "_PAIR_COST", 0 if "listed" in request.param else 30)
    if "large" in request.param:
        monkeypatch.setattr(preparation, "MANY_VALUES", 0)
        monkeypatch.setattr(routing, "_TEST_COLUMNS", 1)

    def run(model, enroll, test, *snr, **options):
        matrix = model.score_matrix(enroll, test, *snr, **options)
        if "matrix" not in request.param:
            pairs = np.random.default_rng(0).permutation(all_pairs(*matrix.shape))
            matrix[tuple(pairs.T)] = model.score_pairs(enroll, test, pairs, *snr, **options)
        return matrix

    return run


@given(
    seed=st.integers(0, 999),
    size=st.integers(1, 4),
    dimension=st.integers(2, 7),
    factors=st.integers(1, 10),
    top_n=st.sampled_from([None, 1, 2, 3]),
)
def test_scores_equal_the_joint_gaussian(
    random_model, score, seed, size, dimension, factors, top_n
):
    rng = np.random.default_rng(seed)
    model = random_model(rng, size, dimension, factors)
    (enroll, enroll_snr), (test, test_snr) = utterances(rng, model, 4), utterances(rng, model, 5)
    expected = joint_gaussian_matrix(model, enroll, test, enroll_snr, test_snr, top_n)
    got = score(model, enroll, test, enroll_snr, test_snr, top_n=top_n)
    assert_allclose(got, expected, **TOLERANCE)


@pytest.mark.parametrize("top_n", [None, 1, 2])
def test_one_table_on_both_sides(random_model, score, top_n):
    rng = np.random.default_rng(1)
    model = random_model(rng)
    x, snr = utterances(rng, model, 8)
    expected = joint_gaussian_matrix(model, x, x, snr, snr, top_n)
    assert_allclose(score(model, x, x, snr, snr, top_n=top_n), expected, **TOLERANCE)


@pytest.mark.parametrize("strength", [0.01, 1, 3, 10, 1e2, 1e4])
def test_precision_holds_however_large_the_scores(random_model, score, strength):
    rng = np.random.default_rng(2)
    model = random_model(rng, 2, 120, 120, strength)
    x, snr = utterances(rng, model, 2)
    x, snr = np.r_[x, x[:1] + 0.01], np.r_[snr, 7]
    expected = joint_gaussian_matrix(model, x[:1], x, snr[:1], snr)
    assert_allclose(score(model, x[:1], x, snr[:1], snr), expected, **TOLERANCE)


@pytest.mark.parametrize("top_n", [None, 1])
@pytest.mark.parametrize("factors", [3, 9])
def test_means_of_several_vectors(random_model, score, top_n, factors):
    rng = np.random.default_rng(3)
    model = random_model(rng, factors=factors)
    (enroll, enroll_snr), (test, test_snr) = utterances(rng, model, 6), utterances(rng, model, 4)
    counts = [1, 2, 3, 1, 50, 2]
    expected = joint_gaussian_matrix(model, enroll, test, enroll_snr, test_snr, top_n, counts)
    got = score(
        model, Utterances.of(enroll, enroll_snr, counts=counts), test, None, test_snr, top_n=top_n
    )
    assert_allclose(got, expected, **TOLERANCE)


def test_unknown_snr_takes_the_prior(random_model, score):
    rng = np.random.default_rng(4)
    model = random_model(rng)
    x, _ = utterances(rng, model, 2)
    prior = np.log(model.snr_weights_)
    got = score(model, x[:1], x[1:], [np.nan], None, missing_snr="prior")
    assert_allclose(got, joint_gaussian_score(model, *x, prior, prior), **TOLERANCE)


@pytest.mark.parametrize("alignment", ["snr", "vector"])
@pytest.mark.parametrize("top_n", [1, 2])
def test_with_no_snr_the_vector_chooses_its_top_components(random_model, score, alignment, top_n):
    rng = np.random.default_rng(4)
    model = MixturePlda.from_backend(replace(random_model(rng).backend, alignment=alignment))
    x, prior = utterances(rng, model, 12)[0], np.log(model.snr_weights_)
    ranks = np.argsort(np.argsort([-factor_terms(model, v, np.nan)[0] for v in x]))
    assert len(set(ranks.argmin(axis=1))) > 1
    gates = np.where(ranks < top_n, prior, -np.inf)
    expected = [
        joint_gaussian_score(model, x[0], y, gates[0], g) for y, g in zip(x, gates, strict=True)
    ]
    assert_allclose(score(model, x, x, top_n=top_n, missing_snr="prior")[0], expected, **TOLERANCE)


@pytest.mark.parametrize("top_n", [None, 3])
def test_posteriors_with_zeros_and_many_patterns(random_model, score, top_n):
    rng = np.random.default_rng(5)
    backend = random_model(rng, size=6, dimension=3, factors=2).backend
    model = MixturePlda.from_backend(replace(backend, alignment="posteriors"))
    x, weights = rng.normal(size=(40, 3)), rng.dirichlet(np.ones(6), 40)
    weights[np.arange(40)[:, None], np.argsort(weights)[:, :3]] = 0
    with np.errstate(divide="ignore"):
        gates = np.log(weights)
    expected = [
        joint_gaussian_score(model, x[0], y, gates[0], g) for y, g in zip(x, gates, strict=True)
    ]
    both = Utterances.of(x, posteriors=weights)
    assert_allclose(score(model, both, both, top_n=top_n)[0], expected, **TOLERANCE)


SPEAKERS = np.array(["c", "a", "c", "b", "c", "a", "c"])
ORIGINALS = np.array([0, 1, 0, 2, 0, 3, 4])
SHARES = np.array([1 / 3, 1, 1 / 3, 1, 1 / 3, 1, 1])


def test_score_averaging(random_model, score):
    rng = np.random.default_rng(6)
    model = random_model(rng, pooling="average")
    (enroll, enroll_snr), (test, test_snr) = utterances(rng, model, 7), utterances(rng, model, 4)
    each = joint_gaussian_matrix(model, enroll, test, enroll_snr, test_snr)
    expected = [each[name == SPEAKERS].mean(axis=0) for name in "abc"]
    got = score(model, enroll, test, enroll_snr, test_snr, enroll_speakers=SPEAKERS)
    assert_allclose(got, expected, **TOLERANCE)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_pooled_enrolment(random_model, score, size):
    rng = np.random.default_rng(7)
    model = random_model(rng, size)
    (enroll, snr), (test, test_snr) = utterances(rng, model, 7), utterances(rng, model, 4)
    speakers = Utterances.of(enroll, snr, originals=ORIGINALS)
    exact = size == 1 or random_model.keywords["shared"]
    got = score(model, speakers, test, None, test_snr, enroll_speakers=SPEAKERS)
    for row, own in ((0, SPEAKERS == "a"), (2, SPEAKERS == "c")):
        for blend, tolerance in [(None, 1e-3)] if exact else [(round_blends, 1e-3), (None, 0.5)]:
            expected = [
                pooled_score(model, enroll[own], snr[own], SHARES[own], y, level, blend)
                for y, level in zip(test, test_snr, strict=True)
            ]
            assert_allclose(got[row], expected, atol=tolerance)
    alone = joint_gaussian_matrix(model, enroll[3:4], test, snr[3:4], test_snr)
    assert_allclose(got[1], alone[0], **TOLERANCE)


def test_copies_are_no_new_evidence(random_model):
    rng = np.random.default_rng(8)
    model = random_model(rng, size=1)
    x, _ = utterances(rng, model, 5)
    copies = Utterances.of(x[[0, 0, 0]], originals=["a"] * 3)
    got = model.score_matrix(copies, x, enroll_speakers=[0, 0, 0])
    assert_allclose(got, model.score_matrix(x[0], x), **TOLERANCE)


@pytest.mark.parametrize("speakers", [None, SPEAKERS])
def test_adaptive_normalisation(random_model, score, speakers):
    rng = np.random.default_rng(9)
    model = random_model(rng)
    (e, e_snr), (t, t_snr), (c, c_snr) = (utterances(rng, model, n) for n in (7, 5, 30))
    raw = model.score_matrix(e, t, e_snr, t_snr, enroll_speakers=speakers)
    of_e = np.sort(model.score_matrix(e, c, e_snr, c_snr, enroll_speakers=speakers))[:, -10:]
    of_t = np.sort(model.score_matrix(t, c, t_snr, c_snr))[:, -10:]
    expected = (raw - of_e.mean(1)[:, None]) / of_e.std(1)[:, None] / 2
    expected += (raw - of_t.mean(1)) / of_t.std(1) / 2
    options = {"cohort": c, "cohort_snr": c_snr, "cohort_top": 10, "enroll_speakers": speakers}
    assert_allclose(score(model, e, t, e_snr, t_snr, **options), expected, **TOLERANCE)


def test_a_score_does_not_depend_on_the_other_trials(random_model):
    rng = np.random.default_rng(10)
    model = random_model(rng)
    (x, snr), (c, c_snr) = utterances(rng, model, 40), utterances(rng, model, 90)
    options = {"cohort": c, "cohort_snr": c_snr, "cohort_top": 10, "cohort_size": 50}
    everything = model.score_matrix(x, x.copy(), snr, snr, **options)
    for pairs in ([[3, 7]], [[3, 7], [7, 3], [3, 7], [7, 7]]):
        got = model.score_pairs(x, x, pairs, snr, snr, **options)
        assert_allclose(got, everything[tuple(np.transpose(pairs))], **TOLERANCE)


def test_a_large_cohort_is_sampled_the_same_in_any_order_and_as_text(random_model):
    rng = np.random.default_rng(10)
    model = random_model(rng)
    (x, snr), (c, c_snr) = utterances(rng, model, 9), utterances(rng, model, 900)
    order = rng.permutation(900)
    one, other = (
        model.score_matrix(x, x, snr, snr, cohort=v, cohort_snr=levels, cohort_size=200)
        for v, levels in ((c, c_snr), (c[order].round(6), c_snr[order]))
    )
    assert_allclose(one, other, **TOLERANCE)


def test_matrices_are_cut_into_strips(random_model, monkeypatch):
    monkeypatch.setattr(routing, "_MATRIX_SCORES", 1)
    rng = np.random.default_rng(11)
    model = random_model(rng)
    (e, e_snr), (t, t_snr) = utterances(rng, model, 3), utterances(rng, model, 2500)
    pairs = rng.permutation(all_pairs(3, 2500))
    expected = model.score_matrix(e, t, e_snr, t_snr)[tuple(pairs.T)]
    assert_allclose(model.score_pairs(e, t, pairs, e_snr, t_snr), expected, **TOLERANCE)


@pytest.mark.parametrize("top_n", [None, 1, 2])
@pytest.mark.parametrize("speakers", [None, np.arange(90) // 2])
def test_a_list_that_names_each_vector_about_once(random_model, top_n, speakers):
    rng = np.random.default_rng(15)
    model = random_model(rng)
    x, snr = utterances(rng, model, 90)
    options = {"top_n": top_n, "enroll_speakers": speakers}
    matrix = model.score_matrix(x, x, snr, snr, **options)
    pairs = rng.integers(matrix.shape, size=(50, 2))
    got = model.score_pairs(x, x, pairs, snr, snr, **options)
    assert_allclose(got, matrix[tuple(pairs.T)], **TOLERANCE)


def test_a_prepared_enrolment_scores_one_vector(random_model):
    rng = np.random.default_rng(12)
    model = random_model(rng)
    x, snr = utterances(rng, model, 3)
    got = model.enroll(x[:2], snr[:2]).score(x[2], snr[2])
    assert_allclose(got, joint_gaussian_matrix(model, x[:2], x[2:], snr[:2], snr[2:]), **TOLERANCE)


def test_threads_do_not_change_scores(random_model):
    rng = np.random.default_rng(13)
    model = random_model(rng)
    x, snr = utterances(rng, model, 1500)
    results = []
    for threads in (1, 3):
        with num_threads(threads):
            results.append(model.score_matrix(x[:50], x, snr[:50], snr))
    assert_array_equal(*results)


@pytest.mark.parametrize("pooled", [True, False])
def test_more_tests_take_no_more_decompositions(random_model, monkeypatch, pooled):
    rng = np.random.default_rng(14)
    model = random_model(rng, 9)
    x, snr = utterances(rng, model, 60)
    if pooled:
        gallery = model.enroll(x, snr, enroll_speakers=np.arange(60) // 2)
    else:
        gallery = model.enroll(Utterances(x, snr, counts=np.full(60, 2)))
    monkeypatch.setattr(np.linalg, "eigh", None)
    expected = np.hstack([gallery.score(x[:30], snr[:30]), gallery.score(x[30:], snr[30:])])
    assert_allclose(gallery.score(x, snr), expected, **TOLERANCE)


def test_evidence_adds_up_to_the_score_of_one_component(random_model):
    rng = np.random.default_rng(16)
    model = random_model(rng, size=1)
    x, snr = utterances(rng, model, 5)
    evidence = Scorer(model.backend, ScoringOptions()).evidence(Utterances.of(x))
    expected = [pooled_score(model, x[:2], snr[:2], [1, 0.5], y, 0) for y in x]
    assert_allclose(
        (evidence[0] + evidence[1].weighted(0.5)).log_ratio(evidence), expected, atol=1e-4
    )
