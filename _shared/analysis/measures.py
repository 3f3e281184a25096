"""What is watched for shifts. To add a measure, give it a table of samples and a row here."""

import itertools
import math
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ..display.wording import Joined, Line, Text
from ..events.forms import count_of_changes, value_of
from ..events.records import OK, Event, Note
from ..events.threads import Thread
from ..times import HOUR, Period, elapsed, from_epoch
from .facts import Facts, Table
from .latency import DURATIONS, first_tools, is_timed_exactly
from .rules import Rules
from .samples import SERIES, Columns, Measured, Series, draws_of
from .shifts import Scale, Shift, can_tell, shifts_in

ALL_AGENTS = "all agents"
UNNAMED_AGENT = "not named"
_MOST_LISTS = 3  # of one result
_NO_ROWS = re.compile(r"(?i).*(error|warning|fail|problem|issue|missing|skipped|invalid|conflict)")
_MOST = 0.75  # of the time or the threads of two shifts
_TIME = operator.attrgetter("time")


class AgentTurns(NamedTuple):
    """A draw, as `samples.py` has it. A sample is one agent's part in a turn."""

    kind: str
    name: str
    part: int  # whether it is timed exactly: traces know more calls than a store does, and may cover only some time
    thread_id: str
    time: float
    turn: int
    about: str | None
    samples: Columns
    tokens: int | None
    cached_share: float | None
    cost: float | None
    model_calls: int | None
    tool_calls: int | None


class RowCounts(NamedTuple):
    """A draw, as `samples.py` has it. A sample is one call."""

    kind: str
    name: str
    part: str | None  # the field of the result that has the list
    thread_id: str
    time: float
    turn: int
    about: str | None
    samples: Columns
    returned: int | None
    changed: int | None


class _AgentTurn(NamedTuple):
    agent: str
    is_exact: bool
    time: float
    turn: int
    about: str | None
    tokens: int | None
    cached_share: float | None
    cost: float | None
    model_calls: int | None
    tool_calls: int


def _agent_turns(thread: Thread, rules: Rules) -> Iterator[tuple[Any, ...]]:
    parts = list(_parts_of_turns(thread, rules))
    by_turn = defaultdict(list)
    for part in parts:
        by_turn[part.turn].append(part)
    wholes = (_whole_turn(by_turn[turn]) for turn in sorted(by_turn))
    return _draws(thread, "agent", ((turn.agent, int(turn.is_exact), turn[2:]) for turn in (*parts, *wholes)))


