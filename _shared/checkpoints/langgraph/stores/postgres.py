"""LangGraph's Postgres tables: state through the installed saver, and the index by SQL."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from ....databases.batches import by_bytes, pages_of
from ....databases.discovery import connect
from ....databases.postgres import Postgres, identifier
from ....databases.urls import PostgresAddress
from ....display.text import BriefLabel
from ....errors import SkillError, describe
from ....events.records import Status
from ....settings import Backend
from ...records import ThreadFilter
from .. import private
from ..decoders import Decoder
from ..entries import (
    ERROR,
    INTERRUPT,
    SENDS,
    Contents,
    Entry,
    Header,
    History,
    Key,
    ListedWrite,
    Store,
    Write,
    contents_of,
    header_of,
    is_routing,
    send_targets,
    values_in,
)
from . import postgres_filters, postgres_scan, postgres_versions
from .postgres_tables import CHECKPOINT_BYTES, Tables, choose_layout, find_layouts

# The LATERAL ... OFFSET 0 form makes each key an index look-up, whatever the planner believes of a table.
_KEYS = "unnest(%(threads)s::text[], %(namespaces)s::text[], %(ids)s::text[]) WITH ORDINALITY AS k(thread, ns, id, n)"
_AT_KEY = "thread_id = k.thread AND checkpoint_ns = k.ns"
_CHECKPOINT = f"{_KEYS}, LATERAL (SELECT * FROM {{checkpoints}} WHERE {_AT_KEY} AND {{id}} = k.id OFFSET 0) c"
_ENTRIES = f"""
SELECT n, {{parent}}, c.checkpoint, CASE WHEN jsonb_typeof(c.metadata) = 'object' THEN c.metadata - 'writes' END,
       octet_length(c.checkpoint ->> 'channel_values')
FROM {_CHECKPOINT}"""
# Of each checkpoint's row, and of its thread's largest Send, which often holds a copy of the state.
_ENTRY_SIZES = f"""
SELECT n, {CHECKPOINT_BYTES} + coalesce((
    SELECT max(octet_length(blob)) FROM {{checkpoint_blobs}} WHERE {_AT_KEY} AND channel = '__pregel_tasks'), 0)
FROM {_CHECKPOINT}"""
_BLOBS = f"""
SELECT n, v.key, b.type, octet_length(b.blob),
       CASE WHEN %(all)s OR (%(routing)s AND v.key ~ '^(__pregel_tasks$|branch:|join:)') THEN b.blob END
FROM {_CHECKPOINT}, jsonb_each_text(CASE WHEN jsonb_typeof(c.checkpoint -> 'channel_versions') = 'object'
                                         THEN c.checkpoint -> 'channel_versions' END) v,
LATERAL (SELECT * FROM {{checkpoint_blobs}} WHERE {_AT_KEY} AND channel = v.key AND {{version}} OFFSET 0) b"""
_WRITES = f"""
SELECT n, task_id, {{path}}, channel, type, CASE WHEN %(all)s OR channel = ANY(%(channels)s::text[]) THEN blob END
FROM {_KEYS}, LATERAL (SELECT * FROM {{checkpoint_writes}} WHERE {_AT_KEY} AND checkpoint_id = k.id OFFSET 0) w
ORDER BY n, {{path}} COLLATE "C", task_id, idx"""
# Two tasks of the newest step wrote one key, which fails a run without leaving an error row.
_MAY_CONFLICT = """EXISTS (
    SELECT FROM {checkpoint_writes} WHERE thread_id = h.thread_id AND checkpoint_ns = ''
    AND checkpoint_id = h.id COLLATE "default" AND idx >= 0 GROUP BY channel HAVING count(DISTINCT task_id) > 1)"""
# A BETWEEN outside the subquery would run that twice.
_IN_WINDOW = """(%(any_age)s OR (
    SELECT CASE WHEN checkpoint ->> 'ts' ~ %(time)s THEN (checkpoint ->> 'ts')::timestamptz
        BETWEEN coalesce(%(since)s::timestamptz, '-infinity') AND coalesce(%(until)s::timestamptz, 'infinity') END
    FROM {checkpoints} WHERE thread_id = h.thread_id AND checkpoint_ns = '' AND {id} = h.id COLLATE "default"
) IS NOT FALSE)"""
_HEADS = f"""
SELECT thread_id, id, total FROM (
    SELECT *, count(*) OVER () AS total FROM (
        SELECT thread_id, max({{id}} COLLATE "C") AS id FROM {{checkpoints}} WHERE checkpoint_ns = '' GROUP BY 1
    ) h WHERE {_IN_WINDOW}
) h WHERE (%(any_errors)s OR thread_id IN (SELECT thread_id FROM {{checkpoint_writes}} WHERE channel = '__error__')
    OR {_MAY_CONFLICT})
