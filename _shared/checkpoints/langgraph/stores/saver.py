"""Any other LangGraph saver, sync or async, through its public API alone."""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....backend_imports import running, wait_for
from ....display.values import inert
from ....errors import Unreadable
from ....events.threads import digest_of_stored
from ....settings import Backend
from ...records import ThreadFilter
from ..decoders import Decoder
from ..entries import ERROR, Contents, Entry, History, Key, ListedWrite, Store, contents_of, whole_entry
from ..histories import one_by_one

# The API gives nothing without decoding whole checkpoints, so a search through them has to stop somewhere.
SCAN_LIMIT = 2000
_AUTHOR_DEPTH = 50


class SaverStore(Store):
    kind = "saver"

    def __init__(self, backend: Backend, saver: Any, decoder: Decoder, origin: str) -> None:
        self.backend = backend
        self.saver = copy.copy(saver)
        self.saver.serde = self.decoder = decoder
        self.label = f"{type(saver).__name__} ({origin})"
        self.reader_label = f"{type(saver).__module__}.{type(saver).__name__} (its API gives no stored sizes)"
        self._entries: dict[Key, Entry] = {}
        self._listed_all = False

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        limit = None if depth is None else depth + _AUTHOR_DEPTH
        found = self._list({"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}, limit)
        links = {entry.key.id: entry.parent_id for entry in found if entry.key.namespace == namespace}
        self._listed_all = limit is None or len(found) < limit
        return links, self._listed_all

    def entries(self, keys: Sequence[Key]) -> dict[Key, Entry]:
        return {key: self._entries[key] for key in keys if key in self._entries}

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        found = self._list(None, SCAN_LIMIT)
        threads = dict.fromkeys(entry.key.thread_id for entry in found)
        self._listed_all = is_all = len(found) < SCAN_LIMIT
        if not is_all:  # a saver need not list the newest first, so ask again for each thread that turned up
            self.reader_label += f"; only threads among the first {SCAN_LIMIT:,} checkpoints that it lists"
            configs = [{"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}} for thread_id in threads]
            found = _newest_first([entry for config in configs for entry in self._list(config, 1)])
        heads = {entry.key.thread_id: entry for entry in reversed(found) if not entry.key.namespace}
        keys = [entry.key for entry in _newest_first([*heads.values()]) if wanted.is_in_age_range(entry.time)]
        yield keys, len(keys) if is_all else None

    def namespaces(self, thread_id: str) -> list[tuple[Key, int]]:
        by_namespace: dict[str, list[Key]] = {}
        for entry in self._list({"configurable": {"thread_id": thread_id}}, SCAN_LIMIT // 10):
            by_namespace.setdefault(entry.key.namespace, []).append(entry.key)
        return [(keys[0], len(keys)) for namespace, keys in by_namespace.items() if namespace]

    def failures(self, thread_ids: Sequence[str], namespace: str | None) -> list[Key] | None:
        if not self._listed_all:
            return None
        failed = (key for key, entry in self._entries.items() if any(write.channel == ERROR for write in entry.writes))
        return [key for key in failed if key.thread_id in thread_ids and namespace in (None, key.namespace)]

    def contents(self, key: Key) -> Contents:
        saved = self._call("get_tuple", key.config)
        if saved is None:
            raise Unreadable(f"{self.label} listed checkpoint {key.id} but does not return it", "try again")
        found = contents_of(saved)
        if self.saver.serde.is_live:
            return found
        return Contents(inert(found.values), [write._replace(value=inert(write.value)) for write in found.writes])

    def threads_starting(self, prefix: str) -> list[str]:
        keys, total = next(self.heads(ThreadFilter(SCAN_LIMIT)))
        return [] if total is None else [key.thread_id for key in keys if key.thread_id.startswith(prefix)]

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        return one_by_one(self, thread_ids, lambda key: self.contents(key).writes)

    def delta_history(self, key: Key, channel: str) -> Mapping[str, Any] | None:
        if not hasattr(self.saver, "get_delta_channel_history"):
            return None
        found = self._call("get_delta_channel_history", config=key.config, channels=[channel])[channel]
        history: Mapping[str, Any] = found if self.saver.serde.is_live else inert(found)
        return history

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        """The API has no way to tell but to read them."""
        histories = self.histories(thread_ids)
        return {history.thread_id: digest_of_stored(history) for history in histories}

    def _list(self, config: dict[str, Any] | None, limit: int | None) -> list[Entry]:
        async def from_async() -> list[Entry]:
            return [self._remember(saved) async for saved in self.saver.alist(config, limit=limit)]

        with running(self.backend, f"{type(self.saver).__name__}.list"):
            with contextlib.suppress(NotImplementedError):
                return _newest_first([self._remember(saved) for saved in self.saver.list(config, limit=limit)])
            return _newest_first(wait_for(from_async()))

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        with running(self.backend, f"{type(self.saver).__name__}.{method}"):
            with contextlib.suppress(NotImplementedError):
                return getattr(self.saver, method)(*args, **options)
            return wait_for(getattr(self.saver, f"a{method}")(*args, **options))

    def _remember(self, saved: Any) -> Entry:
        where = saved.config["configurable"]
        key = Key(str(where["thread_id"]), where.get("checkpoint_ns", ""), where["checkpoint_id"])
        parent_id = saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
        writes = [
            ListedWrite(task_id, "", channel, inert(value) if channel == ERROR else None)
            for task_id, channel, value in saved.pending_writes or ()
        ]
        self._entries[key] = whole_entry(key, parent_id, inert(saved.checkpoint), inert(saved.metadata), writes, None)
        return self._entries[key]


def is_saver(found: Any) -> bool:
    return hasattr(found, "get_tuple") and not inspect.isclass(found)


def _newest_first(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.key.id, reverse=True)
