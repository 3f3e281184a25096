"""The one place where a report is masked, cut and laid out."""

import bisect
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .report import Field, Form, Part, Report, Rows, Section
from .showing import Display
from .text import VALUE_WIDTH, BriefLabel, listed
from .wording import Line, Text, worded

SUMMARY_LIMIT = 8000  # characters
RAISED_LIMIT = 30_000  # with --limit
_VALUE_WIDTHS = (VALUE_WIDTH, 200, 120)
_LINES_OF_A_KIND = 6
_ALL_IN_JSON = "--json has them all"


def as_data(report: Report, display: Display) -> dict[str, Any]:
    """For JSON and for pages."""
    return display.record(report.origin) | display.record(report.data)


def as_lines(report: Report, form: Form, guard: Sequence[str] = ()) -> list[str]:
    """Where it does not fit, values get shorter first, then rows give way, and last of all the end is cut."""
    display = Display(form.show_secrets)
    head = [worded(report.headline, display)] if report.headline else []
    head += origin_lines(report.origin, display, guard)
    room = (RAISED_LIMIT if form.limit else SUMMARY_LIMIT) - sum(len(line) + 1 for line in head)
    room -= report.room_for_more
    parts = list(report.parts)
    ranks = sorted({0, *_ranks_in(parts)})
    for width in _VALUE_WIDTHS:
        layout = _Layout(dataclasses.replace(display, width=width), form)
        if _fits(layout.lines(parts, ranks[-1]), room):
            return [*head, *layout.lines(parts, ranks[-1])]
    too_many = bisect.bisect(ranks, False, lo=1, key=lambda rank: not _fits(layout.lines(parts, rank), room))
    return [*head, *_cut_to(list(layout.lines(parts, ranks[too_many - 1])), room, layout.way_to_more)]


def origin_lines(origin: Mapping[str, Any], display: Display, guard: Sequence[str]) -> list[str]:
    """What was read, what of it was not, and what the backend's code was kept from doing."""

    def each(label: str, key: str, width: int = VALUE_WIDTH) -> list[str]:
        texts = list(origin.get(key, ()))
        lines = [f"{label}: {display.text(text, width)}" for text in texts[:_LINES_OF_A_KIND]]
        if len(texts) > _LINES_OF_A_KIND:
            lines.append(f"{label}: … {len(texts) - _LINES_OF_A_KIND:,} more; {_ALL_IN_JSON}")
        return lines

    labels = {label: text for label, text in origin.items() if isinstance(text, str)}
    usual = {label: text.brief for label, text in labels.items() if isinstance(text, BriefLabel)}
    lines = [f"{label}: {display.text(text)}" for label, text in labels.items() if label not in usual]
    first = [
        *lines[:1],
        *(f"{label}: {display.text(brief)}" for label, brief in usual.items() if brief),
        *(line for line in guard if isinstance(line, BriefLabel)),
    ]
    cannot_tell = [display.text(text) for text in origin.get("cannot_tell", ())]
    return [
        *(["; ".join(first)] if first else []),
        *lines[1:],
        *each("skipped", "skipped", 300),
        *each("warning", "warnings"),
        *(line for line in guard if not isinstance(line, BriefLabel)),
        *each("note", "notes"),
        *([f"not in the source: {listed(cannot_tell, separator='; ')}"] if cannot_tell else []),
    ]


class _Layout:
    def __init__(self, display: Display, form: Form) -> None:
        self.display = display
        self.way_to_more = "raise --limit" if form.has_limit_flag and not form.limit else _ALL_IN_JSON
        self._worded: dict[Line, str] = {}  # a report that does not fit is laid out several times

    def lines(self, parts: Iterable[Part], last_rank: int) -> Iterator[str]:
        for part in parts:
            match part:
                case Field():
                    yield f"{self._line(part.label)}: {self._value(part.value)}"
                case Section():
                    if part.title is not None:
                        yield f"--- {self._line(part.title)} ---"
                    yield from self.lines(part.parts, last_rank)
                case Rows():
                    yield from self._rows(part, last_rank)
                case _:
                    yield self._line(part)

    def _rows(self, rows: Rows, last_rank: int) -> Iterator[str]:
        next_place = 0
        heading = None
        for place, rank in enumerate(_ranks_of(rows)):
            if rank > last_rank:
                continue
            yield from self._gap(rows, range(next_place, place))
            if rows.headings and rows.headings[place] != heading:
                heading = rows.headings[place]
                yield self._line(heading)
            yield from self.lines([rows.rows[place]], last_rank)
            next_place = place + 1
        yield from self._gap(rows, range(next_place, max(rows.total or 0, len(rows.rows))))

    def _gap(self, rows: Rows, places: range) -> Iterator[str]:
        if not places:
            return
        way = self.way_to_more
        if places.start >= len(rows.rows):
            way = "raise --limit"
        elif places.stop > len(rows.rows) and way == _ALL_IN_JSON:
            way = "--json with a higher --limit has them"
        line = rows.gap(places, way) if rows.gap else Text("… {:,} {}; {}", len(places), rows.noun, way)
        yield worded(line, self.display)

    def _value(self, value: Line | int | None) -> str:
        if not value:
            return "none"
        return f"{value:,}" if isinstance(value, int) else self._line(value)

    def _line(self, line: Line) -> str:
        if line not in self._worded:
            self._worded[line] = worded(line, self.display)
        return self._worded[line]


def _ranks_of(rows: Rows) -> Sequence[int]:
    return range(len(rows.rows)) if rows.ranks is None else rows.ranks


def _ranks_in(parts: Iterable[Part]) -> Iterator[int]:
    for part in parts:
        if isinstance(part, Section):
            yield from _ranks_in(part.parts)
        elif isinstance(part, Rows):
            yield from _ranks_of(part)
            yield from _ranks_in(part.rows)


def _fits(lines: Iterable[str], room: int) -> bool:
    """Stops at the first line too many, so that the rest is never masked."""
    for line in lines:
        room -= len(line) + 1
        if room < 0:
            return False
    return True


def _cut_to(lines: list[str], room: int, way_to_more: str) -> list[str]:
    if _fits(lines, room):
        return lines
    room -= len(f"… {len(lines):,} more lines; {way_to_more}\n")
    kept = 0
    while len(lines[kept]) < room:
        room -= len(lines[kept]) + 1
        kept += 1
    return [*lines[:kept], f"… {len(lines) - kept:,} more lines; {way_to_more}"]
