"""The index's SQLite file: entries by thread and kind, each trusted only for the version that it was made from.

Nothing in it is needed. An entry that is missing, old or damaged is made again from the source, so no failure here
can change an answer, and commands that run at once need no more than SQLite's own locks.
"""

import contextlib
import os
import pickle
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..backend.guard.state import guard
from ..databases.batches import pages_of
from ..databases.temporary import as_key

FIRST = "first"  # the record that is the source itself
COPY = "thread"  # the kind of a thread as it was read
MASKED_COPY = "masked thread"  # in its place, where that holds a secret or was not read whole
WORDS = "words"  # of a thread that has a copy: the full text, each word once

_SCHEMA = """
PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
CREATE TABLE IF NOT EXISTS threads (
    record TEXT, id BLOB, version TEXT, last_time REAL, PRIMARY KEY (record, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS entries (record TEXT, kind TEXT, id BLOB, checksum INTEGER, data BLOB);
CREATE UNIQUE INDEX IF NOT EXISTS entry_of_thread ON entries (record, kind, id);
CREATE TABLE IF NOT EXISTS kinds (kind TEXT PRIMARY KEY, last_used REAL)"""
_OF_EACH_KIND = "DELETE FROM entries WHERE record = ? AND kind IN (SELECT kind FROM kinds) AND id = ?"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
_WAIT = 10.0  # seconds, for another command's write
_WRITE_AFTER = 8_000_000  # bytes
_MOST_KINDS = 24
_PAGE = 500  # ids
_OF_NO_THREAD = ""


class Entries(NamedTuple):
    """What is to be kept of one thread. Without a copy among them, they are kept only beside one."""

    thread_id: str
    version: str
    last_time: float | None
    by_kind: Mapping[str, bytes]

    @property
    def has_copy(self) -> bool:
        return COPY in self.by_kind or MASKED_COPY in self.by_kind


