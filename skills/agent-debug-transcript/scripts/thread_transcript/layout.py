"""The rows of a transcript under their turns, ranked for the renderer. Each gap says how to get what it left out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from _shared import times
from _shared.display.report import Part, Rows, Section
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Text, pairs
from _shared.events.matching import Finder
from _shared.events.records import Event
from _shared.events.threads import Thread

from .lines import EventLine
from .rows import Row

RUN_ID = "run_id"  # differs in every run, so it is left to --event and --json
_PAUSE = 60  # seconds
_PAIRS_WIDTH = 300
_MOST_LINES = 400  # more than fit without --limit


class _Entry(NamedTuple):
    """A row that may be shown, or the gap for those that never are."""

    places: range  # in the rows
    part: Part
    rank: int
    heading: Line


def laid_out(
    thread: Thread, rows: Sequence[Row], wanted: Sequence[int], finder: Finder | None, limit: int | None
) -> Rows:
    """`wanted` are places in the rows, in order. The first always stays, since its heading has all the metadata."""
    best = [*wanted[:1], *sorted(wanted[1:], key=lambda place: (rows[place].rank, -place))]
    ranks = {place: rank for rank, place in enumerate(best[: limit or _MOST_LINES])}
    turn_starts = {event.turn: event for event in reversed(thread.events)}
    entries: list[_Entry] = []

    def add_gap_up_to(place: int) -> None:
        if entries and (left_out := range(entries[-1].places.stop, place)):
            entries.append(_Entry(left_out, _gap(rows, left_out), len(ranks), entries[-1].heading))

    shown_turn = None
    for place in sorted(ranks):
        add_gap_up_to(place)
        event = rows[place].event
        before = rows[place - 1].event if entries else None
        lines: list[Part] = [EventLine(rows[place], finder), *rows[place].below]
        if before and event.turn == shown_turn:
            heading = entries[-1].heading
            lines = [*_changes(event, before), *lines]
        else:
            heading = _heading(turn_starts[event.turn], _changed(event, before))
        entries.append(_Entry(range(place, place + 1), Section(None, lines), ranks[place], heading))
        shown_turn = event.turn
    if wanted:
        add_gap_up_to(wanted[-1] + 1)
    return Rows(
        [entry.part for entry in entries],
        ranks=[entry.rank for entry in entries],
        headings=[entry.heading for entry in entries],
        gap=lambda gone, _: _gap(rows, range(entries[gone[0]].places.start, entries[gone[-1]].places.stop)),
    )


def _gap(rows: Sequence[Row], places: range) -> Line:
    """With the metadata that changed in it and still holds after it, which no heading shows."""
    first = rows[places[0]].event
    last = rows[places[-1]].event
    numbers = f"{first.seq}-{last.seq}" if first is not last else f"{first.seq}"
    turns = f" of turns {first.turn} to {last.turn}" if first.turn != last.turn else ""
    after = rows[places.stop].event.metadata if places.stop < len(rows) else None
    changed = _changed(last, rows[places.start - 1].event)
    lasting = {key: value for key, value in changed.items() if after and after.get(key) == value}
    return Text("… {}{}: --event {}{}", counted(len(places), "line"), turns, numbers, _in_brackets(lasting))


def _heading(start: Event, changed: Mapping[str, Any]) -> Line:
    when = Text(" @ {}", times.from_epoch(start.time)) if start.time else ""
    return Text("--- turn {}{}{} ---", start.turn, when, _in_brackets(changed))


def _changes(event: Event, before: Event) -> list[Line]:
    """A pause, or another run's metadata, within a turn."""
    facts: list[Line] = []
    pause = event.time - before.time - (before.seconds or 0) if event.time and before.time else 0
    if pause >= _PAUSE:
        facts.append(Text("{} later, {}", times.span(pause), times.from_epoch(event.time)))
    if changed := _changed(event, before):
        facts.append(pairs(changed, _PAIRS_WIDTH))
    return [Text("({})", Joined(*facts, separator="; "))] if facts else []


def _changed(event: Event, before: Event | None) -> dict[str, Any]:
    earlier = (before and before.metadata) or {}
    return {
        key: value
        for key, value in (event.metadata or {}).items()
        if key != RUN_ID and (key not in earlier or earlier[key] != value)
    }


def _in_brackets(metadata: Mapping[str, Any]) -> Line:
    return Text(" ({})", pairs(metadata, _PAIRS_WIDTH)) if metadata else ""
