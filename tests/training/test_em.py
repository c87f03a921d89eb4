import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.stats import multivariate_normal

from kaldi_mplda.linalg import gram
from kaldi_mplda.model import posterior
from kaldi_mplda.model.mixture import SharedMixture
from kaldi_mplda.settings import PLAIN, TrainingSettings
from kaldi_mplda.training import shared_em, statistics
from kaldi_mplda.training.em import em_step, initial_mixture, objective
from kaldi_mplda.training.statistics import accumulate
from tests.reference import random_mixture, random_shared_mixture


def sample(rng, mixture, n_speakers, soft):
    speakers = rng.permutation(np.repeat(np.arange(n_speakers), rng.integers(1, 9, n_speakers)))
    components = rng.integers(len(mixture), size=len(speakers))
    gamma = np.eye(len(mixture))[components]
    if soft:
        gamma = 0.7 * gamma + 0.3 * rng.dirichlet(np.ones(len(mixture)), len(speakers))
    return mixture.sample(speakers, components, rng), speakers, gamma


def gathered(x, speakers, gamma):
    return accumulate(x, lambda block: block, speakers, gamma)


def cross_covariances(mixture):
    """V_s V_tᵀ for all s and t: all that the loadings mean, whatever the rotation of z."""
    return gram(np.vstack(mixture.loadings))


def slow_step(x, speakers, gamma, mixture):
    m, V, S = mixture.means, mixture.loadings, mixture.residuals
    size, _, factors = V.shape
    T, A, second = np.zeros_like(V), np.zeros((size, factors, factors)), 0
    for i in np.unique(speakers):
        own, g = x[speakers == i], gamma[speakers == i]
        F = [g[:, k] @ (own - m[k]) for k in range(size)]
        L = np.eye(factors) + sum(
            g[:, k].sum() * V[k].T @ np.linalg.inv(S[k]) @ V[k] for k in range(size)
        )
        z = np.linalg.inv(L) @ sum(V[k].T @ np.linalg.inv(S[k]) @ F[k] for k in range(size))
        moment = np.linalg.inv(L) + np.outer(z, z)
        T += [np.outer(F[k], z) for k in range(size)]
        A += g.sum(axis=0)[:, None, None] * moment
        second += moment / len(np.unique(speakers))
    V = T @ np.linalg.inv(A)
    scatters = [(gamma[:, k] * (x - m[k]).T) @ (x - m[k]) - V[k] @ T[k].T for k in range(size)]
    return np.vstack(V) @ second @ np.vstack(V).T, scatters / gamma.sum(axis=0)[:, None, None]


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-8), (False, 1e-2)])
def test_a_step_equals_the_formulas(monkeypatch, size, exact, tolerance):
    monkeypatch.setattr(statistics, "_BLOCK_ROWS", 37)
    monkeypatch.setattr(posterior, "_EXACT_WORK", np.inf if exact else 0)
    rng = np.random.default_rng(0)
    x, speakers, gamma = sample(rng, random_mixture(rng, size, 6, 4), 300, soft=True)
    stats = gathered(x, speakers, gamma)
    assert_allclose(stats.means, gamma.T @ x / gamma.sum(axis=0)[:, None])
    start = em_step(stats, initial_mixture(stats, 4))
    cross, residuals = slow_step(x, speakers, gamma, start)
    step = em_step(stats, start)
    assert_allclose(cross_covariances(step), cross, atol=tolerance)
    assert_allclose(step.residuals, residuals, atol=tolerance)


def test_the_objective_is_the_likelihood_when_weights_are_hard():
    rng = np.random.default_rng(1)
    x, speakers, gamma = sample(rng, random_mixture(rng, 2, 3, 2), 12, soft=False)
    stats = gathered(x, speakers, gamma)
    model, total = em_step(stats, initial_mixture(stats, 2)), 0
    for i in range(12):
        ks = gamma[speakers == i].argmax(axis=1)
        covariance = gram(np.vstack(model.loadings[ks]))
        for j, k in enumerate(ks):
            covariance[3 * j : 3 * j + 3, 3 * j : 3 * j + 3] += model.residuals[k]
        total += multivariate_normal.logpdf(
            x[speakers == i].ravel(), model.means[ks].ravel(), covariance
        )
    assert objective(stats, model) == pytest.approx(total)


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 5), st.booleans())
def test_plain_em_never_lowers_its_objective(seed, size, factors, soft):
    rng = np.random.default_rng(seed)
    stats = gathered(*sample(rng, random_mixture(rng, size, 5, 3), 60, soft))
    mixture, values = initial_mixture(stats, factors), []
    for _ in range(8):
        values.append(objective(stats, mixture))
        mixture = em_step(stats, mixture)
    assert np.diff(values).min() > -1e-7
    assert values[-1] > values[0]


