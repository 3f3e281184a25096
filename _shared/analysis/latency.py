"""How long nodes, tools and models took. Waiting for a person has no duration in the events, so it is in no figure."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..events.records import ASSISTANT, STEP, TOOL, UNANSWERED, Event, Note
from ..events.threads import Thread
from .facts import Facts, Table
from .rules import Rules
from .splits import values_of

KINDS = {STEP: "node", TOOL: "tool", ASSISTANT: "model"}
_ROUGH = frozenset({Note.STEP_TIME, Note.SHARED_STEP})


class Duration(NamedTuple):
    kind: str
    name: str  # with `kind`, its series
    thread_id: str
    time: float | None
    seconds: float | None  # None if it was resumed, or the source does not time it
    value: str | None  # of the key to split by
    is_shared: bool  # its time is that of a step which ran others too
    holds_steps: bool
    is_exact: bool  # traces may cover only a part of the time, and a store has rougher times
    turn: int
    about: str | None  # the tool that tells what kind of work it was


def durations_of(thread: Thread, rules: Rules) -> Iterator[Duration]:
    values = values_of(thread, rules)
    by_turn = first_tools(thread)
    by_step = {call.parent_seq: call.name for call in reversed(thread.tool_calls)}
    for event in work_in(thread):
        name = event.path if event.kind == STEP else event.name
        yield Duration(
            KINDS[event.kind],
            name or "not named",
            thread.id,
            event.time,
            event.seconds,
            values.get(event.seq),
            Note.SHARED_STEP in event.notes,
            Note.HOLDS_STEPS in event.notes,
            is_timed_exactly(event),
            event.turn,
            None if event.kind == TOOL else by_step.get(event.seq) or by_turn.get(event.turn),
        )


DURATIONS = Table("durations", Duration, durations_of, index="kind, name")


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
    query = "SELECT kind, name FROM durations WHERE seconds NOT NULL GROUP BY 1, 2 HAVING ?1 IS NULL OR max(time) >= ?1"
    return list(facts.rows(query, since))


def percentile(ordered: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a duration that was measured."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]
