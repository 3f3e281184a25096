"""From the flags to a printed report, and the actions that they ask for."""

import argparse
import functools
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from _shared import cli, times
from _shared.activity.flags import FLAGS
from _shared.backend.guard.account import in_guarded_child
from _shared.display import Display, output
from _shared.errors import SkillError, Unreadable
from _shared.host.forked import in_child
from _shared.settings import Backend

from . import actions, from_activity
from .agents import ALERT, MODES, OK, SIGNALS, UNKNOWN, Agent, Check, find_agents
from .from_outside import outside_checks

_READS_ACTIVITY = ("tokens", "claims", "loops", "tool-calls")


def print_health(backend: Backend, args: argparse.Namespace, script: str) -> int:
    with output.progress("checking"):
        results = [(agent, _checks(backend, args, agent)) for agent in find_agents(backend, args)]
    counted = [check.status for agent, checks in results for check in checks if check.name not in agent.listed("skip")]
    status = ALERT if ALERT in counted else UNKNOWN if UNKNOWN in counted or not counted else OK
    display, done, failures = Display(args.show_secrets), list[str](), list[SkillError]()
    data: dict[str, Any] = {"time": datetime.now(UTC), "status": status, "warnings": backend.warnings, "actions": done}
    data["agents"] = [
        {
            "agent": agent.name,
            "activity": next((it.source for it in checks if it.source), None),
            "checks": [display.record(_as_data(check, args, script)) for check in checks],
        }
        for agent, checks in results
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
    if args.on_alert:
        state = Path(args.state).absolute() if args.state else None
        act(lambda: actions.notify(backend, args.on_alert, state, results, display.record(data), args.alert_unknown))
    lines = cli.head_lines(display, f"{backend.root}, at {times.timestamp(data['time'])}", (), backend.warnings)
    lines.append(f"status: {status} ({', '.join(f'{counted.count(it)} {it}' for it in (ALERT, UNKNOWN, OK))})")
    lines += map(display.text, done)
    for agent in sorted(data["agents"], key=lambda it: -sum(check["status"] == ALERT for check in it["checks"])):
        lines += _agent_lines(agent, display)
    threads = cli.command_line(script, args, cli.BACKEND_FLAGS, topic="checkpoint", more=["--threads"])
    lines.append(f"not checked here, threads that failed or wait: {threads}")
    cli.print_report(args, data, lines, "--agent shows one; --json has them all")
    for failure in failures:
        output.print_error(failure)
    if args.check and status == ALERT:
        return 1
    return Unreadable.exit_code if failures or (args.check and status == UNKNOWN) else 0


def _checks(backend: Backend, args: argparse.Namespace, agent: Agent) -> list[Check]:
    """Reading the activity may import the backend, after which a process cannot write, so a child does it.

    A child makes the other checks too: on macOS, a process that has used libpq must not fork.
    """
    skipped = agent.listed("skip")
    found = in_child(lambda: outside_checks(backend, args, agent))
    try:
        if not set(skipped) >= set(from_activity.NAMES):
            found += in_guarded_child(lambda: from_activity.activity_checks(backend, args, agent))
    except SkillError as error:
        found += [Check(name, UNKNOWN, f"{error.cause}; {error.remedy}") for name in from_activity.NAMES]
    by_name = {check.name: check for check in found}
    return [
        Check(name, UNKNOWN, "skipped in the settings") if name in skipped else by_name[name]
        for name in (*SIGNALS, *MODES)
    ]


def _as_data(check: Check, args: argparse.Namespace, script: str) -> dict[str, Any]:
    command = None
    if check.dig:
        topic, *words = check.dig
        subcommand = words.pop(0) if words and not words[0].startswith("-") else ""
        flags = FLAGS if topic in _READS_ACTIVITY else () if topic == "permissions" else cli.BACKEND_FLAGS
        command = cli.command_line(script, args, flags, subcommand, topic=topic, more=words)
    return {"name": check.name, "status": check.status, "detail": check.detail, "command": command, **check.values}


def _agent_lines(agent: dict[str, Any], display: Display) -> Iterator[str]:
    yield (
        f"--- agent {agent['agent'][:100]!r} ---"
        if agent["agent"]
        else "--- all agents (none is named in the settings) ---"
    )
    only = "; no other log was read" * (not agent["agent"])
    yield f"activity: {display.text(agent['activity'] or 'none could be read', 300)}{only}"
    said: dict[str, str] = {}
    for check in agent["checks"]:
        earlier = said.setdefault(check["detail"], check["name"])
        is_repeat = earlier != check["name"] and check["status"] == UNKNOWN and len(check["detail"]) > 60
        yield f"{check['name']}: {check['status']} ({f'as {earlier}' if is_repeat else display.text(check['detail'])})"
        if check["command"] and check["status"] != OK:
            yield f"    {check['command'][:600]}"
