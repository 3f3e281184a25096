#!/usr/bin/env python3
"""Tell whether an agent repeats itself, from its checkpoints, traces or logs. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.activity.flags import FLAGS, add_activity_flags, selection_of
from _shared.display import output
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s                                     the backend's threads
  %(prog)s --file ~/.claude/projects/my-project --since 2d
  %(prog)s --table tool_calls --column run=job_id --allow 'poll_*=100'
  %(prog)s --file calls.csv --rule similar"""


def fraction(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1; give a number such as 0.8")
    return float(text)


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    rule = parser.add_argument_group("the rule")
    rule.add_argument(
        "--rule",
        choices=("same", "similar"),
        default="same",
        help="same: call and result, or error (default); similar: tool and like arguments, whatever the result",
    )
    rule.add_argument("--more-than", type=cli.positive, default=5, metavar="N", help="a loop (default 5)")
    rule.add_argument("--warn-at", type=cli.positive, default=4, metavar="N", help="a warning (default 4)")
    rule.add_argument("--window-calls", type=cli.positive, default=30, metavar="N", help="within N calls (default 30)")
    rule.add_argument("--window", type=cli.checked(times.duration), default="10m", help="or this time (default 10m)")
    rule.add_argument(
        "--similarity", type=fraction, default=0.8, metavar="0..1", help="for --rule similar (default 0.8)"
    )
    rule.add_argument("--allow", nargs="+", action="extend", metavar="TOOL=N", help="a polling tool may repeat N times")
    rule.add_argument("--across-turns", action="store_true", help="go on counting after a user's message or a new tick")
    parser.add_argument(
        "--limit", type=cli.positive, metavar="N", help="loops and threads to list (default 8; JSON 100)"
    )
    add_activity_flags(parser)
    cli.add_output_flags(parser, check="there is a loop; a warning is not one")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.activity.sources import Activity
    from _shared.analysis.rules import LoopRule, allowances_of
    from loop_report.collect import read_facts
    from loop_report.report import report_of

    rule = LoopRule(
        more_than=args.more_than,
        warn_at=args.warn_at,
        calls=args.window_calls,
        seconds=args.window.total_seconds(),
        allowances=allowances_of({**(backend.get("loop_allowances") or {}), **cli.pairs(args.allow, "--allow")}),
        across_turns=args.across_turns,
        similarity=args.similarity if args.rule == "similar" else None,
    )
    activity = Activity(backend, selection_of(args))
    with output.progress("reading calls", activity.coverage.progress):
        facts = read_facts(activity, rule)
    command = cli.command_line(__file__, args, (*FLAGS, "thread_id"))
    return cli.show(args, report_of(facts, activity, cli.form_of(args), command))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
