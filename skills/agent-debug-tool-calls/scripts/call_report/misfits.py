"""Calls whose arguments do not fit their tool's schema."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from _shared.analysis.excerpts import CallShown, shown
from _shared.analysis.facts import Facts
from _shared.analysis.rules import Rules
from _shared.events.records import OK, Event
from _shared.events.threads import Thread

from .catalogue import Catalogue
from .schemas import Schemas


class MisfitCalls(NamedTuple):
    """Of one thread."""

    tool: str
    field: str
    problem: str
    example: CallShown
    calls: int


@dataclass(frozen=True)
class Misfit:
    """Field names are the JSON names."""

    tool: str
    field: str
    problem: str
    example: CallShown
    count: int


def misfits_of(catalogue: Catalogue, schemas: Schemas, thread: Thread, _rules: Rules) -> Iterator[MisfitCalls]:
    if not catalogue.tools:
        return
    by_problem: dict[tuple[str, str, str], list[Event]] = defaultdict(list)
    for call in thread.events:
        tool = catalogue.find(call.name or "")
        # An agent that is itself a tool has tools that the graph does not show, perhaps of the same name.
        if tool is None or (call.lane and call.outcome == OK and tool.is_in_graph):
            continue
        for field, problem in schemas.problems(tool, call.arguments):
            by_problem[call.name or "", field, problem].append(call)
    for key, calls in by_problem.items():
        yield MisfitCalls(*key, shown(calls[0]), len(calls))


def misfits_in(facts: Facts) -> list[Misfit]:
    """The most frequent first."""
    query = """SELECT tool, field, problem, example, sum(calls), min(rowid) FROM misfits
        GROUP BY 1, 2, 3 ORDER BY sum(calls) DESC, min(rowid)"""
    return [Misfit(*fields) for *fields, _first in facts.rows(query)]
