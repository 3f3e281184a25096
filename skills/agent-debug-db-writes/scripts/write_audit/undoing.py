"""`undo-sql`. The SQL takes its values from the log as it runs, so it is short and holds none of them."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from _shared import output
from _shared.audit.coverage import audited_tables
from _shared.audit.log import OWN, AuditLog, Filter, Write, open_log
from _shared.databases import connect_postgres
from _shared.errors import Unreadable, WrongCall
from _shared.postgres import literal, quoted
from _shared.settings import Backend
from _shared.text import escape, listed

from .definitions import EXACT_TEXT, text_of

_MOST_STATEMENTS = 20_000
_TABLE = """
SELECT nspname::text, relname::text, relkind = 'r',
       EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid AND confdeltype IN ('c', 'n', 'd')),
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgname !~ '^agent_debug_')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = %s::bigint::oid"""
_COLUMNS = """
SELECT attname::text, format_type(atttypid, atttypmod), attgenerated <> '',
       EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY(indkey))
FROM pg_attribute WHERE attrelid = %s::bigint::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_LOGGED = """
SELECT key, bool_or(old -> key IS DISTINCT FROM new -> key) FROM {log}, jsonb_object_keys(coalesce(old, new)) key
WHERE {where} GROUP BY 1"""


@dataclass(frozen=True)
class _Target:
    name: str
    only: str
    types: dict[str, str]  # of the logged columns that it still has
    key: list[str]
    writable: list[str]
    changed: list[str]
    cautions: list[str]


