"""Which nodes are declared and have no span, and when that proves nothing."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from _shared.backend.graphs import LazyGraph
from _shared.backend_imports import running
from _shared.display.text import counted, listed
from _shared.errors import SkillError
from _shared.files.json_stream import parsed
from _shared.settings import Backend
from _shared.spans.nodes import NodeRun, Nodes, graph_call

_ENDS = ("__start__", "__end__")
_STEPS_BETWEEN_TURNS = 3  # a new input takes one step, and `__start__` another
_NO_NODE_SPANS = "opentelemetry.instrumentation.genai.langchain"


@dataclass(frozen=True)
class Declared:
    origin: str
    nodes: Sequence[str] = ()  # paths
    edges: Sequence[tuple[str, str]] = ()
    breakpoints: Sequence[str] = ()
    has_bare_names: bool = False  # `draft` may stand for `research/draft`


def find_declared(backend: Backend, nodes: Nodes, named: Sequence[str], no_graph: bool) -> Declared:
    """The trace comes before the backend's graph, which may have changed since the run."""
    if named:
        names = [name.strip() for name in ",".join(named).split(",") if name.strip()]
        return Declared("--nodes", names, has_bare_names=True)
    setting = backend.settings.get("graph")
    is_named = setting is not None and setting.from_flag
    if not is_named and (recorded := _in_trace(nodes)).nodes:
        return recorded
    if not is_named and (mapping := backend.get("span_nodes")):
        return Declared("span_nodes in the settings", list(dict.fromkeys(map(str, mapping.values()))))
    if not is_named and nodes.runs and not any(run.namespace for run in nodes.runs):
        return Declared("no nodes are declared; --nodes names them")
    with contextlib.ExitStack() as exits:
        lazy = LazyGraph(backend, exits, disabled=no_graph or not (nodes.runs or is_named))
        if (graph := lazy.get()) is None:
            return Declared(f"no nodes are declared; --nodes names them. Graph: {lazy.label}")
        with running(backend, "reading the graph's nodes"):
            declared = _in_graph(backend, graph, lazy.label)
    ran = {run.name for run in nodes.runs if run.parent is None} - set(_ENDS)
    if not is_named and 2 * len(ran - set(declared.nodes)) > len(ran):
        return Declared(f"most nodes that ran are not in {lazy.label}; --graph or --nodes names the right ones")
    return declared


def not_run(declared: Declared, nodes: Nodes) -> list[str] | None:
    """None if it cannot be told. A subgraph that was never entered stands for the nodes in it."""
    if not declared.nodes or not nodes.runs or _records_no_nodes(nodes):
        return None
    ran = {run.name for run in nodes.runs}
    if declared.has_bare_names:
        ran |= {run.path[-1] for run in nodes.runs}
    absent = [name for name in declared.nodes if name not in ran]
    return [name for name in absent if name.rpartition("/")[0] not in absent]


def doubts_about(nodes: Nodes, declared: Declared, starts: dict[str, int], *, has_lost_input: bool) -> list[str]:
    forest = nodes.forest
    doubts = []
    if _records_no_nodes(nodes):
        doubts.append("this instrumentation records no graph nodes, and no pauses")
    elif not nodes.runs:
        doubts.append("no span is a node's; for your own spans, the span_nodes setting maps names to nodes")
    if gaps := list(_gaps(nodes.runs, starts)):
        doubts.append(f"no span for {listed(gaps, 200)} (a cached node, a lost span, or a trace that is not here)")
    if rootless := sorted(set(starts) - {span.trace_id for span in forest.spans if not span.parent_id}):
        ids = listed([trace_id[:8] for trace_id in rootless], 60)
        doubts.append(f"no root span in {counted(len(rootless), 'trace')} ({ids})")
    if forest.orphans:
        doubts.append(f"{counted(len(forest.orphans), 'orphan span')}: the parent is not in the input")
    if forest.cycles:
        doubts.append(f"{counted(forest.cycles, 'cycle')} of parents, cut open")
    if cut := [span for span in forest.spans if span.dropped]:
        dropped = f"{counted(sum(span.dropped for span in cut), 'attribute')} dropped"
        ids = listed([span.span_id[:8] for span in cut], 60)
        doubts.append(f"{dropped} from {ids}, perhaps tokens too (raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT)")
    outer = {run.name for run in nodes.runs if run.parent is None and run.namespace}
    if declared.edges and (strangers := sorted(outer - {*declared.nodes, *_ENDS})):
        doubts.append(f"ran but are not declared, so the graph differs: {listed(strangers, 200)}")
    if declared.breakpoints:
        doubts.append(f"the graph pauses at {listed(declared.breakpoints, 200)}, which leaves no span")
    if has_lost_input:
        doubts.append("part of the input was skipped")
    return doubts


def _records_no_nodes(nodes: Nodes) -> bool:
    if any(run.namespace for run in nodes.runs):
        return False
    return any(span.scope == _NO_NODE_SPANS for span in nodes.forest.spans)


def _gaps(runs: Sequence[NodeRun], starts: dict[str, int]) -> Iterator[str]:
    calls: dict[object, list[NodeRun]] = {}
    for run in sorted(runs, key=lambda run: (starts[run.trace_id], run.start)):
        if run.step is not None and run.span:
            calls.setdefault(graph_call(run), []).append(run)
    last = None
    for group in calls.values():
        steps = sorted({run.step or 0 for run in group})
        parent = group[0].parent
        missing = [(low + 1, high - 1) for low, high in itertools.pairwise(steps) if high > low + 1]
        if parent is None:
            if steps[0] > (1 if last is None else last + _STEPS_BETWEEN_TURNS):
                missing.insert(0, ((last or 0) + 1, steps[0] - 1))
            last = steps[-1]
        for low, high in missing:
            yield (f"step {low}" if low == high else f"steps {low}-{high}") + (f" in {parent.name}" if parent else "")


def _in_trace(nodes: Nodes) -> Declared:
    names: list[str] = []
    edges: list[tuple[str, str]] = []
    for span in nodes.forest.spans:
        if isinstance(held := parsed(span.attributes.get("gen_ai.workflow.nodes")), list):
            prefix = f"{owner.name}/" if (owner := nodes.owner[span]) else ""
            names += [f"{prefix}{name}" for name in held if name not in _ENDS]
            pairs = [str(edge).partition(" -> ") for edge in parsed(span.attributes.get("gen_ai.workflow.edges")) or ()]
            edges += [(prefix + source, prefix + target) for source, _, target in pairs if target]
    return Declared("the trace", list(dict.fromkeys(names)), list(dict.fromkeys(edges)))


def _in_graph(backend: Backend, graph: Any, label: str) -> Declared:
    names: list[str] = []
    edges: list[tuple[str, str]] = []
    breakpoints: list[str] = []
    for path, inner in [("", graph), *graph.get_subgraphs(recurse=True)]:
        prefix = f"{path.replace('|', '/')}/" if path else ""
        names += [prefix + name for name in getattr(inner, "nodes", ()) if not name.startswith("__")]
        for stops in (getattr(inner, f"interrupt_{side}_nodes", ()) for side in ("before", "after")):
            breakpoints += [prefix + name for name in stops]
        with contextlib.suppress(SkillError), running(backend, "drawing the graph"):  # the nodes are enough
            drawn = [(edge.source, edge.target) for edge in inner.get_graph().edges]
            edges += [(prefix + source, prefix + target) for source, target in drawn if not {source, target} & {*_ENDS}]
    return Declared(label, names, edges, breakpoints)
