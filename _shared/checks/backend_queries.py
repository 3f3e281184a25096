"""`--with NAME=SELECT`: a query on the backend's database, whose rows become a table beside `events`."""

import contextlib
import json
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

from .. import times
from ..databases.discovery import connect, find_database
from ..databases.postgres import Postgres
from ..databases.sqlite import Sqlite
from ..databases.tables import table_names
from ..display.secret_names import is_secret_name
from ..display.text import byte_size, listed
from ..errors import Unreadable, WrongCall, did_you_mean
from ..settings import Backend

MOST_ROWS = 200_000
MOST_BYTES = 64_000_000
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_SECONDS_A_WRITER_WAITS = 2.0  # Python's sqlite3 gives up after 5
_NARROW_IT = "select fewer rows or columns, or count and group them in that query"
_TAKEN_NAME = re.compile(r"events|json_each|json_tree|sqlite_\w*", re.IGNORECASE)
_SELECT = re.compile(r"(?:[\s(]|--[^\n]*|/\*.*?\*/)*+(SELECT|WITH|VALUES|TABLE)\b", re.IGNORECASE | re.DOTALL)
_LAST_SEMICOLON = re.compile(r";[\s;]*(--[^\n']*\s*)*\Z")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[+-]\d\d(:?\d\d){0,2})?")

_CALLED = re.compile(r'(?:"([^"]+)"|([\w$]+))\s*(?=\(|/\*|--)')
_VOLATILE = "SELECT DISTINCT proname::text FROM pg_proc WHERE provolatile = 'v' AND proname = ANY(%s::text[])"
_HARMLESS = re.compile(r"random|clock_timestamp|timeofday|gen_random_uuid|system|bernoulli|pg_\w+_size")
_TYPE_NAMES = """
SELECT typname::text FROM unnest(%s::bigint[]) WITH ORDINALITY asked(id, place)
JOIN pg_type ON oid = id::oid ORDER BY place"""
_CONVERSIONS = {
    "timestamp": "{}::timestamptz",
    "interval": "extract(epoch FROM {})",
    "money": "{}::numeric",
    "bpchar": "{}::text",
    "bytea": "encode({}, 'hex')",
}
# The server counts the bytes, so that what is past the limit is never sent.
_BOUNDED = """
SELECT CASE WHEN sum(octet_length(cells)) OVER (ROWS UNBOUNDED PRECEDING) <= {most_bytes} THEN cells END
FROM (SELECT array_to_json(ARRAY[{cells}])::text AS cells FROM {query} asked({columns}) LIMIT {most_rows}) found"""


class Query(NamedTuple):
    name: str
    sql: str

    @property
    def flag(self) -> str:
        return f"--with {self.name}"


class Column(NamedTuple):
    name: str
    kind: str  # Postgres's name for its type; in SQLite only times have one
    secret_name: str | None  # that of a secret which the query gave this name instead


class Fetched(NamedTuple):
    """Not masked yet. Its times are spelled as those of events."""

    name: str
    columns: list[Column]
    rows: list[list[Any]]
    source: str
    notes: list[str]


class OwnCheck(NamedTuple):
    sql: str
    backend_queries: list[Query]


def own_check(backend: Backend, name: str) -> OwnCheck:
    """From the setting `checks`: a query, or a table of `sql` and `with`."""
    checks = backend.get("checks") or {}
    if name not in checks:
        cause = f"the setting `checks` has no {name!r}{did_you_mean(name, checks)}"
        raise WrongCall(cause, f"it has: {listed(list(checks))}")
    match checks[name]:
        case str(sql) | {"sql": str(sql)} if not _SELECT.match(sql):
            raise WrongCall("a check only reads, and this is no SELECT", "give one SELECT")
        case str(sql):
            return OwnCheck(sql, [])
        case {"sql": str(sql), **others} if not others:
            return OwnCheck(sql, [])
        case {"sql": str(sql), "with": dict(tables), **others} if not others:
            return OwnCheck(sql, parse_queries([f"{table}={query}" for table, query in tables.items()]))
    raise WrongCall(
        'a check is "SELECT …", or has only sql = "SELECT …" and with.NAME = "SELECT …"', "correct that setting"
    )


def parse_queries(given: Sequence[str]) -> list[Query]:
    queries: dict[str, Query] = {}
    for word in given:
        parts = re.fullmatch(r"\s*([A-Za-z_]\w*)\s*=(.*)", word, re.DOTALL | re.ASCII)
        if not parts:
            remedy = "write it like orders='SELECT id, status FROM orders', with a name of letters, digits and _"
            raise WrongCall(f"--with: {word[:60]!r} does not begin with a table's name and =", remedy)
        query = Query(parts[1], _LAST_SEMICOLON.sub("", parts[2]))
        if _TAKEN_NAME.fullmatch(query.name) or query.name.lower() in queries:
            raise WrongCall(f"{query.flag}: there is a table of that name already", "choose another name")
        if _is_keyword(query.name):
            raise WrongCall(f"{query.flag}: that is a keyword of SQL", "choose another name")
        if not _SELECT.match(query.sql):
            raise WrongCall(f"{query.flag} only reads", "give one SELECT")
        queries[query.name.lower()] = query
    return list(queries.values())


