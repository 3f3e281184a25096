"""Two steps for a risky statement. Its effect is what the audit triggers see it do."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from _shared.checks.audit.coverage import IS_AUDITED
from _shared.databases import connect_postgres
from _shared.databases.own_schema import require_set_up
from _shared.databases.postgres import Postgres
from _shared.display.report import Field, Part, Report, Rows, Section
from _shared.display.text import counted, listed
from _shared.display.wording import Text
from _shared.errors import Unreadable, WrongCall
from _shared.files.decoding import read_text
from _shared.settings import Backend

from .definitions import marked
from .showing import value_text

Effect = list[dict[str, Any]]
_WRITE = re.compile(r"(?:\s|--[^\n]*\n)*(INSERT|UPDATE|DELETE|MERGE|WITH|TRUNCATE)\b", re.IGNORECASE)
_UNAUDITED = f"""
SELECT relid::regclass::text, n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_xact_user_tables
WHERE schemaname <> 'agent_debug' AND NOT {IS_AUDITED.format("relid")}
UNION ALL SELECT c.oid::regclass::text || ' (TRUNCATE)', 1 FROM pg_locks JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock' AND relkind = 'r' AND NOT {IS_AUDITED.format("c.oid")}"""
_FIELDS = "id, statement, effect, staged_by, staged_at, status, decided_by"


@dataclass(frozen=True)
class Staged:
    id: int
    statement: str
    effect: Effect
    staged_by: str
    staged_at: datetime
    status: str
    decided_by: str | None


def list_staged(backend: Backend, limit: int) -> Report:
    sql = f"SELECT {_FIELDS} FROM agent_debug.staged ORDER BY status <> 'waiting', id DESC LIMIT %s"
    with _connected(backend, may_write=False) as database:
        return _report(database, database.query(sql, [limit]))


def stage(backend: Backend, sql: str) -> Report:
    with _connected(backend, may_write=True) as database:
        return _report(database, _stage(database, read_text(Path(sql[1:])) if sql.startswith("@") else sql))


def decide(backend: Backend, number: int, *, is_approved: bool) -> Report:
    sql = "UPDATE agent_debug.staged SET status = %s, decided_by = session_user, decided_at = now() WHERE id = %s"
    with _connected(backend, may_write=True) as database:
        found = database.execute(f"SELECT {_FIELDS} FROM agent_debug.staged WHERE id = %s FOR UPDATE", [number])
        if not found:
            raise WrongCall(f"statement {number} does not exist", "`staged` lists them")
        staged = Staged(*found[0])
        if staged.status != "waiting":
            raise WrongCall(f"statement {number} is already {staged.status}", "`staged` lists them")
        if is_approved:
            _apply(database, staged)
        status = "applied" if is_approved else "rejected"
        return _report(database, database.execute(f"{sql} RETURNING {_FIELDS}", [status, number]))


@contextlib.contextmanager
def _connected(backend: Backend, *, may_write: bool) -> Iterator[Postgres]:
    """Commits, unless there is an error."""
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=may_write)
        require_set_up(database, "audit")
        yield database
        database.commit()


def _stage(database: Postgres, statement: str) -> list[tuple[Any, ...]]:
    """Tried twice: a column that differs between the two, such as a new id or a time, is not compared later."""
    effect = _effect_of(database, statement)
    database.release()
    second = _effect_of(database, statement)
    database.release()
    if _rows_touched(effect) != _rows_touched(second):
        cause = "the statement touches other rows each time that it is tried"
        raise Unreadable(cause, "name its rows so that they stay the same")
    for write, again in zip(effect, second, strict=True):
        for name, column in (again["columns"] | write["columns"]).items():
            digests = {trial["columns"].get(name, {}).get("digest") for trial in (write, again)}
            write["columns"][name] = column if len(digests) == 1 else column | {"digest": None}
    sql = f"INSERT INTO agent_debug.staged (statement, effect) VALUES (%s, %s::jsonb) RETURNING {_FIELDS}"
    return database.execute(sql, [statement, json.dumps(effect)])


