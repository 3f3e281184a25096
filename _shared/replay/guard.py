"""Stops the connections and subprocesses that Python code starts. A guard against accidents, not a sandbox."""

import sys
from typing import Any

_CONNECTIONS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_PROCESSES = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty"}
_WATCHED = {*_CONNECTIONS, *_PROCESSES, "socket.getaddrinfo"}


class Stopped(PermissionError):
    """An OSError, because libraries that merely probe their machine expect and survive one."""


class Guard:
    """It lasts as long as the process, so a thread that the backend leaves running stays under it."""

    def __init__(self, *, live: bool = False) -> None:
        self.live = live
        self.stopped: list[str] = []
        self.mocked: list[str] = []
        if not live:
            sys.addaudithook(self._audit)

    def stop(self, what: str, remedy: str = "") -> Stopped:
        self.stopped.append(what)
        return Stopped(f"stopped by the guard: {what}{remedy}")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event in _PROCESSES:
            raise self.stop(f"subprocess {arguments[0] if arguments else event}")
        if event in _CONNECTIONS:
            if (address := arguments[1]) is not None:
                raise self.stop(
                    f"connection to {':'.join(map(str, address[:2])) if isinstance(address, tuple) else address}"
                )
        elif arguments[0] and not _is_postgres_resolving():
            host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
            raise self.stop(f"connection to {host}:{arguments[1]}")


def _is_postgres_resolving() -> bool:
    """psycopg looks a host up in Python, then connects in libpq, where its session is read-only."""
    frame: Any = sys._getframe()
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("psycopg"):
        frame = frame.f_back
    return frame is not None
