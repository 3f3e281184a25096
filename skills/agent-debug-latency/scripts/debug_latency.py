#!/usr/bin/env python3
"""Show what is slow, by node, tool and model, and since when. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.activity.flags import add_activity_flags, selection_of
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s
  %(prog)s --by release
  %(prog)s --thread-id T
  %(prog)s --source traces --since 6h"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    parser.add_argument("--by", metavar="KEY", help="split each row by a key of the metadata, `tool` or `model`")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="rows of each kind (default 8; JSON 100)")
    add_activity_flags(parser, check_window=None)
    cli.add_output_flags(parser, check="something has become slower, and stayed so")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.activity.sources import Activity
    from _shared.analysis.rules import Rules
    from latency_report.collect import latency_report

    activity = Activity(backend, selection_of(args, with_metadata=True))
    rules = Rules(by=args.by, show_secrets=args.show_secrets)
    return cli.show(args, latency_report(activity, rules, cli.form_of(args)))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
