"""Find the speakers among utterances, by average linkage on a model's scores."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from kaldi_mplda.arrays import (
    Floats,
    Ints,
    blocks,
    group_means,
    group_sums,
    shuffle_keys,
)
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.linalg import scaled_to_length
from kaldi_mplda.model.backend import Cosine, HardDecision
from kaldi_mplda.parallel import parallel_imap, parallel_map
from kaldi_mplda.progress import progress
from kaldi_mplda.scoring.recording import RecordingScorer
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.utterances import Speakers, Utterances, recordings

MATRIX_ROWS = 6000  # the most recordings whose every pair is scored at once
_BLOCK_ROWS = 2000  # and how many at a time, if there are more
_EXACT_ROWS = 3000  # past this many, an utterance keeps one component
_NEIGHBOURS = 15
_MEMBERS = 3  # the recordings that stand for a cluster when clusters are compared
_ROUNDS = 10
# Where the threshold lies between a recording's score with the next cluster and with its own.
PLACE = 0.35
_FEW_SPEAKERS = 30
_LOWEST = 1.0  # thresholds, for log-likelihood ratios


Bounds = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Tree:
    """Merges, best first. Each joins the clusters of two `leaves` (m, 2), at a mean score."""

    size: int
    leaves: Ints
    heights: Floats

    @classmethod
    def of(cls, scores: Floats) -> "Tree":
        """From the upper triangle of (n, n) scores."""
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
        return int(np.count_nonzero(self.heights >= threshold))

    def labels(self, n_merges: int) -> Ints:
        """The cluster of each leaf after so many merges."""
        from scipy.sparse import coo_matrix
        from scipy.sparse.csgraph import connected_components

        edges = self.leaves[: max(n_merges, 0)]
        graph = coo_matrix((np.ones(len(edges)), tuple(edges.T)), (self.size, self.size))
        return connected_components(graph, directed=False)[1]


def choose_threshold(scores: Floats, tree: Tree, bounds: Bounds, place: float) -> float:
    """A threshold that suits these scores, whatever their scale and offset.

    It is moved until it lies at its `place` between the clusters that it makes. With few speakers
    that can settle inside a speaker, so the coarser cuts within `bounds` then compete by how far
    their clusters stand apart. The diagonal of `scores` has to be zero.
    """
    lowest = bounds[0]
    if len(scores) < 3:
        return lowest if np.isfinite(lowest) else 0.5
    rows = np.arange(0, len(scores), 1 + len(scores) // 300)
    some = scores[rows][rows[:, None] != np.arange(len(scores))].reshape(len(rows), -1)
    usual, nearest = np.median(some), np.median(some.max(axis=1))
    threshold, tried = np.clip(usual + 0.55 * (nearest - usual), *bounds), set[int]()
    while (
        0 < (n_merges := tree.above(threshold)) < tree.size - 1
        and n_merges not in tried
        and len(tried) < 8
    ):
        tried.add(n_merges)
        own, _, rival = _separation(scores, tree.labels(n_merges))
        threshold = np.clip(
            np.median(rival) + place * (np.nanmedian(own) - np.median(rival)), *bounds
        )
    coarser = range(tree.above(threshold), tree.above(lowest) + np.isfinite(lowest))
    if tree.size - coarser.start > _FEW_SPEAKERS or len(coarser) < 2:
        return float(threshold)

    def silhouette(n_merges: int) -> float:
        own, other, _ = _separation(scores, tree.labels(n_merges))
        return float(np.nansum(own - np.where(np.isfinite(other), other, 0)))

    best = max(coarser, key=silhouette)
    return float(tree.heights[best - 1] if best > coarser.start else threshold)


def _separation(scores: Floats, labels: Ints) -> tuple[Floats, Floats, Floats]:
    """Each item's mean score with its own cluster (NaN if it is alone) and with the nearest other,
    and the mean score of its cluster with that cluster's nearest."""
    sizes, items = np.bincount(labels), np.arange(len(labels))
    means: Floats = np.ascontiguousarray(group_sums(scores, labels).T)
    means /= sizes
    with np.errstate(invalid="ignore", divide="ignore"):
        own = means[items, labels] * sizes[labels] / (sizes[labels] - 1)
    between = group_means(means, labels)
    np.fill_diagonal(between, -np.inf)
    means[items, labels] = -np.inf
    return own, means.max(axis=1), between.max(axis=1)[labels]


