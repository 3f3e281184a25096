"""A store that is read a whole thread at a time. Each kind of it only has to list threads and fetch one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from ....databases.batches import BATCH_BYTES
from ....display.text import Usual
from ....display.values import Undecodable
from ....errors import DAMAGE, Unreadable, describe
from ...records import ThreadFilter
from ..decoders import Decoder
from ..entries import ERROR, Contents, Entry, History, Key, Write, in_age_range, values_in, whole_entry
from ..histories import one_by_one

Loads = Callable[[str, Any], Any]  # from a type tag and its bytes
_PAGE = 50
_DAMAGED = "(damaged)"
_THREADS_KEPT = 2 * _PAGE


class StoredWrite(NamedTuple):
    task_id: str
    path: str
    channel: str
    tag: str
    data: Any


@dataclass(frozen=True)
class Saved:
    """One checkpoint, not decoded yet."""

    key: Key
    parent_id: str | None
    checkpoint: Callable[[Loads], Any]
    metadata: Any
    writes: Sequence[StoredWrite]  # each task's in their order
    size: int | None = None


class Threads(Protocol):
    label: str
    reader_label: str

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        """Each thread's newest checkpoint, newest first. It may leave out those that `wanted` does not want."""

    def saved(self, thread_id: str) -> list[Saved]: ...

    def loads(self, decoder: Decoder, tag: str, data: Any) -> Any: ...


class ByThread:
    keeps_history = True
    can_be_written = False
    hidden: str | None = None

    def __init__(self, threads: Threads, decoder: Decoder, lacks: str | None = None) -> None:
        self.threads = threads
        self.decoder = decoder
        self.lacks = lacks
        self.label = threads.label
        self.reader_label: str = Usual(threads.reader_label)
        self._kept: dict[str, dict[Key, Saved]] = {}
        self._sizes: dict[str, int] = {}

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        own = self._of(thread_id)
        return {key.id: own[key].parent_id for key in sorted(own, reverse=True) if key.namespace == namespace}, True

    def entries(self, keys: Sequence[Key], *, details: bool) -> dict[Key, Entry]:
        found = ((key, self._saved(key)) for key in keys)
        return {key: self._entry(saved) for key, saved in found if saved}

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        keys = [key for key, time in self.threads.heads(wanted) if in_age_range(time, wanted)]
        for start in range(0, len(keys), _PAGE):
            page = [key for key in map(self._with_id, keys[start : start + _PAGE]) if key.id]
            yield page, None if wanted.statuses and self.lacks else len(keys)

    def thread_ids(self, since: datetime | None) -> list[str]:
        wanted = ThreadFilter(10**9, since=since)
        return [key.thread_id for key, time in self.threads.heads(wanted) if in_age_range(time, wanted)]

    def namespaces(self, thread_id: str) -> list[tuple[Key, int]]:
        by_namespace: dict[str, list[Key]] = {}
        for key in sorted(self._of(thread_id), key=lambda key: key.id, reverse=True):
            by_namespace.setdefault(key.namespace, []).append(key)
        return [(keys[0], len(keys)) for namespace, keys in by_namespace.items() if namespace]

    def failures(self, thread_ids: Sequence[str], namespace: str | None) -> list[Key]:
        saved = (saved for thread_id in thread_ids for saved in self._of(thread_id).values())
        failed = (one.key for one in saved if any(write.channel == ERROR for write in one.writes))
        return [key for key in failed if namespace in (None, key.namespace)]

    def contents(self, key: Key) -> Contents:
        if (saved := self._saved(key)) is None:
            raise Unreadable(f"{self.label} listed checkpoint {key.id} but does not return it", "try again")
        return Contents(values_in(saved.checkpoint(self._loads)), self._writes(saved.key) if saved.writes else [])

    def states(self, keys: Sequence[Key]) -> Iterator[tuple[Key, Mapping[str, Any]]]:
        return ((key, self.contents(key).values) for key in keys)

    def threads_starting(self, prefix: str) -> list[str]:
        return [key.thread_id for key, _ in self.threads.heads(ThreadFilter(10**9)) if key.thread_id.startswith(prefix)]

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        return thread_ids

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        return one_by_one(self, thread_ids, self._writes)

    def delta_history(self, key: Key, channel: str) -> None:
        """The thread walks its checkpoints instead."""

    def elsewhere(self, thread_id: str) -> None:
        """It is one place."""

    def release(self) -> None:
        """Nothing is held between requests."""

    def _with_id(self, key: Key) -> Key:
        """A server lists its threads without their checkpoints."""
        return key if key.id else key._replace(id=next(iter(self.links(key.thread_id, "", 1)[0]), ""))

    def _of(self, thread_id: str) -> dict[Key, Saved]:
        if thread_id not in self._kept:
            while len(self._kept) >= _THREADS_KEPT or sum(self._sizes.values()) > BATCH_BYTES:
                oldest = next(iter(self._kept))
                del self._kept[oldest], self._sizes[oldest]
            self._kept[thread_id] = {saved.key: saved for saved in self._fetch(thread_id)}
            self._sizes[thread_id] = sum(saved.size or 0 for saved in self._kept[thread_id].values())
        return self._kept[thread_id]

    def _fetch(self, thread_id: str) -> list[Saved]:
        try:
            return self.threads.saved(thread_id)
        except DAMAGE as error:
            damage = Undecodable(f"a record of this thread is not as its saver writes it ({describe(error)})")
            return [Saved(Key(thread_id, "", _DAMAGED), None, lambda loads: damage, {}, [])]

    def _saved(self, key: Key) -> Saved | None:
        """Any checkpoint of a damaged thread stands for all of it."""
        own = self._of(key.thread_id)
        damaged = own.get(Key(key.thread_id, "", _DAMAGED))
        return replace(damaged, key=key) if damaged else own.get(key)

    def _loads(self, tag: str, data: Any) -> Any:
        return self.threads.loads(self.decoder, tag, data)

    def _entry(self, saved: Saved) -> Entry:
        def skim(tag: str, data: Any) -> Any:
            return self.decoder.skim(tag, data) if isinstance(data, bytes) else data

        writes = [
            Write(row.task_id, row.path, row.channel, skim(row.tag, row.data) if row.channel == ERROR else None)
            for row in _in_order(saved.writes)
        ]
        return whole_entry(
            saved.key, saved.parent_id, saved.checkpoint(skim), saved.metadata, size=saved.size, writes=writes
        )

    def _writes(self, key: Key) -> list[Write]:
        rows = _in_order(self._of(key.thread_id)[key].writes)
        return [Write(row.task_id, row.path, row.channel, self._loads(row.tag, row.data)) for row in rows]


def _in_order(writes: Sequence[StoredWrite]) -> list[StoredWrite]:
    return sorted(writes, key=lambda write: (write.path, write.task_id))
