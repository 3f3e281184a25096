"""Events and threads with their secrets masked, for what is written to a table or a file."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ..display import Display
from ..files.inputs import Doubt
from .records import Event, Refusal
from .threads import Run, Thread

# Those that hold stored values. Ids are shown as they are.
STORED_FIELDS = (
    *("text", "arguments", "result", "writes", "metadata", "tools"),
    *("name", "path", "agent", "stop_reason", "disagreement"),
)
_MASKING = Display()
_SHOWING = Display(show_secrets=True)


def masked_events(events: Sequence[Event], display: Display, fields: Collection[str] = STORED_FIELDS) -> list[Event]:
    """With the values of these fields as JSON data."""
    masker = _Masker(display.data)
    return masker.events(events, [field for field in STORED_FIELDS if field in fields])


def masked_thread(thread: Thread) -> Thread:
    """The very same object if it holds no secret. Otherwise only the values that hold one are others."""
    masker = _Masker(_without_secrets)
    events = tuple(masker.events(thread.events, STORED_FIELDS))
    runs = tuple(Run(run.id, run.status, masker.value(run.metadata)) for run in thread.runs)
    doubts = tuple(dataclasses.replace(doubt, first=masker.value(doubt.first)) for doubt in thread.doubts)
    reason = masker.value(thread.reason)
    return Thread(thread.id, thread.status, reason, events, runs, doubts) if masker.has_changed else thread


def masked_doubt(doubt: Doubt) -> Doubt:
    return dataclasses.replace(doubt, first=_without_secrets(doubt.first))


def _without_secrets(value: Any) -> Any:
    masked = _MASKING.data(value)
    return value if masked == value or masked == _SHOWING.data(value) else masked  # a date is a text either way


class _Masker:
    def __init__(self, mask: Callable[[Any], Any]) -> None:
        self.has_changed = False
        self._mask = mask
        self._known: dict[int, Any] = {}  # by id: the events of a run share their metadata, and most share names

    def value(self, value: Any) -> Any:
        if id(value) not in self._known:
            masked = self._mask(value)
            is_same = masked is value or masked == value
            self.has_changed |= not is_same
            self._known[id(value)] = value if is_same else masked
        return self._known[id(value)]

    def events(self, events: Sequence[Event], fields: Sequence[str]) -> list[Event]:
        return [self._event(event, fields) for event in events]

    def _event(self, event: Event, fields: Sequence[str]) -> Event:
        changed: dict[str, Any] = {}
        for field in fields:
            if (value := getattr(event, field)) is not None and (masked := self.value(value)) is not value:
                changed[field] = masked
        if refusal := event.refusal:
            offered = tuple(map(self.value, refusal.offered))
            changed["refusal"] = Refusal(self.value(refusal.name), refusal.kind, offered)
        if event.usage and event.usage.inner:
            inner = tuple(part._replace(model=self.value(part.model)) for part in event.usage.inner)
            changed["usage"] = event.usage._replace(inner=inner)
        if event.asked_by and (asker := self._event(event.asked_by, fields)) is not event.asked_by:
            changed["asked_by"] = asker
        return event._replace(**changed) if changed else event
