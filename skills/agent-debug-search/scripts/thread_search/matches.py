"""Whether one thread meets every criterion, and by which events."""

import fnmatch
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from _shared.analysis.failures import failures_of
from _shared.events.matching import Finder, parts_of
from _shared.events.records import TOOL, USER, Event, Note
from _shared.events.selection import fold
from _shared.events.threads import Thread

from .keys import THREAD_ID, Key, KeyFinder, Place

METADATA = "metadata"


@dataclass(frozen=True)
class Criteria:
    texts: Sequence[str] = ()
    tool: str | None = None  # a name or a pattern
    failed: bool = False

    @property
    def are_none(self) -> bool:
        return not (self.texts or self.tool or self.failed)

    @property
    def mentions(self) -> list[str]:
        """What the stored thread must hold."""
        if self.tool and not set(self.tool) & set("*?["):
            return [*self.texts, self.tool]
        return list(self.texts)


class Match(NamedTuple):
    event: Event
    part: str
    value: Any
    finder: Finder | None = None
    is_first: bool = False  # to meet its criterion
    place: Place | None = None  # of a row's key, which stands for the text


class TextOrKeys:
    """One --find, which the keys of its rows may meet too. It counts the threads that it is asked about."""

    def __init__(self, text: str, keys: Sequence[Key] = ()) -> None:
        self.threads = 0  # that hold the text or a key
        self.threads_by_key: Counter[Key] = Counter()
        self.other_spellings = {fold(key.value) for key in keys} - {fold(text)}
        self._finder = Finder(text)
        self._key_finder = KeyFinder(keys) if keys else None

    def matches_in(self, thread: Thread) -> list[Match]:
        matches = list(_holding(thread, self._finder))
        if self._key_finder:
            by_key = list(_holding_keys(thread, self._key_finder))
            self.threads_by_key.update({match.place.key for match in by_key if match.place})
            matches += by_key
        self.threads += bool(matches)
        return matches


def matches_in(whole: Thread, selected: Thread, criteria: Criteria, texts: Iterable[TextOrKeys]) -> list[Match] | None:
    """In order, one to an event; None if a criterion is not met. With no criteria they are what the user said."""
    if criteria.are_none:
        return [Match(event, "text", event.text) for event in selected.events if event.kind == USER]
    searches: list[Iterable[Match]] = [text.matches_in(selected) for text in texts]
    if criteria.tool or criteria.failed:
        searches.append(_calls_or_failures(whole, selected, criteria))
    by_place: dict[tuple[int, bool], Match] = {}
    for search in searches:
        found = list(search)
        if not found:
            return None
        for match in found:
            place = match.event.seq, match.part == METADATA
            by_place.setdefault(place, match)
            if match is found[0]:
                by_place[place] = by_place[place]._replace(is_first=True)
    return sorted(by_place.values(), key=lambda match: match.event.seq)


def _holding(thread: Thread, finder: Finder) -> Iterator[Match]:
    """Metadata and the thread's id count once, and only if no earlier event holds the text."""
    is_found = False
    examined: Mapping[str, Any] | None = None
    for event in thread.events:
        if Note.PROMPT in event.notes:  # its words are in every thread
            continue
        if part := finder.in_event(event):
            is_found = True
            yield Match(event, part.name, part.value, finder)
        elif not is_found and (examined is None or (event.metadata and event.metadata != examined)):
            examined = event.metadata or {}
            about = {**examined, THREAD_ID: thread.id}
            if holding := {key: value for key, value in about.items() if finder.holds(value)}:
                is_found = True
                yield Match(event, METADATA, holding, finder)


def _holding_keys(thread: Thread, finder: KeyFinder) -> Iterator[Match]:
    """Each key counts once in the metadata and the thread's id."""
    in_metadata: set[Key] = set()
    examined: Mapping[str, Any] | None = None
    for event in thread.events:
        if examined is None or (event.metadata and event.metadata != examined):
            examined = event.metadata or {}
            for name, value in {**examined, THREAD_ID: thread.id}.items():
                for place in finder.places({name: value}):
                    if place.key not in in_metadata:
                        in_metadata.add(place.key)
                        yield Match(event, METADATA, {name: value}, Finder(place.key.value), place=place)
        for part, value in parts_of(event):
            for place in finder.places(value, event.name if event.kind == TOOL else None):
                yield Match(event, part, value, Finder(place.key.value), place=place)


def _calls_or_failures(whole: Thread, selected: Thread, criteria: Criteria) -> Iterator[Match]:
    if criteria.failed:
        wanted = {failure.seq for failure in failures_of(whole) if _is_named(failure.tool, criteria.tool)}
    else:
        wanted = {call.seq for call in selected.tool_calls if _is_named(call.name, criteria.tool)}
    for event in selected.events:
        if event.seq in wanted:
            yield Match(event, "call" if event.kind == TOOL else "text", event.text)


def _is_named(tool: str | None, pattern: str | None) -> bool:
    if not pattern:
        return True
    return tool is not None and (tool == pattern or fnmatch.fnmatchcase(tool, pattern))
