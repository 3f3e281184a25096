"""Each result as the parts of a report."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from _shared.checkpoints.records import HistoryLine, ThreadSummary
from _shared.display.report import Field, Part, Rows, Section
from _shared.display.text import VALUE_WIDTH, byte_size, counted, shell_word
from _shared.display.values import Stored, fields_of
from _shared.display.wording import Id, Joined, Line, Listed, Text, Verbatim
from _shared.events.histories import is_conversation
from _shared.events.previews import Brief, MessageLine, Preview
from _shared.events.records import Status
from _shared.times import age, timestamp

from . import render_blocks
from .results import AboutThread, Change, Checkpoints, Diff, History, KeyValue, KeyValues, NotFound, Result, Threads

_FULL_WIDTH = 4000
_CHANGE_WIDTH = 200
_LONGEST_COMMAND = 1000
_MOST_ROWS = 3000  # more than the longest report has room for


def parts(result: Result) -> Iterator[Part]:
    if isinstance(result, AboutThread):
        yield _thread_line(result)
    match result:
        case Checkpoints():
            yield from render_blocks.parts(result)
        case History():
            yield from _history(result)
        case KeyValues():
            yield from _key_values(result)
        case Diff():
            yield from _diff(result)
        case Threads():
            yield from _threads(result)
        case NotFound():
            yield from _not_found(result)


def _thread_line(about: AboutThread) -> Line:
    where = Verbatim(f", subgraph {about.namespace}" if about.namespace else "")
    return Text("thread: {}{} ({}{})", Id(about.thread_id), where, _at_least(about), counted(about.total, "checkpoint"))


def _at_least(about: AboutThread) -> str:
    return "" if about.total_is_exact else "at least "


def _id_and_step(checkpoint_id: str, step: int | None) -> Line:
    return Verbatim(checkpoint_id if step is None else f"{checkpoint_id} (step {step})")


def _history(result: History) -> Iterator[Part]:
    def older(places: range, way: str) -> Line:
        go_on = f"{result.command} --history --checkpoint-id {shell_word(result.history[places.start - 1].id)}"
        return Text("older: {}{:,} more; {}, or go on: {}", _at_least(result), len(places), way, Verbatim(go_on))

    yield Text("history, newest first (id, time, step, nodes that ran, keys changed, stored size):")
    rows = [_history_row(line) for line in result.history[:_MOST_ROWS]]
    yield Rows(rows, len(result.history) + result.older, gap=older)


def _history_row(line: HistoryLine) -> Line:
    marks = [Text("{:.120}", mark) for mark in line.marks]
    marks += [Text("{:.120}", f"then {error.node} raised {error.error}") for error in line.errors]
    return Joined(
        Verbatim(f"  {line.id}  {timestamp(line.time)}"),
        None if line.step is None else Text("step {}", line.step),
        _what_ran(line),
        Text("changed: {}", "unknown" if line.changed is None else Listed(line.changed, 120)),
        byte_size(line.size),
        Text("[{}]", Listed(marks, 300, "; ")) if marks else None,
        separator="  ",
    )


def _what_ran(line: HistoryLine) -> Line:
    if line.nodes:
        return render_blocks.nodes(line.nodes)
    if not line.source or line.source == "loop":
        return "?"
    return "(new input)" if line.source == "input" else f"({line.source})"


def _key_values(result: KeyValues) -> Iterator[Part]:
    in_full = len(result.checkpoints) == 1
    sections = [
        Section(render_blocks.title(found.created_at), list(_key_parts(result.key, found, in_full=in_full)))
        for found in result.checkpoints
    ]
    yield Rows(sections, noun="more checkpoints")


def _key_parts(path: str, found: KeyValue, *, in_full: bool) -> Iterator[Part]:
    yield Field("id", _id_and_step(found.id, found.step))
    label = Verbatim(path)
    value = found.value
    if not found.found:
        yield Field(label, found.storage)
    elif in_full and isinstance(value, list) and value:
        yield Field(label, counted(len(value), "item"))
        shown = MessageLine if is_conversation(value) else Preview
        rows = [Text("  [{}] {}", index, shown(item, VALUE_WIDTH)) for index, item in enumerate(value[:_MOST_ROWS])]
        yield _inside(rows, len(value), f"{path}[-20:]")
    elif in_full and (fields := fields_of(value)):
        kind = value.class_name if isinstance(value, Stored) else "dict"
        yield Field(label, Text("{}, {}", kind, counted(len(fields), "key")))
        rows = [Text("  {!r:.80}: {}", key, Preview(item, VALUE_WIDTH, key)) for key, item in fields.items()]
        yield _inside(rows, len(rows), f"{path}.NAME")
    else:
        width = _FULL_WIDTH if in_full else VALUE_WIDTH
        yield Field(label, Brief(value, width))
        if _is_longer(value, width):
            yield Text("more: --json has all of it, and --key {} a part", Verbatim(shell_word(f"{path}[3000:6000]")))
    if found.note:
        yield Field("note", found.note)


def _is_longer(value: Any, width: int) -> bool:
    return not is_conversation(value) and len(repr(value)) > width


def _inside(rows: Sequence[Part], total: int, narrower: str) -> Rows:
    """Here --limit counts checkpoints, so it is not the way to more."""

    def gap(places: range, _: str) -> Line:
        key = Verbatim(shell_word(narrower))
        return Text("… {:,} more lines; narrow it, as with --key {}, or use --json", len(places), key)

    return Rows(rows, total, gap=gap)


def _diff(result: Diff) -> Iterator[Part]:
    def gap(places: range, way: str) -> Line:
        return Text("… {:,} more changes; narrow it with --key, or {}", len(places), way)

    yield Field("from", _id_and_step(result.before_id, result.before_step))
    yield Field("to", _id_and_step(result.after_id, result.after_step))
    yield Field("changes", result.change_count)
    yield Rows([_change_row(change) for change in result.changes[:_MOST_ROWS]], result.change_count, gap=gap)
    yield Field("unchanged", Listed(result.unchanged))


def _change_row(change: Change) -> Line:
    before = MessageLine(change.before, _CHANGE_WIDTH)
    after = MessageLine(change.after, _CHANGE_WIDTH)
    if change.change == "added":
        return Text("  + {}: {}", change.path, after)
    if change.change == "removed":
        return Text("  - {}: {}", change.path, before)
    alike = ""
    if isinstance(change.before, str) and isinstance(change.after, str):
        common = len(os.path.commonprefix([change.before, change.after]))  # noqa: RUF071 (no paths)
        alike = f" (the first {common:,} chars are the same)" if common > 150 else ""
    return Text("  {} {}{}: {} -> {}", "~" if change.change == "changed" else "?", change.path, alike, before, after)


def _threads(result: Threads) -> Iterator[Part]:
    yield Field("filters", result.filters)
    total = "" if result.total is None else f" of {result.total:,}"
    yield Text("threads: {:,}{}, newest first", len(result.threads), total)
    rows = [_thread_row(thread) for thread in result.threads]
    for index, found in enumerate(result.values):
        rows[index] = Text("{}  -> {}", rows[index], Brief(found.value, 120) if found.found else found.storage)
    yield Rows(rows, noun="more do not fit")
    if result.has_more:
        yield Text("more: there are further threads; raise --limit, or filter by --status or --since")
    if Status.FAILED in result.statuses:
        yield Text("not listed: threads that failed and then went on; --with-errors in place of --status has them")
    if result.threads:
        command = f"{result.command} --thread-id={shell_word(result.threads[0].thread_id)}"
        if len(command) < _LONGEST_COMMAND:
            yield Field("open one", Verbatim(command))


def _thread_row(thread: ThreadSummary) -> Line:
    earlier = f" [{counted(thread.earlier_failures, 'earlier failure')}]" if thread.earlier_failures else ""
    when = f"{timestamp(thread.time)} ({age(thread.time)})"
    return Text("  {}  {}  {}{}", Id(thread.thread_id), when, render_blocks.outcome(thread), earlier)


def _not_found(result: NotFound) -> Iterator[Part]:
    if result.other_schemas is not None:
        yield Field("other schemas that hold it", Listed(result.other_schemas))
    for schema in (result.other_schemas or ())[:1]:
        if not schema.endswith(")"):
            flags = f"--thread-id={shell_word(result.thread_id)} --schema {shell_word(schema)}"
            yield Field("try", Verbatim(f"{result.command} {flags}"))
    if result.subgraphs:
        namespaces = Listed(Verbatim(call.namespace) for call in result.subgraphs)
        yield Field("only subgraph rows exist; select them with --subgraph", namespaces)
    if result.newest_threads is None:
        yield Field("newest threads", "unknown (the reader has no list_threads)")
    else:
        yield "newest threads:" if result.newest_threads else Field("newest threads", None)
        yield from map(_thread_row, result.newest_threads)
