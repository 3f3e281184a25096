"""When a row was written, against a call: by its own timestamps, or by the order of Postgres's transactions."""

import bisect
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ... import times
from ...databases.lookups import VERSION, Key, Row
from ...databases.tables import Table
from .calls import Call, CallField
from .changes import SAME_CLOCK, SKEW
from .names import is_named_as_a_time, is_time_of_last_change, only_reads

_SLACKS = (SAME_CLOCK, SKEW, 60.0)  # the last allows for a queue in between
_QUARTER_HOUR = 900
_SOON_AFTER = 300.0
_MOST_RIVALS = 50  # that are looked at, where thousands of calls hold one value
_MOST_THREADS_OF_A_USER = 50


class Written(Enum):
    """When a row was last written."""

    BEFORE = auto()
    DURING = auto()
    LATER = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, eq=False)
class Use:
    """A key that a call holds, and what the table has there."""

    call: Call
    key: Key
    rows: Sequence[Row]


class Rivals:
    """The calls that may write, in the order of time, by the values that they hold and by whom they were for."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._holding: dict[str, list[Call]] = defaultdict(list)
        self._in_context: dict[tuple[CallField, str], list[Call]] = defaultdict(list)
        threads = set()
        for call in calls:
            if call.succeeded and not only_reads(call.tool):
                threads.add(call.thread_id)
                for value in call.all_values:
                    self._holding[value].append(call)
                for entry in call.context.items():
                    self._in_context[entry].append(call)
        # A release or a channel is many threads', and a user only a few's.
        for entry, alike in list(self._in_context.items()):
            if len({call.thread_id for call in alike}) > min(max(1, len(threads) // 10), _MOST_THREADS_OF_A_USER):
                del self._in_context[entry]

    def is_nearer(self, use: Use, moment: float) -> bool:
        """Whether another tool's call on that row is nearer to this time."""
        own = use.call.distance(moment)
        holding = self._holding.get(use.key[-1], [])
        place = bisect.bisect(holding, moment, key=lambda call: call.time or 0)
        near = holding[max(0, place - _MOST_RIVALS) : place + _MOST_RIVALS]
        return any(call.tool != use.call.tool and call.distance(moment) < own for call in near)

    def holding(self, value: str) -> Sequence[Call]:
        return self._holding.get(value, [])[:_MOST_RIVALS]

    def before(self, use: Use) -> bool:
        return any(map(use.call.is_after, self.holding(use.key[-1])))

    def after(self, use: Use) -> Iterator[Call]:
        """The later calls that hold this key, the last first."""
        return _last_after(use.call, self._holding.get(use.key[-1], []))

    def later_for_the_same(self, first: Call) -> Iterator[Call]:
        """Thread or user."""
        for entry in first.context.items():
            yield from _last_after(first, self._in_context.get(entry, []))


def _last_after(first: Call, calls: Sequence[Call]) -> Iterator[Call]:
    return (call for call in reversed(calls[-_MOST_RIVALS:]) if call.is_after(first))


@dataclass(frozen=True)
class Clock:
    """A column that holds the time of a tool's calls."""

    column: str
    slack: float
    offset: float = 0  # of a column with no zone, from UTC

    def time_of(self, row: Row) -> float | None:
        moment = time_in(row, self.column)
        return None if moment is None else moment - self.offset

    def distance(self, call: Call, row: Row) -> float:
        return call.distance(self.time_of(row))

    def agrees(self, call: Call, row: Row) -> bool:
        return self.distance(call, row) <= self.slack


def time_in(row: Row, column: str) -> float | None:
    value = row.get(column)
    return times.epoch_seconds(times.stored_time(value))


def time_columns(table: Table) -> list[str]:
    """A large number counts seconds or milliseconds since 1970."""
    return [
        column
        for column, kind in table.columns.items()
        if kind.startswith("timestamp") or (kind in ("bigint", "double precision") and is_named_as_a_time(column))
    ]


def has_no_zone(table: Table, column: str) -> bool:
    return table.columns[column].endswith("without time zone")


