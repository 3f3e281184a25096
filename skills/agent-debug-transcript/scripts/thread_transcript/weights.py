"""How much it matters that two values differ. Ids and times are no differences."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

from _shared.display.values import as_text, fields_of
from _shared.events.likeness import steady_text
from _shared.events.records import (
    TOOL,
    USER,
)

from .turns import is_a_choice

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
# For data, not for prompts: here a long number may be an amount, and a short code or a weekday is no rule.
_IDS_AND_DATES = re.compile(
    r"\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
    rf"|\b\d\d?(?:st|nd|rd|th)? {_MONTH}\b(?:,? \d{{4}})?|\b{_MONTH} \d\d?(?:st|nd|rd|th)?\b(?:,? \d{{4}})?"
    r"|\b\d{4}-\d\d-\d\d\b|\b\d\d?[./]\d\d?[./]\d{4}\b|\b\d\d?:\d\d\b(?: ?[AaPp][Mm]\b)?|#\d+"
    r"|(?<![\w-])(?=[\d_-]{0,40}[A-Za-z])(?=(?:[A-Za-z_-]{0,40}\d){3}|[\w-]{0,40}\d[A-Za-z]\w{0,40}\d)[\w-]+"
)
_NAMES_AN_ID = re.compile(r"(?:^|_)(?i:ids?|uuid|ref|reference|at|ts|time|timestamp|ms|seconds)$|[a-z](?:Ids?|At|Ms)$")
LONGEST_TEXT = 20_000  # characters in which ids are looked for


class Weight(IntEnum):
    NONE = 0
    DATA = auto()  # another order, amount or wording
    TURN = auto()  # the user said more in one thread
    BEHAVIOUR = auto()


@dataclass(frozen=True)
class Weights:
    """Of the values of two turns."""

    source_in_a: Callable[[Any], str | None]  # the kind of the event that had a value first
    source_in_b: Callable[[Any], str | None]
    have_one_question: bool

    def of(self, a: Any, b: Any, name: str, *, is_argument: bool = False) -> Weight:
        if a is None or b is None:
            return self._of_missing(a, b, is_argument=is_argument)
        if plain(a, "") == plain(b, "") and (not is_argument or steady_text({name: a}) == steady_text({name: b})):
            return Weight.NONE
        fields_a = fields_of(a)
        fields_b = fields_of(b)
        if fields_a and fields_b:
            return self._of_records(fields_a, fields_b, is_argument=is_argument)
        return self._of_scalars(a, b, name, is_argument=is_argument)

    def _of_missing(self, a: Any, b: Any, *, is_argument: bool) -> Weight:
        if a is None and b is None:
            return Weight.NONE
        source = self.source_in_b(b) if a is None else self.source_in_a(a)
        is_asked_for = is_argument and source == USER and not self.have_one_question
        return Weight.DATA if is_asked_for else Weight.BEHAVIOUR

    def _of_records(self, a: Mapping[Any, Any], b: Mapping[Any, Any], *, is_argument: bool) -> Weight:
        names = {**a, **b}
        if not all(str(key).isidentifier() for key in names):  # a mapping by ids
            return Weight.DATA
        return max(self.of(a.get(key), b.get(key), key, is_argument=is_argument) for key in names)

    def _of_scalars(self, a: Any, b: Any, name: str, *, is_argument: bool) -> Weight:
        """A list counts as one value."""
        if isinstance(a, bool) or _kind_of(a) != _kind_of(b):
            return Weight.BEHAVIOUR
        is_an_id = plain(a, name) == plain(b, name)
        if is_an_id and not is_argument:
            return Weight.NONE
        sources = {self.source_in_a(a), self.source_in_b(b)}
        if None not in sources or (USER in sources and not self.have_one_question):
            return Weight.NONE if is_an_id and sources == {TOOL} else Weight.DATA
        is_one_value = isinstance(a, int | float) or (isinstance(a, str) and " " not in a + b)
        is_unprompted = is_argument and is_one_value and not is_an_id and self.have_one_question
        return Weight.BEHAVIOUR if is_unprompted or (is_a_choice(a) and is_a_choice(b)) else Weight.DATA


def plain(value: Any, name: str) -> Any:
    """Equal for values that differ only in ids and times."""
    if isinstance(value, list | tuple):
        return [plain(item, name) for item in value]
    if (fields := fields_of(value)) is not None:
        return sorted(([_without_ids(str(key)), plain(item, str(key))] for key, item in fields.items()), key=repr)
    if value is None or isinstance(value, bool) or not value:
        return repr(value)
    return "#" if _NAMES_AN_ID.search(name) else _without_ids(as_text(value))


def _without_ids(text: str) -> str:
    """Or times. Beyond `LONGEST_TEXT`, only the exact text counts."""
    return _IDS_AND_DATES.sub("#", steady_text(text[:LONGEST_TEXT])) + text[LONGEST_TEXT:]


def _kind_of(value: Any) -> tuple[type, bool]:
    """With whether it is empty."""
    return (float, False) if type(value) in (int, float) else (type(value), not value)
