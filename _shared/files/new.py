"""Writing a file that the user asked for. Only one of ours is replaced, and nothing is left of one that failed."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..errors import Unreadable, WrongCall


def require_new(name: str | Path) -> Path:
    """Before slow work that ends in this file."""
    path = Path(name).expanduser().absolute()
    if os.path.lexists(path):
        raise WrongCall(f"{path} exists", "name a new file; nothing is overwritten")
    return path


@contextlib.contextmanager
def new_file(name: str | Path) -> Iterator[IO[bytes]]:
    """Enter it before the backend's code runs: that changes the folder, and the guard then lets no file be made."""
    path = require_new(name)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise Unreadable(f"cannot write {path}: {error.strerror}", "check its folder") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise


def write_page(name: str | Path, text: str, mark: str) -> Path:
    """A page may replace an earlier one of ours, which starts with the same mark, and no other file."""
    path = Path(name).expanduser().absolute()
    with contextlib.suppress(OSError), path.open("rb") as earlier:
        if earlier.read(len(mark)) == mark.encode():
            path.unlink()
    with new_file(path) as file:
        file.write(text.encode())
    return path


def replace_file(path: Path, text: str, mode: int) -> None:
    """For a file that another program may read at any moment."""
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=path.parent, prefix=".", suffix=".tmp", delete=False
        ) as file:
            try:
                file.write(text)
                file.flush()
                os.fchmod(file.fileno(), mode)
                os.replace(file.name, path)
            except OSError:
                os.unlink(file.name)
                raise
    except OSError as error:
        raise Unreadable(f"cannot write {path}: {error.strerror}", "check its folder") from None
