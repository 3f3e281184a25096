"""The facts of each thread as tables of a temporary database, so that a question across threads is SQL."""

import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..activity.answering import ThreadQuestion
from ..activity.sources import Activity
from ..databases.temporary import insert_rows, private_database, sort_in_temporary_folder, within_the_file
from ..events.threads import Thread
from .rules import Rules

_BATCH = 500  # rows
_BATCH_BYTES = 1_000_000
_SQL_VALUES = {kind | extra for kind in (str, int, float, bool) for extra in (kind, None)}
sqlite3.register_converter("PICKLED", pickle.loads)  # only what `ThreadFacts` made

ThreadRows = list[list[tuple[Any, ...]]]  # for each table


@dataclass(frozen=True)
class Table:
    """`row` is a NamedTuple, whose fields are the columns. One that SQL has no type for is pickled, and read back."""

    name: str
    row: type[Any]
    rows_of: Callable[[Thread, Rules], Iterable[tuple[Any, ...]]]  # a pure function
    index: str | None = None  # the columns by which its rows are looked up
    finish: str | None = None  # SQL that is run once all threads are in
    key: str | None = None  # of rows with the same value in this column, only the first is kept


class ThreadFacts:
    """The rows of a thread, table by table, as SQLite takes them. It goes to workers as a pickle."""

    def __init__(self, tables: Sequence[Table], rules: Rules) -> None:
        self._rules = rules
        self._tables = [(table.rows_of, _pickled_places(table)) for table in tables]

    def __call__(self, _whole: Thread, part: Thread) -> ThreadRows:
        return self.of(part) if part.events else []

    def of(self, thread: Thread) -> ThreadRows:
        return [
            [_with_pickles(row, pickled) if pickled else tuple(row) for row in rows_of(thread, self._rules)]
            for rows_of, pickled in self._tables
        ]


class Facts:
    """Add every thread before the first query."""

    def __init__(self, tables: Iterable[Table], rules: Rules) -> None:
        tables = list(dict.fromkeys(tables))
        self.rules = rules
        self.of_thread = ThreadFacts(tables, rules)
        self._connection = private_database()
        self._writers = [_Writer(self._connection, table) for table in tables]
        self._is_ready = False

    def add(self, thread: Thread) -> None:
        self.insert(self.of_thread.of(thread))

    def insert(self, rows: ThreadRows) -> None:
        for writer, of_table in zip(self._writers, rows, strict=False):
            if of_table:
                writer.write(of_table)

    def read(self, activity: Activity) -> None:
        for rows in activity.ask(ThreadQuestion(self.of_thread)):
            self.insert(rows)

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        if not self._is_ready:
            self._prepare()
        return self._connection.execute(query, parameters)

    def row(self, query: str, *parameters: Any) -> Any:
        return next(self.rows(query, *parameters), None)

    def value(self, query: str, *parameters: Any) -> Any:
        return self.row(query, *parameters)[0]

    def need_index(self, name: str, on: str) -> None:
        """One that only a rare question needs is built when that is asked."""
        with within_the_file():
            self.rows(f"CREATE INDEX IF NOT EXISTS {name} ON {on}")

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
        self._pickled = _pickled_places(table)
        self._pickled_bytes = 0  # in those that wait
        kinds = table.row.__annotations__
        columns = (f'"{name}"' if kind in _SQL_VALUES else f'"{name}" PICKLED' for name, kind in kinds.items())
        unique = f", UNIQUE ({table.key}) ON CONFLICT IGNORE" if table.key else ""
        connection.execute(f"CREATE TABLE {table.name} ({', '.join(columns)}{unique})")

    def write(self, rows: Sequence[tuple[Any, ...]]) -> None:
        self._waiting += rows
        for place in self._pickled:
            self._pickled_bytes += sum(len(row[place] or b"") for row in rows)
        if len(self._waiting) >= _BATCH or self._pickled_bytes > _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        insert_rows(self._connection, self.table.name, self.table.row._fields, self._waiting)
        self._waiting = []
        self._pickled_bytes = 0


def _pickled_places(table: Table) -> list[int]:
    return [place for place, kind in enumerate(table.row.__annotations__.values()) if kind not in _SQL_VALUES]


def _with_pickles(row: tuple[Any, ...], places: Sequence[int]) -> tuple[Any, ...]:
    values = list(row)
    for place in places:
        if values[place] is not None:
            values[place] = pickle.dumps(values[place])
    return tuple(values)
