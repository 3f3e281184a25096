"""SQLite files, read without changing a byte or creating a file beside them, also while they are being written."""

import fcntl
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from sqlite3 import connect  # the real one: the guard replaces sqlite3.connect
from typing import Any, TypeVar

from ..errors import Unreadable, did_you_mean
from .urls import SqliteAddress

T = TypeVar("T")

_MAGIC = b"SQLite format 3\0"
_WAL_VERSION = b"\2"
_READERS_LOCK = (510, 0x40000002)  # the length and start of the bytes that each of SQLite's own readers locks
_PATIENCE = 5  # seconds
_PAUSE = 0.005
_COPIED_AT_ONCE = 1 << 20  # bytes
# What a reader that may not write is told while a writer opens, recovers or closes the file.
_PASSING = ("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY", "SQLITE_PROTOCOL", "SQLITE_IOERR")
# By device and inode. None is closed, since that would drop every lock that this process has on the file.
_descriptors: dict[tuple[int, int], int] = {}


def connect_read_only(path: Path | None, *args: Any, **options: Any) -> sqlite3.Connection:
    """None gives an empty database in memory."""
    return _connect(path, _way_to_read(path) if path else "", *args, **options)


class Sqlite:
    def __init__(self, address: SqliteAddress) -> None:
        self.address = address
        path = address.path
        try:
            header = _header(path)
        except OSError as error:
            beside = [other.name for other in path.parent.glob("*")] if isinstance(error, FileNotFoundError) else []
            raise Unreadable(
                f"cannot open {path} ({address.origin}): {error.strerror}{did_you_mean(path.name, beside)}",
                "give --db the path of an existing SQLite file, or a postgresql:// URL",
            ) from None
        if header and not header.startswith(_MAGIC):
            raise Unreadable(
                f"{path} ({address.origin}) is not a SQLite database",
                "give --db a SQLite file or a postgresql:// URL; unpack an archive, and restore a dump, first",
            )
        self._path = path.resolve()
        self._connection: sqlite3.Connection | None = None
        self._stamp: object = None  # of the files when they were opened, if SQLite will not notice a writer itself

    @property
    def makes_writers_wait(self) -> bool:
        """Without a write-ahead log, nobody can commit while a query runs."""
        return _header(self._path)[18:19] != _WAL_VERSION

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """`work` is done again if a writer has come in its way."""
        deadline = None
        while True:
            try:
                result = work(self._connected())
                if not self._has_changed():
                    return result
                problem = "it keeps changing"
            except sqlite3.Error as error:
                if self._has_changed():
                    problem = "it keeps changing"
                elif getattr(error, "sqlite_errorname", "").startswith(_PASSING):
                    problem = str(error)
                else:
                    raise self._unreadable(str(error), "check a copy with PRAGMA integrity_check") from None
            self.close()
            deadline = deadline or time.monotonic() + _PATIENCE
            if time.monotonic() > deadline:
                raise self._unreadable(problem, "try again, or read a copy made by sqlite3's .backup")
            time.sleep(_PAUSE)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self.read(lambda connection: connection.execute(sql, parameters).fetchall())

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM pragma_table_info(?)", [table])]

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")]

    def close(self) -> None:
        """Another read opens it again."""
        if self._connection is not None:
            self._connection.close()
        self._connection = self._stamp = None

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            stamp = _stamp(self._path)
            way = _way_to_read(self._path)
            self._stamp = stamp if way in (_AS_UNCHANGING, _WITHOUT_AN_INDEX) else None
            self._connection = _connect(self._path, way)
            self._connection.text_factory = lambda data: data.decode(errors="replace")
        return self._connection

    def _has_changed(self) -> bool:
        return self._stamp is not None and self._stamp != _stamp(self._path)

    def _unreadable(self, problem: str, remedy: str) -> Unreadable:
        return Unreadable(f"cannot read {self.address.path}: {problem}", remedy)


