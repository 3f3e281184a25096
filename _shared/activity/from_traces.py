"""The threads of traces."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

from ..display.text import byte_size, listed
from ..errors import WrongCall
from ..events.completing import RecordKind
from ..events.coverage import Coverage
from ..events.drafts import Draft
from ..events.threads import ThreadSource
from ..files.inputs import InputFile, find_files
from ..spans.files import TraceFiles
from ..spans.sources import SpanSource, find_spans, is_a_server
from .choosing import Reading
from .joined import HasThread, SecondRecord

_FLAG = "--source traces"
_MOST_WAIT = 5.0  # seconds
_MOST_BYTES = 500_000_000  # about 20 seconds of parsing; one thread is found ten times as fast
_USUAL_RATIO = 10


def open_traces(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    from ..spans.threads import SpanThreads

    if (source := find_spans(reading.backend, reading.selection, reading.log.dates)) is None:
        raise WrongCall("no traces are named, and none were found", "give --file or --url, or set `traces`")
    threads = SpanThreads(reading.backend, source, reading.selection, reading.coverage, exits, reading.memory)
    reading.coverage.label = source.label
    return threads


def traces_beside(reading: Reading, has_thread: HasThread, exits: contextlib.ExitStack) -> SecondRecord | None:
    """The traces as a second record. A server is asked only for one thread, and is not waited for long."""
    backend = dataclasses.replace(reading.backend, timeout=min(reading.backend.timeout, _MOST_WAIT))
    wanted = reading.selection.thread_id
    if reading.choice.kind == "traces":
        return None
    if wanted is None and is_a_server(backend):
        reading.coverage.remark("the trace server is asked only with --thread-id, or alone with --source traces")
        _forget_spans(reading)
        return None
    source = None
    try:
        found = find_spans(backend, reading.selection, reading.log.dates)
        source = _worth_reading(found, reading) if isinstance(found, TraceFiles) else found
    finally:
        if source is None:
            _forget_spans(reading)
    if source is None:
        return None
    from ..spans.threads import SpansBeside

    coverage = Coverage()
    threads = SpansBeside(reading.backend, source, wanted, has_thread, coverage, exits, reading.memory)
    coverage.label = f"traces in {source.label}"
    kind = RecordKind("the traces", is_exact=True, has_steps=True)
    return SecondRecord(kind, threads, coverage, _FLAG, threads.origins, threads.may_hold)


def _forget_spans(reading: Reading) -> None:
    """Their files are gone, or no longer read."""
    if reading.memory is not None:
        from ..events.pieces import forget
        from ..spans.threads import KEPT_AS

        forget(reading.memory, KEPT_AS)


def _worth_reading(source: TraceFiles, reading: Reading) -> TraceFiles | None:
    """Not those that are the first record. Of files that were only found, the newest up to a size."""
    choice = reading.choice
    first = {file.path.resolve() for file in find_files(choice.names, choice.base)} if choice.kind == "files" else ()
    files = [file for file in source.files if file.path.resolve() not in first]
    if "traces" not in reading.backend.settings:
        most = _MOST_BYTES * (10 if reading.selection.thread_id else 1)
        sizes = itertools.accumulate(map(_expanded_size, files))
        kept = [file for file, size in zip(files, sizes, strict=True) if size <= most]
        if left_out := [file.name for file in files[len(kept) :]]:
            remedy = "name them in the `traces` setting to have them joined"
            reading.coverage.remark(f"not joined, being beyond {byte_size(most)}: {listed(left_out, 200)}; {remedy}")
        files = kept
    return TraceFiles(files, source.origin, source.dates) if files else None


def _expanded_size(file: InputFile) -> int:
    try:
        return file.path.stat().st_size * (_USUAL_RATIO if file.path.suffix in (".gz", ".zst", ".zstd") else 1)
    except OSError:
        return 0


def drafts_of_spans(reading: Reading, source: SpanSource) -> Iterator[Draft]:
    """For traces that are read together with logs."""
    from ..spans.threads import SpanThreads

    with contextlib.ExitStack() as exits:
        threads = SpanThreads(reading.backend, source, reading.selection, reading.coverage, exits)
        for made in threads.drafted(threads.versions()):
            reading.log.recorded[made.thread_id] = made.recorded()
            yield from made.drafts
