"""How the samples of a measure are kept.

The samples of one conversation go together, so shifts are searched among draws: the middle sample of each thread and
hour. A table has a row for each draw, with the samples of its hour in one cell. They are read only for a shift.

Such a table begins with the columns `kind, name, part` (the series), `thread_id, time, turn, about` (the draw) and
`samples`. Then comes a column for each of its measures, which is NULL unless the row is the draw of that measure.
Many numbers are held in arrays: as an object in a list, a number takes four times the memory.
"""

import heapq
import itertools
import operator
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, overload

from ..databases.batches import pages_of
from ..times import HOUR
from .facts import Facts, Table

_SORTED_AT_ONCE = 100_000
SERIES = "kind, name, part"
Measured: TypeAlias = tuple[Any, ...]  # the time, the turn, what it is about, and a value or None for each measure
Columns: TypeAlias = tuple[tuple[Any, ...], ...]  # the same of several samples: their times, their turns, and so on

_FIRST_VALUE = 3
_BY_TIME_VALUE_THREAD = operator.itemgetter(0, 1, 2)


def in_order(numbers: Iterable[float]) -> Sequence[float]:
    runs = [array("d", sorted(page)) for page in pages_of(numbers, _SORTED_AT_ONCE)]
    return runs[0] if len(runs) == 1 else array("d", heapq.merge(*runs))


def median_of(ordered: Sequence[float]) -> float:
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


class Sample(NamedTuple):
    time: float
    value: float
    thread_id: str
    turn: int = 1
    about: str | None = None  # the same for samples that can be expected to be alike


def draws_of(hour: Sequence[Measured]) -> list[tuple[Any, ...]]:
    """Of one series, thread and hour: each row's columns from `time` on. Measures mostly share their draw."""
    columns = tuple(zip(*hour, strict=True))
    if len(hour) == 1:
        return [(*hour[0][:_FIRST_VALUE], columns, *hour[0][_FIRST_VALUE:])]
    measures = columns[_FIRST_VALUE:]
    drawn: dict[int, list[float | None]] = {}  # by the sample's place
    for number, values in enumerate(measures):
        if known := [(columns[0][place], value, place) for place, value in enumerate(values) if value is not None]:
            known.sort()
            _time, value, place = known[len(known) // 2]
            drawn.setdefault(place, [None] * len(measures))[number] = value
    return [(*hour[place][:_FIRST_VALUE], columns, *values) for place, values in drawn.items()]


class _SampleColumns(NamedTuple):
    times: "array[float]"
    values: "array[Any]"
    thread_ids: list[str]
    turns: "array[int]"
    abouts: list[str | None]


class Samples(Sequence[Sample]):
    """Some of a series, in order of time. It holds only their places there."""

    def __init__(self, series: "Series", places: Sequence[int]) -> None:
        self._series = series
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        if isinstance(index, slice):
            return Samples(self._series, self._places[index])
        place = self._places[index]
        times, values, thread_ids, turns, abouts = self._series.columns
        return Sample(times[place], values[place], thread_ids[place], turns[place], abouts[place])

    def __iter__(self) -> Iterator[Sample]:
        return map(Sample, *map(self._chosen, self._series.columns))

    def __add__(self, later: "Samples") -> "Samples":
        return Samples(self._series, array("I", itertools.chain(self._places, later._places)))

    def where(self, are_chosen: Iterable[bool]) -> "Samples":
        return Samples(self._series, array("I", itertools.compress(self._places, are_chosen)))

    def values(self) -> Iterable[float]:
        return self._chosen(self._series.columns.values)

    def thread_ids(self) -> Iterable[str]:
        return self._chosen(self._series.columns.thread_ids)

    @cached_property
    def median(self) -> float:
        median = median_of(in_order(self.values()))
        return int(median) if self._series.are_counts and len(self) % 2 else median

    def _chosen(self, column: Any) -> Iterable[Any]:
        places = self._places
        if isinstance(places, range) and places.step == 1:
            return column[places.start : places.stop]  # type: ignore[no-any-return]
        return map(column.__getitem__, places)


class Series(Sequence[Sample]):
    """The draws of one measure of one node, tool, model or agent, in order of time. Each is read when asked for."""

    def __init__(self, facts: Facts, table: Table, column: str, key: tuple[Any, ...], *, are_counts: bool) -> None:
        self._facts = facts
        self._table = table
        self._column = column
        self.key = key
        self.are_counts = are_counts
        self._known = f"FROM {table.name} WHERE ({SERIES}) IS (?, ?, ?) AND time + {column} NOT NULL"

    def __len__(self) -> int:
        return len(self._rowids)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        query = f"SELECT time, {self._column}, thread_id, turn, about FROM {self._table.name} WHERE rowid"
        if isinstance(index, slice):
            rowids = ",".join(map(str, self._rowids[index]))
            return list(itertools.starmap(Sample, self._facts.rows(f"{query} IN ({rowids}) ORDER BY 1, 2, 3")))
        return Sample(*self._facts.row(f"{query} = ?", self._rowids[index]))

    def has_threads(self, fewest: int) -> bool:
        threads = self._facts.rows(f"SELECT DISTINCT thread_id {self._known} LIMIT ?", *self.key, fewest)
        return len(list(threads)) == fewest

    @cached_property
    def samples(self) -> Samples:
        """All that the draws stand for."""
        return Samples(self, range(len(self.columns.times)))

    @cached_property
    def columns(self) -> _SampleColumns:
        columns = _SampleColumns(array("d"), array("q" if self.are_counts else "d"), [], array("I"), [])
        for samples in self._by_hour():
            times, values, thread_ids, turns, abouts = zip(*samples, strict=True)
            columns.times.extend(times)
            columns.values.extend(values)
            columns.thread_ids.extend(thread_ids)
            columns.turns.extend(turns)
            columns.abouts.extend(abouts)
        return columns

    def let_go(self) -> None:
        """Of what it has read, so that only one series at a time is in memory. What is asked for is read again."""
        vars(self).pop("columns", None)
        vars(self).pop("_rowids", None)

    @cached_property
    def _rowids(self) -> Sequence[int]:
        query = f"SELECT rowid {self._known} ORDER BY time, {self._column}, thread_id"
        return array("q", itertools.chain.from_iterable(self._facts.rows(query, *self.key)))

    def _by_hour(self) -> Iterator[list[tuple[Any, ...]]]:
        fields = self._table.row._fields
        place = _FIRST_VALUE + fields.index(self._column) - fields.index("samples") - 1
        abouts: dict[str | None, str | None] = {}  # equal texts are kept once, as the ids are
        rows = self._facts.rows(f"SELECT time, thread_id, samples {self._known} ORDER BY time", *self.key)
        for _hour, draws in itertools.groupby(rows, lambda row: row[0] // HOUR):
            samples = [
                (time, value, sys.intern(thread_id), turn, abouts.setdefault(about, about))
                for _time, thread_id, columns in draws
                for time, value, turn, about in zip(columns[0], columns[place], columns[1], columns[2], strict=True)
                if value is not None
            ]
            samples.sort(key=_BY_TIME_VALUE_THREAD)
            yield samples
