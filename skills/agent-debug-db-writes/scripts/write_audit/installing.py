"""`install` and `uninstall`."""

import argparse
import contextlib
import hashlib
import shlex
from typing import Any

from _shared import own_schema
from _shared.audit.coverage import ROW_TRIGGER, STATEMENT_TRIGGER, TRUNCATE_TRIGGER
from _shared.databases import connect_postgres
from _shared.errors import WrongCall, did_you_mean
from _shared.masking import is_secret_name
from _shared.postgres import Postgres, literal, quoted
from _shared.settings import Backend
from _shared.tables import Table, find_table
from _shared.text import listed

from . import definitions

_PARTS = """
SELECT nspname::text, relname::text, relkind = 'r' OR c.oid = root, pg_get_userbyid(relowner)::text
FROM (SELECT %s::bigint::oid) r(root), pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind <> 'f' AND (c.oid = root OR c.oid IN (SELECT relid FROM pg_partition_tree(root)))
    ORDER BY c.oid <> root, 1, 2"""
_KNOWN = "SELECT name, function, excluded, included FROM agent_debug.audited WHERE relation = %s::bigint::oid"
_PLACES = "SELECT attname::text, attnum, attgenerated = 'v' FROM pg_attribute WHERE attrelid = %s::bigint::oid"
_IN_THE_WAY = """
SELECT relation::text, name = %(name)s FROM agent_debug.audited JOIN pg_class c ON c.oid = relation
WHERE c.oid <> %(oid)s::bigint::oid AND (name = %(name)s OR pg_partition_root(c.oid) = %(oid)s::bigint::oid)"""


