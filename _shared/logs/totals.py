"""Rows that would count something twice: a spreadsheet's sums, and what stands in two tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..events.likeness import exact_text
from ..events.records import UNANSWERED
from ..events.usage import Usage, count_in_cell
from .columns import Row
from .row_events import CleanRow
from .row_values import NOTHING

Cells = Sequence[str | None]

_WORD = (
    r"(?:(?:sub|sous)-?)?tot(?:als?|al[ei]|aux|aal|alt)|sum(?:me|ma|a|s)?|som(?:me|a)|gesamt\w*|итого|всего|合計|合计"
)
_LABEL = re.compile(rf"(?i)\W*(?:grand )?(?:{_WORD})[\W\d]*")
_IN_A_LABEL = re.compile(rf"(?i)(?:.{{0,60}}\s)?\W*(?:{_WORD})(?:[\s:(].{{0,40}})?")  # "Total tokens", "t1 Total"
_NUMBER = re.compile(r"[\W\d]*")
_TIME = re.compile(r"\d")
_SAME_MODEL_CALL = 120  # seconds: one table may have its start, and another its end


@dataclass
class Totals:
    """Tells a row of totals by its label, or else by how it differs from the calls before it in its file."""

    calls: int = 0
    of_all: int = 0  # input tokens
    of_group: int = 0  # since the last row of totals
    all_have_words: bool = True  # several
    all_have_times: bool = True

    def count_call(self, cells: Cells, fields: Row) -> None:
        tokens = count_in_cell(fields.input_tokens) or 0
        self.calls += 1
        self.of_all += tokens
        self.of_group += tokens
        self.all_have_words &= len(_words_in(cells)) > 1
        self.all_have_times &= _has_time(fields)

    def end_group(self) -> None:
        self.of_group = 0

    def are_in(self, cells: Cells, fields: Row) -> bool:
        tokens = count_in_cell(fields.input_tokens) if self.calls > 1 else None
        is_the_sum = bool(tokens) and tokens in (self.of_all, self.of_group)
        if _has_time(fields):
            return is_the_sum and not _has_arguments(fields) and any(map(_LABEL.fullmatch, _words_in(cells)))
        words = _words_in(cells)
        if tokens and len(words) == 1 and self.all_have_words:  # a label in any language, also that of an average
            is_a_name = words[0] in (fields.tool, fields.model)
            if is_the_sum or (self.all_have_times and not is_a_name):
                return True
        if _has_arguments(fields):
            return False
        if labels := [word for word in words if _IN_A_LABEL.fullmatch(word)]:
            is_a_tool = labels == [fields.tool] and fields.run is not None  # that is named `sum`
            return is_the_sum or (labels == words and not is_a_tool)
        return is_the_sum and not words and None in cells[: cells.index(fields.input_tokens)]


def _words_in(cells: Cells) -> list[str]:
    return [cell for cell in cells if cell and not _NUMBER.fullmatch(cell)]


def _has_time(fields: Row) -> bool:
    return bool(_TIME.search(str(fields.time))) and not _IN_A_LABEL.fullmatch(str(fields.time))


def _has_arguments(fields: Row) -> bool:
    return str(fields.arguments).lower() not in NOTHING and not _IN_A_LABEL.fullmatch(str(fields.arguments))


def without_repeats(rows: Sequence[CleanRow]) -> list[CleanRow]:
    """One thread's rows from several tables. Equal rows within one table are repeats of the agent's, and stay.

    Usage comes first, so that of rows with one time the model's call stands before the tool's.
    """
    by_table = defaultdict(list)
    for row in rows:
        by_table[row.place].append(row)
    fullest_first = sorted(by_table.values(), key=lambda table: -sum(row.arguments is not None for row in table))
    tables = list(_with_calls_once(fullest_first))
    tables.sort(key=lambda table: (any(row.tool for row in table), -len(table)))
    return [row for table in _with_tokens_once(tables) for row in table if row.tool or row.call_id or row.is_reply]


def _with_calls_once(tables: Sequence[list[CleanRow]]) -> Iterator[list[CleanRow]]:
    earlier: Counter[tuple[Any, ...]] = Counter()
    answered: set[str | None] = set()
    have_tokens: set[tuple[Any, ...]] = set()
    for table in tables:
        in_table: Counter[tuple[Any, ...]] = Counter()
        kept = []
        for row in table:
            key = _call_in(row)
            in_table[key] += 1
            is_the_answer = row.call_id and row.call_id not in answered and row.outcome != UNANSWERED
            if not row.tool or in_table[key] > earlier[key] or is_the_answer:
                kept.append(row)
            elif key not in have_tokens:
                kept.append(row._replace(tool=None, call_id=None))
        have_tokens |= {_call_in(row) for row in table if row.tokens}
        earlier |= in_table
        answered |= {row.call_id for row in table if row.outcome != UNANSWERED}
        yield kept


def _call_in(row: CleanRow) -> tuple[Any, ...]:
    return (row.tool, row.call_id) if row.call_id else (row.tool, row.time, exact_text(row.arguments))


def _with_tokens_once(tables: Sequence[list[CleanRow]]) -> Iterator[list[CleanRow]]:
    """A table whose tokens add up to an earlier one's holds their sums, or shares of them."""
    totals: set[tuple[int, int, int]] = set()  # of the tables of usage: rows, input and output
    earlier: dict[int | None, list[CleanRow]] = defaultdict(list)  # their rows, by output tokens
    for table in tables:
        spent = [row.tokens for row in table if row.tokens]
        total = len(spent), sum(tokens.input or 0 for tokens in spent), sum(tokens.output or 0 for tokens in spent)
        is_the_sum = any(other[1:] == total[1:] and other[0] != total[0] for other in totals)
        if not any(row.tool for row in table):
            totals.add(total)
        unmatched = {output: list(rows) for output, rows in earlier.items()}
        kept = [_without_tokens(row) if is_the_sum or _is_counted(row, unmatched) else row for row in table]
        for row in kept:
            if row.tokens and not row.tool:
                earlier[row.tokens.output].append(row)
        yield kept


def _is_counted(row: CleanRow, unmatched: dict[int | None, list[CleanRow]]) -> bool:
    """A row of usage repeats one other. The tokens of a reply may stand beside each call that it asked for."""
    others = unmatched.get(row.tokens.output, []) if row.tokens else []
    for other in others:
        is_near = row.tool or abs((row.time or 0) - (other.time or 0)) <= _SAME_MODEL_CALL
        may_be_one = None in (row.reply_id, other.reply_id) or row.reply_id == other.reply_id
        if is_near and may_be_one and _inputs(row.tokens) & _inputs(other.tokens):
            if not row.tool:
                others.remove(other)
            return True
    return False


def _inputs(tokens: Usage | None) -> set[int]:
    """With and without the cache, as tables differ in that."""
    if tokens is None:
        return set()
    given = tokens.input or 0
    return {given, given - (tokens.cache_read or 0) - (tokens.cache_write or 0)}


def _without_tokens(row: CleanRow) -> CleanRow:
    return row._replace(tokens=None, is_reply=row.text is not None) if row.tokens else row
