"""A route that is rare for what the step wrote, with the older key of the state that differs."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.rules import Rules
from _shared.display.values import fields_of
from _shared.display.wording import Line, Pair, Text, pairs
from _shared.events.threads import Thread

from .leads import Lead, NotChecked, Sighting, Weight
from .occasions import Occasions
from .records import Records
from .turns import END, name_in, routes_in, turns_in

_LONGEST = 60  # characters of a value that a router may choose by
OTHER_VALUE = "…"  # in the place of any other value
_FEWEST_STEPS = 15
_USUAL_SHARE = 0.85
_RARE_SHARE = 0.05
_MOST_CHOICES = 12  # values of a key
_MOST_FIELDS = 20
_MOST_STEPS = 20_000  # of a node, the latest

Value = str | float | None


class Older(NamedTuple):
    value: Value
    turn: int
    path: str


class Routing(NamedTuple):
    """A step that wrote something, and where the run went from it."""

    path: str
    target: str
    thread_id: str
    turn: int
    time: float | None
    wrote: Mapping[str, Value]
    inner_fields: Mapping[str, Value]  # of the records that it wrote, as `key.field`; of a list, its first
    older: Mapping[str, Older]  # what earlier turns left in the other keys

    @property
    def sighting(self) -> Sighting:
        return Sighting(self.thread_id, self.turn, self.time)


def _routings_of(thread: Thread, _rules: Rules) -> Iterator[Routing]:
    if not any(event.writes for event in thread.events):
        return
    state: dict[str, Older] = {}
    for events, has_ended in turns_in(thread):
        routes = routes_in(events)
        targets = {step.seq: after.path for route in routes for step, after in itertools.pairwise(route)}
        targets |= {route[-1].seq: END for route in routes if has_ended}
        for step in events:
            if not (step.writes and step.path):
                continue
            wrote = {str(key): _plain(value) for key, value in step.writes.items()}
            state |= {key: Older(value, step.turn, step.path) for key, value in wrote.items()}
            if target := targets.get(step.seq):
                older = {key: held for key, held in state.items() if held.turn < step.turn and held.value}
                yield Routing(step.path, target, thread.id, step.turn, step.time, wrote, _inner(step.writes), older)


def _inner(writes: Mapping[str, Any]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for key, value in writes.items():
        fields = fields_of(value[0] if isinstance(value, list) and value else value) or {}
        found |= {f"{key}.{name}": _plain(item) for name, item in itertools.islice(fields.items(), _MOST_FIELDS)}
    return found


def _plain(value: Any) -> Value:
    if value is None or type(value) in (bool, int, float) or (type(value) is str and len(value) <= _LONGEST):
        return value  # type: ignore[no-any-return]
    return OTHER_VALUE if value else None


ROUTINGS = Table("routings", Routing, _routings_of, index="path")


def rare_routes(records: Records) -> Iterator[Lead | NotChecked]:
    facts = records.facts
    for (path,) in facts.rows("SELECT path FROM routings GROUP BY 1 HAVING count(DISTINCT target) > 1"):
        rows = facts.rows("SELECT * FROM routings WHERE path = ? ORDER BY time DESC LIMIT ?", path, _MOST_STEPS)
        yield from _of_node(records, list(itertools.starmap(Routing, rows)))
    if not facts.row("SELECT 1 FROM routings"):
        yield NotChecked("no step has a recorded write of state")


def _of_node(records: Records, steps: Sequence[Routing]) -> Iterator[Lead]:
    by_write: dict[tuple[str, Value], list[Routing]] = defaultdict(list)
    for step in steps:
        for write in step.wrote.items():
            by_write[write].append(step)
    values = Counter(key for key, _value in by_write)
    choices = {key for key, count in values.items() if count <= _MOST_CHOICES}
    told: set[Sighting] = set()
    for (key, value), alike in by_write.items():
        if key not in choices or values[key] == 1:
            continue
        ((target, count),) = Counter(step.target for step in alike).most_common(1)
        if count < max(_FEWEST_STEPS, _USUAL_SHARE * len(alike)):
            continue
        usual = _Usual([step for step in alike if step.target == target], choices)
        by_target: dict[str, list[Routing]] = defaultdict(list)
        for step in alike:
            if step.target != target and step.sighting not in told and usual.covers(step.wrote):
                by_target[step.target].append(step)
        for rare in by_target.values():
            told.update(step.sighting for step in rare)
            yield _lead(records, Pair(key, value, 60), alike, usual, rare)


class _Usual:
    """The steps that wrote one value, and went its usual way."""

    def __init__(self, steps: Sequence[Routing], choices: set[str]) -> None:
        self.steps = steps
        self._choices = choices
        self._written: dict[str, set[Value]] = defaultdict(set)
        self._older: dict[str, Counter[Value]] = defaultdict(Counter)
        for step in steps:
            for key, value in step.wrote.items():
                self._written[key].add(value)
            for key, held in step.older.items():
                self._older[key][held.value] += 1
        self._holders = {key: counts.total() for key, counts in self._older.items()}
        self._ranges = {key: _range_of(written) for key, written in self._written.items()}

    def covers(self, wrote: Mapping[str, Value]) -> bool:
        """Nothing in that write could itself be the reason for another route."""
        return all(self._has_written(key, value) for key, value in wrote.items())

    def share_with(self, key: str, value: Value) -> float:
        """Of the steps that had such an older key: with that value, if the key has only a few."""
        counts = self._older[key]
        return (counts[value] if len(counts) <= _MOST_CHOICES else self._holders[key]) / len(self.steps)

    def _has_written(self, key: str, value: Value) -> bool:
        written = self._written.get(key, set())
        if value in written or not written or key in self._choices:
            return value in written
        ends = self._ranges[key]
        return ends[0] <= value <= ends[1] if ends and isinstance(value, int | float) else bool(value)


def _range_of(values: Iterable[Value]) -> tuple[float, float] | None:
    numbers = [value for value in values if isinstance(value, int | float)]
    return (min(numbers), max(numbers)) if numbers else None


def _lead(records: Records, write: Line, alike: Sequence[Routing], usual: _Usual, rare: Sequence[Routing]) -> Lead:
    """The older key is the one that most of the rare steps had, and next to none of the usual ones."""
    holders: dict[str, list[Routing]] = defaultdict(list)
    for step in rare:
        for key, held in step.older.items():
            if usual.share_with(key, held.value) <= _RARE_SHARE:
                holders[key].append(step)
    older_key = max(holders, key=lambda key: len(holders[key]), default=None)
    if older_key and 2 * len(holders[older_key]) <= len(rare):
        older_key = None
    step = holders[older_key][0] if older_key else rare[0]
    evidence = [Text("turn {} wrote {}", step.turn, pairs(step.wrote, 150))]
    if older_key:
        held = step.older[older_key]
        share = usual.share_with(older_key, held.value)
        left = Text("{} was left by {:.60} in turn {}", Pair(older_key, held.value, 60), held.path, held.turn)
        evidence = [Text("in turn {}, {}; {:.0%} of the usual ones had that", step.turn, left, share), *evidence]
    summary = Text(
        "{:.60} wrote {} and went to {:.60}, not {:.60}{}",
        step.path,
        write,
        step.target,
        usual.steps[0].target,
        Text(", with an older {:.60}", older_key) if older_key else "",
    )
    tally = Occasions(records, "such step", (one.sighting for one in alike)).tally(one.sighting for one in rare)
    return tally.lead(
        kind="rare route",
        key=f"{step.path} {step.target} {older_key}",
        weight=Weight.WORSE if older_key else Weight.RARE,
        summary=summary,
        names=[name_in(step.path), name_in(step.target)],
        evidence=evidence,
        skill=tally.comparing(step.sighting),
    )
