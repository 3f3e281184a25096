"""The events of each kind of source. A reader is imported when it is needed, so that the others cost no time."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ..checkpoints.records import Source, ThreadFilter
from ..display.text import listed
from ..errors import Unreadable, WrongCall
from ..events.notes import Notes
from ..events.records import Event
from ..events.selection import Selection
from ..files.inputs import MAX_RECORD_MB, InputFile, Skipped, as_text, find_files
from ..logs.log import Log
from ..settings import Backend
from ..spans.conventions import threads_of
from ..spans.files import TraceFiles, holds_spans
from ..spans.sources import SpanSource, find_spans
from .choosing import Choice

_FORMS = "traces, a provider's messages, a coding agent's log, or CSV or JSON rows with a `tool` column"


@dataclass(frozen=True)
class Reading:
    backend: Backend
    selection: Selection
    choice: Choice
    log: Log

    @property
    def notes(self) -> Notes:
        return self.log.notes


def _files(reading: Reading) -> Iterator[Event]:
    """The files are found at once: importing a backend later changes the working directory."""
    files = find_files(reading.choice.names, reading.choice.base, reading.selection.max_mb or MAX_RECORD_MB)
    return _read_files(reading, files)


def _read_files(reading: Reading, files: Sequence[InputFile]) -> Iterator[Event]:
    from ..checkpoints.sessions import SessionSource
    from ..logs.files import LogFiles
    from ..sessions.files import sort_out

    notes, logs, traces = reading.notes, LogFiles(reading.log), []
    notes.label = label = listed([file.name for file in files], 200)
    stores, files = sort_out(files)
    for store in stores:
        notes.forms.add(store.runtime)
        notes.can_tell |= store.can_tell
        yield from SessionSource(store, label).events(list(store.files), notes)
        if not store.decoder.is_own:
            notes.remark(f"decoder: {store.decoder.label}")
    for file in files:
        with file.open(skipped := Skipped()) as stream:
            if holds_spans(stream.peek(1)[:65536] or b" "):
                traces.append(file)
                continue
            yield from logs.read(file, as_text(stream, functools.partial(_note_code_page, notes, file)))
        notes.skipped.update(skipped)
    yield from logs.finish()
    if traces:
        yield from _read_spans(reading, source := TraceFiles(traces, ""))
        notes.label = label
        notes.forms |= source.forms
    if not any(notes.forms):
        why = (
            listed(notes.skipped.lines(), 600, "; ") if notes.skipped.found else "it is empty, or has only bookkeeping"
        )
        raise Unreadable(f"no calls in {label}: {why}", f"give {_FORMS}; --column tool=NAME maps another name")


def _note_code_page(notes: Notes, file: InputFile, name: str) -> None:
    notes.remark(f"{file.name} has lines that are not UTF-8, read as {name}; if letters look wrong, save it as UTF-8")


def _traces(reading: Reading) -> Iterator[Event]:
    if (source := find_spans(reading.backend, reading.selection)) is None:
        raise WrongCall("no traces are named", "give --file or --url, or set `traces`")
    return _read_spans(reading, source)


def _read_spans(reading: Reading, source: SpanSource) -> Iterator[Event]:
    from ..spans.events import SpanEvents
    from ..spans.mapping import find_mapper
    from ..spans.selection import by_thread

    own_key, thread_id = reading.backend.get("thread_attribute"), reading.selection.thread_id
    if thread_id is None:
        spans = source.everything(reading.selection.since)
    else:
        try:
            own = by_thread(source, thread_id, own_key).spans
            spans = iter(own)
            named = [name for span in own for name in threads_of(span, own_key) if name.startswith(thread_id)]
            thread_id = min(named, key=len)
        except WrongCall:  # a trace without a thread is a run under its own id
            if not (trace := source.of_traces([thread_id])):
                raise
            spans = iter(trace)
    yield from SpanEvents(reading.notes, own_key, find_mapper(reading.backend), thread_id).read(spans)
    reading.notes.label = source.label
    reading.notes.skipped.update(source.skipped)


def _table(reading: Reading) -> Iterator[Event]:
    from ..databases import connect_postgres
    from ..logs.table import read_table

    with contextlib.ExitStack() as exits:
        database, name = connect_postgres(reading.backend, exits), reading.choice.names[0]
        reading.notes.label = f"{name} in {database.label}"
        yield from read_table(database, name, reading.log, reading.selection)


def _checkpoints(reading: Reading) -> Iterator[Event]:
    from ..checkpoints.sources import open_source

    notes = reading.notes
    with open_source(reading.backend) as source:
        notes.can_tell |= source.can_tell
        notes.label = (
            f"{'sessions' if 'runtime' in (origin := source.origin()) else 'checkpoints'} in {origin['source']}"
        )
        thread_ids = _choose_threads(source, reading.selection, notes)
        notes.threads_to_read = len(thread_ids)
        yield from source.events(thread_ids, notes)
        if source.is_best_effort:
            notes.remark(f"decoder: {source.origin()['decoder']}")


def _choose_threads(source: Source, selection: Selection, notes: Notes) -> Sequence[str]:
    if (wanted := selection.thread_id) is not None:
        if source.thread(wanted, depth=1).ids or source.namespaces(wanted):
            return [wanted]
        if len(starting := source.threads_starting(wanted)) == 1:
            return starting
        remedy = f"give one of: {listed([*map(repr, starting)])}" if starting else "agent-debug-search finds threads"
        raise WrongCall(f"{source.origin()['source']} has no thread {wanted!r}", remedy)
    window = None if selection.since or selection.until else selection.usual_window
    since = datetime.now(UTC) - window if window else selection.since
    if (thread_ids := source.thread_ids(since)) is None:
        raise WrongCall("this reader cannot list its threads", "give --thread-id")
    if window:
        notes.label += f", threads active in the last {window.total_seconds() / 3600:g}h (--since goes further)"
    notes.threads_in_window = len(thread_ids)
    if since is None or selection.mentions or selection.most_threads:
        notes.threads_in_store = len(thread_ids) if since is None else source.thread_count()
    if not thread_ids and (newest := source.threads(ThreadFilter(1))) and newest.threads:
        notes.last_activity = newest.threads[0].time
    wanted_ids = source.narrowed(thread_ids, selection.mentions, selection.meta)
    if since is None and selection.most_threads and (older := len(wanted_ids) - selection.most_threads) > 0:
        notes.threads_in_window -= older
        notes.remark(f"{older:,} older threads were not read; --since goes further")
        return wanted_ids[older:]
    return wanted_ids


READERS: dict[str, Callable[[Reading], Iterator[Event]]] = {
    "files": _files,
    "table": _table,
    "traces": _traces,
    "checkpoints": _checkpoints,
}
