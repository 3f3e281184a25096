"""The loops of each thread, and their detector."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..display.wording import MaskedId, Text
from ..events.records import STEP
from ..events.threads import Thread
from .facts import Facts, Table
from .findings import Finding
from .loop_records import Level, Loop
from .node_loops import HANDOFF, node_loops
from .repeats import call_loops, calls_of
from .rules import Rules


class Repeats(NamedTuple):
    """Of a thread that has tool calls or steps."""

    thread_id: str
    calls: int
    distinct_calls: int  # by tool and arguments
    loops_across_turns: int  # of calls, if the count did not start again at each turn


class LoopRow(NamedTuple):
    thread_id: str
    loop: Loop  # or a warning


def repeats_of(thread: Thread, rules: Rules) -> Iterator[Repeats]:
    rule = rules.loops
    calls = calls_of(thread, rule.similarity)
    if not calls and not any(event.kind == STEP for event in thread.events):
        return
    across_turns = 0
    if not (rule.across_turns or rule.similarity) and len({call.event.turn for call in calls}) > 1:
        unbroken = call_loops(calls, dataclasses.replace(rule, across_turns=True))
        across_turns = sum(loop.level is Level.LOOP for loop in unbroken)
    yield Repeats(thread.id, len(calls), len({call.request for call in calls}), across_turns)


def loops_of(thread: Thread, rules: Rules) -> Iterator[LoopRow]:
    rule = rules.loops
    cycles = list(node_loops(thread, rule))
    most_in_a_turn = max(Counter(call.turn for call in thread.tool_calls).values(), default=0)
    if rule.across_turns or rule.similarity or most_in_a_turn >= rule.fewest_calls:
        loops = call_loops(calls_of(thread, rule.similarity), rule)
        yield from (LoopRow(thread.id, loop) for loop in loops if not any(_is_part(loop, cycle) for cycle in cycles))
    yield from (LoopRow(thread.id, cycle) for cycle in cycles)


def _is_part(loop: Loop, cycle: Loop) -> bool:
    """The handoffs by which agents go round are not a loop of their own."""
    if loop.tool != HANDOFF or (loop.level is Level.LOOP and cycle.level is Level.WARN):
        return False
    if not (loop.first_time and cycle.first_time and loop.last_time and cycle.last_time):
        return False
    return loop.first_time <= cycle.last_time and cycle.first_time <= loop.last_time


REPEATS = Table("repeats", Repeats, repeats_of)
LOOPS = Table("loops", LoopRow, loops_of)


def loops_at(facts: Facts, level: Level) -> list[Loop]:
    """The longest first."""
    rows = facts.rows("SELECT loop FROM loops")
    return sorted((loop for (loop,) in rows if loop.level is level), key=lambda loop: -loop.count)


def find_loops(facts: Facts, since: float | None = None) -> list[Finding[Loop]]:
    """One for each loop that went on until `since` or later."""
    return [
        Finding(
            kind="loop",
            summary=Text("{:.80} x{:,} in {}", loop.tool, loop.count, MaskedId(loop.run)),
            count=loop.count,
            threads=[loop.run],
            first_seen=loop.first_time,
            last_seen=loop.last_time,
            evidence=[loop],
        )
        for loop in loops_at(facts, Level.LOOP)
        if since is None or (loop.last_time and loop.last_time.timestamp() >= since)
    ]
