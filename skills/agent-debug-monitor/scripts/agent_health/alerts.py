"""The command that is run once for each incident."""

import contextlib
import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Alerter:
    """The user's command, and what it has been told. That is kept in a file, as the database may be what is down."""

    backend: Backend
    command: str
    state_file: str | None

    @contextlib.contextmanager
    def state(self, default_name: str, section: str) -> Iterator[dict[str, Any]]:
        """One section of the file, to be changed in place. It is saved even if the command fails, and others wait."""
        path = Path(self.state_file).absolute() if self.state_file else self._default_path(default_name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            guard = path.with_name(f"{path.name}.lock").open("w")
        except OSError as error:
            raise Unreadable(
                f"cannot write beside {path}: {error.strerror}", "give --state a file that this user can write"
            ) from None
        with guard:
            fcntl.flock(guard, fcntl.LOCK_EX)
            sections = _sections(path)
            try:
                yield sections.setdefault(section, {})
            finally:
                replace_file(path, json.dumps({"format": _STATE_FORMAT, **sections}), 0o600)

    def send(self, data: Mapping[str, Any]) -> None:
        if problem := _run(self.backend, self.command, data):
            raise Unreadable(f"the --on-alert command {problem}", "it will be run again next time")

    def _default_path(self, name: str) -> Path:
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        setting = self.backend.settings.get("db")
        mark = mark_of(repr((str(self.backend.root), self.command, setting and setting.value)))
        return home / "agent-debug-skills" / f"{name}-{mark}.json"


def notify(alerter: Alerter, healths: Sequence[Health], data: Mapping[str, Any], with_unknown: bool) -> str:
    """An incident lasts until its check is ok again."""
    with alerter.state("monitor", "incidents") as known:
        new = {}  # by agent and check, the marks of its subjects
        for health in healths:
            for name, check in health.checks.items():
                key = json.dumps([health.agent.name, name])
                marks = _marks(check, with_unknown and check.counts)
                if set(marks) - set(known.get(key, ())):
                    new[health.agent.name, name] = marks
                elif check.status == OK:
                    known.pop(key, None)
        if new:
            alerter.send({**data, "new_incidents": [{"agent": agent, "check": name} for agent, name in new]})
        for incident, marks in new.items():
            key = json.dumps(incident)
            known[key] = list(dict.fromkeys([*known.get(key, ()), *marks]))[-_MOST_MARKS:]
    return f"on-alert: run for {len(new)} new" if new else "on-alert: nothing new"


def mark_of(text: str) -> str:
    """The file holds no stored text."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _marks(check: Check, with_unknown: bool) -> list[str]:
    subjects = list(check.subjects) if check.status == ALERT else []
    if with_unknown and check.status == UNKNOWN:
        subjects.append("(unknown)")
    return [mark_of(subject) for subject in subjects]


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


def _sections(path: Path) -> dict[str, dict[str, Any]]:
    """If the file is lost, the worst that happens is one more alert."""
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return {name: section for name, section in stored.items() if isinstance(section, dict)}
