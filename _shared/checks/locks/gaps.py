"""Ticks that start at regular times, and the gaps in which they did not."""

import bisect
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from ... import times
from ...display.text import counted
from ...display.wording import Id, Joined, Text
from ..progress import Note, ProgressLog
from .in_tables import LockAction, LockEvent

SHOWN = timedelta(days=8)
READ = timedelta(days=29)  # the weeks before show which pauses are planned
MOST_ENTRIES = 30_000
_FEWEST_TICKS = 8
_SHORTEST_INTERVAL = timedelta(seconds=20)
_REGULAR_SHARE = 0.6  # of intervals that are like the one before; at random times it is about 0.1
_NEIGHBOURS = 5
_MOST_MISSING = 50_000
_MOST_KINDS = 5
_DAY = timedelta(days=1)
_STARTS = re.compile(r"(?i)((tick|run|round|cycle)\W?_?)?(start|begin|began)(ed|ing)?")


@dataclass(frozen=True)
class Tick:
    began: datetime
    last_seen: datetime
    run: str | None = None
    is_unfinished: bool = False


@dataclass(frozen=True)
class Job:
    """The runs that a table has of one agent or lock, whether or not they are regular."""

    name: str | None
    source: str
    ticks: Sequence[Tick]  # the oldest first
    skips: Sequence[datetime] = ()


@dataclass(frozen=True)
class Gap:
    since: datetime  # when the last tick before it began
    until: datetime | None  # when the next one began; None: it goes on
    missing: int  # not counting those of a planned pause
    interval: float  # seconds, around that time
    run_before: str | None
    run_never_ended: bool
    skipped: int | None  # the ticks that found the lock held, if a log has them
    first_missing: datetime  # when that tick was due


@dataclass(frozen=True)
class Schedule:
    name: str | None  # of the agent or the lock
    source: str
    interval: float  # seconds, of late
    ticks: int
    since: datetime
    last_tick: datetime
    is_due: bool  # a tick should have begun since the last sign of life
    gaps: Sequence[Gap]  # the one that goes on first, then the largest

    @property
    def has_stopped(self) -> bool:
        return any(gap.until is None for gap in self.gaps)


def in_words(gap: Gap) -> Joined:
    missing = f"{counted(gap.missing, 'tick')} missing"
    if gap.until is None:
        period = Text("no tick logged since {} ({}): {}", gap.since, times.age(gap.since), missing)
    else:
        length = times.span((gap.until - gap.since).total_seconds())
        period = Text("no tick logged between {} and {} ({}): {}", gap.since, gap.until, length, missing)
    run = Text("run {}", Id(gap.run_before)) if gap.run_before else "a run"
    return Joined(
        period,
        f"{gap.skipped:,} found the lock held" if gap.skipped else None,
        Text("{} began at its start and {}", run, "never ended" if gap.until else "has not ended")
        if gap.run_never_ended
        else None,
        separator="; ",
    )


def progress_jobs(log: ProgressLog, now: datetime) -> list[Job]:
    by_agent: dict[str | None, list[Note]] = defaultdict(list)
    for note in log.notes(now - READ, MOST_ENTRIES, longest=100):
        by_agent[note.agent].append(note)
    has_ends = "ended" in log.columns
    return [
        Job(agent, log.name, _ticks_of(_runs(notes, has_ends=has_ends), has_ends=has_ends))
        for agent, notes in by_agent.items()
    ]


def progress_schedules(jobs: Sequence[Job], now: datetime) -> list[Schedule]:
    schedules: list[Schedule] = []
    for job in jobs:
        whole = schedule_of(job.name, job.source, job.ticks, now)
        of_kinds = (schedule_of(job.name or kind, job.source, some, now) for kind, some in _by_kind(job.ticks).items())
        schedules += [whole] if whole else filter(None, of_kinds)
    return schedules


def lock_schedules(jobs: Sequence[Job], now: datetime) -> list[Schedule]:
    return [found for job in jobs if (found := schedule_of(job.name, job.source, job.ticks, now, job.skips))]


