"""Gaps in the ticks of the backend's tables, threads and log, and in its traffic."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from _shared import times
from _shared.checks.locks.gaps import Gap, Schedule, Tick, schedule_of
from _shared.checks.locks.sources import Survey
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, MaskedId, Text
from _shared.times import DAY, HOUR, MINUTE, Period

from .records import Records
from .series import CHANCE, Series, Traffic, apart, expected_in, in_utc, is_regular, within

SHORTEST_GAP = 15 * MINUTE  # a deploy may take some
_FEWEST_MISSING = 3  # a slow run makes one or two ticks skip
_FEWEST_EXPECTED = 20  # conversations, for none to be a silence


@dataclass(frozen=True, kw_only=True)
class Silence:
    key: str
    period: Period  # from the last sign of life to the next, or to the end of the records
    first_missing: float
    goes_on: bool
    summary: Line
    usual: Line
    count: int
    skill: Sequence[str]
    interval: float | None = None  # of its ticks
    name: str | None = None  # of its lock or job
    run: str | None = None  # the last before it
    run_never_ended: bool = False

    @property
    def beginning(self) -> Period:
        return Period(self.period.start, self.first_missing)


class Gaps:
    def __init__(self, records: Records, survey: Survey) -> None:
        self.records = records
        self.survey = survey
        selection = records.activity.selection
        since = times.epoch_seconds(selection.since) or -math.inf
        self.window = Period(since, times.epoch_seconds(selection.until) or records.now)
        ends = [job.ticks[-1].last_seen.timestamp() for job in survey.jobs if job.ticks]
        ends += [period.end for period in (records.period, records.log.period) if period]
        # What is missing after this, a copy of the records would lack too.
        self.end = min(max(ends, default=self.window.end), self.window.end)
        # A part of the threads has gaps that the backend does not have.
        self.has_all_threads = not (selection.thread_id or selection.meta)
        self._traffic = records.traffic if self.has_all_threads else Traffic()

    def silences(self) -> Iterator[Silence]:
        yield from self._in_tables()
        yield from self._in_series(self._thread_series, "threads")
        yield from itertools.filterfalse(self._is_a_change_of_clocks, self._in_series(self._log_series, "log"))
        yield from self._in_traffic()

    def due_since_the_end(self) -> str | None:
        """What usually comes in the time since every record ended, if so much that its lack is a silence."""
        since = Period(self.end, min(self.window.end, self.end + 7 * DAY))
        for schedule in self._schedules_until(since.end):
            for gap in schedule.gaps:
                ticked_to_the_end = gap.until is None and gap.first_missing.timestamp() > self.end - gap.interval
                if ticked_to_the_end and gap.missing >= _FEWEST_MISSING and since.end - since.start > SHORTEST_GAP:
                    return f"usually a tick comes every {times.span(round(gap.interval))}"
        expected = self._conversations_due(since)
        return _on_other_days(expected) if expected >= _FEWEST_EXPECTED else None

    def _schedules_until(self, end: float) -> Iterator[Schedule]:
        yield from self.survey.schedules
        for series in (*self._thread_series, *self._log_series):
            schedule = _schedule(series, end)
            if schedule and self._is_standing(schedule, Period(self.end, end)):
                yield schedule

    @cached_property
    def _thread_series(self) -> list[Series]:
        return self.records.thread_series if self.has_all_threads else []

    @cached_property
    def _log_series(self) -> list[Series]:
        log = self.records.log
        patterns = [pattern for pattern in log.patterns if pattern.tells_of_work]
        return [Series(Text("the log's line {!r:.100}", each.text), each.text, log.times_of(each)) for each in patterns]

    def _in_tables(self) -> Iterator[Silence]:
        for schedule in self.survey.schedules:
            of = Text(" of {}", MaskedId(schedule.name)) if schedule.name else None
            what = Joined("the tick", of, Text(" in {:.80}", schedule.source))
            for gap in self._telling_gaps(schedule):
                silence = self._silence(gap, what, f"{schedule.source} {schedule.name or ''}")
                yield replace(silence, name=schedule.name, skill=["locks", "show"])

    def _in_series(self, every_series: Sequence[Series], source: str) -> Iterator[Silence]:
        for series in every_series:
            schedule = _schedule(series, self.end)
            if schedule is None:
                continue
            for gap in self._telling_gaps(schedule):
                is_explained = _is_replaced(gap, every_series) or self._was_at_work(gap)
                if not is_explained and self._is_standing(schedule, self._period(gap)):
                    yield self._silence(gap, series.what, f"{source} {series.key}")

    def _telling_gaps(self, schedule: Schedule) -> Iterator[Gap]:
        """Those that its other gaps do not explain: a job may leave no trace when it has nothing to do."""
        share_of_others = (len(schedule.gaps) - 1) / schedule.ticks
        for gap in schedule.gaps:
            missing = gap.missing
            if gap.until is None:
                due = (self.end - gap.first_missing.timestamp()) / gap.interval
                missing = min(missing, math.ceil(due))
            fewest = 1 if gap.interval >= DAY / 4 else _FEWEST_MISSING
            is_long = missing >= fewest and missing * gap.interval >= SHORTEST_GAP
            if is_long and schedule.ticks * share_of_others**missing < CHANCE and self._period(gap).meets(self.window):
                yield gap

    def _was_at_work(self, gap: Gap) -> bool:
        """The run before it lasted so long, and kept making calls: one that hangs makes few."""
        query = """SELECT 1 FROM turn_times JOIN turns USING (thread_id, turn)
            WHERE thread_id = ? AND began < ? AND ended >= ? AND calls >= ?"""
        last_due = self._period(gap).end - 2 * gap.interval
        first_due = gap.first_missing.timestamp()
        return self.records.facts.row(query, gap.run_before, first_due, last_due, gap.missing) is not None

    def _is_standing(self, schedule: Schedule, silence: Period) -> bool:
        """A wait that is polled, or a batch that is paced, is regular too, but only for a while."""
        start = max(period.start for period in (self.records.period, self.records.log.period) if period)
        is_from_the_start = schedule.since.timestamp() - start <= 2 * schedule.interval
        lasted = schedule.ticks * schedule.interval
        return lasted >= DAY / 2 or (is_from_the_start and lasted >= silence.end - silence.start)

    def _is_a_change_of_clocks(self, silence: Silence) -> bool:
        """An hour's ticks are missing, and every other line with them."""
        log = self.records.log
        interval = silence.first_missing - silence.period.start
        is_an_hour = abs(silence.count * interval - HOUR) < interval / 2
        middle = Period(silence.first_missing, silence.period.end - interval)
        return log.may_skip_an_hour and is_an_hour and not log.lines_in(middle, 1)

    def _period(self, gap: Gap) -> Period:
        return Period(gap.since.timestamp(), gap.until.timestamp() if gap.until else self.end)

    def _silence(self, gap: Gap, what: Line, key: str) -> Silence:
        period = self._period(gap)
        length = times.span(period.end - period.start)
        verb = "had a gap of" if gap.until else "stopped, and none came for"
        held = f", {gap.skipped:,} found the lock held" if gap.skipped else ""
        return Silence(
            key=f"{key} {gap.since:%Y-%m-%d %H:%M}",
            period=period,
            first_missing=gap.first_missing.timestamp(),
            goes_on=gap.until is None,
            summary=Text("{} {} {}: {} missing", what, verb, length, counted(gap.missing, "tick")),
            usual=f"usually one every {times.span(round(gap.interval))}{held}",
            count=gap.missing,
            skill=self.records.search_up_to(period.start),
            interval=gap.interval,
            run=gap.run_before,
            run_never_ended=gap.run_never_ended,
        )

    def _in_traffic(self) -> Iterator[Silence]:
        for start, end in itertools.pairwise(itertools.chain(self._traffic.turns, [self.end])):
            if end - start < SHORTEST_GAP:
                continue
            expected = self._conversations_due(Period(start, end))
            if expected < _FEWEST_EXPECTED or not self._was_busy_before(start):
                continue
            goes_on = end > self._traffic.turns[-1]
            meanwhile = ", while other records go on" if goes_on else ""
            yield Silence(
                key=f"traffic {in_utc(start):%Y-%m-%d %H:%M}",
                period=Period(start, end),
                first_missing=start + (end - start) * 3 / expected,  # by then one would nearly always have come
                goes_on=goes_on,
                summary=f"no user's turn began for {times.span(end - start)}{meanwhile}",
                usual=_on_other_days(expected),
                count=round(expected),
                skill=self.records.search_up_to(start),
            )

    def _was_busy_before(self, moment: float) -> bool:
        """A thread from long before the others begins no silence."""
        return len(within(self._traffic.conversations, Period(moment - 7 * DAY, moment))) >= _FEWEST_EXPECTED / 2

    def _conversations_due(self, period: Period) -> float:
        if not self._traffic.turns or period.end - period.start < SHORTEST_GAP:
            return 0
        return expected_in(period, self._traffic.conversations, Period(self._traffic.turns[0], self.end))


def _schedule(series: Series, end: float) -> Schedule | None:
    if not is_regular(series.moments):
        return None
    runs: dict[float, str] = {}
    for time, thread_id in zip(series.moments, series.threads, strict=False):
        runs.setdefault(time, thread_id)
    ticks = [Tick(in_utc(time), in_utc(time), runs.get(time)) for time in apart(series.moments)]
    return schedule_of(None, series.key, ticks, in_utc(end))


def _is_replaced(gap: Gap, others: Iterable[Series]) -> bool:
    """Another series began when it stopped, and has about the ticks that it lacks: it was reworded."""
    if gap.until:
        return False
    soon = Period(gap.since.timestamp() + 1, gap.first_missing.timestamp() + gap.interval)
    new = (other for other in others if other.moments and soon.start <= other.moments[0] <= soon.end)
    return any(gap.missing <= 2 * len(apart(other.moments)) for other in new)


def _on_other_days(conversations: float) -> str:
    return f"the same hours of other days have about {conversations:,.0f} conversations"
