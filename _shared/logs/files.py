"""Log files, each recognised by its content."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import DAMAGE
from ..events.drafts import Draft
from ..events.records import TOOL
from ..files.inputs import InputFile, Skipped
from ..files.json_stream import json_documents
from .csv_files import csv_rows, find_header
from .formats import format_readers
from .log import Line, Log
from .row_events import CleanRow
from .rows import Rows

_SAMPLE = 200  # documents, by which a file is judged before any of its events is given
_DEEPEST_WRAPPER = 3


class LogFiles:
    def __init__(self, log: Log, rows: Rows) -> None:
        self.log = log
        self.rows = rows
        self.readers = format_readers(log, rows)
        self.skipped = Skipped()  # in the file that is being read

    def read(self, file: InputFile, lines: Iterator[str], skipped: Skipped) -> Iterator[Draft | CleanRow]:
        """`skipped` is the file's own. If the file is one session, what it lost is that thread's doubt."""
        self.skipped = skipped
        self.log.sessions.clear()
        header, lines = find_header(lines, self.log.mapping)
        if header:
            yield from csv_rows(self.rows, file, lines, header)
        else:
            yield from self._json(file, lines)
        if skipped.found and len(self.log.sessions) == 1:
            self.log.add_doubts(self.log.sessions.pop(), skipped.found.values())
        else:
            self.log.coverage.skipped.update(skipped)

    def finish(self) -> list[Draft | CleanRow]:
        for _, reader in self.readers:
            reader.finish()
        self.rows.finish()
        return self.log.drain(everything=True)

    def _json(self, file: InputFile, lines: Iterator[str]) -> Iterator[Draft | CleanRow]:
        documents = json_documents(file, lines, self.skipped)
        if not self._is_understood(file, itertools.islice(documents, _SAMPLE)):
            self.log.sessions.clear()
            return
        place = f"{file.name}:"
        yield from self.log.drain()
        for number, document in documents:
            if type(document) is dict and (shape := self.rows.known_shapes.get(tuple(document))):
                self.rows.add(shape, (*document.values(), None), place, number)
            else:
                self._take(document, Line(file.name, number))
            yield from self.log.drain()

    def _is_understood(self, file: InputFile, sample: Iterable[tuple[int, Any]]) -> bool:
        """A file is in an unknown format if it speaks of calls that we cannot read, and no call got its result."""
        log = self.log
        ledger = log.ledger
        held = len(ledger.held)
        forms = set(log.coverage.forms)
        unread = ledger.unread_calls
        stray = ledger.stray_results
        for number, document in sample:
            self._take(document, Line(file.name, number))
        results = [event.result for event in ledger.held[held:] if event.kind == TOOL]
        results += [row.result for row in log.ready if isinstance(row, CleanRow) and (row.tool or row.call_id)]
        is_suspect = ledger.unread_calls > unread or (ledger.stray_results > stray + 1 and not results)
        if not is_suspect or any(result is not None for result in results) or log.mapping:
            return True
        del ledger.held[held:]
        log.ready.clear()
        log.coverage.forms = forms
        self.skipped.add("files in a format that is not known", file.name)
        return False

    def _take(self, document: Any, line: Line) -> None:
        try:
            self._read(document, line)
        except DAMAGE as error:
            self.skipped.add_damaged("lines", str(line), error)

    def _read(self, document: Any, line: Line) -> None:
        for name, reader in self.readers:
            if reader.take(document, line):
                self.log.coverage.forms.add(name)
                return
        items, rest = _unwrapped(document)
        is_message = isinstance(document, dict) and isinstance(document.get("content", document.get("message")), str)
        if not items or is_message or line.item.count("#") >= _DEEPEST_WRAPPER:
            keys = f" with the keys {', '.join(list(document)[:8])}" if isinstance(document, dict) else ""
            self.log.ledger.pass_over(document, "JSON in no known form", f"{line}{keys}")
            return
        self.log.ledger.check_for_calls(rest, str(line))
        for number, item in enumerate(items, 1):
            self._take(item, line._replace(item=f"{line.item}#{number}"))


def _unwrapped(document: Any) -> tuple[list[Any], dict[str, Any]]:
    """The items of a list, or of the lists of objects that an object holds; and the objects beside those lists."""
    held = document if isinstance(document, dict) else {"": document}
    lists = [value for value in held.values() if isinstance(value, list) and value]
    items = [item for value in lists if isinstance(value[0] or value[-1], dict | list) for item in value]
    return items, {key: value for key, value in held.items() if isinstance(value, dict)}
