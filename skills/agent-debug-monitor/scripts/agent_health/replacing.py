"""A file that another program may read at any moment."""

import os
import tempfile
from pathlib import Path

from _shared.errors import Unreadable


def replace_file(path: Path, text: str, mode: int) -> None:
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
