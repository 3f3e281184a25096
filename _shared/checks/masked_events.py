"""Events and rows are masked before they enter the table or a file, so that no query can find a secret."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..databases.temporary import storable
from ..display import Display
from ..display.masking import name_of_field
from ..events.records import Event
from ..events.serial import as_data, flat
from ..events.threads import Thread
from ..files.json_stream import parsed
from .backend_queries import Column, Fetched

COLUMNS = list(flat(as_data(Event("", "", 0, 0))))
_STORED_FIELDS = ("text", "arguments", "result", "writes", "name", "path", "agent", "stop_reason", "disagreement")
# Events have these as they are, so a masked one would not join.
_IDS_OF_EVENTS = ("thread_id", "session_id", "conversation_id", "run_id", "call_id", "tool_call_id")
_INTEGERS = range(-(2**63), 2**63)


class MaskedEvent(NamedTuple):
    original: Event
    masked: Event
    row: dict[str, Any]  # by column


class MaskedTable(NamedTuple):
    name: str
    columns: Sequence[Column]
    rows: list[list[Any]]  # as SQLite takes them
    masked_columns: list[str]  # those in which something was hidden


def masked_events(thread: Thread, show_secrets: bool) -> list[MaskedEvent]:
    display = Display(show_secrets)
    metadata = None  # the events of a run share one object
    masked_metadata = None
    found = []
    for event in thread.events:
        if event.metadata is not metadata:
            metadata = event.metadata
            masked_metadata = display.data(metadata)
        fields = {name: display.data(value) for name in _STORED_FIELDS if (value := getattr(event, name)) is not None}
        if event.usage and event.usage.inner:
            inner = tuple(part._replace(model=display.data(part.model)) for part in event.usage.inner)
            fields["usage"] = event.usage._replace(inner=inner)
        masked = event._replace(metadata=masked_metadata, unmasked=None, **fields)
        row = {column: storable(value) for column, value in flat(as_data(masked)).items()}
        found.append(MaskedEvent(event, masked, row))
    return found


def masked_table(fetched: Fetched, show_secrets: bool) -> MaskedTable:
    display = Display(show_secrets)
    names = [column.name for column in fetched.columns]
    masked_columns = {}
    rows = []
    for row in fetched.rows:
        fields = dict(zip(names, row, strict=True))
        cells = []
        for column, cell in zip(fetched.columns, row, strict=True):
            name = column.secret_name or name_of_field(fields, column.name)
            value = parsed(cell)  # JSON in a text is masked as JSON, so that it stays valid
            masked = value if name in _IDS_OF_EVENTS else display.data(value, name)
            if masked != value:
                masked_columns[column.name] = True
            cells.append(_for_sqlite(cell if masked == value else masked, column))
        rows.append(cells)
    return MaskedTable(fetched.name, fetched.columns, rows, list(masked_columns))


def _for_sqlite(value: Any, column: Column) -> Any:
    if isinstance(value, dict | list) or (value is not None and column.kind in ("json", "jsonb")):
        return storable(json.dumps(value, ensure_ascii=False))
    return str(value) if isinstance(value, int) and value not in _INTEGERS else storable(value)
