"""From a question about one thread to the view that answers it. --history is a line for each checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass

from _shared.checkpoints.records import HistoryLine, Source, StoredThread
from _shared.checkpoints.selection import select_checkpoint, select_namespace, select_thread
from _shared.display.report import Form, Report, Rows
from _shared.display.text import byte_size, counted, shell_word
from _shared.display.wording import Id, Joined, Line, Listed, Text, Verbatim
from _shared.settings import Backend
from _shared.times import timestamp

from . import differences, key_paths, summary, threads
from .phrases import nodes

_DEFAULT_CHECKPOINTS = 3
_HISTORY_LINES = 100  # more than a summary has room for
_HEADING = "history, newest first (id, time, step, nodes that ran, keys changed, stored size):"


@dataclass(frozen=True)
class Question:
    """What is asked of one thread."""

    thread_id: str  # or its start
    subgraph: str | None
    checkpoint_id: str | None
    history: bool
    diff: Sequence[str] | None  # two checkpoints
    key: str | None
    expect: Sequence[str]


def show_thread(source: Source, backend: Backend, question: Question, form: Form, command: str) -> Report:
    thread_id = select_thread(source, question.thread_id)
    namespace = select_namespace(source, thread_id, question.subgraph)
    limit = _limit(question, form)
    thread = source.thread(thread_id, namespace, None if question.checkpoint_id or question.diff else limit)
    if not thread.ids:
        return threads.not_found(source, thread_id, [*backend.warnings, *thread.warnings()], command)
    thread_command = f"{command} --thread-id{'=' if thread_id.startswith('-') else ' '}{shell_word(thread_id)}"
    command = f"{thread_command} --subgraph {shell_word(namespace)}" if namespace else thread_command
    selected = summary.Selected(thread_id, namespace, len(thread.ids), thread.complete, command, thread_command)
    start = thread.ids.index(select_checkpoint(thread, question.checkpoint_id)) if question.checkpoint_id else 0
    ids = thread.ids[start:][:limit]
    if question.history:
        view = _history(thread, ids, command)
    elif question.diff:
        before, after = (thread.checkpoint(select_checkpoint(thread, wanted)) for wanted in question.diff)
        view = differences.report(before, after, question.key, form)
    elif question.key:
        view = key_paths.report([thread.checkpoint(id_) for id_ in ids], question.key, show_secrets=form.show_secrets)
    else:
        view = summary.report(source, thread, ids, selected, backend, question.expect, form)
    where = Verbatim(f", subgraph {namespace}" if namespace else "")
    count = ("" if thread.complete else "at least ") + counted(len(thread.ids), "checkpoint")
    parts = [Text("thread: {}{} ({})", Id(thread_id), where, count), *view.parts]
    origin = view.origin or summary.origin_of(source, thread, backend)
    return Report({**vars(selected), **view.data}, parts, origin, check_code=view.check_code)


def _limit(question: Question, form: Form) -> int | None:
    if question.history:
        return form.most_rows(_HISTORY_LINES, in_json=None)
    return form.limit or (1 if question.checkpoint_id or question.key else _DEFAULT_CHECKPOINTS)


def _history(thread: StoredThread, ids: Sequence[str], command: str) -> Report:
    history = list(thread.history(ids))
    older = len(thread.ids) - thread.ids.index(ids[-1]) - 1

    def gap(places: range, way: str) -> Line:
        go_on = Verbatim(f"{command} --history --checkpoint-id {shell_word(history[places.start - 1].id)}")
        return Text(
            "older: {}{:,} more; {}, or go on: {}", "" if thread.complete else "at least ", len(places), way, go_on
        )

    rows = Rows([_row(line) for line in history], len(history) + older, gap=gap)
    has_errors = any(line.errors for line in history)
    return Report({"history": history, "older": older}, [_HEADING, rows], check_code=1 if has_errors else 0)


def _row(line: HistoryLine) -> Line:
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
        return nodes(line.nodes)
    if not line.source or line.source == "loop":
        return "?"
    return "(new input)" if line.source == "input" else f"({line.source})"
