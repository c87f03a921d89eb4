"""Adaptive symmetric score normalisation (AS-norm).

A cohort from the place where a system runs often holds the very people who are scored, and a side's
own recordings then pass for its hardest impostors. They stand far above the side's other scores,
so they can be trimmed. A hard stranger may do so too, and no single side can tell which it is, but
a table of sides can. Raw scores are therefore trimmed only if the tables show the need, and are
otherwise plain AS-norm. Calibrated scores lose nothing by trimming, so they always are.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats, blocks, map_rows, sample_rows, shuffle_keys
from kaldi_mplda.errors import InputError
from kaldi_mplda.model.backend import Backend, Cosine, digest
from kaldi_mplda.model.local_steps import Crowding
from kaldi_mplda.model.quality import TOP_SHARES
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scoring.cosine import CosineScorer
from kaldi_mplda.scoring.kernel import RawScorer
from kaldi_mplda.scoring.options import ScoringOptions
from kaldi_mplda.scoring.routing import BLOCK_SIDES, by_columns, in_blocks
from kaldi_mplda.utterances import Speakers, Utterances, label_numbers

log = logging.getLogger(__name__)

# A larger cohort is sampled. The cosine is cheap, and its users expect every speaker to be kept.
_SIZE, _COSINE_SIZE = 5000, 50_000
_TOP = 100  # This many of the highest scores give a steady mean and standard deviation.
# A cohort of speakers has fewer scores, each already a mean, so a share of them is used.
_TOP_SHARE_OF_SPEAKERS, _FEWEST_TOP_SPEAKERS = 0.04, 5
# A stored calibration or crowding already does part of the cohort's work, so normalising in full
# on top of either would overcorrect.
_PARTIAL_WEIGHT = 0.5
# A score this many standard deviations above a side's median is taken to be its own speaker's.
_OWN_DEVIATIONS = 3.5
# The cohort holds a table's people if the sides' best matches stand out. The test is made at this
# quantile of the sides, so that a few hard strangers cannot pass it.
_SIDES_QUANTILE = 0.8
# With n sides, that best match must exceed what chance gives by this many standard deviations:
# `_BEYOND_CHANCE` + `_FEW_SIDES_MARGIN` / √n. The second term allows for sampling error.
_BEYOND_CHANCE, _FEW_SIDES_MARGIN = 1.5, 4.0
_PROBES = 256  # The test uses a sample of this many sides.


@dataclass(frozen=True, eq=False)
class Cohort:
    """The impostors that normalise scores.

    It gives each side of a trial its moments, which are the mean and the standard deviation of that
    side's highest scores against the impostors. The moments of n sides have shape (2, n).

    Attributes:
        impostors: the cohort's speakers. One with several utterances gets their mean score.
        top: how many of the highest scores are used.
        weight: the strength of the normalisation, from 0 to 1. It multiplies the mean, and the
            standard deviation is raised to its power.
        expected: for calibrated scores, the mean that training saw. Such scores keep their scale,
            and are shifted only by how far a side's mean differs from this.
        enrol: makes the scorer of some speakers.
        fingerprints: a number for each vector that was given, to recognise it among the sides.
        trimmed: whether a side's own speaker is left out.
        as_released: whether to follow an earlier release's rules, because the user's calibration
            was fitted under them.
    """

    impostors: Speakers
    top: int
    weight: float
    expected: float | None
    enrol: Callable[[Speakers], RawScorer]
    fingerprints: Floats
    trimmed: bool
    as_released: bool

    @classmethod
    def of(
        cls,
        whole: Utterances,
        backend: Backend,
        options: ScoringOptions,
        enrol: Callable[[Speakers], RawScorer],
    ) -> "Cohort":
        recorded = options.calibration.valid_for.get("cohort", "") if options.calibration else ""
        as_released = recorded.startswith("top-")
        impostors = _impostors(whole, backend, options, as_released)
        if len(impostors) < 2:
            raise InputError("it needs at least 2 vectors, or 2 speakers")
        default_top = _TOP
        if impostors.labelled:
            default_top = max(_FEWEST_TOP_SPEAKERS, round(_TOP_SHARE_OF_SPEAKERS * len(impostors)))
        top = min(options.cohort_top or default_top, len(impostors))
        weight, expected = _PARTIAL_WEIGHT if backend.preprocessing.find(Crowding) else 1.0, None
        if backend.calibration and not options.raw_scores:
            tops = backend.calibration.impostors[int(impostors.labelled)]
            expected = float(np.interp(np.log(top / len(impostors)), np.log(TOP_SHARES), tops))
            weight = _recorded_weight(recorded) if as_released else _PARTIAL_WEIGHT
        weight = weight if options.cohort_weight is None else options.cohort_weight
        trimmed = expected is not None and not as_released
        known = map_rows(_fingerprints, whole.vectors)
        return cls(impostors, top, weight, expected, enrol, known, trimmed, as_released)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it without what scoring has derived."""
        return Cohort, tuple(getattr(self, field.name) for field in fields(self))

    def describe(self, uses_snr: bool) -> str:
        """A text that changes whenever the normalisation does, which a calibration records."""
        own = self.impostors.utterances
        used = own.vectors, own.snr if uses_snr else None
        sample = digest([None if part is None else part.astype(np.float32) for part in used])
        sample += "" if self.impostors.one_each else f"-in-{len(self.impostors)}-speakers"
        return (
            "trimmable-" * (not self.as_released)
            + f"top-{self.top}-of-{sample}-weight-{self.weight:g}"
        )

    def beside(self, *tables: Utterances) -> "Cohort":
        """This cohort, trimmed if it holds the people of any of these tables."""
        if self.trimmed or self.as_released or not any(map(self._shares_speakers_with, tables)):
            return self
        log.info("The cohort holds people who are scored, so each side's own speaker is left out.")
        return replace(self, trimmed=True)

    def warm_up(self) -> None:
        if "_enrolled" not in vars(self):
            self.test_moments(self.impostors.utterances.take(slice(1)))

    def enroll_moments(self, enrolled: RawScorer) -> Floats:
        return self._moments(in_blocks(enrolled, self.enrol, self.impostors.utterances))

    def test_moments(self, test: Utterances) -> Floats:
        size = min(BLOCK_SIDES, 1 + BLOCK_SIDES * _SIZE // len(self.impostors.utterances))
        return self._moments(self._scores(test.take(rows)) for rows in blocks(len(test), size))

    @cached_property
    def _enrolled(self) -> RawScorer:
        return self.enrol(Speakers.of(self.impostors.utterances))

    def _scores(self, test: Utterances) -> Floats:
        """The scores of the tests (rows) against the cohort's utterances (columns)."""
        height = len(self.impostors.utterances)
        return by_columns(self._enrolled.matrix, replace(test, counts=None), height).T

    def _by_impostor(self, scores: Floats) -> Floats:
        if self.impostors.one_each:
            return np.array(scores, order="C")
        return np.ascontiguousarray(self.impostors.sum(scores.T).T / self.impostors.sizes)

    def _shares_speakers_with(self, table: Utterances) -> bool:
        """Whether the table has vectors of the cohort, or best matches far beyond chance."""
        probes = table.take(sample_rows(len(table), _PROBES))
        scores = self._by_impostor(self._scores(probes))
        usual, deviation = _robust_moments(scores)
        # The largest of n strangers' scores lies about √(2 log n) standard deviations up.
        by_chance = np.sqrt(2 * np.log(len(self.impostors)))
        excess = (scores.max(axis=1, keepdims=True) - usual) / deviation - by_chance
        margin = _BEYOND_CHANCE + _FEW_SIDES_MARGIN / np.sqrt(len(probes))
        stand_out = np.quantile(excess, _SIDES_QUANTILE) > margin
        return bool(stand_out or np.isin(_fingerprints(probes.vectors), self.fingerprints).any())

    def _moments(self, matrices: Iterable[Floats]) -> Floats:
        def moments(rows: Floats) -> Floats:
            scores = self._by_impostor(rows)
            if self.trimmed:
                usual, deviation = _robust_moments(scores)
                scores[scores > usual + _OWN_DEVIATIONS * deviation] = -np.inf
            scores.partition(-self.top, axis=1)
            best = scores[:, -self.top :].astype(float)
            kept = best > -np.inf
            return np.array([best.mean(axis=1, where=kept), best.std(axis=1, where=kept)])

        parts = (parallel_map(moments, [m[rows] for rows in blocks(len(m), 64)]) for m in matrices)
        means, spreads = np.hstack([part for some in parts for part in some])
        if self.expected is not None:
            return np.array([self.weight * (means - self.expected), np.ones(len(means))])
        spreads = np.where(spreads > 1e-6 * (1 + np.abs(means)), spreads, 1)
        return np.array([self.weight * means, spreads**self.weight])


def normalise(scores: Floats, enroll: Floats, test: Floats) -> Floats:
    """The mean of the score's two standardisations. The moments broadcast against `scores`."""
    return ((scores - enroll[0]) / enroll[1] + (scores - test[0]) / test[1]) / 2


def _impostors(
    whole: Utterances, backend: Backend, options: ScoringOptions, as_released: bool
) -> Speakers:
    """A copy of a sample of the cohort, which is the same however its utterances were ordered."""
    labels, files = options.cohort_speakers, {"vectors": "cohort", **whole.files}
    if labels is not None and isinstance(backend, Cosine):
        speakers = Speakers.of(whole, labels)
        if as_released:
            centre = backend.preprocessing.centre if backend.input_dimension else 0
            means = CosineScorer(backend.preprocessing, speakers).enrolled + centre
        else:
            means = speakers.means().vectors  # WeSpeaker too averages the raw vectors.
        whole, labels = Utterances(means), None
    size = options.cohort_size or (
        _COSINE_SIZE if isinstance(backend, Cosine) and not as_released else _SIZE
    )
    if size < len(whole):
        log.info("Using %d of the cohort's %d vectors; --cohort-size sets that.", size, len(whole))
    if options.calibration and options.calibration.is_version_1:
        rows = sample_rows(len(whole), size)
    else:
        rows = np.argsort(shuffle_keys(whole.vectors))[:size]
    if labels is not None:
        labels = label_numbers(labels, len(whole), "cohort_speakers")[rows]
    return Speakers.of(
        replace(Utterances.joined([whole.take(rows)]), counts=None, files=files), labels
    )


def _recorded_weight(description: str) -> float:
    try:
        return float(description.rpartition("-weight-")[2])
    except ValueError:
        raise InputError("the calibration does not say what weight it gave the cohort") from None


def _robust_moments(scores: Floats) -> tuple[Floats, Floats]:
    """Each row's median, and the standard deviation of a Gaussian with the same 80th percentile."""
    some = np.sort(scores[:, :: 1 + scores.shape[1] // 1024])
    usual, high = (some[:, [int(share * (some.shape[1] - 1) + 0.5)]] for share in (0.5, 0.8))
    return usual, np.where(high > usual, (high - usual) / 0.8416, np.inf)


def _fingerprints(vectors: Floats) -> Floats:
    return (np.asarray(vectors, float) * np.sin(np.arange(vectors.shape[1]) + 1.0)).sum(axis=1)
