"""One row for each turn: its shape, its moves and its reply."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from _shared.analysis.excerpts import shortened
from _shared.analysis.facts import Table
from _shared.analysis.outlines import CALL, SEPARATOR, shape_of
from _shared.analysis.recoveries import ended_its_run
from _shared.analysis.rules import Rules
from _shared.checks.effects.names import is_a_handoff
from _shared.events.records import (
    ASSISTANT,
    ERROR,
    INTERRUPT,
    STEP,
    TOOL,
    UNANSWERED,
    USER,
    Event,
    Note,
    Status,
    graph_around,
)
from _shared.events.releases import release_in
from _shared.events.threads import Thread

from .leads import Sightings
from .occasions import Occasions
from .records import Records

START = "(start)"
END = "(end)"
_ON_ROUTE = (STEP, ERROR, INTERRUPT)


class Turn(NamedTuple):
    thread_id: str
    turn: int
    time: float | None
    release: str | None
    shape: str
    moves: str  # a line for each: from a node to the next of its graph, and from a tool to the next
    calls: int  # but for handoffs
    is_whole: bool  # it was read from its start, and came to its end
    is_asked: bool  # a user began it
    reply: str | None  # its last; empty if the words are hidden


def turns_in(thread: Thread) -> Iterator[tuple[list[Event], bool]]:
    """The events of each, without abandoned branches, and whether it came to its end."""
    events = [event for event in thread.events if not event.branch]
    for turn, grouped in itertools.groupby(events, operator.attrgetter("turn")):
        of_turn = list(grouped)
        is_open = turn == events[-1].turn and thread.status is not Status.FINISHED
        yield of_turn, not (is_open or any(map(_cuts_short, of_turn)))


def routes_in(events: Sequence[Event]) -> list[list[Event]]:
    """For each graph, its steps. A node that raised or waits was reached too."""
    routes: dict[str, list[Event]] = {}
    for event in events:
        if event.kind in _ON_ROUTE and event.path:
            route = routes.setdefault(graph_around(event.path), [])
            if not route or route[-1].path != event.path:
                route.append(event)
            elif event.kind == STEP:
                route[-1] = event
    return list(routes.values())


def _cuts_short(event: Event) -> bool:
    return event.outcome == UNANSWERED or (event.kind == ERROR and ended_its_run(event))


def _turns_of(thread: Thread, _rules: Rules) -> Iterator[Turn]:
    for events, has_ended in turns_in(thread):
        first = events[0]
        has_start = first.kind == USER or first.seq == 1
        tools = tuple(f"{event.name}{CALL}" for event in events if event.kind == TOOL)
        routes = [tuple(step.path or "" for step in route) for route in routes_in(events)]
        yield Turn(
            thread.id,
            first.turn,
            next((event.time for event in events if event.time is not None), None),
            release_in(next((event.metadata for event in events if event.metadata), None)),
            shape_of(events),
            _moves((tools, *routes), has_start, has_ended),
            sum(not is_a_handoff(tool) for tool in tools),
            has_start and has_ended,
            first.kind == USER,
            next((shortened(event.text or "") for event in reversed(events) if _is_a_reply(event)), None),
        )


@functools.lru_cache(maxsize=500)  # most turns go one of a few ways
def _moves(routes: tuple[tuple[str, ...], ...], has_start: bool, has_ended: bool) -> str:
    whole = ([START] * has_start + list(route) + [END] * has_ended for route in routes)
    moves = {move for route in whole for move in itertools.pairwise(route) if move[0] != move[1]}
    return "\n".join(sorted(map(SEPARATOR.join, moves)))


def _is_a_reply(event: Event) -> bool:
    return event.kind == ASSISTANT and not event.requests and Note.NOT_STORED not in event.notes


TURNS = Table("turns", Turn, _turns_of, index="thread_id")


def turns_where(records: Records, condition: str, *parameters: object) -> Sightings:
    query = f"SELECT thread_id, turn, time FROM turns WHERE {condition} ORDER BY rowid"
    return Sightings(records.facts.rows(query, *parameters))


@functools.lru_cache(maxsize=1)  # most detectors count among them
def all_turns(records: Records) -> Occasions:
    return Occasions(records, "turn", turns_where(records, "true"))


def name_in(part: str) -> str:
    """As the code has it."""
    return part.partition(CALL)[0].rpartition("/")[2]
