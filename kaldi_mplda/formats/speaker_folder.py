"""A gallery's speakers as a folder of ordinary Kaldi tables."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.formats.joins import Grouping, join_tables, read_usable_vectors
from kaldi_mplda.kaldi.objects import BINARY_MARK, array_pieces
from kaldi_mplda.limits import MAX_KEY_BYTES
from kaldi_mplda.utterances import Speakers, recordings

_VECTORS, _SPEAKERS = "vectors.ark", "spk2utt"
_TABLES = {
    "snr": "utt2snr",
    "durations": "utt2dur",
    "counts": "num_utts.ark",
    "originals": "utt2uniq",
    "posteriors": "posteriors.ark",
}
_LONGEST_LABEL = (MAX_KEY_BYTES - 20) // 4  # in characters; a key adds the utterance's number

Contents = tuple[Speakers, list[Any]] | None
Files = Mapping[str, Iterable[bytes | memoryview]]


def write_speakers(folder: str, contents: Contents) -> None:
    files: Files = _files(*contents) if contents else {_SPEAKERS: [], _VECTORS: []}
    folder, always = os.path.realpath(folder), {_SPEAKERS, _VECTORS}
    try:
        present = set(os.listdir(folder)) if os.path.exists(folder) else set()
        if present and not always <= present <= {*always, *_TABLES.values()}:
            raise InputError(
                f"{folder} holds files that are not a saved gallery; name a new folder"
            )
        _replace_folder(folder, files)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None


def read_speakers(folder: str) -> Contents:
    def path(name: str) -> str:
        return os.path.join(os.path.abspath(folder), name)

    always = path(_VECTORS), path(_SPEAKERS)
    if all(os.path.isfile(file) and not os.path.getsize(file) for file in always):
        return None
    vectors = read_usable_vectors(f"ark:{path(_VECTORS)}")
    grouping = Grouping.read(f"ark:{path(_SPEAKERS)}", vectors, complete=True)
    tables = {c: f"ark:{path(name)}" for c, name in _TABLES.items() if os.path.exists(path(name))}
    utterances = join_tables(vectors, tables, grouping.rows)
    speakers = Speakers(utterances, grouping.sizes, True)
    if utterances.originals is not None:  # numbers might equal those of a recording that is added
        named = _first_copies(speakers, np.asarray(utterances.keys))
        speakers = replace(speakers, utterances=replace(utterances, originals=named))
    order = sorted(range(len(speakers)), key=grouping.names.__getitem__)
    return speakers.take(np.array(order)), sorted(grouping.names)


def _replace_folder(folder: str, files: Files) -> None:
    """Fill a new folder beside `folder`, and swap the two."""
    parent, base = os.path.split(folder)
    work = tempfile.mkdtemp(".tmp", f".{base[:50]}.", parent)
    new, old = os.path.join(work, "new"), os.path.join(work, "old")
    try:
        os.mkdir(new)
        for name, pieces in files.items():
            with open(os.path.join(new, name), "wb") as stream:
                stream.writelines(pieces)
                stream.flush()
                os.fsync(stream.fileno())
        if os.path.exists(folder):
            shutil.copymode(folder, new)
            os.rename(folder, old)
        os.rename(new, folder)
    finally:
        if os.path.exists(old) and not os.path.exists(folder):
            os.rename(old, folder)
        shutil.rmtree(work)


def _files(speakers: Speakers, labels: list[Any]) -> Files:
    """A speaker's utterances get its name and a number, so no two keys can be the same."""
    utterances, keys, spk2utt = speakers.utterances, list[str](), []
    if utterances.counts is not None and (utterances.counts % 1).any():
        raise InputError("the counts must be whole numbers to be saved as Kaldi's num_utts")
    for label, size in zip(labels, speakers.sizes.tolist(), strict=True):
        name = _name(label)
        keys += (f"{name}-{number}" for number in range(1, size + 1))
        spk2utt.append(f"{name} {' '.join(keys[-size:])}\n".encode())
    files: dict[str, Iterable[bytes | memoryview]] = {_SPEAKERS: spk2utt}
    for column, name in {"vectors": _VECTORS, **_TABLES}.items():
        if (values := getattr(utterances, column)) is None:
            continue
        if column == "originals":
            values = _first_copies(speakers, np.array(keys, object))
        if values.ndim == 2:
            files[name] = _archive(keys, values)
        elif known := [(k, v) for k, v in zip(keys, values.tolist(), strict=True) if v == v]:
            files[name] = [f"{key} {value}\n".encode() for key, value in known]
    return files


def _name(label: object) -> str:
    name = os.fsdecode(label) if isinstance(label, bytes) else str(label)
    visible = name.replace("\u200c", "").replace("\u200d", "")  # some scripts need these joiners
    if not (visible and visible.isprintable()) or " " in name or len(name) > _LONGEST_LABEL:
        raise InputError(
            f"the label {quoted(name)} cannot be a key: it is empty or long, "
            "or has spaces or control characters"
        )
    return name


def _first_copies(speakers: Speakers, keys: Any) -> Any:
    """For each utterance, the key of the first of its recording."""
    numbers = recordings(speakers.owners, speakers.utterances.originals)
    return keys[np.unique(numbers, return_index=True)[1]][numbers]


def _archive(keys: list[str], rows: Floats) -> Iterator[bytes | memoryview]:
    precision = b"F" if rows.dtype == np.float32 else b"D"
    for key, row in zip(keys, rows, strict=True):
        yield from (f"{key} ".encode(), BINARY_MARK, *array_pieces(row, precision, True))
