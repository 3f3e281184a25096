"""The values that some runs or calls have in common, and the others do not."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..databases.temporary import storable
from ..display.wording import Joined, Line, Listed, Pair
from ..events.threads import Thread
from .facts import Facts, Table
from .rules import Rules

Fields: TypeAlias = Mapping[str, str | float]
Common: TypeAlias = Mapping[str, Sequence[str | float]]

_MOST_VALUES = 3
_FEWEST_DRAWS = 3
_CHANCE = 0.001
_LONGEST = 100  # characters


class ValueCount(NamedTuple):
    tool: str | None  # None for metadata
    key: str
    value: str  # as a literal
    uses: int


class Total(NamedTuple):
    """The calls of a tool; or, with no tool, the runs."""

    tool: str | None
    uses: int


def plain_fields(fields: Any) -> Fields:
    """Of metadata or arguments, the numbers and the short texts."""
    if not isinstance(fields, Mapping):
        return {}
    return {
        str(key): value
        for key, value in fields.items()
        if isinstance(value, (int, float)) or (isinstance(value, str) and len(value) <= _LONGEST)
    }


def metadata_of_runs(thread: Thread) -> list[Mapping[str, Any]]:
    runs = itertools.groupby(thread.events, operator.attrgetter("run_id", "metadata"))
    return [metadata or {} for (_run_id, metadata), _events in runs]


def _runs_and_calls(thread: Thread) -> list[tuple[str | None, Any]]:
    runs = [(None, metadata) for metadata in metadata_of_runs(thread)]
    return [*runs, *((call.name or "", call.arguments) for call in thread.tool_calls)]


def _count_values(thread: Thread, _rules: Rules) -> Iterator[ValueCount]:
    counts = Counter(
        (tool, key, repr(value))
        for tool, fields in _runs_and_calls(thread)
        for key, value in plain_fields(fields).items()
    )
    return (ValueCount(*field, uses) for field, uses in counts.items())


def _count_totals(thread: Thread, _rules: Rules) -> Iterator[Total]:
    return itertools.starmap(Total, Counter(tool for tool, _fields in _runs_and_calls(thread)).items())


COMMON_VALUE_TABLES = (
    Table("value_counts", ValueCount, _count_values),
    Table("value_totals", Total, _count_totals),
)


def common_values(facts: Facts, tool: str | None, some: Sequence[Fields], draws: int) -> Common:
    """Among the calls of a tool; or, with no tool, among the runs."""
    return beyond_chance(some, draws, functools.partial(_share, facts, tool))


def beyond_chance(some: Sequence[Fields], draws: int, share_of: Callable[[str, Any], float]) -> Common:
    """The few values that all of these have for a key, where their share of the whole does not explain it.

    `draws` is how many of them are independent: one thread may repeat itself.
    """
    if draws < _FEWEST_DRAWS:
        return {}
    common = {}
    for key in some[0]:
        if not all(key in fields for fields in some):
            continue
        values = list(dict.fromkeys(fields[key] for fields in some))
        if len(values) > _MOST_VALUES:
            continue
        share = sum(share_of(key, value) for value in values)
        if share ** (draws - len(values)) < _CHANCE:
            common[key] = values
    return common


def common_line(common: Common) -> Line:
    return Listed((Joined(*(Pair(key, value, 60) for value in common[key]), separator=" or ") for key in common), 250)


def _share(facts: Facts, tool: str | None, key: str, value: Any) -> float:
    facts.need_index("value_counts_by_value", "value_counts (tool, key, value, uses)")
    facts.need_index("value_totals_by_tool", "value_totals (tool, uses)")
    query = "SELECT total(uses) FROM value_counts WHERE tool IS ? AND key = ? AND value = ?"
    uses: float = facts.value(query, tool, storable(key), repr(value))
    total: float = facts.value("SELECT total(uses) FROM value_totals WHERE tool IS ?", tool)
    return uses / total
