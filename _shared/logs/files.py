"""Log files, each recognised by its content."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..events.ledger import Ledger
from ..events.records import Record
from ..files.inputs import InputFile, decode_line
from ..files.json_stream import json_documents
from ..spans.files import is_binary
from . import claude_code, codex
from .columns import USUAL, find_columns, is_activity
from .message_logs import MessageLogs, is_message, messages_in, wrapped
from .rows import Rows, Shape

# Each form's keys, all of them: a tool's arguments may well have an `operationName`.
_SPAN_KEYS = (
    rb'"(resource_?[Ss]pans|resourceLogs|resourceMetrics|instrumentationLibrarySpans|scopeSpans)"\s*:\s*\[',
    rb'"operationName"\s*: "spanID"\s*:',
    rb'"(localEndpoint|tags)"\s*: "traceId"\s*: "id"\s*: "timestamp"\s*: "duration"\s*:',
    rb'"string_value"\s*: "kvlist_value"\s*:',
    rb'"context"\s*:\s*\{\s*"trace_id" "start_time"\s*:',
)
_TITLE_ROWS = 30
_TOTALS = re.compile(r"(?i)\s*(?:(?:grand |sub-?)?total[se]?|sum(?:me|a)?|gesamt)[\W\d]*")
_SHAPES = 1000


def holds_spans(head: bytes) -> bool:
    has_keys = any(all(re.search(key, head) for key in keys.split()) for keys in _SPAN_KEYS)
    return has_keys or (is_binary(head) and (head[0] < 8 or b"\x12\x08" in head))


def _is_call(document: dict[str, Any]) -> bool:
    """A row that names its tool and arguments is one, even if it has a `role` or holds messages."""
    return not document.keys().isdisjoint(("tool", "tool_name", "toolName")) and "arguments" in find_columns(
        document, {}
    )


def _is_totals(row: Sequence[str], shape: Shape, width: int) -> bool:
    """A spreadsheet's sums, which would double the tokens. A call of a tool named `sum` has arguments or a time."""
    if not _TOTALS.fullmatch("".join(row)):
        return False
    fields = dict(zip(USUAL, shape.pick((*map(str.strip, row), *[None] * (width + 1))), strict=True))
    return not (fields["arguments"] or fields["time"])


