#!/usr/bin/env python3
"""Show what goes wrong across threads, how often, and since when. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.activity.flags import SOURCE_FLAGS, add_activity_flags, selection_of
from _shared.settings import Backend
from failure_report.thresholds import threshold

EXAMPLES = """examples:
  %(prog)s
  %(prog)s --by release
  %(prog)s --since 1h --check 5%%
  %(prog)s --file ~/.claude/projects/my-project --by tool"""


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
    from _shared.activity.sources import Activity
    from _shared.analysis.rules import Rules
    from failure_report.collect import failure_report

    activity = Activity(backend, selection_of(args, with_metadata=True))
    rules = Rules(by=args.by, show_secrets=args.show_secrets)
    opener = cli.command_line(__file__, args, SOURCE_FLAGS, topic="transcript")
    return cli.show(args, failure_report(activity, rules, cli.form_of(args), args.check, opener))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
