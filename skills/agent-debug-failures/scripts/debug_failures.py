#!/usr/bin/env python3
"""Show what goes wrong across threads, how often, and since when. Reads only."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.activity.flags import add_activity_flags
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s
  %(prog)s --by release
  %(prog)s --since 1h --check 5%%
  %(prog)s --file ~/.claude/projects/my-project --by tool"""


def threshold(text: str) -> str:
    """As `N` or `P%`. A fraction is a rate."""
    if re.fullmatch(r"0?\.\d+", text):
        return f"{float(text) * 100:g}%"
    if not re.fullmatch(r"\d+|\d+(\.\d+)?%", text):
        raise ValueError(f"{text!r} is neither a count such as 10 nor a rate such as 5%")
    return text


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    parser.add_argument("--by", metavar="KEY", help="split each group by a key of the metadata, `tool` or `model`")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="groups to list (default 10; JSON 100)")
    parser.add_argument(
        "--check",
        nargs="?",
        const="0",
        type=cli.checked(threshold),
        metavar="N|P%",
        help="exit 1 on more than N failures (default 0), or if more than P%% of the threads have one",
    )
    add_activity_flags(parser, check_window=None)
    cli.add_output_flags(parser, check=None)
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from failure_report.collect import failures

    return cli.show(args, failures(backend, args, __file__))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
