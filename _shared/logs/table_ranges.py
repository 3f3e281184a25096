"""The rows of a table of calls that a selection wants, as a condition that an index can answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from ..databases.log_tables import NUMBERS, TIMES, WHOLE_NUMBERS, Timeline, as_time
from ..databases.lookups import compared_as, may_hold
from ..databases.postgres import Postgres, identifier
from ..databases.tables import Table

_INDEXES = """
SELECT attname::text, amname::text FROM pg_index
JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] AND attcollation = indcollation[0]
JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
WHERE indrelid = %s::bigint::oid AND indisvalid AND indpred IS NULL"""
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)
_LAST_ROWS = 100
_MOST_THREADS = 50  # that one start of an id stands for
_NO_UUID = "00000000-0000-0000-0000-000000000000"


class Condition(NamedTuple):
    sql: str = "true"
    parameters: tuple[Any, ...] = ()

    def also(self, other: "Condition") -> "Condition":
        return Condition(f"{self.sql} AND {other.sql}", self.parameters + other.parameters)


@dataclass
class Ranges:
    """Each method gives None where no index serves it."""

    database: Postgres
    table: Table
    time: str | None  # the column

    @property
    def has_timestamps(self) -> bool:
        return self.table.columns.get(self.time or "", "").startswith("timestamp")

    def after(self, since: datetime) -> Condition:
        """With or without an index. A row with no time is in every window."""
        if not self._is_comparable:
            return Condition()
        time = identifier(self.time or "") if self.has_timestamps else as_time(self.table, self.time)
        return Condition(f"({time} >= %s OR {time} IS NULL)", (since,))

    def period_of(self, rows: Condition) -> list[datetime]:
        """The first and the last time in them, if they have any."""
        if not self._is_comparable:
            return []
        time = as_time(self.table, self.time)
        sql = f"SELECT {time} FROM {self.table.sql} t WHERE {rows.sql} OFFSET 0"  # or min walks the time's index
        (ends,) = self.database.query(f"SELECT min(time), max(time) FROM ({sql}) found(time)", rows.parameters)
        return list(filter(None, ends))

    def between(self, since: datetime, until: datetime | None) -> Condition | None:
        """Of a large table. It has two ends, since with one the planner scans a table that was never analysed."""
        if self.time and self.has_timestamps and self._is_indexed(self.time, "btree", "brin"):
            time = identifier(self.time)
            has_no_time = f" OR {time} IS NULL" if self._has_rows_with_no_time(self.time) else ""
            sql = f"({time} BETWEEN %s AND coalesce(%s::timestamptz, 'infinity'){has_no_time})"
            return Condition(sql, (since, until))
        if (timeline := self._timeline) is None:
            return None
        ends = f"SELECT {timeline.place_before()}, {timeline.place_after()}"
        ((first, last),) = timeline.query(ends, [since, until or _NEVER])
        return Condition(f"{timeline.place} BETWEEN %s AND %s", (first, last)).also(self.after(since))

    def newest(self) -> datetime | None:
        rows = self._timeline.newest(self._timeline.time, _LAST_ROWS) if self._timeline else []
        return max((time for (time,) in rows if time), default=None)

    def of_threads(self, column: str, thread_ids: Sequence[str]) -> Condition | None:
        if not self._is_indexed(column, "btree", "hash"):
            return None
        kind = self.table.columns[column]
        possible = [thread_id for thread_id in thread_ids if may_hold(kind, thread_id)]
        return Condition(f"{identifier(column)} = ANY(%s::text[]::{compared_as(kind)}[])", (possible,))

    def threads_starting(self, column: str, start: str) -> list[str]:
        """They follow it in the index. A test of each row's start would read them all."""
        kind = self.table.columns.get(column, "")
        lowest = start + _NO_UUID[len(start) :] if kind == "uuid" else start
        if re.fullmatch(WHOLE_NUMBERS, kind) or not self._is_indexed(column, "btree") or not may_hold(kind, lowest):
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
    def _is_comparable(self) -> bool:
        """A time that is kept as text may be in any spelling."""
        return bool(re.fullmatch(f"{TIMES}|{NUMBERS}", self.table.columns.get(self.time or "", "")))

    @cached_property
    def _timeline(self) -> Timeline | None:
        if not (self.time and self._is_comparable):
            return None
        timeline = Timeline(self.database, self.table, self.time)
        return timeline if timeline.can_seek else None
