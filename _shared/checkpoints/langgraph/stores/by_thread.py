"""A store that is read a whole thread at a time. Each kind of it only has to list threads and fetch one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from ....databases.batches import BATCH_BYTES, pages_of
from ....display.text import BriefLabel
from ....errors import DAMAGE, Unreadable, describe
from ....events.threads import digest_of_stored
from ...records import ALL_THREADS, ThreadFilter
from ..decoders import Decoder
from ..entries import (
    ERROR,
    Contents,
    Entry,
    History,
    Key,
    ListedWrite,
    Store,
    StoredWrite,
    Write,
    unreadable_entry,
    values_in,
    whole_entry,
)
from ..histories import one_by_one

Loads = Callable[[str, Any], Any]  # from a type tag and its bytes
_PAGE = 50
_DAMAGED = "(damaged)"  # the id of the one checkpoint that a damaged thread is listed with
_THREADS_KEPT = 2 * _PAGE


@dataclass(frozen=True)
class Saved:
    """One checkpoint, not decoded yet."""

    key: Key
    parent_id: str | None
    checkpoint: Callable[[Loads], Any]
    metadata: Any
    writes: Sequence[StoredWrite]  # each task's in their order
    size: int | None = None

    def entry(self, decoder: Decoder) -> Entry:
        def skim(tag: str, data: Any) -> Any:
            return decoder.skim(tag, data) if isinstance(data, bytes) else data

        writes = [
            ListedWrite(row.task_id, row.path, row.channel, skim(row.tag, row.data) if row.channel == ERROR else None)
            for row in _in_order(self.writes)
        ]
        return whole_entry(self.key, self.parent_id, self.checkpoint(skim), self.metadata, writes, self.size)

    def as_stored(self) -> object:
        checkpoint = self.checkpoint(lambda tag, data: (tag, data))
        return self.key, self.parent_id, checkpoint, self.metadata, _in_order(self.writes)


class Threads(Protocol):
    label: str
    reader_label: str
    part: str = ""
    keeps_history: bool = True  # it may be known only once a thread was fetched

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        """Each thread's newest checkpoint, newest first. It may leave out those that `wanted` does not want."""

    def saved(self, thread_id: str) -> list[Saved]: ...

    def loss(self, thread_id: str) -> str | None:
        """As `Store.loss`, of a thread that was fetched."""
        return None

    def stored_apart(self, thread_id: str) -> object:
        """The values that `Saved.checkpoint` finds only by decoding a checkpoint, as they are stored."""
        return None

    def loads(self, decoder: Decoder, tag: str, data: Any) -> Any:
        return decoder.loads_typed((tag, data))


@dataclass(frozen=True)
class _Fetched:
    checkpoints: Mapping[Key, Saved]
    size: int
    damage: str | None = None  # why it has none


