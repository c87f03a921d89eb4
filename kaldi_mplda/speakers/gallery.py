"""Labelled speakers that can change at little cost, and their best matches.

A gallery is a few segments, each prepared once and at least `_GROWTH` times the size of the next.
New speakers make a new segment, which merges with those of like size, so a speaker is prepared a
number of times that grows with the log of the gallery's size. A change makes a new `Gallery`.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.scoring.scorer import PreparedSpeakers, Scorer
from kaldi_mplda.utterances import Speakers, Utterances

_GROWTH = 4
_BLOCK_SCORES = 1 << 23


class Match(NamedTuple):
    """An enrolled speaker's `label`, and its `score` against a test."""

    label: Any
    score: float


@dataclass(frozen=True, eq=False)
class _Segment:
    """Prepared speakers with their sorted `labels`. The rows that are `gone` no longer count."""

    enrolled: PreparedSpeakers
    labels: list[Any]
    gone: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.labels) - len(self.gone)

    @property
    def rows(self) -> Ints:
        return np.delete(np.arange(len(self.labels)), self.gone)


@dataclass(frozen=True, eq=False)
class Gallery:
    scorer: Scorer
    segments: tuple[_Segment, ...] = ()

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    def find(self, label: Any) -> tuple[int, int] | None:
        """The segment and the row of a speaker."""
        with suppress(TypeError):  # a label of another kind is nobody's
            for number, segment in enumerate(self.segments):
                row = bisect_left(segment.labels, label)
                if segment.labels[row : row + 1] == [label] and row not in segment.gone:
                    return number, row
        return None

    def with_speakers(self, speakers: Speakers, labels: list[Any]) -> "Gallery":
        """Add speakers, with their sorted labels. Known ones keep the utterances that they have."""
        self.scorer.check_speakers(speakers)
        self._check_beside_others(speakers, labels[0])
        new, gallery, parts, owners = speakers.utterances, self, [], []
        if not self.scorer.backend.uses_posteriors:
            new = replace(new, posteriors=None)
        for number, label in enumerate(labels if self.segments else ()):
            if place := gallery.find(label):
                earlier = gallery.segments[place[0]].enrolled.speakers.take(np.array([place[1]]))
                parts.append(earlier.utterances)
                owners.append(np.full(len(earlier.utterances), number))
                gallery = gallery.without(label)
        joined = Utterances.joined([*parts, new])
        merged = Speakers.of(joined, np.concatenate([*owners, speakers.owners]))
        if parts:
            self.scorer.check_enrolment(merged)
            self._check_beside_others(merged, labels[0])
        return gallery._with_segment(self._segment(merged, labels, None))

    def without(self, label: object) -> "Gallery":
        if not (place := self.find(label)):
            raise InputError(f"no speaker {label!r} is enrolled")
        (number, row), segments = place, list(self.segments)
        segment = replace(segments[number], gone=(*segments[number].gone, row))
        wasteful = len(segment) and len(segment.gone) > len(segment.labels) // _GROWTH
        segments[number] = self._merged([segment]) if wasteful else segment
        return replace(self, segments=tuple(filter(len, segments)))

    def contents(self) -> tuple[Speakers, list[Any]] | None:
        """Every speaker, in the order of the labels. None if there are none."""
        return _gathered(self.segments)[:2] if self.segments else None

    def sorted_labels(self) -> list[Any]:
        return list(self._sorted[0])

    def matrix(self, test: Utterances) -> Floats:
        in_order = len(self.segments) == 1 and not self.segments[0].gone
        return self._scores(test) if in_order else self._scores(test)[self._sorted[1]]

    def identify(
        self, test: Utterances, num_best: int, threshold: float | None
    ) -> Iterator[list[Match]]:
        """The matches of each test in turn. Of equal scores, the lower label is first."""
        if not isinstance(num_best, Integral) or num_best < 1:
            raise InputError(f"num_best must be a whole number from 1, not {num_best!r}")
        if threshold is not None and (not isinstance(threshold, Real) or np.isnan(threshold)):
            raise InputError(f"the threshold must be a number, not {threshold!r}")
        lowest = np.finfo(float).min  # above the speakers who are gone
        lowest = lowest if threshold is None else max(threshold, lowest)
        for rows in blocks(len(test), int(np.clip(_BLOCK_SCORES // (len(self) + 1), 16, 4096))):
            for scores in self._scores(test.take(rows)).T:
                yield self._best(np.ascontiguousarray(scores), num_best, lowest)

    def _best(self, scores: Floats, count: int, lowest: float) -> list[Match]:
        if count < len(scores):
            last = scores.max() if count == 1 else np.partition(scores, -count)[-count]
            lowest = max(lowest, last)
        rows = np.flatnonzero(scores >= lowest)
        homes = np.searchsorted(self._starts, rows, "right") - 1
        matches = [
            Match(self.segments[home].labels[row - self._starts[home]], score)
            for home, row, score in zip(homes, rows, scores[rows].tolist(), strict=True)
        ]
        return sorted(matches, key=lambda match: (-match.score, match.label))[:count]

    def _scores(self, test: Utterances) -> Floats:
        """Segment after segment, with minus infinity for the speakers who are gone."""
        moments = self.scorer.cohort.test_moments(test) if self.scorer.cohort else None
        parts = [segment.enrolled.matrix(test, moments) for segment in self.segments]
        for segment, scores in zip(self.segments, parts, strict=True):
            scores[list(segment.gone)] = -np.inf
        return parts[0] if len(parts) == 1 else np.vstack([np.empty((0, len(test))), *parts])

    @cached_property
    def _starts(self) -> Ints:
        """Where each segment begins in `_scores`."""
        return np.cumsum([0, *(len(segment.labels) for segment in self.segments)])[:-1]

    @cached_property
    def _sorted(self) -> tuple[list[Any], Ints]:
        """The labels that count, and their rows in `_scores`."""
        labels, order = _sorted_labels(self.segments)
        rows = [own.rows + start for own, start in zip(self.segments, self._starts, strict=True)]
        return labels, np.concatenate([np.empty(0, np.intp), *rows])[order]

    def _check_beside_others(self, new: Speakers, label: Any) -> None:
        """Refuse now whatever would keep two segments from merging later."""
        for segment in self.segments:
            try:
                sorted([label, segment.labels[0]])
            except TypeError:
                raise InputError(
                    "the labels of a gallery must be all text, or all numbers"
                ) from None
            old = segment.enrolled.speakers
            found, wanted = (side.utterances.vectors.shape[1] for side in (new, old))
            if found != wanted:
                raise InputError(f"the vectors have dimension {found}, but the gallery {wanted}")
            has_counts = any(side.utterances.counts is not None for side in (new, old))
            if has_counts and not (new.one_each and old.one_each):
                raise InputError(
                    "a gallery holds either means with their counts, or several utterances"
                )

    def _with_segment(self, new: _Segment) -> "Gallery":
        first, size = len(self.segments), len(new)
        while first and len(self.segments[first - 1]) < _GROWTH * size:
            first -= 1
            size += len(self.segments[first])
        kept, alike = self.segments[:first], self.segments[first:]
        return replace(self, segments=(*kept, self._merged([*alike, new]) if alike else new))

    def _merged(self, segments: Sequence[_Segment]) -> _Segment:
        return self._segment(*_gathered(segments))

    def _segment(self, speakers: Speakers, labels: list[Any], moments: Floats | None) -> _Segment:
        enrolled = PreparedSpeakers(self.scorer, speakers, moments)
        enrolled.warm_up()
        return _Segment(enrolled, labels)


def _gathered(segments: Sequence[_Segment]) -> tuple[Speakers, list[Any], Floats]:
    """The speakers who count, with their labels and cohort moments, in the labels' order."""
    parts = [segment.enrolled.speakers.take(segment.rows) for segment in segments]
    moments = np.hstack([segment.enrolled.moments[:, segment.rows] for segment in segments])
    utterances = Utterances.joined([part.utterances for part in parts])
    speakers = Speakers(utterances, np.concatenate([part.sizes for part in parts]), True)
    labels, order = _sorted_labels(segments)
    return speakers.take(order), labels, moments[:, order]


def _sorted_labels(segments: Sequence[_Segment]) -> tuple[list[Any], Ints]:
    """The labels that count, and the place that each has among them segment after segment."""
    labels = [segment.labels[row] for segment in segments for row in segment.rows.tolist()]
    order = sorted(range(len(labels)), key=labels.__getitem__)
    return [labels[place] for place in order], np.array(order, np.intp)
