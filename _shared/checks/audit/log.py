"""Our audit log, and the writes in it. The backend's own is read under the same column names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from ...databases.postgres import Postgres
from ...databases.tables import Table, find_table
from ...errors import WrongCall

OWN = "agent_debug.audit_log"
_OWN_SQL = f"(SELECT *, began AS place, NULL::text AS row_id FROM {OWN}) log"
_LONGEST_TRANSACTION = "1 day"  # lets `since` use the index, which is by the start of the transaction
_GROUPS = """
SELECT min(id), max(id), table_name, operation, sum(coalesce(truncated, 1))::bigint, min(at), began, txid, statement,
       role, set_role, application, bool_or(problem IS NOT NULL), max(at)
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

    def among(self, tables: Sequence[Table]) -> dict[str, Table]:
        """Those of them that it records, by its name for each."""
        by_oid = {table.oid: table for table in tables}
        rows = self.query("SELECT name, relation::oid::bigint FROM agent_debug.audited")
        return {name: by_oid[oid] for name, oid in rows if oid in by_oid}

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
