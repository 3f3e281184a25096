"""The command that is run once for each incident."""

import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from _shared.backend.interpreter import own_environment
from _shared.display import output
from _shared.errors import Unreadable
from _shared.files.new import replace_file
from _shared.host.children import ending_with_us
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Check, Health

_COMMAND_TIMEOUT = 60
_STATE_FORMAT = 1
_MOST_MARKS = 2000  # of one check


def notify(
    backend: Backend,
    command: str,
    state: Path | None,
    healths: Sequence[Health],
    data: Mapping[str, Any],
    with_unknown: bool,
) -> str:
    """An incident lasts until its check is ok again. It is kept in a file, as the database may be what is down."""
    state = state or _default_state(backend, command)
    try:
        state.parent.mkdir(parents=True, exist_ok=True)
        guard = state.with_name(f"{state.name}.lock").open("w")
    except OSError as error:
        raise Unreadable(
            f"cannot write beside {state}: {error.strerror}", "give --state a file that this user can write"
        ) from None
    with guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        known = _incidents(state)
        new = {}  # by agent and check, the marks of its subjects
        for health in healths:
            for name, check in health.checks.items():
                key = json.dumps([health.agent.name, name])
                marks = _marks(check, with_unknown and check.counts)
                if set(marks) - set(known.get(key, ())):
                    new[health.agent.name, name] = marks
                elif check.status == OK:
                    known.pop(key, None)
        incidents = [{"agent": agent, "check": name} for agent, name in new]
        problem = _run(backend, command, {**data, "new_incidents": incidents}) if new else None
        if problem is None:
            for incident, marks in new.items():
                key = json.dumps(incident)
                known[key] = list(dict.fromkeys([*known.get(key, ()), *marks]))[-_MOST_MARKS:]
        replace_file(state, json.dumps({"format": _STATE_FORMAT, "incidents": known}), 0o600)
    if problem:
        raise Unreadable(f"the --on-alert command {problem}", "it will be run again next time")
    return f"on-alert: run for {len(new)} new" if new else "on-alert: nothing new"


def _marks(check: Check, with_unknown: bool) -> list[str]:
    subjects = list(check.subjects) if check.status == ALERT else []
    if with_unknown and check.status == UNKNOWN:
        subjects.append("(unknown)")
    return [hashlib.sha256(subject.encode(errors="replace")).hexdigest()[:16] for subject in subjects]


def _run(backend: Backend, command: str, data: Mapping[str, Any]) -> str | None:
    environment = own_environment(backend)
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": sys.__stderr__, "start_new_session": True}
    with (
        ending_with_us(is_group=True) as watched,
        subprocess.Popen(command, shell=True, env=environment, preexec_fn=watched, **options) as process,
    ):
        try:
            process.communicate(output.json_text(data).encode() + b"\n", _COMMAND_TIMEOUT)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return f"took over {_COMMAND_TIMEOUT} s"
        except KeyboardInterrupt:  # the terminal does not tell another session
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return f"exited with {process.returncode}" if process.returncode else None


def _default_state(backend: Backend, command: str) -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    setting = backend.settings.get("db")
    name = hashlib.sha256(repr((str(backend.root), command, setting and setting.value)).encode()).hexdigest()[:16]
    return home / "agent-debug-skills" / f"monitor-{name}.json"


def _incidents(state: Path) -> dict[str, list[str]]:
    """If the file is lost, the worst that happens is one more alert."""
    try:
        return dict(json.loads(state.read_text())["incidents"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}
