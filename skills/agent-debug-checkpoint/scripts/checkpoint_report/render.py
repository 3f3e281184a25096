"""A report as lines of text. What does not fit loses detail first, and lines last."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from _shared.checkpoints.records import HistoryLine, ThreadSummary
from _shared.display import Display, output
from _shared.display.text import VALUE_WIDTH, byte_size, counted, cut, listed, shell_word
from _shared.display.values import Secret
from _shared.events.histories import is_conversation
from _shared.events.previews import brief, message_line
from _shared.times import age, timestamp

from . import render_blocks
from .reports import AboutThread, Change, Checkpoints, Diff, History, KeyValue, KeyValues, NotFound, Report, Threads

_TEXT_WIDTH = 4000


def lines(report: Report, head: list[str], display: Display) -> list[str]:
    match body := report.body:
        case Checkpoints():
            return render_blocks.fitted([*head, _thread_line(body)], body, display)
        case History():
            return _history([*head, _thread_line(body)], body, display)
        case KeyValues():
            return _key_values([*head, _thread_line(body)], body, display)
        case Diff():
            return _diff([*head, _thread_line(body)], body, display)
        case Threads():
            return _threads(head, body, display)
        case NotFound():
            return [f"No checkpoint rows for thread_id={cut(repr(body.thread_id))}", *head, *_not_found(body, display)]


def _as_many_as_fit(head: list[str], rows: Sequence[str], tail: Callable[[int], list[str]]) -> list[str]:
    """`tail` is told how many rows were kept."""
    kept = min(len(rows), 1000)
    while kept > 1 and not output.fits([*head, *rows[:kept], *tail(kept)]):
        kept -= 1 + kept // 50
    return [*head, *rows[:kept], *tail(kept)]


def _thread_line(about: AboutThread) -> str:
    where = f", subgraph {cut(about.namespace)}" if about.namespace else ""
    total = f"{'' if about.total_is_exact else 'at least '}{counted(about.total, 'checkpoint')}"
    return f"thread: {cut(repr(about.thread_id))}{where} ({total})"


def _history(head: list[str], body: History, display: Display) -> list[str]:
    def tail(kept: int) -> list[str]:
        older = body.older + len(body.history) - kept
        if not older:
            return []
        more = f"{body.command} --history --checkpoint-id {shell_word(body.history[kept - 1].id)}"
        return [f"older: {'' if body.total_is_exact else 'at least '}{older:,} more; --json has all, or go on: {more}"]

    head.append("history, newest first (id, time, step, nodes that ran, keys changed, stored size):")
    return _as_many_as_fit(head, [_history_row(line, display) for line in body.history[:200]], tail)


def _history_row(line: HistoryLine, display: Display) -> str:
    ran = (
        render_blocks.nodes(line.nodes)
        if line.nodes
        else f"({line.source.replace('input', 'new input')})"
        if line.source and line.source != "loop"
        else "?"
    )
    changed = "unknown" if line.changed is None else listed(line.changed, 120)
    step = "" if line.step is None else f"  step {line.step}"
    marks = [*line.marks, *(f"then {it.node} raised {it.error}" for it in line.errors)]
    noted = f"  [{listed([display.text(mark, 120) for mark in marks], 300, '; ')}]" if marks else ""
    return (
        f"  {cut(line.id)}  {timestamp(line.time)}{step}  {cut(ran)}  changed: {changed}  {byte_size(line.size)}{noted}"
    )


def _key_values(head: list[str], body: KeyValues, display: Display) -> list[str]:
    is_alone = len(body.checkpoints) == 1
    rows = [row for found in body.checkpoints for row in _key_rows(body.key, found, display, in_full=is_alone)]

    def tail(kept: int) -> list[str]:
        narrower = f"--key {shell_word(body.key + '[-20:]')}" if is_alone else "--checkpoint-id"
        return [f"… {len(rows) - kept:,} more lines; narrow it, as with {narrower}, or use --json"] * (kept < len(rows))

    return _as_many_as_fit(head, rows, tail)


def _key_rows(path: str, found: KeyValue, display: Display, *, in_full: bool) -> Iterator[str]:
    yield f"--- checkpoint @ {timestamp(found.created_at)} ---"
    yield f"id: {cut(found.id)}{'' if found.step is None else f' (step {found.step})'}"
    value = found.value.value if isinstance(found.value, Secret) and display.show_secrets else found.value
    fields = getattr(value, "payload", value)
    if not found.found:
        yield f"{path}: {found.storage}"
    elif in_full and isinstance(value, list) and value:
        yield f"{path}: {counted(len(value), 'item')}"
        show = message_line if is_conversation(value) else lambda item, _, width: display.preview(item, width)
        yield from (f"  [{index}] {show(item, display, VALUE_WIDTH)}" for index, item in enumerate(value))
    elif in_full and isinstance(fields, dict) and fields:
        yield f"{path}: {cut(getattr(value, 'class_name', 'dict'))}, {counted(len(fields), 'key')}"
        yield from (f"  {display.preview(key, 80)}: {display.preview(it, name=key)}" for key, it in fields.items())
    elif is_conversation(value):
        yield f"{path}: {brief(value, display, VALUE_WIDTH)}"
    else:
        text = display.preview(value, _TEXT_WIDTH if in_full else VALUE_WIDTH)
        yield f"{path}: {text}"
        if text.endswith(" in all)"):
            yield f"more: --json has all of it, and --key {shell_word(path + '[3000:6000]')} a part"
    if found.note:
        yield f"note: {display.text(found.note)}"


def _diff(head: list[str], body: Diff, display: Display) -> list[str]:
    def tail(kept: int) -> list[str]:
        more = [f"… {body.change_count - kept:,} more changes; narrow it with --key, or use --json"]
        return [*more * (kept < body.change_count), f"unchanged: {listed(body.unchanged)}"]

    for label, id_, step in (("from", body.before_id, body.before_step), ("to", body.after_id, body.after_step)):
        head.append(f"{label}: {cut(id_)}{'' if step is None else f' (step {step})'}")
    head.append(f"changes: {body.change_count or 'none'}")
    return _as_many_as_fit(head, [_change_row(change, display) for change in body.changes[:1000]], tail)


def _change_row(change: Change, display: Display) -> str:
    def show(value: Any) -> str:
        return message_line(value, display, 200)

    path = display.text(change.path)
    if change.change in ("added", "removed"):
        return f"  + {path}: {show(change.after)}" if change.change == "added" else f"  - {path}: {show(change.before)}"
    if isinstance(change.before, str) and isinstance(change.after, str):
        common = next((i for i, (a, b) in enumerate(zip(change.before, change.after, strict=False)) if a != b), None)
        common = min(len(change.before), len(change.after)) if common is None else common
        path += f" (the first {common:,} chars are the same)" if common > 150 else ""
    return f"  {'~' if change.change == 'changed' else '?'} {path}: {show(change.before)} -> {show(change.after)}"


def _threads(head: list[str], body: Threads, display: Display) -> list[str]:
    def tail(kept: int) -> list[str]:
        more = [f"… {len(body.threads) - kept:,} more do not fit; --json has them"] * (kept < len(body.threads))
        more += ["more: there are further threads; raise --limit, or filter by --status or --since"] * body.has_more
        first = [f"open one: {body.command} --thread-id={shell_word(t.thread_id)}" for t in body.threads[:1]]
        if body.filters and "status failed" in body.filters:
            more.append("not listed: threads that failed and then went on; --with-errors in place of --status has them")
        return more + [line for line in first if len(line) < 1000]

    rows = [_thread_row(thread, display) for thread in body.threads[:1000]]
    for index, found in enumerate(body.values[:1000]):
        rows[index] += f"  -> {brief(found.value, display, 120) if found.found else found.storage}"
    total = "" if body.total is None else f" of {body.total:,}"
    head += [f"filters: {body.filters or 'none'}", f"threads: {len(body.threads):,}{total}, newest first"]
    return _as_many_as_fit(head, rows, tail)


def _thread_row(thread: ThreadSummary, display: Display) -> str:
    earlier = f" [{counted(thread.earlier_failures, 'earlier failure')}]" if thread.earlier_failures else ""
    when = f"{timestamp(thread.time)} ({age(thread.time)})"
    return f"  {cut(repr(thread.thread_id))}  {when}  {render_blocks.outcome(thread, display)}{earlier}"


def _not_found(body: NotFound, display: Display) -> Iterator[str]:
    if body.other_schemas is not None:
        yield f"other schemas that hold it: {listed(body.other_schemas)}"
    for schema in (body.other_schemas or ())[:1]:
        if not schema.endswith(")"):
            yield f"try: {body.command} --thread-id={shell_word(body.thread_id)} --schema {shell_word(schema)}"
    if body.subgraphs:
        yield f"only subgraph rows exist; select them with --subgraph: {listed([c.namespace for c in body.subgraphs])}"
    if body.newest_threads is None:
        yield "newest threads: unknown (the reader has no list_threads)"
    else:
        yield f"newest threads:{'' if body.newest_threads else ' none'}"
        yield from (_thread_row(thread, display) for thread in body.newest_threads)
