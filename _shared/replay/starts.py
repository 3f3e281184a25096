"""The state that a replay begins from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..checkpoints.langgraph.entries import SENDS, START, Contents, Entry, is_routing
from ..checkpoints.langgraph.steps import counter_of
from ..checkpoints.records import Checkpoint
from .subject import Subject


@dataclass(frozen=True)
class Start:
    """A state, with LangGraph's bookkeeping for it."""

    values: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, Any] = field(default_factory=dict)
    seen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # For going on exactly as the thread would: its checkpoints with their ids and write rows, subgraphs' too.
    exact: Sequence[tuple[Entry, Contents]] = ()
    thread_id: str = "replay"

    def at(self, node: str) -> "Start":
        """The same state, with this node due and nothing else. A Send that was waiting for it is kept."""
        sends = [send for send in self.values.get(SENDS) or () if getattr(send, "node", None) == node]
        state = {key: value for key, value in self.values.items() if not is_routing(key) and key != START}
        due = {SENDS: sends} if sends else {f"branch:to:{node}": None}
        return Start({**state, **due}, metadata=self.metadata, thread_id=self.thread_id)


def start_from(subject: Subject, checkpoint: Checkpoint) -> Start:
    values = subject.live_values(checkpoint)
    entry: Any = subject.graph_thread.entry(checkpoint.id)
    metadata = subject.graph_thread.run_metadata(checkpoint.id)
    return Start(values, entry.versions, entry.seen, metadata, thread_id=entry.key.thread_id)


def exact_start(subject: Subject, checkpoint: Checkpoint) -> Start:
    """With the answers so far, the writes of tasks that had finished, and the subgraphs that are under way."""
    start = start_from(subject, checkpoint)
    entry, contents = subject.live(subject.graph_thread, checkpoint.id)
    exact = [(entry, Contents(start.values, contents.writes))]
    for inner in subject.called_from(checkpoint.id):
        newest = inner.entry(inner.ids[0])
        has_deltas = newest is not None and "counters_since_delta_snapshot" in newest.metadata
        needed = inner.ancestry(inner.ids[0]) if has_deltas else inner.ids[:1]
        exact += [subject.live(inner, id_) for id_ in reversed(needed)]
    return replace(start, exact=exact)


def seed(saver: Any, graph: Any, start: Start, thread_id: str) -> None:
    """Puts it into an in-memory saver."""
    for entry, contents in start.exact:
        _copy(saver, entry, contents, thread_id)
    if start.exact or not start.values:
        return
    values = dict(start.values)
    for key in (key for key in values if type(graph.channels.get(key)).__name__ == "LastValueAfterFinish"):
        values[key] = values[key] or (None, True)  # a node with defer=True
    checkpoint = _checkpoint(values, dict.fromkeys(values, 1) | dict(start.versions), start.seen)
    config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    metadata = {"source": "loop", "step": start.metadata.get("step", 0), "parents": {}}
    saver.put(config, checkpoint, metadata, checkpoint["channel_versions"])


def _copy(saver: Any, entry: Entry, contents: Contents, thread_id: str) -> None:
    """A task's id is a hash of its checkpoint's id and step, so with these kept the write rows find their tasks."""
    where = {"thread_id": thread_id, "checkpoint_ns": entry.key.namespace, "checkpoint_id": entry.parent_id}
    checkpoint = _checkpoint(contents.values, entry.versions, entry.seen) | {"id": entry.key.id}
    config = saver.put({"configurable": where}, checkpoint, entry.metadata, checkpoint["channel_versions"])
    paths = {write.task_id: write.path for write in entry.writes}
    for task_id in dict.fromkeys(write.task_id for write in contents.writes):
        rows = [(write.channel, write.value) for write in contents.writes if write.task_id == task_id]
        saver.put_writes(config, rows, task_id, paths.get(task_id, ""))
    saver.outcomes.clear()
    saver.newest.clear()


def _checkpoint(
    values: Mapping[str, Any], versions: Mapping[str, Any], seen: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    from langgraph.checkpoint.base import empty_checkpoint

    def in_memory(stored: Mapping[str, Any]) -> dict[str, str]:  # that saver's own form of a version
        return {key: f"{counter_of(version):032}.0" for key, version in stored.items()}

    return {
        **empty_checkpoint(),
        "v": 4,
        "channel_values": dict(values),
        "channel_versions": in_memory(versions),
        "versions_seen": {node: in_memory(keys) for node, keys in seen.items()},
    }
