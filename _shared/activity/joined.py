"""The threads of a first record, each joined with what a second one knows of it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..display.text import counted
from ..errors import SkillError, WrongCall
from ..events.completing import RecordKind
from ..events.counterparts import may_meet, period_of
from ..events.coverage import Ability, Coverage
from ..events.joining import JoinResult, as_harmless, has_work, joined
from ..events.records import TOOL, Event, graph_around
from ..events.threads import LazyVersions, Thread, ThreadOrigin, ThreadSource
from ..times import Period
from .choosing import Criterion, Reading
from .unmatched_turns import UnmatchedTurns

_NEARLY_ALL = 0.95  # of the turns: the newest have not always been flushed
_NOT_KNOWN = ThreadOrigin()


@dataclass(frozen=True)
class SecondRecord:
    kind: RecordKind
    source: ThreadSource
    coverage: Coverage  # its own, with the label for the `source:` line
    flag: str  # that reads it alone
    origins: Mapping[str, ThreadOrigin] = field(default_factory=dict)  # by thread, where it can tell
    may_hold: Callable[[str, str], bool] = lambda thread_id, text: True  # before the thread is read


HasThread = Callable[[str], bool]  # of the first record
Opener = Callable[[Reading, HasThread, contextlib.ExitStack], SecondRecord | None]


def with_second(
    first: ThreadSource, has_thread: HasThread, opener: Opener, reading: Reading, exits: contextlib.ExitStack
) -> ThreadSource:
    """A second record that cannot be read costs a line."""
    try:
        second = opener(reading, has_thread, exits)
        return JoinedThreads(first, has_thread, second, reading) if second else first
    except SkillError as error:
        reading.coverage.remark(f"not joined: {error.cause}; {error.remedy}")
        return first


class JoinedThreads:
    """The threads that only the second record knows come last, once it is known that no other thread holds them."""

    def __init__(self, first: ThreadSource, has_thread: HasThread, second: SecondRecord, reading: Reading) -> None:
        self.first = first
        self._has_thread = has_thread
        self._second = second
        self._selection = reading.selection
        self._coverage = reading.coverage
        name = "the store" if reading.choice.kind == "checkpoints" else "the log"
        self._first_kind = RecordKind(name, has_steps=Ability.STEPS in reading.coverage.can_tell)
        self._theirs = second.source.versions()
        self._ours: Mapping[str, str] = {}
        self._services: set[str] = set()  # whose threads the first record has
        self._turns = 0
        self._known_turns = 0
        self._left_out = 0
        self._inner_calls = _InnerCalls()
        self._unmatched = UnmatchedTurns(self._unlisted_threads(), self._their_thread, self._origin, has_thread)
        self._narrowing = reading.narrowing
        self._narrowing.second_records.append(self._meeting)

    def versions(self) -> Mapping[str, str]:
        try:
            self._ours = self.first.versions()
        except WrongCall:
            if not self._candidates():
                raise
        ours = self._ours  # the next call replaces it
        ids = [*ours, *self._candidates()]
        return LazyVersions(ids, lambda name: f"{ours.get(name, '')} {self._theirs.get(name, '')}")

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        others = [name for name in ids if name not in self._ours]
        stored = {name for name in others if self._origin(name).is_named and self._has_thread(name)}
        for thread in self.first.read([name for name in ids if name in self._ours or name in stored]):
            yield self._whole(thread)
        added = len(stored)
        for name in others:
            if name not in stored and (alone := self._thread_of_second_alone(name)):
                added += 1
                yield alone
        self._describe(added)

    def _origin(self, name: str) -> ThreadOrigin:
        return self._second.origins.get(name, _NOT_KNOWN)

    def _meeting(self, criteria: Sequence[Criterion]) -> list[set[str] | None]:
        """One that the store does not list may turn out to be a part of any of its threads."""
        listed = self._narrowing.listed
        second = self._second
        self._services.update(self._origin(name).service for name in self._theirs if name in listed)
        near = [name for name in self._theirs if name in listed or self._is_near(name)]
        likely = [name for name in near if any(second.may_hold(name, criterion.text) for criterion in criteria)]
        found: list[set[str]] = [set() for _ in criteria]
        for thread in second.source.read(likely):
            for names, criterion in zip(found, criteria, strict=True):
                if criterion.is_met(thread):
                    names.add(thread.id)
        return [names if all(name in listed for name in names) else None for names in found]

    def _is_near(self, name: str) -> bool:
        origin = self._origin(name)
        return not origin.is_named or self._is_recent(origin.last_time)

    def _candidates(self) -> list[str]:
        """The second record's threads in the selection that the first does not list."""
        if self._narrowing.is_narrowed:
            return []  # by a criterion that none of these meets
        selection = self._selection
        names = list(self._theirs)
        if selection.thread_id is not None:
            return [name for name in names if name.startswith(selection.thread_id) and name not in self._ours]
        if self._since is None and selection.most_threads and len(self._ours) >= selection.most_threads:
            names = names[next((place for place, name in enumerate(names) if name in self._ours), 0) :]
        return [name for name in names if name not in self._ours and self._is_recent(self._origin(name).last_time)]

    @property
    def _since(self) -> float | None:
        since = self._selection.since or self._coverage.usual_since
        return since.timestamp() if since else None

    def _is_recent(self, time: float | None) -> bool:
        return self._since is None or time is None or time >= self._since

    def _their_thread(self, name: str) -> Thread | None:
        return next(filter(has_work, self._second.source.read([name])), None) if name in self._theirs else None

    def _whole(self, thread: Thread) -> Thread:
        made = JoinResult(thread, frozenset(), frozenset())
        with self._second.coverage.skipped.if_damaged("second records of threads", repr(thread.id)):
            theirs = self._their_thread(thread.id)
            parts = [self._inner_calls.without_stored(theirs)] if theirs else []
            made = joined(thread, parts, self._first_kind, self._second.kind)
            if made.unknown_turns and (taken := self._unmatched.take_for(thread, made.unknown_turns)):
                parts = sorted((*parts, *taken), key=lambda part: part.last_time or 0)
                made = joined(thread, parts, self._first_kind, self._second.kind)
            self._services.update(self._origin(part.id).service for part in parts)
        self._turns += len(made.turns)
        self._known_turns += len(made.turns - made.unknown_turns)
        return self._inner_calls.counted_once(made.thread) if made.unknown_turns == made.turns else made.thread

    def _unlisted_threads(self) -> Iterator[Thread]:
        for name in self._theirs:
            is_listed = name in self._ours or name in self._narrowing.listed
            if not is_listed and self._is_near(name) and (thread := self._their_thread(name)):
                yield thread

    def _thread_of_second_alone(self, name: str) -> Thread | None:
        """Only of a service whose threads the first record has, unless that has none or this one was asked for."""
        thread = self._their_thread(name)
        thread = thread and self._unmatched.rest_of(thread)
        if not (thread and has_work(thread) and self._is_recent(thread.last_time)):
            return None
        service = self._origin(name).service
        if self._ours and service not in self._services and self._selection.thread_id is None:
            self._left_out += 1
            return None
        self._services.add(service)
        return thread

    def _describe(self, added: int) -> None:
        coverage = self._coverage
        second = self._second
        name = second.kind.name
        label = second.coverage.label
        if not self._services:
            what = "this thread" if self._selection.thread_id else "these threads"
            coverage.remark(f"not joined: {label} has nothing of {what}; {second.flag} reads it alone")
            return
        coverage.label += f" + {label}"
        coverage.skipped.add_doubts(map(as_harmless, second.coverage.skipped.found.values()))
        coverage.remarks |= second.coverage.remarks
        if coverage.threads_in_window is not None:
            coverage.threads_in_window += added
        if coverage.threads_in_store is not None:
            coverage.threads_in_store = max(coverage.threads_in_store, coverage.threads_in_window or 0)
        if self._known_turns < self._turns:
            coverage.remark(f"{name} cover {self._known_turns:,} of {counted(self._turns, 'turn')}")
        if self._left_out:
            coverage.remark(
                f"{counted(self._left_out, 'thread')} of other services in {name}; {second.flag} reads them"
            )
        if second.kind.is_exact and self._known_turns >= _NEARLY_ALL * self._turns:
            coverage.can_tell |= second.coverage.can_tell
            coverage.remarks = {text: None for text in coverage.remarks if text not in coverage.limits}


