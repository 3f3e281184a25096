"""Where the pack itself is installed, for a script that another Python started."""

import contextlib
import shutil
from pathlib import Path

RECORD = ".installed-by"  # one line, the path of a Python; it is this machine's, so git ignores it


def packs_python() -> Path | None:
    """The one that ran `install`, or else the one behind the command on PATH."""
    candidates = []
    with contextlib.suppress(OSError, ValueError):
        candidates.append(Path((Path(__file__).resolve().parents[1] / RECORD).read_text(encoding="utf-8")))
    if command := shutil.which("agent-debug-skills"):
        candidates.append(Path(command).resolve().with_name("python"))
    return next((python for python in candidates if python.is_absolute() and python.is_file()), None)
