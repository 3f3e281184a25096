"""The stored messages beside the sent ones."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.display import Display
from _shared.display.old_report import Report
from _shared.display.text import counted, listed
from _shared.display.values import as_text, fields_of
from _shared.events.histories import breaches
from _shared.events.previews import message_line
from _shared.replay.printing import report_of, tally

from . import matching
from .matching import Read
from .reconstruction import Reconstruction

_CHARS_A_TOKEN = 4


@dataclass(frozen=True)
class Item:
    role: str
    content: Any
    tool_calls: Sequence[Any]
    chars: int
    attachments: int  # images, sounds and files, which `chars` leaves out
    fate: str  # stored: kept, altered, dropped or unknown; sent: system, summary, added, or the fate of its source
    position: int


class _Comparison:
    def __init__(self, found: Reconstruction, find: str | None) -> None:
        self.found = found
        request = found.request
        self.stored = [Read.of(raw) for raw in found.stored]
        self.sent = [Read.of(raw) for raw in (request.messages if request else ())]
        paired = matching.pairs(self.stored, self.sent)
        fates = matching.fates(self.stored, self.sent, paired)
        unsent = "dropped" if request else "unknown"
        self.stored_items = [_item(read, at, fates.get(at, unsent)) for at, read in enumerate(self.stored)]
        self.sent_items = [
            _item(read, at, fates[paired[at]] if at in paired else read.kind) for at, read in enumerate(self.sent)
        ]
        self.tools = [
            {"name": _tool_name(tool), "chars": len(as_text(tool))} for tool in (request.tools if request else ())
        ]
        self.unpaired = {
            "stored": _unpaired([*found.stored, *found.later]),
            "sent": _unpaired(request.messages) if request else None,
        }
        self.places = None
        if find:
            everything = [*self.stored, *map(Read.of, found.later)]
            self.places = {"stored": _holding(everything, find), "sent": _holding(self.sent, find) if request else None}

    def data(self) -> dict[str, Any]:
        found = self.found
        return {
            "is_reconstruction": found.request is not None,
            "call": found.about if found.request else f"none: {found.about}",
            "notes": found.notes,
            "stored": len(self.stored) + len(found.later),
            "stored_at_call": len(self.stored),
            "stored_messages": self.stored_items,
            "sent": self.sent_items,
            "tools": self.tools,
            "unpaired": self.unpaired,
            "find": self.places,
            "mocked": found.mocked or [],
            "stopped": [],
        }

    def lines(self, args: argparse.Namespace, display: Display) -> Iterator[str]:
        found = self.found
        yield f"{'reconstruction' if found.request else 'sent: unknown'}: {display.text(found.about, 600)}"
        before = f", {len(self.stored)} of them before this call" if found.later else ""
        yield f"stored: {counted(len(self.stored) + len(found.later), 'message')}{before}"
        if found.request:
            yield from self._sent_lines(display)
        for side, problems in self.unpaired.items():
            shown = [*map(display.text, problems or ())]
            yield f"unpaired tool calls, {side}: {'unknown' if problems is None else listed(shown, 500, '; ')}"
        if self.places:
            verdicts = [f"{side}: {_where(positions)}" for side, positions in self.places.items()]
            yield f"find {display.preview(args.find, 80)}: {'; '.join(verdicts)}"
        if found.mocked is not None:
            yield f"mocked: {tally(found.mocked, display)}"
        yield from (f"note: {note}" for note in found.notes)
        yield from _listing("stored messages", self.stored_items, self.stored, args.limit, display)
        if added := [item for item in self.sent_items if item.fate in ("added", "altered")]:
            yield from _listing(
                "sent, and not stored in that form (by place in the request)", added, self.sent, 8, display
            )

    def _sent_lines(self, display: Display) -> Iterator[str]:
        fates = [item.fate for item in self.stored_items]
        counts = [f"{fates.count(fate)} {fate}" for fate in ("kept", "altered", "dropped")]
        size = _size(sum(item.chars for item in self.sent_items))
        if attachments := sum(item.attachments for item in self.sent_items):
            size += f", and {attachments:,} images or files, which that leaves out"
        yield f"sent: {counted(len(self.sent), 'message')}, {size}; of the stored: {listed(counts)}"
        for label, kind in (("system prompt", "system"), ("summary", "summary")):
            shown = [
                f"{_size(len(read.text))}: {display.preview(read.text, 300)}" for read in self.sent if read.kind == kind
            ]
            yield f"{label}: {listed(shown, 900, '; ')}"
        yield f"tools offered: {listed(['{name} ({chars:,} chars)'.format(**tool) for tool in self.tools], 700)}"

    def check_code(self) -> int:
        is_sent = self.found.request is not None
        if self.unpaired["sent" if is_sent else "stored"] or (self.places and not self.places["sent"]):
            return 1
        return 0 if is_sent else 3


def compare(found: Reconstruction, args: argparse.Namespace, display: Display) -> Report:
    comparison = _Comparison(found, args.find)
    return report_of(found.origin, comparison.data(), comparison.lines(args, display), comparison.check_code())


def _item(read: Read, position: int, fate: str) -> Item:
    message = read.message
    return Item(message.role, message.content, message.requests, len(read.text), message.attachments, fate, position)


def _tool_name(tool: Any) -> str:
    fields = fields_of(tool) or {}
    return str((fields_of(fields.get("function")) or fields).get("name") or fields.get("type") or tool)[:100]


def _unpaired(items: Sequence[Any]) -> list[str]:
    return [str(breach) for breach in breaches(items)]


def _holding(messages: Sequence[Read], text: str) -> list[int]:
    return [position for position, read in enumerate(messages) if text.casefold() in read.text.casefold()]


def _where(positions: list[int] | None) -> str:
    return "unknown" if positions is None else f"yes, at {listed([*map(str, positions)], 100)}" if positions else "no"


def _size(chars: int) -> str:
    return f"{chars:,} chars (about {-(-chars // _CHARS_A_TOKEN):,} tokens, estimated)"


def _listing(
    title: str, items: Sequence[Item], messages: Sequence[Read], limit: int, display: Display
) -> Iterator[str]:
    yield f"{title}:{'' if items else ' none'}"
    if len(items) > limit:
        fates = tally((item.fate for item in items[:-limit]), display)
        yield f"  … {len(items) - limit:,} earlier ({fates}); see --limit, --find and --json"
    for item in items[-limit:]:
        fate = "" if item.fate == "unknown" else f" {item.fate}"
        size = f"{item.chars:,} chars" + (f", {item.attachments} images or files" if item.attachments else "")
        yield f"  [{item.position}]{fate} ({size}) {message_line(messages[item.position].raw, display, 70)}"
