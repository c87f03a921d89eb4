"""Optional steps of the preprocessing. Training keeps each only where held-out speakers gain."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows, thinned
from kaldi_mplda.model.linalg import diagonalise, gram, log_normalised, row_dots, scaled_to_length
from kaldi_mplda.model.mixture import Mixture

N_CENTROIDS = 32
_NEAREST_SHARE = 0.025
_MAX_DEVIATIONS = 3


@dataclass(frozen=True, eq=False)
class Warp:
    """Put `origin` (D,) back on centred vectors, raise each value to `power` (1,) keeping its
    sign, and subtract `offset` (D,). A root evens out embeddings that come from a rectifier."""

    power: Floats
    origin: Floats
    offset: Floats

    def __call__(self, x: Floats) -> Floats:
        return signed_power(x + self.origin, float(self.power[0])) - self.offset


def signed_power(x: Floats, power: float) -> Floats:
    return x if power == 1 else np.copysign(np.abs(x) ** power, x)


@dataclass(frozen=True, eq=False)
class LocalCentring:
    """Subtract part of the nearby cluster's centre (a sex, a corpus), which hard impostors share.

    Cluster c has weight softmax(`keys` y + `log_sizes`) and subtracts `shifts[c]`; both (C, D).
    """

    keys: Floats
    log_sizes: Floats
    shifts: Floats

    def __call__(self, y: Floats) -> Floats:
        weights = np.exp(log_normalised(y @ self.keys.T + self.log_sizes))
        return scaled_to_length(y - weights @ self.shifts)

    @classmethod
    def fit(cls, y: Floats, weights: Floats, share: float) -> "LocalCentring":
        """`y` (n, D) has length √D, and `weights` (n,) balances the speakers."""
        centroids, sizes = spherical_k_means(y, weights, N_CENTROIDS)
        # Sharpness: one unit of the softmax is the spread of dot products between strangers.
        spread = np.linalg.norm((y.T * weights) @ y / weights.sum())
        return cls(scaled_to_length(centroids) / spread, np.log(sizes), share * centroids)


def spherical_k_means(y: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    """At most `size` weighted means of the rows of `y`, clustered by angle, and their weights."""
    marks = (np.arange(size) + 0.5) / size * weights.sum()
    centroids = y[np.unique(np.searchsorted(np.cumsum(weights), marks))]
    for _ in range(8):
        clusters = [rows for _, rows in group_rows(nearest(y, centroids))]
        sizes = np.array([weights[rows].sum() for rows in clusters])
        centroids = np.array([weights[rows] @ y[rows] for rows in clusters]) / sizes[:, None]
    return centroids, sizes


def nearest(y: Floats, centroids: Floats) -> Ints:
    return (y @ scaled_to_length(centroids).T).argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Crowding:
    """Lengthen a vector that resembles many training speakers, which lowers all of its scores.

    This is a score normalisation that needs no cohort. The vector's mean scores against L
    training speakers are `landmarks` y + `biases` less a term of its own, |`axes` y - `centre`|².
    Its crowding is the mean of the highest few; `scaling` (3,) holds the mean and spread of that
    in training, and the log of the factor by which one spread lengthens the vector.
    """

    landmarks: Floats
    biases: Floats
    axes: Floats
    centre: Floats
    scaling: Floats

    def __call__(self, y: Floats) -> Floats:
        mean, spread, strength = self.scaling
        deviations = np.clip((self.measure(y) - mean) / spread, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return y * np.exp(strength * deviations)[:, None]

    def measure(self, y: Floats) -> Floats:
        scores = y @ self.landmarks.T + self.biases
        count = min(max(3, round(_NEAREST_SHARE * len(self.biases))), len(self.biases) - 1)
        scores.partition(-count - 1, axis=1)
        best = scores[:, -count - 1 :]
        own = y @ self.axes.T - self.centre
        # The very best is left out: for a training vector it is its own speaker.
        return (best.sum(axis=1) - best.max(axis=1)) / count - row_dots(own, own)

    @classmethod
    def fit(
        cls, y: Floats, speakers: Ints, plda: Mixture, lda: Floats, strength: float, own: float
    ) -> "Crowding":
        """`plda` has one component and models `lda @ y`. `own` weighs the vector's own term."""
        psi, axes = diagonalise(plda.residuals[0], gram(plda.loadings[0]))
        cross = psi / (1 + 2 * psi)  # llr(u, v) = Σ cross u v - Σ square (u² + v²) + constant
        square = cross * psi / (2 + 2 * psi)
        centre, axes = plda.means[0] @ axes, axes.T @ lda
        u = y @ axes.T - centre
        people = [u[rows] for _, rows in group_rows(speakers)]
        means = np.array([each.mean(axis=0) for each in people]) * cross
        squares = np.array([(each**2).mean(axis=0) for each in people])
        roots = np.sqrt(own * square)
        parts = (
            means @ axes,
            -means @ centre - squares @ square,
            axes * roots[:, None],
            centre * roots,
        )
        seen = cls(*parts, np.zeros(3)).measure(thinned(y, 2000))
        return cls(*parts, np.array([seen.mean(), max(seen.std(), 1e-3), strength]))
