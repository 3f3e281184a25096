"""Lock rows: ours, and those in the user's own tables. Ages are by the database's clock."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...databases.postgres import Postgres, identifier
from ...databases.tables import Table
from ...errors import WrongCall
from .records import Claimant, Lock, State, judge

USUAL = {
    "name": "name lock_name key lock_key agent agent_name agent_id job job_name resource id",
    "started": "started_at locked_at acquired_at taken_at",
    "released": "released_at finished_at ended_at completed_at unlocked_at",
    "expires": "expires_at expire_at lock_until locked_until valid_until",
    "held": "locked is_locked running is_running",
    "holder": "holder owner locked_by",
    "pid": "pid",
    "host": "host hostname",
}
MOST_ROWS = 1000
_HELD = """
SELECT name, owner, extract(epoch FROM clock_timestamp() - started_at)::float8, extract(epoch FROM max_age)::float8,
       pid, host, process_start, pid_space, child_pid, child_start
FROM agent_debug.locks WHERE %(name)s::text IS NULL OR name = %(name)s ORDER BY name"""
_NAMES = """
WITH RECURSIVE names AS (
    SELECT min(name) AS name FROM agent_debug.lock_log
    UNION ALL
    SELECT (SELECT min(name) FROM agent_debug.lock_log WHERE name > n.name) FROM names n WHERE name IS NOT NULL
) SELECT name FROM names WHERE name IS NOT NULL LIMIT %s"""
_SKIPPED = """
SELECT count(*) FROM agent_debug.lock_log WHERE name = %(name)s AND event = 'skip' AND id > coalesce((
    SELECT id FROM agent_debug.lock_log WHERE name = %(name)s AND event IN ('acquire', 'takeover')
    ORDER BY id DESC LIMIT 1), 0)"""


@dataclass(frozen=True)
class Holding:
    name: str
    owner: str
    age: float
    max_age: float  # as its tick was started with
    claimant: Claimant


def holdings(database: Postgres, name: str | None = None) -> list[Holding]:
    rows = database.query(_HELD, {"name": name})
    return [Holding(row[0], row[1], row[2], row[3], Claimant(*row[4:])) for row in rows]


def skipped_ticks(database: Postgres, name: str) -> int:
    return int(database.query(_SKIPPED, {"name": name})[0][0])


def known_names(database: Postgres) -> list[str]:
    return [name for (name,) in database.query(_NAMES, [MOST_ROWS])]


def own_locks(database: Postgres, max_age: float | None) -> Iterator[Lock]:
    place = "agent_debug.locks"
    all_held = holdings(database)
    for held in all_held:
        state, is_stuck, why = judge(held.claimant, held.age, held.max_age if max_age is None else max_age)
        skipped = skipped_ticks(database, held.name)
        yield Lock(held.name, state, "row", place, str(held.claimant), held.age, is_stuck, why, held.owner, skipped)
    for name in sorted(set(known_names(database)) - {held.name for held in all_held}):
        yield Lock(name, State.FREE, "row", place)


def mapped_locks(database: Postgres, table: Table, options: Mapping[str, Any], max_age: float) -> Iterator[Lock]:
    found = {field: table.column(options.get(f"{field}_column"), usual) for field, usual in USUAL.items()}
    if found["started"] is None:
        raise WrongCall(
            f"{table.name} has no started_at column", "name yours as started_column under [tool.agent-debug.locks]"
        )
    sql = {field: identifier(column) if column else "NULL" for field, column in found.items()}
    start, released, expiry = (
        f"to_timestamp(CASE WHEN {sql[field]} > 1e11 THEN {sql[field]} / 1000.0 ELSE {sql[field]} END)"
        if table.columns.get(found[field] or "") in ("integer", "bigint", "numeric", "double precision")
        else f"{sql[field]}::timestamptz"
        for field in ("started", "released", "expires")
    )
    is_free = f"coalesce(NOT {sql['held']}::boolean, {start} IS NULL OR {released} >= {start}, false)"
    is_free += f" OR coalesce({expiry} < clock_timestamp(), false)"
    rows = database.query(
        f"SELECT {sql['name']}::text, {is_free}, extract(epoch FROM clock_timestamp() - {start})::float8,"
        f" {sql['holder']}::text, {sql['pid']}::text, {sql['host']}::text FROM {table.sql} ORDER BY 2, 3 DESC LIMIT %s",
        [MOST_ROWS],
    )
    seen = set()
    for name, free, age, holder, pid, host in rows:
        if free and name not in seen:  # a table may keep a row for each tick
            yield Lock(name or table.relation, State.FREE, "row", table.name)
        seen.add(name)
        if free:
            continue
        claimant = Claimant(int(pid) if pid and pid.isdecimal() else None, host)
        state, is_stuck, why = judge(claimant, age, max_age)
        if claimant.pid and not host and state in (State.DEAD, State.REUSED):
            why = f"on this host {why}, but the row names no host"
            state, is_stuck, _ = judge(Claimant(), age, max_age)
        shown = " ".join(filter(None, (holder, str(claimant)))) or None
        yield Lock(name or table.relation, state, "row", table.name, shown, age, is_stuck, why)
