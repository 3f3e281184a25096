"""How often something happens among the turns or calls on which it could, and how that changed."""

import bisect
import dataclasses
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from _shared import times
from _shared.analysis.samples import in_order
from _shared.display.text import counted
from _shared.display.wording import Id, Line, Text
from _shared.times import HOUR, Period

from .leads import Chart, Lead, Sighting, Sightings, Weight
from .onsets import SURE, Course, Onset, find_onset, goes_on
from .records import Records

SURE_IF_HARMLESS = SURE + 1  # of forms and routes: there are many, and they drift with the users' wishes
_SURE_OF_A_START = SURE - 3
LARGE_SHARE = 0.25  # what is new and has less may be a new feature
_BARS = 36
_FEWEST_TO_TELL = 3


class Occasions:
    def __init__(self, records: Records, noun: str, sightings: Iterable[Sighting]) -> None:
        self.records = records
        self.noun = noun
        self.sightings = Sightings.of(sightings)

    @cached_property
    def times(self) -> Sequence[float]:
        return in_order(self.sightings.known_times())

    @cached_property
    def _draws(self) -> dict[float, tuple[Sequence[str], Sequence[float]]]:
        """By the hour, the threads and their times."""
        return {hour: (tuple(draws), array("d", draws.values())) for hour, draws in _draws(self.sightings).items()}

    def _tries(self, hits: Mapping[float, Mapping[str, float]]) -> Sequence[float]:
        """The time of each draw, in order. A hit stands for its thread and hour."""
        tries = array("d")
        for hour in sorted(self._draws.keys() | hits.keys()):
            thread_ids, moments = self._draws.get(hour, ((), ()))
            if hour in hits:
                moments = list({**dict(zip(thread_ids, moments, strict=True)), **hits[hour]}.values())
            tries.extend(sorted(moments))
        return tries

    def tally(self, hits: Iterable[Sighting], sure: float = SURE) -> "Tally":
        latest_first = Sightings.of(hits).latest_first()
        draws = _draws(latest_first)
        hit_times = sorted(time for of_hour in draws.values() for time in of_hour.values())
        if len(hit_times) < _FEWEST_TO_TELL:
            return Tally(self, latest_first, None, None)
        tries = self._tries(draws)
        onset = find_onset(hit_times, tries, self.records.release_times, sure)
        if onset:
            hit_times = [time for time in hit_times if onset.first <= time <= onset.last]
        is_going_on = goes_on(hit_times, tries)
        if is_going_on and goes_on(hit_times, self.records.turn_times) is False:
            is_going_on = None  # the backend has long gone on with no such occasion
        return Tally(self, latest_first, onset, is_going_on)


