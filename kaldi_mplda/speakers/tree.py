"""The tree of average linkage."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Tree:
    """Merges, best first. Each joins the clusters of two `leaves` (m, 2), at a mean score."""

    size: int
    leaves: Ints
    heights: Floats

    @classmethod
    def of(cls, scores: Floats) -> "Tree":
        """Build the tree by average linkage, from the upper triangle of (n, n) scores."""
        from scipy.cluster.hierarchy import linkage
        from scipy.spatial.distance import squareform

        if len(scores) < 2:
            return cls(1, np.empty((0, 2), np.intp), np.empty(0))
        top, leaf = float(scores.max()), list(range(len(scores)))
        merges = linkage(np.subtract(top, squareform(scores, checks=False), dtype=float), "average")
        nodes = merges[:, :2].astype(np.intp)
        for first in nodes[:, 0].tolist():
            leaf.append(leaf[first])
        return cls(len(scores), np.array(leaf)[nodes], top - merges[:, 2])

    def above(self, threshold: float) -> int:
        """The number of merges at this score or a higher one."""
        return int(np.count_nonzero(self.heights >= threshold))

    def labels(self, n_merges: int) -> Ints:
        """The cluster of each leaf after so many merges."""
        from scipy.sparse import coo_matrix
        from scipy.sparse.csgraph import connected_components

        edges = self.leaves[: max(n_merges, 0)]
        graph = coo_matrix((np.ones(len(edges)), tuple(edges.T)), (self.size, self.size))
        return connected_components(graph, directed=False)[1]


def by_appearance(labels: Ints) -> Ints:
    """Renumber labels from 0, in the order in which they first occur."""
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]