def find_speakers(
    scorer: Scorer,
    utterances: Utterances,
    threshold: float | None = None,
    n_speakers: int | None = None,
    place: float = PLACE,
) -> Ints:
    """Number the speakers of checked utterances. The copies of a recording stay together."""
    numbers, items = recordings_of(utterances)
    _check(len(items), threshold, n_speakers)
    bounds = _bounds(scorer, _LOWEST, len(items))
    if threshold is None:  # the floor flattens the scores that show where impostors lie
        scorer = scorer.with_settings(with_floor=False)
    if len(items) <= MATRIX_ROWS:
        scores = _scores(scorer, items, exact=threshold is not None or len(items) <= _EXACT_ROWS)
        return by_appearance(_cut(scores, bounds, threshold, n_speakers, place)[numbers])
    if threshold is None:
        scores = _scores(scorer, items.take(neighbourhoods(scorer, items)), exact=False)
        np.fill_diagonal(scores, 0)
        threshold = choose_threshold(scores, Tree.of(scores), bounds, place)
        del scores
    return by_appearance(_in_rounds(scorer, items, threshold, n_speakers)[numbers])


def _check(size: int, threshold: float | None, n_speakers: int | None) -> None:
    if threshold is not None and (n_speakers is not None or not np.isfinite(threshold)):
        raise InputError("give a finite threshold or the number of speakers, and not both")
    if n_speakers is not None and not (isinstance(n_speakers, Integral) and n_speakers >= 1):
        raise InputError(f"the number of speakers must be a whole number from 1, not {n_speakers}")
    if n_speakers and n_speakers > size:
        warn(f"there are fewer vectors or recordings ({size}) than speakers ({n_speakers})")


def _cut(
    scores: Floats,
    bounds: Bounds,
    threshold: float | None,
    n_speakers: int | None,
    place: float = PLACE,
) -> Ints:
    np.fill_diagonal(scores, 0)
    tree = Tree.of(scores)
    if n_speakers:
        return tree.labels(len(scores) - n_speakers)
    return tree.labels(
        tree.above(
            choose_threshold(scores, tree, bounds, place) if threshold is None else threshold
        )
    )


def by_appearance(labels: Ints) -> Ints:
    firsts = np.unique(labels, return_index=True)[1]
    return np.argsort(np.argsort(firsts))[labels]


def recordings_of(utterances: Utterances) -> tuple[Ints, Utterances]:
    """Each utterance's recording, and for each recording the mean of its copies."""
    numbers = recordings(np.zeros(len(utterances), np.intp), utterances.originals)
    if numbers.max() + 1 == len(numbers):
        return np.arange(len(numbers)), utterances
    return numbers, replace(Speakers.of(utterances, numbers).means(), counts=None)


def neighbourhoods(scorer: Scorer, items: Utterances) -> Ints:
    """The rows of a sample that keeps speakers together: some recordings and those nearest them."""
    if len(items) <= MATRIX_ROWS:
        return np.arange(len(items))
    n_seeds = MATRIX_ROWS // _NEIGHBOURS
    seeds = _directions(scorer, items.vectors[np.argsort(shuffle_keys(items.vectors))[:n_seeds]])
    size = min(_NEIGHBOURS, len(items))

    def best(rows: slice) -> tuple[Floats, Ints]:
        cosines = seeds @ _directions(scorer, items.vectors[rows]).T
        columns = np.argpartition(cosines, -min(size, cosines.shape[1]))[:, -size:]
        return np.take_along_axis(cosines, columns, axis=1), columns + rows.start

    cosines, rows = map(np.hstack, zip(*parallel_map(best, blocks(len(items), 4096)), strict=True))
    return np.unique(np.take_along_axis(rows, np.argsort(cosines)[:, -size:], axis=1))


