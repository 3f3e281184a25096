"""A difference between two turns: its summary, and what is shown of each side."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from _shared.display.showing import Display, Wording
from _shared.display.text import listed
from _shared.display.values import fields_of
from _shared.display.wording import Line, Listed, Pair, Text
from _shared.events.forms import form_of, set_against, value_of
from _shared.events.likeness import result_size, steady_prompt
from _shared.events.records import (
    ASSISTANT,
    ERROR,
    STEP,
    TOOL,
    UNANSWERED,
    Event,
)

from .lines import Described
from .turns import Key, Move, Turn
from .weights import LONGEST_TEXT, Weight, plain

_FEW_MOVES = 6
_LARGE = 5000  # characters
_MANY_TIMES = 10
_AROUND = 30  # characters beside what changed in a prompt


class What(StrEnum):
    ROUTE = auto()
    CALL = auto()
    RESULT = auto()
    STATE = auto()
    PROMPT = auto()
    TOOLS = auto()


class Side(NamedTuple):
    event: Event
    value: Any  # for JSON
    line: Line


@dataclass(frozen=True)
class Difference:
    what: What
    summary: str
    a: Side | None
    b: Side | None
    weight: Weight = Weight.BEHAVIOUR
    count: int = 1  # of those in its turn with this summary
    instead: Move | None = None  # what came next on the side that has nothing


class Written(NamedTuple):
    step: Event
    value: Any


def extra_turn(a: Turn | None, b: Turn | None) -> Difference:
    """One of the two is None."""

    def side(turn: Turn) -> Side:
        first = turn.question or turn.events[0]
        return Side(first, {"turn": turn.number, "route": _names(turn.moves)}, Described(first))

    summary = f"turn {a.number} is only in A" if a else f"turn {b and b.number} is only in B"
    return Difference(What.ROUTE, summary, side(a) if a else None, side(b) if b else None, Weight.TURN)


def form_of_result(call: Event) -> str:
    """A text that repeats an argument, as in `Weather in Paris: …`, has one form."""
    value = value_of(call.result)
    if isinstance(value, str):
        for argument in (fields_of(call.arguments) or {}).values():
            if isinstance(argument, str) and len(argument) > 2:
                value = value[:1000].replace(argument, "0")
    return form_of(value)


def parting(a: Sequence[Move], b: Sequence[Move], last: Move | None) -> Difference | None:
    firsts = [moves[0].event for moves in (a, b) if moves]
    if not firsts:
        return None
    kinds = {moves[0].key.kind for moves in (a, b) if moves}
    what = What.CALL if TOOL in kinds and kinds <= {TOOL, ASSISTANT} else What.ROUTE
    if STEP not in kinds and any(event.kind == ERROR or event.bad_stop for event in firsts):
        what = What.RESULT
    ways = [f"{side} {_act(moves[0].key)}" for side, moves in (("A", a), ("B", b)) if moves]
    where = f"after {last.key}" if last else "at the start"
    summary = f"{where}, {' and '.join(ways)}" if a and b else f"{where}, only {ways[0]}"
    return Difference(what, summary, _stretch_side(a), _stretch_side(b))


def _act(key: Key) -> str:
    return f"calls {key.name}" if key.kind == TOOL else f"goes to {key}" if key.kind == STEP else f"has {key}"


def _names(moves: Sequence[Move]) -> list[str]:
    """Of many, each once with its count."""
    names = [str(move.key) for move in moves]
    if len(names) <= _FEW_MOVES:
        return names
    return [f"{name} x{count}" if count > 1 else name for name, count in Counter(names).items()]


def _stretch_side(moves: Sequence[Move]) -> Side | None:
    if not moves:
        return None
    first = moves[0]
    route = _names(moves)
    if first.key.kind == STEP:
        return Side(first.event, {"route": route}, Listed(route, 300, " > "))
    value = call_side(first.event).value if first.key.kind == TOOL else {"text": first.event.text}
    in_all = Text(" (in all: {})", Listed(route, 200)) if len(moves) > 1 else ""
    return Side(first.event, {**value, "route": route}, Text("{}{}", Described(first.event), in_all))


def call_side(call: Event) -> Side:
    return Side(call, {"tool": call.name, "arguments": call.arguments}, Text("{:.80}({!r})", call.name, call.arguments))


def in_result(call_a: Move, call_b: Move) -> Difference | None:
    a = call_a.event
    b = call_b.event

    def difference(summary: str, weight: Weight = Weight.BEHAVIOUR) -> Difference:
        sides = (
            Side(call, {"tool": call.name, "outcome": call.outcome, "result": call.result}, Described(call))
            for call in (a, b)
        )
        return Difference(What.RESULT, f"{a.name} {summary}", next(sides), next(sides), weight)

    if a.outcome != b.outcome:
        return difference(f"is {a.outcome} in A and {b.outcome} in B")
    if a.result is None or b.result is None:
        return None
    if call_a.holds_others and call_b.holds_others and isinstance(value_of(a.result), str):
        return None  # an inner agent's reply, which is generated
    form_a = form_of_result(a)
    form_b = form_of_result(b)
    if form_a != form_b:
        return difference(f"gave {set_against(form_a, form_b)} in A and {set_against(form_b, form_a)} in B")
    smaller, larger = sorted(map(result_size, (a, b)))
    if larger > max(_LARGE, _MANY_TIMES * smaller):
        return difference(f"gave {result_size(a):,} characters in A and {result_size(b):,} in B")
    if a.result == b.result or (
        larger < LONGEST_TEXT and plain(value_of(a.result), "") == plain(value_of(b.result), "")
    ):
        return None
    return difference("gave other values", Weight.DATA)


def in_endings(a: Move, b: Move) -> Difference | None:
    """Of two errors or steps."""
    ending_a = _ending_of(a)
    ending_b = _ending_of(b)
    if ending_a == ending_b:
        return None
    summary = f"{a.key} is {ending_a} in A and {ending_b} in B"
    side_a = Side(a.event, {"ending": ending_a, "text": a.event.text}, Described(a.event))
    side_b = Side(b.event, {"ending": ending_b, "text": b.event.text}, Described(b.event))
    return Difference(What.ROUTE if a.key.kind == STEP else What.RESULT, summary, side_a, side_b)


def _ending_of(move: Move) -> str:
    event = move.event
    if move.key.kind == ERROR:
        return event.name or form_of(event.text)
    return "unfinished" if event.kind == STEP and event.outcome == UNANSWERED else "over"


def state_side(key: str, written: Written | None, turn: Turn) -> Side | None:
    if written is None:
        return None
    step = written.step
    earlier = f", in turn {step.turn}" if step.turn != turn.number else ""
    line = Text("{:.80} wrote {}{}", step.path or step.name, Pair(key, written.value), earlier)
    return Side(step, {key: written.value}, line)


def text_of(prompt: Sequence[Event]) -> str:
    return "\n".join(event.text or "" for event in prompt)


def in_prompts(agent: str, a: Sequence[Event], b: Sequence[Event]) -> Difference:
    text_a = text_of(a)
    text_b = text_of(b)
    lines_a, lines_b = ([_PromptLine(found) for found in re.finditer(".+", text)] for text in (text_a, text_b))
    own_a, own_b = _not_among(lines_a, lines_b), _not_among(lines_b, lines_a)
    if own_a and own_b:  # one long line may hold the whole prompt
        same = next(
            (
                place
                for place, (one, other) in enumerate(zip(own_a[0].found[0], own_b[0].found[0], strict=False))
                if one != other
            ),
            0,
        )
        own_a[0], own_b[0] = (_PromptLine(own[0].found, max(0, same - _AROUND)) for own in (own_a, own_b))

    def side(prompt: Sequence[Event], own: Sequence[_PromptLine]) -> Side | None:
        line = Text("only here: {}", Listed(own, 500)) if own else "no line that the other lacks"
        return Side(prompt[0], text_of(prompt), line) if prompt else None

    summary = f"{agent} has other instructions ({len(text_a):,} characters in A, {len(text_b):,} in B)"
    return Difference(What.PROMPT, summary, side(a, own_a), side(b, own_b))


@dataclass(frozen=True, eq=False)
class _PromptLine(Wording):
    """It is masked as a part of its prompt, since the line before it may name a secret."""

    found: re.Match[str]
    skipped: int = 0  # characters at its start

    def worded(self, display: Display) -> str:
        start = self.found.start() + self.skipped
        end = min(self.found.end(), start + display.width // 2)
        text = repr(display.part(self.found.string, start, end))
        return f"{'…' if self.skipped else ''}{text}{'…' if end < self.found.end() else ''}"


def _not_among(lines: Sequence[_PromptLine], others: Sequence[_PromptLine]) -> list[_PromptLine]:
    known = {steady_prompt(line.found[0]) for line in others}
    return [line for line in lines if steady_prompt(line.found[0]) not in known]


def tools_side(reply: Event, tools: Mapping[str, str], others: Mapping[str, str]) -> Side:
    only_here = [name for name in tools if name not in others]
    changed = [name for name in tools if name in others and tools[name] != others[name]]
    facts = [f"{len(tools):,} offered"]
    facts += [f"only here: {listed(only_here, 150)}"] if only_here else []
    facts += [f"defined otherwise: {listed(changed, 150)}"] if changed else []
    return Side(reply, {"tools": list(tools), "only_here": only_here, "changed": changed}, "; ".join(facts))
