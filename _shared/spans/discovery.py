"""The trace files in a project, told by their content."""

import os
import re
from dataclasses import dataclass, field

from ..errors import SkillError
from ..files.decoding import unicode_in
from ..files.inputs import InputFile, Skipped
from ..files.project import changed_at, record_files
from ..settings import Backend
from .files import holds_spans

_LIKELY = re.compile(r"trace|span|otel|otlp|telemetry|jaeger|zipkin|tempo|phoenix|langsmith|langfuse", re.IGNORECASE)
_OTHER_SIGNALS = re.compile(r'"resource_?(Logs|Metrics)"', re.IGNORECASE)
_SPANS = re.compile(r'"resource_?Spans"', re.IGNORECASE)
_MOST_LIKELY = 5_000  # files that are opened, the newest first
_MOST_OTHERS = 200
_HEAD = 65_536


@dataclass
class FoundTraces:
    files: list[InputFile] = field(default_factory=list)  # the newest first
    unreadable: dict[str, SkillError] = field(default_factory=dict)  # those whose names promise traces

    def __bool__(self) -> bool:
        return bool(self.files or self.unreadable)


def find_trace_files(backend: Backend, max_mb: int) -> FoundTraces:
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
