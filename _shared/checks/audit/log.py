"""Our audit log or the user's own, under one set of column names, and the writes in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ...databases.own_schema import is_set_up
from ...databases.postgres import Postgres, identifier
from ...databases.tables import find_table
from ...errors import WrongCall
from ...settings import Backend

OWN = "agent_debug.audit_log"
_USUAL = {
    "id": "id event_id audit_id",
    "time": "at ts changed_at created_at logged_at action_tstamp_tx",
    "table": "table_name",
    "schema": "table_schema schema_name",
    "operation": "operation op action",
    "old": "old old_record old_data old_values old_row",
    "new": "new record new_data new_values new_row",
    "transaction": "txid transaction_id xact_id",
    "role": "role changed_by session_user_name user_name db_user",
}
SETTINGS: dict[str, Any] = {"table": str, "wide_rows": int, **{f"{name}_column": str for name in _USUAL}}
_LONGEST_TRANSACTION = "1 day"  # lets `since` use the index, which is by the start of the transaction
_GROUPS = """
SELECT min(id), max(id), table_name, operation, sum(coalesce(truncated, 1))::bigint, min(at), began, txid, statement,
       role, set_role, application, bool_or(problem IS NOT NULL)
FROM {log} WHERE began = ANY(%s::timestamptz[]) AND {where}
GROUP BY began, txid, statement, table_name, operation, role, set_role, application
ORDER BY began DESC, txid DESC, min(id) DESC LIMIT %s"""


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
        """`by_index_alone` lets more rows through."""
        tests: dict[str, Any] = {
            f"began >= %s::timestamptz - interval '{_LONGEST_TRANSACTION}'": self.since,
            "began <= %s": self.until,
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
    transaction: int
    statement: str | None
    role: str | None
    set_role: str | None
    application: str | None
    lacks_values: bool
    table_rows: int | None = None  # before it; for an INSERT, after
    share: float | None = None
    is_estimate: bool = False
    transaction_rows: int | None = None  # of this table and operation, over all its statements
    rows_sampled: int = 0
    columns: list[Any] = field(default_factory=list)

    def where(self) -> tuple[str, list[Any]]:
        test = "began = %s AND txid = %s AND id BETWEEN %s AND %s AND table_name = %s AND operation = %s"
        return test, [self.began, self.transaction, self.id, self.last_id, self.table, self.operation]


@dataclass(frozen=True)
class AuditLog:
    database: Postgres
    name: str
    sql: str  # a relation with our columns

    @property
    def is_own(self) -> bool:
        return self.name == OWN

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self.database.query(sql.replace("{log}", self.sql), parameters)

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

    def table_name(self, spelled: str) -> str:
        """As the log has it. A table that has been dropped may still be there."""
        try:
            table = find_table(self.database, spelled)
        except WrongCall:
            names = [spelled, f"public.{spelled}"]
            if found := self.query("SELECT table_name FROM {log} WHERE table_name = ANY(%s::text[]) LIMIT 1", [names]):
                return str(found[0][0])
            raise
        if not self.is_own:
            is_bare = self.query("SELECT FROM {log} WHERE table_name = %s LIMIT 1", [table.relation])
            return table.relation if is_bare else table.name
        sql = (
            "SELECT name FROM agent_debug.audited WHERE relation IN (%s::bigint::oid, "
            "pg_partition_root(%s::bigint::oid))"
        )
        return str((self.query(sql, [table.oid] * 2) or [(table.name,)])[0][0])


def open_log(backend: Backend, database: Postgres) -> AuditLog | None:
    options = backend.table("audit", SETTINGS)
    if "table" not in options:
        return AuditLog(database, OWN, f"{OWN} log") if is_set_up(database, "audit") else None
    table = find_table(database, options["table"])
    found = {name: table.column(options.get(f"{name}_column"), usual) for name, usual in _USUAL.items()}
    for name in ("id", "time", "table", "operation"):
        if found[name] is None:
            raise WrongCall(
                f"{table.name} has no usual column for the {name}", f"set {name}_column under [tool.agent-debug.audit]"
            )
    spelled = {name: identifier(column) if column else "NULL" for name, column in found.items()}
    began = f"{spelled['time']}::timestamptz"
    if found["transaction"]:
        began = f"min({began}) OVER (PARTITION BY {spelled['transaction']})"
    initial = f"upper(left({spelled['operation']}::text, 1))"
    sql = f"""(SELECT {spelled["id"]}::bigint AS id, {spelled["time"]}::timestamptz AS at, {began} AS began,
        coalesce({spelled["transaction"]}::text::bigint, 0) AS txid,
            concat_ws('.', {spelled["schema"]}, {spelled["table"]}) AS table_name,
        CASE {initial} WHEN 'I' THEN 'INSERT' WHEN 'U' THEN 'UPDATE' WHEN 'D' THEN 'DELETE'
            ELSE 'TRUNCATE' END AS operation,
        to_jsonb({spelled["old"] if found["old"] else "NULL::jsonb"}) AS old,
            to_jsonb({spelled["new"] if found["new"] else "NULL::jsonb"}) AS new,
        {spelled["role"]}::text AS role, NULL::text AS set_role, NULL::text AS application, NULL::text AS statement,
        NULL::bigint AS truncated, NULL::text AS problem, NULL::text[] AS changed_secrets FROM {table.sql}) log"""
    return AuditLog(database, table.name, sql)
