"""A thread as turns, and a turn as the moves that can be set beside another's."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from _shared.display.notes import NOTE_WORDS
from _shared.events.likeness import arguments_key
from _shared.events.records import (
    ASSISTANT,
    ERROR,
    INTERRUPT,
    RESUME,
    STEP,
    SUMMARY,
    TOOL,
    UNANSWERED,
    USER,
    Event,
    Note,
    graph_around,
)
from _shared.events.threads import Thread

T = TypeVar("T")

_STOPS = {ERROR: "an error", INTERRUPT: "an interrupt", RESUME: "its answer", SUMMARY: "a summary of the history"}
_WORD = re.compile(r"[^\W\d_]+")
_CHOICE = re.compile(r"[a-z][a-z_.-]{0,40}\d{0,2}|[A-Z][A-Z_]{1,40}")  # a word with one capital is mostly a name
_LONGEST_QUESTION = 2000  # characters that are compared
_WINDOW = 200  # items of each side that are aligned at a time


class Key(NamedTuple):
    """Equal for moves that may stand for each other."""

    kind: str
    name: str  # of the node or tool; of a reply, why it did not end well
    inside: str = ""  # the inner agent or graph of a reply or a stop

    def __str__(self) -> str:
        if self.kind == ASSISTANT:
            return f"a reply ({self.name})" if self.name else "a reply"
        if self.kind == TOOL:
            return f"{self.name}()"
        return self.name if self.kind == STEP else _STOPS[self.kind]


@dataclass(eq=False)
class Move:
    """Entering a node, calling a tool, ending with a reply, or stopping."""

    key: Key
    event: Event
    only_runs_calls: bool = False  # a node such as `tools`: its calls tell more than its name
    holds_others: bool = False
    ends: list[Event] = field(default_factory=list)  # the steps and calls that are over after it, innermost first

    @cached_property
    def arguments(self) -> str:
        return arguments_key(self.event) if self.key.kind == TOOL else ""

    @property
    def reply(self) -> Event | None:
        """The model's, that made this move."""
        return self.event if self.key.kind == ASSISTANT else self.event.asked_by


@dataclass(frozen=True, eq=False)
class Turn:
    thread: Thread
    number: int
    events: Sequence[Event]
    before: "Turn | None" = field(default=None, repr=False)
    earlier_keys: frozenset[str] = frozenset()  # of the state, that the turns before it wrote
    is_outline: bool = False  # only what a store of messages alone would have

    @cached_property
    def question(self) -> Event | None:
        return next((event for event in self.events if event.kind == USER), None)

    @cached_property
    def words(self) -> frozenset[str]:
        text = (self.question.text or "") if self.question else ""
        return frozenset(_WORD.findall(text[:_LONGEST_QUESTION].casefold()))

    @cached_property
    def has_steps(self) -> bool:
        """A store of sessions has only the one that is due."""
        return any(event.kind == STEP and event.outcome != UNANSWERED for event in self.events)

    @cached_property
    def tells_its_route(self) -> bool:
        return self.has_steps or all(event.path or event.agent for event in self.events if event.kind == ASSISTANT)

    @cached_property
    def began(self) -> float | None:
        return next((event.time for event in self.events if event.time), None)

    @cached_property
    def outline(self) -> "Turn":
        """To set beside a turn that has no steps, as when the traces cover only one of two threads."""
        said = [event for event in self.events if event.kind not in (STEP, ERROR) and "/" not in (event.path or "")]
        return Turn(self.thread, self.number, said, self.before, self.earlier_keys, is_outline=True)

    @cached_property
    def moves(self) -> Sequence[Move]:
        seqs = {event.seq for event in self.events}
        due = [event for event in self.events if event.kind == STEP and event.outcome == UNANSWERED]
        children: dict[int | None, list[Event]] = defaultdict(list)
        for event in filter(_is_a_move, self.events):
            parent = event.parent_seq if event.parent_seq in seqs else None
            if event.kind == TOOL and event.outcome == UNANSWERED:  # it belongs to the step that was to run it
                beside = (
                    step for step in due if step.seq > event.seq and graph_around(step.path) == graph_around(event.path)
                )
                parent = next((step.seq for step in beside), parent)
            children[parent].append(event)
        moves = _moves_under(None, children)
        return moves if self.has_steps or self.is_outline else list(_with_handovers(moves))

    @cached_property
    def features(self) -> frozenset[tuple[Any, ...]]:
        """What it did, in no order."""
        choices = [pair for event in self.events for pair in self.choices_of(event)]
        calls = [(move.key, move.arguments[:_LONGEST_QUESTION]) for move in self.moves if move.key.kind == TOOL]
        return frozenset([*(move.key for move in self.moves), *choices, *calls])

    @cached_property
    def follows(self) -> frozenset[str | None]:
        """The tools of the turn before it, which tell what "the first one, please" is about."""
        return frozenset(event.name for event in (self.before.events if self.before else ()) if event.kind == TOOL)

    @cached_property
    def keys(self) -> frozenset[str]:
        """Those of the state that it wrote."""
        return frozenset(key for event in self.events for key in event.writes or ())

    @cached_property
    def older_keys(self) -> frozenset[str]:
        """Those that only earlier turns wrote."""
        return self.earlier_keys - self.keys

    def choices_of(self, step: Event) -> list[tuple[str, Any]]:
        """What it wrote that may steer the route, such as `intent='billing'`."""
        writes = {} if Note.HOLDS_STEPS in step.notes else step.writes or {}
        return [(str(key), value) for key, value in writes.items() if is_a_choice(value)]


