"""Coordinates in which scoring is a dot product. They derive from the model and are never saved.

Component k has coordinates y = (x - m_k) A_k with unit total covariance, where a share
h = ψ / (1 + ψ) of each direction's variance is the speaker's. If one speaker gave y under
component s and y' under t, a rotation of each side (the canonical variates u and u') leaves only
a correlation ρ_d between u_d and u'_d. The log of Eq. 4's likelihood ratio for that pair is then

    llr_st = Σ_d [ρ u u' - ρ² (u² + u'²) / 2] / (1 - ρ²) - ½ Σ_d log(1 - ρ²)
           = v·v' - ½ Σ_d ρ v² - ½ Σ_d ρ v'² - ½ Σ_d log(1 - ρ²),    v = u √(ρ / (1 - ρ²)).

This is Eq. 13 of 2015 with both sides centred first; as printed, that equation has wrong signs.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.linalg import diagonalise, gram, spectrum
from kaldi_mplda.model.posterior import FactorPosterior, precisions
from kaldi_mplda.parallel import cached_property, parallel_map


@dataclass(frozen=True, eq=False)
class Canonical:
    """The map from y to v for one side of a pair of components.

    It is v = y[:, :r] @ `rotation`, where a 1-D `rotation` stands for a diagonal matrix.
    `correlations` is ρ, and `half_constant` is this side's half of the term -½ Σ_d log(1 - ρ²).
    """

    rotation: Floats
    correlations: Floats
    half_constant: float

    def astype(self, dtype: "np.dtype[Any]") -> tuple[Floats, Floats]:
        """The rotation, and the weights -ρ / 2 of v², in the precision of the work."""
        return self._single if dtype == np.float32 else (self.rotation, -self.correlations / 2)

    @cached_property
    def _single(self) -> tuple[Floats, Floats]:
        return self.rotation.astype(np.float32), (-self.correlations / 2).astype(np.float32)


class Bases:
    """The coordinates of every component, and what scoring derives from them.

    Attributes:
        psi: (K, D) the between- over the within-speaker variance, largest first.
        axes: (K, D, D) A.
        log_dets: (K,) log|V Vᵀ + Σ|.
        rank: r, the number of directions in which any component has speaker variance.
    """

    def __init__(self, means: Floats, loadings: Floats, residuals: Floats) -> None:
        def own(k: int) -> tuple[Floats, Floats]:
            return diagonalise(residuals[k], gram(loadings[k]))

        psi, axes = zip(*parallel_map(own, range(len(means))), strict=True)
        self.means = means
        self.psi = np.array(psi)
        self.rank = max(1, min(loadings.shape[2], int((self.psi > 1e-10).sum(axis=1).max())))
        self.psi[:, self.rank :] = 0
        self.axes = np.array(axes) / np.sqrt(1 + self.psi[:, None])
        self._raw_loadings = loadings
        roots = np.diagonal(np.linalg.cholesky(residuals), axis1=1, axis2=2)
        self.log_dets = 2 * np.log(roots).sum(axis=1) + np.log1p(self.psi).sum(axis=1)
        self._canonicals: dict[tuple[int, int], Canonical] = {}
        self._changes: dict[tuple[int, int], tuple[Floats, Floats]] = {}
        self.frame = lru_cache(64)(self._frame)

    def astype(self, dtype: type[np.floating[Any]]) -> tuple[Floats, Floats]:
        """The axes and the means, in the precision of the work."""
        return self._single if dtype is np.float32 else (self.axes, self.means)

    @cached_property
    def _single(self) -> tuple[Floats, Floats]:
        return self.axes.astype(np.float32), self.means.astype(np.float32)

    @cached_property
    def loadings(self) -> Floats:
        """(K, D, M) V in the coordinates y."""
        return np.swapaxes(self.axes, 1, 2) @ self._raw_loadings

    @cached_property
    def projections(self) -> Floats:
        """(K, D, M): y @ projections[k] is b_k = V_kᵀ Σ_k⁻¹ (x - m_k)."""
        return self.loadings * (1 + self.psi[:, :, None])

    @cached_property
    def gains(self) -> Floats:
        """B_k = V_kᵀ Σ_k⁻¹ V_k, (K, M, M)."""
        return np.swapaxes(self.loadings, 1, 2) @ self.projections

    def change(self, source: int, target: int) -> tuple[Floats, Floats]:
        """M and c such that y @ M + c turns one component's coordinates into another's."""
        if (source, target) not in self._changes:
            matrix = np.linalg.solve(self.axes[source], self.axes[target])
            shift = (self.means[source] - self.means[target]) @ self.axes[target]
            self._changes[source, target] = matrix, shift
        return self._changes[source, target]

    def _frame(self, blend: tuple[float, ...], component: int | None) -> tuple[Floats, ...]:
        """λ and U with Uᵀ (I + B_t) U = I and Uᵀ B U = diag(λ), where B blends the B_k.

        The third result is the matrix that takes y to Uᵀ b_t. Here t is the test's `component`,
        and if that is None, B_t is 0.
        """
        gain = np.tensordot(blend, self.gains, axes=1)
        if component is None:
            return *spectrum(gain), np.empty(0)
        if blend[component] == 1:  # B equals B_t, so the eigenvectors of B serve.
            own, vectors, _ = self.frame(blend, None)
            axes: Floats = vectors / np.sqrt(1 + own)
            return own / (1 + own), axes, self.projections[component] @ axes
        values, axes = diagonalise(np.eye(len(gain)) + self.gains[component], gain)
        return values, axes, self.projections[component] @ axes

    @cached_property
    def typical(self) -> tuple[FactorPosterior, Floats]:
        """What pooled enrolment needs: a solver for the speaker factor, and the size of each B_k.

        The size is tr(L⁻¹ B_k), the rate at which B_k adds to log|L|, for a speaker with one
        utterance that is shared evenly among the components.
        """
        even = np.ones((1, len(self.means))) / len(self.means)
        sizes = (np.linalg.inv(precisions(even, self.gains)) * self.gains).sum(axis=(1, 2))
        return FactorPosterior(self.gains, even), sizes + 1e-300

    def canonical(self, own: int, other: int) -> Canonical:
        """The side of component `own` when the other utterance is in component `other`."""
        if (own, other) not in self._canonicals:
            self._decompose(min(own, other), max(own, other))
        return self._canonicals[own, other]

    def prepare(self, pairs: set[tuple[int, int]]) -> None:
        """Decompose these pairs of components in parallel, before scoring threads need them."""
        due = {(min(pair), max(pair)) for pair in pairs if pair not in self._canonicals}
        parallel_map(lambda pair: self._decompose(*pair), due)

    def _decompose(self, s: int, t: int) -> None:
        left: Floats
        right: Floats
        if s == t:
            psi = self.psi[s, : self.rank]
            rho, gap = psi / (1 + psi), 1 / (1 + psi)
            left = right = np.ones(self.rank)
        else:
            loadings = self.loadings[:, : self.rank]
            cross = loadings[s] @ loadings[t].T
            # This gives the SVD of `cross` in half the time of `np.linalg.svd`.
            squares, right = spectrum(cross.T @ cross)
            rho = np.sqrt(squares)
            left, gap = cross @ right / np.maximum(rho, 1e-7), np.maximum(1 - rho, 1e-15)
        unshared = gap * (1 + rho)  # This is 1 - ρ², without cancellation.
        scale, half_constant = np.sqrt(rho / unshared), float(-np.log(unshared).sum() / 4)
        self._canonicals[t, s] = Canonical(right * scale, rho, half_constant)
        self._canonicals[s, t] = Canonical(left * scale, rho, half_constant)
