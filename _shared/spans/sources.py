"""Where the traces are: a flag, a setting, or files in the project."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Protocol

from ..display.text import listed
from ..errors import SkillError
from ..events.coverage import Coverage
from ..events.dates import Dates
from ..events.selection import Selection
from ..files.decoding import unicode_in
from ..files.inputs import MAX_RECORD_MB, InputFile, Skipped, find_files
from ..files.project import changed_at, record_files
from ..settings import Backend
from ..times import zone
from .conventions import thread_keys
from .files import TraceFiles, holds_spans
from .records import Span

RECEIVED_FILE = "traces.jsonl"
_MAX_TRACES = 500
_LIKELY = re.compile(r"trace|span|otel|otlp|telemetry|jaeger|zipkin|tempo|phoenix|langsmith|langfuse", re.IGNORECASE)
_OTHER_SIGNALS = re.compile(r'"resource_?(Logs|Metrics)"', re.IGNORECASE)
_SPANS = re.compile(r'"resource_?Spans"', re.IGNORECASE)
_MOST_LIKELY = 5_000  # files that are opened, the newest first
_MOST_OTHERS = 200
_HEAD = 65_536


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


@dataclass
class FoundTraces:
    files: list[InputFile] = field(default_factory=list)  # the newest first
    unreadable: dict[str, SkillError] = field(default_factory=dict)  # those whose names promise traces

    def __bool__(self) -> bool:
        return bool(self.files or self.unreadable)


def find_trace_files(backend: Backend, max_mb: int) -> FoundTraces:
    """Those in the project, told by their content."""
    found = FoundTraces()
    if "traces" in backend.switched_off:
        return found
    paths = {path.resolve(): path for path in record_files(backend.folders)}.values()
    files = [
        InputFile(os.path.relpath(path, backend.root), path, max_mb * 10**6)
        for path in sorted(paths, key=changed_at, reverse=True)
    ]
    likely = [file for file in files if _LIKELY.search(file.name)]
    others = [file for file in files if not _LIKELY.search(file.name)]
    chosen = {*likely[:_MOST_LIKELY], *others[:_MOST_OTHERS]}
    for file in filter(chosen.__contains__, files):
        try:
            if _begins_with_spans(file):
                found.files.append(file)
        except SkillError as error:
            if _LIKELY.search(file.name):
                found.unreadable[file.name] = error
    return found


def _begins_with_spans(file: InputFile) -> bool:
    """A collector may write logs and metrics into the same file, or into files of their own."""
    with file.open(Skipped()) as stream:
        start = stream.peek(1)
    head = start[:_HEAD]
    if not head or not holds_spans(head):
        return False
    return not _OTHER_SIGNALS.search(unicode_in(head)) or bool(_SPANS.search(unicode_in(start)))
