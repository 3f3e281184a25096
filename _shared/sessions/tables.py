"""The tables of a Postgres or SQLite database, asked in the SQL that both take."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..databases.batches import ROW_BYTES, by_bytes, size_in_postgres
from ..databases.postgres import Postgres, identifier
from ..databases.sqlite import Sqlite
from ..times import aware, stored_time
from .session import Listing

_CATALOGUE = """
SELECT nspname::text, relname::text, attname::text, format_type(atttypid, NULL), row_security_active(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
WHERE relkind IN ('r', 'p', 'v') AND NOT relispartition AND nspname !~ '^pg_' AND attnum > 0 AND NOT attisdropped
AND nspname NOT IN ('information_schema', 'agent_debug') AND has_table_privilege(c.oid, 'SELECT')
AND has_schema_privilege(n.oid, 'USAGE') ORDER BY 1, 2, attnum"""
_PAGE = 500  # threads


@dataclass(frozen=True)
class Table:
    database: Postgres | Sqlite
    schema: str
    name: str
    columns: Mapping[str, str]  # each one's type
    is_filtered: bool = False  # by row-level security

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
        self, key: str, thread_ids: Sequence[str], columns: Sequence[str | None], order: Sequence[str | None] = ()
    ) -> Iterator[tuple[str, list[Any]]]:
        """Each thread with its rows, in a query for a page of threads."""
        ordered = [f"t.{self._quoted(column)}" for column in order if column]
        ordered += ["t.rowid"] if not ordered and isinstance(self.database, Sqlite) else []
        for page in self._batches(key, thread_ids, columns):
            found: dict[str, list[Any]] = {thread_id: [] for thread_id in page}
            for row in self.rows([key, *columns], f"{self._where(key, page)} ORDER BY {', '.join(ordered) or 1}", page):
                found[row[0]].append(row[1:])
            yield from found.items()

    def listing(self, key: str, time: str | None, order: str | None = None) -> Listing:
        """Its threads, by the latest time in their rows, or else by the highest `order`."""
        latest = f"max({self._quoted(column)})" if (column := time or order) else "count(*)"
        sql = f"SELECT {self._as_text(key)}, {latest} FROM {self._sql} t GROUP BY t.{self._quoted(key)} ORDER BY 2 DESC"
        return [
            (name, moment_of(last) if time else None) for name, last in self.database.query(sql) if name is not None
        ]

    def _batches(self, key: str, thread_ids: Sequence[str], columns: Sequence[str | None]) -> Iterator[list[str]]:
        for start in range(0, len(thread_ids), _PAGE):
            page = thread_ids[start : start + _PAGE]
            size = " + ".join([str(ROW_BYTES), *(self._size(column) for column in columns if column)])
            sql = f"SELECT {self._as_text(key)}, sum({size}) FROM {self._sql} t {self._where(key, page)} GROUP BY 1"
            sizes = dict(self.database.query(sql, page))
            yield from by_bytes((thread_id, sizes.get(thread_id)) for thread_id in page)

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
        return [Table(database, "", name, dict(database.query(sql, [name]))) for name in database.tables()]
    groups = itertools.groupby(database.query(_CATALOGUE), key=lambda row: (row[0], row[1], row[4]))
    return [
        Table(database, schema, name, {row[2]: row[3] for row in rows}, is_filtered)
        for (schema, name, is_filtered), rows in groups
    ]


def beside(table: Table, tables: Sequence[Table], *columns: str) -> Table | None:
    """Another table of the same schema, by its columns."""
    return next((other for other in tables if other.schema == table.schema and other.has(*columns)), None)


def moment_of(stored: Any) -> datetime | None:
    moment = stored_time(stored)
    return aware(moment) if moment else None


def newest_first(listing: Listing) -> Listing:
    return sorted(listing, key=lambda pair: pair[1] or datetime.min.replace(tzinfo=UTC), reverse=True)
