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
        self._pivot = float(calibration.pivot[0])
        self._measures, ways, counts = describe(backend, raw.speakers)
        self._terms = enroll_terms(calibration, self._measures, ways, counts)

    def matrix(self, test: Utterances) -> Floats:
        return self._prepared(test).apply_matrix(self._raw.matrix(test), overwrite=True)

    def pairs(self, test: Utterances | None, enroll_rows: Ints, test_rows: Ints) -> Floats:
        scores = self._raw.pairs(test, enroll_rows, test_rows)
        return self._prepared(test).apply_pairs(scores, np.array([enroll_rows, test_rows]).T)

    def _prepared(self, test: Utterances | None) -> PreparedCalibration:
        measures = self._measures if test is None else self._backend.measure(test)
        return PreparedCalibration(self._pivot, None, *self._terms, features(measures))


def describe(backend: Backend, speakers: Speakers) -> tuple[Floats, Ints, Floats]:
    """Each speaker's mean measures, how it was enrolled, and its c (see `StoredCalibration`)."""
    weights, counts = speakers.copy_weights(), speakers.utterances.counts
    totals = speakers.sum(weights)
    measures = (
        speakers.sum(weights[:, None] * backend.measure(speakers.utterances)) / totals[:, None]
    )
    if counts is None:
        ways, sizes = np.where(speakers.sizes > 1, POOLED, SINGLE), [totals, speakers.sizes]
    else:
        ways, sizes = np.where(counts != 1, MEANS, SINGLE), [np.maximum(counts, 1)] * 2
    return measures, ways, 1 / np.column_stack([np.ones(len(ways)), *sizes])


def enroll_terms(
    calibration: StoredCalibration, measures: Floats, ways: Ints, counts: Floats
) -> tuple[Floats, Floats]:
    """e'A and e'B, with the correction for several utterances folded in."""
    several = np.vstack([calibration.several, np.zeros(6)])[ways].reshape(-1, 2, 3)
    e, (log_factors, shifts) = features(measures), np.einsum("ijk,ik->ji", several, counts)
    log_slope, offset = (
        e @ calibration.log_slope,
        e @ calibration.offset * np.exp(log_factors)[:, None],
    )
    log_slope[:, 0] += log_factors
    offset[:, 0] += shifts
    return log_slope, offset
