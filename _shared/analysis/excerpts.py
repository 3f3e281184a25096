"""A call cut down to what a report shows, for keeping many of them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..display.notes import NOTE_WORDS
from ..display.values import Shortened, inert
from ..events.records import UNKNOWN, Event, Note
from ..times import from_epoch

KEPT = 5000  # characters: what is shown, and enough after it to recognise a secret that the cut runs through
_ROUTINE = (Note.STEP_TIME, Note.SHARED_STEP, Note.HOLDS_STEPS)


@dataclass(frozen=True)
class CallShown:
    run: str
    turn: int
    time: datetime | None
    agent: str | None
    tool: str
    arguments: Any
    result: Any
    outcome: str
    exit_code: int | None
    where: str
    notes: list[str]


def shortened(value: Any) -> Any:
    return Shortened.of(value[:KEPT], len(value) - KEPT) if isinstance(value, str) and len(value) > KEPT else value


def _notes_of(event: Event) -> list[str]:
    """The notes that a reader would not expect."""
    notes = [NOTE_WORDS[note] for note in event.notes if note not in _ROUTINE]
    if event.asked_by and (stop := event.asked_by.bad_stop):
        notes.append(f"its reply was {NOTE_WORDS[stop]}")
    return [*notes, f"abandoned branch {event.branch}"] if event.branch else notes


def shown(call: Event, *, is_whole: bool = False) -> CallShown:
    """`inert` bounds the depth of a value, so that it can be pickled."""
    return CallShown(
        run=call.thread_id,
        turn=call.turn,
        time=from_epoch(call.time),
        agent=call.agent,
        tool=call.name or "",
        arguments=inert(call.arguments),
        result=inert(call.result if is_whole else shortened(call.result)),
        outcome=call.outcome or UNKNOWN,
        exit_code=call.exit_code,
        where=call.where,
        notes=_notes_of(call),
    )
