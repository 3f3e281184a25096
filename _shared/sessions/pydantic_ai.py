"""Where Pydantic AI's messages are. It ships no store: an application keeps them in files, or in tables of its own."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from ..errors import DAMAGE, SkillError
from ..events.coverage import Ability, Coverage
from ..files.json_stream import parsed
from .pydantic_ai_histories import (
    History,
    add_histories,
    entries_of,
    history_in,
    history_of,
    is_message,
    is_record,
    message_in,
)
from .session import Decoder, Listing, Session, loaded
from .tables import Table, TableStore, digest_of_rows, moment_of, newest_first

RUNTIME = "Pydantic AI"
CAN_TELL = frozenset({Ability.INTERRUPTS})
CANNOT_TELL = "a turn that raised is lost unless the application saved it, and inner agents are not stored"
_LIKELY_COLUMN = re.compile(r"(?i)mess|msg|history|conversation|chat|data|content|json|payload|entry|record")
_THREAD_COLUMNS = "thread_id session_id conversation_id chat_id user_id"
_RECORD_FIELDS = "head_id usage deferred_tool_requests forked_from forked_at branches updated_at"
_MOST_TRIED = 60
_LIST = re.compile(rb'\s*(\[\s*)?\{\s*"(parts|kind)"')


def new_decoder() -> Decoder:
    def decode(adapter: Any, data: Any) -> Any:
        return adapter.dump_python(adapter.validate_json(json.dumps(data)), mode="json")

    return Decoder("pydantic-ai-slim", "pydantic_ai.messages:ModelMessagesTypeAdapter", decode)


def holds_messages(head: bytes) -> bool:
    return bool(_LIST.match(head)) and b'"part_kind"' in head


def may_hold_conversations(head: bytes) -> bool:
    return b'"part_kind"' in head or b'"head_id"' in head


def is_conversation(document: Any) -> bool:
    """Or a part of one, or a list of either."""
    first = document[0] if isinstance(document, list) and document else document
    return is_record(first) or _holds_messages(first)


def conversations_in(documents: Sequence[Any], name: str) -> dict[str, list[History | None]]:
    """Those of one file, by their ids. What has no id goes by the file's name."""
    items = [item for document in documents for item in _items(document)]
    records = {str(item["conversation_id"]): item for item in items if is_record(item)}
    entries = {str(item.get("id")): item for item in items if isinstance(item, dict) and "parent_id" in item}
    parents = {entry_id: entry["parent_id"] for entry_id, entry in entries.items()}
    found: dict[str, list[History | None]] = defaultdict(list)
    for conversation_id, record in records.items():
        is_fork = record.get("forked_from") in records
        found[conversation_id] = history_of(
            record, entries_of(record, parents, is_fork=is_fork), entries, is_fork=is_fork
        )
    for item in items:
        if is_record(item) or (records and isinstance(item, dict) and "parent_id" in item):
            continue
        holder = message_in(item)
        is_named = isinstance(holder, dict) and (holder is not item or "messages" in holder)
        found[str((is_named and holder.get("conversation_id")) or name)].append(history_in(item))
    return found


def find(tables: Sequence[Table]) -> Iterator["Store | EntryStore"]:
    """By a few values of each column whose name and type make it likely."""
    likely = [
        (table, column)
        for table in tables
        for column, kind in table.columns.items()
        if _LIKELY_COLUMN.search(column)
        and re.search(r"(?i)text|json|blob|bytea|char|^$", kind)
        and not column.endswith("id")
    ]
    of_messages = []
    of_records: list[tuple[Table, str | None]] = [(table, None) for table in tables if table.has("head_id")]
    for table, column in likely[:_MOST_TRIED]:
        with contextlib.suppress(SkillError):
            values = [loaded(value) for (value,) in table.rows([column], "LIMIT 3")]
            if any(map(is_record, values)):
                of_records.insert(0, (table, column))
            elif any(map(_holds_messages, values)):
                of_messages.append((table, column))
    for table, column in of_messages:
        records = next((pair for pair in of_records if pair[0].schema == table.schema), None)
        if records and table.first("entry_id id"):
            yield EntryStore(table, column, *records)
        else:
            yield Store(table, column)


