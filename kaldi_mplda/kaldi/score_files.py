"""A trial list or score file held in memory, and score files joined to it by key.

Keys become row numbers as they are read, and a trial's two row numbers are read as one 64-bit
integer, so memory does not depend on the length of the keys.
"""

import logging
import os
from collections.abc import Collection, Iterable, Mapping
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools, Floats, Ints
from kaldi_mplda.errors import InputError, memory_for, missing_keys, quoted, warn
from kaldi_mplda.formats.trial_rows import Batch, Keys
from kaldi_mplda.formats.trials import (
    KNOWN_NONTARGET,
    NONTARGET,
    TARGET,
    UNLABELLED,
    Trials,
    first_conflict,
    map_trials,
)
from kaldi_mplda.formats.words import Words
from kaldi_mplda.kaldi.streams import display_name

log = logging.getLogger(__name__)

Filename = str | os.PathLike[str]

_REPEAT_TOLERANCE = 1e-3  # The scores of a repeated trial may differ by rounding.


class TrialList:
    """What `LabelledTrials` and `ScoredTrials` share: n trials, in the order of their file.

    Attributes:
        enroll_keys, test_keys: the distinct keys of each side, in order of appearance.
        pairs: (n, 2) row numbers into `enroll_keys` and `test_keys`.
        scores: (n,) the file's own scores; empty unless they were asked for.
    """

    def __init__(self, rxfilename: Filename, need: Collection[str], columns: str | None) -> None:
        self.name = display_name(os.fspath(rxfilename))
        sides, labels = (_Numbering(), _Numbering()), [np.empty(0, np.int8)]
        scores: list[Floats] = [np.empty(0)]
        with memory_for(f"reading {self.name}", "a trial takes about 50 bytes, so split the list"):
            for trials, enroll, test in map_trials(
                lambda trials: (trials, trials.enroll.numbered(), trials.test.numbered()),
                *(os.fspath(rxfilename), need, columns),
            ):
                sides[0].add(*enroll)
                sides[1].add(*test)
                labels += [np.asarray(trials.labels)] if "label" in need else []
                scores += [] if trials.scores is None else [trials.scores]
            self._labels, self.scores = np.concatenate(labels), np.concatenate(scores)
            del labels, scores
            self.pairs = np.empty((max(len(self._labels), len(self.scores)), 2), np.int32)
            self._keys = [side.finish(rows) for side, rows in zip(sides, self.pairs.T, strict=True)]
            self.enroll_keys, self.test_keys = map(list, self._keys)
            self._distinct, self._slots = _index(_identities(self.pairs))

    @property
    def has_keys(self) -> bool:
        """False for a file of nothing but scores and labels."""
        return self.test_keys != [""]

    def read_scores(self, rxfilename: Filename, *, columns: str | None = None) -> Floats:
        """(n,) the score of every trial.

        Args:
            rxfilename: a score file, which may be in any order and hold other trials too.
            columns: its columns, such as "score,enroll,test", if they are ambiguous. With "score"
                alone, the file has no keys and follows the order of the trials.
        """
        name, table = display_name(os.fspath(rxfilename)), np.full(len(self._distinct), np.nan)
        labels = np.full(len(table), UNLABELLED, np.int8)
        position = n_unused = 0
        sample: list[str] = []
        parts = map_trials(self._identify, os.fspath(rxfilename), ["score"], columns)
        for part, identities in parts:
            if not part.test[0]:
                return self._in_order(name, [part, *(later for later, _ in parts)])
            rows, slots = self._find(identities, position)
            scores, earlier = np.asarray(part.scores)[rows], table[slots]
            table[slots] = scores
            if (clash := _differ(scores, earlier) | _differ(scores, table[slots])).any():
                row = int(rows[clash].min())
                raise part.source.error(row, "this trial also has a different score")
            if part.labels is not None:
                labels[slots] = part.labels[rows]
            position += len(identities)
            n_unused += len(identities) - len(rows)
            sample = sample or [
                f"{part.enroll[i]} {part.test[i]}" for i in range(len(identities))[:99]
            ]

        joined = table[self._slots]
        if len(missing := np.flatnonzero(np.isnan(joined))):
            raise InputError(
                f"{name}: no score for {len(missing)} of the {len(joined)} trials in {self.name}: "
                f"{missing_keys([self._text(row) for row in missing[:4]], sample)}"
            )
        if n_unused:
            log.info("%s: ignored %d scores of trials that are not listed", name, n_unused)
        if len(self._labels) and labels.max() > UNLABELLED:
            self._compare_labels(name, labels[self._slots])
        return joined

    def write_scores(self, stream: IO[bytes], scores: ArrayLike) -> None:
        """Write `enrol test score` for every trial, in single precision.

        Args:
            stream: open for writing bytes.
            scores: (n,).
        """
        if not self.has_keys:
            raise InputError(f"{self.name} has no keys to write scores beside")
        if (values := np.asarray(scores)).shape != (len(self.pairs),):
            raise InputError(f"scores has shape {values.shape}, for {len(self.pairs)} trials")
        sides = Keys(self.name, self.enroll_keys), Keys(self.name, self.test_keys)
        Batch(sides, self.pairs[:, 0], self.pairs[:, 1]).write(stream, values)

    def _identify(self, trials: Trials) -> tuple[Trials, Ints]:
        rows = trials.enroll.rows_in(self._keys[0]), trials.test.rows_in(self._keys[1])
        return trials, _identities(np.column_stack(rows))

    def _in_order(self, name: str, parts: Iterable[Trials]) -> Floats:
        scores = np.concatenate([np.asarray(part.scores) for part in parts])
        if len(scores) != len(self.pairs):
            raise InputError(
                f"{name} has {len(scores)} scores without keys, "
                f"but {self.name} has {len(self.pairs)} trials"
            )
        return scores

    def _compare_labels(self, name: str, labels: Ints) -> None:
        differs = (labels != UNLABELLED) & ((labels == TARGET) != (self._labels == TARGET))
        if differs.any():
            warn(
                f"{name}: {np.count_nonzero(differs)} trials, such as "
                f"{quoted(self._text(int(differs.argmax())))}, have another label in {self.name}, "
                "and that one counts"
            )

    def _find(self, identities: Ints, position: int) -> tuple[Ints, Ints]:
        """The indices of the trials that are listed, and their rows among the distinct trials."""
        window = slice(position, position + len(identities))
        if np.array_equal(identities, _identities(self.pairs[window])):
            return np.arange(len(identities)), self._slots[window]
        order = np.argsort(identities)  # Searching in order is several times quicker.
        slots = np.searchsorted(self._distinct[:-1], identities[order])
        listed = self._distinct[slots] == identities[order]
        return order[listed], slots[listed]

    def _text(self, row: int) -> str:
        return f"{self.enroll_keys[self.pairs[row, 0]]} {self.test_keys[self.pairs[row, 1]]}"


