"""What an agent did, whatever recorded it. The records are not frozen: a log holds millions."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Final

from ..files.inputs import Skipped
from .usage import Usage

OK: Final = "ok"
ERROR: Final = "error"
DECLINED: Final = "declined"  # by a person
UNANSWERED: Final = "unanswered"
UNKNOWN: Final = "unknown"  # the source records no results
OUTCOMES = (OK, ERROR, DECLINED, UNANSWERED, UNKNOWN)

NO_TIME = "calls with no time"
NO_USAGE = "model calls with no usage"
NO_ARGUMENTS = "tool calls whose arguments are hidden or not recorded"
NO_RESULT = "tool calls whose result is hidden or not recorded"


@dataclass(slots=True, eq=False)
class Record:
    run: str
    turn: int  # the user's
    time: float | None  # epoch seconds
    agent: str | None
    order: int  # within the run
    place: str  # with `position` after it, where in the source it stands
    position: int | str
    lane: str = field(default="", kw_only=True)  # tells parallel workers apart, and each run of an agent that is a tool

    @property
    def where(self) -> str:
        return f"{self.place}{self.position}"


@dataclass(slots=True, eq=False)
class ModelCall(Record):
    model: str | None
    usage: Usage | None
    requests: int = 0  # tool calls that it asked for
    text: str | None = None
    is_correction: bool = False  # more tokens for a call that was already given


@dataclass(slots=True, eq=False)
class ToolCall(Record):
    tool: str
    arguments: Any  # None: not recorded
    result: Any  # None: not recorded
    outcome: str
    exit_code: int | None = None
    asked_by: ModelCall | None = None
    tokens: int | None = None  # input and output of a model call that asked for this alone, in place of `asked_by`


@dataclass
class Notes:
    """What a source says about itself. It is complete once the records have been read."""

    forms: set[str] = field(default_factory=set)
    skipped: Skipped = field(default_factory=Skipped)
    lacks: Counter[str] = field(default_factory=Counter)
    remarks: dict[str, None] = field(default_factory=dict)
    is_unordered: bool = False  # rows may come in any order, so their times say what came first

    def note_lacks(self, record: Record) -> None:
        if record.time is None:
            self.lacks[NO_TIME] += 1
        if isinstance(record, ToolCall):
            if record.arguments is None:
                self.lacks[NO_ARGUMENTS] += 1
            if record.result is None and record.outcome in (OK, UNKNOWN):
                self.lacks[NO_RESULT] += 1
        elif isinstance(record, ModelCall) and record.usage is None:
            self.lacks[NO_USAGE] += 1
