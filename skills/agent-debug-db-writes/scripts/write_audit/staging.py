"""Two steps for a risky statement. Its effect is what the audit triggers see it do."""

import argparse
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from _shared import cli, times
from _shared.checks.audit.coverage import IS_AUDITED
from _shared.databases import connect_postgres
from _shared.databases.own_schema import require_set_up
from _shared.databases.postgres import Postgres
from _shared.display import Display
from _shared.display.masking import MASK
from _shared.display.secret_names import is_secret
from _shared.display.text import counted, listed
from _shared.errors import Unreadable, WrongCall
from _shared.files.small import read_text
from _shared.settings import Backend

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


def perform(backend: Backend, args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=args.command != "staged")
        require_set_up(database, "audit")
        if args.command == "staged":
            sql = f"SELECT {_FIELDS} FROM agent_debug.staged ORDER BY status <> 'waiting', id DESC LIMIT %s"
            rows = database.query(sql, [args.limit])
        elif args.command == "stage":
            rows = _stage(database, read_text(Path(args.sql[1:])) if args.sql.startswith("@") else args.sql)
        else:
            rows = _decide(database, args.id, is_approved=args.command == "approve")
        database.commit()
    staged, display = [Staged(*row) for row in rows], Display(args.show_secrets)
    for column, about in (pair for it in staged for write in it.effect for pair in write["columns"].items()):
        if not args.show_secrets:
            about["example"] = [MASK if is_secret(column, value) else value for value in about["example"]]
    lines = [line for it in staged for line in _lines(it, display)] or ["staged: none"]
    cli.print_report(args, {"staged": staged}, [f"database: {database.label}", *lines])
    return 0


def _stage(database: Postgres, statement: str) -> list[tuple[Any, ...]]:
    """Tried twice: a column that differs between the two, such as a new id or a time, is not compared later."""
    trials = []
    for _ in range(2):
        trials.append(_effect_of(database, statement))
        database.release()
    if _outline(trials[0], trials[0], values=False) != _outline(trials[1], trials[1], values=False):
        raise Unreadable(
            "the statement touches other rows each time that it is tried", "name its rows so that they stay the same"
        )
    for write, again in zip(*trials, strict=True):
        for name in write["columns"].keys() | again["columns"].keys():
            column = write["columns"].setdefault(name, again["columns"].get(name, {}) | {"digest": None})
            column["digest"] = (
                column["digest"] if column["digest"] == again["columns"].get(name, {}).get("digest") else None
            )
    sql = f"INSERT INTO agent_debug.staged (statement, effect) VALUES (%s, %s::jsonb) RETURNING {_FIELDS}"
    return database.execute(sql, [statement, json.dumps(trials[0])])


def _decide(database: Postgres, number: int, is_approved: bool) -> list[tuple[Any, ...]]:
    rows = database.execute(
        f"SELECT {_FIELDS}, session_user::text FROM agent_debug.staged WHERE id = %s FOR UPDATE", [number]
    )
    if not rows or (staged := Staged(*rows[0][:-1])).status != "waiting":
        raise WrongCall(
            f"statement {number} {f'is already {rows[0][5]}' if rows else 'does not exist'}", "`staged` lists them"
        )
    if is_approved:
        if staged.staged_by == rows[0][-1]:
            raise WrongCall(
                f"{staged.staged_by} staged this, and may not approve it", "connect as another role, with --db"
            )
        now = _effect_of(database, staged.statement)
        if _outline(now, staged.effect) != _outline(staged.effect, staged.effect):
            then, found = _summary(staged.effect), _summary(now)
            change = (
                f"it was {then}, and is now {found}" if then != found else f"still {found}, but other rows or values"
            )
            raise Unreadable(
                f"nothing was applied, since the effect has changed: {change}", "reject it, and stage it again"
            )
    sql = "UPDATE agent_debug.staged SET status = %s, decided_by = session_user, decided_at = now() WHERE id = %s"
    return database.execute(f"{sql} RETURNING {_FIELDS}", ["applied" if is_approved else "rejected", number])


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


def _outline(effect: Effect, staged: Effect, values: bool = True) -> list[Any]:
    """What must be equal: the rows as they were, and what becomes of each column that does not vary."""
    varying = {
        (it["table"], it["operation"], name)
        for it in staged
        for name, column in it["columns"].items()
        if column["digest"] is None
    }
    return [
        (it["table"], it["operation"], it["rows"], it["digest"], {
            name: column["digest"] for name, column in it["columns"].items()
            if values and (it["table"], it["operation"], name) not in varying
        }) for it in effect
    ]  # fmt: skip


def _summary(effect: Sequence[dict[str, Any]]) -> str:
    return (
        listed([f"{it['operation']} of {counted(it['rows'], 'row')} in {it['table']}" for it in effect])
        if effect
        else "no rows"
    )


def _lines(it: Staged, display: Display) -> Iterator[str]:
    decided = f" by {display.text(it.decided_by, 70)}" if it.decided_by else ""
    yield (
        f"--- statement {it.id}: {display.text(it.status, 20)}{decided}; staged by "
        f"{display.text(it.staged_by, 70)} at {times.timestamp(it.staged_at)} ---"
    )
    yield f"sql: {display.text(it.statement, 2000)}"
    yield f"effect: {display.text(_summary(it.effect))}"
    for name, column in (pair for write in it.effect for pair in list(write["columns"].items())[:12]):
        old, new = ("NULL" if value is None else display.preview(value, 80) for value in column["example"])
        yield (
            f"    {display.text(name, 70)}: {old} -> {new}"
            f"{' (differs each time, so not compared)' * (column['digest'] is None)}"
        )
