"""The quick matrix operations, against their formulas."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kaldi_mplda.linalg import gram, inverse_root, weighted_scatter


@given(st.integers(0, 999), st.integers(1, 9000))
def test_a_weighted_scatter_takes_weights_of_either_sign(seed, size):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(size, 3)), rng.normal(size=size).round()
    assert_allclose(weighted_scatter(x, weights), (x.T * weights) @ x, atol=1e-9)


@given(st.integers(0, 999), st.integers(1, 150))
def test_the_inverse_root_is_that_of_the_cholesky_factor(seed, size):
    covariance = gram(np.random.default_rng(seed).normal(size=(size, size + 5)))
    expected = np.linalg.inv(np.linalg.cholesky(covariance))
    assert_allclose(inverse_root(covariance), expected, atol=1e-10)
