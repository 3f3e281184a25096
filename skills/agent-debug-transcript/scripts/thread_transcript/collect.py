"""From the flags to a report."""

import argparse
from collections.abc import Sequence
from typing import Any

from _shared import cli, times
from _shared.activity.flags import selection_of
from _shared.activity.sources import Activity
from _shared.analysis.endings import Ending
from _shared.analysis.matching import Finder
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.text import counted, listed
from _shared.display.values import Masked
from _shared.errors import Unreadable, WrongCall
from _shared.events import usage
from _shared.events.records import SUMMARY, USER, Event, Status
from _shared.events.serial import as_data, in_order, with_text
from _shared.settings import Backend

from .fitting import RUN_ID, Page
from .lines import in_full
from .marks import marks_of
from .rows import FOUND, Row, rows_of

_AROUND = 2  # rows on each side of a match
_MORE = "more: --turn N, --last N, --find TEXT, or --event N for one in full"


def transcript(backend: Backend, args: argparse.Namespace, script: str) -> Report:
    activity = Activity(backend, selection_of(args, with_metadata=True))
    display = cli.display_for(args)
    events = _one_thread(activity, args)
    finder = Finder(args.find) if args.find else None
    chosen = _chosen(events, activity, args)
    matches = {event.seq for event in chosen if finder and finder.in_event(event)}
    ending = Ending()
    for event in events:
        if event.thread_id == events[0].thread_id:
            ending.add(event)
    marks = _marks_by_turn(events)
    rows = rows_of(chosen, fold=not args.event)
    wanted = _around_matches(rows, matches) if finder else list(range(len(rows)))
    data: dict[str, Any] = {
        "thread_id": events[0].thread_id,
        "status": ending.status,
        "detail": ending.detail,
        "turns": len({event.turn for event in events}),
        "event_count": len(events),
        "marks": [{"turn": turn, "marks": found} for turn, found in marks.items()],
    }
    if args.json or args.raw_json or args.html:
        near = {rows[place].event.seq for place in wanted} | matches
        listed_events = [event for event in chosen if not finder or event.seq in near]
        data["events"] = Masked(
            with_text(display.record(as_data(event))) | {"marks": marks_of(event)} for event in listed_events
        )
        return activity.report(
            data,
            _header(events, ending, marks, display),
            _MORE,
            is_crossed=bool(marks) or ending.status == Status.FAILED,
        )
    lines = _header(events, ending, marks, display)
    if finder:
        lines.append(f"events that hold {display.preview(args.find, 80)}: {len(matches) or 'none'}")
    if args.event and len(args.event) == 1:
        lines += in_full(chosen[0], display)
    else:
        head = [*cli.head_of(activity.about(), display), *lines]
        lines += [*Page(events, rows, display, finder).fitted(head, wanted, [_MORE]), _MORE]
    return activity.report(data, lines, "--json has it whole", is_crossed=bool(marks) or ending.status == Status.FAILED)


def _one_thread(activity: Activity, args: argparse.Namespace) -> list[Event]:
    """A file that holds one thread needs no --thread-id."""
    if args.thread_id is None and activity.choice().kind == "checkpoints":
        raise WrongCall("no thread is named", "give --thread-id; agent-debug-search finds threads")
    events: list[Event] = []
    sessions: dict[str, None] = {}
    with output.progress("reading the thread"):
        for event in (event for thread in activity.whole_threads() for event in thread.events):
            if args.thread_id is None and not any(
                event.thread_id.startswith(f"{name}/") for name in list(sessions)[:2]
            ):
                sessions[event.thread_id] = None
            if len(sessions) < 2:
                events.append(event)
            elif len(sessions) > 20:
                break
    if len(sessions) > 1:
        raise WrongCall("the source has several threads", f"give --thread-id one of: {listed([*map(repr, sessions)])}")
    if not events:
        about = activity.about()
        raise Unreadable(
            f"no events in {about['source']}: {listed(about['skipped'])}", "agent-debug-checkpoint shows its state"
        )
    return in_order(events, activity.coverage.is_unordered)


def _chosen(events: Sequence[Event], activity: Activity, args: argparse.Namespace) -> list[Event]:
    turns = sorted({event.turn for event in events})
    if args.turn and args.turn not in turns:
        raise WrongCall(f"the thread has no turn {args.turn}", f"its turns are {turns[0]} to {turns[-1]}")
    if args.event and not 1 <= args.event.start <= len(events):
        raise WrongCall(f"the thread has no event {args.event.start}", f"its events are 1 to {len(events)}")
    if args.event:
        return list(events[args.event.start - 1 : args.event.stop - 1])
    wanted = {args.turn} if args.turn else set(turns[-(args.last or 0) :])
    return [event for event in events if event.turn in wanted and activity.selection.holds(event)]


def _around_matches(rows: Sequence[Row], matches: set[int]) -> list[int]:
    """With what the user had said in each one's turn."""
    wanted, asked = set[int](), 0
    for place, row in enumerate(rows):
        asked = place if row.event.kind == USER else asked
        if row.event.kind == SUMMARY and wanted:  # what was found before it, the model may not know after it
            wanted.add(place)
        if row.event.seq in matches:
            row.rank = FOUND
            wanted.update(range(max(0, place - _AROUND), min(len(rows), place + _AROUND + 3)), [asked])
    return sorted(wanted)


def _marks_by_turn(events: Sequence[Event]) -> dict[int, list[str]]:
    marks: dict[int, dict[str, None]] = {}
    for event in events:
        for mark in marks_of(event):
            marks.setdefault(event.turn, {})[mark] = None
    return {turn: list(found) for turn, found in marks.items()}


def _header(events: Sequence[Event], ending: Ending, marks: dict[int, list[str]], display: Display) -> list[str]:
    facts = [counted(len({event.turn for event in events}), "turn"), counted(len(events), "event")]
    used = usage.total(event.usage for event in events)
    if used.input is not None:
        facts.append(f"{used.input:,} tokens in, {used.output or 0:,} out")
    if models := dict.fromkeys(event.name for event in events if event.is_model_call and event.name):
        facts.append(listed([display.text(model, 60) for model in models], 150))
    when = f", {times.age(times.from_epoch(ending.last_time))}" if ending.last_time else ""
    detail = f": {display.text(ending.detail, 300)}" if ending.detail else ""
    turns: dict[str, list[str]] = {}
    for turn, found in marks.items():
        for mark in found:
            turns.setdefault(mark, []).append(str(turn))
    marked = [f"{mark} in turn {listed(numbers, 60)}" for mark, numbers in turns.items()]
    summaries = [str(turn) for turn in dict.fromkeys(event.turn for event in events if event.kind == SUMMARY)]
    marked += [f"history summarised in turn {listed(summaries, 60)}"] if summaries else []
    changed = [f"{display.text(key, 40)} in turn {turn}" for key, turn in _changed_keys(events).items()]
    return [
        f"thread: {events[0].thread_id[:200]!r} ({', '.join(facts)})",
        f"ended: {ending.status} in turn {ending.turn}{when}{detail}",
        f"marks: {listed(marked, 800, '; ')}",
        *([f"metadata that changed: {listed(changed, 300)}"] if changed else []),
    ]


def _changed_keys(events: Sequence[Event]) -> dict[str, int]:
    """With the turn of the first change. A thread that passes to another user shows here."""
    first: dict[str, Any] = {}
    changed: dict[str, int] = {}
    for event in events:
        for key, value in (event.metadata or {}).items():
            if first.setdefault(key, value) != value and key != RUN_ID:
                changed.setdefault(key, event.turn)
    return changed
