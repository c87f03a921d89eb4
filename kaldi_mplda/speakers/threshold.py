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
# A speaker's own scores exceed all but this share of strangers' scores. Those of one sex do not.
STRANGERS_ABOVE = 0.01
# A pair that chance has made is up to this many spreads nearer than its next match.
CHANCE = 1.5
# A cluster counts as this power of its size. At 1, merging two similar speakers would pay, since it
# widens the gap of both.
SIZE_POWER = 0.75
# The threshold lies this share of the way from a cluster's nearest rival to its own scores.
PLACE = 0.35

_PRIOR_CLUSTERS = 2  # What is usual for strangers counts for as much as this many clusters show.
_JUDGED_ITEMS, _CUTS = 1000, 64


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


COSINES, RATIOS = Scale(0.25, 0.1, -np.inf), Scale(0, 1.5, 0)


def choose_threshold(scores: Floats, tree: Tree, scale: Scale, dimension: int) -> float:
    """From the (n, n) scores of vectors of this `dimension`, whose diagonal is set to zero."""
    size = len(scores)
    np.fill_diagonal(scores, 0)
    if dimension <= 2 * np.log2(size):
        # So many vectors fill so few dimensions, and leave no gaps even between speakers.
        threshold = scale.strangers
    else:
        items = sample_rows(size, _JUDGED_ITEMS)
        columns = scores[items].T.copy()
        steps = np.r_[size - np.geomspace(1, size, _CUTS), np.geomspace(1, size, _CUTS // 4)]
        cuts = np.unique(steps.round().astype(int).clip(0, tree.above(scale.lowest))).tolist()
        best = max(cuts, key=lambda n_merges: _worth(columns, items, tree.labels(n_merges), scale))
        # The scores may be a sample's, so the threshold goes as low as this cut allows.
        refused = np.nextafter(np.append(tree.heights, -np.inf)[best], np.inf)
        threshold = max(refused, scale.lowest) if best else np.inf
    if not 0 < (n_merges := tree.above(threshold)) < size - 1:
        return float(threshold)
    return float(max(threshold, _placed(scores, tree.labels(n_merges))))


def _worth(columns: Floats, items: Ints, labels: Ints, scale: Scale) -> float:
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
    nearest = means.max(axis=0)[judged] + CHANCE * spread / (members - 1)
    return float((levels - np.maximum(nearest, floor)) @ members ** (SIZE_POWER - 1.0))


def _placed(scores: Floats, labels: Ints) -> float:
    """The threshold at its `PLACE` for the typical cluster, of those with several items."""
    sizes = np.bincount(labels)
    between = group_means(group_means(scores, labels).T, labels)
    clusters = np.flatnonzero(sizes > 1)
    own = np.median(between[clusters, clusters] * sizes[clusters] / (sizes[clusters] - 1))
    np.fill_diagonal(between, -np.inf)
    rival = np.median(between.max(axis=1)[clusters])
    return float(rival + PLACE * (own - rival))
