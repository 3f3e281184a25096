"""A thread with no secret left in it."""

import dataclasses
from typing import Any, TypeVar

from ..display import Display
from ..events.records import STORED_FIELDS, Event, Refusal
from ..events.threads import Run, Thread
from ..files.inputs import Doubt

T = TypeVar("T")

_MASKING = Display()
_SHOWING = Display(show_secrets=True)


def masked_thread(thread: Thread) -> Thread:
    """The very same object if it holds no secret. Otherwise only the values that hold one are others."""
    masker = _Masker()
    events: dict[int, Event] = {}
    for event in thread.events:
        events[event.seq] = masker.event(event, events)
    runs = tuple(Run(run.id, run.status, masker.value(run.metadata)) for run in thread.runs)
    doubts = tuple(masker.doubt(doubt) for doubt in thread.doubts)
    reason = masker.value(thread.reason)
    if not masker.has_masked:
        return thread
    return Thread(thread.id, thread.status, reason, tuple(events.values()), runs, doubts)


def masked_doubt(doubt: Doubt) -> Doubt:
    return _Masker().doubt(doubt)


class _Masker:
    def __init__(self) -> None:
        self.has_masked = False
        self._known: dict[int, Any] = {}  # by id: the events of a run share their metadata, and most share names

    def value(self, value: T) -> T:
        if id(value) not in self._known:
            masked = _MASKING.data(value)
            is_same = masked == value or masked == _SHOWING.data(value)  # a date becomes a text either way
            self.has_masked |= not is_same
            self._known[id(value)] = value if is_same else masked
        known: T = self._known[id(value)]
        return known

    def doubt(self, doubt: Doubt) -> Doubt:
        return dataclasses.replace(doubt, first=self.value(doubt.first))

    def event(self, event: Event, earlier: dict[int, Event]) -> Event:
        changed: dict[str, Any] = {}
        for name in (*STORED_FIELDS, "tools"):
            if (value := getattr(event, name)) is not None and (masked := self.value(value)) is not value:
                changed[name] = masked
        if refusal := event.refusal:
            changed["refusal"] = Refusal(
                self.value(refusal.name), refusal.kind, tuple(map(self.value, refusal.offered))
            )
        if event.usage and event.usage.inner:
            inner = tuple(part._replace(model=self.value(part.model)) for part in event.usage.inner)
            changed["usage"] = event.usage._replace(inner=inner)
        if (asker := event.asked_by) and earlier.get(asker.seq) is not asker:
            changed["asked_by"] = earlier.get(asker.seq) or self.event(asker, earlier)
        return event._replace(**changed) if changed else event
