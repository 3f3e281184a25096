"""A lasting shift in a series of durations."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from ..times import from_epoch

_FEWEST = 8  # samples on each side
_FEWEST_THREADS = 5
_SIGMAS = 4.5
_RATIO = 1.5
_SECONDS = 0.02
_SLOW = 3  # times the median
_SLOW_SECONDS = 0.2
RULE = (
    f"at least {_FEWEST} samples on each side, a rank test beyond {_SIGMAS} sigma, medians {_RATIO}x and "
    f"{_SECONDS * 1000:.0f}ms apart, and the latest samples still on the new side"
)


class Sample(NamedTuple):
    time: float
    seconds: float
    thread_id: str


@dataclass(frozen=True)
class Shift:
    at: datetime | None  # the first sample after it
    before: float  # the medians
    after: float
    of_after: int  # samples

    @property
    def size(self) -> float:
        """The seconds that a call has gained or lost."""
        return abs(self.after - self.before)


@dataclass(frozen=True)
class TailShift:
    """More calls are slow than before, though most are as quick as ever."""

    at: datetime | None  # the first slow one
    over: float  # the seconds from which one is slow
    slow_before: int
    of_before: int
    slow_after: int
    of_after: int
    slow_median: float

    @property
    def size(self) -> float:
        return self.slow_median * (self.slow_after / self.of_after - self.slow_before / self.of_before)


def find_tail_shift(samples: Sequence[Sample]) -> TailShift | None:
    """By the likelihood ratio of two rates of slow samples against one."""
    if len(samples) < 2 * _FEWEST:
        return None
    usual = statistics.median(sample.seconds for sample in samples)
    over = max(_SLOW * usual, usual + _SLOW_SECONDS)
    places = [place for place, sample in enumerate(samples) if sample.seconds > over]
    slow = len(places)
    count = len(samples)
    candidates = [
        (_likelihood(before, place) + _likelihood(slow - before, count - place), before, place)
        for before, place in enumerate(places[: max(0, slow - _FEWEST + 1)])
        if place >= _FEWEST and (slow - before) / (count - place) > _SLOW * before / place
    ]
    if not candidates:
        return None
    likelihood, before, place = max(candidates)
    later = [samples[index] for index in places[before:]]
    is_chance = 2 * (likelihood - _likelihood(slow, count)) < _SIGMAS**2
    is_over = places[-1] < count - (count - place) // 3
    if is_chance or is_over or _threads_in(later) < _FEWEST_THREADS:
        return None
    median = round(statistics.median(sample.seconds for sample in later), 6)
    return TailShift(from_epoch(later[0].time), round(over, 6), before, place, len(later), count - place, median)


def _likelihood(hits: int, tries: int) -> float:
    return sum(part * math.log(part / tries) for part in (hits, tries - hits) if part)


def find_shift(samples: Sequence[Sample]) -> Shift | None:
    """`samples` are in order of time."""
    values = [sample.seconds for sample in samples]
    if len(values) < 2 * _FEWEST or max(values) - min(values) < _SECONDS:
        return None
    split = _likeliest_split(values)
    if split is None:
        return None
    split = _sharpened(values, split)
    before = statistics.median(values[:split])
    after = statistics.median(values[split:])
    low, high = sorted((before, after))
    if high < _RATIO * low or high - low < _SECONDS:
        return None
    latest = statistics.median(values[-max(_FEWEST, (len(values) - split) // 5) :])
    if (latest > _between(before, after)) != (after > before):
        return None
    # One slow conversation at the end is no change in the system.
    sides = [_threads_in(samples[:split]), _threads_in(samples[split:])]
    if min(sides) < min(_FEWEST_THREADS, sum(sides) // 4):
        return None
    return Shift(from_epoch(samples[split].time), round(before, 6), round(after, 6), len(samples) - split)


def _threads_in(samples: Sequence[Sample]) -> int:
    return len({sample.thread_id for sample in samples})


def _likeliest_split(values: Sequence[float]) -> int | None:
    """By Mann and Whitney's rank sum at each possible place, which outliers do not sway."""
    count = len(values)
    ranks = {}  # counted from the middle
    below = 0
    for value, ties in itertools.groupby(sorted(values)):
        number = len(list(ties))
        ranks[value] = below + (number - count) / 2
        below += number
    best = None
    best_sigmas = _SIGMAS
    for split, total in enumerate(itertools.accumulate(ranks[value] for value in values[:-_FEWEST]), 1):
        sigmas = abs(total) / math.sqrt(split * (count - split) * (count + 1) / 12)
        if split >= _FEWEST and sigmas > best_sigmas:
            best = split
            best_sigmas = sigmas
    return best


def _sharpened(values: Sequence[float], split: int) -> int:
    """The place that leaves the fewest samples on the wrong side of the level between the two medians."""
    before = statistics.median(values[:split])
    after = statistics.median(values[split:])
    level = _between(before, after)
    votes = list(itertools.accumulate(1 if (value > level) == (before > level) else -1 for value in values))
    return max(range(_FEWEST, len(values) - _FEWEST + 1), key=lambda place: votes[place - 1])


def _between(one: float, other: float) -> float:
    return math.sqrt(max(one, 0.001) * max(other, 0.001))
