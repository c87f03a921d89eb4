"""A labelled trial list held in memory, and score files joined to it by key.

Keys become row numbers as they are read, and a trial's two row numbers are read as one 64-bit
integer, so memory does not depend on the length of the keys.
"""

import logging
from collections.abc import Mapping

import numpy as np
import polars as pl

from kaldi_mplda.arrays import Bools, Floats, Ints
from kaldi_mplda.errors import InputError, examples, quoted, warn
from kaldi_mplda.kaldi.columns import Columns, read_columns
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.kaldi.text import number
from kaldi_mplda.kaldi.trials import KNOWN_NONTARGET, NONTARGET, TARGET, first_conflict, read_trials
from kaldi_mplda.parallel import parallel_imap

log = logging.getLogger(__name__)

_REPEAT_TOLERANCE = 1e-3  # the scores of a repeated trial may differ by rounding
_FORM = "expected 'enrol test score'"


class LabelledTrials:
    """A whole trial list, in the arrays that `compare_systems` takes.

    Attributes:
        pairs: (n, 2) row numbers into `enroll_keys` and `test_keys`.
        is_target: (n,).
        is_known: (n,) marks SRE12's known non-targets; None if the list does not tell them apart.
    """

    def __init__(self, rxfilename: str) -> None:
        self.name = display_name(rxfilename)
        self._sides = _Numbering(), _Numbering()
        parts = [
            (self._number(block.enroll, block.test), np.asarray(block.labels))
            for block in read_trials(rxfilename, need_labels=True)
        ]
        self.pairs, labels = map(np.concatenate, zip(*parts, strict=True))
        del parts
        self.enroll_keys, self.test_keys = (side.keys() for side in self._sides)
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

    def read_scores(self, rxfilename: str) -> Floats:
        """(n,) the score of every trial. The file may be in any order and hold other trials too."""
        table = np.full(len(self._distinct), np.nan)
        position, n_unused, first_line = 0, 0, None
        for block, scores, identities in parallel_imap(self._parse, read_columns(rxfilename, 3)):
            rows, slots = self._find(identities, position)
            scores, earlier = scores[rows], table[slots]
            table[slots] = scores
            if (clash := _differ(scores, earlier) | _differ(scores, table[slots])).any():
                raise block.error(int(rows[clash].min()), "this trial also has a different score")
            position += len(identities)
            n_unused += len(identities) - len(rows)
            first_line = first_line or " ".join(block.frame.row(0))

        name, joined = display_name(rxfilename), table[self._slots]
        if first_line is None:
            raise InputError(f"{name}: there are no scores")
        if len(missing := np.flatnonzero(np.isnan(joined))):
            hint = f"; its first line is {quoted(first_line)}" if n_unused == position else ""
            raise InputError(
                f"{name}: no score for {len(missing)} of the {len(joined)} trials in {self.name}: "
                f"{examples([self._text(row) for row in missing[:4]])}{hint}"
            )
        if n_unused:
            log.info("%s: ignored %d scores of trials that are not listed", name, n_unused)
        return joined

    def speakers(self, utt2spk: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """The speaker of each enrolment and test key.

        Enrolments are often models that no utt2spk lists. Such a one belongs to the speaker of its
        target trials, and with none of those it is a speaker of its own name.
        """
        if missing := [key for key in self.test_keys if key not in utt2spk]:
            raise InputError(f"no speaker for {len(missing)} test utterances: {examples(missing)}")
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

    def _number(self, enroll: pl.Series, test: pl.Series) -> Ints:
        return np.column_stack([self._sides[0].rows(enroll), self._sides[1].rows(test)])

    def _parse(self, block: Columns) -> tuple[Columns, Floats, Ints]:
        scores = _parse_scores(block)
        return block, scores, _identities(self._number(block.frame["0"], block.frame["1"]))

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
    """Gives each key a row number when it first appears."""

    def __init__(self) -> None:
        self._categories = pl.Categories.random()
        # polars forgets the numbers once no series uses them.
        self._anchor = pl.Series(dtype=pl.Categorical(self._categories))

    def rows(self, keys: pl.Series) -> Ints:
        return keys.cast(self._anchor.dtype).to_physical().to_numpy()

    def keys(self) -> list[str]:
        return self._categories.to_series().to_list()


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


def _parse_scores(block: Columns) -> Floats:
    if block.frame.width < 3:
        raise block.error(0, f"the score is missing: {_FORM}")
    scores = block.frame["2"].cast(pl.Float64, strict=False).to_numpy()
    if not np.isfinite(scores).all():
        row = int(np.isfinite(scores).argmin())
        raise block.error(row, _why_not_a_score(block.frame.row(row), block.line(row)))
    return scores


def _why_not_a_score(words: tuple[str, ...], line: int) -> str:
    if words[2] is None:
        return f"the score is missing: {_FORM}"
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
