"""Where two turns differ, and how much that matters. Ids and times are no differences."""

import dataclasses
import itertools
import re
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from typing import Any, NamedTuple

from _shared.display.showing import Display, Wording
from _shared.display.text import listed
from _shared.display.values import as_text, fields_of
from _shared.display.wording import Line, Listed, Pair, Text
from _shared.events.forms import form_of, set_against, value_of
from _shared.events.likeness import exact_text, result_size, steady_prompt, steady_text
from _shared.events.records import (
    ASSISTANT,
    ERROR,
    RESUME,
    STEP,
    SYSTEM,
    TOOL,
    UNANSWERED,
    UNKNOWN,
    USER,
    Event,
    Note,
)
from _shared.events.threads import Thread

from .lines import Described
from .turns import Key, Move, Turn, aligned, is_a_choice, on_equal_terms

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
# For data, not for prompts: here a long number may be an amount, and a short code or a weekday is no rule.
_IDS_AND_DATES = re.compile(
    r"\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
    rf"|\b\d\d?(?:st|nd|rd|th)? {_MONTH}\b(?:,? \d{{4}})?|\b{_MONTH} \d\d?(?:st|nd|rd|th)?\b(?:,? \d{{4}})?"
    r"|\b\d{4}-\d\d-\d\d\b|\b\d\d?[./]\d\d?[./]\d{4}\b|\b\d\d?:\d\d\b(?: ?[AaPp][Mm]\b)?|#\d+"
    r"|(?<![\w-])(?=[\d_-]{0,40}[A-Za-z])(?=(?:[A-Za-z_-]{0,40}\d){3}|[\w-]{0,40}\d[A-Za-z]\w{0,40}\d)[\w-]+"
)
_NAMES_AN_ID = re.compile(r"(?:^|_)(?i:ids?|uuid|ref|reference|at|ts|time|timestamp|ms|seconds)$|[a-z](?:Ids?|At|Ms)$")
_LONGEST_TEXT = 20_000  # characters in which ids are looked for
_MOST_TOLD = 50  # inputs and results in which a value is looked for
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


class Weight(IntEnum):
    NONE = 0
    DATA = auto()  # another order, amount or wording
    TURN = auto()  # the user said more in one thread
    BEHAVIOUR = auto()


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


@dataclass
class _Known:
    """The state, and the latest that the agent was told."""

    state: dict[str, Written] = field(default_factory=dict)
    told: deque[Event] = field(default_factory=lambda: deque(maxlen=_MOST_TOLD))

    def take(self, event: Event, *, with_writes: bool = True) -> list[str]:
        """Gives the keys that it wrote."""
        if event.kind in (USER, TOOL):
            self.told.append(event)
        if Note.NEVER_APPLIED in event.notes or not with_writes:
            return []
        changed = []
        for key, value in (event.writes or {}).items():
            is_handed_back = Note.HOLDS_STEPS in event.notes and key in self.state and self.state[key].value == value
            if not is_handed_back:
                self.state[key] = Written(event, value)
                changed.append(key)
        return changed


class _Past:
    """Of one thread, whose turns are asked for in their order."""

    def __init__(self, thread: Thread) -> None:
        events = [event for event in thread.events if not event.branch]
        self._to_come = deque(sorted(events, key=lambda event: event.turn))
        self._known = _Known()
        self._of_spans: dict[str | None, list[Event]] = defaultdict(list)  # by agent
        self._stored: dict[object, list[Event]] = defaultdict(list)  # by lane
        for event in events:
            if event.kind == SYSTEM and Note.PROMPT in event.notes:
                self._of_spans[event.agent].append(event)
            elif event.kind == SYSTEM and Note.FROM_RUNTIME not in event.notes:
                self._stored[event.lane].append(event)

    def known_before(self, turn: Turn) -> _Known:
        """A copy."""
        while self._to_come and self._to_come[0].turn < turn.number:
            self._known.take(self._to_come.popleft())
        return _Known({} if turn.is_outline else self._known.state.copy(), self._known.told.copy())

    def prompt_of(self, reply: Event) -> list[Event]:
        """The instructions in its span, or else the latest system messages that are stored."""
        own = self._of_spans[reply.agent]
        if end := bisect_right(own, reply.seq, key=lambda event: event.seq):
            return [own[end - 1]]
        stored = self._stored[reply.lane]
        end = bisect_right(stored, reply.seq, key=lambda event: event.seq)
        start = end
        while start and stored[start - 1].turn == stored[end - 1].turn:
            start -= 1
        return stored[start:end]


