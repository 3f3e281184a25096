"""Our audit log or the user's own, under one set of column names, and the writes in it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from ...databases.log_tables import NotScanned, Timeline, table_with_indexes, usual_columns
from ...databases.lookups import Lookups, Row
from ...databases.own_schema import is_set_up
from ...databases.postgres import Postgres
from ...databases.tables import Table, find_table, readable_tables
from ...display.text import listed
from ...errors import Unreadable, WrongCall
from ...settings import Backend
from . import layouts

OWN = "agent_debug.audit_log"
SETTINGS: dict[str, Any] = {"table": str, "wide_rows": int, **{f"{name}_column": str for name in layouts.USUAL}}
IN_SETTINGS = "under [tool.agent-debug.audit]"
LOOK_BACK = timedelta(hours=24)
_OWN_SQL = f"(SELECT *, began AS place, NULL::text AS row_id FROM {OWN}) log"
_LONGEST_TRANSACTION = "1 day"  # lets `since` use the index, which is by the start of the transaction
_SAMPLE = 20_000  # entries, from which the names of the logged tables are taken
_ALL_TABLES = """
SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema'"""
_TRIGGERS = """
SELECT nspname || '.' || relname, bit_or(CASE WHEN tgenabled IN ('A', 'O') THEN tgtype::int ELSE 0 END)
FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_class c ON c.oid = tgrelid
JOIN pg_namespace n ON n.oid = relnamespace WHERE prosrc ~* %s AND NOT relispartition GROUP BY 1 ORDER BY 1"""
_TRIGGER_BITS = {"INSERT": 4, "UPDATE": 16, "DELETE": 8, "TRUNCATE": 32}
_GROUPS = """
SELECT min(id), max(id), table_name, operation, sum(coalesce(truncated, 1))::bigint, min(at), began, txid, statement,
       role, set_role, application, bool_or(problem IS NOT NULL), max(at)
FROM {log} WHERE began = ANY(%s::timestamptz[]) AND {where}
GROUP BY began, txid, statement, table_name, operation, role, set_role, application
ORDER BY began DESC, txid DESC, min(id) DESC LIMIT %s"""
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


@dataclass
class Filter:
    since: datetime | None = None
    until: datetime | None = None
    tables: Sequence[str] = ()
    operation: str | None = None
    role: str | None = None
    transaction: int | None = None
    began_before: datetime | None = None

    def sql(self, *, by_index_alone: bool = False) -> tuple[str, list[Any]]:
        """For `AuditLog.query`, which fills in how its index is used. `by_index_alone` lets more rows through."""
        tests: dict[str, Any] = {
            "place >= {before}": self.since,
            "place <= {after}": self.until,
            "began < %s": self.began_before,
        }
        if not by_index_alone:
            tests |= {
                "at >= %s": self.since,
                "at <= %s": self.until,
                "table_name = ANY(%s::text[])": list(self.tables) or None,
                "operation = %s": self.operation,
                "%s IN (role, set_role)": self.role,
                "txid = %s": self.transaction,
            }
        used = {test: value for test, value in tests.items() if value is not None}
        return " AND ".join(["true", *used]), list(used.values())


@dataclass
class Write:
    """The rows of one table that one statement inserted, updated or deleted."""

    id: int
    last_id: int
    table: str
    operation: str
    rows: int
    time: datetime
    began: datetime
    transaction: int | None  # None: the log does not say
    statement: str | None
    role: str | None
    set_role: str | None
    application: str | None
    lacks_values: bool
    last_time: datetime
    table_rows: int | None = None  # before it; for an INSERT, after
    share: float | None = None
    is_estimate: bool = False
    transaction_rows: int | None = None  # of this table and operation, over all its statements
    rows_sampled: int = 0
    columns: list[Any] = field(default_factory=list)

    def flags(self) -> list[str]:
        """Those with which db-writes `show` shows it."""
        if self.transaction is not None:
            return ["--transaction", str(self.transaction)]
        period = ["--since", self.time.isoformat(), "--until", self.last_time.isoformat()]
        return ["--table", self.table, *period]


