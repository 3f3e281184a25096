"""One thread as a SQLite file in the layout of LangGraph's SqliteSaver."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.backend.guard.account import in_guarded_child
from _shared.checkpoints.langgraph import steps
from _shared.checkpoints.langgraph.encoding import encode
from _shared.checkpoints.langgraph.entries import (
    ERROR,
    INTERRUPT,
    RESUME,
    SENDS,
    Contents,
    Entry,
    Key,
    Store,
    is_routing,
)
from _shared.checkpoints.langgraph.histories import keys_of
from _shared.checkpoints.selection import select_thread
from _shared.checkpoints.sources import open_langgraph
from _shared.databases.sqlite import connect_read_only
from _shared.display import output
from _shared.display.report import Field, Report
from _shared.display.scrubbing import Scrubber
from _shared.display.text import byte_size, counted
from _shared.display.values import Undecodable, as_text, find_within
from _shared.display.wording import Id, Text, Verbatim
from _shared.errors import Unreadable, WrongCall
from _shared.files.new import new_file, require_new
from _shared.settings import Backend

from .redacting import Redactor

_TABLES = """
PRAGMA user_version = 1;
CREATE TABLE checkpoints (
    thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
    parent_checkpoint_id TEXT, type TEXT, checkpoint BLOB, metadata BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id)
);
CREATE TABLE writes (
    thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
    task_id TEXT NOT NULL, task_path TEXT NOT NULL DEFAULT '', idx INTEGER NOT NULL, channel TEXT NOT NULL,
    type TEXT, value BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
);"""
_SLOTS = {ERROR: -1, "__scheduled__": -2, INTERRUPT: -3, RESUME: -4}
_BOOKKEEPING = ("source", "step", "parents", "counters_since_delta_snapshot")


@dataclass(frozen=True)
class Export:
    path: str
    thread_id: str  # or the start of it
    redact: Sequence[str] | None  # texts to replace beside emails and phone numbers; None to replace nothing
    show_secrets: bool
    import_classes: bool


def export(backend: Backend, wanted: Export) -> Report:
    """A serializer of the backend's runs in a child, since a process that has run one may write no file."""
    path = require_new(wanted.path)
    if not all(text.strip() for text in wanted.redact or ()):
        raise WrongCall("--redact has an empty text", "give the words to replace, or none")
    content, data, origin = in_guarded_child(lambda: _read(backend, wanted))
    with new_file(path) as file:
        file.write(content)
    rows = f"{counted(data['checkpoint_count'], 'checkpoint')}, {counted(data['subgraph_count'], 'subgraph call')}"
    what = Text("thread {}, {}, {}", Id(data["thread_id"]), rows, byte_size(len(content)))
    replaced = ", ".join(f"{count} {kind}" for kind, count in (data["redacted"] or {}).items())
    parts = [
        Field("written", Text("{} ({}); open it with --db", Verbatim(str(path)), what)),
        Field("secrets", Text("{}; the file is not encrypted", "not masked" if wanted.show_secrets else "masked")),
        Field("replaced", replaced or "nothing; --redact replaces emails, phone numbers and given texts"),
    ]
    if data["undecodable"]:
        values = counted(data["undecodable"], "value")
        parts.append(Field("not copied", f"{values} that cannot be decoded; a note stands for each"))
    return Report({**data, "export": str(path)}, parts, origin)


def _read(backend: Backend, wanted: Export) -> tuple[bytes, dict[str, Any], dict[str, Any]]:
    redactor = None if wanted.redact is None else Redactor(wanted.redact)
    scrub = Scrubber(wanted.show_secrets, redactor) if redactor else Scrubber(wanted.show_secrets)
    opening = open_langgraph(backend, "--export", no_graph=True, import_classes=wanted.import_classes)
    with output.progress("copying"), opening as source:
        store = source.store
        if store.lacks:
            raise WrongCall(
                f"this thread cannot be copied whole: {store.lacks}", "agent-debug-search --export writes its events"
            )
        thread_id = select_thread(source, wanted.thread_id)
        keys = keys_of(store, thread_id)
        if not keys:
            raise WrongCall(f"{store.label} has no thread {thread_id!r}", "agent-debug-search finds threads")
        entries = sorted(store.entries(keys).values(), key=lambda entry: entry.key.id)
        copy = _Copy(store, scrub, entries)
        if redactor and redactor.people.counts()["phone"]:  # a number may stand bare before it is seen as a phone's
            copy = _Copy(store, scrub, entries)
    content = copy.file.serialize()
    if redactor:
        redactor.require_gone([content, *copy.blobs()])
    data = {
        "thread_id": copy.thread_id,
        "checkpoint_count": len(keys),
        "subgraph_count": len({key.namespace for key in keys if key.namespace}),
        "undecodable": copy.undecodable,
        "redacted": redactor.people.counts() if redactor else None,
    }
    return content, data, {"source": store.label, "warnings": [*backend.warnings, *filter(None, [store.hidden])]}


