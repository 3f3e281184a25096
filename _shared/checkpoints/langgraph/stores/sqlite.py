"""LangGraph's SQLite file: state through the installed saver, and the index by SQL."""

import contextlib
import functools
import itertools
import os
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ....databases.batches import pages_of
from ....databases.sqlite import Sqlite
from ....databases.urls import SqliteAddress
from ....display.text import BriefLabel, listed
from ....errors import NotThere, Unreadable, describe
from ....sessions.tables import digest_of_rows
from ....settings import Backend
from ...records import ThreadFilter
from .. import formats, private
from ..decoders import Decoder
from ..entries import (
    ERROR,
    Contents,
    Entry,
    History,
    Key,
    ListedWrite,
    Store,
    Write,
    contents_of,
    time_in_id,
    unreadable_entry,
    values_in,
    whole_entry,
)
from ..histories import one_by_one

_PAGE = 25
# SQLite lets any column hold any type. A row whose id is no text is listed under this one, as damaged.
_NO_ID = "(no id)"
_ID = f"CASE typeof(checkpoint_id) WHEN 'text' THEN checkpoint_id ELSE '{_NO_ID}' END"
_AT_KEY = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_ALL_CHECKPOINTS = "SELECT * FROM checkpoints WHERE thread_id = ? ORDER BY checkpoint_ns, checkpoint_id"
_ALL_WRITES = "SELECT * FROM writes WHERE thread_id = ? ORDER BY checkpoint_ns, checkpoint_id, task_id, idx"


def open_store(
    backend: Backend, address: SqliteAddress, decoder: Decoder, exits: contextlib.ExitStack
) -> "SqliteStore":
    return SqliteStore(exits.enter_context(contextlib.closing(Sqlite(address))), decoder)


