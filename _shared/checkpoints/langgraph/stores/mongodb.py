"""The collections of LangGraph's MongoDB saver, read with the backend's driver and serializer.

The saver itself is not built: its constructor makes indexes, and with them a mistyped database.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from ....databases.urls import StoreAddress
from ....display.masking import mask_text
from ....display.text import listed
from ....errors import Unreadable, WrongCall, describe, require
from ....settings import Backend
from ...records import ThreadFilter
from ..decoders import Decoder
from ..entries import Key, StoredWrite, time_in_id
from .by_thread import ByThread, Saved, Threads

_USUAL_DATABASE = "checkpointing_db"
_UNAUTHORIZED = 13
_WRITES_TRIED = 20
_NEWEST = [
    {"$match": {"checkpoint_ns": ""}},
    {"$group": {"_id": "$thread_id", "id": {"$max": "$checkpoint_id"}}},
    {"$sort": {"id": -1}},
]


def open_store(backend: Backend, address: StoreAddress, decoder: Decoder, exits: contextlib.ExitStack) -> ByThread:
    """The database is that of --schema, else the URL's, else the saver's usual one. No such name holds a dot."""
    pymongo = require("pymongo", "pymongo")
    milliseconds = int(backend.timeout * 1000)
    with _explained(address.shown):
        options = {"timeoutMS": milliseconds, "serverSelectionTimeoutMS": min(5000, milliseconds)}
        client = exits.enter_context(pymongo.MongoClient(address.location, appname="agent-debug-skills", **options))
        named, _, wanted = (backend.get("schema") or "").partition(".")
        database = client[named] if named else client.get_default_database(_USUAL_DATABASE)
        label = f"{address.shown} ({address.origin}), database {database.name}"
        samples = _samples(database)
        checkpoints = database[_checkpoints_name(database, samples, wanted, label)]
        label += "" if checkpoints.name == "checkpoints" else f", collection {checkpoints.name}"
        writes = database[_writes_name(checkpoints, samples, label)]
    return ByThread(_Collections(checkpoints, writes, label, decoder), decoder)


def _samples(database: Any) -> dict[str, Any]:
    """A document of each collection that has a saver's. The saver takes any names, so they tell nothing."""
    names = database.list_collection_names(authorizedCollections=True, nameOnly=True, filter={"type": "collection"})
    fields = {"checkpoint_id": True, "task_id": True, "type": True}
    samples = {}
    for name in sorted(name for name in names if not name.startswith("system.")):
        try:
            sample = database[name].find_one({}, fields)
        except require("pymongo.errors", "pymongo").OperationFailure as error:
            if error.code != _UNAUTHORIZED:
                raise
        else:
            if sample and sample.keys() >= {"checkpoint_id", "type"}:
                samples[name] = sample
    return samples


def _checkpoints_name(database: Any, samples: Mapping[str, Any], wanted: str, label: str) -> str:
    names = [name for name, sample in samples.items() if "task_id" not in sample]
    if wanted in names or (len(names) == 1 and not wanted):
        return wanted or names[0]
    if names:
        raise WrongCall(
            f"{label} has checkpoints in {listed(names)}", f"choose with --schema {database.name}.COLLECTION"
        )
    others = [name for name in database.client.list_database_names() if name not in ("admin", "config", "local")]
    raise Unreadable(f"{label} has no checkpoints; the databases are: {listed(others)}", "name one with --schema")


def _writes_name(checkpoints: Any, samples: Mapping[str, Any], label: str) -> str:
    """Of the collection whose newest rows hang on these checkpoints."""

    def belongs(name: str) -> bool:
        fields = {"_id": False, "thread_id": True, "checkpoint_ns": True, "checkpoint_id": True}
        newest = checkpoints.database[name].find({}, fields).sort("_id", -1).limit(_WRITES_TRIED)
        places = [{field: {"$eq": value} for field, value in row.items()} for row in newest if row]
        return bool(places) and checkpoints.find_one({"$or": places}, {"_id": True}) is not None

    usual = checkpoints.name.replace("checkpoints", "checkpoint_writes")  # with `_aio` too, as an async saver had it
    names = [name for name, sample in samples.items() if "task_id" in sample]
    if usual in names:
        return str(usual)
    own = [name for name in names if belongs(name)]
    if len(own) > 1:
        raise WrongCall(f"{label} has write rows in {listed(own)}", "name the application's saver with --saver")
    return own[0] if own else f"{checkpoints.name}_writes"  # there are none yet


def of_saver(saver: Any, decoder: Decoder, origin: str) -> ByThread:
    checkpoints = saver.checkpoint_collection
    label = f"{type(saver).__name__} ({origin}), database {checkpoints.database.name}"
    if type(checkpoints).__name__.startswith("Async"):
        where = f"{checkpoints.database.name}.{checkpoints.name}"
        raise WrongCall(f"{label} has an async client", f"give --db its mongodb:// URL, and --schema {where}")
    return ByThread(_Collections(checkpoints, saver.writes_collection, label, decoder), decoder)


class _Collections(Threads):
    reader_label = "pymongo, on the saver's collections"

    def __init__(self, checkpoints: Any, writes: Any, label: str, decoder: Decoder) -> None:
        self.checkpoints = checkpoints
        self.writes = writes
        self.label = label
        self.part = f"database {checkpoints.database.name}"
        self.decoder = decoder

    def heads(self, wanted: ThreadFilter) -> list[tuple[Key, datetime | None]]:
        with _explained(self.label):
            rows = list(self.checkpoints.aggregate(_NEWEST))
        return [(Key(str(row["_id"]), "", row["id"]), time_in_id(row["id"])) for row in rows]

    def saved(self, thread_id: str) -> list[Saved]:
        with _explained(self.label):
            checkpoints, rows = (list(each.find({"thread_id": thread_id})) for each in (self.checkpoints, self.writes))
        writes = defaultdict(list)
        for row in sorted(rows, key=lambda row: row["idx"]):
            write = StoredWrite(
                row["task_id"], row.get("task_path") or "", row["channel"], row["type"], bytes(row["value"])
            )
            writes[row["checkpoint_ns"], row["checkpoint_id"]].append(write)
        return [self._saved(thread_id, row, writes[row["checkpoint_ns"], row["checkpoint_id"]]) for row in checkpoints]

    def _saved(self, thread_id: str, row: Any, writes: list[StoredWrite]) -> Saved:
        key = Key(thread_id, row["checkpoint_ns"], row["checkpoint_id"])
        tag = row["type"]
        data = bytes(row["checkpoint"])
        metadata = self._metadata(row.get("metadata"))
        return Saved(key, row.get("parent_checkpoint_id"), lambda loads: loads(tag, data), metadata, writes, len(data))

    def _metadata(self, stored: Any) -> Any:
        """Each leaf is serialised on its own, so that it can be searched for. Older savers wrote bare JSON."""
        if isinstance(stored, dict):
            return {key: self._metadata(item) for key, item in stored.items()}
        if isinstance(stored, bytes):
            return self.decoder.skim("json", stored)
        return (
            self.decoder.skim(stored[0], bytes(stored[1])) if isinstance(stored, list) and len(stored) == 2 else stored
        )


@contextlib.contextmanager
def _explained(label: str) -> Iterator[None]:
    try:
        yield
    except require("pymongo.errors", "pymongo").PyMongoError as error:
        cause = f"cannot read {label}: {mask_text(describe(error))[:300]}"
        raise Unreadable(cause, "check the URL, the user's right to read, and that the server is running") from None
