"""Makes one incident of the leads that are about the same thing, and names the release at its start."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from _shared.checks.releases import Changes, GitHistory, Release
from _shared.display.report import Form
from _shared.times import HOUR, Period, epoch_seconds

from .leads import Lead, Sighting, Sightings, Weight
from .records import Records

_MOST = 1 / 2  # of a lead's sightings
_SOME = 1 / 4
_ROUNDING = 0.001  # seconds
_MOST_WITH_COMMITS = 30  # incidents


@dataclass(frozen=True)
class Incident:
    leads: Sequence[Lead]  # the weightiest first
    release: str | None = None  # in which it was first seen
    began_with_it: bool | None = None  # None: no start was seen
    changes: Changes | None = None
    ended_with: str | None = None  # a release

    @property
    def lead(self) -> Lead:
        return self.leads[0]

    @cached_property
    def threads(self) -> list[str]:
        """Of the leads after the first, only those count that would make an item, and are not broad."""
        leads = [self.lead, *(lead for lead in self.leads if lead.weight > Weight.RARE and not lead.is_broad)]
        return list(dict.fromkeys(thread_id for lead in leads for thread_id in lead.threads))

    @property
    def goes_on(self) -> bool | None:
        known = (lead.goes_on for lead in self.leads if lead.weight > Weight.RARE and lead.goes_on is not None)
        return next(known, None)

    @property
    def is_an_item(self) -> bool:
        return self.lead.weight > Weight.RARE

    @property
    def rank(self) -> tuple[int, bool, int, int]:
        """The lowest comes first."""
        return -self.lead.weight, self.goes_on is not True, -len(self.threads), -self.lead.count


class _Seen:
    """Where a lead was seen, for comparing."""

    def __init__(self, lead: Lead) -> None:
        self.lead = lead
        self.names = set(lead.names)
        sightings = Sightings.of(lead.sightings)
        self._by_thread = sightings.at(sorted(range(len(sightings)), key=sightings.thread_ids.__getitem__))

    def shares_with(self, other: "_Seen") -> tuple[float, float]:
        """Of its sightings, the share that is near the other's; and the same the other way round."""
        fewer, more = sorted((self._by_thread.thread_ids, other._by_thread.thread_ids), key=len)
        own = others = 0
        for thread_id in set(fewer).intersection(more):
            ours, theirs = self._in(thread_id), other._in(thread_id)
            own += _count_near(ours, theirs)
            others += _count_near(theirs, ours)
        return own / (len(self._by_thread) or 1), others / (len(other._by_thread) or 1)

    def _in(self, thread_id: str) -> list[Sighting]:
        thread_ids = self._by_thread.thread_ids
        places = range(bisect.bisect_left(thread_ids, thread_id), bisect.bisect_right(thread_ids, thread_id))
        return [self._by_thread[place] for place in places]


