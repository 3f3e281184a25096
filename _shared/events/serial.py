"""Events as data: for JSON, for the table that `search --sql` asks, and for an export that reads back the same."""

import json
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from ..databases.temporary import storable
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


def _time(event: Event) -> str | None:
    moment = from_epoch(event.time)
    return moment.isoformat(timespec="microseconds") if moment else None


def _notes(event: Event) -> list[str]:
    notes = [NOTE_WORDS[note] for note in event.notes]
    return [*notes, f"abandoned branch {event.branch}"] if event.branch else notes


def _inner_usage(event: Event) -> list[dict[str, Any]] | None:
    return [{"model": part.model, **_counts(part.usage)} for part in (event.usage or UNKNOWN).inner] or None


_FIELDS: dict[str, Callable[[Event], Any]] = {
    "thread_id": attrgetter("thread_id"),
    "turn": attrgetter("turn"),
    "seq": attrgetter("seq"),
    "time": _time,
    "seconds": attrgetter("seconds"),
    "kind": attrgetter("kind"),
    "path": attrgetter("path"),
    "name": attrgetter("name"),
    "text": lambda event: (event.writes or None) if event.kind == STEP else event.text,
    "call_id": attrgetter("call_id"),
    "arguments": attrgetter("arguments"),
    "result": attrgetter("result"),
    "outcome": attrgetter("outcome"),
    "exit_code": attrgetter("exit_code"),
    "stop_reason": attrgetter("stop_reason"),
    "input_tokens": lambda event: (event.usage or UNKNOWN).input,
    "output_tokens": lambda event: (event.usage or UNKNOWN).output,
    "cache_read_tokens": lambda event: (event.usage or UNKNOWN).cache_read,
    "cache_write_tokens": lambda event: (event.usage or UNKNOWN).cache_write,
    "metadata": attrgetter("metadata"),
    "notes": _notes,
    "note_codes": lambda event: [note.value for note in event.notes],
    "agent": attrgetter("agent"),
    "run_id": attrgetter("run_id"),
    "lane_id": lambda event: event.lane or None,
    "branch_id": attrgetter("branch"),
    "parent_seq": attrgetter("parent_seq"),
    "reply_seq": lambda event: event.asked_by.seq if event.asked_by else None,
    "calls_asked": attrgetter("requests"),
    "location": attrgetter("where"),
    "cache_write_1h_tokens": lambda event: (event.usage or UNKNOWN).cache_write_1h,
    "inner_usage": _inner_usage,
    "disagreement": attrgetter("disagreement"),
}
COLUMNS = (*_FIELDS, "result_is_json")


def as_data(event: Event) -> dict[str, Any]:
    """Not masked yet. A step's `text` is the mapping of the keys that it wrote."""
    return {name: field_of(event) for name, field_of in _FIELDS.items()}


def column_of(masked: Sequence[Event], name: str) -> list[Any]:
    """Of one type, as a database needs it: what has a structure becomes JSON text."""
    if name == "result_is_json":
        return [not isinstance(event.result, str | None) for event in masked]
    cells = list(map(_FIELDS[name], masked))
    if name in _STRUCTURED:
        cells = _spelled(cells)
    return [storable(cell) if type(cell) is str and not cell.isascii() else cell for cell in cells]


def _spelled(values: Sequence[Any]) -> list[str | None]:
    """The events of a run share one object as their metadata, and most have no notes."""
    distinct = {id(value): value for value in values if value is not None and value != []}
    texts = {identity: as_text(value) for identity, value in distinct.items()}
    return [None if value is None else texts.get(id(value), "[]") for value in values]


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
