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
from _shared.replay import flags
from _shared.settings import Backend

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
    what.add_argument("--route", "--route-after", metavar="N", help="run only the routing after this node")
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
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.replay.printing import replayed
    from pipeline_run import regression
    from pipeline_run.collect import collect

    display = cli.display_for(args)
    if args.write_test:
        return cli.show(
            args, replayed(lambda: regression.write(args, lambda: collect(backend, args, display)), {"steps": []})
        )
    return cli.show(args, replayed(lambda: collect(backend, args, display)[0], {"steps": []}))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
