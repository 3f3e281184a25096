"""Nodes that go round without calling a tool, such as a supervisor that keeps choosing one worker."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ..events.likeness import output_key, steady_text_key, steady_write_keys
from ..events.records import ASSISTANT, INTERRUPT, OK, STEP, TOOL, UNANSWERED, Event
from ..events.threads import Thread
from .excerpts import shortened
from .loop_records import Kind, Level, Loop, period_of
from .rules import LoopRule

HANDOFF = "transfer_to_agent"  # ADK's way from one agent to the next, as an edge is in a graph

Round = Sequence[Event]


def node_loops(thread: Thread, rule: LoopRule) -> Iterator[Loop]:
    fewest = max(2, min(rule.warn_at, rule.more_than + 1))
    runs = Counter((event.turn, event.path, event.name) for event in thread.events if event.kind == STEP)
    if max(runs.values(), default=0) < fewest:
        return
    for stretch in _stretches(thread):
        if len(stretch) >= fewest and (loop := _judged(stretch, rule, fewest)):
            yield loop


def _stretches(thread: Thread) -> Iterator[list[Event]]:
    """The steps and replies of each part of a turn that has no tool call and no pause in it."""
    stretch: list[Event] = []
    for event in thread.events:
        is_work = event.kind == TOOL and (event.name != HANDOFF or event.outcome != OK)
        if stretch and (is_work or event.kind == INTERRUPT or not _is_same_turn(event, stretch[0])):
            yield stretch
            stretch = []
        if event.kind == STEP or (event.kind == ASSISTANT and event.path is not None):
            stretch.append(event)
    yield stretch


def _judged(stretch: Sequence[Event], rule: LoopRule, fewest: int) -> Loop | None:
    for rounds in _ways_to_split(stretch, fewest):
        alike = defaultdict(list)
        for events in rounds:
            alike[_signature(events)].append(events)
        same = max(alike.values(), key=len)
        nodes = [event.name or "" for event in same[0] if event.kind == STEP]
        most_allowed = max(nodes, key=rule.warning_from)
        if len(same) >= rule.warning_from(most_allowed):
            return _loop(same, Level.LOOP if len(same) >= rule.loop_from(most_allowed) else Level.WARN, Kind.SAME_STEPS)
        # Rounds that differ may be progress. They are worth a look if the run was stopped in them.
        if len(rounds) >= rule.loop_from(most_allowed) and stretch[-1].outcome == UNANSWERED:
            return _loop(rounds, Level.WARN, Kind.SAME_NODES)
    return None


def _ways_to_split(stretch: Sequence[Event], fewest: int) -> Iterator[list[Round]]:
    """Into rounds, at each level of subgraphs from the outermost. Parallel workers of one node make no rounds."""
    steps = [event for event in stretch if _is_finished_step(event)]
    counts = Counter(map(_node, steps))
    repeated = [step for step in steps if counts[_node(step)] >= fewest]
    for depth in sorted({_depth(step) for step in repeated}):
        first, *later = (step for step in repeated if _depth(step) == depth)
        again = next(place for place, step in enumerate(later) if _node(step) == _node(first))
        last = later[again - 1] if again else first
        before = max((step.seq for step in steps if _depth(step) == depth and step.seq < first.seq), default=0)
        yield list(_rounds([event for event in stretch if event.seq > before], last))


def _rounds(events: Sequence[Event], last: Event) -> Iterator[Round]:
    """Each ends with a step of the same node as `last`."""
    start = 0
    for end, event in enumerate(events, 1):
        if _is_finished_step(event) and _node(event) == _node(last):
            yield events[start:end]
            start = end


def _signature(events: Round) -> tuple[object, ...]:
    """The nodes of a round, and what they said and wrote. Beside a reply, a number is taken for a counter of rounds."""
    nodes = [event.path for event in events if event.kind == STEP]
    said = [steady_text_key(event) for event in events if event.kind == ASSISTANT]
    written = []
    for event in events:
        counters = {str(key) for key, value in (event.writes or {}).items() if said and type(value) is int}
        written += [(event.path, key, text) for key, text in steady_write_keys(event).items() if key not in counters]
    return (*nodes, *said, *written)


def _loop(rounds: Sequence[Round], level: Level, kind: Kind) -> Loop:
    events = [event for one in rounds for event in one]
    steps = list(filter(_is_finished_step, rounds[0]))
    outermost = min(map(_depth, steps))
    cycle = [step.path or "" for step in steps if _depth(step) == outermost]
    usages = [event.usage for event in events if event.usage]
    period = period_of(events)
    return Loop(
        run=events[0].thread_id,
        tool=" -> ".join(cycle),
        count=len(rounds),
        level=level,
        kind=kind,
        arguments=None,
        variants=1,
        result=_result(rounds[0]),
        result_is_identical=len({tuple(map(output_key, _with_the_result(one))) for one in rounds}) == 1,
        cycle=cycle,
        edits_between=False,
        first_time=period.first,
        last_time=period.last,
        seconds=period.seconds,
        tokens=sum((usage.input or 0) + (usage.output or 0) for usage in usages) if usages else None,
        first_where=events[0].where,
        last_where=events[-1].where,
    )


def _with_the_result(events: Round) -> list[Event]:
    """The last that said something, or else all that wrote something."""
    return [event for event in events if event.text][-1:] or [event for event in events if event.writes]


def _result(events: Round) -> object:
    written: dict[str, object] = {}
    for event in _with_the_result(events):
        if event.text:
            return shortened(event.text)
        written |= event.writes or {}
    return written


def _is_same_turn(one: Event, other: Event) -> bool:
    return one.turn == other.turn and one.branch == other.branch


def _is_finished_step(event: Event) -> bool:
    return event.kind == STEP and event.outcome == OK


def _node(step: Event) -> tuple[str | None, str]:
    return step.path, step.lane


def _depth(step: Event) -> int:
    return (step.path or "").count("/")
