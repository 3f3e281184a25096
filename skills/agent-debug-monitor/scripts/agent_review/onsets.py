"""When something that happens on some occasions begins, rises or stops. The data is its own baseline."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from _shared.analysis.shifts import densest_period, sureness_of
from _shared.times import Period

# The natural logarithm of a likelihood ratio. Chance passes it in about one steady series of 1,500.
SURE = 13.0
_SPARED_AT_A_RELEASE = 6.7  # less the logarithm of the periods that the releases make: there are few to choose from
_RATIO = 3
_FEWEST = 4  # times that it happened
_RARE_WAIT = 0.01  # the chance of a wait so long that it is taken to have stopped
_USUAL_WAIT = 0.2
_SHARES = 16  # that are tried


class Course(StrEnum):
    BEGINS = "begins"  # it never happened before, and goes on
    RISES = "rises"
    BURST = "came and went"  # it began or rose, and is over
    STOPS = "stops"  # it happened from the start, and no longer does
    FALLS = "falls"


@dataclass(frozen=True)
class Onset:
    """A period in which it happens far more often than in the rest."""

    course: Course
    first: float  # the first and the last time that it happened in that period
    last: float
    hits: int
    tries: int
    other_hits: int
    other_tries: int
    change: Period  # within which it came: at the period's start, or for what stops or falls, at its end
    ending: Period | None  # within which that period ended, if it has

    @property
    def is_loss(self) -> bool:
        return self.course in (Course.STOPS, Course.FALLS)


def find_onset(
    hits: Sequence[float], tries: Sequence[float], releases: Sequence[float] = (), sure: float = SURE
) -> Onset | None:
    """All are times, in order. `tries` are the occasions, the hits among them. Each must be a draw of its own.

    `releases` are the times at which those began.
    """
    if len(hits) < _FEWEST or len(hits) >= len(tries):
        return None
    places = _places(hits, tries)
    count = len(tries)
    cuts = {0, count, *(bisect.bisect_left(tries, release) for release in releases)}
    periods = [(start, end, 0.0) for start, end in _dense_periods(places, count)]
    spared = _SPARED_AT_A_RELEASE - math.log(max(2, math.comb(len(cuts), 2) - 1))
    periods += [(start, end, spared) for start in cuts for end in cuts if start < end]
    sureness, start, end = max(
        (_sureness(places, count, start, end) + spared, start, end) for start, end, spared in periods
    )
    if sureness < sure:
        return None
    return _onset(places, tries, places[bisect.bisect_left(places, start) : bisect.bisect_left(places, end)])


def goes_on(hits: Sequence[float], tries: Sequence[float]) -> bool | None:
    """By the occasions since it last happened, against its usual wait. None: it may be over, or is too rare to tell."""
    if len(hits) < 3:
        return None
    end = bisect.bisect_right(tries, hits[-1])
    during = end - bisect.bisect_left(tries, hits[0])
    since = len(tries) - end
    if since > _longest_wait(len(hits), during):
        return False
    return since <= _longest_wait(len(hits), during, _USUAL_WAIT) or None


def _places(hits: Sequence[float], tries: Sequence[float]) -> list[int]:
    """Of the hits among the tries. No two have the same."""
    places: list[int] = []
    for number, time in enumerate(hits):
        place = max(bisect.bisect_left(tries, time), places[-1] + 1 if places else 0)
        places.append(min(place, len(tries) - len(hits) + number))
    return places


def _dense_periods(places: Sequence[int], count: int) -> list[tuple[int, int]]:
    lowest_share = len(places) / count / 10
    return [densest_period(places, lowest_share ** (1 - (step + 0.5) / _SHARES)) for step in range(_SHARES)]


def _sureness(places: Sequence[int], count: int, start: int, end: int) -> float:
    """Zero unless the period has far more than the rest."""
    hits = bisect.bisect_left(places, end) - bisect.bisect_left(places, start)
    tries = end - start
    other_hits = len(places) - hits
    other_tries = count - tries
    if hits < _FEWEST or not other_tries or hits / tries < _RATIO * other_hits / other_tries:
        return 0.0
    return sureness_of(hits, tries, other_hits, other_tries)


def _longest_wait(hits: int, tries: int, chance: float = _RARE_WAIT) -> int:
    """The tries without a hit that chance explains, at that rate."""
    rate = min(max(hits - 1, 1) / max(tries, hits, 2), 0.9)
    return math.ceil(math.log(chance) / math.log(1 - rate))


def _onset(places: Sequence[int], tries: Sequence[float], inside: Sequence[int]) -> Onset:
    count = len(tries)
    wait = _longest_wait(len(inside), inside[-1] - inside[0] + 1)
    is_unbroken = all(later - earlier <= wait for earlier, later in itertools.pairwise(places))
    if is_unbroken and len(places) - len(inside) < 3:
        inside = places  # the one or two just outside are of it too
    first, last = inside[0], inside[-1]
    start, end = _reach(first, last, count, wait)
    hits = bisect.bisect_left(places, end) - bisect.bisect_left(places, start)
    has_others = hits < len(places)
    beginning = Period(tries[max(0, first - wait)], tries[first])
    ending = Period(tries[last], tries[min(last + wait, count - 1)])
    if end == count:
        course, change = Course.RISES if has_others else Course.BEGINS, beginning
    elif start == 0:
        course, change = Course.FALLS if has_others else Course.STOPS, ending
    else:
        course, change = Course.BURST, beginning
    return Onset(
        course=course,
        first=tries[first],
        last=tries[last],
        hits=hits,
        tries=end - start,
        other_hits=len(places) - hits,
        other_tries=count - (end - start),
        change=change,
        ending=ending if end < count else None,
    )


def _reach(first: int, last: int, count: int, wait: int) -> tuple[int, int]:
    """A period takes in the nearer end of the data, if only a usual wait lies between."""
    before, after = first, count - 1 - last
    if after <= wait and (before > wait or after < before):
        return first, count
    return (0 if before <= wait else first), last + 1