def lock_jobs(source: str, events: Sequence[LockEvent]) -> list[Job]:
    """From a log of locks, the oldest event first."""
    ticks: dict[str, list[Tick]] = defaultdict(list)
    skips: dict[str, list[datetime]] = defaultdict(list)
    logs_releases = any(event.kind is LockAction.RELEASE for event in events)
    for event in events:
        of_lock = ticks[event.name]
        if event.kind is LockAction.ACQUIRE:
            of_lock.append(Tick(event.time, event.time, event.holder, is_unfinished=logs_releases))
        elif event.kind is LockAction.SKIP:
            skips[event.name].append(event.time)
        elif event.kind is LockAction.RELEASE and of_lock:
            of_lock[-1] = replace(of_lock[-1], is_unfinished=False)
    return [Job(name, source, of_lock, skips[name]) for name, of_lock in ticks.items()]


def schedule_of(
    name: str | None, source: str, ticks: Sequence[Tick], now: datetime, skips: Sequence[datetime] = ()
) -> Schedule | None:
    """None unless the ticks, the oldest first, are regular."""
    starts = [tick.began for tick in ticks]
    intervals = [later - earlier for earlier, later in itertools.pairwise(starts)]
    if len(ticks) < _FEWEST_TICKS or not _is_regular(intervals):
        return None

    def gap_after(tick: Tick, until: datetime | None, missing: Sequence[datetime], usual: timedelta) -> Gap:
        skipped = sum(tick.began < skip < (until or now) for skip in skips) if skips else None
        return Gap(
            tick.began, until, len(missing), usual.total_seconds(), tick.run, tick.is_unfinished, skipped, missing[0]
        )

    gaps = []
    for place, (tick, following) in enumerate(itertools.pairwise(ticks)):
        if following.began >= now - SHOWN:
            usual = _usual_around(intervals, place)
            due = _due(tick.began, following.began - usual * 0.75, usual)
            if missing := _unplanned(due, starts, usual, now):
                gaps.append(gap_after(tick, following.began, missing, usual))
    gaps.sort(key=lambda gap: (gap.missing, gap.since), reverse=True)

    last = ticks[-1]
    usual = _usual_around(intervals, len(intervals))
    grace = min(max(usual / 10, timedelta(seconds=30)), timedelta(minutes=30))
    overdue = [
        time for time in _unplanned(_due(last.began, now - grace, usual), starts, usual, now) if time > last.last_seen
    ]
    if len(overdue) >= (1 if usual >= _DAY / 4 else 2):  # one slow run makes the next tick skip
        gaps.insert(0, gap_after(last, None, overdue, usual))
    return Schedule(name, source, usual.total_seconds(), len(ticks), starts[0], last.began, bool(overdue), gaps)


def _is_regular(intervals: Sequence[timedelta]) -> bool:
    alike = [
        earlier >= _SHORTEST_INTERVAL and abs(later - earlier) <= earlier / 5
        for earlier, later in itertools.pairwise(intervals)
    ]
    return sum(alike) >= _REGULAR_SHARE * len(alike)


def _usual_around(intervals: Sequence[timedelta], place: int) -> timedelta:
    """The slower of the pace before and the pace after, so that a change of schedule is no gap."""
    sides = intervals[max(0, place - _NEIGHBOURS) : place], intervals[place + 1 : place + 1 + _NEIGHBOURS]
    enough = [side for side in sides if len(side) >= 3]
    seconds = max(statistics.median_low(interval.total_seconds() for interval in side) for side in enough)
    whole_minutes = 60 * round(seconds / 60)
    is_of_cron = abs(seconds - whole_minutes) <= seconds / 30  # or its jitter would add up over a long gap
    return max(_SHORTEST_INTERVAL, timedelta(seconds=whole_minutes if is_of_cron else seconds))


