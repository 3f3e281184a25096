"""Running a program to its end while its watched values are gathered, and the tables that they make."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from _shared.display.masking import MASK
from _shared.display.text import VALUE_WIDTH, counted

from . import log_points
from .breakpoints import Breakpoint
from .calls import CALLS, Calls
from .hit_table import MOST_ROWS, NOT_RETURNED, RETURN, Cell, Run, Table
from .inspection import Inspector
from .messages import Request
from .protocol import Gone, Message, NoReply, Refused
from .session import Stop
from .stops import WEDGED
from .views import Hits, View, Watch, WatchedValue
from .waiting import ROOM, Waiting

_POLL = 0.002  # seconds
_LARGEST_PIPE = 1 << 20  # bytes
_TIME_TO_REPLY = 2.0
_WIDTHS = (VALUE_WIDTH, 200, 120, 80, 50, 30)
_ROW_OVERHEAD = 25  # characters: its hits, and its share of the lines for gaps
_CELL_OVERHEAD = 12
_ABSENT = Cell("")
_SHORTEST_SECRET = 4
_BEFORE_A_DIFFERENCE = 12


def run_to_end(request: Request, look: Inspector, summary: Callable[[Inspector | None], View]) -> View:
    """The first stop is shown. The program then runs on, so that the counts are whole."""
    session = look.session
    watching = _Watching(request, look.within(look.deadline - time.time() - min(_TIME_TO_REPLY, request["wait"] / 5)))
    first: View | None = None
    counts_then: list[int] = []
    stops = 0
    while stop := watching.run():
        stops += 1
        if first is None:
            first = summary(look)
            counts_then = watching.counts()
        if stop.is_wedged:
            watching.failure = WEDGED
            break
        session.resume("continue", stop.thread)
    is_whole = session.ended_by_itself
    watching.read_sent()
    watches = watching.watches(look, None if request["json"] else ROOM // 2 if first else ROOM)
    last = summary(look if session.ending else None)
    if last.state != "exited":
        _cut_short(last, look, watching.failure)
    if not is_whole:
        last.notes.append(f"the program had not finished, so the counts are not whole: {last.reason}")
    view = first or replace(last, detail=None)
    if first:
        view.notes += [*last.notes, _after_the_stop(counts_then, watching.counts(), stops, last)]
    others = [each for each in session.breakpoints if not each.is_watched]
    return replace(view, watches=watches, breakpoints=others or None, exit_code=last.exit_code)


def _cut_short(view: View, look: Inspector, failure: str | None) -> None:
    """Where a Python program is by then tells whether more time would help."""
    if look.adapter.can_be_probed and look.session.is_started and not failure:
        with contextlib.suppress(Gone, NoReply, Refused):
            Waiting(look.within(_TIME_TO_REPLY / 3)).add_threads(view, 0, ROOM // 6)
            view.threads_page = view.threads_page and view.threads_page.after("launch, pause")
    view.state = "exited"
    view.reason = failure or "ended at --wait"
    look.session.end(view.reason)


def _after_the_stop(counts_then: list[int], counts: list[int], stops: int, last: View) -> str:
    when = "after the last hit" if counts_then == counts else f"after hit {', '.join(map(str, counts_then))}"
    when = when if any(counts_then) else "before any hit"
    others = f", past {counted(stops - 1, 'more stop')}" if stops > 1 else ""
    ending = "" if last.exit_code is None else f", to exit code {last.exit_code}"
    return f"that stop came {when}; the program then ran on{others}{ending}. To stay at it, use launch"


class _Watching:
    def __init__(self, request: Request, look: Inspector) -> None:
        self.look = look
        self.session = session = look.session
        self.watched = [each for each in session.breakpoints if each.is_watched]
        self.tables = {each.number: Table(_page(request)) for each in self.watched}
        self._calls = CALLS.get(session.adapter.name, Calls)(look, self._table_if_wanted)
        self._open_calls: dict[int, tuple[Table, Run]] = {}
        self._functions = {each.number: (each.function or "").rpartition(".")[2] for each in self.watched}
        self._unread = b""
        self.failure: str | None = None
        # For writing too, so that it does not end each time that the program closes it.
        self._pipe = os.open(session.plan.pipe, os.O_RDWR | os.O_NONBLOCK) if session.plan.pipe else None

    def run(self) -> Stop | None:
        """Until a stop that is not for a watch. None at the program's end, at the deadline, or after a `failure`."""
        try:
            return self._run()
        except Refused as refusal:
            self.failure = f"{self.session.adapter.tool} refused: {refusal}"
        except (Gone, NoReply):
            self.session.wait(lambda: self.session.ending, self.look.deadline)
        return None

    def _run(self) -> Stop | None:
        session = self.session
        while time.time() < self.look.deadline:
            session.wait(lambda: session.stop or session.ending, time.time() + _POLL)
            stop = session.stop
            if session.ending:
                break
            self.read_sent()
            if stop and (self._pipe is not None or not self._calls.take(stop)):
                return stop
        return None

    def read_sent(self) -> None:
        self._read_logged()
        self._read_pipe()

    def counts(self) -> list[int]:
        return [table.count for table in self.tables.values()]

    def watches(self, look: Inspector, room: int | None) -> list[Watch]:
        """`room` is in characters, for all of them."""
        found = []
        for breakpoint, table in zip(self.watched, self.tables.values(), strict=True):
            table.finish()
            breakpoint.hits = table.count
            share = room // len(self.watched) if room else sys.maxsize
            found.append(_watch(breakpoint, self._functions[breakpoint.number], table, look, share))
        return found

    def _table_if_wanted(self, breakpoint: Breakpoint, condition: Cell | None) -> Table | None:
        if condition and condition.is_error:
            self.session.note(
                f"the condition {breakpoint.condition} failed, and such hits do not count: {condition.text}"
            )
        if condition and condition.text not in ("true", "1"):
            return None
        return self.tables[breakpoint.number]

    def _read_logged(self) -> None:
        """What an adapter's log points gave. The condition's value comes last."""
        while self.session.logged:
            breakpoint, values = self.session.logged.popleft()
            cells = [
                Cell(text.removeprefix(log_points.FAILED), is_error=text[:1] == log_points.FAILED) for text in values
            ]
            if table := self._table_if_wanted(breakpoint, cells[-1] if breakpoint.condition else None):
                table.add(dict(zip(breakpoint.expressions or (), cells, strict=False)))

    def _read_pipe(self) -> None:
        """What a Python program sent. One read empties the pipe."""
        if self._pipe is None:
            return
        with contextlib.suppress(BlockingIOError):
            *lines, self._unread = (self._unread + os.read(self._pipe, _LARGEST_PIPE)).split(b"\n")
            for line in lines:
                self._add(json.loads(line))

    def _add(self, record: Message) -> None:
        if "ending" in record:
            table, hit = self._open_calls.pop(record["call"])
            table.end_call(hit, Cell(**record["ending"]))
            return
        table = self.tables[record["point"]]
        self._functions[record["point"]] = record["function"]  # also for the line of a `def`
        cells = {name: Cell(**cell) for name, cell in record["values"].items()}
        if "call" in record:
            self._open_calls[record["call"]] = table, table.add(cells | {RETURN: NOT_RETURNED})
        else:
            table.add(cells)


