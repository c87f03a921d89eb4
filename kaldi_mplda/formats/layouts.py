"""Decide what each column of a trial list or score file holds.

The caller's word comes first, then a header row. Otherwise every order of the keys, the label and
the score is tried on a sample of the first lines. If two fit equally well, that is an error.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, permutations

from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.formats.columns import Lines

# Each spelling of a label, and Kaldi's word for it.
DIGIT_LABELS = {"1": "target", "0": "nontarget"}
WORD_LABELS = {
    **dict.fromkeys(["target", "known_target", "tgt", "true"], "target"),
    **dict.fromkeys(["nontarget", "non-target", "non_target", "false"], "nontarget"),
    **dict.fromkeys(["imp", "impostor", "imposter"], "nontarget"),
    **{word: word for word in ("known_nontarget", "unknown_nontarget")},
}
LABELS = DIGIT_LABELS | WORD_LABELS

Roles = tuple[str, ...]  # There is one role for each column.

_KEYS = ("enroll", "test")
_FLAGS = {*DIGIT_LABELS, "true", "false"}
# The headings of each role, from the surest to those that may also describe a trial in other ways.
_HEADINGS = {
    "enroll": (
        r"enroll?(ment)?",
        r"(enroll?(ment)?|ref)(id|utt|file)?|model(id|utt|file)|(utt|file|uri|path)1",
        r"model|speaker(id|utt|file)?",
    ),
    "test": (
        r"test",
        r"(seg(ment)?|test(seg(ment)?)?|probe|evaluation)(utt|file)?(id)?|(utt|file|uri|path)2",
    ),
    "label": (r"label|targettype|istarget", r"trialtype|key|target"),
    "score": (r"llr|scores?|similarity",),
}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*\.\d*(e[-+]?\d+)?", re.IGNORECASE)
_SAMPLE_ROWS = (*range(200), *range(200, 16_000, 50))


@dataclass(frozen=True)
class Layout:
    """`roles` are "enroll", "test", "label", "score", or anything else for a column to pass over.

    `joined` says that the two keys stand in one word, as ESPnet's `enroll*test`. They count as two
    columns here. `digits` says that the labels are 1 and 0. `other_labels` are columns that could
    be the labels too, and so have to agree with them.
    """

    roles: Roles
    joined: bool = False
    header: bool = False
    digits: bool = False
    other_labels: tuple[int, ...] = ()

    def __str__(self) -> str:
        """The value of the option that would choose this layout."""
        text = ",".join(role if role in _HEADINGS else "-" for role in self.roles)
        return text.replace("enroll,test", "enroll*test") if self.joined else text


def columns_option(need: Collection[str]) -> str:
    """The option that names the columns of a file from which these roles are needed."""
    return "--score-columns" if "score" in need else "--trial-columns"


def choose_layout(lines: Lines, need: Collection[str], columns: str | None) -> Layout:
    """The layout of a file that starts with these lines.

    Args:
        need: "label", "score", both or neither.
        columns: the roles as the user gave them, such as "label,enroll,test".
    """
    rows = [lines.words(row) for row in _SAMPLE_ROWS if row < len(lines)]
    named = _header_columns(rows)
    rows = rows[bool(named) :]
    joined = "*" in columns if columns else not named and all(map(_is_joined, rows))
    if joined:
        rows = [" ".join(row).replace("*", " ").split() for row in rows]
    other_labels: tuple[int, ...] = ()
    if columns:
        roles = _given_roles(columns, need)
        roles += ("-",) * (len(rows[0]) - len(roles))
    elif named:
        roles = _header_roles(lines, named, need)
    else:
        roles = _inferred_roles(lines, rows, need)
        if "label" in need and "-" in roles:
            other_labels = _other_labels(roles, rows)
    digits = dict(zip(roles, rows[0], strict=False)).get("label") in DIGIT_LABELS
    return Layout(roles, joined, bool(named), digits, other_labels)


def _given_roles(columns: str, need: Collection[str]) -> Roles:
    words = re.split(r"[,*\s]+", columns.strip().lower())
    roles = tuple("enroll" if word == "enrol" else word for word in words)
    used = [role for role in roles if role != "-"]
    wanted = {*need, *(() if "score" in need and set(used).isdisjoint(_KEYS) else _KEYS)}
    if not wanted <= set(used) <= set(_HEADINGS) or len(set(used)) < len(used):
        raise InputError(
            f"{columns_option(need)}={columns}: name each column as {', '.join(_HEADINGS)} or -. "
            f"Needed once each: {', '.join(sorted(wanted))}"
        )
    return roles


def _header_columns(rows: list[list[str]]) -> dict[str, list[int]]:
    """For each role that the first row names, the columns that have its surest heading.

    The result is empty if that row may as well be a trial.
    """
    first, *others = rows
    names = [re.sub(r"[\W_]", "", word.lower()) for word in first if word != "#"]
    named: dict[str, list[int]] = {}
    for role, headings in _HEADINGS.items():
        for heading in headings:
            if found := [i for i, name in enumerate(names) if re.fullmatch(heading, name)]:
                named.setdefault(role, found)
    if not others or not set(_KEYS) <= set(named) or any(map(_NUMBER.fullmatch, first)):
        return {}
    repeated = not (set(first) - {'""'}).isdisjoint(word for row in others for word in row)
    labelled = first[-1].lower() in WORD_LABELS and others[0][-1].lower() in WORD_LABELS
    return {} if repeated or labelled else named


def _header_roles(lines: Lines, named: dict[str, list[int]], need: Collection[str]) -> Roles:
    for role in (*_KEYS, *need):
        if role not in named:
            raise lines.error(0, f"the header row names no {role} column")
        if len(named[role]) > 1:
            numbers = " and ".join(str(index + 1) for index in named[role])
            raise lines.error(
                0, f"columns {numbers} could each be the {role}; choose with {columns_option(need)}"
            )
    roles = {columns[0]: role for role, columns in named.items()}
    width = sum(word != "#" for word in lines.words(0))
    return tuple(roles.get(index, "-") for index in range(width))


def _other_labels(roles: Roles, rows: list[list[str]]) -> tuple[int, ...]:
    """The columns that are passed over, but could be the labels as well as the one that is taken.

    Beside words such as "target", a column of 1 and 0 or of true and false is some other flag,
    unless those words follow a threshold on the scores, as a system's decisions do.
    """
    rows = [[word.lower() for word in row] for row in rows if _fits(roles, row)]
    columns = [set(column) for column in zip(*rows, strict=False)]
    found = [i for i, role in enumerate(roles) if role == "-" and columns[i] <= set(LABELS)]
    if columns[roles.index("label")] <= _FLAGS:
        return tuple(found)
    is_decision = False
    if "score" in roles:
        ranked = sorted(rows, key=lambda row: float(row[roles.index("score")]))
        is_decision = len(list(groupby(row[roles.index("label")] for row in ranked))) == 2
    return tuple(i for i in found if columns[i] - _FLAGS or (is_decision and len(columns[i]) > 1))


def _is_joined(row: list[str]) -> bool:
    pair, *rest = row
    return bool(re.fullmatch(r"[^*]+\*[^*]+", pair)) and not any(map(_is_text, rest[:1]))


def _inferred_roles(lines: Lines, rows: list[list[str]], need: Collection[str]) -> Roles:
    """Guess the columns' roles. If none fit, assume Kaldi's layout, and let parsing complain."""
    kaldi = (*_KEYS, *sorted(need, reverse=True))

    def column(roles: Roles, role: str) -> list[str]:
        index = roles.index(role) if role in roles else None
        return [] if index is None else [word for row in rows for word in row[index : index + 1]]

    def doubts(roles: Roles) -> tuple[int, int, int, bool]:
        """Count what speaks against these roles, the gravest first: keys that look like scores,
        lines that do not fit, unused columns, and scores that are all whole numbers."""
        return (
            sum(any(map(_FRACTION.fullmatch, column(roles, key))) for key in _KEYS),
            sum(not _fits(roles, row) for row in rows),
            roles.count("-") + ("side" in roles and "label" not in roles),
            "score" in roles and all(map(str.isdecimal, column(roles, "score"))),
        )

    def plausible(roles: Roles) -> bool:
        """Scores that are all 0 or 1 are labels, except in Kaldi's own layout."""
        digits = "score" in roles and set(column(roles, "score")) <= set(DIGIT_LABELS)
        return not digits or roles == (*_KEYS, "score")

    candidates = [r for r in _orders(rows[0], need) if _fits(r, rows[0]) and plausible(r)]
    if len(candidates) > 1:
        least = min(ranks := list(map(doubts, candidates)))
        candidates = [roles for roles, rank in zip(candidates, ranks, strict=True) if rank == least]
    if len(candidates) > 1 and (*_KEYS, "score") not in candidates:
        option = columns_option(need)
        choices = " or ".join(f"{option}={Layout(roles)}" for roles in candidates)
        raise InputError(
            f"{lines.name}: lines such as {quoted(' '.join(rows[0]))} can be read in several "
            f"ways, because a key could be a label or a number; give {choices}"
        )
    if not candidates and len(need) == 2:
        raise lines.error(
            0,
            "a file that is evaluated alone needs a score and a label on each line; give the "
            "labelled trials and then the scores, or name the columns with --score-columns",
        )
    return candidates[0] if len(candidates) == 1 else kaldi


