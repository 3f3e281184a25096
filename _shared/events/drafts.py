"""Events while a reader puts them together, and the one place where they become a thread."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..files.inputs import Doubt, Skipped
from .inner_usage import counted_once
from .records import Event, Note, Refusal, Status
from .statuses import reason_for, status_by_last_event
from .threads import Run, Thread
from .usage import Usage

_TEXTS = ("name", "agent", "path", "call_id", "text", "stop_reason")
_NUMBERS = ("time", "seconds", "exit_code")
_time_of = operator.attrgetter("time")
_LARGEST = 2.5e11  # as a time, that is near the year 10000


@dataclass(slots=True, eq=False)
class Draft:
    """An `Event` that may still get its result or its tokens. None leaves its reader."""

    kind: str
    thread_id: str
    turn: int
    seq: int  # any number that grows within the thread
    time: float | None
    place: str
    position: int | str
    run_id: str | None = None
    parent: "Draft | None" = None
    agent: str | None = None
    name: str | None = None
    seconds: float | None = None
    path: str | None = None
    lane: str = ""
    branch: str | None = None
    metadata: Mapping[str, Any] | None = None
    notes: tuple[Note, ...] = ()
    text: str | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    requests: int = 0
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    outcome: str | None = None
    exit_code: int | None = None
    refusal: Refusal | None = None
    asked_by: "Draft | None" = None
    writes: Mapping[str, Any] | None = None
    unmasked: Mapping[str, Any] | None = None
    response_id: str | None = None
    disagreement: str | None = None
    tools: Mapping[str, str] | None = None
    ending: str | None = None  # the status of its run after this event, where the source records that

    @property
    def where(self) -> str:
        return f"{self.place}{self.position}"

    def note(self, note: Note) -> None:
        if note not in self.notes:
            self.notes = (*self.notes, note)


@dataclass(frozen=True, slots=True)
class Recorded:
    """What a source knows of a thread as a whole. What it leaves out is worked out from the events."""

    status: Status | None = None
    reason: str | None = None
    doubts: tuple[Doubt, ...] = ()


def thread_of(
    thread_id: str, drafts: Iterable[Draft], recorded: Recorded | None = None, *, by_time: bool = False
) -> Thread:
    """`by_time` is for rows that may come in any order."""
    recorded = recorded or Recorded()
    ordered = sorted(drafts, key=operator.attrgetter("seq"))
    skipped = Skipped()
    for draft in itertools.filterfalse(_has_usual_fields, ordered):
        _clear_odd_fields(draft, skipped)
    if by_time and None not in map(_time_of, ordered):
        ordered.sort(key=_time_of)
    events = counted_once(_numbered(ordered))
    status = recorded.status or _status_at_the_end(ordered)
    if status is None:
        status, reason = status_by_last_event(events)
    else:
        reason = recorded.reason or reason_for(status, events)
    return Thread(thread_id, status, reason, events, _runs(ordered), (*recorded.doubts, *skipped.found.values()))


def drafts_of(thread: Thread) -> list[Draft]:
    """To make another thread from."""
    drafts = {event.seq: Draft(*event) for event in thread.events}  # type: ignore[arg-type]  # the links follow
    endings = {run.id: run.status for run in thread.runs}
    for event, draft in zip(thread.events, drafts.values(), strict=True):
        draft.parent = drafts.get(event.parent_seq or 0)
        draft.asked_by = drafts.get(event.asked_by.seq) if event.asked_by else None
        draft.ending = endings.get(event.run_id or "")
    return list(drafts.values())


def _numbered(drafts: Sequence[Draft]) -> tuple[Event, ...]:
    """Times are rounded to a microsecond: an export holds no more, and finer digits give other sums and ranks."""
    numbers = {draft: seq for seq, draft in enumerate(drafts, 1)}
    events: dict[Draft, Event] = {}
    for draft, seq in numbers.items():
        fields = (
            draft.kind,
            draft.thread_id,
            draft.turn,
            seq,
            None if draft.time is None else round(draft.time * 1e6) / 1e6,
            draft.place,
            draft.position,
            draft.run_id,
            numbers.get(draft.parent) if draft.parent else None,
            draft.agent,
            draft.name,
            None if draft.seconds is None else round(draft.seconds * 1e6) / 1e6,
            draft.path,
            draft.lane,
            draft.branch,
            draft.metadata,
            draft.notes,
            draft.text,
            draft.usage,
            draft.stop_reason,
            draft.requests,
            draft.call_id,
            draft.arguments,
            draft.result,
            draft.outcome,
            draft.exit_code,
            draft.refusal,
            events.get(draft.asked_by) if draft.asked_by else None,
            draft.writes,
            draft.unmasked,
            draft.response_id,
            draft.disagreement,
            draft.tools,
        )
        events[draft] = Event._make(fields)
    return tuple(events.values())


def _status_at_the_end(drafts: Sequence[Draft]) -> Status | None:
    ending = next((draft.ending for draft in reversed(drafts) if not draft.branch), None)
    return Status(ending) if ending else None


def _runs(drafts: Sequence[Draft]) -> tuple[Run, ...]:
    last_of_each = {draft.run_id: draft for draft in drafts if draft.run_id is not None}
    return tuple(
        Run(run_id, Status(last.ending) if last.ending else None, last.metadata)
        for run_id, last in last_of_each.items()
    )


def _has_usual_fields(draft: Draft) -> bool:
    """A damaged row may put anything where a name or a time belongs. What reads events relies on their types."""
    return (
        (draft.name is None or type(draft.name) is str)
        and (draft.agent is None or type(draft.agent) is str)
        and (draft.path is None or type(draft.path) is str)
        and (draft.call_id is None or type(draft.call_id) is str)
        and (draft.text is None or type(draft.text) is str)
        and (draft.stop_reason is None or type(draft.stop_reason) is str)
        and (draft.time is None or (type(draft.time) is float and 0 <= draft.time < _LARGEST))
        and (draft.seconds is None or (type(draft.seconds) is float and 0 <= draft.seconds < _LARGEST))
        and draft.exit_code is None
    )


def _clear_odd_fields(draft: Draft, skipped: Skipped) -> None:
    for field in _TEXTS:
        if not isinstance(getattr(draft, field), str | None):
            _clear(draft, field, skipped)
    for field in _NUMBERS:
        number = getattr(draft, field)
        if number is not None and not (isinstance(number, (int, float)) and abs(number) < _LARGEST):
            _clear(draft, field, skipped)


def _clear(draft: Draft, field: str, skipped: Skipped) -> None:
    setattr(draft, field, None)
    skipped.add("fields that are damaged", f"{draft.thread_id!r}, {draft.where}: {field}")
