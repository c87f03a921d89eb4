"""Find the speakers among utterances, by average linkage on a model's scores."""

from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_means, group_sums, shuffle_keys, thinned
from kaldi_mplda.linalg import scaled_to_length
from kaldi_mplda.model.backend import Backend, Cosine, HardDecision, MixtureBackend
from kaldi_mplda.parallel import parallel_imap, parallel_map
from kaldi_mplda.progress import progress
from kaldi_mplda.scoring.recording import RecordingScorer
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.speakers.counts import SpeakerCount
from kaldi_mplda.speakers.threshold import COSINES, RATIOS, choose_threshold
from kaldi_mplda.speakers.tree import Tree, by_appearance
from kaldi_mplda.utterances import Speakers, Utterances, recordings

MATRIX_ROWS = 6000  # Every pair of at most this many recordings is scored at once.
_BLOCK_ROWS = 2000  # If there are more, they are taken this many at a time.
_EXACT_ROWS = 3000  # Past this many, an utterance keeps only its likeliest component.
_NEIGHBOURS = 15  # A sample takes this many recordings around each seed, to keep speakers together.
_MEMBERS = 3  # This many recordings stand for a cluster when clusters are compared.
# Clustering in blocks stops after this many rounds, or once a round merges under this share of the
# clusters, since later rounds cost as much and change little.
_ROUNDS, _SETTLED_SHARE = 10, 0.002
# A table is centred on its own mean if it holds many speakers of another domain. Its variance must
# be at least `_CROWD_SPREAD` of the training data's, which a single speaker's is not, and the
# squared shift of its mean must exceed `_FAR_SHIFT` of that variance.
_CROWD_SPREAD, _FAR_SHIFT = 0.85, 0.4


def cluster(scorer: Scorer, utterances: Utterances, count: SpeakerCount, centred: bool) -> Ints:
    """Number the speakers of checked utterances. The copies of a recording stay together.

    `centred` says that the user gave a mean.
    """
    numbers, items = _recordings_of(utterances)
    count.check_size(size := len(items))
    if (threshold := count.threshold) is None:
        # The floor would flatten the scores that show where strangers lie.
        mean = None if centred else _far_centre(scorer.backend, items)
        scorer = scorer.with_settings(with_floor=False, mean=mean)
        sample = items.take(_neighbourhoods(scorer, items))
        scores, scale = _scores(scorer, sample, exact=size <= _EXACT_ROWS), RATIOS
        if isinstance(scorer.backend, Cosine):
            # With no centre, what all vectors have in common is no sign of one speaker.
            common = -1 if centred else float(scores.mean()) + COSINES.spread
            scale = replace(COSINES, strangers=max(COSINES.strangers, common))
        tree = Tree.of(scores)
        threshold = choose_threshold(scores, tree, scale, sample.vectors.shape[1])
        del scores
    elif size <= MATRIX_ROWS:
        tree = Tree.of(_scores(scorer, items, exact=True))
    if size <= MATRIX_ROWS:
        labels = tree.labels(size - count.nearest(size - tree.above(threshold)))
    else:
        labels = _in_rounds(scorer, items, threshold, count.exact)
        if (allowed := count.nearest(found := int(labels.max()) + 1)) != found:
            labels = _in_rounds(scorer, items, threshold, allowed)
    return by_appearance(labels[numbers])


def _far_centre(backend: Backend, items: Utterances) -> Floats | None:
    """The mean of the vectors, if they are of many speakers and lie far from the training data."""
    if not isinstance(backend, MixtureBackend):
        return None
    vectors = thinned(items.vectors, _BLOCK_ROWS).astype(float)
    y, usual = backend.preprocessing.whiten(vectors), backend.ranges[1].prod()
    spread, shift = y.var(axis=0).sum(), (y.mean(axis=0) ** 2).sum()
    moved = 0 < _CROWD_SPREAD * usual < spread and shift > _FAR_SHIFT * spread
    return vectors.mean(axis=0) if moved else None


def _recordings_of(utterances: Utterances) -> tuple[Ints, Utterances]:
    """Each utterance's recording, and for each recording the mean of its copies."""
    numbers = recordings(np.zeros(len(utterances), np.intp), utterances.originals)
    if numbers.max() + 1 == len(numbers):
        return np.arange(len(numbers)), utterances
    return numbers, replace(Speakers.of(utterances, numbers).means(), counts=None)


def _neighbourhoods(scorer: Scorer, items: Utterances) -> Ints:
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
        settled = len(split) == 1 or n_merges < _SETTLED_SHARE * count or turn >= _ROUNDS
        if n_speakers:
            n_merges = count - n_speakers if settled else min(n_merges, count - n_speakers)
        labels = tree.labels(n_merges)[labels]
        if labels.max() < n_speakers if n_speakers else settled:
            break
    return labels


def _similar_blocks(directions: Floats, sizes: Ints, rng: np.random.Generator) -> list[Ints]:
    """Split the clusters into blocks, by repeated halving along a sample's principal component."""
    pending, done = list[Ints]([np.arange(len(sizes))]), list[Ints]()
    while pending:
        rows = pending.pop()
        if sizes[rows].sum() <= _BLOCK_ROWS:
            done.append(rows)
            continue
        x = directions[rng.choice(rows, 256)]
        x -= x.mean(axis=0)
        axis = x[0]
        for _ in range(4):  # This is the power method.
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
