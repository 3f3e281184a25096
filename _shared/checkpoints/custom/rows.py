"""Where the rows of a user's own runtime come from: its reader, or a table that the user names."""

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from ...backend_imports import enter, load, running, wait_for
from ...databases.postgres import Postgres, identifier
from ...databases.sqlite import Sqlite
from ...display.text import listed
from ...errors import Unreadable, WrongCall, did_you_mean
from ...sessions.tables import Table, tables_of
from ...settings import Backend, Setting
from ...times import stored_time
from .runtime import Row

_USUAL_COLUMNS = {
    "thread_column": ("thread_id", "session_id", "conversation_id"),
    "blob_column": ("blob", "state", "checkpoint", "data", "payload"),
    "time_column": ("created_at", "updated_at", "timestamp", "ts"),
}
_ABSENT = object()
_SCHEMA_AND_NAME = """
SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = to_regclass(%s)"""


class ReaderRows:
    """`with reader() as r: r.fetch_recent(thread_id=, limit=)`, or the same with async."""

    part = ""

    def __init__(self, backend: Backend, setting: Setting, exits: contextlib.ExitStack) -> None:
        self.backend = backend
        self.name = setting.value
        self.label = f"{setting.value} ({setting.origin})"
        factory = load(backend, setting)
        with running(backend, f"{self.name}()"):
            opened = wait_for(factory()) if callable(factory) else factory
            is_manager = hasattr(opened, "__enter__") or hasattr(opened, "__aenter__")
            self.reader = enter(opened, exits) if is_manager else opened
        if not hasattr(self.reader, "fetch_recent"):
            raise WrongCall(
                f"{setting.origin}: {self.name}() gives a {type(self.reader).__name__}, which has no fetch_recent",
                "give it fetch_recent(thread_id, limit), returning rows with .blob and .created_at",
            )

    def recent(self, thread_id: str, limit: int) -> list[Row]:
        rows = []
        for row in self._call("fetch_recent", thread_id=thread_id, limit=limit):
            if _part(row, "blob", absent=_ABSENT) is _ABSENT:
                raise Unreadable(
                    f"a row from {self.name} is a {type(row).__name__} with no .blob",
                    "return rows with .blob and .created_at",
                )
            id_ = _part(row, "checkpoint_id", "id")
            step = _part(row, "step")
            time = stored_time(_part(row, "created_at"))
            rows.append(
                Row(_part(row, "blob"), time, None if id_ is None else str(id_), step if type(step) is int else None)
            )
        return rows

    def threads(self, limit: int) -> list[tuple[str, datetime | None]] | None:
        if not hasattr(self.reader, "list_threads"):
            return None
        rows = self._call("list_threads", limit=limit)
        return [(str(_part(row, "thread_id", absent=row)), stored_time(_part(row, "created_at"))) for row in rows]

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        return {}

    def _call(self, method: str, **arguments: Any) -> list[Any]:
        async def drained(rows: Any) -> list[Any]:
            return [row async for row in rows]

        with running(self.backend, f"{self.name}().{method}"):
            rows = wait_for(getattr(self.reader, method)(**arguments))
            return list(wait_for(drained(rows)) if hasattr(rows, "__aiter__") else rows or ())


class TableRows:
    def __init__(self, backend: Backend, database: Postgres | Sqlite) -> None:
        self.database = database
        table: str = backend.get("table")
        self.name = table
        if isinstance(database, Postgres):
            schema, _, name = table.rpartition(".")
            path = [part for part in (schema or backend.get("schema") or database.address.schema, name) if part]
            self.quote = identifier
            self.mark = "%s"
            self.table = identifier(*path)
            sql = "SELECT attname::text, atttypid::regtype::text FROM pg_attribute WHERE attrelid = to_regclass(%s)"
            columns = dict(
                database.query(f"{sql} AND attnum > 0 AND NOT attisdropped", [self.table.replace("%%", "%")])
            )
        else:
            self.quote = lambda *parts: identifier(*parts).replace("%%", "%")
            self.mark = "?"
            self.table = self.quote(table)
            columns = dict.fromkeys(database.columns(table), "")
        if not columns:
            raise Unreadable(f"{database.address.shown} has no table {table!r}", "check --table, and its schema")
        thread, blob, time = (_column(backend, setting, list(columns)) for setting in _USUAL_COLUMNS)
        self.part = f"table {table} ({thread}, {blob}, {time})"
        self.label = f"{database.address.shown} ({database.address.origin}), {self.part}"
        self.thread, self.blob, self.time = map(self.quote, (thread, blob, time))
        self.id = self.quote("id") if "id" in columns and thread != "id" else None
        if columns[blob] in ("json", "jsonb"):
            self.blob += "::text"
        self.thread_column = thread
        self.thread_type = columns[thread]

    def recent(self, thread_id: str, limit: int) -> list[Row]:
        order = f"{self.time} DESC NULLS LAST" + (f", {self.id} DESC" if self.id else "")
        sql = f"SELECT {self.blob}, {self.time}, {self.id or 'NULL'} FROM {self.table}"
        rows = self.database.query(
            f"{sql} WHERE {self._equals(thread_id)} ORDER BY {order} LIMIT {limit:d}", [thread_id]
        )
        return [Row(blob, stored_time(time), None if id_ is None else str(id_)) for blob, time, id_ in rows]

    def threads(self, limit: int) -> list[tuple[str, datetime | None]]:
        sql = f"SELECT {self.thread}, max({self.time}) FROM {self.table} GROUP BY 1"
        sql += f" ORDER BY 2 DESC NULLS LAST LIMIT {limit:d}"
        return [(str(thread_id), stored_time(time)) for thread_id, time in self.database.query(sql)]

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        table = self._in_catalogue()
        return table.versions(self.thread_column, thread_ids) if table else {}

    def _in_catalogue(self) -> Table | None:
        """A materialised view or a foreign table is not."""
        place = ("", self.name)
        if isinstance(self.database, Postgres):
            (place,) = self.database.query(_SCHEMA_AND_NAME, [self.table.replace("%%", "%")])
        return next((table for table in tables_of(self.database) if (table.schema, table.name) == place), None)

    def _equals(self, thread_id: str) -> str:
        """A cast on the column would lose its index; a cast on a mistyped id would raise."""
        fits = {
            "uuid": re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", thread_id),
            **dict.fromkeys(("integer", "bigint"), re.fullmatch(r"[1-9][0-9]{0,17}", thread_id)),
        }
        if fits.get(self.thread_type):
            return f"{self.thread} = {self.mark}::{'uuid' if self.thread_type == 'uuid' else 'bigint'}"
        return f"{self.thread}{'::text' if self.thread_type else ''} = {self.mark}"


def _column(backend: Backend, setting: str, columns: list[str]) -> str:
    flag = f"--{setting.replace('_', '-')}"
    named: str | None = backend.get(setting)
    found = [name for name in ([named] if named else _USUAL_COLUMNS[setting]) if name in columns]
    if len(found) == 1:
        return found[0]
    cause = f"the table has no column {named!r}{did_you_mean(named, columns)}" if named else f"{flag} is not clear"
    raise WrongCall(cause, f"give {flag} one of: {listed(found or columns)}")


def _part(row: Any, *names: str, absent: Any = None) -> Any:
    for name in names:
        if hasattr(row, "keys") and name in row.keys():  # noqa: SIM118 - sqlite3.Row is no Mapping
            return row[name]
        if hasattr(row, name):
            return getattr(row, name)
    return absent