def _apply(database: Postgres, staged: Staged) -> None:
    if database.execute("SELECT session_user::text") == [(staged.staged_by,)]:
        cause = f"{staged.staged_by} staged this, and may not approve it"
        raise WrongCall(cause, "connect as another role, with --db")
    effect = _effect_of(database, staged.statement)
    if not _is_as_staged(effect, staged.effect):
        then = _summary(staged.effect)
        now = _summary(effect)
        change = f"it was {then}, and is now {now}" if then != now else f"still {now}, but other rows or values"
        cause = f"nothing was applied, since the effect has changed: {change}"
        raise Unreadable(cause, "reject it, and stage it again")


def _effect_of(database: Postgres, statement: str) -> Effect:
    """Runs it, and leaves the transaction open."""
    if not _WRITE.match(statement):
        raise WrongCall("only a write can be staged", "give one INSERT, UPDATE, DELETE, MERGE or TRUNCATE")
    before = dict(database.execute(_UNAUDITED))
    with database.explained("the statement failed in"):
        # Binary results need the extended protocol, which takes one statement only: no COMMIT can follow it.
        database.connection.execute(statement, binary=True)
    database.execute("SET CONSTRAINTS ALL IMMEDIATE")
    if unaudited := [table for table, count in database.execute(_UNAUDITED) if count > before.get(table, 0)]:
        raise Unreadable(
            f"it writes to {listed(unaudited)}, where its effect cannot be seen", "run `install` on those tables"
        )
    effect: Effect = database.execute("SELECT agent_debug.effect()")[0][0]
    if any(write["unrecorded"] for write in effect):
        raise Unreadable("the values of some of its rows could not be recorded", "run `install` on its tables again")
    return effect


def _rows_touched(effect: Effect) -> list[tuple[Any, ...]]:
    """The digest is of the rows as they were."""
    return [(write["table"], write["operation"], write["rows"], write["digest"]) for write in effect]


def _is_as_staged(effect: Effect, staged: Effect) -> bool:
    """The same rows, and the same becomes of each column that does not vary."""
    if _rows_touched(effect) != _rows_touched(staged):
        return False
    for write, expected in zip(effect, staged, strict=True):
        digests = {name: column["digest"] for name, column in write["columns"].items()}
        varying = {name: None for name, column in expected["columns"].items() if column["digest"] is None}
        if digests | varying != {name: column["digest"] for name, column in expected["columns"].items()}:
            return False
    return True


def _summary(effect: Effect) -> str:
    writes = [f"{write['operation']} of {counted(write['rows'], 'row')} in {write['table']}" for write in effect]
    return listed(writes) if writes else "no rows"


def _report(database: Postgres, rows: Sequence[tuple[Any, ...]]) -> Report:
    statements = [Staged(*row) for row in rows]
    for write in (write for staged in statements for write in staged.effect):
        for name, column in write["columns"].items():
            column["example"] = [marked(name, value) for value in column["example"]]
    listing = Rows([_section(staged) for staged in statements]) if statements else Field("staged", None)
    return Report({"staged": statements}, [Field("database", database.label), listing])


def _section(staged: Staged) -> Section:
    decided = Text(" by {:.70}", staged.decided_by) if staged.decided_by else ""
    template = "statement {}: {:.20}{}; staged by {:.70} at {}"
    parts: list[Part] = [Text("sql: {:.2000}", staged.statement), Field("effect", _summary(staged.effect))]
    for name, column in (pair for write in staged.effect for pair in list(write["columns"].items())[:12]):
        varies = " (differs each time, so not compared)" if column["digest"] is None else ""
        parts.append(Text("    {:.70}: {} -> {}{}", name, *map(value_text, column["example"]), varies))
    return Section(Text(template, staged.id, staged.status, decided, staged.staged_by, staged.staged_at), parts)