def print_undo(backend: Backend, args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exits:
        log = open_log(backend, connect_postgres(backend, exits))
        if log is None or not log.is_own:
            raise Unreadable("only our own audit log has values exact enough to restore", "run `install --table NAME`")
        log.database.query(
            "SELECT set_config('search_path', 'pg_catalog', true)"
        )  # so that types come with their schemas
        oids = {it.table: it.oid for it in audited_tables(log.database)}
        statements = [[(write, _target(log, write, oids)) for write in group] for group in _statements(log, args)]
    lines = [
        "-- Nothing has been run. Each statement reports the rows that it "
        "restored; a row that has changed since is spared.",
        *(
            f"-- Caution: {escape(it)}"
            for it in dict.fromkeys(c for group in statements for _, t in group for c in t.cautions)
        ),
        "BEGIN;",
        *(f"SET LOCAL {name} = {value};" for name, value in EXACT_TEXT.items()),
    ]
    for group in statements:
        # One statement, so that foreign keys are checked when all its tables are back.
        parts = [f"undo_{write.id} AS (\n{_reversal(write, target)}\n    RETURNING 1)" for write, target in group]
        counts = [
            f"SELECT {it.id} AS write, {it.rows} AS written, count(*) AS restored FROM undo_{it.id}" for it, _ in group
        ]
        lines.append("WITH " + ",\n".join(parts) + "\n" + "\nUNION ALL ".join(counts) + ";")
    output.print_whole("\n".join([*lines, "COMMIT;"]))
    return 0


def _statements(log: AuditLog, args: argparse.Namespace) -> list[list[Write]]:
    """The last first."""
    column, number = ("txid", args.transaction) if args.write is None else ("id", args.write)
    found = log.query(
        f"SELECT began, txid, statement FROM {{log}} WHERE {column} = %s ORDER BY id DESC LIMIT 1", [number]
    )
    if not found:
        raise WrongCall(
            f"the log has no {'transaction' if args.write is None else 'write'} {number}", "take an id from `show`"
        )
    writes = log.grouped([found[0][0]], Filter(transaction=found[0][1]), 10**9)
    writes = [write for write in writes if args.write is None or write.statement == found[0][2]]
    if len(writes) > _MOST_STATEMENTS:
        raise WrongCall(f"that transaction has {len(writes):,} statements", "restore it from a backup, or by --write")
    for write in writes:
        if write.operation == "TRUNCATE" or write.lacks_values:
            cause = f"the rows of write {write.id} ({write.operation} {write.table}) are not in the log"
            raise Unreadable(cause, "restore them from a backup; other statements can be reversed by --write")
    return [list(group) for _, group in itertools.groupby(writes, key=lambda write: write.statement)]


def _target(log: AuditLog, write: Write, oids: dict[str, int | None]) -> _Target:
    if (oid := oids.get(write.table)) is None:
        raise Unreadable(f"{write.table} was dropped, or is no longer audited", "create it, and run `install` on it")
    ((schema, relation, is_plain, cascades, has_triggers),) = log.database.query(_TABLE, [oid])
    where, values = write.where()
    logged, columns = dict(log.query(_LOGGED.replace("{where}", where), values)), log.database.query(_COLUMNS, [oid])
    types = {name: kind for name, kind, _, _ in columns if name in logged}
    key = [name for name, _, _, is_key in columns if is_key]
    key = key if types.keys() >= set(key) else []
    writable = [name for name, _, is_generated, _ in columns if name in logged and not is_generated]
    absent, gone = [row[0] for row in columns if row[0] not in logged], [name for name in logged if name not in types]
    cautions = {
        f"the log has no values for {listed(absent)}, which cannot be restored": absent and write.operation != "INSERT",
        f"it no longer has {listed(gone)}": gone,
        "deleting its new rows also changes the rows that refer to them": cascades and write.operation == "INSERT",
        "its own triggers fire again, and may set columns such as updated_at": has_triggers,
        "it has no key, so running this twice restores deleted rows twice": not key and write.operation == "DELETE",
    }
    said = [f"{write.table}: {caution}" for caution, applies in cautions.items() if applies]
    changed = [name for name in writable if logged[name]]
    return _Target(quoted(schema, relation), "ONLY " * is_plain, types, key, writable, changed, said)


def _reversal(write: Write, target: _Target) -> str:
    def value(image: str, column: str) -> str:
        return f"(a.{image} ->> {literal(column)})::{target.types[column]}"

    def texts(values: Iterator[str]) -> str:
        return f"ARRAY[{', '.join(map(text_of, values))}]::text[]"

    rows = f"began = {literal(write.began.isoformat())} AND id BETWEEN {write.id} AND {write.last_id}"
    rows += (
        f" AND txid = {write.transaction} AND table_name = {literal(write.table)} AND operation = '{write.operation}'"
    )
    logged, table = f"(SELECT * FROM {OWN} WHERE {rows}) a", target.only + target.name
    if write.operation == "DELETE":
        names, values = ", ".join(map(quoted, target.writable)), ", ".join(value("old", it) for it in target.writable)
        return (
            f"    INSERT INTO {target.name} ({names}) OVERRIDING SYSTEM VALUE\n    "
            f"SELECT {values}\n    FROM {logged} ORDER BY id" + (" ON CONFLICT DO NOTHING" if target.key else "")
        )
    now, then = texts(f"t.{quoted(it)}" for it in target.types), texts(value("new", it) for it in target.types)
    if target.key:
        tests: Sequence[str] = [
            *(f"t.{quoted(it)} = {value('new', it)}" for it in target.key),
            f"{now}\n      = {then}",
        ]
    else:  # equal rows are paired off, so that no more of them are touched than were written
        numbered = "SELECT {}, row_number() OVER (PARTITION BY image) AS n FROM (SELECT {}, {} AS image FROM {}) i"
        written = numbered.format("old, image", "old", then, logged)
        present = numbered.format("part, place, image", "t.tableoid AS part, t.ctid AS place", now, f"{table} t")
        logged, tests = (
            f"({written}) a\n    JOIN ({present}) p USING (image, n)",
            ["t.tableoid = p.part", "t.ctid = p.place"],
        )
    where = "\n      AND ".join(tests)
    if write.operation == "INSERT":
        return f"    DELETE FROM {table} t USING {logged}\n    WHERE {where}"
    if not target.changed:
        return f"    DELETE FROM {table} WHERE false -- it changed no logged value"
    settings = ", ".join(f"{quoted(it)} = {value('old', it)}" for it in target.changed)
    return f"    UPDATE {table} t SET {settings}\n    FROM {logged}\n    WHERE {where}"
