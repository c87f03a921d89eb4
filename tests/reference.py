"""Slow, obvious formulas that the fast paths are tested against, and models to try them on."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from kaldi_mplda import MixturePlda
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import FullMixture, SharedMixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.steps import Centring, LengthNormalisation, Whitening


def random_mixture(rng, size, dimension, factors, strength=1.0):
    """Unequal components with non-zero means."""
    shared = rng.normal(size=(dimension, factors))
    loadings = shared + 0.4 * rng.normal(size=(size, dimension, factors))
    roots = rng.normal(size=(size, dimension, 2 * dimension)) / np.sqrt(2 * dimension)
    return FullMixture(
        0.3 * rng.normal(size=(size, dimension)),
        loadings / np.sqrt(factors),
        roots @ roots.transpose(0, 2, 1) * rng.uniform(0.5, 1.5, (size, 1, 1)) / strength,
    )


def random_shared_mixture(rng, size, dimension, factors, strength=1.0):
    """The same in a basis that is not orthogonal."""
    shape = size, dimension
    return SharedMixture(
        np.eye(dimension) + 0.4 * rng.normal(size=(dimension, dimension)) / np.sqrt(dimension),
        0.3 * rng.normal(size=shape),
        rng.uniform(0.2, 1.5, shape) * (np.arange(dimension) < factors),
        rng.uniform(0.5, 1.5, shape) / strength,
    )


def random_model(
    rng, size=3, dimension=6, factors=4, strength=1.0, pooling="posterior", shared=False
):
    weights = rng.uniform(1, 2, size)
    gate = Gate(weights / weights.sum(), 5 + 8.0 * np.arange(size), 3 + 1.5 * np.arange(size))
    first = np.eye(dimension) + 0.3 * rng.normal(size=(dimension, dimension)) / np.sqrt(dimension)
    return MixturePlda.from_backend(
        MixtureBackend(
            Preprocessing(
                (
                    Centring(0.2 * rng.normal(size=dimension)),
                    Whitening(first),
                    LengthNormalisation(),
                )
            ),
            (random_shared_mixture if shared else random_mixture)(
                rng, size, dimension, factors, strength
            ),
            gate,
            "snr",
            pooling,
            np.array([[-100, 200], [1e-3, 1e3]]),
        )
    )


def utterances(rng, model, count):
    return rng.normal(size=(count, model.backend.input_dimension)), rng.uniform(0, 30, count)


def log_gamma(model, snr, top_n=None):
    values = model.backend.gate.log_posteriors(np.array([snr], float))[0]
    values[np.argsort(-values)[top_n or len(values) :]] = -np.inf
    return values


def joint_gaussian_score(model, enroll, test, enroll_gate, test_gate, count=1):
    """Eq. 4 of the papers, written out. The gates are log γ; `enroll` is a mean of `count`."""
    x, y = model.transform(enroll), model.transform(test)
    m, V, S = model.means_, model.loadings_, model.residuals_
    own_x = [V[k] @ V[k].T + S[k] / count for k in range(len(m))]
    own_y = [V[k] @ V[k].T + S[k] for k in range(len(m))]
    density = multivariate_normal.logpdf
    same = [
        enroll_gate[s]
        + test_gate[t]
        + density(
            np.r_[x, y],
            np.r_[m[s], m[t]],
            np.block([[own_x[s], V[s] @ V[t].T], [V[t] @ V[s].T, own_y[t]]]),
        )
        for s in range(len(m))
        for t in range(len(m))
    ]
    alone_x = [enroll_gate[k] + density(x, m[k], own_x[k]) for k in range(len(m))]
    alone_y = [test_gate[k] + density(y, m[k], own_y[k]) for k in range(len(m))]
    return logsumexp(same) - logsumexp(alone_x) - logsumexp(alone_y)


def joint_gaussian_matrix(model, enroll, test, enroll_snr, test_snr, top_n=None, counts=None):
    counts = np.ones(len(enroll)) if counts is None else counts
    return np.array(
        [
            [
                joint_gaussian_score(
                    model, x, y, log_gamma(model, a, top_n), log_gamma(model, b, top_n), n
                )
                for y, b in zip(test, test_snr, strict=True)
            ]
            for x, a, n in zip(enroll, enroll_snr, counts, strict=True)
        ]
    )


def factor_terms(model, vector, snr):
    """w (K,), b (K, M) and B (K, M, M) of one utterance."""
    x, m, V, S = model.transform(vector), model.means_, model.loadings_, model.residuals_
    fits = [multivariate_normal.logpdf(x, m[k], V[k] @ V[k].T + S[k]) for k in range(len(m))]
    joint = log_gamma(model, snr) + fits
    projections = np.linalg.solve(S, V).transpose(0, 2, 1)
    b = np.einsum("kmd,kd->km", projections, x - m)
    return np.exp(joint - logsumexp(joint)), b, projections @ V


def pooled_score(model, enroll, enroll_snr, shares, test, test_snr, blend=None):
    """Pooled enrolment with the speaker's own precision, or with the one `blend` makes of it."""
    terms = [factor_terms(model, x, snr) for x, snr in zip(enroll, enroll_snr, strict=True)]
    w, b_test, B = factor_terms(model, test, test_snr)
    eye = np.eye(B.shape[1])
    counts = sum(d * w_j for d, (w_j, _, _) in zip(shares, terms, strict=True))
    b = sum(d * w_j @ b_j for d, (w_j, b_j, _) in zip(shares, terms, strict=True))
    L = eye + np.tensordot(counts, B, 1)
    if blend:
        z, proportions = np.linalg.solve(L, b), blend(counts[None])[0]
        sizes = np.array([np.trace(np.linalg.solve(eye + B.mean(axis=0), part)) for part in B])
        L = eye + np.tensordot(proportions, B, 1) * (counts @ sizes) / (proportions @ sizes)
        b = L @ z

    def g(b, L):
        return (b @ np.linalg.solve(L, b) - np.linalg.slogdet(L)[1]) / 2

    llrs = [g(b + b_test[t], L + B[t]) - g(b, L) - g(b_test[t], eye + B[t]) for t in range(len(B))]
    return logsumexp(llrs, b=w)


def all_pairs(n_enroll, n_test):
    return np.argwhere(np.ones((n_enroll, n_test)))
