"""A LangGraph store's rows, as values. It is read in three stages: rows, then task runs (`tasks.py`), then events.

The records that are made for every row have slots and are not frozen, which makes them far quicker to build and to
read. Nothing changes them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from ...display.values import Undecodable
from ...times import epoch_seconds, stored_time
from ..records import ALL_THREADS, ThreadFilter
from .decoders import Decoder

START = "__start__"
SENDS = "__pregel_tasks"
ERROR = "__error__"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
CONTROL = frozenset({ERROR, INTERRUPT, RESUME, "__error_source_node__", "__scheduled__"})
INPUT_TASK = "00000000-0000-0000-0000-000000000000"
RUN_TASK = "(the run)"  # stands for a task, for an error that a server holds and no task does
ROUTING_PREFIXES = ("branch:", "join:", "start:")


class Key(NamedTuple):
    thread_id: str
    namespace: str
    id: str

    @property
    def config(self) -> dict[str, Any]:
        names = ("thread_id", "checkpoint_ns", "checkpoint_id")
        return {"configurable": dict(zip(names, self, strict=True))}


class Write(NamedTuple):
    """A write row. It hangs on the checkpoint before its step, and stays there when the step is over."""

    task_id: str
    path: str  # empty where the saver does not store it
    channel: str
    value: Any

    @property
    def error(self) -> Any:
        return self.value if self.channel == ERROR else None


class ListedWrite(NamedTuple):
    """A write row as the index has it, with no value but an error."""

    task_id: str
    path: str
    channel: str
    error: Any = None


@dataclass(slots=True)
class StoredWrite:
    """A write row that is not decoded yet."""

    task_id: str
    path: str
    channel: str
    tag: str
    data: Any


@dataclass(frozen=True)
class Header:
    """What a checkpoint's own row says, beside its state."""

    key: Key
    parent_id: str | None
    time: datetime | None
    metadata: Mapping[str, Any]
    format: int = 4
    versions: Mapping[str, Any] = field(default_factory=dict)
    seen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    updated: Sequence[str] | None = None
    problem: str | None = None

    @property
    def parent(self) -> Key:
        return Key(self.key.thread_id, self.key.namespace, self.parent_id or "")

    @property
    def step(self) -> int | None:
        step = self.metadata.get("step")
        return step if isinstance(step, int) else None

    @property
    def source(self) -> str | None:
        return source_in(self.metadata)


@dataclass(frozen=True, kw_only=True)
class Entry(Header):
    """All that the index has of a checkpoint: enough to tell what is due, and what its tasks did."""

    held: frozenset[str]  # channels that have a value here
    routing: Mapping[str, Any]
    sends: Sequence[str] | None  # their target nodes; None if they cannot be decoded
    lost: frozenset[str]  # channels whose blob row must exist, and does not
    sizes: Mapping[str, int]  # of the values that are stored apart
    size: int | None
    writes: Sequence[ListedWrite]


@dataclass(frozen=True)
class Contents:
    values: Mapping[str, Any]
    writes: Sequence[Write]


@dataclass(slots=True)
class Link:
    """A checkpoint's place in its thread. It is much quicker to read than a header."""

    key: Key
    parent: Key  # with an empty id if there is none
    time: datetime | None
    epoch: float | None  # the same, in seconds
    step: int | None
    source: str | None
    metadata: Mapping[str, Any]
    resumed_at: Any  # the versions that were there when a run last took the thread up


@dataclass(frozen=True)
class History:
    """All that is needed of a thread to tell what happened in it, in every namespace."""

    thread_id: str
    links: Mapping[Key, Link]
    writes: Mapping[Key, Sequence[Write]]  # of the checkpoints that have any
    entries: Mapping[Key, Entry]  # at least where the write rows do not tell who wrote them, or what is still due
    states: Mapping[Key, Mapping[str, Any]]  # where the write rows do not tell what was done


