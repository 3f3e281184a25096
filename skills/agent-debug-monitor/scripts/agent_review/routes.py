"""A route that begins, rises or stops: a move from one node to the next, or from one tool to the next."""

from collections import defaultdict
from collections.abc import Iterator

from _shared.display.wording import Text
from _shared.events.records import graph_around

from .leads import Lead, Sighting, Weight
from .occasions import SURE_IF_HARMLESS, Occasions, Tally
from .records import Records
from .turns import CALL, END, SEPARATOR, START, name_in

_MOST_MOVES = 200
_LARGE_SHARE = 0.25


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
    for source, target in sorted(turns, key=lambda pair: -len(turns[pair]))[:_MOST_MOVES]:
        here = occasions[_place_of(source, target)]
        if len(turns[source, target]) < len(here.sightings):
            tally = here.tally(turns[source, target], SURE_IF_HARMLESS)
            if tally.onset and (source, target) != (START, END):
                yield _lead(records, source, target, tally)


def _place_of(source: str, target: str) -> tuple[str, str]:
    """Each graph has a start of its own, and so have the calls."""
    if source != START or target == END or target.endswith(CALL):
        return source, CALL
    return source, graph_around(target)


def _lead(records: Records, source: str, target: str, tally: Tally) -> Lead:
    assert tally.onset
    is_new = not tally.onset.other_hits and not tally.onset.is_loss
    example = tally.hits[0]
    return tally.lead(
        kind="route",
        key=f"{source} {target}",
        weight=Weight.RARE if is_new and tally.share < _LARGE_SHARE else Weight.ODD,
        summary=Text("the route {:.80} → {:.80} {}", source, target, tally.onset.course),
        names=[name_in(part) for part in (target, source) if part not in (START, END)],
        evidence=[],
        skill=records.transcript(example.thread_id, example.turn, "--compare"),
    )
