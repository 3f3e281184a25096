#!/usr/bin/env python3
"""Show where an agent's tokens and money went, from its checkpoints, traces or logs. Reads only."""

import argparse
import dataclasses
import sys
import time
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.activity.flags import add_activity_flags, selection_of
from _shared.display import output
from _shared.errors import WrongCall
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s                                     the backend's threads
  %(prog)s --thread-id 1711930000.000700
  %(prog)s --by release --since 7d
  %(prog)s --file ~/.codex/sessions --since 7d --now last
  %(prog)s --file calls.csv --price my-model=3,15,0.3,3.75 --budget 200000 --check"""


def end_of_the_hour(text: str) -> float | None:
    return None if text == "last" else times.instant(text).timestamp()


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    limits = parser.add_argument_group("limits; the budget and the rates do not count cache reads")
    limits.add_argument("--budget", type=cli.positive, metavar="N", help="for one thread (default 500000)")
    limits.add_argument("--jump", type=cli.positive, metavar="N", help="context growth to flag (default 20000)")
    limits.add_argument("--ceiling", type=cli.positive, metavar="N", help="for the last hour (default 1000000)")
    limits.add_argument("--factor", type=float, default=3, help="the last 30 minutes over the baseline (default 3)")
    limits.add_argument(
        "--now",
        type=cli.checked(end_of_the_hour),
        default=time.time(),
        metavar="TIME|last",
        help="when the last hour ends; `last` is the last call (default: the clock)",
    )
    parser.add_argument(
        "--price",
        nargs="+",
        action="extend",
        metavar="MODEL=IN,OUT[,READ[,WRITE[,HOUR]]]",
        help="for a million tokens; the model may be a pattern (default: the list in genai-prices)",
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
    from _shared.activity.sources import Activity
    from _shared.analysis.prices import Prices
    from _shared.analysis.rules import Rules, token_limits
    from _shared.checks.releases import GitHistory
    from token_report.collect import read_facts, spending_in
    from token_report.report import report_of

    if args.by == "tool":
        cause = "tokens belong to model calls, not to tools"
        raise WrongCall(cause, "the context jumps name the results that cost most")
    form = cli.form_of(args)
    prices = Prices({**(backend.get("prices") or {}), **cli.pairs(args.price, "--price")})
    given = {"token_budget": args.budget, "token_jump": args.jump, "token_ceiling": args.ceiling}
    rules = Rules(
        by=args.by or None,
        show_secrets=args.show_secrets,
        tokens=dataclasses.replace(token_limits(given, backend.get), factor=args.factor),
        cost_of=prices.cost_of,
    )
    activity = Activity(backend, selection_of(args, with_metadata=True))
    with output.progress("reading calls", activity.coverage.progress):
        facts, smaller_jumps = read_facts(activity, rules, form)
    history = GitHistory(backend, facts, form)
    spent = spending_in(facts, smaller_jumps, prices, args.now, form, history)
    return cli.show(args, report_of(spent, facts, activity, form, history))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
