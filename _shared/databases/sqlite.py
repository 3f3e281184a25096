"""SQLite files, read without changing a byte or creating a file beside them."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path
from sqlite3 import connect  # the real one: the guard replaces sqlite3.connect
from typing import Any

from ..errors import Unreadable, did_you_mean
from .urls import SqliteAddress

_MAGIC = b"SQLite format 3\0"
_WAL_VERSION = b"\2"


def connect_read_only(path: Path | None, *args: Any, **options: Any) -> sqlite3.Connection:
    """`mode=ro` alone creates -wal and -shm files, and writes to the -shm. None gives an empty database in memory."""
    uri, is_copy = ":memory:", False
    if path is not None:
        path = path.resolve()
        has_log, has_index = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm"))
        uri = f"{path.as_uri()}?mode=ro"
        if has_log and has_index:
            uri += "&readonly_shm=1"
        elif has_log and Path(f"{path}-wal").stat().st_size:  # copied without its index: build that in memory
            uri, is_copy = f"{uri}&vfs=unix-none", True
        elif _header(path)[18:19] == _WAL_VERSION:  # nobody has it open
            uri += "&immutable=1"
    connection: sqlite3.Connection = connect(uri, *args, **options, uri=True)
    if is_copy:
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
    return connection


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
        self.connection = connect_read_only(path)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        try:
            return self.connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise Unreadable(
                f"cannot read {self.address.path}: {error}",
                "try again if the application was writing; else check a copy with PRAGMA integrity_check",
            ) from None

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM pragma_table_info(?)", [table])]

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")]

    def close(self) -> None:
        self.connection.close()


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(20)
