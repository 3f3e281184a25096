#!/usr/bin/env python3
"""Show which nodes of a pipeline really ran, from its OpenTelemetry spans. Reads only, except for `receive`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.activity.flags import TRACE_FLAGS, add_source_flags
from _shared.errors import WrongCall
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s --file traces.jsonl                      the only run in it, or a list of runs
  %(prog)s --file traces/ --thread-id 1711900000.000100
  %(prog)s --url http://localhost:16686 --trace-id 004d1d6a6649116b3a20e267e03accda
  %(prog)s --file traces.jsonl --span c879f7a1
  %(prog)s --thread-id GOOD --compare BAD
  %(prog)s receive -- python app.py                 collect spans into traces.jsonl; see receive --help"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--thread-id", help="every trace of this thread, session or conversation")
    which.add_argument("--trace-id", help="one trace, in hex or base64")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--runs", action="store_true", help="list the runs, even if there is only one")
    view.add_argument("--span", metavar="ID", help="one span's input, output and events; the start of an id will do")
    view.add_argument("--compare", nargs="+", metavar="ID", help="the path of another thread or trace, or of two")
    view.add_argument("--mermaid", action="store_true", help="the graph, with the path taken")
    view.add_argument("--unmapped", action="store_true", help="list the spans that map to no node")
    parser.add_argument("--nodes", nargs="+", metavar="NAME", help="the declared nodes: a,b,sub/c")
    parser.add_argument("--node", metavar="NAME", help="show only the runs of this node and of those inside it")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="the last N nodes, or N runs (default 20)")
    add_source_flags(parser, "trace files")
    cli.add_backend_flags(parser, database=False)
    cli.add_output_flags(parser, check="a run ended in an error or did not finish, or a requested tool never ran")

    receive = parser.add_subparsers(dest="command", metavar="COMMAND").add_parser(
        "receive",
        help="be an OTLP/HTTP endpoint on loopback, and append what arrives to a file",
        description="Be an OTLP/HTTP endpoint on loopback, and append what arrives to a file as OTLP/JSON lines.",
    )
    receive.add_argument("--out", default="traces.jsonl", metavar="FILE", help="default: traces.jsonl")
    receive.add_argument("--port", type=int, help="default: 4318, or any free one with a program; 0 for any")
    receive.add_argument("program", nargs="*", help="after --: run it with OTEL_EXPORTER_OTLP_* set, then stop")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.display import output
    from _shared.events.selection import Selection
    from trace_report.collect import Question, answer

    if args.command:
        raise WrongCall("receive takes none of the reading flags", "put `receive` first")
    question = Question(
        selection=Selection(
            thread_id=args.thread_id, since=args.since, **{flag: vars(args)[flag] for flag in TRACE_FLAGS}
        ),
        trace_id=args.trace_id,
        lists_runs=args.runs,
        span_id=args.span,
        compared=args.compare or (),
        mermaid=args.mermaid,
        unmapped=args.unmapped,
        declared_nodes=args.nodes or (),
        no_graph=args.no_graph,
        node=args.node,
        form=cli.form_of(args),
        command=cli.command_line(__file__, args, (*cli.BACKEND_FLAGS, *TRACE_FLAGS, "since", "thread_id", "trace_id")),
        pipeline_command=cli.command_line(__file__, args, cli.BACKEND_FLAGS, topic="pipeline"),
    )
    with output.progress("reading spans"):
        found = answer(backend, question)
    return cli.show(args, found)


def receive(args: argparse.Namespace) -> int:
    from trace_report.receiver import serve

    return serve(args.out, args.port, args.program)


def main(argv: Sequence[str] | None = None) -> int:
    if (sys.argv[1:] if argv is None else list(argv))[:1] == ["receive"]:
        return cli.run(make_parser(), receive, argv)
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
