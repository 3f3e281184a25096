"""A claim about a row, against the table and the audit log. Names are looked up, and values are bound."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from ... import times
from ...databases.postgres import Postgres, identifier
from ...databases.tables import Table, find_table, hides_rows
from ...display.secret_names import is_secret
from ...display.text import counted, cut, listed
from ...errors import WrongCall
from ...files.json_stream import parsed
from ..audit.coverage import audited_tables
from ..audit.log import AuditLog, Filter, Write
from ..audit.sizes import in_words
from .records import Claim, Status

Finding = tuple[Status, str]
_WRITES = 500
_ROUNDED = """
SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::bigint::oid AND attnum > 0 AND format_type(atttypid, NULL) ~ '^(numeric|time)'"""


class RowChecks:
    def __init__(self, database: Postgres, log: AuditLog | None, role: str | None) -> None:
        self.database, self.log, self.role = database, log, role
        self.tables: dict[str, Table] = {}
        self.recording = (
            {it.table for it in audited_tables(database) if it.is_recording} if log and log.is_own else set()
        )
        self.claimed: dict[tuple[str, str], set[int]] = {}  # the log's ids, by table and operation
        self.claimed_writes: set[int] = set()

    def check(self, claim: Claim, start: datetime | None, end: datetime | None) -> Finding:
        status, evidence = self._check(claim, start, end)
        if status is Status.CONTRADICTED:
            self.database.require_current()
        return status, evidence

    def _table(self, name: str) -> Table:
        """With the types that round what is stored in them."""
        if name not in self.tables:
            table = find_table(self.database, name)
            self.tables[name] = replace(table, columns=table.columns | dict(self.database.query(_ROUNDED, [table.oid])))
        return self.tables[name]

    def _check(self, claim: Claim, start: datetime | None, end: datetime | None) -> Finding:
        try:
            table = self._table(claim.subject)
        except WrongCall as error:
            return Status.UNVERIFIABLE, error.cause
        named = {**claim.key, **claim.values}
        if strange := [name for name in named if name not in table.columns]:
            return Status.UNVERIFIABLE, f"{table.name} has no column {listed(strange)}"
        if any(is_secret(name, value) for name, value in named.items()) or None in claim.key.values():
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
        is_hidden = not rows and hides_rows(self.database, table)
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

    def explain(self, log: AuditLog, table: str, operation: str, entry: int) -> None:
        """For an entry that a learned link has given to a call."""
        if self.log and self.log.name == log.name:
            self.claimed.setdefault((table, operation), set()).add(entry)

    def unclaimed(self, wanted: Filter) -> tuple[list[tuple[Write, int]], bool]:
        """Each write with the number of its rows that no claim explains, and whether all writes were compared."""
        if self.log is None:
            return [], True
        readable = self.log.bounded(wanted)
        writes = self.log.writes(readable, _WRITES)
        explained: Counter[int] = Counter()
        for write in writes:
            ids = self.claimed.get((write.table, write.operation), ())
            where, values = self.log.entries_of(write)
            if ids:
                explained[write.id] = self.log.query(
                    f"SELECT count(*) FROM {{log}} WHERE {where} AND id = ANY(%s::bigint[])", [*values, list(ids)]
                )[0][0]
            if write.id in self.claimed_writes:
                explained[write.id] = write.rows
        left = [(write, write.rows - explained[write.id]) for write in writes if write.rows > explained[write.id]]
        return left, len(writes) < _WRITES and readable == wanted

    def _logged(self, claim: Claim, table: Table, key: Mapping[str, Any], start: datetime | None) -> str | None:
        if self.log is None:
            return None
        name, wanted = self.log.table_name(table.name), {**key, **claim.values}
        where, values = self.log.bounded(Filter(start, tables=[name], role=self.role)).sql()
        image = "old" if claim.operation == "delete" else "new"
        operations = ["INSERT", "UPDATE"] if claim.operation == "write" else [claim.operation.upper()]
        match, parameters = _equal(table, wanted, image)
        if (row_id := self.log.row_id(name, key)) is not None:  # such a log may hold only the values that changed
            others = {column: value for column, value in wanted.items() if column not in table.key}
            changed, changed_values = _equal(table, others, image)
            match = f"({match} OR row_id = %s AND {changed or 'true'})"
            parameters += [row_id, *changed_values]
        sql = f"SELECT id, operation, at, role FROM {{log}} WHERE {where} AND operation = ANY(%s::text[])"
        # CASE keeps the casts away from other tables' rows.
        sql += f" AND CASE WHEN table_name = %s AND {image} IS NOT NULL THEN {match} END ORDER BY id DESC LIMIT 10000"
        rows = self.log.query(sql, [*values, operations, name, *parameters])
        for number, operation, _, _ in rows:
            self.claimed.setdefault((name, operation), set()).add(number)
        if not rows:
            return None
        _, operation, time, role = rows[0]
        return f"the audit log has its {operation} at {times.timestamp(time)}" + (f" by {role}" if role else "")

    def _any_write(self, claim: Claim, table: Table, start: datetime | None, end: datetime | None) -> Finding:
        if claim.rows == 0:
            return Status.CONFIRMED, "its result says that it changed no row, so there is nothing to find"
        if self.log is None or start is None or end is None:
            return Status.UNVERIFIABLE, "it names no row, so it needs a time and an audit log"
        name = self.log.table_name(table.name)
        operations = ["INSERT", "UPDATE"] if claim.operation == "write" else [claim.operation.upper()]
        statements: dict[object, list[Write]] = {}
        for operation in operations:
            for write in self.log.writes(Filter(start, end, [name], operation, self.role), _WRITES):
                statements.setdefault((write.transaction, write.statement or write.id), []).append(write)

        def fits(writes: list[Write]) -> bool:
            return claim.rows in (None, sum(it.rows for it in writes))

        def is_taken(write: Write) -> bool:
            return write.id in self.claimed_writes or write.id in self.claimed.get((name, write.operation), ())

        if statements:
            said = claim.time or end
            writes = min(statements.values(), key=lambda it: (not fits(it), is_taken(it[0]), abs(it[0].time - said)))
            found = f"write {writes[0].id}, the nearest in time: {' and '.join(map(in_words, writes))}"
            if not fits(writes):
                return Status.UNVERIFIABLE, f"no write has its {counted(claim.rows or 0, 'row')}; there is {found}"
            self.claimed_writes.update(it.id for it in writes)
            return Status.CONFIRMED, found
        if not self._was_watched(table, start):
            return Status.UNVERIFIABLE, f"it names no row, and {name} was not audited at that time"
        none = (
            f"the audit log has no {' or '.join(operations)} of {name}"
            f"{f' by {self.role}' * bool(self.role)} around that time"
        )
        return Status.UNVERIFIABLE if claim.operation == "write" and not claim.rows else Status.CONTRADICTED, none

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
        value = parsed(value) if kind == "jsonb" else value  # a tool may be given the JSON's text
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
