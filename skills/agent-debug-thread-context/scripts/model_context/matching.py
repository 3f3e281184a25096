"""Which sent message is which stored one, and how large each is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from _shared.display.values import as_text, fields_of
from _shared.events.messages import Message
from _shared.events.parser import read_message, read_part

_SHORTEST_FOLDED = 8  # characters, for a stored text to count as part of a longer prompt


@dataclass(frozen=True)
class Read:
    """A message, with all of it that the model reads as text."""

    raw: Any
    message: Message
    text: str

    @staticmethod
    def of(raw: Any) -> "Read":
        message = read_message(raw) or _guessed(raw)
        return Read(raw, message, _whole_text(message))

    @property
    def kind(self) -> str:
        """Of a message that was sent, and is not stored."""
        if self.message.summary is not None or "summary of" in self.message.text[:60].lower():
            return "summary"
        return "system" if self.message.role == "system" else "added"


def pairs(stored: Sequence[Read], sent: Sequence[Read]) -> dict[int, int]:
    """The stored position of each sent message: by id, else by its text, newest first, since trimming keeps the end."""
    positions: dict[Any, list[int]] = {}
    for position, read in enumerate(stored):
        for key in _keys(read):
            positions.setdefault(key, []).append(position)
    paired: dict[int, int] = {}
    taken: set[int] = set()
    for position, read in reversed(list(enumerate(sent))):
        candidates = (old for key in _keys(read) for old in reversed(positions.get(key, ())))
        match = next((old for old in candidates if old not in taken), None)
        if match is not None and (read.message.role == "system") == (stored[match].message.role == "system"):
            paired[position] = match
            taken.add(match)
    return paired


def fates(stored: Sequence[Read], sent: Sequence[Read], paired: dict[int, int]) -> dict[int, str]:
    """Kept or altered, for each stored message that was sent. A builder may fold the thread into one prompt."""
    found = {old: "kept" if stored[old].text == sent[new].text else "altered" for new, old in paired.items()}
    folded = "\n".join(read.text for position, read in enumerate(sent) if position not in paired)
    for position, read in enumerate(stored):
        text = read.message.text
        if position not in found and len(text) >= _SHORTEST_FOLDED and text in folded:
            found[position] = "kept"
    return found


def _keys(read: Read) -> list[tuple[str, Any]]:
    keys = (("id", read.message.id), ("answers", read.message.answers), ("text", read.text))
    return [key for key in keys if key[1]]


def _guessed(raw: Any) -> Message:
    """A pair such as ("user", "text"), or a chat service's own message."""
    fields = fields_of(raw) or {}
    if isinstance(raw, list) and len(raw) == 2:
        role, content = str(raw[0]), raw[1]
    else:
        role = next((str(fields[name]) for name in ("user", "author", "type") if name in fields), "unknown")
        content = fields.get("text", fields.get("parts", raw))
    return read_message({"role": role or "unknown", "content": content}) or Message(role, content=content)


def _whole_text(message: Message) -> str:
    """Attachments are left out: a provider does not charge for an image by the length of its base64."""
    parts = message.content if isinstance(message.content, list) else [message.content]
    texts = [_part_text(part) for part in parts if part]
    return "".join(texts) + "".join(f"{call.name}({as_text(call.arguments)})" for call in message.requests)


def _part_text(part: Any) -> str:
    alone = Message("user")
    if (fields := fields_of(part)) is None or not read_part(alone, fields):
        return as_text(part)
    if alone.attachments or alone.requests:
        return ""
    results = (_whole_text(Message("tool", content=result.content)) for result in alone.results)
    return alone.text or "".join(results) or as_text(part)
