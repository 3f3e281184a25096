"""Nodes that go round without calling a tool, such as a supervisor that keeps choosing one worker."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

from ..events.records import ASSISTANT, INTERRUPT, OK, STEP, TOOL, UNANSWERED, Event
from ..times import from_epoch
from .excerpts import shortened
from .loops import LOOP, WARN, Loop, Rule
from .repeats import steady_text

SAME_STEPS = "same steps"
SAME_NODES = "same nodes"


class NodeLoops:
    """A stretch is a part of one turn with no tool call in it. Sources that have steps give a thread's in a row."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.threads: set[str] = set()  # that have steps
        self.steps = 0
        self._loops: list[Loop] = []
        self._stretch: list[Event] = []

    def watch(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            stretch, kind = self._stretch, event.kind
            if stretch and (kind in (TOOL, INTERRUPT) or _turn_of(event) != _turn_of(stretch[0])):
                self._close()
            if kind == STEP:
                self.steps += 1
                self.threads.add(event.thread_id)
                self._stretch.append(event)
            elif kind == ASSISTANT and event.path is not None:
                self._stretch.append(event)
            yield event

    def read(self, events: Iterable[Event]) -> None:
        deque(self.watch(events), maxlen=0)

    def loops(self) -> list[Loop]:
        self._close()
        return self._loops

    def _close(self) -> None:
        stretch = self._stretch
        self._stretch = []
        if len(stretch) >= min(self.rule.warn_at, self.rule.more_than + 1) and (loop := _judged(stretch, self.rule)):
            self._loops.append(loop)


def _turn_of(event: Event) -> tuple[str, int, str | None]:
    return event.thread_id, event.turn, event.branch


def _judged(stretch: Sequence[Event], rule: Rule) -> Loop | None:
    for rounds in _ways_to_split(stretch, min(rule.warn_at, rule.more_than + 1)):
        alike: dict[tuple[object, ...], list[list[Event]]] = {}
        for events in rounds:
            alike.setdefault(_signature(events), []).append(events)
        same = max(alike.values(), key=len)
        warn_at, loop_at = max(rule.limits(event.name or "") for event in same[0] if event.kind == STEP)
        if len(same) >= warn_at:
            return _loop(same, LOOP if len(same) >= loop_at else WARN, SAME_STEPS)
        # Rounds that differ may be progress. They are worth a look if the run was stopped in them.
        if len(rounds) >= loop_at and stretch[-1].outcome == UNANSWERED:
            return _loop(rounds, WARN, SAME_NODES)
    return None


def _ways_to_split(stretch: Sequence[Event], fewest: int) -> Iterator[list[list[Event]]]:
    """Into rounds, at each level of subgraphs from the outermost. Parallel workers of one node make no rounds."""
    steps = [event for event in stretch if event.kind == STEP and event.outcome == OK]
    counts = Counter((event.path or "", event.lane) for event in steps)
    for depth in sorted({path.count("/") for (path, _), count in counts.items() if count >= fewest}):
        level = [event for event in steps if (event.path or "").count("/") == depth]
        repeated = [event for event in level if counts[event.path or "", event.lane] >= fewest]
        first = repeated[0]
        again = next(at for at, event in enumerate(repeated) if at and _is_same_node(event, first))
        last = repeated[again - 1]
        earlier = level[: level.index(first)]
        rounds: list[list[Event]] = [[]]
        for event in stretch[stretch.index(earlier[-1]) + 1 if earlier else 0 :]:
            rounds[-1].append(event)
            if event.kind == STEP and event.outcome == OK and _is_same_node(event, last):
                rounds.append([])
        yield rounds[:-1]


def _is_same_node(one: Event, other: Event) -> bool:
    return (one.path, one.lane) == (other.path, other.lane)


def _signature(events: Sequence[Event]) -> tuple[object, ...]:
    """The nodes of a round, and what they said and wrote. Beside a reply, a number is taken for a counter of rounds."""
    said = [steady_text(event.text) for event in events if event.kind == ASSISTANT]
    written = [
        (event.path, key, steady_text(value))
        for event in events
        for key, value in (event.writes or {}).items()
        if not (said and type(value) is int)
    ]
    return (*(event.path for event in events if event.kind == STEP), *said, *written)


def _loop(rounds: Sequence[Sequence[Event]], level: str, kind: str) -> Loop:
    events = [event for one in rounds for event in one]
    steps = [event for event in rounds[0] if event.kind == STEP]
    depth = min((event.path or "").count("/") for event in steps)
    cycle = [event.path or "" for event in steps if (event.path or "").count("/") == depth]
    results = [_result(one) for one in rounds]
    times = [event.time for event in events if event.time is not None]
    usages = [event.usage for event in events if event.usage]
    return Loop(
        run=events[0].thread_id,
        tool=" -> ".join(cycle),
        count=len(rounds),
        level=level,
        kind=kind,
        arguments=None,
        variants=1,
        result=shortened(results[0]),
        result_is_identical=all(result == results[0] for result in results),
        cycle=cycle,
        edits_between=False,
        first_time=from_epoch(min(times, default=None)),
        last_time=from_epoch(max(times, default=None)),
        seconds=max(times) - min(times) if times else None,
        tokens=sum((usage.input or 0) + (usage.output or 0) for usage in usages) if usages else None,
        first_where=events[0].where,
        last_where=events[-1].where,
    )


def _result(events: Sequence[Event]) -> object:
    said = [event.text for event in events if event.text]
    return said[-1] if said else {key: value for event in events for key, value in (event.writes or {}).items()}
