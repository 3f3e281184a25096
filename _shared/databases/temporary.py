"""Files of our own that last as long as the process: a SQLite database, and a place for large values."""

import contextlib
import itertools
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..display.text import byte_size
from ..errors import Unreadable
from .batches import pages_of

MOST_BYTES = 8_000_000_000
_PAGE_BYTES = 4096
_BUFFER = 1 << 20
_MOST_VALUES = 999  # in one statement, before SQLite 3.32


def private_database() -> sqlite3.Connection:
    """In a file with no name."""
    with tempfile.NamedTemporaryFile() as file:
        connection = sqlite3.connect(file.name, detect_types=sqlite3.PARSE_DECLTYPES)
        connection.executescript(
            f"""PRAGMA page_size = {_PAGE_BYTES}; PRAGMA max_page_count = {MOST_BYTES // _PAGE_BYTES};
            PRAGMA journal_mode = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF;
            PRAGMA secure_delete = OFF; PRAGMA user_version = 1"""
        )
    return connection


def insert_rows(
    connection: sqlite3.Connection, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Many to a statement, which takes about a third less time than `executemany`."""
    start = f"INSERT INTO {table} ([{'], ['.join(columns)}]) VALUES "
    marks = f"({','.join('?' * len(columns))})"
    with within_the_file():
        for page in pages_of(rows, _MOST_VALUES // len(columns)):
            statement = start + ",".join([marks] * len(page))
            values = list(itertools.chain.from_iterable(page))
            try:
                connection.execute(statement, values)
            except UnicodeEncodeError:
                connection.execute(statement, list(map(storable, values)))


class Blobs:
    """In a file with no name, which takes large values several times faster than SQLite does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=_BUFFER)  # noqa: SIM115 - it lives as long as the command
        self.size = 0

    def add(self, data: bytes) -> tuple[int, int]:
        """Where it starts, and its size."""
        start = self.size
        try:
            self.size += self._file.write(data)
        except OSError as error:
            raise Unreadable(
                f"the input cannot be sorted in {tempfile.gettempdir()}: {error.strerror}",
                "set TMPDIR to a disk with about as much room as the input takes uncompressed",
            ) from None
        return start, len(data)

    def get(self, start: int, size: int) -> bytes:
        self._file.flush()
        return os.pread(self._file.fileno(), size, start)


def sort_in_temporary_folder(connection: sqlite3.Connection) -> None:
    """Under the guard that is its scratch folder, the only one where SQLite may make a file."""
    connection.commit()
    folder = tempfile.gettempdir().replace("'", "''")
    connection.execute(f"PRAGMA temp_store_directory = '{folder}'")


@contextlib.contextmanager
def within_the_file() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise Unreadable(
            f"the events do not fit in a temporary file, which may take {byte_size(MOST_BYTES)}: {error}",
            "narrow them with --since, or set TMPDIR to a disk with more room",
        ) from None


def storable(value: Any) -> Any:
    """SQLite takes no lone surrogate."""
    return value.encode(errors="replace").decode() if isinstance(value, str) and not value.isascii() else value


def as_key(text: str) -> bytes:
    """Unlike `storable`, it keeps texts apart that differ only in their lone surrogates."""
    return text.encode(errors="surrogatepass")
