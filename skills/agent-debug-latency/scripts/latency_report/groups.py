"""What is said of each node, tool and model. Field names are the JSON names, and times are seconds."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from _shared.analysis.common_values import Common, Fields, beyond_chance, plain_fields
from _shared.analysis.facts import Facts, Table
from _shared.analysis.latency import KINDS, percentile
from _shared.analysis.measures import Figures, ShiftedSeries
from _shared.analysis.prompts import SetupChange
from _shared.analysis.rules import Rules
from _shared.analysis.splits import Value
from _shared.checks.releases import Changes
from _shared.events.records import TOOL
from _shared.events.threads import Thread

_SLOWEST = 30  # calls, whose arguments are compared
_FAR = 1.5  # times
_NOISE = 0.02  # seconds
_SERIES = """SELECT kind, name, count(*) - count(seconds), total(is_shared AND seconds NOT NULL),
    max(holds_steps AND seconds NOT NULL) FROM durations GROUP BY 1, 2 HAVING count(seconds)"""
_OF_SERIES = "FROM durations WHERE kind = ? AND name = ? AND seconds NOT NULL"


class TimedCall(NamedTuple):
    tool: str | None
    seconds: float
    arguments: Fields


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


def _timed_calls(thread: Thread, _rules: Rules) -> Iterator[TimedCall]:
    for call in thread.tool_calls:
        if call.seconds is not None:
            yield TimedCall(call.name, call.seconds, plain_fields(call.arguments))


TIMED_CALLS = Table("timed_calls", TimedCall, _timed_calls)


def groups_of(facts: Facts, causes: Sequence[Cause], values: Sequence[Value]) -> Iterator[Group]:
    cause_of = {series: cause for cause in causes for series in cause.series}
    in_order = sorted(cause_of, key=lambda series: series.period)
    for kind, name, untimed, shared, holds_steps in facts.rows(_SERIES):
        ordered = sorted(seconds for (seconds,) in facts.rows(f"SELECT seconds {_OF_SERIES}", kind, name))
        own = [series for series in in_order if (series.kind, series.name) == (kind, name)]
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
            slowest_thread_id=facts.value(f"SELECT thread_id {_OF_SERIES} AND seconds = ?", kind, name, ordered[-1]),
            untimed=untimed,
            shared=int(shared),
            holds_steps=bool(holds_steps),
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
    calls = "SELECT arguments FROM timed_calls WHERE tool = ?"

    def share_of(key: str, value: object) -> float:
        matches = [fields.get(key) == value for (fields,) in facts.rows(calls, tool)]
        return sum(matches) / len(matches)

    rows = facts.rows(f"{calls} AND seconds > ? ORDER BY seconds DESC LIMIT {_SLOWEST}", tool, over)
    slowest = [fields for (fields,) in rows]
    return beyond_chance(slowest, len(slowest), share_of)


def _shares(facts: Facts, kind: str, name: str, values: Sequence[Value]) -> list[Share]:
    by_value: dict[str | None, list[float]] = {value.value: [] for value in values}
    for value, seconds in facts.rows(f"SELECT value, seconds {_OF_SERIES} ORDER BY seconds", kind, name):
        by_value.setdefault(value, []).append(seconds)
    return [
        Share(value, len(ordered), percentile(ordered, 0.5), percentile(ordered, 0.95))
        for value, ordered in by_value.items()
        if ordered
    ]
