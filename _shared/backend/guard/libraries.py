"""Patches a library right after the backend imports it, so that we import nothing that it does not."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import network, postgres_drivers, programs
from .state import guard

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


def patch_now_and_on_import() -> None:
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
