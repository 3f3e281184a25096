"""The threads of log files, or of the user's own tables of calls and usage."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from ..display.text import listed
from ..errors import Unreadable, WrongCall
from ..events.coverage import Coverage
from ..events.drafts import Draft
from ..events.sorting import SortedLog
from ..events.threads import ThreadSource
from ..events.verdicts import Verdicts
from ..files.inputs import MAX_RECORD_MB, InputFile, Skipped, find_files
from ..logs.row_events import CleanRow
from ..logs.rows import Rows
from ..spans.files import TraceFiles, holds_spans
from .choosing import Reading
from .from_traces import drafts_of_spans

_EMPTY = "it is empty, or has only bookkeeping"
_FORMS = "traces, a provider's messages, a coding agent's log, or CSV or JSON rows with a `tool` column"


def open_files(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    files = find_files(reading.choice.names, reading.choice.base, reading.selection.max_mb or MAX_RECORD_MB)
    rows = Rows(reading.log)
    log = reading.log
    return SortedLog(_read_files(reading, files, rows), log.coverage, log.recorded, rows.drafts_of, log.mark_branches)


def open_table(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    rows = Rows(reading.log)
    drafts_of = rows.drafts_of_tables if len(reading.choice.names) > 1 else rows.drafts_of
    return SortedLog(_read_tables(reading, rows), reading.coverage, reading.log.recorded, drafts_of)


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
            if holds_spans(stream.peek(1)[:65536] or b" "):
                traces.append(file)
            else:
                lines = file.lines(stream, functools.partial(_note_code_page, coverage, file))
                yield from logs.read(file, lines, skipped)
    yield from logs.finish()
    if traces:
        yield from drafts_of_spans(reading, source := TraceFiles(traces, "", reading.log.dates))
        coverage.label = label
        coverage.forms |= source.forms
    if not any(coverage.forms):
        why = listed(coverage.skipped.lines(), 600, "; ") if coverage.skipped.found else _EMPTY
        raise Unreadable(f"no calls in {label}: {why}", f"give {_FORMS}; --column tool=NAME maps another name")


def _note_code_page(coverage: Coverage, file: InputFile, name: str) -> None:
    coverage.remark(
        f"{file.name} has lines that are not UTF-8, read as {name}; if letters look wrong, save it as UTF-8"
    )


def _read_tables(reading: Reading, rows: Rows) -> Iterator[Draft | CleanRow]:
    from ..databases import connect_postgres
    from ..databases.tables import find_table
    from ..logs.table import LogTables

    choice = reading.choice
    if not choice.names:
        raise WrongCall("activity.table names no table", "name one, or set it to false")
    with contextlib.ExitStack() as exits:
        database = connect_postgres(reading.backend, exits)
        reading.coverage.label = f"{listed(choice.names, 200)} in {database.label}"
        if choice.found and choice.found.left_out:
            reading.coverage.remark(f"tables that were left out: {listed(choice.found.left_out, 300)}")
        tables = choice.found.tables if choice.found else [find_table(database, name) for name in choice.names]
        distinct = list({table.oid: table for table in tables}.values())
        yield from LogTables(database, distinct, rows, reading.selection, are_named=not choice.found).read()
