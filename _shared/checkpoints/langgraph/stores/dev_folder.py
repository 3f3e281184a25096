"""The folder in which `langgraph dev` keeps its threads: an in-memory saver's dicts, and a row for each thread."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from ....databases.urls import StoreAddress
from ....errors import NotThere, Unreadable
from ....sessions.stores import DEV_FOLDER
from ....settings import Backend
from ....times import aware, stored_time
from ...records import ThreadFilter
from .. import formats
from ..decoders import Decoder
from ..entries import Key, StoredWrite, time_in_id
from .by_thread import ByThread, Loads, Saved, Threads
from .dev_files import SERVERS, Server
from .server_states import as_checkpoints, state_in, with_run_error

_CLOCK_GRAIN = timedelta(milliseconds=1)  # JavaScript has no finer times, and counts on in its ids


def open_store(backend: Backend, address: StoreAddress, decoder: Decoder, exits: contextlib.ExitStack) -> ByThread:
    given = Path(address.location)
    folder = given / DEV_FOLDER if (given / DEV_FOLDER).is_dir() else given
    servers = [server for server in SERVERS if (folder / server.first_file).is_file()]
    if not servers:
        raise NotThere(
            f"{folder} holds no threads of `langgraph dev` or of another runtime",
            "a server that began with no threads may write none until it stops; "
            "give --db its address, which by default is http://127.0.0.1:2024",
        )
    last_to_run = max(servers, key=lambda server: (folder / server.first_file).stat().st_mtime)
    return ByThread(_Folder(folder, address.origin, last_to_run, decoder), decoder)


class _Folder(Threads):
    def __init__(self, folder: Path, origin: str, server: Server, decoder: Decoder) -> None:
        self.label = f"{folder} ({origin})"
        self.reader_label = server.reader_label
        self.decoder = decoder
        self.storage, self.writes, self.blobs = server.checkpoints(folder)
        self.rows: dict[str, Any] = {}
        self.rows_problem = None
        try:
            self.rows = server.rows(folder)
        except Unreadable as error:
            self.rows_problem = f"whether the server says that it failed is not known: {error.cause}"

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        keys = [Key(str(name), "", max(own[""])) for name, own in self.storage.items() if own.get("")]
        found = [(key, time_in_id(key.id)) for key in sorted(keys, key=lambda key: key.id, reverse=True)]
        found += [(Key(name, "", ""), _time_of(self.rows[name])) for name in self.rows if self._failed_at_once(name)]
        return sorted(found, key=lambda head: head[1] or aware(datetime.min), reverse=True)

    def saved(self, thread_id: str) -> list[Saved]:
        row = self.rows.get(thread_id, {})
        if self._failed_at_once(thread_id):
            state = state_in({"updated_at": str(_time_of(row))})
            return with_run_error([*as_checkpoints(thread_id, "", [state])], row, self.decoder)
        found = list(self._checkpoints(thread_id))
        # The files are written one after another, so the row may be that of an earlier run.
        newest = time_in_id(max((saved.key.id for saved in found), default=""))
        is_stale = newest is not None and _time_of(row) < newest - _CLOCK_GRAIN
        return found if is_stale else with_run_error(found, row, self.decoder)

    def loss(self, thread_id: str) -> str | None:
        return self.rows_problem

    def stored_apart(self, thread_id: str) -> object:
        return self._blobs_by_thread.get(thread_id)

    @functools.cached_property
    def _blobs_by_thread(self) -> dict[str, dict[Any, Any]]:
        found: dict[str, dict[Any, Any]] = defaultdict(dict)
        for key, blob in self.blobs.items():
            found[key[0]][key] = blob
        return found

    def _failed_at_once(self, thread_id: str) -> bool:
        """Before its first checkpoint."""
        return self.rows.get(thread_id, {}).get("status") == "error" and not self.storage.get(thread_id, {}).get("")

    def _checkpoints(self, thread_id: str) -> Iterator[Saved]:
        for namespace, checkpoints in self.storage.get(thread_id, {}).items():
            for id_, (checkpoint, metadata, parent_id) in checkpoints.items():
                key = Key(thread_id, namespace, id_)
                rows = self.writes.get(key, {}).values()
                writes = [StoredWrite(task, "".join(path), channel, *value) for task, channel, value, *path in rows]
                whole = functools.partial(self._whole, key, checkpoint)
                yield Saved(key, parent_id, whole, formats.decode_tagged(*metadata), writes)

    def _whole(self, key: Key, stored: tuple[str, bytes], loads: Loads) -> Any:
        checkpoint = loads(*stored)
        if not isinstance(checkpoint, dict):
            return checkpoint
        versions = checkpoint.get("channel_versions", {}).items()
        blobs = {name: self.blobs.get((key.thread_id, key.namespace, name, version)) for name, version in versions}
        values = {name: loads(*blob) for name, blob in blobs.items() if blob and blob[0] != "empty"}
        return {**checkpoint, "channel_values": {**checkpoint.get("channel_values", {}), **values}}


def _time_of(row: Mapping[str, Any]) -> datetime:
    return aware(stored_time(str(row.get("updated_at"))) or datetime.min)
