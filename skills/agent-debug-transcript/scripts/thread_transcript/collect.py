"""From a thread to a report."""

import bisect
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from _shared import times
from _shared.display.report import Field, Part, Report, Section
from _shared.display.showing import Display, Wording
from _shared.display.text import counted
from _shared.display.values import Record, as_text
from _shared.display.wording import Id, Joined, Listed, Text
from _shared.errors import WrongCall
from _shared.events import usage
from _shared.events.matching import Finder
from _shared.events.records import OUTCOMES, Event, Status
from _shared.events.selection import Selection
from _shared.events.serial import as_data
from _shared.events.threads import Thread

from .effects import MOST_IN_JSON, effect_lines
from .layout import RUN_ID, laid_out
from .lines import frame_lines, gravest, in_and_out, log_lines
from .marks import HINTS, Mark, marks_of
from .odd_results import UsualForm
from .reading import LogLine, ThreadRead, ThreadsLog
from .rows import Rank, Row, around_matches, rows_of

_MORE = "more: --turn N, --last N, --find TEXT, --limit N, or --event N for one in full"


@dataclass(frozen=True)
class View:
    """Which part of the thread is asked for."""

    selection: Selection
    turn: int | None = None
    last: int | None = None
    find: str | None = None
    events: range | None = None
    limit: int | None = None  # of lines
    as_data: bool = False  # its events as data, not as lines


@dataclass(frozen=True)
class MarkedTurn:
    turn: int
    marks: Sequence[Mark]


@dataclass(frozen=True)
class MetadataChange:
    """A thread that passes to another user shows here."""

    name: str
    turn: int  # of its first change


@dataclass(frozen=True)
class Transcript:
    """All but the last two fields are of the whole thread."""

    thread_id: str
    status: Status
    detail: str | None
    last_turn: int
    last_time: datetime | None
    turns: int
    event_count: int
    models: Sequence[str]
    model_calls: int
    tokens: Mapping[str, int | None]
    tool_calls: int
    outcomes: Mapping[str, int]
    marks: Sequence[MarkedTurn]
    metadata_changes: Sequence[MetadataChange]
    usual_forms: Sequence[UsualForm]  # of the tools that gave an unusual result
    log_warnings: Mapping[int, int]  # by turn, how many warnings and errors the application's log has
    unplaced_log: Sequence[LogLine]  # those whose turn is not known
    match_count: int | None = None
    events: Sequence[Record] = ()


def report_on(read: ThreadRead, view: View) -> Report:
    thread = read.thread
    chosen = _chosen(thread.events, view)
    finder = Finder(view.find) if view.find else None
    rows = rows_of(chosen, fold=not view.events) if finder or not view.as_data else []
    wanted = list(range(len(rows)))
    for row in rows:
        row.below += effect_lines(read.effects.rows.get(row.event.seq, ()), read.effects.missing.get(row.event.seq, ()))
    _add_log(rows, chosen, read.log)
    transcript = _summary(thread, read.usual_forms, read.log)
    if finder:
        matches = {event.seq for event in chosen if finder.in_event(event)}
        wanted = around_matches(rows, matches)
        near = matches | {rows[place].event.seq for place in wanted}
        chosen = [event for event in chosen if event.seq in near]
        transcript = dataclasses.replace(transcript, match_count=len(matches))
    parts = list(_header(transcript, view.find))
    if view.as_data:
        transcript = dataclasses.replace(transcript, events=[_with_other_records(event, read) for event in chosen])
    else:
        parts.append(laid_out(thread, rows, wanted, finder, view.limit))
        if unplaced := list(log_lines(read.log.after([None]), read.log.raised_at.values())):
            parts.append(Section("in the log, in a turn that is not known", unplaced))
        parts.append(_MORE)
    return Report(transcript, parts, read.origin, check_code=int(fails_the_check(thread)), unknown=read.doubt)


def fails_the_check(thread: Thread) -> bool:
    return thread.status == Status.FAILED or any(set(marks_of(event)) - HINTS for event in thread.events)


def chosen_turns(events: Sequence[Event], view: View) -> set[int]:
    turns = sorted({event.turn for event in events})
    if view.turn and view.turn not in turns:
        raise WrongCall(f"the thread has no turn {view.turn}", f"its turns are {turns[0]} to {turns[-1]}")
    if view.turn:
        return {view.turn}
    return set(turns[-view.last :] if view.last else turns)


def _chosen(events: Sequence[Event], view: View) -> list[Event]:
    wanted = chosen_turns(events, view)
    if view.events:
        if not 1 <= view.events.start <= len(events):
            raise WrongCall(f"the thread has no event {view.events.start}", f"its events are 1 to {len(events)}")
        return list(events[view.events.start - 1 : view.events.stop - 1])
    return [event for event in events if event.turn in wanted and view.selection.holds(event)]


