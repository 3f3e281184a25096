"""Ends every process of a session when its server exits, however that happens, or when its time is up.

It runs as a program of its own, on the standard library alone.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time

MARKER = "AGENT_DEBUG_DAP_SESSION"
FAREWELL = "farewell"
FAREWELL_PAUSE = 0.05  # dlv answers a continue before it has carried it out
_PR_SET_CHILD_SUBREAPER = 36
_SERVER_GRACE = 1.5
_DETACH_GRACE = 3.0


def adopt_orphans() -> None:
    """On Linux, a descendant that outlives its parent becomes our child, whatever its group or environment."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def sweep(token: str, folder: str, ancestor: int | None = None) -> None:
    """Kill what carries the session's marker or descends from `ancestor`, then remove what the session made."""
    give_up = time.monotonic() + 10
    while True:
        doomed = _members(token, ancestor)
        for pid in doomed:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while ancestor and os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not doomed or time.monotonic() > give_up:
            break
        time.sleep(0.005)
    import shutil

    shutil.rmtree(os.path.join(folder, "scratch"), ignore_errors=True)
    for name in ("control", "session.json"):
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(folder, name))


def kill_orphans(token: str, group: int, spared: int | None) -> None:
    """Kill what an exited program left running: its process group, and those that we have adopted.

    The group is the adapter's word, so only the session's own processes in it are meant.
    """
    for pid, parent in _members(token, os.getpid()).items():
        with contextlib.suppress(OSError):
            if pid != spared and (parent == os.getpid() or os.getpgid(pid) == group):
                os.kill(pid, signal.SIGKILL)


def _members(token: str, ancestor: int | None) -> dict[int, int]:
    """The session's processes, each with its parent. Never the system's first, nor one that started us."""
    table = _processes(f"{MARKER}={token}".encode())
    pid = os.getpid()
    while pid in table:
        pid, _ = table.pop(pid)
    table.pop(1, None)
    found = {pid for pid, (parent, is_marked) in table.items() if is_marked or parent == ancestor}
    while children := {pid for pid, (parent, _) in table.items() if parent in found} - found:
        found |= children
    return {pid: table[pid][0] for pid in found}


def _processes(marker: bytes) -> dict[int, tuple[int, bool]]:
    """Each process's parent, and whether its environment has the marker."""
    if sys.platform != "linux":
        import subprocess

        with subprocess.Popen(["ps", "-axEww", "-o", "pid=,ppid=,command="], stdout=subprocess.PIPE) as ps:
            rows = [line.split() for line in ps.communicate()[0].splitlines()]
        return {int(row[0]): (int(row[1]), marker in row) for row in rows if int(row[0]) != ps.pid}
    table = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
            table[int(name)] = (parent, False)
            with open(f"/proc/{name}/environ", "rb") as environment:
                table[int(name)] = (parent, marker in environment.read().split(b"\0"))
    return table


def _watch(server: int, channel: socket.socket, expires: float, token: str, folder: str) -> None:
    wake, waker = os.pipe()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: os.write(waker, b"."))
    limit = time.monotonic() + expires - time.time()  # either clock may jump or stand still
    adapter: list[int] = []
    while (left := min(expires - time.time(), limit - time.monotonic()) + _SERVER_GRACE) > 0:
        ready = select.select([channel.fileno(), wake], [], [], min(left, 1))[0]
        if wake in ready:
            break
        if ready:
            # For an attached program: the adapter's connection, on which to say farewell.
            message, descriptors, _, _ = socket.recv_fds(channel, 1 << 16, 2)
            if not message:
                break
            adapter = descriptors
    with contextlib.suppress(OSError):
        os.kill(server, signal.SIGKILL)
    if adapter:
        with contextlib.suppress(OSError), open(os.path.join(folder, "scratch", FAREWELL), "rb") as farewell:
            _detach(farewell.read().split(b"\0"), *adapter)
    sweep(token, folder, os.getpid())


def _detach(requests: list[bytes], reading: int, writing: int) -> None:
    """A native debugger that is just killed leaves its traps in the program's code."""
    for request in requests:
        os.write(writing, request)
        time.sleep(FAREWELL_PAUSE)
    give_up = time.monotonic() + _DETACH_GRACE
    heard = b""
    while b'"disconnect"' not in heard and select.select([reading], [], [], max(0, give_up - time.monotonic()))[0]:
        if not (part := os.read(reading, 1 << 16)):
            break
        heard = heard[-20:] + part


if __name__ == "__main__":
    os.chdir("/")
    _watch(int(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), float(sys.argv[3]), sys.argv[4], sys.argv[5])
