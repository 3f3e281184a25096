"""A claim about a row, against the table and the audit log. Names are looked up, and values are bound."""

import json
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .. import times
from ..audit.coverage import audited_tables
from ..audit.log import AuditLog, Filter, Write
from ..errors import WrongCall
from ..masking import is_secret_name
from ..postgres import Postgres, identifier
from ..tables import Table, find_table
from ..text import counted, cut, listed
from .records import Claim, Status

Finding = tuple[Status, str]
_WRITES = 500


class RowChecks:
    def __init__(self, database: Postgres, log: AuditLog | None) -> None:
        self.database, self.log = database, log
        self.tables: dict[str, Table] = {}
        self.recording = (
            {it.table for it in audited_tables(database) if it.is_recording} if log and log.is_own else set()
        )
        self.claimed: dict[tuple[str, str], set[int]] = {}  # the log's ids, by table and operation
        self.claimed_writes: set[int] = set()

    def check(self, claim: Claim, start: datetime | None, end: datetime | None) -> Finding:
        try:
            table = self.tables.get(claim.subject) or self.tables.setdefault(
                claim.subject, find_table(self.database, claim.subject)
            )
        except WrongCall as error:
            return Status.UNVERIFIABLE, error.cause
        named = {**claim.key, **claim.values}
        if strange := [name for name in named if name not in table.columns]:
            return Status.UNVERIFIABLE, f"{table.name} has no column {listed(strange)}"
        if any(map(is_secret_name, named)) or None in claim.key.values():
            return Status.UNVERIFIABLE, "it names a secret column, or its key has no value"
        if not named:
            return self._any_write(claim, table, start, end)
        key, values = (claim.key, claim.values) if claim.key else (claim.values, {})
        logged = self._logged(claim, table, key, start)
        match, parameters = _equal(table, key)
        columns = "".join(
            f", {_equal(table, {name: it})[0]}, left(t.{identifier(name)}::text, 5000)" for name, it in values.items()
        )
        order = " ORDER BY " + ", ".join(f"{2 * n + 2} DESC" for n in range(len(values))) if values else ""
        sql = f"SELECT 1{columns} FROM {table.sql} t WHERE {match}{order} LIMIT 1"
        rows = self.database.query(sql, [*_equal(table, values)[1], *parameters])
        is_hidden = not rows and self.database.query("SELECT row_security_active(%s::bigint::oid)", [table.oid])[0][0]
        wrong = [
            f"{name} is {cut(repr(rows[0][2 * n + 2]), 80)}"
            for n, name in enumerate(values)
            if rows and not rows[0][2 * n + 1]
        ]
        now = (
            "no such row exists" if not rows else f"the row exists, but {listed(wrong)}" if wrong else "the row exists"
        )
        if logged:
            return Status.CONFIRMED, f"{logged}; {now}" + (
                " now" if wrong or bool(rows) == (claim.operation == "delete") else ""
            )
        if is_hidden:
            return Status.UNVERIFIABLE, "row-level security may hide the row from this role"
        if bool(rows) == (claim.operation == "delete") or wrong:
            return Status.CONTRADICTED, now
        if start and self._was_watched(table, start):
            since = f"the audit log has no such write since {times.timestamp(start)}"
            if claim.operation == "update" and not values:
                return Status.CONTRADICTED, f"{now}, but {since}"
            now += f", though {since}"
        elif claim.operation == "update" and not values:
            return Status.UNVERIFIABLE, f"{now}, but the claim gives no values and no audit log covers its time"
        return Status.CONFIRMED, now + (" with those values" if values and "," not in now else "")

    def unclaimed(self, wanted: Filter) -> tuple[list[tuple[Write, int]], bool]:
        """Each write with the number of its rows that no claim explains, and whether all writes were compared."""
        writes = self.log.writes(wanted, _WRITES) if self.log else []
        explained: Counter[int] = Counter()
        for write in writes:
            ids = self.claimed.get((write.table, write.operation), ())
            where, values = write.where()
            if self.log and ids:
                explained[write.id] = self.log.query(
                    f"SELECT count(*) FROM {{log}} WHERE {where} AND id = ANY(%s::bigint[])", [*values, list(ids)]
                )[0][0]
            if write.id in self.claimed_writes:
                explained[write.id] = write.rows
        return [(it, it.rows - explained[it.id]) for it in writes if it.rows > explained[it.id]], len(writes) < _WRITES

    def _logged(self, claim: Claim, table: Table, key: Mapping[str, Any], start: datetime | None) -> str | None:
        if self.log is None:
            return None
        name, wanted = self.log.table_name(table.name), {**key, **claim.values}
        where, values = Filter(start, tables=[name]).sql()
        image = "old" if claim.operation == "delete" else "new"
        operations = ["INSERT", "UPDATE"] if claim.operation == "write" else [claim.operation.upper()]
        match, parameters = _equal(table, wanted, image)
        sql = f"SELECT id, operation, at, role FROM {{log}} WHERE {where} AND operation = ANY(%s::text[])"
        # CASE keeps the casts away from other tables' rows.
        sql += f" AND CASE WHEN table_name = %s AND {image} IS NOT NULL THEN {match} END ORDER BY id DESC LIMIT 10000"
        rows = self.log.query(sql, [*values, operations, name, *parameters])
        for number, operation, _, _ in rows:
            self.claimed.setdefault((name, operation), set()).add(number)
        return f"the audit log has its {rows[0][1]} at {times.timestamp(rows[0][2])} by {rows[0][3]}" if rows else None

    def _any_write(self, claim: Claim, table: Table, start: datetime | None, end: datetime | None) -> Finding:
        if self.log is None or start is None or end is None or claim.operation == "write":
            return Status.UNVERIFIABLE, "it names no row, so it needs an operation, a time and an audit log"
        name, operation = self.log.table_name(table.name), claim.operation.upper()
        if writes := self.log.writes(Filter(start, end, [name], operation), _WRITES):
            nearest = min(writes, key=lambda it: abs(it.time - (claim.time or end)))
            self.claimed_writes.add(nearest.id)
            return (
                Status.CONFIRMED,
                f"write {nearest.id}, the nearest in time, is its {operation} of "
                f"{counted(nearest.rows, 'row')} by {nearest.role}",
            )
        if self._was_watched(table, start):
            return Status.CONTRADICTED, f"the audit log has no {operation} of {name} around that time"
        return Status.UNVERIFIABLE, f"it names no row, and {name} was not audited at that time"

    def _was_watched(self, table: Table, start: datetime) -> bool:
        sql = "SELECT name FROM agent_debug.audited WHERE relation = %s::bigint::oid AND installed_at <= %s"
        return bool(self.recording) and any(
            name in self.recording for (name,) in self.database.query(sql, [table.oid, start])
        )


def _equal(table: Table, values: Mapping[str, Any], image: str | None = None) -> tuple[str, list[Any]]:
    """Compared as the column's type, so that 5 is 5.00. Its name comes from the catalogue."""
    tests, parameters = [], list[Any]()
    for name, value in values.items():
        kind = {"json": "jsonb", "character": "bpchar", "bit": "varbit"}.get(
            table.columns[name], table.columns[name]
        ).replace("%", "%%")
        ours = f"({image} ->> %s)" if image else f"t.{identifier(name)}"
        parameters += [name] if image else []
        if value is None:
            tests.append(f"{ours} IS NULL")
        elif isinstance(value, list) and kind.endswith("[]"):
            tests.append(f"to_jsonb({ours}::{kind}) = %s::jsonb")
        else:
            tests.append(f"{ours}::{kind} = %s::text::{kind}")
        parameters += (
            [] if value is None else [value if isinstance(value, str) and kind != "jsonb" else json.dumps(value)]
        )
    return " AND ".join(tests), parameters
