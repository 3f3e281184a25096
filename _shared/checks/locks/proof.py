"""Whether a process really is a lock's tick. The row alone is no proof: the agent's own role may write it."""

import hashlib
import itertools
import os
import re
from collections.abc import Sequence

from ...host import processes
from .in_tables import Holding

MARK_VARIABLE = "AGENT_DEBUG_LOCK_MARK"


def mark_of(name: str, owner: str) -> str:
    """What `locks run` puts into its command's environment."""
    return hashlib.sha256(f"{owner} {name}".encode(errors="replace")).hexdigest()[:32]


def first_stranger(held: Holding, named: Sequence[processes.Process]) -> processes.Process | None:
    """Of the holder and the command that the row names, the first that cannot be shown to be what it says."""
    proven: set[int | None] = set()
    for process in named:
        if process.parent not in proven and not _is_tick_of(held, process):
            return process
        proven.add(process.pid)
    return None


def _is_tick_of(held: Holding, process: processes.Process) -> bool:
    """It is the command of that very holding, or `locks run` for that name and for no other holding."""
    mark = mark_of(held.name, held.owner)
    if processes.variable_of(process.pid, MARK_VARIABLE) == mark:
        return True
    children = [other for other in processes.with_descendants(process) if other.parent == process.pid]
    marks = {processes.variable_of(child.pid, MARK_VARIABLE) for child in children}
    # A command may have cleared its environment. One with another mark holds this name in another database.
    return marks <= {mark, None} and _runs_lock(processes.command_of(process.pid), held.name)


def _runs_lock(command: list[str], name: str) -> bool:
    if not command or not re.match("(?i)python|pypy", os.path.basename(command[0])):
        return False
    script, *words = itertools.dropwhile(lambda word: word.startswith("-"), [*command[1:], "", ""])
    is_launched = os.path.basename(script) == "agent-debug-skills" and words[0].endswith("locks")
    is_locks = is_launched or os.path.basename(script) == "debug_locks.py"
    own = list(itertools.takewhile(lambda word: word != "--", words))
    is_named = f"--name={name}" in own or ("--name", name) in itertools.pairwise(own)
    return is_locks and "run" in own and is_named
