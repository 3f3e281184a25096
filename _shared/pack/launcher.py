"""The `agent-debug-skills` command: runs a skill's script or the demo, or installs the skills."""

import argparse
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import cli
from ..display import output
from ..errors import WrongCall, did_you_mean

PACK = Path(__file__).resolve().parents[2]
PREFIX = "agent-debug-"


def skill_folders() -> dict[str, Path]:
    return {path.parent.name.removeprefix(PREFIX): path.parent for path in sorted(PACK.glob("skills/*/SKILL.md"))}


def main(argv: Sequence[str] | None = None) -> int:
    skills = skill_folders()
    parser = cli.Parser(
        prog="agent-debug-skills",
        description="Skills that show what an AI agent really did.",
        epilog=f"skills: {', '.join(skills)}\ninstall [DIR]: put the skills into a project\n"
        "demo [--shell]: run a sample agent on a private Postgres\n\nEach takes --help.",
    )
    parser.add_argument("command", help="a skill, install or demo")
    words = list(sys.argv[1:] if argv is None else argv)

    def dispatch(args: argparse.Namespace) -> int:
        name = args.command.removeprefix(PREFIX)
        if name == "install":
            return _install(words[1:], list(skills.values()))
        if name == "demo":
            return _run_script(PACK / "examples/demo.py", words[1:])
        if name not in skills:
            known = [*skills, "install", "demo"]
            raise WrongCall(f"no command {name!r}{did_you_mean(name, known)}", f"use one of: {', '.join(known)}")
        os.environ[cli.LAUNCHED_AS] = f"{parser.prog} {name}"
        return _run_script(skills[name] / f"scripts/debug_{name.replace('-', '_')}.py", words[1:])

    return cli.run(parser, dispatch, words[:1] or ["--help"])


def _run_script(script: Path, arguments: list[str]) -> int:
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")
    return 0


def _install(argv: list[str], skills: list[Path]) -> int:
    from .installer import install

    parser = cli.Parser(prog="agent-debug-skills install", description="Put the skills into a project, or update them.")
    parser.add_argument("dir", nargs="?", default=".", help="the project (default: here; ~ serves all your projects)")
    project = Path(parser.parse_args(argv).dir).expanduser()
    output.print_text(install(skills, PACK / "_shared", project))
    return 0