class Store(Protocol):
    """Where LangGraph's checkpoints are kept. A method with a body here is one that only some stores do better."""

    label: str
    reader_label: str
    decoder: Decoder
    part: str = ""  # as `Source.part`
    kind: str | None = None  # postgres, sqlite or saver, which a script can write to; None where only its owner can
    keeps_history: bool = True
    lacks: str | None = None  # what it does not give of a checkpoint, if it gives only a picture of one
    hidden: str | None = None  # why rows may be hidden from us

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        """Each checkpoint's parent, newest first, and whether these are all. A store may stop after `depth`."""

    def entries(self, keys: Sequence[Key]) -> dict[Key, Entry]: ...

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        """Pages of each thread's newest checkpoint, newest first, each with the number of threads in the age range."""

    def namespaces(self, thread_id: str) -> list[tuple[Key, int]]:
        """The newest checkpoint of each subgraph call, and how many it has; newest first."""

    def failures(self, thread_ids: Sequence[str], namespace: str | None) -> list[Key] | None:
        """The checkpoints that have an error row, in one namespace or in all. None if that cannot be asked."""

    def contents(self, key: Key) -> Contents: ...

    def threads_starting(self, prefix: str) -> list[str]: ...

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        """Of those threads that exist."""

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        """As `ThreadStore.versions`."""

    def headers(self, keys: Sequence[Key]) -> Mapping[Key, Header]:
        return self.entries(keys)

    def states(self, keys: Sequence[Key]) -> Iterator[tuple[Key, Mapping[str, Any]]]:
        """The values of many checkpoints, without their write rows."""
        return ((key, self.contents(key).values) for key in keys)

    def thread_ids(self, since: datetime | None) -> list[str]:
        """Newest first."""
        return [key.thread_id for keys, _ in self.heads(ThreadFilter(ALL_THREADS, since=since)) for key in keys]

    def neighbours(self, thread_id: str, count: int) -> list[str] | None:
        """As `ThreadStore.neighbours`."""
        return None

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        """As `ThreadStore.narrowed`."""
        return thread_ids

    def graph_names(self, newest: Sequence[Header]) -> dict[str, str]:
        """By thread, which of a server's graphs wrote it. LangGraph's server stores that with each checkpoint."""
        return {header.key.thread_id: str(name) for header in newest if (name := header.metadata.get("graph_id"))}

    def delta_history(self, key: Key, channel: str) -> Mapping[str, Any] | None:
        """The saver's own `seed` and `writes`; None if it does not offer them."""
        return None

    def loss(self, thread_id: str) -> str | None:
        """Why it gives only a part of this thread, if it does."""
        return None

    def elsewhere(self, thread_id: str) -> Mapping[str, bool] | None:
        """As `Source.elsewhere`."""
        return None

    def settings(self) -> dict[str, str]:
        """Those that name this very store from any folder, with no password."""
        return {}

    def release(self) -> None:
        """Something slow comes next."""
        return


def link_of(header: Header) -> Link:
    resumed_at = header.seen.get(INTERRUPT, {})
    epoch = epoch_seconds(header.time)
    return Link(header.key, header.parent, header.time, epoch, header.step, header.source, header.metadata, resumed_at)


def source_in(metadata: Mapping[str, Any]) -> str | None:
    source = metadata.get("source")
    return source if isinstance(source, str) else None


def caller_of(checkpoint: Header | Link) -> Key:
    """The checkpoint from which a subgraph was called: the innermost of its recorded parents."""
    parents = parents_of(checkpoint)
    namespace = max(parents, key=len, default=checkpoint.key.namespace.rpartition("|")[0])
    return Key(checkpoint.key.thread_id, namespace, parents.get(namespace, ""))


def parents_of(checkpoint: Header | Link) -> dict[str, str]:
    """For each graph around a subgraph, the checkpoint from which it was called, by namespace."""
    recorded = checkpoint.metadata.get("parents")
    if not isinstance(recorded, dict):
        return {}
    return {namespace: str(id_) for namespace, id_ in recorded.items() if namespace != checkpoint.key.namespace}


def is_routing(channel: str) -> bool:
    return channel == SENDS or channel.startswith(ROUTING_PREFIXES)


