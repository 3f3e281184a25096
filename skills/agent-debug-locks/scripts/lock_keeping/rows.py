"""Our lock rows: making their tables, taking one, and giving it back."""

import contextlib
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from _shared import times
from _shared.checks.locks.in_tables import holdings
from _shared.checks.locks.records import State, judge
from _shared.checks.locks.sources import MAX_AGE
from _shared.databases import connect_postgres, own_schema
from _shared.databases.postgres import Postgres
from _shared.display.report import Field, Report
from _shared.display.wording import Id, Text
from _shared.errors import WrongCall
from _shared.host import processes
from _shared.settings import Backend

_TABLES = """
CREATE TABLE IF NOT EXISTS agent_debug.locks (
    name text PRIMARY KEY,
    owner text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    max_age interval NOT NULL DEFAULT '15 minutes',
    host text, pid integer, process_start text, pid_space text, child_pid integer, child_start text
);
CREATE TABLE IF NOT EXISTS agent_debug.lock_log (
    name text NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    event text NOT NULL,
    owner text, host text, pid integer, detail text,
    PRIMARY KEY (name, id)
);"""
_TAKE = """
INSERT INTO agent_debug.locks (name, owner, max_age, host, pid, process_start, pid_space)
VALUES (%s, %s, make_interval(secs => %s), %s, %s, %s, %s) ON CONFLICT DO NOTHING RETURNING 1"""
_LOG = (
    "INSERT INTO agent_debug.lock_log (name, event, owner, host, pid, detail) "
    "VALUES (%s, %s, %s, %s, %s, %s) RETURNING id"
)
_REMOVE = "DELETE FROM agent_debug.locks WHERE name = %s AND owner = %s RETURNING 1"


@dataclass(frozen=True)
class Attempt:
    owner: str | None  # None: the tick is skipped
    fence: int
    detail: str | None


def set_up(backend: Backend, takers: Sequence[str] | None, readers: Sequence[str] | None, *, only_print: bool) -> int:
    taking = "SELECT, INSERT, UPDATE, DELETE ON agent_debug.locks", "SELECT, INSERT ON agent_debug.lock_log"
    reading = "SELECT ON agent_debug.locks, agent_debug.lock_log, agent_debug.lock_log_id_seq"
    sql = own_schema.setup_sql(
        "locks", _TABLES + own_schema.grants(takers, *taking) + own_schema.grants(readers, reading)
    )
    return own_schema.apply(backend, sql, ["set up: agent_debug.locks, agent_debug.lock_log"], only_print=only_print)


def acquire(database: Postgres, name: str, max_age: float | None) -> Attempt:
    """With no `max_age`, the holder is judged by the one that it was started with, as `show` judges it."""
    own_schema.require_set_up(database, "locks")
    owner = secrets.token_hex(8)
    us = processes.find_process(os.getpid())
    own_limit = MAX_AGE if max_age is None else max_age
    values = [name, owner, own_limit, processes.host(), os.getpid(), us and us.start, processes.pid_space()]
    takeover = None
    while not database.execute(_TAKE, values):
        # The row's own lock makes racing ticks judge it one after another. If it has gone meanwhile, try again.
        if not database.execute("SELECT 1 FROM agent_debug.locks WHERE name = %s FOR UPDATE", [name]):
            continue
        (held,) = holdings(database, name)
        limit = held.max_age if max_age is None else max_age
        state, _, why = judge(held.claimant, held.age, limit)
        holder = f"{held.claimant} (owner {held.owner}), {state} for {times.span(abs(held.age))}"
        holder += f": {why}" if why else ""
        if state not in (State.DEAD, State.REUSED) and abs(held.age) <= limit:
            detail = f"held by {holder}"
            return Attempt(None, _log(database, name, "skip", None, detail), detail)
        takeover = f"from {holder}"
        database.execute(_REMOVE, [name, held.owner])
    return Attempt(owner, _log(database, name, "takeover" if takeover else "acquire", owner, takeover), takeover)


def note_child(database: Postgres, name: str, owner: str, child: processes.Process) -> None:
    """If we are killed, the lock is held for as long as the command lives."""
    sql = "UPDATE agent_debug.locks SET child_pid = %s, child_start = %s WHERE name = %s AND owner = %s"
    database.execute(sql, [child.pid, child.start, name, owner])
    database.commit()


def release(database: Postgres, name: str, owner: str, detail: str) -> bool:
    """False if the lock has another owner by now, who keeps it."""
    was_ours = bool(database.execute(_REMOVE, [name, owner]))
    _log(database, name, "release" if was_ours else "late release", owner, detail)
    return was_ours


def release_by_hand(backend: Backend, name: str, owner: str) -> Report:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits, may_write=True)
        own_schema.require_set_up(database, "locks")
        held = holdings(database, name)
        if not held or held[0].owner != owner or not release(database, name, owner, "by hand"):
            now = "has another owner" if held else "is not held"
            raise WrongCall(f"the lock {name!r} {now}, so nothing was released", "look again with `show`")
    claimant = held[0].claimant
    running = [Field("still running", f"pid {process.pid}") for process in claimant.running()]
    return Report({}, [Text("released: {}, of {}", Id(name), str(claimant)), *running])


def _log(database: Postgres, name: str, event: str, owner: str | None, detail: str | None) -> int:
    ((number,),) = database.execute(_LOG, [name, event, owner, processes.host(), os.getpid(), detail])
    database.commit()
    return int(number)
