"""One message, whatever shape it came in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..files.json_stream import parsed
from .usage import Usage

Fields = Mapping[str, Any]


class ToolRequest(NamedTuple):
    id: str | None
    name: str
    arguments: Any


class ToolResult(NamedTuple):
    id: str | None
    content: Any
    failed: bool | None = None  # as the source marks it
    name: str | None = None
    outcome: str | None = None  # where the source says more than whether it failed
    exit_code: int | None = None
    usage: Usage | None = None  # of another agent that the tool ran


@dataclass(slots=True)
class Message:
    role: str  # user, assistant, system, tool, remove, or what the source says
    id: str | None = None
    content: Any = None
    text: str = ""
    requests: list[ToolRequest] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    response_id: str | None = None  # the provider's, where `id` is the framework's
    model: str | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    author: str | None = None
    summary: str | None = None  # of earlier messages, which it replaces
    attachments: int = 0  # images, sounds and files
    unknown_parts: tuple[Any, ...] = ()
    is_malformed: bool = False  # it holds a call that the framework could not parse
    is_from_runtime: bool = False  # a user's message by its role, which its framework flags as its own
    is_hand_made: bool = False  # its framework marks a model's replies, and did not mark this one

    @property
    def answers(self) -> tuple[str | None, ...]:
        return tuple([result.id for result in self.results]) if self.results else ()

    @property
    def fingerprint(self) -> int:
        """Equal for a reply and for that reply sent back as history."""
        parts: list[Any] = [self.role, self.text]
        for call in self.requests:
            parts.append((call.id, call.name))
        for result in self.results:
            parts.append(result.id)
        return hash(tuple(parts))

    def say(self, text: Any) -> None:
        if isinstance(text, str):
            self.text += text

    def ask(self, call_id: Any, name: Any, arguments: Any) -> None:
        self.requests.append(ToolRequest(as_id(call_id), str(name), {} if arguments == "" else parsed(arguments)))

    def answer(
        self, call_id: Any, content: Any, failed: Any = None, name: Any = None, usage: Usage | None = None
    ) -> None:
        marked = None if failed is None else bool(failed)
        self.results.append(ToolResult(as_id(call_id), plain(content), marked, as_id(name), None, None, usage))


PartReader = Callable[[Message, Fields], None]


def as_id(value: Any) -> str | None:
    return None if value is None else str(value)


def first(fields: Fields, *keys: str) -> Any:
    """The value of the first key that has one."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def plain(content: Any) -> Any:
    """Text blocks as their text, so that a result is the same in every provider's envelope."""
    if not isinstance(content, list) or not content:
        return content
    texts = [block.get("text") if isinstance(block, dict) else None for block in content]
    return "\n".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else content


def text_part(message: Message, part: Fields) -> None:
    message.say(first(part, "text", "content"))


def attachment_part(message: Message, part: Fields) -> None:
    message.attachments += 1


def ignored_part(message: Message, part: Fields) -> None:
    """Such as the model's reasoning, which the user does not see."""
