"""What lies far beyond all the rest: the calls of a turn, the turns of a thread, or a number given to a tool."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.latency import percentile
from _shared.analysis.rules import Rules
from _shared.checks.effects.names import is_a_key, may_write
from _shared.display.wording import Pair, Text
from _shared.events.records import OK
from _shared.events.threads import Thread
from _shared.times import HOUR

from .leads import Lead, Sighting, Weight
from .occasions import Occasions
from .records import Records
from .turns import all_turns, turns_where

_FEWEST_USUAL = 15
_MANY_CALLS = 15  # in a turn
_MANY_TURNS = 25  # in an hour
_LONGER = 5  # times what 95% stay within
_LARGER = 10  # times the largest of the rest
_USUAL_SHARE = 0.7
_HOUR_OF = f"CAST(time AS INTEGER) / {HOUR:.0f}"


class Number(NamedTuple):
    """An argument of a call that may write."""

    tool: str
    name: str
    value: float
    thread_id: str
    turn: int
    time: float | None


def _numbers_of(thread: Thread, _rules: Rules) -> Iterator[Number]:
    for call in thread.tool_calls:
        if call.name and call.outcome == OK and isinstance(call.arguments, Mapping) and may_write(call.name):
            for name, value in call.arguments.items():
                if type(value) in (int, float) and 0 < abs(value) < 1e18 and not is_a_key(str(name)):
                    yield Number(call.name, str(name), abs(value), thread.id, call.turn, call.time)


NUMBERS = Table("numbers", Number, _numbers_of)


def outliers(records: Records) -> Iterator[Lead]:
    yield from _long_turns(records)
    yield from _busy_threads(records)
    rows = itertools.starmap(Number, records.facts.rows("SELECT * FROM numbers ORDER BY tool, name, value"))
    for _argument, numbers in itertools.groupby(rows, lambda number: number[:2]):
        yield from _large_numbers(records, list(numbers))


def _long_turns(records: Records) -> Iterator[Lead]:
    if not records.facts.row("SELECT 1 FROM turns WHERE calls >= ?", _MANY_CALLS):
        return
    counts = [calls for (calls,) in records.facts.rows("SELECT calls FROM turns WHERE calls ORDER BY 1")]
    if len(counts) < _FEWEST_USUAL:
        return
    usual = percentile(counts, 0.95)
    if hits := turns_where(records, "calls >= ?", max(_MANY_CALLS, _LONGER * usual)):
        longest = turns_where(records, "calls = ?", counts[-1])[0]
        tally = all_turns(records).tally(hits)
        yield tally.lead(
            kind="long turn",
            key="",
            weight=Weight.ODD,
            summary=f"a turn made {counts[-1]:,} calls, where 95% make at most {usual:,.0f}",
            names=[],
            evidence=[],
            skill=records.transcript(longest.thread_id, longest.turn),
        )


def _busy_threads(records: Records) -> Iterator[Lead]:
    """As when two programs answer each other. A worker's thread that is always so busy is none."""
    facts = records.facts
    if not facts.row("SELECT 1 FROM turns GROUP BY thread_id HAVING count(*) >= ?", _MANY_TURNS):
        return
    by_hour = f"FROM turns WHERE time NOT NULL GROUP BY thread_id, {_HOUR_OF}"
    counts = sorted(count for (count,) in facts.rows(f"SELECT count(*) {by_hour}"))
    if len(counts) < _FEWEST_USUAL:
        return
    usual = percentile(counts, 0.95)
    query = f"SELECT thread_id, {_HOUR_OF} {by_hour} HAVING count(*) >= ? ORDER BY min(rowid)"
    places = list(facts.rows(query, max(_MANY_TURNS, _LONGER * usual)))
    hours = facts.value(f"SELECT count(DISTINCT {_HOUR_OF}) FROM turns")
    busy_hours = Counter(thread_id for thread_id, _hour in places)
    busy = [
        turns_where(records, f"thread_id = ? AND {_HOUR_OF} = ?", thread_id, hour)
        for thread_id, hour in places
        if 2 * busy_hours[thread_id] < hours
    ]
    if busy:
        busiest = max(busy, key=len)
        tally = all_turns(records).tally(turn for turns in busy for turn in turns)
        yield tally.lead(
            kind="busy thread",
            key="",
            weight=Weight.ODD,
            summary=f"a thread had {len(busiest):,} turns in an hour, where 95% have at most {usual:,.0f}",
            names=[],
            evidence=[],
            skill=records.transcript(busiest[0].thread_id),
        )


def _large_numbers(records: Records, numbers: Sequence[Number]) -> Iterator[Lead]:
    """The smallest comes first. A long tail has no such gap, so it is no outlier."""
    places = range(max(_FEWEST_USUAL, int(_USUAL_SHARE * len(numbers))), len(numbers))
    gap = next((place for place in places if numbers[place].value >= _LARGER * numbers[place - 1].value), None)
    if gap is None:
        return
    largest = numbers[-1]
    sightings = [Sighting(number.thread_id, number.turn, number.time) for number in numbers]
    given = Pair(largest.name, largest.value)
    tally = Occasions(records, "call", sightings).tally(sightings[gap:])
    yield tally.lead(
        kind="large number",
        key=f"{largest.tool} {largest.name}",
        weight=Weight.ODD,
        summary=Text(
            "{:.60} ran with {}, where it usually gets at most {:,}", largest.tool, given, numbers[gap - 1].value
        ),
        names=[largest.tool],
        evidence=[],
        skill=records.transcript(largest.thread_id, largest.turn),
    )
