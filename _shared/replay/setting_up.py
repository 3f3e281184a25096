"""From a skill's flags to a guarded backend that is ready to replay."""

import argparse
import dataclasses
from typing import Any

from ..backend_imports import enter_backend, enter_replay
from ..checkpoints.langgraph.entries import Contents
from ..checkpoints.records import Checkpoint
from ..files.small import read_json_object
from ..settings import Backend
from .doors import Doors
from .recording import apply_mocks, read_mocks
from .runs import Settings
from .starts import Start
from .subject import Subject


class Replay:
    """Reads the flags' files at once, while relative paths still mean what the user meant."""

    def __init__(self, backend: Backend, args: argparse.Namespace, *, live: bool = False) -> None:
        self.backend = backend
        self.input = read_json_object(args.input, "--input")
        config = read_json_object(args.config, "--config") or {}
        context = read_json_object(args.context, "--context")
        configurable = config.get("configurable", config)
        self.settings = Settings(args.thread_id or "replay", configurable, context, args.max_steps, not live)
        self.mocks = read_mocks(args.mock)
        self._live = live
        if live:
            enter_backend(backend, may_write=True)

    def guard(self) -> Doors:
        """Call it once the thread's source is open, and before the graph is imported."""
        if not self._live:
            enter_replay(self.backend)
        return Doors(apply_mocks(self.backend, self.mocks), live=self._live)


def start_from(subject: Subject, checkpoint: Checkpoint) -> Start:
    values = subject.live_values(checkpoint)
    assert subject.thread.runtime_name == "LangGraph"
    entry: Any = subject.thread.entry(checkpoint.id)
    return Start(values, entry.versions, entry.seen, entry.metadata)


def exact_start(subject: Subject, checkpoint: Checkpoint) -> Start:
    """With the answers so far, the writes of tasks that had finished, and the subgraphs that are under way."""
    start, (entry, contents) = start_from(subject, checkpoint), subject.live(subject.thread, checkpoint.id)
    exact = [(entry, Contents(start.values, contents.writes))]
    for inner in subject.called_from(checkpoint.id):
        newest = inner.entry(inner.ids[0])
        has_deltas = newest is not None and "counters_since_delta_snapshot" in newest.metadata
        exact += [
            subject.live(inner, id_) for id_ in reversed(inner.ancestry(inner.ids[0])[: None if has_deltas else 1])
        ]
    return dataclasses.replace(start, exact=exact)
