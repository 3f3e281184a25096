"""Chat messages in LangChain's, OpenAI's or Anthropic's shape, as one record."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..display.values import Stored, fields_of

_ROLES = {"human": "user", "ai": "assistant"}
_MESSAGE_TYPES = {"human", "ai", "system", "tool", "function", "chat", "remove"}


@dataclass(frozen=True, slots=True)
class ToolRequest:
    id: str | None
    name: str
    arguments: Any


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    id: str | None
    content: Any
    requests: tuple[ToolRequest, ...] = ()
    answers: tuple[str | None, ...] = ()  # ids of the tool calls whose results it carries

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content if isinstance(self.content, str) else ""
        parts = [block.get("text") if isinstance(block, Mapping) else block for block in self.content]
        return "".join(part for part in parts if isinstance(part, str))


@dataclass(frozen=True, slots=True)
class Unanswered:
    id: str | None
    name: str
    position: int  # of the message that made the call


def as_message(value: Any) -> Message | None:
    fields = fields_of(value)
    if fields is None:
        return None
    role = fields.get("role") or fields.get("type")
    if isinstance(value, Stored) and "Message" in value.name and not fields.get("role"):
        by_class = value.name.partition("Message")[0].lower()
        role = by_class if by_class in _MESSAGE_TYPES or not isinstance(role, str) else role
    elif not ("role" in fields or str(role) in _MESSAGE_TYPES) or not fields.keys() & {"content", "tool_calls"}:
        return None
    role = role.payload if isinstance(role, Stored) else role  # an enum
    content = fields.get("content")
    blocks = _mappings(content)
    calls = _mappings(fields.get("tool_calls")) + _mappings(fields.get("invalid_tool_calls"))
    calls = calls or [block for block in blocks if block.get("type") == "tool_use"]
    answers = [_id(block.get("tool_use_id")) for block in blocks if block.get("type") == "tool_result"]
    if "tool_call_id" in fields and role == "tool":
        answers.append(_id(fields["tool_call_id"]))
    spelled = _ROLES.get(str(role), str(role))
    return Message(spelled, _id(fields.get("id")), content, tuple(map(_request, calls)), tuple(answers))


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(as_message(item) for item in (value[0], value[-1]))


def messages_keys(values: Mapping[str, Any], named: str | None) -> list[str]:
    """The key that the settings name, else `messages`, else each key that holds a conversation."""
    if named or "messages" in values:
        return [named or "messages"]
    return [key for key, value in values.items() if is_conversation(value)]


def unanswered_calls(items: Iterable[Any]) -> list[Unanswered]:
    """Calls with no later result. Some providers repeat ids, so a result answers the latest open call with its id."""
    open_calls: dict[str | None, list[Unanswered]] = {}
    for position, item in enumerate(items):
        if message := as_message(item):
            for answered in message.answers:
                if open_calls.get(answered):
                    open_calls[answered].pop()
            for request in message.requests:
                open_calls.setdefault(request.id, []).append(Unanswered(request.id, request.name, position))
    return sorted((call for calls in open_calls.values() for call in calls), key=lambda call: call.position)


def _mappings(items: Any) -> list[Mapping[Any, Any]]:
    return [fields for item in items if (fields := fields_of(item))] if items and isinstance(items, list) else []


def _id(value: Any) -> str | None:
    return None if value is None else str(value)


def _request(call: Mapping[Any, Any]) -> ToolRequest:
    function = fields_of(call.get("function")) or call
    arguments = next((function[name] for name in ("args", "arguments", "input") if name in function), None)
    return ToolRequest(_id(call.get("id")), str(function.get("name")), arguments)
