"""The agents' health as a report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias

from _shared import times
from _shared.display.report import Field, Part, Report, Rows, Section, origin_with
from _shared.display.values import Record
from _shared.display.wording import Id, Joined, Line, Text, Verbatim
from _shared.errors import Unreadable
from _shared.settings import Backend

from .agents import ALERT, OK, UNKNOWN, Check, Health
from .detectors import NEED_ACTIVITY, TRENDS

CommandOf: TypeAlias = Callable[[Sequence[str]], str]  # from a skill's topic and arguments, a line to paste

_CHECK_CODES = {OK: 0, ALERT: 1, UNKNOWN: Unreadable.exit_code}
_LONG_DETAIL = 60  # characters


def report_of(backend: Backend, healths: Sequence[Health], done: Sequence[str], command_of: CommandOf) -> Report:
    """`done` are the actions that were taken."""
    statuses = [check.status for health in healths for check in health.checks.values() if check.counts]
    status = next((status for status in (ALERT, UNKNOWN, OK) if status in statuses), UNKNOWN)
    now = datetime.now(UTC)
    data = {"time": now, "status": status, "actions": done, "agents": [_data(health, command_of) for health in healths]}
    worst_first = sorted(healths, key=lambda health: -sum(check.status == ALERT for check in health.checks.values()))
    agents = Rows(
        [Section(_title(health), list(_agent_parts(health, command_of))) for health in worst_first],
        gap=lambda places, way_to_more: f"… {len(places):,} more agents; --agent shows one; {way_to_more}",
    )
    origin = {"source": f"{backend.root}, at {times.timestamp(now)}", "warnings": backend.warnings}
    review = Field("this is the present; for all that went wrong lately", Verbatim(command_of(["monitor", "--review"])))
    parts: list[Part] = [_status(status, statuses, healths), *done, agents, review]
    return Report(data, parts, _with_indexes(origin, healths), check_code=_CHECK_CODES[status])


def _with_indexes(origin: Mapping[str, Any], healths: Sequence[Health]) -> dict[str, Any]:
    """Agents may share a source. As in the review, `index` is the first one's."""
    abouts = [health.about_index for health in healths if health.about_index]
    warnings = dict.fromkeys(line for about in abouts for line in about["warnings"])
    notes = dict.fromkeys(line for about in abouts for line in about["notes"])
    index = next(({"index": about["index"]} for about in abouts if "index" in about), {})
    return origin_with(origin, warnings=warnings, notes=notes) | index


def _data(health: Health, command_of: CommandOf) -> dict[str, Any]:
    checks = [
        Record(
            name=name,
            status=check.status,
            detail=check.detail,
            command=command_of(check.next_skill) if check.next_skill else None,
            set_up=check.is_set_up,
            counts=check.counts,
            has_findings=check.has_findings,
            **check.values,
        )
        for name, check in health.checks.items()
    ]
    return {
        "agent": health.agent.name,
        "activity": health.activity,
        "last_activity": times.from_epoch(health.last_activity),
        "idle": health.is_idle,
        "hours": health.hours,
        "checks": checks,
        "not_checked": [{"name": name, "reason": reason} for name, reason in health.not_checked.items()],
    }


def _status(status: str, statuses: Sequence[str], healths: Sequence[Health]) -> Field:
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in (ALERT, UNKNOWN, OK))
    if status == ALERT or not all(health.is_idle for health in healths):
        return Field("status", f"{status} ({counts})")
    last = times.from_epoch(max(health.last_activity or 0 for health in healths))
    return Field("status", f"{'idle' if status == OK else status} ({counts}); last activity {times.age(last)}")


def _title(health: Health) -> Line:
    name = health.agent.name
    return Text("agent {}", Id(name)) if name else "all agents (none is named in the settings)"


def _agent_parts(health: Health, command_of: CommandOf) -> Iterator[Part]:
    only = "" if health.agent.name else "; no other log was read"
    yield Field("activity", Text("{:.300}{}", health.activity or "none could be read", only))
    idle = [name for name, check in health.checks.items() if health.is_idle and _is_vacant(name, check)]
    absent = [name for name, check in health.checks.items() if not check.is_set_up]
    if health.is_idle:
        last = times.from_epoch(health.last_activity)
        unchecked = f"; nothing to check for {', '.join(idle)}" if idle else ""
        yield Field("idle", Text("the last activity was {}, at {}{}", times.age(last), last, unchecked))
    shown = {name: check for name, check in health.checks.items() if name not in (*idle, *absent)}
    yield from _check_parts(shown, command_of)
    if absent:
        yield Field("not set up, so unknown", f"{', '.join(absent)} (--json says what each needs)")
    by_reason: dict[Line, list[str]] = {}
    for name, reason in health.not_checked.items():
        by_reason.setdefault(reason, []).append(name)
    if by_reason:
        each = (Text("{} ({:.150})", ", ".join(names), reason) for reason, names in by_reason.items())
        yield Field("not checked", Joined(*each, separator="; "))


def _check_parts(checks: Mapping[str, Check], command_of: CommandOf) -> Iterator[Part]:
    first_with: dict[str, str] = {}  # by a long reason for being unknown, the first check that gave it
    commands = set()
    for name, check in checks.items():
        detail = check.detail
        if check.status == UNKNOWN and isinstance(detail, str) and len(detail) > _LONG_DETAIL:
            first = first_with.setdefault(detail, name)
            detail = detail if first == name else f"as {first}"
        yield Field(name, Text("{} ({})", check.status, detail))
        command = command_of(check.next_skill) if check.next_skill else None
        if command and (check.status != OK or (check.has_findings and command not in commands)):
            commands.add(command)
            yield Text("    {}", Verbatim(command))


def _is_vacant(name: str, check: Check) -> bool:
    return name in (*NEED_ACTIVITY, *TRENDS) and check.status == OK and not check.has_findings
