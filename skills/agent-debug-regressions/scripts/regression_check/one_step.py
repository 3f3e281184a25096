"""A graph that runs one node and its edges on a given state, by LangGraph's own loop, and keeps nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.channels.base import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.errors import GraphBubbleUp

from _shared.backend_imports import wait_for
from _shared.checkpoints.langgraph.entries import SENDS, START, Link, is_routing
from _shared.checkpoints.langgraph.steps import is_state_key
from _shared.replay.interception import Caught
from _shared.replay.memory import ReplayStore
from _shared.replay.runs import has_async_node

from .plain import plain

PendingWrite = tuple[str, str, Any]  # task id, channel, value
FAILURES = (Exception, SystemExit, Caught)
_NO_POLICIES = ("retry_policy", "cache_policy", "timeout")


@dataclass
class LoopOutput:
    on_failure: Callable[[BaseException], Any]  # gives what the node returns instead, or raises
    writes: list[PendingWrite] = field(default_factory=list)
    states: list[Mapping[str, Any]] = field(default_factory=list)  # before the step, and after it if it wrote a key
    checkpoint: CheckpointTuple | None = None


class OneStep:
    def __init__(self, graph: Any) -> None:
        self.is_async = has_async_node(graph)
        self._saver = _Saver()
        nodes = {
            name: node.copy({"bound": _Node(node.bound, self._saver), **_without_policies(node)})
            for name, node in graph.nodes.items()
        }
        self.graph = graph.copy(
            {
                "nodes": nodes,
                "checkpointer": self._saver,
                "cache": None,
                "retry_policy": (),
                "interrupt_before_nodes": (),
            }
        )
        self._keys = [
            key for key, kind in graph.channels.items() if is_state_key(key, None) and isinstance(kind, BaseChannel)
        ]

    def checkpoint(
        self, link: Link, values: Mapping[str, Any], node: str, send: Any, pending: Sequence[PendingWrite]
    ) -> CheckpointTuple:
        """The state, with this node due and nothing else."""
        channels = self.graph.channels
        state = {key: value for key, value in values.items() if key in channels and not is_routing(key)}
        trigger = f"branch:to:{node}"
        if send is not None:
            state[SENDS] = [send]
        elif trigger in channels:
            is_deferred = type(channels[trigger]).__name__ == "LastValueAfterFinish"
            state[trigger] = (None, True) if is_deferred else None
        if send is not None or trigger in channels:
            state.pop(START, None)
        checkpoint: Any = {
            "v": 4,
            "id": link.key.id,
            "ts": link.time.isoformat() if link.time else "",
            "channel_values": state,
            "channel_versions": dict.fromkeys(state, 1),
            "versions_seen": {},
            "updated_channels": None,
        }
        config = link.key._replace(namespace="").config
        metadata: Any = {"source": "loop", "step": link.step or 0, "parents": {}}
        return CheckpointTuple(config, checkpoint, metadata, None, list(pending))  # type: ignore[arg-type]

    def run(self, run: LoopOutput, node: str, config: Mapping[str, Any], context: Any, store: ReplayStore) -> None:
        self._saver.run = run
        self.graph.store = store
        options = {"context": context, "stream_mode": "values", "output_keys": self._keys, "interrupt_after": [node]}

        async def run_async() -> None:
            async for state in self.graph.astream(None, config, **options):
                run.states.append(state)

        if self.is_async:
            wait_for(run_async())
        else:
            run.states.extend(self.graph.stream(None, config, **options))


class _Saver(BaseCheckpointSaver[int]):
    """A subgraph that runs as part of the step uses it too, under a namespace, and finds nothing."""

    run: LoopOutput

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        return None if config["configurable"].get("checkpoint_ns") else self.run.checkpoint

    def put(self, config: Any, *_: Any) -> Any:
        return config

    def put_writes(self, config: Any, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = "") -> None:
        if not config["configurable"].get("checkpoint_ns"):
            self.run.writes += [(task_id, channel, value) for channel, value in writes]

    def list(self, *_: Any, **__: Any) -> Iterator[CheckpointTuple]:
        return iter(())

    async def aget_tuple(self, config: Any) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aput(self, config: Any, *_: Any) -> Any:
        return config

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        self.put_writes(config, writes, task_id)


class _Node(Runnable[Any, Any]):
    """Stands between a node's function and its edges, so that those can run although it fails."""

    def __init__(self, function: Runnable[Any, Any], saver: _Saver) -> None:
        self.function = function
        self.saver = saver

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        run = self.saver.run
        try:
            return self.function.invoke(input, config, **options)
        except GraphBubbleUp:
            raise
        except FAILURES as error:
            return run.on_failure(error)

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        run = self.saver.run
        try:
            return await self.function.ainvoke(input, config, **options)
        except GraphBubbleUp:
            raise
        except FAILURES as error:
            return run.on_failure(error)


def policies_of(graph: Any) -> dict[str, str]:
    """What governs a whole run, and so has no say in one step."""
    found = {"recursion_limit": (graph.config or {}).get("recursion_limit"), "retry_policy": graph.retry_policy}
    for name, node in graph.nodes.items():
        found |= {f"{policy} of {name}": getattr(node, policy, None) for policy in _NO_POLICIES}
    return {name: str(plain(policy)) for name, policy in found.items() if policy}


def _without_policies(node: Any) -> dict[str, None]:
    """A retry would only wait, and a cache would answer in the code's place."""
    return {name: None for name in _NO_POLICIES if name in vars(node)}
