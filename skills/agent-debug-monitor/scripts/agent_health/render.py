"""The report's data as lines."""

from collections.abc import Iterator, Mapping
from typing import Any

from _shared import times
from _shared.display import Display

from .agents import ALERT, OK, TRENDS, UNKNOWN
from .from_activity import NAMES

_NEED_ACTIVITY = (*NAMES, *TRENDS)


def status_line(data: Mapping[str, Any], statuses: list[str]) -> str:
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in (ALERT, UNKNOWN, OK))
    if data["status"] == ALERT or not all(agent["idle"] for agent in data["agents"]):
        return f"status: {data['status']} ({counts})"
    last = max(agent["last_activity"] for agent in data["agents"])
    return f"status: {'idle' if data['status'] == OK else data['status']} ({counts}); last activity {times.age(last)}"


def agent_lines(agent: Mapping[str, Any], display: Display) -> Iterator[str]:
    name = agent["agent"]
    yield f"--- agent {name[:100]!r} ---" if name else "--- all agents (none is named in the settings) ---"
    only = "" if name else "; no other log was read"
    yield f"activity: {display.text(agent['activity'] or 'none could be read', 300)}{only}"
    idle = [check for check in agent["checks"] if agent["idle"] and _is_vacant(check)]
    absent = [check for check in agent["checks"] if not check["set_up"]]
    if agent["idle"]:
        last = f"{times.age(agent['last_activity'])}, at {times.timestamp(agent['last_activity'])}"
        yield f"idle: the last activity was {last}" + (f"; nothing to check for {_names(idle)}" if idle else "")
    yield from _check_lines([check for check in agent["checks"] if check not in (*idle, *absent)], display)
    if absent:
        yield f"not set up, so unknown: {_names(absent)} (--json says what each needs)"
    reasons: dict[str, list[str]] = {}
    for check in agent["not_checked"]:
        reasons.setdefault(check["reason"], []).append(check["name"])
    if reasons:
        each = (f"{', '.join(names)} ({display.text(reason, 150)})" for reason, names in reasons.items())
        yield f"not checked: {'; '.join(each)}"


def _check_lines(checks: list[Mapping[str, Any]], display: Display) -> Iterator[str]:
    details: dict[str, str] = {}
    commands = set()
    for check in checks:
        earlier = details.setdefault(check["detail"], check["name"])
        is_repeat = earlier != check["name"] and check["status"] == UNKNOWN and len(check["detail"]) > 60
        yield f"{check['name']}: {check['status']} ({f'as {earlier}' if is_repeat else display.text(check['detail'])})"
        is_worth_a_look = check["status"] != OK or (check["has_findings"] and check["command"] not in commands)
        if check["command"] and is_worth_a_look:
            commands.add(check["command"])
            yield f"    {check['command'][:600]}"


def _is_vacant(check: Mapping[str, Any]) -> bool:
    return check["name"] in _NEED_ACTIVITY and check["status"] == OK and not check["has_findings"]


def _names(checks: list[Mapping[str, Any]]) -> str:
    return ", ".join(check["name"] for check in checks)