class SqliteStore(Store):
    kind = "sqlite"

    def __init__(self, database: Sqlite, decoder: Decoder) -> None:
        self.database = database
        self.decoder = decoder
        self.label = f"{database.address.shown} ({database.address.origin})"
        self.reader_label: str = BriefLabel("SQL on the index alone", "")
        write_columns = database.columns("writes")
        if "thread_ts" in database.columns("checkpoints"):
            raise Unreadable(
                f"{database.address.shown} has the columns thread_ts and parent_ts of LangGraph's saver before 0.2, "
                "which is not supported",
                "read it with that release's own SqliteSaver",
            )
        if not write_columns or not {"checkpoint_ns", "checkpoint"} <= set(database.columns("checkpoints")):
            raise NotThere(
                f"{database.address.shown} has no LangGraph tables (checkpoints, writes); "
                f"its tables: {listed(database.tables())}",
                "check that this is the file that the agent writes to; for tables of your own, use --table",
            )
        self.has_task_path = "task_path" in write_columns

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        sql = f"""SELECT {_ID}, CAST(parent_checkpoint_id AS TEXT) FROM checkpoints
                  WHERE thread_id = ? AND checkpoint_ns = ?"""
        return dict(self.database.query(f"{sql} ORDER BY 1 DESC", [thread_id, namespace])), True

    def entries(self, keys: Sequence[Key]) -> dict[Key, Entry]:
        found = {key: unreadable_entry(key, "its id is no text") for key in keys if key.id == _NO_ID}
        for key in keys:  # one at a time: each row holds the whole state
            for parent_id, tag, blob, metadata in self._rows(key):
                checkpoint = self.decoder.skim(tag, blob)
                metadata = formats.decode_untagged(metadata)
                found[key] = whole_entry(
                    key, parent_id, checkpoint, metadata, self._listed_writes(key), len(blob or b"")
                )
        return found

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        sql = f"""SELECT CAST(thread_id AS TEXT), max({_ID}) FROM checkpoints
                  WHERE checkpoint_ns = '' GROUP BY thread_id ORDER BY 2 DESC"""
        keys = [
            Key(thread, "", id_) for thread, id_ in self.database.query(sql) if wanted.is_in_age_range(time_in_id(id_))
        ]
        for page in pages_of(keys, _PAGE):
            yield page, len(keys)

    def namespaces(self, thread_id: str) -> list[tuple[Key, int]]:
        sql = f"""SELECT CAST(checkpoint_ns AS TEXT), max({_ID}), count(*) FROM checkpoints
                 WHERE thread_id = ? AND checkpoint_ns > '' GROUP BY 1 ORDER BY 2 DESC"""
        return [
            (Key(thread_id, namespace, id_), count) for namespace, id_, count in self.database.query(sql, [thread_id])
        ]

    def failures(self, thread_ids: Sequence[str], namespace: str | None) -> list[Key]:
        key = f"thread_id, {_text('checkpoint_ns')}, {_ID}"
        sql = f"SELECT DISTINCT {key} FROM writes WHERE thread_id = ? AND channel = ?"
        keys = [Key(*row) for thread_id in thread_ids for row in self.database.query(sql, [thread_id, ERROR])]
        return [key for key in keys if namespace in (None, key.namespace)]

    def contents(self, key: Key) -> Contents:
        if saved := self._ask_saver("get_tuple", config=key.config):
            return contents_of(saved)
        rows = self._rows(key)
        writes = self._decoded_writes(key)
        return Contents(values_in(self.decoder.loads_typed(rows[0][1:3])) if rows else {}, writes)

    def threads_starting(self, prefix: str) -> list[str]:
        sql = f"SELECT DISTINCT {_text('thread_id')} FROM checkpoints WHERE substr(thread_id, 1, ?) = ? LIMIT 10"
        return [thread_id for (thread_id,) in self.database.query(sql, [len(prefix), prefix])]

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        return one_by_one(self, thread_ids, self._decoded_writes)

    def delta_history(self, key: Key, channel: str) -> Mapping[str, Any] | None:
        found = self._ask_saver("get_delta_channel_history", config=key.config, channels=[channel])
        return found[channel] if found else None

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        """SQLite keeps no mark of a row that was changed in place, so all of their bytes are read."""
        found = {name: self.database.read(functools.partial(_version_of, name)) for name in thread_ids}
        return {thread_id: version for thread_id, version in found.items() if version}

    def settings(self) -> dict[str, str]:
        return {"db": os.path.abspath(self.database.address.path)}

    @cached_property
    def _saver(self) -> Any:
        try:
            with warnings.catch_warnings(record=True):
                from langgraph.checkpoint.sqlite import SqliteSaver
        except ImportError as error:
            self.reader_label = f"SQL on LangGraph's tables, as its saver cannot be imported ({describe(error)})"
            return None
        saver: Any = self.database.read(SqliteSaver)
        saver.serde = self.decoder
        private.guard_metadata(saver)
        private.skip_sqlite_setup(saver, has_task_path=self.has_task_path)
        self.reader_label = BriefLabel(f"{SqliteSaver.__module__}.SqliteSaver")
        return saver

    def _ask_saver(self, method: str, **arguments: Any) -> Any:
        """None if the saver is absent, lacks the method, or cannot read this row: then SQL does its part."""

        def ask(connection: sqlite3.Connection) -> Any:
            self._saver.conn = connection
            return getattr(self._saver, method)(**arguments)

        try:
            return self.database.read(ask) if hasattr(self._saver, method) else None
        except Exception as error:  # what is wrong with the file or the backend, SQL and the decoder meet again
            self.reader_label = f"SqliteSaver, and SQL where it failed ({describe(error)})"
            return None

    def _listed_writes(self, key: Key) -> list[ListedWrite]:
        return [
            ListedWrite(task_id, path, channel, None if error is None else self.decoder.skim(tag, error))
            for task_id, path, channel, tag, error in self._writes(key, f"CASE WHEN channel = '{ERROR}' THEN value END")
        ]

    def _decoded_writes(self, key: Key) -> list[Write]:
        return [
            Write(task_id, path, channel, self.decoder.loads_typed((tag, value)))
            for task_id, path, channel, tag, value in self._writes(key, "value")
        ]

    def _rows(self, key: Key) -> list[Any]:
        columns = f"CAST(parent_checkpoint_id AS TEXT), {_text('type')}, CAST(checkpoint AS BLOB), metadata"
        return self.database.query(f"SELECT {columns} FROM checkpoints {_AT_KEY}", key)

    def _writes(self, key: Key, value: str) -> list[Any]:
        names = ", ".join(map(_text, ("task_id", "task_path" if self.has_task_path else "''", "channel", "type")))
        sql = f"SELECT {names}, CAST({value} AS BLOB) FROM writes {_AT_KEY} ORDER BY 2, 1, idx"
        return self.database.query(sql, key)


def _version_of(thread_id: str, connection: sqlite3.Connection) -> str | None:
    checkpoints = connection.execute(_ALL_CHECKPOINTS, [thread_id])
    if (first := checkpoints.fetchone()) is None:
        return None
    return digest_of_rows(itertools.chain([first], checkpoints, connection.execute(_ALL_WRITES, [thread_id])))


def _text(column: str) -> str:
    return f"coalesce(CAST({column} AS TEXT), '')"
