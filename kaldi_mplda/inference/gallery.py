"""Labelled speakers that can change at little cost, and their best matches.

A gallery is a few segments, each prepared once and at least `_GROWTH` times the size of the next.
New speakers make a new segment, which merges with those of like size, so a speaker is prepared a
number of times that grows with the log of the gallery's size. A change makes a new `Gallery`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError
from kaldi_mplda.inference.scorer import Enrolled, Scorer
from kaldi_mplda.utterances import Speakers, Utterances

_GROWTH = 4
_BLOCK_SCORES = 1 << 23

Labels = NDArray[Any]


class Match(NamedTuple):
    label: Any
    score: float


@dataclass(frozen=True, eq=False)
class _Segment:
    """Prepared speakers with their sorted `labels`. The rows that are `gone` no longer count."""

    enrolled: Enrolled
    labels: Labels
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

    def find(self, label: object) -> tuple[int, int] | None:
        """The segment and the row of a speaker."""
        for number, segment in enumerate(self.segments):
            if isinstance(label, str) == _is_text(segment.labels):
                row = int(np.searchsorted(segment.labels, np.asarray(label))) % len(segment.labels)
                if segment.labels[row] == label and row not in segment.gone:
                    return number, row
        return None

    def with_speakers(self, speakers: Speakers, labels: Labels) -> "Gallery":
        """Add speakers, with their sorted labels. Known ones keep the utterances that they have."""
        self._check(speakers, labels)
        gallery, parts, owners = self, [], []
        for number, label in enumerate(labels.tolist() if self.segments else ()):
            if place := gallery.find(label):
                earlier = gallery.segments[place[0]].enrolled.speakers.take(np.array([place[1]]))
                parts.append(earlier.utterances)
                owners.append(np.full(len(earlier.utterances), number))
                gallery = gallery.without(label)
        utterances = Utterances.joined([*parts, speakers.utterances])
        merged = Speakers.of(utterances, np.concatenate([*owners, speakers.owners]))
        merged = self.scorer.check_speakers(replace(merged, labelled=speakers.labelled))
        return gallery._settled([*gallery.segments, self._segment(merged, labels.copy(), None)])

    def without(self, label: object) -> "Gallery":
        if not (place := self.find(label)):
            raise InputError(f"no speaker {label!r} is enrolled")
        segments = list(self.segments)
        segment = segments[place[0]] = replace(
            segments[place[0]], gone=(*segments[place[0]].gone, place[1])
        )
        if len(segment) and len(segment.gone) > len(segment.labels) // _GROWTH:
            segments[place[0]] = self._merged([segment])
        return replace(self, segments=tuple(filter(len, segments)))

    def contents(self) -> tuple[Speakers, Labels] | None:
        """Every speaker, in the order of the labels. None if there are none."""
        return _gathered(self.segments)[:2] if self.segments else None

    def sorted_labels(self) -> list[Any]:
        return self._labels[self._order].tolist()

    def matrix(self, test: Utterances) -> Floats:
        scores = self._scores(test)
        return (
            scores if len(self.segments) == 1 and not self.segments[0].gone else scores[self._order]
        )

    def identify(
        self, test: Utterances, num_best: int, threshold: float | None
    ) -> Iterator[list[list[Match]]]:
        """The matches of a block of tests at a time. Of equal scores, the lower label is first."""
        if not isinstance(num_best, Integral) or num_best < 1:
            raise InputError(f"num_best must be a whole number from 1, not {num_best!r}")
        if threshold is not None and np.isnan(threshold):
            raise InputError("the threshold is not a number")
        lowest = np.finfo(float).min if threshold is None else max(threshold, np.finfo(float).min)
        for rows in blocks(len(test), int(np.clip(_BLOCK_SCORES // (len(self) + 1), 16, 4096))):
            yield [
                self._best(column, num_best, lowest) for column in self._scores(test.take(rows)).T
            ]

    def _best(self, scores: Floats, count: int, lowest: float) -> list[Match]:
        scores = np.ascontiguousarray(scores)
        if count < len(scores):
            lowest = max(
                lowest, scores.max() if count == 1 else np.partition(scores, -count)[-count]
            )
        rows = np.flatnonzero(scores >= lowest)
        starts = np.cumsum([0, *(len(segment.labels) for segment in self.segments)])
        homes = np.searchsorted(starts, rows, "right") - 1
        matches = [
            Match(self.segments[home].labels.item(row - starts[home]), score)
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
    def _labels(self) -> Labels:
        return np.concatenate([segment.labels for segment in self.segments] or [np.empty(0)])

    @cached_property
    def _order(self) -> Ints:
        """The rows of `_scores` that count, by label."""
        starts = np.cumsum([0, *(len(segment.labels) for segment in self.segments)])
        rows = [segment.rows + start for segment, start in zip(self.segments, starts, strict=False)]
        present = np.concatenate([np.empty(0, np.intp), *rows])
        return present[np.argsort(self._labels[present], kind="stable")]

    def _check(self, speakers: Speakers, labels: Labels) -> None:
        for segment in self.segments[:1]:
            if _is_text(segment.labels) != _is_text(labels):
                raise InputError("the labels of a gallery must be all text, or all numbers")
            shapes = (
                part.utterances.vectors.shape[1] for part in (speakers, segment.enrolled.speakers)
            )
            if (found := next(shapes)) != (wanted := next(shapes)):
                raise InputError(f"the vectors have dimension {found}, but the gallery {wanted}")

    def _settled(self, segments: list[_Segment]) -> "Gallery":
        first, size = len(segments) - 1, len(segments[-1])
        while first and len(segments[first - 1]) < _GROWTH * size:
            first -= 1
            size += len(segments[first])
        last = self._merged(segments[first:]) if segments[first + 1 :] else segments[-1]
        return replace(self, segments=(*segments[:first], last))

    def _merged(self, segments: Sequence[_Segment]) -> _Segment:
        return self._segment(*_gathered(segments))

    def _segment(self, speakers: Speakers, labels: Labels, moments: Floats | None) -> _Segment:
        if speakers.utterances.counts is not None and not speakers.one_each:
            raise InputError("a gallery holds either means with their counts, or utterances")
        enrolled = Enrolled(self.scorer, speakers, moments)
        # Whatever is prepared at first use is prepared now, before any thread waits for it.
        enrolled.matrix(
            speakers.utterances.take(slice(1)), None if moments is None else moments[:, :1]
        )
        return _Segment(enrolled, labels)


def _gathered(segments: Sequence[_Segment]) -> tuple[Speakers, Labels, Floats]:
    """The speakers who count, with their labels and cohort moments, in the labels' order."""
    parts = [segment.enrolled.speakers.take(segment.rows) for segment in segments]
    labels = np.concatenate([segment.labels[segment.rows] for segment in segments])
    moments = np.hstack([segment.enrolled.moments[:, segment.rows] for segment in segments])
    utterances = Utterances.joined([part.utterances for part in parts])
    speakers = Speakers(utterances, np.concatenate([part.sizes for part in parts]), True)
    order = np.argsort(labels, kind="stable")
    return speakers.take(order), labels[order], moments[:, order]


def _is_text(labels: Labels) -> bool:
    return isinstance(labels[0], str)
