"""A graph's real channels, applied to values outside any run."""

import copy
from collections.abc import Mapping
from typing import Any

from ..checkpoints.langgraph.private import unwritten
from ..errors import WrongCall

ABSENT: Any = object()


def input_keys(graph: Any) -> list[str]:
    builder = builder_of(graph)
    return list(builder.schemas[getattr(builder, "input_schema", None) or builder.input])


def builder_of(graph: Any) -> Any:
    if not hasattr(graph, "builder"):
        raise WrongCall("this graph is not a StateGraph, so it has no state keys", "name a StateGraph with --graph")
    return graph.builder


def updated(graph: Any, values: Mapping[str, Any], key: str, writes: list[Any]) -> Any:
    """The key's value after one step with these writes; ABSENT if it has none. Reducers may raise."""
    if key not in values and not writes:
        return ABSENT
    # A reducer may change its arguments in place.
    spec, writes = graph.channels[key], copy.deepcopy(writes)
    channel = spec.from_checkpoint(copy.deepcopy(values[key])) if key in values else unwritten(spec)
    channel.update(writes)
    return channel.get() if channel.is_available() else ABSENT


def reducer_name(graph: Any, key: str) -> str:
    channel = graph.channels[key]
    function = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    if function is None:
        return {"LastValue": "none (the last write wins)"}.get(type(channel).__name__, type(channel).__name__)
    name = getattr(function, "__name__", type(function).__name__)
    module = getattr(function, "__module__", "") or ""
    return (
        "add_messages"
        if module == "langgraph.graph.message" and "delta" not in name
        else f"{module.lstrip('_')}.{name}"
    )
