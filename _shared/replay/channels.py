"""A graph's real channels, applied to values outside any run."""

import copy
from collections.abc import Mapping
from typing import Any

from ..checkpoints.langgraph.private import unwritten
from ..errors import WrongCall


def input_keys(graph: Any) -> list[str]:
    builder = builder_of(graph)
    return list(builder.schemas[getattr(builder, "input_schema", None) or builder.input])


def builder_of(graph: Any) -> Any:
    if not hasattr(graph, "builder"):
        raise WrongCall("this graph is not a StateGraph, so it has no state keys", "name a StateGraph with --graph")
    return graph.builder


def updated(graph: Any, values: Mapping[str, Any], key: str, writes: list[Any]) -> dict[str, Any]:
    """The key and its value after one step with these writes; empty if it has none. Reducers may raise."""
    if key not in values and not writes:
        return {}
    declared = graph.channels[key]
    # A reducer may change its arguments in place.
    channel = declared.from_checkpoint(copy.deepcopy(values[key])) if key in values else unwritten(declared)
    channel.update(copy.deepcopy(writes))
    return {key: channel.get()} if channel.is_available() else {}


def reducer_of(graph: Any, key: str) -> str | None:
    """Its name; None where the last write wins."""
    channel = graph.channels[key]
    function = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    if function is None:
        return None if type(channel).__name__ == "LastValue" else type(channel).__name__
    name = getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", "") or ""
    if module == "langgraph.graph.message" and "delta" not in name:
        return "add_messages"
    return f"{module.lstrip('_')}.{name}"