class _InnerCalls:
    """An inner agent may have a thread of its own in the store, while its spans carry its caller's id.

    Its calls count in whichever thread is read first. That is mostly its own, which ended earlier.
    """

    def __init__(self) -> None:
        self._stored: dict[int, Period | None] = {}  # the time of each call in a thread that the second record lacks
        self._inner: dict[int, Period | None] = {}

    def without_stored(self, theirs: Thread) -> Thread:
        inner = [event for event in _calls_in(theirs) if event.lane or graph_around(event.path)]
        copies = {event.seq for event in inner if _is_among(event, self._stored)}
        self._inner.update({_mark_of(event): period_of([event]) for event in inner if event.seq not in copies})
        return theirs.part(lambda event: event.seq not in copies)

    def counted_once(self, ours: Thread) -> Thread:
        self._stored.update({_mark_of(event): period_of([event]) for event in _calls_in(ours)})
        copies = {reply.seq for reply in ours.model_calls if self._inner and _is_among(reply, self._inner)}
        if not copies:
            return ours
        events = (event._replace(usage=None) if event.seq in copies else event for event in ours.events)
        return dataclasses.replace(ours, events=tuple(events))


def _calls_in(thread: Thread) -> list[Event]:
    """Those that can be told from others."""
    tools = (call for call in thread.tool_calls if call.call_id)
    return [*tools, *(reply for reply in thread.model_calls if reply.usage or reply.text)]


def _mark_of(call: Event) -> int:
    if call.kind == TOOL:
        return hash((call.call_id, call.name))
    return hash((call.usage.input, call.usage.output) if call.usage else call.text)


def _is_among(call: Event, periods: Mapping[int, Period | None]) -> bool:
    known = periods.get(_mark_of(call))
    period = known and period_of([call])
    return known is not None and period is not None and may_meet(known, period)
