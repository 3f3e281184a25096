"""--history: one line for each checkpoint."""

from collections.abc import Sequence

from _shared.checkpoints.records import HistoryLine, StoredThread
from _shared.display.report import Report, Rows
from _shared.display.text import byte_size, shell_word
from _shared.display.wording import Joined, Line, Listed, Text, Verbatim
from _shared.times import timestamp

from .phrases import nodes

_HEADING = "history, newest first (id, time, step, nodes that ran, keys changed, stored size):"


def report(thread: StoredThread, ids: Sequence[str], command: str) -> Report:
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
