"""`install` and `uninstall`."""

import argparse
import contextlib
import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from _shared.databases import connect_postgres, own_schema
from _shared.databases.postgres import Postgres, literal, quoted
from _shared.databases.tables import Table, find_table
from _shared.display import output
from _shared.display.text import counted, listed
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.settings import Backend

from . import definitions, secret_columns, triggers

_KNOWN = """
SELECT name, function, excluded, included,
       (SELECT obj_description(oid, 'pg_proc') FROM pg_proc
        WHERE proname = function AND pronamespace = 'agent_debug'::regnamespace)
FROM agent_debug.audited WHERE relation = %s::bigint::oid"""
_PLACES = "SELECT attname::text, attnum, attgenerated = 'v' FROM pg_attribute WHERE attrelid = %s::bigint::oid"
_IN_THE_WAY = """
SELECT relation::text, name = %(name)s FROM agent_debug.audited JOIN pg_class c ON c.oid = relation
WHERE c.oid <> %(oid)s::bigint::oid AND (name = %(name)s OR pg_partition_root(c.oid) = %(oid)s::bigint::oid)"""
_PATIENCE = 0.8  # of --timeout, which ends the statement itself


@dataclass(frozen=True)
class Change:
    """To one table. Each piece of SQL is a transaction: the table's own, then one for each partition."""

    table: str
    pieces: list[str]
    done: str


