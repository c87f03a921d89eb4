"""A Gaussian mixture with diagonal covariances: on SNR for the gate, or on the vectors."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.linalg import log_sum_exp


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
    """Run EM on (n, D) points, and return the mixture and its mean log-likelihood.

    `shares` are the points' weights, which sum to 1, and `floor` is the lowest variance.
    """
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
