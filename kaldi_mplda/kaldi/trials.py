"""The one reader of trial lists: `enrol test`, `enrol test label`, or VoxCeleb's `1 enrol test`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from kaldi_mplda.arrays import Ints
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.columns import Columns, read_columns
from kaldi_mplda.kaldi.streams import display_name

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

    enroll: pl.Series
    test: pl.Series
    labels: Ints | None
    source: Columns


def read_trials(rxfilename: str, *, need_labels: bool = False) -> Iterator[Trials]:
    """Stream a trial list in blocks. A list with no trials is an error."""
    label_first = None
    for block in read_columns(rxfilename, max_columns=3):
        frame = block.frame
        if label_first is None:
            first = frame.row(0)
            label_first = (
                first[0] in _DIGIT_LABELS
                and len(first) == 3
                and first[2] is not None
                and first[2].lower() not in _WORD_LABELS
            )
        needed = 3 if label_first or need_labels else 2
        if frame.width < needed or frame[str(needed - 1)].has_nulls():
            row = 0 if frame.width < needed else frame[str(needed - 1)].is_null().arg_true()[0]
            words = sum(word is not None for word in frame.row(row))
            raise block.error(row, "the label is missing" if words == 2 else _FORMS)
        if label_first:
            yield Trials(frame["1"], frame["2"], _labels(block, "0", _DIGIT_LABELS), block)
        else:
            labels = _labels(block, "2", _WORD_LABELS) if frame.width == 3 else None
            yield Trials(frame["0"], frame["1"], labels, block)
    if label_first is None:
        raise InputError(f"{display_name(rxfilename)}: there are no trials")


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


def _labels(block: Columns, column: str, meanings: dict[str, int]) -> Ints:
    words, spellings = block.frame[column], pl.Enum(list(meanings))
    codes = words.cast(spellings, strict=False)
    if codes.null_count() > words.null_count():
        codes = words.str.to_lowercase().cast(spellings, strict=False)
    if codes.null_count() > words.null_count():
        row = (codes.is_null() & words.is_not_null()).arg_true()[0]
        hint = "; is this line a header row?" if block.line(row) == 1 else ""
        if words.slice(row, 1).cast(pl.Float64, strict=False)[0] is not None and column == "2":
            hint = "; is this a score file?"
        raise block.error(row, f"{words[row]!r} is not a label: {_FORMS}{hint}")
    table = np.array([*meanings.values(), UNLABELLED], np.int8)
    return table[codes.to_physical().fill_null(len(meanings)).to_numpy()]
