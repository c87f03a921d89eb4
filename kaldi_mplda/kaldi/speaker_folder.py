"""A gallery's speakers as a folder of ordinary Kaldi tables."""

import os
import shutil
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.kaldi.joins import Grouping, join_tables
from kaldi_mplda.kaldi.objects import BINARY_MARK, array_pieces
from kaldi_mplda.kaldi.vectors import read_vectors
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

Contents = tuple[Speakers, NDArray[Any]] | None


def write_speakers(folder: str, contents: Contents) -> None:
    """Fill a new folder beside `folder`, and swap the two."""
    files, folder = (
        _files(*contents) if contents else {_SPEAKERS: [], _VECTORS: []},
        os.path.realpath(folder),
    )
    try:
        present = set(os.listdir(folder)) if os.path.exists(folder) else set()
        if present and not {_SPEAKERS, _VECTORS} <= present <= {
            _SPEAKERS,
            _VECTORS,
            *_TABLES.values(),
        }:
            raise InputError(
                f"{folder} holds files that are not a saved gallery; name a new folder"
            )
        work = tempfile.mkdtemp(
            ".tmp", f".{os.path.basename(folder)[:50]}.", os.path.dirname(folder)
        )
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
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None


def read_speakers(folder: str) -> Contents:
    path = os.path.abspath(folder)
    vectors_file, speakers_file = (os.path.join(path, name) for name in (_VECTORS, _SPEAKERS))
    if all(
        os.path.isfile(file) and not os.path.getsize(file) for file in (vectors_file, speakers_file)
    ):
        return None
    vectors = read_vectors(f"ark:{vectors_file}")
    grouping = Grouping(f"ark:{speakers_file}", vectors, complete=True)
    files = {column: os.path.join(path, name) for column, name in _TABLES.items()}
    tables = {column: f"ark:{file}" for column, file in files.items() if os.path.exists(file)}
    speakers = Speakers(join_tables(vectors, tables, grouping.rows), grouping.sizes, True)
    order = np.argsort(grouping.names)
    return speakers.take(order), np.array(grouping.names)[order]


def _files(speakers: Speakers, labels: NDArray[Any]) -> dict[str, list[Any]]:
    names, utterances = [str(label) for label in labels.tolist()], speakers.utterances
    if bad := [
        name for name in names if name.split() != [name] or len(name.encode()) > MAX_KEY_BYTES - 20
    ]:
        raise InputError(
            f"the label {quoted(bad[0])} cannot be a key: it is empty, long or has spaces"
        )
    own = [
        [f"{name}-{i}" for i in range(1, size + 1)]
        for name, size in zip(names, speakers.sizes.tolist(), strict=True)
    ]
    keys = [key for some in own for key in some]
    files: dict[str, list[Any]] = {
        _SPEAKERS: [
            f"{name} {' '.join(some)}\n".encode() for name, some in zip(names, own, strict=True)
        ]
    }
    for column, name in {"vectors": _VECTORS, **_TABLES}.items():
        if (values := getattr(utterances, column)) is None:
            continue
        if column == "originals":
            numbers = recordings(speakers.owners, values)
            values = np.array(keys)[np.unique(numbers, return_index=True)[1]][numbers]
        if values.ndim == 2:
            precision = b"F" if values.dtype == np.float32 else b"D"
            entries = (
                (f"{key} ".encode(), BINARY_MARK, *array_pieces(row, precision, True))
                for key, row in zip(keys, values, strict=True)
            )
            files[name] = [piece for entry in entries for piece in entry]
        elif lines := [
            f"{key} {v}\n".encode() for key, v in zip(keys, values.tolist(), strict=True) if v == v
        ]:
            files[name] = lines
    return files
