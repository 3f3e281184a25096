"""The threads of a store of checkpoints or sessions."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from ..checkpoints.records import Source, ThreadFilter
from ..display.text import listed
from ..errors import WrongCall
from ..events.coverage import Coverage
from ..events.drafts import Draft
from ..events.selection import Selection
from ..events.sorting import SortedLog
from ..events.threads import ThreadSource
from .reading import Reading


def open_checkpoints(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    return SortedLog(_checkpoints(reading), reading.coverage, {})  # TEMPORARY


def _checkpoints(reading: Reading) -> Iterator[Draft]:
    from ..checkpoints.sources import open_source

    coverage = reading.coverage
    with open_source(reading.backend) as source:
        coverage.can_tell |= source.can_tell
        coverage.label = (
            f"{'sessions' if 'runtime' in (origin := source.origin()) else 'checkpoints'} in {origin['source']}"
        )
        thread_ids = _choose_threads(source, reading.selection, coverage)
        coverage.threads_to_read = len(thread_ids)
        yield from source.events(thread_ids, coverage)
        if source.is_best_effort:
            coverage.remark(f"decoder: {source.origin()['decoder']}")


def _choose_threads(source: Source, selection: Selection, coverage: Coverage) -> Sequence[str]:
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
        coverage.label += f", threads active in the last {window.total_seconds() / 3600:g}h (--since goes further)"
    coverage.threads_in_window = len(thread_ids)
    if since is None or selection.mentions or selection.most_threads:
        coverage.threads_in_store = len(thread_ids) if since is None else source.thread_count()
    if not thread_ids and (newest := source.threads(ThreadFilter(1))) and newest.threads:
        coverage.last_activity = newest.threads[0].time
    wanted_ids = source.narrowed(thread_ids, selection.mentions, selection.meta)
    if since is None and selection.most_threads and (older := len(wanted_ids) - selection.most_threads) > 0:
        coverage.threads_in_window -= older
        coverage.remark(f"{older:,} older threads were not read; --since goes further")
        return wanted_ids[older:]
    return wanted_ids
