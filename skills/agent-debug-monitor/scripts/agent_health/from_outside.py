"""The checks that need nothing of the agent's own record: progress, stuck lock, permissions, wide write."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from _shared import times
from _shared.checks.audit.coverage import audited_tables
from _shared.checks.audit.discovery import SETTINGS, open_logs
from _shared.checks.audit.log import AuditLog, Filter
from _shared.checks.audit.sizes import WIDE_ROWS, in_words, wide_writes
from _shared.checks.audit.users_log import UsersLog
from _shared.checks.locks.records import Lock
from _shared.checks.locks.sources import survey
from _shared.checks.permissions.identities import of_user
from _shared.checks.permissions.verdicts import examine
from _shared.databases import connect_postgres
from _shared.databases.discovery import find_database
from _shared.databases.postgres import Postgres
from _shared.databases.urls import PostgresAddress
from _shared.display.text import counted
from _shared.display.wording import Joined, Listed, Text
from _shared.errors import SkillError
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Agent, Check, NotSetUp
from .progress import check_progress


def outside_checks(backend: Backend, agent: Agent, window: timedelta) -> dict[str, Check]:
    checks = {
        "permissions": _guarded(backend, lambda: _permissions(backend, agent), needs_postgres=False),
        "stuck lock": _guarded(backend, lambda: _locks(backend, agent)),
    }
    with contextlib.ExitStack() as exits:
        try:
            database = connect_postgres(backend, exits)
        except SkillError as error:
            return checks | dict.fromkeys(("progress", "wide write"), _unknown(backend, error, needs_postgres=True))
        checks["progress"] = _guarded(backend, lambda: check_progress(backend, database, agent))
        database.release()
        checks["wide write"] = _guarded(backend, lambda: _writes(backend, database, agent, window))
    return checks


def _guarded(backend: Backend, check: Callable[[], Check], *, needs_postgres: bool = True) -> Check:
    try:
        return check()
    except SkillError as error:
        return _unknown(backend, error, needs_postgres=needs_postgres)


def _unknown(backend: Backend, error: SkillError, *, needs_postgres: bool) -> Check:
    try:
        lacks_postgres = needs_postgres and not isinstance(find_database(backend), PostgresAddress)
    except SkillError:
        lacks_postgres = False
    is_set_up = not (isinstance(error, NotSetUp) or lacks_postgres)
    return Check(UNKNOWN, f"{error.cause}; {error.remedy}", is_set_up=is_set_up)


def _locks(backend: Backend, agent: Agent) -> Check:
    """A session that blocks others may block any agent."""
    found = survey(backend, None)
    skill = ["locks", "show"]
    locks = [lock for lock in found.locks if agent.lock in (None, lock.name) or lock.kind == "session"]
    if stuck := [lock for lock in locks if lock.is_stuck]:
        return Check(ALERT, Listed(map(_stuck, stuck), 250, "; "), skill, [lock.name for lock in stuck])
    if found.unread:
        return Check(UNKNOWN, found.unread[0].cause)
    if all(lock.kind == "session" for lock in locks):
        if found.held_only:
            return Check(OK, Text("free: no row in {}", Listed(found.held_only, 200)), skill)
        called = f" called {agent.lock!r}" if agent.lock else ""
        remedy = "run its ticks with agent-debug-locks, or set `lock`"
        return Check(UNKNOWN, f"no lock{called} is known; {remedy}", is_set_up=False)
    states = Listed((f"{lock.name!r}: {lock.state}" for lock in locks), 200)
    detail = Joined(states, "; a replica shows no blocking sessions" if found.is_replica else None)
    return Check(UNKNOWN if any(lock.is_undecided for lock in locks) else OK, detail, skill)


def _stuck(lock: Lock) -> str:
    skipped = f", {counted(lock.skipped_ticks, 'tick')} skipped" if lock.skipped_ticks else ""
    return f"{lock.name!r}: {lock.state}, taken {times.span(max(0, lock.age or 0))} ago{skipped}"


def _permissions(backend: Backend, agent: Agent) -> Check:
    needs = ("read", "write", "execute")
    paths = [(str(backend.root / path), need) for need in needs for path in agent.listed(f"{need}s")]
    if not paths or "user" not in agent.options:
        remedy = "set the agent's `user`, and the paths that it `reads`, `writes` or `executes`"
        return Check(UNKNOWN, remedy, is_set_up=False)
    user = agent.options["user"]
    paths = [(f"{path}/." if os.path.isdir(path) else path, need) for path, need in paths]  # it must get inside, too
    verdicts = [examine(path, of_user(user), need) for path, need in paths]
    worst = min(verdicts, key=lambda verdict: (False, None, True).index(verdict.allowed))
    skill = ["permissions", "--path", worst.path, "--user", user, "--need", worst.need]
    if worst.allowed:
        return Check(OK, f"user {user} can use its {counted(len(paths), 'path')}", skill)
    where = f"blocked at {worst.blocked_at}" if worst.blocked_at else worst.reason
    verb = "cannot" if worst.allowed is False else "may be unable to"
    refused = [verdict.path for verdict in verdicts if verdict.allowed is False]
    return Check(
        ALERT if refused else UNKNOWN, f"user {user} {verb} {worst.need} {worst.path}: {where}", skill, refused
    )


def _writes(backend: Backend, database: Postgres, agent: Agent, window: timedelta) -> Check:
    """In every audit log that has one of the agent's tables."""
    logs = open_logs(backend, database)
    if not logs:
        return Check(UNKNOWN, "no table is audited", ["db-writes", "install", "--help"], is_set_up=False)
    checks = []
    tables = agent.listed("tables")
    unlogged = [name for name in tables if not any(log.covers(name) for log in logs)]
    for log in logs:
        logged = [name for name in tables if log.covers(name) or (name in unlogged and log is logs[0])]
        is_unused = not logged if tables else len(logs) > 1 and not log.is_in_use
        if not is_unused:
            skill = ["db-writes", "show", *(["--log", log.name] if len(logs) > 1 else [])]
            checks.append(_guarded(backend, partial(_writes_in, backend, log, agent, window, logged, skill)))
            database.release()
    if checks and all(check.status == OK for check in checks):
        return replace(checks[0], detail=Joined(*(check.detail for check in checks), separator="; "))
    unused = Check(UNKNOWN, "no audit log has an entry")
    return min(checks, key=lambda check: (ALERT, UNKNOWN, OK).index(check.status), default=unused)


