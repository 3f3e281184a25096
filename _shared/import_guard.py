"""Keeps the backend's code from changing things when it is imported. A guard against accidents, not a sandbox."""

import builtins
import importlib.util
import io
import os
import sqlite3
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from .postgres import APPLICATION
from .sqlite import connect_read_only

_TRACING_OFF = {
    **dict.fromkeys(("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"), "false"),
    "LANGFUSE_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}
_READ_ONLY = "-c default_transaction_read_only=on"


def install(folders: Sequence[Path], timeout: float, *, may_write: bool = False) -> None:
    """From here on: no vendor tracing and no `setup()`; unless it `may_write`, read-only databases and `folders`."""
    os.environ.update(_TRACING_OFF)
    patches = _PatchOnImport(may_write)
    for name, module in list(sys.modules.items()):
        if patch := patches.patch_for(name):
            patch(module)
    sys.meta_path.insert(0, patches)
    if not may_write:
        limit = f"-c statement_timeout={timeout * 1000:.0f}"
        os.environ["PGOPTIONS"] = f"{os.environ.get('PGOPTIONS', '')} {_READ_ONLY} {limit}"
        os.environ.setdefault("PGCONNECT_TIMEOUT", "5")
        _protect_files(folders)
        _protect_sqlite()


def _protect_files(folders: Sequence[Path]) -> None:
    real_open, real_os_open, real_mkdir = builtins.open, os.open, os.mkdir

    def protected(file: Any) -> bool:
        if isinstance(file, int):
            return False
        path = Path(os.path.realpath(os.fsdecode(file)))
        return any(path.is_relative_to(folder) for folder in folders) and not path.is_relative_to("/dev")

    def guarded_open(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        if set(mode) & set("wax+") and protected(file):
            file, mode = (file, mode.replace("+", "")) if "r" in mode else (os.devnull, mode.replace("x", "w"))
        return real_open(file, mode, *args, **options)

    def guarded_os_open(file: Any, flags: int, *args: Any, **options: Any) -> int:
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) and protected(file):
            return real_os_open(os.devnull, os.O_RDWR)
        return real_os_open(file, flags, *args, **options)

    def guarded_mkdir(path: Any, *args: Any, **options: Any) -> None:
        if os.path.lexists(path) or not protected(path):
            real_mkdir(path, *args, **options)

    for module, name, replacement in (
        (builtins, "open", guarded_open),
        (io, "open", guarded_open),
        (os, "open", guarded_os_open),
        (os, "mkdir", guarded_mkdir),
    ):
        setattr(module, name, replacement)


def _protect_sqlite() -> None:
    def connect(database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
        name = os.fsdecode(database)
        if options.pop("uri", False) and name.startswith("file:"):
            name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
        # A file that does not exist yet stays that way: the code gets an empty database in memory.
        return connect_read_only(Path(name) if os.path.isfile(name) else None, *args, **options)

    for module in (sqlite3, sqlite3.dbapi2):
        vars(module)["connect"] = connect


def _skip_setup(module: ModuleType) -> None:
    def setup(self: Any) -> None:
        self.is_setup = True

    async def async_setup(self: Any) -> None:
        setup(self)

    import inspect

    for member in list(vars(module).values()):
        if isinstance(member, type) and member.__module__ == module.__name__:
            for name in {"setup", "asetup"} & set(vars(member)):
                setattr(member, name, async_setup if inspect.iscoroutinefunction(vars(member)[name]) else setup)


def _keep_psycopg_read_only(psycopg: Any) -> None:
    """libpq ignores PGOPTIONS when a connection string has options of its own, such as a search_path.

    The pack's own connections are spared the guard's options, which a pooler refuses: they guard each transaction.
    """

    def guarded(connect: Callable[..., Any]) -> Any:
        def with_options(cls: type, /, conninfo: str = "", **options: Any) -> Any:
            own = options.get("options") or psycopg.conninfo.conninfo_to_dict(conninfo).get("options")
            if options.get("fallback_application_name") == APPLICATION:
                if not (own or options.get("service") or os.environ.get("PGSERVICE")):  # a service may have options
                    options["options"] = os.environ.get("PGOPTIONS", "").partition(_READ_ONLY)[0].strip()
            elif own:
                options["options"] = f"{own} {_READ_ONLY}"
            return connect(cls, conninfo, **options)

        return classmethod(with_options)

    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        connection.connect = guarded(connection.connect.__func__)
    psycopg.connect = psycopg.Connection.connect


class _PatchOnImport:
    """Patches a module right after the backend imports it, so that we import nothing that it does not."""

    def __init__(self, may_write: bool) -> None:
        self.may_write = may_write
        self.finding: set[str] = set()

    def patch_for(self, name: str) -> Callable[[ModuleType], None] | None:
        if name.startswith(("langgraph.checkpoint.", "langgraph.store.")):
            return _skip_setup
        return _keep_psycopg_read_only if name == "psycopg" and not self.may_write else None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        patch = self.patch_for(name)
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
