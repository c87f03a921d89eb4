"""Scoring in one shared basis, where every dimension stands alone.

Let the enrolment y be in component s and the test y' in component t. With u = y - m_s,
u' = y' - m_t, total variances τ = a² + s and the correlation ρ = a_s a_t / √(τ_s τ_t), the
bivariate normal density of each dimension gives the log of Eq. 4's ratio for that pair:

    llr_st = Σ_d [C u u' - ρ² (u² / τ_s + u'² / τ_t) / (2 (1 - ρ²)) - ½ log(1 - ρ²)],
    C = ρ / ((1 - ρ²) √(τ_s τ_t)).

Only Σ_d C y y' involves both sides, and C is the same for (s, t) and (t, s). The rest is a bias of
each side, which is linear in y and y². The score is log Σ_st w_s w'_t exp(llr_st).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.linalg import log_sum_exp, scaled_to_length
from kaldi_mplda.model.evidence import Evidence
from kaldi_mplda.model.mixture import SharedMixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scoring import kernel
from kaldi_mplda.scoring.kernel import Group, Kernel, Part, energy_weights, fill_rows
from kaldi_mplda.utterances import Speakers, Utterances

_TILE_FEATURES = 768  # A product of this many rows is large enough for BLAS to run at full speed.
_STRIP_COLUMNS = 8192


@dataclass(frozen=True, eq=False)
class Projected(Part):
    """Utterances in the shared basis.

    Attributes:
        y: (n, D) their coordinates.
        biases: (components, K, n) each one's own share of log w_s + llr_st, if it is in one of its
            components and the other side is in any of the K.
    """

    y: Floats
    biases: Floats


class _Coefficients:
    """What the formula above needs of a mixture, in one precision."""

    def __init__(self, mixture: SharedMixture, dtype: type[np.floating[Any]]) -> None:
        means, totals = mixture.means[:, None], mixture.totals[:, None]
        shares, rests = mixture.loadings**2 / mixture.totals, mixture.residuals / mixture.totals
        unshared = rests[:, None] + shares[:, None] * rests  # This is 1 - ρ², without cancellation.
        gains = mixture.loadings / mixture.totals
        cross = gains[:, None] * gains / unshared
        # The own terms have a row for each other component, and a last row for the log density.
        square = np.concatenate([-shares[:, None] * shares / unshared, -np.ones_like(means)], 1)
        square /= 2 * totals
        linear, constant = -2 * square * means, square * means**2
        linear[:, :-1] -= cross * mixture.means
        constant[:, :-1] += cross * means * mixture.means / 2 - np.log(unshared) / 4
        constant[:, -1] -= np.log(mixture.totals) / 2
        energy = (energy_weights(shares / rests) / mixture.totals).max(axis=0)
        self.least_energy = float(((mixture.totals + mixture.means**2) @ energy).min())
        with np.errstate(over="ignore"):
            self.basis, self.cross, self.energy = (
                array.astype(dtype) for array in (mixture.basis, cross, energy)
            )
            self.square, self.linear = square.astype(dtype), linear.astype(dtype)
            self.constant = constant.sum(axis=2, keepdims=True).astype(dtype)

    def distinct(self, own: list[int], others: list[int]) -> tuple[Floats, Ints]:
        """The distinct C of two lists of components, and which of them each pair takes."""
        pairs = [(min(s, t), max(s, t)) for s in own for t in others]
        places = {pair: place for place, pair in enumerate(dict.fromkeys(pairs))}
        index = np.reshape([places[pair] for pair in pairs], (len(own), len(others)))
        return self.cross[tuple(np.transpose(list(places)))], index


@dataclass(frozen=True, eq=False)
class SharedKernel(Kernel):
    """`kaldi_norm` is "plda", "simple" or None: the length normalisation that
    `ivector-plda-scoring` applies on top of any preprocessing."""

    kaldi_norm: str | None = None

    @property
    def mixture(self) -> SharedMixture:
        return self.backend.mixture.shared

    def coefficients(self, dtype: Any) -> _Coefficients:
        return self._single if dtype == np.float32 else self._double

    @cached_property
    def _single(self) -> _Coefficients:
        return _Coefficients(self.mixture, np.float32)

    @cached_property
    def _double(self) -> _Coefficients:
        return _Coefficients(self.mixture, np.float64)

    def evidence(self, utterances: Utterances) -> tuple[Evidence, "np.dtype[Any]"]:
        """Each utterance's evidence, averaged over its components by w, and the precision that
        scores of it need."""
        parts = self.prepare(utterances)
        y = np.empty((len(utterances), len(self.mixture.basis)))
        weights = np.zeros((len(y), len(self.mixture)))
        for part in parts:
            y[part.rows] = part.y
            weights[part.rows[:, None], part.components] = np.exp(part.log_weights.T)
        return self.mixture.evidence(y, weights), np.result_type(*(part.y for part in parts))

    def single_group(self, part: Projected, rows: Ints) -> Group:
        return _SingleVectors(rows, part, self)

    def mean_group(self, part: Projected, rows: Ints, counts: Floats) -> Group:
        def features(block: slice) -> tuple[Floats, Floats]:
            one_hots = np.eye(len(self.mixture))[part.components, None]
            evidence = self.mixture.evidence(part.y[block], one_hots * counts[block, None])
            vectors, biases = _features(self.mixture, evidence, part.y.dtype)
            return vectors, biases + part.log_weights[:, None, block]

        return _KnownSpeakers.of(
            rows, parallel_map(features, blocks(len(rows), kernel.BLOCK_SPEAKERS))
        )

    def pooled_groups(self, speakers: Speakers, rows: Ints) -> Sequence[Group]:
        def features(some: Speakers) -> tuple[Floats, Floats]:
            each, dtype = self.evidence(some.utterances)
            pooled = each.weighted(some.copy_weights()).pooled(some.owners)
            return _features(self.mixture, pooled[None], dtype)

        return [
            _KnownSpeakers.of(rows, parallel_map(features, speakers.split(kernel.BLOCK_SPEAKERS)))
        ]

    def _part(
        self, steps: Preprocessing, utterances: Utterances, part: Part, energy_limit: float
    ) -> Projected | None:
        rows, components, log_weights = part.rows, part.components, part.log_weights
        dtype, mixture = log_weights.dtype, self.mixture
        if not (terms := self.coefficients(dtype)).least_energy <= energy_limit:
            return None
        shape, dimension = (len(components), len(mixture) + 1), len(terms.basis)
        linear, square = (
            a[components].reshape(-1, dimension) for a in (terms.linear, terms.square)
        )
        y = np.empty((len(rows), dimension), dtype)
        biases = np.empty((len(components), len(mixture), len(rows)), dtype)

        def fill(block: slice) -> bool:
            x = steps(utterances.vectors[block]).astype(dtype, copy=False)
            own = np.matmul(x, terms.basis, out=y[block])
            counts = None if utterances.counts is None else utterances.counts[block, None]
            if self.kaldi_norm:
                own[:] = self._kaldi_normalised(own, counts)
            squares = np.square(own, out=x)
            sums = (linear @ own.T + square @ squares.T).reshape(*shape, -1)
            sums += terms.constant[components]
            densities = sums[:, -1]
            if counts is not None:
                densities = np.array([_log_density(mixture, k, own, counts) for k in components])
            joint = densities + log_weights[:, block]
            log_weights[:, block] = joint - log_sum_exp(joint.copy())
            np.add(sums[:, :-1], log_weights[:, None, block], out=biases[:, :, block])
            return bool((squares @ terms.energy).max() <= energy_limit)

        fits = fill_rows(fill, len(rows))
        return Projected(rows, components, log_weights, y, biases) if fits else None

    def _kaldi_normalised(self, y: Floats, counts: Floats | None) -> Floats:
        variances = self.mixture.residuals[0]
        if self.kaldi_norm == "plda":
            variances = self.mixture.loadings[0] ** 2 + variances / (
                1 if counts is None else counts
            )
        return scaled_to_length(y, variances.astype(y.dtype))


def _log_density(mixture: SharedMixture, k: int, y: Floats, counts: Floats) -> Floats:
    """Of the means of `counts` (n, 1) vectors of component k, but for a constant."""
    variances = mixture.loadings[k] ** 2 + mixture.residuals[k] / counts
    return -((y - mixture.means[k]) ** 2 / variances + np.log(variances)).sum(axis=1) / 2


@dataclass(frozen=True, eq=False)
class _SingleVectors:
    """Speakers who each have one vector."""

    rows: Ints
    part: Projected
    kernel: SharedKernel

    def matrix(self, part: Projected) -> Floats:
        # The score is symmetric, so the smaller side is the one to multiply by each C.
        few, many = sorted((self.part, part), key=lambda side: len(side.rows))
        dtype = np.result_type(few.y, many.y)
        cross, index = self.kernel.coefficients(dtype).distinct(few.components, many.components)
        scores = np.empty((len(self.rows), len(part.rows)), dtype)
        target = scores if few is self.part else scores.T
        height = min(len(few.rows), max(8, _TILE_FEATURES // len(cross)))
        width = max(64, kernel.TILE_SCORES // (index.size * height))

        def fill(tile: tuple[slice, slice]) -> None:
            rows, strip = tile
            scaled = (cross[:, None] * few.y[rows]).reshape(-1, cross.shape[1])
            own = few.biases[:, many.components, rows, None]
            others = many.biases[:, few.components, None, strip].swapaxes(0, 1)
            y, out = many.y[strip], target[rows, strip]
            for columns in blocks(len(y), width):
                products = (scaled @ y[columns].T).reshape(len(cross), own.shape[2], -1)
                terms = np.empty((*index.shape, *products.shape[1:]), dtype)
                for pair, product in np.ndenumerate(index):
                    np.add(products[product], own[pair], out=terms[pair])
                terms += others[..., columns]
                out[:, columns] = log_sum_exp(terms.reshape(-1, *terms.shape[2:]))

        strips = blocks(len(many.rows), _STRIP_COLUMNS)
        parallel_map(fill, [(r, s) for s in strips for r in blocks(len(few.rows), height)])
        return scores

    def pairs(self, part: Projected, members: Ints, columns: Ints) -> Floats:
        own, dtype = self.part, np.result_type(self.part.y, part.y)
        cross, index = self.kernel.coefficients(dtype).distinct(own.components, part.components)
        own_biases = own.biases[:, part.components]
        test_biases = np.ascontiguousarray(part.biases[:, own.components].swapaxes(0, 1))

        def some(trials: slice) -> Floats:
            e, t = members[trials], columns[trials]
            products = np.empty((len(e), len(cross)), dtype)
            for rows in blocks(len(e), kernel.GATHER_ROWS):
                both = own.y.take(e[rows], axis=0).astype(dtype, copy=False)
                both *= part.y.take(t[rows], axis=0)
                np.matmul(both, cross.T, out=products[rows])
            terms = products.T[index] + own_biases.take(e, axis=2) + test_biases.take(t, axis=2)
            return log_sum_exp(terms.reshape(-1, len(e)))

        size = max(kernel.GATHER_ROWS, kernel.TILE_SCORES // index.size)
        return np.concatenate(parallel_map(some, blocks(len(members), size)))


def _features(mixture: SharedMixture, evidence: Evidence, dtype: Any) -> tuple[Floats, Floats]:
    """Turn evidence (H, n, D) into vectors (H, K, n, 2 D) and biases (H, K, n), such that its log
    ratio with a test y in component t is the vector's product with [y, y²], plus the bias.

    The test's own evidence is λ = a g and g (y - m), with g = a / s. `Evidence.log_ratio` is then a
    quadratic in y, and its value at y = 0 is the bias.
    """
    at_zero = mixture.evidence(np.zeros(len(mixture.basis)), np.eye(len(mixture))[:, None])
    known = evidence[:, None]
    both, gains = known + at_zero, (mixture.loadings / mixture.residuals)[:, None]
    joint, alone = 1 / (1 + both.precision), 1 / (1 + at_zero.precision)
    linear = gains * (both.linear * joint - at_zero.linear * alone)
    vectors = np.concatenate([linear, gains**2 * (joint - alone) / 2], axis=-1, dtype=dtype)
    return vectors, known.log_ratio(at_zero).astype(dtype)


@dataclass(frozen=True, eq=False)
class _KnownSpeakers:
    """Speakers who are known by their evidence, as `_features` gives it.

    A pooled speaker has one hypothesis H, and a mean has one for each component that it may be in.
    """

    rows: Ints
    vectors: Floats
    biases: Floats

    @classmethod
    def of(cls, rows: Ints, features: list[tuple[Floats, Floats]]) -> "_KnownSpeakers":
        vectors, biases = (np.concatenate(parts, axis=2) for parts in zip(*features, strict=True))
        return cls(rows, vectors, biases)

    def matrix(self, part: Projected) -> Floats:
        tests = np.hstack([part.y, np.square(part.y)]).T
        # A slice, unlike a list, does not copy the speakers' vectors.
        kept = slice(None) if len(part.components) == self.biases.shape[1] else part.components
        scores = np.empty((len(self.rows), len(part.rows)), np.result_type(self.vectors, tests))
        n_terms = len(self.vectors) * len(part.components)

        def fill(rows: slice) -> None:
            terms = self.vectors[:, kept, rows] @ tests
            terms += self.biases[:, kept, rows, None]
            terms += part.log_weights[:, None]
            scores[rows] = log_sum_exp(terms.reshape(n_terms, *terms.shape[2:]))

        height = np.clip(4 * kernel.TILE_SCORES // (n_terms * len(part.rows)), 32, _STRIP_COLUMNS)
        parallel_map(fill, blocks(len(scores), int(height)))
        return scores

    def pairs(self, part: Projected, members: Ints, columns: Ints) -> Floats:
        def some(trials: slice) -> Floats:
            e, t = members[trials], columns[trials]
            y, kept = part.y.take(t, axis=0), np.array(part.components)[:, None]
            tests = np.hstack([y, np.square(y)])[:, :, None]
            terms = (self.vectors[:, kept, e, None] @ tests)[..., 0, 0] + self.biases[:, kept, e]
            return log_sum_exp((terms + part.log_weights[:, t]).reshape(-1, len(e)))

        size = 1 + 4 * kernel.TILE_SCORES // self.vectors[:, :, 0].size
        return np.concatenate(parallel_map(some, blocks(len(members), size)))