def header_of(key: Key, parent_id: str | None, checkpoint: Any, metadata: Any) -> Header:
    """From a checkpoint as a saver stores it."""
    metadata = metadata if _is_by_name(metadata) else {}
    if problem := _problem_of(checkpoint):
        return Header(key, parent_id, time_in_id(key.id), metadata, problem=problem)
    return Header(
        key,
        parent_id,
        stored_time(checkpoint.get("ts")) or time_in_id(key.id),
        metadata,
        format=checkpoint.get("v") or 1,
        versions=checkpoint["channel_versions"],
        seen=checkpoint.get("versions_seen") or {},
        updated=checkpoint.get("updated_channels"),
    )


def whole_entry(
    key: Key, parent_id: str | None, checkpoint: Any, metadata: Any, writes: Sequence[ListedWrite], size: int | None
) -> Entry:
    """From a checkpoint that holds its own values, as in SQLite or from a saver's API."""
    values = values_in(checkpoint)
    sends = values.get(SENDS)
    if not sends and isinstance(checkpoint, Mapping):
        sends = checkpoint.get("pending_sends")
    return Entry(
        **vars(header_of(key, parent_id, checkpoint, metadata)),
        held=frozenset(values),
        routing={name: value for name, value in values.items() if is_routing(name) and name != SENDS},
        sends=send_targets(sends or []),
        lost=frozenset(),
        sizes={},
        size=size,
        writes=writes,
    )


def unreadable_entry(key: Key, problem: str) -> Entry:
    return whole_entry(key, None, Undecodable(problem), {}, (), None)


def values_in(checkpoint: Any) -> Mapping[str, Any]:
    values = checkpoint.get("channel_values") if isinstance(checkpoint, Mapping) else None
    return values if values and _is_by_name(values) else {}


def _problem_of(checkpoint: Any) -> str | None:
    """A damaged blob may still unpack, as anything at all."""
    if isinstance(checkpoint, Undecodable):
        return checkpoint.reason
    if not isinstance(checkpoint, Mapping) or "channel_versions" not in checkpoint:
        return "the row holds no LangGraph checkpoint"
    seen = checkpoint.get("versions_seen") or {}
    updated = checkpoint.get("updated_channels") or []
    is_sound = {
        "v": isinstance(checkpoint.get("v") or 1, int),
        "channel_values": _is_by_name(checkpoint.get("channel_values") or {}),
        "channel_versions": _is_by_name(checkpoint["channel_versions"]),
        "versions_seen": _is_by_name(seen) and all(map(_is_by_name, seen.values())),
        "updated_channels": isinstance(updated, list) and all(isinstance(name, str) for name in updated),
    }
    return next((f"its {part} is not as LangGraph writes it" for part, is_so in is_sound.items() if not is_so), None)


def _is_by_name(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) for name in value)


def contents_of(saved: Any) -> Contents:
    """From a saver's CheckpointTuple."""
    writes = [Write(str(task_id), "", str(channel), value) for task_id, channel, value in saved.pending_writes or ()]
    return Contents(values_in(saved.checkpoint), writes)


def send_targets(sends: Any) -> list[str] | None:
    """Only the names are kept: a Send's argument is often a copy of the whole state."""
    if not isinstance(sends, list):
        return None
    if len(sends) == 2 and all(isinstance(part, list) for part in sends):  # JavaScript's topic: [seen, values]
        sends = sends[1]
    names = []
    for send in sends:
        payload = getattr(send, "payload", send)
        name = None
        if isinstance(payload, Mapping):
            name = payload.get("node")
        elif isinstance(payload, list) and payload:
            name = payload[0]
        if not isinstance(name, str):
            return None
        names.append(name)
    return names


def time_in_id(checkpoint_id: str) -> datetime | None:
    """A checkpoint id is a version 6 UUID, which starts with its time."""
    digits = checkpoint_id.replace("-", "")
    try:
        ticks = int(digits[:12] + digits[13:16], 16)
    except ValueError:
        return None
    is_timed = len(digits) == 32 and digits[12] == "6"
    return datetime(1582, 10, 15, tzinfo=UTC) + timedelta(microseconds=ticks // 10) if is_timed else None
