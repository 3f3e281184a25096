"""Each run's tool calls as a few numbers apiece, so that a million of them fit in memory."""

import difflib
import functools
import json
import re
import struct
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..events.records import ERROR, OK, Record, ToolCall
from .excerpts import excerpt

NO_TIME = -1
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
_CALL_WEIGHT, _RECENT_CHARACTERS = 500, 5_000_000
_SAMPLES = 30_000
_SIMILAR_TO = 30


class Step(NamedTuple):
    call: int  # the tool and its arguments
    result: int
    error: int  # the tool and its error; 0 for none, and 1 for an edit that worked
    time: int  # milliseconds
    turn: int
    order: int
    tokens: int  # -1: unknown
    tool: int


WIDTH = len(Step._fields)
# What a repeat cannot tell of the first call: its step, result, place, position and, if only similar, arguments.
_First = tuple[int, Any, str, int | str, Any]
_pack = struct.Struct(f"{WIDTH}q").pack  # several times quicker than extending an array


@dataclass(slots=True)
class Sample:
    first: ToolCall
    last_where: str
    result: int  # the first one's hash
    is_identical: bool = True  # no later result differs, even in a masked part


class Repeats:
    """Masking a result takes longer than parsing it, so that waits until its call is made again."""

    def __init__(self, similarity: float | None = None) -> None:
        self.similarity = similarity
        self.runs: dict[str, array[int]] = {}
        self.tools: dict[str, tuple[int, bool]] = {}
        self.samples: dict[tuple[int, int], Sample] = {}
        self._recent: dict[int, _First | None] = {}  # a call's first time, until its second
        self._older: dict[int, _First | None] = {}
        self._held = 0
        self._spellings: dict[tuple[str, str], list[str]] = {}

    def read(self, records: Iterable[Record]) -> None:
        runs, tools, similarity = self.runs, self.tools, self.similarity
        recent, older, held = self._recent, self._older, self._held
        for call in records:
            if type(call) is not ToolCall:
                continue
            run, tool, arguments, result = call.run, call.tool, call.arguments, call.result
            steps = runs.get(run) or runs.setdefault(run, array("q"))
            number, is_edit = tools.get(tool) or tools.setdefault(tool, (len(tools), bool(_EDIT.match(tool[:200]))))
            if call.lane:
                run += call.lane
            if arguments is None:  # hidden, so like no other
                key = hash((run, len(steps)))
            elif similarity:
                key, result = hash((run, tool, self._nearest(call, similarity))), ""
            else:
                try:
                    key = hash((run, tool, frozenset(arguments.items())))
                except (AttributeError, TypeError):
                    key = hash((run, tool, _text(arguments)))
            if type(result) is not str:
                result = _text(result)
            error = 1 if is_edit and call.outcome == OK else 0
            if call.outcome == ERROR and call.result is not None and not similarity:
                self._keep((error := hash((run, tool, _masked(result))) | 2, 0), call)
            if key in recent or key in older:
                self._keep((key, said := self._repeat(key, steps, call, result)), call)
            else:
                said = hash(result)
                recent[key] = len(steps), call.result, call.place, call.position, similarity and arguments
                if (held := held + len(result) + _CALL_WEIGHT) > _RECENT_CHARACTERS:
                    older, recent, held = self._older, self._recent, _ = recent, {}, 0
            tokens = call.tokens or -1
            if (asked := call.asked_by) is not None and (usage := asked.usage):
                tokens = ((usage[0] or 0) + (usage[3] or 0)) // (asked.requests or 1)
            time = NO_TIME if call.time is None else int(call.time * 1000)
            steps.frombytes(_pack(key, said, error, time, call.turn, call.order, tokens, number))
        self._held = held

    def _repeat(self, key: int, steps: "array[int]", call: ToolCall, result: str) -> int:
        first = self._recent.get(key) or self._older.pop(key, None)
        self._recent[key] = None
        if first:
            at, said, place, position, arguments = first
            arguments = arguments if self.similarity else call.arguments
            steps[at + 1] = hash("" if self.similarity else _masked(_text(said)))
            earlier = replace(call, arguments=arguments, result=said, place=place, position=position)
            self._keep((key, steps[at + 1]), earlier)
        return hash(_masked(result))

    def _keep(self, mark: tuple[int, int], call: ToolCall) -> None:
        """A call that was polled with changing results leaves many samples, so old ones that stood alone make room."""
        result = hash(_text(call.result))
        if sample := self.samples.get(mark):
            sample.last_where, sample.is_identical = call.where, sample.is_identical and result == sample.result
            return
        if len(self.samples) >= _SAMPLES:
            repeated = [pair for pair in self.samples.items() if pair[1].last_where]
            self.samples = dict(repeated[: _SAMPLES // 2] + list(self.samples.items())[-_SAMPLES // 4 :])
        self.samples[mark] = Sample(excerpt(call), "", result)

    def _nearest(self, call: ToolCall, similarity: float) -> str:
        text, known = _text(call.arguments)[:1000], self._spellings.setdefault((call.run + call.lane, call.tool), [])
        matcher = difflib.SequenceMatcher(None, "", text, autojunk=False)
        for other in reversed(known):
            matcher.set_seq1(other)
            if other == text or (matcher.quick_ratio() >= similarity and matcher.ratio() >= similarity):
                return other
        known[:] = [*known[-_SIMILAR_TO:], text]
        return text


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
