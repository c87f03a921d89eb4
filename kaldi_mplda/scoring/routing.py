"""Score a list of pairs the cheaper way: pick them out of matrices, or one by one."""

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.kernels import RawScorer
from kaldi_mplda.utterances import Utterances

_PAIR_COST = 30  # one listed pair costs about as much as this many entries of a matrix
_MATRIX_SCORES = 1 << 24


def score_listed(scorer: RawScorer, test: Utterances, enroll_rows: Ints, test_rows: Ints) -> Floats:
    height = len(scorer.speakers)
    if height * len(test) > _PAIR_COST * len(enroll_rows):
        return scorer.pairs(test, enroll_rows, test_rows)
    width = max(128, _MATRIX_SCORES // height)
    if len(test) <= width:
        return _pick(scorer.matrix(test), enroll_rows, test_rows)
    scores = np.empty(len(enroll_rows))
    for number, trials in group_rows(test_rows // width):
        start = number * width
        matrix = scorer.matrix(test.take(slice(start, start + width)))
        scores[trials] = _pick(matrix, enroll_rows[trials], test_rows[trials] - start)
    return scores


def compact(size: int, *lists: Ints, exact: bool) -> tuple[Ints, list[Ints]]:
    """The rows that these lists use, and the lists again as places among those rows.

    Unless `exact`, a few unused rows are kept, since dropping them would mean copying all the rest.
    """
    used = np.zeros(size, bool)
    for rows in lists:
        used[rows] = True
    if used.mean() >= (1 if exact else 0.95):
        return np.arange(size), list(lists)
    places = np.cumsum(used, dtype=np.int32) - 1
    return np.flatnonzero(used), [places[rows] for rows in lists]


def _pick(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    scores = np.empty(len(rows))

    def fill(part: slice) -> None:
        scores[part] = matrix.take(rows[part].astype(np.intp) * matrix.shape[1] + columns[part])

    parallel_map(fill, blocks(len(rows), 1 << 16))
    return scores
