"""Log files for an index, of which no more is parsed than their form demands."""

import contextlib
import copy
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..display.text import listed
from ..events.coverage import Coverage
from ..events.dates import Dates
from ..events.drafts import Draft
from ..events.pieces import (
    Add,
    Lines,
    NotInPieces,
    Parsed,
    Pieces,
    Summaries,
    digest_of_bytes,
    forget,
    quotes_nothing,
    recalled,
)
from ..events.sorting import SortedLog
from ..events.threads import Memory, Thread, digest_of
from ..files.inputs import Doubt, InputFile, Skipped
from ..logs.csv_files import Position, find_header
from ..logs.files import LogFiles
from ..logs.log import Log
from ..logs.row_events import CleanRow
from ..logs.rows import Rows
from ..sessions.files import sort_out
from ..spans.files import TraceFiles, begins_as_traces
from ..spans.threads import SpanThreads
from .choosing import Reading

_ROWS, _SPANS, _DRAFTS, _WHOLE = "rows of files", "spans of files", "threads of spans", "whole files"
Items = list[Draft | CleanRow]


class _Listed(NamedTuple):
    """A thread."""

    first_time: float
    token: str | None  # None if it has no events
    notes: Coverage | None  # from making its drafts


class RememberedLog:
    """It gives what `plain` would, the log that reads the files from their start into `rows`."""

    def __init__(
        self,
        reading: Reading,
        memory: Memory,
        files: Sequence[InputFile],
        rows: Rows,
        plain: SortedLog,
        exits: contextlib.ExitStack,
    ) -> None:
        self._reading = reading
        self._memory = memory
        self._files = files
        self._rows = rows
        self._plain = plain
        self._exits = exits
        self._log = log = reading.log
        limits = {file.limit for file in files}
        self._settings = digest_of((log.mapping, log.with_metadata, str(log.dates.zone), log.dates.order, limits))
        self._items_of: Callable[[str], Items] | None = None  # where a thread can be read by itself
        self._loaded = SortedLog((), log.coverage, log.recorded, rows.drafts_of, log.mark_branches, rows.context_of)
        self._has_loaded = self._loaded.versions()

    def versions(self) -> Mapping[str, str]:
        return self._versions

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        for thread_id in filter(self._versions.__contains__, ids):
            with _noted_apart(self._log.coverage):  # `versions` has given these notes
                if self._items_of is None:
                    self._plain.versions()
                elif thread_id not in self._has_loaded:
                    self._loaded.add(self._items_of(thread_id))
            yield from (self._loaded if self._items_of else self._plain).read([thread_id])

    @cached_property
    def _versions(self) -> Mapping[str, str]:
        traces = list(filter(_has_traces, self._files))
        if traces and self._reading.selection.thread_id is not None:  # which is found without parsing the rest
            return self._plain.versions()
        used: Sequence[str] = ()
        try:
            used, versions = self._by_their_form(traces)
        finally:  # also if they are refused, as when they have been emptied
            for name in {_ROWS, _SPANS, _DRAFTS, _WHOLE}.difference(used):
                forget(self._memory, name)
        return versions

    def _by_their_form(self, traces: Sequence[InputFile]) -> tuple[Sequence[str], Mapping[str, str]]:
        """With the names of what it keeps in the memory."""
        # A runtime's own code, or the user's, may change while the files do not.
        is_by_other_code = sort_out(self._files)[0] or (traces and "span_mapper" in self._reading.backend.settings)
        if is_by_other_code or any(file.spool for file in self._files):
            return (), self._plain.versions()
        if len(traces) == len(self._files):
            return (_SPANS, _DRAFTS), self._of_traces()
        is_unchanged = self._memory.recall(_WHOLE) and recalled(self._memory, _WHOLE, self._digest_of_all)
        if not (traces or is_unchanged):
            with contextlib.suppress(NotInPieces):
                return (_ROWS,), self._of_rows()
        return (_WHOLE,), self._of_whole_files()

    @cached_property
    def _digest_of_all(self) -> str:
        backend = self._reading.backend
        contents = [(file.name, _digest_of_file(file)) for file in self._files]
        return digest_of((contents, self._settings, backend.get("thread_attribute"), backend.get("span_nodes")))

    def _of_whole_files(self) -> Mapping[str, str]:
        """For formats in which a line's meaning depends on earlier lines and files."""
        if (kept := recalled(self._memory, _WHOLE, self._digest_of_all)) is None:
            with _noted_apart(self._log.coverage) as notes:
                kept = dict(self._plain.versions()), notes, self._log.dates.order
            self._memory.remember(_WHOLE, (self._digest_of_all, kept) if quotes_nothing(notes) else None)
        versions, notes, self._log.dates.order = kept
        _add_notes(self._log.coverage, notes)
        return dict(versions)

    def _of_traces(self) -> Mapping[str, str]:
        reading = self._reading
        source = TraceFiles(self._files, "", self._log.dates)
        self._log.coverage.label = listed([file.name for file in self._files], 200)
        threads = SpanThreads(
            reading.backend, source, reading.selection, reading.coverage, self._exits, self._memory, _SPANS
        )
        self._log.coverage.forms |= source.forms

        def items_of(thread_id: str) -> Items:
            for made in threads.drafted([thread_id]):
                self._log.recorded[thread_id] = made.recorded()
                return list(made.drafts)
            return []

        summaries = Summaries(self._memory.recall(_DRAFTS) or {})
        versions = self._listed(threads.versions(), items_of, summaries)
        if summaries.have_changed():
            self._memory.remember(_DRAFTS, summaries.current)
        return versions

    def _of_rows(self) -> Mapping[str, str]:
        log = self._log
        parser = _RowParser(log)
        pieces = Pieces(self._memory, _ROWS, self._settings, parser.parse)
        notes = Coverage(label=listed([file.name for file in self._files], 200))
        learned = self._rows.learned()
        count = 0
        for file in self._files:
            with file.open(Skipped()) as stream:
                header, _ = find_header(file.lines(stream), log.mapping)
            of_file = Skipped()
            for parsed in pieces.read(file, (learned, Position(header))):
                _add_notes(notes, parsed.notes.coverage)
                of_file.update(parsed.notes.skipped)
                count += parsed.notes.rows
                learned, _ = parsed.state
            notes.skipped.update(of_file)
        if not notes.forms:  # the usual reading says why
            raise NotInPieces

        def items_of(thread_id: str) -> Items:
            items = list(pieces.items(thread_id))
            if doubts := [item for item in items if isinstance(item, Doubt)]:
                log.add_doubts(thread_id, doubts)
            return [CleanRow._make(item) for item in items if not isinstance(item, Doubt)]

        _add_notes(log.coverage, notes)
        self._rows.resume(learned, count)
        self._rows.finish()
        made_from = {name: (ids, learned.has_rows_of_results) for name, ids in pieces.by_key.items()}
        versions = self._listed(made_from, items_of, pieces.summaries)
        pieces.save()
        return versions

    def _listed(
        self, made_from: Mapping[str, Any], items_of: Callable[[str], Items], summaries: Summaries
    ) -> Mapping[str, str]:
        """In the order of a `SortedLog`. Only the threads that are made from something new are loaded."""
        self._items_of = items_of
        threads = {}
        for thread_id, sources in made_from.items():
            threads[thread_id] = thread = summaries.get(thread_id, sources) or self._load(thread_id, items_of)
            if thread.notes:
                _add_notes(self._log.coverage, thread.notes)
            if not thread.notes or quotes_nothing(thread.notes):
                summaries.keep(thread_id, sources, thread)
        in_order = sorted(threads.items(), key=lambda pair: pair[1].first_time)
        return {thread_id: thread.token for thread_id, thread in in_order if thread.token}

    def _load(self, thread_id: str, items_of: Callable[[str], Items]) -> _Listed:
        with _noted_apart(self._log.coverage) as notes:
            items = items_of(thread_id)
        self._loaded.add(items)
        times = [item.time for item in items if type(item.time) is float and item.time < math.inf]
        token = self._has_loaded[thread_id] if items else None
        return _Listed(min(times, default=-math.inf), token, None if notes == Coverage() else notes)


