"""Events as the rows of a transcript: which get one, which fold into another, and which give way first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from _shared.analysis.repeats import steady_text
from _shared.display.values import same
from _shared.events.records import ASSISTANT, INTERRUPT, OK, RESUME, STEP, SUMMARY, TOOL, UNKNOWN, USER, Event, Note

from .marks import marks_of

_SLOW = 1.0  # seconds, from which a step that said and wrote nothing is worth a row
_LONGEST_ROUND = 8
_FEWEST_ROUNDS = 3
# Rows give way in the opposite order.
FOUND, MARKED, SAID, AROUND_A_MARK, ANSWER, ORDINARY = range(6)


@dataclass
class Row:
    event: Event
    rank: int
    times: int = 1  # how often it, or the round that it ends, was repeated
    round: int = 1  # the rows of that round
    last_seq: int = 0  # of the repeats


def rows_of(events: Sequence[Event], *, fold: bool) -> list[Row]:
    rows = [Row(event, _rank(event)) for event in _worth_a_row(events)]
    rows = _folded(rows) if fold else rows
    is_after_mark = False
    for row, following in zip(rows, [*rows[1:], None], strict=False):
        if following and following.event.turn != row.event.turn:
            following = None
        is_after_mark = row.rank == MARKED or (is_after_mark and row.event.kind != USER)
        if row.rank > AROUND_A_MARK and (
            (is_after_mark and row.rank == ANSWER) or (following and following.rank == MARKED)
        ):
            row.rank = AROUND_A_MARK
    return rows


def _worth_a_row(events: Sequence[Event]) -> list[Event]:
    """A step shows in what it said, unless it wrote keys too. A subgraph hands back keys that it never changed."""
    kept, state, spoke = [], dict[str, Any](), set[tuple[str | None, str]]()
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
        if writes or is_slow or is_unusual:
            kept.append(event._replace(writes=writes))
    return kept


def _rank(event: Event) -> int:
    if event.kind in (INTERRUPT, RESUME, SUMMARY) or set(marks_of(event)) - {"abandoned branch"}:
        return MARKED
    if event.kind == USER:
        return SAID
    return ANSWER if event.kind == ASSISTANT and event.text and not event.requests else ORDINARY


def _folded(rows: Sequence[Row]) -> list[Row]:
    calls_made = Counter(_call_of(row.event) for row in rows)
    gists = [_gist(row.event, calls_made[_call_of(row.event)] >= _FEWEST_ROUNDS) for row in rows]
    folded: list[Row] = []
    start = 0
    while start < len(rows):
        size, times = max(((size, _rounds(gists, start, size)) for size in range(1, _LONGEST_ROUND + 1)), key=_saving)
        if times < _FEWEST_ROUNDS:
            size = times = 1
        one = rows[start : start + size]
        start += size * times
        if times > 1:
            calls = [row for row in one if row.event.kind != ASSISTANT or row.event.text]
            holder = calls[0] if len(calls) == 1 else one[-1]
            holder.times = times
            holder.round = 1 if len(calls) == 1 else size
            holder.last_seq = rows[start - 1].event.seq
            for row in one:
                row.rank = min(row.rank, MARKED if row is holder or holder.round > 1 else AROUND_A_MARK)
        folded += one
    return folded


def _saving(candidate: tuple[int, int]) -> int:
    size, times = candidate
    return size * (times - 1) if times >= _FEWEST_ROUNDS else 0


def _rounds(gists: Sequence[object], start: int, size: int) -> int:
    first, times = gists[start : start + size], 1
    while len(first) == size and gists[start + times * size : start + (times + 1) * size] == first:
        times += 1
    return times


def _call_of(event: Event) -> int:
    return hash((event.turn, event.name, repr(event.arguments)))


def _gist(event: Event, may_repeat: bool) -> object:
    """Equal for events that differ only in their times, ids and token counts. Finding those in a result is slow."""
    if not may_repeat:
        return object()  # equal to no other
    content = (event.arguments, steady_text(event.result)) if event.kind == TOOL else (event.text, event.writes)
    return hash((event.turn, event.kind, event.path, event.name, event.outcome, repr(content), *marks_of(event)))
