"""Failed and stalled threads, failures and durations: the window against the hours before it.

Every agent fails now and then, so only a rise is an alert. Where too little came before to show one, it is unknown.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from _shared import times
from _shared.analysis.facts import Facts
from _shared.analysis.failures import RAISED, STOPPED, find_failures
from _shared.analysis.latency import percentile, timed_series
from _shared.analysis.measures import DOUBLED, LATENCY, find_shifts
from _shared.analysis.samples import in_order
from _shared.analysis.spending import tokens_by_period
from _shared.display.text import counted
from _shared.display.wording import Joined, Line, Listed, MaskedId, Text
from _shared.events.coverage import Ability
from _shared.events.records import Status
from _shared.times import from_epoch

from .agents import ALERT, OK, UNKNOWN, Check
from .window import Window

_FEWEST = 3  # threads
_FACTOR = 2
_CHANCE_OF_NEW = 0.01
_CHANCE_OF_RISE = 0.0001  # lower, as a steady background is tested again on every run
_ANY = "TRUE"
_FAILED = "has_failed"
_OPEN = f"status IN ('{Status.NO_OUTCOME}', '{Status.RUNNING}')"  # the user's `max_silence` decides between them
_MIDWAY = f"{_OPEN} AND NOT ends_at_result"
_AT_A_RESULT = f"{_OPEN} AND ends_at_result"
_WAITING = f"status = '{Status.INTERRUPTED}'"
_NO_BASELINE = "; too little came before to tell whether that is usual"
_THREADS_BEFORE = "SELECT count(DISTINCT thread_id) FROM failures WHERE time < ? AND kind = ?"
_HOUR = 3600
_MOST_HOURS = 24 * 31
_HOURS_BACK = f"CAST(max(0, ?1 - time) / {_HOUR} AS INTEGER)"


def failed_threads(window: Window) -> Check:
    if Ability.RAISED_ERRORS not in window.coverage.can_tell:
        return Check(UNKNOWN, "the source records no raised errors")
    active = _count_ended(window, _ANY, window.start, math.inf)
    failed = _ended(window, _FAILED, window.start, math.inf)
    # An older thread may have been tried again since, so its errors count rather than how it ended.
    earlier = window.facts.value(f"{_THREADS_BEFORE} AND is_fatal", window.start, RAISED)
    is_half = _is_half(len(failed), active)
    status = ALERT if is_half else _status_of_threads(len(failed), active, earlier, _share(window))
    how_many = f"{len(failed) or 'none'} of {counted(active, 'thread')} in {window.span}{_before(window, earlier)}"
    return Check(
        status,
        Joined(how_many, _NO_BASELINE if status == UNKNOWN else None, _the_last(failed)),
        window.skill("failures"),
        values={"failed_threads": len(failed)},
        has_findings=bool(failed),
    )


def stalled_threads(window: Window) -> Check:
    """A thread counts from when it has been silent for too long, so the window lies that much earlier."""
    if Ability.DUE_STEPS not in window.coverage.can_tell:
        return Check(UNKNOWN, "the source does not record which step is due")
    silence = window.agent.max_silence
    start = window.start - silence
    end = window.now - silence
    stalled = _ended(window, _MIDWAY, start, end)
    unsure = _count_ended(window, _AT_A_RESULT, start, end)
    earlier = _count_ended(window, _MIDWAY, 0, start)
    active = _count_ended(window, _ANY, start, end)
    status = _status_of_threads(len(stalled), active, earlier, active / max(1, _count_ended(window, _ANY, 0, end)))
    waiting = _count_ended(window, _WAITING, 0, math.inf)
    detail = Joined(
        f"{len(stalled) or 'none'} in {window.span} stopped midway for over {times.span(silence)}",
        _before(window, earlier),
        _NO_BASELINE if status == UNKNOWN else None,
        _the_last(stalled),
        f"; ending at a tool's result, perhaps by design: {unsure:,}" if unsure else None,
        f"; waiting for an answer: {waiting:,}" if waiting else None,
    )
    return Check(
        status,
        detail,
        [*window.skill("transcript"), f"--thread-id={stalled[0][0]}"] if stalled else [],
        values={"stalled_threads": len(stalled)},
        has_findings=bool(stalled),
    )


def new_failures(window: Window) -> Check:
    """A run that stopped may still be running, and is left to `stalled_threads`."""
    found = find_failures(window.facts, window.start)
    recent = [finding for finding in found if finding.evidence[0].kind != STOPPED]
    risen: dict[str, Line] = {}
    undecided: list[Line] = []
    for finding in recent:
        (group,) = finding.evidence
        earlier = window.facts.value(f"{_THREADS_BEFORE} AND message = ?", window.start, group.kind, group.message)
        threads = counted(len(finding.threads), "thread") + _before(window, earlier)
        line = Text("{:.140} in {}", finding.summary, threads)
        if has_risen(len(finding.threads), earlier, _share(window)):
            risen[f"{group.kind}: {group.message}"] = line
        elif _lacks_baseline(len(finding.threads), earlier, _share(window)):
            undecided.append(line)
    groups = counted(len(recent), "group") + (", stopped runs aside," if len(recent) < len(found) else "")
    if not recent:
        quiet = "no failure but stopped runs" if found else "no failure"
    elif _has_baseline(window):
        quiet = f"none has risen among {groups}"
    else:
        quiet = f"no baseline yet for {groups}"
    if undecided and not risen:
        detail = Joined(Listed(undecided, 300, "; "), _NO_BASELINE)
        return Check(UNKNOWN, detail, window.skill("failures"), has_findings=True)
    return Check(
        ALERT if risen else OK,
        Listed(risen.values(), 300, "; ") if risen else f"{quiet} in {window.span}",
        window.skill("failures"),
        subjects=list(risen),
        values={"risen_failure_groups": len(risen)},
        has_findings=bool(recent),
    )


def latency_shift(window: Window) -> Check:
    if not timed_series(window.facts):
        return Check(UNKNOWN, "the source records no durations")
    slower: dict[str, Line] = {}
    shifts = [series for series in find_shifts(window.facts, [LATENCY], window.start).series if series.is_lasting]
    for series in shifts:
        shift = series.figures
        if series.is_worse and not shift.only_some and series.passes(DOUBLED):
            name = f"{series.kind} {series.name}"
            medians = times.elapsed(shift.before), times.elapsed(shift.after)
            slower[name] = Text("{}: median {}, and {} since {}", name, *medians, shift.at)
    quiet = f"{counted(len(shifts), 'shift')} but no alert" if shifts else "none"
    among = f"{len(timed_series(window.facts, window.start)):,} nodes, tools and models"
    detail = Listed(slower.values(), 300, "; ") if slower else f"{quiet} among {among}"
    return Check(ALERT if slower else OK, detail, window.skill("latency"), list(slower), has_findings=bool(shifts))


def _ended(window: Window, condition: str, start: float, end: float) -> list[tuple[str, str | None]]:
    """The threads whose last event lies between two times, the latest first, with the reasons for their status."""
    query = f"""SELECT thread_id, reason FROM outlines WHERE {condition}
        AND last_time >= ? AND last_time < ? ORDER BY last_time DESC, thread_id DESC"""
    return list(window.facts.rows(query, start, end))


def _count_ended(window: Window, condition: str, start: float, end: float) -> int:
    query = f"SELECT count(*) FROM outlines WHERE {condition} AND last_time >= ? AND last_time < ?"
    return int(window.facts.value(query, start, end))


def _the_last(threads: Sequence[tuple[str, str | None]]) -> Line | None:
    if not threads:
        return None
    thread_id, reason = threads[0]
    return Text("; the last, {}: {:.120}", MaskedId(thread_id), reason or "")


def _has_baseline(window: Window) -> bool:
    return window.work.recent_events < window.work.timed_events


def _before(window: Window, earlier: int) -> str:
    return f", {earlier or 'none'} before" if _has_baseline(window) else ""


def _share(window: Window) -> float:
    return window.work.recent_events / window.work.timed_events


def _status_of_threads(recent: int, active: int, earlier: int, share: float) -> str:
    """`recent` of the window's `active` threads went wrong."""
    if has_risen(recent, earlier, share):
        return ALERT
    if _lacks_baseline(recent, earlier, share):
        return ALERT if _is_half(recent, active) else UNKNOWN
    has_never_worked = share == 1 and recent == active > 0
    return UNKNOWN if has_never_worked else OK


