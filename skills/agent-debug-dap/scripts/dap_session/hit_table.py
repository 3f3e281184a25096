"""The hits of one watched place, in bounded memory: equal ones folded, and of a long run those worth showing."""

import contextlib
import math
from collections import defaultdict, deque
from dataclasses import dataclass, field

RETURN = "return"  # the column of what a call gave. No argument or expression can have this name
MOST_ROWS = 40
_AT_EACH_END = 5
_EMPTY = ("''", '""', "[]", "{}", "()")
_FEW = 20
_MOST_WAITING = 10_000


@dataclass(frozen=True)
class Cell:
    text: str
    type: str | None = None
    length: int = 0  # of the whole, if `text` is only its start
    digest: int = 0
    is_error: bool = False


NOT_RETURNED = Cell("(did not return)")


@dataclass
class Run:
    """Hits in a row that have the same values."""

    first: int
    last: int
    cells: dict[str, Cell]


@dataclass
class _Column:
    """The runs that tell most about one value."""

    changes: int = 0
    changed_at: list[Run] = field(default_factory=list)
    first_of_value: dict[Cell, Run] = field(default_factory=dict)
    first_of_type: dict[object, Run] = field(default_factory=dict)
    least: tuple[float, Run] | None = None
    greatest: tuple[float, Run] | None = None

    def change(self, cell: Cell, run: Run) -> None:
        self.changes += bool(self.first_of_value)
        if len(self.changed_at) <= _FEW:
            self.changed_at.append(run)
        if len(self.first_of_value) <= _FEW:
            self.first_of_value.setdefault(cell, run)
        if len(self.first_of_type) <= _FEW:
            self.first_of_type.setdefault((cell.type, cell.is_error, cell.text in _EMPTY), run)
        with contextlib.suppress(ValueError):
            if math.isnan(number := float(cell.text)):
                self.first_of_type.setdefault("nan", run)
                return
            if self.least is None or number < self.least[0]:
                self.least = number, run
            if self.greatest is None or number > self.greatest[0]:
                self.greatest = number, run

    def telling(self) -> list[Run]:
        """Each change; if there are many, each new value; and if those are many, each new type and the extremes."""
        if self.changes <= _FEW:
            return self.changed_at
        if len(self.first_of_value) <= _FEW:
            return list(self.first_of_value.values())
        return [*self.first_of_type.values(), *(extreme[1] for extreme in (self.least, self.greatest) if extreme)]


class Table:
    def __init__(self, page: range | None = None) -> None:
        """With a `page`, it shows the first of those hits in order, and chooses none."""
        self.page = page
        self.count = 0
        self.columns: dict[str, _Column] = defaultdict(_Column)
        self._waiting: deque[Run] = deque()  # behind a call that has not returned
        self._first: list[Run] = []
        self._last: deque[Run] = deque(maxlen=MOST_ROWS)

    def add(self, cells: dict[str, Cell]) -> Run:
        """A call has NOT_RETURNED until `end_call`."""
        self.count += 1
        hit = Run(self.count, self.count, cells)
        self._waiting.append(hit)
        self._fold_ready()
        return hit

    def end_call(self, hit: Run, ending: Cell) -> None:
        hit.cells[RETURN] = ending
        self._fold_ready()

    def finish(self) -> None:
        while self._waiting:
            self._fold(self._waiting.popleft())

    def rows(self, most: int) -> list[Run]:
        """At most that many, in order. Columns that change least have the first say."""
        if self.page or len(self._first) <= most:
            return self._first[:most]
        ends = min(_AT_EACH_END, max(1, most // 4))
        chosen = [*self._first[:ends], *list(self._last)[-ends:]]
        for column in sorted(self.columns.values(), key=lambda column: column.changes):
            chosen += column.telling()
        distinct = list({run.first: run for run in chosen}.values())
        return sorted(distinct[:most], key=lambda run: run.first)

    def _fold_ready(self) -> None:
        while self._waiting and (not _is_open(self._waiting[0]) or len(self._waiting) > _MOST_WAITING):
            self._fold(self._waiting.popleft(), may_return=True)

    def _fold(self, hit: Run, *, may_return: bool = False) -> None:
        before = self._last[-1] if self._last else None
        is_on_page = self.page is None or hit.first in self.page
        is_at_edge = self.page is not None and hit.first in (self.page.start, self.page.stop)
        if before and before.cells == hit.cells and not is_at_edge and not (may_return and _is_open(hit)):
            before.last = hit.last
            return
        for name, cell in hit.cells.items():
            if before is None or before.cells.get(name) != cell:
                self.columns[name].change(cell, hit)
        self._last.append(hit)
        if is_on_page and len(self._first) <= MOST_ROWS:
            self._first.append(hit)


def _is_open(hit: Run) -> bool:
    return hit.cells.get(RETURN) is NOT_RETURNED
