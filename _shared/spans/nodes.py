"""Which spans are runs of a node. Names do not tell: a router may be called like a node that never ran."""

import fnmatch
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ..backend.graphs import node_path
from ..backend_imports import load, offline, wait_for
from ..errors import Unreadable, WrongCall, describe
from ..events.usage import count
from ..settings import Backend
from . import conventions
from .conventions import Ending, Kind, Outcome, metadata, namespace_of
from .records import Span
from .tree import Forest

Mapper = Callable[[Span], str | None]
_DEEPEST_PATH = 40
_NO_OWN_SPAN = Ending(Outcome.UNFINISHED, "it has no span of its own")


@dataclass(eq=False)
class NodeRun:
    """One attempt at a node."""

    path: tuple[str, ...]
    trace_id: str
    start: int
    span: Span | None  # None: only what ran inside it left spans
    namespace: str | None = None  # LangGraph's; the attempts at one task share it, across a pause too
    step: int | None = None
    parent: "NodeRun | None" = None
    ending: Ending = _NO_OWN_SPAN
    raised_in: Span | None = None

    @property
    def name(self) -> str:
        return "/".join(self.path)


class Nodes:
    def __init__(self, forest: Forest, mapper: Mapper | None) -> None:
        self.forest = forest
        self.runs: list[NodeRun] = []
        self.owner: dict[Span, NodeRun | None] = {}
        self._tasks: dict[tuple[str, str], NodeRun] = {}
        namespaces = forest.inherited(namespace_of)
        for span in forest.spans:
            parent = forest.parent[span]
            above = self.owner[parent] if parent else None
            namespace = namespaces[span]
            if namespace and namespace != (namespaces[parent] if parent else None):
                # With its parent lost, a span may be the node's own or that of anything inside it.
                may_be_own = span not in forest.orphans or conventions.is_named_for_its_node(span)
                above = self._task(namespace, span, above, is_own=may_be_own and forest.kinds[span] is Kind.OTHER)
            elif name := node_named_by(span, mapper):
                path = (*(above.path[:_DEEPEST_PATH] if above else ()), name)
                if not (above and above.path[-1] == name):  # a wrapper and its inner span are one run
                    above = self._add(NodeRun(path, span.trace_id, span.start, span, parent=above))
            self.owner[span] = above
        for run in self.runs:
            if run.span:
                self._end(run, run.span)

    def in_order(self) -> Iterator[NodeRun]:
        """Containers before what they hold. Nodes of one step go by name, as their timing is chance."""
        begun: dict[object, int] = {}
        for run in self.runs:
            begun[graph_call(run)] = min(run.start, begun.get(graph_call(run), run.start))

        def place(run: NodeRun) -> tuple[int, int, str, int]:
            if run.step is None or run.span is None:
                return run.start, 0, "", 0
            return begun[graph_call(run)], run.step, run.name, run.start

        inside: dict[NodeRun | None, list[NodeRun]] = {}
        for run in sorted(self.runs, key=place):
            inside.setdefault(run.parent, []).append(run)
        pending = inside.get(None, [])[::-1]
        while pending:
            yield (run := pending.pop())
            pending += reversed(inside.get(run, ()))

    def _task(self, namespace: str, span: Span, above: NodeRun | None, *, is_own: bool) -> NodeRun:
        """The run for a namespace, and one for each subgraph around it that has no span."""
        parts = namespace.split("|")[:_DEEPEST_PATH]
        for depth, part in enumerate(parts, 1):
            held = "|".join(parts[:depth])
            is_last = depth == len(parts)
            if part.isdigit() and not is_last:  # counts a node's calls of subgraphs
                continue
            known = self._tasks.get((span.trace_id, held))
            if known is None or (is_last and is_own and known.span):
                path = tuple(node_path(held)) or (held,)
                known = self._add(NodeRun(path, span.trace_id, span.start, None, held, parent=above))
                self._tasks[span.trace_id, held] = known
            above = known
        assert above is not None
        above.step = count(metadata(span, "langgraph_step"))
        if is_own:
            above.span = span
            above.start = span.start
        return above

    def _add(self, run: NodeRun) -> NodeRun:
        self.runs.append(run)
        return run

    def _end(self, run: NodeRun, span: Span) -> None:
        children = self.forest.children.get(span)
        if children and run.namespace is None and self.forest.endings[span].outcome is Outcome.OK:
            # An agent's own span stays green when its last turn aborts the run, or a tool waits for approval.
            endings = self.forest.endings
            kinds = self.forest.kinds
            last_turn = max((at for at, child in enumerate(children) if kinds[child] is Kind.MODEL), default=0)
            waiting = [child for child in children[last_turn:] if endings[child].outcome is Outcome.INTERRUPTED]
            if waiting:
                span = waiting[0]
            elif children[-1].name == "turn" and endings[children[-1]].outcome is Outcome.ERROR:
                span = children[-1]
        run.raised_in, run.ending = self.forest.deepest(span)


def node_named_by(span: Span, mapper: Mapper | None) -> str | None:
    """Outside LangGraph."""
    return (mapper(span) if mapper else None) or conventions.agent_of(span)


def graph_call(run: NodeRun) -> object:
    """What the nodes of one invocation of a graph have in common. Steps count within it."""
    return run.trace_id, run.span.parent_id if run.span else None, run.parent


def find_mapper(backend: Backend) -> Mapper | None:
    """The user's own word on which spans are nodes, for a pipeline that is instrumented by hand.

    `span_mapper` is called with a span's name, and its attributes if it takes two arguments.
    """
    patterns = backend.get("span_nodes") or {}
    if any(not isinstance(node, str) for node in patterns.values()):
        raise WrongCall(
            "span_nodes has an entry that is no string", 'quote names with dots: "pipeline.parse" = "parse"'
        )

    @lru_cache(maxsize=4096)
    def by_name(name: str) -> str | None:
        matches = (node for pattern, node in patterns.items() if fnmatch.fnmatchcase(name, pattern))
        return patterns.get(name) or next(matches, None)

    setting = backend.settings.get("span_mapper")
    if setting is None:
        return (lambda span: by_name(span.name)) if patterns else None
    with offline(backend):
        function = load(backend, setting)
    if not callable(function):
        raise WrongCall(f"{setting.origin}: {setting.value} is not a function", "name one that takes a span's name")
    arguments = len(inspect.signature(function).parameters)

    def by_function(span: Span) -> str | None:
        try:
            node = wait_for(function(*(span.name, span.attributes)[:arguments]))
        except Exception as error:
            cause = f"{setting.value} raised {describe(error, backend.root)} on the span {span.name!r}"
            raise Unreadable(cause, "have it return None for a span that is no node") from None
        return str(getattr(node, "value", node)) if node else by_name(span.name)

    return by_function
