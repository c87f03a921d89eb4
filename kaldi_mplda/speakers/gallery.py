"""The index of a gallery: labelled speakers who are prepared for scoring, and can change cheaply.

The speakers lie in segments, each of which is prepared once. New speakers make a new segment,
which merges with those of like size, and a removed speaker is only masked until its segment is
worth preparing again. Segments have a largest size, so no change costs more in a larger gallery.
An index is never altered: a change makes a new one, so readers need no lock.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from numbers import Integral, Number, Real
from typing import Any, NamedTuple

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks, sample_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scoring.scorer import PreparedSpeakers, Scorer
from kaldi_mplda.utterances import LabelledSpeakers, Speakers, Utterances

SEGMENT_SPEAKERS = 1 << 16  # Each segment prepares a test anew, which is cheap beside so many.
_GROWTH = 4  # A segment merges with one that is less than this many times its size.
_BLOCK_SCORES = 1 << 23  # Each thread holds this many scores at a time.
_BLOCK_TESTS = 512
_PEAKS = 1 << 14  # So many running maxima stay in the processor's cache.


class Match(NamedTuple):
    """An enrolled speaker's `label`, and its `score` against a test."""

    label: Any
    score: float


class Layout(NamedTuple):
    """What all the speakers of one gallery must agree on."""

    label_kind: str
    dimension: int
    has_counts: bool
    has_several: bool

    @classmethod
    def of(cls, speakers: Speakers, labels: list[Any]) -> "Layout":
        kinds = (kind for kind in (str, Number, type(labels[0])) if isinstance(labels[0], kind))
        own, several = speakers.utterances, not speakers.one_each
        return cls(next(kinds).__name__, own.vectors.shape[1], own.counts is not None, several)

    def joined(self, old: "Layout | None") -> "Layout":
        """The layout after speakers of this one join a gallery, or an error if they cannot."""
        old = old or self
        if self.label_kind != old.label_kind:
            raise InputError("the labels of a gallery must be all text, or all numbers")
        if self.dimension != old.dimension:
            raise InputError(
                f"the vectors have dimension {self.dimension}, but the gallery {old.dimension}"
            )
        counts, several = self.has_counts or old.has_counts, self.has_several or old.has_several
        if counts and several:
            raise InputError("a gallery holds either means with counts, or several utterances")
        return self._replace(has_counts=counts, has_several=several)


@dataclass(frozen=True, eq=False)
class _Segment:
    """Prepared speakers with their sorted `labels`. Only those marked `present` are enrolled."""

    prepared: PreparedSpeakers
    labels: list[Any]
    present: Bools

    def __len__(self) -> int:
        return len(self.labels) - len(self.removed_rows)

    @cached_property
    def removed_rows(self) -> Ints:
        return np.flatnonzero(~self.present)

    def row_of(self, label: Any) -> int | None:
        with suppress(TypeError):  # A label of another kind belongs to nobody.
            row = bisect_left(self.labels, label)
            if self.labels[row : row + 1] == [label] and self.present[row]:
                return row
        return None

    def rows_of(self, labels: Iterable[Any] | None) -> Ints:
        """The rows of those of these speakers who are here, or of all who are."""
        if labels is None:
            return np.flatnonzero(self.present)
        return np.array([row for row in map(self.row_of, labels) if row is not None], np.intp)


