"""Events as data: for JSON, for the table that `search --sql` asks, and for an export that reads back the same."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from ..display.notes import NOTE_WORDS
from ..display.values import as_text
from ..files.json_stream import parsed
from ..times import epoch_seconds, from_epoch, stored_time
from .drafts import Draft
from .records import STEP, Event, Note
from .usage import UNKNOWN, Usage, count

FORMAT = 1
FORMAT_KEY = "events_format"
_ABANDONED = "abandoned branch"


def in_order(events: Iterable[Event], by_time: bool) -> list[Event]:
    """The events of one thread and its subagents, numbered from 1. `by_time` is for rows that come in any order."""
    ordered = sorted(events, key=lambda event: event.seq)
    is_merged = len({event.thread_id for event in ordered}) > 1
    if (by_time or is_merged) and all(event.time is not None for event in ordered):
        ordered.sort(key=lambda event: event.time or 0)
    elif is_merged:
        ordered.sort(key=lambda event: event.thread_id)
    return [event._replace(seq=number) for number, event in enumerate(ordered, 1)]


def as_data(event: Event) -> dict[str, Any]:
    """Not masked yet. A step's `text` is the mapping of the keys that it wrote, until `flat` spells it."""
    usage, moment = event.usage or UNKNOWN, from_epoch(event.time)
    notes = [NOTE_WORDS[note] for note in event.notes]
    return {
        "thread_id": event.thread_id,
        "turn": event.turn,
        "seq": event.seq,
        "time": moment.astimezone(UTC).isoformat(timespec="microseconds") if moment else None,
        "seconds": None if event.seconds is None else round(event.seconds, 6),
        "kind": event.kind,
        "path": event.path,
        "name": event.name,
        "text": (event.writes or None) if event.kind == STEP else event.text,
        "call_id": event.call_id,
        "arguments": event.arguments,
        "result": event.result,
        "outcome": event.outcome,
        "exit_code": event.exit_code,
        "stop_reason": event.stop_reason,
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "metadata": event.metadata,
        "notes": [*notes, f"{_ABANDONED} {event.branch}"] if event.branch else notes,
        "agent": event.agent,
        "lane_id": event.lane or None,
        "branch_id": event.branch,
        "reply_seq": event.asked_by.seq if event.asked_by else None,
        "calls_asked": event.requests,
        "ending": event.ending,
        "location": event.where,
    }


def with_text(masked: dict[str, Any]) -> dict[str, Any]:
    return masked if masked["text"] is None else masked | {"text": as_text(masked["text"])}


def flat(masked: dict[str, Any]) -> dict[str, Any]:
    """Each column of one type, as a database needs it: what has a structure becomes JSON text."""
    spelled = {
        key: as_text(masked[key])
        for key in ("text", "arguments", "result", "metadata", "notes")
        if masked[key] is not None
    }
    return masked | spelled | {"result_is_json": not isinstance(masked["result"], str | None)}


def from_flat(row: Mapping[str, Any]) -> Draft:
    """Raises ValueError, LookupError or TypeError for a row that is no event."""
    moment: datetime | None = stored_time(row["time"])
    event = Draft(
        str(row["kind"]), str(row["thread_id"]), int(row["turn"]), int(row["seq"]), epoch_seconds(moment), "", ""
    )
    for name in ("path", "name", "call_id", "outcome", "stop_reason", "agent", "ending"):
        setattr(event, name, None if row.get(name) is None else str(row[name]))
    event.position = str(row.get("location") or "")
    event.seconds = None if row.get("seconds") is None else float(row["seconds"])
    event.exit_code = _whole(row.get("exit_code"))
    event.requests = int(row.get("calls_asked") or 0)
    event.lane = str(row.get("lane_id") or "")
    event.branch = row.get("branch_id") and str(row["branch_id"])
    event.arguments = parsed(row.get("arguments"))
    event.result = json.loads(row["result"]) if row.get("result_is_json") else row.get("result")
    event.metadata = dict(parsed(row["metadata"])) if row.get("metadata") else None
    written = parsed(row.get("notes")) or ()
    event.notes = tuple(note for note in Note if NOTE_WORDS[note] in written)
    if row.get("text") is not None and event.kind == STEP:
        event.writes = dict(parsed(row["text"]))
    elif row.get("text") is not None:
        event.text = str(row["text"])
    usage = Usage(*(count(row.get(f"{part}_tokens")) for part in ("input", "cache_read", "cache_write", "output")))
    event.usage = None if usage == UNKNOWN else usage
    return event


def _whole(value: Any) -> int | None:
    return None if value is None else int(value)
