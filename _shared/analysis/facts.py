"""The facts of each thread as tables of a temporary database, so that a question across threads is SQL."""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..databases.temporary import private_database, sort_in_temporary_folder, storable, within_the_file
from ..events.threads import Thread
from .rules import Rules

_BATCH = 500  # rows
_SQL_VALUES = {kind | extra for kind in (str, int, float, bool) for extra in (kind, None)}
sqlite3.register_converter("PICKLED", pickle.loads)  # only what `Facts.add` wrote in this process


@dataclass(frozen=True)
class Table:
    """`row` is a NamedTuple, whose fields are the columns. One that SQL has no type for is pickled, and read back."""

    name: str
    row: type[Any]
    rows_of: Callable[[Thread, Rules], Iterable[tuple[Any, ...]]]  # a pure function
    index: str | None = None  # the columns by which its rows are looked up
    finish: str | None = None  # SQL that is run once all threads are in
    key: str | None = None  # of rows with the same value in this column, only the first is kept


class Facts:
    """Add every thread before the first query."""

    def __init__(self, tables: Iterable[Table], rules: Rules) -> None:
        self.rules = rules
        self._connection = private_database()
        self._writers = [_Writer(self._connection, table) for table in dict.fromkeys(tables)]
        self._is_ready = False

    def add(self, thread: Thread) -> None:
        for writer in self._writers:
            writer.write(writer.table.rows_of(thread, self.rules))

    def read(self, threads: Iterable[Thread]) -> None:
        for thread in threads:
            self.add(thread)

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        if not self._is_ready:
            self._prepare()
        return self._connection.execute(query, parameters)

    def row(self, query: str, *parameters: Any) -> Any:
        return next(self.rows(query, *parameters), None)

    def value(self, query: str, *parameters: Any) -> Any:
        return self.row(query, *parameters)[0]

    def _prepare(self) -> None:
        """An index is built faster from all rows than with each."""
        for writer in self._writers:
            writer.flush()
        sort_in_temporary_folder(self._connection)
        with within_the_file():
            for table in (writer.table for writer in self._writers if writer.table.index):
                self._connection.execute(f"CREATE INDEX {table.name}_index ON {table.name} ({table.index})")
            for script in filter(None, (writer.table.finish for writer in self._writers)):
                self._connection.executescript(script)
        self._is_ready = True


class _Writer:
    def __init__(self, connection: sqlite3.Connection, table: Table) -> None:
        self.table = table
        self._connection = connection
        self._waiting: list[tuple[Any, ...]] = []
        self._has_pickles = False  # among those that wait
        kinds = table.row.__annotations__
        self._pickled = [place for place, kind in enumerate(kinds.values()) if kind not in _SQL_VALUES]
        columns = (f'"{name}"' if kind in _SQL_VALUES else f'"{name}" PICKLED' for name, kind in kinds.items())
        unique = f", UNIQUE ({table.key}) ON CONFLICT IGNORE" if table.key else ""
        connection.execute(f"CREATE TABLE {table.name} ({', '.join(columns)}{unique})")
        self._insert = f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(kinds))})"

    def write(self, facts: Iterable[tuple[Any, ...]]) -> None:
        """Rows wait until there are many, but for pickles, which may be large."""
        self._waiting += map(self._with_pickles, facts) if self._pickled else facts
        if self._has_pickles or len(self._waiting) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        rows = self._waiting
        self._waiting = []
        self._has_pickles = False
        before = self._connection.total_changes
        with within_the_file():
            try:
                self._connection.executemany(self._insert, rows)
            except UnicodeEncodeError:
                rest = rows[self._connection.total_changes - before :]
                self._connection.executemany(self._insert, (tuple(map(storable, row)) for row in rest))

    def _with_pickles(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        values = list(row)
        for place in self._pickled:
            if values[place] is not None:
                values[place] = pickle.dumps(values[place])
                self._has_pickles = True
        return tuple(values)
