"""When nothing happened: gaps in regular ticks, runs that never ended, stuck locks, and traffic that stopped."""

import bisect
import functools
import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from _shared import times
from _shared.analysis.failures import STOPPED
from _shared.checks.locks.gaps import Gap, Job, Schedule, Tick, schedule_of
from _shared.checks.locks.records import Lock
from _shared.checks.locks.sources import MAX_AGE, Survey, survey
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Listed, MaskedId, Text
from _shared.errors import SkillError, WrongCall
from _shared.events.records import Status
from _shared.times import Period

from .leads import Lead, NotChecked, Sighting, Weight
from .log_lines import LogLine, LogLines, log_of
from .onsets import find_onset
from .records import Records
from .turns import all_turns

_MINUTE = 60
_HOUR = 3600
_DAY = 24 * _HOUR
_FEWEST_TICKS = 10  # of threads and lines. There are many kinds of those, and a few may be regular by chance
_TICKS_APART = 20  # seconds; what is nearer belongs to one tick
_FEWEST_MISSING = 3  # a slow run makes one or two ticks skip
_SHORTEST_GAP = 15 * _MINUTE  # a deploy may take some
_CHANCE = 0.01
_FEWEST_EXPECTED = 20  # conversations, for none to be a silence
_FEWEST_STEADY = 5  # runs that never ended
_LONGEST_RUN = _HOUR  # after which a run with no sign of life will not end
_MOST_LINES = 20_000
_RARE_LINES = 0.02  # of the log
_KIND_OF_ID = re.compile(r"[^\W\d_]{3,}(?=[-_:/]|$)")
_COUNTER = re.compile(r"\S+[=:] ?#|(?<=, )# \w+")
_IDLE = re.compile(
    r"(?i)skip|lock(ed)?\b|already|another|busy|still|fail|cannot|unable|disabled|paused|waiting|\bnot\b|\bno\b"
)


@dataclass(frozen=True)
class _Silence:
    key: str
    period: Period  # from the last sign of life to the next, or to the end of the records
    first_missing: float
    goes_on: bool
    summary: Line
    usual: Line
    count: int
    skill: Sequence[str]
    name: str | None = None  # of its lock or job
    run: str | None = None  # the last before it
    run_never_ended: bool = False

    def is_like(self, other: "_Silence") -> bool:
        """They began together."""
        starts = (Period(silence.period.start, silence.first_missing + _SHORTEST_GAP) for silence in (self, other))
        return Period.meets(*starts) and self.period.meets(other.period)


class _Series(NamedTuple):
    """Threads that begin alike, or lines of one pattern."""

    what: Line
    key: str
    ticks: Sequence[tuple[float, str | None]]  # when, and which run
    is_idle: bool = False  # it says that work was not done


class Traffic(NamedTuple):
    turns: Sequence[float]  # when each began
    conversations: Sequence[float]  # of those, the first after an hour's rest in their thread


def silences(records: Records) -> Iterator[Lead | NotChecked]:
    found = Survey(None, are_files_named=False)
    try:
        if not records.activity.selection.names_one_source:
            found = survey(records.backend, None, with_ticks=True)
    except SkillError as error:
        if not (isinstance(error, WrongCall) and "locks" not in records.backend.settings):  # it has no Postgres
            yield NotChecked(error.cause)
    yield from (NotChecked(error.cause) for error in (*found.unread, *found.unread_for_ticks))
    yield from _Silences(records, log_of(records), found).leads()