class ScoredTrials(TrialList):
    """The trials of a score file, with its `scores`. Any labels are passed over.

    Args:
        rxfilename: a path, `-` or `command |`.
        columns: its columns, such as "score,enroll,test", if they are ambiguous.
    """

    def __init__(self, rxfilename: Filename, *, columns: str | None = None) -> None:
        super().__init__(rxfilename, ["score"], columns)


class LabelledTrials(TrialList):
    """A whole trial list, in the arrays that `compare_systems` takes.

    Args:
        rxfilename: a labelled trial list or score file: a path, `-` or `command |`.
        with_scores: whether to read the file's own `scores` too.
        columns: its columns, such as "label,enroll,test", if they are ambiguous.

    Attributes:
        is_target: (n,) booleans.
        is_known: (n,) marks SRE12's known non-targets; None if the list does not tell them apart.
    """

    def __init__(
        self, rxfilename: Filename, *, with_scores: bool = False, columns: str | None = None
    ) -> None:
        super().__init__(rxfilename, ["label"] + ["score"] * with_scores, columns)
        labels = self._labels
        repeats = self.has_keys and len(self._distinct) < len(labels)
        if repeats and (row := first_conflict(self._slots, labels)) is not None:
            raise InputError(f"{self.name}: trial {quoted(self._text(row))} has conflicting labels")
        self.is_target: Bools = labels == TARGET
        if self.is_target.all() or not self.is_target.any():
            kind = "non-target" if self.is_target[0] else "target"
            raise InputError(f"{self.name}: none of the {len(labels)} trials is a {kind}")
        self.is_known: Bools | None = None
        if labels.max() >= KNOWN_NONTARGET:
            self.is_known = labels == KNOWN_NONTARGET
            if plain := np.count_nonzero(labels == NONTARGET):
                warn(f"{self.name}: {plain} non-targets of no stated kind count as unknown")

    def speakers(self, utt2spk: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """The speaker of each enrolment and test key.

        Enrolments are often models that no utt2spk lists. Such a one belongs to the speaker of its
        target trials, and with none of those it is a speaker of its own name.

        Args:
            utt2spk: the speaker of every test key, and of any enrolment keys.
        """
        if missing := [key for key in self.test_keys if key not in utt2spk]:
            shown = missing_keys(missing, utt2spk)
            raise InputError(f"no speaker for {len(missing)} test utterances: {shown}")
        test = [utt2spk[key] for key in self.test_keys]
        targets = self.pairs[self.is_target]
        partner = np.full(len(self.enroll_keys), -1)
        partner[targets[:, 0]] = targets[:, 1]
        enroll = [
            utt2spk.get(key, key if row < 0 else test[row])
            for key, row in zip(self.enroll_keys, partner.tolist(), strict=True)
        ]
        codes = np.unique(enroll + test, return_inverse=True)[1]
        if (crossed := codes[targets[:, 0]] != codes[len(enroll) :][targets[:, 1]]).any():
            e, t = targets[crossed.argmax()]
            raise InputError(
                f"target trial {quoted(f'{self.enroll_keys[e]} {self.test_keys[t]}')} "
                f"joins two speakers, {quoted(enroll[e])} and {quoted(test[t])}"
            )
        return enroll, test


class _Numbering:
    """Gives each key a row number when it first appears. Blocks come numbered on their own, and
    are merged once they hold more keys than are known, which keeps the time linear."""

    def __init__(self) -> None:
        self.keys, self.n_pending = Words.of([]), 0
        self.pending: list[Words] = []
        self.rows: list[Ints] = []

    def add(self, keys: Words, rows: Ints) -> None:
        self.rows.append(rows + (len(self.keys) + self.n_pending))
        self.pending.append(keys)
        self.n_pending += len(keys)
        if self.n_pending > 2 * len(self.keys):
            self._merge()

    def finish(self, rows: Ints) -> Words:
        """The keys. The row of each word that was added goes into `rows`."""
        self._merge()
        np.concatenate(self.rows, out=rows)
        self.rows.clear()
        return self.keys

    def _merge(self) -> None:
        self.keys, numbers = Words.concatenate([self.keys, *self.pending]).numbered()
        for rows in self.rows[len(self.rows) - len(self.pending) :]:
            rows[:] = numbers[rows]
        self.pending, self.n_pending = [], 0


def _identities(pairs: Ints) -> Ints:
    return pairs.view(np.uint64).ravel()


def _index(identities: Ints) -> tuple[Ints, Ints]:
    """What `np.unique` returns with `return_inverse`, in half of its memory."""
    small = np.min_scalar_type(len(identities))
    order = np.argsort(identities).astype(small)
    ordered = identities[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    slots = np.empty_like(order)
    slots[order] = np.cumsum(is_new, dtype=small) - 1
    return ordered if is_new.all() else ordered[is_new], slots


def _differ(scores: Floats, others: Floats) -> Bools:
    return np.abs(scores - others) > _REPEAT_TOLERANCE * np.maximum(1, np.abs(scores))
