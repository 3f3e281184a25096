"""What the monitor does about its findings, when a flag asks for it."""

import contextlib
import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from _shared.backend.interpreter import own_environment
from _shared.checks.locks.in_tables import holdings, known_names
from _shared.checks.locks.proof import first_stranger
from _shared.databases import connect_postgres
from _shared.databases.own_schema import require_set_up
from _shared.display import output
from _shared.errors import Unreadable
from _shared.host import processes
from _shared.host.children import ending_with_us
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Agent, Check

Results = Sequence[tuple[Agent, Sequence[Check]]]
_GRACE = 10
_COMMAND_TIMEOUT = 60
_STATE_FORMAT = 1


def write_prometheus(path: Path, results: Results) -> None:
    """A stale textfile goes on being served, so the time of the run is a value to alert on."""

    def labels(agent: Agent, **more: str) -> str:
        pairs = {"agent": agent.name or "all", **more}.items()
        return ",".join(
            f'{name}="' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
            for name, value in pairs
        )

    series: dict[str, list[str]] = {"last_run_timestamp_seconds": [], "check": []}
    for agent, checks in results:
        series["last_run_timestamp_seconds"].append(f"{{{labels(agent)}}} {time.time():.0f}")
        for check in checks:
            name = check.name.replace(" ", "_")
            series["check"] += [
                f"{{{labels(agent, check=name, status=it)}}} {check.status == it:d}" for it in (OK, ALERT, UNKNOWN)
            ]
            for metric, value in check.values.items():
                series.setdefault(metric, []).extend([] if value is None else [f"{{{labels(agent)}}} {value:.0f}"])
    lines = [
        line
        for name, rows in series.items()
        if rows
        for line in (f"# TYPE agent_debug_{name} gauge", *(f"agent_debug_{name}{row}" for row in rows))
    ]
    _replace(path, "\n".join(lines) + "\n", 0o644)  # the exporter is another user


def notify(
    backend: Backend, command: str, state: Path | None, results: Results, data: Mapping[str, Any], with_unknown: bool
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
        known, new = _incidents(state), []
        for agent, check in ((agent, check) for agent, checks in results for check in checks):
            key = json.dumps([agent.name, check.name])
            marks = list(check.subjects) if check.status == ALERT else []
            if with_unknown and check.status == UNKNOWN and check.name not in agent.listed("skip"):
                marks.append("(unknown)")
            marks = [hashlib.sha256(mark.encode(errors="replace")).hexdigest()[:16] for mark in marks]
            if set(marks) - set(known.get(key, ())):
                new.append((key, marks, {"agent": agent.name, "check": check.name}))
            elif check.status == OK:
                known.pop(key, None)
        problem = _run(backend, command, {**data, "new_incidents": [about for _, _, about in new]}) if new else None
        for key, marks, _ in new if problem is None else ():
            known[key] = list(dict.fromkeys([*known.get(key, ()), *marks]))[-2000:]
        _replace(state, json.dumps({"format": _STATE_FORMAT, "incidents": known}), 0o600)
    if problem:
        raise Unreadable(f"the --on-alert command {problem}", "it will be run again next time")
    return f"on-alert: run for {len(new)} new" if new else "on-alert: nothing new"


def stop_run(backend: Backend, agent: Agent, checks: Sequence[Check], is_chosen: bool) -> str | None:
    """Only the tick that made the calls: one that began after them has done nothing wrong.

    `is_chosen` says that flags named this agent's own activity.
    """
    if not (moments := [check.stop_since for check in checks if check.stop_since]):
        return None
    if agent.lock is None:
        return "not stopped: no agent is named, so no lock is its own"
    with contextlib.ExitStack() as exits:
        require_set_up(database := connect_postgres(backend, exits), "locks")
        held, has_company = holdings(database, agent.lock), len(known_names(database)) > 1
    others = [options for name, options in (backend.get("agents") or {}).items() if name != agent.name]
    own = {key: agent.options.get(key) for key in ("threads", "activity")}
    is_own = any(own.values()) and own not in [{key: it.get(key) for key in own} for it in others]
    if not (is_chosen or is_own) and (has_company or others):
        return f"not stopped: {agent.name!r} has no `threads` or `activity` of its own, so the calls may be another's"
    if not held or max(moments) < time.time() - held[0].age:
        return f"not stopped: {agent.lock!r} " + ("was taken after those calls" if held else "is not held")
    if not (running := held[0].claimant.running()):
        return f"not stopped: {held[0].claimant} is not a process here that began when the lock says"
    if stranger := first_stranger(held[0], running):
        return f"not stopped: the lock names pid {stranger.pid}, which is neither `locks run` for it nor its command"
    if any(processes.is_above_us(process.pid) for process in running):
        return f"not stopped: {held[0].claimant} is the system's first process, or the one that runs this monitor"
    family = [member for process in running for member in processes.with_descendants(process)]
    try:
        # The holder passes the signal on and releases its lock. Without it, we tell the command ourselves.
        for process in running[:1] if running[0].pid == held[0].claimant.pid else family:
            processes.send_signal(process, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE
        while (left := list(filter(processes.is_running, family))) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in left:
            if process.pid != held[0].claimant.pid:
                processes.send_signal(process, signal.SIGKILL)
    except PermissionError:
        return f"not stopped: this user may not signal {held[0].claimant}"
    return f"stopped: the tick that held {agent.lock!r}, {held[0].claimant}{', by SIGKILL' if left else ''}"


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


def _replace(path: Path, text: str, mode: int) -> None:
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", dir=path.parent, prefix=".", suffix=".tmp", delete=False
        ) as file:
            try:
                file.write(text)
                file.flush()
                os.fchmod(file.fileno(), mode)
                os.replace(file.name, path)
            except OSError:
                os.unlink(file.name)
                raise
    except OSError as error:
        raise Unreadable(f"cannot write {path}: {error.strerror}", "check its folder") from None
