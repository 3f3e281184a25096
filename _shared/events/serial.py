"""Events as data: for JSON, for the table that `search --sql` asks, and for an export that reads back the same."""

import json
from collections.abc import Mapping
from typing import Any

from ..display.notes import NOTE_WORDS
from ..display.values import as_text
from ..files.json_stream import parsed
from ..times import epoch_seconds, from_epoch, stored_time
from .drafts import Draft
from .records import STEP, Event, Note
from .usage import UNKNOWN, ModelUsage, Usage, count, of_counts

FORMAT = 2
FORMAT_KEY = "events_format"
_COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "cache_write_1h_tokens")
_STRUCTURED = ("text", "arguments", "result", "metadata", "notes", "note_codes", "inner_usage")


def as_data(event: Event) -> dict[str, Any]:
    """Not masked yet. A step's `text` is the mapping of the keys that it wrote, until `flat` spells it."""
    usage = event.usage or UNKNOWN
    moment = from_epoch(event.time)
    notes = [NOTE_WORDS[note] for note in event.notes]
    return {
        "thread_id": event.thread_id,
        "turn": event.turn,
        "seq": event.seq,
        "time": moment.isoformat(timespec="microseconds") if moment else None,
        "seconds": event.seconds,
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
        "notes": [*notes, f"abandoned branch {event.branch}"] if event.branch else notes,
        "note_codes": [note.value for note in event.notes],
        "agent": event.agent,
        "run_id": event.run_id,
        "lane_id": event.lane or None,
        "branch_id": event.branch,
        "parent_seq": event.parent_seq,
        "reply_seq": event.asked_by.seq if event.asked_by else None,
        "calls_asked": event.requests,
        "location": event.where,
        "cache_write_1h_tokens": usage.cache_write_1h,
        "inner_usage": [{"model": part.model, **_counts(part.usage)} for part in usage.inner] or None,
        "disagreement": event.disagreement,
    }


def flat(masked: dict[str, Any]) -> dict[str, Any]:
    """Each column of one type, as a database needs it: what has a structure becomes JSON text."""
    spelled = {key: as_text(masked[key]) for key in _STRUCTURED if masked[key] is not None}
    return masked | spelled | {"result_is_json": not isinstance(masked["result"], str | None)}


def from_flat(row: Mapping[str, Any]) -> Draft:
    """Without its links to other events. Raises ValueError, LookupError or TypeError for a row that is no event."""
    event = Draft(
        kind=str(row["kind"]),
        thread_id=str(row["thread_id"]),
        turn=int(row["turn"]),
        seq=int(row["seq"]),
        time=epoch_seconds(stored_time(row["time"])),
        place="",
        position=str(row.get("location") or ""),
        run_id=_text(row.get("run_id")),
        agent=_text(row.get("agent")),
        name=_text(row.get("name")),
        seconds=None if row.get("seconds") is None else float(row["seconds"]),
        path=_text(row.get("path")),
        lane=str(row.get("lane_id") or ""),
        branch=_text(row.get("branch_id")),
        metadata=dict(parsed(row["metadata"])) if row.get("metadata") else None,
        notes=tuple(map(Note, parsed(row.get("note_codes")) or ())),
        stop_reason=_text(row.get("stop_reason")),
        requests=int(row.get("calls_asked") or 0),
        call_id=_text(row.get("call_id")),
        arguments=parsed(row.get("arguments")),
        result=json.loads(row["result"]) if row.get("result_is_json") else row.get("result"),
        outcome=_text(row.get("outcome")),
        exit_code=None if row.get("exit_code") is None else int(row["exit_code"]),
        disagreement=_text(row.get("disagreement")),
    )
    if event.kind != STEP:
        event.text = _text(row.get("text"))
    elif row.get("text") is not None:
        event.writes = dict(parsed(row["text"]))
    inner = (ModelUsage(_text(part["model"]), _usage_in(part)) for part in parsed(row.get("inner_usage")) or ())
    usage = _usage_in(row)._replace(inner=tuple(inner))
    event.usage = None if usage == UNKNOWN else usage
    return event


def _counts(usage: Usage) -> dict[str, int | None]:
    return dict(zip(_COUNTS, usage.counts, strict=True))


def _usage_in(row: Mapping[str, Any]) -> Usage:
    return of_counts(count(row.get(column)) for column in _COUNTS)


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
