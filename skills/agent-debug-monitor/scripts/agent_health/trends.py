"""Failed and stalled threads, failures and durations: the window against the hours before it.

Every agent fails now and then, so only a rise is an alert.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from _shared import times
from _shared.analysis.endings import Ending
from _shared.analysis.failures import RAISED, STOPPED, Failure, Failures, title_of
from _shared.analysis.latency import Latency
from _shared.analysis.old_splits import Splits
from _shared.analysis.shifts import find_shift
from _shared.display.text import counted, cut, listed
from _shared.events.coverage import Ability
from _shared.events.records import Status
from _shared.events.threads import Thread

from .agents import ALERT, OK, UNKNOWN, Check

_FEWEST = 3  # threads
_FACTOR = 2
_CHANCE_OF_NEW = 0.01
_CHANCE_OF_RISE = 0.0001  # lower, as a steady background is tested again on every run
_SLOWER_BY = 0.1  # seconds


class Trends:
    def __init__(self, now: float, window: float, max_silence: float, source: Sequence[str]) -> None:
        self.now = now
        self.start = now - window
        self.window = times.span(window)
        self.max_silence = max_silence
        self.source = source
        self.failures = Failures(Splits(None))
        self.latency = Latency(Splits(None))
        self.endings: dict[str, Ending] = defaultdict(Ending)
        self.recent_events = 0
        self.timed_events = 0

    def read(self, thread: Thread) -> None:
        batch = thread.events
        self.failures.read(batch)
        self.latency.read(batch)
        for event in batch:
            self.endings[event.thread_id].add(event)
        moments = [event.time for event in batch if event.time is not None]
        self.timed_events += len(moments)
        self.recent_events += sum(moment >= self.start for moment in moments)

    def checks(self, can_tell: Collection[Ability], doubts: Sequence[str]) -> list[Check]:
        checks = [self._failed(can_tell), self._stalled(can_tell), self._new_failures(), self._shifts()]
        return [Check(check.name, UNKNOWN, doubts[0]) if doubts and check.status == OK else check for check in checks]

    def _failed(self, can_tell: Collection[Ability]) -> Check:
        if Ability.RAISED_ERRORS not in can_tell:
            return Check("failed threads", UNKNOWN, "the source records no raised errors")
        active = self._ended(None, self.start, math.inf)
        failed = self._ended(Status.FAILED, self.start, math.inf)
        # An older thread may have been tried again since, so its errors count rather than how it ended.
        groups = [group for key, group in self.failures.groups().items() if key[0] == RAISED]
        earlier = self._split([error for group in groups for error in group if not error.is_recovered])[1]
        is_alert = self._has_risen(len(failed), earlier) or len(failed) >= max(_FEWEST, len(active) // 2 + 1)
        detail = f"{len(failed) or 'none'} of {counted(len(active), 'thread')} in {self.window}{self._before(earlier)}"
        detail += "".join(f"; the last, {name!r}: {cut(self.endings[name].detail or '', 120)}" for name in failed[:1])
        values = {"failed_threads": len(failed)}
        dig = ["failures", *self.source]
        return Check("failed threads", ALERT if is_alert else OK, detail, dig, values=values, has_findings=bool(failed))

    def _stalled(self, can_tell: Collection[Ability]) -> Check:
        """A thread counts from when it has been silent for too long, so the window lies that much earlier."""
        if Ability.DUE_STEPS not in can_tell:
            return Check("stalled threads", UNKNOWN, "the source does not record which step is due")
        start, end = self.start - self.max_silence, self.now - self.max_silence
        stalled = self._ended(Status.NO_OUTCOME, start, end)
        earlier = len(self._ended(Status.NO_OUTCOME, 0, start))
        share = len(self._ended(None, start, end)) / max(1, len(self._ended(None, 0, end)))
        detail = f"{len(stalled) or 'none'} in {self.window} stopped midway for over {times.span(self.max_silence)}"
        detail += self._before(earlier)
        detail += "".join(f"; the last, {name!r}: {cut(self.endings[name].detail or '', 120)}" for name in stalled[:1])
        if waiting := self._ended(Status.INTERRUPTED, 0, math.inf):
            detail += f"; waiting for an answer: {len(waiting):,}"
        return Check(
            "stalled threads",
            ALERT if has_risen(len(stalled), earlier, share) else OK,
            detail,
            dig=["transcript", *self.source, *(f"--thread-id={name}" for name in stalled[:1])] if stalled else [],
            values={"stalled_threads": len(stalled)},
            has_findings=bool(stalled),
        )

    def _new_failures(self) -> Check:
        """A run that stopped may still be running, and is left to the check above."""
        counts = {key: self._split(group) for key, group in self.failures.groups().items() if key[0] != STOPPED}
        recent = {key: pair for key, pair in counts.items() if pair[0]}
        risen = {key: pair for key, pair in recent.items() if self._has_risen(*pair)}
        found = [
            f"{cut(title_of(key), 140)} in {counted(now, 'thread')}{self._before(earlier)}"
            for key, (now, earlier) in risen.items()
        ]
        quiet = f"none has risen among {counted(len(recent), 'group')}" if recent else "no failure"
        if recent and self.recent_events == self.timed_events:
            quiet = f"no baseline yet for {counted(len(recent), 'group')}"
        return Check(
            "new failures",
            ALERT if risen else OK,
            listed(found, 300, "; ") if found else f"{quiet} in {self.window}",
            dig=["failures", *self.source],
            subjects=[*map(title_of, risen)],
            values={"risen_failure_groups": len(risen)},
            has_findings=bool(recent),
        )

    def _shifts(self) -> Check:
        timed = {key: series for key, series in self.latency.series.items() if series.seconds}
        if not timed:
            return Check("latency shift", UNKNOWN, "the source records no durations")
        shifts = {
            f"{kind} {name}": find_shift(series.samples())
            for (kind, name), series in timed.items()
            if max(series.times) >= self.start
        }
        slower = {
            name: shift
            for name, shift in shifts.items()
            if shift and shift.after >= max(_FACTOR * shift.before, shift.before + _SLOWER_BY)
        }
        found = [
            f"{name}: median {times.elapsed(shift.before)}, "
            f"and {times.elapsed(shift.after)} since {times.timestamp(shift.at)}"
            for name, shift in slower.items()
        ]
        detail = listed(found, 300, "; ") if found else f"none among {len(shifts):,} nodes, tools and models"
        return Check("latency shift", ALERT if slower else OK, detail, ["latency", *self.source], list(slower))

    def _ended(self, status: str | None, start: float, end: float) -> list[str]:
        """The threads whose last event lies between two times, the latest first."""
        found = [
            (ending.last_time, name)
            for name, ending in self.endings.items()
            if ending.last_time and start <= ending.last_time < end and status in (None, ending.status)
        ]
        return [name for _, name in sorted(found, reverse=True)]

    def _split(self, failures: Sequence[Failure]) -> tuple[int, int]:
        """How many threads had one of them within the window, and how many before it."""
        sides = {(failure.thread_id, failure.time >= self.start) for failure in failures if failure.time is not None}
        recent = sum(is_recent for _, is_recent in sides)
        return recent, len(sides) - recent

    def _has_risen(self, recent: int, earlier: int) -> bool:
        return has_risen(recent, earlier, self.recent_events / self.timed_events)

    def _before(self, earlier: int) -> str:
        has_baseline = self.recent_events < self.timed_events
        return f", {earlier or 'none'} before" if has_baseline else ""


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