# `mode=ro` alone creates -wal and -shm files, and writes to the -shm.
_BESIDE_ITS_WRITER = "&readonly_shm=1"
_WITHOUT_AN_INDEX = "&vfs=unix-none"  # its log has none, so one is built in memory
_AS_UNCHANGING = "&immutable=1"


def _way_to_read(path: Path) -> str:
    if _header(path)[18:19] != _WAL_VERSION:
        return ""
    _lock_as_a_reader(path)
    log, index = _beside(path)
    try:
        log_size = log.stat().st_size  # first: a writer that is just starting makes the index before it fills the log
    except FileNotFoundError:
        return _AS_UNCHANGING
    if index.exists():
        return _BESIDE_ITS_WRITER
    return _WITHOUT_AN_INDEX if log_size else _AS_UNCHANGING


def _connect(path: Path | None, way: str, *args: Any, **options: Any) -> sqlite3.Connection:
    """Without an index there are no locks, so SQLite takes itself for the file's only user.

    As it closes, it would delete a log in which it saw no commit, and with it those of a writer that has come since.
    """
    if path is None or way != _WITHOUT_AN_INDEX:
        return _open(path, way, *args, **options)
    if sys.version_info >= (3, 12):
        connection = _open(path, way, *args, **options)
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        return _with_its_log_open(connection)
    try:  # Python 3.11 cannot tell it not to
        with tempfile.TemporaryDirectory() as folder:
            return _with_its_log_open(_open(_copy(path, Path(folder)), way, *args, **options))
    except OSError as error:
        raise Unreadable(
            f"cannot copy {path}, whose -wal file has no -shm file: {error.strerror}",
            "set TMPDIR to a folder with room for both, or use Python 3.12 or newer",
        ) from None


def _open(path: Path | None, way: str, *args: Any, **options: Any) -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?mode=ro{way}" if path else ":memory:"
    connection: sqlite3.Connection = connect(uri, *args, **options, uri=True)
    return connection


def _with_its_log_open(connection: sqlite3.Connection) -> sqlite3.Connection:
    """From its first read on, it needs the files' names no more."""
    connection.execute("PRAGMA locking_mode=EXCLUSIVE")
    connection.execute("PRAGMA schema_version")
    return connection


def _copy(path: Path, folder: Path) -> Path:
    """With its log. The file is read by the descriptor that stays open."""
    descriptor = _descriptor(path)
    copy = folder / "copy"
    with copy.open("wb") as file:
        while data := os.pread(descriptor, _COPIED_AT_ONCE, file.tell()):
            file.write(data)
    shutil.copyfile(_beside(path)[0], _beside(copy)[0])
    return copy


def _lock_as_a_reader(path: Path) -> None:
    """A writer that closes the file now leaves its log, and does not move it into the file.

    As with any reader, only one in exclusive locking mode is held up.
    """
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            fcntl.lockf(_descriptor(path), fcntl.LOCK_SH | fcntl.LOCK_NB, *_READERS_LOCK)
            return
        except (BlockingIOError, PermissionError):
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("database is locked") from None
            time.sleep(_PAUSE)
        except OSError:  # this file system has no locks
            return


def _stamp(path: Path) -> list[tuple[int, int] | None]:
    def of(file: Path) -> tuple[int, int] | None:
        try:
            about = file.stat()
        except FileNotFoundError:
            return None
        return about.st_mtime_ns, about.st_size

    return [of(file) for file in (path, *_beside(path))]


def _beside(path: Path) -> tuple[Path, Path]:
    return Path(f"{path.resolve()}-wal"), Path(f"{path.resolve()}-shm")


def _header(path: Path) -> bytes:
    return os.pread(_descriptor(path), 20, 0)


def _descriptor(path: Path) -> int:
    about = path.stat()
    file = about.st_dev, about.st_ino
    if file not in _descriptors:
        _descriptors[file] = os.open(path, os.O_RDONLY)
    return _descriptors[file]