def _count_near(sightings: Sequence[Sighting], others: Sequence[Sighting]) -> int:
    """Of one thread: in the same turn, or else within about an hour. A worker's one thread may hold many incidents."""
    both = (*sightings, *others)
    if all(sighting.turn is not None for sighting in both):
        turns = {other.turn for other in others}
        return sum(sighting.turn in turns for sighting in sightings)
    if any(sighting.time is None for sighting in both):
        return len(sightings)
    hours = {(other.time or 0) // HOUR + step for other in others for step in (-1, 0, 1)}
    return sum((sighting.time or 0) // HOUR in hours for sighting in sightings)


def incidents_of(leads: Sequence[Lead], records: Records) -> list[Incident]:
    """The weightiest first."""
    history = GitHistory(records.backend, records.facts, Form())
    incidents = sorted(map(Incident, grouped(leads)), key=lambda incident: incident.rank)
    return [
        _with_releases(incident, records, history if place < _MOST_WITH_COMMITS else None)
        if incident.is_an_item
        else incident
        for place, incident in enumerate(incidents)
    ]


def grouped(leads: Sequence[Lead]) -> list[list[Lead]]:
    """Each lead joins the first group that has one like it. Those that make no item are not compared with each other.

    In a group, leads of one weight keep the order of their detectors.
    """
    places = {id(lead): place for place, lead in enumerate(leads)}
    items: list[list[_Seen]] = []
    others = []
    for lead in sorted(leads, key=lambda lead: (-lead.weight, lead.is_broad, -len(lead.sightings))):
        seen = _Seen(lead)
        group = next((group for group in items if any(_is_one_incident(seen, other) for other in group)), None)
        if group:
            group.append(seen)
        elif lead.weight > Weight.RARE:
            items.append([seen])
        else:
            others.append([lead])
    groups = [*([seen.lead for seen in group] for group in items), *others]
    return [sorted(group, key=lambda lead: (-lead.weight, places[id(lead)])) for group in groups]


def _is_one_incident(one: _Seen, other: _Seen) -> bool:
    """`other` is the weightier."""
    if one.lead.stands_alone or other.lead.stands_alone:
        return False
    shares_a_name = not one.names.isdisjoint(other.names)
    if _came_together(one.lead, other.lead) and (shares_a_name or _ended_together(one.lead, other.lead)):
        return True
    may_be_related = shares_a_name or not (one.lead.is_a_cause or other.lead.is_a_cause)
    return may_be_related and _are_in_the_same_turns(one, other, shares_a_name)


def _are_in_the_same_turns(one: _Seen, other: _Seen, shares_a_name: bool) -> bool:
    if one.lead.is_broad and other.lead.is_broad:
        return False
    own, others = one.shares_with(other)
    if one.lead.is_broad or other.lead.is_broad:
        return min(own, others) >= _MOST
    if one.lead.weight <= Weight.RARE:
        return own >= _MOST and others >= _SOME
    # Any call may fall into a period in which most calls of its tool were affected, so that makes it no part.
    larger = one if own < others else other
    may_be_a_part = shares_a_name and larger.lead.change is None
    return max(own, others) >= _MOST and (may_be_a_part or min(own, others) >= _SOME)


def _came_together(one: Lead, other: Lead) -> bool:
    return one.change is not None and other.change is not None and one.change.meets(other.change)


def _ended_together(one: Lead, other: Lead) -> bool:
    if not (one.goes_on is other.goes_on is False and one.first_seen and one.last_seen and other.last_seen):
        return False
    return abs(one.last_seen - other.last_seen) <= (one.last_seen - one.first_seen) / 20


def _with_releases(incident: Incident, records: Records, history: GitHistory | None) -> Incident:
    releases = records.releases
    change = next((lead.change for lead in incident.leads if lead.change), None)
    names = list(dict.fromkeys(name for lead in incident.leads for name in lead.names))
    if not releases:
        changes = history.in_the_day_before(change.end, names) if history and change else None
        return Incident(incident.leads, changes=changes)
    ending = next((lead.ending for lead in incident.leads if lead.ending), None)
    ended_with = next((release.name for release in releases[1:] if ending and _began_in(release, ending)), None)
    name = _release_at_start(incident.lead, change, records)
    place = next((place for place, release in enumerate(releases) if release.name == name), None)
    if change is None or place is None:
        return Incident(incident.leads, name, ended_with=ended_with)
    began_with_it = place > 0 and _began_in(releases[place], Period(change.start, change.end + _slack(records)))
    changes = history.between(releases[place - 1], releases[place], names) if history and began_with_it else None
    return Incident(incident.leads, name, began_with_it, changes, ended_with)


def _began_in(release: Release, period: Period) -> bool:
    began = epoch_seconds(release.first_seen) or 0
    return period.meets(Period(began - _ROUNDING, began + _ROUNDING))


def _release_at_start(lead: Lead, change: Period | None, records: Records) -> str | None:
    """That of the first turn in which it was seen, since two releases may run side by side. Else the latest turn's."""
    timed = () if lead.is_broad else (sighting for sighting in lead.sightings if sighting.time is not None)
    first = min(timed, key=lambda sighting: sighting.time or 0, default=None)
    latest = "SELECT release FROM turns WHERE release NOT NULL AND time <= ? {} ORDER BY time DESC LIMIT 1"
    slack = _slack(records)
    if first and (
        row := records.facts.row(latest.format("AND thread_id = ?"), (first.time or 0) + slack, first.thread_id)
    ):
        return str(row[0])
    start = change.end if change else lead.first_seen
    row = records.facts.row(latest.format(""), start + slack) if start else None
    return str(row[0]) if row else None


def _slack(records: Records) -> float:
    """A line of the log may come a moment before the first event of its turn."""
    return min(2, (records.period.end - records.period.start) / 10_000) if records.period else 0