def install(backend: Backend, args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        tables = [_auditable(database, name) for name in args.tables]
        columns = [column for table in tables for column in table.columns]
        for column in {*(args.exclude or ()), *(args.include or ())} - set(columns):
            raise WrongCall(
                f"no column is called {column!r}{did_you_mean(column, columns)}", f"there are: {listed(columns)}"
            )
        pieces = [_for_table(database, table, args) for table in tables]
    readable = "audit_log", "audited", "staged", "audit_log_id_seq", "staged_id_seq"  # pg_dump reads sequences
    grants = own_schema.grants(args.reader, f"SELECT ON {', '.join(f'agent_debug.{it}' for it in readable)}")
    trying = "SELECT ON agent_debug.staged, agent_debug.audited", "EXECUTE ON FUNCTION agent_debug.effect()"
    grants += own_schema.grants(args.stager, *trying, "INSERT (statement, effect) ON agent_debug.staged")
    grants += own_schema.grants(args.approver, *trying, "UPDATE (status, decided_by, decided_at) ON agent_debug.staged")
    body = definitions.SHARED + "".join(sql for sql, _ in pieces) + definitions.REVOKE + grants
    done = [line for _, line in pieces]
    done.append(
        "the role that installed this, and a table's owner, can switch it off; `grants --role R` tells if R can"
    )
    return own_schema.apply(backend, args, own_schema.setup_sql("audit", body), done)


def uninstall(backend: Backend, args: argparse.Namespace) -> int:
    sql, done = "", []
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        own_schema.require_set_up(database, "audit")
        for name in args.tables:
            dropped = "SELECT name, function FROM agent_debug.audited WHERE name IN (%s, 'public.' || %s)"
            known = database.query(f"{dropped} AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)", [name] * 2)
            if not known:
                table = find_table(database, name)
                known = database.query(_KNOWN, [table.oid])
                sql += _without_triggers(database.query(_PARTS, [table.oid]))
            for logged_as, function, *_ in known:  # CASCADE reaches a partition that was detached since
                sql += f"DROP FUNCTION IF EXISTS {quoted('agent_debug', function)}() CASCADE;\n"
                sql += f"DELETE FROM agent_debug.audited WHERE name = {literal(logged_as)};\n"
            done.append(f"{name}: {'no longer audited; its log is kept' if known else 'was not audited'}")
    return own_schema.apply(backend, args, sql, done)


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


def _for_table(database: Postgres, table: Table, args: argparse.Namespace) -> tuple[str, str]:
    """An earlier install's choice of secret columns stands, so that repeating it never starts to log one."""
    known = database.query(_KNOWN, [table.oid]) if own_schema.is_set_up(database, "audit") else []
    fresh = f"log_{hashlib.sha256(f'{table.oid} {table.name}'.encode()).hexdigest()[:16]}"
    logged_as, function, excluded, included = known[0] if known else (table.name, fresh, [], [])
    if lost := [name for name in excluded if name not in table.columns and not (args.exclude or args.include)]:
        raise WrongCall(
            f"{table.name} no longer has the secret column {listed(lost)}",
            "give --exclude with its new name; if it was dropped, uninstall first",
        )
    included = [it for it in table.columns if it in {*included, *(args.include or ())} - {*(args.exclude or ())}]
    named = {*excluded, *(args.exclude or ())}
    secrets = [it for it in table.columns if (it in named or is_secret_name(it)) and it not in included]
    found, parts = database.query(_PLACES, [table.oid]), database.query(_PARTS, [table.oid])
    places, virtual = {it[0]: it[1] for it in found if it[0] in secrets}, [it[0] for it in found if it[2]]
    spelled, root = quoted("agent_debug", function), quoted(table.schema, table.relation)
    sql = definitions.row_function(spelled, logged_as, table.columns, places, virtual)
    sql += _without_triggers(parts)
    sql += (
        f"CREATE TRIGGER {ROW_TRIGGER} AFTER INSERT OR UPDATE OR DELETE ON {root} "
        f"FOR EACH ROW EXECUTE FUNCTION {spelled}();\n"
    )
    for schema, relation, holds_rows, _ in parts:  # a partition inherits row triggers only
        part, triggers = quoted(schema, relation), [ROW_TRIGGER, STATEMENT_TRIGGER]
        sql += f"CREATE TRIGGER {STATEMENT_TRIGGER} BEFORE INSERT OR UPDATE OR DELETE ON {part} FOR EACH STATEMENT\n"
        sql += "    WHEN (pg_trigger_depth() = 0) EXECUTE FUNCTION agent_debug.mark_statement();\n"
        if holds_rows:
            triggers.append(TRUNCATE_TRIGGER)
            sql += f"CREATE TRIGGER {TRUNCATE_TRIGGER} BEFORE TRUNCATE ON {part} FOR EACH STATEMENT\n"
            sql += f"    EXECUTE FUNCTION agent_debug.log_truncate({literal(logged_as)});\n"
        sql += f"ALTER TABLE {part} {', '.join(f'ENABLE ALWAYS TRIGGER {it}' for it in triggers)};\n"
    # Its owner could not add a partition without this.
    sql += f"GRANT EXECUTE ON FUNCTION {spelled}() TO {quoted(parts[0][3])};\n" if table.kind == "p" else ""
    lists = [f"ARRAY[{', '.join(map(literal, names))}]::text[]" for names in (secrets, included)]
    row = ", ".join((literal(logged_as), literal(_as_regclass(table)), literal(function), *lists))
    sql += (
        f"INSERT INTO agent_debug.audited VALUES ({row})\nON CONFLICT (name) "
        "DO UPDATE SET relation = excluded.relation,"
    )
    sql += " function = excluded.function, excluded = excluded.excluded, included = excluded.included"
    sql += ";\n" if known else ", installed_at = now();\n"  # it takes the name of a table that was dropped
    notes = [f"left out of the log: {listed(secrets)}", *(["it has no primary key"] if not table.key else [])]
    notes += [f"{len(parts) - 1} partitions; run this again after adding one"] if table.kind == "p" else []
    return sql, f"audited: {table.name} ({'; '.join(notes)})"


def _without_triggers(parts: list[tuple[Any, ...]]) -> str:
    drops = [
        (ROW_TRIGGER, parts[0]),
        *((name, part) for part in parts for name in (STATEMENT_TRIGGER, TRUNCATE_TRIGGER)),
    ]
    return "".join(f"DROP TRIGGER IF EXISTS {name} ON {quoted(*part[:2])};\n" for name, part in drops)


def _as_regclass(table: Table) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in (table.schema, table.relation))