class _Course:
    """One turn, as far as it has been walked."""

    def __init__(self, turn: Turn, past: _Past) -> None:
        self.turn = turn
        self.ended: set[int] = set()
        self.nodes = {move.key for move in turn.moves}
        self._known = past.known_before(turn)
        self._known.told.extend(event for event in turn.events if event.kind == USER)
        self.state = self._known.state

    def pass_by(self, move: Move, paired: Collection[Move]) -> None:
        """The writes of a step in `paired` wait for the end of its counterpart."""
        waiting = {other.event.seq for other in paired if other.event.kind == STEP}
        for event in move.ends:
            self.ended.add(event.seq)
            if event.seq not in waiting:
                self.take(event)

    def source_of(self, value: Any) -> str | None:
        """The kind of the first event that had it: the user's message, a result, or a step's write."""
        spelled = re.compile(rf"(?i)(?<!\w){re.escape(as_text(value)[:200])}(?!\w)")
        for event in self._known.told:
            if spelled.search(as_text(event.text if event.kind == USER else event.result)[:_LONGEST_TEXT]):
                return event.kind
        return None

    def take(self, event: Event) -> list[str]:
        return self._known.take(event, with_writes=not self.turn.is_outline)


class Comparer:
    """Of two threads, a pair of turns at a time and in order. A state key, prompt or list of tools is reported once."""

    def __init__(self, a: Thread, b: Thread) -> None:
        self._past_a = _Past(a)
        self._past_b = _Past(b)
        self.compared: Counter[What] = Counter()
        self._reported: set[tuple[Any, ...]] = set()

    def between(self, a: Turn, b: Turn) -> list[Difference]:
        """In the order in which they happened."""
        a, b = on_equal_terms(a, b)
        self._a = _Course(a, self._past_a)
        self._b = _Course(b, self._past_b)
        self._weights = Weights(self._a.source_of, self._b.source_of, _have_one_question(a, b))
        self._open: list[tuple[Move, Move]] = []  # calls and steps that are not over on both sides
        alike: dict[tuple[What, str], list[Difference]] = {}
        for difference in self._walked():
            alike.setdefault((difference.what, difference.summary), []).append(difference)
        return [dataclasses.replace(found[0], count=len(found)) for found in alike.values()]

    def _walked(self) -> Iterator[Difference]:
        pairs = list(aligned(self._a.turn.moves, self._b.turn.moves, _fit))
        last = None
        place = 0
        for is_paired, group in itertools.groupby(pairs, key=all):
            stretch = list(group)
            place += len(stretch)
            if not is_paired:
                yield from self._where_they_part(stretch, last, pairs[place] if place < len(pairs) else (None, None))
                continue
            for a, b in stretch:
                assert a
                assert b
                yield from self._of_pair(a, b)
                last = last if a.only_runs_calls else a
        yield from self._in_state()

    def _of_pair(self, a: Move, b: Move) -> Iterator[Difference]:
        yield from self._in_requests(a.reply, b.reply)
        if a.key.kind == TOOL:
            yield from self._in_arguments(a.event, b.event)
            self._open.append((a, b))
        elif a.key.kind == STEP:
            self.compared[What.ROUTE] += 1
            if a.event.kind == b.event.kind == STEP:
                self._open.append((a, b))
        elif a.key.kind == RESUME:
            yield from self._in_answers(a.event, b.event)
        if found := _in_endings(a, b):
            yield found
        yield from self._after([a], [b])

    def _where_they_part(
        self, stretch: Sequence[tuple[Move | None, Move | None]], last: Move | None, following: tuple[Move | None, ...]
    ) -> Iterator[Difference]:
        """What may have caused it comes first: the state, also that of earlier turns, and what the model was given."""
        only_a = [a for a, _ in stretch if a]
        only_b = [b for _, b in stretch if b]
        yield from self._in_state()
        for reply in filter(None, (move.reply for move in only_a)):
            yield from self._in_requests(reply, _like_reply(reply, self._b.turn))
        for reply in filter(None, (move.reply for move in only_b)):
            yield from self._in_requests(_like_reply(reply, self._a.turn), reply)
        found = _parting(_telling(only_a, self._b.nodes), _telling(only_b, self._a.nodes), last)
        found = found or _parting(only_a, only_b, last)
        assert found
        next_move = following[0] if found.a is None else following[1] if found.b is None else None
        yield dataclasses.replace(found, instead=next_move)
        yield from self._after(only_a, only_b)

    def _in_arguments(self, a: Event, b: Event) -> Iterator[Difference]:
        if a.arguments is None or b.arguments is None:
            return
        self.compared[What.CALL] += 1
        of_a, of_b = (fields_of(call.arguments) or {"": call.arguments} for call in (a, b))
        weights = {
            str(name): self._weights.of(of_a.get(name), of_b.get(name), str(name), is_argument=True)
            for name in {**of_a, **of_b}
            if of_a.get(name) != {} or of_b.get(name) != {}
        }
        weight = max(weights.values(), default=Weight.NONE)
        if weight is Weight.BEHAVIOUR:
            yield from self._in_state()
        if weight:
            names = listed([name for name in weights if weights[name] is weight and name] or ["arguments"], 100)
            yield Difference(What.CALL, f"{a.name} differs in {names}", _call_side(a), _call_side(b), weight)

    def _in_answers(self, a: Event, b: Event) -> Iterator[Difference]:
        """To an interrupt."""
        weight = self._weights.of(value_of(a.text), value_of(b.text), "") if a.text and b.text else Weight.NONE
        if weight and all(isinstance(value_of(event.text), str) and " " not in (event.text or "") for event in (a, b)):
            weight = Weight.BEHAVIOUR
        if weight:
            sides = Side(a, {"text": a.text}, Described(a)), Side(b, {"text": b.text}, Described(b))
            yield Difference(What.RESULT, "the answer to the interrupt differs", *sides, weight)

    def _after(self, only_a: Sequence[Move], only_b: Sequence[Move]) -> Iterator[Difference]:
        """A call's result and a step's writes come after all that ran inside, on both sides."""
        for move in only_a:
            self._a.pass_by(move, [a for a, _ in self._open])
        for move in only_b:
            self._b.pass_by(move, [b for _, b in self._open])
        for a, b in reversed(self._open.copy()):
            if a.event.seq not in self._a.ended or b.event.seq not in self._b.ended:
                continue
            self._open.remove((a, b))
            if a.key.kind == STEP:
                yield from self._in_state([*self._a.take(a.event), *self._b.take(b.event)])
            elif UNKNOWN not in (a.event.outcome, b.event.outcome):
                self.compared[What.RESULT] += 1
                yield from filter(None, [_in_result(a, b)])

    def _in_state(self, keys: Iterable[str] | None = None) -> Iterator[Difference]:
        for key in dict.fromkeys([*self._a.state, *self._b.state] if keys is None else keys):
            a = self._a.state.get(key)
            b = self._b.state.get(key)
            if not self._is_new(What.STATE, key, a and a.step.seq, b and b.step.seq):
                continue
            self.compared[What.STATE] += 1
            value_a, value_b = (written.value if written else None for written in (a, b))
            if weight := self._weights.of(value_a, value_b, str(key)):
                holder = "A" if value_b is None else "B" if value_a is None else None
                summary = f"only {holder} has {key}" if holder else f"{key} differs"
                if self._is_new(What.STATE, summary, holder or (exact_text(value_a), exact_text(value_b))):
                    sides = _state_side(key, a, self._a.turn), _state_side(key, b, self._b.turn)
                    yield Difference(What.STATE, summary, *sides, weight)

    def _in_requests(self, a: Event | None, b: Event | None) -> Iterator[Difference]:
        """In what two model calls were given."""
        if not (a and b and a.is_model_call and b.is_model_call):
            return
        if a.agent and b.agent and a.agent != b.agent:
            return
        agent = a.path or a.agent or "the model"
        if self._is_new(What.PROMPT, a.agent, b.agent, self._a.turn.number, self._b.turn.number):
            prompt_a = self._past_a.prompt_of(a)
            prompt_b = self._past_b.prompt_of(b)
            is_of_spans = any(Note.PROMPT in event.notes for event in (*prompt_a, *prompt_b))
            if (prompt_a and prompt_b) or ((prompt_a or prompt_b) and not is_of_spans):
                self.compared[What.PROMPT] += 1
                texts = [steady_prompt(_text_of(prompt)) for prompt in (prompt_a, prompt_b)]
                if texts[0] != texts[1] and self._is_new(What.PROMPT, agent, *texts):
                    yield _in_prompts(agent, prompt_a, prompt_b)
        if a.tools and b.tools and self._is_new(What.TOOLS, agent, *a.tools.items(), None, *b.tools.items()):
            self.compared[What.TOOLS] += 1
            if a.tools != b.tools:
                sides = _tools_side(a, a.tools, b.tools), _tools_side(b, b.tools, a.tools)
                yield Difference(What.TOOLS, f"{agent} was offered other tools", *sides)

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self._reported
        self._reported.add(key)
        return is_new


