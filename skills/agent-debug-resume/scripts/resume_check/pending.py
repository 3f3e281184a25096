"""The work that lies ahead of a thread, so that it can be compared before and after an update."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from _shared.checkpoints.langgraph.entries import SENDS
from _shared.checkpoints.langgraph.steps import target_of
from _shared.display import Display
from _shared.display.values import inert


@dataclass(frozen=True)
class Work:
    node: str
    sent: str | None = None  # the input that a Send gives it
    waits_for: str | None = None  # of a join or a deferred node that is not due yet: who has arrived
    send_index: int | None = field(default=None, compare=False)  # an update may put its Send in another place


def pending(graph: Any, config: Mapping[str, Any], finished: Collection[str], messages_key: str) -> list[Work]:
    """`finished` are the ids of tasks. The history in a Send's input is left out, since a repair changes it."""
    channels = graph.checkpointer.get_tuple(config).checkpoint["channel_values"]
    tasks = graph.get_state(config).tasks
    managed = [name for name, channel in graph.channels.items() if isinstance(channel, type)]
    found = []
    for task in tasks:
        if task.id in finished:
            continue
        match task.path[1]:
            case int(index):
                sent = _comparable(channels[SENDS][index].arg, {messages_key, *managed})
                found.append(Work(task.name, sent=sent, send_index=index))
            case str():  # anything else is a @task, which its caller starts
                found.append(Work(task.name))
    return [*found, *_not_due_yet(channels, {task.name for task in tasks})]


def _not_due_yet(channels: Mapping[str, Any], due: Collection[str]) -> Iterator[Work]:
    for channel, value in channels.items():
        node = target_of(channel)
        if node is None or node in due:
            continue
        arrived = value[0] if isinstance(value, list | tuple) else value  # with defer=True, a flag comes second
        sources = sorted(arrived) if isinstance(arrived, set) else [channel]
        yield from (Work(node, waits_for=source) for source in sources)


def _comparable(value: Any, left_out: Collection[str]) -> str:
    data = Display(show_secrets=True).data(inert(value))
    return json.dumps(_without(data, left_out), sort_keys=True)


def _without(value: Any, keys: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, keys) for key, item in value.items() if key not in keys}
    return value
