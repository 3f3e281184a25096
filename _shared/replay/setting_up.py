"""From a skill's flags to a guarded backend that is ready to replay."""

import dataclasses
from collections.abc import Collection
from typing import Any

from ..backend_imports import enter_backend, enter_replay
from ..checkpoints.langgraph.entries import Contents
from ..checkpoints.records import Checkpoint
from ..files.small import read_json_object
from ..settings import Backend
from .external_calls import ExternalCalls
from .flags import RunFlags
from .mocks import apply_mocks, read_mocks
from .runs import Settings
from .starts import Start
from .subject import Subject


class Replay:
    """Reads the flags' files at once, while relative paths still mean what the user meant."""

    def __init__(self, backend: Backend, flags: RunFlags, *, live: bool = False) -> None:
        self.backend = backend
        self.input = read_json_object(flags.input, "--input")
        config = read_json_object(flags.config, "--config") or {}
        self._configurable = config.get("configurable", config)
        self._context = read_json_object(flags.context, "--context")
        self.max_steps = flags.max_steps
        self.mocks = read_mocks(flags.mocks)
        self.live = live
        if live:
            enter_backend(backend, may_write=True)

    def guard(self, real_tools: Collection[str] = ()) -> ExternalCalls:
        """Call it once the thread's source is open, and before the graph is imported."""
        if not self.live:
            enter_replay(self.backend)
        return ExternalCalls(apply_mocks(self.backend, self.mocks), real_tools, live=self.live)

    def settings(self, subject: Subject | None) -> Settings:
        thread_id = subject.graph_thread.thread_id if subject else "replay"
        return Settings(thread_id, self._configurable, self._context, self.max_steps, may_run_twice=not self.live)


def start_from(subject: Subject, checkpoint: Checkpoint) -> Start:
    values = subject.live_values(checkpoint)
    entry: Any = subject.graph_thread.entry(checkpoint.id)
    return Start(values, entry.versions, entry.seen, entry.metadata)


def exact_start(subject: Subject, checkpoint: Checkpoint) -> Start:
    """With the answers so far, the writes of tasks that had finished, and the subgraphs that are under way."""
    start = start_from(subject, checkpoint)
    entry, contents = subject.live(subject.graph_thread, checkpoint.id)
    exact = [(entry, Contents(start.values, contents.writes))]
    for inner in subject.called_from(checkpoint.id):
        newest = inner.entry(inner.ids[0])
        has_deltas = newest is not None and "counters_since_delta_snapshot" in newest.metadata
        needed = inner.ancestry(inner.ids[0]) if has_deltas else inner.ids[:1]
        exact += [subject.live(inner, id_) for id_ in reversed(needed)]
    return dataclasses.replace(start, exact=exact)