@dataclass(frozen=True)
class Weights:
    """Of the values of two turns."""

    source_in_a: Callable[[Any], str | None]  # the kind of the event that had a value first
    source_in_b: Callable[[Any], str | None]
    have_one_question: bool

    def of(self, a: Any, b: Any, name: str, *, is_argument: bool = False) -> Weight:
        if a is None or b is None:
            return self._of_missing(a, b, is_argument=is_argument)
        if _plain(a, "") == _plain(b, "") and (not is_argument or steady_text({name: a}) == steady_text({name: b})):
            return Weight.NONE
        fields_a = fields_of(a)
        fields_b = fields_of(b)
        if fields_a and fields_b:
            return self._of_records(fields_a, fields_b, is_argument=is_argument)
        return self._of_scalars(a, b, name, is_argument=is_argument)

    def _of_missing(self, a: Any, b: Any, *, is_argument: bool) -> Weight:
        if a is None and b is None:
            return Weight.NONE
        source = self.source_in_b(b) if a is None else self.source_in_a(a)
        is_asked_for = is_argument and source == USER and not self.have_one_question
        return Weight.DATA if is_asked_for else Weight.BEHAVIOUR

    def _of_records(self, a: Mapping[Any, Any], b: Mapping[Any, Any], *, is_argument: bool) -> Weight:
        names = {**a, **b}
        if not all(str(key).isidentifier() for key in names):  # a mapping by ids
            return Weight.DATA
        return max(self.of(a.get(key), b.get(key), key, is_argument=is_argument) for key in names)

    def _of_scalars(self, a: Any, b: Any, name: str, *, is_argument: bool) -> Weight:
        """A list counts as one value."""
        if isinstance(a, bool) or _kind_of(a) != _kind_of(b):
            return Weight.BEHAVIOUR
        is_an_id = _plain(a, name) == _plain(b, name)
        if is_an_id and not is_argument:
            return Weight.NONE
        sources = {self.source_in_a(a), self.source_in_b(b)}
        if None not in sources or (USER in sources and not self.have_one_question):
            return Weight.NONE if is_an_id and sources == {TOOL} else Weight.DATA
        is_one_value = isinstance(a, int | float) or (isinstance(a, str) and " " not in a + b)
        is_unprompted = is_argument and is_one_value and not is_an_id and self.have_one_question
        return Weight.BEHAVIOUR if is_unprompted or (is_a_choice(a) and is_a_choice(b)) else Weight.DATA


