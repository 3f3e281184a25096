"""Rows of the user's own log as events. Which column holds what is worked out once for each shape of row."""

import operator
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import DAMAGE
from ..events.drafts import Draft
from ..events.ledger import Conversation, Location
from ..events.messages import as_id
from ..events.records import OK, TOOL, UNANSWERED, UNKNOWN, Note
from ..events.usage import Usage, usage_of
from ..files.json_stream import parsed
from .columns import USUAL, Row, find_columns, is_activity
from .log import Line, Log
from .row_values import NOTHING, ending_of, seconds_of, token_count, unusual_status

_SHAPES_KEPT = 1000
_WAITING = 10_000  # calls whose result may come in a later row


@dataclass(frozen=True)
class Shape:
    pick: Callable[[Sequence[Any]], Sequence[Any]]  # takes a row's values, with a None added
    has_results: bool
    cache_is_apart: bool
    others: dict[str, int]  # the columns that are no field, and their places

    def read(self, values: Sequence[Any]) -> Row:
        return Row._make(self.pick(values))


class Rows:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.coverage = log.coverage
        self.ledger = log.ledger
        self.known_shapes: dict[tuple[str, ...], Shape] = {}
        self.count = 0
        self.turns: dict[str, int] = {}
        self.replies: dict[int, bool] = {}  # whether each has had its tokens
        self.has_decimal_commas = False
        self.has_late_results = False
        self.without_result: deque[Draft] = deque()  # in rows that have no column for one
        self.unusual_status: str | None = None

    @staticmethod
    def of(log: Log) -> "Rows":
        """The one reader of a log's rows, whether they come as JSON or as CSV."""
        if log.rows is None:
            log.rows = Rows(log)
        return log.rows

    def shape(self, names: Sequence[str]) -> Shape | None:
        columns = find_columns(names, self.log.mapping)
        if not is_activity(columns):
            return None
        self.log.columns = columns | self.log.columns
        self.coverage.is_unordered = True
        paths = {field: column.split(".") for field, column in columns.items() if column not in names}
        roots = {field: paths[field][0] if field in paths else column for field, column in columns.items()}
        flat = operator.itemgetter(*(names.index(roots[field]) if field in roots else -1 for field in USUAL))

        def nested(values: Sequence[Any]) -> list[Any]:
            return [_dig(value, paths.get(field, ())[1:]) for field, value in zip(USUAL, flat(values), strict=True)]

        return Shape(
            pick=nested if paths else flat,
            has_results=bool(columns.keys() & {"result", "error", "status", "exit_code"}),
            cache_is_apart=_is_anthropic(columns),
            others={name: place for place, name in enumerate(names) if name and name not in roots.values()},
        )

    def add(self, shape: Shape, values: Sequence[Any], place: str, position: int | str) -> None:
        self.count += 1
        try:
            self._add(shape, values, place, position)
        except DAMAGE as error:
            self.coverage.skipped.add_damaged("rows", f"{place}{position}", error)

    def _add(self, shape: Shape, values: Sequence[Any], place: str, position: int | str) -> None:
        row = shape.read(values)
        conversation = self._conversation(row, place)
        if self.log.with_metadata:
            conversation.metadata = _metadata(row, shape, values)
        seconds = self._seconds(row, place, position)
        at = Location(self.log.dates.seconds(row.time, place), place, position, seconds)
        reply = self._reply(conversation, row, shape, at)
        if (
            row.call_id is not None
            and _is_late_result(row, conversation)
            and (call := conversation.open.answer(str(row.call_id)))
        ):
            self.has_late_results = True
            self._settle(call, row, at)
        elif row.tool:
            self._call(conversation, row, shape, at, reply)
        elif reply is None and row.reply_id is None:
            self.coverage.skipped.add("rows with neither a tool nor tokens", f"{place}{position}", loses_data=False)

    def finish(self) -> list[Draft]:
        """The events that were still held back."""
        self._give_up(len(self.without_result))
        events = self.ledger.drain(everything=True)
        self._describe_columns()
        return events

    def _describe_columns(self) -> None:
        columns, mapping = self.log.columns, self.log.mapping
        if not columns:
            return
        self.coverage.remark("columns: " + ", ".join(f"{key}={columns[key]}" for key in USUAL if key in columns))
        for field in mapping.keys() - columns.keys():
            if mapping[field]:
                self.coverage.remark(f"no column {mapping[field]!r} was found for {field}")
        if columns.keys().isdisjoint(("input_tokens", "output_tokens", "usage")):
            self.coverage.lacks["rows with no column for tokens"] = self.count
        if "run" not in columns:
            self.coverage.remark("no column names the thread, so all rows are one; --column run=NAME names it")

    def _seconds(self, row: Row, place: str, position: int | str) -> float | None:
        if (spelled := row.milliseconds if row.seconds is None else row.seconds) is None:
            return None
        seconds = seconds_of(row, self.has_decimal_commas)
        if seconds is None and str(spelled).strip().lower() not in NOTHING:
            where = f"{place}{position}: {str(spelled)[:40]!r}"
            self.coverage.skipped.add("durations that cannot be read", where, loses_data=False)
        return seconds

    def _conversation(self, row: Row, place: str) -> Conversation:
        run = place.rstrip(": ").partition(", row")[0] if row.run is None else str(row.run)
        conversation = self.log.conversation(run)
        conversation.agent = as_id(row.agent)
        if type(row.turn) is int and 0 <= row.turn < 2**31:
            conversation.turn = row.turn
        elif row.turn is not None:
            spelled = str(row.turn)
            is_number = spelled.isdecimal() and len(spelled) < 9
            conversation.turn = int(spelled) if is_number else self.turns.setdefault(spelled, len(self.turns) + 1)
        return conversation

    def _reply(self, conversation: Conversation, row: Row, shape: Shape, at: Location) -> Draft | None:
        has_tokens = row.input_tokens is not None or row.output_tokens is not None or row.usage is not None
        if not (has_tokens or row.text is not None or (row.model and not row.tool)):
            return None
        was_counted = None
        if row.reply_id is not None:  # a join of calls to usage repeats it
            key = hash((conversation.thread_id, str(row.reply_id)))
            was_counted = self.replies.get(key)
            if was_counted or (was_counted is False and not has_tokens):
                return None
            self.replies[key] = has_tokens
        usage = (row.usage is not None and usage_of(parsed(row.usage))) or self._usage(row, shape, at)
        reply = self.ledger.reply(conversation, at, as_id(row.model), usage)
        if was_counted is False:
            reply.note(Note.MORE_TOKENS)
        reply.text = as_id(row.text)
        reply.stop_reason = as_id(row.stop_reason)
        if row.tool:
            reply.requests = 1
            reply.seconds = None  # the row's duration is the call's
        return reply

    def _usage(self, row: Row, shape: Shape, at: Location) -> Usage | None:
        counts = []
        for value in (row.input_tokens, row.cache_read, row.cache_write, row.output_tokens):
            number = None if value is None else token_count(value)
            if number is None and value is not None and str(value).strip().lower() not in NOTHING:
                where = f"{at.place}{at.position}: {str(value)[:40]!r}"
                self.coverage.skipped.add("token counts that cannot be read", where)
            counts.append(number)
        given, read, written, made = counts
        if shape.cache_is_apart and given is not None:
            given += (read or 0) + (written or 0)
        return Usage.reported(given, read, written, made)

    def _call(self, conversation: Conversation, row: Row, shape: Shape, at: Location, reply: Draft | None) -> None:
        call = self.ledger.event(conversation, TOOL, at, str(row.tool))
        call.call_id = as_id(row.call_id)
        call.arguments = parsed(row.arguments)
        call.asked_by = reply
        self._settle(call, row, at)
        if call.outcome != UNANSWERED:
            return
        if call.call_id is None:
            call.outcome = UNANSWERED if shape.has_results else UNKNOWN
            return
        conversation.open.ask(call.call_id, str(row.tool), call, call.seq)
        if not shape.has_results:
            self.without_result.append(call)
            self._give_up(len(self.without_result) - _WAITING)

    def _give_up(self, count: int) -> None:
        """Where no result has ever come in a later row, a call without one is not known to lack it."""
        for _ in range(count):
            call = self.without_result.popleft()
            if call.outcome == UNANSWERED:
                self.log.conversation(call.thread_id).open.answer(call.call_id)
                call.outcome = UNANSWERED if self.has_late_results else UNKNOWN

    def _settle(self, call: Draft, row: Row, at: Location) -> None:
        call.result, call.outcome, call.exit_code = ending_of(row)
        call.seconds = at.seconds
        if at.seconds is None and call.time and at.time and at.time > call.time:
            call.seconds = at.time - call.time
        is_open_to_doubt = row.status is not None and call.outcome in (OK, UNANSWERED) and call.exit_code is None
        if is_open_to_doubt and (word := unusual_status(row.status)):
            self.unusual_status = self.unusual_status or word
            self.coverage.lacks[f"outcomes for a status that is not a usual one, such as {self.unusual_status!r}"] += 1
            call.outcome = UNKNOWN