class Store(TableStore):
    runtime = RUNTIME
    can_tell = CAN_TELL
    cannot_tell = CANNOT_TELL

    def __init__(self, table: Table, column: str) -> None:
        super().__init__(table)
        self.names.append(column)
        self.column = column
        self.label = f"{table}.{column}"
        self.decoder = new_decoder()
        self.time = table.first("updated_at created_at timestamp")
        self.order = table.first("id") if "int" in table.columns.get("id", "").lower() else table.first("created_at")
        # With no column for the thread, a row is one if it has a name, and else the whole table is.
        self.key = table.first(_THREAD_COLUMNS) or (table.first("id") if self.order != "id" else None)

    def threads(self) -> Listing:
        return self.table.listing(self.key, self.time, self.order) if self.key else [(self.table.name, None)]

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        if self.key:
            return self.table.versions(self.key, thread_ids)
        return {name: digest_of_rows(rows) for name, rows in self._rows(thread_ids)}

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        for thread_id, rows in self._rows(thread_ids):
            session = Session(thread_id, coverage)
            with session.being_read():
                add_histories(session, (history_in(loaded(value)) for (value,) in rows), self.decoder)
            yield session

    def _rows(self, thread_ids: Sequence[str]) -> Iterable[tuple[str, list[Any]]]:
        if self.key:
            threads = self.table.of_threads(self.key, thread_ids, [self.column], [self.order])
            return ((name, rows) for name, rows in threads if rows)
        order = "ORDER BY t.id" if self.order == "id" else ""
        return [(name, self.table.rows([self.column], order)) for name in thread_ids if name == self.table.name]


class EntryStore(TableStore):
    """A backend of `ConversationStore`. Its records and entries are JSON in a column, or have a column to a field."""

    runtime = RUNTIME
    can_tell = CAN_TELL
    cannot_tell = CANNOT_TELL
    stays_current = False

    def __init__(self, entries: Table, column: str, records: Table, record_column: str | None) -> None:
        super().__init__(entries)
        self.names += [column, records.name]
        self.column = column
        self.label = f"{entries}.{column}"
        self.decoder = new_decoder()
        self.key = entries.first("entry_id id") or "id"
        self.records = records
        self.record_column = record_column

    def threads(self) -> Listing:
        return newest_first([(name, moment_of(record.get("updated_at"))) for name, record in self._records.items()])

    def versions(self, thread_ids: Sequence[str]) -> dict[str, object]:
        records = {name: self._records[name] for name in thread_ids if name in self._records}
        shapes: dict[str, tuple[bool, dict[str, str | None]]] = {}
        for name, record in records.items():
            with contextlib.suppress(*DAMAGE):  # then `read` gets no further than its record either
                shapes[name] = self._shape_of(record)
        tokens = self.table.versions(self.key, list({entry for _, entries in shapes.values() for entry in entries}))
        of_entries = {name: [*map(tokens.get, entries)] for name, (_, entries) in shapes.items()}
        return {name: [record, shapes.get(name), of_entries.get(name)] for name, record in records.items()}

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Session]:
        for thread_id in (name for name in thread_ids if name in self._records):
            session = Session(thread_id, coverage)
            with session.being_read():
                record = self._records[thread_id]
                is_fork, branches = self._shape_of(record)
                found = self.table.of_threads(self.key, list(branches), [self.column])
                entries = {entry_id: loaded(value) for entry_id, rows in found for (value,) in rows}
                add_histories(session, history_of(record, branches, entries, is_fork=is_fork), self.decoder)
            yield session

    def _shape_of(self, record: dict[str, Any]) -> tuple[bool, dict[str, str | None]]:
        """Whether it is a fork of a conversation that still exists, and its own entries with their branches."""
        is_fork = record.get("forked_from") in self._records
        return is_fork, entries_of(record, self._parents, is_fork=is_fork)

    @cached_property
    def _records(self) -> dict[str, dict[str, Any]]:
        fields = [field for field in _RECORD_FIELDS.split() if self.records.has(field)]
        records = {}
        for name, whole, *values in self.records.rows(
            [self.records.first("conversation_id id"), self.record_column, *fields]
        ):
            record = dict(zip(fields, map(_field, values), strict=True))
            record |= stored if is_record(stored := loaded(whole)) else {}
            records[str(record.get("conversation_id", name))] = record
        return records

    @cached_property
    def _parents(self) -> dict[str, str | None]:
        if self.table.has("parent_id"):
            return dict(self.table.rows([self.key, "parent_id"]))
        entry_ids = [entry_id for (entry_id,) in self.table.rows([self.key])]
        found = self.table.of_threads(self.key, entry_ids, [self.column])
        entries = ((entry_id, loaded(value)) for entry_id, rows in found for (value,) in rows)
        return {entry_id: entry.get("parent_id") for entry_id, entry in entries if isinstance(entry, dict)}


def _items(document: Any) -> list[Any]:
    """A list of messages is one history, and any other list has several items."""
    return document if isinstance(document, list) and not any(map(is_message, document)) else [document]


def _field(stored: Any) -> Any:
    """An id or a time is text, and the rest JSON."""
    return loaded(stored) if isinstance(stored, bytes) or stored == "null" else parsed(stored)


def _holds_messages(value: Any) -> bool:
    history = history_in(value[:1] if isinstance(value, list) else value)
    return bool(history and history.messages)
