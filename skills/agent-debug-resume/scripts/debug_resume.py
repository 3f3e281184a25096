#!/usr/bin/env python3
"""Tell whether threads can go on under today's code, and print a script that mends a broken history. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.errors import WrongCall
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s                                  every thread that waits, failed, stopped or holds a broken history
  %(prog)s --check                          before a deploy
  %(prog)s --thread-id T
  %(prog)s --thread-id T --repair > repair.py"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    parser.add_argument("--thread-id", metavar="T", help="one thread; the start of its id will do")
    parser.add_argument("--repair", action="store_true", help="print a script that mends this thread's history")
    parser.add_argument(
        "--accept-loss",
        nargs="+",
        action="extend",
        default=[],
        metavar="NODE",
        help="with --repair: this node's work under way may be lost, or run again",
    )
    parser.add_argument("--since", type=cli.checked(times.instant), help="threads last active since: 2h, or a time")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="threads to list (default 10; JSON all)")
    cli.add_backend_flags(parser)
    cli.add_output_flags(parser, check="a thread is blocked; 3 if none is, but one is unknown")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.display import output
    from resume_check import repair
    from resume_check.report import Question, check_threads

    if args.repair:
        if not args.thread_id or args.json or args.raw_json or args.no_graph:
            raise WrongCall("--repair prints a script for one thread", "give --thread-id, and no --json or --no-graph")
        output.print_whole(repair.script(backend, args.thread_id, args.accept_loss))
        return 0
    if args.accept_loss:
        raise WrongCall("--accept-loss goes with --repair", "add --repair, or leave it out")
    question = Question(args.thread_id, args.since, args.no_graph)
    command = cli.command_line(__file__, args, cli.BACKEND_FLAGS)
    return cli.show(args, check_threads(backend, question, cli.form_of(args), command))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
