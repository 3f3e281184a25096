"""CSV as people save it: any usual separator, a title above the header, a row of totals below."""

import csv
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..events.drafts import Draft
from ..files.inputs import InputFile
from .columns import Row, find_columns, is_activity
from .row_events import CleanRow
from .rows import Rows
from .totals import Totals

_TITLE_ROWS = 30
_LONGEST_HEADER = 65536
_EMPTY_CELLS = ("", "NULL", "\\N")


class Header(NamedTuple):
    line: int
    separator: str


@dataclass
class Position:
    """What a reader knows of the file that it is in."""

    header: Header | None  # None in JSON
    names: list[str] | None = None  # once the header has been read
    totals: Totals = field(default_factory=Totals)
    sampled: int = 0  # JSON documents


def find_header(lines: Iterator[str], mapping: Mapping[str, str]) -> tuple[Header | None, Iterator[str]]:
    """With all the lines again."""
    head = []
    header = None
    for line in itertools.islice(lines, _TITLE_ROWS):
        head.append(line)
        start = line[:_LONGEST_HEADER]
        if start.lstrip().startswith(("{", "[")):
            break
        columns = {mark: find_columns(next(csv.reader([start], delimiter=mark), []), mapping) for mark in ",;\t|"}
        separator = max(columns, key=lambda mark: len(columns[mark]))
        if is_activity(columns[separator]) and len(columns[separator]) > 1:
            header = Header(len(head), separator)
            break
    return header, itertools.chain(head, lines)


def csv_rows(
    rows: Rows,
    file: InputFile,
    lines: Iterator[str],
    position: Position,
    before: int = 0,
    is_enough: Callable[[], bool] | None = None,
) -> Iterator[Draft | CleanRow]:
    """`before` lines of the file were read earlier. `is_enough` is asked between rows."""
    header = position.header
    assert header is not None
    csv.field_size_limit(min(file.limit, 2**31 - 1))  # a context bomb is far over the default
    rows.coverage.forms.add("CSV")
    skipped = rows.coverage.skipped
    place = f"{file.name}:"
    if position.names is None:
        above = itertools.islice(lines, header.line - 1)
        if titles := sum(bool(line.strip(f"{header.separator} \r\n")) for line in above):
            skipped.add("lines above the header", f"{place}1", titles, loses_data=False)
        position.names = next(csv.reader([next(lines)], delimiter=header.separator, skipinitialspace=True))
        before = header.line
    names = position.names
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    shape = rows.shape([name.strip() for name in names], has_decimal_commas=header.separator != ",")
    assert shape is not None
    totals = position.totals
    while not (is_enough and is_enough()):
        line = before + reader.line_num + 1
        try:
            row: Sequence[str] | None = next(reader, None)
        except csv.Error:
            skipped.add("rows with a quote that is cut or out of place", f"{place}{line}")
            continue
        if row is None:
            return
        cells = [None if (cell := text.strip()) in _EMPTY_CELLS else cell for text in row]
        cells += [None] * (len(names) + 1)
        if not any(row) or row == names:
            continue
        fields = shape.read(cells)
        if not totals.calls and _gives_units(row, fields):
            skipped.add("rows of units", f"{place}{line}", loses_data=False)
        elif totals.are_in(cells, fields):
            totals.end_group()
            skipped.add("rows of totals", f"{place}{line}", loses_data=False)
        elif any(row[len(names) :]) or len(row) < len(names) - names.count(""):
            skipped.add("rows with more or fewer fields than the header", f"{place}{line}")
        else:
            totals.count_call(cells, fields)
            rows.add(shape, cells, place, line)
            yield from rows.log.drain()


def _gives_units(row: Sequence[str], fields: Row) -> bool:
    """Below the header, such as `tokens` and `s`, or a rule of dashes."""
    text = "".join(row)
    is_a_call = fields.model or fields.text or any(map(str.isalpha, fields.tool or ""))
    return not is_a_call and not any(map(str.isdigit, text))
