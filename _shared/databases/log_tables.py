"""A table that the backend appends to: its columns by their usual names, and its rows by time without a scan."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from ..errors import Unreadable
from .lookups import Lookups
from .postgres import Postgres, identifier
from .tables import Table, find_table, readable_tables

TIMES = "timestamp.*"
TEXTS = "text|character.*|citext|name"
WHOLE_NUMBERS = "smallint|integer|bigint"
NUMBERS = f"{WHOLE_NUMBERS}|numeric|double precision"
_DISORDER = timedelta(hours=1)  # a row may carry the time at which its transaction began
_SPREAD = """
SELECT (SELECT {time} FROM {table} WHERE {key} >= probes.place ORDER BY {key} LIMIT 1)
FROM (SELECT min({key})::numeric AS low, max({key}) AS high FROM {table}) ends, generate_series(0, 32) part,
    LATERAL (SELECT (low + (high - low) * part / 32)::bigint AS place) probes ORDER BY part"""
# By halving, which takes about thirty index probes.
_FIRST_KEY = """(
WITH RECURSIVE halves(low, high, wanted) AS (
    SELECT min({key})::bigint, max({key})::bigint + 1, {wanted} FROM {table}
    UNION ALL
    SELECT CASE WHEN is_early THEN middle + 1 ELSE low END, CASE WHEN is_early THEN high ELSE middle END, wanted
    FROM halves, LATERAL (SELECT low + (high - low) / 2 AS middle) half,
        LATERAL (SELECT {time} < halves.wanted AS is_early FROM {table}
                 WHERE {key} >= half.middle ORDER BY {key} LIMIT 1) probe
    WHERE low < high
) SELECT max(low) FROM halves)"""


class NotScanned(Unreadable):
    """A large table has no index that leads to the rows."""


@dataclass(frozen=True)
class Usual:
    """What a column is usually called, the likeliest first, and a pattern for its type."""

    names: str
    types: str = ".*"


def tables_with_indexes(database: Postgres, names: Sequence[str]) -> list[Table]:
    """Those that the user names, each once. One may be a view, which has none."""
    named = {table.oid: table for table in (find_table(database, name) for name in names)}
    readable = {table.oid: table for table in readable_tables(database, with_extensions=True)}
    return [readable.get(oid, table) for oid, table in named.items()]


def table_with_indexes(database: Postgres, name: str) -> Table:
    return tables_with_indexes(database, [name])[0]


def in_snake_case(name: str) -> str:
    """Unlike `words_of`, it keeps digits and every alphabet, so that two names stay two."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def usual_columns(table: Table, usual: Mapping[str, Usual], options: Mapping[str, Any]) -> dict[str, str]:
    """For each field that the table has, its column. The option `<field>_column` names one."""
    spellings = {in_snake_case(column): column for column in table.columns}
    found = {}
    for field, wanted in usual.items():
        candidates = [spellings[name] for name in wanted.names.split() if name in spellings]
        fitting = [column for column in candidates if re.fullmatch(wanted.types, table.columns[column])]
        if column := table.column(options.get(f"{field}_column"), "") or next(iter(fitting), None):
            found[field] = column
    return found


def has_named_columns(table: Table, options: Mapping[str, Any]) -> bool:
    """A table that lacks a column which an option `<field>_column` names is not the one that is meant."""
    return all(column in table.columns for name, column in options.items() if name.endswith("_column"))


def as_time(table: Table, column: str | None) -> str:
    """SQL for a column as a timestamptz. A number counts seconds or milliseconds since 1970."""
    if column is None:
        return "NULL::timestamptz"
    value = identifier(column)
    if re.fullmatch(NUMBERS, table.columns[column]):
        return f"to_timestamp(CASE WHEN {value} > 1e11 THEN {value} / 1000.0 ELSE {value} END)"
    return f"{value}::timestamptz"


def as_text(column: str | None) -> str:
    return f"{identifier(column)}::text" if column else "NULL::text"


class Timeline:
    """Rows are found by an index on their time, or else by a serial key, since that grows with time."""

    def __init__(self, database: Postgres, table: Table, time_column: str, *, may_scan: bool = False) -> None:
        self.database = database
        self.table = table
        self.time_column = time_column
        self.time = as_time(table, time_column)
        self._may_scan = may_scan

    @cached_property
    def may_read_all(self) -> bool:
        return Lookups(self.database, may_scan=self._may_scan).may_read_all(self.table)

    @property
    def can_seek(self) -> bool:
        return self.may_read_all or self._is_time_indexed or self._serial is not None

    @property
    def place(self) -> str:
        """SQL for what puts the rows in the order of time, by an index if there is one."""
        if self._is_time_indexed:
            return identifier(self.time_column)
        return identifier(self._serial) if self._serial else self.time

    def place_before(self) -> str:
        """SQL, with a time as its one parameter, for a place that no row from that time on precedes."""
        return self._place_at(-_DISORDER)

    def place_after(self) -> str:
        return self._place_at(_DISORDER)

    def not_scanned(self) -> NotScanned:
        return NotScanned(
            f"{self.table.name} was not scanned, as it is large and has no index on {self.time_column}",
            f"CREATE INDEX CONCURRENTLY ON {self.table.name} ({self.time_column})",
        )

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        if self.may_read_all:
            return self.database.query(sql, parameters)
        return self.database.query_by_index(sql, parameters)

    def newest(self, columns: str, most: int, since: datetime | None = None) -> list[tuple[Any, ...]]:
        """The newest first. A row dated ahead is left out: it would vouch for the agent until then."""
        if not self.can_seek:
            raise self.not_scanned()
        tests = [f"{self.time} <= now() + interval '1 minute'"]
        if since:
            tests += [f"{self.place} >= {self.place_before()}", f"{self.time} >= %s"]
        sql = f"""SELECT {columns} FROM (
            SELECT logged.*, {self.place} AS agent_debug_place FROM {self.table.sql} logged WHERE {" AND ".join(tests)}
            ORDER BY agent_debug_place DESC LIMIT %s) newest ORDER BY agent_debug_place DESC{self._ties}"""
        return self.query(sql, [since, since, most] if since else [most])

    @property
    def _ties(self) -> str:
        return "".join(f", newest.{identifier(column)} DESC" for column in self.table.key)

    def _place_at(self, margin: timedelta) -> str:
        if not self.can_seek:
            raise self.not_scanned()
        if self._serial is None:
            return "%s::timestamptz"
        wanted = f"%s::timestamptz + interval '{margin.total_seconds():.0f} seconds'"
        return _FIRST_KEY.format(key=identifier(self._serial), table=self.table.sql, time=self.time, wanted=wanted)

    @property
    def _is_time_indexed(self) -> bool:
        is_time = re.fullmatch(TIMES, self.table.columns[self.time_column])
        return bool(is_time) and self.time_column in self.table.indexed

    @cached_property
    def _serial(self) -> str | None:
        """The key to go by, if one is needed and rows from all over the table show that it grows with time."""
        if self._is_time_indexed or self.may_read_all:
            return None
        for column in dict.fromkeys((*self.table.key[:1], *sorted(self.table.unique))):
            if column in self.table.indexed and re.fullmatch(WHOLE_NUMBERS, self.table.columns[column]):
                sql = _SPREAD.format(key=identifier(column), table=self.table.sql, time=self.time)
                spread = [time for (time,) in self.database.query_by_index(sql, []) if time]
                if all(earlier <= later + _DISORDER for earlier, later in itertools.combinations(spread, 2)):
                    return column
        return None
