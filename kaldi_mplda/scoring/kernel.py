"""What the mixture's two kernels share: each side is prepared once, and then they are multiplied.

Utterances that keep the same components form a part, and speakers who are enrolled in the same way
form a group. Exact scoring has a single part; only top-N makes several.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.utterances import Speakers, Utterances

IMPOSSIBLE = -1e30  # This stands for the log of zero, which arithmetic could turn into NaN.
BLOCK_ROWS = 512
BLOCK_SPEAKERS = 128
TILE_SCORES = 1 << 18  # The terms of so many scores stay in the processor's cache.
GATHER_ROWS = 1024
# A score is a sum of terms that grow as Σ (0.3 + ψ / 2) y², for standardised y and a ratio ψ of
# between- to within-speaker variance. Up to these sizes, each precision keeps it within 0.001.
_ENERGY_LIMITS = {np.float32: 1000.0, np.float64: 1e25}


class RawScorer(Protocol):
    """Some enrolled speakers, and their scores before normalisation and calibration."""

    speakers: Speakers

    def matrix(self, test: Utterances) -> Floats:
        """Every speaker against every test utterance, in single or double precision."""

    def pairs(self, test: Utterances | None, enroll_rows: Ints, test_rows: Ints) -> Floats:
        """Only the listed pairs. With no `test`, the speakers' own utterances are the tests."""


@dataclass(frozen=True, eq=False)
class Part:
    """Those `rows` of a set of utterances that keep the same `components`.

    `log_weights` (components, n) is log w, their posteriors given the gate and the vector.
    """

    rows: Ints
    components: list[int]
    log_weights: Floats


class Group(Protocol):
    """Those `rows` of a set of speakers who are scored alike."""

    @property
    def rows(self) -> Ints: ...

    def matrix(self, part: Any) -> Floats:
        """Every member against every utterance of a part."""

    def pairs(self, part: Any, members: Ints, columns: Ints) -> Floats:
        """Listed members against listed utterances of a part."""


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """Prepares utterances and speakers for one form of the mixture."""

    backend: MixtureBackend
    top_n: int | None = None

    def prepare(self, utterances: Utterances) -> list[Any]:
        """The parts of a set of utterances, in single precision if that is exact enough."""
        log_gate, parts = np.maximum(self.backend.log_gate(utterances), IMPOSSIBLE), []
        steps = self.backend.preprocessing
        for components, rows in self._keep_top(utterances, log_gate):
            for dtype, limit in _ENERGY_LIMITS.items():
                gate = np.array(log_gate[rows].T[components], dtype, order="C")
                chain, own = steps.quick if dtype is np.float32 else steps, utterances.view(rows)
                if part := self._part(chain, own, Part(rows, components, gate), limit):
                    break
            else:
                raise InputError("the vectors are far too large for this model")
            parts.append(part)
        return parts

    def log_weights(self, utterances: Utterances) -> Floats:
        """log w, (n, K)."""
        result = np.full((len(utterances), self.backend.n_components), IMPOSSIBLE)
        for part in self.prepare(utterances):
            result[part.rows[:, None], part.components] = part.log_weights.T
        return result

    def gate_weights(self, utterances: Utterances) -> Floats:
        """γ (n, K), or w for the utterances that the gate knows nothing of."""
        return np.exp(self._informed(utterances, self.backend.log_gate(utterances)))

    @abstractmethod
    def single_group(self, part: Any, rows: Ints) -> Group:
        """The speakers in `rows`, who each have one utterance of `part`."""

    @abstractmethod
    def mean_group(self, part: Any, rows: Ints, counts: Floats) -> Group:
        """The same where each vector is the mean of `counts` vectors that share a component."""

    @abstractmethod
    def pooled_groups(self, speakers: Speakers, rows: Ints) -> Sequence[Group]:
        """Speakers whose utterances each add their evidence about the speaker factor."""

    @abstractmethod
    def _part(
        self, steps: Preprocessing, utterances: Utterances, part: Part, energy_limit: float
    ) -> Part | None:
        """Finish a `part` that comes with log γ as its weights, in the precision to work in.

        The result is None if the utterances need more precision than that.
        """

    def _informed(self, utterances: Utterances, log_gate: Floats) -> Floats:
        informed = log_gate.copy()
        if len(rows := self.backend.ungated(utterances)):
            informed[rows] = replace(self, top_n=None).log_weights(utterances.take(rows))
        return informed

    def _keep_top(self, utterances: Utterances, log_gate: Floats) -> list[tuple[list[int], Ints]]:
        """Rule out all but each row's top N in `log_gate`, and group the rows by what is left."""
        count, size = log_gate.shape
        everything: list[tuple[list[int], Ints]] = [(list(range(size)), np.arange(count))]
        if self.top_n is None or self.top_n >= size:
            return everything
        ranking = self._informed(utterances, log_gate)
        top = np.argsort(-ranking, axis=1, kind="stable")[:, : self.top_n]
        masks, labels = np.unique((1 << top).sum(axis=1), return_inverse=True)
        kept = (masks[:, None] >> np.arange(size)) & 1 == 1
        log_gate[~kept[labels]] = IMPOSSIBLE
        if len(masks) > 2 * size:  # So many small parts would cost more than they save.
            return everything
        return [(np.flatnonzero(kept[label]).tolist(), rows) for label, rows in group_rows(labels)]


