"""What is said of each node, tool and model. Field names are the JSON names, and times are seconds."""

import heapq
import itertools
import operator
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from _shared.analysis.common_values import Common, Fields, beyond_chance, plain_fields
from _shared.analysis.facts import Facts, Table
from _shared.analysis.latency import KINDS, is_timed, percentile, series_of, work_in
from _shared.analysis.measures import Figures, ShiftedSeries
from _shared.analysis.prompts import SetupChange
from _shared.analysis.rules import Rules
from _shared.analysis.samples import in_order
from _shared.analysis.splits import Value, values_of
from _shared.checks.releases import Changes
from _shared.events.records import TOOL
from _shared.events.threads import Thread

_SLOWEST = 30  # calls, whose arguments are compared
_FAR = 1.5  # times
_NOISE = 0.02  # seconds
_SERIES = "SELECT kind, name, sum(untimed), sum(shared), sum(holding_steps), max(longest) FROM durations GROUP BY 1, 2"
_OF_SERIES = "FROM durations WHERE kind = ? AND name = ? AND seconds NOT NULL"


class TimedCalls(NamedTuple):
    """A thread's, of one tool."""

    tool: str | None
    calls: Sequence[tuple[float, Fields]]  # the seconds and the arguments of each


class SplitDurations(NamedTuple):
    """A thread's, of one series and one value of the key to split by."""

    kind: str
    name: str
    value: str | None
    seconds: Sequence[float]


@dataclass(frozen=True)
class Share:
    value: str | None
    count: int
    p50: float
    p95: float


@dataclass(frozen=True)
class TailShift:
    """More calls are slow than before, though most are as quick as ever."""

    at: datetime | None
    over: float  # the seconds from which one is slow
    slow_before: int
    of_before: int
    slow_after: int
    of_after: int
    slow_median: float


class Cause(NamedTuple):
    """Shifts that came together, the innermost first."""

    series: Sequence[ShiftedSeries]
    began_with: Changes | None
    changed: Sequence[SetupChange]


@dataclass(frozen=True)
class Group:
    kind: str
    name: str
    count: int
    p50: float
    p95: float
    max: float
    total: float
    shifts: Sequence[Figures]  # all, those that are over too
    shift: Figures | None  # the latest lasting one of its median
    tail_shift: TailShift | None  # only where the median did not shift
    slow_arguments: Common  # that the slow calls of a tail shift have
    began_with: Changes | None  # the release with which its shift began, and its commits
    changed: Sequence[SetupChange]  # then, in the prompts, tools and models
    slowest_thread_id: str
    untimed: int
    shared: int
    holds_steps: bool
    by: Sequence[Share]


def _timed_calls(thread: Thread, _rules: Rules) -> Iterator[TimedCalls]:
    by_tool = defaultdict(list)
    for call in thread.tool_calls:
        if call.seconds is not None:
            by_tool[call.name].append((call.seconds, plain_fields(call.arguments)))
    return itertools.starmap(TimedCalls, by_tool.items())


def _split_durations(thread: Thread, rules: Rules) -> Iterator[SplitDurations]:
    if rules.by is None:
        return
    values = values_of(thread, rules)
    groups = defaultdict(list)
    for event in filter(is_timed, work_in(thread)):
        groups[*series_of(event), values.get(event.seq)].append(event.seconds or 0.0)
    yield from (SplitDurations(*key, seconds) for key, seconds in groups.items())


GROUP_TABLES = (
    Table("timed_calls", TimedCalls, _timed_calls),
    Table("split_durations", SplitDurations, _split_durations, index="kind, name"),
)


def groups_of(facts: Facts, causes: Sequence[Cause], values: Sequence[Value]) -> Iterator[Group]:
    cause_of = {series: cause for cause in causes for series in cause.series}
    by_period = sorted(cause_of, key=lambda series: series.period)
    for kind, name, untimed, shared, holding_steps, longest in facts.rows(_SERIES):
        if longest is None:
            continue
        draws = facts.rows(f"SELECT samples {_OF_SERIES}", kind, name)
        ordered = in_order(itertools.chain.from_iterable(seconds for ((_times, _turns, _abouts, seconds),) in draws))
        slowest = facts.value(f"SELECT thread_id, min(rowid) {_OF_SERIES} AND longest = ?", kind, name, longest)
        own = [series for series in by_period if (series.kind, series.name) == (kind, name)]
        lasting = [series for series in reversed(own) if series.is_lasting]
        shift = next((series.figures for series in lasting if not series.figures.only_some), None)
        tail = None if shift else next(filter(None, map(_tail_shift, lasting)), None)
        cause = cause_of[lasting[0]] if lasting else None
        yield Group(
            kind=kind,
            name=name,
            count=len(ordered),
            p50=percentile(ordered, 0.5),
            p95=percentile(ordered, 0.95),
            max=ordered[-1],
            total=round(sum(ordered), 6),
            shifts=[series.figures for series in own],
            shift=shift,
            tail_shift=tail,
            slow_arguments=_slow_arguments(facts, name, tail.over) if tail and kind == KINDS[TOOL] else {},
            began_with=cause.began_with if cause else None,
            changed=cause.changed if cause else (),
            slowest_thread_id=slowest,
            untimed=untimed,
            shared=shared,
            holds_steps=holding_steps > 0,
            by=_shares(facts, kind, name, values) if values else [],
        )


def _tail_shift(series: ShiftedSeries) -> TailShift | None:
    shift = series.figures
    some = shift.only_some
    if some is None or some.side != "over" or not series.is_worse:
        return None
    return TailShift(shift.at, some.level, some.before, shift.of_before, some.after, shift.of_after, some.median)


def names_in(groups: Sequence[Group], release: str) -> list[str]:
    """Those whose median in that release is far from the one before."""
    return [
        group.name.rpartition("/")[2]
        for group in groups
        for old, new in itertools.pairwise(group.by)
        if new.value == release and max(old.p50, new.p50) > _FAR * min(old.p50, new.p50) + _NOISE
    ]


def _slow_arguments(facts: Facts, tool: str, over: float) -> Common:
    def calls() -> Iterator[tuple[float, Fields]]:
        for (of_thread,) in facts.rows("SELECT calls FROM timed_calls WHERE tool = ?", tool):
            yield from of_thread

    def share_of(key: str, value: object) -> float:
        matches = [fields.get(key) == value for _seconds, fields in calls()]
        return sum(matches) / len(matches)

    slow = (call for call in calls() if call[0] > over)
    slowest = [fields for _seconds, fields in heapq.nlargest(_SLOWEST, slow, key=operator.itemgetter(0))]
    return beyond_chance(slowest, len(slowest), share_of)


def _shares(facts: Facts, kind: str, name: str, values: Sequence[Value]) -> list[Share]:
    by_value = {value.value: array("d") for value in values}
    query = "SELECT value, seconds FROM split_durations WHERE kind = ? AND name = ?"
    for value, seconds in facts.rows(query, kind, name):
        by_value.setdefault(value, array("d")).extend(seconds)
    return [
        Share(value, len(ordered), percentile(ordered, 0.5), percentile(ordered, 0.95))
        for value, seconds in by_value.items()
        if (ordered := in_order(seconds))
    ]
