"""Each preprocessing step, fitted and applied, against its formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from kaldi_mplda import DataWarning, MixturePlda, Utterances
from kaldi_mplda.linalg import toward_isotropy
from kaldi_mplda.model import local_steps
from kaldi_mplda.model.local_steps import Crowding, LocalWhitening
from kaldi_mplda.simulation import Simulator

D = 6
SAMPLE = Simulator(D, contrast=6).sample([8] * 120)
X, SPEAKERS = SAMPLE.vectors.astype(float), SAMPLE.speakers
PAIRED = np.arange(len(X)) // 2


def fit(originals=None, **settings):
    data = Utterances.of(X, originals=originals)
    return MixturePlda(1, shrink="none", **settings).fit(data, SPEAKERS)


def normalised(x):
    return x * np.sqrt(D) / np.linalg.norm(x, axis=1, keepdims=True)


def about_means(x, groups, weights=None):
    """The weighted covariance of rows about the mean of their group."""
    weights = np.ones(len(x)) if weights is None else weights
    means = {g: np.average(x[groups == g], 0, weights[groups == g]) for g in set(groups)}
    return np.cov((x - [means[g] for g in groups]).T, aweights=weights, bias=True)


def whitened(x, covariance, share):
    return normalised(
        np.linalg.solve(np.linalg.cholesky(toward_isotropy(covariance, share)), x.T).T
    )


def test_plain_preprocessing_centres_whitens_partly_and_normalises():
    expected = whitened(X - X.mean(axis=0), about_means(X, SPEAKERS), 0.5)
    assert_allclose(fit().transform(X), expected, atol=1e-9)


def test_a_power_comes_before_centring():
    y = np.sign(X) * abs(X) ** 0.6
    expected = whitened(y - y.mean(axis=0), about_means(y, SPEAKERS), 0.5)
    assert_allclose(fit(power=0.6).transform(X), expected, atol=1e-9)


def test_the_papers_preprocessing_ends_with_white_speakers_and_ordered_axes():
    y = MixturePlda(1, preset="paper", lda_dim=4).fit(X, SPEAKERS).transform(X)
    assert_allclose(about_means(y, SPEAKERS), np.eye(4), atol=1e-9)
    total = np.cov(y.T, bias=True)
    assert_allclose(total, np.diag(np.sort(np.diag(total))[::-1]), atol=1e-9)


@pytest.mark.parametrize("n_copied", [len(X), 100])
def test_noise_whitening_adds_the_covariance_among_copies(n_copied):
    originals = np.r_[PAIRED[:n_copied], np.arange(n_copied, len(X))]
    votes = 1 / np.bincount(originals)[originals]
    noise = 2 * about_means(X[:n_copied], PAIRED[:n_copied])  # a pair has one degree of freedom
    covariance = about_means(X, SPEAKERS, votes) + 3 * noise
    expected = whitened(X - np.average(X, 0, votes), covariance, 0.5)
    assert_allclose(fit(originals, noise_whitening=3).transform(X), expected, atol=1e-9)


def test_noise_whitening_says_when_it_has_no_copies():
    with pytest.warns(DataWarning, match="no noise to whiten"):
        fit(noise_whitening=3)


@pytest.mark.parametrize("originals", [PAIRED, None])
def test_noise_boost_adds_it_to_the_residual(originals):
    plain, boosted = fit(originals), fit(originals, noise_boost=0.7)
    y = plain.transform(X)
    noise = about_means(y, SPEAKERS) if originals is None else 2 * about_means(y, PAIRED)
    assert_allclose(boosted.residuals_, plain.residuals_ + 0.7 * noise, atol=1e-9)


def test_local_centring_subtracts_the_centres_of_nearby_clusters_of_speakers():
    y, model = fit().transform(X), fit(local_centring=0.6)
    means = y.reshape(120, 8, D).mean(axis=1)
    labels = local_steps.cluster_speakers(means, 32)
    centres = np.array([means[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    assert len(centres) > 3
    assert np.bincount(labels).min() >= 10
    nearness = y @ normalised(centres).T / np.linalg.norm(y.T @ y / len(y))
    weights = softmax(nearness + np.log(np.bincount(labels)), axis=1)
    assert_allclose(model.transform(X), normalised(y - 0.6 * weights @ centres), atol=1e-9)


def test_local_whitening_applies_one_matrix_for_each_direction():
    y, model = fit().transform(X), fit(local_whitening=0.3)
    step = model.backend.preprocessing.find(LocalWhitening)
    pairs = list(zip(step.axes, np.hsplit(step.slopes, len(step.axes)), strict=True))
    changes = [sum((axis @ c) * (c @ slope) for axis, slope in pairs) for c in y - step.centre]
    assert_allclose(model.transform(X), normalised(y - changes), atol=1e-9)


def test_crowding_is_the_mean_of_the_highest_scores_against_its_landmarks(monkeypatch):
    plda = fit()
    others = Simulator(D, contrast=6).sample([1] * 60).vectors.astype(float)
    monkeypatch.setattr(local_steps, "_imaginary_speakers", lambda _: plda.transform(others))
    crowded = fit(crowding=0.1)
    assert crowded.backend.preprocessing.find(Crowding)
    crowding = np.sort(plda.score_matrix(X, others))[:, -4:-1].mean(axis=1)
    scales = np.exp(0.1 * np.clip((crowding - crowding.mean()) / crowding.std(), -3, 3))
    assert_allclose(crowded.transform(X), plda.transform(X) * scales[:, None], atol=1e-4)