def _is_keyword(name: str) -> bool:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute(f"WITH {name} AS (SELECT 1) SELECT * FROM {name}")
        except sqlite3.OperationalError:
            return True
    return False


def fetch(backend: Backend, query: Query, zone: str | None) -> Fetched:
    """`zone` is that of the times that have none; by default the database's."""
    assumed_zone = times.zone(zone) if zone else UTC
    address = find_database(backend)
    if address is None:
        raise WrongCall(
            f"{query.flag}: no database was found for {backend.root}",
            "give --db a postgresql:// URL or a SQLite file, or --backend the folder of your application",
        )
    notes: list[str] = []
    with contextlib.ExitStack() as exits:
        database = connect(backend, address, exits)
        if isinstance(database, Postgres):
            if zone:
                database.use_time_zone(zone)
            columns, rows = _from_postgres(database, query)
            usual_zone = database.query("SELECT current_setting('TimeZone')")[0][0]
            if _is_filtered(database, query):
                notes.append(f"{query.flag}: row-level security may hide rows from this role")
        else:
            columns, rows = _from_sqlite(database, query, backend.timeout)
            usual_zone = "UTC"
    _respell_times(columns, rows, assumed_zone)
    without_zone = [column.name for column in columns if column.kind == "timestamp"]
    if without_zone and not zone:
        notes.append(f"{query.flag}: {listed(without_zone)} has no time zone: taken for {usual_zone}; see --timezone")
    return Fetched(query.name, columns, rows, address.shown, notes)


def _columns(query: Query, names: Sequence[str], kinds: Sequence[str]) -> list[Column]:
    if not names:
        raise WrongCall(f"{query.flag} has no column", "name those that you need")
    lowered = [name.lower() for name in names]
    if twice := [name for name in names if lowered.count(name.lower()) > 1]:
        raise WrongCall(f"{query.flag} has two columns named {twice[0]!r}", "give each a name of its own, with AS")
    return [Column(name, kind, _renamed_secret(query, name)) for name, kind in zip(names, kinds, strict=True)]


def _renamed_secret(query: Query, name: str) -> str | None:
    renaming = rf"""(\w+)["']?(?:::\w+)?\s+(?:AS\s+)?"?{re.escape(name)}(?![\w.])"""
    return next(filter(is_secret_name, re.findall(renaming, query.sql, re.IGNORECASE)), None)


def _too_large(query: Query, limit: str) -> Unreadable:
    return Unreadable(f"{query.flag} gives more than {limit}, and a part of it would give wrong joins", _NARROW_IT)


def _respell_times(columns: Sequence[Column], rows: Sequence[list[Any]], zone: tzinfo) -> None:
    for place, column in enumerate(columns):
        if not column.kind.startswith("timestamp"):
            continue
        for row in rows:
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # null, infinity, or a year past 9999
                moment = datetime.fromisoformat(row[place])
                moment = moment.replace(tzinfo=moment.tzinfo or zone)
                row[place] = moment.astimezone(UTC).isoformat(timespec="microseconds")


def _from_postgres(database: Postgres, query: Query) -> tuple[list[Column], list[list[Any]]]:
    _refuse_side_effects(database, query)
    described = _run(database, query, f"SELECT * FROM {_enclosed(query)} asked LIMIT 0").description or ()
    kinds = [kind for (kind,) in database.query(_TYPE_NAMES, [[column.type_code for column in described]])]
    columns = _columns(query, [column.name for column in described], kinds)
    aliases = [f"c{place}" for place in range(len(columns))]
    values = [_CONVERSIONS.get(kind, "{}").format(alias) for alias, kind in zip(aliases, kinds, strict=True)]
    sql = _BOUNDED.format(
        cells=", ".join(f"to_json({value})" for value in values),
        query=_enclosed(query),
        columns=", ".join(aliases),
        most_bytes=MOST_BYTES,
        most_rows=MOST_ROWS + 1,
    )
    found = _run(database, query, sql).fetchall()
    database.release()
    if len(found) > MOST_ROWS:
        raise _too_large(query, f"{MOST_ROWS:,} rows")
    if (None,) in found:
        raise _too_large(query, byte_size(MOST_BYTES))
    rows = [json.loads(cells) for (cells,) in found]
    for place in (place for place, kind in enumerate(kinds) if kind == "bytea"):
        for row in rows:
            row[place] = None if row[place] is None else bytes.fromhex(row[place])
    return columns, rows


def _enclosed(query: Query) -> str:
    """As a subquery it cannot be a command, or have a WITH that writes. It may end in a comment."""
    return f"({query.sql}\n)"


