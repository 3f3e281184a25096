"""Reading the threads once, for a list of them, a query or an export."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from _shared.activity.sources import Activity
from _shared.display import output
from _shared.display.report import Form
from _shared.display.values import Masked
from _shared.events.threads import Thread
from _shared.files.new import new_file

from .hits import Hit, Hits
from .matches import Criteria, Match, matches_in

_MORE_IDS = 100


@dataclass(frozen=True)
class Searched:
    total: int  # of threads that were found
    searched: int
    outside_window: int
    metadata_keys: Sequence[str] | None  # those that were seen, if --meta was given and nothing was found


@dataclass(frozen=True)
class Listing(Searched):
    statuses: Mapping[str, int]
    threads: Sequence[Hit]
    more_threads: Sequence[str]  # the ids of the next ones


@dataclass(frozen=True)
class Table(Searched):
    event_count: int
    export: str | None
    # With a query
    columns: Sequence[str] | None
    rows: Sequence[Sequence[Any]] | None
    row_count: int | None


class _Found(NamedTuple):
    whole: Thread
    selected: Thread
    matches: Sequence[Match]


class Search:
    def __init__(self, activity: Activity, criteria: Criteria, form: Form) -> None:
        self._activity = activity
        self._criteria = criteria
        self._form = form
        self._threads_read = 0
        self._outside_window = 0
        self._total = 0
        self._metadata_keys: set[str] = set()

    def listing(self, transcript_command: str) -> Listing:
        hits = Hits(self._form, transcript_command)
        with output.progress("searching", self._activity.coverage.progress):
            for found in self._found():
                hits.add(found.whole, found.selected, found.matches, self._last_time(found))
        return Listing(
            **vars(self._searched()),
            statuses=dict(hits.statuses.most_common()),
            threads=hits.shown(),
            more_threads=Masked(hits.next_ids(_MORE_IDS)),
        )

    def table(self, query: str | None, file_name: str | None) -> Table:
        from .export import Export
        from .masked_events import masked_events
        from .table import EventTable

        coverage = self._activity.coverage
        table = EventTable() if query else None
        event_count = 0
        with contextlib.ExitStack() as exits, output.progress("searching", coverage.progress):
            export = Export(exits.enter_context(new_file(file_name)), self._form.show_secrets) if file_name else None
            for found in self._found():
                events = masked_events(found.selected, self._form.show_secrets)
                event_count += len(events)
                if table:
                    table.add(events)
                if export:
                    export.add(found.selected, events)
            if export:
                export.finish(coverage)
        answer = None
        if table and query:
            answer = table.ask(query, self._form.most_rows(200, None), self._activity.backend.timeout)
        return Table(
            **vars(self._searched()),
            event_count=event_count,
            export=file_name,
            columns=answer.columns if answer else None,
            rows=Masked(answer.rows) if answer else None,
            row_count=answer.total if answer else None,
        )

    def _found(self) -> Iterator[_Found]:
        selection = self._activity.selection
        for whole in self._activity.whole_threads():
            if not whole.events:
                continue
            self._threads_read += 1
            if not any(map(selection.is_in_window, whole.events)):
                self._outside_window += 1
            if selection.meta:
                self._metadata_keys.update(key for event in whole.events for key in event.metadata or ())
            selected = selection.part_of(whole)
            matches = matches_in(whole, selected, self._criteria) if selected.events else None
            if matches is not None:
                self._total += 1
                yield _Found(whole, selected, matches)

    def _last_time(self, found: _Found) -> float:
        if self._criteria.are_none:
            return found.selected.last_time or 0
        return max(match.event.time or 0 for match in found.matches)

    def _searched(self) -> Searched:
        """A store leaves out threads that ended before the window, and those that certainly do not match."""
        coverage = self._activity.coverage
        listed = self._threads_read if coverage.threads_in_window is None else coverage.threads_in_window
        not_listed = (coverage.threads_in_store or listed) - listed
        is_meta_unmet = bool(self._activity.selection.meta) and not self._total
        return Searched(
            total=self._total,
            searched=listed - self._outside_window,
            outside_window=self._outside_window + not_listed,
            metadata_keys=sorted(self._metadata_keys) if is_meta_unmet else None,
        )
