#!/usr/bin/env python3
"""Show what the skills find of your backend, and what each one still lacks. Reads only."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.backend.interpreter import restart_under_backend
from _shared.display import output
from _shared.errors import SkillError
from _shared.settings import find_backend

EXAMPLES = """examples:
  %(prog)s
  %(prog)s --backend ~/work/app --env-file .env.staging
  %(prog)s --db "$READ_ONLY_URL" --graph app.graph:graph --print-config"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    parser.add_argument("--print-config", action="store_true", help="a settings block for what was found")
    cli.add_backend_flags(parser)
    cli.add_output_flags(parser, check="something that is set or found does not work, or a setting is misspelt")
    return parser


def report(args: argparse.Namespace, command: Sequence[str]) -> int:
    from backend_checkup.config import config_lines
    from backend_checkup.probes import Probed, probe_all
    from backend_checkup.report import report_of

    backend = find_backend(vars(args))
    broken = {}
    try:
        if too_old := restart_under_backend(backend, command):
            backend = dataclasses.replace(backend, warnings=(*backend.warnings, too_old))
    except SkillError as error:  # the other skills stop here, which is what the user has come about
        broken["interpreter"] = Probed("interpreter", error.cause, error.remedy, is_broken=True)
    output.reserve_stdout()
    if args.print_config:
        output.print_lines([*(f"# {warning}" for warning in backend.warnings), *config_lines(backend)])
        return 0
    with output.progress("looking at the backend"):
        found = probe_all(backend, no_graph=args.no_graph) | broken
    again = cli.command_line(__file__, args, cli.BACKEND_FLAGS)
    return cli.show(args, report_of(backend, found, again, is_root_named=bool(args.backend)))


def main(argv: Sequence[str] | None = None) -> int:
    command = sys.argv if argv is None else [__file__, *argv]
    return cli.run(make_parser(), lambda args: report(args, command), argv)


if __name__ == "__main__":
    cli.leave(main())
