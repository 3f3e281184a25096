"""The kernel's own answer, which also knows of security modules, immutable files and network file systems."""

import contextlib
import os
from collections.abc import Sequence

from ...host.forked import in_child
from .identities import Identity, ourselves


def ask_kernel(who: Identity, questions: Sequence[tuple[str, int]]) -> list[bool] | None:
    """None where we may not become that user. `access` opens nothing, so no time on a file changes."""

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
