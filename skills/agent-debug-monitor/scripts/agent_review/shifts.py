"""Shifts for the worse, in any measure. Those of one cause are one lead."""

import bisect
import itertools
import operator
from collections.abc import Iterator, Sequence

from _shared.analysis.measures import (
    CACHED_SHARE,
    LATENCY,
    MEASURES,
    OF_TURNS,
    ROW_COUNTS,
    ShiftedSeries,
    by_cause,
    find_shifts,
    names_in_code,
)
from _shared.analysis.prompts import SETUP_TABLES, changes_at
from _shared.analysis.samples import Sample, Samples, in_order
from _shared.display.wording import Joined, Line, Listed, Text

from .leads import Chart, Lead, NotChecked, Sightings, Weight
from .records import Records

SHIFT_TABLES = (*(measure.table for measure in MEASURES), *SETUP_TABLES)
_BRIEF = 600  # seconds; a shift that was over so soon is no item
_BARS = 48


def shifts(records: Records) -> Iterator[Lead | NotChecked]:
    found = find_shifts(records.facts, MEASURES)
    if not found.examined:
        yield NotChecked("too few timed calls or turns")
    causes = by_cause(series for series in found.series if series.is_worse or _is_a_loss(series))
    leads: dict[int, Lead] = {}
    for series in dict.fromkeys(cause[0].series for cause in causes):  # each is read again, once
        leads |= {place: _lead(cause, records) for place, cause in enumerate(causes) if cause[0].series is series}
        series.let_go()
    yield from (leads[place] for place in sorted(leads))


def _is_a_loss(series: ShiftedSeries) -> bool:
    """Most calls now give or change no row."""
    return series.measure.table is ROW_COUNTS and series.figures.after == 0 < series.figures.before


def _is_an_item(series: ShiftedSeries) -> bool:
    is_brief = not series.is_lasting and series.period.end - series.period.start < _BRIEF
    return not is_brief and (_is_a_loss(series) or series.is_serious)


def _weight(cause: Sequence[ShiftedSeries]) -> Weight:
    """Rows may come and go with the business, as a queue's do."""
    serious = list(filter(_is_an_item, cause))
    if any(series.measure.table is not ROW_COUNTS or (_is_a_loss(series) and series.is_lasting) for series in serious):
        return Weight.WORSE
    return Weight.ODD if serious else Weight.RARE


def _lead(cause: Sequence[ShiftedSeries], records: Records) -> Lead:
    first = cause[0]
    affected = first.affected
    example = _example(first)
    return Lead(
        kind="shift",
        key=f"{first.measure.name} of {first.kind} {first.name} {first.field or ''}",
        weight=_weight(cause),
        summary=_summary(cause),
        count=len(affected),
        usual=_usual(first),
        sightings=Sightings((sample.thread_id, sample.turn, sample.time) for sample in _each_once(example, affected)),
        first_seen=first.period.start,
        last_seen=first.period.end,
        goes_on=first.is_lasting,
        change=first.shift.began,
        is_broad=first.kind != "tool",
        is_a_cause=first.measure is CACHED_SHARE or (first.measure is LATENCY and first.kind == "tool"),
        names=names_in_code(cause),
        evidence=list(_evidence(cause, records)),
        skill=_skill(first, example, records),
        chart=_chart(first),
    )


def _example(series: ShiftedSeries) -> Sample:
    """A typical one."""
    samples = series.affected or series.shift.after
    ordered = in_order(samples.values())
    middle = len(ordered) // 2
    equal = samples.where(value == ordered[middle] for value in samples.values())
    return equal[middle - bisect.bisect_left(ordered, ordered[middle])]


def _each_once(example: Sample, samples: Samples) -> Iterator[Sample]:
    """The example, and then the latest first."""
    yield example
    for _time, at_once in itertools.groupby(samples[::-1], operator.attrgetter("time")):
        yield from (sample for sample in dict.fromkeys(at_once) if sample != example)


def _summary(cause: Sequence[ShiftedSeries]) -> Line:
    first = cause[0]
    alike = [series for series in cause if series.measure is first.measure and series.kind == first.kind]
    others = [Text("{:.60}", series.name) for series in alike[1:]]
    also = Text(" (also {})", Listed(others, 80)) if others else None
    return Joined(first.figures.line(), also)


def _usual(series: ShiftedSeries) -> Line | None:
    figures = series.figures
    noun = {"agent": "turns", "node": "steps"}.get(series.kind, "calls")
    return None if figures.only_some else f"{figures.of_after:,} {noun}, against {figures.of_before:,} before"


def _evidence(cause: Sequence[ShiftedSeries], records: Records) -> Iterator[Line]:
    if changes := changes_at(records.facts, cause):
        yield Listed((change.line() for change in changes), 480, "; ")
    one_of_each = {(series.measure, series.kind): series for series in reversed(cause)}
    others = [series for series in cause[1:] if one_of_each[series.measure, series.kind] is series]
    if others:
        yield Text("with it, {}", Listed((series.figures.line() for series in others), 260, "; "))


def _skill(series: ShiftedSeries, example: Sample, records: Records) -> Sequence[str]:
    if series.measure is LATENCY:
        return records.skill("latency")
    if series.measure in OF_TURNS:
        return records.skill("tokens")
    return records.transcript(example.thread_id, example.turn)


def _chart(series: ShiftedSeries) -> Chart:
    whole = series.series.samples
    start = whole[0].time
    end = whole[-1].time
    count = min(_BARS, len(whole) // 2)

    def bar_of(sample: Sample) -> int:
        return min(count - 1, int(count * (sample.time - start) / (end - start or 1)))

    edges = [bisect.bisect_left(whole, bar, key=bar_of) for bar in range(count + 1)]
    periods = [whole[first:last] for first, last in itertools.pairwise(edges)]
    measure = series.measure
    if some := series.figures.only_some:
        shares = [series.shift.difference.level.share_in(samples) if samples else None for samples in periods]
        return Chart(
            f"share with {measure.name} {some.side} {measure.spelled(some.level)}", start, end, shares, "share"
        )
    medians = [samples.median if samples else None for samples in periods]
    return Chart(f"median {measure.name}", start, end, medians, measure.unit)
