"""The room that the table of events and a query on it may take. SQLite itself has no limit for what it sorts."""

import contextlib
import os
import resource
import sqlite3
import sys
import tempfile
import time

TABLE_BYTES = 8_000_000_000
QUERY_BYTES = 1_000_000_000  # of temporary files and memory together
_PAGE_BYTES = 4096
_LOOK_EVERY = 0.02  # seconds


def private_database() -> sqlite3.Connection:
    """In a file with no name. It is opened at once, since no file can be made after the backend's code has run."""
    with tempfile.NamedTemporaryFile() as file:
        connection = sqlite3.connect(file.name)
        connection.executescript(
            f"""PRAGMA page_size = {_PAGE_BYTES}; PRAGMA max_page_count = {TABLE_BYTES // _PAGE_BYTES};
            PRAGMA journal_mode = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF;
            PRAGMA secure_delete = OFF; PRAGMA user_version = 1"""
        )
    return connection


def sort_in_temporary_folder(connection: sqlite3.Connection) -> None:
    """Under the guard that is its scratch folder, the only one where SQLite may make a file."""
    folder = tempfile.gettempdir().replace("'", "''")
    connection.execute(f"PRAGMA temp_store_directory = '{folder}'")


class Budget:
    """Of one query."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.is_out_of_space = False
        self._next_look = time.monotonic()
        self._deadline = self._next_look + seconds
        self._most_bytes = _bytes_in_use() + QUERY_BYTES

    def is_spent(self) -> bool:
        now = time.monotonic()
        if now >= self._next_look:
            self._next_look = now + _LOOK_EVERY
            self.is_out_of_space = _bytes_in_use() > self._most_bytes
        return self.is_out_of_space or now > self._deadline


def _bytes_in_use() -> int:
    """SQLite's temporary files are those that this process has open and that have no name."""
    total = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            file = os.fstat(int(descriptor))
            total += 0 if file.st_nlink else file.st_size
    return total
