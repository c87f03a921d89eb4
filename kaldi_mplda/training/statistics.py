"""The sufficient statistics of training: one pass over the vectors, and EM needs no other."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_sums
from kaldi_mplda.linalg import VARIANCE_FLOOR, VECTORS_PER_DIMENSION, floored, gram, toward_isotropy
from kaldi_mplda.parallel import cached_property, parallel_imap

_BLOCK_ROWS = 1024
_NEGLIGIBLE_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class Statistics:
    """With f_ijk = x_ij - m_k for speaker i, utterance j and component k:

    `counts` (S, K) is Σ_j γ_ijk, `means` (K, D) is the γ-weighted mean m_k, `sums` (K, S, D) is
    Σ_j γ_ijk f_ijk, and `scatters` (K, D, D) is Σ_ij γ_ijk f_ijk f_ijkᵀ. `n_vectors` is how many
    vectors went in, whatever their weights.
    """

    counts: Floats
    means: Floats
    sums: Floats
    scatters: Floats
    n_vectors: int

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the within-speaker covariance."""
        return self.n_vectors - len(self.counts)

    @property
    def unknown_share(self) -> float:
        """How far to shrink a covariance for lack of data, from 0 (enough vectors) to 1 (none)."""
        return max(0.0, 1 - self.freedom / (VECTORS_PER_DIMENSION * self.means.shape[1]))

    @property
    def scarcity(self) -> Floats:
        """(K,) the share of its parameters that each component borrows, for lack of its own
        vectors.
        """
        vectors = self.counts.sum(axis=0) * self.n_vectors / self.counts.sum()
        shares = np.maximum(0, 1 - vectors / (VECTORS_PER_DIMENSION * self.means.shape[1]))
        return shares * (len(shares) > 1)

    def usable(self, covariance: Floats) -> Floats:
        """Keep a covariance invertible, however few or degenerate the vectors are."""
        totals = self.counts.sum(axis=0)
        squares = np.einsum("kdd->", self.scatters) + totals @ (self.means**2).sum(axis=1)
        floor = VARIANCE_FLOOR * squares / totals.sum() / len(covariance)
        return floored(toward_isotropy(covariance, self.unknown_share), floor)

    @cached_property
    def covariances(self) -> tuple[Floats, Floats]:
        """Within- and between-speaker covariance about the components' means, all pooled."""
        between = gram(self.speaker_offsets.T)
        return self.scatters.sum(axis=0) / self.counts.sum() - between, between

    @property
    def speaker_offsets(self) -> Floats:
        """(S, D) scaled so that their scatter is the between-speaker covariance."""
        counts = self.counts.sum(axis=1)
        return self.sums.sum(axis=0) / np.sqrt(counts * counts.sum())[:, None]

    def denoised(self, mean: Floats, share: float) -> Floats:
        """Shrink a mean toward zero, given the sampling error of a mean of these speakers."""
        shares = self.counts.sum(axis=1) / self.counts.sum()
        error = np.trace(self.covariances[1]) * (shares @ shares) / max(1 - shares @ shares, 1e-9)
        return james_stein(mean, error, share)

    def merged(self, speakers: Ints) -> "Statistics":
        """The statistics if the rows are joined into these speakers."""
        sums = np.array([group_sums(part, speakers) for part in self.sums])
        return replace(self, counts=group_sums(self.counts, speakers), sums=sums)


def accumulate(
    vectors: Floats, transform: Callable[[Floats], Floats], speakers: Ints, weights: Floats
) -> Statistics:
    """Gather statistics of `transform(vectors)`, which should be roughly centred.

    `weights` is γ (n, K). Rows whose weights are all zero are left out, and so are their speakers.
    `sums` gets the precision that `transform` returns; everything else is summed in double.
    """
    order = np.flatnonzero(weights.any(axis=1))
    order = order[np.argsort(speakers[order], kind="stable")]
    owners = np.cumsum(np.diff(speakers[order], prepend=speakers[order[0]]) != 0)

    def one_block(block: slice) -> tuple[slice, Floats, Floats, Floats]:
        x, own = transform(vectors[order[block]]), owners[block]
        gamma = weights[order[block]]
        gamma = np.where(gamma > _NEGLIGIBLE_WEIGHT, gamma, 0).astype(x.dtype)
        starts = np.flatnonzero(np.diff(own, prepend=-1))
        sums = np.empty((len(starts), gamma.shape[1], x.shape[1]), x.dtype)
        for i, (start, end) in enumerate(zip(starts, [*starts[1:], len(x)], strict=True)):
            np.dot(gamma[start:end].T, x[start:end], out=sums[i])
        scatters = np.array([_scatter(x, column) for column in gamma.T])
        return (
            slice(own[0], own[-1] + 1),
            np.add.reduceat(gamma, starts, dtype=float),
            sums,
            scatters,
        )

    example = transform(vectors[:1])
    n_components, dimension = weights.shape[1], example.shape[1]
    counts = np.zeros((owners[-1] + 1, n_components))
    sums = np.zeros((n_components, len(counts), dimension), example.dtype)
    scatters = np.zeros((n_components, dimension, dimension))
    parts = parallel_imap(one_block, blocks(len(order), _BLOCK_ROWS))
    for who, own_counts, own_sums, own_scatters in parts:
        counts[who] += own_counts
        sums[:, who] += np.swapaxes(own_sums, 0, 1)
        scatters += own_scatters

    totals = counts.sum(axis=0)
    means = sums.sum(axis=1, dtype=float) / np.maximum(totals, _NEGLIGIBLE_WEIGHT)[:, None]
    for k, mean in enumerate(means):
        sums[k] -= counts[:, [k]] * mean
        scatters[k] -= totals[k] * np.outer(mean, mean)
    return Statistics(counts, means, sums, scatters, len(order))


def james_stein(means: Floats, errors: Floats | float, share: float) -> Floats:
    """Shrink means toward zero by the James-Stein rule.

    `errors` is the expected squared length of each mean's sampling error, and `share` scales the
    shrinkage.
    """
    squares = (means**2).sum(axis=-1, keepdims=True)
    return means * np.maximum(
        1 - share * errors / np.maximum(squares, np.maximum(errors, 1e-300)), 0
    )


def _scatter(x: Floats, weights: Floats) -> Floats:
    if (weights != 1).any():
        rows = np.flatnonzero(weights)
        x = x[rows]
        x *= np.sqrt(weights[rows, None])
    return x.T @ x
