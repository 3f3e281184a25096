"""One LangGraph thread: its store's index and contents, put together as records."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from ...backend.graphs import LazyGraph, stored_config, subgraph_of
from ...databases.batches import pages_of
from ...display.text import counted, listed
from ...display.values import Undecodable, find_within
from ...errors import did_you_mean
from ..records import Checkpoint, Field, HistoryLine, NodeError, Storage, StoredThread, Task
from . import deltas, steps, tasks
from .entries import INTERRUPT, START, Contents, Entry, Header, Key, Store, Write, parents_of
from .formats import is_snapshot
from .head_status import runs_at, status_at, waiting_joins

_HISTORY_PAGE = 100
_NEVER_PERSISTED = ("EphemeralValue", "UntrackedValue", "AnyValue", "Topic")
BY_HAND = ("update", "fork")  # sources of a checkpoint


class LangGraphThread(StoredThread):
    has_graph: Literal[True] = True

    def __init__(
        self, store: Store, graph: LazyGraph, messages_key: str, thread_id: str, namespace: str, depth: int | None
    ) -> None:
        self.store = store
        self.lazy_graph = graph
        self.is_for_marks = False
        self.replay_config: Mapping[str, Any] | None = None  # --config; None: the graph is only looked at
        self.messages_key = messages_key
        self.thread_id = thread_id
        self.namespace = namespace
        self.parents, self.complete = store.links(thread_id, namespace, depth)
        self.ids = list(self.parents)
        self.children = Counter(self.parents.values())
        self._headers: dict[str, Header] = {}
        self._entries: dict[str, Entry] = {}
        self.graph_problem: str | None = None

    def warnings(self) -> list[str]:
        problems = (self.graph_problem, self.lazy_graph.warning, self.store.loss(self.thread_id))
        found = [problem for problem in problems if problem]
        if not self.ids:
            return found
        missing = self.missing_nodes() if "graph" in vars(self) else []  # only if it was imported anyway
        for node in missing:
            nearest = did_you_mean(node, [name for name in self.graph.nodes if name != START])
            found.append(f"the graph has no node {node!r}{nearest}, which is due, so this thread cannot resume")
        heads = [id_ for id_ in self.ids if not self.children[id_]]
        if len(heads) > 1:
            found.append(f"the thread has {len(heads)} heads (a fork, or concurrent runs); --history marks them")
        if early := [id_ for id_, parent in self.parents.items() if parent and id_ < parent]:
            found.append(
                f"checkpoint {early[0]} sorts before its parent (a clock stepped back), "
                "so the runtime may take an older checkpoint for the latest"
            )
        if self.complete and (orphans := [id_ for id_ in self.ids if self._parent_is_gone(id_)]):
            found.append(f"the parent of checkpoint {orphans[0]} is not stored, so earlier history is gone")
        if not self.store.keeps_history:
            found.append("a shallow saver keeps only the latest checkpoint, so history and authors are unknown")
        newest = self.entry(self.ids[0])
        if newest and newest.format < 3:
            found.append("this old format does not record plain edges: a run stopped between nodes shows no next node")
        return found

    def declared_keys(self) -> list[str] | None:
        self.is_for_marks = True  # which matters only if nothing else has needed the graph
        if self.graph is None:
            return None
        if not hasattr(self.graph, "builder"):  # an @entrypoint, or a Pregel built by hand
            return [key for key in self.graph.channels if key != START]
        channels = self.graph.builder.channels
        return [key for key, channel in channels.items() if type(channel).__name__ not in _NEVER_PERSISTED[:2]]

    def missing_nodes(self) -> list[str]:
        self._load_entries(self.ids[:1])
        due = tasks.due_nodes(self._entries[self.ids[0]])
        return [node for node in due if node not in self.graph.nodes] if due and self.graph is not None else []

    def failed_ids(self) -> list[str] | None:
        found = self.store.failures([self.thread_id], self.namespace) if self.store.keeps_history else None
        return None if found is None else sorted((key.id for key in found if key.id in self.parents), reverse=True)

    def checkpoint(self, checkpoint_id: str) -> Checkpoint:
        self._load_entries([checkpoint_id, self.parents[checkpoint_id]])
        entry = self._entries[checkpoint_id]
        contents = self.store.contents(entry.key)
        due = steps.next_nodes(entry)
        superseded = bool(self.children[checkpoint_id])
        standing = None if superseded else tasks.standing_of(runs_at(entry, self.store), due, self.has_reducer)
        conflict = None
        if standing and standing.conflicting_key is not None:
            conflict = Task("", standing.node or "", error=standing.error)
        keys = sorted(key for key in {*entry.versions, *contents.values} if steps.is_state_key(key, entry))
        origins = self._origins(entry, keys)
        return Checkpoint(
            checkpoint_id,
            entry.time,
            {key: self._field(key, entry, contents, origins.get(key)) for key in keys},
            entry.parent_id,
            entry.step,
            entry.source,
            nodes=tasks.nodes_that_ran(entry, self._entries.get(entry.parent_id or "")),
            next=due,
            tasks=tasks.tasks_of(entry, contents, self._root_writes(entry, contents)),
            waiting_joins=None if self.store.lacks or entry.problem else waiting_joins(entry),
            conflict=conflict,
            status=status_at(entry, standing.status, self.store) if standing else None,
            superseded=superseded,
            input=contents.values.get(START),
            metadata=entry.metadata,
            problem=entry.problem,
        )

    def history(self, ids: Sequence[str]) -> Iterator[HistoryLine]:
        newest_line = set(self.ancestry(self.ids[0])) if ids else set()
        for page in pages_of(ids, _HISTORY_PAGE):
            found = self.store.entries(self._keys([*page, *(self.parents[id_] for id_ in page)]))
            for entry in (found[key] for key in map(self._key, page) if key in found):
                parent = found.get(entry.parent)
                runs = tasks.task_runs(entry)
                yield HistoryLine(
                    entry.key.id,
                    entry.time,
                    entry.size,
                    steps.changed_keys(entry, parent),
                    entry.parent_id,
                    entry.step,
                    entry.source,
                    nodes=tasks.nodes_that_ran(entry, parent),
                    next=steps.next_nodes(entry),
                    marks=tuple(self._marks(entry, runs, entry.key.id in newest_line)),
                    errors=tuple(NodeError(run.node, run.error, run.finished) for run in runs if run.error is not None),
                )

    def has_reducer(self, key: str) -> bool | None:
        return tasks.has_reducer(key, self.graph, self.messages_key)

    def _root_writes(self, entry: Entry, contents: Contents) -> Sequence[Write]:
        """The answer to a subgraph's interrupt is stored with the root."""
        root_id = parents_of(entry).get("")
        if root_id is None or not any(write.channel == INTERRUPT for write in contents.writes):
            return contents.writes
        root = Key(self.thread_id, "", root_id)
        return self.store.contents(root).writes if self.store.headers([root]) else ()

    def _marks(self, entry: Entry, runs: Sequence[tasks.TaskRun], on_newest_line: bool) -> Iterator[str]:
        id_ = entry.key.id
        if self.children[id_] > 1:
            yield f"fork point ({self.children[id_]} branches)"
        if entry.parent_id and self.children[entry.parent_id] > 1:
            yield f"fork from {entry.parent_id}"
        if not on_newest_line:
            yield "other branch" if self.children[id_] else "head of other branch"
        if entry.parent_id and id_ < entry.parent_id:
            yield "sorts before its parent"
        if self.complete and self._parent_is_gone(id_):
            yield "parent is gone"
        if entry.problem:
            yield f"undecodable: {entry.problem}"
        for run in runs:
            if run.has_asked and run.finished:
                yield f"then {run.node} interrupted and was resumed"
                yield f"{run.node} began again with each resume, so its earlier tool calls may have run again"
            elif run.has_asked:
                yield f"then {run.node} interrupted"

    def _field(self, key: str, entry: Entry, contents: Contents, origin: Header | None) -> Field:
        parent = self._entries.get(origin.parent_id or "") if origin else None
        written_by = tasks.authors(key, origin, parent) if origin else ()
        value = contents.values.get(key)
        if key not in contents.values:
            found = self._absent(key, entry, origin, written_by)
        elif isinstance(value, Undecodable):
            found = Field(Storage.UNDECODABLE, note=value.reason)
        elif is_snapshot(value) and value:
            found = Field(Storage.DELTA, value.payload["value"], known=True, note="a snapshot")
        elif value is True and key not in entry.sizes and self._is_delta_nearby(key, origin or entry):
            found = Field(Storage.MISSING, note="the row of this delta snapshot is gone from checkpoint_blobs")
        else:
            found = Field(Storage.NULL if value is None else Storage.VALUE, value, known=True)
        if found.known and (damage := find_within(found.value, Undecodable)):
            found = dataclasses.replace(found, note=f"{counted(len(damage), 'part')} undecodable: {damage[0].reason}")
        is_exact = origin is not None and (written_by or steps.is_one_step(origin, parent))
        written_at = origin.step if origin and is_exact else None
        return dataclasses.replace(found, size=entry.sizes.get(key), written_by=written_by, written_at=written_at)

    def _absent(self, key: str, entry: Entry, origin: Header | None, written_by: Sequence[str]) -> Field:
        """A key with a version and no value: delta-stored, cleared, never persisted, or lost."""
        if _counts_deltas(key, entry) or (entry.metadata.get("delta_writes_versioned") and written_by):
            return self._delta(key, entry)
        missing = Field(Storage.MISSING, note="its row is gone from the store; read an earlier checkpoint or a backup")
        if key in entry.lost:
            return missing
        parent = self._entries.get(origin.parent_id or "") if origin else None
        if origin and parent and origin.source == "loop" and steps.is_one_step(origin, parent):
            # Only a value that was meant to be stored leaves a write row.
            return missing if written_by else Field(Storage.CLEARED, note="ephemeral or untracked")
        kind = type(self._channel(key)).__name__
        if kind == "DeltaChannel":
            return self._delta(key, entry)
        if kind in ("LastValue", "BinaryOperatorAggregate"):
            return missing
        if kind in _NEVER_PERSISTED or not self.store.keeps_history:
            return Field(Storage.CLEARED, note="ephemeral or untracked")
        return Field(Storage.CLEARED, note="ephemeral, untracked, or its blob is missing; --graph tells which")

    def _delta(self, key: str, entry: Entry) -> Field:
        history = self.delta_history(key, entry)
        if history.get("seed") is True:
            return Field(
                Storage.MISSING, note="delta-stored, and the row of its snapshot is gone from checkpoint_blobs"
            )
        if "seed" not in history:
            oldest = self.entry(self.ancestry(entry.key.id)[-1])
            if self.complete and oldest and (oldest.parent_id or _counts_deltas(key, oldest, updates_only=True)):
                since = counted(len(history["writes"]), "write")
                note = f"{since} remain, but earlier checkpoints are gone: the value is lost"
                return Field(Storage.DELTA, note=note, is_lost=True)
        channel = self._channel(key)
        reduces = hasattr(channel, "replay_writes") or hasattr(channel, "operator")
        return deltas.rebuild(history, channel if reduces else None, holds_messages=key == self.messages_key)

    def delta_history(self, key: str, entry: Header) -> Mapping[str, Any]:
        return self.store.delta_history(entry.key, key) or self._walk_deltas(key, entry)

    def turns(self, checkpoint_id: str) -> list[Header]:
        """The input checkpoints that led here, oldest first."""
        line = self.ancestry(checkpoint_id)
        self._load_headers(line)
        headers = (self._headers[id_] for id_ in reversed(line) if id_ in self._headers)
        return [header for header in headers if header.source == "input"]

    def _walk_deltas(self, key: str, entry: Header) -> Mapping[str, Any]:
        """What `get_delta_channel_history` does, for a saver that is too old to have it."""
        writes: list[tuple[str, str, Any]] = []
        for id_ in self.ancestry(entry.key.id)[1:]:
            contents = self.store.contents(self._key(id_))
            writes[:0] = [(write.task_id, key, write.value) for write in contents.writes if write.channel == key]
            if key in contents.values:
                return {"seed": contents.values[key], "writes": writes}
        return {"writes": writes}

    def _is_delta_nearby(self, key: str, entry: Header) -> bool:
        """A snapshot resets its counter, so it is the checkpoints around it that tell."""
        parent = self.entry(entry.parent_id)
        return _counts_deltas(key, entry) or bool(parent and _counts_deltas(key, parent))

    def _origins(self, entry: Entry, keys: Sequence[str]) -> dict[str, Header]:
        """For each key, the oldest ancestor that has its present version. Versions only grow, so we can bisect."""
        line = self.ancestry(entry.key.id)
        # Of each key: the last position known to have its version, and the first known not to.
        bounds = {key: (0, len(line)) for key in keys if key in entry.versions}
        tried = {0}
        while probes := sorted({probe for low, high in bounds.values() for probe in _probes(low, high, tried)}):
            tried.update(probes)
            self._load_headers(line[position] for position in probes)
            for position in probes:
                ancestor = self._headers.get(line[position])
                for key, (low, high) in bounds.items():
                    if ancestor and not ancestor.problem and low < position < high:
                        is_same = ancestor.versions.get(key) == entry.versions[key]
                        bounds[key] = (position, high) if is_same else (low, position)
        origins = {}
        for key, (low, high) in bounds.items():
            oldest = self._headers[line[low]]
            is_first = oldest.parent_id is None and oldest.source != "loop"
            if high == low + 1 and (high < len(line) or (is_first and self.store.keeps_history)):
                origins[key] = oldest
        self._load_entries(origin.parent_id for origin in origins.values())
        return origins

    def run_metadata(self, checkpoint_id: str) -> Mapping[str, Any]:
        """A checkpoint's metadata, over that of the run before it if `update_state` wrote it: that needs no config."""
        metadata: dict[str, Any] = {}
        for id_ in self.ancestry(checkpoint_id):
            header = self.entry(id_)
            metadata = {**(header.metadata if header else {}), **metadata}
            if header is None or header.source not in BY_HAND:
                break
        return metadata

    @cached_property
    def graph(self) -> Any:
        return self.graph_at(self.ids[0])

    def graph_at(self, checkpoint_id: str) -> Any:
        """The graph for the config that a checkpoint has stored, unless it is not the one that wrote that."""
        self.graph_problem = None
        entry = self.entry(checkpoint_id)
        names = self.store.graph_names([entry]) if entry and len(self.lazy_graph.choices) > 1 else {}
        metadata = self.run_metadata(checkpoint_id)
        stored = stored_config(metadata, self.thread_id)
        root = self.lazy_graph.for_run(
            names.get(self.thread_id) or metadata.get("graph_id"),
            {**stored, **(self.replay_config or {}), "thread_id": self.thread_id},
            executes=self.replay_config is not None,
            is_for_marks=self.is_for_marks,
        )
        if not self.lazy_graph.varies:  # the newest checkpoint knows most of the thread's nodes
            entry = self.entry(self.ids[0])
        graph = subgraph_of(root, self.namespace) if root is not None else None
        if graph is None or entry is None:
            if root is not None:
                self.graph_problem = "the graph does not expose this subgraph, so its keys and reducers are unknown"
            return None
        keys = [key for key in entry.versions if steps.is_state_key(key, entry)]
        nodes = [node for node in steps.known_nodes(entry) if node != START]
        strange = [f"key {key!r}" for key in keys if key not in graph.channels]
        strange_nodes = [f"node {node!r}" for node in nodes if node not in graph.nodes]
        is_foreign = bool(nodes) and len(strange_nodes) == len(nodes)
        if strange or strange_nodes:
            verdict = "it is another graph, and was not used" if is_foreign else "it has changed, or is another graph"
            self.graph_problem = f"the graph lacks this thread's {listed(strange + strange_nodes, 200)}: {verdict}"
        return None if is_foreign else graph

    def _channel(self, key: str) -> Any:
        return None if self.graph is None else self.graph.channels.get(key)

    def ancestry(self, checkpoint_id: str) -> list[str]:
        """The checkpoint, its parent, and so on."""
        line: dict[str, None] = {}
        current: str | None = checkpoint_id
        while current is not None and current in self.parents and current not in line:
            line[current] = None
            current = self.parents[current]
        return list(line)

    def _parent_is_gone(self, checkpoint_id: str) -> bool:
        parent = self.parents[checkpoint_id]
        return bool(parent) and parent not in self.parents

    def entry(self, checkpoint_id: str | None) -> Header | None:
        self._load_headers([checkpoint_id])
        return self._headers.get(checkpoint_id or "")

    def _load_headers(self, ids: Iterable[str | None]) -> None:
        found = self.store.headers(self._keys(id_ for id_ in ids if id_ not in self._headers))
        self._headers |= {key.id: header for key, header in found.items()}

    def _load_entries(self, ids: Iterable[str | None]) -> None:
        for key, entry in self.store.entries(self._keys(id_ for id_ in ids if id_ not in self._entries)).items():
            self._entries[key.id] = self._headers[key.id] = entry

    def _keys(self, ids: Iterable[str | None]) -> list[Key]:
        """Of those that are stored, each once."""
        return [self._key(id_) for id_ in dict.fromkeys(ids) if id_ and id_ in self.parents]

    def _key(self, checkpoint_id: str) -> Key:
        return Key(self.thread_id, self.namespace, checkpoint_id)


def _counts_deltas(key: str, entry: Header, *, updates_only: bool = False) -> bool:
    counters = entry.metadata.get("counters_since_delta_snapshot")
    is_counted = isinstance(counters, Mapping) and key in counters
    return is_counted and (not updates_only or key in entry.versions)


def _probes(low: int, high: int, tried: set[int]) -> list[int]:
    """A few untried positions between two others, so that one query does several steps of a bisection."""
    untried = [position for position in range(low + 1, high) if position not in tried]
    return untried[:4] + untried[:: len(untried) // 8 + 1] + untried[-2:]
