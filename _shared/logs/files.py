"""Log files, each recognised by its content."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import DAMAGE
from ..events.drafts import Draft
from ..events.records import TOOL
from ..files.inputs import InputFile
from ..files.json_stream import json_documents
from .csv_files import csv_events, find_header
from .formats import FORMATS
from .log import Line, Log
from .rows import Rows

_SAMPLE = 200  # documents, by which a file is judged before any of its events is given
_DEEPEST_WRAPPER = 3


class LogFiles:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.readers = [(name, reader(log)) for name, reader in FORMATS]
        self.rows = Rows.of(log)

    def read(self, file: InputFile, stream: io.BufferedReader) -> Iterator[Draft]:
        if header := find_header(stream.peek(1)[:65536].decode(errors="replace"), self.log.mapping):
            return itertools.chain.from_iterable(csv_events(self.rows, file, stream, header))
        return itertools.chain.from_iterable(self._json(file, stream))

    def finish(self) -> list[Draft]:
        for _, reader in self.readers:
            reader.finish()
        return self.rows.finish()

    def _json(self, file: InputFile, stream: io.BufferedReader) -> Iterator[Iterable[Draft]]:
        documents = json_documents(file, stream, self.log.coverage.skipped)
        if not self._is_understood(file, itertools.islice(documents, _SAMPLE)):
            return
        ledger, rows, place = self.log.ledger, self.rows, f"{file.name}:"
        for number, document in documents:
            if type(document) is dict and (shape := rows.known_shapes.get(tuple(document))):
                rows.add(shape, (*document.values(), None), place, number)
            else:
                self._take(document, Line(file.name, number))
            if ready := ledger.drain():
                yield ready
        yield ledger.drain()

    def _is_understood(self, file: InputFile, sample: Iterable[tuple[int, Any]]) -> bool:
        """A file is in an unknown format if it speaks of calls that we cannot read, and no call got its result."""
        ledger, coverage = self.log.ledger, self.log.coverage
        held, forms = len(ledger.held), set(coverage.forms)
        unread, stray = ledger.unread_calls, ledger.stray_results
        for number, document in sample:
            self._take(document, Line(file.name, number))
        calls = [event for event in ledger.held[held:] if event.kind == TOOL]
        is_suspect = ledger.unread_calls > unread or (ledger.stray_results > stray + 1 and not calls)
        if not is_suspect or any(call.result is not None for call in calls) or self.log.mapping:
            return True
        del ledger.held[held:]
        coverage.forms = forms
        coverage.skipped.add("files in a format that is not known", file.name)
        return False

    def _take(self, document: Any, line: Line) -> None:
        try:
            self._read(document, line)
        except DAMAGE as error:
            self.log.coverage.skipped.add_damaged("lines", str(line), error)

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
