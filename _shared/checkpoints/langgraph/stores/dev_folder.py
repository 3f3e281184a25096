"""The folder in which `langgraph dev` keeps its threads: three pickles of an in-memory saver's dicts.

The server's own classes are not used: they make the folder, and delete a file that they cannot load.
"""

import collections
import contextlib
import functools
import pickle
from datetime import datetime
from pathlib import Path
from typing import Any

from ....databases.urls import StoreAddress
from ....errors import NotThere, Unreadable, describe
from ....sessions.stores import DEV_FOLDER
from ....settings import Backend
from ...records import ThreadFilter
from .. import formats
from ..decoders import Decoder
from ..entries import Key, StoredWrite, time_in_id
from .by_thread import ByThread, Loads, Saved, Threads

_FILE = ".langgraph_checkpoint.{}.pckl"
_HARMLESS = {
    ("builtins", "dict"): dict,
    ("builtins", "bytes"): lambda: b"",
    ("collections", "defaultdict"): collections.defaultdict,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
}


def open_store(backend: Backend, address: StoreAddress, decoder: Decoder, exits: contextlib.ExitStack) -> ByThread:
    given = Path(address.location)
    folder = given / DEV_FOLDER if (given / DEV_FOLDER).is_dir() else given
    if not (folder / _FILE.format(1)).is_file():
        raise NotThere(
            f"{folder} holds no threads of `langgraph dev` or of another runtime",
            "a server that began with no threads may write none until it stops; "
            "give --db its address, which by default is http://127.0.0.1:2024",
        )
    return ByThread(_Folder(folder, address.origin), decoder)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (found := _HARMLESS.get((module.replace("__builtin__", "builtins"), name))) is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not loaded")
        return found


class _Folder(Threads):
    reader_label = "the server's files, which it writes every 10 s, by an unpickler that builds only dicts and bytes"

    def __init__(self, folder: Path, origin: str) -> None:
        self.label = f"{folder} ({origin})"
        self.storage, self.writes, self.blobs = (_load(folder / _FILE.format(number)) for number in (1, 2, 3))

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        keys = [Key(str(name), "", max(own[""])) for name, own in self.storage.items() if own.get("")]
        return [(key, time_in_id(key.id)) for key in sorted(keys, key=lambda key: key.id, reverse=True)]

    def saved(self, thread_id: str) -> list[Saved]:
        found = []
        for namespace, checkpoints in self.storage.get(thread_id, {}).items():
            for id_, (checkpoint, metadata, parent_id) in checkpoints.items():
                key = Key(thread_id, namespace, id_)
                rows = self.writes.get(key, {}).values()
                writes = [StoredWrite(task, "".join(path), channel, *value) for task, channel, value, *path in rows]
                whole = functools.partial(self._whole, key, checkpoint)
                found.append(Saved(key, parent_id, whole, formats.decode_tagged(*metadata), writes))
        return found

    def _whole(self, key: Key, stored: tuple[str, bytes], loads: Loads) -> Any:
        checkpoint = loads(*stored)
        if not isinstance(checkpoint, dict):
            return checkpoint
        versions = checkpoint.get("channel_versions", {}).items()
        blobs = {name: self.blobs.get((key.thread_id, key.namespace, name, version)) for name, version in versions}
        values = {name: loads(*blob) for name, blob in blobs.items() if blob and blob[0] != "empty"}
        return {**checkpoint, "channel_values": {**checkpoint.get("channel_values", {}), **values}}


def _load(path: Path) -> dict[Any, Any]:
    try:
        with path.open("rb") as file:
            return dict(_Unpickler(file).load())
    except Exception as error:  # a damaged pickle may raise anything
        raise Unreadable(f"cannot read {path}: {describe(error)}", "if the server is writing it, try again") from None
