"""The monitor's data for others to read: as a page, and as a textfile for Prometheus's node exporter."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from _shared import times
from _shared.display.pages import Html, bar_chart, page, tag
from _shared.display.text import cut
from _shared.files.new import replace_file

from .agents import ALERT, OK, UNKNOWN, Health

_LOOKS = {ALERT: "bad", UNKNOWN: "warn", OK: "good"}


def render(data: Mapping[str, Any]) -> str:
    """`data` is the masked JSON report."""
    status = tag(
        "p", "Status: ", tag("b", data["status"], kind=_LOOKS[data["status"]]), f" at {_minute(data['time'])} UTC"
    )
    return page("Agent monitor", data, [status, *(part for agent in data["agents"] for part in _agent(agent))])


def _agent(agent: Mapping[str, Any]) -> Iterator[Html]:
    yield tag("h2", f"Agent {cut(agent['agent'], 100)}" if agent["agent"] else "All agents")
    yield tag("p", cut(agent["activity"] or "no activity could be read"), kind="dim")
    if agent["idle"]:
        yield tag("p", f"Idle: the last activity was at {_minute(agent['last_activity'])} UTC", kind="warn")
    for check in sorted(agent["checks"], key=lambda check: list(_LOOKS).index(check["status"])):
        status = tag(
            "span", check["status"] if check["set_up"] else "not set up", kind=f"tag {_LOOKS[check['status']]}"
        )
        is_worth_a_look = check["command"] and (check["status"] != OK or check["has_findings"])
        command = tag("pre", check["command"], kind="dim") if is_worth_a_look else None
        looks = "card marked" if check["status"] == ALERT else "card"
        yield tag("div", tag("b", check["name"]), status, " ", cut(check["detail"], 1000), command, kind=looks)
    for check in agent["not_checked"]:
        yield tag("p", f"{check['name']}: not checked, as {cut(check['reason'])}", kind="dim")
    if hours := agent["hours"]:
        yield _chart("Failures an hour", hours, "failures", "{:,}".format, "bad")
        yield _chart("Tokens an hour", hours, "tokens", "{:,}".format)
        yield _chart("Latency: p95 of tool and model calls", hours, "p95", times.elapsed)


def _chart(
    title: str, hours: Sequence[Mapping[str, Any]], field: str, spell: Callable[[Any], str], kind: str = ""
) -> Html:
    bars = [(hour[field] or 0, f"{_minute(hour['start'])}: {spell(hour[field])}") for hour in hours]
    top = max(value for value, _ in bars)
    caption = f"{title}, at most {spell(top)}" if top else f"{title}: none recorded"
    return bar_chart(caption, bars, (_minute(hours[0]["start"]), "now"), kind)


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")


def write_prometheus(path: Path, healths: Sequence[Health]) -> None:
    """A stale textfile goes on being served, so the time of the run is a value to alert on."""
    series: dict[str, list[str]] = defaultdict(list)
    for health in healths:
        agent = _label("agent", health.agent.name or "all")
        series["last_run_timestamp_seconds"].append(f"{{{agent}}} {time.time():.0f}")
        for name, check in health.checks.items():
            for status in (OK, ALERT, UNKNOWN):
                labels = ",".join((agent, _label("check", name.replace(" ", "_")), _label("status", status)))
                series["check"].append(f"{{{labels}}} {check.status == status:d}")
            for metric, value in check.values.items():
                if value is not None:
                    series[metric].append(f"{{{agent}}} {value:.0f}")
    lines = []
    for metric, rows in series.items():
        lines += [f"# TYPE agent_debug_{metric} gauge", *(f"agent_debug_{metric}{row}" for row in rows)]
    replace_file(path, "\n".join(lines) + "\n", 0o644)  # the exporter is another user


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{escaped}"'
