"""Where a store's bytes are. Postgres knows a value's length without reading it."""

import argparse
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from _shared import times
from _shared.checkpoints.langgraph.entries import time_in_id
from _shared.checkpoints.langgraph.stores.postgres import SURELY_A_TIME, PostgresStore
from _shared.checkpoints.langgraph.stores.sqlite import SqliteStore
from _shared.checkpoints.selection import select_thread
from _shared.checkpoints.sources import require_langgraph
from _shared.display import Display
from _shared.display.old_report import Report
from _shared.display.text import byte_size, counted
from _shared.display.values import Masked
from _shared.errors import WrongCall

_IDLE = timedelta(days=30)
_LIMIT = 10
_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_ON_DISK = """
SELECT name, pg_total_relation_size(oid) FROM unnest(%(tables)s::text[]) name
JOIN pg_class ON relname = name AND relnamespace::regnamespace::text = quote_ident(%(schema)s)"""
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
_WAYS_OUT = (
    "to free it: saver.delete_thread(thread_id), or saver.prune(thread_ids, strategy='keep_latest') where the",
    "  saver has it; LangGraph's server takes checkpointer.ttl in langgraph.json. Only VACUUM FULL shrinks the files.",
    "to grow less: DeltaChannel for a long list, durability='exit' for a run that needs no history.",
)


def sizes(source: object, args: argparse.Namespace, warnings: Any, display: Display) -> Report:
    langgraph = require_langgraph(source, "--sizes")
    store, limit = langgraph.store, args.limit or (100 if args.json or args.raw_json else _LIMIT)
    thread_id = select_thread(langgraph, args.thread_id) if args.thread_id else None
    idle = args.older_than or datetime.now(UTC) - _IDLE
    if isinstance(store, PostgresStore):
        data = _in_postgres(store, thread_id, idle, limit)
    elif isinstance(store, SqliteStore):
        data = _in_sqlite(store, thread_id, idle, limit)
    else:
        raise WrongCall(f"{store.label} does not tell sizes", "--sizes is for Postgres and SQLite")
    if thread_id and not data["thread_count"]:
        raise WrongCall(f"{store.label} has no thread {thread_id!r}", "agent-debug-search finds threads")
    heads = [langgraph.thread(thread["thread_id"], depth=1) for thread in data["threads"][:_LIMIT]]
    for thread, head in zip(data["threads"], heads, strict=False):
        thread["state_bytes"] = next((line.size for line in head.history(head.ids[:1])), None)
    data["keys"] = data["keys"][:limit]
    data["idle"]["since"] = idle
    lines = list(_lines(data, display))
    data |= {name: Masked(map(display.record, data[name])) for name in ("threads", "largest")}
    data["keys"] = Masked({**key, "key": display.text(key["key"])} for key in data["keys"])
    return Report(data, lines, {"source": store.label, "warnings": warnings})


def _in_postgres(store: PostgresStore, thread_id: str | None, idle: datetime, limit: int) -> dict[str, Any]:
    sql = _SIZES.replace("THREAD", "thread_id = %(thread)s" if thread_id else "true")
    parameters = {"thread": thread_id, "idle": idle, "limit": limit, "time": SURELY_A_TIME}
    data: dict[str, Any] = store.query(sql, parameters)[0][0]
    stored = data.pop("stored") or {}
    on_disk = {} if thread_id else dict(store.query(_ON_DISK, {"tables": list(_TABLES), "schema": store.layout.schema}))
    tables = [
        {"name": name, "bytes": on_disk.get(name, stored.get(name) or 0), "value_bytes": stored.get(name) or 0}
        for name in _TABLES
    ]
    return data | {name: data[name] or [] for name in ("threads", "keys", "largest")} | {"tables": tables}


