"""The plain cosine, which `builtin:cosine` stands for."""

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError
from kaldi_mplda.linalg import row_dots, scaled_to_length
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.utterances import Speakers, Utterances


class CosineScorer:
    """A speaker is the mean of its unit vectors, in which the copies of a recording count once."""

    def __init__(self, steps: Preprocessing, speakers: Speakers) -> None:
        self.speakers, self._steps = speakers, steps
        self.enrolled = self._unit(speakers.utterances.vectors)
        if not speakers.one_each:
            sums = speakers.sum(self.enrolled * speakers.copy_weights()[:, None])
            self.enrolled = _to_unit_length(sums)

    def matrix(self, test: Utterances) -> Floats:
        tests, scores = self._tests(test), np.empty((len(self.speakers), len(test)), np.float32)

        def fill(rows: slice) -> None:
            np.clip(self.enrolled[rows] @ tests.T, -1, 1, out=scores[rows])

        parallel_map(fill, blocks(len(scores), max(64, (1 << 20) // max(len(test), 64))))
        return scores

    def pairs(self, test: Utterances | None, enroll_rows: Ints, test_rows: Ints) -> Floats:
        tests = self.enrolled if test is None else self._tests(test)

        def some(trials: slice) -> Floats:
            return row_dots(self.enrolled[enroll_rows[trials]], tests[test_rows[trials]])

        scores = np.concatenate(parallel_map(some, blocks(len(test_rows), 2048)), dtype=float)
        return scores.clip(-1, 1, out=scores)

    def _tests(self, test: Utterances) -> Floats:
        if (found := test.vectors.shape[1]) != (wanted := self.enrolled.shape[1]):
            name = test.files.get("vectors", "test")
            raise InputError(f"{name}: the vectors have dimension {found}, but the others {wanted}")
        return self._unit(test.vectors)

    def _unit(self, vectors: Floats) -> Floats:
        result = np.empty(vectors.shape, np.float32)

        def fill(rows: slice) -> None:
            result[rows] = _to_unit_length(self._steps.whiten(vectors[rows].astype(float)))

        parallel_map(fill, blocks(len(result), 1024))
        return result


def _to_unit_length(x: Floats) -> Floats:
    return (scaled_to_length(x) / np.sqrt(x.shape[1])).astype(np.float32)
