"""The results as a textfile for Prometheus's node exporter."""

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from _shared.files.new import replace_file

from .agents import ALERT, OK, UNKNOWN, Health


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
