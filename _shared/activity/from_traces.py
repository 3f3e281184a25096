"""The threads of traces."""

import contextlib
from collections.abc import Iterator

from ..errors import WrongCall
from ..events.drafts import Draft
from ..events.sorting import SortedLog
from ..events.threads import ThreadSource
from ..spans.conventions import threads_of
from ..spans.sources import SpanSource, find_spans
from .reading import Reading


def open_traces(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    if (source := find_spans(reading.backend, reading.selection)) is None:
        raise WrongCall("no traces are named", "give --file or --url, or set `traces`")
    return SortedLog(drafts_of_spans(reading, source), reading.coverage, {})


def drafts_of_spans(reading: Reading, source: SpanSource) -> Iterator[Draft]:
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
    yield from SpanEvents(reading.coverage, own_key, find_mapper(reading.backend), thread_id).read(spans)
    reading.coverage.label = source.label
    reading.coverage.skipped.update(source.skipped)
