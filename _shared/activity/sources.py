"""An agent's threads, from whichever source has them."""

import argparse
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from .. import times
from ..checkpoints.records import ThreadStore
from ..display.text import listed
from ..errors import NoThread, SkillError, Unreadable, WrongCall, did_you_mean
from ..events.coverage import Coverage
from ..events.dates import Dates
from ..events.records import Event
from ..events.same_refusals import SameRefusals
from ..events.selection import Selection
from ..events.threads import Thread, ThreadSource
from ..events.verdicts import Verdicts
from ..logs.columns import check_mapping
from ..logs.log import Log
from ..settings import Backend, Setting, checked_table
from ..spans.sources import find_spans
from .choosing import Choice, Reading, choose_source
from .flags import selection_of
from .from_checkpoints import SelectedThreads, is_without_a_store, open_checkpoints
from .from_logs import open_files, open_table, tables_beside
from .from_traces import open_traces, traces_beside
from .joined import JoinedThreads, Opener, with_second

SETTINGS: dict[str, Any] = {"files": (str, list), "table": (str, list), "columns": dict}
SETTINGS |= dict.fromkeys(("source", "timezone", "date_order"), str)
_OTHERS = 100  # threads
_SOURCES = {"files": open_files, "table": open_table, "traces": open_traces, "checkpoints": open_checkpoints}
_SECOND_RECORDS: tuple[Opener, ...] = (traces_beside, tables_beside)  # in the order in which they are joined


