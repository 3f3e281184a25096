"""What a reader would miss in an event."""

from _shared.display.notes import NOTE_WORDS
from _shared.events.records import (
    BAD_STOPS,
    DECLINED,
    ERROR,
    INTERRUPT,
    STEP,
    TOOL,
    UNANSWERED,
    Event,
    Note,
)

_NOTES = (
    *BAD_STOPS,
    Note.MAY_HAVE_RUN_AGAIN,
    Note.RAN_AGAIN,
    Note.STEP_RAISED,
    Note.NEVER_APPLIED,
    Note.NOT_APPLIED_YET,
)
_OUTCOMES = {
    (TOOL, ERROR): "failed call",
    (TOOL, DECLINED): "declined",
    (TOOL, UNANSWERED): "no result",
    (STEP, UNANSWERED): "never finished",
    (INTERRUPT, UNANSWERED): "waiting",
}


def marks_of(event: Event) -> list[str]:
    marks = [NOTE_WORDS[note] for note in event.notes if note in _NOTES]
    if event.kind == ERROR:
        marks.append("error")
    elif Note.RAISED not in event.notes and (mark := _OUTCOMES.get((event.kind, event.outcome or ""))):
        marks.append(mark)
    return [*marks, "abandoned branch"] if event.branch else marks
