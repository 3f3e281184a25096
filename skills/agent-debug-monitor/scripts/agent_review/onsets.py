"""When something that happens on some occasions begins, rises or stops. The data is its own baseline."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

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
    # The change came between these times: at the period's start, or for what stops or falls, at its end.
    after: float
    by: float
    ending: Period | None  # within which that period ended, if it has

    @property
    def change(self) -> Period:
        return Period(self.after, self.by)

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
    return _onset(places, tries, start, end) if sureness >= sure else None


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


def _dense_periods(places: Sequence[int], count: int) -> Iterator[tuple[int, int]]:
    """For each of several shares, the period in which the hits exceed that share by most."""
    lowest_share = len(places) / count / 10
    for step in range(_SHARES):
        share = lowest_share ** (1 - (step + 0.5) / _SHARES)
        best = (0.0, 0, 1)
        lowest = (math.inf, 0)
        for number, place in enumerate(places):
            excess_before = number - share * place
            lowest = min(lowest, (excess_before, place))
            best = max(best, (excess_before + 1 - share - lowest[0], lowest[1], place + 1))
        yield best[1:]


def _sureness(places: Sequence[int], count: int, start: int, end: int) -> float:
    """How much likelier two rates are than one."""
    hits = bisect.bisect_left(places, end) - bisect.bisect_left(places, start)
    tries = end - start
    other_hits = len(places) - hits
    other_tries = count - tries
    if hits < _FEWEST or not other_tries or hits / tries < _RATIO * other_hits / other_tries:
        return 0.0
    return _likelihood(hits, tries) + _likelihood(other_hits, other_tries) - _likelihood(len(places), count)


def _likelihood(hits: int, tries: int) -> float:
    return sum(part * math.log(part / tries) for part in (hits, tries - hits) if part)


def _longest_wait(hits: int, tries: int, chance: float = _RARE_WAIT) -> int:
    """The tries without a hit that chance explains, at that rate."""
    rate = min(max(hits - 1, 1) / max(tries, hits, 2), 0.9)
    return math.ceil(math.log(chance) / math.log(1 - rate))


def _onset(places: Sequence[int], tries: Sequence[float], start: int, end: int) -> Onset:
    count = len(tries)
    inside = places[bisect.bisect_left(places, start) : bisect.bisect_left(places, end)]
    first, last = inside[0], inside[-1]
    wait = _longest_wait(len(inside), last - first + 1)
    if all(later - earlier <= wait for earlier, later in itertools.pairwise(places)) and len(places) - len(inside) < 3:
        first, last = places[0], places[-1]  # the one or two just outside are of it too
    is_from_the_start = first <= wait
    is_to_the_end = count - 1 - last <= wait
    if is_from_the_start and is_to_the_end:  # the longer of the two rests is the one that differs
        is_to_the_end = count - 1 - last < first
    if is_to_the_end:
        start, end = first, count
    elif is_from_the_start:
        start, end = 0, last + 1
    else:
        start, end = first, last + 1
    hits = bisect.bisect_left(places, end) - bisect.bisect_left(places, start)
    others = len(places) - hits
    ending = Period(tries[last], tries[min(last + wait, count - 1)])
    if end < count and start == 0:
        course = Course.FALLS if others else Course.STOPS
        between = ending
    else:
        course = Course.BURST if end < count else Course.RISES if others else Course.BEGINS
        between = Period(tries[max(0, first - wait)], tries[first])
    counts = hits, end - start, others, count - end + start
    return Onset(course, tries[first], tries[last], *counts, *between, ending if end < count else None)
