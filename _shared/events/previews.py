"""Values on one line, with messages shown as a reader would say them."""

from dataclasses import dataclass
from typing import Any

from ..display.secret_names import is_secret_name
from ..display.showing import Display, Wording
from ..display.text import counted, listed
from ..display.values import Stored
from .histories import is_conversation
from .parser import read_message


@dataclass(frozen=True, eq=False)
class Brief(Wording):
    """A conversation as its length and its last message; anything else as a literal."""

    value: Any
    width: int | None = None
    key: str | None = None  # that holds the value; one such as `api_key` hides it

    def worded(self, display: Display) -> str:
        if not is_conversation(self.value) or (self.key and is_secret_name(self.key)):
            return display.preview(self.value, self.width, self.key)
        last = MessageLine(self.value[-1], self.width).worded(display)
        return f"{counted(len(self.value), 'message')}, last: {last}"


@dataclass(frozen=True, eq=False)
class MessageLine(Wording):
    """A message without its metadata; anything else as a literal."""

    value: Any
    width: int | None = None

    def worded(self, display: Display) -> str:
        width = self.width or display.width
        message = read_message(self.value)
        if message is None:
            return display.preview(self.value, width)
        is_chunk = isinstance(self.value, Stored) and "Chunk" in self.value.name
        parts = [display.text(f"{message.role} ({self.value.name})" if is_chunk else message.role, 40)]
        if message.text or not message.requests:
            parts.append(display.preview(message.text or message.content, width))
        if message.requests:
            calls = [
                f"{display.text(call.name, 80)}({display.preview(call.arguments, width)})" for call in message.requests
            ]
            parts.append(f"calls {listed(calls, width)}")
        return " ".join(parts)
