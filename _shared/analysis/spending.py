"""Where tokens went: totals, each context's growth, and the rate."""

import bisect
import functools
import heapq
import itertools
import operator
import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ..events.records import TOOL, Event, Note
from ..events.usage import Usage
from ..settings import Backend
from ..times import from_epoch
from .excerpts import excerpt

BUDGET = 500_000
JUMP = 20_000
FACTOR = 3.0
CEILING = 1_000_000  # an hour
WINDOW = 1800
TIER = 8000  # long prompts cost more from a multiple of this on
_BASELINE_WINDOWS = 2
_RESULTS_KEPT = 2000
_NONE = -1
_pack = struct.Struct("5q").pack  # a Point


class Rates(NamedTuple):
    """For one token."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def of_input(self, given: int, read: int, written: int) -> float | None:
        """Without a price for the cache it is unknown: the full rate would be several times off."""
        if (read and self.cache_read is None) or (written and self.cache_write is None):
            return None
        cached = read * (self.cache_read or 0) + written * (self.cache_write or 0)
        return (given - read - written) * self.input + cached


# A model, the prompt's tier and the window since the epoch (0: unknown) -> its rates, if they are known.
Pricer = Callable[[str | None, int, int], Rates | None]


def limits(backend: Backend, flags: Mapping[str, Any]) -> tuple[int, int, int]:
    """The budget, the jump to flag and the ceiling."""
    budget, jump, ceiling = (flags.get(name) or backend.get(f"token_{name}") for name in ("budget", "jump", "ceiling"))
    return budget or BUDGET, jump or JUMP, ceiling or CEILING


class Sum:
    """Calls of one model by one agent in one run; or several such, added up."""

    __slots__ = ("calls", "counts", "input_cost", "output_cost", "unpriced", "without_usage")

    def __init__(self) -> None:
        self.counts: list[int | None] = [None] * 4
        self.calls = self.without_usage = self.unpriced = 0
        self.input_cost = self.output_cost = 0.0

    @property
    def usage(self) -> Usage:
        return Usage(*self.counts)

    def count(self, usage: Usage) -> None:
        for place, number in enumerate(usage):
            if number is not None:
                self.counts[place] = (self.counts[place] or 0) + number

    def add(self, other: "Sum") -> None:
        self.count(other.usage)
        self.calls += other.calls
        self.without_usage += other.without_usage
        self.unpriced += other.unpriced
        self.input_cost += other.input_cost
        self.output_cost += other.output_cost


class Point(NamedTuple):
    time: int  # milliseconds
    order: int
    size: int  # a model call's input tokens, or a result's characters
    who: int  # the agent, or below zero the tool
    cost: int  # of the input, in billionths


@dataclass(frozen=True)
class Cause:
    tool: str
    characters: int
    arguments: Any
    where: str | None


@dataclass(frozen=True)
class Jump:
    run: str
    agent: str | None
    call: int  # counted within the agent's calls of that run
    time: datetime | None
    before: int
    after: int
    tokens: int
    flagged: bool
    cause: Cause | None  # the largest tool result since the call before
    carried_calls: int  # this one and those after it, until the context lost half of the jump
    carried_tokens: int
    carried_cost: float | None


@dataclass(frozen=True)
class Rate:
    now: datetime | None
    last_call: datetime | None
    last_hour: int
    last_30_minutes: int
    baseline: int | None  # the mean of the earlier half hours in which anything was spent
    baseline_windows: int
    over_baseline: bool | None
    ceiling: int
    over_ceiling: bool
    busiest_hour: int
    hours: Sequence[int]  # the last 24, oldest first


class Spending:
    def __init__(self, pricer: Pricer = lambda *_: None, value_of: Callable[[Event], str | None] | None = None) -> None:
        self._value_of = value_of
        self._pricer = functools.lru_cache(1000)(pricer)
        self.sums: dict[tuple[str, str | None, str | None, str | None], Sum] = {}  # by thread, model, agent and value
        self.seconds: dict[int, int] = defaultdict(int)  # tokens by time, to ten seconds
        self._points: dict[str, array[int]] = {}
        self._agents: dict[tuple[str | None, str | None, str], int] = {}  # each context: agent, model and lane
        self._tools: dict[str, int] = {}
        self._largest: list[tuple[int, int, Event]] = []
        self._tie_breaks = itertools.count()

    def read(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.kind == TOOL:
                if event.result is not None:
                    self._add_result(event)
            elif event.is_model_call:
                self._add_reply(event)

    def _add_result(self, call: Event) -> None:
        size = len(call.result if isinstance(call.result, str) else str(call.result))
        if len(self._largest) < _RESULTS_KEPT:
            heapq.heappush(self._largest, (size, next(self._tie_breaks), excerpt(call)))
        elif size > self._largest[0][0]:
            heapq.heapreplace(self._largest, (size, next(self._tie_breaks), excerpt(call)))
        self._add_point(call, size, self._tools.setdefault(call.name or "", -1 - len(self._tools)), 0)

    def _add_reply(self, reply: Event) -> None:
        key = reply.thread_id, reply.name, reply.agent, self._value_of(reply) if self._value_of else None
        total = self.sums.get(key) or self.sums.setdefault(key, Sum())
        total.calls += Note.MORE_TOKENS not in reply.notes
        if (usage := reply.usage) is None:
            total.without_usage += 1
            return
        total.count(usage)
        if reply.time is not None:
            self.seconds[int(reply.time) // 10] += usage.spent
        price = self._price(reply, usage, total)
        if usage.input and Note.TURN_TOKENS not in reply.notes:
            context = self._agents.setdefault((reply.agent, reply.name, reply.lane), len(self._agents))
            self._add_point(reply, usage.input, context, _NONE if price is None else int(price * 1e9))

    def _price(self, reply: Event, usage: Usage, total: Sum) -> float | None:
        """Adds a call's cost to `total`, and gives that of its input."""
        given = usage.input or 0
        rates = self._pricer(reply.name, max(0, given - 1) // TIER, int(reply.time or 0) // WINDOW)
        price = rates.of_input(given, usage.cache_read or 0, usage.cache_write or 0) if rates else None
        if rates is None or price is None:
            total.unpriced += 1
            return None
        total.input_cost += price
        total.output_cost += (usage.output or 0) * rates.output
        return price

    def _add_point(self, event: Event, size: int, who: int, cost: int) -> None:
        numbers = self._points.get(event.thread_id) or self._points.setdefault(event.thread_id, array("q"))
        numbers.frombytes(_pack(_NONE if event.time is None else int(event.time * 1000), event.seq, size, who, cost))

    def by(self, part: int | None) -> dict[Any, Sum]:
        """Added up by thread (0), model (1), agent (2) or `value_of` (3); or all together, under None."""
        found: dict[Any, Sum] = {None: Sum()} if part is None else {}
        for key, total in self.sums.items():
            name = None if part is None else key[part]
            (found.get(name) or found.setdefault(name, Sum())).add(total)
        return found

    def contexts(self, run: str, by_time: bool) -> list[tuple[str | None, list[int]]]:
        """Each context's agent, and its input tokens call by call; the largest first."""
        names, found = self._names[0], dict[int, list[int]]()
        for point in self._in_order(run, by_time):
            if point.who >= 0:
                found.setdefault(point.who, []).append(point.size)
        return sorted(((names[who], sizes) for who, sizes in found.items()), key=lambda pair: -max(pair[1]))

    def jumps(self, flag_from: int, others: int, by_time: bool) -> list[Jump]:
        """Every jump from `flag_from` up, and enough smaller ones to make `others`; the largest first."""
        kept = {(call.thread_id, call.seq): call for _, _, call in self._largest}
        found: list[Jump] = []
        smallest: list[int] = [0] * others
        for run in self._points:
            largest = self._largest_jump_at_most(run, by_time)
            if largest < flag_from and (not smallest or largest <= smallest[0]):
                continue
            for jump in self._jumps_in(run, by_time, flag_from, smallest, kept):
                found.append(jump)
                if smallest:
                    heapq.heappushpop(smallest, jump.tokens)
        found.sort(key=lambda jump: -jump.tokens)
        return [jump for place, jump in enumerate(found) if jump.flagged or place < others]

    def rate(self, now: float | None, factor: float, ceiling: int) -> Rate | None:
        """None without times. `now` is None for the time of the last call. Idle windows would drag a baseline down."""
        if not self.seconds:
            return None
        last = max(self.seconds) * 10
        end = int(last if now is None else now) // 10
        windows: Counter[int] = Counter()
        for tick, tokens in self.seconds.items():
            if tick <= end + 30:  # clocks differ a little
                windows[max(0, end - tick) * 10 // WINDOW] += tokens
        earlier = [tokens for back, tokens in windows.items() if back and tokens]
        baseline = sum(earlier) // len(earlier) if len(earlier) >= _BASELINE_WINDOWS else None
        hour = windows[0] + windows[1]
        return Rate(
            now=from_epoch(last if now is None else now),
            last_call=from_epoch(last),
            last_hour=hour,
            last_30_minutes=windows[0],
            baseline=baseline,
            baseline_windows=len(earlier),
            over_baseline=None if baseline is None else windows[0] > factor * baseline,
            ceiling=ceiling,
            over_ceiling=hour > ceiling,
            busiest_hour=max((tokens + windows[back + 1] for back, tokens in windows.items()), default=0),
            hours=[windows[2 * back] + windows[2 * back + 1] for back in reversed(range(24))],
        )

    @functools.cached_property
    def _names(self) -> tuple[list[str | None], list[str]]:
        """Of the agents and the tools, by their numbers. Only for use once all is read."""
        return [agent for agent, _, _ in self._agents], list(self._tools)

    def _largest_jump_at_most(self, run: str, by_time: bool) -> int:
        """Spares most runs a closer look."""
        numbers = self._points[run]
        sizes = [size for size, who in zip(numbers[2::5], numbers[3::5], strict=True) if who >= 0]
        columns = [numbers[at::5].tolist() for at in ((0, 1) if by_time else (1,))]
        is_one_context = len(self._agents) == 1 or sum(who >= 0 for who in set(numbers[3::5])) == 1
        if is_one_context and all(column == sorted(column) for column in columns):
            return max(map(operator.sub, sizes[1:], sizes), default=0)
        return max(sizes, default=0) - min(sizes, default=0)

    def _in_order(self, run: str, by_time: bool) -> list[Point]:
        numbers = self._points.get(run, array("q"))
        points = list(map(Point._make, zip(*(numbers[at::5] for at in range(5)), strict=True)))
        return (
            sorted(points) if by_time and _NONE not in numbers[::5] else sorted(points, key=lambda point: point.order)
        )

    def _jumps_in(
        self, run: str, by_time: bool, flag_from: int, smallest: list[int], kept: dict[tuple[str, int], Event]
    ) -> Iterator[Jump]:
        points = self._in_order(run, by_time)
        (agents, tools), series = self._names, dict[int, list[int]]()
        for at, point in enumerate(points):
            if point.who >= 0:
                series.setdefault(point.who, []).append(at)
        for who, places in series.items():
            for earlier, later in itertools.pairwise(places):
                before, point = points[earlier].size, points[later]
                tokens = point.size - before
                if tokens < flag_from and (not smallest or tokens <= smallest[0]):
                    continue
                number = bisect.bisect_left(places, later)
                after = (points[at] for at in itertools.islice(places, number, None))
                carried = list(itertools.takewhile(lambda it: it.size > before + tokens / 2, after))  # noqa: B023
                costs = [it.cost * min(1, tokens / it.size) / 1e9 for it in carried if it.cost != _NONE]
                cause = None
                if results := [it for it in points[earlier:later] if it.who < 0]:
                    result = max(results, key=lambda it: it.size)
                    call = kept.get((run, result.order))
                    cause = Cause(
                        tools[-1 - result.who], result.size, call and call.arguments, call.where if call else None
                    )
                yield Jump(
                    run=run,
                    agent=agents[who],
                    call=number + 1,
                    time=None if point.time == _NONE else from_epoch(point.time / 1000),
                    before=before,
                    after=point.size,
                    tokens=tokens,
                    flagged=tokens >= flag_from,
                    cause=cause,
                    carried_calls=len(carried),
                    carried_tokens=tokens * len(carried),
                    carried_cost=sum(costs) if len(costs) == len(carried) else None,
                )
