"""Each part of a backend, looked for by the same code that the skills use."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from _shared.activity.sources import Activity
from _shared.backend.candidates import graph_candidates
from _shared.backend.graphs import LazyGraph, declared_graphs, graphs_in_manifest, load_graph
from _shared.backend.guard.account import in_guarded_child
from _shared.backend.interpreter import backend_python
from _shared.backend_imports import load, offline
from _shared.checkpoints.records import Storage, ThreadFilter
from _shared.checkpoints.sources import open_langgraph, open_source
from _shared.databases.discovery import connect, connect_postgres
from _shared.databases.tables import find_table
from _shared.databases.urls import PostgresAddress, StoreAddress
from _shared.display.text import byte_size, counted, listed
from _shared.errors import STARTED_BY, NotThere, SkillError, WrongCall, did_you_mean, require
from _shared.events.selection import Selection
from _shared.host import debuggers
from _shared.index.places import places_of
from _shared.replay.runs import require_a_release_that_replays
from _shared.sessions.stores import find_store, shared_folder_advice
from _shared.settings import Backend, Setting

from .records import RECORDS, Found

_PACKAGES = ("langgraph", "langgraph-checkpoint", "langgraph-checkpoint-postgres", "langgraph-checkpoint-sqlite")

_RUNTIMES = ("openai-agents", "google-adk", "pydantic-ai-slim", "agno", "strands-agents")
_OWN_CODE = ("merge", "context_builder", "stages", "span_mapper", "thread_fetcher")
_IN_DATABASE = ("saver", "locks", "audit", "progress")


@dataclass(frozen=True)
class Probed:
    """What was found of one part of the backend."""

    name: str
    found: str
    remedy: str | None = None  # set if it is missing or broken
    is_broken: bool = False  # it is named or found, and does not work
    setting: str | None = None  # of a record: it names the record, and false switches its discovery off
    names: Sequence[str] = ()  # of what was discovered, as that setting takes them


def probe_all(backend: Backend, *, no_graph: bool) -> dict[str, Probed]:
    """Each in a child of its own, since an import that hangs or exits must not end the checkup."""
    probes: dict[str, Callable[[Backend], Found | tuple[str, str | None]]] = {
        "interpreter": _interpreter,
        "versions": _versions,
        "environment": _environment,
        "graph": functools.partial(_graph, no_graph=no_graph),
        "replay": _replay,
        "functions in the settings": _own_code,
        "database": _database,
        "saver": functools.partial(_saver, no_graph=no_graph),
        **{name: record.probe for name, record in RECORDS.items()},
        "index": _index,
        "caches": _caches,
        "jsonschema": _jsonschema,
        "debug adapters": _debuggers,
    }
    found: dict[str, Probed] = {}
    for name, probe in probes.items():
        setting = RECORDS[name].setting if name in RECORDS else None
        if name in _IN_DATABASE and found["database"].remedy and not _has_another_source(name, backend, found):
            found[name] = Probed(name, "unknown without the database", found["database"].remedy, setting=setting)
            continue
        try:
            text, remedy, names = Found(*in_guarded_child(functools.partial(probe, backend)))
            found[name] = Probed(name, text, remedy, setting=setting, names=names)
        except SkillError as error:
            is_absent = name in _IN_DATABASE and isinstance(error, WrongCall)
            found[name] = Probed(name, error.cause, error.remedy, not is_absent, setting)
    return found


def _is_in_own_tables(backend: Backend) -> bool:
    try:
        return Activity(backend, Selection()).choice().kind == "table"
    except SkillError:
        return False


def _has_another_source(name: str, backend: Backend, found: dict[str, Probed]) -> bool:
    if name == "saver":  # with no database at all, the graph's own checkpointer is tried
        is_attached = not found["database"].is_broken and not found["graph"].remedy
        return is_attached or bool(backend.settings.keys() & {"reader", "saver"})
    return name == "locks" and "files" in (backend.get("locks") or {})


def _interpreter(backend: Backend) -> tuple[str, str | None]:
    python, setting = backend_python(backend), backend.settings.get("python")
    origin = (
        setting.origin
        if setting
        else "the backend's environment"
        if python
        else "it started this; the backend has none"
    )
    lender = f"; the pack's own packages from {os.environ[STARTED_BY]}" if STARTED_BY in os.environ else ""
    return f"{sys.executable}, Python {platform.python_version()} ({origin}){lender}", None


def _versions(_: Backend) -> tuple[str, str | None]:
    found = []
    for name in (*_PACKAGES, "langchain-core", *_RUNTIMES, "psycopg"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{name} {importlib.metadata.version(name)}")
    has_langgraph = any(it.split()[0] in ("langgraph", *_RUNTIMES) for it in found)
    return listed(
        found
    ), None if has_langgraph else "if the backend uses LangGraph, name its interpreter: --python PATH"


def _environment(backend: Backend) -> tuple[str, str | None]:
    others = list(backend.other_env_files)
    if len(others) == 1 and not backend.env_files:
        return f"the process, {others[0]} (the only such file)", None
    unused = f" (searched only for a database: {listed(others)})" if others else ""
    return listed(["the process", *backend.env_files]) + unused, None


def _graph(backend: Backend, *, no_graph: bool) -> tuple[str, str | None]:
    if no_graph:
        return "not imported (--no-graph)", "leave --no-graph out to check it"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # a failure is reported with the rest
    if "graph" not in backend.settings and len(declared := declared_graphs(backend)) != 1:
        return _several_graphs(backend, declared) if declared else _no_graph(backend)
    with contextlib.ExitStack() as exits:
        lazy = LazyGraph(backend, exits)
        graph = lazy.get()
        if lazy.failure:
            raise lazy.failure
        return f"{lazy.label}: {listed([name for name in graph.nodes if not name.startswith('__')], 200)}", None


def _several_graphs(backend: Backend, declared: Mapping[str, Setting]) -> tuple[str, str | None]:
    is_recorded = _newest_threads_graph(backend) in declared
    with contextlib.ExitStack() as exits:
        for setting in declared.values():
            load_graph(backend, setting, exits)
    if is_recorded:
        return f"{graphs_in_manifest(backend)}; a thread's own is stored with it", None
    return graphs_in_manifest(backend), 'set graph = "NAME", or give --graph NAME'


def _no_graph(backend: Backend) -> tuple[str, str | None]:
    if misspelt := [unknown for unknown in backend.unknown_settings if did_you_mean(unknown.name, ["graph"])]:
        return "none is named", f"correct the spelling: {misspelt[0]}"
    candidates = graph_candidates(backend)
    if not candidates and importlib.util.find_spec("langgraph") is None:
        return "none, as LangGraph is not installed", "only LangGraph has one; transcript shows any thread"
    seen = f"; the source has {listed([*map(str, candidates)], 300)}" if candidates else ""
    ready = [it.target for it in candidates if not it.needs]
    return f"none is named{seen}", f'set graph = "{ready[0] if len(ready) == 1 else "module:attribute"}"'


def _newest_threads_graph(backend: Backend) -> str | None:
    with contextlib.suppress(SkillError), open_langgraph(backend, "a graph's name", no_graph=True) as source:
        return source.newest_graph_name()
    return None


def _replay(_: Backend) -> tuple[str, str | None]:
    try:
        require_a_release_that_replays()
    except importlib.metadata.PackageNotFoundError:
        return "of your own functions only, with no LangGraph", None
    except SkillError as error:
        return error.cause, error.remedy
    return "this LangGraph can", None


def _own_code(backend: Backend) -> tuple[str, str | None]:
    named = [name for name in _OWN_CODE if name in backend.settings]
    for name in named:
        with contextlib.nullcontext() if name == "thread_fetcher" else offline(backend):
            load(backend, backend.settings[name])
    return listed([f"{name} = {backend.get(name)}" for name in named]), None


def _database(backend: Backend) -> tuple[str, str | None]:
    if (address := find_store(backend)) is None:
        return (
            "none in the settings, the environment, .env files or YAML config",
            'set db = "${VARIABLE}", or give --db' + shared_folder_advice(),
        )
    if isinstance(address, StoreAddress):
        return f"{address.shown} ({address.origin})", None
    with contextlib.ExitStack() as exits:
        database = connect(backend, address, exits)
        if not isinstance(address, PostgresAddress):
            return f"{address.shown} ({address.origin}), SQLite", None
        sql = "SELECT split_part(current_setting('server_version'), ' ', 1), current_user::text, pg_is_in_recovery()"
        ((version, role, is_replica),) = database.query(sql)
        return f"{address.shown} ({address.origin}), Postgres {version}{', a replica' * is_replica}, as {role}", None


def _saver(backend: Backend, *, no_graph: bool) -> tuple[str, str | None]:
    try:
        return _store(backend, no_graph=no_graph)
    except NotThere:
        if not _is_in_own_tables(backend):
            raise
        return "none; the agent keeps tables of its own", "if it stores states, set `table`, or `reader` and `decoder`"


def _store(backend: Backend, *, no_graph: bool) -> tuple[str, str | None]:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    with open_source(backend, no_graph=no_graph) as source:
        listing = source.threads(ThreadFilter(1))
        state = "it cannot list its threads" if listing is None else "no threads yet"
        if listing and listing.threads:
            thread = source.thread(listing.threads[0].thread_id, depth=1)
            fields = thread.checkpoint(thread.ids[0]).fields.values()
            if bad := next((field for field in fields if field.storage is Storage.UNDECODABLE), None):
                raise SkillError(f"the newest thread cannot be decoded: {bad.note}", "do as that says")
            state = f"{counted(listing.total or 1, 'thread')}, the newest {listing.threads[0].thread_id!r}"
        origin = source.origin()
    return "; ".join(filter(None, (state, source.part, origin.get("reader"), origin["decoder"]))), None


def _index(backend: Backend) -> tuple[str, str | None]:
    """Also those of sources that the settings no longer name."""
    found = []
    for place in places_of(backend):
        request = place.request()
        limits = request.limits if request else ", and no longer used"
        found.append(f"{place.path} ({byte_size(place.size)}, {place.age}{limits})")
    return "; ".join(found) or "none; search --index makes one", None


def _caches(backend: Backend) -> tuple[str, str | None]:
    caches = backend.get("caches") or {}
    tables = [
        it[key] for it in caches.values() if isinstance(it, dict) for key in ("table", "source_table") if key in it
    ]
    with contextlib.ExitStack() as exits:
        if tables:
            database = connect_postgres(backend, exits)
            for name in tables:
                find_table(database, name)
    return listed(
        list(caches)
    ), None if caches else "describe one under [tool.agent-debug.caches.NAME], or give --table"


def _jsonschema(_: Backend) -> tuple[str, str | None]:
    """As tool-calls gets it: imported or borrowed, else run by the Python that started us."""
    try:
        require("jsonschema", "jsonschema")
    except SkillError as error:
        python = os.environ.get(STARTED_BY)
        if python is None or subprocess.run([python, "-Pc", "import jsonschema"], capture_output=True).returncode:
            return "none, so arguments are not checked against schemas", error.remedy
        return f"in {python}", None
    return f"in {sys.executable}, or borrowed from the pack", None


def _debuggers(_: Backend) -> tuple[str, str | None]:
    places = {it.tool: debuggers.locate(it.tool, os.environ.get(STARTED_BY)) for it in debuggers.DEBUGGERS.values()}
    found = ", ".join(f"{'✓' if place else '✗'} {tool}" for tool, place in places.items())
    return found, None if places["debugpy"] else debuggers.DEBUGGERS["python"].install
