"""The `agent-debug-skills` command: runs a skill's script or the demo, or installs the skills."""

import argparse
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import VERSION, cli
from ..display import output
from ..errors import WrongCall, did_you_mean

PACK = Path(__file__).resolve().parents[2]
PREFIX = "agent-debug-"
_INSTALLING = {
    "install": "Put the skills into a project, or update them.",
    "uninstall": "Remove the skills from a project. A file that you have edited or added stays.",
}


def skill_folders() -> dict[str, Path]:
    return {path.parent.name.removeprefix(PREFIX): path.parent for path in sorted(PACK.glob("skills/*/SKILL.md"))}


def main(argv: Sequence[str] | None = None) -> int:
    skills = skill_folders()
    parser = cli.Parser(
        prog="agent-debug-skills",
        description="Skills that show what an AI agent really did.",
        epilog=f"skills: {', '.join(skills)}\ninstall, uninstall [DIR]: add the skills to a project, or remove them\n"
        "demo [--shell]: run a sample agent on a private Postgres\n\nEach takes --help.",
    )
    parser.add_argument("command", help="a skill, install, uninstall or demo")
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    words = list(sys.argv[1:] if argv is None else argv)

    def dispatch(args: argparse.Namespace) -> int:
        name = args.command.removeprefix(PREFIX)
        if name in _INSTALLING:
            return _install(name, words[1:], list(skills.values()))
        if name == "demo":
            return _run_script(PACK / "examples/demo.py", words[1:])
        if name not in skills:
            known = [*skills, *_INSTALLING, "demo"]
            raise WrongCall(f"no command {name!r}{did_you_mean(name, known)}", f"use one of: {', '.join(known)}")
        os.environ[cli.LAUNCHED_AS] = f"{parser.prog} {name}"
        return _run_script(skills[name] / f"scripts/debug_{name.replace('-', '_')}.py", words[1:])

    return cli.run(parser, dispatch, words[:1] or ["--help"])


def _run_script(script: Path, arguments: list[str]) -> int:
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    runpy.run_path(str(script), run_name="__main__")
    return 0


def _install(name: str, argv: list[str], skills: list[Path]) -> int:
    from .installer import SKILL_HOMES, install, uninstall

    parser = cli.Parser(prog=f"agent-debug-skills {name}", description=_INSTALLING[name])
    parser.add_argument("dir", nargs="?", default=".", help="the project (default: here; ~ serves all your projects)")
    parser.add_argument(
        "--into",
        action="append",
        metavar="FOLDER",
        help=f"a skills folder in it, such as .cursor/skills; repeatable (default: {' and '.join(SKILL_HOMES)})",
    )
    args = parser.parse_args(argv)
    project = Path(args.dir).expanduser()
    homes = args.into or SKILL_HOMES
    lines = install(skills, PACK / "_shared", project, homes) if name == "install" else uninstall(project, homes)
    output.print_lines(lines)
    return 0
