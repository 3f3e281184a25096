"""A route that begins, rises or stops: a move from one node to the next, or from one tool to the next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from _shared.analysis.turn_shapes import CALL, SEPARATOR
from _shared.display.wording import Listed, Text
from _shared.events.records import graph_around

from .leads import Lead, Sighting, Weight
from .occasions import LARGE_SHARE, SURE_IF_HARMLESS, Occasions, Tally
from .onsets import Onset
from .records import Records
from .turns import END, START, name_in

_MOST_MOVES = 200


class _Change(NamedTuple):
    target: str
    tally: Tally
    onset: Onset
    is_target_new: bool


def route_onsets(records: Records) -> Iterator[Lead]:
    by_moves: dict[str, list[Sighting]] = defaultdict(list)
    for moves, *turn in records.facts.rows("SELECT moves, thread_id, turn, time FROM turns"):
        by_moves[moves].append(Sighting(*turn))
    turns: dict[tuple[str, str], list[Sighting]] = defaultdict(list)
    leaving: dict[tuple[str, str], list[Sighting]] = defaultdict(list)
    for moves, sightings in by_moves.items():
        pairs = [(source, target) for source, _, target in (move.partition(SEPARATOR) for move in moves.splitlines())]
        for pair in pairs:
            turns[pair] += sightings
        for place in {_place_of(*pair) for pair in pairs}:
            leaving[place] += sightings
    occasions = {place: Occasions(records, "turn", sightings) for place, sightings in leaving.items()}
    changes: dict[tuple[str, str], list[_Change]] = defaultdict(list)
    for source, target in sorted(turns, key=lambda pair: -len(turns[pair]))[:_MOST_MOVES]:
        place = _place_of(source, target)
        if len(turns[source, target]) == len(occasions[place].sightings):
            continue  # the only way on from there
        tally = occasions[place].tally(turns[source, target], SURE_IF_HARMLESS)
        # If fewer turns end here, more go on somewhere, and that is the news.
        if tally.onset and not (target == END and (source == START or tally.onset.is_loss)):
            changes[place].append(_Change(target, tally, tally.onset, _is_new(target, turns, tally.onset)))
    for (source, _graph), of_source in changes.items():
        yield from (_lead(records, source, together) for together in _by_time(of_source))


def _is_new(target: str, turns: Mapping[tuple[str, str], Sequence[Sighting]], onset: Onset) -> bool:
    """No route led there before."""
    visits = (turn for (_source, other), sightings in turns.items() if other == target for turn in sightings)
    return not onset.is_loss and all(turn.time is None or turn.time >= onset.change.start for turn in visits)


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
