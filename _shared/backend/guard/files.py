"""The audit hooks for files: no change outside the scratch folder, whichever Python function asks for it."""

import contextlib
import fcntl
import functools
import os
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ...databases.sqlite import connect_read_only
from .state import guard

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each event: its word in the report, and where among its arguments each changed path and that path's dir_fd are.
_CHANGES: dict[str, tuple[str, list[tuple[int, int | None]]]] = {
    "os.mkdir": ("mkdir", [(0, 2)]),
    "os.remove": ("delete", [(0, 1)]),
    "os.rmdir": ("delete", [(0, 1)]),
    "shutil.rmtree": ("delete", [(0, 1)]),
    "os.rename": ("rename", [(0, 2), (1, 3)]),
    "os.link": ("link", [(0, 2), (1, 3)]),
    "os.symlink": ("link", [(1, 2)]),
    "os.truncate": ("truncate", [(0, None)]),
    "os.chmod": ("chmod", [(0, 2)]),
    "os.chown": ("chown", [(0, 3)]),
    "os.utime": ("touch", [(0, 3)]),
    **dict.fromkeys(("os.chflags", "os.setxattr", "os.removexattr"), ("attributes of", [(0, None)])),
}
_ON_THE_LINK_ITSELF = ("delete", "rename")


def hooks() -> dict[str, Callable[..., None]]:
    return {
        **{event: functools.partial(_on_change, *where) for event, where in _CHANGES.items()},
        "open": _on_open,
        "sqlite3.connect": _on_sqlite,
    }


def patch() -> None:
    """For what raises no audit event."""
    for name in ("mkfifo", "mknod"):
        setattr(os, name, _checked(getattr(os, name)))
    for module in (sqlite3, sqlite3.dbapi2):
        vars(module)["connect"] = functools.partial(_connect_sqlite, sqlite3.Connection)


def check(verb: str, path: Any, dir_fd: int | None = None) -> None:
    if is_protected(verb, path, dir_fd) and not guard.is_skills_own():
        raise guard.stop(described(verb, path, dir_fd))


def is_protected(verb: str, path: Any, dir_fd: int | None = None) -> bool:
    folder, name = os.path.split(absolute := _absolute(path, dir_fd))
    real = os.path.join(os.path.realpath(folder), name) if verb in _ON_THE_LINK_ITSELF else os.path.realpath(absolute)
    if real == os.devnull:
        return verb != "write"
    return not os.path.join(os.path.normpath(real), "").startswith(os.path.join(guard.scratch, ""))


def described(verb: str, path: Any, dir_fd: int | None = None) -> str:
    return f"{verb} {os.path.normpath(_absolute(path, dir_fd)).removeprefix(os.path.join(os.getcwd(), ''))}"


def _absolute(path: Any, dir_fd: int | None) -> str:
    if isinstance(path, int):
        return _path_of(path)
    if os.path.isabs(path):  # the working directory may be gone
        return os.fsdecode(path)
    return os.path.join(os.getcwd() if dir_fd in (None, -1) else _path_of(dir_fd or 0), os.fsdecode(path))


def _path_of(descriptor: int) -> str:
    with contextlib.suppress(OSError):
        if sys.platform == "darwin":
            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"/proc/self/fd/{descriptor}")
    return f"/dev/fd/{descriptor}"


def _on_change(verb: str, places: list[tuple[int, int | None]], *arguments: Any) -> None:
    for path_at, dir_fd_at in places:
        check(verb, arguments[path_at], None if dir_fd_at is None else arguments[dir_fd_at])


def _on_open(path: Any, mode: object, flags: int) -> None:
    if flags & WRITING and not isinstance(path, int):
        check("write", path)


def _on_sqlite(database: Any) -> None:
    name = os.fsdecode(database)
    if (path := _sqlite_file(name)) and not (name.startswith("file:") and "mode=ro" in name):
        check("write", path)


def _sqlite_file(name: str) -> str | None:
    if name.startswith("file:"):
        name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
    return None if name in ("", ":memory:") else name


def _connect_sqlite(kind: type[sqlite3.Connection], database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
    """Read-only. A file that does not exist stays that way: the code gets an empty database in memory."""
    path = _sqlite_file(os.fsdecode(database))
    if path is None or not is_protected("write", path):
        connection: sqlite3.Connection = options.pop("factory", kind)(database, *args, **options)
        connection.set_authorizer(functools.partial(_authorise, None))
        return connection
    options.pop("uri", None)
    connection = connect_read_only(Path(path) if os.path.exists(path) else None, *args, **options)
    connection.set_authorizer(functools.partial(_authorise, path))
    return connection


def _authorise(database: str | None, action: int, subject: str | None, _: object, schema: str | None, __: Any) -> int:
    """SQLite is native code, so this is how its attempts are named. VACUUM INTO attaches its target too."""
    if action == sqlite3.SQLITE_ATTACH:
        try:
            _on_sqlite("a file named by a parameter" if subject is None else subject)
        except PermissionError:
            return sqlite3.SQLITE_DENY
    # SQLite asks leave to update its own catalogue whenever it opens a virtual table.
    is_update = action == sqlite3.SQLITE_UPDATE and subject != "sqlite_master"
    if database and schema == "main" and (is_update or action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_DELETE)):
        guard.stop(described("write", database))  # the connection is read-only, and refuses it
    return sqlite3.SQLITE_OK


def _checked(make: Callable[..., None]) -> Callable[..., None]:
    def checked(path: Any, *args: Any, **options: Any) -> None:
        check("write", path, options.get("dir_fd"))
        make(path, *args, **options)

    return checked
