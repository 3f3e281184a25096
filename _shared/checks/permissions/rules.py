"""The kernel's rules for one file, computed: the reason for a verdict, and the verdict where we may not ask."""

import contextlib
import functools
import operator
import os
import stat
import struct
from typing import NamedTuple

from .identities import Identity, group_name, user_name

READ = os.R_OK
WRITE = os.W_OK
EXECUTE = os.X_OK
_OWNER, _USER, _OWN_GROUP, _GROUP, _MASK, _OTHER = (1 << place for place in range(6))  # the tags of an ACL's entries
_NOEXEC = getattr(os, "ST_NOEXEC", 0)


class Entry(NamedTuple):
    tag: int
    bits: int
    id: int

    def __str__(self) -> str:
        kind = {_OWNER: "user", _USER: "user", _MASK: "mask", _OTHER: "other"}.get(self.tag, "group")
        name_of = {_USER: user_name, _GROUP: group_name}.get(self.tag)
        return f"{kind}:{name_of(self.id) if name_of else ''}:{letters(self.bits)}"


def letters(bits: int) -> str:
    return "".join(letter if bits & bit else "-" for letter, bit in (("r", READ), ("w", WRITE), ("x", EXECUTE)))


def acl_of(path: str) -> list[Entry]:
    """`ls` and `namei` do not show it, and it may deny what the mode allows."""
    with contextlib.suppress(OSError, AttributeError):
        return list(map(Entry._make, struct.iter_unpack("<HHI", os.getxattr(path, "system.posix_acl_access")[4:])))
    return []


def refusal(path: str, info: os.stat_result, who: Identity, wanted: int) -> str | None:
    """Why `who` may not, or None."""
    return mount_refusal(path, info, wanted) or mode_refusal(path, info, who, wanted)


def mount_refusal(path: str, info: os.stat_result, wanted: int) -> str | None:
    is_file = stat.S_ISREG(info.st_mode)
    with contextlib.suppress(OSError):
        flags = os.statvfs(path).f_flag
        if wanted & WRITE and flags & os.ST_RDONLY and (is_file or stat.S_ISDIR(info.st_mode)):
            return "its file system is mounted read-only"
        if wanted & EXECUTE and is_file and flags & _NOEXEC:
            return "its file system is mounted noexec"
    return None


def mode_refusal(path: str, info: os.stat_result, who: Identity, wanted: int) -> str | None:
    is_folder = stat.S_ISDIR(info.st_mode)
    if who.overrides:
        is_refused = wanted & EXECUTE and not is_folder and not info.st_mode & 0o111
        return "no execute bit is set, which stops root too" if is_refused else None
    if who.reads_all and not wanted & WRITE and (is_folder or wanted == READ):
        return None
    options, source = _classes(path, info, who)
    if any(bits & wanted == wanted for bits in options):
        return None
    return f"{who.label} needs {letters(wanted).replace('-', '')} and has {' or '.join(map(letters, options))} {source}"


def widening(path: str, who: Identity, wanted: int) -> tuple[str, list[str]]:
    """The command that adds to what `who` has, and the other ACL entries that gain by it."""
    info = os.stat(path)
    if who.uid == info.st_uid:
        return f"chmod u+{letters(wanted).replace('-', '')}", []
    bits = functools.reduce(operator.or_, _classes(path, info, who)[0], wanted)
    mask = info.st_mode >> 3 & 7
    others = [
        entry
        for entry in acl_of(path)
        if entry.tag in (_USER, _OWN_GROUP, _GROUP) and (entry.tag, entry.id) != (_USER, who.uid)
    ]
    # Left to itself, setfacl opens the mask to all that any entry has.
    command = f"setfacl -m u:{who.uid}:{letters(bits)},m::{letters(mask | bits)}"
    return command, [str(entry) for entry in others if entry.bits & bits & ~mask]


def _classes(path: str, info: os.stat_result, who: Identity) -> tuple[list[int], str]:
    """Only the first class that matches counts: the owner of a 0044 file is refused."""
    mode = info.st_mode
    if who.uid == info.st_uid:
        return [mode >> 6 & 7], "as its owner"
    mask = mode >> 3 & 7
    if acl := acl_of(path) if mask else []:  # with no group bits the kernel skips the ACL
        if named := [entry for entry in acl if entry.tag == _USER and entry.id == who.uid]:
            return [named[0].bits & mask], "by the ACL"
        groups = [entry for entry in acl if {_OWN_GROUP: info.st_gid, _GROUP: entry.id}.get(entry.tag) in who.groups]
        if groups:
            return [entry.bits & mask for entry in groups], "by the ACL's groups"
    elif info.st_gid in who.groups:
        return [mask], f"in the group {group_name(info.st_gid)}"
    return [mode & 7], "as neither its owner nor in its group"
