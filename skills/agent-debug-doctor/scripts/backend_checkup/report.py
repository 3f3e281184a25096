"""What was found, and which skills are ready, as a report."""

from collections.abc import Iterator, Mapping

from _shared.display.report import Field, Part, Report, Section
from _shared.display.wording import Line, Listed, Text, Verbatim
from _shared.settings import Backend

from .probes import Probed
from .readiness import Readiness, readiness

_ROOT_MARKERS = ("agent-debug.toml", "langgraph.json", "pyproject.toml", ".git")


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
