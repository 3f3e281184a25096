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
from ...databases.own_schema import is_set_up
from ...databases.postgres import Postgres
from ...databases.tables import find_table, table_names
from ...errors import SkillError, WrongCall
from ...settings import Backend, Setting
from .in_files import file_lock
from .in_sessions import session_locks
from .in_tables import USUAL, mapped_locks, own_locks
from .records import Lock, State

MAX_AGE = 900.0
_FOLDERS = (".", "run", "var", "var/run", "var/lock", "tmp", "locks")
_LOCK_TABLES = "^(?!.*clock)(?!(.*_)?(b|un|dead)lock).*lock"
SETTINGS: dict[str, Any] = {"files": (str, list), "table": str, "max_age": str}
SETTINGS |= {f"{name}_column": str for name in USUAL}


@dataclass
class Survey:
    max_age: float | None  # None: a row of ours is judged by the one that its tick was started with
    are_files_named: bool
    locks: list[Lock] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    unread: list[SkillError] = field(default_factory=list)
    is_replica: bool = False  # and so it knows no advisory locks or blocking sessions


def configured_max_age(backend: Backend) -> float | None:
    return times.setting_seconds(backend.table("locks", SETTINGS).get("max_age"), "max_age")


def survey(backend: Backend, max_age: float | None, files: Sequence[str] = (), table: str | None = None) -> Survey:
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
    is_asked = table or (backend.settings.get("db") and backend.settings["db"].from_flag)
    if not files or is_asked:
        try:
            with contextlib.ExitStack() as exits:
                _in_database(connect_postgres(backend, exits), found, table or options.get("table"), options)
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


def _in_database(database: Postgres, found: Survey, table: str | None, options: dict[str, Any]) -> None:
    def read(label: str, locks: Iterator[Lock]) -> None:
        try:
            database.require_current()
            found.locks += list(locks)
            found.read.append(label)
        except SkillError as error:
            database.release()
            found.unread.append(error)

    limit = MAX_AGE if found.max_age is None else found.max_age
    tables = [find_table(database, name) for name in ([table] if table else table_names(database, _LOCK_TABLES))]
    found.is_replica = database.is_replica
    if found.is_replica:
        found.read.append(f"the replica {database.label}")
    else:
        read(f"advisory locks and sessions in {database.label}", session_locks(database, limit))
    if is_set_up(database, "locks"):
        read("agent_debug.locks", own_locks(database, found.max_age))
    for candidate in tables:
        # A `locked_at` with nothing to name the lock is likelier an account's or a document's.
        is_named = candidate.column(None, USUAL["name"]) not in (None, "id")
        if table or candidate.column(None, USUAL["started"] if is_named else "started_at"):
            read(candidate.name, mapped_locks(database, candidate, options, limit))
