"""One thread as a SQLite file in the layout of LangGraph's SqliteSaver."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from _shared.backend.guard.account import in_guarded_child
from _shared.checkpoints.langgraph import steps
from _shared.checkpoints.langgraph.encoding import encode
from _shared.checkpoints.langgraph.entries import ERROR, INTERRUPT, RESUME, SENDS, Contents, Entry, Key, Store
from _shared.checkpoints.selection import select_thread
from _shared.checkpoints.sources import open_source, require_langgraph
from _shared.databases.sqlite import connect_read_only
from _shared.display import output
from _shared.display.old_report import Report
from _shared.display.scrubbing import Scrubber
from _shared.display.text import byte_size, counted
from _shared.display.values import Undecodable, as_text, find_within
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


def export(backend: Backend, args: argparse.Namespace) -> Report:
    """A serializer of the backend's runs in a child, since a process that has run one may write no file."""
    path = require_new(args.export)
    content, data, origin = in_guarded_child(lambda: _read(backend, args))
    with new_file(path) as file:
        file.write(content)
    rows = f"{counted(data['checkpoint_count'], 'checkpoint')}, {counted(data['subgraph_count'], 'subgraph call')}"
    replaced = ", ".join(f"{count} {kind}" for kind, count in (data["redacted"] or {}).items())
    lines = [
        f"written: {path} (thread {data['thread_id']!r}, {rows}, {byte_size(len(content))}); open it with --db",
        f"secrets: {'not masked' if args.show_secrets else 'masked'}; the file is not encrypted",
        f"replaced: {replaced or 'nothing; --redact replaces emails, phone numbers and given texts'}",
    ]
    if data["undecodable"]:
        lines.append(
            f"not copied: {counted(data['undecodable'], 'value')} that cannot be decoded; a note stands for each"
        )
    return Report({**data, "export": str(path)}, lines, origin)


def _read(backend: Backend, args: argparse.Namespace) -> tuple[bytes, dict[str, Any], dict[str, Any]]:
    if args.redact and not all(text.strip() for text in args.redact):
        raise WrongCall("--redact has an empty text", "give the words to replace, or none")
    redactor = None if args.redact is None else Redactor(args.redact)
    scrub = Scrubber(args.show_secrets, redactor) if redactor else Scrubber(args.show_secrets)
    with output.progress("copying"), open_source(backend, no_graph=True, import_classes=args.import_classes) as opened:
        source = require_langgraph(opened, "--export")
        if source.store.lacks:
            raise WrongCall(
                f"this thread cannot be copied whole: {source.store.lacks}",
                "agent-debug-search --export writes its events",
            )
        thread_id = select_thread(source, args.thread_id)
        namespaces = ["", *source.namespaces(thread_id)]
        keys = [
            Key(thread_id, name, id_) for name in namespaces for id_ in source.store.links(thread_id, name, None)[0]
        ]
        if not keys:
            raise WrongCall(f"{source.store.label} has no thread {thread_id!r}", "agent-debug-search finds threads")
        entries = sorted(source.store.entries(keys, details=True).values(), key=lambda entry: entry.key.id)
        copy = _Copy(source.store, scrub, entries)
        if redactor and redactor.people.counts()["phone"]:  # a number may stand bare before it is seen as a phone's
            copy = _Copy(source.store, scrub, entries)
        origin = {"source": source.store.label, "warnings": [*backend.warnings, *filter(None, [source.store.hidden])]}
    data = {"thread_id": copy.thread_id, "checkpoint_count": len(keys), "subgraph_count": len(namespaces) - 1}
    content = copy.file.serialize()
    if redactor:
        redactor.require_gone([content, *copy.blobs()])
    facts = {"undecodable": copy.undecodable, "redacted": redactor.people.counts() if redactor else None}
    return content, data | facts, origin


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
        contents, place = self.store.contents(entry.key), (self.thread_id, entry.key.namespace, entry.key.id)
        if damage := [value for value in contents.values.values() if isinstance(value, Undecodable)]:
            raise Unreadable(
                f"checkpoint {entry.key.id} cannot be read whole: {damage[0].reason}", "nothing was written"
            )
        self.undecodable += len(find_within([dict(contents.values), [it.value for it in contents.writes]], Undecodable))
        bookkeeping = {key: value for key, value in entry.metadata.items() if key in _BOOKKEEPING}
        metadata = bookkeeping | self.scrub(
            {key: entry.metadata[key] for key in entry.metadata if key not in bookkeeping}
        )
        row = (
            *place,
            entry.parent_id,
            *encode(self._checkpoint(entry, contents)),
            json.dumps(metadata, default=as_text).encode(),
        )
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
        paths, counts = {write.task_id: write.path for write in entry.writes}, Counter[str]()
        for task_id, _, channel, value in contents.writes:
            index = _SLOTS.get(channel, counts[task_id])
            counts[task_id] += channel not in _SLOTS
            yield task_id, paths.get(task_id, ""), index, channel, *encode(self._value(channel, value, entry))

    def _value(self, channel: str, value: Any, entry: Entry) -> Any:
        """A trigger holds only names of nodes."""
        is_trigger = channel != SENDS and (
            channel.startswith(("branch:", "join:", "start:")) or channel == "__error_source_node__"
        )
        return value if is_trigger else self.scrub(value, channel if steps.is_state_key(channel, entry) else None)
