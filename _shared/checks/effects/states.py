"""What a row holds after a tool's calls: a value that the call gave, or always the same one."""

import difflib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import times
from ...databases.lookups import VERSION, Row, kind_of
from ...databases.tables import Table
from ...display.secret_names import is_secret_name
from .calls import Call, CallField, as_value
from .names import Verb, is_a_state, share_a_word, verb_of
from .places import Place, is_foreign_key

USUAL_SHARE = 0.75
_FEWEST = 3
_BEYOND_CHANCE = 5  # different values
_FACTORS = (1, 100, -1, -100, 0.01)
_A_TIME = "set"
_NULL = "null"
_OTHER = "too long"
_CUT_AT = 20  # a stored text of this length or more may be the start of a longer one


class After(NamedTuple):
    call: Call
    row: Row
    is_fresh: bool = True  # or it was written again since, and counts only where it agrees


@dataclass(frozen=True)
class Expectation:
    column: str
    field: CallField | None  # whose value the column gets
    constant: str | None  # or else
    agreeing: Sequence[Call]
    compared: int
    is_set_by_tool: bool  # or its rows may only have had this before
    factor: float = 1  # pounds may be stored as pence, and a refund as a negative amount

    def is_met(self, table: Table, call: Call, row: Row) -> bool | None:
        """None if the call does not say what to expect."""
        if self.column not in row and "." not in self.column:
            return None
        if self.field is None:
            return state_of(table, row, self.column) == self.constant
        value = call.value(self.field)
        if value is None:
            return None
        return is_same(value, row.get(self.column), self.factor)

    def is_nearly_met(self, call: Call, row: Row) -> bool:
        """A tool may tidy a text before it stores it, and a column may cut it."""
        value = call.value(self.field) if self.field else None
        stored = row.get(self.column)
        if value is None or not isinstance(stored, str) or times.stored_time(stored):
            return False
        is_cut = len(stored) >= _CUT_AT and value.startswith(stored)
        return is_cut or difflib.SequenceMatcher(None, _plain(value), _plain(stored)).ratio() >= 0.8


def expectations_of(
    place: Place, afters: Sequence[After], others: Sequence[Row], written: frozenset[str] | None, *, adds_rows: bool
) -> Iterator[Expectation]:
    """`others` are rows that the tool was not given. `written` are the columns that it changes, by the audit log."""
    columns = dict.fromkeys(column for after in afters for column in after.row)
    fields = dict.fromkeys(field for after in afters for field in after.call.values if field != place.field)
    identifying = {VERSION, *place.columns}
    if not adds_rows:
        identifying |= place.table.unique
    for column in columns:
        if column in identifying or is_secret_name(column) or (written and column not in written):
            continue
        found = _best_given_value(place, column, fields, afters, is_proven=bool(written) or adds_rows)
        if found is None:
            found = _constant(place, column, afters, others, is_audited=bool(written), adds_rows=adds_rows)
        if found:
            yield found


def state_of(table: Table, row: Row, column: str) -> str:
    """Of a time, only whether there is one."""
    if row.get(column) is None:
        return _NULL
    return _A_TIME if kind_of(table, column).startswith(("timestamp", "date")) else as_value(row[column]) or _OTHER


def is_same(value: str, stored: Any, factor: float = 1) -> bool | None:
    """As far as storing changes a value. None if they cannot be compared."""
    if stored is None:
        return False
    text = as_value(stored)
    if text is None:
        return None
    if isinstance(stored, int | float) and not isinstance(stored, bool):
        try:
            return math.isclose(float(value) * factor, stored, abs_tol=0.0051)
        except ValueError:
            return None
    if text != value and text[4:5] == "-" and (stored_time := times.stored_time(text)):
        given_time = times.stored_time(value)
        if given_time is None:
            return None
        if given_time.tzinfo and stored_time.tzinfo:
            return abs((given_time - stored_time).total_seconds()) < 1
        is_same_in_utc = times.aware(given_time) == times.aware(stored_time)
        return is_same_in_utc or given_time.replace(tzinfo=None) == stored_time.replace(tzinfo=None)
    return _plain(value) == _plain(text)


def _best_given_value(
    place: Place, column: str, fields: Iterable[CallField], afters: Sequence[After], *, is_proven: bool
) -> Expectation | None:
    holds_numbers = any(type(after.row.get(column)) in (int, float) for after in afters)
    factors = _FACTORS if holds_numbers else (1,)
    found = (_given_value(place, column, field, factor, afters, is_proven) for field in fields for factor in factors)
    return max(filter(None, found), key=lambda expectation: len(expectation.agreeing), default=None)


def _given_value(
    place: Place, column: str, field: CallField, factor: float, afters: Sequence[After], is_proven: bool
) -> Expectation | None:
    if field.side != "arguments" and not is_proven:
        return None
    results = [
        (after, is_same(value, after.row.get(column), factor))
        for after in afters
        if (value := after.call.value(field)) is not None
    ]
    agreeing = [after.call for after, agrees in results if agrees]
    given = [after for after, agrees in results if agrees or after.is_fresh]
    different = len({call.value(field) for call in agreeing})
    is_usual = len(agreeing) >= USUAL_SHARE * len(given)
    is_named_alike = share_a_word(field.name, column) or field.name == column
    if len(agreeing) < _FEWEST or (different == 1 and not is_named_alike):
        return None
    if not is_usual and (different < _BEYOND_CHANCE or 2 * len(agreeing) < len(given)):
        return None
    is_named = verb_of(place.tool) is Verb.SETS and (is_named_alike or share_a_word(place.tool, field.name))
    is_set_by_tool = is_usual and (is_proven or (is_named and not is_foreign_key(place.table, column)))
    return Expectation(column, field, None, agreeing, len(given), is_set_by_tool, factor)


def _constant(
    place: Place, column: str, afters: Sequence[After], others: Sequence[Row], *, is_audited: bool, adds_rows: bool
) -> Expectation | None:
    table = place.table
    states = Counter(state_of(table, after.row, column) for after in afters if after.is_fresh)
    constant = max(states, key=states.__getitem__, default=_OTHER)
    agreeing = [after.call for after in afters if state_of(table, after.row, column) == constant]
    compared = len(agreeing) + states.total() - states[constant]
    if len(agreeing) < max(_FEWEST, USUAL_SHARE * compared) or constant == _OTHER:
        return None
    names_it = column if constant in ("true", _A_TIME) else constant
    is_everywhere = bool(others) and all(state_of(table, row, column) == constant for row in others)
    is_named = not adds_rows and constant != _NULL and share_a_word(place.tool, names_it)
    is_named = is_named and not (is_everywhere and constant == _A_TIME)
    is_rare_elsewhere = 2 * sum(state_of(table, row, column) == constant for row in others) < len(others)
    is_set_by_tool = is_audited or (is_a_state(column) and adds_rows)
    is_a_word = constant.replace("_", "").isalpha() and constant not in (_NULL, "false")
    is_a_mark = is_a_state(column) or constant in ("true", _A_TIME)
    if not is_set_by_tool and not (is_named and is_a_mark) and not (is_a_word and is_rare_elsewhere and not adds_rows):
        return None
    return Expectation(column, None, constant, agreeing, compared, is_set_by_tool or is_named)


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
