"""Rows of the user's own log -> records. This runs a million times, so each shape of row is worked out once."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..events.outcomes import judge, plain
from ..events.records import DECLINED, ERROR, OK, UNANSWERED, UNKNOWN, ModelCall, Notes, Record, ToolCall
from ..events.usage import Usage, count, usage_of
from ..files.json_stream import parsed
from .columns import USUAL, find_columns, is_activity
from .dates import Dates

_NOTHING = {"", "null", "none", "nan", "n/a", "na", "\\n", "-"}
_NO = {"false", "f", "0", "no", "n", "falso"}
_YES = {"true", "t", "1", "yes", "y", "verdadeiro", "wahr"}
_STATUS = dict.fromkeys((*_YES, "ok", "success", "succeeded", "completed", "done"), OK)
_STATUS |= dict.fromkeys((*_NO, "error", "err", "failed", "failure", "fail", "timeout", "exception"), ERROR)
_STATUS |= dict.fromkeys(("errored", "timed_out", "timed out", "crashed", *map(str, range(400, 600))), ERROR)
_STATUS |= dict.fromkeys(("complete", "successful", "finished", *map(str, range(200, 400))), OK)
_STATUS |= dict.fromkeys(("declined", "rejected", "denied"), DECLINED)
_STATUS |= dict.fromkeys(("pending", "running", "started"), UNANSWERED)
_GROUPED = re.compile(r"\d{1,3}(?:([.,'’\s])\d{3})(?:\1\d{3})*")  # noqa: RUF001
_new = tuple.__new__  # twice as quick as a named tuple's own constructor
_WAITING = 10_000  # calls whose result may come in a later row


class Shape(NamedTuple):
    pick: Callable[[Any], Any]  # a row, with a None added, -> the value of each field
    has_results: bool
    cache_is_apart: bool


class Rows:
    def __init__(self, notes: Notes, dates: Dates, mapping: Mapping[str, str]) -> None:
        self.notes = notes
        self.dates = dates
        self.mapping = mapping
        self.columns: dict[str, str] = {}
        self.order = 0
        self.turns: dict[str, int] = {}
        self.replies: set[int] = set()
        self.waiting: dict[tuple[str, Any], ToolCall] = {}
        self.has_late_results = False
        self.odd_status = ""
        # A reader that has no use for these turns them off, which saves a sixth of its time.
        self.with_replies = self.with_outcomes = True

    def shape(self, names: Sequence[str]) -> Shape | None:
        columns = find_columns(names, self.mapping)
        if not is_activity(columns):
            return None
        self.columns = columns | self.columns
        self.notes.is_unordered = True
        paths = {field: columns[field].split(".") for field in columns if columns[field] not in names}
        roots = {field: paths[field][0] if field in paths else column for field, column in columns.items()}
        flat = operator.itemgetter(*(names.index(roots[field]) if field in roots else -1 for field in USUAL))

        def nested(row: Any) -> list[Any]:
            return [_dig(value, paths.get(field, ())[1:]) for field, value in zip(USUAL, flat(row), strict=True)]

        spelled = [columns.get(field, "").lower() for field in ("input_tokens", "cache_read", "cache_write")]
        is_anthropic = "prompt" not in spelled[0] and any(re.search("(read|creation).?input", it) for it in spelled[1:])
        return Shape(
            nested if paths else flat, bool(columns.keys() & {"result", "error", "status", "exit_code"}), is_anthropic
        )

    def records(self, shape: Shape, row: Sequence[Any], place: str, position: int | str) -> Sequence[Record]:
        (run, turn, time, agent, tool, arguments, result, error, status, code, call_id, model,
         given, made, read, written, usage, reply_id, text) = shape.pick(row)  # fmt: skip
        if type(run) is not str:
            run = place.rstrip(": ").partition(", row")[0] if run is None else str(run)
        if type(turn) is not int or not 0 <= turn < 2**31:
            turn = 1 if turn is None else self.turns.setdefault(str(turn), len(self.turns) + 1)
        if agent is not None:
            agent = str(agent)
        time = self.dates.seconds(time, place)
        order = self.order = self.order + 2
        reply = tokens = None
        is_plain = type(given) is int is type(made) and read is None is written and 0 <= given | made < 2**30
        if is_plain and not self.with_replies and tool and reply_id is None is text:
            tokens = given + made
        elif given is not None or made is not None or usage is not None or text is not None or (model and not tool):
            if is_plain:
                usage = _new(Usage, (given, None, None, made))
            else:
                usage = usage_of(parsed(usage)) or self._usage(
                    shape, (given, read, written, made), f"{place}{position}"
                )
            if reply_id is None or self._is_new(run, reply_id):  # a join of calls to usage repeats it
                reply = ModelCall(
                    run,
                    turn,
                    time,
                    agent,
                    order,
                    place,
                    position,
                    model and str(model),
                    usage,
                    1 if tool else 0,
                    text and str(text),
                )
                if usage is None or time is None:
                    self.notes.note_lacks(reply)
        if call_id is not None and arguments is None and (call := self.waiting.pop((run, str(call_id)), None)):
            call.result, call.outcome, call.exit_code = self._ending(result, error, status, code)
            self.has_late_results = True
        elif tool:
            if type(arguments) is str:
                arguments = parsed(arguments)
            if not self.with_outcomes and type(result) is str:
                outcome, code = OK, None
            elif error is None and status is None and code is None and type(result) is str:
                outcome, code = judge(result, None)
            else:
                result, outcome, code = self._ending(result, error, status, code)
                outcome = UNKNOWN if outcome is UNANSWERED and status is None and not shape.has_results else outcome
            call = ToolCall(
                run,
                turn,
                time,
                agent,
                order + 1,
                place,
                position,
                str(tool),
                arguments,
                result,
                outcome,
                code,
                reply,
                tokens,
            )
            if call_id is not None and outcome in (UNANSWERED, UNKNOWN):
                return [*filter(None, [reply]), *self._hold((run, str(call_id)), call)]
        else:
            if reply is None and reply_id is None:
                self.notes.skipped.add("rows with neither a tool nor tokens", f"{place}{position}")
            return (reply,) if reply else ()
        if time is None or arguments is None or result is None:
            self.notes.note_lacks(call)
        return (reply, call) if reply else (call,)

    def finish(self) -> list[Record]:
        left = [self._given_up(key) for key in list(self.waiting)]
        if self.columns:
            self.notes.remarks[
                "columns: " + ", ".join(f"{key}={self.columns[key]}" for key in USUAL if key in self.columns)
            ] = None
            for field in self.mapping.keys() - self.columns.keys():
                if self.mapping[field]:
                    self.notes.remarks[f"no column {self.mapping[field]!r} was found for {field}"] = None
            if self.columns.keys().isdisjoint(("input_tokens", "output_tokens", "usage")):
                self.notes.lacks["rows with no column for tokens"] = self.order // 2
            if "run" not in self.columns:
                self.notes.remarks["no column names the run, so all rows are one; --column run=NAME names it"] = None
        return left

    def _ending(self, result: Any, error: Any, status: Any, code: Any) -> tuple[Any, str, int | None]:
        result, outcome, code = _ending(result, error, status, code)
        word = str(status).strip().lower()
        if word in _STATUS or word in _NOTHING or outcome not in (OK, UNANSWERED) or code is not None:
            return result, outcome, code
        self.odd_status = self.odd_status or word[:40]
        self.notes.lacks[f"outcomes for a status that is not a usual one, such as {self.odd_status!r}"] += 1
        return result, UNKNOWN, None

    def _hold(self, key: tuple[str, Any], call: ToolCall) -> list[Record]:
        done = [self._given_up(key)] if key in self.waiting else []
        self.waiting[key] = call
        if len(self.waiting) > 2 * _WAITING:
            done += [self._given_up(old) for old in list(self.waiting)[:_WAITING]]
        return done

    def _given_up(self, key: tuple[str, Any]) -> Record:
        call = self.waiting.pop(key)
        call.outcome = UNANSWERED if self.has_late_results else call.outcome
        self.notes.note_lacks(call)
        return call

    def _is_new(self, run: str, reply_id: Any) -> bool:
        known = len(self.replies)
        self.replies.add(hash((run, str(reply_id))))
        return len(self.replies) > known

    def _usage(self, shape: Shape, values: Sequence[Any], where: str) -> Usage | None:
        numbers = []
        for value in values:
            if isinstance(value, str):  # counts are whole, so 1.234 and 1,234 are the same
                value = value.strip()
                value = re.sub(r"\D", "", value) if _GROUPED.fullmatch(value) else value.replace(",", ".")
            numbers.append(count(value))
            if numbers[-1] is None and value is not None and str(value).lower() not in _NOTHING:
                self.notes.skipped.add("token counts that cannot be read", f"{where}: {str(value)[:40]!r}")
        given, read, written, made = numbers
        if shape.cache_is_apart and given is not None:
            given += (read or 0) + (written or 0)
        return Usage.reported(given, read, written, made)


def _ending(result: Any, error: Any, status: Any, code: Any) -> tuple[Any, str, int | None]:
    """The result, the outcome and the exit code, from whichever of the columns a row has."""
    result, failed = plain(result), None
    if error is not None:
        word = str(error).strip().lower()
        failed = False if word in _NO else None if word in _NOTHING or not error else True
        if failed and word not in _YES:
            result = error
    outcome = None if status is None else _STATUS.get(str(status).strip().lower())
    if outcome in (DECLINED, UNANSWERED):
        return result, outcome, None
    code = None if code is None else int(code) if re.fullmatch(r"-?\d{1,9}", str(code).strip()) else None
    failed = failed or bool(code) or (outcome == ERROR if outcome else False if code == 0 else failed)
    if result is None and failed is None:
        return None, UNANSWERED, None
    outcome, said = judge(result, failed)
    return result, outcome, said if code is None else code


def _dig(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value := parsed(value), dict) else None
    return value