def _in_sqlite(store: SqliteStore, thread_id: str | None, idle: datetime, limit: int) -> dict[str, Any]:
    """A checkpoint is one value there, so keys are known only by what was written to them."""
    query, where = store.database.query, "WHERE thread_id = coalesce(?, thread_id)"
    own = query(
        "SELECT CAST(thread_id AS TEXT), total(length(checkpoint) + length(metadata)), count(*), "
        "CAST(max(checkpoint_id) AS TEXT) "
        f"FROM checkpoints {where} GROUP BY 1",
        [thread_id],
    )
    written = dict(query(f"SELECT thread_id, total(length(value)) FROM writes {where} GROUP BY 1", [thread_id]))
    threads = [
        {
            "thread_id": name,
            "bytes": int(size + written.get(name, 0)),
            "checkpoints": count,
            "last_active": time_in_id(head),
        }
        for name, size, count, head in own
    ]
    old = [thread["bytes"] for thread in threads if thread["last_active"] and thread["last_active"] < idle]
    channel = "coalesce(CAST(channel AS TEXT), '')"
    keys = query(
        f"SELECT {channel}, sum(length(value)), count(*) FROM writes {where} GROUP BY 1 ORDER BY 2 DESC", [thread_id]
    )
    largest = query(
        f"SELECT CAST(thread_id AS TEXT), {channel}, max(length(value)) FROM writes {where} "
        "GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 5",
        [thread_id],
    )
    totals = {"checkpoints": int(sum(row[1] for row in own)), "writes": int(sum(written.values()))}
    return {
        "thread_count": len(threads),
        "bytes": sum(totals.values()),
        "tables": [{"name": name, "bytes": size, "value_bytes": size} for name, size in totals.items()],
        "idle": {"threads": len(old), "bytes": sum(old)},
        "threads": sorted(threads, key=lambda thread: -thread["bytes"])[:limit],
        "keys": [
            {"key": key, "bytes": size, "versions": count, "write_bytes": size} for key, size, count in keys if size
        ],
        "largest": [{"thread_id": name, "key": key, "bytes": size} for name, key, size in largest if size],
        "note": "SQLite keeps a whole state as one value, so keys count only what was written to them",
    }


def _lines(data: Mapping[str, Any], display: Display) -> Iterator[str]:
    idle = data["idle"]
    yield f"stored: {byte_size(data['bytes'])} of values in {counted(data['thread_count'], 'thread')}"
    share = f" ({idle['bytes'] / data['bytes']:.0%})" if data["bytes"] else ""
    held = f"{byte_size(idle['bytes'])}{share} in {counted(idle['threads'], 'thread')}"
    yield f"idle since {times.timestamp(idle['since'])} (--older-than): {held}"
    yield from [f"note: {data['note']}"] if "note" in data else []
    yield "--- tables ---"
    for table in data["tables"]:
        values = (
            f" on disk with indexes, {byte_size(table['value_bytes'])} of values"
            if table["bytes"] != table["value_bytes"]
            else ""
        )
        yield f"{table['name']}: {byte_size(table['bytes'])}{values}"
    yield "--- threads ---"
    for thread in data["threads"]:
        state = f", last state {byte_size(thread['state_bytes'])}" if "state_bytes" in thread else ""
        age = times.age(times.stored_time(thread["last_active"]))
        facts = f"{counted(thread['checkpoints'], 'checkpoint')}{state}, {age}"
        yield f"{byte_size(thread['bytes']):>9}  {thread['thread_id'][:100]!r} ({facts})"
    yield "--- state keys ---"
    for key in data["keys"]:
        facts = f"{counted(key['versions'], 'version')}; {byte_size(key['write_bytes'])} in write rows"
        yield f"{byte_size(key['bytes']):>9}  {display.text(key['key'], 80)} ({facts})"
    yield "--- largest values ---"
    for value in data["largest"]:
        yield f"{byte_size(value['bytes']):>9}  {display.text(value['key'], 80)} in {value['thread_id'][:100]!r}"
    yield from _WAYS_OUT
