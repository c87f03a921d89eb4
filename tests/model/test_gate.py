import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from kaldi_mplda.model.gate import MIN_STD_DB, Gate, fit_gate

AUTHORS = Gate(np.ones(3) / 3, np.array([4.3, 12.2, 35.7]), np.array([0.9, 1.7, 6.0]))


def unguarded(gate, snr):
    joint = gate.weights * norm.pdf(snr[:, None], gate.means, gate.stds)
    return joint / joint.sum(axis=1, keepdims=True)


def test_between_the_outer_means_it_is_bayes_rule():
    snr = np.linspace(4.3, 35.7, 50)
    assert_allclose(np.exp(AUTHORS.log_posteriors(snr)), unguarded(AUTHORS, snr), atol=1e-9)


def test_very_noisy_speech_is_not_called_clean():
    assert unguarded(AUTHORS, np.array([-3.0])).argmax() == 2
    peak = unguarded(AUTHORS, np.linspace(-5, 4.3, 20000))[:, 0].max()
    assert_allclose(np.exp(AUTHORS.log_posteriors(np.array([-3.0, -1e5])))[:, 0], peak, atol=1e-9)


@given(st.integers(0, 999), st.integers(2, 5))
def test_the_tails_are_finite_and_end_at_the_peak(seed, size):
    rng = np.random.default_rng(seed)
    gate = Gate(
        rng.dirichlet(np.ones(size)), np.sort(rng.uniform(0, 40, size)), rng.uniform(0.5, 9, size)
    )
    for k, direction in ((0, -1), (-1, 1)):
        weights = np.exp(
            gate.log_posteriors(gate.means[k] + direction * np.geomspace(1e-3, 1e6, 200))
        )
        assert_allclose(weights.sum(axis=1), 1)
        assert weights[-1, k] >= weights[:, k].max() - 1e-9


def test_fit_recovers_groups_and_ignores_a_stray_reading():
    rng = np.random.default_rng(0)
    snr = np.r_[rng.normal(AUTHORS.means, AUTHORS.stds, (3000, 3)).ravel(), [100] * 9]
    gate = fit_gate(snr, 3)
    assert_allclose(gate.means, AUTHORS.means, atol=0.3)
    assert_allclose(gate.stds, AUTHORS.stds, atol=0.3)
    assert_allclose(gate.boundaries(), [7.2, 18.0], atol=0.3)


def test_nominal_values_each_get_a_component():
    gate = fit_gate(np.repeat([100.0, 6, 15], [800, 100, 100]), 3)
    assert_allclose(gate.means, [6, 15, 100], atol=1e-6)
    assert_allclose(gate.stds, MIN_STD_DB)
    assert len(fit_gate(np.repeat([6.0, 15], 50), 3).means) == 2
