"""How long nodes, tools and models took. Waiting for a person has no duration in the events, so it is in no figure."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..events.records import ASSISTANT, STEP, TOOL, UNANSWERED, Event, Note
from .old_splits import Splits
from .shifts import Sample
from .traits import Traits

_KINDS = {STEP: "node", TOOL: "tool", ASSISTANT: "model"}
_NO_TIME = -1.0
_SLOWEST = 30


@dataclass
class Series:
    times: "array[float]" = field(default_factory=lambda: array("d"))
    seconds: "array[float]" = field(default_factory=lambda: array("d"))
    threads: "array[int]" = field(default_factory=lambda: array("i"))
    values: list[str | None] = field(default_factory=list)  # of the key to split by
    untimed: int = 0  # resumed, or not timed by the source
    shared: int = 0  # their time is that of a step which ran others too
    holds_steps: bool = False
    arguments: Traits = field(default_factory=Traits)
    slowest: list[tuple[float, int, Any]] = field(default_factory=list)  # a heap of calls' seconds and arguments

    def samples(self) -> list[Sample]:
        timed = zip(self.times, self.seconds, self.threads, strict=True)
        return sorted(Sample(*sample) for sample in timed if sample[0] != _NO_TIME)


class Latency:
    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.series: dict[tuple[str, str], Series] = defaultdict(Series)  # by kind and name
        self.threads: dict[str, int] = {}

    def read(self, events: Iterable[Event]) -> None:
        for event in events:
            value = self.splits.value_of(event)
            kind = _KINDS.get(event.kind)
            if kind is None or not _did_work(event):
                continue
            series = self.series[kind, (event.path if kind == "node" else event.name) or "not named"]
            if event.seconds is None:
                series.untimed += 1
                continue
            series.times.append(_NO_TIME if event.time is None else event.time)
            series.seconds.append(event.seconds)
            series.threads.append(self.threads.setdefault(event.thread_id, len(self.threads)))
            if self.splits.key:
                series.values.append(value)
            if kind == "tool":
                series.arguments.add(event.arguments)
                call = event.seconds, len(series.seconds), event.arguments
                (heapq.heappush if len(series.slowest) < _SLOWEST else heapq.heappushpop)(series.slowest, call)
            series.shared += Note.SHARED_STEP in event.notes
            series.holds_steps |= Note.HOLDS_STEPS in event.notes

    def working_times(self) -> Iterator[tuple[str, float]]:
        """For each thread, the time in which anything ran. What ran in parallel, or inside a node, counts once."""
        spans: dict[int, array[float]] = defaultdict(lambda: array("d"))
        for series in self.series.values():
            for time, seconds, thread in zip(series.times, series.seconds, series.threads, strict=True):
                spans[thread].extend((time, seconds))
        for thread_id, thread in self.threads.items():
            numbers = spans.pop(thread)
            yield thread_id, _covered(sorted(zip(numbers[::2], numbers[1::2], strict=True)))


def percentile(ordered: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a duration that was measured."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]


def _did_work(event: Event) -> bool:
    if event.kind == ASSISTANT:
        return event.is_model_call
    return event.outcome not in (None, UNANSWERED)


def _covered(spans: Sequence[tuple[float, float]]) -> float:
    total = end = 0.0
    for start, seconds in spans:
        if start == _NO_TIME:
            total += seconds
        elif start + seconds > end:
            total += start + seconds - max(start, end)
            end = start + seconds
    return total