def _have_one_question(a: Turn, b: Turn) -> bool:
    return (a.question and a.question.text) == (b.question and b.question.text)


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


def _fit(a: Move, b: Move) -> float:
    """A call outweighs the nodes around it, and of two calls of one tool the one with the same arguments fits best."""
    if a.key != b.key:
        return 0
    if a.key.kind != TOOL:
        return 1
    return 5 if a.arguments == b.arguments else 3


def _plain(value: Any, name: str) -> Any:
    """Equal for values that differ only in ids and times."""
    if isinstance(value, list | tuple):
        return [_plain(item, name) for item in value]
    if (fields := fields_of(value)) is not None:
        return sorted(([_without_ids(str(key)), _plain(item, str(key))] for key, item in fields.items()), key=repr)
    if value is None or isinstance(value, bool) or not value:
        return repr(value)
    return "#" if _NAMES_AN_ID.search(name) else _without_ids(as_text(value))


def _without_ids(text: str) -> str:
    """Or times. Beyond `_LONGEST_TEXT`, only the exact text counts."""
    return _IDS_AND_DATES.sub("#", steady_text(text[:_LONGEST_TEXT])) + text[_LONGEST_TEXT:]


def _kind_of(value: Any) -> tuple[type, bool]:
    """With whether it is empty."""
    return (float, False) if type(value) in (int, float) else (type(value), not value)


