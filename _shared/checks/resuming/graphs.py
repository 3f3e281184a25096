"""Which of the backend's graphs wrote a thread. Each is imported once."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ...backend.graphs import load_graph
from ...checkpoints.langgraph.entries import START, Entry
from ...checkpoints.langgraph.source import LangGraphSource
from ...checkpoints.langgraph.steps import known_nodes
from ...checkpoints.langgraph.tasks import due_nodes
from ...errors import SkillError


class Graphs:
    def __init__(self, source: LangGraphSource, exits: contextlib.ExitStack) -> None:
        self.store = source.store
        self.lazy = source.graph
        self.exits = exits
        self.loaded: dict[str, Any] = {}
        self.problems: dict[str, str] = {}

    @property
    def label(self) -> str:
        names = [self.lazy.choices[name].value for name, graph in self.loaded.items() if graph is not None]
        return ", ".join(names) if names and len(self.lazy.choices) > 1 else self.lazy.label

    def names_for(self, newest: Sequence[Entry]) -> dict[str, str | None]:
        """By thread: the name that a server records, else the one graph that has most of the thread's nodes."""
        recorded = self.store.graph_names(newest) if len(self.lazy.choices) > 1 else {}
        return {entry.key.thread_id: self._name_for(entry, recorded.get(entry.key.thread_id)) for entry in newest}

    def _name_for(self, entry: Entry, recorded: str | None) -> str | None:
        if recorded in self.lazy.choices:
            return recorded if self._get(recorded) is not None else None
        ran = {node for node in known_nodes(entry) if node != START and entry.seen[node]}
        nodes = ran | set(due_nodes(entry)) - {START}
        scores = {name: len(nodes & set(graph.nodes)) for name in self.lazy.choices if (graph := self._get(name))}
        best = [name for name, score in scores.items() if score == max(scores.values())]
        if len({self.lazy.choices[name].value for name in best}) != 1:
            return None
        if scores[best[0]] < len(nodes) and self.problems:
            return None
        return best[0] if scores[best[0]] or (not ran and len(scores) == 1) else None

    def why_none(self) -> str:
        if self.problems or not self.loaded:
            return next(iter(self.problems.values()), f"graph: {self.lazy.label}")
        return "no one graph of the backend's has this thread's nodes; --graph names the one that wrote it"

    def _get(self, name: str) -> Any:
        if name not in self.loaded:
            self.loaded[name] = None
            self.lazy.before_import()
            try:
                self.loaded[name] = self._load(name)
            except SkillError as error:
                if self.lazy.choices[name].from_flag:
                    raise
                self.problems[name] = error.cause
        return self.loaded[name]

    def _load(self, name: str) -> Any:
        if len(self.lazy.choices) > 1:
            return load_graph(self.lazy.backend, self.lazy.choices[name], self.exits)
        if (graph := self.lazy.get()) is None and self.lazy.failure:
            raise self.lazy.failure
        return graph
