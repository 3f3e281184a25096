"""The threads that meet every criterion, with a few of the events that met them."""

import fnmatch
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from _shared.analysis.endings import Ending
from _shared.analysis.matching import Finder
from _shared.display import Display
from _shared.events.records import ASSISTANT, ERROR, TOOL, USER, Event, Note
from _shared.events.selection import Selection

MATCHES_KEPT = 3
_WIDTH = 160


class Match(NamedTuple):
    event: Event
    part: str
    value: Any
    finder: Finder | None


@dataclass
class ShownMatch:
    """Masked and cut as it is found, so that many threads' matches fit in memory."""

    turn: int
    time: float | None
    kind: str
    name: str | None
    part: str
    text: str
    reply: str | None = None  # for a call: the last reply of its turn
    seq: int = 0


@dataclass(slots=True)
class Hit:
    ending: Ending = field(default_factory=Ending)
    is_in_window: bool = False
    is_selected: bool = False  # by its metadata too
    met: frozenset[int] = frozenset()  # the criteria
    count: int = 0
    last_time: float = 0  # of a match
    matches: tuple[ShownMatch, ...] = ()
    metadata: Mapping[str, Any] | None = None


class Hits:
    def __init__(
        self, selection: Selection, texts: Sequence[str], tool: str | None, failed: bool, display: Display
    ) -> None:
        self.selection = selection
        self.finders = [Finder(text) for text in texts]
        self.tool = tool
        self.failed = failed
        self.display = display
        self.threads: dict[str, Hit] = {}
        self.criteria = len(texts) + bool(tool or failed)
        self.keys: set[str] = set()  # of all metadata

    def watch(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            hit = self.threads.get(event.thread_id) or self.threads.setdefault(event.thread_id, Hit())
            hit.ending.add(event)
            self.keys.update(event.metadata or ())
            if event.kind == ASSISTANT and event.text and not event.requests:
                self._add_reply(hit, event)
            hit.is_in_window = hit.is_in_window or self.selection.is_in_window(event)
            if self.selection.holds(event):
                self._examine(hit, event)
            yield event

    def found(self) -> dict[str, Hit]:
        """The latest match first."""
        hits = [pair for pair in self.threads.items() if pair[1].is_selected and len(pair[1].met) == self.criteria]
        return dict(sorted(hits, key=lambda pair: pair[1].last_time)[::-1])

    def _examine(self, hit: Hit, event: Event) -> None:
        has_new_metadata = not hit.is_selected or (event.metadata and event.metadata != hit.metadata)
        hit.is_selected = True
        hit.metadata = event.metadata or hit.metadata
        if not self.criteria:
            hit.last_time = max(hit.last_time, event.time or 0)
            if event.kind == USER:
                self._add(hit, None, Match(event, "text", event.text, None))
        for number, finder in enumerate(self.finders):
            if found := finder.in_event(event):
                self._add(hit, number, Match(event, *found, finder))
            elif has_new_metadata and number not in hit.met:
                about = {**(event.metadata or {}), "thread_id": event.thread_id}
                if holding := {key: value for key, value in about.items() if finder.holds(value)}:
                    self._add(hit, number, Match(event, "metadata", holding, finder))
        if (self.tool or self.failed) and self._is_wanted_call(event):
            self._add(hit, len(self.finders), Match(event, "call" if event.kind == TOOL else "text", event.text, None))

    def _is_wanted_call(self, event: Event) -> bool:
        if not self.tool:
            is_failed_call = event.kind == TOOL and event.outcome == ERROR and Note.RAISED not in event.notes
            return event.kind == ERROR or is_failed_call
        name = event.name or ""
        is_named = event.kind == TOOL and (name == self.tool or fnmatch.fnmatchcase(name, self.tool))
        return is_named and (event.outcome == ERROR or not self.failed)

    def _add(self, hit: Hit, criterion: int | None, match: Match) -> None:
        event, is_first = match.event, criterion is not None and criterion not in hit.met
        if criterion is not None and is_first:
            hit.met |= {criterion}
        hit.last_time = max(hit.last_time, event.time or 0)
        if hit.matches and hit.matches[-1].seq == event.seq and match.part != "metadata":
            return
        hit.count += 1
        if is_first or len(hit.matches) < MATCHES_KEPT:
            name = event.name if event.kind == TOOL else event.path
            shown = ShownMatch(event.turn, event.time, event.kind, name, match.part, self._text(match), seq=event.seq)
            hit.matches += (shown,)

    def _add_reply(self, hit: Hit, reply: Event) -> None:
        for match in hit.matches:
            if match.kind in (TOOL, USER) and match.turn == reply.turn and match.seq < reply.seq:
                match.reply = self.display.preview(reply.text, _WIDTH)

    def _text(self, match: Match) -> str:
        display, event = self.display, match.event
        if event.kind == TOOL and match.part != "metadata":
            arguments, result = (display.preview(value, _WIDTH) for value in (event.arguments, event.result))
            if match.finder and not match.finder.holds(f"{event.name} {arguments} {result}"):
                context = match.finder.context(match.value, display, _WIDTH)
                arguments, result = (context, result) if match.part == "arguments" else (arguments, context)
            return f"({arguments}) -> {event.outcome}{'' if event.result is None else f' {result}'}"
        if match.finder:
            return match.finder.context(match.value, display, _WIDTH)
        return display.preview(match.value, _WIDTH)
