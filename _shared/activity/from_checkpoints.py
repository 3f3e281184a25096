"""The threads of a store of checkpoints or sessions."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ..checkpoints.records import ThreadFilter, ThreadStore
from ..databases.batches import pages_of
from ..display.text import listed
from ..errors import NoThread, NotThere, SkillError, WrongCall
from ..events.coverage import Coverage
from ..events.matching import Finder
from ..events.releases import RELEASE
from ..events.selection import Selection
from ..events.threads import LazyVersions, Thread, ThreadSource
from ..sessions.stores import find_store
from .choosing import Criterion, Narrowing, Reading

_FEW = 20


def open_checkpoints(reading: Reading, exits: contextlib.ExitStack) -> ThreadSource:
    from ..checkpoints.sources import open_source

    store = exits.enter_context(open_source(reading.backend))
    store.describe(reading.coverage)
    return SelectedThreads(store, reading.selection, reading.coverage, reading.narrowing)


def is_without_a_store(reading: Reading, error: SkillError) -> bool:
    """Whether opening it failed because there is none. One that is down is not replaced by another record."""
    backend = reading.backend
    if reading.choice.kind != "checkpoints" or backend.settings.keys() & {"reader", "saver", "table"}:
        return False
    return isinstance(error, NotThere) or find_store(backend) is None


@dataclass
class SelectedThreads:
    store: ThreadStore
    selection: Selection
    coverage: Coverage
    narrowing: Narrowing

    def versions(self) -> Mapping[str, str]:
        thread_ids = _choose_threads(self.store, self.selection, self.coverage, self.narrowing)
        tokens = functools.cache(lambda: self.store.versions(thread_ids))
        return LazyVersions(thread_ids, lambda thread_id: tokens().get(thread_id, "deleted"))

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        return self.store.read(ids, self.coverage)

    def has(self, thread_id: str) -> bool:
        """Whatever the selection is."""
        return _has_thread(self.store, thread_id)

    def others(self, read: Sequence[str], count: int) -> Iterator[Thread]:
        """Whatever the selection is. They are read a few at a time, since the caller may soon have seen enough."""
        ids = self.store.neighbours(read[0], count) if len(read) == 1 else None
        if ids is None:
            listing = self.store.threads(ThreadFilter(count))
            known = set(read)
            ids = [found.thread_id for found in listing.threads if found.thread_id not in known] if listing else []
        for page in pages_of(ids, _FEW):
            yield from self.store.read(page, Coverage())


def _has_thread(store: ThreadStore, thread_id: str) -> bool:
    return bool(store.thread(thread_id, depth=1).ids or store.namespaces(thread_id))


def _choose_threads(
    source: ThreadStore, selection: Selection, coverage: Coverage, narrowing: Narrowing
) -> Sequence[str]:
    if (wanted := selection.thread_id) is not None:
        if _has_thread(source, wanted):
            return [wanted]
        if len(starting := source.threads_starting(wanted)) == 1:
            return starting
        cause = f"{source.origin()['source']} has no thread {wanted!r}"
        if starting:
            raise WrongCall(cause, f"give one of: {listed([*map(repr, starting)])}")
        raise NoThread(cause, "agent-debug-search finds threads")
    window = None if selection.since or selection.until else selection.usual_window
    since = datetime.now(UTC) - window if window else selection.since
    if (thread_ids := source.thread_ids(since)) is None:
        raise WrongCall("this reader cannot list its threads", "give --thread-id")
    if window:
        coverage.usual_since = since
        coverage.label += f", threads active in the last {window.total_seconds() / 3600:g}h (--since goes further)"
    coverage.threads_in_window = len(thread_ids)
    if since is None or selection.mentions or selection.most_threads:
        coverage.threads_in_store = len(thread_ids) if since is None else source.thread_count()
    if not thread_ids and (newest := source.threads(ThreadFilter(1))) and newest.threads:
        coverage.last_activity = newest.threads[0].time
    wanted_ids = _narrowed(source, thread_ids, selection, narrowing)
    if since is None and selection.most_threads and (older := len(wanted_ids) - selection.most_threads) > 0:
        coverage.threads_in_window -= older
        coverage.remark(f"{older:,} older threads were not read; --since goes further")
        return wanted_ids[older:]
    return wanted_ids


def _narrowed(store: ThreadStore, listed: Sequence[str], selection: Selection, narrowing: Narrowing) -> Sequence[str]:
    """Each text and each key may be met in another record of the thread."""
    meta = {key: value for key, value in selection.meta.items() if key != RELEASE}
    narrowing.listed = set(listed)
    if not narrowing.second_records:
        if narrowing.by_index and selection.mentions and store.narrows:
            return store.narrowed(narrowing.by_index(listed, selection.mentions), (), meta)
        return store.narrowed(listed, selection.mentions, meta)
    in_store: dict[Criterion, Sequence[str]] = {}
    for text in selection.mentions:
        criterion = Criterion(text, Finder(text).in_thread)
        in_store[criterion] = store.narrowed(listed, [text], {})
    for key, value in meta.items():
        criterion = Criterion(value, functools.partial(_has_metadata, Selection(meta={key: value})))
        in_store[criterion] = store.narrowed(listed, (), {key: value})
    criteria = [criterion for criterion, kept in in_store.items() if len(kept) < len(listed)]
    in_others = [meeting(criteria) for meeting in narrowing.second_records] if criteria else []
    wanted = set(listed)
    for criterion, *others in zip(criteria, *in_others, strict=True):
        if None not in others:
            wanted &= set(in_store[criterion]).union(*others)
    narrowing.is_narrowed = len(wanted) < len(listed)
    return [thread_id for thread_id in listed if thread_id in wanted]


def _has_metadata(selection: Selection, thread: Thread) -> bool:
    return any(map(selection.holds, thread.events))