@dataclass(frozen=True)
class AuditLog:
    """Ours. In a query, `{log}` is a relation with the columns of our table, and `row_id`."""

    database: Postgres

    @property
    def name(self) -> str:
        return OWN

    @property
    def is_own(self) -> bool:
        return self.name == OWN

    @cached_property
    def table(self) -> Table:
        """The log itself."""
        return find_table(self.database, OWN)

    def has(self, field: str) -> bool:
        """Whether it records this one of `layouts.USUAL`."""
        return field not in ("row", "field", "changes")

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        sql = sql.replace("{before}", f"%s::timestamptz - interval '{_LONGEST_TRANSACTION}'").replace("{after}", "%s")
        return self.database.query(sql.replace("{log}", _OWN_SQL), parameters)

    @property
    def is_in_use(self) -> bool:
        return bool(self.database.query("SELECT FROM agent_debug.audited LIMIT 1"))

    def covers(self, spelled: str) -> bool:
        """Whether it records writes to this table."""
        return bool(self.database.query("SELECT FROM agent_debug.audited WHERE name = %s", [self.table_name(spelled)]))

    def bounded(self, wanted: Filter) -> Filter:
        """With a `since`, if without one the log would have to be scanned."""
        return wanted

    def writes(self, wanted: Filter, limit: int, min_rows: int = 1) -> list[Write]:
        """The newest first. The index leads to a few transactions, and only their rows are grouped."""
        where, values = wanted.sql()
        enough = "count(*) >= %s OR bool_or(truncated IS NOT NULL)"
        sql = f"SELECT began FROM {{log}} WHERE {where} GROUP BY 1 HAVING {enough} ORDER BY 1 DESC LIMIT %s"
        starts = [start for (start,) in self.query(sql, [*values, min_rows, limit])]
        return self.grouped(starts, wanted, limit)

    def grouped(self, starts: Sequence[datetime], wanted: Filter, limit: int | None) -> list[Write]:
        where, values = wanted.sql()
        return [Write(*row) for row in self.query(_GROUPS.replace("{where}", where), [list(starts), *values, limit])]

    def largest(self, wanted: Filter, fewest: int) -> list[Write]:
        """All but inserts. A transaction's statements count together: a loop of updates is as wide as one statement."""
        where, values = wanted.sql()
        bounds, ends = wanted.sql(by_index_alone=True)
        # Counted in the index's order: hashing a million transactions would spill to the server's disk.
        sql = f"""(SELECT began FROM {{log}} WHERE {bounds} GROUP BY 1 HAVING count(*) >= %s ORDER BY 1)
            UNION ALL SELECT began FROM {{log}} WHERE operation = 'TRUNCATE' AND {where}"""
        sql = f"""SELECT min(id), max(id), table_name, operation, sum(coalesce(truncated, 1))::bigint, min(at), began,
                txid, NULL, role, set_role, application, false, max(at)
            FROM {{log}} WHERE began = ANY(ARRAY({sql})) AND operation <> 'INSERT' AND {where}
            GROUP BY began, txid, table_name, operation, role, set_role, application
            HAVING count(*) >= %s OR operation = 'TRUNCATE' ORDER BY 5 DESC LIMIT 1000"""
        return [Write(*row) for row in self.query(sql, [*ends, fewest, *values, *values, fewest])]

    def row_id(self, table_name: str, key: Mapping[str, Any]) -> str | None:
        """The `row_id` of the row with these values, if the log has that column and they hold the table's key."""
        if not self.has("row"):
            return None
        columns = find_table(self.database, self.real_name(table_name)).key
        return str(key[columns[0]]) if len(columns) == 1 and columns[0] in key else None

    def real_name(self, table_name: str) -> str:
        """Of a table as the log spells it."""
        return table_name

    def entries_of(self, write: Write) -> tuple[str, list[Any]]:
        test = "began = %s AND txid = %s AND id BETWEEN %s AND %s AND table_name = %s AND operation = %s"
        return test, [write.began, write.transaction, write.id, write.last_id, write.table, write.operation]

    def table_name(self, spelled: str) -> str:
        """As the log has it. A table that has been dropped may still be there."""
        try:
            table = find_table(self.database, spelled)
        except WrongCall:
            names = [spelled, f"public.{spelled}"]
            if found := self.query("SELECT table_name FROM {log} WHERE table_name = ANY(%s::text[]) LIMIT 1", [names]):
                return str(found[0][0])
            raise
        sql = (
            "SELECT name FROM agent_debug.audited WHERE relation IN (%s::bigint::oid, "
            "pg_partition_root(%s::bigint::oid))"
        )
        return str((self.query(sql, [table.oid] * 2) or [(table.name,)])[0][0])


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

    def doubt(self, tables: Sequence[str], role: str | None = None) -> str | None:
        """Why it proves nothing that the log has no write to these tables, or to any."""
        if Lookups(self.database).hides_rows(self.table):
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