def find_clocks(table: Table, uses: Sequence[Use], rivals: Rivals) -> list[Clock]:
    """The best first. A column counts if it fits the rows' own calls far better than the tool's other calls."""
    uses = [use for use in uses if use.rows and use.call.period]
    if not uses:
        return []
    others = [*uses[len(uses) // 2 :], *uses[: len(uses) // 2]]
    scored = []
    for column in time_columns(table):
        offset = _offset(column, uses) if has_no_zone(table, column) else 0
        fitting = []
        for slack in _SLACKS:
            clock = Clock(column, slack, offset)
            own = sum(_is_own_time(clock, use, rivals) for use in uses)
            by_chance = sum(
                any(clock.agrees(other.call, row) for row in use.rows)
                for use, other in zip(uses, others, strict=True)
                if other.key != use.key and other.call is not use.call
            )
            if 2 * own >= len(uses) and 2 * by_chance <= own:
                fitting.append((own, clock))
        most = max((own for own, _ in fitting), default=0)
        scored += [(own, clock) for own, clock in fitting if own >= 0.8 * most][:1]  # the strictest that fits well
    return [clock for _, clock in sorted(scored, key=lambda pair: -pair[0])]


class Versions:
    """Every row has the number of the transaction that last wrote it. The rows of a tool's calls date those numbers."""

    def __init__(self, written: Iterable[tuple[Call, Row]]) -> None:
        points = sorted((call.period.start, row[VERSION]) for call, row in written if call.period and VERSION in row)
        rises = [after > before for (start, before), (later, after) in itertools.pairwise(points) if later > start]
        self.are_in_order = len(rises) >= 2 and 3 * sum(rises) >= 2 * len(rises)
        self._points = _longest_rise(points)

    def written(self, call: Call, row: Row) -> Written:
        if not self.are_in_order or call.period is None or VERSION not in row:
            return Written.UNKNOWN
        points = self._points
        # The last of the points may have been changed again, since no later one shows that it was not.
        earlier = min(bisect.bisect_left(points, (call.period.start,)), len(points) - 1)
        if earlier and row[VERSION] < points[earlier - 1][1]:
            return Written.BEFORE
        later = bisect.bisect_right(points, (call.period.end,))
        if later == len(points):
            return Written.UNKNOWN
        next_time, next_version = points[later]
        if row[VERSION] > next_version:
            return Written.LATER
        return Written.DURING if next_time - call.period.end <= _SOON_AFTER else Written.UNKNOWN


def _longest_rise(points: Sequence[tuple[float, int]]) -> list[tuple[float, int]]:
    """Without the rows that a call left untouched, and those that were changed again."""
    ends: list[int] = []  # for each length, the place of the lowest point at which a rise of that length ends
    before: list[int | None] = []
    for place, (_, version) in enumerate(points):
        length = bisect.bisect_left(ends, version, key=lambda end: points[end][1])
        before.append(ends[length - 1] if length else None)
        ends[length : length + 1] = [place]
    rise = []
    last = ends[-1] if ends else None
    while last is not None:
        rise.append(points[last])
        last = before[last]
    return rise[::-1]


def last_written(
    table: Table, clocks: Sequence[Clock], versions: Versions, call: Call, row: Row, *, adds_rows: bool
) -> Written:
    by_version = versions.written(call, row)
    if call.period is None:
        return by_version
    for column in filter(is_time_of_last_change, time_columns(table)):
        kept = next((clock for clock in clocks if clock.column == column), None)  # this tool's calls set it
        clock = kept or Clock(column, SKEW)
        moment = clock.time_of(row)
        if moment is not None and moment > call.period.end + clock.slack:
            return Written.LATER
        if kept and (moment is None or not clock.agrees(call, row)):
            return Written.BEFORE
        if kept:
            return Written.LATER if by_version is Written.LATER else Written.DURING
    if by_version is Written.BEFORE and any(clock.agrees(call, row) for clock in clocks):
        return Written.UNKNOWN  # it has the call's own time, so the versions are not in order of time
    moments = [] if adds_rows or by_version is Written.LATER else [clock.time_of(row) for clock in clocks]
    is_older = any(moment is not None and moment < call.period.start - SKEW for moment in moments)
    return Written.BEFORE if is_older else by_version


def _is_own_time(clock: Clock, use: Use, rivals: Rivals) -> bool:
    moments = [clock.time_of(row) for row in use.rows if clock.agrees(use.call, row)]
    return any(moment is not None and not rivals.is_nearer(use, moment) for moment in moments)


def _offset(column: str, uses: Iterable[Use]) -> float:
    """Zones differ by quarters of an hour, and by fourteen hours at most."""
    moments = ((time_in(use.rows[0], column), use.call.time) for use in uses)
    gaps = [stored - called for stored, called in moments if stored is not None and called is not None]
    offset = round(statistics.median(gaps) / _QUARTER_HOUR) * _QUARTER_HOUR if len(gaps) > 2 else 0
    return offset if abs(offset) <= 14 * 3600 else 0
