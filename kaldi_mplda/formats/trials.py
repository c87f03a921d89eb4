"""The one reader of trial lists and score files, in any of the `layouts`."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.formats.columns import Lines, csv_as_words, csv_separator, read_chunks
from kaldi_mplda.formats.layouts import (
    DIGIT_LABELS,
    LABELS,
    WORD_LABELS,
    Layout,
    choose_layout,
    columns_option,
)
from kaldi_mplda.formats.words import Words
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.kaldi.text import number
from kaldi_mplda.parallel import parallel_imap

Result = TypeVar("Result")

log = logging.getLogger(__name__)

UNLABELLED, NONTARGET, TARGET, KNOWN_NONTARGET, UNKNOWN_NONTARGET = -1, 0, 1, 2, 3

_CODES = {
    "target": TARGET,
    "nontarget": NONTARGET,
    "known_nontarget": KNOWN_NONTARGET,
    "unknown_nontarget": UNKNOWN_NONTARGET,
}
_SAMPLE_BYTES = 1 << 19


@dataclass(frozen=True)
class Trials:
    """Consecutive trials. `labels` (int8) is None if none of them has a label, and `scores` unless
    they were asked for. In a file without keys, the keys are empty."""

    enroll: Words
    test: Words
    labels: Ints | None
    scores: Floats | None
    source: Lines


def read_trials(
    rxfilename: str, *, need_labels: bool = False, columns: str | None = None
) -> Iterator[Trials]:
    """Stream a trial list in blocks. A list with no trials is an error."""
    return map_trials(lambda trials: trials, rxfilename, ["label"] * need_labels, columns)


def map_trials(
    function: Callable[[Trials], Result],
    rxfilename: str,
    need: Collection[str],
    columns: str | None = None,
) -> Iterator[Result]:
    """Yield `function` of each block of a trial list or score file, from several threads.

    `need` and `columns` are as in `choose_layout`.
    """
    # In a file of one column, a comma can only be a decimal comma.
    may_be_csv = (columns or "").strip().lower() != "score"
    name, chunks = display_name(rxfilename), _spaced_chunks(rxfilename, may_be_csv)
    if (chunk := next(chunks, None)) is None:
        raise InputError(f"{name}: there are no {'scores' if 'score' in need else 'trials'}")
    data, _, first_line = chunk
    start = Lines(data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None], name, first_line)
    layout = choose_layout(start, need, columns)
    log.info("%s: the columns are %s%s", name, layout, ", under a header row" * layout.header)
    if layout.header:
        chunk = data[start.ends[start.widths[0] - 1] :], name, start.line(0)

    def parse(chunk: tuple[bytes, str, int]) -> Result:
        data, name, line = chunk
        lines = Lines(data.replace(b"*", b" ") if layout.joined else data, name, line)
        if not lines:
            raise InputError(f"{name}: line {line}: there are no keys around the '*'")
        return function(_Parser(lines, layout, need).trials())

    return parallel_imap(parse, chain([chunk], chunks))


def _spaced_chunks(rxfilename: str, may_be_csv: bool) -> Iterator[tuple[bytes, str, int]]:
    """As `read_chunks`, with spaces between the columns of a CSV file."""
    separator = None
    for index, (data, name, line) in enumerate(read_chunks(rxfilename)):
        if index == 0 and may_be_csv:
            separator = csv_separator(data)
        with naming(name):
            data = csv_as_words(data, separator) if separator else data
        if not data.isspace():
            yield data, name, line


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


class _Parser:
    """Takes the columns out of some lines, or says which line does not fit the layout."""

    def __init__(self, lines: Lines, layout: Layout, need: Collection[str]) -> None:
        self.lines, self.layout, self.need = lines, layout, need
        # In Kaldi's lists a label may follow on any line.
        self.roles = layout.roles + ("label",) * (layout.roles == ("enroll", "test"))

    def trials(self) -> Trials:
        self.check_widths()
        labelled = "label" in self.roles[: self.lines.widths.max()]
        labels = self.labels() if labelled else None
        scores = self.scores() if "score" in self.need else None
        if labels is not None:
            self.check_other_labels(labels)
        return Trials(self.column("enroll"), self.column("test"), labels, scores, self.lines)

    def column(self, role: str) -> Words:
        if role in self.roles:
            return self.lines.column(self.roles.index(role))
        return Words.cut(b"", np.zeros(len(self.lines) + 1, np.int64))

    def check_widths(self) -> None:
        roles, widths = self.roles, self.lines.widths
        fewest = 1 + max(
            i for i, role in enumerate(roles) if role in ("enroll", "test", *self.need)
        )
        if "score" in self.need and "-" in roles[:fewest]:
            # In a shorter line, an empty cell may have put another number in the score's place.
            fewest = len(roles)
        if widths.min() < fewest:
            row = int((widths < fewest).argmax())
            role = roles[widths[row]]
            cause = f"the {role} is missing" if role in self.need else "there are too few columns"
            raise self.error(
                row, cause + " (commas, spaces or tabs separate them)" * int(widths[row] == 1)
            )
        if roles[-1] != "-" and widths.max() > len(roles):
            raise self.error(int((widths > len(roles)).argmax()), "there are too many columns")

    def labels(self) -> Ints:
        meanings = DIGIT_LABELS if self.layout.digits else WORD_LABELS
        words, rows = self.column("label").numbered()
        codes = words.lower().rows_in(Words.of([*meanings, ""]))
        if codes.min() < 0:
            row = int(codes[rows].argmin())
            word, examples = (
                words[rows[row]],
                "1 or 0" if self.layout.digits else "target or nontarget",
            )
            is_score = row == 0 and np.isfinite(words.floats()[rows[row]])
            hint = "; is this a score file?" * bool(is_score)
            raise self.error(row, f"{quoted(word)} is not a label such as {examples}{hint}")
        return np.array([*map(_CODES.get, meanings.values()), UNLABELLED], np.int8)[codes][rows]

    def check_other_labels(self, labels: Ints) -> None:
        """Of two columns of labels that differ, either may be a system's decisions."""
        targets = Words.of(word for word, meaning in LABELS.items() if meaning == "target")
        for index in self.layout.other_labels:
            says_target = self.lines.column(index).lower().rows_in(targets) >= 0
            if (differs := says_target != (labels == TARGET)).any():
                cause = f"column {index + 1} holds labels too, and they disagree; which are true?"
                raise self.error(int(differs.argmax()), cause)

    def scores(self) -> Floats:
        words = self.column("score")
        scores = words.floats()
        if not (finite := np.isfinite(scores)).all():
            row = int(finite.argmin())
            try:
                number(words[row].encode())
            except InputError as error:
                hint = "; is this a trial list? The trials come first, then the scores"
                raise self.error(row, f"{error}{hint * (words[row] in WORD_LABELS)}") from None
        return scores

    def error(self, row: int, cause: str) -> InputError:
        words, layout = self.lines.words(row), self.layout
        if '""' in words:
            cause += "; a cell is empty"
        elif words[0][0] == words[0][-1] == '"':
            cause += "; save the file without quotation marks"
        elif layout.header and len(words) != len(layout.roles):
            cause += "; is a cell empty, or does one hold a space?"
        elif self.lines.line(row) == 1 and all(map(str.isalpha, words)):
            cause += "; is this line a title, or a header row with names that are not known?"
        option = columns_option(self.need)
        return self.lines.error(row, f"{cause} (the columns are taken as {layout}; see {option})")
