"""The windows of one recording, as points whose products say how alike two voices are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, run_starts
from kaldi_mplda.errors import InputError
from kaldi_mplda.limits import MAX_OVERLAPS
from kaldi_mplda.linalg import row_dots, scaled_to_length
from kaldi_mplda.model.backend import Cosine
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.utterances import Utterances

BLOCK_WINDOWS = 1024
_TOUCHING = 0.005  # Windows that share less than half a frame, in seconds, share no audio.
# With centred vectors, neighbouring windows are seldom more alike than this. Any excess is taken to
# be an offset that all the vectors share.
HIGHEST_LEVEL = 0.7
# While windows share audio, each further shift takes about as much from their similarity as the
# first did. They have stopped overlapping once a shift takes this many times less.
_OVERLAP_END_RATIO = 3
# Removing a larger offset would magnify rounding errors in vectors that hardly differ.
_MOST_OFFSET = 0.9


def voices(scorer: Scorer, utterances: Utterances) -> tuple[Floats, Floats]:
    """Each checked utterance's unit vector (n, D), and the precision of its evidence (n,).

    The only term of a log-likelihood ratio that involves both sides is Σ b b' / (1 + Λ + Λ'), so
    with a model the direction is that of b / √(1 + 2 Λ). Its length is dropped, and with it
    whatever a model overstates about speech that is unlike its training data.
    """

    def some(part: Utterances) -> tuple[Floats, Floats]:
        if isinstance(scorer.backend, Cosine):
            points = scorer.backend.preprocessing.whiten(part.vectors.astype(float))
            precisions = np.ones(len(part))
        else:
            evidence = scorer.evidence(part)
            points = evidence.linear / np.sqrt(1 + 2 * evidence.precision)
            precisions = evidence.precision.sum(axis=1) + np.finfo(float).tiny
        return unit_length(points), precisions

    parts = [some(utterances.take(rows)) for rows in blocks(len(utterances), 8 * BLOCK_WINDOWS)]
    directions, precisions = map(np.concatenate, zip(*parts, strict=True))
    return directions, precisions


def assumed_times(directions: Floats) -> Floats:
    """Times (n, 2), in shifts, for windows of which only the order is known.

    The windows' length is estimated from how their similarity falls with their distance apart.
    """
    first = directions[: 8 * BLOCK_WINDOWS]
    similarities = [1.0]
    for lag in range(1, len(first) // 4):
        similarities.append(float(np.median(row_dots(first[:-lag], first[lag:]))))
        if similarities[-2] - similarities[-1] <= (1 - similarities[1]) / _OVERLAP_END_RATIO:
            break
    return np.arange(len(directions))[:, None] + np.array([0.0, max(1, len(similarities) - 2)])


def without_offset(directions: Floats, times: Floats) -> Floats:
    """Subtract enough of their mean to bring neighbouring windows down to `HIGHEST_LEVEL`.

    Some extractors give all vectors a large part in common, which shrinks every gap between voices.
    The whole mean cannot go, since in a monologue it is the voice.
    """
    rows = np.arange(0, len(times), 1 + len(times) // BLOCK_WINDOWS)
    nexts = np.maximum(np.searchsorted(times[:, 0], times[rows, 1] - _TOUCHING), rows + 1)
    rows, nexts = rows[nexts < len(times)], nexts[nexts < len(times)]
    level = np.median(np.append(row_dots(directions[rows], directions[nexts]), HIGHEST_LEVEL))
    if level <= HIGHEST_LEVEL:
        return directions
    offset = min((level - HIGHEST_LEVEL) / (1 - HIGHEST_LEVEL), _MOST_OFFSET)
    mean = directions.mean(axis=0)
    # Subtracting a share s of the mean takes (2 s - s²) |mean|² from the average product.
    share = 1 - np.sqrt(1 - offset / max(mean @ mean, offset))
    return unit_length(directions - share * mean)


def unit_length(vectors: Floats) -> Floats:
    return scaled_to_length(vectors) / np.sqrt(vectors.shape[1])


@dataclass(frozen=True, eq=False)
class Windows:
    """Windows in the order of their starts.

    Attributes:
        points: (n, D) their directions, lengthened where noise has taken the place of the voice.
        weights: (n,) what each counts for. A window's length of ordinary speech adds up to 1,
            however many windows cover it.
        times: (n, 2) their starts and ends.
        overlaps: sparse (n, n), with 1 where two windows share audio, as each does with itself.
        products: the products of the points, in those same places.
    """

    points: Floats
    weights: Floats
    times: Floats
    overlaps: Any
    products: Any

    @classmethod
    def of(cls, directions: Floats, precisions: Floats, times: Floats) -> "Windows":
        """From what `voices` gives, for windows that are sorted by their starts."""
        from scipy.sparse import csr_array, triu

        starts, size = times[:, 0], len(times)
        ends = np.maximum(times[:, 1], starts + 2 * _TOUCHING)
        lengths = ends - starts
        # A short window is as unreliable as a noisy one. The noise in a window of reliability r has
        # variance 1 / r, and it is about half of an ordinary one, so its voice shrinks by `scales`.
        reliabilities = np.minimum(lengths / np.median(lengths), 1)
        reliabilities *= precisions / np.median(precisions)
        scales = np.sqrt(2 * reliabilities / (1 + reliabilities))
        points = directions / scales[:, None]

        n_later = np.searchsorted(starts, ends - _TOUCHING) - np.arange(size)
        if n_later.sum() > MAX_OVERLAPS:
            raise InputError(
                f"{n_later.sum()} pairs of windows overlap, and the limit is {MAX_OVERLAPS}; "
                "are the times right?"
            )
        rows = np.repeat(np.arange(size), n_later)
        columns = rows + np.arange(len(rows)) - np.repeat(run_starts(n_later), n_later)

        def symmetric(values: Floats) -> Any:
            upper = csr_array((values, (rows, columns)), (size, size))
            return upper + triu(upper, 1).T

        shared = np.minimum(ends[rows], ends[columns]) - starts[columns]
        covers = symmetric(shared / np.sqrt(lengths[rows] * lengths[columns])).sum(axis=1)
        products = [row_dots(points[rows[b]], points[columns[b]]) for b in blocks(len(rows), 4096)]
        return cls(
            points,
            reliabilities / covers,
            np.column_stack([starts, ends]),
            symmetric(np.ones(len(rows))),
            symmetric(np.concatenate(products)),
        )

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice) -> "Windows":
        pairs = self.overlaps[rows, rows], self.products[rows, rows]
        return Windows(self.points[rows], self.weights[rows], self.times[rows], *pairs)

    def members(self, speakers: Ints) -> Any:
        """A sparse (n, K) matrix, with each window's weight in its speaker's column."""
        from scipy.sparse import csr_array

        return csr_array((self.weights, speakers, np.arange(len(self) + 1)))

    def similarities(self, speakers: Ints) -> Iterator[tuple[slice, Floats, Floats]]:
        """Compare blocks of rows with every speaker's windows that share no audio with them.

        Each block comes with the weighted sum of the products, and of the weights, both (rows, K).
        """
        members = self.members(speakers)
        sums, sizes = members.T @ self.points, members.sum(axis=0)
        products, overlaps = self.products @ members, self.overlaps @ members
        for rows in blocks(len(self), BLOCK_WINDOWS):
            totals = self.points[rows] @ sums.T - products[rows].toarray()
            yield rows, totals, np.maximum(sizes - overlaps[rows].toarray(), 0)

    def neighbour_similarities(self, speakers: Ints) -> Floats:
        """The product of each window with its speaker's next one that shares no audio with it.

        A long recording gives an even sample of them.
        """
        order = np.argsort(speakers, kind="stable")
        owners = speakers[order]
        times = self.times[order] - self.times[0, 0]
        times += owners[:, None] * (times.max() + 1)
        nexts = np.searchsorted(times[:, 0], times[:, 1] - _TOUCHING)
        found = np.flatnonzero(np.append(owners, -1)[nexts] == owners)
        found = found[:: 1 + len(found) // BLOCK_WINDOWS]
        return row_dots(self.points[order[found]], self.points[order[nexts[found]]])
