"""What a check on an agent's activity is given: the facts of the last hours, and which part of them is recent."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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
    """Counts, of all threads."""

    calls: int
    recent_calls: int
    hidden_calls: int  # among the recent ones, those with no arguments
    timed_events: int
    recent_events: int


class _WorkOfThread(NamedTuple):
    """Its times are read only if the window begins within it."""

    calls: int
    timed_calls: int
    hidden_calls: int  # among those
    timed_events: int
    first_time: float | None
    last_time: float | None
    times: tuple[list[float], list[float], list[float]]  # of the timed calls, the hidden ones, and the events


def _work_of(thread: Thread, _rules: Rules) -> list[_WorkOfThread]:
    events = [event.time for event in thread.events if event.time is not None]
    calls = [call.time for call in thread.tool_calls if call.time is not None]
    hidden = [call.time for call in thread.tool_calls if call.time is not None and call.arguments is None]
    counts = len(thread.tool_calls), len(calls), len(hidden), len(events)
    return [_WorkOfThread(*counts, min(events, default=None), max(events, default=None), (calls, hidden, events))]


WORK = Table("work", _WorkOfThread, _work_of)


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
        calls, events = self.facts.row("SELECT total(calls), total(timed_events) FROM work")
        inside = "SELECT total(timed_calls), total(hidden_calls), total(timed_events) FROM work WHERE first_time >= ?"
        recent = list(map(int, self.facts.row(inside, self.start)))
        for (lists,) in self.facts.rows("SELECT times FROM work WHERE first_time < ?1 AND last_time >= ?1", self.start):
            for place, moments in enumerate(lists):
                recent[place] += sum(moment >= self.start for moment in moments)
        recent_calls, hidden_calls, recent_events = recent
        return Work(int(calls), recent_calls, hidden_calls, int(events), recent_events)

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
