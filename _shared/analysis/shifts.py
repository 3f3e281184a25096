"""Shifts in a series of any measure: up or down, in most samples or only in some, lasting or over.

The series is cut where the share of samples beyond some level changes, and each part is set against the one before.
"""

import bisect
import functools
import itertools
import math
import operator
import statistics
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from ..times import DAY, HOUR, Period
from .samples import Sample, Samples, Series

_FEWEST = 8  # samples on each side
_FEWEST_THREADS = 5
_RATIO = 1.5  # of two medians
_RATIO_OF_MEANS = 1.35
_FAR = 3  # times the median, for a shift that only some have; and times the share of those
_LEVELS = (1, 1.4, _FAR)  # times the median, that are tried
_SHARES = (0.95, 0.75, 0.4)  # powers of the share beyond a level, that a period is tried against
# Natural logarithms of a likelihood ratio.
_SURE = 14.0  # for the best of all periods
_LIKELY = 7.0  # for one that is given
_PLAUSIBLE = 4.0  # by which another start may be worse than the best
_MOST_DRAWS = 2000  # that are searched
_LATEST = 300  # draws, which are never thinned out
_NEAR = 40  # draws, within which a clear cut is placed more exactly
_LEANING = 2  # draws
_MOST_CUTS = 12
_AT_ONCE = 2000  # samples, that are in memory as objects
_COMPARABLE = 0.3  # the part of a comparison that must be left within groups
_VALUE = operator.attrgetter("value")
RULE = (
    f"medians {_RATIO}x apart, or {_FAR}x the share of far values; beyond chance, in {_FEWEST_THREADS} threads or "
    "more, and also against the same hours and like turns"
)

_Kind: TypeAlias = tuple[str | None, float]  # of a sample: what it is about, and which four hours of the day


@dataclass(frozen=True)
class Scale:
    """What the search must know of a measure."""

    least: float  # between two medians
    far: float  # between the median and a far value
    is_more_worse: bool = True
    grows_for: float = 1  # turns of a thread
    is_seen_in_one_thread: bool = False


class Level(NamedTuple):
    value: float
    is_above: bool  # the side that is counted

    def passed_by(self, samples: Sequence[Sample]) -> list[bool]:
        limit = self.value
        values = samples.values() if isinstance(samples, Samples) else map(_VALUE, samples)
        if self.is_above:
            return [value > limit for value in values]
        return [value < limit for value in values]

    def beyond(self, draws: Sequence[Sample]) -> list[Sample]:
        return list(itertools.compress(draws, self.passed_by(draws)))

    def share_in(self, samples: Sequence[Sample]) -> float:
        return self.passed_by(samples).count(True) / len(samples)


class Difference(NamedTuple):
    level: Level
    is_up: bool
    is_partial: bool  # the median held, and the share beyond the level changed


@dataclass(frozen=True)
class Shift:
    difference: Difference
    before: Samples
    after: Samples  # up to the next shift
    began: Period  # the time within which it came
    medians: tuple[float, float]
    until: float | None = None  # the first sample after it, if it is over


class _Part(NamedTuple):
    samples: Samples
    draws: Sequence[Sample]

    def joined(self, later: "_Part") -> "_Part":
        return _Part(self.samples + later.samples, [*self.draws, *later.draws])


class _Cut(NamedTuple):
    time: float  # of the first sample after it
    within: Period


def shifts_in(series: Series, scale: Scale) -> list[Shift]:
    """In order of time."""
    if not can_tell(series, scale):
        return []
    search = _Search(series, scale)
    cuts = sorted(itertools.islice(search.cuts_in(search.draws), _MOST_CUTS))
    if not cuts:
        return []
    edges = [-math.inf, *(cut.time for cut in cuts), math.inf]
    usual, *later = (
        _Part(series.samples[_during(series.samples, start, end)], search.draws[_during(search.draws, start, end)])
        for start, end in itertools.pairwise(edges)
    )
    course = _Course(search, usual)
    for cut, part in zip(cuts, later, strict=True):
        course.add(cut, part)
    return course.shifts


