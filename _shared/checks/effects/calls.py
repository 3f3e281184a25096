"""What is kept of a tool call in order to find its rows: its short values, and when it ran."""

import bisect
import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ...display.masking import name_of_field
from ...display.secret_names import is_secret_name
from ...display.values import fields_of
from ...events.forms import changed_nothing, form_of, value_of
from ...events.records import OK, UNANSWERED, UNKNOWN, Event, Note, Status
from ...events.threads import Thread
from ...times import Period
from .names import only_reads

_LONGEST_VALUE = 300
_LONGEST_RESULT = 50_000  # characters; a longer one is a listing
_MOST_CALLS = 200_000
_ENOUGH_CALLS = 30
_DEEPEST = 3
_MOST_FIELDS = 40
_MOST_ITEMS = {"arguments": 200, "result": 10}  # of a list
_LONGEST_GUESS = 300.0  # seconds that a call with no duration is taken to have run, at most
_NOUN = r"\b([^\W\d_]{2,20})(?:[ _](?:id|ID|no\.?|number))?[ :=#'\"(]+"
_WORD_WITH_A_DIGIT = r"(?<![\w.-])(?<!\d[:,])([\w-]*\d[\w-]*)(?![\w.:,]?\w)"  # but no part of 12.50 or 10:30
_ID_IN_TEXT = re.compile(f"(?:{_NOUN})?{_WORD_WITH_A_DIGIT}")  # as in `ticket #4821`
_PART_OF_A_KEY = re.compile(r"(?<![^\W_])(?!^[A-Za-z]{1,8}[-_])[^\W_]+")  # any but its prefix


class CallField(NamedTuple):
    side: Literal["arguments", "result", "thread"]
    name: str  # `a.b` within an object; in a text, the word before the value


@dataclass(frozen=True, eq=False)
class Call:
    tool: str
    thread_id: str
    seq: int
    where: str
    time: float | None
    period: Period | None  # within which it ran
    is_timed: bool  # that period was recorded, and not worked out from the events around it
    succeeded: bool
    is_running: bool
    values: Mapping[CallField, Sequence[str]]
    context: Mapping[CallField, str]  # its thread's id and its run's metadata
    form: str  # of its result
    sentences: str  # in its result
    changed_nothing: bool  # by its result's own count

    @cached_property
    def all_values(self) -> frozenset[str]:
        return frozenset(value for values in self.values.values() for value in values)

    @property
    def values_asked(self) -> list[str]:
        return [value for field, values in self.values.items() if field.side == "arguments" for value in values]

    @property
    def wording(self) -> str:
        """Of its result's sentences, without what it was given and without numbers and ids."""
        words = self.sentences
        for value in sorted(self.values_asked, key=len, reverse=True):
            words = words.replace(value, " ") if len(value) > 2 else words
        return " ".join(word for word in words.split() if word.strip(".,;:!?").isalpha())

    def distance(self, moment: float | None) -> float:
        """In seconds, from the time in which it ran."""
        return self.period.distance(Period(moment, moment)) if self.period and moment is not None else math.inf

    def is_after(self, other: "Call") -> bool:
        if self.thread_id == other.thread_id:
            return self.seq > other.seq
        return (self.time or 0) > (other.time or 0)

    def values_in(self, field: CallField) -> Sequence[str]:
        return [self.context[field]] if field in self.context else self.values.get(field, ())

    def value(self, field: CallField) -> str | None:
        """If it has exactly one there."""
        values = self.values_in(field)
        return values[0] if len(values) == 1 else None


class ThreadCalls(NamedTuple):
    calls: list[Call]
    tools: list[str]  # of each call, also of those that never ran
    period: Period | None  # of its events


def calls_in(thread: Thread) -> ThreadCalls:
    tools = [call.name or "" for call in thread.tool_calls]
    return ThreadCalls(list(calls_of(thread)), tools, thread.period)


@dataclass
class CallsRead:
    """Those of whole threads, since links are learned from all of them."""

    calls: list[Call] = field(default_factory=list)
    left_out: int = 0
    began: float = field(default_factory=time.time)
    first_time: float | None = None
    oldest_end: float | None = None  # of a thread

    def add(self, of_thread: ThreadCalls) -> None:
        if len(self.calls) >= _MOST_CALLS:
            self.left_out += len(of_thread.tools)
            return
        self.calls += of_thread.calls
        if of_thread.period:
            start, end = of_thread.period
            self.first_time = min(start, self.first_time or start)
            self.oldest_end = min(end, self.oldest_end or end)

    def add_to_learn_from(self, others: Iterator[Thread]) -> None:
        """Until each tool that may write has calls enough."""
        counts = Counter({call.tool: 0 for call in self.calls if not only_reads(call.tool)})
        counts.update(call.tool for call in self.calls if call.succeeded and call.tool in counts)
        while min(counts.values(), default=_ENOUGH_CALLS) < _ENOUGH_CALLS and (thread := next(others, None)):
            calls = list(calls_of(thread))
            self.calls += calls
            counts.update(call.tool for call in calls if call.succeeded and call.tool in counts)


