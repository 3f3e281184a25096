"""Each run's tool calls as a few numbers apiece, so that a million of them fit in memory."""

import difflib
import functools
import json
import re
import struct
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..events.records import ERROR, OK, TOOL, Event
from .excerpts import shortened

NO_TIME = -1
NO_TOKENS = -1
NO_ERROR = 0
GOOD_EDIT = 1
# Timestamps, ids, addresses and durations change in a result that says nothing new. Other numbers are progress.
_VOLATILE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d[\d:.,]*(?:Z|[+-]\d\d:?\d\d)?"
    r"|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?|\b1\d{9}(?:\d{3}|\.\d+)?\b"
    r"|\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b|\b0x[0-9a-fA-F]{6,}|\b(?=\d*[a-f])[0-9a-f]{12,}\b"
    r"|\b(?:req|msg|call|toolu|run|chatcmpl)[-_](?=[A-Za-z]*\d)\w{6,}|\b\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds?)\b"
    r"|\b(?i:pid|nonce|chunk id|(?:request|trace|message|correlation)[ _-]?id|(?:duration|elapsed|latency|took)\w*)"
    r"""["']?[:= ]+["']?[\w.-]+"""
)
_EDIT = re.compile(r"(?i)^(?!.*todo).*(edit|patch|replace|write|create_?file)")
_CALL_WEIGHT = 500  # characters
_RECENT_CHARACTERS = 5_000_000
_SAMPLES = 30_000
_SIMILAR_TO = 30


class Step(NamedTuple):
    """One call. The first four are hashes."""

    call: int  # the tool and its arguments
    result: int  # with its times and ids masked
    error: int  # the tool and its error; or NO_ERROR, or GOOD_EDIT
    exact_result: int
    time: int  # milliseconds
    turn: int
    seq: int
    tokens: int
    tool: int  # this and the next are places in `Repeats.names`
    place: int
    position: int  # below zero, a place in `Repeats.positions`


WIDTH = len(Step._fields)
_RESULT = Step._fields.index("result")
_pack = struct.Struct(f"{WIDTH}q").pack  # several times quicker than extending an array


@dataclass(slots=True)
class Sample:
    arguments: Any
    result: Any
    is_repeated: bool = False


class _First(NamedTuple):
    """A call that has been made once."""

    offset: int  # of its step
    turn: int
    arguments: Any
    result: Any


