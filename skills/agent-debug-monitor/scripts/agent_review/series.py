"""What comes at a regular tick, and what is left when that is taken away: the users' traffic."""

import bisect
import itertools
import math
import operator
import re
import statistics
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from _shared.analysis.facts import Facts, Table
from _shared.analysis.rules import Rules
from _shared.display.wording import Line, Text
from _shared.events.counterparts import period_of
from _shared.events.records import USER
from _shared.events.threads import Thread
from _shared.times import DAY, HOUR, Period

CHANCE = 0.01  # what is less likely than this is taken for no accident
FEWEST_TICKS = 10  # of threads and lines. There are many kinds of those, and a few may be regular by chance
TICKS_APART = 20  # seconds; what is nearer belongs to one tick
_FARTHEST = 28  # days
_DATA = re.compile(r"\S*\d\S*")
_KIND_OF_ID = re.compile(r"[^\W\d_]{3,}(?=[-_:/]|$)")


class TurnTime(NamedTuple):
    thread_id: str
    turn: int
    began: float
    ended: float
    opening: str  # the first words of what began it, without numbers and ids


def _turn_times_of(thread: Thread, _rules: Rules) -> Iterator[TurnTime]:
    for turn, grouped in itertools.groupby(thread.events, operator.attrgetter("turn")):
        events = list(grouped)
        if period := period_of(events):
            opening = events[0].text if events[0].kind == USER else None
            yield TurnTime(thread.id, turn, *period, " ".join(_DATA.sub("#", (opening or "")[:60]).split()[:4]))


TURN_TIMES = Table(
    "turn_times",
    TurnTime,
    _turn_times_of,
    index="began",
    finish="CREATE INDEX turn_times_by_thread ON turn_times (thread_id, began)",
)


class Series(NamedTuple):
    """Threads that begin alike, or lines of one pattern."""

    what: Line
    key: str
    moments: Sequence[float]
    threads: Sequence[str] = ()  # one for each moment, if they are of threads


class Traffic(NamedTuple):
    """The turns that no scheduler began."""

    turns: Sequence[float] = ()  # when each began
    conversations: Sequence[float] = ()  # of those, the first after an hour's rest in their thread


def thread_series(facts: Facts) -> Iterator[Series]:
    """By how their ids begin; else by their first words, as a scheduler fills in one template."""
    by_id: dict[str, _Turns] = defaultdict(_Turns)
    for began, thread_id, opening in facts.rows("SELECT began, thread_id, opening FROM turn_times ORDER BY began"):
        prefix = _KIND_OF_ID.match(thread_id)
        turns = by_id[prefix[0] if prefix else ""]
        turns.moments.append(began)
        turns.threads.append(sys.intern(thread_id))
        turns.openings.append(sys.intern(opening))
    for kind, turns in by_id.items():
        if is_regular(turns.moments):
            what = Text("the threads named {:.40}…", kind) if kind else "the threads"
            yield Series(what, kind, turns.moments, turns.threads)
            continue
        by_opening: dict[str, _Turns] = defaultdict(_Turns)
        for began, thread_id, opening in zip(turns.moments, turns.threads, turns.openings, strict=True):
            alike = by_opening[opening]
            alike.moments.append(began)
            alike.threads.append(thread_id)
        for opening, alike in by_opening.items():
            yield Series(Text("the turns that begin {!r:.60}", opening), opening, alike.moments, alike.threads)


class _Turns:
    def __init__(self) -> None:
        self.moments = array("d")
        self.threads: list[str] = []
        self.openings: list[str] = []


def traffic_of(facts: Facts, all_series: Iterable[Series]) -> Traffic:
    scheduled: set[tuple[float, str]] = set()
    for series in all_series:
        if is_regular(series.moments):
            scheduled.update(zip(series.moments, series.threads, strict=True))
    turns = array("d")
    conversations = array("d")
    latest: dict[str, float] = {}
    for turn in facts.rows("SELECT began, thread_id FROM turn_times ORDER BY began"):
        if turn not in scheduled:
            began, thread_id = turn
            turns.append(began)
            if began - latest.get(thread_id, -math.inf) > HOUR:
                conversations.append(began)
            latest[sys.intern(thread_id)] = began
    return Traffic(turns, conversations)


def apart(moments: Iterable[float], seconds: float = TICKS_APART) -> list[float]:
    """Without those that follow one more closely."""
    kept: list[float] = []
    for time in moments:
        if not kept or time - kept[-1] >= seconds:
            kept.append(time)
    return kept


def within(moments: Sequence[float], period: Period) -> Sequence[float]:
    return moments[bisect.bisect_left(moments, period.start) : bisect.bisect_right(moments, period.end)]


def is_regular(moments: Sequence[float]) -> bool:
    ticks = apart(moments)
    if len(ticks) < FEWEST_TICKS:
        return False
    interval = usual_interval(ticks)
    is_thinned_traffic = interval < 2 * TICKS_APART and len(ticks) < len(moments)
    return not is_thinned_traffic and recurs_every(interval, ticks)


def usual_interval(ticks: Sequence[float]) -> float:
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(ticks))


def recurs_every(interval: float, ticks: Sequence[float]) -> bool:
    on_time = [abs(later - earlier - interval) <= interval / 10 for earlier, later in itertools.pairwise(ticks)]
    return sum(on_time) >= 0.7 * len(on_time)


def expected_in(period: Period, moments: Sequence[float], known: Period) -> float:
    """How many of them the same hours of other days hold: hour by hour, the median of those days. Up to four weeks."""
    expected = 0.0
    for number in range(math.ceil(min(period.end - period.start, _FARTHEST * DAY) / HOUR)):
        start = period.start + number * HOUR
        hour = Period(start, min(start + HOUR, period.end))
        others = [other for other in _on_each_day(hour, known) if not other.meets(period)]
        alike = [other for other in others if _is_weekend(other) == _is_weekend(hour)]
        counts = [len(within(moments, other)) for other in alike or others]
        usual = statistics.median_low(counts) if counts else 0
        if _is_weekend(hour) and not alike:  # a first weekend may be quiet, or closed
            expected += usual / 4 if period.end - period.start < DAY / 3 else 0
        else:
            expected += usual if len(counts) > 1 else usual / 2
    return expected


def _on_each_day(hour: Period, known: Period) -> list[Period]:
    """Up to four weeks away."""
    first = max(-_FARTHEST, math.ceil((known.start - hour.start) / DAY))
    last = min(_FARTHEST, math.floor((known.end - hour.end) / DAY))
    return [Period(hour.start + day * DAY, hour.end + day * DAY) for day in range(first, last + 1)]


def _is_weekend(hour: Period) -> bool:
    return in_utc(hour.start).weekday() >= 5


def in_utc(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)
