"""Find the listed SPHERE files in the LDC's folders, and work out how to read them."""

import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from data_dir import find_files
from nist_lists import Side, kind_named, read_sre08_kinds

from kaldi_mplda.errors import InputError, examples, naming
from kaldi_mplda.kaldi.streams import open_input

_MICROPHONE_FOLDERS = {"mic", "interview", "long", "mic_int", "mic_phn"}
_TELEPHONE_FOLDERS = {"tel", "tel_phn", "summed", "10sec"}


@dataclass(frozen=True)
class Audio:
    """`source` is a file or a pipe; `kind` is tel or mic, and a guess if nothing stated it."""

    source: str
    channel: int
    kind: str
    is_guess: bool


def locate(sides: Iterable[Side], roots: Mapping[str, Path]) -> dict[Side, Audio]:
    """Find files by name within their corpus, since the LDC's folders may not be NIST's."""
    by_corpus = defaultdict(list)
    for side in sorted(set(sides)):
        by_corpus[side.corpus].append(side)
    found = {}
    for corpus, listed in by_corpus.items():
        files = defaultdict(list)
        for path in find_files(roots[corpus], (".sph",)):
            files[path.stem.lower()].append(path)
        if missing := sorted({f"{side.stem}.sph" for side in listed if side.stem not in files}):
            raise InputError(
                f"--{corpus}: {len(missing)} listed files are not below {roots[corpus]}: "
                f"{examples(missing)}"
            )
        kinds = read_sre08_kinds(roots[corpus]) if corpus == "sre08" else {}
        for side in listed:
            found[side] = _describe(side, _closest(side, files[side.stem]), kinds.get(side.stem))
    return found


def _closest(side: Side, paths: list[Path]) -> Path:
    """Of files with one name, the one whose last folders are the listed ones."""

    def agreement(path: Path) -> int:
        pairs = zip(reversed(path.parent.parts), reversed(side.folders), strict=False)
        return sum(takewhile(bool, (found.lower() == listed for found, listed in pairs)))

    best, *others = sorted(paths, key=agreement, reverse=True)
    for other in others:
        if agreement(other) == agreement(best) and not other.samefile(best):
            raise InputError(f"--{side.corpus}: {best} and {other} have one name; keep only one")
    return best


def _describe(side: Side, path: Path, listed_kind: str | None) -> Audio:
    with open_input(str(path)) as stream:
        header = stream.read(4096).partition(b"end_head")[0].decode("latin-1")
    fields = dict(re.findall(r"^(\w+) -\w+ (\S+)", header, re.MULTILINE))
    with naming(str(path)):
        if not header.startswith("NIST_1A") or not fields.get("channel_count", "").isdecimal():
            raise InputError("this is not a SPHERE file with a channel_count")
        channels, channel = int(fields["channel_count"]), "ab".index(side.side)
        if channel >= channels:
            raise InputError(f"side {side.side} is listed, but there is only one channel")
        source = str(path)
        if "shorten" in (coding := fields.get("sample_coding", "pcm")):
            if not (program := shutil.which("sph2pipe")):
                raise InputError(
                    f"its coding, {coding}, needs sph2pipe, which is not on PATH; "
                    "the LDC publishes it, and Kaldi's tools/Makefile builds it"
                )
            source = shlex.join([program, "-f", "wav", "-p", source]) + " |"
    # SRE08's short2 and short3 mix calls and microphone speech, so its lists have to tell.
    stated = [value.lower() for value in fields.values()]
    kind = _kind_of_folder(side) or listed_kind or kind_named(stated)
    # Where nothing says, a call has a channel for each end.
    return Audio(source, channel, kind or ("tel" if channels > 1 else "mic"), is_guess=not kind)


def _kind_of_folder(side: Side) -> str | None:
    if _MICROPHONE_FOLDERS.intersection(side.folders):
        return "mic"
    return "tel" if _TELEPHONE_FOLDERS.intersection(side.folders) else None