class _Silences:
    def __init__(self, records: Records, log: LogLines, found: Survey) -> None:
        self.records = records
        self.log = log
        self.found = found
        selection = records.activity.selection
        self.window = Period(
            times.epoch_seconds(selection.since) or -math.inf, times.epoch_seconds(selection.until) or records.now
        )
        ends = [job.ticks[-1].last_seen.timestamp() for job in found.jobs if job.ticks]
        ends += [period.end for period in (records.period, log.period) if period]
        # What is missing after this, a copy of the records would lack too.
        self.end = min(max(ends, default=self.window.end), self.window.end)
        self.intervals = [schedule.interval for schedule in found.schedules if schedule.has_stopped]

    def leads(self) -> Iterator[Lead | NotChecked]:
        # A part of the threads has gaps that the backend does not have.
        selection = self.records.activity.selection
        has_all_threads = not (selection.thread_id or selection.meta)
        found = list(self._in_tables())
        if has_all_threads:
            found += self._in_series(_thread_series(self.records), "threads")
        found += itertools.filterfalse(self._is_a_change_of_clocks, self._in_series(self._log_series(), "log"))
        traffic = traffic_of(self.records) if has_all_threads else Traffic([], [])
        if traffic.turns:
            found += self._in_traffic(traffic)
        groups = _grouped(found)
        stuck = [lock for lock in self.found.locks if lock.is_stuck and self.window.end == self.records.now]
        for group in groups:
            locks = [lock for lock in stuck if self._explains(lock, group[0])]
            stuck = [lock for lock in stuck if lock not in locks]
            yield self._lead(group, locks)
        yield from map(self._stuck_lead, stuck)
        explained = [Period(silence.period.start - _MINUTE, silence.period.start + _MINUTE) for silence in found]
        yield from self._unended_runs(explained)
        yield from self._unended_threads({silence.run for silence in found})
        if self.records.thread_count and self.records.period is None:
            yield NotChecked("the threads have no times")
        elif self._has_all_stopped(traffic):
            length = times.span(self.records.now - self.end)
            yield NotChecked(f"every record ends {length} ago: the backend is down, or this is a copy")

    def _in_tables(self) -> Iterator[_Silence]:
        for schedule in self.found.schedules:
            of = Text(" of {}", MaskedId(schedule.name)) if schedule.name else None
            what = Joined("the tick", of, Text(" in {:.80}", schedule.source))
            for gap in self._telling_gaps(schedule):
                yield self._silence(
                    gap, what, f"{schedule.source} {schedule.name or ''}", ["locks", "show"], schedule.name
                )

    def _log_series(self) -> Iterator[_Series]:
        for pattern in self.log.patterns:
            if not (pattern.is_trouble or pattern.is_of_requests or pattern.level in ("DEBUG", "TRACE")):
                ticks = [(time, None) for time in self.log.times_of(pattern)]
                what = Text("the log's line {!r:.100}", pattern.text)
                yield _Series(what, pattern.text, ticks, says_idle(pattern.text))

    def _in_series(self, every_series: Iterable[_Series], source: str) -> Iterator[_Silence]:
        firsts = []
        schedules = []
        for series in every_series:
            if series.ticks and not series.is_idle:
                firsts.append((series.ticks[0][0], len(_apart(series.ticks))))
                if schedule := self._schedule(series):
                    schedules.append((series, schedule))
        for series, schedule in schedules:
            if self.end - schedule.last_tick.timestamp() < 2 * schedule.interval:
                self.intervals.append(schedule.interval)
            for gap in self._telling_gaps(schedule):
                is_explained = (gap.until is None and _is_replaced(gap, firsts)) or self._was_at_work(gap)
                if not is_explained and self._is_standing(schedule, gap):
                    yield self._silence(gap, series.what, f"{source} {series.key}", self._around(gap.since.timestamp()))

    def _was_at_work(self, gap: Gap) -> bool:
        """The run before it lasted so long, and kept making calls: one that hangs makes few."""
        query = """SELECT 1 FROM turn_times JOIN turns USING (thread_id, turn)
            WHERE thread_id = ? AND began < ? AND ended >= ? AND calls >= ?"""
        last_due = self._period(gap).end - 2 * gap.interval
        first_due = gap.first_missing.timestamp()
        return self.records.facts.row(query, gap.run_before, first_due, last_due, gap.missing) is not None

    def _is_a_change_of_clocks(self, silence: _Silence) -> bool:
        """An hour's ticks are missing, and every other line with them."""
        interval = silence.first_missing - silence.period.start
        is_an_hour = abs(silence.count * interval - _HOUR) < interval / 2
        middle = Period(silence.first_missing, silence.period.end - interval)
        return self.log.may_skip_an_hour and is_an_hour and not self.log.lines_in(middle, 1)

    def _schedule(self, series: _Series) -> Schedule | None:
        if not _is_regular(series.ticks):
            return None
        ticks = [Tick(_moment(time), _moment(time), run) for time, run in _apart(series.ticks)]
        return schedule_of(None, series.key, ticks, _moment(self.end))

    def _is_standing(self, schedule: Schedule, gap: Gap) -> bool:
        """A wait that is polled, or a batch that is paced, is regular too, but only for a while."""
        starts = [period.start for period in (self.records.period, self.log.period) if period]
        first = schedule.since.timestamp()
        is_from_the_start = first - max(starts) <= 2 * schedule.interval
        lasted = schedule.ticks * schedule.interval
        return lasted >= _DAY / 2 or (is_from_the_start and lasted >= self._period(gap).end - gap.since.timestamp())

    def _telling_gaps(self, schedule: Schedule) -> Iterator[Gap]:
        """Those that its other gaps do not explain: a job may leave no trace when it has nothing to do."""
        for gap in schedule.gaps:
            period = self._period(gap)
            due = (period.end - gap.first_missing.timestamp()) / gap.interval
            missing = min(gap.missing, math.ceil(due)) if gap.until is None else gap.missing
            others = len(schedule.gaps) - 1
            chance = schedule.ticks * (others / schedule.ticks) ** max(missing, 1)
            fewest = 1 if gap.interval >= _DAY / 4 else _FEWEST_MISSING
            is_long = missing >= fewest and missing * gap.interval >= _SHORTEST_GAP
            if is_long and chance < _CHANCE and period.meets(self.window):
                yield gap

    def _period(self, gap: Gap) -> Period:
        return Period(gap.since.timestamp(), gap.until.timestamp() if gap.until else self.end)

    def _silence(self, gap: Gap, what: Line, key: str, skill: Sequence[str], name: str | None = None) -> _Silence:
        period = self._period(gap)
        length = times.span(period.end - period.start)
        verb = "had a gap of" if gap.until else "stopped, and none came for"
        held = f", {gap.skipped:,} found the lock held" if gap.skipped else ""
        return _Silence(
            f"{key} {gap.since:%Y-%m-%d %H:%M}",
            period,
            gap.first_missing.timestamp(),
            gap.until is None,
            Text("{} {} {}: {} missing", what, verb, length, counted(gap.missing, "tick")),
            f"usually one every {times.span(round(gap.interval))}{held}",
            gap.missing,
            skill,
            name,
            gap.run_before,
            gap.run_never_ended,
        )

    def _in_traffic(self, traffic: Traffic) -> Iterator[_Silence]:
        for start, end in itertools.pairwise([*traffic.turns, self.end]):
            if end - start < _SHORTEST_GAP:
                continue
            expected = expected_in(Period(start, end), traffic.conversations, Period(traffic.turns[0], self.end))
            if expected >= _FEWEST_EXPECTED:
                goes_on = end > traffic.turns[-1]
                yield _Silence(
                    f"traffic {_moment(start):%Y-%m-%d %H:%M}",
                    Period(start, end),
                    start + (end - start) * 3 / expected,  # by then one would nearly always have come
                    goes_on,
                    f"no user's turn began for {times.span(end - start)}" + ", while other records go on" * goes_on,
                    f"the same hours of other days have about {expected:,.0f} conversations",
                    round(expected),
                    self._around(start),
                )

    def _has_all_stopped(self, traffic: Traffic) -> bool:
        since = Period(self.end, min(self.window.end, self.end + 7 * _DAY))
        if any(since.end - since.start > max(_SHORTEST_GAP, _FEWEST_MISSING * each) for each in self.intervals):
            return True
        if not traffic.turns:
            return False
        return expected_in(since, traffic.conversations, Period(traffic.turns[0], self.end)) >= _FEWEST_EXPECTED

    def _lead(self, group: Sequence[_Silence], locks: Sequence[Lock]) -> Lead:
        first = group[0]
        run = next((silence.run for silence in group if silence.run), None)
        status = self._status_of(run)
        never_ended = status == Status.NO_OUTCOME or any(silence.run_never_ended for silence in group)
        before = Text("run {}", MaskedId(run)) if run else Text("the run")
        others = [silence.summary for silence in group[1:]]
        return Lead(
            kind="silence",
            key=first.key,
            weight=Weight.BROKEN,
            summary=Joined(
                first.summary, Text("{} before it never ended", before) if never_ended else None, separator="; "
            ),
            count=first.count,
            usual=Joined(first.usual, *map(_stuck, locks), separator="; "),
            sightings=[Sighting(run, None, first.period.start)] if run and status and status != Status.FINISHED else [],
            first_seen=first.period.start,
            last_seen=first.period.end,
            goes_on=first.goes_on,
            change=Period(first.period.start, first.first_missing),
            names=[first.name] if first.name else [],
            evidence=[
                *self._log_at(Period(first.period.start, first.first_missing)),
                *self._log_within(first.period),
                *([Text("at the same time: {}", Listed(others, separator="; "))] if others else []),
            ],
            skill=first.skill,
            subjects=[lock.name for lock in locks],
        )

    def _explains(self, lock: Lock, silence: _Silence) -> bool:
        if not silence.goes_on:
            return False
        taken = self.records.now - (lock.age or 0)
        return lock.name == silence.name or silence.period.start - _MINUTE <= taken <= silence.first_missing + _MINUTE

    def _stuck_lead(self, lock: Lock) -> Lead:
        taken = self.records.now - lock.age if lock.age is not None and lock.age > 0 else None
        evidence: list[Line] = [lock.evidence] if lock.evidence else []
        if taken:
            evidence += self._log_at(Period(taken, taken + MAX_AGE))
            evidence += self._log_within(Period(taken, self.records.now))
        return Lead(
            kind="stuck lock",
            key=f"{lock.place} {lock.name} {lock.holder or ''}",
            weight=Weight.BROKEN,
            summary=_stuck(lock),
            count=1,
            usual=f"{counted(lock.skipped_ticks, 'tick')} skipped" if lock.skipped_ticks else None,
            first_seen=taken,
            last_seen=self.records.now,
            goes_on=True,
            names=[lock.name],
            evidence=evidence,
            skill=["locks", "show"],
        )

    def _unended_runs(self, explained: Sequence[Period]) -> Iterator[Lead]:
        """In the backend's tables. A thread of the run's name knows better how it ended."""
        held = {lock.name for lock in self.found.locks if lock.is_stuck}
        said = list(explained)
        for job in self.found.jobs:
            unended = [
                tick
                for tick in job.ticks
                if tick.is_unfinished
                and self.window.start <= tick.began.timestamp()
                and tick.last_seen.timestamp() < self.end - _longest_run(job)
                and not (job.name in held and tick is job.ticks[-1])
                and not any(period.start <= tick.began.timestamp() <= period.end for period in said)
                and self._status_of(tick.run) is None
            ]
            said += [Period(tick.began.timestamp() - _MINUTE, tick.began.timestamp() + _MINUTE) for tick in unended]
            if unended:
                yield self._unended_lead(job, unended)

    def _unended_lead(self, job: Job, unended: Sequence[Tick]) -> Lead:
        moments = [tick.began.timestamp() for tick in unended]
        onset = find_onset(moments, [tick.began.timestamp() for tick in job.ticks], self.records.release_times)
        has_begun = onset is not None and not onset.is_loss
        latest = unended[-1]
        of = Text(" of {}", MaskedId(job.name)) if job.name else None
        which = Text(" (run {})", MaskedId(latest.run)) if latest.run else None
        last_sign = latest.last_seen.timestamp()
        return Lead(
            kind="unended run",
            key=f"{job.source} {job.name or ''}",
            weight=Weight.BROKEN if has_begun else Weight.ODD if len(unended) < _FEWEST_STEADY else Weight.STEADY,
            summary=Joined("a run", of, Text(" in {:.80} began and never ended", job.source), which),
            count=len(unended),
            usual=f"{len(unended):,} of {counted(len(job.ticks), 'run')}",
            first_seen=moments[0],
            last_seen=moments[-1],
            change=Period(onset.after, onset.by) if onset and has_begun else None,
            names=[job.name] if job.name else [],
            evidence=list(self._log_at(Period(last_sign, last_sign + 5 * _MINUTE))),
            skill=["locks", "show"],
            subjects=[times.timestamp(tick.began) for tick in unended],
        )

    def _unended_threads(self, explained: set[str | None]) -> Iterator[Lead]:
        """Where users leave in the middle of a run now and then, some threads end so."""
        facts = self.records.facts
        query = """SELECT thread_id, max(turn), last_time FROM outlines JOIN turns USING (thread_id)
            WHERE status = ? AND NOT is_end_lost AND NOT ends_at_result AND last_time < ? GROUP BY 1"""
        unended = itertools.starmap(Sighting, facts.rows(query, Status.NO_OUTCOME, self.end - _MINUTE))
        stopped = {*facts.rows("SELECT thread_id, turn FROM failures WHERE kind = ?", STOPPED)}
        hits = [hit for hit in unended if hit.thread_id not in explained]
        if not hits:
            return
        tally = all_turns(self.records).tally(hits)
        example = tally.hits[0]
        last_sign = example.time or 0
        around = list(self._log_at(Period(last_sign, last_sign + _MINUTE)))
        is_steady = len(stopped | {hit[:2] for hit in hits}) >= _FEWEST_STEADY
        if tally.onset and not tally.onset.is_loss:
            weight = Weight.BROKEN
        elif is_steady and all(hit[:2] in stopped for hit in hits):
            return  # the failures have them
        else:
            weight = Weight.STEADY if is_steady else Weight.ODD
        reason = facts.value("SELECT reason FROM outlines WHERE thread_id = ?", example.thread_id)
        yield tally.lead(
            kind="unended run",
            key="threads",
            weight=weight,
            summary="a thread's last run began and has no recorded outcome",
            names=[],
            evidence=[*filter(None, [reason]), *around],
            skill=self.records.transcript(example.thread_id, example.turn),
        )

    def _status_of(self, thread_id: str | None) -> str | None:
        return self._statuses.get(thread_id or "")

    @functools.cached_property
    def _statuses(self) -> Mapping[str, str]:
        return dict(self.records.facts.rows("SELECT thread_id, status FROM outlines"))

    def _around(self, time: float) -> list[str]:
        since, until = (times.timestamp(_moment(time + step)) for step in (-_HOUR, _MINUTE))
        return self.records.skill("search", f"--since={since}", f"--until={until}")

    def _log_at(self, start: Period) -> Iterator[Line]:
        """Its unusual lines while the silence began, such as a deploy's; else the last one before."""
        counts = {pattern.text: pattern.lines for pattern in self.log.patterns}
        most = max(_FEWEST_TICKS, _RARE_LINES * sum(counts.values()))
        lines = self.log.lines_in(Period(start.start - _MINUTE, start.end - 1), _MOST_LINES)
        rarest = sorted(lines, key=lambda line: (counts[line.pattern], line.time or 0))[:2]
        if unusual := sorted(
            (line for line in rarest if counts[line.pattern] <= most), key=lambda line: line.time or 0
        ):
            yield Text("the log as it began: {}", Listed(map(_timed, unusual), separator="; "))
        elif last := self.log.lines_in(Period(start.start - _HOUR, start.start + _MINUTE), 1):
            yield Text("the log's last line before: {}", _timed(last[0]))

    def _log_within(self, period: Period) -> Iterator[Line]:
        """The pattern that repeats in it, and is rare at other times."""
        counts = self.log.counts_in(period)
        own = [pattern for pattern in self.log.patterns if 2 * counts[pattern.text] > max(pattern.lines, 4)]
        share = (
            (period.end - period.start) / max(1, self.log.period.end - self.log.period.start) if self.log.period else 1
        )
        if share > 1 / 3:  # a long silence holds most of any pattern
            own = [pattern for pattern in own if counts[pattern.text] > 0.9 * pattern.lines]
        if pattern := max(own, key=lambda pattern: counts[pattern.text], default=None):
            (line,) = self.log.lines_of(pattern, period, 1)
            yield Text("the log within it, x{:,}: {}", counts[pattern.text], line.shown)


