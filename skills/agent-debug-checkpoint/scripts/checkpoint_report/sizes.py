"""Where a store's bytes are. Postgres knows a value's length without reading it."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from _shared import times
from _shared.checkpoints.langgraph.entries import time_in_id
from _shared.checkpoints.langgraph.stores.postgres import SURELY_A_TIME, PostgresStore
from _shared.checkpoints.langgraph.stores.postgres_tables import TABLES
from _shared.checkpoints.langgraph.stores.sqlite import SqliteStore
from _shared.checkpoints.selection import select_thread
from _shared.checkpoints.sources import open_langgraph
from _shared.display import output
from _shared.display.report import Field, Form, Part, Report, Rows, Section
from _shared.display.text import byte_size, counted
from _shared.display.values import Record
from _shared.display.wording import Id, Text
from _shared.errors import WrongCall
from _shared.settings import Backend

_IDLE = timedelta(days=30)
_LIMIT = 10
_ON_DISK = """
SELECT name, pg_total_relation_size(oid) FROM unnest(%s::text[]) name
JOIN pg_class ON relname = name AND relnamespace::regnamespace::text = quote_ident(%s)"""
# Each table is read once. Texts and numbers stand in a checkpoint's own row, and only a long row is looked into.
_SIZES = """
WITH own AS MATERIALIZED (
    SELECT thread_id, sum(pg_column_size(checkpoint) + pg_column_size(metadata)) AS bytes, count(*) AS n,
           max({id} COLLATE "C") FILTER (WHERE checkpoint_ns = '') AS head, max(pg_column_size(checkpoint)) AS widest
    FROM {checkpoints} WHERE THREAD GROUP BY 1
), parts AS MATERIALIZED (
    SELECT 'checkpoint_blobs' AS name, thread_id, channel, sum(octet_length(blob)) AS bytes, count(blob) AS n,
           max(octet_length(blob)) AS largest
    FROM {checkpoint_blobs} WHERE THREAD GROUP BY 2, 3
    UNION ALL SELECT 'checkpoint_writes', thread_id, channel, sum(octet_length(blob)), count(*), max(octet_length(blob))
    FROM {checkpoint_writes} WHERE THREAD GROUP BY 2, 3
    UNION ALL SELECT 'inline', thread_id, key, sum(octet_length(value)), count(*), max(octet_length(value))
    FROM own JOIN {checkpoints} USING (thread_id),
         jsonb_each_text(CASE WHEN pg_column_size(checkpoint) > 1500
                              AND jsonb_typeof(checkpoint -> 'channel_values') = 'object'
                         THEN checkpoint -> 'channel_values' END)
    WHERE widest > 1500 GROUP BY 2, 3
), threads AS MATERIALIZED (
    SELECT thread_id, own.bytes + coalesce(other.bytes, 0) AS bytes, n, (
        SELECT CASE WHEN checkpoint ->> 'ts' ~ %(time)s THEN (checkpoint ->> 'ts')::timestamptz END FROM {checkpoints}
        WHERE thread_id = own.thread_id AND checkpoint_ns = '' AND {id} = head COLLATE "default") AS time
    FROM own LEFT JOIN (SELECT thread_id, sum(bytes) AS bytes FROM parts WHERE name <> 'inline' GROUP BY 1) other
    USING (thread_id)
)
SELECT json_build_object(
    'stored', (SELECT json_object_agg(name, bytes) FROM (
        SELECT name, sum(bytes) AS bytes FROM parts GROUP BY 1 UNION ALL SELECT 'checkpoints', sum(bytes) FROM own) t),
    'thread_count', (SELECT count(*) FROM threads),
    'bytes', (SELECT coalesce(sum(bytes), 0) FROM threads),
    'idle', (SELECT json_build_object('threads', count(*), 'bytes', coalesce(sum(bytes), 0))
             FROM threads WHERE time < %(idle)s),
    'threads', (SELECT json_agg(t) FROM (
        SELECT thread_id, bytes, n AS checkpoints, time AS last_active FROM threads
        ORDER BY bytes DESC, 1 LIMIT %(limit)s) t),
    'keys', (SELECT json_agg(t) FROM (
        SELECT channel AS key, coalesce(sum(bytes) FILTER (WHERE name <> 'checkpoint_writes'), 0) AS bytes,
               coalesce(sum(n) FILTER (WHERE name <> 'checkpoint_writes'), 0) AS versions,
               coalesce(sum(bytes) FILTER (WHERE name = 'checkpoint_writes'), 0) AS write_bytes
        FROM parts GROUP BY 1 HAVING sum(bytes) > 0 ORDER BY sum(bytes) DESC, 1) t),
    'largest', (SELECT json_agg(t) FROM (
        SELECT thread_id, channel AS key, max(largest) AS bytes FROM parts WHERE largest > 0 GROUP BY 1, 2
        ORDER BY 3 DESC, 1 LIMIT 5) t))"""
_SQLITE_THREADS = """
SELECT CAST(thread_id AS TEXT), sum(own), sum(written), sum(n), CAST(max(head) AS TEXT) FROM (
    SELECT thread_id, coalesce(sum(length(checkpoint) + length(metadata)), 0) AS own, 0 AS written, count(*) AS n,
           max(checkpoint_id) AS head FROM checkpoints WHERE THREAD GROUP BY 1
    UNION ALL SELECT thread_id, 0, coalesce(sum(length(value)), 0), 0, '' FROM writes WHERE THREAD GROUP BY 1
) GROUP BY 1 HAVING sum(n) ORDER BY sum(own + written) DESC, 1"""
_SQLITE_KEYS = """
SELECT coalesce(CAST(channel AS TEXT), ''), sum(length(value)) AS bytes, count(*)
FROM writes WHERE THREAD GROUP BY 1 HAVING bytes ORDER BY 2 DESC"""
_SQLITE_LARGEST = """
SELECT CAST(thread_id AS TEXT), coalesce(CAST(channel AS TEXT), ''), max(length(value)) AS bytes
FROM writes WHERE THREAD GROUP BY 1, 2 HAVING bytes ORDER BY 3 DESC LIMIT 5"""
_WAYS_OUT = (
    "to free it: saver.delete_thread(thread_id), or saver.prune(thread_ids, strategy='keep_latest') where the",
    "  saver has it; LangGraph's server takes checkpointer.ttl in langgraph.json. Only VACUUM FULL shrinks the files.",
    "to grow less: DeltaChannel for a long list, durability='exit' for a run that needs no history.",
)


def sizes(backend: Backend, wanted: str | None, idle_since: datetime | None, form: Form) -> Report:
    """Of all threads, or of the one whose id is `wanted` or starts so."""
    limit = form.limit or (100 if form.json or form.raw_json else _LIMIT)
    idle_since = idle_since or datetime.now(UTC) - _IDLE
    with output.progress("adding up"), open_langgraph(backend, "--sizes", no_graph=True) as source:
        store = source.store
        if store.kind not in _MEASURES:
            raise WrongCall(f"{store.label} does not tell sizes", "--sizes is for Postgres and SQLite")
        thread_id = select_thread(source, wanted) if wanted else None
        data = _MEASURES[store.kind](store, thread_id, idle_since, limit)
        if thread_id and not data["thread_count"]:
            raise WrongCall(f"{store.label} has no thread {thread_id!r}", "agent-debug-search finds threads")
        for row in data["threads"][:_LIMIT]:
            thread = source.thread(row["thread_id"], depth=1)
            row["state_bytes"] = next((line.size for line in thread.history(thread.ids[:1])), None)
    for name in ("threads", "largest"):
        data[name] = [Record(row) for row in data[name] or ()]
    data["keys"] = [Record(row) for row in (data["keys"] or ())[:limit]]
    data["idle"]["since"] = idle_since
    return Report(data, _parts(data), {"source": store.label, "warnings": backend.warnings})


def _in_postgres(store: PostgresStore, thread_id: str | None, idle: datetime, limit: int) -> dict[str, Any]:
    sql = _SIZES.replace("THREAD", "thread_id = %(thread)s" if thread_id else "true")
    parameters = {"thread": thread_id, "idle": idle, "limit": limit, "time": SURELY_A_TIME}
    data: dict[str, Any] = store.tables.query(sql, parameters)[0][0]
    stored = data.pop("stored") or {}
    on_disk = {} if thread_id else dict(store.tables.query(_ON_DISK, [list(TABLES), store.layout.schema]))
    tables = [
        {"name": name, "bytes": on_disk.get(name, stored.get(name) or 0), "value_bytes": stored.get(name) or 0}
        for name in TABLES
    ]
    return data | {"tables": tables}


def _in_sqlite(store: SqliteStore, thread_id: str | None, idle: datetime, limit: int) -> dict[str, Any]:
    """A checkpoint is one value there, so keys are known only by what was written to them."""

    def query(sql: str) -> list[Any]:
        return store.database.query(
            sql.replace("THREAD", "thread_id = coalesce(?, thread_id)"), [thread_id] * sql.count("THREAD")
        )

    totals = {"checkpoints": 0, "writes": 0}
    threads = []
    for name, own, written, count, head in query(_SQLITE_THREADS):
        totals["checkpoints"] += own
        totals["writes"] += written
        threads.append(
            {"thread_id": name, "bytes": own + written, "checkpoints": count, "last_active": time_in_id(head)}
        )
    old = [thread["bytes"] for thread in threads if thread["last_active"] and thread["last_active"] < idle]
    return {
        "thread_count": len(threads),
        "bytes": sum(totals.values()),
        "tables": [{"name": name, "bytes": size, "value_bytes": size} for name, size in totals.items()],
        "idle": {"threads": len(old), "bytes": sum(old)},
        "threads": threads[:limit],
        "keys": [
            {"key": key, "bytes": size, "versions": n, "write_bytes": size} for key, size, n in query(_SQLITE_KEYS)
        ],
        "largest": [{"thread_id": name, "key": key, "bytes": size} for name, key, size in query(_SQLITE_LARGEST)],
        "note": "SQLite keeps a whole state as one value, so keys count only what was written to them",
    }


_MEASURES: dict[str | None, Callable[..., dict[str, Any]]] = {"postgres": _in_postgres, "sqlite": _in_sqlite}


def _parts(data: Mapping[str, Any]) -> Iterator[Part]:
    idle = data["idle"]
    yield Text("stored: {} of values in {}", byte_size(data["bytes"]), counted(data["thread_count"], "thread"))
    share = f" ({idle['bytes'] / data['bytes']:.0%})" if data["bytes"] else ""
    held = f"{byte_size(idle['bytes'])}{share} in {counted(idle['threads'], 'thread')}"
    yield Text("idle since {} (--older-than): {}", idle["since"], held)
    if "note" in data:
        yield Field("note", data["note"])
    yield Section("tables", [_table_line(row) for row in data["tables"]])
    yield Section("threads", [Rows([_thread_line(row) for row in data["threads"]])])
    yield Section("state keys", [Rows([_key_line(row) for row in data["keys"]])])
    largest = [
        Text("{:>9}  {:.80} in {}", byte_size(row["bytes"]), row["key"], Id(row["thread_id"]))
        for row in data["largest"]
    ]
    yield Section("largest values", largest)
    yield from map(Text, _WAYS_OUT)


def _table_line(row: Mapping[str, Any]) -> Text:
    if row["bytes"] == row["value_bytes"]:
        return Text("{}: {}", row["name"], byte_size(row["bytes"]))
    return Text(
        "{}: {} on disk with indexes, {} of values", row["name"], byte_size(row["bytes"]), byte_size(row["value_bytes"])
    )


def _thread_line(row: Mapping[str, Any]) -> Text:
    state = f", last state {byte_size(row['state_bytes'])}" if "state_bytes" in row else ""
    facts = f"{counted(row['checkpoints'], 'checkpoint')}{state}, {times.age(times.stored_time(row['last_active']))}"
    return Text("{:>9}  {} ({})", byte_size(row["bytes"]), Id(row["thread_id"]), facts)


def _key_line(row: Mapping[str, Any]) -> Text:
    facts = f"{counted(row['versions'], 'version')}; {byte_size(row['write_bytes'])} in write rows"
    return Text("{:>9}  {:.80} ({})", byte_size(row["bytes"]), row["key"], facts)
