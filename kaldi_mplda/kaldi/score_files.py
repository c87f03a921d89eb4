"""A labelled trial list held in memory, and score files joined to it by key.

Keys become row numbers as they are read, and a trial's two row numbers are read as one 64-bit
integer, so memory does not depend on the length of the keys.
"""

import logging
import os
from collections.abc import Mapping

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints
from kaldi_mplda.errors import InputError, missing_keys, quoted, warn
from kaldi_mplda.kaldi.columns import Lines, read_chunks
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.kaldi.text import number
from kaldi_mplda.kaldi.trials import KNOWN_NONTARGET, NONTARGET, TARGET, first_conflict, map_trials
from kaldi_mplda.kaldi.words import Words
from kaldi_mplda.parallel import parallel_imap

log = logging.getLogger(__name__)

_REPEAT_TOLERANCE = 1e-3  # the scores of a repeated trial may differ by rounding
_FORM = "expected 'enrol test score'"


class LabelledTrials:
    """A whole trial list, in the arrays that `compare_systems` takes.

    Args:
        rxfilename: a labelled trial list: a path, `-` or `command |`.

    Attributes:
        enroll_keys, test_keys: the distinct keys of each side, in order of appearance.
        pairs: (n, 2) row numbers into `enroll_keys` and `test_keys`.
        is_target: (n,) booleans.
        is_known: (n,) marks SRE12's known non-targets; None if the list does not tell them apart.
    """

    def __init__(self, rxfilename: str | os.PathLike[str]) -> None:
        self.name = display_name(os.fspath(rxfilename))
        sides, parts = (_Numbering(), _Numbering()), []
        for enroll, test, labels in map_trials(
            lambda trials: (trials.enroll.numbered(), trials.test.numbered(), trials.labels),
            os.fspath(rxfilename),
            need_labels=True,
        ):
            sides[0].add(*enroll)
            sides[1].add(*test)
            parts.append(np.asarray(labels))
        labels = np.concatenate(parts)
        self.pairs = np.empty((len(labels), 2), np.int32)
        self._keys = [side.finish(rows) for side, rows in zip(sides, self.pairs.T, strict=True)]
        self.enroll_keys, self.test_keys = map(list, self._keys)
        self._distinct, self._slots = _index(_identities(self.pairs))
        repeats = len(self._distinct) < len(labels)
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

    def read_scores(self, rxfilename: str | os.PathLike[str]) -> Floats:
        """(n,) the score of every trial.

        Args:
            rxfilename: a score file, which may be in any order and hold other trials too.
        """
        name, table = display_name(os.fspath(rxfilename)), np.full(len(self._distinct), np.nan)
        position = n_unused = 0
        sample: list[str] = []
        chunks = read_chunks(os.fspath(rxfilename), n_keys=sum(map(len, self._keys)))
        for block, scores, identities in parallel_imap(self._parse, chunks):
            rows, slots = self._find(identities, position)
            scores, earlier = scores[rows], table[slots]
            table[slots] = scores
            if (clash := _differ(scores, earlier) | _differ(scores, table[slots])).any():
                raise block.error(int(rows[clash].min()), "this trial also has a different score")
            position += len(identities)
            n_unused += len(identities) - len(rows)
            sample = sample or [" ".join(block.words(i)[:2]) for i in range(min(len(block), 99))]

        joined = table[self._slots]
        if not sample:
            raise InputError(f"{name}: there are no scores")
        if len(missing := np.flatnonzero(np.isnan(joined))):
            raise InputError(
                f"{name}: no score for {len(missing)} of the {len(joined)} trials in {self.name}: "
                f"{missing_keys([self._text(row) for row in missing[:4]], sample)}"
            )
        if n_unused:
            log.info("%s: ignored %d scores of trials that are not listed", name, n_unused)
        return joined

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

    def _parse(self, chunk: tuple[bytes, str, int]) -> tuple[Lines, Floats, Ints]:
        lines = Lines(*chunk)
        scores = lines.column(2).floats()
        if not (sound := np.isfinite(scores) & (lines.widths == 3)).all():
            row = int(sound.argmin())
            raise lines.error(row, _why_not_a_score(lines.words(row), lines.line(row)))
        rows = [lines.column(side).rows_in(keys) for side, keys in enumerate(self._keys)]
        return lines, scores, _identities(np.column_stack(rows))

    def _find(self, identities: Ints, position: int) -> tuple[Ints, Ints]:
        """Which of these trials are listed, and where they stand among the distinct ones."""
        window = slice(position, position + len(identities))
        if np.array_equal(identities, _identities(self.pairs[window])):
            return np.arange(len(identities)), self._slots[window]
        order = np.argsort(identities)  # searching in order is several times quicker
        slots = np.searchsorted(self._distinct[:-1], identities[order])
        listed = self._distinct[slots] == identities[order]
        return order[listed], slots[listed]

    def _text(self, row: int) -> str:
        return f"{self.enroll_keys[self.pairs[row, 0]]} {self.test_keys[self.pairs[row, 1]]}"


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


def _why_not_a_score(words: list[str], line: int) -> str:
    if len(words) != 3:
        return f"{'the score is missing' if len(words) < 3 else 'at most 3 columns'}: {_FORM}"
    if words[2].lower().endswith("target"):
        return f"{_FORM}; is this a trial list? The trials come first, then the scores"
    try:
        number(words[2].encode())
        cause = f"{quoted(words[2])} is not a number"
    except InputError as error:
        cause = str(error)
    header = line == 1 and cause.endswith("number") and all(word[0].isalpha() for word in words)
    return f"{cause}: {_FORM}" + (
        "; is this line a header row?" if header else ", where the score comes last"
    )