class ByThread(Store):
    def __init__(self, threads: Threads, decoder: Decoder, lacks: str | None = None) -> None:
        self.threads = threads
        self.decoder = decoder
        self.lacks = lacks
        self.label = threads.label
        self.part = threads.part
        self.reader_label = BriefLabel(threads.reader_label)
        self._kept: dict[str, _Fetched] = {}

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        thread = self._thread(thread_id)
        if thread.damage and not namespace:
            return {_DAMAGED: None}, True
        keys = sorted((key for key in thread.checkpoints if key.namespace == namespace), reverse=True)
        return {key.id: thread.checkpoints[key].parent_id for key in keys}, True

    def entries(self, keys: Sequence[Key]) -> dict[Key, Entry]:
        found = {}
        for key in keys:
            thread = self._thread(key.thread_id)
            if thread.damage:
                found[key] = unreadable_entry(key, thread.damage)
            elif key in thread.checkpoints:
                found[key] = thread.checkpoints[key].entry(self.decoder)
        return found

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        keys = self._listed(wanted)
        for listed_keys in pages_of(keys, _PAGE):
            page = [key for key in map(self._with_id, listed_keys) if key.id]
            yield page, None if wanted.statuses and self.lacks else len(keys)

    def thread_ids(self, since: datetime | None) -> list[str]:
        """`heads` may fetch each thread."""
        return [key.thread_id for key in self._listed(ThreadFilter(ALL_THREADS, since=since))]

    def namespaces(self, thread_id: str) -> list[tuple[Key, int]]:
        by_namespace: dict[str, list[Key]] = {}
        for key in sorted(self._thread(thread_id).checkpoints, key=lambda key: key.id, reverse=True):
            by_namespace.setdefault(key.namespace, []).append(key)
        return [(keys[0], len(keys)) for namespace, keys in by_namespace.items() if namespace]

    def failures(self, thread_ids: Sequence[str], namespace: str | None) -> list[Key]:
        saved = (saved for thread_id in thread_ids for saved in self._thread(thread_id).checkpoints.values())
        failed = (one.key for one in saved if any(write.channel == ERROR for write in one.writes))
        return [key for key in failed if namespace in (None, key.namespace)]

    def contents(self, key: Key) -> Contents:
        thread = self._thread(key.thread_id)
        if thread.damage:
            return Contents({}, [])
        if key not in thread.checkpoints:
            raise Unreadable(f"{self.label} listed checkpoint {key.id} but does not return it", "try again")
        return Contents(values_in(thread.checkpoints[key].checkpoint(self._loads)), self._writes(key))

    def threads_starting(self, prefix: str) -> list[str]:
        return [thread_id for thread_id in self.thread_ids(None) if thread_id.startswith(prefix)]

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        return one_by_one(self, thread_ids, self._writes)

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        """Each thread is fetched, but not decoded."""
        versions = {}
        for thread_id in thread_ids:
            thread = self._thread(thread_id)
            if thread.damage or thread.checkpoints:
                rows = [thread.checkpoints[key].as_stored() for key in sorted(thread.checkpoints)]
                apart = self.threads.stored_apart(thread_id)
                versions[thread_id] = digest_of_stored([thread.damage, self.loss(thread_id), rows, apart])
        return versions

    def loss(self, thread_id: str) -> str | None:
        return self.threads.loss(thread_id)

    def _listed(self, wanted: ThreadFilter) -> list[Key]:
        return [key for key, time in self.threads.heads(wanted) if wanted.is_in_age_range(time)]

    def _with_id(self, key: Key) -> Key:
        """A server lists its threads without their checkpoints."""
        if key.id:
            return key
        parents, _ = self.links(key.thread_id, "", 1)
        return key._replace(id=next(iter(parents), ""))

    def _thread(self, thread_id: str) -> _Fetched:
        kept = self._kept
        if thread_id not in kept:
            while len(kept) >= _THREADS_KEPT or sum(thread.size for thread in kept.values()) > BATCH_BYTES:
                del kept[next(iter(kept))]
            kept[thread_id] = self._fetch(thread_id)
        return kept[thread_id]

    def _fetch(self, thread_id: str) -> _Fetched:
        try:
            found = self.threads.saved(thread_id)
        except DAMAGE as error:
            return _Fetched({}, 0, f"a record of this thread is not as its saver writes it ({describe(error)})")
        self.keeps_history = self.threads.keeps_history
        return _Fetched({saved.key: saved for saved in found}, sum(saved.size or 0 for saved in found))

    def _loads(self, tag: str, data: Any) -> Any:
        """What came from a server's API is decoded already."""
        return self.threads.loads(self.decoder, tag, data) if isinstance(data, bytes) else data

    def _writes(self, key: Key) -> list[Write]:
        rows = _in_order(self._thread(key.thread_id).checkpoints[key].writes)
        return [Write(row.task_id, row.path, row.channel, self._loads(row.tag, row.data)) for row in rows]


def _in_order(writes: Sequence[StoredWrite]) -> list[StoredWrite]:
    return sorted(writes, key=lambda write: (write.path, write.task_id))
