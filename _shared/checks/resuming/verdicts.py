"""What is said of a thread."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ...events.records import Status

READY = "ready"
BLOCKED = "blocked"
UNKNOWN = "unknown"
CAUTION = "caution"


@dataclass(frozen=True)
class Reason:
    weight: str  # BLOCKED, UNKNOWN or CAUTION
    kind: str  # the same for many threads
    detail: str = ""
    is_of_history: bool = False  # so --repair would mend it
    unanswered_call: str | None = None  # its tool

    def __str__(self) -> str:
        text = f"{self.kind}: {self.detail}" if self.detail else self.kind
        return f"caution: {text}" if self.weight == CAUTION else text


@dataclass(frozen=True)
class Verdict:
    thread_id: str
    status: Status
    time: datetime | None
    due: Sequence[str]
    reasons: Sequence[Reason]

    @property
    def verdict(self) -> str:
        weights = {reason.weight for reason in self.reasons}
        return next((weight for weight in (BLOCKED, UNKNOWN) if weight in weights), READY)
