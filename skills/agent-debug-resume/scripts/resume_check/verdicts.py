"""What is said of a thread."""

from dataclasses import dataclass, field
from datetime import datetime

from _shared.events.records import Status

READY, BLOCKED, UNKNOWN = "ready", "blocked", "unknown"
CAUTION = "caution"


@dataclass(frozen=True)
class Reason:
    weight: str  # BLOCKED, UNKNOWN or CAUTION
    kind: str  # the same for many threads
    detail: str = ""
    is_of_history: bool = False  # so --repair would mend it

    def __str__(self) -> str:
        return f"{'caution: ' if self.weight == CAUTION else ''}{self.kind}{f': {self.detail}' if self.detail else ''}"


@dataclass
class Verdict:
    thread_id: str
    status: Status
    time: datetime | None
    due: list[str] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        weights = {reason.weight for reason in self.reasons}
        return next((weight for weight in (BLOCKED, UNKNOWN) if weight in weights), READY)
