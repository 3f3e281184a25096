"""From the flags to a printed report."""

import argparse
import dataclasses
from collections.abc import Sequence

from _shared import cli
from _shared.backend.guard.account import guard_lines
from _shared.backend.interpreter import restart_under_backend
from _shared.display import Display, output
from _shared.display.text import escape, listed
from _shared.errors import SkillError
from _shared.settings import find_backend

from .config import config_lines
from .probes import Finding, probe_all
from .readiness import readiness


def print_checkup(args: argparse.Namespace, script: str, command: Sequence[str]) -> int:
    backend, interpreter = find_backend(vars(args)), None
    try:
        if too_old := restart_under_backend(backend, command):
            backend = dataclasses.replace(backend, warnings=(*backend.warnings, too_old))
    except SkillError as error:  # the other skills stop here, which is what the user has come about
        interpreter = Finding("interpreter", error.cause, error.remedy, is_broken=True)
    output.reserve_stdout()
    if args.print_config:
        output.print_whole("\n".join(map(escape, [*(f"# {it}" for it in backend.warnings), *config_lines(backend)])))
        return 0
    with output.progress("looking at the backend"):
        found = probe_all(backend, args) | ({"interpreter": interpreter} if interpreter else {})
    skills, display = readiness(backend, found), Display(args.show_secrets)
    if interpreter:
        stopped = {"ready": False, "missing": interpreter.name, "remedy": interpreter.remedy}
        skills = [it if it.skill in ("permissions", "doctor") else dataclasses.replace(it, **stopped) for it in skills]  # type: ignore[arg-type]
    markers = [
        name
        for name in ("agent-debug.toml", "langgraph.json", "pyproject.toml", ".git")
        if (backend.root / name).exists()
    ]
    origin = "--backend" if args.backend else f"by its {markers[0]}" if markers else "the working directory"
    settings = [it.origin for it in backend.settings.values()]
    lines = [f"root: {display.text(str(backend.root))} ({origin})", f"settings: {listed(settings)}"]
    lines += [f"warning: {display.text(it)}" for it in backend.warnings[:10]]
    for it in found.values():
        lines.append(f"{it.name}: {'✗ ' * it.is_broken}{display.text(it.found)}")
        lines += [f"    remedy: {display.text(it.remedy or '')}"] * (
            it.is_broken or (it.name == "versions" and bool(it.remedy))
        )
    lines += guard_lines(display)
    rest = "" if all(it.ready for it in skills) else "; the others may work in part, or with flags"
    lines.append(f"--- skills: {sum(it.ready for it in skills)} of {len(skills)} ready{rest} ---")
    for skill in skills:
        remedy = (
            "see above"
            if skill.missing in found and found[skill.missing].is_broken
            else display.text(skill.remedy or "", 150)
        )
        lines.append(f"✓ {skill.skill}: ready" if skill.ready else f"✗ {skill.skill}: needs {skill.missing}; {remedy}")
    lines.append(f"settings to paste: {cli.command_line(script, args, cli.BACKEND_FLAGS)} --print-config")
    data = {"root": str(backend.root), "settings": settings, "warnings": backend.warnings}
    cli.print_report(args, {**data, "found": list(found.values()), "skills": skills}, lines)
    return int(args.check and bool(backend.warnings or any(it.is_broken for it in found.values())))
