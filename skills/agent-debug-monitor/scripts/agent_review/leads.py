"""What a detector of the review gives."""

import itertools
import math
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, overload

from _shared.databases.batches import pages_of
from _shared.display.wording import Line
from _shared.times import Period

FEWEST_STEADY = 5  # cases of trouble that did not begin or rise, for it to be background
NAMED = 3  # threads; the report names no more than these by itself
_BATCH = 1000  # sightings


class Weight(IntEnum):
    """It sets the order. The first two make no item: each has one line at the end."""

    STEADY = 0  # trouble that this backend always has
    RARE = 1  # seldom seen or new, with nothing else against it
    ODD = 2  # unusual, and may be harmless
    WORSE = 3  # slower, dearer, or failing more often, than at other times
    BROKEN = 4  # it crashes, is stuck or has stopped
    UNTRUE = 5  # what was said or recorded is not what happened, or it reached the wrong person


class Sighting(NamedTuple):
    """One place where it was seen."""

    thread_id: str
    turn: int | None = None
    time: float | None = None


class Sightings(Sequence[Sighting]):
    """Many, in an eighth of the memory that a list of them takes."""

    def __init__(self, sightings: Iterable[tuple[str, int | None, float | None]] = ()) -> None:
        self.thread_ids: list[str] = []
        self._turns: list[int | None] = []
        self._times = array("d")  # NaN for None
        for batch in pages_of(sightings, _BATCH):
            thread_ids, turns, times = zip(*batch, strict=True)
            self.thread_ids += map(sys.intern, map(str, thread_ids))
            self._turns += turns
            self._times.extend([math.nan if time is None else time for time in times])

    def __len__(self) -> int:
        return len(self.thread_ids)

    @overload
    def __getitem__(self, index: int) -> Sighting: ...
    @overload
    def __getitem__(self, index: slice) -> "Sightings": ...
    def __getitem__(self, index: int | slice) -> "Sighting | Sightings":
        if isinstance(index, slice):
            return self.at(range(len(self))[index])
        time = self._times[index]
        return Sighting(self.thread_ids[index], self._turns[index], None if math.isnan(time) else time)

    def __iter__(self) -> Iterator[Sighting]:
        return map(Sighting, self.thread_ids, self._turns, self.times())

    def times(self) -> Iterator[float | None]:
        return (None if math.isnan(time) else time for time in self._times)

    def known_times(self) -> Iterator[float]:
        return itertools.filterfalse(math.isnan, self._times)

    def at(self, places: Sequence[int]) -> "Sightings":
        chosen = Sightings()
        chosen.thread_ids += map(self.thread_ids.__getitem__, places)
        chosen._turns += map(self._turns.__getitem__, places)
        chosen._times.extend(map(self._times.__getitem__, places))
        return chosen

    def latest_first(self) -> "Sightings":
        times = [time or 0 for time in self.times()]
        return self.at(sorted(range(len(times)), key=times.__getitem__, reverse=True))

    @classmethod
    def of(cls, sightings: Iterable[tuple[str, int | None, float | None]]) -> "Sightings":
        return sightings if isinstance(sightings, cls) else cls(sightings)


@dataclass(frozen=True)
class Chart:
    """Field names are the JSON names. The values are those of equal periods from `start` to `end`."""

    measure: str  # as a caption: share of the calls, median seconds
    start: float  # epoch seconds
    end: float
    values: Sequence[float | None]  # None: nothing happened then
    unit: str = ""  # share (0 to 1), seconds or dollars; else a count


@dataclass(frozen=True, kw_only=True)
class Lead:
    """One thing that one detector saw. Those of one incident become one finding."""

    kind: str
    key: str  # what it is about. With `kind`, it is the same from one review to the next, however the incident grows
    weight: Weight
    summary: Line  # what was seen, in a line that makes sense alone
    count: int
    usual: Line | None = None  # how often, against the usual figure: 19 of 60 calls, against 0 of 200 before
    sightings: Sequence[Sighting] = ()  # the example first. Leads that share most of theirs are one incident
    first_seen: float | None = None  # epoch seconds
    last_seen: float | None = None
    goes_on: bool | None = None  # at the end of what was read. None: that cannot be told
    change: Period | None = None  # of an onset or a shift: the time within which it came. A release in it is named
    ending: Period | None = None  # likewise, of one that is over
    is_broad: bool = False  # its sightings are all the traffic of a time, so to share some means little
    is_a_cause: bool = False  # no other trouble in the same turns would explain it, as none makes a tool slow
    stands_alone: bool = False  # it is never merged
    names: Sequence[str] = ()  # its tools, nodes or models, as the code has them, the most telling first
    evidence: Sequence[Line] = ()  # one example, the most telling line first. The text has room for about two
    skill: Sequence[str] = ()  # that digs in: its topic and its arguments
    chart: Chart | None = None
    subjects: Sequence[str] = ()  # if each is news of its own for --on-alert, as the rows of a user's check are

    @cached_property
    def threads(self) -> list[str]:
        return list(dict.fromkeys(Sightings.of(self.sightings).thread_ids))


class NotChecked(NamedTuple):
    """Why a detector's silence proves nothing."""

    reason: Line