def _refuse_side_effects(database: Postgres, query: Query) -> None:
    """A read-only transaction may still take an advisory lock, end a session, or write through dblink.

    Postgres calls every such function volatile. The plan names those inside views, but not all of the query's own.
    """
    plan = _run(database, query, f"EXPLAIN (VERBOSE) SELECT * FROM {_enclosed(query)} asked").fetchall()
    calls = _CALLED.findall("\n".join([query.sql, *(line for (line,) in plan)]))
    names = [quoted or bare.lower() for quoted, bare in calls]
    volatile = [name for (name,) in database.query(_VOLATILE, [names]) if not _HARMLESS.fullmatch(name)]
    if volatile:
        raise WrongCall(
            f"{query.flag} calls {listed(sorted(volatile))}: a volatile function may write, lock or wait",
            "leave it out; if it is your own and only reads, declare it STABLE",
        )


def _is_filtered(database: Postgres, query: Query) -> bool:
    """With row security off, Postgres refuses to plan a query to which a policy applies."""
    with database.explained("cannot read"):
        database.begin()
        database.connection.execute("SET LOCAL row_security = off")
        try:
            database.connection.execute(f"EXPLAIN SELECT * FROM {_enclosed(query)} asked", binary=True)
        except database.psycopg.errors.InsufficientPrivilege:
            return True
    return False


def _run(database: Postgres, query: Query, sql: str) -> Any:
    """Gives its cursor. To ask for binary rows is to use the protocol that takes only one statement."""
    errors = database.psycopg.errors
    with database.explained(f"{query.flag} cannot read"):
        database.begin()
        try:
            return database.connection.execute(sql, binary=True)
        except errors.InsufficientPrivilege:
            raise
        except errors.ReadOnlySqlTransaction as error:
            cause, remedy = error.diag.message_primary, "give one SELECT that only reads"
        except errors.UndefinedTable as error:
            database.release()
            cause, remedy = error.diag.message_primary, f"the database has: {listed(table_names(database, ''))}"
        except (errors.ProgrammingError, errors.DataError, errors.NotSupportedError) as error:
            cause = error.diag.message_primary
            remedy = error.diag.message_hint or "give one SELECT that only reads, in Postgres's dialect"
    raise WrongCall(f"{query.flag}: {cause}", remedy)


def _from_sqlite(database: Sqlite, query: Query, timeout: float) -> tuple[list[Column], list[list[Any]]]:
    is_hurried = database.makes_writers_wait and timeout > _SECONDS_A_WRITER_WAITS
    seconds = _SECONDS_A_WRITER_WAITS if is_hurried else timeout

    def read(connection: sqlite3.Connection) -> tuple[list[str], list[list[Any]]]:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE sql LIKE '% TABLE %'")]
        deadline = time.monotonic() + seconds
        allow_only_reading(connection)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 100)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_BYTES)
        try:
            cursor = connection.execute(query.sql)
            return [column[0] for column in cursor.description or ()], list(_within_limits(query, cursor))
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if code == sqlite3.SQLITE_INTERRUPT and is_hurried:
                cause = f"{query.flag} took over {seconds:g} s, and this file's writers must wait for it"
                raise Unreadable(cause, "narrow it, or give --db a copy made by sqlite3's .backup") from None
            if code == sqlite3.SQLITE_INTERRUPT:
                raise Unreadable(f"{query.flag} took over {seconds:g} s", "narrow it, or raise --timeout") from None
            if code == sqlite3.SQLITE_TOOBIG:
                raise _too_large(query, byte_size(MOST_BYTES)) from None
            if code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_AUTH):
                remedy = f"give one SELECT that only reads, in SQLite's dialect; the database has: {listed(tables)}"
                raise WrongCall(f"{query.flag}: {error}", remedy) from None
            raise

    names, rows = database.read(read)
    kinds = [_kind_in_sqlite([row[place] for row in rows]) for place in range(len(names))]
    return _columns(query, names, kinds), rows


def allow_only_reading(connection: sqlite3.Connection, on_read: Callable[[str, str], None] | None = None) -> None:
    """`on_read` is told each table and column that a query is about to read."""

    def authorise(action: int, table: str | None, column: str | None, *_: object) -> int:
        if on_read and action == sqlite3.SQLITE_READ:
            on_read(table or "", column or "")
        return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY

    for function in ("json_each", "json_tree"):  # setting one up is a write, to SQLite
        connection.execute(f"SELECT 1 FROM {function}('[]')")
    connection.set_authorizer(authorise)


def _within_limits(query: Query, cursor: sqlite3.Cursor) -> Iterator[list[Any]]:
    size = 0
    for count, row in enumerate(cursor, 1):
        size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
        if count > MOST_ROWS:
            raise _too_large(query, f"{MOST_ROWS:,} rows")
        if size > MOST_BYTES:
            raise _too_large(query, byte_size(MOST_BYTES))
        yield list(row)


def _kind_in_sqlite(cells: Sequence[Any]) -> str:
    """It has no type for times, so they are told by their form."""
    moments = [_TIME.fullmatch(str(cell)) for cell in cells if cell not in (None, "")]
    if not moments or not all(moments):
        return ""
    return "timestamptz" if all(moment and moment["zone"] for moment in moments) else "timestamp"
