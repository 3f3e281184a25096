"""A damaged row may put anything where a name or a time belongs. What reads events relies on their types."""

import operator
from collections.abc import Iterable, Iterator

from .notes import Notes
from .records import Event

_TEXTS = ("name", "agent", "path", "call_id", "text", "stop_reason")
_NUMBERS = ("time", "seconds", "exit_code")
_LARGEST = 2.5e11  # as a time, that is near the year 10000
_texts_of = operator.attrgetter(*_TEXTS)
_USUAL_TEXTS = {str, type(None)}


def without_odd_fields(events: Iterable[Event], notes: Notes) -> Iterator[Event]:
    for event in events:
        if not _USUAL_TEXTS.issuperset(map(type, _texts_of(event))):
            for field in _TEXTS:
                if not isinstance(getattr(event, field), str | None):
                    _clear(event, field, notes)
        for field in _NUMBERS:
            number = getattr(event, field)
            if number is not None and not (isinstance(number, (int, float)) and abs(number) < _LARGEST):
                _clear(event, field, notes)
        yield event


def _clear(event: Event, field: str, notes: Notes) -> None:
    setattr(event, field, None)
    notes.skipped.add("fields that are damaged", f"{event.thread_id!r}, {event.where}: {field}")
