"""Every lock that the flags, the settings and the backend's database show."""

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ... import times
from ...databases import connect_postgres
from ...databases.log_tables import table_with_indexes
from ...databases.own_schema import is_set_up
from ...databases.postgres import Postgres
from ...databases.tables import readable_tables
from ...display.text import counted
from ...errors import SkillError, WrongCall
from ...settings import Backend, Setting
from ..progress import progress_logs
from . import gaps
from .in_files import file_lock
from .in_tables import USUAL, LockEvent, UsersTable, is_lock_table, logged_locks, own_events, own_locks
from .records import Lock, State, held_state

MAX_AGE = 900.0
_FOLDERS = (".", "run", "var", "var/run", "var/lock", "tmp", "locks")
SETTINGS: dict[str, Any] = {"files": (str, list), "table": str, "max_age": str}
SETTINGS |= {f"{name}_column": str for name in USUAL}
_SESSION = """a.pid, usename::text, application_name, state, left(query, 5000),
extract(epoch FROM clock_timestamp() - backend_start)::float8"""
# A failed pg_try_advisory_lock leaves nobody waiting, so only pg_locks shows its holder.
_ADVISORY = f"""
SELECT CASE objsubid WHEN 1 THEN ((classid::bigint << 32) | objid::bigint)::text
                     ELSE classid::int || ',' || objid::int END,
       count(*) FILTER (WHERE NOT granted) OVER (PARTITION BY classid, objid, objsubid), granted,
       CASE WHEN state <> 'active' THEN extract(epoch FROM clock_timestamp() - state_change)::float8 END, {_SESSION}
FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_BLOCKERS = f"""
SELECT b.blocker, waiting, extract(epoch FROM clock_timestamp() - xact_start)::float8, {_SESSION}
FROM (
    SELECT blocker, count(*) AS waiting
    FROM (SELECT DISTINCT pid FROM pg_locks WHERE NOT granted AND locktype <> 'advisory') w
    JOIN pg_stat_activity USING (pid), unnest(pg_blocking_pids(pid)) blocker
    WHERE datname = current_database() GROUP BY 1
) b LEFT JOIN pg_stat_activity a ON a.pid = blocker"""
_HIDDEN = "this role cannot see that session's times; GRANT pg_read_all_stats lets it"


@dataclass
class Survey:
    max_age: float | None  # None: a row of ours is judged by the one that its tick was started with
    are_files_named: bool
    locks: list[Lock] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    unread: list[SkillError] = field(default_factory=list)
    is_replica: bool = False  # and so it knows no advisory locks or blocking sessions
    tables: list[str] = field(default_factory=list)  # the user's own, with a row for each lock
    held_only: list[str] = field(default_factory=list)  # those of them in which a free lock has no row
    logs: dict[str, list[LockEvent]] = field(default_factory=dict)  # the user's own logs of locks
    jobs: list[gaps.Job] = field(default_factory=list)
    schedules: list[gaps.Schedule] = field(default_factory=list)
    unread_for_ticks: list[SkillError] = field(default_factory=list)


def configured_max_age(backend: Backend) -> float | None:
    return times.setting_seconds(backend.table("locks", SETTINGS).get("max_age"), "max_age")


def survey(
    backend: Backend,
    max_age: float | None,
    files: Sequence[str] = (),
    table: str | None = None,
    *,
    with_ticks: bool = False,
) -> Survey:
    options = backend.table("locks", SETTINGS)
    max_age = configured_max_age(backend) if max_age is None else max_age
    found = Survey(max_age, are_files_named=bool(files) or "files" in options)
    limit = MAX_AGE if max_age is None else max_age
    named = Setting(list(files), "", Path.cwd()) if files else Setting(options.get("files", []), "", backend.root)
    for pattern in named.values:
        path = named.base / os.path.expanduser(pattern)
        is_pattern = not path.exists() and glob.escape(pattern) != pattern
        names = sorted(glob.glob(os.path.expanduser(pattern), root_dir=named.base)) if is_pattern else [pattern]
        found.locks += [file_lock(named.base / os.path.expanduser(name), name, limit) for name in names]
        found.read.append(pattern)
    if not named.values:
        found.locks += _found_files(backend, limit)
        if found.locks:
            found.read.append(f"lock files under {backend.root}")
    is_asked = table or backend.is_flagged("db")
    if not files or is_asked:
        try:
            with contextlib.ExitStack() as exits:
                database = connect_postgres(backend, exits)
                _in_database(database, found, users_tables(backend, database, table))
                if with_ticks:
                    _add_schedules(backend, database, found)
        except SkillError as error:
            if not found.read:
                raise
            if is_asked or not isinstance(error, WrongCall):
                found.unread.append(error)
    found.locks.sort(key=lambda lock: (not lock.is_stuck, lock.state is State.FREE))
    return found


def _found_files(backend: Backend, max_age: float) -> Iterator[Lock]:
    """Only those that are locked or name a holder: `uv.lock` is no lock."""
    for folder in _FOLDERS:
        for path in sorted(path for suffix in ("lock", "pid") for path in (backend.root / folder).glob(f"*.{suffix}")):
            lock = file_lock(path, os.path.relpath(path, backend.root), max_age)
            if lock.state is State.OVERDUE and lock.holder and path.suffix == ".pid":
                why = f"{lock.evidence}; a pid file may be a daemon's, so its age counts only if it is named"
                lock = replace(lock, state=State.HELD, is_stuck=False, evidence=why)
            if lock.kind == "flock" or (lock.holder and os.path.getsize(path) < 500):
                yield lock


def users_tables(backend: Backend, database: Postgres, named: str | None = None) -> list[UsersTable]:
    """The one that is named, or else those that are discovered. A log of locks is discovered either way."""
    options = backend.table("locks", SETTINGS)
    named = named or options.get("table")
    readable = [] if "locks.table" in backend.switched_off else readable_tables(database)
    if not named:
        return [UsersTable(database, table, options) for table in readable if is_lock_table(table, options)]
    chosen = UsersTable(database, table_with_indexes(database, named), options)
    others = [UsersTable(database, table, {}) for table in readable if is_lock_table(table, {})]
    return [chosen, *(other for other in others if other.table.oid != chosen.table.oid and other.has_events)]


def _in_database(database: Postgres, found: Survey, tables: Sequence[UsersTable]) -> None:
    def read(label: str, locks: Iterator[Lock]) -> None:
        try:
            database.require_current()
            found.locks += list(locks)
            found.read.append(label)
        except SkillError as error:
            database.release()
            found.unread.append(error)

    def in_table(table: UsersTable) -> Iterator[Lock]:
        if table.is_log():
            found.logs[table.table.name] = table.events(None, gaps.MOST_ENTRIES, database.now())
            return
        yield from table.locks(limit)
        found.tables.append(table.table.name)
        if table.keeps_only_held_locks():
            found.held_only.append(table.table.name)

    limit = MAX_AGE if found.max_age is None else found.max_age
    found.is_replica = database.is_replica
    if found.is_replica:
        found.read.append(f"the replica {database.label}")
    else:
        read(f"advisory locks and sessions in {database.label}", session_locks(database, limit))
    if is_set_up(database, "locks"):
        read("agent_debug.locks", own_locks(database, found.max_age))
    for table in tables:
        read(table.table.name, in_table(table))
    for name, events in found.logs.items():
        for lock in logged_locks(name, events, database.now(), limit):
            _add_logged(found, lock)


def _add_logged(found: Survey, logged: Lock) -> None:
    """A lock's own row knows better than a log, which misses a row that was removed by hand."""
    for place, lock in enumerate(found.locks):
        if lock.name == logged.name and lock.kind == "row":
            if lock.state is not State.FREE and lock.skipped_ticks is None:
                found.locks[place] = replace(lock, skipped_ticks=logged.skipped_ticks)
            return
    found.locks.append(Lock(logged.name, State.FREE, "row", found.held_only[0]) if found.held_only else logged)


