#!/usr/bin/env python3
"""Tell whether a path is missing, or a user cannot reach it, and what blocks them. Reads only."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.display import output
from _shared.errors import SkillError, WrongCall
from _shared.settings import find_backend

EXAMPLES = """examples:
  %(prog)s --path var/reports/night.md --user agent --need write
  %(prog)s --path config.yaml --pid 4242                 as that process, from its folder and its mounts
  %(prog)s --path bin/tick.sh --user root www-data agent --need execute
  %(prog)s --path var --user agent --need write --tree"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    parser.add_argument("--path", required=True)
    parser.add_argument("--user", nargs="+", action="extend", metavar="NAME|UID[:GID]", help="default: you")
    parser.add_argument("--pid", nargs="+", action="extend", type=cli.positive, help="a running process's identity")
    parser.add_argument(
        "--need",
        choices=("read", "write", "execute"),
        default="read",
        help="default read; to write a missing file, or a folder, is to create a file there",
    )
    parser.add_argument("--tree", action="store_true", help="also what they do not own or cannot use below it")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="of those (default 20)")
    parser.add_argument("--backend", metavar="DIR", help="where a relative --path starts (default: here)")
    cli.add_output_flags(parser, check="someone is not allowed, or with --tree cannot use something")
    return parser


def report(args: argparse.Namespace) -> int:
    from path_report.report import Question, report_access

    with contextlib.suppress(SkillError, OSError):  # it reads no setting, and the folder may be the one that is closed
        output.print_warnings(find_backend({"backend": args.backend}).warnings)
    if not args.path:
        raise WrongCall("--path is empty", "give it a value; is a shell variable unset?")
    path = os.path.join(os.path.abspath(args.backend), args.path) if args.backend else args.path
    question = Question(path, args.need, args.user or (), args.pid or (), args.tree, limit=args.limit or 20)
    with output.progress("walking the tree"):
        access = report_access(question)
    return cli.show(args, access)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run(make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
