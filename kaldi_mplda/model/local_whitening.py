"""Speakers of different kinds vary in different directions. Undo that, to first order.

A speaker's kind is its place along the few strongest speaker directions. We regress the within-
and between-speaker covariances on it, and bend the space so that one PLDA fits every kind better.
"""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_rows, run_starts
from kaldi_mplda.model.linalg import diagonalise, gram, row_dots, scaled_to_length, toward_isotropy
from kaldi_mplda.model.mixture import Mixture

_KINDS = 6
_BETWEEN_WEIGHT = 0.6


@dataclass(frozen=True, eq=False)
class LocalWhitening:
    """With c = y - `centre`, subtract Σ_j (`axes[j]` · c) c S_j and normalise the length.

    `axes` is (J, D), and `slopes` (D, J D) holds the matrices S_j side by side.
    """

    centre: Floats
    axes: Floats
    slopes: Floats

    def __call__(self, y: Floats) -> Floats:
        centred = y - self.centre
        bends = (centred @ self.slopes).reshape(len(y), len(self.axes), -1)
        return scaled_to_length(y - ((centred @ self.axes.T)[:, None] @ bends)[:, 0])

    @classmethod
    def fit(
        cls, y: Floats, speakers: Ints, plda: Mixture, strength: float
    ) -> "LocalWhitening | None":
        """`plda` is the unshrunk model of `y`. None if the data show no such differences."""
        psi, basis = diagonalise(
            toward_isotropy(plda.residuals[0], 0.05), toward_isotropy(gram(plda.loadings[0]), 0.1)
        )
        people = [y[rows] @ basis for _, rows in group_rows(speakers)]
        sizes = np.array([len(own) for own in people])
        shares = np.sqrt(sizes) / np.sqrt(sizes).sum()
        means = np.array([own.mean(axis=0) for own in people])
        residuals = [own - mean for own, mean in zip(people, means, strict=True)]
        r, centre = np.vstack(residuals), shares @ means
        z = means - centre
        spreads = np.sqrt(shares @ z[:, :_KINDS] ** 2) + 1e-30
        kinds = shares[:, None] * z[:, :_KINDS] / spreads  # weighted, with mean 0 and variance 1
        z[:, :_KINDS] = 0

        def within(weights: Floats) -> Floats:
            return (r.T * np.repeat(weights / sizes, sizes)) @ r

        # How far each speaker's own covariance lies from the mean one gives the slopes' error.
        average = within(shares)
        own = np.array(
            [(gram(part if len(part) < len(psi) else part.T) ** 2).sum() for part in residuals]
        )
        shared = np.add.reduceat(row_dots(r @ average, r), run_starts(sizes))
        distances = own / sizes**2 - 2 * shared / sizes + (average**2).sum()

        d = 1 / (1 + 2 * psi)
        gains = np.outer(d, d) / (np.add.outer(psi * d, psi * d) + 1e-30)
        back, kept, slopes = np.linalg.inv(basis), [], []
        for j, kind in enumerate(kinds.T):
            slope = within(kind)
            trust = min(3 * (1 - kind**2 @ distances / ((slope**2).sum() + 1e-300)), 1)
            if trust > 0:
                slope -= _BETWEEN_WEIGHT * gains * ((z.T * kind) @ z)
                size = strength * trust * psi[j] / (1 + psi[j]) / spreads[j]
                kept.append(j)
                slopes.append(size * basis @ slope @ back)
        return cls(centre @ back, basis[:, kept].T.copy(), np.hstack(slopes)) if kept else None