def _in_rounds(scorer: Scorer, items: Utterances, threshold: float, n_speakers: int | None) -> Ints:
    """Split the clusters into blocks of similar ones, merge within each, and split them anew."""
    labels: Ints = np.arange(len(items))
    rng = np.random.default_rng(0)
    parts = blocks(len(items), 4096)
    directions = np.vstack(
        parallel_map(lambda rows: _directions(scorer, items.vectors[rows]), parts)
    )
    for turn in progress(range(1000), "Rounds of clustering"):
        count, order = int(labels.max()) + 1, rng.permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        order = order[
            np.arange(len(order)) - np.searchsorted(labels[order], labels[order]) < _MEMBERS
        ]
        members = Speakers(items.take(order), np.bincount(labels[order]))

        def merges(block: Ints, members: Speakers = members) -> tuple[Ints, Floats]:
            some = members.take(block)
            scores = _scores(scorer, some.utterances, exact=False)
            tree = Tree.of(
                scores
                if some.one_each
                else group_means(group_means(scores, some.owners).T, some.owners)
            )
            return block[tree.leaves], tree.heights

        split = _similar_blocks(
            scaled_to_length(group_sums(directions, labels)), members.sizes, rng
        )
        leaves, heights = map(np.concatenate, zip(*parallel_imap(merges, split), strict=True))
        best = np.argsort(-heights, kind="stable")
        tree = Tree(count, leaves[best], heights[best])
        n_merges = tree.above(threshold)
        settled = len(split) == 1 or n_merges < 0.002 * count or turn >= _ROUNDS
        if n_speakers:
            n_merges = count - n_speakers if settled else min(n_merges, count - n_speakers)
        labels = tree.labels(n_merges)[labels]
        if labels.max() < n_speakers if n_speakers else settled:
            break
    return labels


def _similar_blocks(directions: Floats, sizes: Ints, rng: np.random.Generator) -> list[Ints]:
    """Halve the clusters, again and again, across the main direction of a few of them."""
    pending, done = list[Ints]([np.arange(len(sizes))]), list[Ints]()
    while pending:
        rows = pending.pop()
        if sizes[rows].sum() <= _BLOCK_ROWS:
            done.append(rows)
            continue
        x = directions[rng.choice(rows, 256)]
        x -= x.mean(axis=0)
        axis = x[0]
        for _ in range(4):  # the power method
            axis = scaled_to_length((x @ axis @ x)[None])[0]
        heights = np.concatenate(
            [directions[rows[part]] @ axis for part in blocks(len(rows), 4096)]
        )
        pending += np.array_split(rows[np.argsort(heights)], 2)
    return done


def _directions(scorer: Scorer, vectors: Floats) -> Floats:
    return scaled_to_length(scorer.backend.preprocessing.quick.whiten(vectors)).astype(np.float32)


def _scores(scorer: Scorer, items: Utterances, exact: bool) -> Floats:
    scores = RecordingScorer(scorer if exact else scorer.with_settings(top_n=1)).matrix(items)
    return (scores + scores.T) / 2 if isinstance(scorer.backend, HardDecision) else scores


def _bounds(scorer: Scorer, lowest: float, count: int) -> Bounds:
    """Where a threshold may lie. A cosine has no natural one, but a likelihood ratio has: it need
    not outweigh a prior of one in √count. Raw PLDA scores are some three times too confident."""
    if isinstance(scorer.backend, Cosine):
        return -np.inf, np.inf
    return lowest, max(lowest, np.log(count) / 2 * (1 if scorer.stored else 3))
