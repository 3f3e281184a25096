"""Which source to read, and which part of it. The names are those of the flags."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from ..display.values import as_text
from .records import Event
from .releases import names_for
from .threads import Thread


@dataclass(frozen=True)
class Selection:
    thread_id: str | None = None
    since: datetime | None = None
    usual_window: timedelta | None = None  # of checkpoints, where nothing else narrows them
    until: datetime | None = None
    meta: Mapping[str, str] = field(default_factory=dict)
    most_threads: int = 20_000  # of checkpoints, the newest, where no time narrows them
    mentions: Sequence[str] = ()  # a thread that lacks one of these texts may be left out
    with_metadata: bool = False

    uses_index: bool = True  # if there is one
    may_be_out_of_date: bool = False  # an index may answer for a source that cannot be read
    index_command: str = ""  # that makes one for this source

    source: str | None = None  # checkpoints or traces
    prefers_database: bool = False  # over files and traces that only the settings name

    file: Sequence[str] | None = None
    max_mb: int | None = None
    log_table: Sequence[str] | None = None
    scan: bool = False  # a large table may be read whole
    columns: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None
    date_order: str | None = None

    url: str | None = None
    server: str | None = None
    service: str | None = None
    max_traces: int | None = None

    @property
    def names_one_source(self) -> bool:
        """Then no other record is read. --db is not among these flags: the tables in that database still count."""
        return bool(self.file or self.url or self.log_table or self.source)

    def part_of(self, thread: Thread) -> Thread:
        if self.meta:
            return thread.part(self.holds)
        return thread.part(self.is_in_window) if self.since or self.until else thread

    def holds(self, event: Event) -> bool:
        return self.is_in_window(event) and self._has_the_metadata(event)

    def is_in_window(self, event: Event) -> bool:
        """An event with no time is in every window."""
        start, end = self._window
        return event.time is None or start <= event.time <= end

    def spans(self, period: tuple[float, float] | None) -> bool:
        """Whether all events of a thread are in the window, given the times of its first and its last."""
        start, end = self._window
        return period is None or (start <= period[0] and period[1] <= end)

    @cached_property
    def _window(self) -> tuple[float, float]:
        return self.since.timestamp() if self.since else -math.inf, self.until.timestamp() if self.until else math.inf

    def _has_the_metadata(self, event: Event) -> bool:
        return all(_has_value(event.metadata or {}, key, value) for key, value in self.meta.items())


def _has_value(metadata: Mapping[str, Any], key: str, value: str) -> bool:
    return any(fold(as_text(metadata[name])) == fold(value) for name in names_for(key, metadata))


def fold(text: str) -> str:
    """For comparing in any letter case."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ß", "ss").replace("ς", "σ")  # noqa: RUF001
