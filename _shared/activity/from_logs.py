"""The threads of log files, or of the user's own tables of calls and usage."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from ..databases.discovery import connect_postgres, find_database
from ..databases.log_tables import tables_with_indexes
from ..databases.urls import PostgresAddress
from ..display.text import listed, shell_word
from ..errors import NoEvents, Unreadable, WrongCall
from ..events.completing import RecordKind
from ..events.coverage import Coverage
from ..events.dates import Dates
from ..events.drafts import Draft
from ..events.selection import Selection
from ..events.sorting import SortedLog
from ..events.threads import ThreadSource
from ..events.verdicts import Verdicts
from ..files.inputs import MAX_RECORD_MB, InputFile, Skipped, find_files
from ..logs.discovery import find_log_tables
from ..logs.log import Log
from ..logs.row_events import CleanRow, linked_to_replies
from ..logs.rows import Rows
from ..settings import Backend
from ..spans.files import TraceFiles, begins_as_traces
from .choosing import Reading
from .from_traces import drafts_of_spans
from .joined import HasThread, SecondRecord

_LONGEST_TURN = timedelta(hours=1)
_EMPTY = "it is empty, or has only bookkeeping"
_FORMS = "traces, a provider's messages, a coding agent's log, or CSV or JSON rows with a `tool` column"


def open_files(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    files = find_files(reading.choice.names, reading.choice.base, reading.selection.max_mb or MAX_RECORD_MB)
    rows = Rows(reading.log)
    log = reading.log
    items = _read_files(reading, files, rows)
    plain = SortedLog(items, log.coverage, log.recorded, rows.drafts_of, log.mark_branches, rows.context_of)
    if reading.memory is None:
        return plain
    from .remembered_logs import RememberedLog

    return RememberedLog(reading, reading.memory, files, rows, plain, exits)


def open_table(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    rows = Rows(reading.log)

    def of_several(of_thread: list[tuple[Any, ...]]) -> list[Draft]:
        return linked_to_replies(rows.drafts_of_tables(of_thread))

    are_several = len(reading.choice.names) > 1
    return SortedLog(
        _read_tables(reading, rows),
        reading.coverage,
        reading.log.recorded,
        of_several if are_several else rows.drafts_of,
        context_of=lambda thread_id: (are_several, rows.context_of(thread_id)),
    )


def tables_beside(reading: Reading, has_thread: HasThread, exits: contextlib.ExitStack) -> SecondRecord | None:
    """Beside a store, the backend's tables of calls and usage that hold its threads' ids."""
    from ..logs.table import LogTables, column_of_known_threads

    backend = reading.backend
    if reading.choice.kind != "checkpoints" or not may_have_tables(backend):
        return None
    coverage = Coverage()
    dates = Dates(coverage, reading.log.dates.zone, reading.log.dates.order)
    log = Log(coverage, dates, reading.log.mapping, reading.log.with_metadata)
    rows = Rows(log)
    with contextlib.ExitStack() as own_exits:
        database = connect_postgres(backend, own_exits)
        named = reading.choice.names
        if named:
            tables = tables_with_indexes(database, named)
        else:
            tables = list(find_log_tables(database, log.mapping, backend.get("schema")).tables)
        columns = {table.name: column_of_known_threads(database, table, log.mapping, has_thread) for table in tables}
        threads = {name: column for name, column in columns.items() if column}
        if others := [name for name in columns if name not in threads]:
            why = "no column holds the store's threads"
            reading.coverage.remark(f"not joined, as {why}: {listed(others, 200)}; --table reads one alone")
        if not threads:
            return None
        tables = [table for table in tables if table.name in threads]
        selection = _with_whole_turns(reading.selection)
        items = LogTables(database, tables, rows, selection, are_named=bool(named), threads=threads).read()
        coverage.label = listed(list(threads), 200)
        source = SortedLog(items, coverage, log.recorded, rows.drafts_of_tables, context_of=rows.context_of)
        source.versions()
    if len(threads) == 1:  # the `source:` line names other records too
        coverage.remarks = {f"{coverage.label}: {text}": None for text in coverage.remarks}
    if coverage.hidden:
        reading.coverage.remark(coverage.hidden)
    return SecondRecord(RecordKind("the tables"), source, coverage, f"--table {' '.join(map(shell_word, threads))}")


def may_have_tables(backend: Backend) -> bool:
    return "activity.table" not in backend.switched_off and isinstance(find_database(backend), PostgresAddress)


def _with_whole_turns(selection: Selection) -> Selection:
    """A turn that lacks its first rows would seem to disagree with the store."""
    since = selection.since
    if selection.usual_window and not (since or selection.until or selection.thread_id):
        since = datetime.now(UTC) - selection.usual_window
    return dataclasses.replace(selection, since=since and since - _LONGEST_TURN)


def _read_files(reading: Reading, files: Sequence[InputFile], rows: Rows) -> Iterator[Draft | CleanRow]:
    from ..checkpoints.sessions import SessionSource
    from ..logs.files import LogFiles
    from ..sessions.files import sort_out

    coverage = reading.coverage
    logs = LogFiles(reading.log, rows)
    traces = []
    coverage.label = label = listed([file.name for file in files], 200)
    stores, files = sort_out(files)
    for store in stores:
        coverage.forms.add(store.runtime)
        coverage.can_tell |= store.can_tell
        yield from SessionSource(store, label, Verdicts(reading.backend)).events(list(store.files), coverage)
        if not store.decoder.is_own:
            coverage.remark(f"decoder: {store.decoder.label}")
    for file in files:
        with file.open(skipped := Skipped()) as stream:
            if begins_as_traces(stream):
                traces.append(file)
            else:
                yield from logs.read(file, stream, skipped)
    yield from logs.finish()
    if traces:
        yield from drafts_of_spans(reading, source := TraceFiles(traces, "", reading.log.dates))
        coverage.label = label
        coverage.forms |= source.forms
    if not any(coverage.forms):
        why = listed(coverage.skipped.lines(), 600, "; ") if coverage.skipped.found else _EMPTY
        refusal = Unreadable if coverage.skipped.found else NoEvents
        raise refusal(f"no calls in {label}: {why}", f"give {_FORMS}; --column tool=NAME maps another name")


def _read_tables(reading: Reading, rows: Rows) -> Iterator[Draft | CleanRow]:
    from ..logs.table import LogTables

    choice = reading.choice
    if not choice.names:
        raise WrongCall("activity.table names no table", "name one, or set it to false")
    with contextlib.ExitStack() as exits:
        database = connect_postgres(reading.backend, exits)
        reading.coverage.label = f"{listed(choice.names, 200)} in {database.label}"
        if choice.found and choice.found.left_out:
            reading.coverage.remark(f"tables that were left out: {listed(choice.found.left_out, 300)}")
        tables = choice.found.tables if choice.found else tables_with_indexes(database, choice.names)
        yield from LogTables(database, tables, rows, reading.selection, are_named=not choice.found).read()
