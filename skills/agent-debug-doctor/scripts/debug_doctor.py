#!/usr/bin/env python3
"""Show what the skills find of your backend, and what each one still lacks. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli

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


def main(argv: Sequence[str] | None = None) -> int:
    def report(args: argparse.Namespace) -> int:
        from backend_checkup.report import print_checkup

        return print_checkup(args, __file__, sys.argv if argv is None else [__file__, *argv])

    return cli.run(make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
