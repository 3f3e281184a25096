"""Going through two turns side by side, with the state and the prompts that each had."""

import dataclasses
import itertools
import re
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from _shared.display.text import listed
from _shared.display.values import as_text, fields_of
from _shared.events.forms import value_of
from _shared.events.likeness import exact_text, steady_prompt
from _shared.events.records import (
    RESUME,
    STEP,
    SYSTEM,
    TOOL,
    UNKNOWN,
    USER,
    Event,
    Note,
)
from _shared.events.threads import Thread

from .differences import (
    Difference,
    Side,
    What,
    Written,
    call_side,
    in_endings,
    in_prompts,
    in_result,
    parting,
    state_side,
    text_of,
    tools_side,
)
from .lines import Described
from .turns import Key, Move, Turn, aligned, on_equal_terms
from .weights import LONGEST_TEXT, Weight, Weights

_MOST_TOLD = 50  # inputs and results in which a value is looked for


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
            if spelled.search(as_text(event.text if event.kind == USER else event.result)[:LONGEST_TEXT]):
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
        if found := in_endings(a, b):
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
        found = parting(_telling(only_a, self._b.nodes), _telling(only_b, self._a.nodes), last)
        found = found or parting(only_a, only_b, last)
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
            yield Difference(What.CALL, f"{a.name} differs in {names}", call_side(a), call_side(b), weight)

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
                yield from filter(None, [in_result(a, b)])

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
                    sides = state_side(key, a, self._a.turn), state_side(key, b, self._b.turn)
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
                texts = [steady_prompt(text_of(prompt)) for prompt in (prompt_a, prompt_b)]
                if texts[0] != texts[1] and self._is_new(What.PROMPT, agent, *texts):
                    yield in_prompts(agent, prompt_a, prompt_b)
        if a.tools and b.tools and self._is_new(What.TOOLS, agent, *a.tools.items(), None, *b.tools.items()):
            self.compared[What.TOOLS] += 1
            if a.tools != b.tools:
                sides = tools_side(a, a.tools, b.tools), tools_side(b, b.tools, a.tools)
                yield Difference(What.TOOLS, f"{agent} was offered other tools", *sides)

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self._reported
        self._reported.add(key)
        return is_new


def _have_one_question(a: Turn, b: Turn) -> bool:
    return (a.question and a.question.text) == (b.question and b.question.text)


def _fit(a: Move, b: Move) -> float:
    """A call outweighs the nodes around it, and of two calls of one tool the one with the same arguments fits best."""
    if a.key != b.key:
        return 0
    if a.key.kind != TOOL:
        return 1
    return 5 if a.arguments == b.arguments else 3


def _telling(moves: Sequence[Move], others: set[Key]) -> list[Move]:
    """Without the nodes that the other turn runs too, or that only run the calls."""
    return [move for move in moves if move.key.kind != STEP or not (move.key in others or move.only_runs_calls)]


def _like_reply(reply: Event, turn: Turn) -> Event | None:
    return next((event for event in turn.events if event.is_model_call and event.agent == reply.agent), None)
