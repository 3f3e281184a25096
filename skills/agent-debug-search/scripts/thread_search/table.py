"""The selected events as a table of a private SQLite database: masked before they enter, and numbered by thread."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from _shared.display import Display
from _shared.display.text import byte_size
from _shared.errors import Unreadable, WrongCall
from _shared.events.records import Event
from _shared.events.serial import as_data, flat

from . import space

COLUMNS = list(flat(as_data(Event("", "", 0, 0, None, "", ""))))
_NUMBERS = {"turn", "seq", "exit_code", "reply_seq", "calls_asked", "result_is_json"}
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_LONGEST_VALUE = 200_000_000


class Answer(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]
    total: int


class EventTable:
    def __init__(self, display: Display) -> None:
        self.display = display
        self.connection = space.private_database()
        columns = ", ".join(f"{name} {_type_of(name)}" for name in COLUMNS)
        self.connection.execute(f"CREATE TABLE unordered ({columns}, is_selected)")
        self.connection.execute(f"CREATE TABLE events ({columns})")

    def fill(self, events: Iterable[Event], is_selected: Callable[[Event], bool]) -> None:
        """Events outside the selection only keep their place, so that the others have the transcript's numbers."""
        places = ", ".join("?" * (len(COLUMNS) + 1))
        with _within_the_file():
            self.connection.executemany(f"INSERT INTO unordered VALUES ({places})", self._rows(events, is_selected))

    def finish(self, thread_ids: Collection[str], by_time: bool) -> int:
        """Keeps these threads, and gives the number of their events."""
        space.sort_in_temporary_folder(self.connection)
        execute = self.connection.execute
        order = "time, seq" if by_time else "seq"
        execute("CREATE TABLE numbers (id INTEGER PRIMARY KEY, thread_id, old, new)")
        execute(
            f"""INSERT INTO numbers SELECT rowid, thread_id, seq,
                row_number() OVER (PARTITION BY thread_id ORDER BY {order})
            FROM unordered WHERE thread_id IN (SELECT value FROM json_each(?))""",
            [json.dumps([_storable(thread_id) for thread_id in thread_ids])],
        )
        execute("CREATE INDEX by_old ON numbers (thread_id, old)")
        reply = "(SELECT new FROM numbers r WHERE r.thread_id = u.thread_id AND r.old = u.reply_seq)"
        values = ", ".join({"seq": "n.new", "reply_seq": reply}.get(name, f"u.{name}") for name in COLUMNS)
        execute("CREATE INDEX by_new ON numbers (thread_id, new)")  # so that the events themselves are not sorted
        with _within_the_file():
            count = execute(
                f"""INSERT INTO events SELECT {values} FROM numbers n CROSS JOIN unordered u ON n.id = u.rowid
                WHERE is_selected ORDER BY n.thread_id, n.new"""
            ).rowcount
        self.connection.executescript(
            "DROP TABLE unordered; DROP TABLE numbers; CREATE INDEX place ON events (thread_id, seq)"
        )
        return count

    def all_rows(self) -> Iterator[dict[str, Any]]:
        for row in self.connection.execute("SELECT * FROM events"):
            fields = dict(zip(COLUMNS, row, strict=True))
            yield fields | {"result_is_json": bool(fields["result_is_json"])}

    def ask(self, query: str, limit: int | None, seconds: float) -> Answer:
        budget, connection = space.Budget(seconds), self.connection
        for function in ("json_each", "json_tree"):  # setting one up is a write, to SQLite
            connection.execute(f"SELECT 1 FROM {function}('[]')")
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY)
        connection.set_progress_handler(budget.is_spent, 100)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        with _explained(budget):
            cursor = connection.execute(query)
            rows = cursor.fetchall() if limit is None else cursor.fetchmany(limit)
            total = len(rows) + sum(1 for _ in cursor)
        return Answer([column[0] for column in cursor.description or ()], [list(row) for row in rows], total)

    def _rows(self, events: Iterable[Event], is_selected: Callable[[Event], bool]) -> Iterator[list[Any]]:
        shared, masked = None, None  # the events of a run have one metadata object
        for event in events:
            data, is_kept = as_data(event), is_selected(event)
            if not is_kept:
                data |= dict.fromkeys(("text", "arguments", "result"))
            if event.metadata is not shared:
                shared, masked = event.metadata, self.display.data(event.metadata)
            content = {
                key: self.display.data(data[key]) for key in ("text", "arguments", "result", "name", "path", "agent")
            }
            yield [*map(_storable, flat(data | content | {"metadata": masked}).values()), is_kept]


@contextlib.contextmanager
def _within_the_file() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise Unreadable(
            f"the events do not fit in a temporary file, which may take {byte_size(space.TABLE_BYTES)}: {error}",
            "narrow them with --since, or set TMPDIR to a disk with more room",
        ) from None


def _type_of(column: str) -> str:
    return "INTEGER" if column in _NUMBERS or column.endswith("_tokens") else "REAL" if column == "seconds" else "TEXT"


def _storable(value: Any) -> Any:
    """SQLite takes no lone surrogate."""
    return value.encode(errors="replace").decode() if isinstance(value, str) and not value.isascii() else value


@contextlib.contextmanager
def _explained(budget: space.Budget) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, sqlite3.Warning) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if budget.is_out_of_space:
            raise Unreadable(
                f"the query took over {byte_size(space.QUERY_BYTES)} to sort, group or hold its rows",
                "select fewer or shorter columns, add a LIMIT, or narrow it with --since",
            ) from None
        if code == sqlite3.SQLITE_INTERRUPT:
            raise Unreadable(
                f"the query took over {budget.seconds:g} s", "narrow it with --since, or raise --timeout"
            ) from None
        if code == sqlite3.SQLITE_AUTH:
            raise WrongCall("--sql only reads", "give one SELECT") from None
        raise WrongCall(f"--sql: {error}", f"the table `events` has: {', '.join(COLUMNS)}") from None