def turns_of(thread: Thread) -> list[Turn]:
    """Without abandoned branches."""
    events: dict[int, list[Event]] = defaultdict(list)
    for event in thread.events:
        if not event.branch:
            events[event.turn].append(event)
    turns: list[Turn] = []
    for number in sorted(events):
        before = turns[-1] if turns else None
        earlier_keys = before.earlier_keys | before.keys if before else frozenset()
        turns.append(Turn(thread, number, events[number], before, earlier_keys))
    return turns


def on_equal_terms(a: Turn, b: Turn) -> tuple[Turn, Turn]:
    is_uneven = a.has_steps != b.has_steps and not (a.tells_its_route and b.tells_its_route)
    return (a.outline, b.outline) if is_uneven else (a, b)


def is_a_choice(value: Any) -> bool:
    """One of a few values, and no data."""
    return isinstance(value, bool) or (isinstance(value, str) and _CHOICE.fullmatch(value) is not None)


def overlap(a: frozenset[Any], b: frozenset[Any]) -> float:
    """From 0 to 1."""
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared) if shared else 0


def likeness(a: Turn, b: Turn) -> float:
    """From 0 to 1, by what the user said and by what was done."""
    a, b = on_equal_terms(a, b)
    return (overlap(a.words, b.words) + overlap(a.features, b.features)) / 2


def aligned(a: Sequence[T], b: Sequence[T], score: Callable[[T, T], float]) -> Iterator[tuple[T | None, T | None]]:
    """Both in their order, paired so that the scores add up to the most. A score of 0 makes no pair.

    Of equal ways it takes the earliest pairs, so that repeats stand after what they repeat.
    """
    at_a = 0
    at_b = 0
    while at_a < len(a) or at_b < len(b):
        part_a = a[at_a : at_a + _WINDOW]
        part_b = b[at_b : at_b + _WINDOW]
        pairs = list(_best_pairs(part_a, part_b, score))
        is_the_end = at_a + _WINDOW >= len(a) and at_b + _WINDOW >= len(b)
        if not is_the_end:
            pairs = _settled(pairs, a_goes_on=len(a) - at_a > len(b) - at_b)
        for one, other in pairs:
            at_a += one is not None
            at_b += other is not None
            yield one, other