def _orders(first: list[str], need: Collection[str]) -> Iterator[Roles]:
    """Every order that has the roles needed, filled up to the width of the first line."""
    for extras in ([], ["label"], ["score"], ["label", "score"]):
        # Scores with no labels are no trial list: more likely the arguments are out of order.
        if not set(need) <= set(extras) or (extras == ["score"] and "score" not in need):
            continue
        for keys in (_KEYS, (*_KEYS, "side")):
            for order in permutations([keys, *((extra,) for extra in extras)]):
                roles = sum(order, ())
                further = first[len(roles) :]
                # With no label to mark it, a score cannot be told from a further number.
                if "label" in roles or not further or (extras and all(map(_is_text, further))):
                    yield roles + ("-",) * len(further)
    if len(need) == len(first) == 2:
        yield from permutations(("score", "label"))  # Kaldi's compute-eer reads these.


def _fits(roles: Roles, row: list[str]) -> bool:
    return len(row) >= len(roles) and all(map(_can_be, roles, row))


def _can_be(role: str, word: str) -> bool:
    if role == "score":
        return bool(_NUMBER.fullmatch(word))
    if role == "label":
        return word in DIGIT_LABELS or word.lower() in WORD_LABELS
    if role == "side":
        return word.lower() in ("a", "b")
    return role == "-" or word.lower() not in WORD_LABELS


def _is_text(word: str) -> bool:
    return not (_can_be("score", word) or _can_be("label", word))
