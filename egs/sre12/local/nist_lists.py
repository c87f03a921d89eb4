"""Read NIST's lists for SRE12: the speaker tables, the file maps and the trial key; and the
lists of SRE08 that say how each of its files was recorded."""

import csv
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from data_dir import GENDERS, find_files, read_lines

from kaldi_mplda.errors import InputError, naming, quoted

_LABELS = {
    "target": "target",
    "known_target": "target",
    "known_nontarget": "known_nontarget",
    "unknown_nontarget": "unknown_nontarget",
}
_SRE08_LISTS = re.compile(r"nist_sre08_(header_info.*\.csv|.*\.(segment|model)\.key)")
_NAME = re.compile(r"[-\w.]+", re.ASCII)


@dataclass(frozen=True, order=True)
class Side:
    """One channel of a listed file. `folders` follow the corpus's tag; all is in lower case."""

    corpus: str
    folders: tuple[str, ...]
    stem: str
    side: str

    @property
    def name(self) -> str:
        return f"{self.stem}-{self.side}"

    @property
    def is_summed(self) -> bool:
        return "summed" in self.folders

    @property
    def is_ten_seconds(self) -> bool:
        return "10sec" in self.folders


@dataclass(frozen=True, slots=True)
class KeyTrial:
    model: str
    test: Side
    label: str
    conditions: tuple[int, ...]


@lru_cache(maxsize=1 << 17)  # The key names each test side many times.
def parse_side(path: str, side: str, corpus: str | None = None) -> Side:
    """`corpus` is the one to assume if the path has no tag such as sp08-01."""
    parts = path.strip().lower().replace("\\", "/").split("/")
    tags = [i for i, part in enumerate(parts) if re.fullmatch(r"sp(06|08|10|12)-01", part)]
    if tags:
        corpus, parts = "sre" + parts[tags[-1]][2:4], parts[tags[-1] + 1 :]
    if corpus is None or not parts or not _NAME.fullmatch(parts[-1]):
        raise InputError(f"{quoted(path)} is not a file below sp06-01, sp08-01, sp10-01 or sp12-01")
    side = "a" if "summed" in parts else side.strip().lower()
    if side not in ("a", "b"):
        raise InputError(f"the side of {parts[-1]} must be a or b, not {quoted(side)}")
    return Side(corpus, tuple(parts[:-1]), parts[-1].removesuffix(".sph"), side)


def read_speaker_tables(paths: Iterable[Path]) -> dict[str, str]:
    """The gender of each target speaker."""
    genders: dict[str, str] = {}
    for path in paths:
        for index, (place, row) in enumerate(_rows(path)):
            if index == 0 and not row[0].isdecimal():
                continue
            if len(row) < 2 or row[1] not in GENDERS:
                raise InputError(f"{place}: expected a speaker, a comma and m or f")
            if genders.setdefault(row[0], GENDERS[row[1]]) != GENDERS[row[1]]:
                raise InputError(f"{place}: speaker {row[0]} was {genders[row[0]]} before")
    return genders


def read_file_maps(paths: Iterable[Path], speakers: Collection[str]) -> dict[str, set[Side]]:
    """The enrolment sides of each target speaker."""
    sides: dict[str, set[Side]] = {}
    for path in paths:
        for number, line in read_lines(path):
            with naming(f"{path}: line {number}"):
                speaker, *rest = line.split(None, 1)
                entries = [entry for entry in "".join(rest).split(",") if entry.strip()]
                if not entries or not all(":" in entry for entry in entries):
                    raise InputError("expected '<speaker> <path>:<side>,<path>:<side>,...'")
                if speaker not in speakers or not _NAME.fullmatch(speaker):
                    raise InputError(f"speaker {quoted(speaker)} is in no speaker table")
                own = sides.setdefault(speaker, set())
                own.update(parse_side(*entry.rsplit(":", 1)) for entry in entries)
    return sides


def read_key(path: Path, wanted: Collection[int]) -> Iterator[KeyTrial]:
    """The trials that are in any of the wanted common conditions."""
    for index, (place, row) in enumerate(_rows(path)):
        if index == 0 and not row[0].isdecimal():
            continue
        if len(row) < 10:
            raise InputError(f"{place}: expected 10 or more columns, found {len(row)}")
        if row[3] not in _LABELS:
            raise InputError(f"{place}: {quoted(row[3])} is none of {', '.join(_LABELS)}")
        if not {"y", "n", ""}.issuperset(row[5:10]):
            raise InputError(f"{place}: columns 6 to 10 must be Y or N, not {','.join(row[5:10])}")
        if conditions := tuple(number for number in wanted if row[4 + number] == "y"):
            with naming(place):
                test = parse_side(row[1], row[2], "sre12")
            yield KeyTrial(sys.intern(row[0]), test, _LABELS[row[3]], conditions)


def read_channel_types(path: Path) -> dict[str, str]:
    """Map `Side.name` to tel or mic."""
    types = {}
    for number, line in read_lines(path):
        if not (match := re.fullmatch(r"(\S+?)(?:\.sph)?:([ab])\s+(tel|mic)", line.lower())):
            raise InputError(f"{path}: line {number}: expected '<file name>:<side> tel|mic'")
        types[f"{match[1]}-{match[2]}"] = match[3]
    return types


def read_sre08_kinds(root: Path) -> dict[str, str]:
    """Map the stem of each file that SRE08's lists below `root` describe to tel or mic.

    The header lists and segment keys start a line with the file; the model keys have
    <file>:<side> in a later column. Other columns give the speech type and the channel type.
    """
    kinds: dict[str, str] = {}
    for path in find_files(root, (".csv", ".key")):
        if _SRE08_LISTS.fullmatch(path.name.lower()):
            for _, row in _rows(path):
                sides = re.findall(r"(\w+)(?:\.sph)?:[ab]\b", ",".join(row))
                kind = kind_named(re.split(r"[,:\s]", ",".join(row[1:])))
                for stem in (row[0].removesuffix(".sph"), *sides):
                    if kind and kinds.get(stem) != "mic":
                        kinds[stem] = kind
    return kinds


def kind_named(words: Collection[str]) -> str | None:
    """mic or tel, if lower-case words name a microphone (mic, mic-12) or interview, or a call."""
    if any(re.fullmatch(r"interview|microphone|mic([-_]?\d+)?", word) for word in words):
        return "mic"
    return "tel" if {"tel", "phn", "telephone", "phonecall"}.intersection(words) else None


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    for number, line in read_lines(path):
        row = next(csv.reader([line.lower()])) if '"' in line else line.lower().split(",")
        if any(row := [field.strip() for field in row]):
            yield f"{path}: line {number}", row
