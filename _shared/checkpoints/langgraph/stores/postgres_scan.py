"""The histories of many threads, with two queries for a page of them and a few more for the unusual checkpoints."""

import functools
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ....times import epoch_seconds
from ..decoders import Decoder
from ..entries import (
    ERROR,
    INPUT_TASK,
    INTERRUPT,
    SENDS,
    Entry,
    History,
    Key,
    Link,
    Store,
    StoredWrite,
    Write,
    is_routing,
    link_of,
    source_in,
)
from ..histories import has_gap, states_needed
from ..task_names import PUSH, send_index
from .postgres_tables import Tables

_CHECKPOINTS = """
SELECT thread_id, checkpoint_ns, {id}, {parent}, checkpoint ->> 'ts', checkpoint ->> 'v', metadata ->> 'step',
       CASE WHEN jsonb_typeof(metadata) = 'object' THEN (metadata - 'step' - 'writes')::text END,
       (checkpoint #> '{{versions_seen,__interrupt__}}')::text,
       checkpoint ->> 'updated_channels' LIKE ANY(ARRAY['%%"branch:%%', '%%"join:%%'])
FROM {checkpoints} WHERE thread_id = ANY(%s::text[])"""
_WRITES = """
SELECT thread_id, checkpoint_ns, checkpoint_id, task_id, {path}, channel, type,
       CASE WHEN channel NOT LIKE 'branch:%%' THEN blob END
FROM {checkpoint_writes} WHERE thread_id = ANY(%s::text[])
ORDER BY thread_id, checkpoint_ns, checkpoint_id, task_id, idx"""
_NEVER_RESUMED: Mapping[str, Any] = {}
_FORMAT = 4  # the first in which write rows name their tasks and what they make due


@dataclass(slots=True)
class _Rows:
    """Those of one thread, while its page is fetched."""

    links: dict[Key, Link] = field(default_factory=dict)
    writes: dict[Key, list[StoredWrite]] = field(default_factory=dict)
    entries: dict[Key, Entry] = field(default_factory=dict)
    irregular: list[Key] = field(default_factory=list)  # old or damaged, so their links come from their entries
    triggered: set[Key] = field(default_factory=set)  # a deferred node becomes due without a write row
    not_by_edges: set[Key] = field(default_factory=set)  # with a row that has no path, or that of a Send or a @task


def histories(store: Store, tables: Tables, thread_ids: Sequence[str]) -> Iterator[History]:
    for page in tables.thread_batches(thread_ids):
        threads = {thread_id: _Rows() for thread_id in page}
        key_of = functools.cache(Key)  # one object for a checkpoint, its children and its write rows
        _fetch_links(threads, tables, key_of)
        _fetch_writes(threads, tables, key_of)
        unusual = [key for rows in threads.values() for key in {*rows.irregular, *_in_need_of_entries(rows)}]
        for key, entry in store.entries(unusual).items():
            threads[key.thread_id].entries[key] = entry
            threads[key.thread_id].links[key] = link_of(entry)
        store.release()
        # They come in the order of their threads, a batch at a time.
        states = store.states([key for rows in threads.values() for key in states_needed(rows.links, rows.writes)])
        upcoming = next(states, None)
        for thread_id in page:
            own = {}
            while upcoming and upcoming[0].thread_id == thread_id:
                key, values = upcoming
                own[key] = values
                upcoming = next(states, None)
            rows = threads.pop(thread_id)
            if rows.links:
                yield History(thread_id, rows.links, _decoded(rows, store.decoder), rows.entries, own)


