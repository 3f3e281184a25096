#!/usr/bin/env python3
"""Show a chat thread as stored, beside what the model gets. No model is called, and nothing is changed."""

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
  %(prog)s --thread-id T                       the last model call
  %(prog)s --thread-id T --call 2 --find 'my address'
  %(prog)s --thread-id T --input '{"messages": [{"role": "user", "content": "and then?"}]}'"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    flags.add_thread_flags(parser, required=True)
    parser.add_argument("--call", type=cli.positive, default=1, metavar="N", help="the Nth model call from the end")
    parser.add_argument("--node", metavar="N", help="a model call of this node")
    parser.add_argument("--find", metavar="TEXT", help="is this text stored, and is it sent?")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="messages to list (default 30)")
    flags.add_run_flags(parser)
    parser.add_argument("--thread-fetcher", metavar="MODULE:FUNCTION", help="your own fetch(thread_id) -> messages")
    parser.add_argument("--context-builder", metavar="MODULE:FUNCTION", help="your own build(messages) -> request")
    cli.add_backend_flags(parser)
    cli.add_output_flags(parser, check="tool calls and results do not pair up, or the --find text is not sent")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.display.report import Report
    from _shared.replay.reports import at_version, replayed
    from model_context import comparison
    from model_context.reconstruction import WantedCall, reconstruct

    wanted = WantedCall(flags.thread_choice(args), args.call, args.node, bool(args.graph), flags.run_options(args))
    empty = {"stored": 0, "sent": []}

    def collected(code: Backend) -> Report:
        return replayed(lambda: comparison.report(reconstruct(code, wanted), args.find, args.limit), empty)

    return cli.show(args, at_version(backend, args.at, collected))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
