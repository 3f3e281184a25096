"""Values on one line, with messages shown as a reader would say them."""

from typing import Any

from ..display import Display
from ..display.secret_names import is_secret_name
from ..display.text import counted, listed
from ..display.values import Stored
from .histories import is_conversation
from .parser import read_message


def brief(value: Any, display: Display, width: int, name: str | None = None) -> str:
    if is_conversation(value) and not (name and is_secret_name(name)):
        return f"{counted(len(value), 'message')}, last: {message_line(value[-1], display, width)}"
    return display.preview(value, width, name)


def message_line(value: Any, display: Display, width: int) -> str:
    """A message without its metadata; anything else as a literal."""
    message = read_message(value)
    if message is None:
        return display.preview(value, width)
    role = f"{message.role} ({value.name})" if isinstance(value, Stored) and "Chunk" in value.name else message.role
    parts = [display.text(role, 40)]
    if message.text or not message.requests:
        parts.append(display.preview(message.text or message.content, width))
    if message.requests:
        calls = [
            f"{display.text(call.name, 80)}({display.preview(call.arguments, width)})" for call in message.requests
        ]
        parts.append(f"calls {listed(calls, width)}")
    return " ".join(parts)
