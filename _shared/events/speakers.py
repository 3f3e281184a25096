"""Which words of a user's message are the user's. A runtime adds its own before and after them, or sends only those."""

import re
from typing import NamedTuple

from .messages import Message
from .runtimes.frameworks import CODING_AGENTS, IDE_CONTEXT, TAGS
from .runtimes.table import prompt_row

_OPENING = re.compile(r"\s*<([\w-]+)(?: [^<>\n]*)?>")
_CLOSING = re.compile(r"</([\w-]+)>\Z")


class Words(NamedTuple):
    before: str  # the runtime's
    users: str
    after: str  # the runtime's


def words_of(message: Message) -> Words:
    """Only the coding agents put their own texts and the user's into one message."""
    row = prompt_row(message.text)
    if (row and row not in CODING_AGENTS) or message.is_from_runtime:
        return Words(message.text, "", "")
    if message.role == "system" and not row:
        return Words("", message.text, "")
    before: list[str] = []
    users: list[str] = []
    after: list[str] = []
    for text in _texts(message):
        words = _split(text)
        (after if users else before).append(words.before)
        if words.users.strip():
            users.append(words.users)
        after.append(words.after)
    if not any(before) and not any(after):
        return Words("", message.text, "")
    return Words("".join(before).strip(), "".join(users).strip(), "".join(after).strip())


def _texts(message: Message) -> list[str]:
    parts = message.content if isinstance(message.content, list) else ()
    texts = [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]
    return texts if "".join(texts) == message.text else [message.text]


def _split(text: str) -> Words:
    start = 0
    while end := _end_of_block(text, start):
        start = end
    if prompt_row(text[start:].lstrip() if start else text):
        return Words(text, "", "")
    end = len(text)
    while (block := _start_of_block(text, start, end)) is not None:
        end = block
    return Words(text[:start], text[start:end], text[end:])


def _end_of_block(text: str, start: int) -> int | None:
    if context := IDE_CONTEXT.match(text, start):
        return context.end()
    opening = _OPENING.match(text, start)
    if opening is None or opening[1] not in TAGS:
        return None
    closing = f"</{opening[1]}>"
    found = text.find(closing, opening.end())
    return None if found < 0 else found + len(closing)


def _start_of_block(text: str, start: int, end: int) -> int | None:
    """Of one that ends the text, on lines of its own: inside a line, the user quotes it."""
    while end > start and text[end - 1].isspace():
        end -= 1
    closing = _CLOSING.search(text, max(start, end - 40), end)
    if closing is None or closing[1] not in TAGS:
        return None
    found = text.rfind(f"\n<{closing[1]}>", start, end)
    return None if found < 0 else found
