"""The checks that need nothing of the agent's own record: progress, stuck lock, permissions, wide write."""

import argparse
import contextlib
import os
from collections.abc import Callable
from datetime import UTC, datetime

from _shared import times
from _shared.checks.audit.coverage import audited_tables
from _shared.checks.audit.log import SETTINGS, Filter, open_log
from _shared.checks.audit.sizes import WIDE_ROWS, in_words, wide_writes
from _shared.checks.locks.sources import survey
from _shared.checks.permissions.identities import of_user
from _shared.checks.permissions.verdicts import examine
from _shared.databases import connect_postgres
from _shared.databases.discovery import find_database
from _shared.databases.postgres import Postgres
from _shared.databases.urls import PostgresAddress
from _shared.display.text import counted, listed
from _shared.errors import SkillError
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Agent, Check, NotSetUp
from .progress import check_progress


def outside_checks(backend: Backend, args: argparse.Namespace, agent: Agent) -> list[Check]:
    def guarded(name: str, check: Callable[[], Check]) -> Check:
        try:
            return check()
        except SkillError as error:
            return _unknown(backend, name, error)

    checks = [
        guarded("permissions", lambda: _permissions(backend, agent)),
        guarded("stuck lock", lambda: _locks(backend, agent)),
    ]
    with contextlib.ExitStack() as exits:
        try:
            database = connect_postgres(backend, exits)
        except SkillError as error:
            return [
                *checks,
                *(_unknown(backend, name, error) for name in ("progress", "wide write")),
            ]
        checks.append(guarded("progress", lambda: check_progress(backend, database, agent)))
        database.release()
        return [*checks, guarded("wide write", lambda: _writes(backend, database, args, agent))]


def _unknown(backend: Backend, name: str, error: SkillError) -> Check:
    try:
        needs_postgres = name != "permissions" and not isinstance(find_database(backend), PostgresAddress)
    except SkillError:
        needs_postgres = False
    is_set_up = not (isinstance(error, NotSetUp) or needs_postgres)
    return Check(name, UNKNOWN, f"{error.cause}; {error.remedy}", is_set_up=is_set_up)


def _locks(backend: Backend, agent: Agent) -> Check:
    """A session that blocks others may block any agent."""
    found, dig = survey(backend, None), ["locks", "show"]
    locks = [lock for lock in found.locks if agent.lock in (None, lock.name) or lock.kind == "session"]
    if stuck := [lock for lock in locks if lock.is_stuck]:
        ticks = {it.name: f", {counted(it.skipped_ticks, 'tick')} skipped" for it in stuck if it.skipped_ticks}
        details = [
            f"{it.name!r}: {it.state}, taken {times.span(max(0, it.age or 0))} ago{ticks.get(it.name, '')}"
            for it in stuck
        ]
        return Check("stuck lock", ALERT, listed(details, 250, "; "), dig, [lock.name for lock in stuck])
    if found.unread or not any(lock.kind != "session" for lock in locks):
        absent = (
            f"no lock{f' called {agent.lock!r}' if agent.lock else ''} is known; run "
            "its ticks with agent-debug-locks, or set `lock`"
        )
        return Check(
            "stuck lock", UNKNOWN, found.unread[0].cause if found.unread else absent, is_set_up=bool(found.unread)
        )
    status = UNKNOWN if any(lock.is_undecided for lock in locks) else OK
    detail = listed([f"{lock.name!r}: {lock.state}" for lock in locks], 200)
    return Check(
        "stuck lock", status, f"{detail}; a replica shows no blocking sessions" if found.is_replica else detail, dig
    )


def _permissions(backend: Backend, agent: Agent) -> Check:
    paths = [
        (str(backend.root / path), need) for need in ("read", "write", "execute") for path in agent.listed(f"{need}s")
    ]
    if not paths or "user" not in agent.options:
        return Check(
            "permissions",
            UNKNOWN,
            "set the agent's `user`, and the paths that it `reads`, `writes` or `executes`",
            is_set_up=False,
        )
    user = agent.options["user"]
    paths = [(f"{path}/." if os.path.isdir(path) else path, need) for path, need in paths]  # it must get inside, too
    verdicts = sorted(
        (examine(path, of_user(user), need) for path, need in paths),
        key=lambda it: {False: 0, None: 1, True: 2}[it.allowed],
    )
    worst = verdicts[0]
    dig = ["permissions", "--path", worst.path, "--user", user, "--need", worst.need]
    if worst.allowed:
        return Check("permissions", OK, f"user {user} can use its {counted(len(paths), 'path')}", dig)
    where = f"blocked at {worst.blocked_at}" if worst.blocked_at else worst.reason
    verb = "cannot" if worst.allowed is False else "may be unable to"
    detail = f"user {user} {verb} {worst.need} {worst.path}: {where}"
    return Check(
        "permissions",
        UNKNOWN if worst.allowed is None else ALERT,
        detail,
        dig,
        [it.path for it in verdicts if it.allowed is False],
    )


def _writes(backend: Backend, database: Postgres, args: argparse.Namespace, agent: Agent) -> Check:
    if (log := open_log(backend, database)) is None:
        return Check("wide write", UNKNOWN, "no table is audited", ["db-writes", "install", "--help"], is_set_up=False)
    tables, window = [log.table_name(name) for name in agent.listed("tables")], times.span(args.window.total_seconds())
    wanted = Filter(datetime.now(UTC) - args.window, tables=tables, role=agent.options.get("role"))
    if writes := wide_writes(log, wanted, backend.table("audit", SETTINGS).get("wide_rows", WIDE_ROWS)):
        details = [*map(in_words, writes)]
        dig = ["db-writes", "show", "--transaction", str(writes[0].transaction)]
        return Check("wide write", ALERT, listed(details, 250, "; "), dig, [str(it.transaction) for it in writes])
    database.require_current()
    if wanted.role and log.is_own and not database.query("SELECT FROM pg_roles WHERE rolname = %s", [wanted.role]):
        return Check("wide write", UNKNOWN, f"the agent's `role` is {wanted.role!r}, and the database has no such role")
    recording = {it.table: it.is_recording for it in audited_tables(database)} if log.is_own else {log.name: True}
    blind = [name for name in (tables if log.is_own else ()) or recording if not recording.get(name)]
    if blind or not recording:
        return Check(
            "wide write",
            UNKNOWN,
            f"not being recorded: {listed(blind, 200) if blind else 'any table'}",
            ["db-writes", "show"],
        )
    return Check(
        "wide write", OK, f"none in {window} in {listed(tables or list(recording), 150)}", ["db-writes", "show"]
    )