def _writes_in(
    backend: Backend, log: AuditLog, agent: Agent, window: timedelta, names: Sequence[str], skill: Sequence[str]
) -> Check:
    database = log.database
    tables = [log.table_name(name) for name in names]
    role = agent.options.get("role") if log.has("role") else None
    wanted = Filter(datetime.now(UTC) - window, tables=tables, role=role)
    if writes := wide_writes(log, wanted, backend.table("audit", SETTINGS).get("wide_rows", WIDE_ROWS)):
        subjects = [str(write.transaction or write.id) for write in writes]
        return Check(ALERT, Listed(map(in_words, writes), 250, "; "), [*skill, *writes[0].flags()], subjects)
    database.require_current()
    if wanted.role and log.is_own and not database.query("SELECT FROM pg_roles WHERE rolname = %s", [wanted.role]):
        return Check(UNKNOWN, f"the agent's `role` is {wanted.role!r}, and the database has no such role")
    watched = tables or [log.name]
    if isinstance(log, UsersLog):
        if doubt := log.doubt(names, role):
            return Check(UNKNOWN, doubt, skill)
    else:
        recording = {audited.table: audited.is_recording for audited in audited_tables(database)}
        watched = tables or list(recording)
        blind = [name for name in watched if not recording.get(name)]
        if blind or not recording:
            return Check(UNKNOWN, Text("not being recorded: {}", Listed(blind or ["any table"], 200)), skill)
    return Check(OK, Text("none in {} in {}", times.span(window.total_seconds()), Listed(watched, 150)), skill)
