"""Which source to read, and which part of it. The names are those of the flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ..display.values import as_text
from .records import Event
from .threads import Thread


@dataclass(frozen=True)
class Selection:
    thread_id: str | None = None
    since: datetime | None = None
    usual_window: timedelta | None = None  # of checkpoints, where nothing else narrows them
    until: datetime | None = None
    meta: Mapping[str, str] = field(default_factory=dict)
    most_threads: int = 20_000  # of checkpoints, the newest, where no time narrows them
    mentions: Sequence[str] = ()  # a store may leave out a thread that certainly lacks one of these texts
    with_metadata: bool = False

    source: str | None = None  # checkpoints or traces
    prefers_database: bool = False  # over files and traces that only the settings name

    file: Sequence[str] | None = None
    max_mb: int | None = None
    log_table: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None
    date_order: str | None = None

    url: str | None = None
    server: str | None = None
    service: str | None = None
    max_traces: int | None = None

    def part_of(self, thread: Thread) -> Thread:
        return thread.part(self.holds) if self.since or self.until or self.meta else thread

    def holds(self, event: Event) -> bool:
        metadata = event.metadata or {}
        for key, value in self.meta.items():
            if key not in metadata or fold(as_text(metadata[key])) != fold(value):
                return False
        return self.is_in_window(event)

    def is_in_window(self, event: Event) -> bool:
        """An event with no time is in every window."""
        if event.time is None:
            return True
        is_early = self.since is not None and event.time < self.since.timestamp()
        return not is_early and (self.until is None or event.time <= self.until.timestamp())


def fold(text: str) -> str:
    """For comparing in any letter case."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ß", "ss").replace("ς", "σ")  # noqa: RUF001
