#!/usr/bin/env python3
"""Show where an agent's tokens and money went, from its checkpoints, traces or logs. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.activity.flags import add_activity_flags
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s                                     the backend's threads of the last 24 hours
  %(prog)s --thread-id 1711930000.000700
  %(prog)s --by release --since 7d
  %(prog)s --file ~/.codex/sessions --since 7d --now last
  %(prog)s --file calls.csv --price my-model=3,15,0.3,3.75 --budget 200000 --check"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    limits = parser.add_argument_group("limits; the budget and the rates do not count cache reads")
    limits.add_argument("--budget", type=cli.positive, metavar="N", help="for one thread (default 500000)")
    limits.add_argument("--jump", type=cli.positive, metavar="N", help="context growth to flag (default 20000)")
    limits.add_argument("--ceiling", type=cli.positive, metavar="N", help="for the last hour (default 1000000)")
    limits.add_argument("--factor", type=float, default=3, help="the last 30 minutes over the baseline (default 3)")
    limits.add_argument(
        "--now",
        type=cli.checked(lambda text: text if text == "last" else times.instant(text)),
        metavar="TIME|last",
        help="when the last hour ends; `last` is the last call (default: the clock)",
    )
    parser.add_argument(
        "--price",
        nargs="+",
        action="extend",
        metavar="MODEL=IN,OUT[,READ[,WRITE]]",
        help="for a million tokens; the model may be a pattern (default: genai-prices, if installed)",
    )
    parser.add_argument(
        "--by", metavar="KEY", help="add them up by this key of the runs' metadata too, such as release"
    )
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="rows in each list (default 5; JSON 100)")
    add_activity_flags(parser)
    cli.add_output_flags(
        parser, check="a jump is flagged, or the budget, the baseline's multiple or the ceiling is passed"
    )
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from token_report.collect import print_tokens

    return print_tokens(backend, args)


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
