"""The one reader of trial lists: `enrol test`, `enrol test label`, or VoxCeleb's `1 enrol test`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np

from kaldi_mplda.arrays import Ints
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.columns import Lines, read_chunks
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.kaldi.words import Words
from kaldi_mplda.parallel import parallel_imap

Result = TypeVar("Result")

UNLABELLED, NONTARGET, TARGET, KNOWN_NONTARGET, UNKNOWN_NONTARGET = -1, 0, 1, 2, 3

_WORD_LABELS = {
    "target": TARGET,
    "known_target": TARGET,
    "nontarget": NONTARGET,
    "known_nontarget": KNOWN_NONTARGET,
    "unknown_nontarget": UNKNOWN_NONTARGET,
}
_DIGIT_LABELS = {"1": TARGET, "0": NONTARGET}
_FORMS = "expected 'enrol test', 'enrol test target|nontarget' or '1|0 enrol test'"


@dataclass(frozen=True)
class Trials:
    """Consecutive trials. `labels` (int8) is None if none of them has a label."""

    enroll: Words
    test: Words
    labels: Ints | None
    source: Lines


def read_trials(rxfilename: str, *, need_labels: bool = False) -> Iterator[Trials]:
    """Stream a trial list in blocks. A list with no trials is an error."""
    return map_trials(lambda trials: trials, rxfilename, need_labels=need_labels)


def map_trials(
    function: Callable[[Trials], Result], rxfilename: str, *, need_labels: bool, n_keys: int = 0
) -> Iterator[Result]:
    """Yield `function` of each block, from several threads. `n_keys` is as in `read_chunks`."""
    chunks = read_chunks(rxfilename, n_keys)
    if (chunk := next(chunks, None)) is None:
        raise InputError(f"{display_name(rxfilename)}: there are no trials")
    first = Lines(*chunk).words(0)
    digit = len(first) == 3 and first[0] in _DIGIT_LABELS and first[2].lower() not in _WORD_LABELS

    def parse(chunk: tuple[bytes, str, int]) -> Result:
        lines = Lines(*chunk)
        if (
            wrong := (lines.widths < (3 if digit or need_labels else 2)) | (lines.widths > 3)
        ).any():
            row = int(wrong.argmax())
            raise lines.error(row, "the label is missing" if lines.widths[row] == 2 else _FORMS)
        labels = None
        if lines.widths.max() == 3:
            labels = _labels(lines, 0, _DIGIT_LABELS) if digit else _labels(lines, 2, _WORD_LABELS)
        return function(Trials(lines.column(digit), lines.column(digit + 1), labels, lines))

    return parallel_imap(parse, chain([chunk], chunks))


def first_conflict(pair_ids: Ints, labels: Ints) -> int | None:
    """A row whose trial (one integer for each pair of keys) has another label elsewhere."""
    kinds = np.bincount(labels + 1)[1:]
    common = np.argmax(kinds) if len(kinds) else UNLABELLED
    # Of two different labels, at least one is not the commonest; sort only those rows.
    rare = np.flatnonzero((labels != common) & (labels != UNLABELLED))
    suspects = np.flatnonzero(np.isin(pair_ids, pair_ids[rare]) & (labels != UNLABELLED))
    suspects = suspects[np.argsort(pair_ids[suspects], kind="stable")]
    clash = (np.diff(pair_ids[suspects]) == 0) & (np.diff(labels[suspects]) != 0)
    return int(suspects[1:][clash].min()) if clash.any() else None


def _labels(lines: Lines, column: int, meanings: dict[str, int]) -> Ints:
    words, rows = lines.column(column).numbered()
    codes = words.lower().rows_in(Words.of([*meanings, ""]))
    if codes.min() < 0:
        row = int(codes[rows].argmin())
        hint = "; is this line a header row?" if lines.line(row) == 1 else ""
        if column == 2 and np.isfinite(words.floats()[rows[row]]):
            hint = "; is this a score file?"
        raise lines.error(row, f"{words[rows[row]]!r} is not a label: {_FORMS}{hint}")
    return np.array([*meanings.values(), UNLABELLED], np.int8)[codes][rows]
