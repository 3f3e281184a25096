"""Tool calls and model calls, as `Activity.records` gives them to users' own skills."""

from dataclasses import dataclass, field
from typing import Any

from ..events.records import DECLINED, ERROR, OK, OUTCOMES, TOOL, UNANSWERED, UNKNOWN, Event, Note
from ..events.usage import Usage

__all__ = ["DECLINED", "ERROR", "OK", "OUTCOMES", "UNANSWERED", "UNKNOWN", "ModelCall", "Record", "ToolCall"]


@dataclass(slots=True, eq=False)
class Record:
    run: str
    turn: int
    time: float | None
    agent: str | None
    order: int
    place: str
    position: int | str
    lane: str = field(default="", kw_only=True)

    @property
    def where(self) -> str:
        return f"{self.place}{self.position}"


@dataclass(slots=True, eq=False)
class ModelCall(Record):
    model: str | None
    usage: Usage | None
    requests: int = 0
    text: str | None = None
    is_correction: bool = False  # more tokens for a call that was already given


@dataclass(slots=True, eq=False)
class ToolCall(Record):
    tool: str
    arguments: Any
    result: Any
    outcome: str
    exit_code: int | None = None
    asked_by: ModelCall | None = None
    tokens: int | None = None


def record_of(event: Event) -> Record | None:
    common = (event.thread_id, event.turn, event.time, event.agent, event.seq, event.place, event.position)
    if event.is_model_call:
        is_correction = Note.MORE_TOKENS in event.notes
        return ModelCall(
            *common, event.name, event.usage, event.requests, event.text or None, is_correction, lane=event.lane
        )
    if event.kind != TOOL:
        return None
    call = ToolCall(*common, event.name or "", event.arguments, event.result, event.outcome or UNKNOWN, lane=event.lane)
    call.exit_code = event.exit_code
    if event.asked_by and isinstance(reply := record_of(event.asked_by), ModelCall):
        call.asked_by = reply
    return call