def calls_of(thread: Thread) -> Iterator[Call]:
    if not thread.tool_calls:
        return
    moments = sorted({event.time for event in thread.events if event.time is not None})
    metadata = None
    context = _context(thread.id, {})
    for event in thread.tool_calls:
        if Note.NEVER_RAN in event.notes:
            continue
        if event.metadata != metadata:
            metadata = event.metadata
            context = _context(thread.id, metadata or {})
        is_a_listing = isinstance(event.result, str) and len(event.result) > _LONGEST_RESULT
        result = None if is_a_listing else value_of(event.result)
        given = list(_scalars(result, "", 0, _MOST_ITEMS["result"]))
        yield Call(
            tool=event.name or "",
            thread_id=event.thread_id,
            seq=event.seq,
            where=event.where,
            time=event.time,
            period=_period(event, moments),
            is_timed=event.seconds is not None,
            succeeded=event.outcome in (OK, UNKNOWN),
            is_running=event.outcome == UNANSWERED and thread.status == Status.RUNNING,
            values=_values(event.arguments, given),
            context=context,
            form=form_of(result),
            sentences=" ".join(value for name, value in given if _is_a_message(name, value)),
            changed_nothing=changed_nothing(result),
        )


def as_value(value: Any) -> str | None:
    """A short scalar as text, as a column's value would be spelled."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, int | float):
        return str(value)
    return value if isinstance(value, str) and 0 < len(value) <= _LONGEST_VALUE else None


def is_distinctive(value: object) -> bool:
    """An id or a text, and not a number or a word that many rows hold."""
    return isinstance(value, str) and not value.isdigit() and not value.replace("_", "").isalpha()


def shape_of(key: str) -> str:
    """What the keys of one table have in common: `ORD-x`."""
    if " " in key.strip():
        return "text"
    return "9" if key.isdigit() else _PART_OF_A_KEY.sub("x", key)


def _period(call: Event, moments: Sequence[float]) -> Period | None:
    """Without a duration, its time may be that of its start or of its result."""
    if call.time is None:
        return None
    if call.seconds is not None:
        return Period(call.time, call.time + call.seconds)
    place = bisect.bisect_left(moments, call.time)
    start = max([call.time - _LONGEST_GUESS, *moments[max(place - 1, 0) : place]])
    after = moments[place + 1] if place + 1 < len(moments) else call.time
    return Period(start, min(after, call.time + _LONGEST_GUESS))


def _context(thread_id: str, metadata: Mapping[str, Any]) -> dict[CallField, str]:
    scalars = _scalars({**metadata, "thread_id": thread_id}, "", 0, 0)
    return {CallField("thread", name): value for name, value in scalars}


def _values(arguments: Any, given: Sequence[tuple[str, str]]) -> dict[CallField, list[str]]:
    """What a result only repeats is left out, so a result's values are those that the tool gave."""
    values: dict[CallField, list[str]] = {}
    for name, value in _scalars(arguments, "", 0, _MOST_ITEMS["arguments"]):
        values.setdefault(CallField("arguments", name or "input"), []).append(value)
    asked = {value for of_field in values.values() for value in of_field}
    for name, value in _with_ids_of_messages(given):
        if value not in asked or value.isdigit():  # a small number may be equal by chance
            values.setdefault(CallField("result", name or "text"), []).append(value)
    return values


def _with_ids_of_messages(given: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """A message gives way to the ids in it, each named by the word before it."""
    for name, value in given:
        if not _is_a_message(name, value):
            yield name, value
            continue
        for word, found in _ids_in(value):
            yield ".".join(filter(None, (name, word))), found


def _is_a_message(name: str, value: str) -> bool:
    return " " in value and "." not in name


def _ids_in(text: str) -> list[tuple[str, str]]:
    return [(word.lower() if len(word) > 2 else "", value) for word, value in _ID_IN_TEXT.findall(text)]


def _scalars(value: Any, name: str, depth: int, most_items: int) -> Iterator[tuple[str, str]]:
    if (text := as_value(value)) is not None:
        yield name, text
    elif depth > _DEEPEST:
        return
    elif isinstance(value, list | tuple):
        for item in value[:most_items]:
            yield from _scalars(item, name, depth + 1, most_items)
    elif (fields := fields_of(value)) and len(fields) <= _MOST_FIELDS:
        for key, item in fields.items():
            if not is_secret_name(str(name_of_field(fields, key))):
                yield from _scalars(item, f"{name}.{key}" if name else str(key), depth + 1, most_items)
