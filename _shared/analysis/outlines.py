"""One row for each thread: how it stands, and when it ran."""

from typing import NamedTuple

from ..events.records import TOOL, UNANSWERED, Note, Status
from ..events.statuses import error_as_reply
from ..events.threads import Thread
from .facts import Table
from .rules import Rules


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