def install(backend: Backend, args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        tables = [_auditable(database, name) for name in args.tables]
        columns = [column for table in tables for column in table.columns]
        for column in {*(args.exclude or ()), *(args.include or ())} - set(columns):
            raise WrongCall(
                f"no column is called {column!r}{did_you_mean(column, columns)}", f"there are: {listed(columns)}"
            )
        changes = [_installing(database, table, args) for table in tables]
    readable = "audit_log", "audited", "staged", "audit_log_id_seq", "staged_id_seq"  # pg_dump reads sequences
    grants = own_schema.grants(args.reader, f"SELECT ON {', '.join(f'agent_debug.{it}' for it in readable)}")
    trying = "SELECT ON agent_debug.staged, agent_debug.audited", "EXECUTE ON FUNCTION agent_debug.effect()"
    grants += own_schema.grants(args.stager, *trying, "INSERT (statement, effect) ON agent_debug.staged")
    grants += own_schema.grants(args.approver, *trying, "UPDATE (status, decided_by, decided_at) ON agent_debug.staged")
    first = own_schema.setup_sql("audit", definitions.SHARED + definitions.REVOKE + grants)
    note = "the role that installed this, and a table's owner, can switch it off; `grants --role R` tells if R can"
    return _apply(backend, args, [first], changes, [note])


def uninstall(backend: Backend, args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        own_schema.require_set_up(database, "audit")
        changes = [_uninstalling(database, name) for name in args.tables]
    return _apply(backend, args, [], changes, [])


def _apply(
    backend: Backend, args: argparse.Namespace, first: list[str], changes: Sequence[Change], notes: list[str]
) -> int:
    """A table that stays busy does not keep the others from being done."""
    if args.print_sql:
        pieces = [*first, *(piece for change in changes for piece in change.pieces)]
        output.print_whole("\n\n".join(map(own_schema.as_transaction, pieces)))
        return 0
    lines, failures = [], []
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=True)
        for piece in first:
            database.execute(f"{piece}COMMIT")
        for change in changes:
            if failure := _run(database, change):
                failures.append(failure)
            lines.append(f"not done: {failure.cause}" if failure else change.done)
    if len(failures) == len(changes) == 1:
        raise failures[0]
    output.print_text([f"database: {database.label}", *lines, *notes])
    if failures:
        raise Unreadable(f"{len(failures)} of {counted(len(changes), 'table')} not done", failures[0].remedy)
    return 0


def _run(database: Postgres, change: Change) -> Unreadable | None:
    for finished, piece in enumerate(change.pieces):
        try:
            database.execute(f"{piece}COMMIT")  # in one message, so that no lock is held while the server waits for us
        except Unreadable as error:
            database.release()
            part = f" (after {finished} of {len(change.pieces)} steps)" if finished else ""
            return Unreadable(f"{change.table}{part}: {error.cause}", error.remedy)
    return None


def _uninstalling(database: Postgres, name: str) -> Change:
    patience, pieces = database.timeout * _PATIENCE, []
    dropped = "SELECT name, function FROM agent_debug.audited WHERE name IN (%s, 'public.' || %s)"
    known = database.query(f"{dropped} AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)", [name] * 2)
    if not known:
        table = find_table(database, name)
        known, parts = database.query(_KNOWN, [table.oid]), triggers.parts_of(database, table.oid)
        pieces = [triggers.removing(it, patience, is_table=it is parts[0]) for it in parts if it.has_triggers]
    for logged_as, function, *_ in known:  # CASCADE reaches a partition that was detached since
        drop = triggers.retrying([f"DROP FUNCTION IF EXISTS {quoted('agent_debug', function)}() CASCADE"], patience)
        pieces.append(f"DELETE FROM agent_debug.audited WHERE name = {literal(logged_as)};\n{drop}")
    return Change(name, pieces, f"{name}: {'no longer audited; its log is kept' if known else 'was not audited'}")


def _auditable(database: Postgres, name: str) -> Table:
    table = find_table(database, name)
    if table.kind not in "rp" or table.schema == "agent_debug":
        raise WrongCall(f"{table.name} is a view, a foreign table or one of ours", "name a table that holds the rows")
    ((root,),) = database.query(
        "SELECT nullif(pg_partition_root(%s::bigint::oid), %s::bigint::oid)::text", [table.oid] * 2
    )
    if root:
        raise WrongCall(f"{table.name} is a partition", f"install on {root}, which covers all of them")
    is_set_up = own_schema.is_set_up(database, "audit")
    for other, has_the_name in database.query(_IN_THE_WAY, {"name": table.name, "oid": table.oid}) if is_set_up else ():
        why = (
            f"is still logged as {table.name}" if has_the_name else f"is a partition of {table.name}, audited by itself"
        )
        raise WrongCall(f"{other} {why}", f"first run: uninstall --table {shlex.quote(other)}")
    return table


def _installing(database: Postgres, table: Table, args: argparse.Namespace) -> Change:
    """An earlier install's choice of secret columns stands, so that repeating it never starts to log one."""
    known = database.query(_KNOWN, [table.oid]) if own_schema.is_set_up(database, "audit") else []
    fresh = f"log_{hashlib.sha256(f'{table.oid} {table.name}'.encode()).hexdigest()[:16]}"
    logged_as, function, excluded, included, rule = known[0] if known else (table.name, fresh, [], [], None)
    if lost := [name for name in excluded if name not in table.columns and not (args.exclude or args.include)]:
        raise WrongCall(
            f"{table.name} no longer has the secret column {listed(lost)}",
            "give --exclude with its new name; if it was dropped, uninstall first",
        )
    mistaken = [] if rule == secret_columns.RULE else secret_columns.wrongly_left_out(excluded, table.columns)
    named = {*excluded} - {*mistaken} | {*(args.exclude or ())}
    included = [it for it in table.columns if it in {*included, *(args.include or ())} - {*(args.exclude or ())}]
    secrets = [
        name
        for name, kind in table.columns.items()
        if (name in named or secret_columns.looks_secret(name, kind)) and name not in included
    ]
    found, parts = database.query(_PLACES, [table.oid]), triggers.parts_of(database, table.oid)
    places, virtual = {it[0]: it[1] for it in found if it[0] in secrets}, [it[0] for it in found if it[2]]
    spelled = quoted("agent_debug", function)
    sql = own_schema.ONE_AT_A_TIME + definitions.row_function(spelled, logged_as, table.columns, places, virtual)
    sql += f"COMMENT ON FUNCTION {spelled}() IS {literal(secret_columns.RULE)};{definitions.REVOKE}"
    if table.kind == "p":  # its owner could not add a partition without this
        sql += f"GRANT EXECUTE ON FUNCTION {spelled}() TO {quoted(parts[0].owner)};\n"
    lists = [f"ARRAY[{', '.join(map(literal, names))}]::text[]" for names in (secrets, included)]
    row = ", ".join((literal(logged_as), parts[0].regclass, literal(function), *lists))
    sql += f"INSERT INTO agent_debug.audited VALUES ({row})\nON CONFLICT (name) DO UPDATE SET "
    sql += ", ".join(f"{name} = excluded.{name}" for name in ("relation", "function", "excluded", "included"))
    sql += ";\n" if known else ", installed_at = now();\n"  # it takes the name of a table that was dropped
    patience = database.timeout * _PATIENCE
    pieces = [sql + triggers.adding(parts[0], logged_as, function, patience)]
    pieces += [triggers.adding(part, logged_as, None, patience) for part in parts[1:]]
    notes = [f"left out of the log: {listed(secrets)}"]
    if taken_in := [name for name in mistaken if name not in secrets]:
        notes.append(f"logged from now on: {listed(taken_in)}")
    if not table.key:
        notes.append("it has no primary key")
    if table.kind == "p":
        notes.append(f"{len(parts) - 1} partitions; run this again after adding one")
    return Change(table.name, pieces, f"audited: {table.name} ({'; '.join(notes)})")
