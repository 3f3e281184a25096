"""The path that a run took: beside another run's, or drawn on the graph."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.backend.guard.account import guard_lines
from _shared.display.rendering import origin_lines
from _shared.display.showing import Display, Wording
from _shared.display.wording import Line, Text

from .absences import Declared
from .reports import Comparison, Node, Run, Side, Stretch

_COLOURS = {"ok": "#2a2", "error": "#d22", "interrupted": "#d90", "unfinished": "#d90"}


@dataclass(frozen=True)
class _Label(Wording):
    """A node's name, with whatever means something to Mermaid as an entity."""

    name: str

    def worded(self, display: Display) -> str:
        return re.sub(r"[^\w /.-]", lambda found: f"#{ord(found[0])};", display.text(self.name, 80))


@dataclass(frozen=True, eq=False)
class OriginComment(Wording):
    """What was read, for a diagram: nothing may stand above its first line."""

    origin: Mapping[str, Any]

    def worded(self, display: Display) -> str:
        return f"  %% {'; '.join(origin_lines(self.origin, display, guard_lines(display)))}"


def compare(first: Run, second: Run) -> Comparison:
    sides = [_side(first), _side(second)]
    stretches = _stretches(sides[0].path, sides[1].path)
    is_same = all(stretch.same for stretch in stretches) if first.nodes and second.nodes else None
    have_parted = len(stretches) > 1 and stretches[0].same
    last_common = second.nodes[len(stretches[0].second) - 1].node if have_parted else None
    return Comparison(is_same, sides, stretches, last_common)


def _side(run: Run) -> Side:
    path = [node.node + ("" if node.outcome == "ok" else f" ({node.outcome})") for node in run.nodes]
    return Side(run.thread_id, run.traces[0].trace_id, run.outcome, path, run.doubts)


def _stretches(first: Sequence[str], second: Sequence[str]) -> list[Stretch]:
    """The common start comes first, so that the first difference is where the runs parted."""
    shared = 0
    while shared < min(len(first), len(second)) and first[shared] == second[shared]:
        shared += 1
    rest = first[shared:]
    other = second[shared:]
    matcher = difflib.SequenceMatcher(None, rest, other, autojunk=len(other) > 2000)
    found = [Stretch(tag == "equal", rest[a:b], other[c:d]) for tag, a, b, c, d in matcher.get_opcodes()]
    return [Stretch(True, first[:shared], second[:shared]), *found] if shared else found


def mermaid(run: Run, declared: Declared) -> Iterator[Line]:
    """A thick arrow joins nodes of successive steps, and a dotted one is a declared edge that was not taken."""
    times = Counter(node.node for node in run.nodes)
    outcomes = {node.node: node.outcome for node in run.nodes}
    ids = {name: f"n{number}" for number, name in enumerate(dict.fromkeys((*times, *declared.nodes)))}
    yield "flowchart TD"
    for name, key in ids.items():
        outcome = outcomes.get(name, "absent" if run.not_run_known else "unknown")
        repeats = f" x{times[name]}" if times[name] > 1 else ""
        mark = {"ok": "", "absent": " ✗"}.get(outcome, f" ({outcome})")
        yield Text('  {}["{}{}{}"]:::{}', key, _Label(name), repeats, mark, outcome)
    taken = Counter(_moves(run.nodes, set(declared.edges)))
    for (source, target), count in taken.items():
        yield f"  {ids[source]} ==>{f'|{count}|' if count > 1 else ''} {ids[target]}"
    for source, target in declared.edges:
        if (source, target) not in taken and source in ids and target in ids:
            yield f"  {ids[source]} -.-> {ids[target]}"
    for name, key in ids.items():
        if (outer := name.rpartition("/")[0]) in ids:
            yield f"  {ids[outer]} --o {key}"
    for outcome, colour in _COLOURS.items():
        yield f"  classDef {outcome} stroke:{colour},stroke-width:3px"
    yield "  classDef absent,unknown stroke-dasharray:4,color:#888"


def _moves(nodes: Sequence[Node], edges: set[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Spans do not say which node of a step triggered which of the next. Declared edges narrow that down."""
    latest: dict[str, list[list[Node]]] = {}  # for each graph: its step before, and its current one
    moves: dict[tuple[int, str, str], None] = {}
    for place, node in enumerate(nodes):
        if node.attempt > 1:
            continue
        latest.pop(node.node, None)  # a subgraph starts afresh
        level = node.node.rpartition("/")[0]
        before, current = latest.get(level, [[], []])
        if current and current[0].trace_id != node.trace_id:
            before = []
            current = []
        elif current and (node.step is None or node.step != current[0].step):
            is_next = node.step is None or current[0].step is None or node.step == current[0].step + 1
            before = current if is_next else []
            current = []
        if node.worker == 1:
            latest[level] = [before, [*current, node]]
            earlier = [other.node for other in before]
            sources = [name for name in earlier if (name, node.node) in edges] or earlier
            moves |= dict.fromkeys((place, source, node.node) for source in sources)
    return ((source, target) for _, source, target in moves)
