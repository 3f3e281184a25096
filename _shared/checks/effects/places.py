"""Which columns hold the values of a tool's field. A sample of them is looked for in every table."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ...databases.lookups import Key, Lookups, is_a_whole_number, kind_of, may_be_a_key, with_json_keys
from ...databases.tables import Table
from ...display.secret_names import is_secret_name
from .calls import Call, CallField
from .names import Verb, names_key, only_reads, verb_of

T = TypeVar("T")

_SAMPLED_CALLS = 30
_SAMPLED_VALUES = 3  # of a list
_MOST_PATTERNS = 6


class Scope(NamedTuple):
    """The first column of a key of two, such as a tenant or the namespace in LangGraph's store."""

    column: str
    before: str
    field: CallField | None  # None: it is the same for all calls
    after: str = ""

    def of(self, call: Call) -> str | None:
        value = call.value(self.field) if self.field else ""
        return None if value is None else f"{self.before}{value}{self.after}"


@dataclass(frozen=True, eq=False)
class Place:
    tool: str
    field: CallField
    table: Table
    column: str
    scope: Scope | None = None

    @property
    def columns(self) -> list[str]:
        return [self.scope.column, self.column] if self.scope else [self.column]

    @property
    def is_unique(self) -> bool:
        return self.column in self.table.unique or tuple(self.columns) == self.table.key

    @property
    def is_issued(self) -> bool:
        """The tool itself gave the value."""
        return self.field.side == "result"

    @property
    def is_within_json(self) -> bool:
        return self.column not in self.table.columns

    @property
    def is_named_alike(self) -> bool:
        return names_key(self.tool, self.field.name, self.table, self.column)

    def keys_of(self, call: Call) -> list[Key]:
        values = dict.fromkeys(call.values_in(self.field))
        if self.scope is None:
            return [(value,) for value in values]
        scope = self.scope.of(call)
        return [] if scope is None else [(scope, value) for value in values]


def is_foreign_key(table: Table, column: str) -> bool:
    return any(reference.column == column for reference in table.references)


def spread(items: Sequence[T], count: int = _SAMPLED_CALLS) -> Sequence[T]:
    """Evenly, with the last among them."""
    return items[:: -(len(items) // count + 1)][::-1]


class PlaceFinder:
    def __init__(self, lookups: Lookups, calls_by_tool: Mapping[str, Sequence[Call]]) -> None:
        self.lookups = lookups
        self.samples = {
            tool: spread([call for call in calls if call.succeeded] or calls) for tool, calls in calls_by_tool.items()
        }
        self.values: dict[tuple[str, CallField], set[str]] = defaultdict(set)
        for tool, calls in self.samples.items():
            for call in calls:
                for field in call.values if only_reads(tool) else (*call.values, *call.context):
                    self.values[tool, field].update(call.values_in(field)[:_SAMPLED_VALUES])
        self.all_values = sorted(set().union(*self.values.values()) - {"true", "false"})

    def places_in(self, table: Table) -> Iterator[Place]:
        columns = [name for name, kind in table.columns.items() if may_be_a_key(kind) and not is_secret_name(name)]
        held = self.lookups.columns_holding(table, columns, self.all_values)
        for (tool, field), values in self.values.items():
            for column in dict.fromkeys((*held, *columns)):
                place = Place(tool, field, table, column)
                if self._may_be_linked(place, len(values & held.get(column, set())), len(values)):
                    yield place
                elif place.is_named_alike and column not in held and not self.lookups.can_look_up(table, column):
                    self.lookups.leave_out(table, column)
        if len(table.key) == 2 and table.key[0] in table.indexed and may_be_a_key(table.columns[table.key[0]]):
            yield from self._scoped_places(table)

    def _may_be_linked(self, place: Place, found: int, sampled: int) -> bool:
        if place.field.side == "thread":
            return place.is_unique and 2 * found > sampled
        is_named = place.is_named_alike or place.field.name == place.column
        if verb_of(place.tool) is Verb.DELETES and place.is_unique and is_named:
            return True  # its rows are gone
        if 4 * found < sampled or not found or is_secret_name(place.column):
            return False
        if place.is_named_alike or not is_a_whole_number(kind_of(place.table, place.column)):
            return True
        return place.is_unique and found > 2 and not only_reads(place.tool)  # their times may agree

    def _scoped_places(self, table: Table) -> Iterator[Place]:
        rows = list(map(with_json_keys, self.lookups.sample(table)))
        stored = [str(row[table.key[0]]) for row in rows]
        in_json = Counter(column for row in rows for column in row if column not in table.columns)
        for tool, calls in self.samples.items():
            fields = [field for own_tool, field in self.values if own_tool == tool and field.side != "thread"]
            if not fields:
                continue
            for scope in self._scopes(table, stored, calls):
                columns = [table.key[1]]
                if scope.field and not only_reads(tool):
                    columns += [column for column, _ in in_json.most_common(3) if not is_secret_name(column)]
                yield from (Place(tool, field, table, column, scope) for field in fields for column in columns)

    def _scopes(self, table: Table, stored: Sequence[str], calls: Sequence[Call]) -> list[Scope]:
        """Those that the table holds for most of the calls."""
        column = table.key[0]
        fields = dict.fromkeys(field for call in calls for field in (*call.context, *call.values))
        scopes = [Scope(column, before, field, after) for before, after in _patterns(stored) for field in fields]
        wanted = {scope: [value for call in calls if (value := scope.of(call))] for scope in scopes}
        held = self.lookups.rows(table, column, set().union(*wanted.values()), most=1, columns=[])
        found = [scope for scope, values in wanted.items() if 2 * sum(value in held for value in values) > len(calls)]
        return found + [Scope(column, value, None) for value, count in Counter(stored).most_common(2) if count > 2]


def _patterns(stored: Sequence[str]) -> list[tuple[str, str]]:
    """What stands around the part that varies. LangGraph joins the parts of a namespace with dots."""
    votes: Counter[tuple[str, str]] = Counter()
    for value in set(stored):
        parts = value.split(".")
        for first in range(len(parts)):
            for end in range(first + 1, len(parts) + 1):  # an email has dots of its own
                before = "".join(f"{part}." for part in parts[:first])
                votes[before, "".join(f".{part}" for part in parts[end:])] += 1
    return sorted(votes, key=lambda pattern: (-votes[pattern], pattern))[:_MOST_PATTERNS]