def _due(after: datetime, until: datetime, usual: timedelta) -> list[datetime]:
    count = min((until - after) // usual, _MOST_MISSING)
    return [after + usual * number for number in range(1, count + 1)]


def _unplanned(due: Sequence[datetime], starts: Sequence[datetime], usual: timedelta, now: datetime) -> list[datetime]:
    """Without the times at which other days, or other weeks, have no tick either."""

    def is_usually_idle(time: datetime, period: timedelta, share: float) -> bool:
        first = -((time - starts[0] + usual / 2) // period)
        others = (time + period * number for number in range(first, (now - time) // period + 1))
        ticked = [_has_tick(starts, other, usual) for other in others if not due[0] <= other <= due[-1] + usual / 2]
        return sum(ticked) < share * len(ticked)

    left = [time for time in due if not (is_usually_idle(time, _DAY, 1 / 3) or is_usually_idle(time, 7 * _DAY, 1 / 2))]
    days = {time.astimezone(UTC).weekday() for time in left}
    # A first weekend has no other to be compared with.
    if days and days <= {5, 6} and not any(start.astimezone(UTC).weekday() in days for start in starts):
        return []
    return left


def _has_tick(starts: Sequence[datetime], time: datetime, usual: timedelta) -> bool:
    place = bisect.bisect_left(starts, time - usual / 2)
    return place < len(starts) and starts[place] <= time + usual / 2


def _runs(notes: Sequence[Note], *, has_ends: bool) -> list[list[Note]]:
    """By their id; or else from each note that says that one starts; or else those that come in a burst."""
    runs: dict[object, list[Note]] = defaultdict(list)
    if sum(note.run is not None for note in notes) * 2 > len(notes):
        for note in notes:
            runs[note.run].append(note)
        return [run for name, run in runs.items() if name is not None]
    is_start = [has_ends or bool(_STARTS.fullmatch(note.step or note.message or "")) for note in notes]
    if sum(is_start) < _FEWEST_TICKS:
        pauses = [later.time - earlier.time for earlier, later in itertools.pairwise(notes)]
        long_pause = sorted(pauses)[len(pauses) * 9 // 10] if pauses else _DAY
        is_start = [True, *(pause > long_pause / 4 for pause in pauses)]
    for number, note in zip(itertools.accumulate(is_start), notes, strict=True):
        runs[number].append(note)
    return list(runs.values())


def _ticks_of(runs: Sequence[Sequence[Note]], *, has_ends: bool) -> list[Tick]:
    """A run is unfinished if its last step is one after which the other runs go on."""
    steps_of_runs = [_steps(run) for run in runs]
    last_steps = Counter(steps[-1] for steps in steps_of_runs)
    all_steps = Counter(step for steps in steps_of_runs for step in steps)
    ticks = []
    for run, steps in zip(runs, steps_of_runs, strict=True):
        last = steps[-1]
        is_unfinished = run[-1].ended is None if has_ends else last_steps[last] * 5 <= all_steps[last]
        ticks.append(Tick(run[0].time, run[-1].ended or run[-1].time, run[0].run, is_unfinished))
    return ticks


def _steps(run: Sequence[Note]) -> list[str]:
    return ["", *(re.sub(r"\d+", "", note.step or note.message or " ") for note in run[1:])]


def _by_kind(ticks: Sequence[Tick]) -> dict[str, list[Tick]]:
    """Jobs that share a log often differ in how their runs' ids begin."""
    kinds: dict[str, list[Tick]] = defaultdict(list)
    for tick in ticks:
        kinds[re.split(r"[-_:\d]", tick.run or "")[0]].append(tick)
    return kinds if len(kinds) <= _MOST_KINDS else {}


def without_repeats(of_locks: Sequence[Schedule], of_progress: Sequence[Schedule]) -> Iterator[Schedule]:
    """A lock's log knows better when a tick began: one with nothing to do may log no progress."""
    yield from of_locks
    for schedule in of_progress:
        is_known = any(
            schedule.name == other.name or (schedule.name is None and schedule.interval == other.interval)
            for other in of_locks
        )
        if not is_known:
            yield schedule
