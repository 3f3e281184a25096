"""Writing a file that the user asked for. Nothing is overwritten, and nothing is left of one that failed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..errors import Unreadable, WrongCall


@contextlib.contextmanager
def new_file(name: str | Path) -> Iterator[IO[bytes]]:
    """Enter it before the backend's code runs: that changes the folder, and the guard then lets no file be made."""
    path = Path(name).expanduser().absolute()
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise WrongCall(f"{path} exists", "name a new file; nothing is overwritten") from None
    except OSError as error:
        raise Unreadable(f"cannot write {path}: {error.strerror}", "check its folder") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise
