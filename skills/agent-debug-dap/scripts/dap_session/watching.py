"""Running a program to its end while its watched values are gathered, and the tables that they make."""

import contextlib
import json
import os
import sys
import time

from _shared.display.text import VALUE_WIDTH

from . import log_points
from .breakpoints import Breakpoint
from .calls import CALLS, Calls
from .hit_table import MOST_ROWS, NOT_RETURNED, RETURN, Cell, Run, Table
from .inspection import Inspector
from .messages import Request
from .protocol import Gone, Message, NoReply
from .session import Stop
from .views import Hits, Watch, WatchedValue

_POLL = 0.01  # seconds
_WIDTHS = (VALUE_WIDTH, 200, 120, 80, 50, 30)
_ROW_OVERHEAD = 25  # characters: its hits, and its share of the lines for gaps
_CELL_OVERHEAD = 12
_ABSENT = Cell("")
_BEFORE_A_DIFFERENCE = 12


class Watching:
    def __init__(self, request: Request, look: Inspector) -> None:
        self.look = look
        self.session = session = look.session
        self.watched = [each for each in session.breakpoints if each.is_watched]
        self.tables = {session.placing.number_of(each): Table(_page(request)) for each in self.watched}
        self._calls = CALLS.get(session.adapter.name, Calls)(look, self._table_if_wanted)
        self._open_calls: dict[int, tuple[Table, Run]] = {}
        self._unread = b""
        # For writing too, so that it does not end each time that the program closes it.
        self._pipe = os.open(session.plan.pipe, os.O_RDWR | os.O_NONBLOCK) if session.plan.pipe else None

    def run(self) -> Stop | None:
        """Until a stop that is not for a watch. None at the program's end, or at the deadline."""
        session = self.session
        with contextlib.suppress(Gone, NoReply):
            while time.time() < self.look.deadline:
                session.wait(lambda: session.stop or session.ending, time.time() + _POLL)
                stop = session.stop
                has_ended = session.ending is not None
                self._read_logged()
                self._read_pipe()
                if has_ended:
                    break
                if stop and (self._pipe is not None or not self._calls.take(stop)):
                    return stop
        return None

    def counts(self) -> list[int]:
        return [table.count for table in self.tables.values()]

    def watches(self, look: Inspector, room: int | None) -> list[Watch]:
        """`room` is in characters, for all of them."""
        found = []
        for breakpoint, table in zip(self.watched, self.tables.values(), strict=True):
            table.finish()
            breakpoint.hits = table.count
            found.append(_watch(breakpoint, table, look, room // len(self.watched) if room else sys.maxsize))
        return found

    def _table_if_wanted(self, breakpoint: Breakpoint, condition: Cell | None) -> Table | None:
        if condition and condition.is_error:
            self.session.note(
                f"the condition {breakpoint.condition} failed, and such hits do not count: {condition.text}"
            )
        if condition and condition.text not in ("true", "1"):
            return None
        return self.tables[self.session.placing.number_of(breakpoint)]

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
        """What a Python program sent."""
        with contextlib.suppress(BlockingIOError):
            while self._pipe is not None and time.time() < self.look.deadline:
                *lines, self._unread = (self._unread + os.read(self._pipe, 1 << 16)).split(b"\n")
                for line in lines:
                    self._add(json.loads(line))

    def _add(self, record: Message) -> None:
        if "ending" in record:
            table, hit = self._open_calls.pop(record["call"])
            table.end_call(hit, Cell(**record["ending"]))
            return
        table = self.tables[record["point"]]
        cells = {name: Cell(**cell) for name, cell in record["values"].items()}
        if "call" in record:
            self._open_calls[record["call"]] = table, table.add(cells | {RETURN: NOT_RETURNED})
        else:
            table.add(cells)


def _page(request: Request) -> range | None:
    if only := request["hit_count"]:
        return range(only, only + 1)
    return None if request["start"] is None else range(request["start"] + 1, sys.maxsize)


def _watch(breakpoint: Breakpoint, table: Table, look: Inspector, room: int) -> Watch:
    """Values get shorter first, and then rows give way."""
    names = sorted(table.columns, key=lambda name: name == RETURN)
    most = MOST_ROWS
    while most > 2 and _size(table.rows(most), _WIDTHS[-1]) > room:
        most -= 1
    runs = table.rows(most)
    width = next((width for width in _WIDTHS if _size(runs, width) <= room), _WIDTHS[-1])
    columns = {}
    for name in names:
        secret_by = (breakpoint.function or "").rpartition(".")[2] if name == RETURN else name
        columns[name] = _values(secret_by, [run.cells.get(name, _ABSENT) for run in runs], look, width)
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


def _values(name: str, cells: list[Cell], look: Inspector, width: int) -> list[WatchedValue]:
    """One column, masked and cut. A long value starts a little before it differs from the one above."""
    values = []
    above = ""
    start = 0
    for cell in cells:
        is_note = cell.is_error or cell is NOT_RETURNED
        text = look.masked("" if is_note else name, cell.text, cell.type)
        if text != above:
            same = len(os.path.commonprefix([above, text]))  # noqa: RUF071 (they are no paths)
            is_out_of_sight = same > width - _BEFORE_A_DIFFERENCE and len(text) > width
            start = min(same - _BEFORE_A_DIFFERENCE, len(text) - width) if is_out_of_sight else 0
        above = text
        left_out = len(text[start + width :]) + max(0, cell.length - len(cell.text))
        shown = text[start : start + width]
        values.append(WatchedValue(shown, cell.type, start, left_out, text != cell.text, cell.is_error))
    return values
