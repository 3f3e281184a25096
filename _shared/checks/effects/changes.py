"""The audit log's changes, each given to the call that made it: by the ids that it holds, and by time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...databases.lookups import Row
from ...databases.tables import Table
from .calls import Call, as_value, is_distinctive
from .names import only_reads

SKEW = 2.0  # seconds, between the agent's clock and the database's
SAME_CLOCK = 0.005  # seconds, where they are one
_WITHIN_A_STATEMENT = 0.002  # between two of its rows, where the log has each row's own time
_FEWEST_STATEMENTS = 3
_SPAN = 10  # seconds, by which calls are indexed
_LONGEST_CALL = 3600


class Kind(NamedTuple):
    """What the changes of one statement in the backend's code have in common."""

    table: str
    operation: str
    role: str | None
    columns: frozenset[str]  # of an update


@dataclass(frozen=True, eq=False)
class Change:
    id: int
    time: float
    transaction: int | None
    table: Table
    operation: str
    role: str | None
    key: Mapping[str, str]
    old: Row  # of the columns that changed
    new: Row
    unchanged: Row
    statement: int = 0  # the same for the changes of one, once they are given to a call

    @cached_property
    def kind(self) -> Kind:
        columns = frozenset(self.new) if self.operation == "UPDATE" else frozenset()
        return Kind(self.table.name, self.operation, self.role, columns)

    @property
    def row_id(self) -> tuple[str, ...]:
        return tuple(self.key.values()) or (f"entry {self.id}",)

    def is_named_by(self, call: Call) -> bool:
        """The call holds its key, or a value by which the row may have been chosen."""
        if self.key and call.all_values.issuperset(self.key.values()):
            return True
        row = {"INSERT": self.new, "DELETE": self.old}.get(self.operation, self.unchanged)
        return any(
            as_value(stored) in values and (field.name == column or is_distinctive(stored))
            for column, stored in row.items()
            for field, values in call.values.items()
        )

    def values_from(self, call: Call) -> int:
        return sum(as_value(value) in call.all_values for value in self.new.values())


def attributed(changes: Sequence[Change], calls: Iterable[Call]) -> dict[Call, list[Change]]:
    """First by the rows that the calls name. What is left goes to a call that has no such change, by time alone."""
    running = _RunningCalls(calls)
    named, unnamed = _by_named_rows(changes, running)
    made = _without_strangers(named)
    with_named = {(call, change.kind) for call, own in made.items() for change in own}
    tools = {(call.tool, kind) for call, kind in with_named} | _writers_without_ids(unnamed, running)
    for statement in unnamed:
        kind = statement[0].kind
        candidates = [
            call
            for call in running.at(statement[0].time, SAME_CLOCK)
            if (call.tool, kind) in tools and (call, kind) not in with_named
        ]
        if len(candidates) == 1:
            made[candidates[0]] += statement
    return dict(made)


def _by_named_rows(
    changes: Sequence[Change], running: "_RunningCalls"
) -> tuple[dict[Call, list[Change]], list[list[Change]]]:
    """With the statements that are left. One in which only one call's rows are named is that call's, whole."""
    made: dict[Call, list[Change]] = defaultdict(list)
    unnamed = []
    for number, statement in enumerate(_statements(changes)):
        candidates = running.at(statement[0].time, SKEW)
        by_owner = defaultdict(list)
        rest = []
        for change in (replace(change, statement=number) for change in statement):
            if owner := _named_owner(change, candidates):
                by_owner[owner].append(change)
            else:
                rest.append(change)
        for owner, named in by_owner.items():
            made[owner] += named
        if len(by_owner) == 1:
            made[next(iter(by_owner))] += rest
        elif rest:
            unnamed.append(rest)
    return made, unnamed


class _RunningCalls:
    def __init__(self, calls: Iterable[Call]) -> None:
        self.counts: Counter[str] = Counter()  # of those that succeeded, by tool
        self._by_span: dict[int, list[Call]] = defaultdict(list)
        for call in calls:
            if call.period:
                self.counts[call.tool] += call.succeeded
                end = min(call.period.end, call.period.start + _LONGEST_CALL)
                for span in range(int((call.period.start - SKEW) // _SPAN), int((end + SKEW) // _SPAN) + 1):
                    self._by_span[span].append(call)

    def at(self, moment: float, slack: float) -> list[Call]:
        return [call for call in self._by_span.get(int(moment // _SPAN), ()) if call.distance(moment) <= slack]


def _statements(changes: Sequence[Change]) -> Iterator[list[Change]]:
    """A log in which entries share a time has the times of transactions."""
    gap = 0 if len({change.time for change in changes}) < len(changes) else _WITHIN_A_STATEMENT
    open_ones: dict[tuple[Kind, int | None], list[Change]] = {}
    for change in sorted(changes, key=lambda change: (change.time, change.id)):
        statement = open_ones.get((change.kind, change.transaction))
        if statement and (change.transaction or change.time - statement[-1].time <= gap):
            statement.append(change)
            continue
        if statement:
            yield statement
        open_ones[change.kind, change.transaction] = [change]
    yield from open_ones.values()


def _named_owner(change: Change, candidates: Iterable[Call]) -> Call | None:
    """Of the calls that name the row, the nearest in time, and then the one whose values it wrote."""

    def rank(call: Call) -> tuple[float, ...]:
        length = call.period.end - call.period.start if call.period else 0
        return call.distance(change.time), only_reads(call.tool), -change.values_from(call), not call.succeeded, length

    def may_have_made_it(call: Call) -> bool:
        return not only_reads(call.tool) or (call.is_timed and call.distance(change.time) == 0)

    return min(
        (call for call in candidates if may_have_made_it(call) and change.is_named_by(call)), key=rank, default=None
    )


def _without_strangers(made: Mapping[Call, Sequence[Change]]) -> dict[Call, list[Change]]:
    """Someone else may have changed a row just while a call held its id, or just after the call had changed it."""
    calls = Counter(call.tool for call in made)
    by_role = Counter((call.tool, role) for call, own in made.items() for role in {change.role for change in own})
    kept = defaultdict(list)
    for call, own in made.items():
        nearest: dict[object, float] = {}
        for change in sorted(own, key=lambda change: call.distance(change.time)):
            distance = call.distance(change.time)
            is_nearest = distance <= nearest.setdefault((change.table.oid, change.row_id), distance) + SAME_CLOCK
            if is_nearest and 4 * by_role[call.tool, change.role] >= calls[call.tool]:
                kept[call].append(change)
    return kept


def _writers_without_ids(statements: Iterable[Sequence[Change]], running: _RunningCalls) -> set[tuple[str, Kind]]:
    """Most statements of that kind ran during the tool's calls, and most of its calls had one."""
    totals: Counter[Kind] = Counter()
    during: Counter[tuple[str, Kind]] = Counter()
    for first, *_ in statements:
        totals[first.kind] += 1
        tools = {call.tool for call in running.at(first.time, SAME_CLOCK) if not only_reads(call.tool)}
        during.update((tool, first.kind) for tool in tools)
    return {
        (tool, kind)
        for (tool, kind), count in during.items()
        if _FEWEST_STATEMENTS <= count <= 2 * running.counts[tool]
        and 2 * count > max(totals[kind], running.counts[tool])
    }
