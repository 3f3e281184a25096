"""What a thread's events, and their age, say of its status."""

import dataclasses
import time
from collections.abc import Sequence

from .records import ASSISTANT, ERROR, INTERRUPT, STEP, TOOL, UNANSWERED, USER, Event, Note, Status
from .threads import Thread

_KEPT = 4500  # characters: what is shown, and enough to recognise a secret that the cut runs through
A_MOMENT = 300  # seconds; few steps take longer
_OPEN = (Status.NO_OUTCOME, Status.RUNNING)  # an export may hold either


def status_by_last_event(events: Sequence[Event]) -> tuple[Status, str | None]:
    """With its reason, for a source that records no status."""
    for event in reversed(events):
        if event.branch:
            continue
        if Note.NEXT_IS_LOST in event.notes:
            return Status.NO_OUTCOME, "its last record cannot be read"
        if Note.MORE_TOKENS in event.notes and not event.text and not event.requests:
            continue
        if event.kind == ASSISTANT and Note.FROM_RUNTIME in event.notes:
            return Status.FAILED, reason_for(Status.FAILED, events)
        if event.kind == ASSISTANT and not event.requests:
            return Status.FINISHED, None
        if event.kind == USER:
            return Status.NO_OUTCOME, "the user's message has no reply"
        if event.kind == TOOL:
            return Status.NO_OUTCOME, f"no reply follows {event.name}"
    return Status.NO_OUTCOME, None


def reason_for(status: Status, events: Sequence[Event]) -> str | None:
    """The latest event that explains a recorded status."""
    if status is Status.FINISHED:
        error = error_as_reply(events)
        return error and f"its reply is the runtime's, for an error in {_explanation(Status.FAILED, error)}"
    for event in reversed(events):
        if not event.branch and (reason := _explanation(status, event)):
            return reason
    return None


def error_as_reply(events: Sequence[Event]) -> Event | None:
    """The error that the runtime caught and gave as the last reply. It then records that the run ended well."""
    said = (event for event in reversed(events) if not event.branch and event.kind in (ASSISTANT, USER, TOOL))
    last = next(said, None)
    if last is None or last.kind != ASSISTANT or Note.FROM_RUNTIME not in last.notes:
        return None
    return next((event for event in reversed(events) if event.kind == ERROR and event.seq < last.seq), None)


def _explanation(status: Status, event: Event) -> str | None:
    if status is Status.FAILED and event.kind == ERROR:
        is_over = Note.CAUGHT in event.notes or Note.RECOVERED in event.notes
        return None if is_over else f"{event.path or 'the run'}: {(event.text or '')[:_KEPT]}"
    if status is Status.INTERRUPTED and event.kind == INTERRUPT and event.outcome == UNANSWERED:
        return f"{event.path} waits for an answer to: {(event.text or '')[:_KEPT]}"
    if status is Status.NO_OUTCOME and Note.NEXT_IS_LOST in event.notes:
        return "its last record cannot be read"
    if status is Status.NO_OUTCOME and event.kind == STEP and event.outcome == UNANSWERED:
        return f"{event.path} was due, and never finished"
    return None


def status_now(status: Status, last_time: float | None) -> Status:
    if status not in _OPEN:
        return status
    is_recent = last_time is not None and abs(time.time() - last_time) < A_MOMENT
    return Status.RUNNING if is_recent else Status.NO_OUTCOME


def may_yet_change(thread: Thread) -> bool:
    """Whether `as_of_now` could say something else of it later."""
    return thread.status in _OPEN and (thread.last_time or 0) > time.time() - 2 * A_MOMENT


def as_of_now(thread: Thread) -> Thread:
    """With the status `running`, and that note on what is still open, for as long as they hold."""
    if thread.status not in _OPEN or any(Note.NEXT_IS_LOST in event.notes for event in thread.events):
        return thread
    status = status_now(thread.status, thread.last_time)
    if status is Status.NO_OUTCOME and thread.status is status:
        return thread
    turn = thread.turn if status is Status.RUNNING else None
    events = tuple([_noted(event, turn) for event in thread.events])
    running = [event for event in events if Note.RUNNING in event.notes]
    steps = [event.path or event.name for event in running if event.kind == STEP]
    reason = f"{steps[-1]} began a moment ago" if steps else None
    return dataclasses.replace(thread, status=status, reason=reason, events=events)


def _noted(event: Event, running_turn: int | None) -> Event:
    if event.kind not in (STEP, TOOL) or event.outcome != UNANSWERED:
        return event
    if event.turn == running_turn and not event.branch:
        return event.with_note(Note.RUNNING)
    return event._replace(notes=tuple(note for note in event.notes if note is not Note.RUNNING))
