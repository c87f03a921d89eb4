"""Steps that treat a vector by where it lies among the speakers.

None of them may store anything that stands for one training speaker: people share model files.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kaldi_mplda.arrays import (
    Floats,
    Ints,
    group_means,
    group_rows,
    map_rows,
    shuffle_keys,
    thinned,
)
from kaldi_mplda.errors import InputError
from kaldi_mplda.linalg import (
    diagonalise,
    gram,
    log_sum_exp,
    row_dots,
    scaled_to_length,
    toward_isotropy,
    weighted_scatter,
)
from kaldi_mplda.model.mixture import FullMixture, SharedMixture
from kaldi_mplda.model.steps import Step, stored

CLUSTER_SPEAKERS = 10  # A stored mean averages at least this many speakers, to reveal none of them.
_CLUSTERS = 32  # More clusters cost time in scoring, and gain little.

# These values serve local whitening.
_DIRECTIONS = 3  # Each speaker direction that is regressed on costs a D × D product in scoring.
_BETWEEN_WEIGHT = 0.6  # The between-speaker slope rests on fewer data, so it counts for less.
_INVERTIBLE_SHRINKS = 0.05, 0.1  # These keep the within- and between-speaker covariance invertible.
_TRUST_RATE = 3  # A slope is used in full once a third of its square is beyond sampling error.

# These values serve crowding.
_LANDMARKS = 512  # Scoring compares each vector with this many synthetic speakers.
_NEAREST_SHARE = 0.025  # As in adaptive score normalisation, only the highest scores count.
_FEWEST_NEAREST = 3  # A mean of fewer scores would be too noisy.
_MAX_DEVIATIONS = 3  # Standardised crowding is clipped here, so that no outlier is scaled far.


def cluster_speakers(means: Floats, most: int, least: int = CLUSTER_SPEAKERS) -> Ints:
    """Divide speakers' means (S, D) into up to `most` clusters of `least` speakers or more.

    The largest cluster is split repeatedly along its first principal component. K-means would grow
    each cluster around one speaker, whom its centre would then resemble.
    """
    labels = np.zeros(len(means), np.intp)
    for new in range(1, most):
        rows = np.flatnonzero(labels == np.bincount(labels).argmax())
        if len(rows) < 2 * least:
            break
        x = means[rows] - means[rows].mean(axis=0)
        projections = shuffle_keys(x) - 0.5
        for _ in range(10):  # This is the power method.
            projections = x @ (projections @ x) / (np.linalg.norm(projections @ x) or 1)
        cut = np.clip((projections < 0).sum(), least, len(rows) - least)
        labels[rows[np.argsort(projections)[cut:]]] = new
    return labels


@dataclass(frozen=True, eq=False)
class LocalCentring(Step):
    """Subtract part of the centre of the nearby cluster of speakers, such as one sex or corpus.

    A target shares that centre with its hardest impostors, so it says little about who speaks.

    Cluster c has weight softmax(`keys` y + `log_sizes`), and subtracts `shifts[c]`.
    """

    name = "local-centring"
    keys: Floats = stored("<ClusterKeys>", "C D")
    log_sizes: Floats = stored("<ClusterLogSizes>", "C")
    shifts: Floats = stored("<ClusterShifts>", "C D")

    @classmethod
    def fit(cls, y: Floats, speakers: Ints, share: float) -> "LocalCentring":
        means, weights = group_means(y, speakers), 1 / np.bincount(speakers)[speakers]
        labels = cluster_speakers(means, _CLUSTERS)
        centres = group_means(means, labels)
        # The softmax's temperature is the standard deviation of dot products between different
        # speakers.
        spread = float(np.linalg.norm(weighted_scatter(y, weights) / len(means)))
        keys = scaled_to_length(centres) / spread
        return cls(keys, np.log(np.bincount(labels)), share * centres)

    def __call__(self, y: Floats) -> Floats:
        nearness = self.keys @ y.T + self.log_sizes[:, None]
        weights = np.exp(nearness - log_sum_exp(nearness.copy()))
        return scaled_to_length(y - weights.T @ self.shifts)


@dataclass(frozen=True, eq=False)
class LocalWhitening(Step):
    """Speakers of different kinds vary in different directions. Undo that, to first order.

    A speaker's kind is its position along the few strongest speaker directions. We regress the
    within- and between-speaker covariances on it. With c = y - `centre`, the step subtracts
    Σ_j (`axes[j]` · c) c S_j and normalises the length; `slopes` holds the S_j side by side.
    """

    name = "local-whitening"
    centre: Floats = stored("<BendCentre>", "D")
    axes: Floats = stored("<BendAxes>", "J D")
    slopes: Floats = stored("<BendSlopes>", "D JD")

    @classmethod
    def fit(cls, y: Floats, speakers: Ints, plda: FullMixture, strength: float) -> Step | None:
        """The result is None if every slope is within its sampling error."""
        covariances = plda.residuals[0], gram(plda.loadings[0])
        residual, between = map(toward_isotropy, covariances, _INVERTIBLE_SHRINKS)
        psi, basis = diagonalise(residual, between)
        u, sizes = map_rows(partial(np.dot, b=basis.astype(y.dtype)), y), np.bincount(speakers)
        shares, means = np.sqrt(sizes) / np.sqrt(sizes).sum(), group_means(u, speakers)
        r, centre = np.subtract(u, means.astype(u.dtype)[speakers], out=u), shares @ means
        z = means - centre
        spreads = np.sqrt(shares @ z[:, :_DIRECTIONS] ** 2) + 1e-30
        kinds = shares[:, None] * z[:, :_DIRECTIONS] / spreads
        z[:, :_DIRECTIONS] = 0

        def within(weights: Floats) -> Floats:
            return weighted_scatter(r, (weights / sizes)[speakers])

        # The sampling error of a slope comes from the squared distance between each speaker's own
        # covariance and the average one.
        average, parts = within(shares), (r[rows] for _, rows in group_rows(speakers))
        own = np.array([(gram(p if len(p) < len(psi) else p.T) ** 2).sum() for p in parts])
        metric = average.astype(r.dtype)
        shared = np.bincount(speakers, map_rows(lambda x: row_dots(x @ metric, x), r))
        distances = own / sizes**2 - 2 * shared / sizes + (average**2).sum()

        d = 1 / (1 + 2 * psi)
        gains = np.outer(d, d) / (np.add.outer(psi * d, psi * d) + 1e-30)
        back, kept, slopes = basis.T @ residual, [], []
        for j, kind in enumerate(kinds.T):
            slope = within(kind)
            trust = min(_TRUST_RATE * (1 - kind**2 @ distances / ((slope**2).sum() + 1e-300)), 1)
            if trust > 0:
                slope -= _BETWEEN_WEIGHT * gains * ((z.T * kind) @ z)
                size = strength * trust * psi[j] / (1 + psi[j]) / spreads[j]
                kept.append(j)
                slopes.append(size * basis @ slope @ back)
        return cls(centre @ back, basis[:, kept].T.copy(), np.hstack(slopes)) if kept else None

    def __call__(self, y: Floats) -> Floats:
        centred = y - self.centre
        changes = (centred @ self.slopes).reshape(len(y), len(self.axes), -1)
        return scaled_to_length(y - ((centred @ self.axes.T)[:, None] @ changes)[:, 0])


@dataclass(frozen=True, eq=False)
class Crowding(Step):
    """Lengthen a vector that lies where speakers are many, which lowers all of its scores.

    This is a score normalisation that needs no cohort. The vector's scores against L imaginary
    speakers are `landmarks` y + `biases`, less a term of its own, |`axes` y - `centre`|². Its
    crowding is the mean of the highest few. `scaling` holds the mean and standard deviation of
    that in training, and the log of the factor by which one deviation lengthens the vector.
    """

    name = "crowding"
    landmarks: Floats = stored("<Landmarks>", "L D")
    biases: Floats = stored("<LandmarkBiases>", "L")
    axes: Floats = stored("<OwnAxes>", "N D")
    centre: Floats = stored("<OwnCentre>", "N")
    scaling: Floats = stored("<CrowdingScale>", "3")

    def __post_init__(self) -> None:
        if len(self.landmarks) < 2 or self.scaling[1] <= 0 or not 0 <= self.scaling[2] <= 1:
            raise InputError("crowding needs 2 landmarks, a positive spread and a strength up to 1")

    @classmethod
    def fit(
        cls, y: Floats, speakers: Ints, plda: SharedMixture, strength: float, own_weight: float
    ) -> "Crowding":
        # Along these axes the residual is I, and llr(u, v) = Σ cross u v - Σ square (u² + v²) + c.
        spreads = np.sqrt(plda.residuals[0])
        axes, psi = plda.basis / spreads, (plda.loadings[0] / spreads) ** 2
        cross = psi / (1 + 2 * psi)
        square, centre = cross * psi / (2 + 2 * psi), plda.means[0] / spreads
        people = _imaginary_speakers(group_means(y, speakers)) @ axes - centre
        roots = np.sqrt(own_weight * square)
        arrays = (
            people * cross @ axes.T,
            -people * cross @ centre - people**2 @ square,
            (axes * roots).T,
            centre * roots,
        )
        seen = cls(*arrays, np.ones(3)).measure(thinned(y, 2000))
        return cls(*arrays, np.array([seen.mean(), max(seen.std(), 1e-3), strength]))

    def __call__(self, y: Floats) -> Floats:
        mean, spread, strength = self.scaling
        deviations = np.clip((self.measure(y) - mean) / spread, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return y * np.exp(strength * deviations)[:, None]

    def measure(self, y: Floats) -> Floats:
        scores = y @ self.landmarks.T + self.biases
        count = min(
            max(_FEWEST_NEAREST, round(_NEAREST_SHARE * len(self.biases))), len(self.biases) - 1
        )
        scores.partition(-count - 1, axis=1)
        # The single highest score is too noisy, so the mean leaves it out.
        best = scores[:, -count - 1 :]
        own = y @ self.axes.T - self.centre
        return (best.sum(axis=1) - best.max(axis=1)) / count - row_dots(own, own)


def _imaginary_speakers(means: Floats) -> Floats:
    """Draw speakers from a Gaussian mixture on the real speakers' means.

    The mixture has a component for each cluster, and all components share one covariance.
    """
    labels, rng = cluster_speakers(means, _CLUSTERS), np.random.default_rng(0)
    centres = group_means(means, labels)[labels]
    # The draws use the covariance's symmetric root, which depends on the covariance alone. Another
    # factorisation could reveal individual speakers.
    _, sizes, axes = np.linalg.svd((means - centres) / np.sqrt(len(means)), full_matrices=False)
    drawn = np.sort(labels)[np.arange(_LANDMARKS) * len(labels) // _LANDMARKS]
    offsets = rng.standard_normal((_LANDMARKS, means.shape[1])) @ axes.T * sizes @ axes
    return group_means(means, labels)[drawn] + offsets