def _settled(pairs: list[tuple[T | None, T | None]], *, a_goes_on: bool) -> list[tuple[T | None, T | None]]:
    """The part of a window that more items would not change. With no pair in it, the longer side has the extra ones."""
    places = [place for place, (one, other) in enumerate(pairs) if one is not None and other is not None]
    if places:
        return pairs[: places[: _WINDOW // 2][-1] + 1]
    return [(one, other) for one, other in pairs if (one if a_goes_on else other) is not None]


def _best_pairs(a: Sequence[T], b: Sequence[T], score: Callable[[T, T], float]) -> Iterator[tuple[T | None, T | None]]:
    scores = [[score(one, other) for other in b] for one in a]
    best = [[0.0] * (len(b) + 1) for _ in range(len(a) + 1)]  # of all that follows these two places
    for row in reversed(range(len(a))):
        here, below = best[row], best[row + 1]
        for column in reversed(range(len(b))):
            here[column] = max(scores[row][column] + below[column + 1], below[column], here[column + 1])
    row = 0
    column = 0
    while row < len(a) and column < len(b):
        if scores[row][column] and best[row][column] == scores[row][column] + best[row + 1][column + 1]:
            yield a[row], b[column]
            row += 1
            column += 1
        elif best[row][column] == best[row + 1][column]:
            yield a[row], None
            row += 1
        else:
            yield None, b[column]
            column += 1
    yield from ((one, None) for one in a[row:])
    yield from ((None, other) for other in b[column:])


def _is_a_move(event: Event) -> bool:
    """A reply that asks for calls shows in them."""
    if event.kind == ASSISTANT:
        return bool(event.bad_stop or not (event.requests or Note.MORE_TOKENS in event.notes))
    return event.kind in (STEP, TOOL, *_STOPS)


def _moves_under(parent: int | None, children: Mapping[int | None, Sequence[Event]]) -> list[Move]:
    """A step is stored after what happened in it, and stands before that here. Parallel work goes by its names."""
    batches: list[list[list[Move]]] = []
    for event in children.get(parent, ()):
        inner = _moves_under(event.seq, children)
        moves = [_move_of(event, inner), *inner]
        moves[-1].ends.append(event)
        if batches and _ran_together(batches[-1][-1][0].event, event):
            batches[-1].append(moves)
        else:
            batches.append([moves])
    in_order = (sorted(batch, key=lambda moves: [(move.key, move.arguments) for move in moves]) for batch in batches)
    return [move for batch in in_order for moves in batch for move in moves]


def _move_of(event: Event, inner: Sequence[Move]) -> Move:
    if event.kind == TOOL:
        return Move(Key(TOOL, event.name or ""), event, holds_others=bool(inner))
    if event.kind != STEP:
        why = NOTE_WORDS[event.bad_stop] if event.bad_stop else ""
        return Move(Key(event.kind, why, graph_around(event.path)), event)
    own = [move.event for move in inner if move.event.parent_seq == event.seq]
    only_runs_calls = any(child.kind == TOOL for child in own) and all(child.kind != ASSISTANT for child in own)
    return Move(
        Key(STEP, event.path or event.name or ""), event, only_runs_calls and Note.HOLDS_STEPS not in event.notes
    )


def _ran_together(first: Event, second: Event) -> bool:
    if first.kind != second.kind or first.kind not in (STEP, TOOL):
        return False
    if first.asked_by and second.asked_by:
        return first.asked_by.seq == second.asked_by.seq
    if Note.STEP_TIME in first.notes or Note.END_TIME in first.notes:
        return first.kind == STEP and first.where == second.where
    if first.kind == TOOL or not (first.time and first.seconds and second.time and second.seconds):
        return False
    return second.time < first.time + first.seconds and first.time < second.time + second.seconds


def _with_handovers(moves: Sequence[Move]) -> Iterator[Move]:
    """Where a source has no steps, the route is the agents that acted."""
    acting = None
    for move in moves:
        agent = move.event.path or move.event.agent
        if agent and agent != acting and move.key.kind != STEP:
            acting = agent
            yield Move(Key(STEP, agent), move.event)
        yield move