def _thread_series(records: Records) -> Iterator[_Series]:
    """By how their ids begin; else by their first words, as a scheduler fills in one template."""
    by_id: dict[str, list[tuple[float, str, str]]] = defaultdict(list)
    for row in records.facts.rows("SELECT began, thread_id, opening FROM turn_times ORDER BY began"):
        prefix = _KIND_OF_ID.match(row[1])
        by_id[prefix[0] if prefix else ""].append(row)
    for kind, rows in by_id.items():
        ticks = [(began, thread_id) for began, thread_id, _ in rows]
        if _is_regular(ticks):
            yield _Series(Text("the threads named {:.40}…", kind) if kind else "the threads", kind, ticks)
            continue
        by_opening: dict[str, list[tuple[float, str | None]]] = defaultdict(list)
        for began, thread_id, opening in rows:
            by_opening[" ".join(re.sub(r"\S*\d\S*", "#", opening).split()[:4])].append((began, thread_id))
        for opening, some in by_opening.items():
            yield _Series(Text("the turns that begin {!r:.60}", opening), opening, some)


@functools.lru_cache(maxsize=1)
def traffic_of(records: Records) -> Traffic:
    """The turns that no scheduler began."""
    regular = [series for series in _thread_series(records) if _is_regular(series.ticks)]
    scheduled = {tick for series in regular for tick in series.ticks}
    turns = []
    conversations = []
    latest: dict[str, float] = {}
    for began, thread_id in records.facts.rows("SELECT began, thread_id FROM turn_times ORDER BY began"):
        if (began, thread_id) not in scheduled:
            turns.append(began)
            if began - latest.get(thread_id, -math.inf) > _HOUR:
                conversations.append(began)
            latest[thread_id] = began
    return Traffic(turns, conversations)


