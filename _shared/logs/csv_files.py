"""CSV as people save it: any usual separator, a title above the header, a row of totals below."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..events.records import Event
from ..files.decoding import decode
from ..files.inputs import InputFile
from .columns import find_columns, is_activity
from .row_values import token_count
from .rows import Rows, Shape

_TITLE_ROWS = 30
_TOTALS = re.compile(r"(?i)\s*(?:(?:grand |sub-?)?total[se]?|sum(?:me|a)?|gesamt)[\W\d]*")
_EMPTY_CELLS = ("", "NULL", "\\N")


class Header(NamedTuple):
    line: int
    separator: str


def find_header(head: str, mapping: Mapping[str, str]) -> Header | None:
    for number, line in enumerate(re.split("\r\n|\r|\n", head)[:_TITLE_ROWS], 1):
        if line.lstrip().startswith(("{", "[")):
            return None
        columns = {mark: find_columns(next(csv.reader([line], delimiter=mark), []), mapping) for mark in ",;\t|"}
        separator = max(columns, key=lambda mark: len(columns[mark]))
        if is_activity(columns[separator]) and len(columns[separator]) > 1:
            return Header(number, separator)
    return None


def csv_events(rows: Rows, file: InputFile, stream: io.BufferedReader, header: Header) -> Iterator[Iterable[Event]]:
    csv.field_size_limit(min(file.limit, 2**31 - 1))  # a context bomb is far over the default
    rows.notes.forms.add("CSV")
    rows.has_decimal_commas = header.separator != ","
    rows.input_sum = 0
    skipped, place, lines = rows.notes.skipped, f"{file.name}:", _lines(file, stream)
    above = itertools.islice(lines, header.line - 1)
    if titles := sum(bool(line.strip(f"{header.separator} \r\n")) for line in above):
        skipped.add("lines above the header", f"{place}1", titles, loses_data=False)
    names = next(csv.reader([next(lines)], delimiter=header.separator, skipinitialspace=True))
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    shape = rows.shape([name.strip() for name in names])
    assert shape is not None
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
        if any(row[len(names) :]) or (any(row) and len(row) < len(names) - names.count("")):
            skipped.add("rows with more or fewer fields than the header", f"{place}{line}")
        elif _is_totals(row, cells, shape, rows.input_sum):
            skipped.add("rows of totals", f"{place}{line}", loses_data=False)
        elif any(row) and row != names:
            rows.add(shape, cells, place, line)
            yield rows.ledger.drain()


def _lines(file: InputFile, stream: io.BufferedReader) -> Iterator[str]:
    for line in file.lines(stream):
        if len(line) > file.limit:
            raise file.too_large()
        text = decode(line, file.name)
        yield from re.findall(r"[^\r]*\r\n?|[^\r]+", text) if "\r" in text[:-2] else (text,)


def _is_totals(row: Sequence[str], cells: Sequence[str | None], shape: Shape, input_sum: int) -> bool:
    """A spreadsheet's sums, which would double the tokens. A call of a tool named `sum` has arguments or a time."""
    text = "".join(row)
    if not _TOTALS.match(text):
        return False
    fields = shape.read(cells)
    is_labelled = re.match(r"(?i)(grand )?totals?( |$)", next(filter(None, cells), ""))  # as by "Total tokens"
    is_the_sum = is_labelled and token_count(fields.input_tokens) == input_sum
    return bool(_TOTALS.fullmatch(text) or is_the_sum) and not (fields.arguments or fields.time)
