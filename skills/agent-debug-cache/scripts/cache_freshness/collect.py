"""From flags and settings to each cache's summary."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any

from _shared import times
from _shared.databases import connect_postgres
from _shared.databases.sqlite import Sqlite
from _shared.databases.urls import SqliteAddress
from _shared.display import output
from _shared.display.secret_names import is_secret, is_secret_name
from _shared.display.text import listed
from _shared.display.values import Secret
from _shared.errors import SkillError, WrongCall, did_you_mean
from _shared.settings import Backend, Setting

from . import row_by_row
from .freshness import Definition, Entry, Summary, worst
from .in_postgres import Tables

_KINDS = ("table", "store", "node_cache", "cache_reader")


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
    now = datetime.now(UTC)
    clock = "this machine's"
    sources = None
    if "node_cache" in definition:
        name = str(backend.root / definition["node_cache"])
        against = "no source"
        database = exits.enter_context(contextlib.closing(Sqlite(SqliteAddress(Path(name), "node_cache"))))
        rows = list(row_by_row.from_node_cache(database, question.key, ttl))
        notes = [] if ttl else ["a node cache stores no creation time; --ttl, as in the node's CachePolicy, gives it"]
    else:
        name = definition["cache_reader"]
        against = "what it reports of its source"
        notes = [f"times without a zone are read as {zone}"]
        rows = row_by_row.from_reader(backend, Setting(name, "cache_reader", backend.root), question.key)
    if tables:
        sql, against = tables.source(None)
        parameters = {**tables.parameters, "keys": [str(row["key"]) for row in rows]}
        sources = dict(tables.database.query(f"SELECT * FROM ({sql}) s WHERE key = ANY(%(keys)s::text[])", parameters))
        now = tables.database.now()
        clock = "the database's"
        notes += tables.notes
    counts, entries = worst((row_by_row.judged(row, sources, ttl, zone, now) for row in rows), question.limit)
    return Summary(f"{name} against {against}", now, clock, counts, entries, notes)
