"""`grants`: what a role can write, itself or as a role that it can become."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from _shared.checks.audit.coverage import IS_AUDITED, Cascade, cascades
from _shared.databases import connect_postgres
from _shared.display.report import Field, Form, Report, Rows
from _shared.display.wording import Listed, Text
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


def report_grants(backend: Backend, role: str, form: Form) -> Report:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        roles = [name for (name,) in database.query("SELECT rolname::text FROM pg_roles")]
        if role not in roles:
            raise WrongCall(f"there is no role {role!r}{did_you_mean(role, roles)}", "give the role in the agent's URL")
        named = {"role": role}
        is_superuser = any(is_super for _, is_super in database.query(_ROLES, named))
        found = [Writable(*row) for row in database.query(_WRITABLE, named)]
        found = sorted(_with_cascades(found, cascades(database)), key=lambda writable: writable.audited)
        functions = [name for (name,) in database.query(_DEFINERS, named)]
    tables = [writable for writable in found if not writable.table.startswith("agent_debug.")]
    unaudited = [writable.table for writable in tables if not writable.audited and not writable.is_view]
    alters_log = is_superuser or any(writable.table.startswith("agent_debug.audit") for writable in found)
    shown = tables[: form.most_rows(60, 60)]
    data = {"role": role, "is_superuser": is_superuser, "can_alter_log": alters_log, "unaudited": unaudited}
    return Report(
        {**data, "tables": shown, "functions": functions},
        [
            Text("role: {}{}", role, " (a superuser, or can become one)" if is_superuser else ""),
            Field("can alter the audit log", "yes" if alters_log else "no"),
            Text("can write: {} (not audited: {})", len(tables) or None, len(unaudited) or None),
            Rows([_line(writable) for writable in shown], len(tables)),
            Field("functions that it can run with another's privileges", Listed(functions)),
        ],
        origin={"source": database.label, "warnings": backend.warnings},
        check_code=int(bool(unaudited) or alters_log),
    )


def _line(writable: Writable) -> Text:
    state = "audited" if writable.audited else "not audited"
    if writable.is_view:
        state = "a view, audited only if its tables are"
    elif writable.audited and writable.owns:
        state += ", but it can switch that off"
    through = Text(", by a cascade from {:.130}", writable.through) if writable.through else ""
    mark = "✓" if writable.audited else "✗"
    return Text(
        "  {} {:.130}: {}{} ({})", mark, writable.table, Listed(writable.privileges or ["owner"]), through, state
    )


def _with_cascades(found: list[Writable], keys: Sequence[Cascade]) -> list[Writable]:
    reached = {writable.table: writable for writable in found}
    waiting = list(found)
    while waiting:
        parent = waiting.pop()
        for key in (key for key in keys if key.parent == parent.table and key.child not in reached):
            cascading = {"DELETE": key.on_delete, "UPDATE": key.on_update_of}
            if how := [name for name in parent.privileges or () if cascading.get(name)]:
                reached[key.child] = Writable(key.child, how, False, False, key.is_audited, parent.table)
                waiting.append(reached[key.child])
    return list(reached.values())