class _RowNotes(NamedTuple):
    coverage: Coverage
    skipped: Skipped  # the file's own
    rows: int


class _RowParser:
    """With a log of its own, which it sets back to where each piece begins."""

    def __init__(self, like: Log) -> None:
        coverage = Coverage()
        self._log = Log(coverage, Dates(coverage, like.dates.zone), like.mapping, like.with_metadata)
        self._rows = Rows(self._log)
        self._logs = LogFiles(self._log, self._rows)

    def parse(self, file: InputFile, lines: Lines | None, state: Any, add: Add) -> Parsed:
        log = self._log
        learned, position = state
        position = copy.deepcopy(position)
        self._rows.resume(learned, 0)
        log.recorded.clear()
        log.ready.clear()  # of a piece that turned out not to be plain text
        skipped = Skipped()
        thread_ids = set()
        with _noted_apart(log.coverage) as notes:
            for row in self._whole(file) if lines is None else self._logs.read_on(file, lines, position, skipped):
                if not isinstance(row, CleanRow):
                    raise NotInPieces
                thread_ids.add(row.thread_id)
                add(row.thread_id, tuple(row))
        # A status that is quoted is in the state from here on, and a damaged line may have been another format's.
        is_plain = quotes_nothing(Coverage(skipped=skipped, lacks=notes.lacks))
        if not (is_plain and self._logs.has_read_only_rows(notes) and thread_ids.issuperset(log.recorded)):
            raise NotInPieces
        for thread_id, recorded in log.recorded.items():
            for doubt in recorded.doubts:
                add(thread_id, doubt)
        learned = learned if (now := self._rows.learned()) == learned else now  # so that it is pickled once
        return Parsed(_RowNotes(notes, skipped, self._rows.count), quotes_nothing(notes), (learned, position))

    def _whole(self, file: InputFile) -> Iterator[Draft | CleanRow]:
        with file.open(skipped := Skipped()) as stream:
            yield from self._logs.read(file, stream, skipped)


def _has_traces(file: InputFile) -> bool:
    with file.open(Skipped()) as stream:
        return begins_as_traces(stream)


def _digest_of_file(file: InputFile) -> bytes:
    with file.open_as_stored() as stream:
        return digest_of_bytes(stream, 0, os.fstat(stream.fileno()).st_size)


@contextlib.contextmanager
def _noted_apart(coverage: Coverage) -> Iterator[Coverage]:
    """What readers note in `coverage` meanwhile ends up in the one that is given."""
    before = dict(vars(coverage))
    notes = Coverage()
    vars(coverage).update(vars(notes))
    try:
        yield notes
    finally:
        vars(notes).update(vars(coverage))
        vars(coverage).update(before)


def _add_notes(coverage: Coverage, notes: Coverage) -> None:
    """All that a reader of files can note."""
    coverage.label = notes.label or coverage.label
    coverage.hidden = notes.hidden or coverage.hidden
    coverage.can_tell |= notes.can_tell
    coverage.forms |= notes.forms
    coverage.skipped.update(notes.skipped)
    coverage.lacks.update(notes.lacks)
    coverage.remarks |= notes.remarks
    coverage.limits |= notes.limits
    coverage.is_unordered |= notes.is_unordered
    coverage.has_threads_in_order |= notes.has_threads_in_order
    coverage.has_times_without_zone |= notes.has_times_without_zone
