"""Whose access is asked about: a user as a login or cron would make them, or a running process as it is."""

import contextlib
import grp
import os
import pwd
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...errors import Unreadable, WrongCall, did_you_mean

_DAC_OVERRIDE = 1 << 1
_DAC_READ_SEARCH = 1 << 2


@dataclass(frozen=True)
class Identity:
    label: str
    uid: int
    gid: int
    groups: frozenset[int]
    overrides: bool  # passes mode bits and ACLs, as root usually does
    reads_all: bool = False
    pid: int | None = None
    folder: str | None = None  # its working directory
    search_path: str | None = None
    has_own_mounts: bool = False


@cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return str(uid)


@cache
def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except (KeyError, OverflowError):
        return str(gid)


def ourselves() -> Identity:
    uid = os.geteuid()
    gid = os.getegid()
    return Identity(
        user_name(uid), uid, gid, frozenset({gid, *os.getgroups()}), uid == 0, search_path=os.environ.get("PATH")
    )


def of_user(spelled: str) -> Identity:
    """A name or a number, with `:group` for another primary group, as in `docker run --user`."""
    name, _, group = spelled.partition(":")
    entry = None
    with contextlib.suppress(KeyError, OverflowError):
        entry = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    if entry is None and not (name.isdecimal() and int(name) < 2**32 - 1):
        known = [account.pw_name for account in pwd.getpwall()]
        raise WrongCall(
            f"this host has no user {name!r}{did_you_mean(name, known)}", "give a name, UID or UID:GID; or --pid"
        )
    uid = entry.pw_uid if entry else int(name)
    gid = entry.pw_gid if entry else uid
    if group:
        gid = _gid_of(group)
    groups = os.getgrouplist(entry.pw_name, gid) if entry else [gid]
    return Identity(spelled if group else user_name(uid), uid, gid, frozenset(groups), uid == 0)


def _gid_of(group: str) -> int:
    try:
        return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise WrongCall(f"this host has no group {group!r}", "give its number") from None


def of_process(pid: int) -> Identity:
    """A process keeps the groups that it started with, whatever /etc/group says now."""
    home = Path(f"/proc/{pid}")
    try:
        status = dict(re.findall(r"^(\w+):\t?(.*)$", (home / "status").read_text(errors="replace"), re.MULTILINE))
    except OSError as error:
        raise Unreadable(
            f"cannot read process {pid}: {error.strerror}", "check the pid; without /proc, give --user"
        ) from None
    uid = int(status["Uid"].split()[3])
    gid = int(status["Gid"].split()[3])
    powers = int(status["CapEff"], 16)
    folder = search_path = None
    with contextlib.suppress(OSError):
        folder = os.readlink(home / "cwd")
        variables = (home / "environ").read_bytes().split(b"\0")
        search_path = next((os.fsdecode(variable[5:]) for variable in variables if variable.startswith(b"PATH=")), None)
    has_own_mounts = False
    with contextlib.suppress(OSError):
        has_own_mounts = (home / "mountinfo").read_bytes() != Path("/proc/self/mountinfo").read_bytes()
    with contextlib.suppress(OSError):  # in a user namespace of its own, its powers do not reach our files
        powers *= (home / "uid_map").read_bytes() == Path("/proc/self/uid_map").read_bytes()
    groups = frozenset({gid, *map(int, status["Groups"].split())})
    may = bool(powers & _DAC_OVERRIDE), bool(powers & _DAC_READ_SEARCH)
    return Identity(f"{user_name(uid)} (pid {pid})", uid, gid, groups, *may, pid, folder, search_path, has_own_mounts)
