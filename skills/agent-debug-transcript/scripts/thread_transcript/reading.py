"""The one thread that is shown: a session together with its subagents."""

import contextlib
import dataclasses
import heapq
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from _shared import times
from _shared.activity.sources import Activity
from _shared.app_log.belonging import Logged
from _shared.app_log.files import AppLog, find_log
from _shared.app_log.raised_at import ErrorOrigin, RaisedAt, origin_of, read_for_thread
from _shared.display import output
from _shared.display.report import origin_with
from _shared.display.text import listed
from _shared.display.wording import Line, Text
from _shared.errors import NoEvents, Unreadable, WrongCall
from _shared.events.records import Event
from _shared.events.threads import Thread, ThreadSource

from .effects import Effects, effects_of
from .odd_results import UsualForm, with_odd_results

_MOST_IDS = 20  # to choose from
_COUNTER = re.compile(r"\b(?:\d+\.\d+|\d{1,2}\b|\d+(?=m?s\b))")  # of attempts or seconds, but no status or id


@dataclass(frozen=True)
class LogLine:
    """A warning or an error in the application's log. Field names are the JSON names."""

    time: datetime | None
    level: str | None
    logger: str | None
    message: Line
    raised: ErrorOrigin | None
    location: str
    matched_by: str
    count: int  # with those in the same place that differ only in a counter


@dataclass(frozen=True)
class ThreadsLog:
    warnings: Mapping[int | None, Sequence[Logged]]  # by the seq of the event that they follow, if that is known
    raised_at: Mapping[int, RaisedAt]  # by the seq of the error
    folders: Sequence[Path] = ()  # of the project

    def after(self, seqs: Iterable[int | None]) -> list[LogLine]:
        """With repeats folded."""
        repeats: dict[tuple[Any, ...], list[Logged]] = {}
        for logged in (logged for seq in seqs for logged in self.warnings.get(seq, ())):
            repeats.setdefault(_gist(logged), []).append(logged)
        return [_log_line(alike[0], len(alike), self.folders) for alike in repeats.values()]


@dataclass(frozen=True)
class ThreadRead:
    thread: Thread
    origin: Mapping[str, Any]
    doubt: str | None  # why a check that finds nothing cannot pass
    usual_forms: Sequence[UsualForm]
    log: ThreadsLog
    effects: Effects


def read_thread(activity: Activity) -> ThreadRead:
    require_a_name(activity)
    with output.progress("reading the thread"), contextlib.ExitStack() as exits:
        source = activity.open(exits)
        thread = thread_in(source, activity)
        origin = activity.about()
        doubt = activity.doubt()
        for_forms, for_links = itertools.tee(activity.others(source))
        thread, usual = with_odd_results(thread, for_forms)
        effects = effects_of(thread, for_links, activity, exits)
        rows = f"rows: {', '.join(effects.sources)}" if effects.sources else ""
        origin = origin_with(origin, source=rows, notes=effects.notes)
        app_log = find_log(activity.backend, activity.selection)
        log = _log_of(thread, app_log) if app_log.files else ThreadsLog({}, {})
    return ThreadRead(thread, app_log.added_to(origin), doubt, usual, log, effects)


def named_thread(activity: Activity) -> Thread:
    """Without its rows and its log."""
    require_a_name(activity)
    with contextlib.ExitStack() as exits:
        return thread_in(activity.open(exits), activity)


def require_a_name(activity: Activity) -> None:
    """A file that holds one thread needs no --thread-id."""
    if activity.selection.thread_id is None and activity.choice().kind == "checkpoints":
        raise WrongCall("no thread is named", "give --thread-id; agent-debug-search finds threads")


def thread_in(source: ThreadSource, activity: Activity) -> Thread:
    with_events = (thread for thread in activity.read(source) if thread.events)
    threads = _only_session(with_events) if activity.selection.thread_id is None else list(with_events)
    if not threads:
        origin = activity.about()
        refusal = Unreadable if origin["skipped"] else NoEvents
        cause = f"no events in {origin['source']}: {listed(origin['skipped'])}"
        raise refusal(cause, "agent-debug-checkpoint shows its state")
    return merged(threads)


def _log_of(thread: Thread, log: AppLog) -> ThreadsLog:
    part = read_for_thread(log, thread)
    warnings: dict[int | None, list[Logged]] = {}
    for logged in part.lines.warnings():
        warnings.setdefault(logged.after.seq if logged.after else None, []).append(logged)
    raised_at = {error.seq: found for error in part.errors if (found := part.raised_at(error))}
    return ThreadsLog(warnings, raised_at, log.folders)


def _gist(logged: Logged) -> tuple[Any, ...]:
    entry = logged.entry
    raised = entry.traceback and (entry.traceback.type, entry.traceback.message, *entry.traceback.frames[-1:])
    return entry.level, entry.logger, _COUNTER.sub("#", entry.message), raised, logged.matched_by


def _log_line(logged: Logged, count: int, folders: Sequence[Path]) -> LogLine:
    entry = logged.entry
    return LogLine(
        time=times.from_epoch(logged.time),
        level=entry.level,
        logger=entry.logger,
        message=Text("{}", entry.message),
        raised=origin_of(entry.traceback, folders) if entry.traceback else None,
        location=entry.where,
        matched_by=logged.matched_by,
        count=count,
    )


def _only_session(threads: Iterable[Thread]) -> list[Thread]:
    """A subagent's thread is named `session/agent`."""
    sessions: list[str] = []
    kept = []
    for thread in threads:
        if not any(thread.id.startswith(f"{session}/") for session in sessions):
            sessions.append(thread.id)
        if len(sessions) == 1:
            kept.append(thread)
        elif len(sessions) > _MOST_IDS:
            break
    if len(sessions) > 1:
        raise WrongCall("the source has several threads", f"give --thread-id one of: {listed([*map(repr, sessions)])}")
    return kept


def merged(threads: Sequence[Thread]) -> Thread:
    """With the session's id and status. Each thread's events keep their order, and all are numbered anew."""
    session, *subagents = sorted(threads, key=lambda thread: (thread.id.count("/"), thread.id))
    if not subagents:
        return session
    each = [thread.events for thread in (session, *subagents)]
    events = [event for own in each for event in own]
    if all(event.time is not None for event in events):
        events = list(heapq.merge(*each, key=lambda event: event.time or 0))
    numbers = {(event.thread_id, event.seq): seq for seq, event in enumerate(events, 1)}
    renumbered: dict[int, Event] = {}
    for seq, event in enumerate(events, 1):
        parent_seq = numbers[event.thread_id, event.parent_seq] if event.parent_seq else None
        asked_by = renumbered[numbers[event.thread_id, event.asked_by.seq]] if event.asked_by else None
        renumbered[seq] = event._replace(seq=seq, parent_seq=parent_seq, asked_by=asked_by)
    return dataclasses.replace(
        session,
        events=tuple(renumbered.values()),
        runs=tuple(run for thread in threads for run in thread.runs),
        doubts=tuple(doubt for thread in threads for doubt in thread.doubts),
    )
