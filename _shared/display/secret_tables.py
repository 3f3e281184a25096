"""Secrets in a column: of CSV, of a table in Markdown or from psql, or of an INSERT."""

import re
from collections.abc import Callable, Iterator

from .edits import Edit
from .secret_names import is_secret, is_secret_name
from .secret_shapes import MASK
from .secret_values import looks_random

IsHidden = Callable[[str, str], bool]  # by a heading and a cell

_SEPARATORS = ",;\t|"
_HEADING = re.compile(r"""\s*["'`*]*((?:[\w.#/()-]{1,64} ?){0,4})["'`*]*\s*""")
_RULE = re.compile(r"[-=:+| \t]*")
_ROW_ABOVE = re.compile(r"(?:\w *\||\w +\| .*|-\[ RECORD .*)\r?\n(?:[-:|+ ]+\r?\n)?\Z")
_RULE_BELOW = re.compile(r"\n(?:-+\+|\|[-: ]+\|)")
_LINE = re.compile(r'\r?\n((?:(?<=[,;\t\n])"[^"]{0,2000}"|[^\r\n])++)')  # a cell in quotes may hold line breaks
_CELLS = {mark: re.compile(rf'(?: *"((?:[^"]|"")*)" *|([^{mark}]*))(?:[{mark}]|$)') for mark in _SEPARATORS}
_WIDEST_HEADER = 2000
_INSERT = re.compile(r"(?i)\(([^()]{1,2000})\)\s*values\s*(?=\()")
_SQL_VALUE = re.compile(r"\s*(?:'((?:[^']|'')*)(?:'|$)[^,()]*|(?:[^,()']|\((?:[^()']|'[^']*')*\))*)(?:([,)])|$)")
_NEXT_ROW = re.compile(r"\s*,?\s*\(")


def below_heading(text: str, place: int, is_hidden: IsHidden = is_secret) -> Iterator[Edit]:
    """The cells that are to be hidden, if the line at this place is a table's header."""
    start = text.rfind("\n", max(0, place - _WIDEST_HEADER), place) + 1
    end = text.find("\n", place, place + _WIDEST_HEADER)
    if end < 0 or place - start > _WIDEST_HEADER:
        return
    header = text[start:end]
    separator = max(_SEPARATORS, key=header.count)
    headings = [_HEADING.fullmatch(cell) for cell in header.split(separator)]
    names = [heading[1].strip() for heading in headings if heading]
    if len(names) != len(headings) or (separator != "|" and not names[-1]):
        return
    if len(names) == 1 and len(names[0].split()) > 2:
        return
    may_be_row = separator == "|" and not _RULE_BELOW.match(text, end)
    is_row = may_be_row and _ROW_ABOVE.search(text, max(0, start - _WIDEST_HEADER), start)
    if is_row or re.search(r"[a-z] (and|or) |\w\.\s*$", header):  # a table of names and values, or a sentence
        return
    while line := _LINE.match(text, end):
        end = line.end()
        if not _RULE.fullmatch(line[1]):
            yield from _in_row(text, line.span(1), separator, names, is_hidden)


def in_inserts(text: str) -> Iterator[Edit]:
    for insert in _INSERT.finditer(text):
        names = [name.strip(' \n"`') for name in insert[1].split(",")]
        at = insert.end()
        while any(map(is_secret_name, names)) and (row := _NEXT_ROW.match(text, at)):
            at = row.end()
            for name in names:
                if not (value := _SQL_VALUE.match(text, at)):
                    break
                at = value.end()
                if value[1] and is_secret(name, value[1]):
                    yield Edit(*value.span(1), MASK)


def _in_row(text: str, line: tuple[int, int], separator: str, names: list[str], is_hidden: IsHidden) -> Iterator[Edit]:
    """A row with too many cells has the separator inside one, so the secret may be any of several."""
    cells = [cell.span(cell.lastindex or 0) for cell in _CELLS[separator].finditer(text, *line)]
    if not text.endswith(separator, *line):
        cells.pop()  # the empty match at the end
    extra = max(0, len(cells) - len(names))
    for column, name in enumerate(names[: len(cells)]):
        start, end = cells[column][0], cells[column + extra][1]
        value = text[start:end].strip()
        is_cell = len(cells) > 1 if len(names) > 1 else looks_random(value)
        if is_cell and is_hidden(name, value):
            start = text.index(value, start)
            yield Edit(start, start + len(value), MASK)
