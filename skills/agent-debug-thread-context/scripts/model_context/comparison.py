"""The stored messages beside the sent ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.display.report import Field, Form, Part, Report, Rows
from _shared.display.text import counted
from _shared.display.values import as_text, fields_of
from _shared.display.wording import Joined, Line, Listed, Text
from _shared.events.histories import breaches
from _shared.events.previews import MessageLine
from _shared.replay.reports import report_of, tally

from . import matching
from .matching import Read
from .reconstruction import Reconstruction

_CHARS_A_TOKEN = 4
_STORED_LISTED = 30
_ADDED_LISTED = 8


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


@dataclass(frozen=True)
class Tool:
    name: str
    chars: int


@dataclass(frozen=True)
class Comparison:
    is_reconstruction: bool
    call: str
    why_unknown: str | None  # if there is no reconstruction
    notes: Sequence[Line]
    stored: int
    stored_at_call: int
    stored_messages: Sequence[Item]
    sent: Sequence[Item]
    system_prompts: Sequence[Line]
    summaries: Sequence[Line]
    tools: Sequence[Tool]
    unpaired: Mapping[str, Sequence[str] | None]  # under "stored" and "sent"
    find_text: str | None
    find: Mapping[str, Sequence[int] | None] | None  # its positions, under "stored" and "sent"
    was_replayed: bool
    mocked: Sequence[str]
    stopped: Sequence[str] = ()  # the guard's account replaces it


def report(found: Reconstruction, find: str | None, form: Form) -> Report:
    comparison = _compare(found, find)
    return report_of(found.origin, comparison, _parts(comparison, form.limit), _check_code(comparison))


def _compare(found: Reconstruction, find: str | None) -> Comparison:
    request = found.request
    stored = [Read.of(raw) for raw in found.stored]
    sent = [Read.of(raw) for raw in request.messages] if request else []
    paired = matching.pairs(stored, sent)
    fates = matching.fates(stored, sent, paired)
    unsent = "dropped" if request else "unknown"
    places = None
    if find:
        everything = [*stored, *map(Read.of, found.later)]
        places = {"stored": _holding(everything, find), "sent": _holding(sent, find) if request else None}
    return Comparison(
        is_reconstruction=request is not None,
        call=found.about if request else f"none: {found.about}",
        why_unknown=None if request else found.about,
        notes=found.notes,
        stored=len(stored) + len(found.later),
        stored_at_call=len(stored),
        stored_messages=[_item(read, at, fates.get(at, unsent)) for at, read in enumerate(stored)],
        sent=[_item(read, at, fates[paired[at]] if at in paired else read.kind) for at, read in enumerate(sent)],
        system_prompts=[_sized(read.text) for read in sent if read.kind == "system"],
        summaries=[_sized(read.text) for read in sent if read.kind == "summary"],
        tools=[_tool(tool) for tool in request.tools] if request else [],
        unpaired={
            "stored": _unpaired([*found.stored, *found.later]),
            "sent": _unpaired(request.messages) if request else None,
        },
        find_text=find,
        find=places,
        was_replayed=found.mocked is not None,
        mocked=found.mocked or [],
    )


def _item(read: Read, position: int, fate: str) -> Item:
    message = read.message
    preview = MessageLine(read.raw, 70)
    return Item(
        message.role, message.content, message.requests, len(read.text), message.attachments, fate, position, preview
    )


def _tool(tool: Any) -> Tool:
    fields = fields_of(tool) or {}
    name = (fields_of(fields.get("function")) or fields).get("name") or fields.get("type") or tool
    return Tool(str(name), len(as_text(tool)))


def _unpaired(items: Sequence[Any]) -> list[str]:
    return [str(breach) for breach in breaches(items)]


def _holding(messages: Sequence[Read], text: str) -> list[int]:
    return [position for position, read in enumerate(messages) if text.casefold() in read.text.casefold()]


def _check_code(comparison: Comparison) -> int:
    side = "sent" if comparison.is_reconstruction else "stored"
    if comparison.unpaired[side] or (comparison.find and not comparison.find["sent"]):
        return 1
    return 0 if comparison.is_reconstruction else 3


def _parts(comparison: Comparison, limit: int | None) -> Iterator[Part]:
    if comparison.is_reconstruction:
        yield Text("reconstruction: {:.600}", comparison.call)
    else:
        yield Text("sent: unknown: {:.600}", comparison.why_unknown)
    has_later = comparison.stored > comparison.stored_at_call
    before = f", {comparison.stored_at_call} of them before this call" if has_later else ""
    yield f"stored: {counted(comparison.stored, 'message')}{before}"
    if comparison.is_reconstruction:
        yield from _sent_parts(comparison)
    for side, problems in comparison.unpaired.items():
        yield Field(f"unpaired tool calls, {side}", "unknown" if problems is None else Listed(problems, 500, "; "))
    if places := comparison.find:
        verdicts = _where(places["stored"]), _where(places["sent"])
        yield Text("find {!r:.80}: stored: {}; sent: {}", comparison.find_text, *verdicts)
    if comparison.was_replayed:
        yield Field("mocked", tally(comparison.mocked))
    yield from (Text("note: {:.600}", note) for note in comparison.notes)
    yield from _listing("stored messages", comparison.stored_messages, limit or _STORED_LISTED)
    if added := [item for item in comparison.sent if item.fate in ("added", "altered")]:
        yield from _listing(
            "sent, and not stored in that form (by place in the request)", added, limit or _ADDED_LISTED
        )


def _sent_parts(comparison: Comparison) -> Iterator[Part]:
    fates = [item.fate for item in comparison.stored_messages]
    counts = ", ".join(f"{fates.count(fate)} {fate}" for fate in ("kept", "altered", "dropped"))
    size = _size(sum(item.chars for item in comparison.sent))
    if attachments := sum(item.attachments for item in comparison.sent):
        size += f", and {attachments:,} images or files, which that leaves out"
    yield f"sent: {counted(len(comparison.sent), 'message')}, {size}; of the stored: {counts}"
    yield Field("system prompt", Listed(comparison.system_prompts, 900, "; "))
    yield Field("summary", Listed(comparison.summaries, 900, "; "))
    tools = [Text("{:.100} ({:,} chars)", tool.name, tool.chars) for tool in comparison.tools]
    yield Field("tools offered", Listed(tools, 700))


def _where(positions: Sequence[int] | None) -> Line:
    if positions is None:
        return "unknown"
    return Text("yes, at {}", Listed(map(str, positions), 100)) if positions else "no"


def _size(chars: int) -> str:
    return f"{chars:,} chars (about {-(-chars // _CHARS_A_TOKEN):,} tokens, estimated)"


def _sized(text: str) -> Line:
    return Text("{}: {!r:.300}", _size(len(text)), text)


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
