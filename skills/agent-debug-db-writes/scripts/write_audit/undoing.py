"""`undo-sql`. The SQL takes its values from the log as it runs, so it is short and holds none of them."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from _shared.checks.audit.log import AuditLog, Filter, Write
from _shared.databases import connect_postgres
from _shared.databases.own_schema import is_set_up
from _shared.databases.postgres import literal, quoted
from _shared.display.text import escape
from _shared.errors import Unreadable, WrongCall
from _shared.settings import Backend

from .definitions import EXACT_TEXT, text_of
from .undo_plan import Planner, Step

_MOST_STATEMENTS = 20_000


def undo_sql(backend: Backend, write_id: int | None, transaction: int | None, fires_triggers: bool) -> str:
    """For the statement of a write, or else for a whole transaction."""
    with contextlib.ExitStack() as exits:
        log = AuditLog(connect_postgres(backend, exits))
        if not is_set_up(log.database, "audit"):
            raise Unreadable("only our own audit log has values exact enough to restore", "run `install --table NAME`")
        log.database.use_schema("pg_catalog")  # types then come with their schemas
        planner = Planner(log.database, fires_triggers)
        statements = [steps for writes in _statements(log, write_id, transaction) if (steps := planner.steps(writes))]
    triggers = [] if fires_triggers else [trigger for table in planner.tables.values() for trigger in table.triggers]
    lines = [
        "-- Nothing has been run. Each statement reports the rows that it "
        "restored; a row that has changed since is spared.",
        *(f"-- Caution: {escape(caution)}" for caution in planner.cautions),
        "BEGIN;",
        "SET LOCAL lock_timeout = '5s';",
        *(f"SET LOCAL {name} = {value};" for name, value in EXACT_TEXT.items()),
        *(f"ALTER TABLE ONLY {trigger.table} DISABLE TRIGGER {trigger.name};" for trigger in triggers),
    ]
    for steps in statements:
        # One statement, so that foreign keys are checked when all its tables are back.
        parts = [f"undo_{at} AS (\n{_reversal(step)}\n    RETURNING 1)" for at, step in enumerate(steps)]
        counts = [
            f"SELECT {step.write} AS write, {step.rows} AS written, count(*) AS restored FROM undo_{at}"
            for at, step in enumerate(steps)
        ]
        lines.append("WITH " + ",\n".join(parts) + "\n" + "\nUNION ALL ".join(counts) + ";")
    if triggers:  # a table with checks pending cannot be altered
        lines.append("SET CONSTRAINTS ALL IMMEDIATE;")
    lines += [
        f"ALTER TABLE ONLY {trigger.table} ENABLE {'ALWAYS ' * trigger.is_always}TRIGGER {trigger.name};"
        for trigger in triggers
    ]
    return "\n".join([*lines, "COMMIT;"])


def _statements(log: AuditLog, write_id: int | None, transaction: int | None) -> list[list[Write]]:
    """The last first."""
    column, number = ("txid", transaction) if write_id is None else ("id", write_id)
    found = log.query(
        f"SELECT began, txid, statement FROM {{log}} WHERE {column} = %s ORDER BY id DESC LIMIT 1", [number]
    )
    if not found:
        raise WrongCall(
            f"the log has no {'transaction' if write_id is None else 'write'} {number}", "take an id from `show`"
        )
    ((began, txid, statement),) = found
    writes = log.grouped([began], Filter(transaction=txid), None)
    writes = [write for write in writes if write_id is None or write.statement == statement]
    if len(writes) > _MOST_STATEMENTS:
        raise WrongCall(f"that transaction has {len(writes):,} statements", "restore it from a backup, or by --write")
    for write in writes:
        if write.operation == "TRUNCATE" or write.lacks_values:
            cause = f"the rows of write {write.id} ({write.operation} {write.table}) are not in the log"
            raise Unreadable(cause, "restore them from a backup; other statements can be reversed by --write")
    return [list(group) for _, group in itertools.groupby(writes, key=lambda write: write.statement)]


def _reversal(step: Step) -> str:
    target = step.table

    def value(image: str, column: str) -> str:
        return f"(a.{image} ->> {literal(column)})::{target.types[column]}"

    def texts(values: Iterator[str]) -> str:
        return f"ARRAY[{', '.join(map(text_of, values))}]::text[]"

    def same_key(image: str) -> list[str]:
        return [f"t.{quoted(column)} = {value(image, column)}" for column in step.key]

    logged = f"({step.source}) a"
    table = "ONLY " * target.is_plain + target.sql
    if step.operation == "DELETE":
        names = ", ".join(map(quoted, step.writable))
        values = ", ".join(value("old", column) for column in step.writable)
        rest = "ORDER BY id" + " ON CONFLICT DO NOTHING" * bool(step.key)
        if step.key and target.has_deferrable_key:  # which ON CONFLICT refuses
            rest = f"WHERE NOT EXISTS (SELECT FROM {table} t WHERE {' AND '.join(same_key('old'))}) ORDER BY id"
        return (
            f"    INSERT INTO {target.sql} ({names}) OVERRIDING SYSTEM VALUE\n "
            f"   SELECT {values}\n    FROM {logged} {rest}"
        )
    now = texts(f"t.{quoted(column)}" for column in step.writable)
    then = texts(value("new", column) for column in step.writable)
    if step.key:
        tests: Sequence[str] = [*same_key("new"), f"{now}\n      = {then}"]
    else:  # equal rows are paired off, so that no more of them are touched than were written
        numbered = "SELECT {}, row_number() OVER (PARTITION BY image) AS n FROM (SELECT {}, {} AS image FROM {}) i"
        written = numbered.format("old, image", "old", then, logged)
        present = numbered.format("part, place, image", "t.tableoid AS part, t.ctid AS place", now, f"{table} t")
        logged = f"({written}) a\n    JOIN ({present}) p USING (image, n)"
        tests = ["t.tableoid = p.part", "t.ctid = p.place"]
    where = "\n      AND ".join(tests)
    if step.operation == "INSERT":
        return f"    DELETE FROM {table} t USING {logged}\n    WHERE {where}"
    if not step.changed:
        return f"    DELETE FROM {table} WHERE false -- it changed no logged value"
    settings = ", ".join(f"{quoted(column)} = {value('old', column)}" for column in step.changed)
    return f"    UPDATE {table} t SET {settings}\n    FROM {logged}\n    WHERE {where}"