def expected_in(period: Period, moments: Sequence[float], known: Period) -> float:
    """How many of them the same hours of other days hold: hour by hour, the median of those days."""

    def count(start: float, end: float) -> int:
        return bisect.bisect_left(moments, end) - bisect.bisect_left(moments, start)

    expected = 0.0
    for hour in range(math.ceil((period.end - period.start) / _HOUR)):
        start = period.start + hour * _HOUR
        length = min(_HOUR, period.end - start)
        days = range(math.ceil((known.start - start) / _DAY), math.floor((known.end - start - length) / _DAY) + 1)
        others = [start + day * _DAY for day in days if abs(day) <= 28]
        others = [other for other in others if not period.meets(Period(other, other + length))]
        alike = [other for other in others if _is_weekend(other) == _is_weekend(start)]
        counts = [count(other, other + length) for other in alike or others]
        usual = statistics.median_low(counts) if counts else 0
        if _is_weekend(start) and not alike:  # a first weekend may be quiet, or closed
            expected += usual / 4 if period.end - period.start < _DAY / 3 else 0
        else:
            expected += usual if len(counts) > 1 else usual / 2
    return expected


def says_idle(pattern: str) -> bool:
    """That work was not done. `# failed` only counts."""
    return _IDLE.search(_COUNTER.sub("", pattern)) is not None