def _fetch_links(threads: Mapping[str, _Rows], tables: Tables, key_of: Callable[[str, str, str], Key]) -> None:
    parsed = functools.cache(_metadata_in)  # the steps of a run share their metadata
    found = tables.query(_CHECKPOINTS, [list(threads)])
    for thread_id, namespace, id_, parent_id, time, version, step, stored, resumed_at, is_triggered in found:
        rows = threads[thread_id]
        key = key_of(thread_id, namespace, id_)
        metadata, source = parsed(stored)
        try:
            moment = datetime.fromisoformat(time)
            rows.links[key] = Link(
                key,
                key_of(thread_id, namespace, parent_id or ""),
                moment,
                epoch_seconds(moment),
                int(step),
                source,
                metadata,
                json.loads(resumed_at) if resumed_at else _NEVER_RESUMED,
            )
            is_regular = int(version) >= _FORMAT
        except (TypeError, ValueError):
            is_regular = False
        if not is_regular:
            rows.irregular.append(key)
        if is_triggered:
            rows.triggered.add(key)


def _metadata_in(stored: str | None) -> tuple[dict[str, Any], str | None]:
    """With its source."""
    metadata = json.loads(stored) if stored else {}
    return metadata, source_in(metadata)


def _fetch_writes(threads: Mapping[str, _Rows], tables: Tables, key_of: Callable[[str, str, str], Key]) -> None:
    """Those of a checkpoint are in the order of their paths."""
    parallel = {}
    for thread_id, namespace, id_, task_id, path, channel, tag, blob in tables.query(_WRITES, [list(threads)]):
        rows = threads[thread_id]
        key = key_of(thread_id, namespace, id_)
        writes = rows.writes.setdefault(key, [])
        writes.append(StoredWrite(task_id, path, channel, tag, blob))
        if task_id != writes[0].task_id:
            parallel[key] = writes
        if not path or PUSH in path:
            rows.not_by_edges.add(key)
    for writes in parallel.values():
        writes.sort(key=operator.attrgetter("path"))


def _in_need_of_entries(rows: _Rows) -> Iterator[Key]:
    """Those whose tasks cannot be named from the write rows alone, or from which a run may not have gone on.

    An update and its parent too, whose versions tell which keys it changed.
    """
    links = rows.links
    continued = {link.parent for link in links.values() if link.source == "loop"}
    for link in links.values():
        if link.source == "update":
            yield from filter(links.__contains__, (link.key, link.parent))
    for key in links.keys() - continued:
        if key in rows.writes or _may_have_nodes_due(links[key], rows):
            yield key
    for key in rows.not_by_edges & links.keys():
        writes = rows.writes[key]
        if _lacks_paths(writes) or (_has_sends(writes) and not _is_after_a_step(links[key], rows)):
            yield key
    head = max([key for key in links if not key.namespace], default=None)
    if head and head in continued:
        yield head


def _lacks_paths(writes: Sequence[StoredWrite]) -> bool:
    pathless = [write for write in writes if not write.path]
    has_stop = any(write.channel in (ERROR, INTERRUPT) and write.task_id != INPUT_TASK for write in pathless)
    return has_stop or len(pathless) == len(writes)


def _has_sends(writes: Sequence[StoredWrite]) -> bool:
    return any(send_index(write.path) is not None for write in writes)


def _may_have_nodes_due(link: Link, rows: _Rows) -> bool:
    if link.key in rows.triggered or not _is_after_a_step(link, rows):
        return True
    return any(is_routing(write.channel) for write in rows.writes.get(link.parent, ()))


def _is_after_a_step(link: Link, rows: _Rows) -> bool:
    return link.source == "loop" and not has_gap(link, rows.links, rows.writes)


def _decoded(rows: _Rows, decoder: Decoder) -> dict[Key, list[Write]]:
    """A Send's argument is often a copy of the whole state, so its messages are left out."""
    decoded: dict[Key, list[Write]] = {}
    for key, stored in rows.writes.items():
        if key not in rows.links:
            continue
        writes = decoded[key] = []
        for row in stored:
            if row.data is None:
                value = None
            elif row.channel == SENDS:
                value = decoder.skim(row.tag, row.data)
            else:
                value = decoder.loads_typed((row.tag, row.data))
            writes.append(Write(row.task_id, row.path, row.channel, value))
    return decoded
