"""Rows of the user's own log, each by itself. Which column holds what is worked out once for each shape of row."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import DAMAGE
from ..events.drafts import Draft
from ..events.ledger import Ledger
from ..events.records import OK, UNANSWERED, UNKNOWN
from ..events.usage import ABSURD, Usage, count_in_cell, usage_of
from ..files.inputs import Doubt, Skipped
from ..files.json_stream import parsed
from .columns import LINKS, USUAL, Row, find_columns, is_activity
from .log import FormatReader, Line, Log
from .row_events import CleanRow, RowEvents, drafts_of_thread
from .row_values import NOTHING, ending_of, seconds_of, turn_of, unusual_status
from .totals import without_repeats

_SHAPES_KEPT = 1000


@dataclass(frozen=True, slots=True)
class Shape:
    pick: Callable[[Sequence[Any]], Sequence[Any]]  # takes a row's values, with a None added
    has_results: bool
    cache_is_apart: bool
    has_decimal_commas: bool
    others: dict[str, int]  # the columns that are metadata, and their places

    def read(self, values: Sequence[Any]) -> Row:
        return Row._make(self.pick(values))


class Learned(NamedTuple):
    """What the rows so far have shown, by which later ones are read."""

    shapes: tuple[tuple[str, ...], ...]
    columns: dict[str, dict[str, str]]
    has_rows_of_results: bool
    unusual_status: str | None
    date_order: str | None


class Rows:
    """The one reader of a log's rows, whether they come as JSON, as CSV or from a table."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.coverage = log.coverage
        self.known_shapes: dict[tuple[str, ...], Shape] = {}
        self._columns: dict[str, dict[str, str]] = {}  # those that were used, by table if there are several
        self.count = 0
        self._has_rows_of_results = False
        self._unusual_status: str | None = None
        self._among_messages = RowEvents(log.ledger)

    def learned(self) -> Learned:
        shapes = tuple(self.known_shapes)
        return Learned(
            shapes, dict(self._columns), self._has_rows_of_results, self._unusual_status, self.log.dates.order
        )

    def resume(self, learned: Learned, count: int) -> None:
        """As if it had read the rows that showed that."""
        shapes = {names: self.known_shapes.get(names) or self.shape(names) for names in learned.shapes}
        self.known_shapes = {names: shape for names, shape in shapes.items() if shape}
        self._columns = dict(learned.columns)
        self._has_rows_of_results = learned.has_rows_of_results
        self._unusual_status = learned.unusual_status
        self.log.dates.order = learned.date_order
        self.count = count

    def shape(self, names: Sequence[str], *, has_decimal_commas: bool = False) -> Shape | None:
        columns = find_columns(names, self.log.mapping)
        return self.shape_with(columns, names, has_decimal_commas=has_decimal_commas) if is_activity(columns) else None

    def shape_with(
        self, columns: Mapping[str, str], names: Sequence[str], table: str = "", *, has_decimal_commas: bool = False
    ) -> Shape:
        self._columns[table] = {**columns, **self._columns.get(table, {})}
        self.coverage.is_unordered = True
        has_results = bool(columns.keys() & {"result", "error", "status", "exit_code"})
        self._has_rows_of_results |= has_results and "call_id" in columns
        paths = {field: column.split(".") for field, column in columns.items() if column not in names}
        roots = {field: paths[field][0] if field in paths else column for field, column in columns.items()}
        flat = operator.itemgetter(*(names.index(roots[field]) if field in roots else -1 for field in USUAL))

        def nested(values: Sequence[Any]) -> list[Any]:
            return [_at(value, paths.get(field, ())[1:]) for field, value in zip(USUAL, flat(values), strict=True)]

        taken = {column for field, column in roots.items() if field not in LINKS}
        others = {name: place for place, name in enumerate(names) if name and name not in taken}
        return Shape(nested if paths else flat, has_results, _is_anthropic(columns), has_decimal_commas, others)

    def add(self, shape: Shape, values: Sequence[Any], place: str, position: int | str) -> None:
        self.count += 1
        row = shape.read(values)
        thread_id = place.rstrip(": ").partition(", row")[0] if row.run is None else str(row.run)
        try:
            clean = self._cleaned(thread_id, row, shape, values, place, position)
        except DAMAGE as error:
            skipped = Skipped()
            skipped.add_damaged("rows", f"{place}{position}", error)
            self.log.add_doubts(thread_id, skipped.found.values())
            return
        if thread_id in self.log.conversations:  # it may answer a message's call, and takes that message's turn
            self._among_messages.add(self.log.conversations[thread_id], clean)
        else:
            self.log.ready.append(clean)

    def drafts_of(self, rows: list[tuple[Any, ...]]) -> list[Draft]:
        """Of one thread, once the log has been sorted."""
        return drafts_of_thread(list(map(CleanRow._make, rows)), Ledger(self.coverage), self._has_rows_of_results)

    def drafts_of_tables(self, rows: list[tuple[Any, ...]]) -> list[Draft]:
        """The same for rows of several tables, which may repeat each other."""
        distinct = without_repeats(list(map(CleanRow._make, rows)))
        return drafts_of_thread(distinct, Ledger(self.coverage), self._has_rows_of_results)

    def context_of(self, thread_id: str) -> Any:
        """What bears on a thread beside its own rows and drafts."""
        return self._has_rows_of_results, self.log.trees.get(thread_id)

    def finish(self) -> None:
        self._among_messages.finish(self._has_rows_of_results)
        columns = {field for used in self._columns.values() for field in used}
        if not columns:
            return
        for table, used in self._columns.items():
            pairs = ", ".join(f"{field}={used[field]}" for field in USUAL if field in used)
            self.coverage.remark(f"columns of {table}: {pairs}" if table else f"columns: {pairs}")
        for field, column in self.log.mapping.items():
            if column and field not in columns:
                self.coverage.remark(f"no column {column!r} was found for {field}")
        if columns.isdisjoint(("input_tokens", "output_tokens", "usage")):
            self.coverage.lacks["rows with no column for tokens"] = self.count
        if "run" not in columns:
            self.coverage.remark("no column names the thread, so all rows are one; --column run=NAME names it")

    def _cleaned(
        self, thread_id: str, row: Row, shape: Shape, values: Sequence[Any], place: str, position: int | str
    ) -> CleanRow:
        """This runs for every row, so it calls no function for a field that the row lacks."""
        seconds = tokens = None
        if row.seconds is not None or row.milliseconds is not None:
            seconds = self._seconds(thread_id, row, shape, f"{place}{position}")
        has_tokens = row.input_tokens is not None or row.output_tokens is not None or row.usage is not None
        if has_tokens:
            tokens = self._usage(thread_id, row, shape, place, position)
        result, outcome, exit_code = ending_of(row)
        if row.status is not None and outcome in (OK, UNANSWERED) and exit_code is None:
            outcome = UNKNOWN if self._has_unusual_status(row) else outcome
        return CleanRow(
            thread_id,
            self.log.dates.seconds(row.time, place),
            place,
            position,
            seconds,
            None if row.turn is None else turn_of(row.turn),
            None if row.agent is None else str(row.agent),
            None if row.run_id is None else str(row.run_id),
            None if row.parent_id is None else str(row.parent_id),
            _metadata(row, shape, values) if self.log.with_metadata else None,
            None if row.reply_id is None else str(row.reply_id),
            None if row.model is None else str(row.model),
            tokens,
            None if row.text is None else str(row.text),
            None if row.stop_reason is None else str(row.stop_reason),
            has_tokens or row.text is not None or bool(row.model and not row.tool),
            str(row.tool) if row.tool else None,
            None if row.call_id is None else str(row.call_id),
            parsed(row.arguments),
            result,
            outcome,
            exit_code,
            shape.has_results,
        )

    def _seconds(self, thread_id: str, row: Row, shape: Shape, where: str) -> float | None:
        seconds = seconds_of(row, shape.has_decimal_commas)
        if seconds is None:
            spelled = row.milliseconds if row.seconds is None else row.seconds
            self._cannot_read(thread_id, "durations", spelled, where, loses_data=False)
        return seconds

    def _usage(self, thread_id: str, row: Row, shape: Shape, place: str, position: int | str) -> Usage | None:
        if row.usage is not None and (usage := usage_of(parsed(row.usage))):
            return usage
        counts = row.input_tokens, row.cache_read, row.cache_write, row.output_tokens
        for value in counts:
            if value is not None and not (type(value) is int and 0 <= value < ABSURD):
                counts = self._spelled_counts(thread_id, counts, f"{place}{position}")
                break
        given, read, written, made = counts
        if shape.cache_is_apart and given is not None:
            given += (read or 0) + (written or 0)
        return Usage.reported(given, read, written, made)

    def _spelled_counts(self, thread_id: str, values: Sequence[Any], where: str) -> Any:
        counts = [None if value is None else count_in_cell(value) for value in values]
        for value, number in zip(values, counts, strict=True):
            if number is None and value is not None:
                self._cannot_read(thread_id, "token counts", value, where, loses_data=True)
        return counts

    def _cannot_read(self, thread_id: str, what: str, value: Any, where: str, *, loses_data: bool) -> None:
        if str(value).strip().lower() not in NOTHING:
            doubt = Doubt(f"{what} that cannot be read", loses_data, f"{where}: {str(value)[:40]!r}")
            self.log.add_doubts(thread_id, [doubt])

    def _has_unusual_status(self, row: Row) -> bool:
        word = unusual_status(row.status) if row.tool or row.call_id is not None else None
        if word:
            self._unusual_status = self._unusual_status or word
            self.coverage.lacks[f"outcomes for a status that is not a usual one, such as {self._unusual_status!r}"] += 1
        return bool(word)


