"""`history`: acquires, releases, skips and takeovers."""

import contextlib
from dataclasses import dataclass
from datetime import datetime

from _shared import times
from _shared.checks.locks.in_tables import known_names, skipped_ticks
from _shared.databases import connect_postgres
from _shared.databases.own_schema import require_set_up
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


def report_history(backend: Backend, name: str | None, since: datetime | None, form: Form) -> Report:
    limit = form.limit or 20
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        require_set_up(database, "locks")
        known = known_names(database)
        if name and name not in known:
            cause = f"no tick has used the lock {name!r}{did_you_mean(name, known)}"
            raise WrongCall(cause, f"these were used: {listed(known)}")
        names = [name] if name else known
        summaries = [_summary(database, lock_name) for lock_name in names[:limit]]
        rows = database.query(_ENTRIES, {"names": names, "since": since, "limit": limit + 1})
    entries = [LogEntry(*row[:-1]) for row in rows[:limit]]
    has_more = len(rows) > limit
    more = " (there are more; raise --limit)" if has_more else ""
    return Report(
        {"source": database.label, "locks": summaries, "events": entries, "has_more": has_more},
        [
            Rows([_summary_line(summary) for summary in summaries], len(names)),
            Text("events, newest first: {}{}", len(entries) or None, more),
            Rows([_entry_line(entry) for entry in entries]),
        ],
        origin={"source": f"agent_debug.lock_log in {database.label}", "warnings": backend.warnings},
    )


def _summary(database: Postgres, name: str) -> Summary:
    runs = database.query(_LAST, [name, ["acquire", "takeover"]]) or [(None, None)]
    releases = database.query(_LAST, [name, ["release"]]) or [(None, None)]
    return Summary(name, runs[0][0], skipped_ticks(database, name), *releases[0])


def _summary_line(summary: Summary) -> Text:
    ending = Text("{} ({})", times.age(summary.last_end), summary.last_ending) if summary.last_end else "never"
    template = "{}: last real run {}; {} skipped since; last release {}"
    return Text(template, Id(summary.name), times.age(summary.last_run), counted(summary.skipped_since, "tick"), ending)


def _entry_line(entry: LogEntry) -> Joined:
    line = Text("  {} {} {:.20}: pid {} on {:.80}", entry.time, Id(entry.name), entry.event, entry.pid, entry.host)
    return Joined(line, entry.detail, separator=", ")
