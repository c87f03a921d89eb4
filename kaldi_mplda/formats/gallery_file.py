"""A gallery's raw vectors in one SQLite file, which any number of processes may share.

A speaker's rows never change. To alter a speaker is to delete it and insert it with a higher id,
so a reader catches up from the ids above its last one and from the log of removals.

SQLite moves rows between pages as a table changes, and can leave a stale copy behind even with
`secure_delete`. The vectors therefore have a table that only ever grows at its end, where nothing
moves: a removal overwrites them with zeros in place, and their slots are used again. The journal
is the rollback kind, which is deleted at each commit; a write-ahead log would keep old pages.
"""

import json
import os
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby, repeat
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.speakers.gallery import SEGMENT_SPEAKERS, Layout
from kaldi_mplda.utterances import LabelledSpeakers, Speakers, Utterances, plain_label

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"mPLD", "big")
_PATIENCE_SECONDS = 120  # This is well above the time to write a million speakers as one change.
_RETRY_SECONDS = 0.0005  # This is less than one change takes.
_LOGGED_REMOVALS = 100_000  # A reader that has missed more than these reads everything again.

# Labels, keys and originals have no column type, so SQLite never turns "007" into 7.
_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN IMMEDIATE;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE IF NOT EXISTS properties (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS speakers (
    id INTEGER PRIMARY KEY AUTOINCREMENT, label NOT NULL UNIQUE, given_columns TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS utterances (
    speaker INTEGER, slot INTEGER NOT NULL, place INTEGER,
    snr REAL, durations REAL, counts REAL, originals, keys, posteriors BLOB,
    PRIMARY KEY (speaker, place)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS vectors (slot INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS vacant_slots (
    size INTEGER, slot INTEGER, PRIMARY KEY (size, slot)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS removals (number INTEGER PRIMARY KEY, speaker INTEGER NOT NULL);
CREATE TRIGGER IF NOT EXISTS erase AFTER DELETE ON speakers BEGIN
    UPDATE vectors SET vector = zeroblob(length(vector))
        WHERE slot IN (SELECT slot FROM utterances WHERE speaker = old.id);
    INSERT INTO vacant_slots SELECT length(vector), slot
        FROM utterances JOIN vectors USING (slot) WHERE speaker = old.id;
    DELETE FROM utterances WHERE speaker = old.id;
    INSERT INTO removals (speaker) VALUES (old.id);
    DELETE FROM removals WHERE number <= (SELECT max(number) FROM removals) - {_LOGGED_REMOVALS};
END;
COMMIT;
"""
_COLUMNS = ("snr", "durations", "counts", "originals", "keys", "posteriors")
_SELECT = f"""
SELECT id, label, given_columns, vector, {", ".join(_COLUMNS)}
FROM ({{speakers}}) CROSS JOIN utterances ON speaker = id CROSS JOIN vectors USING (slot)
"""


@dataclass
class Progress:
    """How far a reader has followed the file, and the label of each id that it holds."""

    last_id: int = 0
    last_removal: int = 0
    labels: dict[int, Any] = field(default_factory=dict)


class GalleryFile:
    """Each method is one transaction, unless it is called inside `transaction`."""

    def __init__(self, path: str, create: bool) -> None:
        self.name, self.path = path, os.path.realpath(path)
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        _open_files.add(self)
        with self._lock, self._explaining("open"):
            if create:
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            os.stat(self.path)  # The system explains a missing file better than SQLite does.
            connection = self._connect()
            if create and not os.path.getsize(self.path):
                os.chmod(self.path, 0o600)
                connection.executescript(_SCHEMA)
            if self._value("PRAGMA application_id") != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is not a gallery")
            if (version := self._value("PRAGMA user_version")) > VERSION:
                raise sqlite3.DatabaseError(f"it has version {version}; install a newer release")

    def close(self) -> None:
        """Let go of the file until it is next used."""
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    __del__ = close

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        """All that is read inside is one state, and all that is written is one durable change."""
        with self._lock, self._explaining("change" if writing else "read"):
            if (connection := self._connect()).in_transaction:
                yield connection
                return
            try:
                _begin(connection, writing)
                yield connection
                connection.commit()
            finally:
                connection.rollback()

    def __len__(self) -> int:
        with self.transaction():
            return self._value("SELECT count(*) FROM speakers")

    def layout(self) -> Layout | None:
        with self.transaction():
            is_empty = self._value("SELECT max(id) FROM speakers") is None
            return None if is_empty else Layout(**self._property("layout"))

    def extractor(self) -> str | None:
        """The extractor of the vectors, if there are any and it is known."""
        with self.transaction():
            identity = self._property("extractor").get("identity")
            return identity if identity and self.layout() else None

    def labels(self) -> list[Any]:
        with self.transaction() as connection:
            stored = connection.execute("SELECT label FROM speakers").fetchall()
        return sorted(_decoded(label) for (label,) in stored)

    def read(self, labels: Sequence[Any] | None = None) -> LabelledSpeakers | None:
        """Those of these speakers who are enrolled, or all. The result is None if none are."""
        with self.transaction() as connection:
            if not (layout := self.layout()):
                return None
            if labels is None:
                rows = connection.execute(_SELECT.format(speakers="speakers")).fetchall()
            else:
                query, rows = _SELECT.format(speakers="speakers") + "WHERE label = ?", []
                for label in labels:
                    with suppress(InputError):  # A label that cannot be stored belongs to nobody.
                        rows += connection.execute(query, [_encoded(label)])
            source = self._property("extractor")
        return self._speakers(rows, layout, source)[0] if rows else None

    def follow(self, progress: Progress) -> tuple[list[Any], LabelledSpeakers | None, bool]:
        """Advance by one step, which is short enough not to hold up writers for long.

        Returns:
            The labels to drop, the speakers to add after that, and whether that is all.
        """
        with self.transaction() as connection:
            query = "SELECT number, speaker FROM removals WHERE number > ? ORDER BY number"
            removals = connection.execute(query, [progress.last_removal]).fetchall()
            removed = [speaker for _, speaker in removals]
            if removals and removals[0][0] > progress.last_removal + 1:
                removed, progress.last_id = list(progress.labels), 0
            later = "SELECT * FROM speakers WHERE id > ? ORDER BY id LIMIT ?"
            query = _SELECT.format(speakers=later)
            rows = connection.execute(query, [progress.last_id, SEGMENT_SPEAKERS]).fetchall()
            layout, source = (self.layout(), self._property("extractor")) if rows else (None, {})
        dropped = [progress.labels.pop(i) for i in removed if i in progress.labels]
        progress.last_removal = removals[-1][0] if removals else progress.last_removal
        if not layout:
            return dropped, None, True
        new, labels = self._speakers(rows, layout, source)
        progress.labels |= labels
        progress.last_id = max(labels)
        return dropped, new, len(labels) < SEGMENT_SPEAKERS

    def delete(self, labels: Iterable[Any]) -> None:
        with self.transaction(writing=True) as connection:
            stored = ([_encoded(label)] for label in labels)
            connection.executemany("DELETE FROM speakers WHERE label = ?", stored)

    def insert(self, new: LabelledSpeakers, layout: Layout) -> None:
        """Add speakers who are not in the file. Their extractor and `layout` become its own."""
        speakers, utterances = new.speakers, new.speakers.utterances
        given = [name for name in _COLUMNS if getattr(utterances, name) is not None]
        columns = [_stored_column(name, getattr(utterances, name)) for name in given]
        places = np.arange(len(utterances)) - np.repeat(speakers.starts, speakers.sizes)
        with self.transaction(writing=True) as connection:
            first_id = 1 + self._value("SELECT ifnull(max(seq), 0) FROM sqlite_sequence")
            ids = range(first_id, first_id + len(speakers))
            rows = zip(ids, map(_encoded, new.labels), repeat(" ".join(given)), strict=False)
            connection.executemany("INSERT INTO speakers VALUES (?, ?, ?)", rows)
            owners, slots = (first_id + speakers.owners).tolist(), self._store(utterances.vectors)
            names = ["speaker", "place", "slot", *given]
            connection.executemany(
                f"INSERT INTO utterances ({','.join(names)}) VALUES ({','.join('?' * len(names))})",
                zip(owners, places.tolist(), slots, *columns, strict=True),
            )
            self._set_property("layout", layout._asdict())
            self._set_property("extractor", {"identity": utterances.extractor})

    def compare_use(self, settings: dict[str, str], record: bool) -> None:
        """Warn if the file was last used with other `settings`, which shape its scores."""
        with self.transaction():
            last = self._property("last_used_with")
        if changes := [
            f"{name} ({last[name]} then, {now} now)"
            for name, now in settings.items()
            if last.get(name, now) != now
        ]:
            warn(
                f"{self.name} was last used with another {' and another '.join(changes)}. "
                "Its scores change with that, so a threshold from before no longer holds"
            )
        if record and last != settings:
            # A file that cannot be written to can still be scored.
            with suppress(InputError), self.transaction(writing=True):
                self._set_property("last_used_with", settings)

    def _store(self, vectors: Floats) -> list[int]:
        """Put vectors into vacant slots and then into new ones, and return their slots."""
        connection = self._connect()
        matrix = np.ascontiguousarray(vectors, f"<f{vectors.dtype.itemsize}")
        query = "SELECT size, slot FROM vacant_slots WHERE size = ? LIMIT ?"
        vacant = connection.execute(query, [matrix[0].nbytes, len(matrix)]).fetchall()
        connection.executemany("DELETE FROM vacant_slots WHERE size = ? AND slot = ?", vacant)
        end = 1 + self._value("SELECT ifnull(max(slot), 0) FROM vectors")
        used, new = [slot for _, slot in vacant], range(end, end + len(matrix) - len(vacant))
        for statement, rows, slots in (
            ("UPDATE vectors SET vector = ? WHERE slot = ?", matrix[: len(used)], used),
            ("INSERT INTO vectors (vector, slot) VALUES (?, ?)", matrix[len(used) :], new),
        ):
            connection.executemany(statement, zip(rows, slots, strict=True))
        return [*used, *new]

    def _speakers(
        self, rows: list[Any], layout: Layout, source: dict[str, Any]
    ) -> tuple[LabelledSpeakers, dict[int, Any]]:
        """The speakers in some rows of `_SELECT`, and the label of each id."""
        ids, stored_labels, given, vectors, *stored = zip(*rows, strict=True)
        names = set(" ".join(set(given)).split())
        try:
            columns = {
                name: _loaded_column(name, values)
                for name, values in zip(_COLUMNS, stored, strict=True)
                if name in names
            }
            matrix = _matrix(vectors, layout.dimension)
            utterances = Utterances(matrix, **columns, extractor=source.get("identity"))
            labels = dict(zip(ids, map(_decoded, stored_labels), strict=True))
        except (ValueError, TypeError) as error:
            raise InputError(f"cannot read {self.name}: it is damaged ({error})") from None
        sizes = np.array(list(Counter(ids).values()))
        return LabelledSpeakers.of(Speakers(utterances, sizes, True), list(labels.values())), labels

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            connection = sqlite3.connect(
                f"{Path(self.path).as_uri()}?mode=rw",
                _PATIENCE_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            # With EXTRA, the deletion of the journal reaches the disk before a commit returns.
            for setting in ("secure_delete = ON", "synchronous = EXTRA", "temp_store = MEMORY"):
                connection.execute(f"PRAGMA {setting}")
            self._connection = connection
        return self._connection

    def _value(self, query: str, *parameters: Any) -> Any:
        return self._connect().execute(query, parameters).fetchone()[0]

    def _property(self, name: str) -> dict[str, Any]:
        return json.loads(
            self._value("SELECT max(json) FROM properties WHERE name = ?", name) or "{}"
        )

    def _set_property(self, name: str, value: dict[str, Any]) -> None:
        if value != self._property(name):
            statement = "INSERT OR REPLACE INTO properties VALUES (?, ?)"
            self._connect().execute(statement, [name, json.dumps(value)])

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"cannot {action} {self.name}: {reason}") from None


def _begin(connection: sqlite3.Connection, writing: bool) -> None:
    """Start a transaction and take its lock.

    SQLite's own waiting tries ever less often, so beside a busy writer it can take seconds.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while not connection.in_transaction:
            try:
                connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                connection.execute("PRAGMA user_version").fetchall()  # Reading takes the lock.
            except sqlite3.OperationalError as error:
                connection.rollback()
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
    finally:
        connection.execute(f"PRAGMA busy_timeout = {1000 * _PATIENCE_SECONDS}")


def _encoded(label: Any) -> Any:
    """A label as SQLite can hold it. One that it has no type for becomes bytes, after a letter."""
    label = plain_label(label)
    if isinstance(label, int) and not -(2**63) <= label < 2**63:
        return b"i%d" % label
    if isinstance(label, bytes):
        return b"b" + label
    if isinstance(label, str):
        try:
            label.encode()
        except UnicodeEncodeError:
            return b"s" + label.encode(errors="surrogatepass")
    elif not (label is None or isinstance(label, int | float)):
        raise InputError(f"a gallery's file holds text, bytes and numbers, but not {label!r}")
    return label


def _decoded(stored: Any) -> Any:
    if not isinstance(stored, bytes):
        return stored
    kind, data = stored[:1], stored[1:]
    if kind == b"s":
        return data.decode(errors="surrogatepass")
    return int(data) if kind == b"i" else data


def _stored_column(name: str, column: Any) -> Iterable[Any]:
    if name == "posteriors":
        return np.ascontiguousarray(column, "<f8")
    return map(_encoded, column.tolist()) if name in ("originals", "keys") else column.tolist()


def _loaded_column(name: str, values: Sequence[Any]) -> Any:
    if name in ("originals", "keys"):
        return np.fromiter(map(_decoded, values), object, len(values))
    if name == "posteriors":  # They are of use only if every utterance has as many.
        is_whole = all(values) and len(set(map(len, values))) == 1
        return _matrix(values, len(values[0]) // 8) if is_whole else None
    column = np.array(values, float)
    return np.nan_to_num(column, nan=1) if name == "counts" else column


def _matrix(blobs: Iterable[bytes], width: int) -> Floats:
    """The size of each blob tells single precision from double."""
    return np.concatenate(
        [
            np.frombuffer(b"".join(run), f"<f{size // width}").reshape(-1, width)
            for size, run in groupby(blobs, len)
        ]
    )


# An SQLite connection must not cross a fork, so each is closed first, between two transactions.
_open_files: WeakSet[GalleryFile] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.paused = sorted(_open_files, key=id)
    for file in _forking.paused:
        file._lock.acquire()
        file.close()


def _after_fork() -> None:
    while _forking.paused:
        _forking.paused.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
