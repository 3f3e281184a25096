"""From the flags to a printed report, and the actions that they ask for."""

import argparse
import functools
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from _shared import cli, times
from _shared.activity.flags import FLAGS
from _shared.backend.guard.account import in_guarded_child
from _shared.display import Display, output
from _shared.display.pages import MARK
from _shared.errors import SkillError, Unreadable
from _shared.files.new import write_page
from _shared.host.forked import in_child
from _shared.settings import Backend

from . import actions, from_activity, page, reading
from .agents import ALERT, CHECKS, OK, TRENDS, UNKNOWN, Agent, Check, Health, find_agents
from .from_outside import outside_checks
from .render import agent_lines, status_line

_READS_ACTIVITY = ("tokens", "claims", "loops", "tool-calls", "failures", "latency", "transcript")
_SKIPPED = "skipped in the settings"


def print_health(backend: Backend, args: argparse.Namespace, script: str) -> int:
    healths = _examine(backend, args)
    results = [(health.agent, health.checks) for health in healths]
    counted = [check.status for agent, checks in results for check in checks if check.name not in agent.listed("skip")]
    status = ALERT if ALERT in counted else UNKNOWN if UNKNOWN in counted or not counted else OK
    display, done, failures = Display(args.show_secrets), list[str](), list[SkillError]()
    data: dict[str, Any] = {"time": datetime.now(UTC), "status": status, "warnings": backend.warnings, "actions": done}
    data["agents"] = [
        {
            "agent": health.agent.name,
            "activity": health.activity,
            "last_activity": times.from_epoch(health.last_activity),
            "idle": health.is_idle,
            "hours": health.hours,
            "checks": [display.record(_as_data(check, args, script)) for check in health.checks],
            "not_checked": [{"name": name, "reason": reason} for name, reason in health.not_checked.items()],
        }
        for health in healths
    ]

    def act(action: Callable[[], str | None]) -> None:
        try:
            done.extend(filter(None, [action()]))
        except SkillError as error:
            failures.append(error)

    is_chosen = len(results) == 1 and any((args.file, args.url, args.log_table, args.thread_id))
    for agent, checks in results if args.stop_run else ():
        act(functools.partial(actions.stop_run, backend, agent, checks, is_chosen))
    if args.prometheus:
        act(lambda: actions.write_prometheus(Path(args.prometheus).absolute(), results))
    if args.html:
        act(lambda: f"written: {write_page(args.html, page.render(display.record(data)), MARK)}")
    if args.on_alert:
        state = Path(args.state).absolute() if args.state else None
        act(lambda: actions.notify(backend, args.on_alert, state, results, display.record(data), args.alert_unknown))
    lines = cli.head_lines(display, f"{backend.root}, at {times.timestamp(data['time'])}", (), backend.warnings)
    lines.append(status_line(data, counted))
    lines += map(display.text, done)
    for agent in sorted(data["agents"], key=lambda it: -sum(check["status"] == ALERT for check in it["checks"])):
        lines += agent_lines(agent, display)
    cli.print_report(args, data, lines, "--agent shows one; --json has them all")
    for failure in failures:
        output.print_error(failure)
    if args.check and status == ALERT:
        return 1
    return Unreadable.exit_code if failures or (args.check and status == UNKNOWN) else 0


def _examine(backend: Backend, args: argparse.Namespace) -> list[Health]:
    """Reading the activity may import the backend, after which a process cannot write, so a child does it.

    A child makes the other checks too: on macOS, a process that has used libpq must not fork.
    """
    agents = find_agents(backend, args)
    healths = {agent.name: Health(agent, not_checked=dict.fromkeys(TRENDS, _SKIPPED)) for agent in agents}
    watched = [agent for agent in agents if not set(agent.listed("skip")) >= set(from_activity.NAMES)]
    for group in reading.by_source(watched):
        try:
            found = in_guarded_child(functools.partial(reading.read_health, backend, args, group))
        except SkillError as error:
            found = [reading.unread(agent, f"{error.cause}; {error.remedy}") for agent in group]
        healths |= {health.agent.name: health for health in found}
    for health in healths.values():
        outside = in_child(functools.partial(outside_checks, backend, args, health.agent))
        health.checks = _in_order(health.agent, [*health.checks, *outside])
        health.not_checked |= {name: _SKIPPED for name in TRENDS if name in health.agent.listed("skip")}
    return list(healths.values())


def _in_order(agent: Agent, checks: list[Check]) -> list[Check]:
    skipped = agent.listed("skip")
    by_name = {check.name: check for check in checks if check.name not in skipped}
    by_name |= {name: Check(name, UNKNOWN, _SKIPPED) for name in skipped if name not in TRENDS}
    return [by_name[name] for name in CHECKS if name in by_name]


def _as_data(check: Check, args: argparse.Namespace, script: str) -> dict[str, Any]:
    command = None
    if check.dig:
        topic, *words = check.dig
        subcommand = words.pop(0) if words and not words[0].startswith("-") else ""
        flags = FLAGS if topic in _READS_ACTIVITY else () if topic == "permissions" else cli.BACKEND_FLAGS
        command = cli.command_line(script, args, flags, subcommand, topic=topic, more=words)
    about = {"name": check.name, "status": check.status, "detail": check.detail, "command": command}
    return {**about, "set_up": check.is_set_up, "has_findings": check.has_findings, **check.values}
