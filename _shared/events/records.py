"""What an agent did, whatever recorded it."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any, Final, NamedTuple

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
WITHDRAWN: Final = "withdrawn"  # by the backend, on purpose, before it ran
UNANSWERED: Final = "unanswered"  # of a step: it never finished
UNKNOWN: Final = "unknown"  # the source records no results
OUTCOMES = (OK, ERROR, DECLINED, WITHDRAWN, UNANSWERED, UNKNOWN)


class Status(StrEnum):
    """How a thread or a run stands."""

    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    RUNNING = "running"
    NO_OUTCOME = "no recorded outcome"


class Note(StrEnum):
    """A fact about the record itself. Exports hold these codes, and `display/notes.py` has their words."""

    CUT = auto()
    FILTERED = auto()
    MALFORMED = auto()
    EMPTY = auto()
    ABORTED = auto()
    REJECTED = auto()
    FROM_RUNTIME = auto()
    NEVER_RAN = auto()
    CUT_SHORT = auto()
    CALL_AS_TEXT = auto()
    REPLACED = auto()
    REPLACEMENT = auto()
    REMOVED = auto()
    RUNNING = auto()
    CHANGED_NOTHING = auto()
    UNUSUAL = auto()
    NOT_A_MODEL_CALL = auto()
    MORE_TOKENS = auto()
    TURN_TOKENS = auto()  # its usage is the sum of several calls, so its input is no context's size
    MAY_HAVE_RUN_AGAIN = auto()
    RAN_AGAIN = auto()
    RAISED = auto()
    STEP_RAISED = auto()
    CAUGHT = auto()
    RECOVERED = auto()
    NEVER_APPLIED = auto()
    NOT_APPLIED_YET = auto()
    NOT_RECORDED = auto()
    STEP_TIME = auto()
    SHARED_STEP = auto()
    END_TIME = auto()
    HOLDS_STEPS = auto()
    HANDED_OVER = auto()
    CLEARED = auto()
    NEXT_IS_LOST = auto()
    PROMPT = auto()
    NOT_STORED = auto()


BAD_STOPS = (Note.CUT, Note.FILTERED, Note.MALFORMED, Note.EMPTY, Note.ABORTED, Note.REJECTED, Note.CALL_AS_TEXT)
NO_CALL_OF_ITS_OWN = frozenset({Note.NOT_A_MODEL_CALL, Note.MORE_TOKENS})


class Refusal(NamedTuple):
    """The runtime's own reply that what was called does not exist."""

    name: str
    kind: str  # tool or command
    offered: tuple[str, ...] = ()  # the tools that the reply says there are


class Event(NamedTuple):
    """One thing that happened. What its source does not hold is None."""

    kind: str
    thread_id: str
    turn: int  # the user's, from 1
    seq: int  # its place in the thread, from 1
    time: float | None = None  # epoch seconds at which it began
    place: str = ""  # with `position` after it, where in the source it stands
    position: int | str = ""
    run_id: str | None = None
    parent_seq: int | None = None  # of the call or step inside which it happened
    agent: str | None = None
    name: str | None = None  # of the tool, model, node or exception
    seconds: float | None = None
    path: str | None = None  # of the node: research/tools
    lane: str = ""  # the same for events that share a context; a parallel worker or an inner agent has its own
    branch: str | None = None  # the head of the abandoned branch that it is on
    metadata: Mapping[str, Any] | None = None
    notes: tuple[Note, ...] = ()
    text: str | None = None
    # Of a reply
    usage: Usage | None = None
    stop_reason: str | None = None
    requests: int = 0  # tool calls that it asked for
    # Of a tool call
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    outcome: str | None = None  # of a step and an interrupt too
    exit_code: int | None = None
    refusal: Refusal | None = None
    asked_by: "Event | None" = None
    # Of a step
    writes: Mapping[str, Any] | None = None
    # Of an event that an export masked: what `events/likeness.py` measured before that, by name
    unmasked: Mapping[str, Any] | None = None
    response_id: str | None = None  # the provider's, by which two records know one reply
    disagreement: str | None = None  # what one record of it says, and another does not
    tools: Mapping[str, str] | None = None  # that a model call was offered: by name, a digest of the definition

    @property
    def where(self) -> str:
        return f"{self.place}{self.position}"

    @property
    def is_model_call(self) -> bool:
        return self.kind == ASSISTANT and NO_CALL_OF_ITS_OWN.isdisjoint(self.notes)

    @property
    def is_billed(self) -> bool:
        """A model call, or tokens that a log gives for one later."""
        return self.kind == ASSISTANT and Note.NOT_A_MODEL_CALL not in self.notes

    def with_note(self, note: Note) -> "Event":
        return self if note in self.notes else self._replace(notes=(*self.notes, note))

    @property
    def bad_stop(self) -> Note | None:
        return next((note for note in self.notes if note in BAD_STOPS), None)


def graph_around(path: str | None) -> str:
    """The path of the graph that a node is in. The root graph's is empty."""
    return (path or "").rpartition("/")[0]