class Repeats:
    """Masking a result takes longer than parsing it, so that waits until its call is made again."""

    def __init__(self, similarity: float | None = None) -> None:
        self.similarity = similarity
        self.runs: dict[str, array[int]] = {}
        self.names: dict[str, int] = {}
        self.positions: list[str] = []  # those that are not numbers
        self.samples: dict[tuple[int, int, int], Sample] = {}  # by call, result and turn
        # Two generations, so that what is held stays bounded. None stands for a call that has been repeated.
        self._recent: dict[int, _First | None] = {}
        self._older: dict[int, _First | None] = {}
        self._held = 0
        self._spellings: dict[tuple[str, str], list[str]] = {}

    def read(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.kind == TOOL:
                self._add(event)

    def steps_of(self, run: str) -> list[Step]:
        numbers = self.runs[run]
        return list(map(Step._make, zip(*(numbers[at::WIDTH] for at in range(WIDTH)), strict=True)))

    def sample_of(self, step: Step) -> Sample | None:
        return self.samples.get((step.call, step.result, step.turn))

    def _add(self, call: Event) -> None:
        steps = self.runs.get(call.thread_id) or self.runs.setdefault(call.thread_id, array("q"))
        tool, context = call.name or "", call.thread_id + call.lane
        key = self._key(call, context, tool, len(steps))
        text = "" if self.similarity else _text(call.result)
        error = GOOD_EDIT if call.outcome == OK and _is_edit(tool) else NO_ERROR
        if call.outcome == ERROR and call.result is not None and not self.similarity:
            error = hash((context, tool, _masked(text))) | 2
        is_repeat = key in self._recent or key in self._older
        result = hash(_masked(text)) if is_repeat or error not in (NO_ERROR, GOOD_EDIT) else hash(text)
        if is_repeat:
            self._settle_first(key, steps)
        else:
            self._hold(key, _First(len(steps), call.turn, call.arguments, call.result), len(text))
        if is_repeat or error not in (NO_ERROR, GOOD_EDIT):
            self._keep((key, result, call.turn), call.arguments, call.result)
        time = NO_TIME if call.time is None else int(call.time * 1000)
        exact = hash(_text(call.result)) if self.similarity else hash(text)
        where = self._number(tool), self._number(call.place), self._position(call.position)
        steps.frombytes(_pack(key, result, error, exact, time, call.turn, call.seq, _tokens(call), *where))

    def _key(self, call: Event, context: str, tool: str, number: int) -> int:
        if call.arguments is None:  # hidden, so like no other
            return hash((context, number))
        if self.similarity:
            return hash((context, tool, self._nearest(context, tool, call.arguments, self.similarity)))
        try:
            return hash((context, tool, frozenset(call.arguments.items())))
        except (AttributeError, TypeError):
            return hash((context, tool, _text(call.arguments)))

    def _hold(self, key: int, first: _First, size: int) -> None:
        self._recent[key] = first
        self._held += size + _CALL_WEIGHT
        if self._held > _RECENT_CHARACTERS:
            self._older = self._recent
            self._recent = {}
            self._held = 0

    def _settle_first(self, key: int, steps: "array[int]") -> None:
        first = self._recent.get(key) or self._older.pop(key, None)
        self._recent[key] = None
        if first:
            result = steps[first.offset + _RESULT] = hash("" if self.similarity else _masked(_text(first.result)))
            self._keep((key, result, first.turn), first.arguments, first.result)

    def _keep(self, mark: tuple[int, int, int], arguments: Any, result: Any) -> None:
        """A call that was polled with changing results leaves many samples, so old ones that stood alone make room."""
        if sample := self.samples.get(mark):
            sample.is_repeated = True
            return
        if len(self.samples) >= _SAMPLES:
            repeated = [pair for pair in self.samples.items() if pair[1].is_repeated]
            self.samples = dict(repeated[: _SAMPLES // 2] + list(self.samples.items())[-_SAMPLES // 4 :])
        self.samples[mark] = Sample(arguments, shortened(result))

    def _number(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def _position(self, position: int | str) -> int:
        if isinstance(position, int) and position >= 0:
            return position
        self.positions.append(str(position))
        return -len(self.positions)

    def _nearest(self, context: str, tool: str, arguments: Any, similarity: float) -> str:
        text, known = _text(arguments)[:1000], self._spellings.setdefault((context, tool), [])
        matcher = difflib.SequenceMatcher(None, "", text, autojunk=False)
        for other in reversed(known):
            matcher.set_seq1(other)
            if other == text or (matcher.quick_ratio() >= similarity and matcher.ratio() >= similarity):
                return other
        known[:] = [*known[-_SIMILAR_TO:], text]
        return text


def steady_text(value: Any) -> str:
    """A value without the times and ids that change in it when nothing else does."""
    return _masked(_text(value))


def _tokens(call: Event) -> int:
    """Its share of the reply that asked for it."""
    reply = call.asked_by
    if reply is None or reply.usage is None:
        return NO_TOKENS
    return ((reply.usage.input or 0) + (reply.usage.output or 0)) // (reply.requests or 1)


@functools.lru_cache(maxsize=1000)
def _is_edit(tool: str) -> bool:
    return bool(_EDIT.match(tool[:200]))


@functools.lru_cache(maxsize=64)
def _masked(result: str) -> str:
    return _VOLATILE.sub("#", result)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, sort_keys=True, default=repr)
    except (TypeError, ValueError, RecursionError):  # keys of several types
        return repr(value)
