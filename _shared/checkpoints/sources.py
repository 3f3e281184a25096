"""Whose code reads the checkpoints: the user's own, LangGraph's, or ours as a last resort."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..backend.graphs import LazyGraph
from ..backend.guard.state import guard
from ..backend_imports import build, enter_backend, load, open_for_reader, running, wait_for
from ..databases.discovery import connect, find_database
from ..errors import NotThere, Unreadable, WrongCall
from ..events.verdicts import Verdicts
from ..sessions.stores import find_store, in_dev_folder, open_sessions, shared_folder_advice
from ..settings import Backend, Setting
from .custom.rows import ReaderRows, TableRows
from .custom.runtime import OwnRuntime, Rows
from .langgraph.decoders import Decoder
from .langgraph.entries import Store
from .langgraph.source import LangGraphSource
from .langgraph.stores import dev_folder, mongodb, postgres, redis, server, sqlite
from .langgraph.stores.saver import SaverStore, is_saver
from .sessions import SessionSource

# By the kind of its address.
_STORES: dict[str, Callable[[Backend, Any, Decoder, contextlib.ExitStack], Store]] = {
    "postgres": postgres.open_store,
    "sqlite": sqlite.open_store,
    "folder": dev_folder.open_store,
    "http": server.open_store,
    "redis": redis.open_store,
    "mongodb": mongodb.open_store,
}
# Savers whose own reading writes, or leaves something out, by their module.
_OF_SAVERS: dict[str, Callable[[Any, Decoder, str], Store]] = {
    "langgraph.checkpoint.redis": redis.of_saver,
    "langgraph.checkpoint.mongodb": mongodb.of_saver,
}


@contextlib.contextmanager
def open_source(
    backend: Backend, *, no_graph: bool = False, import_classes: bool = False
) -> Iterator[LangGraphSource | OwnRuntime | SessionSource]:
    sys.dont_write_bytecode = True  # what is imported from here on lies in the backend's environment
    exits = contextlib.ExitStack()
    try:
        if _applies(backend, "reader", unless_flag=("db", "table", "saver")):
            yield _own_runtime(backend, ReaderRows(backend, backend.settings["reader"], exits))
        elif _applies(backend, "table", unless_flag=("saver",)):
            address = find_database(backend)
            if address is None:
                raise _no_database(backend, "")
            yield _own_runtime(backend, TableRows(backend, connect(backend, address, exits)))
        else:
            yield _of_runtime(backend, LazyGraph(backend, exits, disabled=no_graph), import_classes, exits)
    finally:
        # Whatever the backend's cleanup does, the report has been read.
        with contextlib.suppress(Unreadable), running(backend, "closing the backend's reader"):
            exits.close()


@contextlib.contextmanager
def open_langgraph(
    backend: Backend, what: str, *, no_graph: bool = False, import_classes: bool = False
) -> Iterator[LangGraphSource]:
    """Any other runtime's store is refused, with `what` as that which needs LangGraph."""
    with open_source(backend, no_graph=no_graph, import_classes=import_classes) as source:
        if not isinstance(source, LangGraphSource):
            cause = f"{what} needs LangGraph's checkpoints, and these are another runtime's"
            raise WrongCall(cause, "see agent-debug-transcript")
        yield source


@contextlib.contextmanager
def open_states(backend: Backend, *, no_graph: bool = False) -> Iterator[LangGraphSource | OwnRuntime]:
    """A source on whose states the backend's code can run.

    It and its threads say by `has_graph` whether that code is a graph, or functions that the settings name.
    """
    with open_source(backend, no_graph=no_graph) as source:
        if isinstance(source, SessionSource):
            raise WrongCall(
                f"this needs a graph, and these are sessions of {source.store.runtime}",
                "agent-debug-transcript shows one",
            )
        yield source


def _applies(backend: Backend, name: str, unless_flag: tuple[str, ...]) -> bool:
    """A flag that names one source wins over a setting that names another."""
    setting = backend.settings.get(name)
    overridden = any(backend.settings[other].from_flag for other in unless_flag if other in backend.settings)
    return setting is not None and (setting.from_flag or not overridden)