def open_logs(backend: Backend, database: Postgres, *, may_scan: bool = False) -> list[AuditLog]:
    """The one that the settings name, then ours, then those that are discovered where none is named."""
    options = backend.table("audit", SETTINGS)
    ours = [AuditLog(database)] if is_set_up(database, "audit") else []
    if "table" in options:
        return [_named(database, options, may_scan), *ours]
    if "audit.table" in backend.switched_off:
        return ours
    return [*ours, *_discovered(database, options, may_scan)]


def open_log(backend: Backend, database: Postgres) -> AuditLog | None:
    """The first of `open_logs`, for a caller that reads one."""
    logs = open_logs(backend, database)
    return first_of(logs) if logs else None


def first_of(logs: Sequence[AuditLog], remedy: str = "") -> AuditLog:
    """Ours gives way once it audits no table. Between two that were discovered there is no choosing."""
    if len(logs) > 1 and logs[0].is_own and not logs[0].is_in_use:
        logs = logs[1:]
    if len(logs) > 1 and isinstance(logs[0], UsersLog) and logs[0].is_discovered:
        names = " or ".join(log.name for log in logs)
        raise WrongCall(f"the audit log may be {names}", f"{remedy}set table {IN_SETTINGS}")
    return logs[0]


def _columns(table: Table, options: Mapping[str, Any]) -> dict[str, str]:
    return layouts.with_the_rest(table, usual_columns(table, layouts.USUAL, options))


def _named(database: Postgres, options: Mapping[str, Any], may_scan: bool) -> UsersLog:
    table = table_with_indexes(database, options["table"])
    columns = _columns(table, options)
    needed = ["time", "table"]
    if "changes" not in columns and not columns.keys() >= {"old", "new"}:
        needed.append("operation")
    for name in needed:
        if name not in columns:
            raise WrongCall(f"{table.name} has no usual column for the {name}", f"set {name}_column {IN_SETTINGS}")
    timeline = Timeline(database, table, columns["time"], may_scan=may_scan)
    return UsersLog(database, timeline, columns, is_discovered=False)


def _discovered(database: Postgres, options: Mapping[str, Any], may_scan: bool) -> list[UsersLog]:
    named_columns = {column for name, column in options.items() if name.endswith("_column")}
    logs = []
    tables = readable_tables(database, with_extensions=True)
    for table in (table for table in tables if named_columns <= table.columns.keys()):
        columns = _columns(table, options)
        if layouts.may_have_other_names(table, columns):
            columns = layouts.by_their_values(table, columns, _first_entries(database, table), tables)
        if layouts.is_audit_table(columns):
            timeline = Timeline(database, table, columns["time"], may_scan=may_scan)
            logs.append(UsersLog(database, timeline, columns, is_discovered=True))
    return [log for log in logs if _is_about_tables(log)]


def _first_entries(database: Postgres, table: Table) -> list[Row]:
    try:
        return Lookups(database).sample(table)
    except Unreadable:
        database.release()
        return []


def _is_about_tables(log: UsersLog) -> bool:
    """A restaurant's `table_name` and a document's `entity_type` name no table of the database."""
    try:
        if log.logged_names:
            return bool(log.logged_tables)
    except Unreadable:  # whoever reads it meets the same error, and reports it
        log.database.release()
    return layouts.names_tables_outright(log.columns)
