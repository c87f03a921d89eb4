"""The folder that `from_audio` fills: Kaldi's tables, and the record from which it resumes."""

import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from kaldi_mplda.audio.embedding import Embedding
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.extractor_record import record_extractor
from kaldi_mplda.kaldi.specifiers import Wspecifier
from kaldi_mplda.kaldi.streams import write_files
from kaldi_mplda.kaldi.writers import open_table
from kaldi_mplda.utterances import Utterances

MODEL, RESULTS, _PROGRESS = "mplda", "results.txt", "progress.db"
_TABLES = ("wav.scp", "utt2snr", "utt2dur", "utt2uniq", "utt2spk", "spk2utt")
_VECTORS = ("xvector.ark", "xvector.scp", "xvector.ark.extractor")
_UNWRITABLE = re.compile(r"[\n\r\ud800-\udfff]")
_SCHEMA = """
PRAGMA secure_delete = ON;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS embeddings (
    stamp TEXT, ending TEXT, vector BLOB, snr REAL, duration REAL, PRIMARY KEY (stamp, ending));
"""


class Progress:
    """The embeddings of each finished recording, under a stamp of all that they depend on."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def keep_only(self, stamps: set[str]) -> set[str]:
        """Erase the recordings that have changed or gone, and return the stamps that remain."""
        stored = {stamp for (stamp,) in self._connection.execute("SELECT stamp FROM embeddings")}
        with self._connection as connection:
            connection.executemany("DELETE FROM embeddings WHERE stamp = ?", zip(stored - stamps))
        return stored & stamps

    def put(self, stamp: str, embeddings: Mapping[str, Embedding]) -> None:
        rows = [(stamp, end, own.vector.tobytes(), *own[1:]) for end, own in embeddings.items()]
        with self._connection as connection:
            connection.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?, ?, ?)", rows)

    def get(self, stamp: str) -> dict[str, Embedding]:
        rows = self._connection.execute("SELECT * FROM embeddings WHERE stamp = ?", [stamp])
        return {
            ending: Embedding(np.frombuffer(vector, np.float32), snr, duration)
            for _, ending, vector, snr, duration in rows
        }


@contextmanager
def open_folder(folder: Path, audio_folders: set[Path]) -> Iterator[Progress]:
    """Make the folder, or take one that is empty or ours. Only its owner may enter it."""
    if inside := [own for own in audio_folders if folder.resolve().is_relative_to(own.resolve())]:
        raise InputError(f"{folder} lies among the audio in {min(inside)}; name a folder elsewhere")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not (folder / _PROGRESS).exists() and any(folder.iterdir()):
            raise InputError(
                f"{folder} holds files that this command did not write; name a new one"
            )
        folder.chmod(0o700)
        (folder / _PROGRESS).touch(0o600)
        with closing(sqlite3.connect(folder / _PROGRESS)) as connection:
            connection.executescript(_SCHEMA)
            yield Progress(connection)
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or f"{_PROGRESS}: {error}"
        raise InputError(f"cannot write in {folder}: {reason}") from None
    finally:
        for name in (MODEL, RESULTS, *_TABLES, *_VECTORS) if (folder / _PROGRESS).exists() else ():
            with suppress(OSError):
                (folder / name).chmod(0o600)


def write_tables(
    folder: Path, utterances: Utterances, speakers: Sequence[str], files: Mapping[str, Path]
) -> None:
    """Without `speakers`, utt2spk and spk2utt are removed. wav.scp lists only the originals."""
    keys, folder = np.asarray(utterances.keys).tolist(), folder.resolve()
    archive, script = (str(folder / name) for name in _VECTORS[:2])
    with open_table(Wspecifier(archive, script, True, False, False)) as table:
        for key, vector in zip(keys, utterances.vectors, strict=True):
            table.write_array(key, vector)
    record_extractor(archive, str(utterances.extractor))
    utt2spk, spk2utt = dict(zip(keys, speakers, strict=False)), dict[str, list[str]]()
    for key, speaker in utt2spk.items():
        spk2utt.setdefault(speaker, []).append(key)
    paths = {key: os.path.abspath(files[key]) for key in keys if key in files}
    tables = [
        # A table cannot hold a path with a line break, or with bytes that are not UTF-8.
        {key: path for key, path in paths.items() if not _UNWRITABLE.search(path)},
        *(
            {key: f"{value:.7g}" for key, value in zip(keys, np.asarray(column), strict=True)}
            for column in (utterances.snr, utterances.durations)
        ),
        dict(zip(keys, np.asarray(utterances.originals), strict=True)),
        utt2spk,
        {speaker: " ".join(spk2utt[speaker]) for speaker in sorted(spk2utt)},
    ]
    for name, rows in zip(_TABLES, tables, strict=True):
        if rows:
            lines = "".join(f"{key} {value}\n" for key, value in rows.items())
            write_files({str(folder / name): lines.encode()})
        else:
            (folder / name).unlink(missing_ok=True)
