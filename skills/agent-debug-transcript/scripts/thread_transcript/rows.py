"""Events as the rows of a transcript: which get one, which fold into another, and which give way first."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any, NamedTuple, TypeAlias

from _shared.display.report import Part
from _shared.display.values import same
from _shared.events.likeness import arguments_key, steady_result_key
from _shared.events.records import ASSISTANT, INTERRUPT, OK, RESUME, STEP, SUMMARY, TOOL, UNKNOWN, USER, Event, Note

from .marks import Mark, marks_of

Gist: TypeAlias = tuple[Any, ...]  # only compared

_SLOW = 1.0  # seconds, from which a step that said and wrote nothing is worth a row
_LONGEST_ROUND = 8
_FEWEST_ROUNDS = 3
_BEFORE_A_MATCH = 2  # rows
_AFTER_A_MATCH = 4


class Rank(IntEnum):
    """Rows give way from the last of these to the first."""

    FOUND = auto()
    MARKED = auto()
    SAID = auto()
    AROUND_A_MARK = auto()
    ANSWER = auto()
    ORDINARY = auto()


@dataclass(slots=True)
class Row:
    event: Event
    rank: Rank
    times: int = 1  # how often it, or the round that it ends, was repeated
    round: int = 1  # the rows of that round
    last_seq: int = 0  # of the repeats
    below: list[Part] = field(default_factory=list)  # what other records say of it


def rows_of(events: Sequence[Event], *, fold: bool) -> list[Row]:
    rows = [Row(event, _rank(event)) for event in worth_a_row(events)]
    if fold:
        rows = _folded(rows)
    is_after_mark = False
    for row in rows:
        is_after_mark = row.rank == Rank.MARKED or (is_after_mark and row.event.kind != USER)
        if is_after_mark and row.rank == Rank.ANSWER:
            row.rank = Rank.AROUND_A_MARK
    for row, following in itertools.pairwise(rows):
        if following.rank == Rank.MARKED and following.event.turn == row.event.turn:
            row.rank = min(row.rank, Rank.AROUND_A_MARK)
    return rows


def around_matches(rows: Sequence[Row], matches: Collection[int]) -> list[int]:
    """Their places and those around, with what the user had said in each one's turn. The matches get the first rank."""
    wanted: set[int] = set()
    asked = 0
    for place, row in enumerate(rows):
        if row.event.kind == USER:
            asked = place
        if row.event.kind == SUMMARY and wanted:  # what was found before it, the model may not know after it
            wanted.add(place)
        if row.event.seq in matches:
            row.rank = Rank.FOUND
            wanted.add(asked)
            wanted.update(range(max(0, place - _BEFORE_A_MATCH), min(len(rows), place + _AFTER_A_MATCH + 1)))
    return sorted(wanted)


def worth_a_row(events: Sequence[Event]) -> list[Event]:
    """A step shows in what it said, unless it wrote keys too. A subgraph hands back keys that it never changed."""
    kept = []
    state: dict[str, Any] = {}
    spoke: set[tuple[str | None, str]] = set()
    for event in events:
        if event.kind != STEP:
            spoke.add((event.path, event.lane))
            kept.append(event)
            continue
        writes = dict(event.writes or {})
        if Note.HOLDS_STEPS in event.notes:
            writes = {key: value for key, value in writes.items() if not (key in state and same(value, state[key]))}
        state |= writes
        is_slow = (event.seconds or 0) >= _SLOW and (event.path, event.lane) not in spoke
        spoke.discard((event.path, event.lane))
        is_unusual = event.outcome in (None, UNKNOWN) or (event.outcome != OK and marks_of(event))
        is_unusual = is_unusual or Note.RUNNING in event.notes
        if writes or is_slow or is_unusual:
            kept.append(event._replace(writes=writes))
    return kept


def _rank(event: Event) -> Rank:
    if event.kind in (INTERRUPT, RESUME) or event.disagreement or set(marks_of(event)) - {Mark.ABANDONED}:
        return Rank.MARKED
    if event.kind == USER:
        return Rank.SAID
    return Rank.ANSWER if event.kind == ASSISTANT and event.text and not event.requests else Rank.ORDINARY


def _folded(rows: Sequence[Row]) -> list[Row]:
    gists = _gists([row.event for row in rows])
    folded: list[Row] = []
    start = 0
    while start < len(rows):
        size, times = _best_round(gists, start)
        first_round = rows[start : start + size]
        start += size * times
        if times > 1:
            _note_repeats(first_round, times, rows[start - 1].event.seq)
        folded += first_round
    return folded


def _note_repeats(rows: Sequence[Row], times: int, last_seq: int) -> None:
    """On the round's only call, or else on its last row."""
    calls = [row for row in rows if row.event.kind != ASSISTANT or row.event.text]
    holder = calls[0] if len(calls) == 1 else rows[-1]
    holder.times = times
    holder.round = 1 if len(calls) == 1 else len(rows)
    holder.last_seq = last_seq
    for row in rows:
        row.rank = min(row.rank, Rank.MARKED if row is holder or holder.round > 1 else Rank.AROUND_A_MARK)


class _Round(NamedTuple):
    size: int
    times: int

    @property
    def rows_saved(self) -> int:
        return self.size * (self.times - 1)


def _best_round(gists: Sequence[Gist | None], start: int) -> _Round:
    best = _Round(1, 1)
    for size in range(1, min(_LONGEST_ROUND, len(gists) - start) + 1):
        first = gists[start : start + size]
        if first[-1] is None:
            break
        times = 1
        while gists[start + times * size : start + (times + 1) * size] == first:
            times += 1
        if times >= _FEWEST_ROUNDS and _Round(size, times).rows_saved > best.rows_saved:
            best = _Round(size, times)
    return best


def _gists(events: Sequence[Event]) -> list[Gist | None]:
    """None for an event whose call is too rare to fold: finding the times and ids in a result is slow."""
    calls = [(event.turn, event.name, arguments_key(event) if event.kind == TOOL else None) for event in events]
    counts = Counter(calls)
    return [_gist(event) if counts[call] >= _FEWEST_ROUNDS else None for event, call in zip(events, calls, strict=True)]


def _gist(event: Event) -> Gist:
    """Equal for events that differ only in their times, ids and token counts."""
    content: Gist = (event.text, repr(event.writes), event.unmasked)
    if event.kind == TOOL:
        content = (arguments_key(event), steady_result_key(event))
    return event.turn, event.kind, event.path, event.name, event.outcome, marks_of(event), content
