"""For each skill: ready, or the first thing that it lacks."""

from collections.abc import Mapping
from dataclasses import dataclass

from _shared.activity.sources import Activity
from _shared.errors import SkillError
from _shared.events.selection import Selection
from _shared.logs.columns import columns_of_table
from _shared.settings import Backend

from .probes import Probed


@dataclass(frozen=True)
class Readiness:
    skill: str
    ready: bool
    missing: str | None = None
    remedy: str | None = None


# For a skill: what own tables must hold for it, and the fields of which one will do.
_COLUMNS = {
    "tokens": ("a table of usage", {"input_tokens", "output_tokens", "usage"}),
    "latency": ("a column of durations", {"seconds", "milliseconds", "call_id"}),
    **dict.fromkeys(("loops", "tool-calls", "claims"), ("a table of calls", {"tool"})),
}


def _activity(backend: Backend, found: Mapping[str, Probed]) -> tuple[str, set[str]]:
    """The name of its probe, and where discovered tables are its only record, their fields."""
    try:
        activity = Activity(backend, Selection())
        choice = activity.choice()
    except SkillError:
        return "logs" if "activity" in backend.settings or found["logs"].is_broken else "saver", set()
    tables = choice.found.tables if choice.found and found["traces"].remedy else ()
    fields = {field for table in tables for field in columns_of_table(table, activity.options.get("columns", {}))}
    return {"checkpoints": "saver", "traces": "traces"}.get(choice.kind, "logs"), fields


def readiness(backend: Backend, found: Mapping[str, Probed]) -> list[Readiness]:
    def code(*settings: str) -> str:
        return "functions in the settings" if backend.settings.keys() & set(settings) else "graph"

    activity, fields = _activity(backend, found)
    needs = {
        **{skill: [activity] for skill in ("search", "transcript", "failures", "latency")},
        "checkpoint": ["saver"],
        "state": ["saver", code("merge")],
        "thread-context": ["functions in the settings"]
        if "thread_fetcher" in backend.settings
        else ["saver", code("context_builder")],
        "pipeline": [code("stages")],
        "regressions": ["saver", "graph", "git"],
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
        if "graph" in names and skill in ("thread-context", "pipeline", "regressions"):
            names = [*names, "replay"]
        lacking = next((found[name] for name in names if found[name].remedy), None)
        if found["interpreter"].is_broken and skill not in ("permissions", "doctor"):
            lacking = found["interpreter"]
        elif lacking and lacking.remedy == found["database"].remedy:
            lacking = found["database"]
        elif not lacking and fields and skill in _COLUMNS and fields.isdisjoint(_COLUMNS[skill][1]):
            lacking = Probed(_COLUMNS[skill][0], "", "if there is one, set activity.table or activity.columns")
        results.append(Readiness(skill, False, lacking.name, lacking.remedy) if lacking else Readiness(skill, True))
    return results
