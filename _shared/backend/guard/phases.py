"""Turning the guard on, and what the network is open for in each phase: an import, a reader, a replay."""

import atexit
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from ...settings import Backend
from . import files, kernel, libraries, network, postgres_drivers, programs, stand_ins
from .state import guard

_TRACING_OFF = {
    **dict.fromkeys(("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"), "false"),
    "LANGFUSE_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}
_READERS = {"reader", "decoder", "saver", "serializer"}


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
    libraries.patch_now_and_on_import()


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
