"""`grants`: what a role can write, itself or as a role that it can become."""

import argparse
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from _shared import cli
from _shared.checks.audit.coverage import IS_AUDITED, Cascade, cascades
from _shared.databases import connect_postgres
from _shared.display import Display
from _shared.display.text import listed
from _shared.errors import WrongCall, did_you_mean
from _shared.settings import Backend

# From Postgres 16 on, a member of a role may be unable to become it.
_ROLES = """
SELECT oid, rolsuper FROM pg_roles WHERE pg_has_role(%(role)s::name, oid,
    CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER'
        ELSE 'SET, MEMBER WITH ADMIN OPTION' END)"""
_OWNS = "pg_has_role(r.oid, relowner, 'USAGE')"
_WRITABLE = f"""
SELECT nspname || '.' || relname, array_agg(DISTINCT privilege) FILTER (WHERE privilege IS NOT NULL),
       bool_or({_OWNS}), relkind = 'v', {IS_AUDITED.format("c.oid")}
FROM ({_ROLES}) r CROSS JOIN pg_class c JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN LATERAL (
    SELECT privilege FROM unnest(ARRAY['INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) privilege
    WHERE CASE WHEN privilege IN ('INSERT', 'UPDATE') THEN has_any_column_privilege(r.oid, c.oid, privilege)
               ELSE has_table_privilege(r.oid, c.oid, privilege) END) p ON true
WHERE relkind IN ('r', 'p', 'v', 'f') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
  AND has_schema_privilege(r.oid, n.oid, 'USAGE') AND (relkind <> 'v' OR pg_relation_is_updatable(c.oid, true) > 0)
GROUP BY c.oid, nspname, relname, relkind HAVING count(privilege) > 0 OR bool_or({_OWNS}) ORDER BY 5, 1"""
_DEFINERS = """
SELECT p.oid::regprocedure::text FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
WHERE prosecdef AND provolatile = 'v' AND prorettype <> 'trigger'::regtype AND nspname !~ '^(pg_|agent_debug$)'
  AND has_function_privilege(%(role)s::name, p.oid, 'EXECUTE')
      AND has_schema_privilege(%(role)s::name, n.oid, 'USAGE')"""


@dataclass(frozen=True)
class Writable:
    table: str
    privileges: Sequence[str] | None
    owns: bool  # and so can switch its triggers off
    is_view: bool
    audited: bool
    through: str | None = None  # the table from which a foreign key cascades to it


def show_grants(backend: Backend, args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        if args.role not in (roles := [name for (name,) in database.query("SELECT rolname::text FROM pg_roles")]):
            raise WrongCall(
                f"there is no role {args.role!r}{did_you_mean(args.role, roles)}", "give the role in the agent's URL"
            )
        named = {"role": args.role}
        is_superuser = any(row[1] for row in database.query(f"SELECT 0, rolsuper FROM ({_ROLES}) r", named))
        found = [Writable(*row) for row in database.query(_WRITABLE, named)]
        found = sorted(_with_cascades(found, cascades(database)), key=lambda it: it.audited)
        functions = [name for (name,) in database.query(_DEFINERS, named)]
    tables, display = [it for it in found if not it.table.startswith("agent_debug.")], Display(args.show_secrets)
    unaudited = [it.table for it in tables if not it.audited and not it.is_view]
    alters_log = is_superuser or any(it.table.startswith("agent_debug.audit") for it in found)
    lines = cli.head_lines(display, database.label, (), backend.warnings)
    lines += [
        f"role: {display.text(args.role)}{' (a superuser, or can become one)' * is_superuser}",
        f"can alter the audit log: {'yes' if alters_log else 'no'}",
        f"can write: {len(tables) or 'none'} (not audited: {len(unaudited) or 'none'})",
    ]
    for it in tables[: args.limit]:
        state = "a view, audited only if its tables are" if it.is_view else "audited" if it.audited else "not audited"
        state += ", but it can switch that off" if it.audited and it.owns else ""
        through = f", by a cascade from {display.text(it.through, 130)}" if it.through else ""
        lines.append(
            f"  {'✓' if it.audited else '✗'} {display.text(it.table, 130)}: "
            f"{listed(it.privileges or ['owner'])}{through} ({state})"
        )
    lines += [f"  … {len(tables) - args.limit:,} more; raise --limit"] if len(tables) > args.limit else []
    lines.append(
        f"functions that it can run with another's privileges: {listed([display.text(it, 100) for it in functions])}"
    )
    data = {"role": args.role, "is_superuser": is_superuser, "can_alter_log": alters_log, "unaudited": unaudited}
    cli.print_report(
        args, {**data, "tables": tables[: None if args.raw_json else args.limit], "functions": functions}, lines
    )
    return int(args.check and bool(unaudited or alters_log))


def _with_cascades(found: list[Writable], keys: Sequence[Cascade]) -> list[Writable]:
    reached, waiting = {it.table: it for it in found}, list(found)
    while waiting:
        parent = waiting.pop()
        for key in (key for key in keys if key.parent == parent.table and key.child not in reached):
            cascading = {"DELETE": key.on_delete, "UPDATE": key.on_update_of}
            if how := [name for name in parent.privileges or () if cascading.get(name)]:
                reached[key.child] = Writable(key.child, how, False, False, key.is_audited, parent.table)
                waiting.append(reached[key.child])
    return list(reached.values())
