"""The keys of LangGraph's Redis saver, by SCAN and JSON.MGET.

The saver's own reading is not used: it can renew a key's time to live, and often leaves a checkpoint's writes out.
"""

import base64
import bisect
import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from ....databases.urls import StoreAddress
from ....display.masking import mask_text
from ....errors import Unreadable, describe, require
from ....settings import Backend
from ...records import ThreadFilter
from .. import formats
from ..decoders import Decoder
from ..entries import Key, StoredWrite, time_in_id
from .by_thread import ByThread, Saved, Threads

_ROOT = "__empty__"
_NO_ID = ("", "00000000-0000-0000-0000-000000000000", None)
_BATCH = 200


def open_store(backend: Backend, address: StoreAddress, decoder: Decoder, exits: contextlib.ExitStack) -> ByThread:
    options = {"socket_timeout": backend.timeout, "socket_connect_timeout": min(5, backend.timeout), "protocol": 2}
    client = require("redis", "redis").Redis.from_url(address.location, **options)
    exits.callback(client.close)
    return ByThread(_Keys(client, f"{address.shown} ({address.origin})", "checkpoint", "checkpoint_write"), decoder)


def of_saver(saver: Any, decoder: Decoder, origin: str) -> ByThread:
    """The saver's client may be async, so another one is made for the same server."""
    options = saver._redis.connection_pool.connection_kwargs
    kept = {name: options[name] for name in ("host", "port", "db", "username", "password") if name in options}
    is_tls = "SSL" in saver._redis.connection_pool.connection_class.__name__
    client = require("redis", "redis").Redis(
        **kept, unix_socket_path=options.get("path"), ssl=is_tls, protocol=2, socket_timeout=30
    )
    prefixes = (
        getattr(saver, "_checkpoint_prefix", "checkpoint"),
        getattr(saver, "_checkpoint_write_prefix", "checkpoint_write"),
    )
    return ByThread(_Keys(client, f"{type(saver).__name__} ({origin})", *prefixes), decoder)


class _Keys(Threads):
    reader_label = "SCAN and JSON.MGET, on the saver's keys"

    def __init__(self, client: Any, label: str, prefix: str, write_prefix: str) -> None:
        self.client = client
        self.label = label
        self.prefixes = prefix, write_prefix
        self.listed: dict[str, list[str]] = {}  # all keys of a prefix, once threads have been listed

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        self.listed = self.listed or {prefix: self._scan(f"{prefix}:") for prefix in self.prefixes}
        newest = {}
        for name in self.listed[self.prefixes[0]]:
            thread_id, is_root, id_ = name[len(self.prefixes[0]) + 1 :].rpartition(f":{_ROOT}:")
            if is_root:
                newest[thread_id] = Key(thread_id, "", id_)
        return [(key, time_in_id(key.id)) for key in sorted(newest.values(), key=lambda key: key.id, reverse=True)]

    def saved(self, thread_id: str) -> list[Saved]:
        checkpoints, rows = (self._documents(prefix, thread_id) for prefix in self.prefixes)
        writes = defaultdict(list)
        for row in sorted(rows, key=lambda row: row["idx"]):
            data = base64.b64decode(row.get("blob") or "")
            write = StoredWrite(row["task_id"], row.get("task_path") or "", row["channel"], row["type"], data)
            writes[row["checkpoint_ns"].replace(_ROOT, ""), row["checkpoint_id"]].append(write)
        keys = [Key(thread_id, row["checkpoint_ns"].replace(_ROOT, ""), row["checkpoint_id"]) for row in checkpoints]
        return [_saved(key, row, writes[key[1:]]) for key, row in zip(keys, checkpoints, strict=True)]

    def loads(self, decoder: Decoder, tag: str, data: Any) -> Any:
        if decoder.is_live and tag == "json":
            module = require("langgraph.checkpoint.redis.jsonplus_redis", "langgraph-checkpoint-redis")
            screened = json.dumps(json.loads(data, object_hook=decoder.screen.json_object))
            return module.JsonPlusRedisSerializer().loads_typed((tag, screened.encode()))
        return formats.decode_tagged(tag, data) if tag == "json" else decoder.loads_typed((tag, data))

    def _documents(self, prefix: str, thread_id: str) -> list[Any]:
        """An id may hold a colon, so a key may start like this thread's and be another's."""
        start = f"{prefix}:{thread_id}:"
        known = self.listed.get(prefix)
        names: Sequence[str] = (
            self._scan(start)
            if known is None
            else known[bisect.bisect(known, start) : bisect.bisect(known, f"{start[:-1]};")]
        )
        with self._explained():
            batches = (names[first : first + _BATCH] for first in range(0, len(names), _BATCH))
            texts = [text for batch in batches for text in self.client.execute_command("JSON.MGET", *batch, ".")]
        documents = [json.loads(text) for text in texts if text]  # a key may have expired since
        return [document for document in documents if document.get("thread_id") == thread_id]

    def _scan(self, start: str) -> list[str]:
        pattern = re.sub(r"([*?\[\]\\])", r"\\\1", start) + "*"
        with self._explained():
            return sorted({name.decode() for name in self.client.scan_iter(match=pattern, count=2000)})

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except require("redis", "redis").RedisError as error:
            cause = f"cannot read {self.label}: {mask_text(describe(error))[:300]}"
            raise Unreadable(
                cause, "check the URL; the server needs the JSON module, and must not be a cluster"
            ) from None


def _saved(key: Key, row: Any, writes: list[StoredWrite]) -> Saved:
    stored = row["checkpoint"]
    metadata = row.get("metadata")
    data = (stored if isinstance(stored, str) else json.dumps(stored)).encode()
    parent_id = None if row.get("parent_checkpoint_id") in _NO_ID else row["parent_checkpoint_id"]
    metadata = formats.decode_tagged("json", metadata.encode()) if isinstance(metadata, str) else metadata
    return Saved(key, parent_id, lambda loads: loads("json", data), metadata, writes, len(data))