@dataclass(frozen=True, eq=False)
class SpeakerIndex:
    """A gallery's prepared speakers. Speakers and tests must have passed the scorer's checks."""

    scorer: Scorer
    segments: tuple[_Segment, ...] = ()

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    def layout(self) -> Layout | None:
        layouts = [Layout.of(own.prepared.speakers, own.labels) for own in self.segments]
        return reduce(Layout.joined, layouts) if layouts else None

    def labels(self) -> list[Any]:
        return list(self._sorted[0])

    def read(self, labels: Sequence[Any] | None = None) -> LabelledSpeakers | None:
        """Those of these speakers who are enrolled, or all. The result is None if none are."""
        parts = [(own, rows) for own in self.segments if len(rows := own.rows_of(labels))]
        return _gathered(parts)[0] if parts else None

    def sample(self, size: int) -> Utterances | None:
        """Some `size` utterances of the enrolled speakers, if there are any."""
        if not self.segments:
            return None
        segment = max(self.segments, key=len)
        rows = segment.rows_of(None)[sample_rows(len(segment), size)]
        utterances = segment.prepared.speakers.take(rows).utterances
        return utterances.take(sample_rows(len(utterances), size))

    def without(self, labels: Sequence[Any]) -> "SpeakerIndex":
        segments = []
        for segment in self.segments:
            if len(rows := segment.rows_of(labels)):
                segment = replace(segment, present=segment.present.copy())
                segment.present[rows] = False
            if len(segment):
                wasteful = len(segment.removed_rows) > len(segment.labels) // _GROWTH
                segments.append(self._merged([segment]) if wasteful else segment)
        return replace(self, segments=tuple(segments))

    def with_speakers(self, new: LabelledSpeakers) -> "SpeakerIndex":
        """Add copies of speakers who are not in the index."""
        segments = list(self.segments)
        for rows in blocks(len(new.labels), SEGMENT_SPEAKERS):
            some = new.speakers.take(np.arange(rows.start, rows.stop))
            copied = replace(some, utterances=Utterances.joined([some.utterances]))
            alike = [self._segment(LabelledSpeakers(copied, new.labels[rows]), None)]
            segments.sort(key=len, reverse=True)
            while segments:
                size, next_size = sum(map(len, alike)), len(segments[-1])
                if next_size >= _GROWTH * size or size + next_size > SEGMENT_SPEAKERS:
                    break
                alike.append(segments.pop())
            segments.append(self._merged(alike) if len(alike) > 1 else alike[0])
        return replace(self, segments=tuple(segments))

    def score(self, label: Any, test: Utterances) -> float | None:
        """One speaker against one test. The result is None if the speaker is not enrolled."""
        for segment in self.segments:
            if len(rows := segment.rows_of([label])):
                return float(segment.prepared.pairs(test, rows, np.zeros(1, np.intp))[0])
        return None

    def matrix(self, test: Utterances) -> Floats:
        """(speakers, tests), with the rows in the order of the labels."""
        scores, moments = np.empty((len(self), len(test))), self._test_moments(test)
        for segment, places in zip(self.segments, self._sorted[1], strict=False):
            own = segment.prepared.matrix(test, moments)
            scores[places] = own[segment.present] if len(segment.removed_rows) else own
        return scores

    def identify(
        self, test: Utterances, num_best: int, threshold: float | None
    ) -> list[list[Match]]:
        """The best matches of each test. Of equal scores, the lower label comes first."""
        if not isinstance(num_best, Integral) or num_best < 1:
            raise InputError(f"num_best must be a whole number from 1, not {num_best!r}")
        if threshold is not None and (not isinstance(threshold, Real) or np.isnan(threshold)):
            raise InputError(f"the threshold must be a number, not {threshold!r}")
        lowest = -np.inf if threshold is None else threshold

        def identify_block(block: slice) -> list[list[Match]]:
            some = test.take(block)
            found, moments = [list[Match]() for _ in range(len(some))], self._test_moments(some)
            for segment in self.segments:
                scores = segment.prepared.matrix(some, moments)
                scores[segment.removed_rows] = -np.inf
                best = (part.tolist() for part in highest_scores(scores, num_best, lowest))
                for row, column, score in zip(*best, strict=True):
                    found[column].append(Match(segment.labels[row], score))
            return [sorted(own, key=lambda m: (-m.score, m.label))[:num_best] for own in found]

        largest = max((len(segment.labels) for segment in self.segments), default=1)
        parts = blocks(len(test), min(_BLOCK_SCORES // largest, _BLOCK_TESTS))
        return [matches for part in parallel_map(identify_block, parts) for matches in part]

    def _test_moments(self, test: Utterances) -> Floats | None:
        return self.scorer.cohort.test_moments(test) if self.scorer.cohort else None

    @cached_property
    def _sorted(self) -> tuple[list[Any], list[Ints]]:
        """The labels in order, and the places that each segment's speakers have among them."""
        labels, order = _in_order([(own, own.rows_of(None)) for own in self.segments])
        ends = list(accumulate(map(len, self.segments)))
        return labels, np.split(np.argsort(order), ends)

    def _merged(self, segments: Sequence[_Segment]) -> _Segment:
        return self._segment(*_gathered([(own, own.rows_of(None)) for own in segments]))

    def _segment(self, contents: LabelledSpeakers, moments: Floats | None) -> _Segment:
        prepared = PreparedSpeakers(self.scorer, contents.speakers, moments)
        # Preparing everything now means that no reader has to wait for it later.
        if len(contents.labels) > 1:
            prepared.warm_up()
        return _Segment(prepared, contents.labels, np.ones(len(contents.labels), bool))


def highest_scores(scores: Floats, count: int, lowest: float) -> tuple[Ints, Ints, Floats]:
    """The rows, columns and values of each column's `count` highest finite scores from `lowest` up.

    Chain i is every n-th row from row i. One pass over the matrix, in the order of its memory,
    finds the peak of each chain. A column's best scores can lie only in its `count` chains with the
    highest peaks, so only those are looked at again. Of equal scores, the lower row is taken.
    """
    count = min(count, len(scores))
    n_chains = min(len(scores), max(_PEAKS // scores.shape[1], 4 * count))
    peaks = scores[:n_chains].copy()
    for block in blocks(len(scores), n_chains)[1:]:
        own = peaks[: block.stop - block.start]
        np.maximum(own, scores[block], out=own)
    least = peaks.max(axis=0) if count == 1 else np.partition(peaks, -count, axis=0)[-count]
    bounds = np.maximum(least.astype(float), max(lowest, np.finfo(float).min))
    chains, columns = np.nonzero(peaks >= bounds)
    members = chains[:, None] + np.arange(0, len(scores), n_chains)
    values = scores[members.clip(max=len(scores) - 1), columns[:, None]]
    found = np.nonzero((values >= bounds[columns, None]) & (members < len(scores)))
    rows, columns, values = members[found], columns[found[0]], values[found]
    order = np.lexsort((rows, -values, columns))
    ranks = np.arange(len(order)) - np.searchsorted(columns[order], columns[order])
    kept = order[ranks < count]
    return rows[kept], columns[kept], values[kept]


def _gathered(parts: Sequence[tuple[_Segment, Ints]]) -> tuple[LabelledSpeakers, Floats]:
    """Copies of these rows of some segments in the labels' order, with their cohort moments."""
    chosen = [segment.prepared.speakers.take(rows) for segment, rows in parts]
    moments = np.hstack([segment.prepared.moments[:, rows] for segment, rows in parts])
    utterances = Utterances.joined([some.utterances for some in chosen])
    speakers = Speakers(utterances, np.concatenate([some.sizes for some in chosen]), True)
    labels, order = _in_order(parts)
    return LabelledSpeakers(speakers.take(order), labels), moments[:, order]


def _in_order(parts: Sequence[tuple[_Segment, Ints]]) -> tuple[list[Any], Ints]:
    """The sorted labels of these rows, and where each one stood before the sorting."""
    labels = [segment.labels[row] for segment, rows in parts for row in rows.tolist()]
    order = sorted(range(len(labels)), key=labels.__getitem__)
    return [labels[place] for place in order], np.array(order, np.intp)