def _draws(thread: Thread, kind: str, samples: Iterable[tuple[str, object, Measured]]) -> Iterator[tuple[Any, ...]]:
    """Each sample comes with the `name` and the `part` of its series."""
    hours = defaultdict(list)
    for name, part, measured in samples:
        hours[name, part, measured[0] // HOUR].append(measured)
    for (name, part, _hour), of_hour in hours.items():
        for draw in draws_of(of_hour):
            yield kind, name, part, thread.id, *draw


def _parts_of_turns(thread: Thread, rules: Rules) -> Iterator[_AgentTurn]:
    replies: dict[tuple[int, str], list[Event]] = defaultdict(list)
    calls: dict[tuple[int, str], list[Event]] = defaultdict(list)
    for reply in thread.billed:
        replies[reply.turn, agent_of(reply)].append(reply)
    for call in thread.tool_calls:
        calls[call.turn, agent_of(call.asked_by or call)].append(call)
    about = first_tools(thread)
    for turn, agent in replies or calls:
        own = replies.get((turn, agent), [])
        tools = calls.get((turn, agent), [])
        first = (own or tools)[0]
        if first.time is not None:
            is_exact = any(map(is_timed_exactly, own))
            request = tools[0].name if tools else about.get(turn)
            model_calls = sum(reply.is_model_call for reply in own) or None
            yield _AgentTurn(agent, is_exact, first.time, turn, request, *_spent(own, rules), model_calls, len(tools))


def _whole_turn(parts: Sequence[_AgentTurn]) -> _AgentTurn:
    """It may grow by an agent that is new, while each of the others stays as it was."""
    first = min(parts, key=_TIME)
    about = f"{first.agent} {first.about or ''}"
    if len(parts) == 1:
        return _AgentTurn(
            ALL_AGENTS,
            first.is_exact,
            first.time,
            first.turn,
            about,
            first.tokens,
            None,
            first.cost,
            first.model_calls,
            first.tool_calls,
        )
    tokens = [part.tokens for part in parts if part.tokens is not None]
    costs = [part.cost for part in parts if part.cost is not None]
    return _AgentTurn(
        agent=ALL_AGENTS,
        is_exact=any(part.is_exact for part in parts),
        time=first.time,
        turn=first.turn,
        about=about,
        tokens=sum(tokens) if tokens else None,
        cached_share=None,
        cost=sum(costs) if costs and len(costs) == len(tokens) else None,
        model_calls=sum([part.model_calls or 0 for part in parts]) or None,
        tool_calls=sum([part.tool_calls for part in parts]),
    )


def _spent(replies: Sequence[Event], rules: Rules) -> tuple[int | None, float | None, float | None]:
    """The tokens, the cached share of the input, and the cost. A count that is not recorded is not zero."""
    usages = [reply.usage for reply in replies if reply.usage]
    if not usages:
        return None, None, None
    given = sum(usage.input or 0 for usage in usages)
    reads = [usage.cache_read for usage in usages if usage.cache_read is not None]
    costs = [cost.input + cost.output for cost in map(rules.cost_of, replies) if cost]
    tokens = given + sum(usage.output or 0 for usage in usages)
    return tokens, sum(reads) / given if reads and given else None, sum(costs) if len(costs) == len(usages) else None


def agent_of(event: Event) -> str:
    return event.agent or UNNAMED_AGENT


def _row_counts(thread: Thread, _rules: Rules) -> Iterator[tuple[Any, ...]]:
    return _draws(thread, "tool", _counts_in(thread))


def _counts_in(thread: Thread) -> Iterator[tuple[str, str | None, Measured]]:
    for call in thread.tool_calls:
        if call.outcome != OK or call.time is None or call.name is None or Note.CUT_SHORT in call.notes:
            continue
        value = value_of(call.result)
        if (changed := count_of_changes(value)) is not None:
            yield call.name, None, (call.time, call.turn, None, None, changed)
        for field, rows in itertools.islice(_lists_in(value), _MOST_LISTS):
            yield call.name, field, (call.time, call.turn, None, rows, None)


def _lists_in(value: object) -> Iterator[tuple[str | None, int]]:
    if isinstance(value, list):
        yield None, len(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, list) and not _NO_ROWS.match(str(key)):
                yield str(key), len(item)


# Where there is one agent, its part is the whole.
_WITHOUT_COPIES = f"""DELETE FROM agent_turns WHERE (SELECT count(DISTINCT name) FROM agent_turns) <= 2
    AND kind = 'agent' AND name = '{ALL_AGENTS}'"""
AGENT_TURNS = Table("agent_turns", AgentTurns, _agent_turns, index=SERIES, finish=_WITHOUT_COPIES)
ROW_COUNTS = Table("row_counts", RowCounts, _row_counts, index=SERIES)


class Bar(NamedTuple):
    """A shift is serious if it passes both."""

    ratio: float
    amount: float


@dataclass(frozen=True, eq=False)
class Measure:
    name: str
    table: Table
    column: str
    scale: Scale
    serious: Sequence[Bar]  # any of them
    unit: str = ""  # seconds, share or dollars; else a count

    def spelled(self, value: float) -> str:
        return in_unit(value, self.unit)


def in_unit(value: float, unit: str) -> str:
    if unit == "seconds":
        return elapsed(value)
    if unit == "dollars":
        return f"${value:,.2f}" if value >= 0.1 else f"${value:.{max(4, 1 - math.floor(math.log10(value or 1)))}f}"
    if unit == "share":
        return f"{value:.1%}" if 0 < value < 0.01 else f"{value:.0%}"
    return f"{round(value, 0 if value > 20 else 1):,.10g}"


_CALLS = Scale(least=1, far=3)
_ROWS = Scale(least=1, far=0.5)
DOUBLED = Bar(2, 0.1)  # seconds
LATENCY = Measure(
    "latency",
    DURATIONS,
    "seconds",
    Scale(least=0.02, far=0.2, is_seen_in_one_thread=True),
    serious=[DOUBLED, Bar(1.5, 1)],
    unit="seconds",
)
CACHED_SHARE = Measure(
    "cached share",
    AGENT_TURNS,
    "cached_share",
    Scale(least=0.2, far=0.2, is_more_worse=False, grows_for=3),
    serious=[Bar(1.5, 0.25)],
    unit="share",
)
MODEL_CALLS = Measure("model calls for each turn", AGENT_TURNS, "model_calls", _CALLS, [Bar(2, 1), Bar(1.5, 2)])
TOOL_CALLS = Measure("tool calls for each turn", AGENT_TURNS, "tool_calls", _CALLS, [Bar(1.5, 2)])
TOKENS = Measure(
    "tokens for each turn",
    AGENT_TURNS,
    "tokens",
    Scale(least=50, far=500, grows_for=math.inf),
    [Bar(1.5, 300)],
)
COST = Measure(
    "cost for each turn",
    AGENT_TURNS,
    "cost",
    Scale(least=1e-5, far=1e-4, grows_for=math.inf),
    serious=[Bar(1.5, 2e-4)],
    unit="dollars",
)
ROWS_RETURNED = Measure("rows for each call", ROW_COUNTS, "returned", _ROWS, [Bar(3, 10)])
ROWS_CHANGED = Measure("rows changed by a call", ROW_COUNTS, "changed", _ROWS, [Bar(3, 2)])

# What explains another comes before it.
OF_TURNS = (MODEL_CALLS, TOOL_CALLS, TOKENS, CACHED_SHARE, COST)
MEASURES = (ROWS_RETURNED, ROWS_CHANGED, *OF_TURNS, LATENCY)


@dataclass(frozen=True)
class FarValues:
    """Of a shift that only some samples have. Field names are the JSON names."""

    level: float
    side: str  # over or under
    before: int
    after: int
    median: float


@dataclass(frozen=True)
class Figures:
    """Field names are the JSON names."""

    measure: str
    kind: str
    name: str
    field: str | None
    direction: str  # up or down
    at: datetime | None  # the first sample after it
    until: datetime | None  # None: it lasts
    before: float  # the medians
    after: float
    of_before: int  # samples
    of_after: int
    only_some: FarValues | None

    def line(self) -> Line:
        return Text("{} of {}: {}", self.measure, self.subject(), self.described())

    def subject(self) -> Line:
        if self.kind == "agent" and self.name in (ALL_AGENTS, UNNAMED_AGENT):
            return ALL_AGENTS if self.name == ALL_AGENTS else "the agent"
        return Joined(Text("{} {:.80}", self.kind, self.name), Text(" ({:.40})", self.field) if self.field else None)

    def when(self) -> Line:
        return Text("from {} to {}", self.at, self.until) if self.until else Text("at {}", self.at)

    def described(self) -> Line:
        spelled = next(measure.spelled for measure in MEASURES if measure.name == self.measure)
        if (some := self.only_some) is None:
            return f"median {spelled(self.before)} before, {spelled(self.after)} after"
        less, more = ("faster", "slower") if self.measure == LATENCY.name else ("lower", "higher")
        beyond = more if some.side == "over" else less
        how_many = "only some" if (self.direction == "up") == (some.side == "over") else "fewer"
        counts = f"{some.before:,} of {self.of_before:,} before, {some.after:,} of {self.of_after:,} after"
        level = f"{some.side.capitalize()} {spelled(some.level)}"
        return f"{how_many} are {beyond}. {level}: {counts} (their median {spelled(some.median)})"


class ShiftedSeries:
    """What compares it with others is worked out at once, while the samples are at hand."""

    def __init__(self, measure: Measure, series: Series, shift: Shift) -> None:
        self.measure = measure
        self.series = series  # the whole
        self.shift = shift
        kind, name, part = series.key
        self.kind: str = kind  # node, tool, model or agent
        self.name: str = name
        self.field = part if isinstance(part, str) else None
        self.period = Period(shift.after[0].time, shift.until or series.samples[-1].time)
        self.affected = shift.after.where(shift.difference.level.passed_by(shift.after))  # beyond its level
        self.threads = tuple(set(self.affected.thread_ids()))  # a set would take several times the memory
        self.figures = self._figures()

    @property
    def is_worse(self) -> bool:
        return self.shift.difference.is_up == self.measure.scale.is_more_worse

    @property
    def is_lasting(self) -> bool:
        return self.shift.until is None

    @property
    def holds_others(self) -> bool:
        return self.kind == "node" or self.name == ALL_AGENTS

    def _figures(self) -> Figures:
        shift = self.shift
        return Figures(
            measure=self.measure.name,
            kind=self.kind,
            name=self.name,
            field=self.field,
            direction="up" if shift.difference.is_up else "down",
            at=from_epoch(self.period.start),
            until=from_epoch(shift.until),
            before=round(shift.medians[0], 6),
            after=round(shift.medians[1], 6),
            of_before=len(shift.before),
            of_after=len(shift.after),
            only_some=self._far_values() if shift.difference.is_partial else None,
        )

    @property
    def size(self) -> float:
        """What a sample has gained or lost."""
        figures = self.figures
        if some := figures.only_some:
            return abs(
                (some.median - figures.before) * (some.after / figures.of_after - some.before / figures.of_before)
            )
        return abs(figures.after - figures.before)

    @property
    def is_serious(self) -> bool:
        return any(map(self.passes, self.measure.serious))

    def passes(self, bar: Bar) -> bool:
        figures = self.figures
        low, high = sorted((figures.before, figures.only_some.median if figures.only_some else figures.after))
        return high >= max(bar.ratio * low, low + bar.amount)

    def _far_values(self) -> FarValues:
        level = self.shift.difference.level
        earlier = self.shift.before.where(level.passed_by(self.shift.before))
        most = self.affected if level.is_above == self.shift.difference.is_up else earlier or self.affected
        side = "over" if level.is_above else "under"
        return FarValues(round(level.value, 6), side, len(earlier), len(self.affected), round(most.median, 6))


class Shifted(NamedTuple):
    series: list[ShiftedSeries]  # by measure, then the largest first
    examined: int  # series that had enough samples


def find_shifts(facts: Facts, measures: Iterable[Measure], since: float | None = None) -> Shifted:
    """Among the series that still ran after `since`. It needs the measures' tables."""
    found = []
    examined = 0
    for measure in measures:
        keys = facts.rows(f"SELECT DISTINCT {SERIES} FROM {measure.table.name} ORDER BY 1, 2, 3")
        results = [_shifts_of(facts, measure, key, since) for key in keys]
        examined += sum(result is not None for result in results)
        found += sorted((series for result in results for series in result or ()), key=lambda series: -series.size)
    return Shifted(found, examined)


def _shifts_of(
    facts: Facts, measure: Measure, key: tuple[str, str, object], since: float | None
) -> list[ShiftedSeries] | None:
    """None if it cannot be examined."""
    series = Series(facts, measure.table, measure.column, key, are_counts=not measure.unit)
    if not can_tell(series, measure.scale) or (since is not None and not _ran_since(series, since)):
        found = None
    else:
        found = [ShiftedSeries(measure, series, shift) for shift in shifts_in(series, measure.scale)]
    series.let_go()
    return found


def _ran_since(series: Series, since: float) -> bool:
    return series[-1].time >= since or series.samples[-1].time >= since


def by_cause(shifted: Iterable[ShiftedSeries]) -> list[list[ShiftedSeries]]:
    """Those that came together. The first of each says most: it explains the others, or lies inside them."""
    groups: list[list[ShiftedSeries]] = []
    for series in sorted(shifted, key=_telling):
        group = next((group for group in groups if any(_have_one_cause(series, other) for other in group)), None)
        if group is None:
            groups.append([series])
        elif series.name != ALL_AGENTS or all(other.measure is not series.measure for other in group):
            group.append(series)
    return groups


def names_in_code(cause: Sequence[ShiftedSeries]) -> list[str]:
    named = (series.name for series in cause if series.name not in (ALL_AGENTS, UNNAMED_AGENT))
    return list(dict.fromkeys(name.rpartition("/")[2] for name in named))


def _telling(series: ShiftedSeries) -> tuple[int, ...]:
    matters_less = not series.is_worse, not series.is_serious
    place = MEASURES.index(series.measure)
    return *matters_less, series.holds_others, place, series.shift.difference.is_partial, -len(series.affected)


def _have_one_cause(one: ShiftedSeries, other: ShiftedSeries) -> bool:
    are_one_series = one.series is other.series
    if are_one_series or one.is_lasting != other.is_lasting:
        return False
    came_together = one.shift.began.meets(other.shift.began)
    shared = len(set(one.threads).intersection(other.threads))
    fewer, more = sorted((len(one.threads), len(other.threads)))
    share_threads = 2 * shared >= fewer
    if one.measure.table is not other.measure.table:
        # Tokens may slow a model down, but not a tool.
        is_of_a_slow_tool = any(series.measure is LATENCY and series.kind == "tool" for series in (one, other))
        return came_together and share_threads and (one.name == other.name or not is_of_a_slow_tool)
    if came_together:
        return share_threads or one.is_worse == other.is_worse
    # A shift of a part is placed less exactly in the series of the whole.
    is_inside = one.holds_others or other.holds_others or one.name == other.name
    starts, ends = zip(one.period, other.period, strict=True)
    share_their_time = min(ends) - max(starts) >= _MOST * (max(ends) - min(starts))
    return is_inside and ((share_threads and share_their_time) or shared > _MOST * more)
