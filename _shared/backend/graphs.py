"""The backend's LangGraph graph, imported only when something asks for it."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from ..backend_imports import build, load, offline, running
from ..display.text import BriefLabel, listed, shell_word
from ..errors import SkillError, TimedOut, WrongCall, did_you_mean
from ..settings import Backend, Setting, manifest_in

_FOR_MARKS = 6.0  # seconds


def declared_graphs(backend: Backend) -> dict[str, Setting]:
    """The Python graphs in langgraph.json, by name."""
    entries = backend.langgraph_json.get("graphs")
    found = {}
    for name, entry in entries.items() if isinstance(entries, dict) else ():
        target = entry.get("path") if isinstance(entry, dict) else entry
        if isinstance(target, str) and not target.rpartition(":")[0].endswith((".ts", ".mts", ".js", ".mjs")):
            found[name] = Setting(target, f"{name!r} in {manifest_in(backend.root).name}", backend.root)
    return found


def graphs_in_manifest(backend: Backend) -> str:
    return f"{manifest_in(backend.root).name} has {listed([*map(repr, declared_graphs(backend))])}"


def load_graph(backend: Backend, setting: Setting, exits: contextlib.ExitStack, steps: list[str] | None = None) -> Any:
    """A compiled graph from an object, a builder, a factory, a method or a context manager, sync or async."""
    steps = [] if steps is None else steps
    with offline(backend):
        found = load(backend, setting)
        with running(backend, f"building {setting.value} ({setting.origin})"):
            found = build(found, lambda it: _is_compiled(it) or _is_builder(it), exits, steps)
            if _is_builder(found):
                steps.append("{}.compile()")
                found = found.compile()
    if not _is_compiled(found):
        raise WrongCall(
            f"{setting.origin}: {setting.value} gives a {type(found).__name__}, not a graph",
            "name a compiled graph, a StateGraph, or a function that returns one",
        )
    return found


def subgraph_of(graph: Any, namespace: str) -> Any:
    """The graph that writes under `node:task|node:task`; None if a node calls it where LangGraph cannot see."""
    path = "|".join(node_path(namespace))
    return dict(graph.get_subgraphs(recurse=True)).get(path) if path else graph


def node_path(namespace: str) -> list[str]:
    return [part.partition(":")[0] for part in namespace.split("|") if part and not part.isdigit()]


class LazyGraph:
    """A graph that a report can do without. Only one named by a flag ends the command if it fails to load."""

    def __init__(self, backend: Backend, exits: contextlib.ExitStack, *, disabled: bool = False) -> None:
        self.backend = backend
        self.exits = exits
        self.before_import: Callable[[], None] = lambda: None
        self.failure: SkillError | None = None
        self.setting: Setting | None = None  # of the graph that was loaded
        self.steps: list[str] = []  # that built it
        self._graph: Any = None
        self._settled = disabled
        self.choices = {} if disabled else self._candidates()
        self.label: str = "not imported (--no-graph)" if disabled else BriefLabel("not imported (not needed)", "")
        if not disabled and not self.choices:
            self.label = BriefLabel("none found (--graph module:attribute names one)", "none found")

    def get(self, recorded_name: str | None = None, *, is_for_marks: bool = False) -> Any:
        """The graph or None. `recorded_name` is the one that a server has stored for the thread."""
        if self._settled or not self.choices:
            return self._graph
        if len(self.choices) > 1 and recorded_name not in self.choices:
            self.label = f"not chosen: {graphs_in_manifest(self.backend)}; --graph NAME picks one"
            return None
        self._settled = True
        setting = self.choices.get(recorded_name or "") or next(iter(self.choices.values()))
        self.before_import()
        is_brief = is_for_marks and "graph" not in self.backend.settings and self.backend.timeout > _FOR_MARKS
        backend = dataclasses.replace(self.backend, timeout=_FOR_MARKS) if is_brief else self.backend
        try:
            self._graph = load_graph(backend, setting, self.exits, self.steps)
            self.setting = setting
            self.label = BriefLabel(f"{setting.value} ({setting.origin})")
        except SkillError as error:
            if is_brief and isinstance(error, TimedOut):
                waiting = f"--graph {shell_word(setting.value)} waits for it"
                self.label = f"given up after {_FOR_MARKS:g} s, as only the ✓ and ✗ marks need it; {waiting}"
                return None
            if setting.from_flag:
                without = "; or read without the graph: --no-graph" if is_for_marks else ""
                raise type(error)(error.cause, error.remedy + without) from None
            self.failure = error
            self.label = f"not loaded: {error.cause}"
            self.backend.failures.append(error)
        return self._graph

    def _candidates(self) -> dict[str, Setting]:
        declared = declared_graphs(self.backend)
        setting = self.backend.settings.get("graph")
        if setting is None:
            return declared
        if setting.value in declared:
            return {setting.value: dataclasses.replace(declared[setting.value], origin=setting.origin)}
        if ":" not in setting.value:
            raise WrongCall(
                f"{setting.origin}: no graph is called {setting.value!r}{did_you_mean(setting.value, declared)}",
                f"give module:attribute, or a name: {graphs_in_manifest(self.backend)}",
            )
        return {setting.value: setting}


def _is_compiled(found: Any) -> bool:
    return hasattr(found, "channels") and hasattr(found, "get_state")


def _is_builder(found: Any) -> bool:
    return hasattr(found, "add_node") and hasattr(found, "compile")
