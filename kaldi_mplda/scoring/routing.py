"""Cut scoring into blocks that stay in the cache, and score a list of pairs the cheaper way."""

from collections.abc import Callable, Iterator

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.kernel import RawScorer
from kaldi_mplda.utterances import Speakers, Utterances

_PAIR_COST = 30  # One listed pair costs about as much as this many entries of a matrix.
_MATRIX_SCORES = 1 << 24
_TEST_COLUMNS = 512
BLOCK_SIDES = 2048


def by_columns(score: Callable[[Utterances], Floats], test: Utterances, height: int) -> Floats:
    """`score(test)`, which has `height` rows, computed for a block of tests at a time."""
    if len(test) <= _TEST_COLUMNS:
        return score(test)
    scores = np.empty((height, len(test)))

    def fill(columns: slice) -> None:
        scores[:, columns] = score(test.take(columns))

    # One test is scored first, so that the threads do not all compute the same cached values.
    score(test.take(slice(1)))
    # With few speakers a block is little work, and larger ones have less overhead.
    parallel_map(fill, blocks(len(test), _TEST_COLUMNS * (8 if height < 64 else 1)))
    return scores


def in_blocks(
    enrolled: RawScorer, enrol: Callable[[Speakers], RawScorer], impostors: Utterances
) -> Iterator[Floats]:
    """The speakers' scores against impostors, for a few speakers at a time."""
    few = len(enrolled.speakers) <= BLOCK_SIDES
    for part in [enrolled] if few else map(enrol, enrolled.speakers.split(BLOCK_SIDES)):
        yield by_columns(part.matrix, impostors, len(part.speakers))


def is_dense(n_speakers: int, n_tests: int, n_trials: int) -> bool:
    """Whether it is quicker to pick the trials out of the matrix than to score them one by one."""
    return n_speakers * n_tests <= _PAIR_COST * n_trials


def pick_pairs(
    matrix: Callable[[slice], Floats], shape: tuple[int, int], rows: Ints, columns: Ints
) -> Floats:
    """Listed entries of a matrix of this shape. `matrix` gives a strip of its columns."""
    width = max(128, _MATRIX_SCORES // shape[0])
    if shape[1] <= width:
        return _pick(matrix(slice(None)), rows, columns)
    scores = np.empty(len(rows))
    for number, trials in group_rows(columns // width):
        start = number * width
        strip = matrix(slice(start, start + width))
        scores[trials] = _pick(strip, rows[trials], columns[trials] - start)
    return scores


def compact(size: int, *lists: Ints, exact: bool) -> tuple[Ints, list[Ints]]:
    """Return the rows that these lists use, and the lists renumbered to index those rows.

    Unless `exact`, a few unused rows are kept, since dropping them would mean copying all the rest.
    """
    used = np.zeros(size, bool)
    for rows in lists:
        used[rows] = True
    if used.mean() >= (1 if exact else 0.95):
        return np.arange(size), list(lists)
    positions = np.cumsum(used, dtype=np.int32) - 1
    return np.flatnonzero(used), [positions[rows] for rows in lists]


def _pick(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    scores = np.empty(len(rows))

    def fill(part: slice) -> None:
        scores[part] = matrix.take(rows[part].astype(np.intp) * matrix.shape[1] + columns[part])

    parallel_map(fill, blocks(len(rows), 1 << 16))
    return scores
