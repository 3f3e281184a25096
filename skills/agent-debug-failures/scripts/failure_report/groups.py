"""What is said of each group of failures. Field names are the JSON names."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from _shared.analysis.common_values import Common, common_values
from _shared.analysis.facts import Facts
from _shared.analysis.failures import RAISED, Failure, FailureGroup, Place, failures_of
from _shared.analysis.findings import Finding
from _shared.analysis.splits import Value
from _shared.app_log.files import AppLog
from _shared.app_log.raised_at import RaisedAt, where_raised
from _shared.checks.releases import Changes, GitHistory, names_of
from _shared.display.values import Masked
from _shared.events.records import ERROR, Event
from _shared.events.threads import Thread

_BUCKETS = 24
_EXAMPLES = 3
_MOST_VALUES = 8  # to list although the failure never had them
_MOST_TOOLS = 5  # whose arguments are compared
_MOST_ERRORS = 2000  # groups whose example is kept for the log; a frequent one is among the first
_OF_GROUP = "FROM failures WHERE kind = ?1 AND message = ?2"


@dataclass(frozen=True)
class Share:
    value: str | None
    count: int
    threads: int
    of_threads: int | None  # that had this value


@dataclass(frozen=True)
class Group:
    kind: str  # error, tool, reply or stopped
    path: str | None  # this and the next are of the most frequent place
    tool: str | None
    message: str
    count: int
    threads: int
    places: Sequence[Place]
    first_seen: datetime | None
    last_seen: datetime | None
    examples: Sequence[str]
    example_turn: int  # this and the next two are of the first example
    example_text: str
    example_reply: str | None
    recovered: int
    after_another: int  # how many follow another failure in their thread
    follows: str | None  # the commonest such
    only_follows: bool
    over_time: Sequence[int]
    by: Sequence[Share]
    common_metadata: Common  # that all of them have, and that chance does not explain
    common_arguments: Common  # likewise, of the failures of `tool`
    common_arguments_of_others: Mapping[str, Common]  # by tool
    began_with: Changes | None  # the release with which it began, and its commits
    raised_at: RaisedAt | None = None  # of the first example, by the application's log


class Raised(NamedTuple):
    thread: Thread  # as much of it as finds a traceback
    failures: Sequence[Failure]


class LatestErrors:
    """The example of each group of raised errors."""

    def __init__(self, log: AppLog) -> None:
        self.log = log
        self._examples: dict[str, tuple[Thread, Event]] = {}  # by the group's message

    def note(self, raised: Raised) -> None:
        for failure in raised.failures:
            kept = self._examples.get(failure.message)
            if kept is None and len(self._examples) >= _MOST_ERRORS:
                continue
            if kept is None or (failure.time or -math.inf) >= (kept[1].time or -math.inf):
                error = next(event for event in raised.thread.events if event.seq == failure.seq)
                self._examples[failure.message] = raised.thread, error

    def with_frames(self, groups: Sequence[Group]) -> list[Group]:
        wanted = [group.message for group in groups if group.kind == RAISED and group.message in self._examples]
        found = where_raised(self.log, [self._examples[message] for message in wanted])
        by_group = {(RAISED, message): raised_at for message, raised_at in zip(wanted, found, strict=True)}
        return [dataclasses.replace(group, raised_at=by_group.get((group.kind, group.message))) for group in groups]


def raised_in(thread: Thread) -> Raised | None:
    if not any(event.kind == ERROR for event in thread.events):
        return None
    outline = dataclasses.replace(thread, events=tuple(map(_without_content, thread.events)))
    return Raised(outline, [failure for failure in failures_of(thread) if failure.kind == RAISED])


def _without_content(event: Event) -> Event:
    text = event.text if event.kind == ERROR else None
    return event._replace(text=text, arguments=None, result=None, writes=None, asked_by=None)


def group_of(
    facts: Facts,
    finding: Finding[FailureGroup],
    values: Sequence[Value],
    period: tuple[float, float] | None,
    history: GitHistory,
) -> Group:
    (group,) = finding.evidence
    key = group.kind, group.message
    place = group.places[0]
    threads = len(finding.threads)
    turn, text, reply = facts.row(f"SELECT turn, text, reply {_OF_GROUP} ORDER BY time DESC, rowid DESC LIMIT 1", *key)
    recovered, after_another = facts.row(f"SELECT sum(is_recovered), count(follows) {_OF_GROUP}", *key)
    follows = facts.value(f"SELECT follows {_OF_GROUP} GROUP BY 1 ORDER BY count(follows) DESC LIMIT 1", *key)
    metadata = [fields for (fields,) in facts.rows(f"SELECT DISTINCT metadata {_OF_GROUP}", *key)]
    tools = list(dict.fromkeys(other.tool for other in group.places if other.tool))
    arguments = {tool: common for tool in tools[:_MOST_TOOLS] if (common := _common_arguments(facts, key, tool))}
    return Group(
        kind=group.kind,
        path=place.path,
        tool=place.tool,
        message=group.message,
        count=finding.count,
        threads=threads,
        places=group.places,
        first_seen=finding.first_seen,
        last_seen=finding.last_seen,
        examples=Masked(finding.threads[:_EXAMPLES]),
        example_turn=turn,
        example_text=text,
        example_reply=reply,
        recovered=recovered,
        after_another=after_another,
        follows=follows,
        only_follows=after_another == finding.count,
        over_time=_histogram(facts, key, *period) if period else [],
        by=_shares(facts, key, values) if values else [],
        common_metadata=common_values(facts, None, metadata, threads),
        common_arguments=arguments.get(place.tool or "", {}),
        common_arguments_of_others={tool: common for tool, common in arguments.items() if tool != place.tool},
        began_with=history.at_start_of(group),
    )


def names_in(groups: Sequence[Group], release: str) -> list[str]:
    """The tools and nodes of the groups that began with it; or else of all that it had."""
    new = [group for group in groups if group.began_with and group.began_with.release == release]
    had = [group for group in groups if any(share.value == release and share.count for share in group.by)]
    return [name for group in new or had for name in names_of(group.places)]


def _common_arguments(facts: Facts, key: tuple[str, str], tool: str) -> Common:
    """Each tool by itself: one message, such as "the tool failed", may have another cause in each."""
    of_tool = f"{_OF_GROUP} AND tool = ?3"
    arguments = [fields for (fields,) in facts.rows(f"SELECT DISTINCT arguments {of_tool}", *key, tool)]
    return common_values(facts, tool, arguments, facts.value(f"SELECT count(DISTINCT thread_id) {of_tool}", *key, tool))


def _histogram(facts: Facts, key: tuple[str, str], first: float, last: float) -> list[int]:
    query = f"SELECT min({_BUCKETS - 1}, CAST((time - ?3) / ?4 AS INTEGER)), count(*) {_OF_GROUP} GROUP BY 1"
    counts = dict(facts.rows(query, *key, first, (last - first or 1) / _BUCKETS))
    return [counts.get(bucket, 0) for bucket in range(_BUCKETS)]


def _shares(facts: Facts, key: tuple[str, str], values: Sequence[Value]) -> list[Share]:
    """Values in which it never happened are listed too: that is what shows a failure to be new."""
    population = {value.value: value.threads for value in values}
    query = f"SELECT value, count(*), count(DISTINCT thread_id) {_OF_GROUP} GROUP BY 1 ORDER BY 3 DESC"
    rows = facts.rows(query, *key)
    shares = {value: Share(value, count, threads, population.get(value)) for value, count, threads in rows}
    if len(population.keys() | shares.keys()) <= _MOST_VALUES:
        shares = {value: Share(value, 0, 0, threads) for value, threads in population.items()} | shares
    return list(shares.values())
