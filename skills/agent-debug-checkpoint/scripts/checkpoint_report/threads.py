"""--threads, and what is shown in place of a thread that is not there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from _shared.checkpoints.records import Source, ThreadFilter, ThreadList, ThreadSummary
from _shared.checkpoints.selection import ambiguity
from _shared.display.report import Field, Form, Part, Report, Rows
from _shared.display.text import counted, shell_word
from _shared.display.wording import Id, Line, Listed, Text, Verbatim
from _shared.errors import WrongCall
from _shared.events.previews import Brief
from _shared.events.records import Status
from _shared.settings import Backend
from _shared.times import age, timestamp

from .key_paths import value_at
from .phrases import outcome

_LONGEST_COMMAND = 1000


def report(source: Source, backend: Backend, wanted: ThreadFilter, key: str | None, form: Form, command: str) -> Report:
    if form.check and not (wanted.statuses or wanted.with_errors):
        # A check must not pass only because the failed thread is beyond the limit.
        wanted = replace(wanted, statuses=frozenset([Status.FAILED]))
    found = source.threads(wanted)
    if found is None:
        raise WrongCall(
            "the backend's reader cannot list threads",
            "give it list_threads(limit), returning rows with .thread_id and .created_at; or use --table",
        )
    rows = [_row(summary) for summary in found.threads]
    values = []
    if key:
        for place, summary in enumerate(found.threads):
            thread = source.thread(summary.thread_id, depth=1)
            value = value_at(thread.checkpoint(thread.ids[0]), key, show_secrets=form.show_secrets)
            rows[place] = Text(
                "{}  -> {}", rows[place], Brief(value["value"], 120) if value["found"] else value["storage"]
            )
            values.append(value)
    total = "" if found.total is None else f" of {found.total:,}"
    parts = [
        Field("filters", _in_words(wanted)),
        f"threads: {len(rows):,}{total}, newest first",
        Rows(rows, noun="more do not fit"),
        *_ways_on(found, wanted, command),
    ]
    data = {**vars(found), "filters": _in_words(wanted), "values": values, "command": command}
    if_empty = 0 if found.total else 3
    return Report(data, parts, {**source.origin(), "warnings": backend.warnings}, check_code=1 if rows else if_empty)


def not_found(source: Source, thread_id: str, warnings: Sequence[str], command: str) -> Report:
    newest = source.threads(ThreadFilter(5))
    calls = source.subgraphs(thread_id, source.namespaces(thread_id)[:10])
    is_readable = source.elsewhere(thread_id)
    schemas = None
    parts: list[Part] = []
    if is_readable is not None:
        schemas = [
            name if is_readable[name] else f"{name} (perhaps: this role may not read it)" for name in is_readable
        ]
        parts.append(Field("other schemas that hold it", Listed(schemas)))
        for name in [name for name in is_readable if is_readable[name]][:1]:
            parts.append(
                Field("try", Verbatim(f"{command} --thread-id={shell_word(thread_id)} --schema {shell_word(name)}"))
            )
    if calls:
        namespaces = Listed(Verbatim(call.namespace) for call in calls)
        parts += [Field("only subgraph rows exist; select them with --subgraph", namespaces)]
    if newest and newest.threads:
        parts += ["newest threads:", *map(_row, newest.threads)]
    else:
        parts += [Field("newest threads", None if newest else "unknown (the reader has no list_threads)")]
    data = {
        "thread_id": thread_id,
        "other_schemas": schemas,
        "newest_threads": newest and newest.threads,
        "subgraphs": calls,
        "command": command,
        "checkpoints": [],
        "history": [],
    }
    origin = {**source.origin(), "warnings": [*warnings, *ambiguity(source, thread_id)]}
    return Report(data, parts, origin, Text("No checkpoint rows for thread_id={}", Id(thread_id)), check_code=3)


def _in_words(wanted: ThreadFilter) -> str | None:
    filters = []
    if wanted.statuses:
        filters.append(f"status {' or '.join(sorted(wanted.statuses))}")
    if wanted.since:
        filters.append(f"last active since {timestamp(wanted.since)}")
    if wanted.until:
        filters.append(f"last active before {timestamp(wanted.until)}")
    if wanted.with_errors:
        filters.append("with errors at any step")
    return ", ".join(filters) or None


def _row(thread: ThreadSummary) -> Line:
    earlier = f" [{counted(thread.earlier_failures, 'earlier failure')}]" if thread.earlier_failures else ""
    when = f"{timestamp(thread.time)} ({age(thread.time)})"
    return Text("  {}  {}  {}{}", Id(thread.thread_id), when, outcome(thread), earlier)


def _ways_on(found: ThreadList, wanted: ThreadFilter, command: str) -> Iterator[Part]:
    if found.has_more:
        yield "more: there are further threads; raise --limit, or filter by --status or --since"
    if Status.FAILED in wanted.statuses:
        yield "not listed: threads that failed and then went on; --with-errors in place of --status has them"
    if found.threads:
        opening = f"{command} --thread-id={shell_word(found.threads[0].thread_id)}"
        if len(opening) < _LONGEST_COMMAND:
            yield Field("open one", Verbatim(opening))
