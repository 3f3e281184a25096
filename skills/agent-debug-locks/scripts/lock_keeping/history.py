"""`history`: acquires, releases, skips and takeovers."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from _shared import times
from _shared.checks.locks.gaps import MOST_ENTRIES
from _shared.checks.locks.in_tables import LockAction, LockEvent, known_names, skipped_ticks
from _shared.checks.locks.sources import users_tables
from _shared.databases import connect_postgres
from _shared.databases.own_schema import is_set_up, require_set_up
from _shared.databases.postgres import Postgres
from _shared.display.report import Form, Report, Rows
from _shared.display.text import counted, listed
from _shared.display.wording import Id, Joined, Text
from _shared.errors import WrongCall, did_you_mean
from _shared.settings import Backend

_ENTRIES = """
SELECT e.* FROM unnest(%(names)s::text[]) n, LATERAL (
    SELECT name, at, event, owner, host, pid, detail, id FROM agent_debug.lock_log
    WHERE name = n AND at >= coalesce(%(since)s::timestamptz, '-infinity') ORDER BY id DESC LIMIT %(limit)s
) e ORDER BY id DESC LIMIT %(limit)s"""
_LAST = """
SELECT at, detail FROM agent_debug.lock_log WHERE name = %s AND event = ANY(%s::text[]) ORDER BY id DESC LIMIT 1"""


@dataclass(frozen=True)
class LogEntry:
    name: str
    time: datetime
    event: str
    owner_id: str | None
    host: str | None
    pid: int | None
    detail: str | None


@dataclass(frozen=True)
class Summary:
    name: str
    last_run: datetime | None
    skipped_since: int
    last_end: datetime | None
    last_ending: str | None


@dataclass(frozen=True)
class _History:
    source: str
    locks: int
    summaries: Sequence[Summary]
    entries: Sequence[LogEntry]  # the newest first, and one more than is shown


def report_history(backend: Backend, name: str | None, since: datetime | None, form: Form) -> Report:
    limit = form.limit or 20
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        history = _in_users_logs(backend, database, name, since, limit) or _in_our_log(database, name, since, limit)
    entries = history.entries[:limit]
    has_more = len(history.entries) > limit
    more = " (there are more; raise --limit)" if has_more else ""
    return Report(
        {"source": database.label, "locks": history.summaries, "events": entries, "has_more": has_more},
        [
            Rows([_summary_line(summary) for summary in history.summaries], history.locks),
            Text("events, newest first: {}{}", len(entries) or None, more),
            Rows([_entry_line(entry) for entry in entries]),
        ],
        origin={"source": f"{history.source} in {database.label}", "warnings": backend.warnings},
    )


def _chosen(name: str | None, known: list[str]) -> list[str]:
    if name and name not in known:
        cause = f"no tick has used the lock {name!r}{did_you_mean(name, known)}"
        raise WrongCall(cause, f"these were used: {listed(known)}")
    return [name] if name else known


def _in_our_log(database: Postgres, name: str | None, since: datetime | None, limit: int) -> _History:
    require_set_up(database, "locks")
    names = _chosen(name, known_names(database))
    summaries = [_summary(database, lock_name) for lock_name in names[:limit]]
    rows = database.query(_ENTRIES, {"names": names, "since": since, "limit": limit + 1})
    return _History("agent_debug.lock_log", len(names), summaries, [LogEntry(*row[:-1]) for row in rows])


def _in_users_logs(
    backend: Backend, database: Postgres, name: str | None, since: datetime | None, limit: int
) -> _History | None:
    """None if there is no such log, or ours knows the lock."""
    ours = known_names(database) if is_set_up(database, "locks") else []
    if name in ours or (ours and name is None):
        return None
    logs = [table for table in users_tables(backend, database) if table.is_log()]
    if not logs:
        return None
    now = database.now()
    events = sorted(
        (event for log in logs for event in log.events(None, MOST_ENTRIES, now)), key=lambda event: event.time
    )
    names = _chosen(name, sorted({event.name for event in events}))
    summaries = [_summary_of([event for event in events if event.name == lock_name]) for lock_name in names[:limit]]
    wanted = [event for event in reversed(events) if name in (None, event.name) and event.time >= (since or event.time)]
    source = listed([log.table.name for log in logs])
    return _History(source, len(names), summaries, [_entry_of(event) for event in wanted[: limit + 1]])


def _entry_of(event: LockEvent) -> LogEntry:
    pid = int(event.pid) if event.pid and event.pid.isdecimal() else None
    return LogEntry(event.name, event.time, event.word, None, event.host, pid, event.holder)


def _summary_of(events: Sequence[LockEvent]) -> Summary:
    last = {event.kind: event.time for event in events}
    last_run = last.get(LockAction.ACQUIRE)
    skipped = sum(event.kind is LockAction.SKIP and event.time >= (last_run or event.time) for event in events)
    return Summary(events[0].name, last_run, skipped, last.get(LockAction.RELEASE), None)


def _summary(database: Postgres, name: str) -> Summary:
    runs = database.query(_LAST, [name, ["acquire", "takeover"]]) or [(None, None)]
    releases = database.query(_LAST, [name, ["release"]]) or [(None, None)]
    return Summary(name, runs[0][0], skipped_ticks(database, name), *releases[0])


def _summary_line(summary: Summary) -> Text:
    how = Text(" ({})", summary.last_ending) if summary.last_ending else None
    ending = Joined(times.age(summary.last_end), how) if summary.last_end else "never"
    template = "{}: last real run {}; {} skipped since; last release {}"
    return Text(template, Id(summary.name), times.age(summary.last_run), counted(summary.skipped_since, "tick"), ending)


def _entry_line(entry: LogEntry) -> Joined:
    process = Text(": pid {} on {:.80}", entry.pid, entry.host) if entry.pid else None
    line = Joined(Text("  {} {} {:.20}", entry.time, Id(entry.name), entry.event), process)
    return Joined(line, entry.detail, separator=", ")
