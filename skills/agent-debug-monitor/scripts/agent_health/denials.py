"""The paths that the system refused to the agent, by its own record. A server's refusal of a login is none."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from _shared.analysis.facts import Table
from _shared.analysis.rules import Rules
from _shared.display.masking import mask_text
from _shared.display.values import find_within
from _shared.display.wording import Joined, Listed, MaskedId, Text
from _shared.events.likeness import arguments_key
from _shared.events.records import ERROR, OK, TOOL, UNKNOWN, Event
from _shared.events.threads import Thread
from _shared.files.json_stream import parsed

from .agents import ALERT, Check
from .window import Window

_REFUSED = r"(?i:permission denied|operation not permitted|read-only file system)"
_QUOTED = "['\"\u2018`](?P<path>[^'\"\u2019\n]{1,500})['\"\u2019]"
_SYSTEM_CALL = r"(?:open|openat|stat|lstat|mkdir|remove|chdir|fork/exec) "
_WITH_PATH = [
    re.compile(form, re.MULTILINE)
    for form in (
        rf"{_REFUSED}: {_QUOTED}",  # Python
        rf"E(?:ACCES|PERM|ROFS): {_REFUSED}, \w+ {_QUOTED}",  # Node
        rf"{_QUOTED}(?: for \w+)?: (?:\[Errno \d+\] )?{_REFUSED}(?! \(| for |: )",  # coreutils
        rf"(?:^|\s){_SYSTEM_CALL}(?P<path>[^\s:]{{1,500}}): {_REFUSED}",  # Go
        r"(?:: |cannot create )(?P<path>[^\s:@'\"]{1,500}): Permission denied(?! \(| for |: )",  # cat, shells
        rf"(?P<path>[^\s:]{{1,500}}) \({_REFUSED}\)",  # Java
        rf"{_REFUSED}(?::| @ \w+ -) (?P<path>[~.]{{0,2}}/[^\s:]{{1,500}})",  # Ruby, zsh
    )
]
_ANY_REFUSAL = re.compile(rf"{_REFUSED}|EACCES")
_OF_THE_SYSTEM = re.compile(r"(Errno |os error |PermissionError\()(1|13|30)\b|\bE(ACCES|PERM|ROFS)\b")
_LIKE_A_PATH = re.compile(r".*/.*|[^@]*\.[a-z0-9]{1,6}")
_OF_A_FILE_TOOL = re.compile(r"(?i)(?<!pro)file|dir(?!ect_)|folder")
_PATH_ARGUMENT = re.compile(r"(?i)(\w*_|file|dir)?path|file(_?name)?|dir(ectory)?|folder")
_WRITES = re.compile(r"(?i)write|writing|save|edit|append|create|mkdir|delete|remove|unlink|touch|read-only")
_READ = 2000  # characters, at each end of a result
_FEW_LINES = 3


class Denial(NamedTuple):
    thread_id: str
    time: float | None
    tool: str | None
    path: str | None  # where the record names it
    need: str


def _denials(thread: Thread, _rules: Rules) -> Iterator[Denial]:
    """Not those that the same call got past later in the thread. An error that a call raised is that call's."""
    denials = {event.seq: denial for event in thread.events if (denial := _denial(event))}
    if not denials:
        return
    working = (call for call in thread.tool_calls if call.outcome == OK and call.seq not in denials)
    last_worked = {(call.name, arguments_key(call)): call.seq for call in working}
    of_calls = [call for call in thread.tool_calls if call.seq in denials]
    yield from (
        denials[call.seq] for call in of_calls if last_worked.get((call.name, arguments_key(call)), 0) < call.seq
    )
    if not of_calls:
        yield from denials.values()


DENIALS = Table("denials", Denial, _denials)


def _denial(event: Event) -> Denial | None:
    text = _error_text(event)
    if not _ANY_REFUSAL.search(text):
        return None
    is_the_systems = bool(_OF_THE_SYSTEM.search(text))
    path = next((found["path"] for form in _WITH_PATH if (found := form.search(text))), None)
    if path and not (is_the_systems or event.exit_code or _LIKE_A_PATH.fullmatch(path)):
        path = None
    if not path and (is_the_systems or _OF_A_FILE_TOOL.search(event.name or "")):
        path = _path_argument(event)
    if not (path or is_the_systems) or "://" in (path or ""):
        return None
    need = "write" if _WRITES.search(f"{event.name} {text.replace(path or '', '')[-300:]}") else "read"
    tool = event.name if event.kind == TOOL else None
    return Denial(event.thread_id, event.time, tool, path, "execute" if event.exit_code == 126 else need)


def _error_text(event: Event) -> str:
    """A result that is not marked as failed counts if it is the system's message alone, and no file that quotes one."""
    if event.kind == ERROR:
        text = event.text or ""
    elif event.kind == TOOL and event.outcome == ERROR:
        value = parsed(event.result)
        text = value if isinstance(value, str) else "\n".join(find_within(value, str))
    elif event.kind == TOOL and event.outcome in (OK, UNKNOWN) and event.exit_code is None:
        is_message = isinstance(event.result, str) and event.result.startswith(("[Errno ", "EACCES: ", "EPERM: "))
        text = event.result if is_message and event.result.count("\n") < _FEW_LINES else ""
    else:
        return ""
    return text if len(text) <= 2 * _READ else f"{text[:_READ]}\n{text[-_READ:]}"


def _path_argument(call: Event) -> str | None:
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    paths = (value for name, value in arguments.items() if _PATH_ARGUMENT.fullmatch(str(name)))
    return next((path for path in paths if isinstance(path, str)), None)


def was_denied(window: Window, tool: str) -> bool:
    """Then it ran, so it exists."""
    return bool(window.facts.value("SELECT count(*) FROM denials WHERE tool = ?", tool))


def logged_denials(window: Window, root: Path) -> Check | None:
    """A relative path is taken to start at `root`."""
    query = """SELECT path, need, thread_id, count(*), max(time) FROM denials WHERE time >= ?
        GROUP BY path ORDER BY path IS NULL, 5 DESC, path"""
    denials = list(window.facts.rows(query, window.start))
    if not denials:
        return None
    each = (
        Text("{} was denied x{:,}, last in {}", Text("{!r:.120}", path) if path else "access", count, MaskedId(thread))
        for path, _, thread, count, _ in denials
    )
    path, need, thread_id, *_ = denials[0]
    skill = (
        _permissions(window, root, path, need) if path else [*window.skill("transcript"), f"--thread-id={thread_id}"]
    )
    return Check(ALERT, Listed(each, 250, "; "), skill, [mask_text(path or "") for path, *_ in denials])


def _permissions(window: Window, root: Path, path: str, need: str) -> list[str]:
    is_usable_here = Path.cwd() == root and not path.startswith("-")
    named = mask_text(path if is_usable_here else os.path.join(root, path))
    user = ["--user", window.agent.options["user"]] if "user" in window.agent.options else []
    return ["permissions", "--path", named, "--need", need, *user]


def with_denials(present: Check, logged: Check) -> Check:
    """`present` is about the paths in the settings, as they stand now."""
    if present.status != ALERT:
        return logged
    detail = Joined(present.detail, logged.detail, separator="; ")
    return dataclasses.replace(present, detail=detail, subjects=[*present.subjects, *logged.subjects])
