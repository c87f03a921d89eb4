"""Adaptive symmetric score normalisation (AS-norm)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, blocks, sample_rows, scattered, shuffle_keys
from kaldi_mplda.errors import InputError
from kaldi_mplda.model.backend import Backend, Cosine
from kaldi_mplda.model.local_steps import Crowding
from kaldi_mplda.model.quality import TOP_SHARES
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scoring.cosine import CosineScorer
from kaldi_mplda.scoring.kernel import RawScorer
from kaldi_mplda.scoring.options import ScoringOptions
from kaldi_mplda.scoring.routing import BLOCK_SIDES, by_columns, in_blocks
from kaldi_mplda.utterances import Speakers, Utterances, label_numbers

_PROBES = 600
_TOP = 100
# A cohort of few speakers adds more chance to calibrated scores than it takes out.
_FEW_SPEAKERS, _MANY_SPEAKERS = 50, 150
_SAME_SPEAKER = 4.0  # a log-likelihood ratio that strangers seldom reach
_TOP_SHARE_OF_SPEAKERS = 0.04


@dataclass(frozen=True, eq=False)
class Cohort:
    """Impostors, and the moments (2, n) of others' highest scores against them: mean and spread.

    An impostor with several utterances gets the mean of their scores. A `weight` below 1 goes only
    part of the way: it multiplies the mean, and is the power of the spread. Calibrated scores keep
    their scale: they only move, by as much as the mean differs from the `expected` one. `enrol`
    makes the scorer of some speakers.
    """

    impostors: Speakers
    top: int
    weight: float
    expected: float | None
    enrol: Callable[[Speakers], RawScorer]

    @classmethod
    def of(
        cls,
        whole: Utterances,
        backend: Backend,
        settings: ScoringOptions,
        enrol: Callable[[Speakers], RawScorer],
    ) -> "Cohort":
        """It keeps a copy of a sample, which is the same however the utterances were ordered."""
        labels, files = settings.cohort_speakers, {"vectors": "cohort", **whole.files}
        stored = None if settings.raw_scores else backend.calibration
        if labels is not None and isinstance(backend, Cosine):
            means = CosineScorer(backend.preprocessing, Speakers.of(whole, labels)).enrolled
            centre = backend.preprocessing.centre if backend.input_dimension else 0
            whole, labels = Utterances(means + centre), None
        if settings.calibration and settings.calibration.is_version_1:  # bound to this sample
            rows = sample_rows(len(whole), settings.cohort_size)
        else:
            rows = np.argsort(shuffle_keys(whole.vectors))[: settings.cohort_size]
        if labels is not None:
            labels = label_numbers(labels, len(whole), "cohort_speakers")[rows]
        sample = replace(Utterances.joined([whole.take(rows)]), counts=None, files=files)
        impostors = Speakers.of(sample, labels)
        if len(impostors) < 2:
            raise InputError("it needs at least 2 vectors, or 2 speakers")
        usual = _TOP if labels is None else max(5, round(_TOP_SHARE_OF_SPEAKERS * len(impostors)))
        top, weight, expected = min(settings.cohort_top or usual, len(impostors)), 1.0, None
        if stored or backend.preprocessing.find(Crowding):
            weight = 0.5  # either has done part of the work, and all of it on top overshoots
        if stored:
            tops = stored.impostors[int(labels is not None)]
            count = _count_speakers(impostors, enrol) if labels is None else len(impostors)
            weight *= float(np.interp(count, (_FEW_SPEAKERS, _MANY_SPEAKERS), (0, 1)))
            expected = float(np.interp(np.log(top / len(impostors)), np.log(TOP_SHARES), tops))
        weight = weight if settings.cohort_weight is None else settings.cohort_weight
        return cls(impostors, top, weight, expected, enrol)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without what scoring has derived."""
        return Cohort, (self.impostors, self.top, self.weight, self.expected, self.enrol)

    def warm_up(self) -> None:
        if "_enrolled" not in vars(self):
            self.test_moments(self.impostors.utterances.take(slice(1)))

    def enroll_moments(self, enrolled: RawScorer) -> Floats:
        return self._moments(in_blocks(enrolled, self.enrol, self.impostors.utterances))

    def test_moments(self, test: Utterances) -> Floats:
        parts = map(replace(test, counts=None).take, blocks(len(test), BLOCK_SIDES))
        return self._moments(
            by_columns(self._enrolled.matrix, part, len(self._enrolled.speakers)).T
            for part in parts
        )

    @cached_property
    def _enrolled(self) -> RawScorer:
        return self.enrol(Speakers.of(self.impostors.utterances))

    def _moments(self, matrices: Iterable[Floats]) -> Floats:
        def moments(rows: Floats) -> Floats:
            if not self.impostors.one_each:
                rows = self.impostors.sum(rows.T).T / self.impostors.sizes
            scores = np.array(rows, order="C")
            scores.partition(-self.top, axis=1)
            best = scores[:, -self.top :]
            return np.array([best.mean(axis=1), best.std(axis=1)])

        parts = (parallel_map(moments, [m[rows] for rows in blocks(len(m), 64)]) for m in matrices)
        means, spreads = np.hstack([part for some in parts for part in some])
        if self.expected is not None:
            return np.array([self.weight * (means - self.expected), np.ones(len(means))])
        spreads = np.where(spreads > 1e-6 * (1 + np.abs(means)), spreads, 1)
        return np.array([self.weight * means, spreads**self.weight])


def _count_speakers(impostors: Speakers, enrol: Callable[[Speakers], RawScorer]) -> float:
    """Roughly how many speakers there are, from how often two utterances seem to be one's."""
    some = impostors.utterances.take(np.argsort(scattered(np.arange(len(impostors))))[:_PROBES])
    one, other = some.take(slice(len(some) // 2)), some.take(slice(len(some) // 2, None))
    scores = enrol(Speakers.of(one)).matrix(other)
    return 1 / max(float((scores > _SAME_SPEAKER).mean()), 1 / len(impostors))


def normalise(scores: Floats, enroll: Floats, test: Floats) -> Floats:
    """The mean of the score's two standardisations. The moments broadcast against `scores`."""
    return ((scores - enroll[0]) / enroll[1] + (scores - test[0]) / test[1]) / 2
