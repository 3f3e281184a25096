"""The tables of a Postgres or SQLite database, asked in the SQL that both take."""

import hashlib
import itertools
import marshal
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from ..databases.batches import ROW_BYTES, by_bytes, pages_of, size_in_postgres
from ..databases.postgres import Postgres, identifier
from ..databases.sqlite import Sqlite
from ..times import aware, stored_time
from .session import Listing

_CATALOGUE = """
SELECT nspname::text, relname::text, attname::text, format_type(atttypid, NULL), row_security_active(c.oid),
       relkind = 'r' AND NOT relhassubclass AND relam IN (SELECT oid FROM pg_am WHERE amname = 'heap')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
WHERE relkind IN ('r', 'p', 'v') AND NOT relispartition AND nspname !~ '^pg_' AND attnum > 0 AND NOT attisdropped
AND nspname NOT IN ('information_schema', 'agent_debug') AND has_table_privilege(c.oid, 'SELECT')
AND has_schema_privilege(n.oid, 'USAGE') ORDER BY 1, 2, attnum"""
_PLAIN_IN_SQLITE = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE '%WITHOUT%ROWID%'"
_MAY_ASK_FOR_CLUSTER = "SELECT has_function_privilege(to_regproc('pg_catalog.pg_control_system'), 'EXECUTE')"
_PAGE = 500  # threads
# Postgres refuses a whole query for one id that its column's type cannot hold.
_FORMS_OF_IDS = {
    "uuid": re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    **dict.fromkeys(("smallint", "integer", "bigint"), re.compile(r"0|-?[1-9][0-9]{0,18}")),
}


@dataclass(frozen=True)
class Table:
    database: Postgres | Sqlite
    schema: str
    name: str
    columns: Mapping[str, str]  # each one's type
    is_filtered: bool = False  # by row-level security
    is_plain: bool = False  # its rows have a rowid in SQLite, or a ctid and an xmin in Postgres

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    def has(self, *columns: str) -> bool:
        return all(column in self.columns for column in columns)

    def first(self, names: str) -> str | None:
        """The first of these columns that it has, in any letter case and with or without underscores."""
        own = {column.lower().replace("_", ""): column for column in self.columns}
        return next((own[name] for name in names.replace("_", "").split() if name in own), None)

    def rows(self, columns: Sequence[str | None], rest: str = "", parameters: Sequence[Any] = ()) -> list[Any]:
        """Each as text, but for bytes. A column that is None gives None."""
        selected = ", ".join(map(self._as_text, columns))
        return self.database.query(f"SELECT {selected} FROM {self._sql} t {rest}", parameters)

    def of_threads(
        self,
        key: str,
        thread_ids: Sequence[str],
        columns: Sequence[str | None],
        order: Sequence[str | None] = (),
        *,
        keeps_blobs: bool = False,
    ) -> Iterator[tuple[str, list[Any]]]:
        """Each thread with its rows, in a query for a page of threads."""
        form = self._as_stored if keeps_blobs else self._as_text
        selected = ", ".join([self._as_text(key), *map(form, columns)])
        ordered = [f"t.{self._quoted(column)}" for column in order if column]
        # Rows that tie must come in one order, whichever other threads are sorted with them.
        if self.is_plain:
            ordered.append("t.ctid" if isinstance(self.database, Postgres) else "t.rowid")
        elif ordered:
            ordered += [self._as_text(column) for column in columns if column]
        rest = f"ORDER BY {', '.join(ordered)}" if ordered else ""
        for page in self._batches(key, thread_ids, columns):
            found: dict[str, list[Any]] = defaultdict(list)
            sql = f"SELECT {selected} FROM {self._sql} t {self._where(key, page)} {rest}"
            for row in self.database.query(sql, self._fitting(key, page)):
                found[row[0]].append(row[1:])
            yield from ((thread_id, found[thread_id]) for thread_id in page)

    def versions(self, key: str, thread_ids: Sequence[str]) -> dict[str, str]:
        """For each thread that has rows, a token that changes when any of them does."""
        return {thread_id: token for (thread_id,), token in self.versions_by([key], thread_ids).items()}

    def versions_by(self, keys: Sequence[str], thread_ids: Sequence[str]) -> dict[tuple[str, ...], str]:
        """As `versions`, where several columns name a thread. `thread_ids` are values of the first."""
        if self.is_plain and isinstance(self.database, Postgres) and self._cluster:
            return dict(self._versions_by_xmin(keys, thread_ids))
        versions: dict[tuple[str, ...], str] = {}
        for thread_id, rows in self.of_threads(keys[0], thread_ids, [*keys[1:], *self.columns], keeps_blobs=True):
            groups = defaultdict(list)
            for row in rows:
                groups[thread_id, *row[: len(keys) - 1]].append(row)
            versions |= {names: digest_of_rows([tuple(self.columns), *own]) for names, own in groups.items()}
        return versions

    def holding(self, text: str, key: str, thread_ids: Sequence[str], column: str) -> Iterator[tuple[str, Any]]:
        """Those values of a column in which a plain word occurs, each with its thread."""
        find = "strpos" if isinstance(self.database, Postgres) else "instr"
        for page in pages_of(thread_ids, _PAGE):
            rest = f"{self._where(key, page)} AND {find}(CAST(t.{self._quoted(column)} AS TEXT), '{text}') > 0"
            yield from self.rows([key, column], rest, self._fitting(key, page))

    def listing(self, key: str, time: str | None, order: str | None = None) -> Listing:
        """Its threads, by the latest time in their rows, or else by the highest `order`."""
        latest = f"max({self._quoted(column)})" if (column := time or order) else "count(*)"
        sql = f"SELECT {self._as_text(key)}, {latest} FROM {self._sql} t GROUP BY t.{self._quoted(key)} ORDER BY 2 DESC"
        return [
            (name, moment_of(last) if time else None) for name, last in self.database.query(sql) if name is not None
        ]

    def _versions_by_xmin(
        self, keys: Sequence[str], thread_ids: Sequence[str]
    ) -> Iterator[tuple[tuple[str, ...], str]]:
        """A row that is added or changed gets its transaction's number, so no value has to be read."""
        names = ", ".join(map(self._as_text, keys))
        writers = "sha256(string_agg(xidsend(t.xmin), '' ORDER BY t.ctid))"
        for page in pages_of(thread_ids, _PAGE):
            sql = f"SELECT {names}, {writers} FROM {self._sql} t {self._where(keys[0], page)} GROUP BY {names}"
            for *thread, written in self.database.query(sql, self._fitting(keys[0], page)):
                yield tuple(thread), digest_of_rows([tuple(self.columns), (self._cluster, written)])

    @cached_property
    def _cluster(self) -> int | None:
        """One that is made anew at the same address gives out the same transaction numbers again."""
        if not self.database.query(_MAY_ASK_FOR_CLUSTER)[0][0]:
            return None
        return int(self.database.query("SELECT system_identifier FROM pg_control_system()")[0][0])

    def _batches(self, key: str, thread_ids: Sequence[str], columns: Sequence[str | None]) -> Iterator[list[str]]:
        for page in pages_of(thread_ids, _PAGE):
            size = " + ".join([str(ROW_BYTES), *(self._size(column) for column in columns if column)])
            sql = f"SELECT {self._as_text(key)}, sum({size}) FROM {self._sql} t {self._where(key, page)} GROUP BY 1"
            sizes = dict(self.database.query(sql, self._fitting(key, page)))
            yield from by_bytes((thread_id, sizes.get(thread_id)) for thread_id in page)

    def _fitting(self, key: str, thread_ids: Sequence[str]) -> list[str | None]:
        form = _FORMS_OF_IDS.get(self.columns[key]) if isinstance(self.database, Postgres) else None
        return [thread_id if form is None or form.fullmatch(thread_id) else None for thread_id in thread_ids]

    def _where(self, key: str, thread_ids: Sequence[str]) -> str:
        mark = "%s" if isinstance(self.database, Postgres) else "?"
        return f"WHERE t.{self._quoted(key)} IN ({', '.join([mark] * len(thread_ids))})"

    def _size(self, column: str) -> str:
        name = f"t.{self._quoted(column)}"
        if isinstance(self.database, Postgres):
            return size_in_postgres(name, self.columns[column])
        return f"coalesce(length({name}), 0)"

    @property
    def _sql(self) -> str:
        return ".".join(map(self._quoted, filter(None, (self.schema, self.name))))

    def _quoted(self, name: str) -> str:
        return identifier(name) if isinstance(self.database, Postgres) else '"' + name.replace('"', '""') + '"'

    def _as_stored(self, column: str | None) -> str:
        """Any column of SQLite may hold bytes, and as text, those that are not UTF-8 would all look alike."""
        if column is None or isinstance(self.database, Postgres):
            return self._as_text(column)
        name = f"t.{self._quoted(column)}"
        return f"CASE typeof({name}) WHEN 'blob' THEN {name} ELSE CAST({name} AS TEXT) END"

    def _as_text(self, column: str | None) -> str:
        if column is None:
            return "NULL"
        kind = self.columns[column].lower()
        name = f"t.{self._quoted(column)}"
        if kind.startswith("timestamp") and isinstance(self.database, Postgres):
            return f"to_json({name}) #>> '{{}}'"  # whatever the DateStyle
        return name if kind in ("bytea", "real", "double precision") else f"CAST({name} AS TEXT)"


