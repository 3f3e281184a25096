"""A thread in outline: one row for how it stands and when it ran, and the shape of each turn."""

from collections.abc import Iterable
from typing import NamedTuple

from ..events.records import ERROR, INTERRUPT, OK, STEP, SUMMARY, TOOL, UNANSWERED, UNKNOWN, Event, Note, Status
from ..events.statuses import error_as_reply
from ..events.threads import Thread
from .facts import Table
from .rules import Rules

SEPARATOR = "\x1f"  # between the parts of a shape
ASKED = "a question to a person"
RAISED = "an error"
CALL = "()"  # after a tool's name
_OTHER_PARTS = {SUMMARY: "a summary of the history", INTERRUPT: ASKED, ERROR: RAISED}


class Outline(NamedTuple):
    thread_id: str
    status: str
    reason: str | None
    first_time: float | None
    last_time: float | None
    is_end_lost: bool
    ends_at_result: bool  # and no step is recorded as due, so the agent may be set to end there
    has_failed: bool  # also if the runtime caught the error, and gave it as the reply


def is_end_lost(thread: Thread) -> bool:
    """Whether its last record cannot be read."""
    for event in reversed(thread.events):
        if Note.NEXT_IS_LOST in event.notes or not event.branch:
            return Note.NEXT_IS_LOST in event.notes
    return False


def _outline_of(thread: Thread, _rules: Rules) -> list[Outline]:
    times = [event.time for event in thread.events if event.time is not None]
    first = min(times, default=None)
    last = max(times, default=None)
    end = next((event for event in reversed(thread.events) if not event.branch), None)
    outline = Outline(
        thread.id,
        thread.status,
        thread.reason,
        first,
        last,
        is_end_lost(thread),
        ends_at_result=end is not None and end.kind == TOOL and end.outcome != UNANSWERED,
        has_failed=thread.status is Status.FAILED or error_as_reply(thread.events) is not None,
    )
    return [outline]


OUTLINES = Table("outlines", Outline, _outline_of, index="thread_id")


def shape_of(events: Iterable[Event]) -> str:
    return SEPARATOR.join(dict.fromkeys(filter(None, map(_part_of, events))))


def _part_of(event: Event) -> str | None:
    if event.kind == STEP:
        return event.path
    if event.kind == TOOL:
        return f"{event.name}{CALL}" + ("" if event.outcome in (OK, UNKNOWN) else f" {event.outcome}")
    return _OTHER_PARTS.get(event.kind)