def test_em_recovers_the_model_that_was_sampled():
    rng = np.random.default_rng(2)
    truth = random_mixture(rng, 3, 6, 3)
    stats = gathered(*sample(rng, truth, 12000, soft=False))
    mixture = initial_mixture(stats, 3)
    for _ in range(25):
        mixture = em_step(stats, mixture)
    assert_allclose(mixture.means, truth.means, atol=0.06)
    assert_allclose(mixture.residuals, truth.residuals, atol=0.06)
    assert_allclose(cross_covariances(mixture), cross_covariances(truth), atol=0.06, rtol=0.06)


def test_full_tying_leaves_multiples_of_one_component():
    rng = np.random.default_rng(3)
    stats = gathered(*sample(rng, random_mixture(rng, 3, 5, 5), 200, soft=True))
    mixture = em_step(stats, initial_mixture(stats, 5), 1, 1)
    for parts in (mixture.loadings, mixture.residuals):
        assert np.linalg.matrix_rank(parts.reshape(3, -1), 1e-9) == 1


def test_the_objective_of_a_large_problem_is_nearly_exact(monkeypatch):
    rng = np.random.default_rng(2)
    stats = gathered(*sample(rng, random_mixture(rng, 3, 5, 3), 400, soft=True))
    mixture = em_step(stats, initial_mixture(stats, 3))
    exact = objective(stats, mixture)
    monkeypatch.setattr(posterior, "_EXACT_WORK", 0)
    assert 0 < abs(objective(stats, mixture) - exact) < 0.01 * stats.n_vectors


@given(st.integers(0, 999), st.integers(1, 5))
def test_with_few_speakers_the_start_has_their_leading_directions(seed, factors):
    rng = np.random.default_rng(seed)
    speakers = np.repeat(np.arange(6), 9)
    x = rng.normal(size=(6, 10))[speakers] + rng.normal(size=(54, 10))
    stats = gathered(x, speakers, np.ones((54, 1)))
    within, between = stats.covariances
    ratios, axes = eigh(between, within)
    expected = gram(within @ axes[:, -factors:] * np.sqrt(ratios[-factors:]))
    assert_allclose(gram(initial_mixture(stats, factors).loadings[0]), expected, atol=1e-8)


@given(st.integers(0, 999), st.integers(1, 3))
def test_a_step_in_a_shared_basis_is_the_full_step_of_each_dimension_alone(seed, size):
    rng = np.random.default_rng(seed)
    start = random_shared_mixture(rng, size, 3, 3)
    x, speakers, gamma = sample(rng, start.full, 40, soft=True)
    stats = gathered(x, speakers, gamma)
    step = shared_em.em_step(shared_em.DiagonalStatistics.of(stats, start.basis), start)
    for d, axis in enumerate(start.basis.T):
        parts = stats.means @ axis[:, None], start.loadings[:, [d]], start.residuals[:, [d]]
        alone = SharedMixture(np.eye(1), *parts).full
        cross, residuals = slow_step(x @ axis[:, None], speakers, gamma, alone)
        assert_allclose(np.outer(*[step.loadings[:, d]] * 2), cross, atol=1e-8)
        assert_allclose(step.residuals[:, d], residuals.ravel(), atol=1e-8)


def test_em_in_a_shared_basis_never_lowers_its_objective_and_recovers_the_model():
    rng = np.random.default_rng(2)
    truth = random_shared_mixture(rng, 3, 4, 4)
    spread = np.array([2.0, 1.3, 0.8, 0.4]) * np.sqrt(truth.residuals.mean(axis=0))
    loadings = spread * rng.uniform(0.8, 1.2, (3, 4))
    truth = SharedMixture(truth.basis, truth.means, loadings, truth.residuals).full
    stats = gathered(*sample(rng, truth, 12000, soft=False))
    fits = [
        shared_em.fit_shared(stats, 0, TrainingSettings(n_iterations=n).over(PLAIN)).full
        for n in (0, 1, 2, 3, 25)
    ]
    assert np.diff([objective(stats, fit) for fit in fits]).min() > 0
    assert_allclose(fits[-1].means, truth.means, atol=0.06)
    assert_allclose(fits[-1].residuals, truth.residuals, atol=0.06)
    assert_allclose(cross_covariances(fits[-1]), cross_covariances(truth), atol=0.06, rtol=0.06)
