"""A Gaussian mixture with diagonal covariances: on SNR for the gate, or on the vectors."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, blocks, thinned
from kaldi_mplda.model.linalg import log_normalised, log_sum_exp
from kaldi_mplda.model.preprocessing import Preprocessing

_CLUSTER_SAMPLE = 10_000


@dataclass(frozen=True, eq=False)
class Gaussians:
    """`weights` (K,), and `means` and `variances` (K, D)."""

    weights: Floats
    means: Floats
    variances: Floats

    def log_joint(self, x: Floats) -> Floats:
        """log π_k N(x | μ_k, σ_k²), (n, K)."""
        precisions = 1 / self.variances
        constants = (self.means**2 * precisions + np.log(2 * np.pi * self.variances)).sum(axis=1)
        fit = x @ (self.means * precisions).T - (x**2 @ precisions.T + constants) / 2
        return np.log(self.weights) + fit


def fit_gaussians(
    points: Floats, shares: Floats, start: Gaussians, floor: float, tolerance: float
) -> tuple[Gaussians, float]:
    """EM on weighted points (n, D). Returns the mixture and its mean log-likelihood."""
    fit, previous = start, -np.inf
    for _ in range(500):
        joint = fit.log_joint(points)
        density = log_sum_exp(joint.T.copy())
        likelihood = float(shares @ density)
        if likelihood - previous < tolerance:
            break
        mass = (np.exp(joint - density[:, None]) * shares[:, None] + 1e-15).T
        weights = mass.sum(axis=1)
        means = mass @ points / weights[:, None]
        variances = np.maximum(mass @ points**2 / weights[:, None] - means**2, floor)
        fit, previous = Gaussians(weights / weights.sum(), means, variances), likelihood
    return fit, likelihood


def cluster_posteriors(vectors: Floats, preprocessing: Preprocessing, size: int) -> Floats:
    """γ (n, K) from the vectors alone, starting from slices along their main direction."""
    x = preprocessing(thinned(vectors, _CLUSTER_SAMPLE))
    main = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))[1][:, -1]
    slices = np.array_split(np.argsort(x @ main), min(size, len(x)))
    means = np.array([x[rows].mean(axis=0) for rows in slices])
    floor = 0.01 * x.var(axis=0).mean()
    variances = np.tile(np.maximum(x.var(axis=0), floor), (len(means), 1))
    start = Gaussians(np.ones(len(means)) / len(means), means, variances)
    fit = fit_gaussians(x, np.ones(len(x)) / len(x), start, floor, 1e-3)[0]
    joints = [fit.log_joint(preprocessing(vectors[rows])) for rows in blocks(len(vectors), 4096)]
    return np.exp(log_normalised(np.vstack(joints)))
