"""What the audit logs say about a set of calls: the changes that each made, and how a row stood after it."""

import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ... import times
from ...databases.lookups import Row
from ...databases.tables import Table
from ...errors import SkillError
from ...times import Period
from ..audit.log import AuditLog, Filter
from .calls import Call, as_value
from .changes import SKEW, Change, attributed

_MOST_PASSED = 500_000  # entries that one query goes through
_MOST_READ = 50_000
_IMAGE = """CASE jsonb_typeof({0}) WHEN 'object' THEN (
    SELECT jsonb_object_agg(key, CASE WHEN length(value::text) <= 400 THEN value
        ELSE to_jsonb(left(value #>> ARRAY[]::text[], 400) || '…') END)
    FROM jsonb_each({0})) END"""
_ENTRIES = f"""
SELECT id, extract(epoch FROM at)::float8, txid, table_name, operation, role, row_id,
       {_IMAGE.format("old")}, {_IMAGE.format("new")}
FROM {{log}} WHERE {{where}} AND operation <> 'TRUNCATE' AND {{test}} ORDER BY at DESC LIMIT {_MOST_READ}"""
_DURING_A_CALL = "width_bucket(extract(epoch FROM at)::float8, %s::float8[]) %% 2 = 1"
_OF_THE_ROWS = "coalesce(row_id, new ->> %s, old ->> %s) = ANY(%s::text[])"


@dataclass
class Audited:
    made: dict[Call, list[Change]] = field(default_factory=dict)
    compared_since: dict[str, float] = field(default_factory=dict)  # by table: when its log is known to have recorded
    logs: dict[str, tuple[AuditLog, str]] = field(default_factory=dict)  # by table, with its name there
    notes: list[str] = field(default_factory=list)

    @cached_property
    def by_row(self) -> dict[tuple[int, tuple[str, ...]], list[Change]]:
        """By the table's oid and the row's key."""
        found = defaultdict(list)
        for change in itertools.chain.from_iterable(self.made.values()):
            found[change.table.oid, change.row_id].append(change)
        return found

    def changes(self, call: Call, table: Table) -> list[Change]:
        return [change for change in self.made.get(call, ()) if change.table.oid == table.oid]

    def covers(self, call: Call, table: Table, margin: float = 0) -> bool:
        since = self.compared_since.get(table.name)
        return since is not None and call.period is not None and call.period.end >= since - margin

    def later_changes(self, table: Table, keys: Iterable[str], since: float) -> dict[str, list[Change]] | None:
        """By the key of each row, the oldest first. None if the log cannot tell."""
        log, name = self.logs[table.name]
        period = Period(since, time.time() + SKEW)
        if _is_too_long(log, period):
            return None
        (key,) = table.key
        found = defaultdict(list)
        for change in reversed(_changes(log, {name: table}, period, _OF_THE_ROWS, [key, key, list(keys)])):
            found[change.row_id[0]].append(change)
        return found


def read_audited(logs: Iterable[AuditLog], tables: Sequence[Table], calls: Sequence[Call], may_scan: bool) -> Audited:
    """Where two logs have a table, the first one's changes are taken."""
    audited = Audited()
    periods = sorted(call.period for call in calls if call.period)
    if not periods:
        return audited
    changes: list[Change] = []
    for log in logs:
        try:
            logged = {name: table for name, table in log.among(tables).items() if table.name not in audited.logs}
            if logged:
                changes += _read_log(audited, log, logged, periods, may_scan)
        except SkillError as error:
            log.database.release()
            audited.notes.append(f"calls were not compared with {log.name}: {error.cause}")
    audited.made = attributed(changes, calls)
    return audited


def _read_log(
    audited: Audited, log: AuditLog, logged: Mapping[str, Table], periods: Sequence[Period], may_scan: bool
) -> list[Change]:
    whole = Period(periods[0].start - SKEW, max(period.end for period in periods) + SKEW)
    period = whole
    while not may_scan and period.end - period.start > 60 and _is_too_long(log, period):
        period = Period((period.start + period.end) / 2, period.end)
    changes = _changes(log, logged, period, _DURING_A_CALL, [_bounds(periods)])
    if len(changes) == _MOST_READ:
        period = Period(changes[-1].time, period.end)
    if period != whole:
        since = times.timestamp(times.from_epoch(period.start))
        more = "--until" if may_scan else "--scan or --until"
        audited.notes.append(f"{log.name} is large, and was read only since {since}; {more} goes further")
    for name, table in logged.items():
        audited.logs[table.name] = log, name
    for change in changes:  # the newest first
        audited.compared_since[change.table.name] = change.time
    return changes


def _is_too_long(log: AuditLog, period: Period) -> bool:
    where, values = _filter(period).sql(by_index_alone=True)
    return bool(log.query(f"SELECT FROM {{log}} WHERE {where} OFFSET {_MOST_PASSED} LIMIT 1", values))


def _filter(period: Period, tables: Sequence[str] = ()) -> Filter:
    return Filter(times.from_epoch(period.start), times.from_epoch(period.end), tables)


def _bounds(periods: Iterable[Period]) -> list[float]:
    """The starts and ends, in turn, of the times at which any call ran."""
    bounds: list[float] = []
    for period in periods:
        if bounds and period.start - SKEW <= bounds[-1]:
            bounds[-1] = max(bounds[-1], period.end + SKEW)
        else:
            bounds += [period.start - SKEW, period.end + SKEW]
    return bounds


def _changes(
    log: AuditLog, tables: Mapping[str, Table], period: Period, test: str, parameters: Sequence[Any]
) -> list[Change]:
    where, values = _filter(period, list(tables)).sql()
    sql = _ENTRIES.replace("{where}", where).replace("{test}", test)
    changes = []
    for number, moment, transaction, name, operation, role, row_id, old, new in log.query(sql, [*values, *parameters]):
        table = tables[name]
        old = old or {}
        new = new or {}
        unchanged = {column: value for column, value in new.items() if column in old and old[column] == value}
        key = _key(table, row_id, old | new)
        old = _without(old, unchanged)
        new = _without(new, unchanged)
        changes.append(Change(number, moment, transaction, table, operation, role, key, old, new, unchanged))
    return changes


def _without(image: Row, unchanged: Row) -> Row:
    return {column: value for column, value in image.items() if column not in unchanged}


def _key(table: Table, row_id: str | None, row: Row) -> dict[str, str]:
    if table.key and row.keys() >= set(table.key):
        return {column: as_value(row[column]) or json.dumps(row[column]) for column in table.key}
    return {} if row_id is None else {",".join(table.key) or "id": row_id}
