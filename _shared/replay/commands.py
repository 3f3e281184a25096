"""The `Command` that a tool gave, from what its task wrote. Only its effects are stored."""

import inspect
from typing import Any

from ..checkpoints.langgraph.entries import SENDS, is_routing
from ..checkpoints.langgraph.steps import route_of
from ..display.values import inert
from ..events.parser import read_message
from .recording import Result, as_output


def may_give_command(tool: Any) -> bool:
    """Otherwise what else its task wrote is the work of the node around it."""
    function = inspect.unwrap(getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run)
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return "Command" in names or "Command" in str(getattr(function, "__annotations__", {}).get("return"))


def command_of(result: Result, message: Any, graph: Any, is_inside: bool) -> Any:
    """The message alone, if nothing else was written. `is_inside`: the tool runs in a subgraph of the task's node."""
    from langgraph.types import Command

    is_for_parent = result.is_from_inside and is_inside
    by_edges = _targets_of_edges(graph, result.path)
    update = []
    goto = []
    for channel, value in result.rest:
        if is_routing(channel):
            (target,) = route_of([(channel, value)])
            if target not in by_edges:
                goto.append(value if channel == SENDS else target)
        elif not channel.startswith("__"):
            update.append((channel, value if is_for_parent else _without_other_results(value, message)))
    if not (goto or is_for_parent) and [value for _, value in update if value != []] in ([], [[message]]):
        return message
    return Command(graph=Command.PARENT if is_for_parent else None, update=as_output(update), goto=goto)


def _without_other_results(value: Any, message: Any) -> Any:
    """Those come from their own calls."""
    if not isinstance(value, list):
        return value
    kept = []
    for item in value:
        read = read_message(inert(item))
        if read is None or not read.answers:
            kept.append(item)
        elif read.answers == (message.tool_call_id,):
            kept.append(message)
    return kept


def _targets_of_edges(graph: Any, path: str) -> set[str]:
    """The nodes to which today's graph may lead from this one by itself."""
    outer, _, node = path.rpartition("/")
    inner = dict(graph.get_subgraphs(recurse=True)).get(outer.replace("/", "|")) if outer else graph
    if (builder := getattr(inner, "builder", None)) is None:
        return set()
    targets = {end for start, end in builder.edges if start == node}
    targets |= {end for starts, end in builder.waiting_edges if node in starts}
    for branch in builder.branches.get(node, {}).values():
        targets |= set(branch.ends.values() if branch.ends else builder.nodes)
    return targets
