"""Trace files, recognised by content, and one thread's or trace's spans out of them without parsing the rest."""

import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import Literal

from ..display.text import counted, listed
from ..errors import NoEvents, Unreadable
from ..events.dates import Dates
from ..files.decoding import decode, unicode_in
from ..files.inputs import GZIP, ZSTD, InputFile, Skipped, expand
from ..files.json_stream import json_documents, parsed
from . import json_forms, phoenix_csv, protobuf
from .records import TRACE_ID, Span, hex_id

Keep = Callable[[bytes], bool] | None
_BINARY = re.compile(rb"[\x00-\x06\x10-\x12]")
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9._-]+")
_JSON_TRACE_ID = re.compile(rb'race_?[iI][dD]"\s*:\s*"([^"]{1,48})"')
_PROTOBUF_TRACE_ID = re.compile(rb"\x0a\x10(?=(.{16})\x12\x08)", re.DOTALL)
_LOWER_HEX = re.compile(rb"[0-9x]*[a-f][0-9a-f]*")
_FEW_TRACES = 8  # up to here, looking for each id is quicker than reading all ids
_FORMS = "OTLP, console output, or an export of Jaeger, Tempo, Zipkin, Phoenix, LangSmith or Langfuse"


# Each form's keys, all of them: a tool's arguments may well have an `operationName`.
_SPAN_KEYS = (
    r'"(resource_?[Ss]pans|resourceLogs|resourceMetrics|instrumentationLibrarySpans|scopeSpans)"\s*:\s*\[',
    r'"operationName"\s*: "spanID"\s*:',
    r'"(localEndpoint|tags)"\s*: "traceId"\s*: "id"\s*: "timestamp"\s*: "duration"\s*:',
    r'"run_type"\s*: "start_time"\s*: "(trace_id|parent_run_ids?|inputs|extra)"\s*:',
    r'"parentObservationId"\s*: "startTime"\s*:',
    r'"(parent_observation_id|usage_details)"\s*: "trace_id"\s*: "start_time"\s*: "type"\s*:',
    r'^\s*\{\s*"trace"\s*:\s*\{ "(projectId|observations)"\s*:',
    r'"context\.span_id"\s*: "start_time"\s*:',
    r'"string_value"\s*: "kvlist_value"\s*:',
    r'"context"\s*:\s*\{\s*"trace_id" "start_time"\s*:',
)


class TraceFiles:
    is_searchable = True

    def __init__(self, files: Sequence[InputFile], origin: str, dates: Dates) -> None:
        self.dates = dates  # for a CSV
        self.files = files
        self.origin = origin
        self.forms: set[str] = set()
        self.skipped = Skipped()

    @property
    def label(self) -> str:
        names = listed([file.name for file in self.files], 200)
        return f"{names} ({'; '.join(filter(None, (', '.join(sorted(self.forms)), self.origin))) or 'no spans'})"

    def everything(self, since: datetime | None = None) -> Iterator[Span]:
        """All spans: `since` is for sources that can filter whole traces."""
        spans = self.read()
        if (first := next(spans, None)) is None:
            what = self.files[0].name if len(self.files) == 1 else counted(len(self.files), "file")
            why = listed(self.skipped.lines(), 600, "; ") if self.skipped.found else "it is empty"
            refusal = Unreadable if self.skipped.found else NoEvents
            raise refusal(f"no spans in {what}: {why}", f"give {_FORMS}; if it is one, was the exporter flushed?")
        yield first
        yield from spans

    def of_thread(self, thread_id: str, holds: Callable[[Span], bool]) -> list[Span]:
        """Two passes, since some spans of a thread's traces carry no thread id."""
        needle = max(_NEVER_ESCAPED.findall(thread_id), key=len, default="").encode()
        return self.of_traces({span.trace_id for span in self.read(lambda data: needle in data) if holds(span)})

    def of_traces(self, trace_ids: Collection[str]) -> list[Span]:
        if not trace_ids:
            return []
        return [span for span in self.read(_mentioning(trace_ids)) if span.trace_id in trace_ids]

    def read(self, keep: Keep = None) -> Iterator[Span]:
        self.skipped = skipped = Skipped()
        for file in self.files:
            with file.open(skipped) as stream:
                if framing := _framing(stream.peek(1)[:65536]):
                    for number, data in enumerate(_frames(framing, file, stream, skipped), 1):
                        if keep is None or keep(data):
                            yield from self._message(data, f"{file.name}, message {number}")
                elif header := phoenix_csv.find_header(unicode_in(stream.peek(1)[:65536])):
                    self.forms.add("Phoenix CSV")
                    yield from phoenix_csv.spans_in(file, file.lines(stream), header, self.dates, skipped)
                else:
                    yield from self.read_json(file, file.lines(stream), keep=keep)

    def read_json(
        self,
        file: InputFile,
        lines: Iterator[str],
        before: int = 0,
        is_enough: Callable[[], bool] | None = None,
        keep: Keep = None,
    ) -> Iterator[Span]:
        for line, document in json_documents(file, lines, self.skipped, keep, before, is_enough):
            yield from json_forms.spans_in(document, f"{file.name}:{line}", self.skipped, self.forms)

    def _message(self, data: bytes, where: str) -> Iterator[Span]:
        if data.startswith(b"{"):
            return json_forms.spans_in(parsed(decode(data)), where, self.skipped, self.forms)
        return protobuf.spans_in(data, where, self.skipped, self.forms)