class IndexFile:
    def __init__(self, path: Path, tie: str, *, may_write: bool = True) -> None:
        self.path = path
        self.tie = tie
        self.failure: str | None = None  # why it cannot be written
        self.may_write = may_write
        self._connection: sqlite3.Connection | None = None
        self._waiting: list[tuple[str, Entries]] = []
        self._waiting_bytes = 0
        self._kinds_used = {COPY, MASKED_COPY, WORDS}
        self._has_wiped = False
        with self._failures():
            self._connect()
        if not self.rows("SELECT 1 FROM entries LIMIT 1"):
            self.record("").remember("tie", tie)

    def wipe_if_of_another_tie(self) -> None:
        """Only once the source has been reached: until then it may be all that a command with that tie has."""
        if self.record("").recall("tie") != self.tie:
            self._has_wiped = True
            self.write("DELETE FROM entries", [()])
            self.write("DELETE FROM threads", [()])
            self.record("").remember("tie", self.tie)

    def record(self, name: str) -> "KeptRecord":
        return KeptRecord(self, name)

    def rows(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall() if self._connection else []
        except sqlite3.Error as error:
            self._fail(error)
            return []

    def write(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._transaction() as connection:
            if connection:
                connection.executemany(statement, rows)

    def checksum(self, record: str, kind: str, thread_id: str, version: str, data: bytes) -> int:
        """SQLite has none of its own. This one also fails for another thread, version or tie."""
        return zlib.crc32(data, zlib.crc32(as_key(f"{self.tie} {record} {kind} {thread_id} {version}")))

    def use(self, kind: str) -> None:
        self._kinds_used.add(kind)

    def keep(self, record: str, entries: Entries) -> None:
        self._waiting.append((record, entries))
        self._waiting_bytes += sum(map(len, entries.by_kind.values()))
        if self._waiting_bytes > _WRITE_AFTER:
            self.flush()

    def flush(self) -> None:
        waiting = self._waiting
        self._waiting = []
        self._waiting_bytes = 0
        with self._transaction() as connection:
            if connection and waiting:
                self._kinds_used.update(kind for _, entries in waiting for kind in entries.by_kind)
                self._note_kinds(connection)
                for record, entries in waiting:
                    self._put(connection, record, entries)

    def wipe(self, record: str, thread_ids: Iterable[str]) -> None:
        if keys := [(record, as_key(thread_id)) for thread_id in thread_ids]:
            self.flush()
            self._has_wiped = True
            with self._transaction() as connection:
                if connection:
                    connection.executemany(_OF_EACH_KIND, keys)
                    connection.executemany("DELETE FROM threads WHERE record = ? AND id = ?", keys)

    def wipe_before(self, moment: float) -> None:
        """The threads that had ended by then."""
        for (name,) in self.rows("SELECT DISTINCT record FROM threads"):
            last_times = self.record(name).last_times()
            self.wipe(name, [thread_id for thread_id, last in last_times.items() if last and last < moment])

    def wipe_records_but(self, names: Sequence[str]) -> None:
        """A second record may have been switched off, or its files deleted."""
        for (name,) in self.rows("SELECT DISTINCT record FROM threads"):
            if name not in names:
                self.write("DELETE FROM entries WHERE record = ?", [[name]])
                self.write("DELETE FROM threads WHERE record = ?", [[name]])
                self._has_wiped = True

    def close(self) -> None:
        """The answers to questions that were not asked for longest make room for others."""
        self.flush()
        with self._transaction() as connection:
            if connection:
                self._note_kinds(connection)
                unused = f"SELECT kind FROM kinds ORDER BY last_used DESC LIMIT -1 OFFSET {_MOST_KINDS}"
                if connection.execute(unused).fetchone():
                    connection.execute(f"DELETE FROM entries WHERE kind IN ({unused})")
                    connection.execute(f"DELETE FROM kinds WHERE kind IN ({unused})")
        if self._has_wiped:  # until then, both files hold the pages as they were
            self.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        self._disconnect()

    def _put(self, connection: sqlite3.Connection, record: str, entries: Entries) -> None:
        thread_id, version, last_time, by_kind = entries
        key = as_key(thread_id)
        if entries.has_copy:
            connection.execute("REPLACE INTO threads VALUES (?, ?, ?, ?)", (record, key, version, last_time))
        # Only beside that version of its thread, which another command may have wiped or replaced meanwhile.
        connection.executemany(
            """INSERT OR REPLACE INTO entries SELECT record, ?, id, ?, ? FROM threads
            WHERE record = ? AND id = ? AND version = ?""",
            (
                (kind, self.checksum(record, kind, thread_id, version, data), data, record, key, version)
                for kind, data in by_kind.items()
            ),
        )

    def _note_kinds(self, connection: sqlite3.Connection) -> None:
        now = time.time()
        connection.executemany("REPLACE INTO kinds VALUES (?, ?)", [(kind, now) for kind in self._kinds_used])

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection | None]:
        connection = self._connection if self.may_write and not self.failure else None
        with self._failures(), connection or contextlib.nullcontext():
            yield connection

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        is_damaged = isinstance(error, sqlite3.Error) and code in _DAMAGE
        has_failed_before = self.failure is not None
        self.failure = getattr(error, "strerror", None) or str(error)
        if is_damaged and self.may_write and not has_failed_before:
            self._start_again()

    def _start_again(self) -> None:
        self._disconnect()
        if guard.is_on:  # it lets no file be made
            return
        self.failure = self.failure or "it could not be made anew"
        with self._failures():
            remove_database(self.path)
            self._connect()
            self.failure = None
        self.record("").remember("tie", self.tie)

    def _connect(self) -> None:
        if self.may_write:
            with contextlib.suppress(FileExistsError):  # SQLite gives its other two files the same permissions
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        address = f"{self.path.as_uri()}?mode={'rw' if self.may_write else 'ro'}"
        self._connection = sqlite3.connect(address, timeout=_WAIT, isolation_level="IMMEDIATE", uri=True)
        if self.may_write:
            self._connection.executescript(_SCHEMA)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


class KeptRecord:
    """What the file holds of one record of the threads, such as the store or the traces beside it."""

    def __init__(self, file: IndexFile, name: str) -> None:
        self.file = file
        self.name = name

    def count(self) -> int:
        return sum(count for (count,) in self.file.rows("SELECT count(*) FROM threads WHERE record = ?", [self.name]))

    def last_times(self) -> dict[str, float | None]:
        """Of all its threads."""
        query = "SELECT id, last_time FROM threads WHERE record = ? AND typeof(id) = 'blob'"
        found = self.file.rows(query, [self.name])
        return {_as_text(key): moment if isinstance(moment, float) else None for key, moment in found}

    def versions(self, thread_ids: Iterable[str]) -> dict[str, str]:
        return dict(self._of_threads("version FROM threads WHERE", [], thread_ids))

    def holding(self, kind: str, thread_ids: Iterable[str]) -> set[str]:
        self.file.use(kind)
        return {thread_id for thread_id, _ in self._of_threads("1 FROM entries WHERE kind = ? AND", [kind], thread_ids)}

    def entry(self, kind: str, thread_id: str, version: str) -> Any:
        """None unless it was made from this version of the thread, and is sound."""
        query = "SELECT checksum, data FROM entries WHERE record = ? AND kind = ? AND id = ?"
        for checksum, data in self.file.rows(query, (self.name, kind, as_key(thread_id))):
            if type(data) is bytes and checksum == self.file.checksum(self.name, kind, thread_id, version, data):
                return pickle.loads(data)
        return None

    def keep(self, entries: Entries) -> None:
        self.file.keep(self.name, entries)

    def wipe(self, thread_ids: Iterable[str]) -> None:
        self.file.wipe(self.name, thread_ids)

    def recall(self, name: str) -> Any:
        return self.entry(f"memory {name}", _OF_NO_THREAD, "")

    def remember(self, name: str, value: Any) -> None:
        kind = f"memory {name}"
        data = pickle.dumps(value)
        checksum = self.file.checksum(self.name, kind, _OF_NO_THREAD, "", data)
        row = self.name, kind, as_key(_OF_NO_THREAD), checksum, data
        self.file.write("REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", [row])

    def _of_threads(self, select: str, parameters: Sequence[str], thread_ids: Iterable[str]) -> Iterator[Any]:
        """Rows that begin with their thread's id."""
        by_key = {as_key(thread_id): thread_id for thread_id in thread_ids}
        for page in pages_of(by_key, _PAGE):
            query = f"SELECT id, {select} record = ? AND id IN ({', '.join('?' * len(page))})"
            for key, *values in self.file.rows(query, [*parameters, self.name, *page]):
                if key in by_key:
                    yield by_key[key], *values


def remove_database(path: Path) -> None:
    for ending in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            path.with_name(path.name + ending).unlink()


def _as_text(key: bytes) -> str:
    with contextlib.suppress(UnicodeError):  # else it is damaged
        return key.decode(errors="surrogatepass")
    return key.hex()
