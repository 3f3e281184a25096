"""The backend's LangGraph graph, imported only when something asks for it."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..backend_imports import build, load, offline, running
from ..display.text import BriefLabel, listed, shell_word
from ..errors import SkillError, TimedOut, WrongCall, did_you_mean
from ..settings import Backend, Setting, manifest_in
from .factories import Given, Watched

_FOR_MARKS = 6.0  # seconds
_MOST_BUILDS = 32
# A server's langgraph_auth_user_id is config like any other: nodes and factories read it.
_BOOKKEEPING = re.compile(
    r"source|step|parents|writes|run_id|delta_writes_versioned|checkpoint_(id|ns|map)|langgraph_(?!auth_).*"
)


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


def stored_config(metadata: Mapping[str, Any], thread_id: str) -> dict[str, Any]:
    """The `configurable` of the run that wrote a checkpoint, as far as LangGraph keeps it: its scalars."""
    scalars = {key: value for key, value in metadata.items() if isinstance(value, str | int | float) and value != ""}
    return {key: value for key, value in scalars.items() if not _BOOKKEEPING.fullmatch(key)} | {"thread_id": thread_id}


def load_graph(backend: Backend, setting: Setting, exits: contextlib.ExitStack) -> Any:
    """A compiled graph from an object, a builder, a factory, a method or a context manager, sync or async."""
    with offline(backend):
        found = load(backend, setting)
    return _compiled(backend, setting, found, Given({}, is_served=_is_served(backend, setting)), exits, [])


def _compiled(
    backend: Backend, setting: Setting, found: Any, given: Given, exits: contextlib.ExitStack, steps: list[str]
) -> Any:
    with offline(backend), running(backend, f"building {setting.value} ({setting.origin})"):
        found = build(found, lambda made: _is_compiled(made) or _is_builder(made), exits, steps, given)
        if _is_builder(found):
            steps.append("{}.compile()")
            found = found.compile()
    if not _is_compiled(found):
        raise WrongCall(
            f"{setting.origin}: {setting.value} gives a {type(found).__name__}, not a graph",
            "name a compiled graph, a StateGraph, or a function that returns one",
        )
    return found


def _is_served(backend: Backend, setting: Setting) -> bool:
    return any(setting.value == declared.value for declared in declared_graphs(backend).values())


def subgraph_of(graph: Any, namespace: str) -> Any:
    """The graph that writes under `node:task|node:task`; None if a node calls it where LangGraph cannot see."""
    path = "|".join(node_path(namespace))
    return dict(graph.get_subgraphs(recurse=True)).get(path) if path else graph


def node_path(namespace: str) -> list[str]:
    return [part.partition(":")[0] for part in namespace.split("|") if part and not part.isdigit()]


@dataclasses.dataclass(eq=False)
class _Build:
    """A graph, or why there is none, for the runs that agree in what its factory read of their config."""

    setting: Setting
    config: Watched
    executes: bool | None = None  # None: the factory takes no runtime, which would tell it
    graph: Any = None
    error: SkillError | None = None
    warning: str | None = None
    steps: list[str] = dataclasses.field(default_factory=list)
    exits: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    is_kept: bool = False  # to the command's end

    def serves(self, setting: Setting, configurable: Mapping[str, Any], executes: bool) -> bool:
        return self.setting == setting and self.executes in (None, executes) and self.config.agrees_with(configurable)


class LazyGraph:
    """Graphs that a report can do without. Only one named by a flag ends the command if it cannot load for any run.

    `label`, `failure`, `warning`, `setting`, `steps` and `varies` are of the graph that was asked for last.
    """

    def __init__(self, backend: Backend, exits: contextlib.ExitStack, *, disabled: bool = False) -> None:
        self.backend = backend
        self.before_import: Callable[[], None] = lambda: None
        self.context: Mapping[str, Any] | None = None  # --context
        self.failure: SkillError | None = None
        self.warning: str | None = None
        self.setting: Setting | None = None
        self.steps: list[str] = []  # that built it
        self.varies = False  # another run may have another graph
        self._exits = exits
        self._imported: dict[Setting, Any] = {}
        self._builds: list[_Build] = []  # the last used is the last
        self.choices = {} if disabled else self._candidates()
        self.label: str = "not imported (--no-graph)" if disabled else BriefLabel("not imported (not needed)", "")
        if not disabled and not self.choices:
            self.label = BriefLabel("none found (--graph module:attribute names one)", "none found")

    def get(self) -> Any:
        """The graph of no run in particular, or None. What its factory has opened stays open: a saver, say."""
        if (graph := self.for_run(None, {}, executes=False)) is not None:
            self._builds[-1].is_kept = True
        return graph

    def for_run(
        self,
        recorded_name: str | None,
        configurable: Mapping[str, Any],
        *,
        executes: bool = True,
        is_for_marks: bool = False,
    ) -> Any:
        """The graph as a run with this config has it, or None. `recorded_name` is what a server stored for the thread.

        Ask again before each run: the graph may be shared, and what its factory opened is closed to make room.
        Without `executes` it is only looked at, and its factory is told so.
        """
        self.failure = None
        if not self.choices:
            return None
        if len(self.choices) > 1 and recorded_name not in self.choices:
            self.label = f"not chosen: {graphs_in_manifest(self.backend)}; --graph NAME picks one"
            return None
        setting = self.choices.get(recorded_name or "") or next(iter(self.choices.values()))
        is_brief = is_for_marks and "graph" not in self.backend.settings and self.backend.timeout > _FOR_MARKS
        found = next((built for built in self._builds if built.serves(setting, configurable, executes)), None)
        if found is None:
            self._make_room(configurable)
            backend = dataclasses.replace(self.backend, timeout=_FOR_MARKS) if is_brief else self.backend
            found = self._build(backend, setting, configurable, executes)
        self._builds = [*(built for built in self._builds if built is not found), found]
        found.config.stand_for(configurable)
        self.setting = setting
        self.steps = found.steps
        self.varies = found.config.was_read or len(self.choices) > 1
        self.warning = None if found.error else found.warning
        self.label = BriefLabel(f"{setting.value} ({setting.origin})")
        if is_brief and isinstance(found.error, TimedOut):
            waiting = f"--graph {shell_word(setting.value)} waits for it"
            self.label = f"given up after {_FOR_MARKS:g} s, as only the ✓ and ✗ marks need it; {waiting}"
        elif found.error:
            self._fail(
                found.error, is_for_any_run=not (found.config.was_read and configurable), is_for_marks=is_for_marks
            )
        return found.graph

    def _fail(self, error: SkillError, *, is_for_any_run: bool, is_for_marks: bool) -> None:
        if self.setting and self.setting.from_flag and is_for_any_run:
            without = "; or read without the graph: --no-graph" if is_for_marks else ""
            raise type(error)(error.cause, error.remedy + without) from None
        if not is_for_any_run:
            remedy = f"only a config's scalars are stored, and a replay takes others by --config; or {error.remedy}"
            error = type(error)(f"with the run's config, {error.cause}", remedy)
        elif error not in self.backend.failures:
            self.backend.failures.append(error)
        self.failure = error
        self.label = f"not loaded: {error.cause}"

    def _build(self, backend: Backend, setting: Setting, configurable: Mapping[str, Any], executes: bool) -> _Build:
        self.before_import()
        built = _Build(setting, Watched(configurable))
        try:
            self._import(backend, setting)
        except SkillError as error:
            built.error = error
            return built
        given = Given(built.config, self.context, executes, _is_served(backend, setting))
        self._attempt(backend, built, given)
        if (first := built.error) and given.was_config_taken and not isinstance(first, TimedOut):
            self._attempt(backend, built, dataclasses.replace(given, configurable=dict(configurable)))
            if built.error is None or built.error.cause != first.cause:  # it needs a real dict, as json.dumps does
                given.configurable = built.config.copy()
        if given.was_runtime_taken:
            built.executes = executes
            if (first := built.error) and executes:
                self._attempt(backend, built, dataclasses.replace(given, executes=False))
                built.warning = (
                    f"the graph is built as for reading a thread, and may lack tools: for a run, {first.cause}"
                )
        return built

    def _import(self, backend: Backend, setting: Setting) -> None:
        if not self._imported:
            self._exits.callback(self._close)
        if setting not in self._imported:
            self._imported[setting] = None  # a failure is kept as a build that serves every run
            with offline(backend):
                self._imported[setting] = load(backend, setting)

    def _attempt(self, backend: Backend, built: _Build, given: Given) -> None:
        built.steps.clear()
        built.error = None
        try:
            found = self._imported[built.setting]
            built.graph = _compiled(backend, built.setting, found, given, built.exits, built.steps)
        except SkillError as error:
            built.error = error.with_traceback(None)

    def _make_room(self, configurable: Mapping[str, Any]) -> None:
        """A factory may hold a connection, so a graph that fits one thread does not outlast that thread's turn."""
        passing = [built for built in self._builds if built.config.was_read and not built.is_kept]
        for position, built in enumerate(reversed(passing), 1):
            if position >= _MOST_BUILDS or built.config.is_of_another_thread(configurable):
                self._builds.remove(built)
                with contextlib.suppress(SkillError), offline(self.backend), running(self.backend, "closing a graph"):
                    built.exits.close()

    def _close(self) -> None:
        with contextlib.ExitStack() as exits:
            for built in self._builds:
                exits.push(built.exits)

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
