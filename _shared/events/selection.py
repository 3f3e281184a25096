"""Which source to read, and which part of it. The names are those of the flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta


@dataclass(frozen=True)
class Selection:
    thread_id: str | None = None
    since: datetime | None = None
    usual_window: timedelta | None = timedelta(hours=24)  # of checkpoints, where nothing else narrows them
    with_metadata: bool = False

    source: str | None = None  # checkpoints or traces
    prefers_database: bool = False  # over files that only the settings name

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
