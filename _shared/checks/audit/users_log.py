"""An audit table that the backend keeps itself, read like ours."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from ...databases.log_tables import NotScanned, Timeline
from ...databases.tables import Table, find_table, hides_rows
from ...display.text import listed
from . import layouts
from .log import AuditLog, Filter, Write

LOOK_BACK = timedelta(hours=24)
_SAMPLE = 20_000  # entries, from which the names of the logged tables are taken
_ALL_TABLES = """
SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema'"""
_TRIGGERS = """
SELECT nspname || '.' || relname, bit_or(CASE WHEN tgenabled IN ('A', 'O') THEN tgtype::int ELSE 0 END)
FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_class c ON c.oid = tgrelid
JOIN pg_namespace n ON n.oid = relnamespace WHERE prosrc ~* %s AND NOT relispartition GROUP BY 1 ORDER BY 1"""
_TRIGGER_BITS = {"INSERT": 4, "UPDATE": 16, "DELETE": 8, "TRUNCATE": 32}
# Where a log names no transaction, entries are one write if they have one time, or follow each other closely and
# Postgres stored them in one transaction. A trigger that catches errors stores each in a subtransaction of its own.
# A restore stores days of entries by one command, so there only the pace of a single statement counts.
# A large transaction is followed by itself, so that another's entry in the midst of it does not cut it in two.
_USERS_GROUPS = """
WITH stored AS (
    SELECT id, at, txid, table_name, operation, role, application, row_id, stored_by, stored_nth,
        CASE WHEN txid IS NULL AND count(*) OVER (PARTITION BY stored_by) >= 10 THEN stored_by END AS large_transaction,
        max(at) OVER command - min(at) OVER command > interval '1 minute' AS is_restored
    FROM {log} WHERE {where} WINDOW command AS (PARTITION BY stored_by, stored_nth)
), entries AS (
    SELECT *, txid IS NOT NULL OR CASE
        WHEN at = lag(at) OVER near THEN true
        WHEN at - lag(at) OVER near > interval '0.5 s' THEN false
        WHEN is_restored THEN at - lag(at) OVER near < interval '0.1 ms'
        ELSE stored_by = lag(stored_by) OVER near
            OR stored_by = lag(stored_by) OVER near + 1 AND stored_nth > lag(stored_nth) OVER near END AS continues
    FROM stored WINDOW near AS (PARTITION BY txid, table_name, role, large_transaction ORDER BY at, id)
), numbered AS (
    SELECT *, count(*) FILTER (WHERE continues IS NOT TRUE)
        OVER (PARTITION BY txid, table_name, role, large_transaction ORDER BY at, id) AS burst FROM entries
), writes AS (
    SELECT min(id) AS id, max(id), table_name, operation, {rows} AS rows, min(at),
        CASE WHEN txid IS NULL THEN min(at) ELSE min(min(at)) OVER (PARTITION BY txid) END AS began, txid,
        NULL AS statement, role, NULL AS set_role, application, false, max(at) AS last_time
    FROM numbered GROUP BY txid, large_transaction, burst, table_name, operation, role, application
) SELECT * FROM writes WHERE {having} ORDER BY {order} LIMIT %s"""


