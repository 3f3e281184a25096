"""How long nodes, tools and models took. Waiting for a person has no duration in the events, so it is in no figure."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..events.records import ASSISTANT, STEP, TOOL, UNANSWERED, Event, Note
from ..events.threads import Thread
from ..times import HOUR
from .facts import Facts, Table
from .rules import Rules
from .samples import SERIES, Columns, draws_of

KINDS = {STEP: "node", TOOL: "tool", ASSISTANT: "model"}
_ROUGH = frozenset({Note.STEP_TIME, Note.SHARED_STEP})


class Durations(NamedTuple):
    """A draw, as `samples.py` has it. Those that were resumed, or that the source does not time, have a row too."""

    kind: str
    name: str
    part: int  # whether it is timed exactly: traces may cover only a part of the time, and a store has rougher times
    thread_id: str
    time: float | None
    turn: int | None
    about: str | None  # the tool that tells what kind of work it was
    samples: Columns | None
    seconds: float | None
    longest: float | None
    last_time: float | None
    untimed: int
    shared: int  # those whose time is that of a step which ran others too
    holding_steps: int


def _durations_of(thread: Thread, _rules: Rules) -> Iterator[tuple[Any, ...]]:
    by_turn = first_tools(thread)
    by_step = {call.parent_seq: call.name for call in reversed(thread.tool_calls)}
    hours: dict[tuple[tuple[str, str], bool, float | None], list[Event]] = {}
    untimed: dict[tuple[str, str], int] = {}
    for event in work_in(thread):
        series = series_of(event)
        if is_timed(event):
            hour = None if event.time is None else event.time // HOUR
            hours.setdefault((series, _ROUGH.isdisjoint(event.notes), hour), []).append(event)
        else:
            untimed[series] = untimed.get(series, 0) + 1
    for (series, is_exact, hour), events in hours.items():
        measured = []
        notes: list[Note] = []
        for event in events:
            about = None if event.kind == TOOL else by_step.get(event.seq) or by_turn.get(event.turn)
            measured.append((event.time, event.turn, about, event.seconds))
            notes += event.notes
        (draw,) = draws_of(measured)
        times, _turns, _abouts, seconds = draw[3]
        last_time = None if hour is None else max(times)
        counts = 0, notes.count(Note.SHARED_STEP), notes.count(Note.HOLDS_STEPS)
        yield *series, int(is_exact), thread.id, *draw, max(seconds), last_time, *counts
    for series, count in untimed.items():
        yield Durations(*series, 0, thread.id, None, None, None, None, None, None, None, count, 0, 0)


DURATIONS = Table("durations", Durations, _durations_of, index=SERIES)


def series_of(event: Event) -> tuple[str, str]:
    """The kind and the name."""
    return KINDS[event.kind], (event.path if event.kind == STEP else event.name) or "not named"


def is_timed(event: Event) -> bool:
    return event.seconds is not None and not math.isnan(event.seconds)


def first_tools(thread: Thread) -> dict[int, str | None]:
    """By turn. It tells one kind of request from another."""
    return {call.turn: call.name for call in reversed(thread.tool_calls)}


def is_timed_exactly(event: Event) -> bool:
    return event.seconds is not None and _ROUGH.isdisjoint(event.notes)


def work_in(thread: Thread) -> list[Event]:
    """The steps, tool calls and model calls that ran."""
    return [
        event
        for event in thread.events
        if (event.kind in (STEP, TOOL) and event.outcome not in (None, UNANSWERED)) or event.is_model_call
    ]


def working_time(thread: Thread) -> float | None:
    """The time in which anything ran. What ran in parallel, or inside a node, counts once."""
    spans = [(event.time, event.seconds) for event in work_in(thread) if event.seconds is not None]
    if not spans:
        return None
    total = sum(seconds for start, seconds in spans if start is None)
    end = -math.inf
    for start, seconds in sorted((start, seconds) for start, seconds in spans if start is not None):
        if start + seconds > end:
            total += start + seconds - max(start, end)
            end = start + seconds
    return total


def timed_series(facts: Facts, since: float | None = None) -> list[tuple[str, str]]:
    query = "SELECT DISTINCT kind, name FROM durations WHERE seconds NOT NULL AND (?1 IS NULL OR last_time >= ?1)"
    return sorted(facts.rows(query, since))


def percentile(ordered: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a duration that was measured."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]
