"""LangGraph's Postgres tables: state through the installed saver, and the index by SQL."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ....databases.batches import ROW_BYTES, by_bytes, size_in_postgres
from ....databases.discovery import connect
from ....databases.postgres import Postgres, identifier
from ....databases.urls import PostgresAddress
from ....display.text import Usual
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
    History,
    Key,
    Write,
    contents_of,
    entry_of,
    is_routing,
    send_targets,
    values_in,
)
from . import postgres_filters
from .postgres_scan import Scan
from .postgres_tables import choose_layout, find_layouts

# The LATERAL ... OFFSET 0 form makes each key an index look-up, whatever the planner believes of a table.
_KEYS = "unnest(%(threads)s::text[], %(namespaces)s::text[], %(ids)s::text[]) WITH ORDINALITY AS k(thread, ns, id, n)"
_AT_KEY = "thread_id = k.thread AND checkpoint_ns = k.ns"
_CHECKPOINT = f"{_KEYS}, LATERAL (SELECT * FROM {{checkpoints}} WHERE {_AT_KEY} AND {{id}} = k.id OFFSET 0) c"
_ENTRIES = f"""
SELECT n, {{parent}}, c.checkpoint, CASE WHEN jsonb_typeof(c.metadata) = 'object' THEN c.metadata - 'writes' END,
       octet_length(c.checkpoint ->> 'channel_values')
FROM {_CHECKPOINT}"""
_CHECKPOINT_BYTES = size_in_postgres("checkpoint", "jsonb")
# Of each checkpoint's row, and of its thread's largest Send, which often holds a copy of the state.
_ENTRY_SIZES = f"""
SELECT n, {_CHECKPOINT_BYTES} + coalesce((
    SELECT max(octet_length(blob)) FROM {{checkpoint_blobs}} WHERE {_AT_KEY} AND channel = '__pregel_tasks'), 0)
FROM {_CHECKPOINT}"""
_THREAD_SIZES = f"""
SELECT thread_id, sum(size)::bigint FROM (
    SELECT thread_id, {_CHECKPOINT_BYTES} AS size FROM {{checkpoints}} WHERE thread_id = ANY(%(threads)s::text[])
    UNION ALL SELECT thread_id, {ROW_BYTES} + coalesce(octet_length(blob), 0)
    FROM {{checkpoint_writes}} WHERE thread_id = ANY(%(threads)s::text[])
    UNION ALL SELECT thread_id, coalesce(octet_length(blob), 0)
    FROM {{checkpoint_blobs}} WHERE %(with_states)s AND thread_id = ANY(%(threads)s::text[])
) sizes GROUP BY 1"""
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
_HEADS = """
SELECT thread_id, id, total FROM (
    SELECT *, count(*) OVER () AS total FROM (
        SELECT thread_id, max({id} COLLATE "C") AS id FROM {checkpoints} WHERE checkpoint_ns = '' GROUP BY 1
    ) h WHERE %(any_age)s OR (
        SELECT CASE WHEN checkpoint ->> 'ts' ~ %(time)s THEN (checkpoint ->> 'ts')::timestamptz END FROM {checkpoints}
        WHERE thread_id = h.thread_id AND checkpoint_ns = '' AND {id} = h.id COLLATE "default"
    ) BETWEEN coalesce(%(since)s::timestamptz, '-infinity') AND coalesce(%(until)s::timestamptz, 'infinity')
    IS NOT FALSE
) h WHERE (%(any_errors)s OR thread_id IN (SELECT thread_id FROM {checkpoint_writes} WHERE channel = '__error__')
    OR MAY_CONFLICT)
