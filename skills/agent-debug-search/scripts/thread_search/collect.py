"""Reading the threads, for a list of them, a query or an export."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from _shared.activity.answering import ThreadQuestion
from _shared.activity.sources import Activity
from _shared.checks.backend_queries import Query, fetch
from _shared.checks.event_table import EventTable
from _shared.checks.masked_events import ALL_COLUMNS, masked_columns, masked_table
from _shared.display import output
from _shared.display.report import Form
from _shared.display.values import Masked
from _shared.errors import SkillError
from _shared.events.threads import Thread
from _shared.files.new import new_file

from .hits import Hit, Hits
from .identifiers import Followed, FoundRow, Identifiers, is_identifier, open_tables
from .keys import Key
from .matches import Criteria, Match, TextOrKeys, matches_in

_MORE_IDS = 100


@dataclass(frozen=True)
class Searched:
    total: int  # of threads that were found
    searched: int
    outside_window: int
    metadata_keys: Sequence[str] | None  # those that were seen, if --meta was given and nothing was found
    followed: Sequence[Followed]  # the identifiers that were looked up, as no thread was found by them


@dataclass(frozen=True)
class BroughtTable:
    name: str
    source: str
    row_count: int
    masked_columns: Sequence[str]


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
    tables: Sequence[BroughtTable]
    columns: Sequence[str] | None
    rows: Sequence[Sequence[Any]] | None
    row_count: int | None


class _Found(NamedTuple):
    whole: Thread
    selected: Thread
    matches: Sequence[Match]


class Search:
    def __init__(self, activity: Activity, criteria: Criteria, form: Form) -> None:
        self.activity = activity  # the one that was read last
        self._criteria = criteria
        self._form = form
        self._texts = {text: TextOrKeys(text) for text in criteria.texts}
        self._followed: list[Followed] = []
        self._notes: list[str] = []
        self._threads_read = 0
        self._outside_window = 0
        self._total = 0
        self._metadata_keys: set[str] = set()

    def about(self) -> dict[str, Any]:
        about = self.activity.about()
        return about | {"notes": [*self._notes, *about["notes"]]}

    def listing(self, transcript_command: str) -> Listing:
        hits = Hits(self._form, transcript_command)
        with output.progress("searching", self._progress):
            for found in self._found():
                hits.add(found.whole, found.selected, found.matches, self._last_time(found))
        return Listing(
            **vars(self._searched()),
            statuses=dict(hits.statuses.most_common()),
            threads=hits.shown(),
            more_threads=Masked(hits.next_ids(_MORE_IDS)),
        )

    def table(self, query: str | None, file_name: str | None, backend_queries: Sequence[Query]) -> Table:
        table = EventTable() if query else None
        brought = [self._bring(asked, table) for asked in backend_queries] if table else []
        if table and query:
            table.fill_only_for(query, self.activity.backend.timeout)
        with output.progress("searching", self._progress):
            if table and self._criteria.are_none and not (file_name or self.activity.selection.meta):
                event_count = self._fill_with_all(table)
            else:
                event_count = self._fill_with_found(table, file_name)
        answer = None
        if table and query:
            answer = table.ask(query, self._form.most_rows(200, None), self.activity.backend.timeout)
        return Table(
            **vars(self._searched()),
            event_count=event_count,
            export=file_name,
            tables=brought,
            columns=answer.columns if answer else None,
            rows=Masked(answer.rows) if answer else None,
            row_count=answer.total if answer else None,
        )

    def _fill_with_all(self, table: EventTable) -> int:
        """Gives the number of events. No thread need come here whole, and an index has every column ready."""
        activity = self.activity
        event_count = 0
        with contextlib.ExitStack() as exits:
            source = activity.open(exits)
            own = ThreadQuestion(partial(masked_columns, table.filled, self._form.show_secrets), is_kept=False)
            for answer in activity.answers(source, ALL_COLUMNS if activity.keeps_answers(source) else own):
                if answer.value:
                    added = table.add(answer.value)
                    event_count += added
                    self._threads_read += 1
                    self._total += bool(added)
                    self._outside_window += not added
        return event_count

    def _fill_with_found(self, table: EventTable | None, file_name: str | None) -> int:
        from .export import Export

        show_secrets = self._form.show_secrets
        event_count = 0
        with contextlib.ExitStack() as exits:
            export = Export(exits.enter_context(new_file(file_name)), show_secrets) if file_name else None
            for found in self._found():
                event_count += len(found.selected.events)
                if table:
                    table.add(masked_columns(table.filled, show_secrets, found.whole, found.selected))
                if export:
                    export.add(found.selected)
            if export:
                export.finish(self.activity.coverage)
        return event_count

    def _bring(self, query: Query, table: EventTable) -> BroughtTable:
        zone = self.activity.selection.timezone or self.activity.options.get("timezone")
        fetched = fetch(self.activity.backend, query, zone)
        masked = masked_table(fetched, self._form.show_secrets)
        table.add_table(masked)
        self._notes += fetched.notes
        return BroughtTable(query.name, fetched.source, len(masked.rows), masked.masked_columns)

    def _progress(self) -> str:
        return self.activity.coverage.progress()

    def _found(self) -> Iterator[_Found]:
        yield from self._read()
        texts = [text for text, met in self._texts.items() if not met.threads and is_identifier(text.strip())]
        if not texts or not self._searched().searched:
            return
        with contextlib.ExitStack() as exits:
            try:
                tables = open_tables(self.activity.backend, self.activity.selection, exits)
                rows = {text: tables.rows_holding(text) for text in texts} if tables else {}
            except SkillError as error:
                self._notes.append(f"the backend's tables were not searched: {error.cause}")
                return
            if tables and tables.tables:
                yield from self._follow(rows, tables)

    def _follow(self, rows: Mapping[str, Sequence[FoundRow]], tables: Identifiers) -> Iterator[_Found]:
        """By the rows' own keys. For a text of which no thread holds one, then by the keys a step away."""
        # With another text or a tool, the store may have left out threads that hold this one.
        is_absent = len(self._criteria.mentions) == 1
        keys = {text: [key for row in found for key in row.keys] for text, found in rows.items() if found}
        yield from self._read_by(keys, is_absent)
        unmet = [text for text in keys if not self._texts[text].threads]
        for row in (row for text in unmet for row in rows[text]):
            tables.take_steps(row)
        further = {text: [step.key for row in rows[text] for step in row.steps] for text in unmet}
        if any(further.values()):
            yield from self._read_by(keys | further, is_absent)
        for text, found in rows.items():
            threads = self._texts[text].threads_by_key
            self._followed.append(Followed(text, len(tables.tables), [row.followed(threads) for row in found]))
            for key in threads:
                tables.note_rivals(key)
        self._notes += tables.notes()

    def _read_by(self, keys: Mapping[str, Sequence[Key]], is_absent: bool) -> Iterator[_Found]:
        """Again. The store may leave out only threads that lack the one key, so that those with it are all counted."""
        self._texts = {text: TextOrKeys(text, keys.get(text, ())) for text in self._texts}
        spellings = [spelling for text in self._texts.values() for spelling in text.other_spellings]
        if not keys or (is_absent and not spellings):
            return
        mentions = spellings if is_absent and len(spellings) == 1 else []
        self.activity = Activity(self.activity.backend, dataclasses.replace(self.activity.selection, mentions=mentions))
        self._threads_read = 0
        self._outside_window = 0
        yield from self._read()

    def _read(self) -> Iterator[_Found]:
        selection = self.activity.selection
        for whole in self.activity.whole_threads():
            if not whole.events:
                continue
            self._threads_read += 1
            if not any(map(selection.is_in_window, whole.events)):
                self._outside_window += 1
            if selection.meta:
                self._metadata_keys.update(key for event in whole.events for key in event.metadata or ())
            selected = selection.part_of(whole)
            matches = matches_in(whole, selected, self._criteria, self._texts.values()) if selected.events else None
            if matches is not None:
                self._total += 1
                yield _Found(whole, selected, matches)

    def _last_time(self, found: _Found) -> float:
        if self._criteria.are_none:
            return found.selected.last_time or 0
        return max(match.event.time or 0 for match in found.matches)

    def _searched(self) -> Searched:
        """A store leaves out threads that ended before the window, and those that certainly do not match."""
        coverage = self.activity.coverage
        read = self._threads_read + coverage.threads_passed_over
        outside_window = self._outside_window + coverage.passed_over_outside
        listed = read if coverage.threads_in_window is None else coverage.threads_in_window
        not_listed = (coverage.threads_in_store or listed) - listed
        is_meta_unmet = bool(self.activity.selection.meta) and not self._total
        return Searched(
            total=self._total,
            searched=listed - outside_window,
            outside_window=outside_window + not_listed,
            metadata_keys=sorted(self._metadata_keys) if is_meta_unmet else None,
            followed=self._followed,
        )
