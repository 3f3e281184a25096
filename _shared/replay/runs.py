"""One run of a graph on an in-memory copy of a checkpoint, and the steps that it took."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backend_imports import wait_for
from ..checkpoints.langgraph.entries import ERROR, INTERRUPT, SENDS, START, is_routing
from ..checkpoints.langgraph.steps import counter_of
from ..display.values import inert
from ..errors import describe
from ..settings import Backend
from .doors import Caught

_NOT_CONFIG = {"source", "step", "parents", "writes", "run_id", "thread_id"}


@dataclass(frozen=True)
class Step:
    node: str
    output: Mapping[str, Any] | None  # None: it did not finish
    route: Sequence[str] = ()
    seconds: float | None = None
    error: str | None = None
    interrupt: Any = None


@dataclass(frozen=True)
class Start:
    """The state that a run begins from, with LangGraph's bookkeeping for it."""

    values: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, Any] = field(default_factory=dict)
    seen: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def at(self, node: str) -> "Start":
        """The same state, with this node due and nothing else. A Send that was waiting for it is kept."""
        sends = [send for send in self.values.get(SENDS) or () if getattr(send, "node", None) == node]
        state = {key: value for key, value in self.values.items() if not is_routing(key) and key != START}
        return Start({**state, **({SENDS: sends} if sends else {f"branch:to:{node}": None})}, metadata=self.metadata)


@dataclass(frozen=True)
class Settings:
    thread_id: str
    configurable: Mapping[str, Any]
    context: Mapping[str, Any] | None
    max_steps: int
    may_run_twice: bool = True


@dataclass
class Run:
    steps: list[Step]
    ended: str | None  # why it ended early
    notes: list[str]


def run_graph(
    backend: Backend,
    graph: Any,
    start: Start,
    given: Any,
    settings: Settings,
    stop_after: Any = None,
    *,
    is_async: bool = False,
) -> Run:
    """`given` is an input, or None to go on from `start`. `stop_after` names nodes, or is "*" for one step."""
    from langgraph.errors import GraphRecursionError

    from .memory import ReplaySaver, ReplayStore

    saver, store = ReplaySaver(), ReplayStore(graph.store)
    copy = graph.copy({"checkpointer": saver, "store": store, "cache": None, "interrupt_before_nodes": ()})
    stored = {
        key: it for key, it in start.metadata.items() if key not in _NOT_CONFIG and isinstance(it, str | int | float)
    }
    configurable = {**stored, **settings.configurable, "thread_id": settings.thread_id}
    if start.values:
        _seed(saver, graph, start, configurable["thread_id"])
    options = {"stream_mode": "tasks", "subgraphs": True, "durability": "sync", "interrupt_after": stop_after}
    # LangGraph allows a resumed run two steps beyond its limit.
    limit = max(1, settings.max_steps - 2 * (given is None))
    options |= {"config": {"configurable": configurable, "recursion_limit": limit}}
    options |= {} if settings.context is None else {"context": settings.context}
    begun: dict[str, tuple[str, float]] = {}

    def note(namespace: Sequence[str], event: Mapping[str, Any]) -> None:
        path = [part.partition(":")[0] for part in namespace if not part.isdigit()]
        begun.setdefault(event["id"], ("/".join([*path, event["name"]]), time.perf_counter()))

    async def run_async() -> None:
        async for item in copy.astream(given, **options):
            note(*item)

    def run_sync() -> None:
        for item in copy.stream(given, **options):
            note(*item)

    is_async = is_async or _has_async_node(graph)
    error = within_timeout(backend, (lambda: wait_for(run_async())) if is_async else run_sync)
    if (
        not is_async
        and settings.may_run_twice
        and isinstance(error, TypeError | NotImplementedError)
        and "sync" in str(error).lower()
    ):
        return run_graph(
            backend, graph, start, given, settings, stop_after, is_async=True
        )  # async-only middleware or tool
    ended = None
    if isinstance(error, GraphRecursionError):
        ended = f"the step limit of {settings.max_steps} was reached; see --max-steps"
    elif error is not None and not isinstance(error, Caught):
        ended = describe(error, backend.root)
    steps = [_step(backend, name, at, saver.outcomes.get(id_), ended) for id_, (name, at) in list(begun.items())]
    if isinstance(error, GraphRecursionError):
        steps = [step for step in steps if step.output is not None]
    notes = ["the graph has no store of its own, so its store reads found nothing"] * bool(
        store.reads and not store.real
    )
    notes += [f"{len(store.written)} store items were written to memory only"] * bool(store.written)
    return Run(steps, None if any(step.error == ended for step in steps) else ended, notes)


def within_timeout(backend: Backend, work: Callable[[], object]) -> BaseException | None:
    """What `work` raised. It runs on a thread of its own, which is left behind if it does not end."""
    raised: list[BaseException] = []

    def attempt() -> None:
        try:
            work()
        except BaseException as error:
            raised.append(error)

    worker = threading.Thread(target=attempt, daemon=True)
    worker.start()
    worker.join(None if "pydevd" in sys.modules else backend.timeout)
    if worker.is_alive():
        return TimeoutError(f"still running after {backend.timeout:g} s; see --timeout")
    return raised[0] if raised else None


def _seed(saver: Any, graph: Any, start: Start, thread_id: str) -> None:
    from langgraph.checkpoint.base import empty_checkpoint

    def version(stored: Any) -> str:  # the in-memory saver's own form
        return f"{counter_of(stored):032}.0"

    values = dict(start.values)
    for key in (key for key in values if type(graph.channels.get(key)).__name__ == "LastValueAfterFinish"):
        values[key] = values[key] or (None, True)  # a node with defer=True
    versions = {key: version(start.versions.get(key, 1)) for key in {*start.versions, *values}}
    seen = {node: {key: version(it) for key, it in keys.items()} for node, keys in start.seen.items()}
    checkpoint = {
        **empty_checkpoint(),
        "v": 4,
        "channel_values": values,
        "channel_versions": versions,
        "versions_seen": seen,
    }
    config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    saver.put(config, checkpoint, {"source": "loop", "step": start.metadata.get("step", 0), "parents": {}}, versions)


def _has_async_node(graph: Any) -> bool:
    with contextlib.suppress(AttributeError):
        for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
            if any(getattr(node.bound, "func", True) is None for node in each.nodes.values()):
                return True
    return False


def as_output(writes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A task may write a list to one key several times."""
    output: dict[str, Any] = {}
    for key, value in writes:
        output[key] = output[key] + value if isinstance(output.get(key), list) and isinstance(value, list) else value
    return output


def _step(backend: Backend, name: str, begun: float, outcome: Any, ended: str | None) -> Step:
    if outcome is None:
        return Step(name, None, error=ended)
    finished, writes = outcome
    kept, route, error, interrupt = [], [], None, None
    for channel, value in writes:
        if channel == ERROR:
            error = describe(value, backend.root) if isinstance(value, BaseException) else str(value)
        elif channel == INTERRUPT:
            interrupt = inert(getattr(value[0], "value", value[0]))
        elif is_routing(channel):
            route.append(value.node if channel == SENDS else channel.rpartition(":")[2])
        elif not channel.startswith("__") or channel in ("__root__", "__end__"):
            kept.append((channel, inert(value)))
    output = as_output(kept)
    is_done = output or (error is None and interrupt is None)
    return Step(name, output if is_done else None, route, round(max(0, finished - begun), 4), error, interrupt)