@dataclass(frozen=True)
class UsersLog(AuditLog):
    """The backend's own. Its `old` and `new` may hold only what changed, and `began` is each entry's own time."""

    timeline: Timeline
    columns: Mapping[str, str]
    is_discovered: bool

    @property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def table(self) -> Table:
        return self.timeline.table

    def has(self, field: str) -> bool:
        return field in self.columns

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Raises NotScanned if the log is large, unless a Filter's `since` leads to the rows by an index."""
        if "{before}" not in sql and not sql.endswith("LIMIT 0") and not self.timeline.may_read_all:
            raise NotScanned(f"{self.name} was not scanned, as it is large", "give --since")
        if "{before}" in sql or "{after}" in sql:
            sql = sql.replace("{before}", self.timeline.place_before()).replace("{after}", self.timeline.place_after())
        return self.timeline.query(sql.replace("{log}", self._relation), parameters)

    @property
    def is_in_use(self) -> bool:
        return bool(self.logged_names or self.triggers)

    def covers(self, spelled: str) -> bool:
        if self.table_name(spelled) in self.logged_names:
            return True
        return find_table(self.database, spelled).name in self.triggers

    def among(self, tables: Sequence[Table]) -> dict[str, Table]:
        by_name = {table.name: table for table in tables}
        return {name: by_name[table] for name, table in self.logged_tables.items() if table in by_name}

    def doubt(self, tables: Sequence[str], role: str | None = None) -> str | None:
        """Why it proves nothing that the log has no write to these tables, or to any."""
        if hides_rows(self.database, self.table):
            return f"row-level security may hide entries of {self.name} from this role"
        if not self.is_in_use:
            return f"{self.name} is empty, and no trigger writes to it"
        where, values = self.bounded(Filter(role=role)).sql()
        if role and not self.query(f"SELECT FROM {{log}} WHERE {where} LIMIT 1", values):
            return f"no entry of {self.name} has {role!r} as its {self.columns['role']}"
        names = [find_table(self.database, self.real_name(name)).name for name in tables]
        disabled = [name for name in names or self.triggers if self.triggers.get(name) == []]
        blind = disabled + [name for name in tables if not self.covers(name)]
        return f"not being recorded: {listed(blind, 200)}" if blind else None

    @cached_property
    def triggers(self) -> dict[str, list[str]]:
        """For each table with a trigger whose function names the log, the operations on which one is enabled."""
        rows = self.database.query(_TRIGGERS, [rf"insert\s+into\s+(\S+\.)?\"?{re.escape(self.table.relation)}\M"])
        return {table: [name for name, bit in _TRIGGER_BITS.items() if bits & bit] for table, bits in rows}

    def bounded(self, wanted: Filter) -> Filter:
        if wanted.since or self.timeline.may_read_all:
            return wanted
        newest = self.timeline.newest(self.timeline.time, 1)
        end = wanted.until or (newest[0][0] if newest else datetime.now().astimezone())
        return replace(wanted, since=end - LOOK_BACK)

    def writes(self, wanted: Filter, limit: int, min_rows: int = 1) -> list[Write]:
        return self._grouped(wanted, f"rows >= {min_rows:d}", "began DESC, txid DESC, id DESC", limit)

    def largest(self, wanted: Filter, fewest: int) -> list[Write]:
        return self._grouped(wanted, f"rows >= {fewest:d} AND operation <> 'INSERT'", "rows DESC", 1000)

    def entries_of(self, write: Write) -> tuple[str, list[Any]]:
        test, values = Filter(write.time, write.last_time, [write.table], write.operation).sql()
        test += " AND id BETWEEN %s AND %s AND txid IS NOT DISTINCT FROM %s AND role IS NOT DISTINCT FROM %s"
        return test, [*values, write.id, write.last_id, write.transaction, write.role]

    def real_name(self, table_name: str) -> str:
        return self.logged_tables.get(table_name, table_name)

    def table_name(self, spelled: str) -> str:
        if spelled in self.logged_names:
            return spelled
        table = find_table(self.database, spelled)
        names = [name for name in self.logged_names if layouts.spells(name, table.schema, table.relation)]
        is_qualified = self.has("schema") or any("." in name for name in self.logged_names)
        return names[0] if names else table.name if is_qualified else table.relation

    @cached_property
    def logged_names(self) -> list[str]:
        """Of the tables, as it spells them. In a large log, those of its newest entries."""
        order = f"ORDER BY {self.timeline.place} DESC" if self.timeline.can_seek else ""
        entries = f"SELECT {layouts.logged_name(self.columns)} AS agent_debug_name FROM {self.table.sql}"
        if not self.timeline.may_read_all:
            entries += f" {order} LIMIT {_SAMPLE}"
        return [name for (name,) in self.database.query(f"SELECT DISTINCT * FROM ({entries}) t ORDER BY 1 LIMIT 1000")]

    @cached_property
    def logged_tables(self) -> dict[str, str]:
        """For each of those names that can be only one table's, its `schema.table`."""
        tables = self.database.query(_ALL_TABLES)
        found = {}
        for name in self.logged_names:
            exact = [table for table in tables if name in (table[1], ".".join(table))]
            fitting = exact or [table for table in tables if layouts.spells(name, *table)]
            fitting = [table for table in fitting if table[0] == "public"] or fitting
            if len(fitting) == 1:
                found[name] = ".".join(fitting[0])
        return found

    def _grouped(self, wanted: Filter, having: str, order: str, limit: int) -> list[Write]:
        where, values = wanted.sql()
        rows = "count(DISTINCT row_id)" if self.has("field") and self.has("row") else "count(*)"
        having = f"{having} OR operation = 'TRUNCATE'"
        sql = _USERS_GROUPS.format(log="{log}", where=where, rows=rows, having=having, order=order)
        return [Write(*row) for row in self.query(sql, [*values, limit])]

    @cached_property
    def _relation(self) -> str:
        ((may_read_all_columns,),) = self.database.query(
            "SELECT has_table_privilege(%s::bigint::oid, 'SELECT')", [self.table.oid]
        )
        has_system_columns = may_read_all_columns and self.table.kind in ("r", "p")
        return layouts.relation(self.timeline, self.columns, has_system_columns=has_system_columns)
