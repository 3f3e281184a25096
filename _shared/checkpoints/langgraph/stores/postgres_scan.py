"""The histories of many threads, with two queries for a page of them and a few more for the unusual checkpoints."""

import itertools
import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ..entries import INTERRUPT, SENDS, Entry, History, Key, Write, is_routing, send_targets, time_in_id
from ..histories import has_gap, states_needed
from ..steps import send_index

if TYPE_CHECKING:
    from .postgres import PostgresStore

_CHECKPOINTS = """
SELECT thread_id, checkpoint_ns, {id}, {parent}, checkpoint ->> 'ts', checkpoint ->> 'v', metadata ->> 'step',
       CASE WHEN jsonb_typeof(metadata) = 'object' THEN (metadata - 'step' - 'writes')::text END,
       (checkpoint #> '{{versions_seen,__interrupt__}}')::text
FROM {checkpoints} WHERE thread_id = ANY(%s::text[])"""
_WRITES = """
SELECT thread_id, checkpoint_ns, checkpoint_id, task_id, {path}, channel, type,
       CASE WHEN channel NOT LIKE 'branch:%%' THEN blob END
FROM {checkpoint_writes} WHERE thread_id = ANY(%s::text[])
ORDER BY thread_id, checkpoint_ns, checkpoint_id, task_id, idx"""


class Scan:
    def __init__(self, store: "PostgresStore") -> None:
        self.store = store
        self.decoder = store.decoder

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        for page in self.store.thread_batches(thread_ids):
            yield from self._page(page)

    def _page(self, thread_ids: list[str]) -> Iterator[History]:
        threads = self._index(thread_ids)
        self._add_writes(threads, thread_ids)
        unusual = [key for entries in threads.values() for key in _in_need_of_details(entries)]
        for key, detailed in self.store.entries(unusual, details=True).items():
            detailed.writes = threads[key.thread_id][key].writes
            threads[key.thread_id][key] = detailed
        self.store.release()
        # They come in the order of their threads, a batch at a time.
        states = self.store.states([key for entries in threads.values() for key in states_needed(entries)])
        upcoming = next(states, None)
        for thread_id in thread_ids:
            own = {}
            while upcoming and upcoming[0].thread_id == thread_id:
                own[upcoming[0]] = upcoming[1]
                upcoming = next(states, None)
            if entries := threads.pop(thread_id, None):
                self._decode(entries)
                yield History(thread_id, entries, own)

    def _index(self, thread_ids: list[str]) -> dict[str, dict[Key, Entry]]:
        threads: dict[str, dict[Key, Entry]] = {thread_id: {} for thread_id in thread_ids}
        parsed: dict[str | None, dict[str, Any]] = {None: {}}  # the steps of a run share their metadata
        rows = self.store.query(_CHECKPOINTS, [thread_ids])
        for thread_id, namespace, id_, parent_id, time, version, step, metadata, resumed_at in rows:
            if metadata not in parsed:
                parsed[metadata] = json.loads(metadata)
            key = Key(thread_id, namespace, id_)
            entry = threads[thread_id][key] = Entry(key, parent_id, None, parsed[metadata])
            try:
                entry.time = datetime.fromisoformat(time)
                entry.format = int(version)
                entry.step = int(step)
            except (TypeError, ValueError):
                entry.time = time_in_id(id_)
                entry.format = 0  # so it is read in full
            if resumed_at:
                entry.seen = {INTERRUPT: json.loads(resumed_at)}
        return threads

    def _add_writes(self, threads: Mapping[str, Mapping[Key, Entry]], thread_ids: list[str]) -> None:
        """Until `_decode`, a write's value is its type and its bytes."""
        rows = self.store.query(_WRITES, [thread_ids])
        for key, own in itertools.groupby(rows, key=operator.itemgetter(0, 1, 2)):
            if entry := threads[key[0]].get(key):
                writes = [
                    Write(task, path, channel, None if blob is None else (tag, blob))
                    for _, _, _, task, path, channel, tag, blob in own
                ]
                entry.writes = (
                    writes if writes[0].task_id == writes[-1].task_id else sorted(writes, key=lambda row: row.path)
                )

    def _decode(self, entries: Mapping[Key, Entry]) -> None:
        for entry in entries.values():
            entry.writes = [row if row.value is None else self._decoded(row) for row in entry.writes]
        for entry in entries.values():
            is_sent = any("__pregel_push" in write.path for write in entry.writes)
            if is_sent and not entry.versions and (parent := entries.get(entry.parent)):
                entry.sends = send_targets([write.value for write in parent.writes if write.channel == SENDS])

    def _decoded(self, write: Write) -> Write:
        task_id, path, channel, stored = write
        value = self.decoder.skim(*stored) if channel == SENDS else self.decoder.loads_typed(stored)
        return Write(task_id, path, channel, value)


def _in_need_of_details(entries: Mapping[Key, Entry]) -> Iterator[Key]:
    """Those whose tasks cannot be named from the write rows alone, or from which a run may not have gone on.

    An update and its parent too, whose versions tell which keys it changed.
    """
    continued = {entry.parent for entry in entries.values() if entry.source == "loop"}
    updated = {key for entry in entries.values() if entry.source == "update" for key in (entry.key, entry.parent)}
    for key, entry in entries.items():
        parent = entries.get(entry.parent)
        is_after_a_step = entry.source == "loop" and not has_gap(entry, parent)
        if entry.format < 4 or key in updated or (entry.writes and not any(write.path for write in entry.writes)):
            yield key
        elif key not in continued:
            if (
                entry.writes
                or not is_after_a_step
                or (parent and any(is_routing(row.channel) for row in parent.writes))
            ):
                yield key
        elif not is_after_a_step and any(send_index(write.path) is not None for write in entry.writes):
            yield key