AND (%(any_status)s OR MAY_CONFLICT OR EXISTS (
    SELECT FROM {checkpoint_writes} WHERE thread_id = h.thread_id AND checkpoint_ns = ''
    AND checkpoint_id = h.id COLLATE "default" AND channel = ANY(%(channels)s::text[])
)) ORDER BY id DESC, thread_id LIMIT %(limit)s OFFSET %(offset)s""".replace("MAY_CONFLICT", _MAY_CONFLICT)
_MARKERS = {Status.FAILED: ERROR, Status.INTERRUPTED: INTERRUPT}
# Only what is certain to be a time is cast to one, since a failed cast would end the query for all threads.
SURELY_A_TIME = (
    r"^([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|20([02468][048]|[13579][26])-02-29)"
    r"[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-](0\d|1[0-4])(:[0-5]\d)?)?$"
)
_PAGE = 500
_THREADS_MEASURED = 1000  # in one query
_FEW_KEYS = 4  # that are read without asking for their sizes


def open_store(
    backend: Backend, address: PostgresAddress, decoder: Decoder, exits: contextlib.ExitStack
) -> "PostgresStore":
    database = connect(backend, address, exits)
    assert isinstance(database, Postgres)
    return PostgresStore(database, decoder, backend.get("schema"))


class PostgresStore:
    can_be_written = True
    lacks: str | None = None

    def __init__(self, database: Postgres, decoder: Decoder, schema: str | None) -> None:
        self.database = database
        self.decoder = decoder
        self.layouts = find_layouts(database)
        self.layout = layout = choose_layout(database, self.layouts, schema or database.address.schema)
        database.use_schema(layout.schema)
        self.keeps_history = not layout.shallow
        self.label = f"{database.address.shown} ({database.address.origin}), schema {layout.schema}"
        self.hidden = "row-level security may hide rows from this role" if layout.rows_are_filtered else None
        if self.hidden:
            self.label += f"; {self.hidden}"
        self.reader_label: str = Usual("SQL on the index alone", "")
        self._names = {
            **{
                table: identifier(layout.schema, table)
                for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
            },
            "id": "(checkpoint ->> 'id')" if layout.shallow else "checkpoint_id",
            "parent": "NULL::text" if layout.shallow else "parent_checkpoint_id",
            "version": "true" if layout.shallow else "version = v.value",
            "path": "task_path" if layout.has_task_path else "''::text",
        }

    def links(self, thread_id: str, namespace: str, depth: int | None) -> tuple[dict[str, str | None], bool]:
        sql = "SELECT {id}, {parent} FROM {checkpoints} WHERE thread_id = %s AND checkpoint_ns = %s"
        return dict(sorted(self.query(sql, [thread_id, namespace]), reverse=True)), True

    def entries(self, keys: Sequence[Key], *, details: bool) -> dict[Key, Entry]:
        return {key: entry for batch in self._key_batches(keys) for key, entry in self._entries(batch, details).items()}

    def _entries(self, keys: Sequence[Key], details: bool) -> dict[Key, Entry]:
        rows = self._at(_ENTRIES, keys)
        found = {key: entry_of(key, *row[:3]) for key, (row,) in rows.items()}
        if not details:
            return found
        blobs = self._at(_BLOBS, keys, all=False, routing=True)
        writes = self._at(_WRITES, keys, all=False, channels=[ERROR])
        # Before format 4, Sends are kept only as write rows on the parent.
        old = {key: key._replace(id=it.parent_id) for key, it in found.items() if it.format < 4 and it.parent_id}
        parent_writes = self._at(_WRITES, [*{*old.values()}], all=False, channels=[SENDS])
        for key, ((parent_id, checkpoint, metadata, inline_size),) in rows.items():
            inline = values_in(checkpoint)
            own = blobs.get(key, [])
            sizes = {name: size or 0 for name, tag, size, _ in own if tag != "empty"}
            routing = {name: value for name, value in inline.items() if is_routing(name)}
            routing |= {name: self.decoder.skim(tag, blob) for name, tag, _, blob in own if blob is not None}
            sent = parent_writes.get(old[key], []) if key in old else []
            sends = routing.pop(SENDS, None) or [self.decoder.skim(*row[3:]) for row in sent if row[2] == SENDS]
            # Releases that store nothing inline write a row for every version, if only an 'empty' one.
            all_are_blobs = isinstance(checkpoint, Mapping) and "channel_values" not in checkpoint
            found[key] = entry_of(
                key,
                parent_id,
                checkpoint,
                metadata,
                held=frozenset({*inline, *sizes}),
                routing=routing,
                sends=send_targets(sends),
                lost=frozenset({*found[key].versions} - {row[0] for row in own} if all_are_blobs else ()),
                sizes=sizes,
                size=sum(sizes.values()) + (inline_size or 0),
                writes=[
                    Write(task_id, path, channel, None if blob is None else self.decoder.skim(tag, blob))
                    for task_id, path, channel, tag, blob in writes.get(key, [])
                ],
            )
        return found

    def heads(self, wanted: ThreadFilter) -> Iterator[tuple[list[Key], int | None]]:
        parameters = {
            "any_age": not (wanted.since or wanted.until),
            "time": SURELY_A_TIME,
            "any_errors": not wanted.with_errors,
            "since": wanted.since,
            "until": wanted.until,
            "any_status": not wanted.statuses or not wanted.statuses <= _MARKERS.keys(),
            "channels": [channel for status, channel in _MARKERS.items() if status in wanted.statuses],
        }
        offset, limit = 0, wanted.limit + 1
        while True:
            rows = self.query(_HEADS, {**parameters, "offset": offset, "limit": limit})
            for start in range(0, len(rows), _PAGE):
                yield [Key(thread_id, "", id_) for thread_id, id_, _ in rows[start : start + _PAGE]], rows[0][2]
            if len(rows) < limit:
                return
            offset, limit = offset + limit, max(limit * 10, 2000)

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
        return Contents(values, [Write(row[0], row[1], row[2], self.decoder.loads_typed(row[3:])) for row in writes])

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

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        if meta:
            thread_ids = postgres_filters.with_metadata(self.query, thread_ids, meta)
        # A serializer of the user's own may compress or encrypt a value, and still call it msgpack.
        for text in mentions if self.decoder.own is None else ():
            thread_ids = postgres_filters.mentioning(self, thread_ids, text)
        return thread_ids

    def histories(self, thread_ids: Sequence[str]) -> Iterator[History]:
        return Scan(self).histories(thread_ids)

    def thread_batches(self, thread_ids: Sequence[str], *, with_states: bool = False) -> Iterator[list[str]]:
        """By the bytes of their checkpoints and write rows."""
        for start in range(0, len(thread_ids), _THREADS_MEASURED):
            page = list(thread_ids[start : start + _THREADS_MEASURED])
            parameters = {"threads": page, "with_states": with_states}
            sizes = dict(self.query(_THREAD_SIZES, parameters)) if len(page) > 1 else {}
            yield from by_bytes((thread_id, sizes.get(thread_id)) for thread_id in page)

    def _key_batches(self, keys: Sequence[Key]) -> Iterable[list[Key]]:
        if len(keys) <= _FEW_KEYS:
            return [list(keys)]
        sizes = self._at(_ENTRY_SIZES, keys)
        return by_bytes((key, sum(size for (size,) in sizes[key])) for key in keys)

    def _states(self, keys: Sequence[Key]) -> Iterator[tuple[Key, dict[str, Any]]]:
        rows, blobs = self._at(_ENTRIES, keys), self._at(_BLOBS, keys, all=True, routing=True)
        for key in filter(rows.get, keys):
            stored = ((name, tag, blob) for name, tag, _, blob in blobs.pop(key, ()) if tag != "empty")
            decoded = {name: self.decoder.loads_typed((tag, blob)) for name, tag, blob in stored}
            yield key, {**values_in(rows[key][0][1]), **decoded}

    def delta_history(self, key: Key, channel: str) -> Mapping[str, Any] | None:
        found = self._ask_saver("get_delta_channel_history", config=key.config, channels=[channel])
        return found[channel] if found else None

    def elsewhere(self, thread_id: str) -> list[str]:
        sql = "SELECT FROM {} WHERE thread_id = %s LIMIT 1"
        return [
            layout.schema if layout.readable else f"{layout.schema} (perhaps: this role may not read it)"
            for layout in self.layouts
            if layout != self.layout
            and (
                not layout.readable
                or self.database.query(sql.format(identifier(layout.schema, "checkpoints")), [thread_id])
            )
        ]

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
        self.reader_label = Usual(f"{kind.__module__}.{kind.__name__}")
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

    def query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any]) -> list[tuple[Any, ...]]:
        return self.database.query(sql.format(**self._names), parameters)

    def _at(self, sql: str, keys: Sequence[Key], **parameters: Any) -> dict[Key, list[Any]]:
        found: dict[Key, list[Any]] = defaultdict(list)
        if keys:
            columns = dict(zip(("threads", "namespaces", "ids"), map(list, zip(*keys, strict=True)), strict=True))
            for row in self.query(sql, {**columns, **parameters}):
                found[keys[row[0] - 1]].append(row[1:])
        return found
