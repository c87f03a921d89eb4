"""A gallery's speakers as a folder of ordinary Kaldi tables.

`gallery.json` marks the folder as a saved gallery, and holds what Kaldi's keys cannot: the labels,
originals and keys as they were given. Release 0.2.0 did not write it.

Saving and loading lock the folder. A save fills a hidden folder inside it, renames that to mark it
as finished, and then moves the tables into place. If it is stopped, the next save or load discards
or completes it, so there is always one whole state, and no copy outlives the next use.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.joins import Grouping, join_tables, read_usable_vectors
from kaldi_mplda.formats.table_keys import table_key
from kaldi_mplda.kaldi.objects import BINARY_MARK, array_pieces
from kaldi_mplda.utterances import LabelledSpeakers, Speakers, recordings

VERSION = 1
_VECTORS, _SPEAKERS, _MANIFEST = "vectors.ark", "spk2utt", "gallery.json"
_UNFINISHED, _FINISHED = ".unfinished-save", ".finished-save"
_TABLES = {
    "snr": "utt2snr",
    "durations": "utt2dur",
    "counts": "num_utts.ark",
    "originals": "utt2uniq",
    "posteriors": "posteriors.ark",
}
_OWN_FILES = {_VECTORS, _SPEAKERS, _MANIFEST, *_TABLES.values()}

Files = Mapping[str, Iterable[bytes | memoryview]]


def write_speakers(folder: str, contents: LabelledSpeakers | None, last_seen: str | None) -> str:
    """Save the speakers, and return the folder's new state.

    `last_seen` is its state when this gallery last loaded or saved it, if it ever did.
    """
    files, path = _files(contents), Path(folder).resolve()
    with _locked(path, "write"):
        _check_replaceable(path, contents, last_seen)
        old = {file.name: file.stat().st_mode for file in path.iterdir()}
        try:
            (path / _UNFINISHED).mkdir(0o700)
            for name, pieces in files.items():
                with open(path / _UNFINISHED / name, "wb") as stream:
                    os.chmod(stream.fileno(), old.get(name, old.get(_VECTORS, 0o600)))
                    stream.writelines(pieces)
                    stream.flush()
                    os.fsync(stream.fileno())
            _flush(path / _UNFINISHED)
            os.rename(path / _UNFINISHED, path / _FINISHED)
        finally:
            _settle(path)
        return _state(path)


def read_speakers(folder: str) -> tuple[LabelledSpeakers | None, str]:
    """The speakers, and the folder's state."""
    path = Path(folder).resolve()
    with _locked(path, "read"):
        manifest, state = _read_manifest(path), _state(path)
        if not any((path / name).stat().st_size for name in (_VECTORS, _SPEAKERS)):
            return None, state
        vectors = read_usable_vectors(f"ark:{path / _VECTORS}")
        grouping = Grouping.read(f"ark:{path / _SPEAKERS}", vectors, complete=True)
        tables = {c: f"ark:{path / name}" for c, name in _TABLES.items() if (path / name).exists()}
        utterances = join_tables(vectors, tables, grouping.rows)
    speakers, keys = Speakers(utterances, grouping.sizes, True), np.asarray(utterances.keys)
    # Originals are named by keys, since numbers might equal those of a recording that is added.
    columns = {} if utterances.originals is None else {"originals": _first_copies(speakers, keys)}
    for name in manifest.keys() & {"originals", "keys"}:
        pairs = zip(keys, columns.get(name, keys), strict=True)
        columns[name] = np.fromiter((manifest[name].get(*pair) for pair in pairs), object)
    if manifest and "keys" not in manifest:
        columns["keys"] = None
    columns["extractor"] = manifest.get("extractor")
    speakers = replace(speakers, utterances=replace(utterances, **columns, files={}))
    labels = [manifest.get("labels", {}).get(name, name) for name in grouping.names]
    try:
        return LabelledSpeakers.of(speakers, labels), state
    except TypeError:
        raise InputError(f"{path}: the labels must be all text, or all numbers") from None


