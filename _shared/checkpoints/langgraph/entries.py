"""The index of a LangGraph store: everything about a checkpoint but its state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from ...display.values import Undecodable
from ...times import stored_time
from ..records import ThreadFilter
from .decoders import Decoder

START = "__start__"
SENDS = "__pregel_tasks"
ERROR = "__error__"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
INPUT_TASK = "00000000-0000-0000-0000-000000000000"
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
    value: Any = None  # in the index, only an error's


@dataclass(slots=True)
class Entry:
    key: Key
    parent_id: str | None
    time: datetime | None
    metadata: Mapping[str, Any]
    format: int = 4
    versions: Mapping[str, Any] = field(default_factory=dict)
    seen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    updated: Sequence[str] | None = None
    problem: str | None = None
    # The rest is filled only when details are asked for.
    held: frozenset[str] = frozenset()  # channels that have a value here
    routing: Mapping[str, Any] = field(default_factory=dict)
    sends: Sequence[str] | None = ()  # their target nodes; None if they cannot be decoded
    lost: frozenset[str] = frozenset()  # channels whose blob row must exist, and does not
    sizes: Mapping[str, int] = field(default_factory=dict)
    size: int | None = None
    writes: Sequence[Write] = ()
    # These follow from the fields above.
    parent: Key = field(init=False)
    step: int | None = field(init=False)
    source: str | None = field(init=False)

    def __post_init__(self) -> None:
        step, source = self.metadata.get("step"), self.metadata.get("source")
        self.parent = Key(self.key.thread_id, self.key.namespace, self.parent_id or "")
        self.step = step if isinstance(step, int) else None
        self.source = source if isinstance(source, str) else None


@dataclass(frozen=True)
class Contents:
    values: Mapping[str, Any]
    writes: Sequence[Write]


@dataclass(frozen=True)
class History:
    """All that is needed of a thread to tell what happened in it."""

    thread_id: str
    entries: Mapping[Key, Entry]  # of every namespace; their writes have their values
    states: Mapping[Key, Mapping[str, Any]]  # for the checkpoints whose write rows do not tell the whole story


class Store(Protocol):
    """Where LangGraph's checkpoints are kept."""

    label: str
    reader_label: str
    decoder: Decoder
    keeps_history: bool
    can_be_written: bool  # by a script that opens its saver
    lacks: str | None  # what it does not give of a checkpoint, if it gives only a picture of one
    hidden: str | None  # why rows may be hidden from us

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        """Each checkpoint's parent, newest first, and whether these are all. A store may stop after `depth`."""

    def entries(self, keys: Sequence[Key], *, details: bool) -> dict[Key, Entry]: ...

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        """Pages of each thread's newest checkpoint, newest first, each with the number of threads in the age range."""

    def namespaces(self, thread_id: str) -> list[tuple[Key, int]]:
        """The newest checkpoint of each subgraph call, and how many it has; newest first."""

    def failures(self, thread_ids: Sequence[str], namespace: str | None) -> list[Key] | None:
        """The checkpoints that have an error row, in one namespace or in all. None if that cannot be asked."""

    def contents(self, key: Key) -> Contents: ...

    def states(self, keys: Sequence[Key]) -> Iterator[tuple[Key, Mapping[str, Any]]]:
        """The values of many checkpoints, without their write rows."""

    def threads_starting(self, prefix: str) -> list[str]: ...

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        """As `Source.narrowed`."""

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        """Of those threads that exist."""

    def delta_history(self, key: Key, channel: str) -> Mapping[str, Any] | None:
        """The saver's own `seed` and `writes`; None if it does not offer them."""

    def elsewhere(self, thread_id: str) -> list[str] | None: ...

    def release(self) -> None:
        """Something slow comes next."""


def caller_of(entry: Entry) -> Key:
    """The checkpoint from which a subgraph was called: the innermost of its recorded parents."""
    parents = parents_of(entry)
    namespace = max(parents, key=len, default=entry.key.namespace.rpartition("|")[0])
    return Key(entry.key.thread_id, namespace, parents.get(namespace, ""))


def parents_of(entry: Entry) -> dict[str, str]:
    """For each graph around a subgraph, the checkpoint from which it was called, by namespace."""
    recorded = entry.metadata.get("parents")
    if not isinstance(recorded, dict):
        return {}
    return {namespace: str(id_) for namespace, id_ in recorded.items() if namespace != entry.key.namespace}


def is_routing(channel: str) -> bool:
    return channel == SENDS or channel.startswith(ROUTING_PREFIXES)


def entry_of(key: Key, parent_id: str | None, checkpoint: Any, metadata: Any, **details: Any) -> Entry:
    """From a checkpoint as a saver stores it."""
    metadata = metadata if _is_by_name(metadata) else {}
    if problem := _problem_of(checkpoint):
        return Entry(key, parent_id, time_in_id(key.id), metadata, problem=problem, **details)
    return Entry(
        key,
        parent_id,
        stored_time(checkpoint.get("ts")) or time_in_id(key.id),
        metadata,
        format=checkpoint.get("v") or 1,
        versions=checkpoint["channel_versions"],
        seen=checkpoint.get("versions_seen") or {},
        updated=checkpoint.get("updated_channels"),
        **details,
    )


def whole_entry(key: Key, parent_id: str | None, checkpoint: Any, metadata: Any, **details: Any) -> Entry:
    """From a checkpoint that holds its own values, as in SQLite or from a saver's API."""
    values = values_in(checkpoint)
    sends = values.get(SENDS) or (checkpoint.get("pending_sends") if isinstance(checkpoint, Mapping) else None)
    routing = {name: value for name, value in values.items() if is_routing(name) and name != SENDS}
    details |= {"held": frozenset(values), "routing": routing, "sends": send_targets(sends or [])}
    return entry_of(key, parent_id, checkpoint, metadata, **details)


def values_in(checkpoint: Any) -> Mapping[str, Any]:
    values = checkpoint.get("channel_values") if isinstance(checkpoint, Mapping) else None
    return values if values and _is_by_name(values) else {}


def _problem_of(checkpoint: Any) -> str | None:
    """A damaged blob may still unpack, as anything at all."""
    if isinstance(checkpoint, Undecodable):
        return checkpoint.reason
    if not isinstance(checkpoint, Mapping) or "channel_versions" not in checkpoint:
        return "the row holds no LangGraph checkpoint"
    seen, updated = checkpoint.get("versions_seen") or {}, checkpoint.get("updated_channels") or []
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


def in_age_range(time: datetime | None, wanted: ThreadFilter) -> bool:
    if time is None:
        return not (wanted.since or wanted.until)
    return (not wanted.since or time >= wanted.since) and (not wanted.until or time <= wanted.until)
