"""The work that lies ahead of a thread, so that it can be compared before and after an update."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from _shared.checkpoints.langgraph.entries import SENDS, is_routing
from _shared.display import Display
from _shared.display.values import inert


class Work(NamedTuple):
    node: str
    sent: str | None = None  # the input that a Send gives it
    waits_for: str | None = None  # of a join or a deferred node that is not due yet: who has arrived


def pending(
    graph: Any, config: Mapping[str, Any], finished: Collection[str], key: str
) -> list[tuple[Work, int | None]]:
    """Each with the place of its Send, if it has one. `key` holds the history, which may differ in a Send's input."""
    channels = graph.checkpointer.get_tuple(config).checkpoint["channel_values"]
    tasks = graph.get_state(config).tasks
    changing = {key, *(name for name, channel in graph.channels.items() if isinstance(channel, type))}
    found: list[tuple[Work, int | None]] = []
    for task in (task for task in tasks if task.id not in finished):
        if isinstance(place := task.path[1], int):
            given = Display(show_secrets=True).data(inert(channels[SENDS][place].arg))
            found.append((Work(task.name, sent=json.dumps(_without(given, changing), sort_keys=True)), place))
        elif isinstance(place, str):  # else it is a @task, which its caller starts
            found.append((Work(task.name), None))
    for channel, value in channels.items():
        node = channel.rpartition(":")[2]
        if is_routing(channel) and channel != SENDS and node not in {task.name for task in tasks}:
            arrived = value[0] if isinstance(value, list | tuple) else value  # with defer=True, a flag comes second
            sources = sorted(arrived) if isinstance(arrived, set) else [channel]
            found += [(Work(node, waits_for=source), None) for source in sources]
    return found


def _without(value: Any, keys: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, keys) for key, item in value.items() if key not in keys}
    return value
