"""Write Kaldi data folders and trial lists, and read the lists that corpora come with."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.kaldi.streams import open_output, read_bytes
from kaldi_mplda.kaldi.text import without_mark

GENDERS = {"m": "male", "male": "male", "f": "female", "female": "female"}


class Trial(NamedTuple):
    enroll: str
    test: str
    label: str


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. Names in other encodings do no harm."""
    data = read_bytes(str(path))
    with naming(str(path)):
        lines = bytes(without_mark(data)).splitlines()
    for number, line in enumerate(lines, 1):
        if text := line.decode(errors="replace").strip():
            yield number, text


def find_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Every file below `folder` with one of the suffixes in any case, except hidden ones."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += (
            Path(parent, name)
            for name in names
            if name.lower().endswith(suffixes) and not name.startswith(".")
        )
    return sorted(found)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_output(str(path)) as stream:
        for line in lines:
            if "\n" in line or "\r" in line or not _is_utf8(line):
                raise InputError(f"{line!r} has a line break or is not UTF-8; rename the file")
            stream.write(f"{line}\n".encode())


def write_table(path: Path, table: Mapping[str, object]) -> None:
    write_lines(path, (f"{key} {table[key]}" for key in sorted(table)))


def write_folder(folder: Path, utt2spk: Mapping[str, str], utt2uniq: Mapping[str, str]) -> None:
    """Write utt2spk, spk2utt and utt2uniq. An utterance not in `utt2uniq` is an original."""
    spk2utt = defaultdict(list)
    for key in sorted(utt2spk):
        spk2utt[utt2spk[key]].append(key)
    write_table(folder / "utt2spk", utt2spk)
    write_table(folder / "spk2utt", {speaker: " ".join(keys) for speaker, keys in spk2utt.items()})
    write_table(folder / "utt2uniq", {key: utt2uniq.get(key, key) for key in utt2spk})


def write_trials(
    folder: Path, conditions: Mapping[str, Sequence[Trial]], utt2spk: Mapping[str, str]
) -> None:
    """Write trials_<condition> into a test folder, and utt2true_spk for the error intervals.

    Test folders often make each utterance a speaker of its own. So two utterances are taken to
    share a speaker if `utt2spk` says so, or if target trials join them.
    """
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.get(name, name)) != name:
            parents[name] = name = parents.get(parent, parent)
        return name

    links = list(utt2spk.items())
    for condition, trials in conditions.items():
        write_lines(folder / f"trials_{condition}", map(" ".join, trials))
        links += ((trial.test, trial.enroll) for trial in trials if trial.label == "target")
    for first, second in links:
        parents[root(first)] = root(second)
    write_table(folder / "utt2true_spk", {key: root(key) for key in utt2spk})


def can_evaluate(trials: Iterable[Trial]) -> bool:
    """Whether there are both targets and non-targets."""
    return len({trial.label == "target" for trial in trials}) == 2


def _is_utf8(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text
