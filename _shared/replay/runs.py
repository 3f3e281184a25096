"""One run of a graph on an in-memory copy of a checkpoint, and the steps that it took."""

import contextlib
import importlib.metadata
import inspect
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..backend_imports import wait_for
from ..checkpoints.langgraph.entries import ERROR, INTERRUPT, is_routing
from ..checkpoints.langgraph.steps import route_of
from ..display.text import listed
from ..display.values import inert
from ..display.wording import Line
from ..errors import Unreadable, describe
from ..settings import Backend
from .external_calls import Caught
from .recording import as_output
from .starts import Start, seed

_NOT_CONFIG = {"source", "step", "parents", "writes", "run_id", "thread_id"}
_OLDEST = (0, 6)


@dataclass(frozen=True)
class Step:
    node: str
    output: Mapping[str, Any] | None  # None: it did not finish
    route: Sequence[str] = ()
    seconds: float | None = None
    error: str | None = None
    interrupt: Any = None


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
    notes: list[Line]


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

    copy = copy_of(graph, start, settings.thread_id)
    context, notes = context_of(graph, start, settings)
    options = {"stream_mode": "tasks", "subgraphs": True, "durability": "sync", "interrupt_after": stop_after}
    # LangGraph allows a resumed run two steps beyond its limit.
    is_resumed = given is None or start.exact
    limit = max(1, settings.max_steps - 2) if is_resumed else settings.max_steps
    options |= {"config": {"configurable": configurable_of(start, settings), "recursion_limit": limit}}
    if context is not None:
        options["context"] = context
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
    needs_async = isinstance(error, TypeError | NotImplementedError) and "sync" in str(error).lower()
    if needs_async and not is_async and settings.may_run_twice:  # an async-only middleware or tool
        return run_graph(backend, graph, start, given, settings, stop_after, is_async=True)
    ended = None
    if isinstance(error, GraphRecursionError):
        ended = f"the step limit of {settings.max_steps} was reached; see --max-steps"
    elif error is not None and not isinstance(error, Caught):
        ended = describe(error, backend.root)
    steps = [
        _step(backend, name, at, copy.checkpointer.outcomes.get(id_), ended) for id_, (name, at) in list(begun.items())
    ]
    if isinstance(error, GraphRecursionError):
        steps = [step for step in steps if step.output is not None]
    if any(step.error == ended for step in steps):
        ended = None
    return Run(steps, ended, [*notes, *copy.store.notes()])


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


def require_a_release_that_replays() -> None:
    installed = importlib.metadata.version("langgraph")
    if tuple(map(int, installed.split(".")[:2])) < _OLDEST:
        raise Unreadable(
            f"a replay needs LangGraph 0.6 or newer, and {sys.executable} has {installed}",
            "upgrade the backend's LangGraph; until then transcript, checkpoint and the others that only read work",
        )


def copy_of(graph: Any, start: Start, thread_id: str) -> Any:
    """The graph on an in-memory saver and store, with the thread's state."""
    from .memory import ReplaySaver, ReplayStore

    require_a_release_that_replays()
    saver = ReplaySaver()
    seed(saver, graph, start, thread_id)
    store = ReplayStore(graph.store)
    return graph.copy({"checkpointer": saver, "store": store, "cache": None, "interrupt_before_nodes": ()})


def configurable_of(start: Start, settings: Settings) -> dict[str, Any]:
    stored = {
        key: value
        for key, value in start.metadata.items()
        if key not in _NOT_CONFIG and isinstance(value, str | int | float) and value != ""
    }
    return {**stored, **settings.configurable, "thread_id": settings.thread_id}


def context_of(graph: Any, start: Start, settings: Settings) -> tuple[Mapping[str, Any] | None, list[str]]:
    """The runtime context, and what is to be said of it. A server copies its scalars into the metadata."""
    schema = getattr(graph, "context_schema", None)
    if schema is None:
        return settings.context, []
    fields = [name for kind in getattr(schema, "__mro__", ()) for name in inspect.get_annotations(kind)]
    fields = list(getattr(schema, "model_fields", fields))
    known = {name: value for name, value in configurable_of(start, settings).items() if name in fields}
    context = {**known, **(settings.context or {})}
    if not (others := [name for name in fields if name not in context]):
        return context, []
    lack = "the run's own context is not stored" if start.versions or start.metadata else "no context was given"
    try:
        schema(**context)
    except (TypeError, ValueError):
        return settings.context, [f"{lack}, and {schema.__name__} lacks defaults for {listed(others)}; see --context"]
    return context, [f"{lack}, so {schema.__name__}'s defaults were used for {listed(others)}; see --context"]


def _has_async_node(graph: Any) -> bool:
    with contextlib.suppress(AttributeError):
        for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
            if any(getattr(node.bound, "func", True) is None for node in each.nodes.values()):
                return True
    return False


def _step(backend: Backend, name: str, begun: float, outcome: Any, ended: str | None) -> Step:
    if outcome is None:
        return Step(name, None, error=ended)
    finished, writes = outcome
    kept = []
    error = None
    interrupt = None
    for channel, value in writes:
        if channel == ERROR:
            error = describe(value, backend.root) if isinstance(value, BaseException) else str(value)
        elif channel == INTERRUPT:
            interrupt = inert(getattr(value[0], "value", value[0]))
        elif not (is_routing(channel) or channel.startswith("__")) or channel in ("__root__", "__end__"):
            kept.append((channel, inert(value)))
    output = as_output(kept)
    is_done = output or (error is None and interrupt is None)
    seconds = round(max(0, finished - begun), 4)
    return Step(name, output if is_done else None, route_of(writes), seconds, error, interrupt)
