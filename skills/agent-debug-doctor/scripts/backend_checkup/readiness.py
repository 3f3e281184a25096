"""For each skill: ready, or the first thing that it lacks."""

from collections.abc import Mapping
from dataclasses import dataclass

from _shared.activity.sources import Activity
from _shared.errors import SkillError
from _shared.events.selection import Selection
from _shared.settings import Backend

from .probes import Probed


@dataclass(frozen=True)
class Readiness:
    skill: str
    ready: bool
    missing: str | None = None
    remedy: str | None = None


def _probe_of_activity(backend: Backend) -> str:
    try:
        kind = Activity(backend, Selection()).choice().kind
    except SkillError:
        return "logs" if "activity" in backend.settings else "saver"
    return {"checkpoints": "saver", "traces": "traces"}.get(kind, "logs")


def readiness(backend: Backend, found: Mapping[str, Probed]) -> list[Readiness]:
    def code(*settings: str) -> str:
        return "functions in the settings" if backend.settings.keys() & set(settings) else "graph"

    activity = _probe_of_activity(backend)
    needs = {
        **{skill: [activity] for skill in ("search", "transcript", "failures", "latency")},
        "checkpoint": ["saver"],
        "state": ["saver", code("merge")],
        "thread-context": ["functions in the settings"]
        if "thread_fetcher" in backend.settings
        else ["saver", code("context_builder")],
        "pipeline": [code("stages")],
        "resume": ["saver", "graph"],
        "cache": ["caches"],
        "trace": ["traces"],
        "loops": [activity],
        "tool-calls": [activity, "jsonschema"],
        "tokens": [activity],
        "locks": ["locks"],
        "permissions": [],
        "db-writes": ["audit"],
        "claims": [activity],
        "monitor": [activity, "progress", "audit"],
        "dap": ["debug adapters"],
        "doctor": [],
    }
    results = []
    for skill, names in needs.items():
        if "graph" in names and skill in ("thread-context", "pipeline"):
            names = [*names, "replay"]
        lacking = next((found[name] for name in names if found[name].remedy), None)
        if found["interpreter"].is_broken and skill not in ("permissions", "doctor"):
            lacking = found["interpreter"]
        elif lacking and lacking.remedy == found["database"].remedy:
            lacking = found["database"]
        results.append(Readiness(skill, False, lacking.name, lacking.remedy) if lacking else Readiness(skill, True))
    return results
