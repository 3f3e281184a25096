"""The path that a run took: beside another run's, or drawn on the graph."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from _shared.display import Display

from .absences import Declared
from .reports import Node, Run


@dataclass(frozen=True)
class Stretch:
    same: bool
    first: Sequence[str]
    second: Sequence[str]


def path_of(run: Run) -> list[str]:
    return [node.node + ("" if node.outcome == "ok" else f" ({node.outcome})") for node in run.nodes]


def compare(first: Sequence[str], second: Sequence[str]) -> list[Stretch]:
    """The common start comes first, so that the first difference is where the runs parted."""
    shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
    rest, other = first[shared:], second[shared:]
    matcher = difflib.SequenceMatcher(None, rest, other, autojunk=len(other) > 2000)
    found = [Stretch(tag == "equal", rest[a:b], other[c:d]) for tag, a, b, c, d in matcher.get_opcodes()]
    return [Stretch(True, first[:shared], second[:shared]), *found] if shared else found


def mermaid(run: Run, declared: Declared, display: Display) -> list[str]:
    """A thick arrow joins nodes of successive steps, and a dotted one is a declared edge that was not taken."""
    times = Counter(node.node for node in run.nodes)
    outcomes = {node.node: node.outcome for node in run.nodes}
    ids = {name: f"n{number}" for number, name in enumerate(dict.fromkeys((*times, *declared.nodes)))}
    lines = ["flowchart TD"]
    for name, key in ids.items():
        label = re.sub(r"[^\w /.-]", lambda found: f"#{ord(found[0])};", display.text(name, 80))
        outcome = outcomes.get(name, "absent" if run.not_run_known else "unknown")
        mark = {"ok": "", "absent": " ✗"}.get(outcome, f" ({outcome})")
        lines.append(f'  {key}["{label}{f" x{times[name]}" if times[name] > 1 else ""}{mark}"]:::{outcome}')
    taken = Counter(_moves(run.nodes, set(declared.edges)))
    lines += [f"  {ids[a]} ==>{f'|{count}|' if count > 1 else ''} {ids[b]}" for (a, b), count in taken.items()]
    lines += [f"  {ids[a]} -.-> {ids[b]}" for a, b in declared.edges if (a, b) not in taken and {a, b} <= ids.keys()]
    nested = [(name.rpartition("/")[0], name) for name in ids]
    lines += [f"  {ids[outer]} --o {ids[name]}" for outer, name in nested if outer in ids]
    styles = {"ok": "#2a2", "error": "#d22", "interrupted": "#d90", "unfinished": "#d90"}
    lines += [f"  classDef {name} stroke:{colour},stroke-width:3px" for name, colour in styles.items()]
    return [*lines, "  classDef absent,unknown stroke-dasharray:4,color:#888"]


def _moves(nodes: Sequence[Node], edges: set[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Spans do not say which node of a step triggered which of the next. Declared edges narrow that down."""
    latest: dict[str, list[list[Node]]] = {}  # for each graph: its step before, and its current one
    moves: dict[tuple[int, str, str], None] = {}
    for place, node in enumerate(nodes):
        if node.attempt > 1:
            continue
        latest.pop(node.node, None)  # a subgraph starts afresh
        before, current = latest.get(level := node.node.rpartition("/")[0], [[], []])
        if current and current[0].trace_id != node.trace_id:
            before, current = [], []
        elif current and (node.step is None or node.step != current[0].step):
            is_next = node.step is None or current[0].step is None or node.step == current[0].step + 1
            before, current = current if is_next else [], []
        if node.worker == 1:
            latest[level] = [before, [*current, node]]
            sources = [it.node for it in before if (it.node, node.node) in edges] or [it.node for it in before]
            moves |= dict.fromkeys((place, source, node.node) for source in sources)
    return ((source, target) for _, source, target in moves)
