"""Scores after the calibration that a model stores, but before its floor."""

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.model.quality import StoredCalibration, features
from kaldi_mplda.scores.regression import PreparedCalibration
from kaldi_mplda.scoring.kernel import RawScorer
from kaldi_mplda.utterances import Speakers, Utterances

POOLED, MEANS, SINGLE = 0, 1, 2


class CalibratedScorer:
    def __init__(self, raw: RawScorer, backend: Backend, calibration: StoredCalibration) -> None:
        self.speakers, self._raw, self._backend = raw.speakers, raw, backend
        self._pivot, self._by_quality = float(calibration.pivot[0]), len(calibration.offset) > 1
        self._own = self._features(raw.speakers)
        # These are e'A and e'B, with the correction for several utterances folded in.
        kinds, counts = enrolment_sizes(raw.speakers)
        corrections = np.vstack([calibration.several, np.zeros(6)])[kinds].reshape(-1, 2, 3)
        log_factors, shifts = np.einsum("ijk,ik->ji", corrections, counts)
        first = np.eye(len(calibration.offset))[0]
        self._log_slope = self._own @ calibration.log_slope + np.outer(log_factors, first)
        self._offset = self._own @ calibration.offset * np.exp(log_factors)[:, None]
        self._offset += np.outer(shifts, first)

    def matrix(self, test: Utterances) -> Floats:
        return self._prepared(test).apply_matrix(self._raw.matrix(test), overwrite=True)

    def pairs(self, test: Utterances | None, enroll_rows: Ints, test_rows: Ints) -> Floats:
        scores = self._raw.pairs(test, enroll_rows, test_rows)
        return self._prepared(test).apply_pairs(scores, np.array([enroll_rows, test_rows]).T)

    def _prepared(self, test: Utterances | None) -> PreparedCalibration:
        tested = self._own if test is None else self._features(Speakers.of(test))
        return PreparedCalibration(self._pivot, None, self._log_slope, self._offset, tested)

    def _features(self, speakers: Speakers) -> Floats:
        """The calibration's features of each speaker's mean quality measures.

        A calibration that uses no quality gets a single row, which stands for every speaker.
        """
        if not self._by_quality:
            return np.ones((1, 1))
        weights = speakers.copy_weights()[:, None]
        sums = speakers.sum(weights * self._backend.measure(speakers.utterances))
        return features(sums / speakers.sum(weights))


def enrolment_sizes(speakers: Speakers) -> tuple[Ints, Floats]:
    """Each speaker's kind of enrolment, and its vector c as `StoredCalibration` defines it."""
    if (counts := speakers.utterances.counts) is not None:
        kinds, sizes = np.where(counts != 1, MEANS, SINGLE), [np.maximum(counts, 1)] * 2
    elif speakers.one_each:
        return np.array([SINGLE]), np.ones((1, 3))
    else:
        kinds = np.where(speakers.sizes > 1, POOLED, SINGLE)
        sizes = [speakers.sum(speakers.copy_weights()), speakers.sizes]
    return kinds, 1 / np.column_stack([np.ones(len(kinds)), *sizes])
