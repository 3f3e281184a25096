"""The keys of LangGraph's Redis savers, by SCAN and JSON.MGET.

The savers' own reading is not used: it can renew a key's time to live, and often leaves a checkpoint's writes out.
"""

import base64
import bisect
import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ....databases.batches import pages_of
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
_SHALLOW = "shallow"
# What follows the prefix in the key of a root graph's checkpoint:
#   Python      THREAD:__empty__:ID    shallow: THREAD:
#   JavaScript  THREAD::ID             shallow: THREAD::shallow
_ROOT_KEY = re.compile(rf"(?P<thread>.*?):(?:(?:{_ROOT})?:(?P<id>[^:]+))?", re.DOTALL)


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
    return ByThread(_Keys(client, f"{type(saver).__name__} ({origin})", *prefixes, is_of_saver=True), decoder)


class _Keys(Threads):
    reader_label = "SCAN and JSON.MGET, on the saver's keys"

    def __init__(self, client: Any, label: str, prefix: str, write_prefix: str, *, is_of_saver: bool = False) -> None:
        self.client = client
        self.label = label
        self.is_of_saver = is_of_saver  # so no keys means no threads, and not the wrong place
        self.prefixes = prefix, write_prefix
        self.listed: dict[str, list[str]] = {}  # all keys of a prefix, once threads have been listed

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        self.listed = self.listed or {prefix: self._scan(f"{prefix}:") for prefix in self.prefixes}
        prefix = self.prefixes[0]
        newest = {}
        shallow = {}
        for name in self.listed[prefix]:
            if root := _ROOT_KEY.fullmatch(name, len(prefix) + 1):
                if root["id"] in (None, _SHALLOW):
                    shallow[name] = root["thread"]
                else:
                    newest[root["thread"]] = root["id"]
        for name, id_ in self._get(list(shallow), ".checkpoint_id").items():
            newest[shallow[name]] = max(id_, newest.get(shallow[name], ""))
        if not newest and (self.listed[prefix] or not self.is_of_saver):
            raise self._no_threads()
        keys = sorted((Key(thread_id, "", id_) for thread_id, id_ in newest.items()), key=lambda key: key.id)
        return [(key, time_in_id(key.id)) for key in reversed(keys)]

    def saved(self, thread_id: str) -> list[Saved]:
        checkpoints, rows = (self._documents(prefix, thread_id) for prefix in self.prefixes)
        start = f"{self.prefixes[0]}:{thread_id}:"
        self.keeps_history = checkpoints.keys().isdisjoint({start, f"{start}:{_SHALLOW}"})
        if self.keeps_history and any(name.startswith(f"{start}:") for name in checkpoints):
            self._add_unchanged_values(checkpoints)
        writes = defaultdict(list)
        for row in sorted(rows.values(), key=lambda row: row["idx"]):
            writes[_key_of(row)].append(_write(row))
        return [_saved(row, writes[_key_of(row)]) for row in checkpoints.values()]

    def loads(self, decoder: Decoder, tag: str, data: Any) -> Any:
        if decoder.is_live and tag == "json":
            module = require("langgraph.checkpoint.redis.jsonplus_redis", "langgraph-checkpoint-redis")
            screened = json.dumps(json.loads(data, object_hook=decoder.screen.json_object))
            return module.JsonPlusRedisSerializer().loads_typed((tag, screened.encode()))
        return formats.decode_tagged(tag, data) if tag == "json" else decoder.loads_typed((tag, data))

    def _add_unchanged_values(self, checkpoints: Mapping[str, Any]) -> None:
        """JavaScript's saver keeps with a checkpoint only the channels that changed there."""
        whole: dict[Key, Any] = {}
        for row in sorted(checkpoints.values(), key=_key_of):
            key = _key_of(row)
            checkpoint = whole[key] = row["checkpoint"]
            values = checkpoint.setdefault("channel_values", {})
            lacking = {name: version for name, version in checkpoint["channel_versions"].items() if name not in values}
            if parent := whole.get(key._replace(id=row.get("parent_checkpoint_id"))):
                kept = parent["channel_values"].keys() & lacking
                unchanged = (name for name in kept if parent["channel_versions"].get(name) == lacking[name])
                values |= {name: parent["channel_values"][name] for name in unchanged}
            elif row.get("parent_checkpoint_id"):  # which has expired; newer releases keep each value apart too
                start = f"checkpoint_blob:{key.thread_id}:{key.namespace}"
                blobs = self._get([f"{start}:{name}:{version}" for name, version in lacking.items()])
                values |= {blob["channel"]: blob["value"] for blob in blobs.values() if "value" in blob}

    def _documents(self, prefix: str, thread_id: str) -> dict[str, Any]:
        """By key. An id may hold a colon, so a key may start like this thread's and be another's."""
        start = f"{prefix}:{thread_id}:"
        known = self.listed.get(prefix)
        if known is None:
            names = self._scan(start)
        else:
            names = known[bisect.bisect_left(known, start) : bisect.bisect_left(known, f"{start[:-1]};")]
        documents = self._get(names)
        if names and not documents:
            self._require_json(names[0])
        return {name: document for name, document in documents.items() if document.get("thread_id") == thread_id}

    def _get(self, names: Sequence[str], path: str = ".") -> dict[str, Any]:
        """Without the keys that have expired since they were listed, or hold no JSON."""
        with self._explained():
            batches = pages_of(names, _BATCH)
            texts = [text for batch in batches for text in self.client.execute_command("JSON.MGET", *batch, path)]
        return {name: json.loads(text) for name, text in zip(names, texts, strict=True) if text}

    def _require_json(self, name: str) -> None:
        with self._explained():
            kind = self.client.type(name).decode()
        if kind != "none":
            raise Unreadable(
                f"{self.label} keeps {name!r} as a {kind}, and LangGraph's Redis savers keep JSON",
                "name the application's own saver with --saver",
            )

    def _no_threads(self) -> Unreadable:
        prefix = self.prefixes[0]
        found = f"no key that starts with {prefix}:"
        if self.listed[prefix]:
            found = f"keys such as {self.listed[prefix][0]!r}, which are not as LangGraph's savers name them"
        return Unreadable(
            f"{self.label} has no threads: it has {found}",
            "check the database's number in the URL; for another prefix or saver, name the saver with --saver",
        )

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


def _key_of(row: Any) -> Key:
    return Key(row["thread_id"], row["checkpoint_ns"].replace(_ROOT, ""), row["checkpoint_id"])


def _write(row: Any) -> StoredWrite:
    """Python's savers keep a serialised `blob`, JavaScript's the `value` itself, unless that is undefined."""
    if "blob" in row:
        tag, data = row["type"], base64.b64decode(row["blob"] or "")
    else:
        tag, data = "json", json.dumps(row.get("value")).encode()
    return StoredWrite(row["task_id"], row.get("task_path") or "", row["channel"], tag, data)


def _saved(row: Any, writes: list[StoredWrite]) -> Saved:
    stored = row["checkpoint"]
    metadata = row.get("metadata")
    data = (stored if isinstance(stored, str) else json.dumps(stored)).encode()
    parent_id = None if row.get("parent_checkpoint_id") in _NO_ID else row["parent_checkpoint_id"]
    metadata = formats.decode_tagged("json", metadata.encode()) if isinstance(metadata, str) else metadata
    return Saved(_key_of(row), parent_id, lambda loads: loads("json", data), metadata, writes, len(data))
