"""What was read of a source, and what was not. It is complete once its threads have been read."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from ..display.text import counted
from ..display.values import fields_of
from ..files.inputs import Doubt, Skipped
from .records import OK, UNKNOWN
from .threads import Thread

NO_TIME = "calls with no time"
NO_USAGE = "model calls with no usage"
NO_INPUT_COUNT = "model calls with no count of input tokens"
NO_OUTPUT_COUNT = "model calls with no count of output tokens"
NO_ARGUMENTS = "tool calls whose arguments are hidden or not recorded"
NO_RESULT = "tool calls whose result is hidden or not recorded"
HIDDEN_REPLIES = "model replies that are hidden, so a call that never ran is not seen"
_CALL_WORDS = re.compile(r"(?i)(tool|function)[_-]?(call|use|name|result|response|return|invocation)|^observation$")


class Ability(StrEnum):
    """What a source can tell, beyond messages and calls."""

    STEPS = "steps"
    DUE_STEPS = "steps that were due and never ran"
    RAISED_ERRORS = "raised errors"
    INTERRUPTS = "interrupts"
    EVERY_MODEL_CALL = "model calls that left no message"


class Tally(NamedTuple):
    """What one thread adds to the coverage."""

    lacks: Mapping[str, int] = {}
    doubts: tuple[Doubt, ...] = ()
    remarks: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    disagreements: int = 0
    first_disagreement: str = ""

    @property
    def has_loss(self) -> bool:
        return any(doubt.loses_data for doubt in self.doubts)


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
    threads_passed_over: int = 0  # that were read, and lack a text that the selection asks for
    passed_over_outside: int = 0  # those of them with no event in its times
    last_activity: datetime | None = None  # if no thread is in the window
    out_of_date: str | None = None  # why the threads are those of an index that could not be refreshed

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
        return [*(f"skipped {line}" for line in self.skipped.lost()), *filter(None, [self.hidden, self.out_of_date])]

    def add(self, tally: Tally) -> None:
        for what in tally.lacks:
            self.lacks[what] += tally.lacks[what]
        self.skipped.add_doubts(tally.doubts)
        for text in tally.remarks:
            self.remark(text)
        self.limits.update(tally.limits)
        self.disagreements += tally.disagreements
        self.first_disagreement = self.first_disagreement or tally.first_disagreement

    def with_tallies(self, threads: Iterator[Thread]) -> Iterator[tuple[Thread, Tally]]:
        """What a reader notes here while it makes a thread comes with that thread instead, so that both can be kept."""
        while True:
            before = self.lacks, self.skipped, self.remarks, self.limits
            self.lacks, self.skipped, self.remarks, self.limits = Counter(), Skipped(), {}, set()
            try:
                thread = next(threads, None)
                doubts = tuple(self.skipped.found.values())
                noted = Tally(dict(self.lacks), doubts, tuple(self.remarks), tuple(sorted(self.limits)))
            finally:
                self.lacks, self.skipped, self.remarks, self.limits = before
            if thread is None:
                self.add(noted)
                return
            yield thread, noted


def tally_of(thread: Thread, noted: Tally) -> Tally:
    """`noted` is what its reader said of it."""
    lacks: list[str] = []
    for call in thread.tool_calls:
        if call.arguments is None:
            lacks.append(NO_ARGUMENTS)
        if call.result is None and call.outcome in (OK, UNKNOWN):
            lacks.append(NO_RESULT)
        if call.time is None:
            lacks.append(NO_TIME)
    for reply in thread.model_calls:
        if reply.usage is None:
            lacks.append(NO_USAGE)
        elif reply.usage.input is None:
            lacks.append(NO_INPUT_COUNT)
        elif reply.usage.output is None:
            lacks.append(NO_OUTPUT_COUNT)
        if reply.time is None:
            lacks.append(NO_TIME)
    differing = [event for event in thread.events if event.disagreement]
    return Tally(
        lacks=dict(Counter(noted.lacks) + Counter(lacks)) if lacks else noted.lacks,
        doubts=(*noted.doubts, *thread.doubts),
        remarks=noted.remarks,
        limits=noted.limits,
        disagreements=len(differing),
        first_disagreement=f"{thread.id!r} #{differing[0].seq}: {differing[0].disagreement}" if differing else "",
    )


def holds_calls(value: Any, depth: int = 3) -> bool:
    """Whether a value in an unknown shape speaks of tool calls, by its keys or its type."""
    if isinstance(value, list):
        return depth > 0 and any(holds_calls(item, depth - 1) for item in value[:50])
    for key, item in (fields_of(value) or {}).items():
        word = item if key in ("type", "kind", "part_kind") else key
        if item and isinstance(word, str) and _CALL_WORDS.search(word[:100]):
            return True
        if depth > 0 and holds_calls(item, depth - 1):
            return True
    return False


def kind_of(record: Any) -> str | None:
    """What a record calls itself."""
    fields: Mapping[str, Any] = fields_of(record) or {}
    return next((fields[key] for key in ("type", "kind", "event") if isinstance(fields.get(key), str)), None)
