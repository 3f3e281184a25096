"""Masked events and rows as tables of a private SQLite database, and the user's query on them."""

import contextlib
import math
import os
import pickle
import re
import resource
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..databases import temporary
from ..display.text import byte_size
from ..errors import Unreadable, WrongCall
from ..events.serial import COLUMNS
from .backend_queries import allow_only_reading
from .masked_events import Columns, MaskedTable

_NUMBERS = {"turn", "seq", "exit_code", "parent_seq", "reply_seq", "calls_asked", "result_is_json"}
_LONGEST_VALUE = 200_000_000
_QUERY_BYTES = 1_000_000_000  # of temporary files and memory together
_LOOK_EVERY = 0.02  # seconds


class Answer(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]  # JSON data
    total: int


class EventTable:
    def __init__(self) -> None:
        self.connection = temporary.private_database()
        columns = ", ".join(f"{name} {_type_of(name)}" for name in COLUMNS)
        self.connection.execute(f"CREATE TABLE events ({columns})")
        self.filled: Sequence[str] = COLUMNS  # the others stay NULL
        self._columns: dict[str, Sequence[str]] = {"events": COLUMNS}  # by table

    def fill_only_for(self, query: str, seconds: float) -> None:
        """After its other tables are added, and before the first event. A query that is wrong is refused here.

        SQLite tells which columns a `*` reads, but not those that a join compares by USING or NATURAL.
        """
        words = set(re.findall(r"\w+", query.lower()))

        def note(table: str, column: str) -> None:
            if table == "events":
                words.add(column)

        budget = _Budget(seconds)
        with _confined(self.connection, budget, note), _explained(budget, self._columns):
            is_explained = re.match(r"(?i)\s*explain\b", query)
            self.connection.execute(query if is_explained else f"EXPLAIN {query}").close()
        if "natural" not in words:
            self.filled = [name for name in COLUMNS if name in words or name == "seq"]

    def add_table(self, table: MaskedTable) -> None:
        definitions = [
            f"{_quoted(column.name)} {_type_for(column.kind, [row[place] for row in table.rows])}"
            for place, column in enumerate(table.columns)
        ]
        with temporary.within_the_file():
            self.connection.execute(f"CREATE TABLE {table.name} ({', '.join(definitions)})")
            self.connection.executemany(
                f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(definitions))})", table.rows
            )
        self._columns[table.name] = [column.name for column in table.columns]

    def drop_tables(self) -> None:
        """All but `events`, so that the next query has only its own."""
        for name in self._columns.keys() - {"events"}:
            self.connection.execute(f"DROP TABLE {name}")
            del self._columns[name]

    def add(self, columns: Columns) -> int:
        """Gives the number of events."""
        cells = [pickle.loads(columns[name]) for name in self.filled]
        temporary.insert_rows(self.connection, "events", self.filled, zip(*cells, strict=True))
        return len(cells[0])

    def turn_and_time(self, thread_id: str, seq: Any) -> tuple[int | None, str | None]:
        query = "SELECT turn, time FROM events WHERE thread_id = ? AND seq = ?"
        return self.connection.execute(query, (thread_id, seq)).fetchone() or (None, None)

    def ask(self, query: str, most_rows: int | None, seconds: float) -> Answer:
        """After the last event is added."""
        connection = self.connection
        temporary.sort_in_temporary_folder(connection)
        if "thread_id" in self.filled:
            with temporary.within_the_file():
                connection.execute("CREATE INDEX IF NOT EXISTS [events by place] ON events (thread_id, seq)")
        budget = _Budget(seconds)
        with _confined(connection, budget), _explained(budget, self._columns):
            cursor = connection.execute(query)
            rows = cursor.fetchall() if most_rows is None else cursor.fetchmany(most_rows)
            total = len(rows) + sum(1 for _ in cursor)
        columns = [column[0] for column in cursor.description or ()]
        return Answer(columns, [list(map(_as_json, row)) for row in rows], total)


class _Budget:
    """The time and the room of one query. SQLite itself has no limit for what it sorts."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.is_out_of_space = False
        self._next_look = time.monotonic()
        self._deadline = self._next_look + seconds
        self._most_bytes = _bytes_in_use() + _QUERY_BYTES

    def is_spent(self) -> bool:
        now = time.monotonic()
        if now >= self._next_look:
            self._next_look = now + _LOOK_EVERY
            self.is_out_of_space = _bytes_in_use() > self._most_bytes
        return self.is_out_of_space or now > self._deadline


@contextlib.contextmanager
def _confined(
    connection: sqlite3.Connection, budget: _Budget, on_read: Callable[[str, str], None] | None = None
) -> Iterator[None]:
    allow_only_reading(connection, on_read)
    connection.set_progress_handler(budget.is_spent, 100)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
    try:
        yield
    finally:
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)


def _bytes_in_use() -> int:
    """SQLite's temporary files are those that this process has open and that have no name."""
    total = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            file = os.fstat(int(descriptor))
            total += 0 if file.st_nlink else file.st_size
    return total


def _type_of(column: str) -> str:
    if column in _NUMBERS or column.endswith("_tokens"):
        return "INTEGER"
    return "REAL" if column == "seconds" else "TEXT"


def _type_for(kind: str, cells: Sequence[Any]) -> str:
    """SQLite converts what is compared with a column to its type, so 42 meets the "42" of a run's metadata."""
    if all(isinstance(cell, int | float | None) for cell in cells) or kind in ("float4", "float8"):
        return "REAL" if any(isinstance(cell, float) for cell in cells) else "INTEGER"
    return "TEXT COLLATE NOCASE" if kind in ("uuid", "citext") else "TEXT"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _as_json(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return cell.hex()
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell


@contextlib.contextmanager
def _explained(budget: _Budget, columns: Mapping[str, Sequence[str]]) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, sqlite3.Warning) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if budget.is_out_of_space:
            raise Unreadable(
                f"the query took over {byte_size(_QUERY_BYTES)} to sort, group or hold its rows",
                "select fewer or shorter columns, add a LIMIT, or narrow it with --since",
            ) from None
        if code == sqlite3.SQLITE_INTERRUPT:
            raise Unreadable(
                f"the query took over {budget.seconds:g} s", "narrow it with --since, or raise --timeout"
            ) from None
        if code == sqlite3.SQLITE_AUTH:
            raise WrongCall("--sql only reads", "give one SELECT") from None
        tables = [f"the table `{table}` has: {', '.join(names)}" for table, names in reversed(list(columns.items()))]
        if str(error).startswith("no such table"):
            remedy = f"there is {', '.join(columns)}; --with NAME='SELECT ...' brings in one of the backend's"
            raise WrongCall(f"--sql: {error}", remedy) from None
        raise WrongCall(f"--sql: {error}", "; ".join(tables)) from None