AND (%(any_status)s OR {_MAY_CONFLICT} OR EXISTS (
    SELECT FROM {{checkpoint_writes}} WHERE thread_id = h.thread_id AND checkpoint_ns = ''
    AND checkpoint_id = h.id COLLATE "default" AND channel = ANY(%(channels)s::text[])
)) ORDER BY id DESC, thread_id LIMIT %(limit)s OFFSET %(offset)s"""
# A page of threads in the order of the index, so that no query's time grows with the store.
_LISTING = f"""
SELECT thread_id, id, {_IN_WINDOW} FROM (
    SELECT thread_id, max({{id}} COLLATE "C") AS id FROM {{checkpoints}}
    WHERE checkpoint_ns = '' AND (%(after)s::text IS NULL OR thread_id > %(after)s)
    GROUP BY 1 ORDER BY 1 LIMIT %(limit)s
) h ORDER BY 1"""
# One step down the index for each thread, whatever the table's size.
_NEIGHBOURS = """
WITH RECURSIVE near(lower, higher) AS (
    SELECT %(thread)s::text, %(thread)s::text
    UNION ALL SELECT (SELECT thread_id FROM {checkpoints} WHERE thread_id < lower ORDER BY 1 DESC LIMIT 1),
                     (SELECT thread_id FROM {checkpoints} WHERE thread_id > higher ORDER BY 1 LIMIT 1)
    FROM near WHERE coalesce(lower, higher) IS NOT NULL
) SELECT lower, higher FROM near LIMIT %(count)s OFFSET 1"""
_IS_AEGRAS = """
SELECT count(*) = 2 FROM pg_attribute
WHERE attrelid = to_regclass(%s) AND has_column_privilege(attrelid, attnum, 'SELECT')
AND (attname, atttypid) IN (('thread_id', 'text'::regtype), ('metadata_json', 'jsonb'::regtype))"""
_MARKERS = {Status.FAILED: ERROR, Status.INTERRUPTED: INTERRUPT}
# Only what is certain to be a time is cast to one, since a failed cast would end the query for all threads.
SURELY_A_TIME = (
    r"^([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|20([02468][048]|[13579][26])-02-29)"
    r"[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-](0\d|1[0-4])(:[0-5]\d)?)?$"
)
_PAGE = 500
_THREADS_LISTED = 20_000  # in one query
_FEW_KEYS = 4  # that are read without asking for their sizes


def open_store(
    backend: Backend, address: PostgresAddress, decoder: Decoder, exits: contextlib.ExitStack
) -> "PostgresStore":
    database = connect(backend, address, exits)
    assert isinstance(database, Postgres)
    return PostgresStore(database, decoder, backend.get("schema"))


class PostgresStore(Store):
    kind = "postgres"

    def __init__(self, database: Postgres, decoder: Decoder, schema: str | None) -> None:
        self.database = database
        self.decoder = decoder
        self.layouts = find_layouts(database)
        self.layout = layout = choose_layout(database, self.layouts, schema or database.address.schema)
        database.use_schema(layout.schema)
        self.keeps_history = not layout.shallow
        self.hidden = "row-level security may hide rows from this role" if layout.rows_are_filtered else None
        self.part = f"schema {layout.schema}; {self.hidden}" if self.hidden else f"schema {layout.schema}"
        self.label = f"{database.address.shown} ({database.address.origin}), {self.part}"
        self.reader_label: str = BriefLabel("SQL on the index alone", "")
        self.tables = Tables(database, layout)
        self.query = self.tables.query

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        sql = "SELECT {id}, {parent} FROM {checkpoints} WHERE thread_id = %s AND checkpoint_ns = %s"
        return dict(sorted(self.query(sql, [thread_id, namespace]), reverse=True)), True

    def headers(self, keys: Sequence[Key]) -> dict[Key, Header]:
        return {
            key: header_of(key, parent_id, checkpoint, metadata)
            for batch in self._key_batches(keys)
            for key, ((parent_id, checkpoint, metadata, _),) in self._at(_ENTRIES, batch).items()
        }

    def entries(self, keys: Sequence[Key]) -> dict[Key, Entry]:
        return {entry.key: entry for batch in self._key_batches(keys) for entry in self._entries(batch)}

    def _entries(self, keys: Sequence[Key]) -> Iterator[Entry]:
        rows = self._at(_ENTRIES, keys)
        blobs = self._at(_BLOBS, keys, all=False, routing=True)
        writes = self._at(_WRITES, keys, all=False, channels=[ERROR])
        headers = [
            header_of(key, parent_id, checkpoint, metadata)
            for key, ((parent_id, checkpoint, metadata, _),) in rows.items()
        ]
        old_sends = self._sends_in_write_rows(headers)
        for header in headers:
            ((_, checkpoint, _, inline_size),) = rows[header.key]
            inline = values_in(checkpoint)
            own = blobs[header.key]
            sizes = {name: size or 0 for name, tag, size, _ in own if tag != "empty"}
            routing = {name: value for name, value in inline.items() if is_routing(name)}
            routing |= {name: self.decoder.skim(tag, blob) for name, tag, _, blob in own if blob is not None}
            sends = routing.pop(SENDS, None) or old_sends.get(header.key, [])
            lost = frozenset[str]()
            if isinstance(checkpoint, Mapping) and "channel_values" not in checkpoint:
                # Releases that store nothing inline write a row for every version, if only an 'empty' one.
                lost = frozenset(header.versions) - {name for name, _, _, _ in own}
            yield Entry(
                **vars(header),
                held=frozenset({*inline, *sizes}),
                routing=routing,
                sends=send_targets(sends),
                lost=lost,
                sizes=sizes,
                size=sum(sizes.values()) + (inline_size or 0),
                writes=[
                    ListedWrite(task_id, path, channel, None if error is None else self.decoder.skim(tag, error))
                    for task_id, path, channel, tag, error in writes[header.key]
                ],
            )

    def _sends_in_write_rows(self, headers: Sequence[Header]) -> dict[Key, list[Any]]:
        """Before format 4, a checkpoint's Sends are kept only as write rows on its parent."""
        parents = {header.key: header.parent for header in headers if header.format < 4 and header.parent_id}
        writes = self._at(_WRITES, list(set(parents.values())), all=False, channels=[SENDS])
        return {
            key: [self.decoder.skim(tag, blob) for _, _, channel, tag, blob in writes[parent] if channel == SENDS]
            for key, parent in parents.items()
        }

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        parameters = {
            **_window(wanted.since, wanted.until),
            "any_errors": not wanted.with_errors,
            "any_status": not wanted.statuses or not wanted.statuses <= _MARKERS.keys(),
            "channels": [channel for status, channel in _MARKERS.items() if status in wanted.statuses],
        }
        offset = 0
        limit = wanted.limit + 1
        while True:
            rows = self.query(_HEADS, {**parameters, "offset": offset, "limit": limit})
            for page in pages_of(rows, _PAGE):
                yield [Key(thread_id, "", id_) for thread_id, id_, _ in page], rows[0][2]
            if len(rows) < limit:
                return
            offset += limit
            limit = max(limit * 10, 2000)

    def thread_ids(self, since: datetime | None) -> list[str]:
        newest: dict[str, str] = {}
        after = None
        while True:
            rows = self.query(_LISTING, {**_window(since, None), "after": after, "limit": _THREADS_LISTED})
            newest.update((thread_id, id_ or "") for thread_id, id_, is_in_window in rows if is_in_window)
            if len(rows) < _THREADS_LISTED:
                return sorted(newest, key=newest.__getitem__, reverse=True)
            after = rows[-1][0]

    def namespaces(self, thread_id: str) -> list[tuple[Key, int]]:
        sql = """SELECT checkpoint_ns, max({id} COLLATE "C"), count(*) FROM {checkpoints}
                 WHERE thread_id = %s AND checkpoint_ns > '' GROUP BY 1 ORDER BY 2 DESC"""
        return [(Key(thread_id, namespace, id_), count) for namespace, id_, count in self.query(sql, [thread_id])]

    def failures(self, thread_ids: Sequence[str], namespace: str | None) -> list[Key]:
        sql = """SELECT DISTINCT thread_id, checkpoint_ns, checkpoint_id FROM {checkpoint_writes}
                 WHERE thread_id = ANY(%s::text[]) AND checkpoint_ns = coalesce(%s, checkpoint_ns)
                 AND idx < 0 AND channel = %s"""
        return [Key(*row) for row in self.query(sql, [list(thread_ids), namespace, ERROR])]

    def contents(self, key: Key) -> Contents:
        if saved := self._ask_saver("get_tuple", config=key.config):
            return contents_of(saved)
        values = dict(self._states([key])).get(key, {})
        writes = self._at(_WRITES, [key], all=True, channels=[])[key]
        decode = self.decoder.loads_typed
        return Contents(
            values, [Write(task, path, channel, decode((tag, blob))) for task, path, channel, tag, blob in writes]
        )

    def states(self, keys: Sequence[Key]) -> Iterator[tuple[Key, Mapping[str, Any]]]:
        """Those that exist, in the order of `keys`."""
        for measured in self._key_batches(keys):
            if len(measured) <= 1:
                yield from self._states(measured)
                continue
            blobs = self._at(_BLOBS, measured, all=False, routing=False)
            for batch in by_bytes((key, sum(size or 0 for _, _, size, _ in blobs[key])) for key in measured):
                yield from self._states(batch)

    def threads_starting(self, prefix: str) -> list[str]:
        sql = "SELECT DISTINCT thread_id FROM {checkpoints} WHERE starts_with(thread_id, %s) LIMIT 10"
        return [thread_id for (thread_id,) in self.query(sql, [prefix])]

    def neighbours(self, thread_id: str, count: int) -> list[str]:
        pairs = self.query(_NEIGHBOURS, {"thread": thread_id, "count": count})
        return [other for pair in pairs for other in pair if other is not None][:count]

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        if meta:
            thread_ids = postgres_filters.with_metadata(self.tables, thread_ids, meta)
        # A serializer of the user's own may compress or encrypt a value, and still call it msgpack.
        if self.decoder.own is None:
            for text in mentions:
                thread_ids = postgres_filters.mentioning(self.tables, thread_ids, text)
        return thread_ids

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        return postgres_scan.histories(self, self.tables, thread_ids)

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        return postgres_versions.versions(self.tables, self.layout.schema, thread_ids)

    def graph_names(self, newest: Sequence[Header]) -> dict[str, str]:
        """Aegra keeps them in a table of its own."""
        names = super().graph_names(newest)
        unnamed = [header.key.thread_id for header in newest if header.key.thread_id not in names]
        table = identifier(self.layout.schema, "thread")
        if unnamed and self.database.query(_IS_AEGRAS, [table])[0][0]:
            sql = f"SELECT thread_id, metadata_json ->> 'graph_id' FROM {table} WHERE thread_id = ANY(%s::text[])"
            names |= {thread_id: name for thread_id, name in self.database.query(sql, [unnamed]) if name}
        return names

    def settings(self) -> dict[str, str]:
        return {"db": self.database.address.shown, "schema": self.layout.schema}

    def _key_batches(self, keys: Sequence[Key]) -> Iterable[list[Key]]:
        if len(keys) <= _FEW_KEYS:
            return [list(keys)]
        sizes = self._at(_ENTRY_SIZES, keys)
        return by_bytes((key, sum(size for (size,) in sizes[key])) for key in keys)

    def _states(self, keys: Sequence[Key]) -> Iterator[tuple[Key, dict[str, Any]]]:
        rows = self._at(_ENTRIES, keys)
        blobs = self._at(_BLOBS, keys, all=True, routing=True)
        for key in filter(rows.get, keys):
            stored = ((name, tag, blob) for name, tag, _, blob in blobs.pop(key, ()) if tag != "empty")
            decoded = {name: self.decoder.loads_typed((tag, blob)) for name, tag, blob in stored}
            yield key, {**values_in(rows[key][0][1]), **decoded}

    def delta_history(self, key: Key, channel: str) -> Mapping[str, Any] | None:
        found = self._ask_saver("get_delta_channel_history", config=key.config, channels=[channel])
        return found[channel] if found else None

    def elsewhere(self, thread_id: str) -> dict[str, bool]:
        sql = "SELECT FROM {} WHERE thread_id = %s LIMIT 1"
        return {
            layout.schema: layout.readable
            for layout in self.layouts
            if layout != self.layout
            and (
                not layout.readable
                or self.database.query(sql.format(identifier(layout.schema, "checkpoints")), [thread_id])
            )
        }

    def release(self) -> None:
        self.database.release()

    @cached_property
    def _saver(self) -> Any:
        try:
            with warnings.catch_warnings(record=True):
                from langgraph.checkpoint import postgres

                kind = postgres.ShallowPostgresSaver if self.layout.shallow else postgres.PostgresSaver
                saver: Any = kind(self.database.connection)
        except (ImportError, AttributeError) as error:
            self.reader_label = f"SQL on LangGraph's tables, as its saver cannot be imported ({describe(error)})"
            return None
        saver.serde = self.decoder
        private.guard_metadata(saver)
        self.reader_label = BriefLabel(f"{kind.__module__}.{kind.__name__}")
        return saver

    def _ask_saver(self, method: str, **arguments: Any) -> Any:
        """None if the saver is absent, lacks the method, or cannot read these tables: then SQL does its part."""
        if not hasattr(self._saver, method):
            return None
        with self.database.explained("cannot read"):
            try:
                self.database.begin()
                return getattr(self._saver, method)(**arguments)
            except (SkillError, self.database.psycopg.OperationalError):
                raise
            except Exception as error:
                self.database.release()
                reason = describe(error).partition(" LINE ")[0]
                self.reader_label = f"SQL on LangGraph's tables, as {type(self._saver).__name__} failed ({reason})"
                if not self.layout.has_task_path:
                    self.reader_label += "; the tables are older than the library, and were not migrated"
                self._saver = None
                return None

    def _at(self, sql: str, keys: Sequence[Key], **parameters: Any) -> dict[Key, list[Any]]:
        found: dict[Key, list[Any]] = defaultdict(list)
        if keys:
            columns = dict(zip(("threads", "namespaces", "ids"), map(list, zip(*keys, strict=True)), strict=True))
            for row in self.query(sql, {**columns, **parameters}):
                found[keys[row[0] - 1]].append(row[1:])
        return found


def _window(since: datetime | None, until: datetime | None) -> dict[str, Any]:
    """The parameters of `_IN_WINDOW`."""
    return {"any_age": not (since or until), "time": SURELY_A_TIME, "since": since, "until": until}
