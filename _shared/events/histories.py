"""A list of messages as a whole: where in a state it is, and whether its calls and results pair up."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..display.values import fields_of
from .pairing import OpenCalls
from .parser import read_message

_PREVIOUS = "__previous__"  # what an @entrypoint saved


@dataclass(frozen=True, slots=True)
class Unanswered:
    id: str | None
    name: str
    position: int  # of the message that made the call


@dataclass(frozen=True, slots=True)
class Unasked:
    """A result that answers no call."""

    id: str | None
    position: int


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(read_message(item) for item in (value[0], value[-1]))


def messages_keys(values: Mapping[str, Any], named: str | None) -> list[str]:
    """The key that the settings name, else `messages`, else each key that holds a conversation.

    A key may be a path into a value, such as `__previous__.messages`.
    """
    if named or "messages" in values:
        return [named or "messages"]
    candidates = [_PREVIOUS] if _PREVIOUS in values else list(values)
    found = [key for key in candidates if is_conversation(values[key])]
    inner = ((f"{key}.{name}", item) for key in candidates for name, item in (fields_of(values[key]) or {}).items())
    return found or [path for path, item in inner if is_conversation(item)]


def value_at(values: Mapping[str, Any], key: str) -> Any:
    if key in values:
        return values[key]
    value: Any = values
    for name in key.split("."):
        value = (fields_of(value) or {}).get(name)
    return value


def unpaired(items: Iterable[Any]) -> tuple[list[Unanswered], list[Unasked]]:
    waiting: OpenCalls[Unanswered] = OpenCalls()
    unasked = []
    for position, message in enumerate(map(read_message, items)):
        if message is None:
            continue
        for request in message.requests:
            waiting.ask(request.id, request.name, Unanswered(request.id, request.name, position), position)
        for result in message.results:
            if waiting.answer(result.id, result.name) is None:
                unasked.append(Unasked(result.id, position))
    return sorted(waiting, key=lambda call: call.position), unasked


def unanswered_calls(items: Iterable[Any]) -> list[Unanswered]:
    return unpaired(items)[0]