class LogFiles:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.notes = rows.notes
        self.ledger = Ledger(self.notes)
        self.messages = MessageLogs(self.ledger, rows.dates)
        self.claude_code = claude_code.ClaudeCode(self.ledger, rows.dates)
        self.codex = codex.Codex(self.ledger, rows.dates)
        self.shapes: dict[tuple[str, ...], Shape] = {}  # the keys that are known to make a row

    def read(self, file: InputFile, stream: io.BufferedReader) -> Iterator[Record]:
        header = self._header(decode_line(stream.peek(1)[:65536]))
        return itertools.chain.from_iterable(self._csv(file, stream, *header) if header else self._json(file, stream))

    def finish(self) -> Iterator[Record]:
        return self.ledger.drain(everything=True)

    def _json(self, file: InputFile, stream: io.BufferedReader) -> Iterator[Iterable[Record]]:
        place, shapes, records = f"{file.name}:", self.shapes, self.rows.records
        for line, document in json_documents(file, stream, self.notes.skipped):
            if type(document) is dict and (shape := shapes.get(tuple(document))):
                yield records(shape, (*document.values(), None), place, line)
            else:
                yield self._document(document, file.name, line, "")

    def _document(self, document: Any, name: str, line: int, item: str) -> Iterator[Record]:
        """`item` says which part of the line's document this is, such as `#3`."""
        forms, is_object = self.notes.forms, isinstance(document, dict)
        label = f"{name}{item}" if line == 1 and item else f"{name}:{line}{item}"
        if is_object and self.claude_code.is_aside(document, name):
            pass
        elif is_object and _is_call(document) and (shape := self._shape(document)):
            yield from self._row(shape, document, name, f"{line}{item}")
        elif is_object and codex.recognises(document):
            forms.add("Codex")
            self.codex.add(document, name, line)
        elif is_object and claude_code.recognises(document):
            forms.add("Claude Code")
            self.claude_code.add(document, name, line)
        elif (messages := messages_in(document)) is not None:
            forms.add("message lists")
            self.messages.add_list(document, messages, label)
        elif is_object and not self.rows.mapping and (is_message(document) or is_message(document.get("message"))):
            forms.add("messages")
            self.messages.add_message(document, name, line)
        elif is_object and (shape := self._shape(document)):
            yield from self._row(shape, document, name, f"{line}{item}")
        elif is_object and claude_code.is_bookkeeping(document):
            pass
        elif item.count("#") < 3 and (items := list(wrapped(document))):
            for number, inner in enumerate(items, 1):
                yield from self._document(inner, name, line, f"{item}#{number}")
        else:
            keys = f" with the keys {', '.join(list(document)[:8])}" if is_object else ""
            self.notes.skipped.add("JSON in no known form", f"{label}{keys}")
        yield from self.ledger.drain()

    def _shape(self, document: dict[str, Any]) -> Shape | None:
        return self.shapes.get(tuple(document)) or self.rows.shape(list(document))

    def _row(self, shape: Shape, document: dict[str, Any], name: str, position: str) -> Sequence[Record]:
        self.notes.forms.add("JSON rows")
        if len(self.shapes) < _SHAPES:
            self.shapes[tuple(document)] = shape
        return self.rows.records(shape, (*document.values(), None), f"{name}:", position)

    def _header(self, head: str) -> tuple[int, str] | None:
        """The line of a CSV file's header, after any title, and its separator."""
        for number, line in enumerate(re.split("\r\n|\r|\n", head)[:_TITLE_ROWS], 1):
            if line.lstrip().startswith(("{", "[")):
                return None
            found = {it: find_columns(next(csv.reader([line], delimiter=it), []), self.rows.mapping) for it in ",;\t|"}
            separator = max(found, key=lambda it: len(found[it]))
            if is_activity(found[separator]) and len(found[separator]) > 1:
                return number, separator
        return None

    def _csv(
        self, file: InputFile, stream: io.BufferedReader, first: int, separator: str
    ) -> Iterator[Iterable[Record]]:
        def lines() -> Iterator[str]:
            for line in file.lines(stream):
                if len(line) > file.limit:
                    raise file.too_large()
                text = decode_line(line)
                yield from re.findall(r"[^\r]*\r\n?|[^\r]+", text) if "\r" in text[:-2] else (text,)

        csv.field_size_limit(min(file.limit, 2**31 - 1))  # a context bomb is far over the default
        self.notes.forms.add("CSV")
        skipped, place = self.notes.skipped, f"{file.name}:"
        text = lines()
        if titles := sum(bool(line.strip(f"{separator} \r\n")) for line in itertools.islice(text, first - 1)):
            skipped.add("lines above the header", f"{place}1", titles)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        header = next(csv.reader([next(text)], delimiter=separator, skipinitialspace=True))
        shape = self.rows.shape([name.strip() for name in header])
        assert shape is not None
        while True:
            line = first + reader.line_num + 1
            try:
                row: Sequence[str] | None = next(reader, None)
            except csv.Error:
                skipped.add("rows with a quote that is cut or out of place", f"{place}{line}")
                continue
            if row is None:
                return
            if any(row[len(header) :]) or (any(row) and len(row) < len(header) - header.count("")):
                skipped.add("rows with more or fewer fields than the header", f"{place}{line}")
            elif _is_totals(row, shape, len(header)):
                skipped.add("rows of totals", f"{place}{line}")
            elif any(row) and row != header:
                cells = [None if (cell := it.strip()) in ("", "NULL", "\\N") else cell for it in row]
                yield self.rows.records(shape, (*cells, *[None] * (len(header) + 1)), place, line)