def can_tell(series: Series, scale: Scale) -> bool:
    """Whether its samples are enough for a shift to show."""
    if not (scale.is_seen_in_one_thread or _has_many_threads(series)):
        return False
    return len(series) >= 2 * _FEWEST or len(series.samples) >= 2 * _FEWEST


class _Search:
    """Among the draws; or, where there are few threads, among all samples."""

    def __init__(self, series: Series, scale: Scale) -> None:
        self.series = series
        self.scale = scale
        self.has_many_threads = _has_many_threads(series)
        draws = self.all_draws = series if self.has_many_threads else series.samples
        self.draws = [*draws[: -_LATEST : len(draws) // _MOST_DRAWS + 1], *draws[-_LATEST:]]

    def cuts_in(self, draws: Sequence[Sample]) -> Iterator[_Cut]:
        for start, end in _likely_periods(draws, self.scale):
            inside = draws[start:end]
            rest = [*draws[:start], *draws[end:]]
            if difference := self.difference(rest, inside, _sure_among(len(draws))):
                parts = [part for part in (draws[:start], inside, draws[end:]) if part]
                cuts = [self._cut_between(*pair, difference.level) for pair in itertools.pairwise(parts)]
                yield from cuts
                for first, last in itertools.pairwise([-math.inf, *(cut.time for cut in cuts), math.inf]):
                    if len(part := draws[_during(draws, first, last)]) < len(draws):
                        yield from self.cuts_in(part)
                return

    def difference(self, usual: Sequence[Sample], other: Sequence[Sample], sure: float) -> Difference | None:
        """If there is one that is large, and that neither chance nor the mix of the traffic explains."""
        if self.has_many_threads:
            usual, other = _one_of_each_thread(usual), _one_of_each_thread(other)
            if min(len(usual), len(other)) < _FEWEST_THREADS:
                return None
        elif not _has_a_thread_on_both_sides(usual, other):
            return None
        for difference in _large_differences(usual, other, self.scale):
            level = difference.level
            hits = sum(level.passed_by(other))
            is_sure = sureness_of(hits, len(other), sum(level.passed_by(usual)), len(usual)) >= sure
            if is_sure and self._holds_among_alike(usual, other, level, sure):
                return difference
        return None

    def _holds_among_alike(self, usual: Sequence[Sample], other: Sequence[Sample], level: Level, sure: float) -> bool:
        """Nights differ from days, one request from another, and a thread's late turns from its first."""
        beyond = level.beyond(usual), level.beyond(other)
        for groups_of in (_two_hours, _half_hours, _abouts):
            sureness = _sureness_within(*(Counter(groups_of(draws)) for draws in (usual, other, *beyond)))
            if sureness is not None and sureness < sure:
                return False
        by_turn = _sureness_within(*(Counter(self._turns(draws)) for draws in (usual, other, *beyond)))
        return by_turn is not None and by_turn >= _LIKELY

    def _turns(self, draws: Sequence[Sample]) -> list[float]:
        last = self.scale.grows_for
        return [draw.turn if draw.turn < last else last for draw in draws]

    def _cut_between(self, earlier: Sequence[Sample], later: Sequence[Sample], level: Level) -> _Cut:
        """The draws near it say within what time it came, and all samples of that time say when."""
        old = _chances(earlier, level)
        new = _chances(later, level)

        @functools.cache
        def weight(kind: _Kind, is_beyond: bool) -> float:
            return math.log(old(kind) / new(kind) if is_beyond else (1 - old(kind)) / (1 - new(kind)))

        def scored(samples: Sequence[Sample], period: Period) -> tuple[Sequence[float], Sequence[float]]:
            """How likely it is to lie between each two, and their times."""
            weights, times = array("d"), array("d")
            during = _during(samples, period.start, math.nextafter(period.end, math.inf))
            for start in range(during.start, during.stop, _AT_ONCE):
                near = list(samples[start : min(start + _AT_ONCE, during.stop)])
                weights.extend(map(weight, _kinds_of(near), level.passed_by(near)))
                times.extend([sample.time for sample in near])
            return array("d", itertools.accumulate(weights[:-1])), times

        reach = math.ceil(_NEAR / max(abs(level.share_in(earlier) - level.share_in(later)), 0.05))
        scores, times = scored(self.all_draws, Period(earlier[-reach:][0].time, later[:reach][-1].time))
        lowest = max(scores) - _PLAUSIBLE
        plausible = [place for place, score in enumerate(scores) if score > lowest]
        within = Period(times[plausible[0]], times[plausible[-1] + 1])
        scores, times = scored(self.series.samples, within)
        _score, first_after = max(zip(scores, times[1:], strict=True))
        return _Cut(first_after, within)


class _Course:
    """Makes shifts of the parts of a series, which are added in order of time."""

    def __init__(self, search: _Search, first: _Part) -> None:
        self.shifts: list[Shift] = []
        self._search = search
        self._latest = first  # what the next part is set against
        self._lasting: list[tuple[int, _Part]] = []  # the place of each shift that is not over, and what it followed

    def add(self, cut: _Cut, part: _Part) -> None:
        if not (part.draws and self._latest.draws) or self._lasts_at_other_hours(part):
            self._extend(part)
            return
        self._end_shifts(cut, part)
        latest = self._latest
        if difference := self._search.difference(latest.draws, part.draws, _LIKELY):
            self._lasting.append((len(self.shifts), latest))
            self.shifts.append(Shift(difference, latest.samples, part.samples, cut.within, _medians(latest, part)))
            self._latest = part
        else:
            self._extend(part)

    def _extend(self, part: _Part) -> None:
        if self._lasting and (shift := self.shifts[self._lasting[-1][0]]).after is self._latest.samples:
            place, earlier = self._lasting[-1]
            self._latest = self._latest.joined(part)
            self.shifts[place] = replace(shift, after=self._latest.samples, medians=_medians(earlier, self._latest))
        else:
            self._latest = self._latest.joined(part)

    def _lasts_at_other_hours(self, part: _Part) -> bool:
        """A slow night may look like a usual day."""
        if not self._lasting:
            return False
        place, earlier = self._lasting[-1]
        hours = set(_half_hours(part.draws))
        then = list(itertools.compress(earlier.draws, map(hours.__contains__, _half_hours(earlier.draws))))
        if len(then) < _FEWEST_THREADS or self._search.difference(earlier.draws, part.draws, _LIKELY):
            return False
        shift = self.shifts[place]
        before, after = shift.medians
        usual_then, now = _median(then), _median(part.draws)
        expected = usual_then + (after - before) * (usual_then / before if before else 1)
        return abs(now - expected) < abs(now - usual_then) and not shift.difference.is_partial

    def _end_shifts(self, cut: _Cut, part: _Part) -> None:
        while self._lasting and self._ends(self.shifts[self._lasting[-1][0]], part):
            place, earlier = self._lasting.pop()
            self.shifts[place] = replace(self.shifts[place], until=cut.time)
            is_better = self.shifts[place].difference.is_up != self._search.scale.is_more_worse
            if is_better and len(self._latest.draws) > len(earlier.draws):
                return  # it had become the usual, so its end is a shift too
            self._latest = earlier

    def _ends(self, shift: Shift, part: _Part) -> bool:
        """The part is nearer to what came before the shift, or has at least gone some of the way back."""
        before, after, now = map(shift.difference.level.share_in, (shift.before, shift.after, part.draws))
        change = self._search.difference(self._latest.draws, part.draws, _LIKELY)
        if change and change.is_up == shift.difference.is_up:
            return False
        is_taken_back = change is not None and change.is_partial == shift.difference.is_partial
        return is_taken_back or abs(now - before) < abs(now - after)


def _likely_periods(draws: Sequence[Sample], scale: Scale) -> list[tuple[int, int]]:
    """Those in which far more draws pass a level than in the rest, the surest first."""
    count = len(draws)
    if count < 2 * _FEWEST_THREADS:
        return []
    median = _median(draws)
    found: dict[tuple[int, int], float] = {}
    for level in {level for times in _LEVELS for level in _levels_around(median, times, scale.least / 2)}:
        places = list(itertools.compress(range(count), level.passed_by(draws)))
        for start, end in _dense_periods(places, count):
            for period in itertools.product({0, start}, {end, count}):
                hits = bisect.bisect_left(places, period[1]) - bisect.bisect_left(places, period[0])
                inside = period[1] - period[0]
                sureness = sureness_of(hits, inside, len(places) - hits, count - inside)
                sides = [side for side in (period[0], count - period[1]) if side]
                if sureness >= _sure_among(count) and min(inside, *sides) >= _FEWEST_THREADS:
                    found[period] = max(found.get(period, 0), sureness - _LIKELY * len(sides))
    return sorted(found, key=lambda period: (-found[period], period))


def _sure_among(draws: int) -> float:
    """Few draws have few periods to choose from."""
    return min(_SURE, _LIKELY + 2 * math.log(max(2, draws - 2 * _FEWEST + 2)))


def _dense_periods(places: Sequence[int], count: int) -> list[tuple[int, int]]:
    powers = _SHARES if len(places) >= _FEWEST_THREADS else ()
    return [densest_period(places, (len(places) / count) ** power) for power in powers]


def densest_period(places: Sequence[int], share: float) -> tuple[int, int]:
    """The start and the end of that in which the places exceed this share by most."""
    excess = [number - share * place for number, place in enumerate(places)]
    gains = list(map(operator.sub, excess, itertools.accumulate(excess, min)))
    last = gains.index(max(gains))
    first = excess.index(min(excess[: last + 1]))
    return places[first], places[last] + 1


def _large_differences(usual: Sequence[Sample], other: Sequence[Sample], scale: Scale) -> Iterator[Difference]:
    """A median may leap between two kinds of sample when their shares barely change, so the mean must move too."""
    before = _median(usual)
    after = _median(other)
    low, high = sorted((before, after))
    means = _inner_mean(usual), _inner_mean(other)
    if _are_apart(before, after) and high - low >= scale.least and _are_apart(*means, _RATIO_OF_MEANS):
        between = math.sqrt(low * high) if low else high / _FAR
        yield Difference(Level(between, after > before), after > before, is_partial=False)
    for level in _levels_around(before, _FAR, scale.far):
        old = level.share_in(usual)
        new = level.share_in(other)
        # Samples that are nearly equal may all creep over a level together.
        nearer = level._replace(value=level.value + (before - level.value) / _FAR)
        is_clear = 2 * nearer.share_in(usual if old < new else other) <= max(old, new)
        if is_clear and _are_apart(old, new, _FAR) and max(old * len(usual), new * len(other)) >= _FEWEST_THREADS:
            yield Difference(level, level.is_above == (new > old), is_partial=True)


def _sureness_within(
    sizes: Counter[Any], other_sizes: Counter[Any], hits: Counter[Any], other_hits: Counter[Any]
) -> float | None:
    """Weighted as by Mantel and Haenszel. 0: the groups explain most of the difference. None: too few share one."""
    usual, other = sizes.total(), other_sizes.total()
    weights = {group: _weight(size, sizes[group]) for group, size in other_sizes.items() if group in sizes}
    total = sum(weights.values())
    if total < _FEWEST_THREADS / 2:
        return None
    old = sum(weight * hits[group] / sizes[group] for group, weight in weights.items()) / total
    new = sum(weight * other_hits[group] / other_sizes[group] for group, weight in weights.items()) / total
    if (new - old) / (other_hits.total() / other - hits.total() / usual) < 0.5:
        return 0
    if total < _COMPARABLE * _weight(usual, other):
        return None
    return sureness_of(new * other, other, old * usual, usual)


def _chances(draws: Sequence[Sample], level: Level) -> Callable[[_Kind], float]:
    """That a sample is beyond the level, by the draws that are like it. Some kinds are beyond it at all times."""
    sizes: Counter[Hashable] = Counter()
    hits: Counter[Hashable] = Counter()
    for (kind, is_beyond), count in Counter(zip(_kinds_of(draws), level.passed_by(draws), strict=True)).items():
        for wider in (), kind[:1], kind:
            sizes[wider] += count
            hits[wider] += count * is_beyond

    def chance_of(kind: _Kind) -> float:
        """A narrow kind with few draws leans on the wider one."""
        chance = 0.5
        for wider in (), kind[:1], kind:
            chance = (hits[wider] + _LEANING * chance) / (sizes[wider] + _LEANING)
        return min(max(chance, 0.001), 0.999)

    return chance_of


def _kinds_of(samples: Sequence[Sample]) -> list[_Kind]:
    return [(sample.about, sample.time % DAY // (4 * HOUR)) for sample in samples]


def _weight(one: int, other: int) -> float:
    """Of a comparison of so many draws."""
    return one * other / (one + other)


def sureness_of(hits: float, tries: int, other_hits: float, other_tries: int) -> float:
    """How much likelier two rates are than one."""
    apart = _likelihood(hits, tries) + _likelihood(other_hits, other_tries)
    return apart - _likelihood(hits + other_hits, tries + other_tries)


def _likelihood(hits: float, tries: int) -> float:
    return sum(part * math.log(part / tries) for part in (hits, tries - hits) if part > 0)


def _half_hours(draws: Sequence[Sample]) -> list[float]:
    """Of the day."""
    return [draw.time % DAY // (HOUR / 2) for draw in draws]


def _two_hours(draws: Sequence[Sample]) -> list[float]:
    return [draw.time % DAY // (2 * HOUR) for draw in draws]


def _abouts(draws: Sequence[Sample]) -> list[str | None]:
    return [draw.about for draw in draws]


def _levels_around(median: float, times: float, least: float) -> tuple[Level, Level]:
    return Level(max(median * times, median + least), True), Level(min(median / times, median - least), False)


def _medians(before: _Part, after: _Part) -> tuple[float, float]:
    """Of all samples, unless a few long threads hide in those what the draws show."""
    of_all = before.samples.median, after.samples.median
    of_draws = _median(before.draws), _median(after.draws)
    agree = _are_apart(*of_all) == _are_apart(*of_draws) and operator.lt(*of_all) == operator.lt(*of_draws)
    return of_all if agree else of_draws


def _one_of_each_thread(draws: Sequence[Sample]) -> list[Sample]:
    """The middle one, in order of time."""
    if len({draw.thread_id for draw in draws}) == len(draws):
        return list(draws)
    places: dict[str, list[int]] = {}
    for place, draw in enumerate(draws):
        places.setdefault(draw.thread_id, []).append(place)
    return [draws[place] for place in sorted([same[len(same) // 2] for same in places.values()])]


def _has_many_threads(series: Series) -> bool:
    return series.has_threads(2 * _FEWEST_THREADS)


def _has_a_thread_on_both_sides(one: Sequence[Sample], other: Sequence[Sample]) -> bool:
    """One slow conversation among a few is no change in the system."""
    in_both = Counter(sample.thread_id for sample in one) & Counter(sample.thread_id for sample in other)
    return max(in_both.values(), default=0) >= _FEWEST


def _during(samples: Sequence[Sample], start: float, end: float) -> slice:
    return slice(bisect.bisect_left(samples, (start,)), bisect.bisect_left(samples, (end,)))


def _are_apart(one: float, other: float, ratio: float = _RATIO) -> bool:
    return one != other and max(one, other) >= ratio * min(one, other)


def _median(samples: Sequence[Sample]) -> float:
    return statistics.median([sample.value for sample in samples])


def _inner_mean(samples: Sequence[Sample]) -> float:
    """Without the lowest and the highest tenth."""
    values = sorted(sample.value for sample in samples)
    tenth = len(values) // 10
    return statistics.fmean(values[tenth : len(values) - tenth])
