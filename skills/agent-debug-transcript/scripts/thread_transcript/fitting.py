"""As much of a transcript as fits. Each cut says how to get what it left out."""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from _shared import times
from _shared.analysis.matching import Finder
from _shared.display import Display, output
from _shared.display.text import counted, listed
from _shared.events.records import Event

from .lines import line_of
from .rows import Row

_WIDTHS = (400, 200, 120)
_MOST_ROWS = 400  # more than ever fit
_PAUSE = 60  # seconds
RUN_ID = "run_id"  # differs in every run, so it is left to --event and --json


class Page:
    def __init__(self, events: Sequence[Event], rows: Sequence[Row], display: Display, finder: Finder | None) -> None:
        self.rows = rows
        self.display = display
        self.finder = finder
        self.turn_starts: dict[int, Event] = {}
        for event in events:
            self.turn_starts.setdefault(event.turn, event)
        self._lines: dict[tuple[int, int], str] = {}

    def fitted(self, head: Sequence[str], wanted: Sequence[int], tail: Sequence[str]) -> list[str]:
        """`wanted` are places in the rows. Values are shortened first, and then rows give way by their rank."""
        for width in _WIDTHS if len(wanted) <= _MOST_ROWS else ():
            if output.fits([*head, *(lines := self._render(wanted, wanted, width)), *tail]):
                return lines
        by_rank = sorted(wanted, key=lambda place: (self.rows[place].rank, -place))[:_MOST_ROWS]

        def render(count: int) -> list[str]:
            return self._render(sorted(by_rank[:count]), wanted, _WIDTHS[-1])

        too_many = bisect.bisect(
            range(1, len(by_rank) + 1), False, key=lambda count: not output.fits([*head, *render(count), *tail])
        )
        return render(max(1, too_many))

    def _render(self, kept: Sequence[int], wanted: Sequence[int], width: int) -> list[str]:
        lines: list[str] = []
        next_place = wanted[0] if wanted else 0
        before: Event | None = None
        for place in kept:
            event = self.rows[place].event
            lines += self._gap(next_place, place)
            if before is None or event.turn != before.turn:
                lines.append(self._turn_line(event, before))
            else:
                lines += self._changes(event, before, is_adjacent=next_place == place)
            if (place, width) not in self._lines:
                self._lines[place, width] = line_of(self.rows[place], self.display, width, self.finder)
            lines.append(self._lines[place, width])
            next_place = place + 1
            before = event
        return lines + (self._gap(next_place, wanted[-1] + 1) if wanted else [])

    def _gap(self, start: int, end: int) -> list[str]:
        if start >= end:
            return []
        first, last = self.rows[start].event, self.rows[end - 1].event
        numbers = f"{first.seq}-{last.seq}" if first is not last else f"{first.seq}"
        turns = f" of turns {first.turn} to {last.turn}" if first.turn != last.turn else ""
        return [f"… {counted(end - start, 'line')}{turns}: --event {numbers}"]

    def _turn_line(self, event: Event, before: Event | None) -> str:
        start = self.turn_starts[event.turn]
        when = f" @ {times.timestamp(times.from_epoch(start.time))}" if start.time else ""
        changed = self._changed(event.metadata, before.metadata if before else None)
        return f"--- turn {event.turn}{when}{f' ({changed})' if changed else ''} ---"

    def _changes(self, event: Event, before: Event, *, is_adjacent: bool) -> list[str]:
        """A pause, or another run's metadata, within a turn."""
        facts = []
        pause = event.time - before.time - (before.seconds or 0) if event.time and before.time else 0
        if is_adjacent and pause >= _PAUSE:
            facts.append(f"{times.span(pause)} later, {times.timestamp(times.from_epoch(event.time))}")
        if event.metadata and (changed := self._changed(event.metadata, before.metadata)):
            facts.append(changed)
        return [f"({'; '.join(facts)})"] if facts else []

    def _changed(self, now: Mapping[str, Any] | None, before: Mapping[str, Any] | None) -> str:
        display, earlier = self.display, before or {}
        changed = {key: value for key, value in (now or {}).items() if key not in earlier or earlier[key] != value}
        changed.pop(RUN_ID, None)
        pairs = [f"{display.text(key, 40)}={display.preview(value, 60, key)}" for key, value in changed.items()]
        return listed(pairs, 300) if pairs else ""