def begins_as_traces(stream: io.BufferedReader) -> bool:
    return holds_spans(stream.peek(1)[:65536] or b" ")


def form_of(stream: io.BufferedReader) -> Literal["frames", "CSV", "JSON"]:
    """Of a trace file."""
    head = stream.peek(1)[:65536]
    if _framing(head):
        return "frames"
    return "CSV" if phoenix_csv.find_header(unicode_in(head)) else "JSON"


def holds_spans(head: bytes) -> bool:
    """By the start of a file."""
    if framing := _framing(head):
        return framing == "fixed" or b"\x12\x08" in head
    text = unicode_in(head)
    return phoenix_csv.find_header(text) is not None or any(
        all(re.search(key, text) for key in keys.split()) for keys in _SPAN_KEYS
    )


def _framing(head: bytes) -> str | None:
    """What stands before each protobuf message: a 4-byte length (the collector), a varint, or none. None for text.

    Protobuf starts with a newline's byte, and JSON among other output may hold a stray control character.
    """
    if not _BINARY.search(head) or re.match(rb'\s*[{\[][\s{\[]*"\w|(\xff\xfe|\xfe\xff|\n\0)', head):
        return None
    if head[0] < 8 and head[4:].startswith((b"\n", b"{", ZSTD, GZIP)):
        return "fixed"
    if head[0] == 10:
        return "none"
    return "varint" if re.match(rb"[\x80-\xff]{0,4}[\x00-\x7f]\n", head) else None


def _mentioning(trace_ids: Collection[str]) -> Keep:
    try:
        raw = {bytes.fromhex(trace_id) for trace_id in trace_ids}
    except ValueError:
        return None
    # Jaeger drops leading zeros.
    in_hex = [trace_id.lstrip("0").encode() for trace_id in trace_ids]

    def keep(data: bytes) -> bool:
        if not data.startswith(b"{"):
            return not raw.isdisjoint(_PROTOBUF_TRACE_ID.findall(data))
        # One program wrote the line, so its first id tells how all are spelled.
        if len(raw) <= _FEW_TRACES and (first := _JSON_TRACE_ID.search(data)) and _LOWER_HEX.fullmatch(first[1]):
            return any(spelled in data for spelled in in_hex)
        found = {spelled.decode("latin-1").replace("\\/", "/") for spelled in _JSON_TRACE_ID.findall(data)}
        return any(hex_id(spelled, TRACE_ID) in trace_ids for spelled in found)

    return keep


def _frames(framing: str, file: InputFile, stream: io.BufferedReader, skipped: Skipped) -> Iterator[bytes]:
    """Each message. Without framing, that is one resource at a time."""

    def varint() -> bytes:
        found = b""
        while (byte := stream.read(1)) and len(found := found + byte) < 10 and byte[0] > 127:
            pass
        return found

    def value(spelled: bytes) -> int:
        return sum((byte & 127) << 7 * place for place, byte in enumerate(spelled))

    while prefix := stream.read(4) if framing == "fixed" else varint():
        length = varint() if framing == "none" else prefix
        size = int.from_bytes(length) if framing == "fixed" else value(length)
        if size > file.limit:
            raise file.too_large()
        data = stream.read(size)
        if len(data) < size or (framing == "none" and (prefix != b"\n" or not length)):
            skipped.add("cut or damaged protobuf or frame, after which nothing was read", file.name)
            return
        if data.startswith((ZSTD, GZIP)) and framing != "none":
            data = _expanded(data, file, skipped)
        yield prefix + length + data if framing == "none" else data


def _expanded(frame: bytes, file: InputFile, skipped: Skipped) -> bytes:
    data = bytearray()
    for piece in expand(io.BytesIO(frame), frame, lambda: skipped.add("cut or damaged compressed data", file.name)):
        data += piece
        if len(data) > file.limit:
            raise file.too_large()
    return bytes(data)
