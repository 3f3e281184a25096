"""What every detector gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from ..display.wording import Line

Evidence = TypeVar("Evidence", covariant=True)


@dataclass(frozen=True)
class Finding(Generic[Evidence]):
    kind: str
    summary: Line
    count: int
    threads: Sequence[str]  # the latest first
    first_seen: datetime | None
    last_seen: datetime | None
    evidence: Sequence[Evidence]  # the records that its skill shows
    command: str | None = None  # that digs in; whoever shows the finding knows the flags for it