def is_on_a_schedule(moments: Sequence[float]) -> bool:
    return _is_regular([(time, None) for time in moments])


def _is_regular(ticks: Sequence[tuple[float, str | None]]) -> bool:
    apart = _apart(ticks) if len(ticks) >= _FEWEST_TICKS else []
    if len(apart) < _FEWEST_TICKS:
        return False
    intervals = [later - earlier for (earlier, _), (later, _) in itertools.pairwise(apart)]
    usual = statistics.median(intervals)
    is_thinned_traffic = usual < 2 * _TICKS_APART and len(apart) < len(ticks)
    return not is_thinned_traffic and sum(abs(interval - usual) <= usual / 10 for interval in intervals) >= 0.7 * len(
        intervals
    )


def _apart(ticks: Sequence[tuple[float, str | None]]) -> list[tuple[float, str | None]]:
    kept: list[tuple[float, str | None]] = []
    for tick in ticks:
        if not kept or tick[0] - kept[-1][0] >= _TICKS_APART:
            kept.append(tick)
    return kept


def _is_replaced(gap: Gap, firsts: Iterable[tuple[float, int]]) -> bool:
    """Another series began when it stopped, and has about the ticks that it lacks: it was reworded."""
    start = Period(gap.since.timestamp() + 1, gap.first_missing.timestamp() + gap.interval)
    return any(start.start <= first <= start.end and gap.missing <= 2 * ticks for first, ticks in firsts)


def _grouped(found: Iterable[_Silence]) -> list[list[_Silence]]:
    groups: list[list[_Silence]] = []
    for silence in found:
        if group := next((group for group in groups if group[0].is_like(silence)), None):
            group.append(silence)
        else:
            groups.append([silence])
    return groups


def _longest_run(job: Job) -> float:
    return max([_LONGEST_RUN, *((tick.last_seen - tick.began).total_seconds() for tick in job.ticks)])


def _stuck(lock: Lock) -> Line:
    holder = Text(", held by {:.80}", lock.holder) if lock.holder else None
    return Joined(Text("the lock {} in {:.80} is stuck ({})", MaskedId(lock.name), lock.place, str(lock.state)), holder)


def _timed(line: LogLine) -> Line:
    return Text("{} {}", f"{_moment(line.time or 0):%H:%M:%S}", line.shown)


def _is_weekend(time: float) -> bool:
    return _moment(time).weekday() >= 5


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)
