"""The rows of a table of calls that a selection wants, as a condition that an index can answer."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from ..databases.lookups import may_hold
from ..databases.postgres import Postgres, identifier
from ..databases.tables import Table
from ..events.dates import Dates

_INDEXES = """
SELECT attname::text, amname::text FROM pg_index
JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] AND attcollation = indcollation[0]
JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
WHERE indrelid = %s::bigint::oid AND indisvalid AND indpred IS NULL"""
_SERIALS = ("smallint", "integer", "bigint")
_PROBES = 100
_DISORDER = 3600  # seconds: a row may be written when its call ends, with the time at which it began
_LAST_ROWS = 1000
_MOST_THREADS = 50  # that one start of an id stands for
_NO_UUID = "00000000-0000-0000-0000-000000000000"


class Condition(NamedTuple):
    sql: str = "true"
    parameters: tuple[Any, ...] = ()

    def also(self, other: "Condition") -> "Condition":
        return Condition(f"{self.sql} AND {other.sql}", self.parameters + other.parameters)


class _Probe(NamedTuple):
    key: int
    time: float


@dataclass
class Ranges:
    """Each method gives None where no index serves it."""

    database: Postgres
    table: Table
    time: str | None  # the column
    dates: Dates

    @property
    def has_timestamps(self) -> bool:
        return self.table.columns.get(self.time or "", "").startswith("timestamp")

    def after(self, since: datetime) -> Condition:
        """With or without an index. A row with no time is in every window."""
        time = identifier(self.time or "")
        return Condition(f"({time} >= %s OR {time} IS NULL)", (since,)) if self.has_timestamps else Condition()

    def between(self, since: datetime, until: datetime | None) -> Condition | None:
        """It has two ends, since with one the planner scans a table that was never analysed."""
        if self.time and self.has_timestamps and self._is_indexed(self.time, "btree", "brin"):
            time = identifier(self.time)
            has_no_time = f" OR {time} IS NULL" if self._has_rows_with_no_time(self.time) else ""
            sql = f"({time} BETWEEN %s AND coalesce(%s::timestamptz, 'infinity'){has_no_time})"
            return Condition(sql, (since, until))
        if not self._probes:
            return None
        first = self._keys_around(since.timestamp() - _DISORDER)[0]
        last = self._keys_around(until.timestamp() + _DISORDER)[1] if until else self._key_bounds[1]
        return Condition(f"{self._key} BETWEEN %s AND %s", (first, last)).also(self.after(since))

    def newest(self) -> datetime | None:
        if self.time and self.has_timestamps and self._is_indexed(self.time, "btree"):
            latest = f"SELECT max({identifier(self.time)}) FROM {self.table.sql}"
        elif self._probes:
            latest = f"SELECT {identifier(self.time or '')} FROM {self.table.sql} ORDER BY {self._key} DESC"
            latest += f" LIMIT {_LAST_ROWS}"
        else:
            return None
        value = "time::timestamptz" if self.has_timestamps else "time"
        rows = self.database.query_by_index(f"SELECT {value} FROM ({latest}) latest(time)", [])
        moments = list(filter(None, (self.dates.seconds(time, self.table.name) for (time,) in rows)))
        return datetime.fromtimestamp(max(moments), UTC) if moments else None

    def of_threads(self, column: str, thread_ids: Sequence[str]) -> Condition | None:
        if not self._is_indexed(column, "btree", "hash"):
            return None
        kind = self.table.columns[column]
        compared_as = "bigint" if kind in _SERIALS else "bpchar" if kind == "character" else kind
        possible = [thread_id for thread_id in thread_ids if may_hold(kind, thread_id)]
        return Condition(f"{identifier(column)} = ANY(%s::text[]::{compared_as}[])", (possible,))

    def threads_starting(self, column: str, start: str) -> list[str]:
        """They follow it in the index. A test of each row's start would read them all."""
        kind = self.table.columns.get(column, "")
        lowest = start + _NO_UUID[len(start) :] if kind == "uuid" else start
        if kind in _SERIALS or not self._is_indexed(column, "btree") or not may_hold(kind, lowest):
            return []
        name = identifier(column)
        found: list[str] = []
        while len(found) < _MOST_THREADS:
            test = f"{name} {'>' if found else '>='} %s"
            sql = f"SELECT t.{name}::text FROM {self.table.sql} t WHERE {test} ORDER BY t.{name} LIMIT 1"
            rows = self.database.query_by_index(sql, [found[-1] if found else lowest])
            if not rows or not rows[0][0].startswith(start):
                break
            found.append(rows[0][0])
        return found

    def _has_rows_with_no_time(self, column: str) -> bool:
        """An OR for them can make the planner walk the whole index, so it is there only if it is needed."""
        sql = f"SELECT FROM {self.table.sql} WHERE {identifier(column)} IS NULL LIMIT 1"
        return self._is_indexed(column, "btree") and bool(self.database.query_by_index(sql, []))

    def _is_indexed(self, column: str, *methods: str) -> bool:
        return any((column, method) in self._indexes for method in methods)

    @cached_property
    def _indexes(self) -> set[tuple[Any, ...]]:
        return set(self.database.query(_INDEXES, [self.table.oid]))

    @property
    def _key(self) -> str:
        return identifier(self.table.key[0])

    @cached_property
    def _key_bounds(self) -> tuple[int, int]:
        ((first, last),) = self.database.query(f"SELECT min({self._key}), max({self._key}) FROM {self.table.sql}")
        return first or 0, last or 0

    @cached_property
    def _probes(self) -> list[_Probe]:
        """Rows from all over the table, if they show that its key grows with time. After a backfill it does not."""
        key = self.table.key
        if self.time not in self.table.columns or not key or self.table.columns[key[0]] not in _SERIALS:
            return []
        probes = self._probe(*self._key_bounds)
        latest_so_far = itertools.accumulate((probe.time for probe in probes), max)
        is_in_order = all(probe.time >= latest - _DISORDER for probe, latest in zip(probes, latest_so_far, strict=True))
        return probes if is_in_order else []

    def _keys_around(self, moment: float) -> tuple[int, int]:
        """Two keys, close together, between which the rows' times pass it."""
        first, last = self._key_bounds
        probes = self._probes
        while True:
            after = next((probe.key for probe in probes if probe.time >= moment), last)
            before = max((probe.key for probe in probes if probe.key < after), default=first)
            if after - before <= _PROBES or (before, after) == (first, last):
                return before, after
            first = before
            last = after
            probes = self._probe(first, last)

    def _probe(self, first: int, last: int) -> list[_Probe]:
        keys = sorted({first + (last - first) * number // _PROBES for number in range(_PROBES + 1)})
        time = identifier(self.time or "") + ("::timestamptz" if self.has_timestamps else "")
        sql = f"""SELECT found.* FROM unnest(%s::bigint[]) asked(agent_debug_key), LATERAL (
            SELECT {self._key}, {time} FROM {self.table.sql} WHERE {self._key} >= agent_debug_key ORDER BY 1 LIMIT 1
        ) found ORDER BY 1"""
        rows = self.database.query_by_index(sql, [keys])
        moments = ((key, self.dates.seconds(value, self.table.name)) for key, value in rows)
        return [_Probe(key, moment) for key, moment in moments if moment is not None]
