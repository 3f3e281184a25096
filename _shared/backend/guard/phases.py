"""Turning the guard on, and what the network is open for in each phase: an import, a reader, a replay."""

import atexit
import contextlib
import importlib.util
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ...settings import Backend
from . import files, kernel, network, postgres_drivers, programs, stand_ins
from .state import guard

_TRACING_OFF = {
    **dict.fromkeys(("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"), "false"),
    "LANGFUSE_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}
_READERS = {"reader", "decoder", "saver", "serializer"}
Patch = Callable[[ModuleType], None]
_UNDER_THE_GUARD: dict[str, Patch] = {
    "psycopg": postgres_drivers.guard_psycopg,
    "psycopg2": postgres_drivers.guard_psycopg2,
    "asyncpg": postgres_drivers.guard_asyncpg,
    "pg8000.core": postgres_drivers.refuse_pg8000,
    "pymongo.synchronous.collection": lambda module: _skip_indexes(module.Collection),
    "uvloop": network.use_asyncios_loop,
    "grpc": network.close_grpc_channels,
    "grpc.aio": network.close_grpc_channels,
    "multiprocessing.util": programs.watch_spawning,
    "multiprocessing.synchronize": programs.allow_locks,
}


def start(backend: Backend, *, live: bool = False) -> None:
    """Even a `live` run has no vendor's tracing and no `setup()`."""
    os.environ.update(_TRACING_OFF)
    if not live:
        guard.timeout = backend.timeout
        guard.has_reader |= bool(backend.settings.keys() & _READERS)
        guard.scratch = os.environ["TMPDIR"] = tempfile.tempdir = _make_scratch()
        guard.turn_on()
        atexit.register(guard.tidy_up)
        guard.kernel_holds_files = kernel.hold_files(guard.scratch)
        hooks = files.hooks() | network.hooks() | programs.hooks()

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in hooks:
                hooks[event](*arguments)

        sys.addaudithook(audit)
        files.patch()
        stand_ins.patch()
        postgres_drivers.set_libpq_defaults()
    _patch_now_and_on_import()


def open_for_reader() -> None:
    """A reader may keep its data in Redis or behind an API. Files and Postgres stay read-only."""
    if not guard.is_replay and not guard.is_importing:
        guard.has_reader = guard.may_connect = guard.was_open = True


@contextlib.contextmanager
def importing(backend: Backend) -> Iterator[None]:
    """For code that is no reader, such as a graph. The kernel's rule is for good, so it waits if one may follow."""
    may_connect = bool(backend.get("import_may_connect"))
    if guard.is_on and not (may_connect or guard.has_reader):
        network.close_in_kernel()
    before = guard.may_connect
    guard.may_connect = may_connect
    guard.was_open |= may_connect
    guard.is_importing = True
    try:
        yield
    finally:
        guard.may_connect = before
        guard.is_importing = False


def close_for_replay() -> None:
    guard.is_replay = True
    guard.may_connect = guard.expects_saver = False
    network.close_in_kernel()


def _make_scratch() -> str:
    for parent in (None, "/dev/shm"):
        with contextlib.suppress(OSError):
            return os.path.realpath(tempfile.mkdtemp(prefix="agent-debug-", dir=parent))
    return "/nonexistent"  # on a read-only system, the backend can write nowhere


def _patch_now_and_on_import() -> None:
    """A library is patched right after the backend imports it, so that we import nothing that it does not."""
    for name, module in list(sys.modules.items()):
        if patch := _patch_for(name):
            patch(module)
    sys.meta_path.insert(0, _PatchOnImport())


def _patch_for(name: str) -> Patch | None:
    if name.startswith(("langgraph.checkpoint.", "langgraph.store.")):
        return _skip_setup
    return _UNDER_THE_GUARD.get(name) if guard.is_on else None


def _skip_setup(module: ModuleType) -> None:
    def setup(self: Any) -> None:
        self.is_setup = True

    async def async_setup(self: Any) -> None:
        setup(self)

    for member in list(vars(module).values()):
        if isinstance(member, type) and member.__module__ == module.__name__:
            for name in {"setup", "asetup"} & set(vars(member)):
                setattr(member, name, async_setup if inspect.iscoroutinefunction(vars(member)[name]) else setup)


def _skip_indexes(collection: Any) -> None:
    """The MongoDB saver makes its indexes when it is built, and with them any database that is not there."""
    collection.create_index = lambda *_, **__: ""


class _PatchOnImport:
    def __init__(self) -> None:
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        patch = _patch_for(name)
        if patch is None or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
