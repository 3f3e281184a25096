"""A Python program's child processes, which its breakpoints do not stop and its dump does not show."""

import contextlib
import re
from pathlib import Path

from .session import Session

_FLAG = re.compile(r"--reload(?!-)|--workers(?:[= ](?!1\b)\S+)")
_IN_SOURCE = re.compile(rb"\breload\s*=\s*True|\bworkers\s*=\s*(?!1\b)\w+|\bmultiprocessing\b|\bProcessPoolExecutor\b")
_FREE = "a breakpoint does not stop code that runs in a child process"


def warning(session: Session) -> str | None:
    unhit = [each for each in session.breakpoints if not each.hits and not each.log_message and each.file]
    if not unhit or not session.adapter.can_be_probed:
        return None
    if flag := _FLAG.search(" ".join(session.job.arguments)):
        return f"{_FREE}, and with {flag[0]} the application does: drop that flag, and launch again"
    for file in filter(None, (session.job.program, *(Path(each.file) for each in unhit))):
        with contextlib.suppress(OSError):
            if word := _IN_SOURCE.search(file.read_bytes()):
                return f"{_FREE}, and {file.name} has {word[0].decode()}: drop that, or call the function directly"
    if session.pid and not session.ending and (pids := _python_children(session.pid)):
        return f"{_FREE}, and the program has some ({', '.join(pids[:5])}): drop --reload or --workers, or attach --pid"
    return None


def left_out(session: Session) -> str | None:
    """Of a dump. Under a reloader or a pool, the work is done there."""
    pids = _python_children(session.pid) if session.pid else []
    return f"it has Python child processes, which are not shown: dump --pid {' or '.join(pids[:8])}" if pids else None


def _python_children(pid: int) -> list[str]:
    found = []
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                command = Path(f"/proc/{child}/cmdline").read_bytes()
                if b"python" in command and b"debugpy/adapter" not in command:
                    found.append(child)
    return found