@contextmanager
def _locked(path: Path, action: str) -> Iterator[None]:
    """Keep other saves and loads out, and clear up after one that was stopped."""
    import fcntl  # Only POSIX has it, and the package has to import elsewhere too.

    try:
        if action == "write":
            path.mkdir(0o700, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            _settle(path)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            os.close(descriptor)
    except OSError as error:
        name = error.filename if action == "read" and error.filename else path
        raise InputError(f"cannot {action} {name}: {error.strerror}") from None


def _settle(path: Path) -> None:
    """Discard an unfinished save, or move a finished one into place.

    spk2utt goes first and comes back last, so a command that reads the tables after a stop fails
    instead of mixing two states.
    """
    if (path / _UNFINISHED).exists():
        shutil.rmtree(path / _UNFINISHED)
    if not (finished := path / _FINISHED).exists():
        return
    _flush(path)
    waiting = sorted(os.listdir(finished), key=lambda name: (name == _SPEAKERS, name != _MANIFEST))
    if _MANIFEST in waiting:  # It moves first, so nothing has moved yet.
        for name in (_SPEAKERS, *_OWN_FILES):
            (path / name).unlink(missing_ok=True)
    for name in waiting:
        os.rename(finished / name, path / name)
    finished.rmdir()
    _flush(path)


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _state(path: Path) -> str:
    """A digest of who is in the folder, and with how many utterances."""
    return hashlib.sha256((path / _SPEAKERS).read_bytes()).hexdigest()


def _check_replaceable(
    path: Path, contents: LabelledSpeakers | None, last_seen: str | None
) -> None:
    if not (present := set(os.listdir(path))):
        return
    is_ours = {_VECTORS, _SPEAKERS} <= present <= _OWN_FILES
    if is_ours and not _read_manifest(path):
        # Release 0.2.0 left no mark but its way to name utterances, which a user might share.
        lines = [line.split() for line in (path / _SPEAKERS).read_bytes().splitlines()]
        is_ours = all(
            key == b"%s-%d" % (line[0], number)
            for line in lines
            for number, key in enumerate(line[1:], 1)
        )
        names = {table_key(label).encode() for label in contents.labels} if contents else set()
        is_ours &= bool(last_seen or not lines or any(names & set(line[:1]) for line in lines))
    if not is_ours:
        raise InputError(f"{path} holds files that are not a saved gallery; name a new folder")
    if last_seen not in (None, _state(path)):
        raise InputError(
            f"{path}: its speakers have changed since this gallery last loaded or saved it, and "
            "saving would undo that. Load it again, or share one file through open_gallery"
        )


def _read_manifest(path: Path) -> dict[str, Any]:
    if not (file := path / _MANIFEST).exists():
        return {}
    try:
        manifest = json.loads(file.read_bytes())
        version = int(manifest["kaldi_mplda_gallery"])
        for name in manifest.keys() & {"labels", "originals", "keys"}:
            manifest[name] = {
                key: bytes(value) if isinstance(value, list) else value
                for key, value in manifest[name].items()
            }
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{file} is damaged, or is not that of a saved gallery") from None
    if version > VERSION:
        raise InputError(f"{file} has version {version}; install a newer release")
    return manifest


def _files(contents: LabelledSpeakers | None) -> Files:
    """A speaker's utterances get its name and a number, so no two keys can be the same."""
    manifest: dict[str, Any] = {"kaldi_mplda_gallery": VERSION}
    files: dict[str, Iterable[bytes | memoryview]] = {_SPEAKERS: [], _VECTORS: []}
    if contents:
        speakers, labels = contents
        utterances, keys, spk2utt = speakers.utterances, list[str](), []
        if utterances.counts is not None and (utterances.counts % 1).any():
            raise InputError("the counts must be whole numbers to be saved as Kaldi's num_utts")
        names = list(map(table_key, labels))
        for name, size in zip(names, speakers.sizes.tolist(), strict=True):
            keys += (f"{name}-{number}" for number in range(1, size + 1))
            spk2utt.append(f"{name} {' '.join(keys[-size:])}\n".encode())
        files[_SPEAKERS], manifest["extractor"] = spk2utt, utterances.extractor
        manifest["labels"] = {
            n: label for n, label in zip(names, labels, strict=True) if n != label
        }
        for column, name in {"vectors": _VECTORS, "keys": "", **_TABLES}.items():
            if (values := getattr(utterances, column)) is None:
                continue
            if column in ("originals", "keys"):
                manifest[column] = dict(zip(keys, values.tolist(), strict=True))
            if column == "originals":
                values = _first_copies(speakers, np.array(keys, object))
            if values.ndim == 2:
                files[name] = _archive(keys, values)
            elif name and (lines := _lines(keys, values.tolist())):
                files[name] = lines
    text = json.dumps(manifest, default=lambda v: list(v) if isinstance(v, bytes) else str(v))
    return files | {_MANIFEST: [text.encode()]}


def _first_copies(speakers: Speakers, keys: Any) -> Any:
    """For each utterance, the key of the first of its recording."""
    numbers = recordings(speakers.owners, speakers.utterances.originals)
    return keys[np.unique(numbers, return_index=True)[1]][numbers]


def _lines(keys: list[str], values: list[Any]) -> list[bytes]:
    """A text table, without the values that are unknown (NaN)."""
    return [f"{k} {v}\n".encode() for k, v in zip(keys, values, strict=True) if v == v]


def _archive(keys: list[str], rows: Floats) -> Iterator[bytes | memoryview]:
    precision = b"F" if rows.dtype == np.float32 else b"D"
    for key, row in zip(keys, rows, strict=True):
        yield from (f"{key} ".encode(), BINARY_MARK, *array_pieces(row, precision, True))