class TableStore:
    """The part of a `SessionStore` that follows from its table."""

    stays_current = True  # reading a session again gives what was added to it

    def __init__(self, table: Table) -> None:
        self.table = table
        self.label = str(table)
        self.names = [table.schema, table.name]
        self.is_filtered = table.is_filtered

    def release(self) -> None:
        if isinstance(self.table.database, Postgres):
            self.table.database.release()


def tables_of(database: Postgres | Sqlite) -> list[Table]:
    """Those that this role may read."""
    if isinstance(database, Sqlite):
        sql = "SELECT name, type FROM pragma_table_info(?)"
        plain = {name for (name,) in database.query(_PLAIN_IN_SQLITE)}
        return [
            Table(database, "", name, dict(database.query(sql, [name])), is_plain=name in plain)
            for name in database.tables()
        ]
    groups = itertools.groupby(database.query(_CATALOGUE), key=lambda row: (row[0], row[1], row[4], row[5]))
    return [
        Table(database, schema, name, {row[2]: row[3] for row in rows}, is_filtered, is_plain)
        for (schema, name, is_filtered, is_plain), rows in groups
    ]


def digest_of_rows(rows: Iterable[tuple[Any, ...]]) -> str:
    """Of texts, bytes and numbers. Up to its version 2, marshal writes equal values as equal bytes."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(marshal.dumps(row, 2))
    return digest.hexdigest()[:32]


def beside(table: Table, tables: Sequence[Table], *columns: str) -> Table | None:
    """Another table of the same schema, by its columns."""
    return next((other for other in tables if other.schema == table.schema and other.has(*columns)), None)


def moment_of(stored: Any) -> datetime | None:
    moment = stored_time(stored)
    return aware(moment) if moment else None


def newest_first(listing: Listing) -> Listing:
    return sorted(listing, key=lambda pair: pair[1] or datetime.min.replace(tzinfo=UTC), reverse=True)
