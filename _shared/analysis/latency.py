"""How long nodes, tools and models took. Waiting for a person has no duration in the events, so it is in no figure."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..display.wording import Line, Text
from ..events.records import ASSISTANT, STEP, TOOL, UNANSWERED, Event, Note
from ..events.threads import Thread
from ..times import elapsed, from_epoch
from .facts import Facts, Table
from .findings import Finding
from .rules import Rules
from .shifts import Sample, Shift, TailShift, find_shift, find_tail_shift
from .splits import values_of

KINDS = {STEP: "node", TOOL: "tool", ASSISTANT: "model"}


class Duration(NamedTuple):
    kind: str
    name: str  # with `kind`, its series
    thread_id: str
    time: float | None
    seconds: float | None  # None if it was resumed, or the source does not time it
    value: str | None  # of the key to split by
    is_shared: bool  # its time is that of a step which ran others too
    holds_steps: bool


@dataclass(frozen=True)
class ShiftedSeries:
    kind: str
    name: str
    change: Shift | TailShift


def durations_of(thread: Thread, rules: Rules) -> Iterator[Duration]:
    values = values_of(thread, rules)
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
        )


DURATIONS = Table("durations", Duration, durations_of, index="kind, name")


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


def find_shifts(facts: Facts, since: float | None = None) -> list[Finding[ShiftedSeries]]:
    """The largest first, among the series that still ran after `since`. It needs `DURATIONS`."""
    findings = []
    for kind, name in timed_series(facts, since):
        rows = facts.rows(
            "SELECT time, seconds, thread_id FROM durations WHERE kind = ? AND name = ? AND time + seconds NOT NULL",
            kind,
            name,
        )
        samples = sorted(Sample(time, seconds, sys.intern(thread_id)) for time, seconds, thread_id in rows)
        if change := find_shift(samples) or find_tail_shift(samples):
            findings.append(_finding(ShiftedSeries(kind, name, change), samples[-change.of_after :]))
    return sorted(findings, key=lambda finding: -finding.evidence[0].change.size)


def timed_series(facts: Facts, since: float | None = None) -> list[tuple[str, str]]:
    query = "SELECT kind, name FROM durations WHERE seconds NOT NULL GROUP BY 1, 2 HAVING ?1 IS NULL OR max(time) >= ?1"
    return list(facts.rows(query, since))


def percentile(ordered: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a duration that was measured."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]


def _finding(series: ShiftedSeries, after: Sequence[Sample]) -> Finding[ShiftedSeries]:
    change = series.change
    summary = Text("{} {:.80} at {}: {}", series.kind, series.name, change.at, _described(change))
    threads = list(dict.fromkeys(sample.thread_id for sample in reversed(after)))
    return Finding("latency shift", summary, len(after), threads, change.at, from_epoch(after[-1].time), [series])


def _described(change: Shift | TailShift) -> Line:
    if isinstance(change, Shift):
        return f"median {elapsed(change.before)} before, {elapsed(change.after)} after"
    return (
        f"only some are slower. Over {elapsed(change.over)}: {change.slow_before:,} of {change.of_before:,} before, "
        f"{change.slow_after:,} of {change.of_after:,} after (their median {elapsed(change.slow_median)})"
    )
