"""From flags and settings to each cache's summary."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any

from _shared import times
from _shared.backend_imports import load, running, wait_for
from _shared.checkpoints.langgraph.formats import decode_tagged
from _shared.databases import connect_postgres
from _shared.databases.sqlite import Sqlite
from _shared.databases.urls import SqliteAddress
from _shared.display import output
from _shared.display.secret_names import is_secret, is_secret_name
from _shared.display.text import listed
from _shared.display.values import Secret, fields_of, inert
from _shared.errors import SkillError, Unreadable, WrongCall, did_you_mean
from _shared.settings import Backend, Setting
from _shared.times import stored_time

from .freshness import Definition, Entry, Summary, judge, worst
from .in_postgres import Tables

_KINDS = ("table", "store", "node_cache", "cache_reader")
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Question:
    cache: str | None  # the name of one in the settings
    flags: Mapping[str, Any]  # that define one, or override its settings
    key: str | None
    limit: int


def read_caches(backend: Backend, question: Question) -> dict[str, Summary | SkillError]:
    definitions = _definitions(backend, question.cache, question.flags)
    results: dict[str, Summary | SkillError] = {}
    for name, definition in definitions.items():
        try:
            with contextlib.ExitStack() as exits, output.progress(f"reading {name}"):
                results[name] = _summary(backend, definition, question, exits)
        except SkillError as error:
            if len(definitions) == 1:
                raise
            results[name] = error
    return results


def _definitions(backend: Backend, wanted: str | None, flags: Mapping[str, Any]) -> dict[str, Definition]:
    given = {name: value for name, value in flags.items() if value is not None}
    if "node_cache" in given:
        given["node_cache"] = str(Path(given["node_cache"]).absolute())
    named = backend.get("caches") or {}
    if wanted is None and any(kind in given for kind in _KINDS):
        named = {next(given[kind] or kind for kind in _KINDS if kind in given): {}}
    elif not named or wanted not in (None, *named):
        cause = f"there is no cache {wanted!r}{did_you_mean(wanted, named)}" if wanted else "no cache is named"
        raise WrongCall(
            cause, f"give --table, --store, --node-cache or --cache-reader; in the settings: {listed([*named])}"
        )
    found: dict[str, Definition] = {}
    for name, own in named.items():
        if wanted in (None, name):
            own = {key.replace("-", "_"): value for key, value in own.items()} if isinstance(own, dict) else {}
            if strange := sorted(own.keys() - flags.keys()):
                raise WrongCall(
                    f"caches.{name}: unknown setting {strange[0]!r}{did_you_mean(strange[0], flags)}", "correct it"
                )
            found[name] = own | given
            if sum(kind in found[name] for kind in _KINDS) != 1:
                raise WrongCall(
                    f"the cache {name!r} does not say where it is kept", f"give it one of: {listed(_KINDS)}"
                )
    return found


def _summary(backend: Backend, definition: Definition, question: Question, exits: contextlib.ExitStack) -> Summary:
    seconds = times.setting_seconds(str(definition["ttl"]) if definition.get("ttl") else None, "ttl")
    ttl = None if seconds is None else timedelta(seconds=seconds)
    zone = times.zone(definition["timezone"]) if definition.get("timezone") else UTC
    in_postgres = "table" in definition or "store" in definition
    tables = None
    if in_postgres or definition.get("source_table") or definition.get("source_query"):
        database = connect_postgres(backend, exits)
        if schema := backend.get("schema") or database.address.schema:
            database.use_schema(schema)
        tables = Tables(database, definition, question.key)
    if tables and in_postgres:
        summary = tables.summary(ttl, question.limit)
        summary = replace(summary, read=f"{tables.database.address.shown}: {summary.read}")
    else:
        summary = _row_by_row(backend, definition, question, tables, ttl, zone, exits)
    if question.key is not None and not summary.entries:
        return replace(summary, entries=[Entry(question.key, "missing")], counts={**summary.counts, "missing": 1})
    return replace(summary, entries=[_with_secret_marked(entry, definition) for entry in summary.entries])


def _with_secret_marked(entry: Entry, definition: Definition) -> Entry:
    """The value stands under two names that the renderer does not see: its column's and its key."""
    if is_secret_name(definition.get("value_column") or "") or is_secret(entry.key, entry.value):
        return replace(entry, value=Secret(entry.value))
    return entry


def _row_by_row(
    backend: Backend,
    definition: Definition,
    question: Question,
    tables: Tables | None,
    ttl: timedelta | None,
    zone: tzinfo,
    exits: contextlib.ExitStack,
) -> Summary:
    """A cache that no Postgres holds: the backend's own reader, or LangGraph's node cache."""
    now = datetime.now(UTC)
    clock = "this machine's"
    sources = None
    if "node_cache" in definition:
        name = str(backend.root / definition["node_cache"])
        against = "no source"
        database = exits.enter_context(contextlib.closing(Sqlite(SqliteAddress(Path(name), "node_cache"))))
        rows = list(_rows_of_node_cache(database, question.key, ttl))
        notes = [] if ttl else ["a node cache stores no creation time; --ttl, as in the node's CachePolicy, gives it"]
    else:
        name = definition["cache_reader"]
        against = "what it reports of its source"
        notes = [f"times without a zone are read as {zone}"]
        rows = _rows_of_reader(backend, Setting(name, "cache_reader", backend.root), question.key)
    if tables:
        sql, against = tables.source(None)
        parameters = {**tables.parameters, "keys": [str(row["key"]) for row in rows]}
        sources = dict(tables.database.query(f"SELECT * FROM ({sql}) s WHERE key = ANY(%(keys)s::text[])", parameters))
        now = tables.database.now()
        clock = "the database's"
        notes += tables.notes
    counts, entries = worst((_judged(row, sources, ttl, zone, now) for row in rows), question.limit)
    return Summary(f"{name} against {against}", now, clock, counts, entries, notes)


def _rows_of_reader(backend: Backend, setting: Setting, key: str | None) -> list[Row]:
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


def _rows_of_node_cache(database: Sqlite, key: str | None, ttl: timedelta | None) -> Iterator[Row]:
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


def _judged(row: Row, sources: Mapping[str, Any] | None, ttl: timedelta | None, zone: tzinfo, now: datetime) -> Entry:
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
