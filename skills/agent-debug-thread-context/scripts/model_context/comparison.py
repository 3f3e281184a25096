"""The stored messages beside the sent ones: which is which, and how large each is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.display.report import Field, Part, Report, Rows
from _shared.display.text import counted
from _shared.display.values import as_text, fields_of
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.events.histories import breaches
from _shared.events.messages import Message
from _shared.events.parser import read_message, read_part
from _shared.events.previews import MessageLine
from _shared.replay.reports import tally, with_origin
from _shared.replay.request_sizes import CHARS_A_TOKEN

from .reconstruction import Reconstruction

_SHORTEST_FOLDED = 8  # characters, for a stored text to count as part of a longer prompt
_STORED_LISTED = 30
_ADDED_LISTED = 8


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


def fates_of(stored: Sequence[Read], sent: Sequence[Read], paired: dict[int, int]) -> dict[int, str]:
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


@dataclass(frozen=True)
class Item:
    role: str
    content: Any
    tool_calls: Sequence[Any]
    chars: int
    attachments: int  # images, sounds and files, which `chars` leaves out
    fate: str  # stored: kept, altered, dropped or unknown; sent: system, summary, added, or the fate of its source
    position: int
    preview: Line


def report(found: Reconstruction, find: str | None, limit: int | None) -> Report:
    request = found.request
    stored = [Read.of(raw) for raw in found.stored]
    sent = [Read.of(raw) for raw in request.messages] if request else []
    stored_items, sent_items = _items(stored, sent, unsent="dropped" if request else "unknown")
    tools = [_tool(tool) for tool in request.tools] if request else []
    sides = {"stored": [*stored, *map(Read.of, found.later)], "sent": sent if request else None}
    unpaired = {side: _unpaired(reads) for side, reads in sides.items()}
    places = {side: _holding(reads, find) for side, reads in sides.items()} if find else {}
    data = {
        "is_reconstruction": request is not None,
        "call": found.about if request else f"none: {found.about}",
        "notes": found.notes,
        "request_misfits": found.misfits,
        "stored": len(stored) + len(found.later),
        "stored_at_call": len(stored),
        "stored_messages": stored_items,
        "sent": sent_items,
        "tools": tools,
        "unpaired": unpaired,
        "find": places or None,
        "mocked": found.mocked or [],
        "stopped": [],  # the guard's account replaces it
    }

    def parts() -> Iterator[Part]:
        yield Text("{}: {:.600}", "reconstruction" if request else "sent: unknown", found.about)
        before = f", {len(stored)} of them before this call" if found.later else ""
        yield f"stored: {counted(len(stored) + len(found.later), 'message')}{before}"
        if request:
            yield from _sent_parts(sent, [item.fate for item in stored_items], tools)
        for side, problems in unpaired.items():
            yield Field(f"unpaired tool calls, {side}", "unknown" if problems is None else Listed(problems, 500, "; "))
        if places:
            yield Text("find {!r:.80}: stored: {}; sent: {}", find, _where(places["stored"]), _where(places["sent"]))
        if found.mocked is not None:
            yield Field("mocked", tally(found.mocked))
        yield from (Text("note: {:.600}", note) for note in found.notes)
        yield from _listing("stored messages", stored_items, limit or _STORED_LISTED)
        if added := [item for item in sent_items if item.fate in ("added", "altered")]:
            title = "sent, and not stored in that form (by place in the request)"
            yield from _listing(title, added, limit or _ADDED_LISTED)

    check_code = 0 if request else 3
    if unpaired["sent" if request else "stored"] or (places and not places["sent"]):
        check_code = 1
    return with_origin(Report(data, parts(), check_code=check_code), found.origin)


def _items(stored: Sequence[Read], sent: Sequence[Read], unsent: str) -> tuple[list[Item], list[Item]]:
    paired = pairs(stored, sent)
    fates = fates_of(stored, sent, paired)
    stored_items = [_item(read, at, fates.get(at, unsent)) for at, read in enumerate(stored)]
    sent_items = [_item(read, at, fates[paired[at]] if at in paired else read.kind) for at, read in enumerate(sent)]
    return stored_items, sent_items


def _item(read: Read, at: int, fate: str) -> Item:
    message = read.message
    preview = MessageLine(read.raw, 70)
    return Item(message.role, message.content, message.requests, len(read.text), message.attachments, fate, at, preview)


def _tool(tool: Any) -> dict[str, Any]:
    fields = fields_of(tool) or {}
    name = (fields_of(fields.get("function")) or fields).get("name") or fields.get("type") or tool
    return {"name": str(name), "chars": len(as_text(tool))}


def _unpaired(reads: Sequence[Read] | None) -> list[str] | None:
    return None if reads is None else [str(breach) for breach in breaches(read.raw for read in reads)]


def _holding(reads: Sequence[Read] | None, text: str) -> list[int] | None:
    return None if reads is None else [at for at, read in enumerate(reads) if text.casefold() in read.text.casefold()]


def _sent_parts(sent: Sequence[Read], fates: Sequence[str], tools: Sequence[Mapping[str, Any]]) -> Iterator[Part]:
    counts = ", ".join(f"{fates.count(fate)} {fate}" for fate in ("kept", "altered", "dropped"))
    size = _size(sum(len(read.text) for read in sent))
    if attachments := sum(read.message.attachments for read in sent):
        size += f", and {attachments:,} images or files, which that leaves out"
    yield f"sent: {counted(len(sent), 'message')}, {size}; of the stored: {counts}"
    for label, kind in (("system prompt", "system"), ("summary", "summary")):
        texts = [Text("{}: {!r:.300}", _size(len(read.text)), read.text) for read in sent if read.kind == kind]
        yield Field(label, Listed(texts, 900, "; "))
    yield Field(
        "tools offered", Listed([Text("{:.100} ({:,} chars)", tool["name"], tool["chars"]) for tool in tools], 700)
    )


def _where(positions: Sequence[int] | None) -> Line:
    if positions is None:
        return "unknown"
    return Text("yes, at {}", Listed(map(str, positions), 100)) if positions else "no"


def _size(chars: int) -> str:
    return f"{chars:,} chars (about {-(-chars // CHARS_A_TOKEN):,} tokens, estimated)"


def _listing(title: str, items: Sequence[Item], limit: int) -> Iterator[Part]:
    """The newest stay longest."""
    yield f"{title}:" if items else Field(title, None)
    if earlier := items[:-limit]:
        fates = tally(item.fate for item in earlier)
        yield Text("  … {:,} earlier ({}); see --limit, --find and --json", len(earlier), fates)
    rows = [_row(item) for item in items[-limit:]]
    yield Rows(rows, noun="more messages", ranks=range(len(rows))[::-1])


def _row(item: Item) -> Line:
    fate = None if item.fate == "unknown" else item.fate
    attachments = f", {item.attachments} images or files" if item.attachments else ""
    return Joined(f"  [{item.position}]", fate, f"({item.chars:,} chars{attachments})", item.preview, separator=" ")