class Activity:
    """Read its threads once; after that, `coverage` and `about()` say what was read."""

    def __init__(self, backend: Backend, args: Selection | argparse.Namespace, setting: Setting | None = None) -> None:
        self.backend = backend
        self.selection = selection = args if isinstance(args, Selection) else selection_of(args)
        self.setting = setting or backend.settings.get("activity") or Setting({}, "", backend.root)
        self.options = options = checked_table(self.setting, SETTINGS)
        self.coverage = Coverage()
        zone = selection.timezone or options.get("timezone")
        dates = Dates(
            self.coverage, times.zone(zone) if zone else None, selection.date_order or options.get("date_order")
        )
        mapping = check_mapping({**options.get("columns", {}), **selection.columns})
        self._log = Log(self.coverage, dates, mapping, selection.with_metadata or bool(selection.meta))
        self._ids: list[str] = []

    def choice(self) -> Choice:
        return choose_source(self.backend, self.selection, self.options, self.setting.base)

    def whole_threads(self) -> Iterator[Thread]:
        """Also the events, and the threads of a log, that lie outside the selection's times and metadata.

        The source is opened at once: importing a backend later changes the working directory.
        """
        with contextlib.ExitStack() as exits:
            return self._read_and_close(self.open(exits), exits.pop_all())

    def open(self, exits: contextlib.ExitStack, *, alone: bool = False) -> ThreadSource:
        """`alone` leaves out the second records."""
        reading = Reading(self.backend, self.selection, self.choice(), self._log)
        if self._is_read_alone():
            return _SOURCES[reading.choice.kind](reading, exits)
        try:
            source = first = _SOURCES[reading.choice.kind](reading, exits)
        except SkillError as error:
            if not (is_without_a_store(reading, error) and find_spans(self.backend, self.selection)):
                raise
            self.coverage.remark(f"only traces are read: {error.cause}")
            return open_traces(reading, exits)
        has_thread = functools.cache(first.has if isinstance(first, SelectedThreads) else first.versions().__contains__)
        for opener in () if alone else _SECOND_RECORDS:
            source = with_second(source, has_thread, opener, reading, exits)
        return source

    def _is_read_alone(self) -> bool:
        is_flagged = self.selection.names_one_source or self.backend.is_flagged("db")
        return bool(is_flagged or (self.options.get("source") and "table" not in self.options))

    def read(self, source: ThreadSource) -> Iterator[Thread]:
        """The whole threads of an open source."""
        self._ids = self._chosen(list(source.versions()))
        return SameRefusals().marked(self._counted(source), self.others(source))

    def others(self, source: ThreadSource, most: int = _OTHERS) -> Iterator[Thread]:
        """After `read`, more threads to compare with. The report is not about these, and stands without them."""
        source = first_record(source)
        if isinstance(source, SelectedThreads):
            threads = source.others(self._ids, most)
        else:
            read = set(self._ids)
            threads = source.read([name for name in source.versions() if name not in read][-most:])
        with contextlib.suppress(Unreadable):
            yield from map(self._verdicts.marked, threads)

    def read_some(self, source: ThreadSource, ids: Sequence[str]) -> Iterator[Thread]:
        """For a caller that chooses among the threads of an open source itself."""
        return map(self._verdicts.marked, source.read(ids))

    def threads(self) -> Iterator[Thread]:
        """Each with the events that the selection holds."""
        parts = map(self.selection.part_of, self.whole_threads())
        return (thread for thread in parts if thread.events)

    def events(self) -> Iterator[Event]:
        return (event for thread in self.threads() for event in thread.events)

    def about(self) -> dict[str, Any]:
        coverage = self.coverage
        forms = f" ({', '.join(sorted(filter(None, coverage.forms)))})" if any(coverage.forms) else ""
        selection = self.selection
        since = f", since {times.timestamp(selection.since)}" if selection.since else ""
        since += f", until {times.timestamp(selection.until)}" if selection.until else ""
        since += "".join(f", {key}={value}" for key, value in selection.meta.items())
        return {
            "source": f"{coverage.label}{forms}{since}",
            "skipped": coverage.skipped.lines(),
            "warnings": [*self.backend.warnings, *filter(None, [coverage.hidden, coverage.disagreement()])],
            "notes": list(coverage.remarks),
            "cannot_tell": [f"{what}: {count:,}" for what, count in sorted(coverage.lacks.items())],
        }

    def doubt(self) -> str | None:
        """Where part of the input was lost or hidden, a check that found nothing has not passed."""
        return next(iter(self.coverage.doubts()), None)

    @functools.cached_property
    def _verdicts(self) -> Verdicts:
        return Verdicts(self.backend)

    def _read_and_close(self, source: ThreadSource, exits: contextlib.ExitStack) -> Iterator[Thread]:
        with exits:
            yield from self.read(source)

    def _counted(self, source: ThreadSource) -> Iterator[Thread]:
        self.coverage.threads_to_read = len(self._ids)
        self.coverage.threads_read = 0
        for thread in source.read(self._ids):
            self.coverage.add(thread)
            yield self._verdicts.marked(thread)

    def _chosen(self, ids: list[str]) -> list[str]:
        """A subagent's thread is named `session/agent`, and belongs to the session."""
        wanted = self.selection.thread_id
        if wanted is None or not ids:
            return ids
        sessions: dict[str, list[str]] = {}
        for name in ids:
            if name.startswith(wanted):
                session = wanted + name.removeprefix(wanted).partition("/")[0]
                sessions.setdefault(session, []).append(name)
        if wanted in sessions:
            return sessions[wanted]
        if len(sessions) == 1:
            return sessions.popitem()[1]
        cause = f"{self.coverage.label} has no thread {wanted!r}{did_you_mean(wanted, ids[:1000])}"
        refusal = WrongCall if sessions else NoThread
        raise refusal(cause, f"it has {listed([*map(repr, dict.fromkeys((*sessions, *ids)))])}")


def first_record(source: ThreadSource) -> ThreadSource:
    while isinstance(source, JoinedThreads):
        source = source.first
    return source


def store_of(source: ThreadSource) -> ThreadStore | None:
    """None if its first record is no store of checkpoints or sessions."""
    first = first_record(source)
    return first.store if isinstance(first, SelectedThreads) else None
