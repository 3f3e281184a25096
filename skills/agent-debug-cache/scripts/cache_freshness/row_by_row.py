"""Caches that no Postgres holds: the backend's own reader, and LangGraph's node cache."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from _shared.backend_imports import load, running, wait_for
from _shared.checkpoints.langgraph.formats import decode_tagged
from _shared.databases.sqlite import Sqlite
from _shared.display.values import fields_of, inert
from _shared.errors import Unreadable
from _shared.settings import Backend, Setting
from _shared.times import stored_time

from .freshness import Entry, judge

Row = Mapping[str, Any]


def from_reader(backend: Backend, setting: Setting, key: str | None) -> list[Row]:
    reader = load(backend, setting)
    with running(backend, setting.value):
        found = wait_for(reader(key))
        rows = (
            []
            if found is None
            else [found]
            if fields_of(inert(found)) and not hasattr(found, "__next__")
            else list(found)
        )
    shaped = [fields_of(inert(row)) for row in rows]
    if not all(row is not None and (key is not None or "key" in row) for row in shaped):
        raise Unreadable(f"{setting.value} gave a row with no key", "return mappings with key, value and computed_at")
    return [{"key": key, **row} for row in shaped if row is not None and key in (None, str(row.get("key", key)))]


def from_node_cache(database: Sqlite, key: str | None, ttl: timedelta | None) -> Iterator[Row]:
    """Read by SQL, since the cache's own `get` deletes. It stores no creation time: that is the expiry less the TTL."""
    for namespace, digest, expiry, encoding, blob in database.query("SELECT ns, key, expiry, encoding, val FROM cache"):
        node = namespace.rpartition(",")[2]
        if key in (None, node, digest, f"{node}/{digest}"):
            writes = decode_tagged(encoding, blob)
            writes = getattr(writes, "payload", writes)
            value = (
                {name: it for name, it in writes if not name.startswith("branch:")}
                if isinstance(writes, list)
                else writes
            )
            computed = expiry - ttl.total_seconds() if expiry and ttl else None
            yield {"key": f"{node}/{digest}", "value": value, "computed_at": computed, "expires_at": expiry}


def judged(row: Row, sources: Mapping[str, Any] | None, ttl: timedelta | None, zone: tzinfo, now: datetime) -> Entry:
    """`sources` has each key's latest change, if a source table is named; else the row itself may say."""
    key = str(row["key"])
    has_source = key in sources if sources is not None else row.get("source_exists", "source_changed_at" in row or None)
    given = (
        row.get("computed_at"),
        row.get("source_changed_at") if sources is None else sources.get(key),
        row.get("expires_at"),
    )
    computed, changed, expires = (
        it and (it if it.tzinfo else it.replace(tzinfo=zone)).astimezone(UTC) for it in map(stored_time, given)
    )
    expires = min(filter(None, (expires, computed + ttl if computed and ttl else None)), default=None)
    return judge(key, row.get("value"), (computed, changed, expires), has_source, now)
