"""Choose where a tree of utterances is cut into speakers.

As in a recording, a cluster is a speaker only if a gap sets it off, both from the next cluster and
from strangers in general. The scores themselves show where strangers lie, so neither the scale of a
model's scores nor a new domain matters much. If no cluster stands apart, nothing is merged.
"""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_means, group_sums, sample_rows
from kaldi_mplda.speakers.tree import Tree

# These four were chosen with the tables of docs/diarization.md in view.
# A cluster's own scores must exceed all but this share of strangers' scores. One speaker's do, but
# those of a cluster that only shares a sex do not.
STRANGERS_ABOVE = 0.01
# Two strangers who are paired by chance can score this many spreads above their next best match, so
# the gap of a small cluster is discounted by up to that much.
CHANCE_SPREADS = 1.5
# A cluster counts as this power of its size. At 1, merging two similar speakers would pay, since it
# widens the gap of both.
SIZE_POWER = 0.75
# The threshold lies this share of the way from a cluster's nearest rival to its own scores.
THRESHOLD_POSITION = 0.35

_PRIOR_CLUSTERS = 2  # The prior on strangers' scores weighs as much as this many clusters.
# With at most this many dimensions for each doubling of their number, vectors fill the space, and
# leave no gaps even between speakers.
_CROWDED_DIMENSIONS = 2
_JUDGED_ITEMS, _CUTS = 1000, 64  # Cuts of the tree are tried on a logarithmic grid, with a sample.


@dataclass(frozen=True)
class Scale:
    """What is known of a kind of score before any is seen.

    Attributes:
        strangers: the highest score that is usual for strangers.
        spread: the usual distance from there down to the score that ten times as many exceed.
        lowest: the score below which clusters never merge.
    """

    strangers: float
    spread: float
    lowest: float


# These are the priors for cosines and for log-likelihood ratios. They matter when clusters are few.
COSINES, RATIOS = Scale(0.25, 0.1, -np.inf), Scale(0, 1.5, 0)


def choose_threshold(scores: Floats, tree: Tree, scale: Scale, dimension: int) -> float:
    """Choose it from the (n, n) scores of vectors of this `dimension`, and zero their diagonal."""
    size = len(scores)
    np.fill_diagonal(scores, 0)
    if dimension <= _CROWDED_DIMENSIONS * np.log2(size):
        threshold = scale.strangers
    else:
        items = sample_rows(size, _JUDGED_ITEMS)
        columns = scores[items].T.copy()
        steps = np.r_[size - np.geomspace(1, size, _CUTS), np.geomspace(1, size, _CUTS // 4)]
        cuts = np.unique(steps.round().astype(int).clip(0, tree.above(scale.lowest))).tolist()
        best = max(
            cuts, key=lambda n_merges: _total_gap(columns, items, tree.labels(n_merges), scale)
        )
        # The scores may be a sample's, so the threshold goes as low as this cut allows.
        refused = np.nextafter(np.append(tree.heights, -np.inf)[best], np.inf)
        threshold = max(refused, scale.lowest) if best else np.inf
    if not 0 < (n_merges := tree.above(threshold)) < size - 1:
        return float(threshold)
    return float(max(threshold, _threshold_in_gap(scores, tree.labels(n_merges))))


def _total_gap(columns: Floats, items: Ints, labels: Ints, scale: Scale) -> float:
    """The sum of the gaps of some `items`, whose scores are the `columns`. A lone item has none."""
    sizes, own = np.bincount(labels), labels[items]
    judged = np.flatnonzero(sizes[own] > 1)
    floor, spread = scale.strangers, scale.spread
    if len(sizes) > 1:
        strangers = columns[:, ::4][labels[:, None] != own[::4]]
        high, highest = np.quantile(strangers, [1 - 10 * STRANGERS_ABOVE, 1 - STRANGERS_ABOVE])
        trust = (len(sizes) - 1) / (len(sizes) - 1 + _PRIOR_CLUSTERS)
        floor += trust * (highest - floor)
        spread += trust * (highest - high - spread)
    means, members = group_sums(columns, labels) / sizes[:, None], sizes[own[judged]]
    levels = means[own[judged], judged] * members / (members - 1)
    means[own[judged], judged] = -np.inf
    nearest = means.max(axis=0)[judged] + CHANCE_SPREADS * spread / (members - 1)
    return float((levels - np.maximum(nearest, floor)) @ members ** (SIZE_POWER - 1.0))


def _threshold_in_gap(scores: Floats, labels: Ints) -> float:
    """A threshold between the median cluster's own scores and those with its nearest rival.

    Clusters of a single item are left out.
    """
    sizes = np.bincount(labels)
    between = group_means(group_means(scores, labels).T, labels)
    clusters = np.flatnonzero(sizes > 1)
    own = np.median(between[clusters, clusters] * sizes[clusters] / (sizes[clusters] - 1))
    np.fill_diagonal(between, -np.inf)
    rival = np.median(between.max(axis=1)[clusters])
    return float(rival + THRESHOLD_POSITION * (own - rival))
