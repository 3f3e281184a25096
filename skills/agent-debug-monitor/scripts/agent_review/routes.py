"""A route that begins, rises or stops: a move from one node to the next, or from one tool to the next."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from _shared.analysis.outlines import CALL, SEPARATOR
from _shared.display.wording import Listed, Text
from _shared.events.records import graph_around

from .leads import Lead, Sightings, Weight
from .occasions import LARGE_SHARE, SURE_IF_HARMLESS, Occasions, Tally
from .onsets import Onset
from .records import Records
from .turns import END, START, all_turns, name_in

_MOST_MOVES = 200


class _Change(NamedTuple):
    target: str
    tally: Tally
    onset: Onset
    is_target_new: bool


class _Moves:
    """The turns by their moves. Which turns those are is read only where there is a choice."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._counts = dict(records.facts.rows("SELECT moves, count(*) FROM turns GROUP BY 1 ORDER BY min(rowid)"))
        self.making: dict[tuple[str, str], list[str]] = defaultdict(list)  # by source and target
        self.leaving: dict[tuple[str, str], list[str]] = defaultdict(list)  # by place
        for moves in self._counts:
            pairs = [
                (source, target) for source, _, target in (move.partition(SEPARATOR) for move in moves.splitlines())
            ]
            for pair in pairs:
                self.making[pair].append(moves)
            for place in {_place_of(*pair) for pair in pairs}:
                self.leaving[place].append(moves)

    def count(self, ways: Iterable[str]) -> int:
        return sum(self._counts[moves] for moves in ways)

    def turns(self, ways: Iterable[str]) -> Sightings:
        places = array("I", itertools.chain.from_iterable(self._places[moves] for moves in ways))
        return all_turns(self._records).sightings.at(places)

    def is_new(self, target: str, onset: Onset) -> bool:
        """No route led there before."""
        visits = (self.turns(ways) for (_source, other), ways in self.making.items() if other == target)
        return not onset.is_loss and all(time >= onset.change.start for turns in visits for time in turns.known_times())

    @cached_property
    def _places(self) -> Mapping[str, Sequence[int]]:
        """Among all turns."""
        places = {moves: array("I") for moves in self._counts}
        for place, (moves,) in enumerate(self._records.facts.rows("SELECT moves FROM turns ORDER BY rowid")):
            places[moves].append(place)
        return places


def route_onsets(records: Records) -> Iterator[Lead]:
    moves = _Moves(records)
    commonest = sorted(moves.making, key=lambda pair: -moves.count(moves.making[pair]))[:_MOST_MOVES]
    choices: dict[tuple[str, str], list[str]] = defaultdict(list)
    for source, target in commonest:
        place = _place_of(source, target)
        if moves.count(moves.making[source, target]) != moves.count(moves.leaving[place]):  # or it is the only way on
            choices[place].append(target)
    leads = {}
    for place, targets in choices.items():
        source, _graph = place
        if changes := list(_changes_at(records, moves, place, targets)):
            rank = commonest.index((source, changes[0].target))
            leads[rank] = [_lead(records, source, together) for together in _by_time(changes)]
    for rank in sorted(leads):
        yield from leads[rank]


def _changes_at(records: Records, moves: _Moves, place: tuple[str, str], targets: Sequence[str]) -> Iterator[_Change]:
    source, _graph = place
    occasions = Occasions(records, "turn", moves.turns(moves.leaving[place]))
    for target in targets:
        tally = occasions.tally(moves.turns(moves.making[source, target]), SURE_IF_HARMLESS)
        # If fewer turns end here, more go on somewhere, and that is the news.
        if tally.onset and not (target == END and (source == START or tally.onset.is_loss)):
            yield _Change(target, tally, tally.onset, moves.is_new(target, tally.onset))


def _by_time(changes: Sequence[_Change]) -> list[list[_Change]]:
    """Where one route took the place of another, the two are one change, and the new one comes first."""
    groups: list[list[_Change]] = []
    for change in sorted(changes, key=lambda change: change.onset.is_loss):
        group = next((group for group in groups if group[0].onset.change.meets(change.onset.change)), None)
        if group:
            group.append(change)
        else:
            groups.append([change])
    return groups


def _place_of(source: str, target: str) -> tuple[str, str]:
    """Each graph has a start of its own, and so have the calls."""
    if source != START or target == END or target.endswith(CALL):
        return source, CALL
    return source, graph_around(target)


def _lead(records: Records, source: str, changes: Sequence[_Change]) -> Lead:
    first = changes[0]
    tally = first.tally
    is_only_new = all(change.is_target_new and change.tally.share < LARGE_SHARE for change in changes)
    each = (Text("to {:.60} {}", change.target, change.onset.course) for change in changes)
    example = tally.hits[0]
    lead = tally.lead(
        kind="route",
        key=f"{source} {first.target}",
        weight=Weight.RARE if is_only_new else Weight.ODD,
        summary=Text("the route from {:.60} {}", source, Listed(each, 150, ", and ")),
        names=[name_in(part) for part in (*(change.target for change in changes), source) if part not in (START, END)],
        evidence=[Text("to {:.60}: {}", other.target, other.tally.since_and_before) for other in changes[1:]],
        skill=records.transcript(*example[:2]) if first.onset.is_loss else tally.comparing(example),
    )
    return tally.as_absence(lead) if first.onset.is_loss else lead
