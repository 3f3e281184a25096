"""The audit hooks for the network. Only Postgres is reached, unless a reader of the backend's is at work."""

import contextlib
import contextvars
import functools
import socket
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from . import files, kernel
from .state import guard

_TO_POSTGRES = contextvars.ContextVar("to_postgres", default=False)
_LOCAL_SAVERS = ("base", "serde", "memory", "postgres", "sqlite")
_ANY_ADDRESS = (None, "", "0.0.0.0", "::")
_postgres_attempts: list[None] = []


def hooks() -> dict[str, Callable[..., None]]:
    return {
        **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), _on_connect),
        "socket.getaddrinfo": _on_look_up,
        "socket.bind": _on_bind,
        "socket.__new__": _on_new_socket,
    }


def close_in_kernel() -> None:
    """After this only Python's own sockets work, and the hooks see each use of those."""
    if guard.kernel_holds_network or not kernel.hold_network():
        return
    guard.kernel_holds_network = True
    for name in ("__init__", "connect", "connect_ex"):
        setattr(socket.socket, name, _unconfined(getattr(socket.socket, name)))
    vars(socket)["getaddrinfo"] = _unconfined(socket.getaddrinfo)


@contextlib.contextmanager
def connecting_to_postgres() -> Iterator[None]:
    """For a driver whose connection is about to be made read-only."""
    token = _TO_POSTGRES.set(True)
    _postgres_attempts.append(None)
    try:
        yield
    finally:
        _postgres_attempts.pop()
        _TO_POSTGRES.reset(token)


def use_asyncios_loop(uvloop: ModuleType) -> None:
    """uvloop connects in native code, where no hook sees it."""
    import asyncio

    vars(uvloop)["Loop"] = asyncio.SelectorEventLoop


def close_grpc_channels(grpc: ModuleType) -> None:
    """So does gRPC. Clients make their channel on import, so that succeeds, and leads nowhere."""

    def closed(make: Callable[..., Any]) -> Callable[..., Any]:
        def channel(target: str, *args: Any, **options: Any) -> Any:
            if not _is_open():
                guard.stop(f"connection to {target} (gRPC)")
                target = f"unix:{guard.scratch}/nowhere"
            return make(target, *args, **options)

        return channel

    for name in ("insecure_channel", "secure_channel"):
        setattr(grpc, name, closed(getattr(grpc, name)))


def _is_open() -> bool:
    if guard.expects_saver and _has_remote_saver():  # such as Redis's, which connects as it is made
        guard.was_open = True
        return True
    return guard.may_connect or guard.is_skills_own()


def _has_remote_saver() -> bool:
    kinds = {name.split(".")[2] for name in list(sys.modules) if name.startswith("langgraph.checkpoint.")}
    return any(kind not in _LOCAL_SAVERS and not kind.startswith("_") for kind in kinds)


def _on_connect(_: object, address: Any) -> None:
    if address is not None and not _TO_POSTGRES.get() and not _is_open():
        shown = ":".join(map(str, address[:2])) if isinstance(address, tuple) else address
        raise guard.stop(f"connection to {shown}")


def _on_look_up(host: Any, port: object, *_: object) -> None:
    # asyncio looks a name up on another thread, which does not know who asked.
    if host not in _ANY_ADDRESS and not _postgres_attempts and not _is_open():
        raise guard.stop(f"connection to {host.decode() if isinstance(host, bytes) else host}:{port}")


def _on_bind(_: object, address: Any) -> None:
    if isinstance(address, str | bytes) and address[:1] not in ("", "\0", b"", b"\0"):
        files.check("write", address)


def _on_new_socket(*_: object) -> None:
    if guard.kernel_holds_network and not guard.is_unconfined():
        raise guard.stop("a socket from outside the socket module")


def _unconfined(real: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(real)
    def call(*args: Any, **options: Any) -> Any:
        return guard.unconfined(real, *args, **options)

    return call