class MixtureScorer:
    """Scores speakers by the mixture itself. A speaker's several utterances are pooled."""

    def __init__(self, kernel: Kernel, speakers: Speakers) -> None:
        self.speakers, self._kernel = speakers, kernel
        counts, several = speakers.utterances.counts, speakers.sizes > 1
        averaged = np.zeros_like(several) if counts is None else counts[speakers.starts] != 1
        self._groups: list[Group] = []
        self._own_parts: list[Part] = []
        if len(rows := np.flatnonzero(~several & ~averaged)):
            self._own_parts = kernel.prepare(replace(speakers.take(rows).utterances, counts=None))
            self._groups += [kernel.single_group(p, rows[p.rows]) for p in self._own_parts]
        if counts is not None and len(rows := np.flatnonzero(averaged)):
            for part in kernel.prepare(speakers.take(rows).utterances):
                own = rows[part.rows]
                self._groups.append(kernel.mean_group(part, own, counts[speakers.starts[own]]))
        if len(rows := np.flatnonzero(several)):
            self._groups += kernel.pooled_groups(speakers.take(rows), rows)

    def matrix(self, test: Utterances) -> Floats:
        is_own = test is self.speakers.utterances and self.speakers.one_each and test.counts is None
        parts = self._own_parts if is_own else self._kernel.prepare(test)
        pieces = [[group.matrix(part) for part in parts] for group in self._groups]
        scores = [_in_order(own, [part.rows for part in parts], axis=1) for own in pieces]
        return _in_order(scores, [group.rows for group in self._groups], axis=0)

    def pairs(self, test: Utterances | None, enroll_rows: Ints, test_rows: Ints) -> Floats:
        parts = self._own_parts if test is None else self._kernel.prepare(test)
        groups, members = _locate([group.rows for group in self._groups], enroll_rows)
        homes, columns = _locate([part.rows for part in parts], test_rows)
        scores = np.empty(len(enroll_rows))
        for label, trials in group_rows(groups * len(parts) + homes):
            group, part = self._groups[label // len(parts)], parts[label % len(parts)]
            # In rough order one side is read from the cache, and 16-bit keys sort in linear time.
            places = (members[trials] // (1 + len(group.rows) // 65536)).astype(np.uint16)
            trials = trials[np.argsort(places, kind="stable")]
            scores[trials] = group.pairs(part, members[trials], columns[trials])
        return scores


def energy_weights(psi: Floats) -> Floats:
    """How much each standardised y² adds to the size that limits the precision of a score."""
    return 0.3 + psi / 2


def row_blocks(count: int) -> list[slice]:
    """Small blocks share a short job among threads; a long job has less overhead in larger ones."""
    return blocks(count, BLOCK_ROWS * (1 if count < 16 * BLOCK_ROWS else 3))


def fill_rows(fill: Callable[[slice], bool], count: int) -> bool:
    """Whether `fill` succeeds on every block of rows. An overflow in it is only a failure."""

    def quietly(block: slice) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            return fill(block)

    return all(parallel_map(quietly, row_blocks(count)))


def _in_order(pieces: list[Floats], places: list[Ints], axis: int) -> Floats:
    """Join the pieces along an axis, so that each row or column comes to its place."""
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate(pieces, axis).take(np.argsort(np.concatenate(places)), axis)


def _locate(groups: list[Ints], rows: Ints) -> tuple[Ints, Ints]:
    """For each row, the group that it is in and its place there."""
    if len(groups) == 1:
        return np.zeros(len(rows), np.int16), rows
    places = np.empty((2, sum(map(len, groups))), np.int32)
    for number, members in enumerate(groups):
        places[0, members], places[1, members] = number, np.arange(len(members))
    return places[0].take(rows), places[1].take(rows)
