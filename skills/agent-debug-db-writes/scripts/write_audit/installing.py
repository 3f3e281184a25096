"""`install` and `uninstall`."""

import contextlib
import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from _shared.databases import connect_postgres, own_schema
from _shared.databases.postgres import Postgres, literal, quoted
from _shared.databases.tables import Table, find_table
from _shared.display.report import Field, Part, Report
from _shared.display.text import counted, listed
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.settings import Backend

from . import definitions, triggers

_KNOWN = "SELECT name, function, excluded, included FROM agent_debug.audited WHERE relation = %s::bigint::oid"
_PLACES = "SELECT attname::text, attnum, attgenerated = 'v' FROM pg_attribute WHERE attrelid = %s::bigint::oid"
_IN_THE_WAY = """
SELECT relation::text, name = %(name)s FROM agent_debug.audited JOIN pg_class c ON c.oid = relation
WHERE c.oid <> %(oid)s::bigint::oid AND (name = %(name)s OR pg_partition_root(c.oid) = %(oid)s::bigint::oid)"""
_PATIENCE = 0.8  # of --timeout, which ends the statement itself


@dataclass(frozen=True)
class ColumnChoice:
    exclude: Sequence[str]
    include: Sequence[str]


@dataclass(frozen=True)
class Roles:
    readers: Sequence[str] | None
    stagers: Sequence[str] | None
    approvers: Sequence[str] | None


@dataclass(frozen=True)
class TableChange:
    """Each piece of SQL is a transaction: the table's own, then one for each partition."""

    table: str
    pieces: list[str]
    done: Line


@dataclass(frozen=True)
class Plan:
    changes: Sequence[TableChange]
    first: Sequence[str] = ()  # SQL that all tables need
    notes: Sequence[str] = ()

    def as_sql(self) -> str:
        pieces = [*self.first, *(piece for change in self.changes for piece in change.pieces)]
        return "\n\n".join(map(own_schema.as_transaction, pieces))

    def run(self, backend: Backend) -> tuple[Report, Unreadable | None]:
        """A table that stays busy does not keep the others from being done."""
        lines: list[Part] = []
        failures = []
        with contextlib.ExitStack() as exits:
            database = connect_postgres(backend, exits, may_write=True)
            for piece in self.first:
                database.execute(f"{piece}COMMIT")
            for change in self.changes:
                if failure := _run(database, change):
                    failures.append(failure)
                lines.append(Field("not done", failure.cause) if failure else change.done)
        if len(failures) == len(self.changes) == 1:
            raise failures[0]
        report = Report({}, [Field("database", database.label), *lines, *self.notes])
        cause = f"{len(failures)} of {counted(len(self.changes), 'table')} not done"
        return report, Unreadable(cause, failures[0].remedy) if failures else None


def plan_install(backend: Backend, names: Sequence[str], choice: ColumnChoice, roles: Roles) -> Plan:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        tables = [_auditable(database, name) for name in names]
        columns = [column for table in tables for column in table.columns]
        for column in {*choice.exclude, *choice.include} - set(columns):
            cause = f"no column is called {column!r}{did_you_mean(column, columns)}"
            raise WrongCall(cause, f"there are: {listed(columns)}")
        changes = [_installing(database, table, choice) for table in tables]
    readable = "audit_log", "audited", "staged", "audit_log_id_seq", "staged_id_seq"  # pg_dump reads sequences
    grants = own_schema.grants(roles.readers, f"SELECT ON {', '.join(f'agent_debug.{name}' for name in readable)}")
    trying = "SELECT ON agent_debug.staged, agent_debug.audited", "EXECUTE ON FUNCTION agent_debug.effect()"
    deciding = "UPDATE (status, decided_by, decided_at) ON agent_debug.staged"
    grants += own_schema.grants(roles.stagers, *trying, "INSERT (statement, effect) ON agent_debug.staged")
    grants += own_schema.grants(roles.approvers, *trying, deciding)
    note = "the role that installed this, and a table's owner, can switch it off; `grants --role R` tells if R can"
    return Plan(changes, [own_schema.setup_sql("audit", definitions.SHARED + definitions.REVOKE + grants)], [note])


def plan_uninstall(backend: Backend, names: Sequence[str]) -> Plan:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        own_schema.require_set_up(database, "audit")
        return Plan([_uninstalling(database, name) for name in names])


def _run(database: Postgres, change: TableChange) -> Unreadable | None:
    for finished, piece in enumerate(change.pieces):
        try:
            database.execute(f"{piece}COMMIT")  # in one message, so that no lock is held while the server waits for us
        except Unreadable as error:
            database.release()
            part = f" (after {finished} of {len(change.pieces)} steps)" if finished else ""
            return Unreadable(f"{change.table}{part}: {error.cause}", error.remedy)
    return None


def _uninstalling(database: Postgres, name: str) -> TableChange:
    patience = database.timeout * _PATIENCE
    pieces = []
    dropped = "SELECT name, function FROM agent_debug.audited WHERE name IN (%s, 'public.' || %s)"
    known = database.query(f"{dropped} AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)", [name] * 2)
    if not known:
        table = find_table(database, name)
        known = database.query(_KNOWN, [table.oid])
        parts = triggers.parts_of(database, table.oid)
        pieces = [triggers.removing(part, patience, is_table=part is parts[0]) for part in parts if part.has_triggers]
    for logged_as, function, *_ in known:  # CASCADE reaches a partition that was detached since
        drop = triggers.retrying([f"DROP FUNCTION IF EXISTS {quoted('agent_debug', function)}() CASCADE"], patience)
        pieces.append(f"DELETE FROM agent_debug.audited WHERE name = {literal(logged_as)};\n{drop}")
    return TableChange(
        name, pieces, Text("{}: {}", name, "no longer audited; its log is kept" if known else "was not audited")
    )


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


def _installing(database: Postgres, table: Table, choice: ColumnChoice) -> TableChange:
    """An earlier install's choice of secret columns stands, so that repeating it never starts to log one."""
    known = database.query(_KNOWN, [table.oid]) if own_schema.is_set_up(database, "audit") else []
    fresh = f"log_{hashlib.sha256(f'{table.oid} {table.name}'.encode()).hexdigest()[:16]}"
    logged_as, function, excluded, included = known[0] if known else (table.name, fresh, [], [])
    if lost := [name for name in excluded if name not in table.columns and not (choice.exclude or choice.include)]:
        raise WrongCall(
            f"{table.name} no longer has the secret column {listed(lost)}",
            "give --exclude with its new name; if it was dropped, uninstall first",
        )
    named = {*excluded, *choice.exclude}
    included = [name for name in table.columns if name in {*included, *choice.include} - {*choice.exclude}]
    secrets = [
        name
        for name, kind in table.columns.items()
        if (name in named or definitions.looks_secret(name, kind)) and name not in included
    ]
    attributes = database.query(_PLACES, [table.oid])
    places = {name: place for name, place, _ in attributes if name in secrets}
    virtual = [name for name, _, is_virtual in attributes if is_virtual]
    parts = triggers.parts_of(database, table.oid)
    spelled = quoted("agent_debug", function)
    sql = own_schema.ONE_AT_A_TIME + definitions.row_function(spelled, logged_as, table.columns, places, virtual)
    sql += definitions.REVOKE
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
    notes: list[Line] = [Text("left out of the log: {}", Listed(secrets))]
    if not table.key:
        notes.append("it has no primary key")
    if table.kind == "p":
        notes.append(f"{len(parts) - 1} partitions; run this again after adding one")
    return TableChange(table.name, pieces, Text("audited: {} ({})", table.name, Joined(*notes, separator="; ")))
