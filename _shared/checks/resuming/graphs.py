"""Which of the backend's graphs wrote a thread, built for that thread's config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...backend.graphs import stored_config
from ...checkpoints.langgraph.entries import START, Entry
from ...checkpoints.langgraph.source import LangGraphSource
from ...checkpoints.langgraph.steps import known_nodes
from ...checkpoints.langgraph.tasks import due_nodes
from ...checkpoints.langgraph.thread import BY_HAND

_NO_ONE_GRAPH = "no one graph of the backend's has this thread's nodes; --graph names the one that wrote it"


@dataclass(frozen=True)
class Choice:
    name: str | None = None
    graph: Any = None
    why_none: str = ""


class Graphs:
    def __init__(self, source: LangGraphSource) -> None:
        self.source = source
        self.lazy = source.graph
        self._labels: dict[str, str] = {}  # of those that were built, by name

    @property
    def label(self) -> str:
        if self._labels and len(self.lazy.choices) > 1:
            return ", ".join(self.lazy.choices[name].value for name in self._labels)
        return next(iter(self._labels.values()), self.lazy.label)

    def choices_for(self, newest: Sequence[Entry]) -> dict[str, Choice]:
        """By thread: the graph that a server records, else the one that has most of the thread's nodes."""
        recorded = self.source.store.graph_names(newest) if len(self.lazy.choices) > 1 else {}
        return {entry.key.thread_id: self._choice_for(entry, recorded.get(entry.key.thread_id)) for entry in newest}

    def _choice_for(self, entry: Entry, recorded: str | None) -> Choice:
        if not self.lazy.choices:
            return Choice(why_none=f"graph: {self.lazy.label}")
        metadata = entry.metadata
        if entry.source in BY_HAND:
            metadata = self.source.thread(entry.key.thread_id).run_metadata(entry.key.id)
        config = stored_config(metadata, entry.key.thread_id)
        if recorded in self.lazy.choices:
            return self._built(recorded, config)
        ran = {node for node in known_nodes(entry) if node != START and entry.seen[node]}
        nodes = ran | set(due_nodes(entry)) - {START}
        built = {name: self._built(name, config) for name in self.lazy.choices}
        scores = {name: len(nodes & set(choice.graph.nodes)) for name, choice in built.items() if choice.name}
        failed = next((choice for choice in built.values() if not choice.name), None)
        best = [name for name, score in scores.items() if score == max(scores.values())]
        if len({self.lazy.choices[name].value for name in best}) != 1:
            return failed or Choice(why_none=_NO_ONE_GRAPH)
        if scores[best[0]] < len(nodes) and failed:
            return failed
        return built[best[0]] if scores[best[0]] or (not ran and len(scores) == 1) else Choice(why_none=_NO_ONE_GRAPH)

    def _built(self, name: str, config: Mapping[str, Any]) -> Choice:
        if (graph := self.lazy.for_run(name, config, executes=False)) is None:
            return Choice(why_none=self.lazy.failure.cause if self.lazy.failure else self.lazy.label)
        self._labels[name] = self.lazy.label
        return Choice(name, graph)
