"""How a pattern of the log goes over time: whether it begins, rises or stops."""

import math
import statistics
from collections.abc import Sequence

from _shared.app_log.belonging import LONGEST_STEP
from _shared.times import DAY, Period

from .leads import Chart
from .log_forms import Pattern
from .occasions import in_bars
from .onsets import SURE, Course, Onset, find_onset, goes_on
from .records import Records
from .series import apart, expected_in, is_regular, within

_LINES_APART = 30  # seconds; nearer lines are one case, as the attempts of a call are
_FEWEST_LINES = 20  # before one can be missed
_FEWEST_TURNS = 20  # to measure by
_SURE = SURE + 2  # lines come in clusters
_RATIO = 3


class PatternCourse:
    """A line may come with the traffic or with the clock, so a change must be one by both measures."""

    def __init__(self, records: Records, pattern: Pattern) -> None:
        log = records.log
        self._records = records
        self.moments = log.times_of(pattern)
        self.cases = apart(self.moments, _LINES_APART)
        self.known = Period(log.start_for(pattern), log.period.end if log.period else -math.inf)

    def rise(self) -> Onset | None:
        """Unless other days have it at the same hours, as with a nightly job."""
        onset = self._onset()
        if onset is None or onset.is_loss:
            return None
        hours = Period(onset.first - LONGEST_STEP, onset.last + LONGEST_STEP)
        others = [Period(hours.start + days * DAY, hours.end + days * DAY) for days in (-7, -2, -1, 1, 2, 7)]
        comparable = [other for other in others if other.meets(self.known) and not other.meets(hours)]
        counts = [len(within(self.cases, other)) for other in comparable]
        return None if counts and onset.hits < _RATIO * statistics.median_high(counts) else onset

    def period_of(self, rise: Onset) -> Period:
        return Period(rise.first, rise.last + _LINES_APART if rise.course is Course.BURST else self.known.end)

    def stop(self) -> Onset | None:
        """Of lines that came with the traffic for half a day. Those that come on a schedule are the silences'."""
        moments = self.moments
        if len(moments) < _FEWEST_LINES or moments[-1] - moments[0] < DAY / 2 or is_regular(moments):
            return None
        if expected_in(self.since_the_last, self.cases, self.known) < _FEWEST_LINES / 2:
            return None
        onset = self._onset()
        return onset if onset and onset.course is Course.STOPS else None

    @property
    def since_the_last(self) -> Period:
        return Period(self.moments[-1] + 1, self.known.end)

    def lines_due(self) -> float:
        """Since the last, by the turns that began before it and after."""
        turns = self._records.traffic.turns
        before = within(turns, Period(self.known.start, self.since_the_last.start))
        return len(self.moments) * len(within(turns, self.since_the_last)) / max(1, len(before))

    def goes_on(self, moments: Sequence[float]) -> bool | None:
        """Of some of its lines."""
        cases = apart(moments, _LINES_APART)
        return goes_on(cases, self._by_turns(cases)) if len(cases) > 2 else None

    def chart(self) -> Chart | None:
        if self.known.start >= self.known.end:
            return None
        return Chart("lines", *self.known, in_bars(self.moments, self.known))

    def _onset(self) -> Onset | None:
        """As the turns tell it, if the clock agrees."""
        cases = self.cases
        releases = self._records.release_times
        onset = find_onset(cases, self._by_turns(cases), releases, _SURE) if len(cases) > 1 else None
        by_clock = find_onset(cases, self._by_clock(cases), releases) if onset else None
        if onset is None or by_clock is None:
            return None
        shared = within(cases, Period(max(onset.first, by_clock.first), min(onset.last, by_clock.last)))
        return onset if 2 * len(shared) > onset.hits else None

    def _by_turns(self, cases: Sequence[float]) -> list[float]:
        turns = within(self._records.traffic.turns, self.known)
        return sorted([*turns, *cases]) if len(turns) >= _FEWEST_TURNS else self._by_clock(cases)

    def _by_clock(self, cases: Sequence[float]) -> list[float]:
        """Evenly spread occasions, and the cases among them."""
        start, end = self.known
        count = max(1000, 3 * len(cases))
        evenly = [start + (end - start) * place / count for place in range(count)]
        return sorted([*cases, *evenly])