def _own_runtime(backend: Backend, rows: Rows) -> OwnRuntime:
    setting = backend.settings.get("decoder")
    if setting is None:
        label = "best-effort msgpack/JSON, not the backend's own (the `decoder` setting names that)"
        return OwnRuntime(rows, None, label, backend.get("step_key"))
    decoder = load(backend, setting)
    if not callable(decoder):
        raise WrongCall(f"{setting.origin}: {setting.value} is not a function", "name one that takes a blob")
    label = f"{setting.value} ({setting.origin})"
    return OwnRuntime(rows, lambda blob: wait_for(decoder(blob)), label, backend.get("step_key"))


def _of_runtime(
    backend: Backend, graph: LazyGraph, import_classes: bool, exits: contextlib.ExitStack
) -> LangGraphSource | SessionSource:
    if import_classes:
        enter_backend(backend)
    own: Callable[[], Any] | None = None
    if serializer := backend.settings.get("serializer"):
        own = functools.partial(_built, backend, serializer, "serializer", _is_serializer, exits)
    decoder = Decoder(own, backend.environment.get("LANGGRAPH_AES_KEY"), import_classes=import_classes)
    address = None if _applies(backend, "saver", unless_flag=("db",)) else find_store(backend)
    if address is None:
        store = _of_saver(backend, graph, decoder, exits)
    else:
        try:
            store = _STORES[address.kind](backend, address, decoder, exits)
        except NotThere:
            if found := open_sessions(backend, address, exits):
                sessions, hidden = found
                return SessionSource(sessions, f"{address.shown} ({address.origin})", Verdicts(backend), hidden)
            # Under `langgraph dev`, the database in .env is only the application's own.
            if "db" in backend.settings or (folder := next(in_dev_folder(backend), None)) in (None, address):
                raise
            store = _STORES["folder"](backend, folder, decoder, exits)
    return LangGraphSource(store, decoder, graph, backend.get("messages_key"))


def _of_saver(backend: Backend, graph: LazyGraph, decoder: Decoder, exits: contextlib.ExitStack) -> Store:
    saver, origin = _saver(backend, graph, exits)
    decoder.own = decoder.own or (lambda: saver.serde)
    for package, open_store in _OF_SAVERS.items():
        if any(kind.__module__.startswith(package) for kind in type(saver).__mro__):
            return open_store(saver, decoder, origin)
    return SaverStore(backend, saver, decoder, origin)


def _is_serializer(found: Any) -> bool:
    return hasattr(found, "loads_typed")


def _saver(backend: Backend, graph: LazyGraph, exits: contextlib.ExitStack) -> tuple[Any, str]:
    if setting := backend.settings.get("saver"):
        return _built(backend, setting, "saver", is_saver, exits), f"{setting.value}, {setting.origin}"
    guard.expects_saver = True
    saver: Any = getattr(graph.get(), "checkpointer", None)
    guard.expects_saver = False
    if not is_saver(saver):
        raise _no_database(backend, f"; graph: {graph.label if graph.get() is None else 'it has no checkpointer'}")
    if type(saver).__name__ == "InMemorySaver" and not saver.storage:
        raise Unreadable(
            f"no database was found, and the graph {graph.label} keeps its checkpoints in memory",
            "another process cannot read those; give the application a database, or name its database with --db",
        )
    open_for_reader(backend)
    return saver, "the graph's checkpointer"


def _built(
    backend: Backend, setting: Setting, kind: str, is_ready: Callable[[Any], bool], exits: contextlib.ExitStack
) -> Any:
    found = load(backend, setting)
    with running(backend, f"building {setting.value} ({setting.origin})"):
        found = build(found, is_ready, exits)
    if not is_ready(found):
        raise WrongCall(
            f"{setting.origin}: {setting.value} gives a {type(found).__name__}, not a LangGraph {kind}",
            f"name a {kind}, or a function that returns one",
        )
    return found


def _no_database(backend: Backend, also: str) -> WrongCall:
    also += "".join(f"; {warning}" for warning in backend.warnings)
    return WrongCall(
        f"no database was found for {backend.root} in its settings, the environment, .env files or YAML config{also}",
        "give --db a postgresql:// URL or a SQLite file, or --backend the folder of your application"
        + shared_folder_advice(),
    )
