"""The saver and the store that a replay writes to. Importing this imports LangGraph."""

import asyncio
import copy
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from ..checkpoints.langgraph.entries import ROUTING_PREFIXES, SENDS, Entry, Key, whole_entry
from ..display.values import inert

_NAMESPACE_LIMIT = 10_000


class _Copies:
    """A serializer that keeps copies. A real one would run the application's validators once more than its runtime."""

    def __init__(self) -> None:
        self.kept: dict[bytes, Any] = {}

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        key = uuid.uuid4().bytes
        self.kept[key] = _copied(obj)
        return "copy", key

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _copied(self.kept[data[1]])


class ReplaySaver(InMemorySaver):
    def __init__(self) -> None:
        super().__init__(serde=_Copies())
        self.outcomes: dict[str, tuple[float, list[tuple[str, Any]]]] = {}
        self.newest: dict[str, Entry] = {}  # by namespace, with no value but what says where the run goes

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        where = config["configurable"]
        key = Key(where["thread_id"], where["checkpoint_ns"], checkpoint["id"])
        held = checkpoint["channel_values"]
        values = {name: inert(held[name]) if name.startswith(ROUTING_PREFIXES) else None for name in held}
        values[SENDS] = [{"node": getattr(send, "node", None)} for send in held.get(SENDS) or ()]
        self.newest[key.namespace] = whole_entry(key, None, {**checkpoint, "channel_values": values}, {}, (), None)
        return super().put(config, checkpoint, metadata, new_versions)

    def put_writes(self, config: Any, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = "") -> None:
        self.outcomes[task_id] = (time.perf_counter(), [(channel, _copied(value)) for channel, value in writes])
        super().put_writes(config, writes, task_id, task_path)


class ReplayStore(InMemoryStore):
    """Reads the graph's own store, if it has one, and keeps every write to itself."""

    def __init__(self, real: Any) -> None:
        super().__init__()
        self.real = real
        self.reads = 0
        self.written: dict[tuple[tuple[str, ...], str], Any] = {}  # None for a deletion

    def lacks(self) -> Iterator[str]:
        if self.reads and not self.real:
            yield "the graph has no store of its own, so its store reads found nothing"

    def notes(self) -> Iterator[str]:
        yield from self.lacks()
        if self.written:
            yield f"{len(self.written)} store items were written to memory only"

    def batch(self, ops: Iterable[Any]) -> list[Any]:
        return [self._one(op) for op in ops]

    async def abatch(self, ops: Iterable[Any]) -> list[Any]:
        return await asyncio.to_thread(self.batch, list(ops))

    def _one(self, op: Any) -> Any:
        own: Any = super().batch([op])[0]
        if isinstance(op, PutOp):
            self.written[op.namespace, op.key] = op.value
            return own
        self.reads += 1
        if self.real is None or (isinstance(op, GetOp) and (op.namespace, op.key) in self.written):
            return own
        if isinstance(op, ListNamespacesOp):
            return sorted({*own, *self.real.batch([op])[0]})
        if isinstance(op, SearchOp):
            found = self.real.batch([op._replace(refresh_ttl=False)])[0]
            return [*own, *(item for item in found if (item.namespace, item.key) not in self.written)][: op.limit]
        # The Postgres store's `get` is an UPDATE.
        found = self.real.search(op.namespace, limit=_NAMESPACE_LIMIT, refresh_ttl=False)
        return next((item for item in found if (item.namespace, item.key) == (op.namespace, op.key)), None)


def _copied(value: Any) -> Any:
    try:
        return value if isinstance(value, BaseException) else copy.deepcopy(value)
    except Exception:  # a client or a lock in the state
        return value
