"""What an agent did, whatever recorded it. Events are not frozen: a log holds millions."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Final

from .usage import Usage

USER: Final = "user"
SYSTEM: Final = "system"
ASSISTANT: Final = "assistant"
SUMMARY: Final = "summary"
TOOL: Final = "tool"
STEP: Final = "step"
ERROR: Final = "error"  # a kind, and an outcome
INTERRUPT: Final = "interrupt"
RESUME: Final = "resume"
KINDS = (USER, SYSTEM, ASSISTANT, SUMMARY, TOOL, STEP, ERROR, INTERRUPT, RESUME)

OK: Final = "ok"
DECLINED: Final = "declined"  # by a person
UNANSWERED: Final = "unanswered"  # of a step: it never finished
UNKNOWN: Final = "unknown"  # the source records no results
OUTCOMES = (OK, ERROR, DECLINED, UNANSWERED, UNKNOWN)

FINISHED: Final = "finished"
FAILED: Final = "failed"
INTERRUPTED: Final = "interrupted"
NO_OUTCOME: Final = "no recorded outcome"


class Note(StrEnum):
    """A fact about the record itself."""

    CUT = "cut off"
    FILTERED = "filtered"
    MALFORMED = "malformed"
    EMPTY = "empty"
    NOT_A_MODEL_CALL = "no model call"
    MORE_TOKENS = "more tokens of an earlier reply"
    MAY_HAVE_RUN_AGAIN = "may have run again"
    RAN_AGAIN = "the same call ran again"
    RAISED = "raised"
    STEP_RAISED = "its step raised"
    CAUGHT = "caught"
    RECOVERED = "a later attempt succeeded"
    NEVER_APPLIED = "never applied"
    NOT_APPLIED_YET = "not applied yet"
    NOT_RECORDED = "value not recorded"
    STEP_TIME = "time is its step's"
    SHARED_STEP = "shares its step"
    END_TIME = "time is when its step ended"
    HOLDS_STEPS = "holds other steps"
    HANDED_OVER = "left no record, and its caller went on"
    CLEARED = "cleared by an update"
    NEXT_IS_LOST = "the next record cannot be read"


BAD_STOPS = (Note.CUT, Note.FILTERED, Note.MALFORMED, Note.EMPTY)


@dataclass(slots=True, eq=False)
class Event:
    kind: str
    thread_id: str
    turn: int  # the user's, from 1
    seq: int  # grows within the thread
    time: float | None  # epoch seconds at which it began
    place: str  # with `position` after it, where in the source it stands
    position: int | str
    agent: str | None = None
    name: str | None = None  # of the tool, model, node or exception
    seconds: float | None = None
    path: str | None = None  # of the node: research/tools
    lane: str = ""  # tells parallel workers apart, and each run of an agent that is a tool
    branch: str | None = None  # the head of the abandoned branch that it is on
    metadata: Mapping[str, Any] | None = None
    notes: tuple[Note, ...] = ()
    text: str | None = None
    # Of a reply
    usage: Usage | None = None
    stop_reason: str | None = None
    requests: int = 0  # tool calls that it asked for
    # Of a tool call; None is not recorded
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    outcome: str | None = None  # of a step and an interrupt too
    exit_code: int | None = None
    asked_by: "Event | None" = None
    ending: str | None = None  # how the run stood after this event, where the source records that
    # Of a step
    writes: Mapping[str, Any] | None = None

    @property
    def where(self) -> str:
        return f"{self.place}{self.position}"

    @property
    def is_model_call(self) -> bool:
        return self.kind == ASSISTANT and Note.NOT_A_MODEL_CALL not in self.notes

    @property
    def bad_stop(self) -> Note | None:
        return next((note for note in self.notes if note in BAD_STOPS), None)

    def note(self, note: Note) -> None:
        if note not in self.notes:
            self.notes = (*self.notes, note)
