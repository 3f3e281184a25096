"""Whether today's classes still take what is stored. LangGraph hides it when they do not: it gives a dict, or None."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ...checkpoints.langgraph.private import managed_value, unwritten
from ...checkpoints.langgraph.stored_classes import is_code
from ...display.values import Stored, find_within
from ...errors import describe
from .verdicts import BLOCKED, UNKNOWN, Reason

_NOT_THE_BACKENDS = ("langchain", "langgraph.", "builtins.", "collections.", "datetime.", "numpy.", "pydantic.")


def has_own_classes(value: Any) -> bool:
    return any(not stored.class_name.startswith(_NOT_THE_BACKENDS) for stored in find_within(value, Stored))


def named_code(key: str, stored: Any) -> Iterator[Reason]:
    in_msgpack = {
        (found.class_name, *map(str, found.form)): found for found in find_within(stored, Stored) if found.form
    }
    for code in filter(is_code, in_msgpack.values()):
        detail = f"in {key}; it was not called here, but LangGraph may call it whenever it reads the thread"
        yield Reason(BLOCKED, f"a stored value names {code.class_name}, which is no class of data", detail)


def lost_classes(key: str, stored: Any, live: Any) -> Iterator[Reason]:
    """`live` is what the backend's serializer makes of the same bytes."""
    if isinstance(stored, dict) and isinstance(live, dict):
        for name in stored.keys() & live.keys():
            yield from lost_classes(key, stored[name], live[name])
    elif isinstance(stored, list) and isinstance(live, list | tuple):
        for pair in zip(stored, live, strict=False):
            yield from lost_classes(key, *pair)
    elif isinstance(stored, Stored) and stored.class_name == "langgraph.types.Send":
        yield from lost_classes(key, stored.payload[1], getattr(live, "arg", None))
    elif isinstance(stored, Stored) and not stored.class_name.startswith(_NOT_THE_BACKENDS) and not is_code(stored):
        yield from _of_object(key, stored, live)


def refused_input(graph: Any, node: str, values: Mapping[str, Any]) -> Iterator[Reason]:
    """A state that is a pydantic model or a dataclass is built anew for each node."""
    spec = graph.nodes[node]
    if getattr(spec, "mapper", None) is None or not isinstance(spec.channels, list):
        return
    channels = {name: graph.channels[name] for name in spec.channels if name in graph.channels}
    given = {}
    for name, channel in channels.items():
        if name in values:
            given[name] = values[name]
        elif isinstance(channel, type):  # a managed value, which is never stored
            try:
                given[name] = managed_value(channel)
            except Exception as error:
                yield Reason(UNKNOWN, f"the input of {node} has a value that only a run can give", describe(error))
                return
        elif (empty := unwritten(channel)).is_available():
            given[name] = empty.get()
    try:
        spec.mapper(given)
    except Exception as error:
        yield Reason(BLOCKED, f"the state no longer validates as the input of {node}", _brief(error))


def _of_object(key: str, stored: Stored, live: Any) -> Iterator[Reason]:
    module, _, name = stored.class_name.rpartition(".")
    kind = getattr(sys.modules.get(module), name, None)
    if kind is None:
        yield Reason(BLOCKED, f"the stored class {stored.class_name} no longer loads", f"in {key}")
    elif isinstance(kind, type) and not isinstance(live, kind):
        yield Reason(
            BLOCKED, f"a stored {stored.class_name} no longer loads", f"in {key}; its class refuses its fields"
        )
    elif hasattr(kind, "model_validate"):  # LangGraph builds it unchecked when it does not validate
        aliases = {name: field.alias for name, field in kind.model_fields.items() if field.alias}
        try:
            kind.model_validate({aliases.get(name, name): value for name, value in vars(live).items()})
        except Exception as error:
            yield Reason(BLOCKED, f"a stored {stored.class_name} no longer validates", f"in {key}; {_brief(error)}")
    elif isinstance(stored.payload, dict):
        yield from lost_classes(key, stored.payload, {name: getattr(live, name, None) for name in stored.payload})


def _brief(error: Exception) -> str:
    """Without the values, which pydantic would quote."""
    problems = error.errors() if hasattr(error, "errors") else ()
    lines = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems[:3]]
    return "; ".join(lines) or describe(error)
