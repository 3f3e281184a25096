"""Where the traces are: a flag, a setting, or files in the project."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from pathlib import Path
from typing import Protocol

from ..display.text import listed
from ..events.coverage import Coverage
from ..events.dates import Dates
from ..events.selection import Selection
from ..files.inputs import MAX_RECORD_MB, Skipped, find_files
from ..settings import Backend
from ..times import zone
from .conventions import thread_keys
from .discovery import find_trace_files
from .files import TraceFiles
from .records import Span

RECEIVED_FILE = "traces.jsonl"
_MAX_TRACES = 500


class SpanSource(Protocol):
    skipped: Skipped
    is_searchable: bool  # reading all of it costs no more than reading a part

    @property
    def label(self) -> str: ...

    def everything(self, since: datetime | None = None) -> Iterator[Span]:
        """Never nothing: a source without spans is refused, with the cause. It may give older ones than `since`."""

    def of_thread(self, thread_id: str, holds: Callable[[Span], bool]) -> list[Span]:
        """The whole of each trace in which a span `holds` the thread."""

    def of_traces(self, trace_ids: Collection[str]) -> list[Span]: ...


def find_spans(backend: Backend, selection: Selection, dates: Dates | None = None) -> SpanSource | None:
    max_mb = selection.max_mb or MAX_RECORD_MB
    dates = dates or Dates(Coverage(), zone(selection.timezone) if selection.timezone else None, selection.date_order)
    if selection.file:
        return TraceFiles(find_files(selection.file, Path.cwd(), max_mb), "", dates)
    setting = backend.settings.get("traces")
    if selection.url or is_a_server(backend):
        return _server(backend, selection, selection.url or backend.get("traces"), max_mb)
    if setting:
        return TraceFiles(find_files(setting.values, setting.base, max_mb), setting.origin, dates)
    found = find_trace_files(backend, max_mb)
    if found.unreadable and not found.files:
        raise next(iter(found.unreadable.values()))
    unread = f"; cannot be read: {listed(list(found.unreadable), 100)}" if found.unreadable else ""
    return TraceFiles(found.files, f"found in the backend's folder{unread}", dates) if found else None


def is_a_server(backend: Backend) -> bool:
    return "://" in (backend.get("traces") or "")


def _server(backend: Backend, selection: Selection, url: str, max_mb: int) -> SpanSource:
    from ..host import http
    from . import servers

    client = http.Client(url, backend.environment, backend.timeout, max_mb * 10**6)
    kind = servers.SERVERS[selection.server] if selection.server else servers.recognise(client)
    service = selection.service or backend.get("trace_service")
    keys = thread_keys(backend.get("thread_attribute"))
    return kind(client, service, keys, selection.since, selection.max_traces or _MAX_TRACES)