class JsonRows:
    def __init__(self, log: Log) -> None:
        self.rows = Rows.of(log)

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict):
            return False
        known = self.rows.known_shapes
        shape = known.get(tuple(document)) or self.rows.shape(list(document))
        if shape is None:
            return False
        if len(known) < _SHAPES_KEPT:
            known[tuple(document)] = shape
        self.rows.add(shape, (*document.values(), None), f"{line.file}:", f"{line.number}{line.item}")
        return True

    def finish(self) -> None:
        """The files' reader finishes the rows, which CSV gives too."""


class CallRows(JsonRows):
    """A row that names its tool and arguments is one, even if it has a `role` or holds messages."""

    def take(self, document: Any, line: Line) -> bool:
        names_a_tool = isinstance(document, dict) and not document.keys().isdisjoint(("tool", "tool_name", "toolName"))
        return names_a_tool and "arguments" in find_columns(document, {}) and super().take(document, line)


def _is_late_result(row: Row, conversation: Conversation) -> bool:
    """It may repeat its call's arguments. Other arguments are another call under the same id."""
    if row.arguments is None:
        return True
    call_id = str(row.call_id)
    if call_id not in conversation.open or ending_of(row).outcome == UNANSWERED:
        return False
    return any(call.call_id == call_id and call.arguments == parsed(row.arguments) for call in conversation.open)


def _is_anthropic(columns: dict[str, str]) -> bool:
    """Anthropic's names for the cache's columns mean that the input does not include them."""
    cache = (columns.get(field, "").lower() for field in ("cache_read", "cache_write"))
    is_openai = "prompt" in columns.get("input_tokens", "").lower()
    return not is_openai and any(re.search("(read|creation).?input", name) for name in cache)


def _metadata(row: Row, shape: Shape, values: Sequence[Any]) -> dict[str, Any]:
    others = {name: values[place] for name, place in shape.others.items() if values[place] is not None}
    named = parsed(row.metadata)
    return others | named if isinstance(named, dict) else others


def _dig(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        holder = parsed(value)
        value = holder.get(key) if isinstance(holder, dict) else None
    return value