def _add_schedules(backend: Backend, database: Postgres, found: Survey) -> None:
    now = database.now()
    since = now - gaps.READ
    of_locks = []
    of_progress = []
    for name, events in found.logs.items():
        of_locks += gaps.lock_jobs(name, [event for event in events if event.time >= since])
    try:
        database.require_current()
        if "agent_debug.locks" in found.read:
            of_locks += gaps.lock_jobs("agent_debug.lock_log", own_events(database, since, gaps.MOST_ENTRIES))
        for log in progress_logs(backend, database):
            of_progress += gaps.progress_jobs(log, now)
    except SkillError as error:
        database.release()
        found.unread_for_ticks.append(error)
    found.jobs = [*of_locks, *of_progress]
    schedules = gaps.without_repeats(gaps.lock_schedules(of_locks, now), gaps.progress_schedules(of_progress, now))
    found.schedules = sorted(schedules, key=lambda schedule: not schedule.has_stopped)


def session_locks(database: Postgres, max_age: float) -> Iterator[Lock]:
    """Postgres advisory locks, and sessions that others wait for."""
    for key, waiting, is_granted, idle, *session, connected in database.query(_ADVISORY):
        if not is_granted:
            continue
        # Postgres keeps no time for it: it was taken after the session began, and before it last fell idle.
        is_overdue = idle is not None and idle > max_age
        if is_overdue:
            why = "its session has been idle that long"
        elif connected is None:
            why = _HIDDEN
        else:
            why = f"the age is a lower bound; its session began {connected:,.0f} s ago"
        why += f"; {waiting} waiting" if waiting else ""
        age = None if connected is None else idle or 0.0
        yield Lock(key, held_state(is_overdue), "advisory", "pg_locks", _holder(*session), age, is_overdue, why)
    for blocker, waiting, age, *session, _ in database.query(_BLOCKERS):
        is_overdue = age is not None and age > max_age
        of_age = _HIDDEN if age is None else "the age is its transaction's"
        why = f"it blocks {counted(waiting, 'session')}; {of_age}"
        name = f"session {blocker}" if blocker else "a prepared transaction"
        yield Lock(name, held_state(is_overdue), "session", "pg_stat_activity", _holder(*session), age, is_overdue, why)


def _holder(pid: int | None, user: str | None, application: str | None, state: str | None, query: str | None) -> str:
    doing = f", {state}, last query: {query}" if state else ""
    return f"backend pid {pid}, role {user}{f', application {application}' if application else ''}{doing}"
