"""Folders of audio as people keep them, with any names, formats, depth and stray files."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.formats.table_keys import table_key
from kaldi_mplda.formats.wave import AUDIO_START

# This includes formats that we cannot decode, so that their files are named when they are left out.
_AUDIO_ENDING = re.compile(
    r"\.(wave?|flac|mp[34]|og[ag]|opus|sph|aif[cf]?|au|caf|w64|gsm|m4a|aac|amr|wma|webm|3gp)", re.I
)


def find_audio(folder: str | os.PathLike[str]) -> dict[str, Path]:
    """Map keys, in sorted order, to the audio files below `folder`. Hidden ones are passed over.

    A key is the path below the folder, without its ending unless another file would share that key.
    """
    if not (root := Path(folder)).is_dir():
        raise InputError(f"{root} is not a folder")
    paths = [path for path in _files(root, ()) if is_audio(path)]
    if not paths:
        raise InputError(f"{root} holds no audio files")
    names = [path.relative_to(root) for path in paths]
    uses = Counter(_composed(form) for name in names for form in (name, name.with_suffix("")))
    files = {}
    for name, path in zip(names, paths, strict=True):
        forms = [_composed(name.with_suffix("")), _composed(name)]
        files[table_key(next((form for form in forms if uses[form] == 1), name))] = path
    return dict(sorted(files.items()))


def speaker_folders(files: dict[str, Path], root: Path) -> dict[str, str]:
    """Each key's speaker: its subfolder, at the first level where the audio lies in several.

    The result is empty for a flat folder, in which most of the files are in no such subfolder.
    """
    folders = {key: path.parent.relative_to(root).parts for key, path in files.items()}
    for depth in count():
        speakers = {key: file_key(own[depth]) for key, own in folders.items() if len(own) > depth}
        if 2 * len(speakers) <= len(files):
            break
        if len(set(speakers.values())) > 1:
            return speakers
    return {}


def file_key(name: str) -> str:
    """The name of a file or folder as a Kaldi key."""
    return table_key(_composed(name))


def _composed(name: Path | str) -> str:
    """macOS keeps an accent apart from its letter, and other systems join the two."""
    return unicodedata.normalize("NFC", str(name))


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, unless they lead back to a folder that is `above`."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    try:
        children = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        warn(f"cannot list {folder}: {error.strerror}; it is left out")
        return
    for path in children:
        if os.path.isdir(path):
            yield from _files(path, (*above, real))
        elif os.path.isfile(path) or not os.path.exists(path):  # A broken link is named later.
            yield path


def is_audio(path: Path) -> bool:
    """Whether a file is audio, by its ending or else by its first bytes."""
    if _AUDIO_ENDING.fullmatch(path.suffix):
        return True
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return bool(AUDIO_START.match(file.read(16)))
    return False