def _page(request: Request) -> range | None:
    if only := request["hit_count"]:
        return range(only, only + 1)
    return None if request["start"] is None else range(request["start"] + 1, sys.maxsize)


def _watch(breakpoint: Breakpoint, function: str, table: Table, look: Inspector, room: int) -> Watch:
    """Values get shorter first, and then rows give way."""
    names = sorted(table.columns, key=lambda name: name == RETURN)
    most = MOST_ROWS
    while most > 2 and _size(table.rows(most), _WIDTHS[-1]) > room:
        most -= 1
    runs = table.rows(most)
    width = next((width for width in _WIDTHS if _size(runs, width) <= room), _WIDTHS[-1])
    texts = [_masked(run, function, look) for run in runs]
    columns = {
        name: _values([run.cells.get(name, _ABSENT) for run in runs], [row.get(name, "") for row in texts], width)
        for name in names
    }
    rows = [
        Hits(
            run.first,
            run.last,
            run.last - run.first + 1,
            [columns[name][index] for name in names if name != RETURN],
            columns[RETURN][index] if RETURN in columns else None,
        )
        for index, run in enumerate(runs)
    ]
    changes = [table.columns[name].changes for name in names]
    count = table.count if breakpoint.placed or table.count else None
    return Watch(breakpoint, count, ["returned" if name == RETURN else name for name in names], changes, rows)


def _size(runs: list[Run], width: int) -> int:
    """At most: a column is as wide as its widest value, or else each value has the column's name before it."""
    names = {name for run in runs for name in run.cells}
    widest = {name: max(len(run.cells.get(name, _ABSENT).text) for run in runs) for name in names}
    row = sum(min(length, width) + len(name) + _CELL_OVERHEAD for name, length in widest.items())
    return len(runs) * (_ROW_OVERHEAD + row)


def _masked(run: Run, function: str, look: Inspector) -> dict[str, str]:
    """What its name hides in one column is hidden in the others too, such as in an error that repeats it."""
    texts = {}
    for name, cell in run.cells.items():
        has_returned = not cell.is_error and cell is not NOT_RETURNED
        source = name if name != RETURN else function if has_returned else ""
        texts[name] = look.masked(source, cell.text, cell.type)
    hidden = [run.cells[name].text.strip("'\"") for name, text in texts.items() if text == MASK]
    for secret in (text for text in hidden if len(text) >= _SHORTEST_SECRET):
        texts = {name: text.replace(secret, MASK) for name, text in texts.items()}
    return texts


def _values(cells: list[Cell], texts: list[str], width: int) -> list[WatchedValue]:
    """One column, cut. A long value starts a little before it differs from the one above."""
    values = []
    above = ""
    start = 0
    for cell, text in zip(cells, texts, strict=True):
        if text != above:
            same = len(os.path.commonprefix([above, text]))  # noqa: RUF071 (they are no paths)
            is_out_of_sight = same > width - _BEFORE_A_DIFFERENCE and len(text) > width
            start = min(same - _BEFORE_A_DIFFERENCE, len(text) - width) if is_out_of_sight else 0
        above = text
        left_out = len(text[start + width :]) + max(0, cell.length - len(cell.text)) * (text != MASK)
        shown = text[start : start + width]
        values.append(WatchedValue(shown, cell.type, start, left_out, text != cell.text, cell.is_error))
    return values
