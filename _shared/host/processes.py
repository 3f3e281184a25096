"""Who a pid is. Pids come round again, and mean nothing on another host or in another container."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

_HAS_PROC = os.path.exists("/proc/self/stat")


@dataclass(frozen=True)
class Process:
    pid: int
    start: str | None  # tells it from any other with that pid; None if this user may not see it
    age: float | None
    name: str
    parent: int | None = None


def host() -> str:
    return socket.gethostname()


def pid_space() -> str:
    """This boot and this pid namespace: two containers may have one host name."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def find_process(pid: int) -> Process | None:
    """None if there is none, or only its zombie."""
    try:
        if pid <= 0:
            return None
        with contextlib.suppress(PermissionError):
            os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return None
    if not _HAS_PROC:
        return next(iter(_by_ps("-p", str(pid))), None)
    try:
        name, _, rest = Path(f"/proc/{pid}/stat").read_text(errors="replace").partition("(")[2].rpartition(") ")
    except OSError:
        return Process(pid, None, None, "hidden from this user")
    fields = rest.split()
    age = float(Path("/proc/uptime").read_text().split()[0]) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return None if fields[0] in "ZX" else Process(pid, fields[19], age, name, int(fields[1]))


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()] if _HAS_PROC else []


def with_descendants(process: Process) -> list[Process]:
    children: dict[int | None, list[Process]] = {}
    for other in filter(None, map(find_process, all_pids())) if _HAS_PROC else _by_ps("-A"):
        children.setdefault(other.parent, []).append(other)
    family = [process]
    for member in family:
        family += children.pop(member.pid, ())
    return family


def is_running(process: Process) -> bool:
    found = find_process(process.pid)
    return found is not None and found.start == process.start


def is_above_us(pid: int) -> bool:
    """Whether it is the system's first process, this one, or one of those that started this one."""
    ours: int | None = os.getpid()
    while ours and ours != pid:
        process = find_process(ours)
        ours = process.parent if process else None
    return pid <= 1 or ours == pid


def command_of(pid: int) -> list[str]:
    """Empty if it cannot be seen. Without /proc, a word that holds a space comes as several."""
    return _words(pid, "cmdline") if _HAS_PROC else _ps("-ww", "-o", "command=", "-p", str(pid)).split()


def variable_of(pid: int, name: str) -> str | None:
    """From the environment that it was started with."""
    with_environment = "-E" if sys.platform == "darwin" else "e"
    words = (
        _words(pid, "environ") if _HAS_PROC else _ps(with_environment, "-o", "command=", "-p", str(pid), "-ww").split()
    )
    return next((word.partition("=")[2] for word in words if word.startswith(f"{name}=")), None)


def send_signal(process: Process, number: int) -> bool:
    """Only if the pid is still that process. Through a pidfd, it cannot change between the check and the signal."""
    if is_above_us(process.pid):
        return False
    with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as exits:
        handle = None
        with contextlib.suppress(AttributeError, OSError):
            exits.callback(os.close, handle := os.pidfd_open(process.pid))
        if process.start is not None and is_running(process):
            os.kill(process.pid, number) if handle is None else signal.pidfd_send_signal(handle, number)
            return True
    return False


def _words(pid: int, file: str) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).split("\0")[:-1]
    except OSError:
        return []


def _ps(*arguments: str) -> str:
    environment = {"LC_ALL": "C", "PATH": os.defpath}
    return subprocess.run(["ps", *arguments], capture_output=True, errors="replace", env=environment).stdout


def _by_ps(*selection: str) -> list[Process]:
    found = []
    for line in _ps("-o", "pid=,ppid=,state=,lstart=,comm=", *selection).splitlines():
        pid, parent, state, *rest = line.split()
        start, name = " ".join(rest[:5]), os.path.basename(" ".join(rest[5:]))
        if not state.startswith("Z"):
            found.append(Process(int(pid), start, time.time() - time.mktime(time.strptime(start)), name, int(parent)))
    return found


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
