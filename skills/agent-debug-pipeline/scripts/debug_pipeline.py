#!/usr/bin/env python3
"""Run one node, a range or a whole graph on an input or on a copy of a thread's state. External calls are off."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.errors import WrongCall
from _shared.replay import flags
from _shared.settings import Backend
from pipeline_run.plan import Mode, Plan

EXAMPLES = """examples:
  %(prog)s --list
  %(prog)s --node parse --input '{"user_input": "where is order A-1001?"}'
  %(prog)s --thread-id T --node supervisor --set 'entities={"account_id": "acct_1"}'
  %(prog)s --thread-id T --from parse --to supervisor --mock app.crm:find_account=null
  %(prog)s --thread-id T --resume true
  %(prog)s --thread-id T --node supervisor --write-test tests/test_supervisor.py"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--list", action="store_true", help="show the nodes and edges")
    what.add_argument("--node", metavar="N", help="run this node alone; outer/inner for one in a subgraph")
    what.add_argument("--from", dest="first", metavar="A", help="start at this node")
    what.add_argument("--route", metavar="N", help="run only the routing after this node")
    what.add_argument("--resume", metavar="VALUE", help="answer the question that the thread waits on; JSON or text")
    parser.add_argument("--write-test", metavar="FILE", help="with --node: write a pytest file that replays this step")
    parser.add_argument("--to", dest="last", metavar="B", help="stop after this node")
    flags.add_thread_flags(parser, required=False)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="replace a key; JSON or text")
    flags.add_run_flags(parser)
    parser.add_argument(
        "--run-tool", action="append", default=[], metavar="NAME", help="really run it, under the guard"
    )
    parser.add_argument(
        "--live", action="store_true", help="lift the guard: real models, tools, connections and writes"
    )
    parser.add_argument("--stages", metavar="MODULE:ATTRIBUTE", help="your own runtime's stages, in order")
    cli.add_backend_flags(parser)
    cli.add_output_flags(parser, check="a step fails, or the run is cut short")
    parser.add_argument(
        "--check-record",
        action="store_true",
        help="exit 1 if a step differs from the thread's record in update, route, error or the size of its request",
    )
    return parser


def refuse_misfits(args: argparse.Namespace) -> None:
    if (args.checkpoint_id or args.subgraph) and not args.thread_id:
        raise WrongCall("--checkpoint-id and --subgraph are of a thread", "add --thread-id")
    if args.resume is not None and (not args.thread_id or args.subgraph or args.input or args.set):
        raise WrongCall(
            "--resume answers a whole thread as it is", "give --thread-id, and no --subgraph, --input or --set"
        )
    if args.write_test and not (args.thread_id and args.node and not args.live):
        raise WrongCall("--write-test is for one step of a thread", "give --thread-id and --node, and no --live")
    if args.check_record and (not args.thread_id or args.list):
        raise WrongCall("--check-record compares a replay with a thread", "give --thread-id, and no --list")
    if args.live and args.at is not None:
        raise WrongCall("--live would let an old release's code change today's data", "leave --at or --live out")
    if args.last and (args.node or args.route):
        raise WrongCall("--to goes with --from", "use --from A --to B")
    if not (args.list or args.thread_id or args.input or (args.set and (args.node or args.first or args.route))):
        raise WrongCall("there is no state to run on", "give --input or --thread-id; --list shows the nodes")


def plan_of(args: argparse.Namespace) -> Plan:
    asked = {
        Mode.LIST: args.list,
        Mode.NODE: args.node,
        Mode.RANGE: args.first,
        Mode.ROUTE: args.route,
        Mode.RESUME: args.resume is not None,
        Mode.NEW_TURN: args.input is not None,
    }
    return Plan(
        mode=next((mode for mode, is_asked in asked.items() if is_asked), Mode.LAST_TURN),
        first=args.node or args.first or args.route,
        last=args.last,
        answer=None if args.resume is None else flags.json_or_text(args.resume),
        sets={key: flags.json_or_text(value) for key, value in cli.pairs(args.set, "--set").items()},
        thread=flags.thread_choice(args) if args.thread_id else None,
        options=flags.run_options(args, real_tools=args.run_tool, live=args.live),
        no_graph=args.no_graph,
        checks_errors=args.check,
        checks_record=args.check_record,
    )


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.display.report import Report
    from _shared.replay.reports import at_version, replayed
    from pipeline_run import collect

    refuse_misfits(args)
    plan = plan_of(args)
    args.check |= args.check_record

    def collected(code: Backend) -> Report:
        if args.write_test:
            return collect.write_test(code, plan, args.write_test, show_secrets=args.show_secrets)
        return replayed(lambda: collect.report(code, plan), {"steps": []})

    return cli.show(args, at_version(backend, args.at, collected))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