def _telling(moves: Sequence[Move], others: set[Key]) -> list[Move]:
    """Without the nodes that the other turn runs too, or that only run the calls."""
    return [move for move in moves if move.key.kind != STEP or not (move.key in others or move.only_runs_calls)]


def _parting(a: Sequence[Move], b: Sequence[Move], last: Move | None) -> Difference | None:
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
    value = _call_side(first.event).value if first.key.kind == TOOL else {"text": first.event.text}
    in_all = Text(" (in all: {})", Listed(route, 200)) if len(moves) > 1 else ""
    return Side(first.event, {**value, "route": route}, Text("{}{}", Described(first.event), in_all))


def _call_side(call: Event) -> Side:
    return Side(call, {"tool": call.name, "arguments": call.arguments}, Text("{:.80}({!r})", call.name, call.arguments))


def _in_result(call_a: Move, call_b: Move) -> Difference | None:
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
        larger < _LONGEST_TEXT and _plain(value_of(a.result), "") == _plain(value_of(b.result), "")
    ):
        return None
    return difference("gave other values", Weight.DATA)


def _in_endings(a: Move, b: Move) -> Difference | None:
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


def _state_side(key: str, written: Written | None, turn: Turn) -> Side | None:
    if written is None:
        return None
    step = written.step
    earlier = f", in turn {step.turn}" if step.turn != turn.number else ""
    line = Text("{:.80} wrote {}{}", step.path or step.name, Pair(key, written.value), earlier)
    return Side(step, {key: written.value}, line)


def _like_reply(reply: Event, turn: Turn) -> Event | None:
    return next((event for event in turn.events if event.is_model_call and event.agent == reply.agent), None)


def _text_of(prompt: Sequence[Event]) -> str:
    return "\n".join(event.text or "" for event in prompt)


def _in_prompts(agent: str, a: Sequence[Event], b: Sequence[Event]) -> Difference:
    text_a = _text_of(a)
    text_b = _text_of(b)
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
        return Side(prompt[0], _text_of(prompt), line) if prompt else None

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


def _tools_side(reply: Event, tools: Mapping[str, str], others: Mapping[str, str]) -> Side:
    only_here = [name for name in tools if name not in others]
    changed = [name for name in tools if name in others and tools[name] != others[name]]
    facts = [f"{len(tools):,} offered"]
    facts += [f"only here: {listed(only_here, 150)}"] if only_here else []
    facts += [f"defined otherwise: {listed(changed, 150)}"] if changed else []
    return Side(reply, {"tools": list(tools), "only_here": only_here, "changed": changed}, "; ".join(facts))
