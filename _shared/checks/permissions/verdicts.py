"""A path followed as the kernel follows it, one component at a time."""

import contextlib
import os
import re
import stat
import struct
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TypeVar

from ...display.text import shell_word
from ...host.forked import in_child
from .identities import Identity, group_name, ourselves, user_name
from .rules import EXECUTE, READ, WRITE, acl_of, mode_refusal, mount_refusal, refusal, widening

T = TypeVar("T")
NEEDS = {"read": READ, "write": WRITE, "execute": EXECUTE}
CRON_PATH = "/usr/bin:/bin"
_MOST_LINKS = 40
_INTERP = 3


@dataclass
class Component:
    path: str
    mode: str
    owner: str
    group: str
    acl: list[str]
    link: str | None
    needs: int = 0
    refusal: str | None = None
    is_refused_by_mode: bool = False  # or by its ACL, so that widening either would help


@dataclass
class Verdict:
    user: str
    uid: int
    groups: list[str]
    path: str
    need: str
    exists: bool | None = None
    allowed: bool | None = None
    blocked_at: str | None = None
    missing_at: str | None = None
    reason: str | None = None
    decided_by: str = "computed"
    fix_command: str | None = None
    components: list[Component] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def end_at(self, path: str, reason: str | None, *, is_allowed: bool = False) -> None:
        self.exists = False
        self.allowed = is_allowed
        self.missing_at = path
        self.reason = reason

    def block_at(self, path: str, reason: str | None) -> None:
        self.allowed = False
        self.blocked_at = path
        self.reason = reason


def examine(path: str, who: Identity, need: str) -> Verdict:
    """A relative path starts from the process's own folder, if it is a process."""
    path = os.path.join(who.folder or os.getcwd(), path)
    verdict = Verdict(who.label, who.uid, sorted(map(group_name, who.groups)), path, need)
    if who.uid == 0:
        verdict.notes.append("it runs as root: it passes nearly every check, and what it writes may lock others out")
    if (found := in_its_mounts(who, lambda: _examine(verdict, who, 0))) is None:
        verdict.reason = "that process has mounts of its own, which only root can look through"
    return found or verdict


def in_its_mounts(who: Identity, work: Callable[[], T]) -> T | None:
    """A container, or a service with private mounts, sees other files under the same names."""

    def inside() -> T | None:
        try:
            os.chroot(f"/proc/{who.pid}/root")
        except OSError:
            return None
        return work()

    if not who.has_own_mounts:
        return work()
    # Looking a name up may load libraries, and inside they would be the container's.
    user_name(0), group_name(0), user_name(2**32 - 2), group_name(2**32 - 2)
    return in_child(inside)


def _examine(verdict: Verdict, who: Identity, depth: int) -> Verdict:
    final = _walk(verdict, who)
    steps = [component for component in verdict.components if component.needs]
    answers = ask_kernel(who, [(step.path, step.needs) for step in steps])
    if answers is not None:
        verdict.decided_by = "kernel"
        for step, is_allowed in zip(steps, answers, strict=True):
            other = "the kernel refuses what its mode allows: an immutable flag, a security module or a remote server"
            step.refusal = None if is_allowed else step.refusal or other
            if not is_allowed:  # it refuses all that lies behind this too, whatever their own modes
                break
    if blocker := next((component for component in verdict.components if component.refusal), None):
        verdict.block_at(blocker.path, blocker.refusal)
        if blocker.is_refused_by_mode:
            command, gainers = widening(blocker.path, who, blocker.needs)
            verdict.fix_command = f"{command} {shell_word(blocker.path)}"
            if gainers:
                verdict.notes.append(f"that change widens the ACL's mask for {', '.join(gainers)} too")
    elif verdict.allowed and verdict.need == "read" and (last := verdict.components[-1]).mode[0] == "d":
        if refusal(last.path, os.stat(last.path), who, EXECUTE):
            verdict.notes.append("they can list this folder, but without x they can open nothing in it")
    elif verdict.allowed and verdict.need == "execute" and final and depth < 4:
        _check_script(verdict, who, final, depth)
    return verdict


def _walk(verdict: Verdict, who: Identity) -> str | None:
    """Fills in the components, and whether the path exists. Returns it resolved, if it is a regular file."""
    seen: dict[str, Component] = {}

    def note(path: str, info: os.stat_result, needs: int, link: str | None = None) -> Component:
        if path not in seen:
            acl = [] if link else list(map(str, acl_of(path)))
            owners = user_name(info.st_uid), group_name(info.st_gid)
            seen[path] = Component(path, stat.filemode(info.st_mode), *owners, acl, link)
            verdict.components.append(seen[path])
        component = seen[path]
        if needs & ~component.needs:
            component.needs |= needs
            by_mount = mount_refusal(path, info, component.needs)
            component.refusal = by_mount or mode_refusal(path, info, who, component.needs)
            component.is_refused_by_mode = bool(component.refusal) and not by_mount and not who.overrides
        return component

    here = "/"
    info = os.lstat("/")
    links = 0
    pending = verdict.path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if not stat.S_ISDIR(info.st_mode):
            note(here, info, 0)
            verdict.end_at(here, "it is not a folder")
            return None
        if not name:
            continue
        note(here, info, EXECUTE)
        path = os.path.normpath(os.path.join(here, name))
        try:
            found = os.lstat(path)
        except PermissionError:
            verdict.reason = f"we may not look into {here} ourselves; run this as root"
            return None
        except OSError as error:
            can_create = verdict.need == "write" and isinstance(error, FileNotFoundError) and not pending
            if can_create:
                note(here, info, WRITE)
            verdict.end_at(path, "it can be created" if can_create else error.strerror, is_allowed=can_create)
            return None
        if not stat.S_ISLNK(found.st_mode):
            here = path
            info = found
            continue
        link = note(path, found, 0, os.readlink(path))
        if not pending and _is_protected(info, found, who):
            link.refusal = "fs.protected_symlinks forbids following another user's link in a sticky, open folder"
        if (links := links + 1) > _MOST_LINKS:
            verdict.end_at(path, "its links go in a circle")
            return None
        pending += (link.link or "").split("/")[::-1]
        if pending[-1] == "":
            here = "/"
            info = os.lstat("/")
    is_folder = stat.S_ISDIR(info.st_mode)
    note(here, info, NEEDS[verdict.need] | (EXECUTE if is_folder and verdict.need == "write" else 0))
    verdict.exists = verdict.allowed = True
    return here if stat.S_ISREG(info.st_mode) else None


