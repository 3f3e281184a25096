"""What lies below a folder that a user does not own or cannot use. Computed, and links are not followed."""

import os
import stat
from dataclasses import dataclass, field

from _shared.checks.permissions.identities import Identity, group_name, user_name
from _shared.checks.permissions.rules import EXECUTE, refusal
from _shared.checks.permissions.verdicts import NEEDS

MOST_ENTRIES = 500_000


@dataclass(frozen=True)
class Item:
    path: str
    mode: str
    owner: str
    group: str
    refusal: str | None


@dataclass
class Tree:
    user: str
    examined: int = 0
    is_complete: bool = True
    unusable_count: int = 0
    not_owned_count: int = 0
    unreadable_by_us: int = 0
    unusable: list[Item] = field(default_factory=list)
    not_owned: list[Item] = field(default_factory=list)  # and yet usable


def survey(root: str, who: Identity, need: str, limit: int) -> Tree:
    tree = Tree(who.label)
    pending = [os.path.realpath(root)]
    while pending and tree.is_complete:
        path = pending.pop()
        try:
            info = os.lstat(path)
            if stat.S_ISLNK(info.st_mode):
                continue
            tree.examined += 1
            tree.is_complete = tree.examined < MOST_ENTRIES
            is_folder = stat.S_ISDIR(info.st_mode)
            why = refusal(path, info, who, NEEDS[need] | (EXECUTE if is_folder else 0))
            tree.unusable_count += why is not None
            tree.not_owned_count += info.st_uid != who.uid
            items = tree.unusable if why else tree.not_owned
            if (why or info.st_uid != who.uid) and len(items) < limit:
                items.append(
                    Item(path, stat.filemode(info.st_mode), user_name(info.st_uid), group_name(info.st_gid), why)
                )
            if is_folder and not refusal(path, info, who, EXECUTE):  # a closed folder stands for all that is in it
                pending += (os.path.join(path, name) for name in sorted(os.listdir(path), reverse=True))
        except OSError:
            tree.unreadable_by_us += 1
    return tree
