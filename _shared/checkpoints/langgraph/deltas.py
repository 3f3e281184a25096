"""The true value of a delta channel: its last snapshot, and the writes since, put through a reducer."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...display.text import counted
from ...display.values import Stored, Undecodable, fields_of, find_within, inert
from ...errors import describe
from ...events.parser import read_message
from ..records import Field, Storage
from . import private
from .formats import is_snapshot

_NO_SEED: Any = object()
_REMOVE_ALL = "__remove_all__"
_OVERWRITE = "__overwrite__"


def rebuild(history: Mapping[str, Any], channel: Any, *, holds_messages: bool) -> Field:
    """`channel` is the graph's own, or None. `holds_messages` allows LangGraph's message reducer in its place."""
    seed = history.get("seed", _NO_SEED)
    seed = seed.payload["value"] if is_snapshot(seed) else seed
    writes = [value for _, _, value in history["writes"]]
    extent = f"{counted(len(writes), 'write')} since {'the start' if seed is _NO_SEED else 'the snapshot'}"
    if damage := find_within([seed, writes], Undecodable):
        return Field(Storage.UNDECODABLE, note=f"delta-stored, {extent}; {damage[0].reason}")
    if not writes and seed is not _NO_SEED:
        return Field(Storage.DELTA, seed, known=True, note=extent)
    if channel is None and not (holds_messages or _are_messages([*writes, *([] if seed is _NO_SEED else [seed])])):
        return Field(Storage.DELTA, note=f"{extent}; the reducer is not stored, so the value needs --graph")
    try:
        if channel is not None:
            value, how = _replay(channel, seed, writes), "by the graph's reducer"
        else:
            value, how = _without_graph(seed, writes)
    except Exception as error:
        return Field(Storage.DELTA, note=f"{extent}; the reducer raised {describe(error)}")
    return Field(Storage.DELTA, value, known=True, note=f"{extent}, rebuilt {how}")


def revive(value: Any) -> Any:
    """What a reducer expects, as LangGraph's strict mode gives it: real messages, other objects as their data."""
    if isinstance(value, list):
        return [revive(item) for item in value]
    if isinstance(value, dict):
        return {key: revive(item) for key, item in value.items()}
    if not isinstance(value, Stored):
        return value
    payload = revive(value.payload)
    if value.class_name in ("builtins.set", "builtins.frozenset"):
        return set(payload)
    if not isinstance(payload, dict):
        return Stored(value.class_name, payload)
    if value.class_name == "langgraph.types.Overwrite":
        return {_OVERWRITE: payload["value"]}
    if value.class_name.startswith("langchain") and value.name.endswith(("Message", "MessageChunk")):
        from langchain_core import messages

        if isinstance(kind := getattr(messages, value.name, None), type):
            return kind(**payload)
    return _Record(value.class_name, payload)


class _Record(dict[str, Any]):
    """An application's object for its reducer: fields by attribute or by key, and no code of the class."""

    def __init__(self, class_name: str, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.stored_class = class_name

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"stored objects have no methods here, such as {name!r}")
        return self[name]


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        fields = {key: _restored(item) for key, item in value.items()}
        return Stored(value.stored_class, fields) if isinstance(value, _Record) else fields
    return [_restored(item) for item in value] if isinstance(value, list) else inert(value)


def replayed(channel: Any, seed: Any, writes: Sequence[Any]) -> Any:
    """The value that a channel holds after these writes. All of them are live objects."""
    live = channel.from_checkpoint(seed)
    if hasattr(live, "replay_writes"):
        live.replay_writes([("", "", write) for write in writes])
    else:  # the graph has gone back to a plain reducer since
        for write in writes:
            live.update([write])
    return live.get()


def _replay(channel: Any, seed: Any, writes: Sequence[Any]) -> Any:
    start = channel.typ() if seed is _NO_SEED else revive(seed)
    return _restored(replayed(channel, start, [revive(write) for write in writes]))


def _without_graph(seed: Any, writes: Sequence[Any]) -> tuple[Any, str]:
    try:
        from langgraph.channels import DeltaChannel

        channel: Any = DeltaChannel(private.messages_reducer())
    except (ImportError, AttributeError):
        return _merge_by_id(seed, writes), "best-effort, by message id: no LangGraph with delta channels is installed"
    return _replay(channel, seed, writes), "by LangGraph's own message reducer, as no graph gave one"


def _merge_by_id(seed: Any, writes: Sequence[Any]) -> list[Any]:
    merged: dict[Any, Any] = {}
    for write in writes if seed is _NO_SEED else [seed, *writes]:
        fields = fields_of(write) or {}
        if _OVERWRITE in fields or fields.get("type") == _OVERWRITE or getattr(write, "name", "") == "Overwrite":
            merged, write = {}, fields.get(_OVERWRITE, fields.get("value")) or []
        for item in write if isinstance(write, list) else [write]:
            message = read_message(item)
            if message is None or message.role != "remove":
                merged[message.id if message and message.id else object()] = item
            elif message.id == _REMOVE_ALL:
                merged = {}
            else:
                merged.pop(message.id, None)
    return list(merged.values())


def _are_messages(writes: Sequence[Any]) -> bool:
    items = [item for write in writes for item in (write if isinstance(write, list) else [write])]
    return bool(items) and all(isinstance(item, Stored) and read_message(item) for item in items)