class _Copy:
    def __init__(self, store: Store, scrub: Scrubber, entries: Sequence[Entry]) -> None:
        self.store = store
        self.scrub = scrub
        self.thread_id = scrub.redact(entries[0].key.thread_id, None)
        self.undecodable = 0
        self.sends: dict[Key, list[Any]] = {}
        self.file = connect_read_only(None)
        self.file.executescript(_TABLES)
        for entry in entries:
            self._add(entry)
        self.file.commit()

    def blobs(self) -> Iterator[bytes]:
        """In the file a long one is spread over pages, which may cut a word in two."""
        columns = "SELECT checkpoint FROM checkpoints UNION ALL SELECT metadata FROM checkpoints"
        return (blob for (blob,) in self.file.execute(f"{columns} UNION ALL SELECT value FROM writes"))

    def _add(self, entry: Entry) -> None:
        if entry.problem:
            raise Unreadable(f"checkpoint {entry.key.id} cannot be read: {entry.problem}", "copy its rows by hand")
        contents = self.store.contents(entry.key)
        for value in contents.values.values():
            if isinstance(value, Undecodable):
                raise Unreadable(
                    f"checkpoint {entry.key.id} cannot be read whole: {value.reason}", "nothing was written"
                )
        written = [write.value for write in contents.writes]
        self.undecodable += len(find_within([dict(contents.values), written], Undecodable))
        bookkeeping = {key: value for key, value in entry.metadata.items() if key in _BOOKKEEPING}
        others = {key: value for key, value in entry.metadata.items() if key not in _BOOKKEEPING}
        metadata = json.dumps(bookkeeping | self.scrub(others), default=as_text).encode()
        place = (self.thread_id, entry.key.namespace, entry.key.id)
        row = (*place, entry.parent_id, *encode(self._checkpoint(entry, contents)), metadata)
        self.file.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        rows = ((*place, *row) for row in self._writes(entry, contents))
        self.file.executemany("INSERT OR REPLACE INTO writes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def _checkpoint(self, entry: Entry, contents: Contents) -> Mapping[str, Any]:
        checkpoint = {
            "v": entry.format,
            "id": entry.key.id,
            "ts": entry.time.isoformat() if entry.time else None,
            "channel_values": {key: self._value(key, value, entry) for key, value in contents.values.items()},
            "channel_versions": dict(entry.versions),
            "versions_seen": dict(entry.seen),
            "updated_channels": entry.updated,
        }
        if entry.format < 4:  # Postgres then kept Sends only as write rows of the parent
            self.sends[entry.key] = [self.scrub(write.value) for write in contents.writes if write.channel == SENDS]
            checkpoint["pending_sends"] = self.sends.get(entry.parent, [])
        return checkpoint

    def _writes(self, entry: Entry, contents: Contents) -> Iterator[tuple[Any, ...]]:
        paths = {write.task_id: write.path for write in entry.writes}
        counts = Counter[str]()
        for task_id, _, channel, value in contents.writes:
            index = _SLOTS.get(channel, counts[task_id])
            counts[task_id] += channel not in _SLOTS
            yield task_id, paths.get(task_id, ""), index, channel, *encode(self._value(channel, value, entry))

    def _value(self, channel: str, value: Any, entry: Entry) -> Any:
        """A trigger holds only names of nodes."""
        is_trigger = (is_routing(channel) and channel != SENDS) or channel == "__error_source_node__"
        return value if is_trigger else self.scrub(value, channel if steps.is_state_key(channel, entry) else None)