def _is_half(recent: int, active: int) -> bool:
    return recent >= max(_FEWEST, active / 2)


def _lacks_baseline(recent: int, earlier: int, share: float) -> bool:
    """The hours before neither show it to be usual, nor hold enough work that even a new failure would stand out."""
    return recent >= _FEWEST > earlier and not has_risen(recent, 0, share)


def has_risen(recent: int, earlier: int, share: float) -> bool:
    """`share` is the window's part of all the work. At a steady rate, each failure has that chance to lie in it."""
    if recent < _FEWEST or not 0 < share < 1 or recent / share < _FACTOR * earlier / (1 - share):
        return False
    total = recent + earlier
    chance = sum(math.exp(_log_chance(inside, total, share)) for inside in range(recent, total + 1))
    return chance < (_CHANCE_OF_RISE if earlier else _CHANCE_OF_NEW)


def _log_chance(inside: int, total: int, share: float) -> float:
    ways = math.lgamma(total + 1) - math.lgamma(inside + 1) - math.lgamma(total - inside + 1)
    return ways + inside * math.log(share) + (total - inside) * math.log(1 - share)


@dataclass(frozen=True)
class Hour:
    start: datetime | None
    failures: int
    tokens: int
    p50: float | None  # seconds, of tool and model calls
    p95: float | None


def hours_of(facts: Facts, since: float, now: float) -> list[Hour]:
    """They are counted back from now, and the oldest comes first."""
    failures = dict(facts.rows(f"SELECT {_HOURS_BACK}, count(*) FROM failures GROUP BY 1", now))
    tokens = tokens_by_period(facts, now, _HOUR)
    durations: dict[int, array[float]] = defaultdict(lambda: array("d"))
    query = "SELECT samples FROM durations WHERE kind != 'node' AND time NOT NULL"
    for ((moments, _turns, _abouts, seconds),) in facts.rows(query):
        for moment, taken in zip(moments, seconds, strict=True):
            durations[int(max(0, now - moment) / _HOUR)].append(taken)
    hours = []
    for back in reversed(range(min(_MOST_HOURS, max(1, round((now - since) / _HOUR))))):
        ordered = in_order(durations[back])
        p50, p95 = (round(percentile(ordered, share), 3) if ordered else None for share in (0.5, 0.95))
        hours.append(Hour(from_epoch(now - (back + 1) * _HOUR), failures.get(back, 0), tokens.get(back, 0), p50, p95))
    return hours
