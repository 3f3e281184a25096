"""The stored messages beside the sent ones."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.display import Display
from _shared.display.text import counted, listed
from _shared.display.values import fields_of
from _shared.events.messages import Message, as_message, unanswered_calls
from _shared.events.previews import message_line
from _shared.replay.printing import Printable, tally

from .reconstruction import Reconstruction

_CHARS_A_TOKEN = 4


@dataclass(frozen=True)
class Item:
    role: str
    content: Any
    tool_calls: Sequence[Any]
    chars: int
    fate: str  # stored: kept, altered, dropped or unknown; sent: system, summary, added, or the fate of its source
    position: int


def compare(found: Reconstruction, args: argparse.Namespace, display: Display) -> Printable:
    request = found.request
    raw_sent = request.messages if request else []
    stored, sent = [_message(it) for it in found.stored], [_message(it) for it in raw_sent]
    pairs = _pairs(stored, sent)
    fates = {old: "kept" if _text(stored[old]) == _text(sent[new]) else "altered" for new, old in pairs.items()}
    # A builder may fold the thread into one prompt.
    folded = "\n".join(_text(it) for index, it in enumerate(sent) if index not in pairs)
    fates |= {
        index: "kept"
        for index, it in enumerate(stored)
        if index not in fates and len(it.text) > 7 and it.text in folded
    }
    stored_items = [
        _item(it, index, fates.get(index, "dropped" if request else "unknown")) for index, it in enumerate(stored)
    ]
    sent_items = [
        _item(it, index, fates[pairs[index]] if index in pairs else _kind(it, raw_sent[index]))
        for index, it in enumerate(sent)
    ]
    tools = [{"name": _tool_name(it), "chars": len(_json(it))} for it in (request.tools if request else ())]
    unpaired = {"stored": _unpaired([*found.stored, *found.later]), "sent": _unpaired(raw_sent) if request else None}
    places = None
    if args.find:
        everything = [*stored, *map(_message, found.later)]
        places = {"stored": _holding(everything, args.find), "sent": _holding(sent, args.find) if request else None}
    data = {
        "is_reconstruction": request is not None,
        "call": found.about,
        "notes": found.notes,
        "stored": len(stored) + len(found.later),
        "stored_at_call": len(stored),
        "stored_messages": stored_items,
        "sent": sent_items,
        "tools": tools,
        "unpaired": unpaired,
        "find": places,
        "mocked": found.mocked or [],
        "stopped": [],
    }
    about = display.text(found.about, 600)
    lines = [f"reconstruction: {about}" if request else f"sent: unknown: {about.removeprefix('none: ')}"]
    before = f", {len(stored)} of them before this call" if found.later else ""
    lines.append(f"stored: {counted(len(stored) + len(found.later), 'message')}{before}")
    if request:
        counts = [f"{sum(it.fate == fate for it in stored_items)} {fate}" for fate in ("kept", "altered", "dropped")]
        size = _size(sum(it.chars for it in sent_items))
        lines.append(f"sent: {counted(len(sent), 'message')}, {size}; of the stored: {listed(counts)}")
        for label, kind in (("system prompt", "system"), ("summary", "summary")):
            own = [it for it in sent_items if _kind(sent[it.position], raw_sent[it.position]) == kind]
            shown = [f"{_size(it.chars)}: {display.preview(_text(sent[it.position]), 300)}" for it in own]
            lines.append(f"{label}: {listed(shown, 900, '; ')}")
        lines.append(f"tools offered: {listed(['{name} ({chars:,} chars)'.format(**it) for it in tools], 700)}")
    for side, problems in unpaired.items():
        lines.append(f"unpaired tool calls, {side}: {'unknown' if problems is None else listed(problems, 500, '; ')}")
    if places:
        verdicts = [f"{side}: {_where(positions)}" for side, positions in places.items()]
        lines.append(f"find {display.preview(args.find, 80)}: {'; '.join(verdicts)}")
    if found.mocked is not None:
        lines.append(f"mocked: {tally(found.mocked, display)}")
    lines += [f"note: {note}" for note in found.notes]
    lines += _listing("stored messages", stored_items, found.stored, args.limit, display)
    added = [it for it in sent_items if it.fate in ("added", "altered")]
    lines += (
        _listing("sent, and not stored in that form (by place in the request)", added, raw_sent, 8, display)
        if added
        else []
    )
    is_bad = (unpaired["sent"] if request else unpaired["stored"]) or (places and not places["sent"])
    return Printable(found.origin, display.data(data), lines, 1 if is_bad else 0 if request else 3)


def _message(value: Any) -> Message:
    fields = fields_of(value) or {}
    if isinstance(value, list) and len(value) == 2:  # ("user", "text")
        return Message(str(value[0]), None, value[1])
    author = next((str(fields[name]) for name in ("role", "user", "author", "type") if name in fields), "unknown")
    return as_message(value) or Message(author, None, fields.get("text", fields.get("parts", value)))


def _json(value: Any) -> str:
    return json.dumps(Display(show_secrets=True).data(value), ensure_ascii=False)


def _text(message: Message) -> str:
    blocks = message.content if isinstance(message.content, list) else [message.content]
    texts = [
        (fields_of(it) or {}).get("text", it) for it in blocks if it and (fields_of(it) or {}).get("type") != "tool_use"
    ]
    calls = [
        f"{it.name}({it.arguments if isinstance(it.arguments, str) else _json(it.arguments)})"
        for it in message.requests
    ]
    return "".join(it if isinstance(it, str) else _json(it) for it in texts) + "".join(calls)


def _pairs(stored: Sequence[Message], sent: Sequence[Message]) -> dict[int, int]:
    """The stored position of each sent message: by id, else by its text, newest first, since trimming keeps the end."""
    free: dict[Any, list[int]] = {}
    for index, message in enumerate(stored):
        for key in (("id", message.id), ("answers", message.answers), ("text", _text(message))):
            if key[1]:
                free.setdefault(key, []).append(index)
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for index, message in reversed(list(enumerate(sent))):
        keys = (("id", message.id), ("answers", message.answers), ("text", _text(message)))
        match = next((old for key in keys for old in reversed(free.get(key, ())) if old not in taken), None)
        if match is not None and (message.role == "system") == (stored[match].role == "system"):
            pairs[index] = match
            taken.add(match)
    return pairs


def _kind(message: Message, raw: Any) -> str:
    marks = fields_of((fields_of(raw) or {}).get("additional_kwargs")) or {}
    is_summary = marks.get("lc_source") == "summarization" or "summary of" in message.text[:60].lower()
    return "summary" if is_summary else "system" if message.role in ("system", "developer") else "added"


def _item(message: Message, position: int, fate: str) -> Item:
    return Item(message.role, message.content, message.requests, len(_text(message)), fate, position)


def _tool_name(tool: Any) -> str:
    fields = fields_of(tool) or {}
    return str((fields_of(fields.get("function")) or fields).get("name") or fields.get("type") or tool)[:100]


def _unpaired(items: Sequence[Any]) -> list[str]:
    found = [f"call {it.name} [{it.id}] at {it.position} has no result" for it in unanswered_calls(items)]
    waiting: list[str | None] = []
    for position, message in enumerate(map(_message, items)):
        for answer in message.answers:
            if answer in waiting:
                waiting.remove(answer)
            else:
                found.append(f"result [{answer}] at {position} has no call")
        waiting += [call.id for call in message.requests]
    return found


def _holding(messages: Sequence[Message], text: str) -> list[int]:
    return [index for index, message in enumerate(messages) if text.casefold() in _text(message).casefold()]


def _where(positions: list[int] | None) -> str:
    return "unknown" if positions is None else f"yes, at {listed([*map(str, positions)], 100)}" if positions else "no"


def _size(chars: int) -> str:
    return f"{chars:,} chars (about {-(-chars // _CHARS_A_TOKEN):,} tokens, estimated)"


def _listing(title: str, items: Sequence[Item], raw: Sequence[Any], limit: int, display: Display) -> Iterator[str]:
    yield f"{title}:{'' if items else ' none'}"
    if len(items) > limit:
        fates = tally((it.fate for it in items[:-limit]), display)
        yield f"  … {len(items) - limit:,} earlier ({fates}); see --limit, --find and --json"
    for it in items[-limit:]:
        fate = "" if it.fate == "unknown" else f" {it.fate}"
        yield f"  [{it.position}]{fate} ({it.chars:,} chars) {message_line(raw[it.position], display, 70)}"
