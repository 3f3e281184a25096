"""Events and rows are masked before they enter the table or a file, so that no query can find a secret."""

import json
import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..activity.answering import ThreadQuestion
from ..databases.temporary import storable
from ..display import Display
from ..display.masking import name_of_field
from ..events.masked import masked_events
from ..events.serial import COLUMNS, column_of
from ..events.threads import Thread
from ..files.json_stream import parsed
from .backend_queries import Column, Fetched

# The fields of an event that a column is made from, if not the one of its own name.
_MADE_FROM = {"text": ("text", "writes"), "result_is_json": ("result",)}
# Events have these as they are, so a masked one would not join.
_IDS_OF_EVENTS = ("thread_id", "session_id", "conversation_id", "run_id", "call_id", "tool_call_id")
_INTEGERS = range(-(2**63), 2**63)


Columns = Mapping[str, bytes]  # of one thread's events. Each is a pickle, so that a query loads only its own


class MaskedTable(NamedTuple):
    name: str
    columns: Sequence[Column]
    rows: list[list[Any]]  # as SQLite takes them
    masked_columns: list[str]  # those in which something was hidden


def masked_columns(names: Sequence[str], show_secrets: bool, whole: Thread, part: Thread) -> Columns:
    """No columns for a thread that has no events at all."""
    if not whole.events:
        return {}
    fields = {field for name in names for field in _MADE_FROM.get(name, (name,))}
    masked = masked_events(part.events, Display(show_secrets), fields)
    return {name: pickle.dumps(column_of(masked, name)) for name in names}


ALL_COLUMNS = ThreadQuestion(partial(masked_columns, COLUMNS, False), is_masked=True)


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
