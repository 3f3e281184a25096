"""What a check on an agent's activity is given: the facts of the last hours, and which part of them is recent."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from _shared import times
from _shared.analysis.facts import Facts, Table
from _shared.analysis.findings import Finding
from _shared.analysis.rules import Rules
from _shared.events.coverage import Coverage
from _shared.events.threads import Thread

from .agents import Agent

_CLOCK_SLACK = 300
_NO_ZONE = "times have no zone and were read as UTC, so what is recent is not known; --timezone names it"


class Work(NamedTuple):
    """Counts, of one thread or of all."""

    calls: int
    recent_calls: int
    hidden_calls: int  # among the recent ones, those with no arguments
    timed_events: int
    recent_events: int


def work_table(start: float) -> Table:
    return Table("work", Work, partial(_work_of, start))


def _work_of(start: float, thread: Thread, _rules: Rules) -> list[Work]:
    moments = [event.time for event in thread.events if event.time is not None]
    recent_calls = [call for call in thread.tool_calls if (call.time or 0) >= start]
    hidden = sum(call.arguments is None for call in recent_calls)
    recent_events = sum(moment >= start for moment in moments)
    return [Work(len(thread.tool_calls), len(recent_calls), hidden, len(moments), recent_events)]


@dataclass(frozen=True)
class Window:
    agent: Agent
    facts: Facts
    coverage: Coverage
    start: float
    now: float
    source_flags: Sequence[str]  # by which another skill reads the same activity

    @property
    def span(self) -> str:
        return times.span(round(self.now - self.start))

    @cached_property
    def work(self) -> Work:
        sums = ", ".join(f"coalesce(sum({name}), 0)" for name in Work._fields)
        return Work(*self.facts.row(f"SELECT {sums} FROM work"))

    @cached_property
    def newest(self) -> float | None:
        newest: float | None = self.facts.value("SELECT max(last_time) FROM outlines")
        return newest

    @property
    def is_blind(self) -> bool:
        return 0 < self.work.recent_calls == self.work.hidden_calls

    @property
    def doubts(self) -> list[str]:
        """Why finding nothing recent proves nothing."""
        doubts = self.coverage.doubts()
        is_zone_in_doubt = time.localtime().tm_gmtoff != 0 or (self.newest or 0) > self.now + _CLOCK_SLACK
        return [*doubts, _NO_ZONE] if self.coverage.has_times_without_zone and is_zone_in_doubt else doubts

    def skill(self, topic: str, findings: Sequence[Finding[Any]] = ()) -> list[str]:
        """With the arguments that make it read this activity, or the first thread that has a finding."""
        return [topic, *self.source_flags, *(f"--thread-id={finding.threads[0]}" for finding in findings[:1])]
