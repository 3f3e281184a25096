"""From flags and settings to each cache's summary, printed."""

import argparse
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from _shared import cli, times
from _shared.databases import connect_postgres
from _shared.databases.sqlite import Sqlite
from _shared.databases.urls import SqliteAddress
from _shared.display import Display, output
from _shared.display.old_report import Report
from _shared.display.secret_names import is_secret, is_secret_name
from _shared.display.text import listed
from _shared.display.values import Secret
from _shared.errors import SkillError, WrongCall, did_you_mean
from _shared.settings import Backend, Setting

from . import row_by_row
from .freshness import Definition, Entry, Summary, worst
from .in_postgres import Tables

_KINDS = ("table", "store", "node_cache", "cache_reader")


def print_caches(backend: Backend, args: argparse.Namespace, flags: Mapping[str, Any]) -> int:
    display, definitions = Display(args.show_secrets), _definitions(backend, args.cache, flags)
    results: dict[str, Summary | SkillError] = {}
    for name, definition in definitions.items():
        try:
            with contextlib.ExitStack() as exits, output.progress(f"reading {name}"):
                results[name] = _summary(backend, definition, args, exits)
        except SkillError as error:
            if len(definitions) == 1:
                raise
            results[name] = error
    caches = [
        {"name": name, **(vars(result) if isinstance(result, Summary) else {"error": result.cause})}
        for name, result in results.items()
    ]
    lines = (line for name, result in results.items() for line in _lines(name, result, display))
    cli.show(
        args, Report({"caches": caches}, lines, {"warnings": backend.warnings}, "choose one --cache, or use --json")
    )
    summaries = [it for it in results.values() if isinstance(it, Summary)]
    if any(it.counts[state] for it in summaries for state in ("stale", "source gone", "expired")):
        return int(args.check)
    all_read = len(summaries) == len(results)
    all_dated = all(it.counts["fresh"] and not it.counts["unknown"] for it in summaries)
    is_whole = all_read and all_dated
    return 3 if not summaries or (args.check and not is_whole) else 0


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


def _summary(
    backend: Backend, definition: Definition, args: argparse.Namespace, exits: contextlib.ExitStack
) -> Summary:
    seconds = times.setting_seconds(str(definition["ttl"]) if definition.get("ttl") else None, "ttl")
    ttl = None if seconds is None else timedelta(seconds=seconds)
    zone = times.zone(definition["timezone"]) if definition.get("timezone") else UTC
    in_postgres = "table" in definition or "store" in definition
    tables = None
    if in_postgres or definition.get("source_table") or definition.get("source_query"):
        database = connect_postgres(backend, exits)
        if schema := backend.get("schema") or database.address.schema:
            database.use_schema(schema)
        tables = Tables(database, definition, args.key)
    if tables and in_postgres:
        summary = tables.summary(ttl, args.limit)
        summary = replace(summary, read=f"{tables.database.address.shown}: {summary.read}")
    else:
        summary = _row_by_row(backend, definition, args, tables, ttl, zone, exits)
    entries, counts = summary.entries, summary.counts
    if args.key is not None and not entries:
        entries, counts = [Entry(args.key, "missing")], {**counts, "missing": 1}
    hidden = is_secret_name(definition.get("value_column") or "")
    entries = [replace(it, value=Secret(it.value)) if hidden or is_secret(it.key, it.value) else it for it in entries]
    return replace(summary, entries=entries, counts=counts)


def _row_by_row(
    backend: Backend,
    definition: Definition,
    args: argparse.Namespace,
    tables: Tables | None,
    ttl: Any,
    zone: Any,
    exits: contextlib.ExitStack,
) -> Summary:
    now, clock, sources, against = datetime.now(UTC), "this machine's", None, "what it reports of its source"
    if "node_cache" in definition:
        name, against = str(backend.root / definition["node_cache"]), "no source"
        database = exits.enter_context(contextlib.closing(Sqlite(SqliteAddress(Path(name), "node_cache"))))
        rows = list(row_by_row.from_node_cache(database, args.key, ttl))
        notes = [] if ttl else ["a node cache stores no creation time; --ttl, as in the node's CachePolicy, gives it"]
    else:
        name, notes = definition["cache_reader"], [f"times without a zone are read as {zone}"]
        rows = row_by_row.from_reader(backend, Setting(name, "cache_reader", backend.root), args.key)
    if tables:
        sql, against = tables.source(None)
        parameters = {**tables.parameters, "keys": [str(row["key"]) for row in rows]}
        sources = dict(tables.database.query(f"SELECT * FROM ({sql}) s WHERE key = ANY(%(keys)s::text[])", parameters))
        now, clock = tables.database.query("SELECT clock_timestamp()")[0][0], "the database's"
        notes += tables.notes
    counts, entries = worst((row_by_row.judged(row, sources, ttl, zone, now) for row in rows), args.limit)
    return Summary(f"{name} against {against}", now, clock, counts, entries, notes)


def _lines(name: str, found: Summary | SkillError, display: Display) -> Iterator[str]:
    yield f"--- cache {display.text(name)} ---"
    if isinstance(found, SkillError):
        yield f"unreadable: {display.text(found.cause)}; {display.text(found.remedy)}"
        return
    total = sum(found.counts.values())
    yield f"source: {display.text(found.read)}"
    yield f"now: {times.timestamp(found.now)} ({found.clock} clock)"
    yield f"entries: {total:,} ({', '.join(f'{count:,} {state}' for state, count in found.counts.items())})"
    yield from (f"note: {display.text(note)}" for note in found.notes)
    for entry in found.entries:
        yield f"{display.preview(entry.key, 100)}: {entry.state}{_lag(entry, found.now)}"
        yield f"  value: {'none' if entry.state == 'missing' else display.preview(entry.value, 200)}"
        moments = {
            "computed": entry.computed_at,
            "source changed": entry.source_changed_at,
            "expires": entry.expires_at,
        }
        yield "  " + "; ".join(f"{label}: {times.timestamp(it) if it else 'unknown'}" for label, it in moments.items())
    if total > len(found.entries):
        yield f"… {total - len(found.entries):,} more, none of them worse; see --limit and --key"


def _lag(entry: Entry, now: datetime) -> str:
    if entry.state != "stale" or entry.lag_seconds is None or entry.source_changed_at is None:
        return ""
    lag = times.span(entry.lag_seconds) if entry.lag_seconds >= 1 else f"{entry.lag_seconds * 1000:.3g} ms"
    since = (now - entry.source_changed_at).total_seconds()
    when = f"{times.span(since)} ago" if since >= 0 else "in the future"
    return f", {lag} behind its source, which last changed {when}"
