"""Names that were called, and that the runtime refused or the list of tools lacks."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from _shared.analysis.excerpts import CallShown, shown
from _shared.analysis.facts import Facts
from _shared.analysis.invented_tools import find_invented_tools
from _shared.analysis.rules import Rules
from _shared.events.records import OK, Event
from _shared.events.threads import Thread

from .catalogue import Catalogue, nearest_name

_MOST_COMPARED = 200  # names for which the nearest real one is looked for


@dataclass(frozen=True)
class Unknown:
    """Field names are the JSON names."""

    tool: str
    count: int
    kind: str  # tool, or a shell's command
    refused: int  # by the runtime's own reply
    succeeded: int  # and so the list may be incomplete
    example: CallShown
    nearest: str | None = None
    server: str | None = None  # or the file or node that has the nearest


class UnlistedCalls(NamedTuple):
    """A thread's calls of one name that the list lacks, but for those that were refused."""

    tool: str
    calls: int
    succeeded: int
    by_inner_agents: int
    example: CallShown


def unlisted_calls_of(catalogue: Catalogue, thread: Thread, _rules: Rules) -> Iterator[UnlistedCalls]:
    if not catalogue.tools:
        return
    by_name: dict[str, list[Event]] = defaultdict(list)
    for call in thread.events:
        if not call.refusal:
            by_name[call.name or ""].append(call)
    for name, calls in by_name.items():
        if catalogue.find(name) is None:
            succeeded = sum(call.outcome == OK for call in calls)
            yield UnlistedCalls(name, len(calls), succeeded, sum(bool(call.lane) for call in calls), shown(calls[0]))


def unknown_names(
    facts: Facts, catalogue: Catalogue, called: Collection[str], worked: Sequence[str]
) -> tuple[list[Unknown], list[str]]:
    """The names that do not exist, and the names that the list lacks although they may be on another."""
    is_reliable = catalogue.is_named or (all(map(catalogue.find, worked)) and any(map(catalogue.find, called)))
    has_graph = any(tool.is_in_graph for tools in catalogue.tools.values() for tool in tools)
    unknown: dict[tuple[str, str], Unknown] = {}
    offered = {}
    for finding in find_invented_tools(facts):
        (tool,) = finding.evidence
        unknown[tool.name, tool.kind] = Unknown(tool.name, finding.count, tool.kind, finding.count, 0, tool.first_call)
        offered[tool.name] = tool.offered

    unlisted = []
    query = """SELECT tool, sum(calls), sum(succeeded), sum(by_inner_agents), example, min(rowid)
        FROM unlisted_calls GROUP BY tool ORDER BY 2 DESC, min(rowid)"""
    for name, count, succeeded, by_inner_agents, example, _first in facts.rows(query):
        is_hidden = has_graph and by_inner_agents == count  # a graph does not show a tool's own tools
        if refused := unknown.get((name, "tool")):
            unknown[name, "tool"] = dataclasses.replace(refused, count=refused.count + count, succeeded=succeeded)
        elif is_hidden or not is_reliable or catalogue.may_lack(name):
            unlisted.append(name)
        else:
            unknown[name, "tool"] = Unknown(name, count, "tool", 0, succeeded, example)

    ranked = sorted(unknown.values(), key=lambda name: -name.count)
    reliable = catalogue if is_reliable else Catalogue()
    compared = [_with_nearest(name, reliable, offered.get(name.tool) or worked) for name in ranked[:_MOST_COMPARED]]
    return [*compared, *ranked[_MOST_COMPARED:]], unlisted


def _with_nearest(name: Unknown, catalogue: Catalogue, others: Sequence[str]) -> Unknown:
    if name.kind != "tool":
        return name
    if tool := catalogue.nearest(name.tool):
        return dataclasses.replace(name, nearest=tool.name, server=tool.home)
    return dataclasses.replace(name, nearest=nearest_name(name.tool, [other for other in others if other != name.tool]))
