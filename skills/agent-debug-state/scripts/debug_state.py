#!/usr/bin/env python3
"""Show how an input merges with a thread's persisted state, and why a key survived. Changes nothing."""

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

EXAMPLES = """examples:
  %(prog)s --thread-id T                       how its last real input merged
  %(prog)s --thread-id T --input '{"errors": []}'
  %(prog)s --thread-id T --key errors          every write to that key"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    flags.add_thread_flags(parser, required=True)
    parser.add_argument("--key", metavar="K", help="list the writes to this key: before, written, after")
    parser.add_argument("--limit", type=cli.positive, default=20, metavar="N", help="the newest N writes (default 20)")
    parser.add_argument("--merge", metavar="MODULE:FUNCTION", help="your own runtime's merge(persisted, incoming)")
    cli.add_backend_flags(parser)
    cli.add_output_flags(parser, check="a key is ignored, a reducer raises, or unfinished work would be discarded")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.display.report import Report
    from _shared.files.decoding import read_json_object
    from _shared.replay.reports import replayed, with_origin
    from _shared.replay.subject import open_subject
    from state_merge import key_writes, merges

    if args.key and args.input:
        raise WrongCall("--key lists recorded writes, and does not go with --input", "leave one of them out")
    incoming = read_json_object(args.input, "--input")

    def collect() -> Report:
        with open_subject(backend, flags.thread_choice(args)) as subject:
            found = key_writes.report(subject, args.key, args.limit) if args.key else merges.report(subject, incoming)
            return with_origin(found, subject.origin())

    return cli.show(args, replayed(collect, {"keys": {}, "writes": []}))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
