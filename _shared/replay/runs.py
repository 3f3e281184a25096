"""One run of a graph on an in-memory copy of a checkpoint, and the steps that it took."""

import contextlib
import importlib.metadata
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..backend.factories import context_fields
from ..backend.graphs import node_path, stored_config
from ..backend_imports import enter_replay, wait_for
from ..checkpoints.langgraph.entries import ERROR, INTERRUPT, is_routing
from ..checkpoints.langgraph.head_status import joins_left_waiting
from ..checkpoints.langgraph.steps import route_of
from ..checkpoints.records import WaitingJoin
from ..display.masking import mask_from_now_on
from ..display.text import listed
from ..display.values import inert
from ..display.wording import Line
from ..errors import Unreadable, describe
from ..settings import Backend
from .external_calls import ExternalCalls
from .flags import RunOptions
from .interception import Caught
from .recording import as_output
from .starts import Start, seed

_OLDEST = (0, 6)


@dataclass(frozen=True)
class Step:
    """Of a replay, or as a thread recorded it."""

    node: str
    output: Mapping[str, Any] | None  # None: it did not finish
    route: Sequence[str] | None  # None: not recorded
    seconds: float | None = None
    error: str | None = None
    interrupt: Any = None


@dataclass
class Run:
    steps: list[Step]
    ended: str | None  # why it ended early
    notes: list[Line]
    waiting_joins: Sequence[WaitingJoin] = ()  # with which it, or a subgraph in it, came to its end
    lacks: Sequence[str] = ()  # those of the notes that name what the real run may have had


class Replay:
    """Turns the guard on. Make it once the thread's source is open, and before the graph is imported."""

    def __init__(self, backend: Backend, options: RunOptions) -> None:
        mask_from_now_on(backend.environment)
        if not options.live:
            enter_replay(backend)
        self.backend = backend
        self.options = options
        self.calls = ExternalCalls(backend, options)

    def run(self, graph: Any, start: Start, given: Any, stop_after: Any, *, is_async: bool = False) -> Run:
        """`given` is an input, or None to go on from `start`. `stop_after` names nodes, or is "*" for one step."""
        from langgraph.errors import GraphRecursionError

        copy = copy_of(graph, start, start.thread_id)
        context, notes = self.context(graph, start)
        most = self.options.max_steps
        # LangGraph allows a resumed run two steps beyond its limit.
        limit = max(1, most - 2) if given is None or start.exact else most
        config = {"configurable": self.configurable(start), "recursion_limit": limit}
        options = {"stream_mode": "tasks", "subgraphs": True, "durability": "sync", "interrupt_after": stop_after}
        begun: dict[str, tuple[str, float]] = {}

        def note(namespace: Sequence[str], event: Mapping[str, Any]) -> None:
            path = "/".join([*node_path("|".join(namespace)), event["name"]])
            begun.setdefault(event["id"], (path, time.perf_counter()))

        async def run_async() -> None:
            async for item in copy.astream(given, config, context=context, **options):
                note(*item)

        def run_sync() -> None:
            for item in copy.stream(given, config, context=context, **options):
                note(*item)

        is_async = is_async or has_async_node(graph)
        error = within_timeout(self.backend, (lambda: wait_for(run_async())) if is_async else run_sync)
        if needs_async(error) and not (is_async or self.options.live):
            return self.run(graph, start, given, stop_after, is_async=True)
        ended = None if error is None or isinstance(error, Caught) else describe(error, self.backend.root)
        outcomes = copy.checkpointer.outcomes
        steps = [_step(self.backend, node, at, outcomes.get(id_), ended) for id_, (node, at) in list(begun.items())]
        if isinstance(error, GraphRecursionError):
            steps = [step for step in steps if step.output is not None]
            ended = f"the step limit of {most} was reached; see --max-steps"
        elif any(step.error == ended for step in steps):
            ended = None
        joins = (join for entry in list(copy.checkpointer.newest.values()) for join in joins_left_waiting(entry))
        lacks = [*notes, *copy.store.lacks()]
        return Run(steps, ended, [*notes, *copy.store.notes()], list(dict.fromkeys(joins)), lacks)

    def configurable(self, start: Start) -> dict[str, Any]:
        stored = stored_config(start.metadata, start.thread_id)
        return {**stored, **self.options.configurable, "thread_id": start.thread_id}

    def context(self, graph: Any, start: Start) -> tuple[Mapping[str, Any] | None, list[str]]:
        """The runtime context, and what is to be said of it. A server copies its scalars into the metadata."""
        given = self.options.context
        schema = getattr(graph, "context_schema", None)
        if schema is None:
            return given, []
        fields = context_fields(schema)
        known = {name: value for name, value in self.configurable(start).items() if name in fields}
        context = {**known, **(given or {})}
        if not (others := [name for name in fields if name not in context]):
            return context, []
        lack = "the run's own context is not stored" if start.versions or start.metadata else "no context was given"
        try:
            schema(**context)
        except (TypeError, ValueError):
            return given, [f"{lack}, and {schema.__name__} lacks defaults for {listed(others)}; see --context"]
        return context, [f"{lack}, so {schema.__name__}'s defaults were used for {listed(others)}; see --context"]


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


def needs_async(error: BaseException | None) -> bool:
    """Whether it came of running an async-only middleware or tool in a sync run."""
    return isinstance(error, TypeError | NotImplementedError) and "sync" in str(error).lower()


def has_async_node(graph: Any) -> bool:
    with contextlib.suppress(AttributeError):
        for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
            if any(getattr(node.bound, "func", True) is None for node in each.nodes.values()):
                return True
    return False


def _step(backend: Backend, name: str, begun: float, outcome: Any, ended: str | None) -> Step:
    if outcome is None:
        return Step(name, None, (), error=ended)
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