def _is_protected(folder: os.stat_result, link: os.stat_result, who: Identity) -> bool:
    is_open = folder.st_mode & 0o1002 == 0o1002 and link.st_uid not in (who.uid, folder.st_uid)
    with contextlib.suppress(OSError):
        return is_open and Path("/proc/sys/fs/protected_symlinks").read_text().strip() == "1"
    return False


def _check_script(verdict: Verdict, who: Identity, path: str, depth: int) -> None:
    """A script whose interpreter is missing is reported as "not found" itself."""

    def check(other: str, need: str) -> Verdict:
        fresh = Verdict(verdict.user, verdict.uid, verdict.groups, os.path.join(who.folder or "/", other), need)
        return _examine(fresh, who, depth + 1)

    try:
        with open(path, "rb") as file:
            line = os.fsdecode(file.read(256)).partition("\n")[0]
            loader = loader_of(file)
    except OSError:
        verdict.notes.append("we may not read it, so its #! line was not checked")
        return
    if loader and (found := check(loader, "execute")).allowed is False:
        reason = f"its loader {loader} cannot be run, as when it was built for another system: {found.reason}"
        verdict.block_at(found.blocked_at or path, reason)
    if not line.removeprefix("\ufeff").startswith("#!"):
        return
    words = re.findall(r"[^ \t\0]+", line[2:]) or [""]
    if line.startswith("\ufeff"):
        verdict.block_at(path, "a byte order mark stands before its #!")
    elif "\r" in "".join(words[:2]):
        verdict.block_at(path, 'its #! line ends in a carriage return, so the system says "not found"')
        verdict.fix_command = f"sed -i 's/\\r$//' {shell_word(path)}"
    elif (reading := check(path, "read")).allowed is False:
        verdict.block_at(path, f"a script must be readable too: {reading.reason}")
        verdict.fix_command = reading.fix_command
    elif (interpreter := check(words[0], "execute")).allowed is False:
        reason = f"its interpreter {words[0]} cannot be run: {interpreter.reason}"
        verdict.block_at(interpreter.blocked_at or path, reason)
        verdict.fix_command = interpreter.fix_command
    elif words[0].endswith("/env") and (program := _program_of_env(words[1:])):
        folders = (who.search_path or CRON_PATH).split(":")
        if not any(check(os.path.join(folder, program), "execute").allowed for folder in folders):
            anywhere = [*folders, "/usr/local/bin", *os.get_exec_path()]
            if who.search_path or not any(os.path.exists(os.path.join(folder, program)) for folder in anywhere):
                verdict.block_at(path, f"env finds no program called {program!r} on the PATH {':'.join(folders)}")
            else:
                verdict.notes.append(f"its interpreter {program} is not on cron's PATH, {CRON_PATH}")


def ask_kernel(who: Identity, questions: Sequence[tuple[str, int]]) -> list[bool] | None:
    """Its own answer also knows of security modules, immutable files and network file systems.

    None where we may not become that user. `access` opens nothing, so no time on a file changes.
    """

    def answers() -> list[bool]:
        return [os.access(path, wanted, effective_ids=True) for path, wanted in questions]

    def as_them() -> list[bool] | None:
        with contextlib.suppress(OSError):
            os.setgroups(sorted(who.groups))
            os.setgid(who.gid)
            os.setuid(who.uid)
            return answers()
        return None

    us = ourselves()
    if who.overrides != (who.uid == 0) or (who.reads_all and who.uid):  # we cannot take on just its capabilities
        return None
    if (us.uid, us.groups) == (who.uid, who.groups):
        return answers()
    return in_child(as_them) if us.uid == 0 else None


def loader_of(file: IO[bytes]) -> str | None:
    """The dynamic loader that a 64-bit little-endian ELF file names. If that is missing, the file is "not found"."""
    try:
        file.seek(0)
        magic, table, size, count = struct.unpack("<6s26xQ14xHH", file.read(58))
        for number in range(min(count, 64) if magic == b"\x7fELF\2\1" else 0):
            file.seek(table + number * size)
            kind, start, length = struct.unpack("<I4xQ16xQ", file.read(40))
            if kind == _INTERP:
                file.seek(start)
                return os.fsdecode(file.read(min(length, 4096)).partition(b"\0")[0])
    except (struct.error, OSError, OverflowError, ValueError):
        pass
    return None


def _program_of_env(words: Sequence[str]) -> str | None:
    """Of `#!/usr/bin/env WORDS`, if it can be told. Linux passes them as one word, unless -S has env split it."""
    if words[:1] == ["-S"]:
        words = words[1:2]
    elif sys.platform != "linux":
        words = words[:1]
    program = " ".join(words)
    return program if program and program[0] != "-" and not set(program) & set("=$'\"\\") else None
