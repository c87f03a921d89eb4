"""Guess who is who among unlabelled vectors, for adaptation.

There are two guesses, for two purposes. `voices` is coarse and absolute: it says how many people
there are at least, so that none of them weighs too much. `partitions` is finer and relative to the
data: it gives several ways to group the recordings, over which the covariances are averaged.
"""

from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, shuffle_keys
from kaldi_mplda.linalg import scaled_to_length
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.kernel import MixtureScorer
from kaldi_mplda.scoring.routing import by_columns
from kaldi_mplda.scoring.scorer import kernel_of
from kaldi_mplda.speakers.tree import Tree
from kaldi_mplda.utterances import Speakers, Utterances, recordings

MOST_RECORDINGS = 4000  # Every pair of these is scored.
_NEIGHBOURS = 15
# Recordings are one voice if their cosine is this large. For a weak extractor the limit is lower:
# it is this share of the cosine that the model expects of one speaker.
_VOICE_COSINE, _VOICE_SHARE = 0.3, 0.75
# The tree is cut at these numbers of standard deviations above the usual score. With a weak
# extractor, they shrink so that a recording's nearest neighbour still lies above them all.
_CUTS, _NEAREST = (1.5, 2.0, 2.5, 3.0, 3.5), 4.0
COMPONENT_PRIOR = 20  # The old model's mean and size of a component are worth so many recordings.


def recording_numbers(utterances: Utterances) -> Ints:
    return recordings(np.zeros(len(utterances), np.intp), utterances.originals)


def directions(backend: MixtureBackend, vectors: Floats) -> Floats:
    """Unit vectors about the model's centre, in its whitened space."""
    whitened = backend.preprocessing.quick.whiten(vectors)
    return (scaled_to_length(whitened) / np.sqrt(whitened.shape[1])).astype(np.float32)


def voices(backend: MixtureBackend, utterances: Utterances) -> Ints:
    """Number the voices. Speakers who sound alike may share one, but one is seldom split."""
    numbers, cleanest, _ = _cleanest_copies(backend, utterances)
    mixture, unit = backend.mixture.full, directions(backend, cleanest.vectors)
    between, within = (mixture.loadings**2).sum(), np.einsum("kdd->", mixture.residuals)
    tree = Tree.of(unit @ unit.T)
    threshold = min(_VOICE_COSINE, _VOICE_SHARE * between / (between + within))
    return tree.labels(tree.above(threshold))[numbers]


def partitions(backend: MixtureBackend, utterances: Utterances) -> tuple[list[Ints], float]:
    """Speaker numbers from each cut of one tree, from the coarsest to the finest, and how sure it
    is, from 0 to 1, that people are heard more than once at all.

    Nearly all pairs are impostors, so their scores give the scale, whatever the new domain has
    done to the model's calibration. Merging two speakers does less harm than splitting one, which
    would teach the model that a mood or a word is a sign of identity.
    """
    numbers, cleanest, gamma = _cleanest_copies(backend, utterances)
    # Noise shifts the vectors in another way here, and recordings must not gather by their noise.
    mixture = backend.mixture.shared
    sums = gamma.T @ (backend.preprocessing.quick(cleanest.vectors) @ mixture.basis)
    counts = gamma.sum(axis=0)[:, None] + COMPONENT_PRIOR
    mixture = replace(mixture, means=(sums + COMPONENT_PRIOR * mixture.means) / counts)
    scorer = MixtureScorer(kernel_of(replace(backend, mixture=mixture)), Speakers.of(cleanest))
    scores = by_columns(scorer.matrix, cleanest, len(cleanest))

    some = scores[:: 1 + len(scores) // 500]
    usual, nearest = np.median(some), np.median(np.partition(some, -2)[:, -2])
    spread = 1.4826 * np.median(abs(some - usual))  # This is the standard deviation of a Gaussian.
    unit, tree = min(spread, (nearest - usual) / _NEAREST), Tree.of(scores)
    # The largest of n impostors' scores lies about √(2 log n) standard deviations up.
    beyond_chance = (nearest - usual) / (spread + 1e-30) - np.sqrt(2 * np.log(len(scores)))
    guesses = [tree.labels(tree.above(usual + cut * unit))[numbers] for cut in _CUTS]
    return guesses, float(np.clip(beyond_chance, 0, 1))


def uniform_sample(utterances: Utterances) -> Ints:
    """The rows of at most `MOST_RECORDINGS` recordings, in an order that is not the table's."""
    numbers, keys = recording_numbers(utterances), shuffle_keys(utterances.vectors)
    shared = np.bincount(numbers, keys) % 1
    ranks = np.argsort(np.argsort(shared))[numbers]
    order = np.lexsort((keys, ranks))
    return order[ranks[order] < MOST_RECORDINGS]


def neighbourhood_sample(backend: MixtureBackend, utterances: Utterances, uniform: Ints) -> Ints:
    """The rows of a sample that keeps speakers together: a few recordings and those nearest them.

    A `uniform` sample of a large table would hold about one recording of each speaker.
    """
    if len(uniform) == len(utterances):
        return uniform
    numbers = recording_numbers(utterances)
    firsts = np.sort(np.unique(numbers[uniform], return_index=True)[1])
    seeds = directions(
        backend, utterances.vectors[uniform[firsts[: MOST_RECORDINGS // _NEIGHBOURS]]]
    )
    size = round(_NEIGHBOURS * len(numbers) / (numbers.max() + 1))

    def nearest(rows: slice) -> tuple[Floats, Ints]:
        cosines = seeds @ directions(backend, utterances.vectors[rows]).T
        columns = np.argpartition(cosines, -min(size, cosines.shape[1]))[:, -size:]
        return np.take_along_axis(cosines, columns, axis=1), columns + rows.start

    parts = parallel_map(nearest, blocks(len(utterances), 8192))
    cosines, rows = map(np.hstack, zip(*parts, strict=True))
    chosen = np.take_along_axis(rows, np.argsort(cosines)[:, -size:], axis=1)
    rows = np.flatnonzero(np.isin(numbers, numbers[chosen]))
    return rows[uniform_sample(utterances.take(rows))]


def _cleanest_copies(
    backend: MixtureBackend, utterances: Utterances
) -> tuple[Ints, Utterances, Floats]:
    """Each utterance's recording, the copy of each that the model trusts most, and its γ."""
    mixture, numbers = backend.mixture.shared, recording_numbers(utterances)
    gamma = kernel_of(backend).gate_weights(utterances)
    information = gamma @ (mixture.loadings**2 / mixture.residuals).sum(axis=1)
    order = np.lexsort((-information, numbers))
    rows = order[np.unique(numbers[order], return_index=True)[1]]
    return numbers, utterances.take(rows), gamma[rows]