def _add_log(rows: Sequence[Row], chosen: Sequence[Event], log: ThreadsLog) -> None:
    """What follows an event that has no row of its own stands under the row before it."""
    if not rows:
        return
    seqs: dict[int, list[int]] = {}  # by the place of the row
    for event in chosen:
        place = max(0, bisect.bisect(rows, event.seq, key=lambda row: row.event.seq) - 1)
        if event.seq in log.raised_at and rows[place].event.seq == event.seq:
            rows[place].below += frame_lines(log.raised_at[event.seq])
        if event.seq in log.warnings:
            seqs.setdefault(place, []).append(event.seq)
    for place, of_row in seqs.items():
        rows[place].below += log_lines(log.after(of_row), log.raised_at.values())
        rows[place].rank = min(rows[place].rank, Rank.AROUND_A_MARK)


def _summary(thread: Thread, usual_forms: Sequence[UsualForm], log: ThreadsLog) -> Transcript:
    events = thread.events
    warnings: Counter[int] = Counter()
    for event in events:
        warnings[event.turn] += len(log.warnings.get(event.seq, ()))
    without_subagents = thread.part(lambda event: event.thread_id == thread.id)
    replies = thread.model_calls
    outcomes = Counter(call.outcome for call in thread.tool_calls)
    return Transcript(
        thread_id=thread.id,
        status=thread.status,
        detail=thread.reason,
        last_turn=without_subagents.turn,
        last_time=times.from_epoch(without_subagents.last_time),
        turns=without_subagents.turn_count,
        event_count=len(events),
        models=list(dict.fromkeys(reply.name for reply in replies if reply.name)),
        model_calls=len(replies),
        tokens=usage.total(event.usage for event in events).as_data(),
        tool_calls=outcomes.total(),
        outcomes={outcome: outcomes[outcome] for outcome in OUTCOMES},
        marks=_marked_turns(events),
        metadata_changes=_metadata_changes(events),
        usual_forms=usual_forms,
        log_warnings={turn: count for turn, count in warnings.items() if count},
        unplaced_log=gravest(log.after([None])),
    )


def _marked_turns(events: Sequence[Event]) -> list[MarkedTurn]:
    marks: dict[int, dict[Mark, None]] = {}
    for event in events:
        for mark in marks_of(event):
            marks.setdefault(event.turn, {})[mark] = None
    return [MarkedTurn(turn, list(found)) for turn, found in marks.items()]


def _metadata_changes(events: Sequence[Event]) -> list[MetadataChange]:
    first_values: dict[str, Any] = {}
    turns: dict[str, int] = {}
    for event in events:
        for key, value in (event.metadata or {}).items():
            if first_values.setdefault(key, value) != value and key != RUN_ID:
                turns.setdefault(key, event.turn)
    return [MetadataChange(key, turn) for key, turn in turns.items()]


def _with_other_records(event: Event, read: ThreadRead) -> Record:
    log = read.log
    data = event_data(event)
    data["raised_at"] = log.raised_at.get(event.seq)
    data["log"] = gravest(log.after([event.seq]))
    data["effects"] = read.effects.rows.get(event.seq, ())[:MOST_IN_JSON]
    data["missing_rows"] = read.effects.missing.get(event.seq, ())
    return data


def event_data(event: Event) -> Record:
    data = Record(as_data(event), marks=marks_of(event))
    if not isinstance(data["text"], str | None):
        data["text"] = _AsJson(data["text"])
    return data


@dataclass(frozen=True, eq=False)
class _AsJson(Wording):
    """What a step wrote. It is masked by its keys before it is spelled."""

    value: Any

    def worded(self, display: Display) -> str:
        return as_text(display.data(self.value))


def _header(transcript: Transcript, find: str | None) -> Iterator[Part]:
    tokens = transcript.tokens
    facts = Joined(
        counted(transcript.turns, "turn"),
        counted(transcript.event_count, "event"),
        in_and_out(tokens["input"], tokens["output"], unit=" tokens"),
        Listed([Text("{:.60}", model) for model in transcript.models], 150) if transcript.models else None,
        separator=", ",
    )
    yield Text("thread: {} ({})", Id(transcript.thread_id), facts)
    yield Joined(
        f"ended: {transcript.status} in turn {transcript.last_turn}",
        f", {times.age(transcript.last_time)}" if transcript.last_time else None,
        Text(": {:.300}", transcript.detail) if transcript.detail else None,
    )
    turns: dict[Mark, list[str]] = {}
    for marked in transcript.marks:
        for mark in marked.marks:
            turns.setdefault(mark, []).append(str(marked.turn))
    marks = [Text("{} in turn {}", mark, Listed(numbers, 60)) for mark, numbers in turns.items()]
    yield Field("marks", Listed(marks, 800, "; "))
    if warnings := [f"{count:,} in turn {turn}" for turn, count in transcript.log_warnings.items()]:
        yield Field("warnings and errors in the log", Listed(warnings, 200))
    if usual := [
        Text("{:.60}: {:,} of {:,} like {:.100}", usual.tool, usual.count, usual.of_results, usual.form)
        for usual in transcript.usual_forms
    ]:
        yield Field("usual results", Listed(usual, 500, "; "))
    if changes := [Text("{:.40} in turn {}", change.name, change.turn) for change in transcript.metadata_changes]:
        yield Field("metadata that changed", Listed(changes, 300))
    if find:
        yield Field(Text("events that hold {!r:.80}", find), transcript.match_count)