class JsonRows(FormatReader):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows.log)
        self.rows = rows

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict):
            return False
        known = self.rows.known_shapes
        shape = known.get(tuple(document)) or self.rows.shape(list(document))
        if shape is None:
            return False
        if len(known) < _SHAPES_KEPT:
            known[tuple(document)] = shape
        position = f"{line.number}{line.item}" if line.item else line.number
        self.rows.add(shape, (*document.values(), None), f"{line.file}:", position)
        return True


class CallRows(JsonRows):
    """A row that names its tool and arguments is one, even if it has a `role` or holds messages."""

    def take(self, document: Any, line: Line) -> bool:
        names_a_tool = isinstance(document, dict) and not document.keys().isdisjoint(("tool", "tool_name", "toolName"))
        return names_a_tool and "arguments" in find_columns(document, {}) and super().take(document, line)


def _is_anthropic(columns: Mapping[str, str]) -> bool:
    """Anthropic's names for the cache's columns mean that the input does not include them."""
    cache = (columns.get(field, "").lower() for field in ("cache_read", "cache_write"))
    is_openai = "prompt" in columns.get("input_tokens", "").lower()
    return not is_openai and any(re.search("(read|creation).?input", name) for name in cache)


def _metadata(row: Row, shape: Shape, values: Sequence[Any]) -> dict[str, Any]:
    others = {name: values[place] for name, place in shape.others.items() if values[place] is not None}
    named = parsed(row.metadata)
    return others | named if isinstance(named, dict) else others


def _at(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        holder = parsed(value)
        value = holder.get(key) if isinstance(holder, dict) else None
    return value
