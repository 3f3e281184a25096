#!/usr/bin/env python3
"""Check what an agent says that it wrote or sent against files, tables and the audit log. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.activity.flags import add_activity_flags, selection_of
from _shared.display import output
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s                                     what the backend's threads claim
  %(prog)s --thread-id night-tickets --role agent
  %(prog)s --file session.jsonl --root ~/project
  %(prog)s --claims claims.jsonl --check

a claims file has a line for each:
  {"path": "out/report.md", "time": "2026-03-31T03:00Z"}
  {"table": "orders", "key": {"id": 42}, "values": {"status": "refunded"}}
  {"check": "email", "values": {"to": "ana@example.com"}}"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    parser.add_argument(
        "--claims", dest="claim_files", nargs="+", metavar="FILE", help="JSON lines, in place of activity"
    )
    parser.add_argument("--root", metavar="DIR", help="where relative paths start (default: the backend's folder)")
    parser.add_argument(
        "--within", type=cli.checked(times.duration), help="how long before its claim a write may be (15m)"
    )
    parser.add_argument("--role", help="the agent's database role: other roles' audited writes are left out")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="claims to list (default 15; JSON all)")
    add_activity_flags(parser)
    cli.add_output_flags(parser, check="a claim is contradicted")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from claim_report.collect import Question, check_claims
    from claim_report.report import report_of

    question = Question(
        selection=selection_of(args, must_be_current=True),
        claim_files=args.claim_files,
        root=Path(args.root).expanduser().absolute() if args.root else None,
        within=args.within.total_seconds() if args.within else None,
        role=args.role,
    )
    with output.progress("checking claims"):
        verdicts = check_claims(backend, question)
    return cli.show(args, report_of(verdicts, cli.form_of(args), backend.warnings))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
