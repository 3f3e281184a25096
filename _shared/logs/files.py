"""Log files, each recognised by its content."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..errors import DAMAGE
from ..events.coverage import Coverage, kind_of
from ..events.drafts import Draft
from ..events.pieces import Lines
from ..events.records import ASSISTANT, TOOL, USER
from ..events.shapes.openai_responses import BOOKKEEPING
from ..files.inputs import InputFile, Skipped
from ..files.json_stream import json_documents
from .atif import Atif
from .claude_code import ClaudeCode, Preamble
from .codex import Codex
from .csv_files import Position, csv_rows, find_header
from .exported import Exported
from .gemini_cli import GeminiCli
from .log import FormatReader, Line, Log
from .message_logs import MessageLines, MessageLists
from .openhands import OpenHands
from .pi import Pi
from .row_events import CleanRow
from .rows import CallRows, JsonRows, Rows

_SAMPLE = 200  # documents, by which a file is judged before any of its events is given
_DEEPEST_WRAPPER = 3
_NO_PAIRS = "in which no result finds its call"


def _format_readers(log: Log, rows: Rows) -> list[tuple[str, FormatReader]]:
    """The forms of JSON log that are read. A document goes to the first that takes it."""
    claude_code = ClaudeCode(log)
    return [
        ("exported events", Exported(log)),
        ("Gemini CLI", GeminiCli(log)),
        ("pi or OpenClaw", Pi(log)),
        ("Claude Code", claude_code),
        ("ATIF", Atif(log)),
        ("OpenHands", OpenHands(log)),
        ("Codex", Codex(log)),
        ("JSON rows", CallRows(rows)),
        ("message lists", MessageLists(log)),
        ("messages", MessageLines(log)),
        ("JSON rows", JsonRows(rows)),
        ("", Preamble(claude_code)),
    ]


class _Counts(NamedTuple):
    events: int
    paired: int
    strays: int
    unread: int


class LogFiles:
    def __init__(self, log: Log, rows: Rows) -> None:
        self.log = log
        self.rows = rows
        self.readers = _format_readers(log, rows)
        self.skipped = Skipped()  # in the file that is being read
        self.unknown_lines = Skipped()  # in that file, those that name their kind
        self.has_messages = False  # that file

    def read(self, file: InputFile, stream: io.BufferedReader, skipped: Skipped) -> Iterator[Draft | CleanRow]:
        """`skipped` is the file's own. If the file is one session, what it lost is that thread's doubt."""

        def note_code_page(name: str) -> None:
            self.log.coverage.remark(
                f"{file.name} has lines that are not UTF-8, read as {name}; if letters look wrong, save it as UTF-8"
            )

        self.skipped = skipped
        self.log.sessions.clear()
        header, lines = find_header(file.lines(stream, note_code_page), self.log.mapping)
        if header:
            yield from csv_rows(self.rows, file, lines, Position(header))
        else:
            yield from self._json(file, lines)
        if skipped.found and len(self.log.sessions) == 1:
            self.log.add_doubts(self.log.sessions.pop(), skipped.found.values())
        else:
            self.log.coverage.skipped.update(skipped)

    def read_on(
        self, file: InputFile, lines: Lines, position: Position, skipped: Skipped
    ) -> Iterator[Draft | CleanRow]:
        """One piece of a file. That is what `read` gives only as long as it `has_read_only_rows`."""
        self.skipped = skipped
        if position.header:
            yield from csv_rows(self.rows, file, lines, position, lines.before, lines.is_full)
            return
        for number, document in json_documents(file, lines, skipped, None, lines.before, lines.is_full):
            if position.sampled < _SAMPLE:
                position.sampled += 1
            elif type(document) is dict and (shape := self.rows.known_shapes.get(tuple(document))):
                self.rows.add(shape, (*document.values(), None), f"{file.name}:", number)
                continue
            self._take(document, Line(file.name, number))
        yield from self.log.drain()

    def has_read_only_rows(self, notes: Coverage) -> bool:
        """Then no reader but that of rows has kept anything."""
        has_others = notes.forms - {"JSON rows", "CSV"} or notes.can_tell or self.unknown_lines.found
        return not (has_others or self.log.conversations or any(self._counts()))

    def finish(self) -> list[Draft | CleanRow]:
        for _, reader in self.readers:
            reader.finish()
        self.rows.finish()
        return self.log.drain(everything=True)

    def _json(self, file: InputFile, lines: Iterator[str]) -> Iterator[Draft | CleanRow]:
        documents = json_documents(file, lines, self.skipped)
        self.unknown_lines = Skipped()
        self.has_messages = False
        at_first = self._counts()
        if not self._is_understood(file, itertools.islice(documents, _SAMPLE)):
            self.log.sessions.clear()
            return
        place = f"{file.name}:"
        after_sample = self._counts()
        yield from self.log.drain()
        for number, document in documents:
            if type(document) is dict and (shape := self.rows.known_shapes.get(tuple(document))):
                self.rows.add(shape, (*document.values(), None), place, number)
            else:
                self._take(document, Line(file.name, number))
            yield from self.log.drain()
        at_last = self._counts()
        if at_last.paired == at_first.paired and at_last.strays > after_sample.strays:
            self.skipped.add(f"files {_NO_PAIRS}", file.name)
        self._end_file()
        yield from self.log.drain()

    def _end_file(self) -> None:
        """Beside messages, a line of an unknown kind belongs to the conversation. Alone, it is some other file's."""
        for _, reader in self.readers:
            reader.end_file()
        for doubt in self.unknown_lines.found.values():
            self.skipped.add(doubt.reason, doubt.first, doubt.count, loses_data=self.has_messages)

    def _is_understood(self, file: InputFile, sample: Iterable[tuple[int, Any]]) -> bool:
        log = self.log
        before = self._counts()
        forms = set(log.coverage.forms)
        for number, document in sample:
            self._take(document, Line(file.name, number))
        cause = None if log.mapping else self._why_half_read(before)
        if cause is None:
            return True
        del log.ledger.held[before.events :]
        log.ready.clear()
        log.coverage.forms = forms
        self.skipped.add("files in a format that is not known", f"{file.name}, {cause}")
        return False

    def _counts(self) -> _Counts:
        ledger = self.log.ledger
        return _Counts(len(ledger.held), ledger.paired_results, ledger.stray_results, ledger.unread_calls)

    def _why_half_read(self, before: _Counts) -> str | None:
        """If one call has its result, the format is ours, and what else is odd in the file is a doubt."""
        now = self._counts()
        events = self.log.ledger.held[before.events :]
        results = [event.result for event in events if event.kind == TOOL]
        results += [row.result for row in self.log.ready if isinstance(row, CleanRow) and (row.tool or row.call_id)]
        if now.paired > before.paired or any(result is not None for result in results):
            return None
        strays = now.strays - before.strays
        thread_id, seq = self.log.ledger.last_stray
        said = [event for event in events if event.kind in (USER, ASSISTANT)]
        # A log that was cut at its start begins with results, and then goes on.
        is_at_the_start = not any(event.thread_id == thread_id and event.seq <= seq for event in said)
        if (strays and not is_at_the_start) or (strays > 1 and not said):
            return _NO_PAIRS
        return "whose actions are in a shape that is not read" if now.unread > before.unread else None

    def _take(self, document: Any, line: Line) -> None:
        try:
            self._read(document, line)
        except DAMAGE as error:
            self.skipped.add_damaged("lines", str(line), error)

    def _read(self, document: Any, line: Line) -> None:
        for name, reader in self.readers:
            if reader.take(document, line):
                self.log.coverage.forms.add(name)
                self.has_messages |= bool(name) and not isinstance(reader, JsonRows)
                return
        if kind_of(document) in BOOKKEEPING:
            return
        items, rest = _unwrapped(document)
        is_message = isinstance(document, dict) and isinstance(document.get("content", document.get("message")), str)
        if not items or is_message or line.item.count("#") >= _DEEPEST_WRAPPER:
            self._pass_over(document, line)
            return
        self.log.ledger.check_for_calls(rest, str(line))
        for number, item in enumerate(items, 1):
            self._take(item, line._replace(item=f"{line.item}#{number}"))

    def _pass_over(self, document: Any, line: Line) -> None:
        fields = document if isinstance(document, dict) else {}
        where = f"{line} with the keys {', '.join(list(fields)[:8])}" if fields else str(line)
        kind = kind_of(fields) or ("error" if fields.get("error") else None)
        has_calls = self.log.ledger.check_for_calls(document, where)
        if kind and not line.item:
            self.unknown_lines.add(self.log.ledger.unknown_kind("lines", kind), where)
        elif not has_calls:
            self.log.coverage.skipped.add("JSON in no known form", where, loses_data=False)


def _unwrapped(document: Any) -> tuple[list[Any], dict[str, Any]]:
    """The items of a list, or of the lists of objects that an object holds; and the objects beside those lists."""
    held = document if isinstance(document, dict) else {"": document}
    lists = [value for value in held.values() if isinstance(value, list) and value]
    items = [item for value in lists if isinstance(value[0] or value[-1], dict | list) for item in value]
    return items, {key: value for key, value in held.items() if isinstance(value, dict)}
