"""The Gaussian mixture on SNR that weighs the components (2015, Eq. 2)."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.linalg import log_normalised, log_sum_exp
from kaldi_mplda.model.gaussians import Gaussians, fit_gaussians
from kaldi_mplda.parallel import cached_property

MIN_STD_DB = 0.5  # Without a floor, a component would collapse onto an SNR that many copies share.
_TAIL_DB = 200.0  # The peak of an outer component's weight is sought this far from its mean.
_FIT_STEP_DB = 0.1  # SNRs are binned this finely, so that EM costs the same for any corpus.
# A component with less than this part of an even share of the data has fitted a few outliers.
_SMALL_WEIGHT = 0.1
# A stray reading, such as 100 dB for digital silence, must not take a component. The fit leaves out
# SNRs farther from the middle of these percentiles than this many times their distance apart.
_USUAL_PERCENTILES, _OUTLIER_WIDTHS = (2, 98), 1.5


@dataclass(frozen=True, eq=False)
class Gate:
    """The `weights` π, `means` μ and `stds` σ, each (K,) and sorted by μ. μ and σ are in dB."""

    weights: Floats
    means: Floats
    stds: Floats

    @classmethod
    def flat(cls, weights: Floats) -> "Gate":
        """The gate of a model that has no use for SNR: γ = π everywhere."""
        return cls(weights / weights.sum(), np.zeros(len(weights)), np.ones(len(weights)))

    def log_posteriors(self, snr: Floats) -> Floats:
        """log γ, (n, K). An SNR of NaN is unknown, and gets the prior."""
        joint = self.log_joint(np.clip(snr, *self.span))
        joint[np.isnan(snr)] = np.log(self.weights)
        return log_normalised(joint)

    def log_joint(self, snr: Floats) -> Floats:
        """log π_k N(ℓ | μ_k, σ_k²), (n, K)."""
        gaussians = Gaussians(self.weights, self.means[:, None], self.stds[:, None] ** 2)
        return gaussians.log_joint(snr[:, None])

    @cached_property
    def span(self) -> tuple[float, float]:
        """The SNRs beyond which γ is held constant.

        The widest component wins in both tails, so unguarded, very noisy speech would be called
        clean. We stop where the outer component's weight peaks.
        """
        if len(self.means) == 1:
            return self.means[0], self.means[0]
        return self._peak(0, -_TAIL_DB), self._peak(len(self.means) - 1, _TAIL_DB)

    def boundaries(self) -> Floats:
        """The K - 1 SNRs at which one component hands over to the next."""
        grids = np.linspace(self.means[:-1], self.means[1:], 1001, axis=1)
        gaps = [np.abs(np.diff(self.log_joint(grid))[:, k]) for k, grid in enumerate(grids)]
        return np.array([grid[np.argmin(gap)] for grid, gap in zip(grids, gaps, strict=True)])

    def _peak(self, k: int, reach: float) -> float:
        """The SNR within `reach` of component k's mean at which its weight is highest."""
        near, far = self.means[k], self.means[k] + reach
        for _ in range(4):
            grid = np.linspace(near, far, 401)
            joint = self.log_joint(grid).T
            best = int(np.argmax(joint[k] - log_sum_exp(np.delete(joint, k, axis=0))))
            near, far = grid[max(best - 1, 0)], grid[min(best + 1, 400)]
        return float(grid[best])


def fit_gate(snr: Floats, n_components: int) -> Gate:
    """Fit by EM from a few fixed starts. With fewer distinct SNRs, it has fewer components."""
    low, high = np.percentile(snr, _USUAL_PERCENTILES)
    if high > low:
        snr = snr[np.abs(snr - (low + high) / 2) <= _OUTLIER_WIDTHS * (high - low)]
    _, cells, counts = np.unique(
        np.round(snr / _FIT_STEP_DB), return_inverse=True, return_counts=True
    )
    points = np.bincount(cells, snr) / counts
    size = min(n_components, len(points))
    middles = (np.arange(size) + 0.5) / size
    starts = [
        np.quantile(snr, middles),
        points[(middles * len(points)).astype(int)],
        points[0] + middles * (points[-1] - points[0]),
    ]
    shares = counts / len(snr)
    fits = [
        fit_gaussians(points[:, None], shares, _start(means), MIN_STD_DB**2, tolerance=1e-6)
        for means in starts
    ]
    best = max(fits, key=lambda fit: (*_soundness(fit[0]), fit[1]))[0]
    order = np.argsort(best.means[:, 0])
    return Gate(best.weights[order], best.means[order, 0], np.sqrt(best.variances[order, 0]))


def _start(means: Floats) -> Gaussians:
    """Equal weights, and spreads that reach halfway to the nearest other mean."""
    gaps = np.diff(means) if len(means) > 1 else np.zeros(1)
    stds = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))[: len(means)] / 2
    variances = np.maximum(stds, MIN_STD_DB) ** 2
    return Gaussians(np.ones(len(means)) / len(means), means[:, None], variances[:, None])


def _soundness(fit: Gaussians) -> tuple[bool, bool]:
    """Whether the means are all distinct, and whether no component is tiny.

    Fits are ranked by these two first, and only then by their likelihood.
    """
    distinct = (np.diff(np.sort(fit.means[:, 0])) > _FIT_STEP_DB / 2).all()
    return bool(distinct), bool(fit.weights.min() > _SMALL_WEIGHT / len(fit.weights))
