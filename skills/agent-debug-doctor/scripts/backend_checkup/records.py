"""The records that a backend may keep: how each is discovered, and the setting that names it."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from _shared.activity.from_logs import may_have_tables
from _shared.activity.sources import Activity
from _shared.app_log.files import find_log
from _shared.backend.git import GitFailed, open_repository
from _shared.checks.audit.coverage import audited_tables
from _shared.checks.audit.discovery import open_logs
from _shared.checks.audit.log import AuditLog
from _shared.checks.audit.users_log import UsersLog
from _shared.checks.locks.sources import survey
from _shared.checks.progress import progress_logs
from _shared.databases.discovery import connect_postgres
from _shared.display.text import byte_size, counted, listed
from _shared.errors import SkillError
from _shared.events.selection import Selection
from _shared.files.inputs import MAX_RECORD_MB
from _shared.logs.discovery import FoundTables, find_log_tables
from _shared.settings import Backend
from _shared.spans.sources import find_spans, find_trace_files


class Found(NamedTuple):
    """What a probe returns. For a part that is no record, a plain pair will do."""

    text: str
    remedy: str | None = None
    names: Sequence[str] = ()


class RecordProbe(NamedTuple):
    probe: Callable[[Backend], Found]
    setting: str  # one of settings.DISCOVERIES
    takes_list: bool = False
    rotates: bool = False  # so a setting that names today's files would miss tomorrow's


def _traces(backend: Backend) -> Found:
    if (source := find_spans(backend, Selection(max_traces=1))) is None:
        return Found(
            "switched off" if "traces" in backend.switched_off else "none is named, and none was found",
            "give --file or --url, or set `traces`; with no collector, the trace skill's `receive` writes a file",
        )
    next(source.everything())
    discovered = [] if "traces" in backend.settings else find_trace_files(backend, MAX_RECORD_MB).files
    return Found(source.label, None, [file.name for file in discovered])


def _logs(backend: Backend) -> Found:
    activity = Activity(backend, Selection(since=datetime.now(UTC) - timedelta(days=1), uses_index=False))
    if activity.options.keys() & {"files", "table"}:
        activity = Activity(backend, Selection(uses_index=False))
        has_calls = any(itertools.islice(activity.events(), 1))
        return Found(activity.about()["source"] + ("" if has_calls else ": no calls yet"))
    if not (tables := _own_tables(backend, activity.options.get("columns", {}))).tables:
        return Found("none is named or found", "set files or table under [tool.agent-debug.activity], or give --file")
    text = listed(tables.names) + (f"; left out: {listed(tables.left_out)}" if tables.left_out else "")
    if activity.choice().kind != "table":  # named alone, they would take the store's place
        return Found(f"{text}, beside the store")
    next(activity.events(), None)
    return Found("; ".join(filter(None, (text, activity.coverage.hidden))), None, tables.names)


def _own_tables(backend: Backend, columns: Mapping[str, str]) -> FoundTables:
    with contextlib.ExitStack() as exits:
        try:
            database = connect_postgres(backend, exits) if may_have_tables(backend) else None
        except SkillError:  # the database's own line says why
            database = None
        return find_log_tables(database, columns, backend.get("schema")) if database else FoundTables()


def _app_log(backend: Backend) -> Found:
    log = find_log(backend)
    if log.problems:
        raise SkillError(log.problems[0], "set `app_log` to files that may be read, or to false")
    if not log.files:
        found = "switched off" if "app_log" in backend.switched_off else "none in the project"
        return Found(found, "set `app_log` to its files")
    text = listed([f"{file.input.name} ({byte_size(file.size)})" for file in log.files])
    return Found(text, None, [file.input.name for file in log.files])


def _locks(backend: Backend) -> Found:
    found = survey(backend, None)
    for error in found.unread:
        raise error
    places = [f"{place} (a log)" if place in found.logs else place.partition(" in ")[0] for place in found.read]
    return Found(listed(places), None, found.tables or list(found.logs))


def _audit(backend: Backend) -> Found:
    with contextlib.ExitStack() as exits:
        logs = open_logs(backend, connect_postgres(backend, exits))
        texts = [text for log in logs if (text := _audit_log(log))]
        if not texts:
            return Found("no table is audited", "run the db-writes skill's `install --table NAME`")
        is_ours_used = any(log.is_own and log.is_in_use for log in logs)
        return Found("; ".join(texts), None, [log.name for log in logs if not log.is_own and not is_ours_used])


def _audit_log(log: AuditLog) -> str | None:
    log.query("SELECT FROM {log} LIMIT 0")
    if not isinstance(log, UsersLog):
        tables = [audited.table for audited in audited_tables(log.database) if audited.is_recording]
        return f"{log.name}, for {listed(tables, 200)}" if tables else None
    if not log.timeline.can_seek:
        raise log.timeline.not_scanned()
    tables = sorted({*log.logged_tables.values(), *log.triggers})
    return f"{log.name}, for {listed(tables, 200)}" if tables else f"{log.name}, with no entry yet"


def _progress(backend: Backend) -> Found:
    with contextlib.ExitStack() as exits:
        logs = progress_logs(backend, connect_postgres(backend, exits))
        if not logs:
            return Found("none is named or found", "run the monitor skill's `setup`")
        for log in logs:
            log.notes(None, most=1)
        names = [log.name for log in logs]
        if not logs[0].is_discovered:
            return Found(listed(names))
        return Found(listed(names), f"name one of {listed(names)} as progress.table" if names[1:] else None, names)


def _git(backend: Backend) -> Found:
    if "git" in backend.switched_off:
        return Found("switched off")
    try:
        repository = open_repository(backend)
        if repository is None:
            remedy = 'set git = "FOLDER" to name a clone'
            return Found("no repository has this project, so no commits are named", remedy)
        shallow = ", a shallow clone" if repository.is_shallow else ""
        return Found(f"{repository.folder}, {counted(len(repository.tags), 'tag')}{shallow}")
    except GitFailed as error:
        if "git" in backend.settings:
            raise
        return Found(error.cause, error.remedy)


# To add a record, write its probe, and give it a row here.
RECORDS = {
    "traces": RecordProbe(_traces, "traces", takes_list=True, rotates=True),
    "logs": RecordProbe(_logs, "activity.table", takes_list=True),
    "application log": RecordProbe(_app_log, "app_log", takes_list=True, rotates=True),
    "locks": RecordProbe(_locks, "locks.table"),
    "audit": RecordProbe(_audit, "audit.table"),
    "progress": RecordProbe(_progress, "progress.table"),
    "git": RecordProbe(_git, "git"),
}
