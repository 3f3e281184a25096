"""Lock files, pid files and flocks. Nothing is ever locked to find out: that could make a tick skip."""

import contextlib
import json
import os
import re
import stat
import time
from collections.abc import Callable
from pathlib import Path

from ... import times
from ...files.decoding import unicode_in
from ...host import processes
from .records import Claimant, Lock, State, held_state, judge

_PID_FIRST = re.compile(r"(?P<pid>\d{1,7})(?:(?:@|[ \t]+)(?P<host>[A-Za-z][\w.-]*))?")
_HOST_FIRST = re.compile(r"(?P<host>[A-Za-z][\w.-]*):(?P<pid>\d{1,7})")
_KERNEL_LOCK = re.compile(
    r"\d+: (?P<waits>-> )?\s*(?:FLOCK|POSIX|OFDLCK) +\w+ +\w+ +(?P<pid>-?\d+) (?P<device>\w+:\w+):(?P<inode>\d+) "
)


def file_lock(path: Path, name: str, max_age: float) -> Lock:
    try:
        info = path.stat()
    except FileNotFoundError:
        if holders := _holders(lambda link, _: link == f"{path.resolve()} (deleted)"):
            why = "the file was deleted while it is locked, so the next tick will lock a new one and run too"
            return Lock(name, State.HELD, "flock", str(path), _named(holders), holders[0].age, True, why)
        return Lock(name, State.FREE, "file", str(path), evidence="there is no such file")
    except OSError as error:
        return Lock(name, State.UNKNOWN, "file", str(path), evidence=f"{error.strerror}; see agent-debug-permissions")
    if lock := _kernel_lock(path, name, info, max_age):
        return lock
    age = time.time() - info.st_mtime
    is_folder = stat.S_ISDIR(info.st_mode)
    source = path / "pid" if is_folder else path
    try:
        text = ""
        if source.is_file():
            with source.open("rb") as file:
                text = unicode_in(file.read(4096)).strip()
    except OSError as error:
        return Lock(name, State.UNKNOWN, "file", str(path), age=age, evidence=f"it cannot be read: {error.strerror}")
    if not text and not is_folder:
        why = "it is empty and has no flock: free if ticks use flock, and held if they test that it exists"
        why = why if os.path.exists("/proc/locks") else "it is empty, and this system does not list flocks"
        return Lock(name, State.UNKNOWN, "file", str(path), age=age, evidence=why)
    claimant, since = _claimant(text)
    age = age if since is None else time.time() - since
    state, is_stuck, evidence = judge(claimant, age, max_age)
    return Lock(name, state, "file", str(path), str(claimant) or None, age, is_stuck, evidence)


def _claimant(text: str) -> tuple[Claimant, float | None]:
    """A pid alone, a pid and a host, `key=value` lines or JSON."""
    fields: dict[str, object] = dict(re.findall(r"(\w+)[ \t]*[=:][ \t]*(\S+)", text))
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        fields = dict(json.loads(text))
    fields = {key.lower().replace("_", ""): value for key, value in fields.items()}
    named = _PID_FIRST.fullmatch(text.partition("\n")[0].strip())
    if named is None and fields.get("pid") is None:
        named = _HOST_FIRST.fullmatch(text)
    pid = named["pid"] if named else fields.get("pid")
    host = named["host"] if named else fields.get("host") or fields.get("hostname")
    spelled = next(
        (fields[key] for key in ("startedat", "acquiredat", "createdat", "timestamp") if key in fields), text
    )
    since = times.stored_time(spelled) if len(str(spelled)) >= 10 else None
    claimant = Claimant(int(str(pid)) if str(pid).isdecimal() else None, str(host) if host else None)
    return claimant, since.timestamp() if since else None  # a time without a zone was written on this host


def _kernel_lock(path: Path, name: str, info: os.stat_result, max_age: float) -> Lock | None:
    try:
        entries = _KERNEL_LOCK.finditer(Path("/proc/locks").read_text())
    except OSError:
        return None
    listed = [entry for entry in entries if int(entry["inode"]) == info.st_ino]
    # The list names the pid that took the lock. A child that inherited it holds it on, after that one has died.
    holders = _holders(lambda _, found: os.path.samestat(found, info)) if listed else []
    device = f"{os.major(info.st_dev):02x}:{os.minor(info.st_dev):02x}"
    listed = [entry for entry in listed if holders or entry["device"] == device]
    if not listed:
        return None
    takers = [int(entry["pid"]) for entry in listed if not entry["waits"]]
    holders = holders or list(filter(None, map(processes.find_process, takers)))
    gone = [pid for pid in takers if pid > 0 and not processes.find_process(pid)]
    notes = [
        f"pid {pid} took it and is gone; the holder has its descriptor, and keeps the lock until it ends"
        for pid in gone
    ]
    notes.append("the kernel keeps no time, so the age is the holder's own")
    if waiting := len(listed) - len(takers):
        notes.append(f"{waiting} waiting")
    age = holders[0].age if holders else None
    is_overdue = age is not None and age > max_age
    holder = _named(holders) or "a process that this user cannot see"
    return Lock(name, held_state(is_overdue), "flock", str(path), holder, age, is_overdue, "; ".join(notes))


def _holders(is_the_file: Callable[[str, os.stat_result], bool]) -> list[processes.Process]:
    """The oldest first."""
    found = []
    for pid in processes.all_pids():
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if "\nlock:" in Path(f"/proc/{pid}/fdinfo/{number}").read_text():
                        link = f"/proc/{pid}/fd/{number}"
                        found += [pid] if is_the_file(os.readlink(link), os.stat(link)) else []
    return sorted(filter(None, map(processes.find_process, set(found))), key=lambda holder: -(holder.age or 0))


def _named(holders: list[processes.Process]) -> str:
    return ", ".join(f"pid {holder.pid} ({holder.name})" for holder in holders[:5])
