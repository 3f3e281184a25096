"""Lets the backend believe that it made, wrote or deleted a file, so that an import with a log folder succeeds.

From its first change on, a path has a stand-in in the scratch folder, which the backend's code sees in its place.
A function that is not patched here meets the audit hooks instead.
"""

import builtins
import errno
import functools
import io
import os
import shutil
from collections.abc import Callable
from typing import Any

from . import files
from .state import guard

_replaced: list[str] = []  # paths that have a stand-in, each with a slash after it


def patch() -> None:
    for name in ("stat", "lstat", "access", "listdir", "scandir"):
        setattr(os, name, _looking(getattr(os, name)))
    for module, name, verb, pretend in (
        (os, "mkdir", "mkdir", _make_folder),
        (os, "remove", "delete", _delete),
        (os, "unlink", "delete", _delete),
        (os, "rmdir", "delete", _delete),
        (shutil, "rmtree", "delete", _delete),
        (os, "rename", "rename", _rename),
        (os, "replace", "rename", _rename),
        (os, "chmod", "chmod", _do_nothing),
        (os, "chown", "chown", _do_nothing),
        (os, "utime", "touch", _do_nothing),
    ):
        setattr(module, name, _changing(getattr(module, name), verb, pretend))
    vars(builtins)["open"] = vars(io)["open"] = functools.partial(_open, io.open)
    vars(os)["open"] = functools.partial(_os_open, os.open)


def _seen(path: Any) -> Any:
    """Where the backend's code finds what is at `path`."""
    if not _replaced or not isinstance(path, str | bytes | os.PathLike):
        return path
    is_replaced = os.path.join(os.path.abspath(os.fsdecode(path)), "").startswith(tuple(_replaced))
    return _stand_in(path) if is_replaced and not guard.is_skills_own() else path


def _stand_in(path: Any) -> str:
    return f"{guard.scratch}/stand-ins{os.path.abspath(os.fsdecode(path))}"


def _replace(path: Any) -> str:
    """Give `path` a stand-in, which does not exist yet."""
    absolute = os.path.abspath(os.fsdecode(path))
    if not os.path.isdir(os.path.dirname(absolute)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    os.makedirs(os.path.dirname(_stand_in(path)), exist_ok=True)
    _replaced.append(os.path.join(absolute, ""))
    return _stand_in(path)


def _looking(real: Callable[..., Any]) -> Callable[..., Any]:
    def look(path: Any = ".", *args: Any, **options: Any) -> Any:
        return real(path if options.get("dir_fd") else _seen(path), *args, **options)

    return functools.partial(look)  # not a function, which would become a method where a class keeps it


def _changing(real: Callable[..., Any], verb: str, pretend: Callable[..., Any]) -> Callable[..., Any]:
    def change(*args: Any, **options: Any) -> Any:
        by_descriptor = any(name.endswith("dir_fd") and value is not None for name, value in options.items())
        if not args or by_descriptor or isinstance(args[0], int):
            return real(*args, **options)
        if guard.is_skills_own():
            return guard.unconfined(real, *args, **options)
        path = _seen(args[0])
        if verb != "rename" and not files.is_protected(verb, path):
            return real(path, *args[1:], **options)
        return pretend(real, verb, path, *args[1:], **options)

    return functools.update_wrapper(functools.partial(change), real)


def _make_folder(real: Callable[..., None], verb: str, path: Any, *args: Any, **options: Any) -> None:
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
    real(_replace(path), *args, **options)
    guard.stopped.append(files.described(verb, path))


def _delete(real: Callable[..., None], verb: str, path: Any, *args: Any, **options: Any) -> None:
    if not os.path.lexists(path):
        return real(_stand_in(path), *args, **options)  # which fails as it would have
    shutil.rmtree(_replace(path), ignore_errors=True)  # stand-ins of what was inside
    guard.stopped.append(files.described(verb, path))
    return None


def _rename(real: Callable[..., None], verb: str, source: Any, *args: Any, **options: Any) -> None:
    """Only what the backend has written itself can be moved, as when it replaces a file by a finished draft."""
    target = _seen(args[0] if args else options["dst"])
    files.check(verb, source)
    if files.is_protected(verb, target):
        guard.stopped.append(files.described("write", target))
        target = _replace(target)
    real(source, target)


def _do_nothing(real: Callable[..., None], verb: str, path: Any, *args: Any, **options: Any) -> None:
    os.stat(path)  # `Path.touch` creates a file only if this fails
    guard.stopped.append(files.described(verb, path))


def _open(real: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
    if isinstance(file, int) or not set(mode) & set("wax+"):
        return real(_seen(file), mode, *args, **options)
    if guard.is_skills_own():
        return guard.unconfined(real, file, mode, *args, **options)
    return real(_for_writing(file, needs_contents=not set(mode) & set("wa")), mode, *args, **options)


def _os_open(real: Callable[..., int], path: Any, flags: int, *args: Any, **options: Any) -> int:
    if options.get("dir_fd") is not None:
        if flags & files.WRITING:
            files.check("write", path, options["dir_fd"])  # the audit event leaves the dir_fd out
        return real(path, flags, *args, **options)
    if not flags & files.WRITING:
        return real(_seen(path), flags, *args, **options)
    if guard.is_skills_own():
        return guard.unconfined(real, path, flags, *args, **options)
    return real(_for_writing(path, needs_contents=not flags & (os.O_TRUNC | os.O_APPEND)), flags, *args, **options)


def _for_writing(path: Any, *, needs_contents: bool) -> Any:
    """A log that is appended to may be huge, so its stand-in starts empty."""
    path = _seen(path)
    if not files.is_protected("write", path):
        return path
    if os.path.isdir(path):  # `tempfile` opens the folder of the file that it is about to make
        os.makedirs(_stand_in(path), exist_ok=True)
        return _stand_in(path)
    if needs_contents and os.path.isfile(path):
        with open(path, "rb") as original, open(_replace(path), "wb") as copy:
            shutil.copyfileobj(original, copy)
    else:
        _replace(path)
    guard.stopped.append(files.described("write", path))
    return _stand_in(path)
