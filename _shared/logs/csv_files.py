"""CSV as people save it: any usual separator, a title above the header, a row of totals below."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..events.drafts import Draft
from ..files.inputs import InputFile
from .columns import Row, find_columns, is_activity
from .rows import Rows
from .totals import Totals

_TITLE_ROWS = 30
_EMPTY_CELLS = ("", "NULL", "\\N")


class Header(NamedTuple):
    line: int
    separator: str


def find_header(head: str, mapping: Mapping[str, str]) -> Header | None:
    for number, line in enumerate(head.split("\n")[:_TITLE_ROWS], 1):
        if line.lstrip().startswith(("{", "[")):
            return None
        columns = {mark: find_columns(next(csv.reader([line], delimiter=mark), []), mapping) for mark in ",;\t|"}
        separator = max(columns, key=lambda mark: len(columns[mark]))
        if is_activity(columns[separator]) and len(columns[separator]) > 1:
            return Header(number, separator)
    return None


def csv_events(rows: Rows, file: InputFile, stream: io.BufferedReader, header: Header) -> Iterator[Iterable[Draft]]:
    csv.field_size_limit(min(file.limit, 2**31 - 1))  # a context bomb is far over the default
    rows.coverage.forms.add("CSV")
    rows.has_decimal_commas = header.separator != ","
    skipped, place, lines = rows.coverage.skipped, f"{file.name}:", _lines(file, stream)
    above = itertools.islice(lines, header.line - 1)
    if titles := sum(bool(line.strip(f"{header.separator} \r\n")) for line in above):
        skipped.add("lines above the header", f"{place}1", titles, loses_data=False)
    names = next(csv.reader([next(lines)], delimiter=header.separator, skipinitialspace=True))
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    shape = rows.shape([name.strip() for name in names])
    assert shape is not None
    totals = Totals()
    while True:
        line = header.line + reader.line_num + 1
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
            yield rows.ledger.drain()


def _gives_units(row: Sequence[str], fields: Row) -> bool:
    """Below the header, such as `tokens` and `s`, or a rule of dashes."""
    text = "".join(row)
    is_a_call = fields.model or fields.text or any(map(str.isalpha, fields.tool or ""))
    return not is_a_call and not any(map(str.isdigit, text))


def _lines(file: InputFile, stream: io.BufferedReader) -> Iterator[str]:
    for line in file.lines(stream):
        if len(line) > file.limit:
            raise file.too_large()
        yield line.decode()
