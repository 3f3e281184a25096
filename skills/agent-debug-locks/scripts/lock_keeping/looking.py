"""`show` and `history`."""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from _shared import cli, times
from _shared.checks.locks.in_tables import known_names, skipped_ticks
from _shared.checks.locks.records import Lock, State
from _shared.checks.locks.sources import MAX_AGE, configured_max_age, survey
from _shared.databases import connect_postgres
from _shared.databases.own_schema import require_set_up
from _shared.display import Display
from _shared.display.text import counted, listed, shell_word
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.settings import Backend

_EVENTS = """
SELECT e.* FROM unnest(%(names)s::text[]) n, LATERAL (
    SELECT name, at, event, owner, host, pid, detail, id FROM agent_debug.lock_log
    WHERE name = n AND at >= coalesce(%(since)s::timestamptz, '-infinity') ORDER BY id DESC LIMIT %(limit)s
) e ORDER BY id DESC LIMIT %(limit)s"""
_LAST = (
    "SELECT at, detail FROM agent_debug.lock_log WHERE name = %s AND event = ANY(%s::text[]) ORDER BY id DESC LIMIT 1"
)


@dataclass(frozen=True)
class Event:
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


def show(backend: Backend, args: argparse.Namespace, script: str) -> int:
    max_age = configured_max_age(backend) if args.max_age is None else args.max_age.total_seconds()
    found, display = survey(backend, max_age, args.file or (), args.lock_table), Display(args.show_secrets)
    locks = [lock for lock in found.locks if args.name in (None, lock.name)]
    stuck = sum(lock.is_stuck for lock in locks)
    held = sum(lock.state not in (State.FREE, State.UNKNOWN) for lock in locks)
    unread = [f"{error.cause}; {error.remedy}" for error in found.unread]
    limit = f"{times.span(MAX_AGE)}, or what a tick was started with" if max_age is None else times.span(max_age)
    lines = cli.head_lines(display, listed(found.read, separator="; "), unread, backend.warnings)
    lines += [f"max age: {limit}", f"locks: {len(locks) or 'none'} (held: {held or 'none'}, stuck: {stuck or 'none'})"]
    if not args.file and "files" not in (backend.get("locks") or {}):
        lines.append("not looked at: lock and pid files elsewhere, such as in /tmp or /run; --file names them")
    lines += ["not looked at: advisory locks and blocking sessions, which only the primary knows"] * found.is_replica
    if args.name and not locks:
        lines.append(f"no lock is called {args.name!r}{did_you_mean(args.name, [it.name for it in found.locks])}")
    for lock in locks[: args.limit]:
        lines += _lock_lines(lock, display, cli.command_line(script, args, cli.BACKEND_FLAGS, "release"))
    if len(locks) > args.limit:
        lines.append(f"… {len(locks) - args.limit:,} more; raise --limit")
    data = {"source": found.read, "skipped": unread, "warnings": backend.warnings, "total": len(locks), "stuck": stuck}
    data["is_replica"] = found.is_replica
    cli.print_report(args, {**data, "locks": locks if args.raw_json else locks[: args.limit]}, lines)
    is_blind = unread or not locks or any(lock.is_undecided for lock in locks)
    return 0 if not args.check else 1 if stuck else Unreadable.exit_code if is_blind else 0


def _lock_lines(lock: Lock, display: Display, release: str) -> Iterator[str]:
    yield (
        f"{'✗' if lock.is_stuck else '-'} {lock.name[:200]!r}: {lock.state} "
        f"({lock.kind} in {display.text(lock.place, 200)})"
    )
    if lock.state is not State.FREE:
        age = (
            "unknown"
            if lock.age is None
            else "in the future"
            if lock.state is State.FUTURE
            else times.span(max(0, lock.age))
        )
        yield f"    holder: {display.text(lock.holder or 'not recorded', 250)}"
        yield f"    age: {age}"
        yield f"    evidence: {display.text(lock.evidence or 'none')}"
    if lock.skipped_ticks is not None:
        yield f"    ticks skipped since it was taken: {lock.skipped_ticks:,}"
    if lock.is_stuck and lock.owner_id:
        yield (
            f"    the next `run` takes it over; by hand: {release} --name={shell_word(lock.name[:200])} "
            f"--owner={shell_word(lock.owner_id[:64])}"
        )


def history(backend: Backend, args: argparse.Namespace, script: str) -> int:
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        require_set_up(database, "locks")
        known = known_names(database)
        if args.name and args.name not in known:
            raise WrongCall(
                f"no tick has used the lock {args.name!r}{did_you_mean(args.name, known)}",
                f"these were used: {listed(known)}",
            )
        names, summaries = [args.name] if args.name else known, []
        for name in names[: args.limit]:
            began, ended = (
                database.query(_LAST, [name, it]) or [(None, None)] for it in (["acquire", "takeover"], ["release"])
            )
            summaries.append(Summary(name, began[0][0], skipped_ticks(database, name), *ended[0]))
        rows = database.query(_EVENTS, {"names": names, "since": args.since, "limit": args.limit + 1})
    events, display = [Event(*row[:-1]) for row in rows[: args.limit]], Display(args.show_secrets)
    lines = cli.head_lines(display, f"agent_debug.lock_log in {database.label}", (), backend.warnings)
    for it in summaries:
        ending = f"{times.age(it.last_end)} ({display.text(it.last_ending or '')})" if it.last_end else "never"
        ticks = counted(it.skipped_since, "tick")
        lines.append(
            f"{it.name[:200]!r}: last real run {times.age(it.last_run)}; {ticks} skipped since; last release {ending}"
        )
    lines.append(
        f"events, newest first: {len(events) or 'none'}"
        f"{' (there are more; raise --limit)' if len(rows) > args.limit else ''}"
    )
    for event in events:
        who = display.text(f"pid {event.pid} on {event.host}" + (f", {event.detail}" if event.detail else ""), 250)
        lines.append(f"  {times.timestamp(event.time)} {event.name[:80]!r} {display.text(event.event, 20)}: {who}")
    cli.print_report(
        args,
        {"source": database.label, "locks": summaries, "events": events, "has_more": len(rows) > args.limit},
        lines,
    )
    return 0
