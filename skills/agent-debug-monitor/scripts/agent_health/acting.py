"""The actions that flags ask for, in their order. One that fails does not keep the others from being taken."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from _shared.checks.locks.in_tables import holdings, known_names
from _shared.checks.locks.proof import first_stranger
from _shared.databases import connect_postgres
from _shared.databases.own_schema import require_set_up
from _shared.display.pages import MARK
from _shared.errors import SkillError
from _shared.files.new import write_page
from _shared.host import processes
from _shared.settings import Backend

from . import page
from .agents import Agent, Health
from .alerts import Alerter, notify
from .page import write_prometheus

_GRACE = 10


@dataclass(frozen=True)
class Actions:
    stop_run: bool
    names_activity: bool  # flags say what was read, so it is one agent's own
    prometheus: str | None
    html: str | None
    on_alert: str | None
    alert_unknown: bool
    state: str | None


def act(
    backend: Backend, actions: Actions, healths: Sequence[Health], data_of: Callable[[Sequence[str]], dict[str, Any]]
) -> tuple[list[str], list[SkillError]]:
    """What was done, and what could not be. `data_of` gives the masked report, with what has been done so far."""
    done: list[str] = []
    return done, take(_each(backend, actions, healths, partial(data_of, done)), done)


def take(actions: Iterable[Callable[[], str | None]], done: list[str]) -> list[SkillError]:
    """Adds to `done` what each says that it did, and gives the errors of those that failed."""
    failures = []
    for action in actions:
        try:
            if outcome := action():
                done.append(outcome)
        except SkillError as error:
            failures.append(error)
    return failures


def _each(
    backend: Backend, actions: Actions, healths: Sequence[Health], data: Callable[[], dict[str, Any]]
) -> Iterator[Callable[[], str | None]]:
    if actions.stop_run:
        is_chosen = len(healths) == 1 and actions.names_activity
        yield from (partial(stop_run, backend, health, is_chosen) for health in healths)
    if actions.prometheus:
        yield partial(write_prometheus, Path(actions.prometheus).absolute(), healths)
    if name := actions.html:
        yield lambda: f"written: {write_page(name, page.render(data()), MARK)}"
    if actions.on_alert:
        alerter = Alerter(backend, actions.on_alert, actions.state)
        yield partial(notify, alerter, healths, data(), actions.alert_unknown)


def stop_run(backend: Backend, health: Health, is_chosen: bool) -> str | None:
    """Ends the tick that is in a loop or over its budget. One that began after the calls has done nothing wrong.

    `is_chosen` says that flags named this agent's own activity.
    """
    agent = health.agent
    moments = [check.stop_since for check in health.checks.values() if check.stop_since]
    if not moments:
        return None
    if agent.lock is None:
        return "not stopped: no agent is named, so no lock is its own"
    with contextlib.ExitStack() as exits:
        database = connect_postgres(backend, exits)
        require_set_up(database, "locks")
        held = holdings(database, agent.lock)
        has_company = len(known_names(database)) > 1
    if not is_chosen and _may_be_anothers(backend, agent, has_company):
        return f"not stopped: {agent.name!r} has no `threads` or `activity` of its own, so the calls may be another's"
    if not held:
        return f"not stopped: {agent.lock!r} is not held"
    holding = held[0]
    holder = holding.claimant
    if max(moments) < time.time() - holding.age:
        return f"not stopped: {agent.lock!r} was taken after those calls"
    if not (running := holder.running()):
        return f"not stopped: {holder} is not a process here that began when the lock says"
    if stranger := first_stranger(holding, running):
        return f"not stopped: the lock names pid {stranger.pid}, which is neither `locks run` for it nor its command"
    if any(processes.is_above_us(process.pid) for process in running):
        return f"not stopped: {holder} is the system's first process, or the one that runs this monitor"
    try:
        was_killed = _end(running, holder.pid)
    except PermissionError:
        return f"not stopped: this user may not signal {holder}"
    return f"stopped: the tick that held {agent.lock!r}, {holder}{', by SIGKILL' if was_killed else ''}"


def _may_be_anothers(backend: Backend, agent: Agent, has_company: bool) -> bool:
    """`has_company` says that the database knows other locks."""
    keys = ("threads", "activity")
    own = [agent.options.get(key) for key in keys]
    agents = backend.get("agents") or {}
    others = [[options.get(key) for key in keys] for name, options in agents.items() if name != agent.name]
    is_own = any(own) and own not in others
    return not is_own and (has_company or bool(others))


def _end(running: Sequence[processes.Process], holder_pid: int | None) -> bool:
    """Whether any had to be killed."""
    family = [member for process in running for member in processes.with_descendants(process)]
    # The holder passes the signal on and releases its lock. Without it, we tell the command ourselves.
    for process in running[:1] if running[0].pid == holder_pid else family:
        processes.send_signal(process, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE
    while (left := list(filter(processes.is_running, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        if process.pid != holder_pid:
            processes.send_signal(process, signal.SIGKILL)
    return bool(left)
