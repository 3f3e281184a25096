"""What was found, and which skills are ready, as a report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from _shared.activity.sources import Activity
from _shared.display.report import Field, Part, Report, Section
from _shared.display.wording import Line, Listed, Text, Verbatim
from _shared.errors import SkillError
from _shared.events.selection import Selection
from _shared.logs.columns import columns_of_table
from _shared.settings import Backend

from .probes import Probed

_ROOT_MARKERS = ("agent-debug.toml", "langgraph.json", "pyproject.toml", ".git")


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


def report_of(backend: Backend, found: Mapping[str, Probed], command: str, *, is_root_named: bool) -> Report:
    skills = readiness(backend, found)
    settings = [setting.origin for setting in backend.settings.values()]
    ready = sum(skill.ready for skill in skills)
    rest = "" if ready == len(skills) else "; the others may work in part, or with flags"
    records = [part for probed in found.values() if probed.setting for part in _record(probed, backend)]
    parts = [
        Field("settings", Listed(settings)),
        *(part for probed in found.values() if not probed.setting for part in _probed(probed)),
        Section("records: the setting in brackets names one, and false stops the search for it", records),
        Section(f"skills: {ready} of {len(skills)} ready{rest}", [_skill(skill, found) for skill in skills]),
        Field("settings to paste", Verbatim(f"{command} --print-config")),
    ]
    is_broken = bool(backend.warnings) or any(probed.is_broken for probed in found.values())
    return Report(
        {"root": str(backend.root), "settings": settings, "found": list(found.values()), "skills": skills},
        parts,
        {"warnings": backend.warnings},
        headline=Text("root: {} ({})", str(backend.root), "--backend" if is_root_named else _how_found(backend)),
        check_code=int(is_broken),
    )


def _how_found(backend: Backend) -> str:
    markers = [name for name in _ROOT_MARKERS if (backend.root / name).exists()]
    return f"by its {markers[0]}" if markers else "the working directory"


def _probed(probed: Probed) -> Iterator[Part]:
    yield Field(probed.name, Text("✗ {}", probed.found) if probed.is_broken else probed.found)
    if probed.is_broken or (probed.name == "versions" and probed.remedy):
        yield Field("    remedy", probed.remedy)


def _record(probed: Probed, backend: Backend) -> Iterator[Part]:
    switch = " = false" if probed.setting in backend.switched_off else ""
    yield Field(
        probed.name, Text("{}{} [{}{}]", "✗ " if probed.is_broken else "", probed.found, probed.setting, switch)
    )
    if probed.is_broken:
        yield Field("    remedy", probed.remedy)


def _skill(skill: Readiness, found: Mapping[str, Probed]) -> Line:
    if skill.ready:
        return f"✓ {skill.skill}: ready"
    is_said_above = any(probed.is_broken and probed.name == skill.missing for probed in found.values())
    return Text("✗ {}: needs {}; {:.150}", skill.skill, skill.missing, "see above" if is_said_above else skill.remedy)
