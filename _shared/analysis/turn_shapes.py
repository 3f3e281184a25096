"""The shape of a turn: its nodes, tools and outcomes in order, with repeats folded."""

from collections.abc import Iterable

from ..events.records import ERROR, INTERRUPT, OK, STEP, SUMMARY, TOOL, UNKNOWN, Event

SEPARATOR = "\x1f"  # between the parts of a shape
ASKED = "a question to a person"
RAISED = "an error"
CALL = "()"  # after a tool's name
_OTHER_PARTS = {SUMMARY: "a summary of the history", INTERRUPT: ASKED, ERROR: RAISED}


def shape_of(events: Iterable[Event]) -> str:
    return SEPARATOR.join(dict.fromkeys(filter(None, map(_part_of, events))))


def _part_of(event: Event) -> str | None:
    if event.kind == STEP:
        return event.path
    if event.kind == TOOL:
        return f"{event.name}{CALL}" + ("" if event.outcome in (OK, UNKNOWN) else f" {event.outcome}")
    return _OTHER_PARTS.get(event.kind)
