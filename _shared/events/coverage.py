"""What was read of a source, and what was not. It is complete once its threads have been read."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from ..display.text import counted
from ..files.inputs import Skipped
from .records import OK, UNKNOWN
from .threads import Thread

NO_TIME = "calls with no time"
NO_USAGE = "model calls with no usage"
NO_INPUT_COUNT = "model calls with no count of input tokens"
NO_OUTPUT_COUNT = "model calls with no count of output tokens"
NO_ARGUMENTS = "tool calls whose arguments are hidden or not recorded"
NO_RESULT = "tool calls whose result is hidden or not recorded"
HIDDEN_REPLIES = "model replies that are hidden, so a call that never ran is not seen"


class Ability(StrEnum):
    """What a source can tell, beyond messages and calls."""

    STEPS = "steps"
    DUE_STEPS = "steps that were due and never ran"
    RAISED_ERRORS = "raised errors"
    INTERRUPTS = "interrupts"
    EVERY_MODEL_CALL = "model calls that left no message"


@dataclass
class Coverage:
    label: str = ""
    can_tell: set[Ability] = field(default_factory=set)
    forms: set[str] = field(default_factory=set)
    skipped: Skipped = field(default_factory=Skipped)
    lacks: Counter[str] = field(default_factory=Counter)
    remarks: dict[str, None] = field(default_factory=dict)
    limits: set[str] = field(default_factory=set)  # those remarks that a second record of every turn makes untrue
    disagreements: int = 0  # events on which two records differ
    first_disagreement: str = ""
    hidden: str | None = None  # why some of the source may be hidden from us
    is_unordered: bool = False  # rows may come in any order, so their times say what came first
    has_threads_in_order: bool = False  # as in an export, which has its source's
    has_times_without_zone: bool = False
    # Of a store that lists its threads
    threads_in_store: int | None = None
    threads_in_window: int | None = None
    usual_since: datetime | None = None  # where its window begins, if no flag says so
    threads_to_read: int = 0
    threads_read: int = 0
    last_activity: datetime | None = None  # if no thread is in the window

    def progress(self) -> str:
        return f"{self.threads_read:,} of {self.threads_to_read:,} threads" if self.threads_to_read else ""

    def remark(self, text: str) -> None:
        self.remarks[text] = None

    def limit(self, text: str) -> None:
        """A remark on what this record alone cannot tell."""
        self.remark(text)
        self.limits.add(text)

    def disagreement(self) -> str | None:
        if not self.disagreements:
            return None
        return f"the records disagree on {counted(self.disagreements, 'event')} (first at {self.first_disagreement})"

    def doubts(self) -> list[str]:
        """Why finding nothing proves nothing."""
        return [*(f"skipped {line}" for line in self.skipped.lost()), *filter(None, [self.hidden])]

    def add(self, thread: Thread) -> None:
        self.threads_read += 1
        self.skipped.add_doubts(thread.doubts)
        for event in thread.events:
            if event.disagreement:
                self.disagreements += 1
                self.first_disagreement = self.first_disagreement or f"{thread.id!r} #{event.seq}: {event.disagreement}"
        for call in thread.tool_calls:
            if call.arguments is None:
                self.lacks[NO_ARGUMENTS] += 1
            if call.result is None and call.outcome in (OK, UNKNOWN):
                self.lacks[NO_RESULT] += 1
            if call.time is None:
                self.lacks[NO_TIME] += 1
        for reply in thread.model_calls:
            if reply.usage is None:
                self.lacks[NO_USAGE] += 1
            elif reply.usage.input is None:
                self.lacks[NO_INPUT_COUNT] += 1
            elif reply.usage.output is None:
                self.lacks[NO_OUTPUT_COUNT] += 1
            if reply.time is None:
                self.lacks[NO_TIME] += 1