@dataclass(frozen=True)
class Tally:
    occasions: Occasions
    all_hits: Sightings  # the latest first
    onset: Onset | None
    goes_on: bool | None

    @cached_property
    def hits(self) -> Sightings:
        """Those of the onset's period, if there is one."""
        if self.onset is None:
            return self.all_hits
        start, end = self._period
        moments = enumerate(self.all_hits.times())
        return self.all_hits.at([place for place, time in moments if time is not None and start <= time <= end])

    @property
    def share(self) -> float:
        """Of the onset's period, if there is one."""
        return len(self.hits) / self._tries

    @cached_property
    def thread_count(self) -> int:
        return len(set(self.hits.thread_ids))

    @property
    def usual(self) -> str:
        often = f"{len(self.hits):,} of {counted(self._tries, self.occasions.noun)}"
        if 1 < len(self.hits) != self.thread_count:
            often += f" ({counted(self.thread_count, 'thread')})"
        if self.onset is None:
            return often
        when = "since" if self.onset.is_loss else "at other times" if self.onset.course is Course.BURST else "before"
        return f"{often}, against {self._otherwise} {when}"

    @property
    def since_and_before(self) -> str:
        """As `usual`, but of what has stopped it tells the present first."""
        if self.onset and self.onset.is_loss:
            return f"{self._otherwise} {self.occasions.noun}s, against {len(self.hits):,} of {self._tries:,} before"
        return self.usual

    def as_absence(self, lead: Lead) -> Lead:
        """For what is missed since it stopped or fell. Its sightings stay those from before."""
        return dataclasses.replace(
            lead,
            usual=self.since_and_before,
            first_seen=lead.last_seen,
            last_seen=self.occasions.times[-1],
            goes_on=True,
            change=lead.ending,
            ending=None,
            is_broad=True,
            evidence=[Text("the last was in {}", Id(self.hits[0].thread_id)), *lead.evidence],
        )

    def lead(
        self,
        *,
        kind: str,
        key: str,
        weight: Weight,
        summary: Line,
        names: Sequence[str],
        evidence: Sequence[Line],
        skill: Sequence[str],
    ) -> Lead:
        tally = self._dated() if weight > Weight.RARE else self
        onset = tally.onset
        return Lead(
            kind=kind,
            key=key,
            weight=weight,
            summary=summary,
            count=len(tally.hits),
            usual=tally.usual,
            sightings=tally.hits,
            first_seen=min(tally.hits.known_times(), default=None),
            last_seen=max(tally.hits.known_times(), default=None),
            goes_on=self.goes_on,
            change=onset.change if onset and not onset.is_loss else None,
            ending=onset.ending if onset else None,
            names=names,
            evidence=evidence,
            skill=skill,
            chart=tally._chart() if onset else None,
        )

    def comparing(self, example: Sighting) -> list[str]:
        """The command that sets it against a usual turn: one from before, if it has begun at some time."""
        began = times.from_epoch(self.onset.first - 1) if self.onset and not self.onset.is_loss else None
        before = [f"--until={times.timestamp(began)}"] if began else []
        return self.occasions.records.transcript(example.thread_id, example.turn, "--compare", *before)

    def _dated(self) -> "Tally":
        """What is an item anyway needs less to be given a start, if it never happened outside that period."""
        if self.onset:
            return self
        tally = self.occasions.tally(self.all_hits, _SURE_OF_A_START)
        return tally if tally.onset and not tally.onset.other_hits else self

    @property
    def _otherwise(self) -> str:
        others = len(self.all_hits) - len(self.hits)
        return f"{others:,} of {max(others, len(self.occasions.sightings) - self._tries):,}"

    @cached_property
    def _period(self) -> Period:
        onset = self.onset
        if onset is None:
            return Period()
        if onset.course in (Course.BEGINS, Course.RISES):
            return Period(start=onset.first)
        end = onset.last - onset.last % HOUR + HOUR  # its last draw may stand for later hits
        last = max(time for time in self.all_hits.known_times() if time < end)
        return Period(end=last) if onset.is_loss else Period(onset.first, last)

    @cached_property
    def _tries(self) -> int:
        tries = len(self.occasions.sightings)
        if self.onset:
            moments = self.occasions.times
            tries = bisect.bisect_right(moments, self._period.end) - bisect.bisect_left(moments, self._period.start)
        return max(tries, len(self.hits), 1)

    def _chart(self) -> Chart | None:
        period = self.occasions.records.period
        if period is None or period.start == period.end:
            return None
        return share_chart(
            f"share of {self.occasions.noun}s", self.all_hits.known_times(), self.occasions.times, period
        )


def _draws(sightings: Sightings) -> dict[float, dict[str, float]]:
    """What one thread does within an hour counts once, at its first time: a user who tries again is no new case."""
    draws: dict[float, dict[str, float]] = defaultdict(dict)
    for thread_id, time in zip(sightings.thread_ids, sightings.times(), strict=True):
        if time is not None:
            of_hour = draws[time // HOUR]
            if time <= of_hour.get(thread_id, time):
                of_hour[thread_id] = time
    return draws


def share_chart(measure: str, hits: Iterable[float], tries: Iterable[float], period: Period) -> Chart:
    bars = zip(in_bars(hits, period), in_bars(tries, period), strict=True)
    shares = [round(some / max(some, total), 4) if total else None for some, total in bars]
    return Chart(measure, *period, shares, "share")


def in_bars(moments: Iterable[float], period: Period) -> list[int]:
    counts = [0] * _BARS
    for time in moments:
        counts[max(0, min(_BARS - 1, int(_BARS * (time - period.start) / (period.end - period.start))))] += 1
    return counts
