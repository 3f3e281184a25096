#!/usr/bin/env python3
"""Replay recorded steps with two versions of the code, and show what a change does to them. No model is called."""

import argparse
import functools
import os
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli, times
from _shared.errors import WrongCall
from _shared.events.selection import Selection
from _shared.host.processes import cores
from _shared.replay import flags
from _shared.settings import Backend
from regression_check.plan import Plan

if TYPE_CHECKING:
    from regression_check.groups import Example

EXAMPLES = """examples:
  %(prog)s
  %(prog)s --against v1.4.0 --since 7d --all
  %(prog)s --all --cluster tcp://scheduler:8786
  %(prog)s --run-tool lookup_order
  %(prog)s --against origin/main --file tests/threads --check --accept agent:request
  %(prog)s --bisect v1.4.0 --thread-id T --node supervisor"""
_ACCEPTABLE = ("route", "update", "error", "request", "fixed")
_PASSED_ON = (*cli.BACKEND_FLAGS, "config", "context")


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--against", default="HEAD", metavar="REF", help="the code before the change (default HEAD)")
    what.add_argument("--bisect", metavar="GOOD", help="find the commit after GOOD that broke a step of --thread-id")
    what.add_argument(
        "--list-threads", action="store_true", help="only print the ids of the threads that it would take"
    )
    parser.add_argument("--node", metavar="N", help="only this node's steps; outer/inner for one in a subgraph")
    parser.add_argument(
        "--accept",
        nargs="+",
        action="extend",
        default=[],
        metavar="NODE:KIND",
        help=f"for --check, a difference that is meant; KIND is one of {', '.join(_ACCEPTABLE)}",
    )
    parser.add_argument(
        "--run-tool", action="append", default=[], metavar="NAME", help="really run it, under the guard"
    )
    parser.add_argument("--config", metavar="JSON|@FILE", help="`configurable` values, on top of each thread's own")
    parser.add_argument("--context", metavar="JSON|@FILE", help="the graph's runtime context")
    parser.add_argument(
        "--mock", action="append", default=[], metavar="MODULE:FUNCTION=VALUE", help="a fixed result, in both versions"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--processes", type=cli.positive, metavar="N", help="at work at once (default: one a core)")
    cli.add_cluster_flag(where, "replay")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="rows of each kind in the text (default 30)")
    threads = parser.add_argument_group("the threads (default: all if they have few steps, else a sample)")
    threads.add_argument("--all", action="store_true", help="no sample: every one")
    threads.add_argument("--thread-id", metavar="T", help="one thread; the start of its id will do")
    threads.add_argument("--since", type=cli.checked(times.instant), metavar="AGE|TIME", help="active since then")
    threads.add_argument("--until", type=cli.checked(times.instant), metavar="AGE|TIME", help="active before then")
    threads.add_argument("--meta", nargs="+", action="extend", metavar="KEY=VALUE", help="with a run of this metadata")
    threads.add_argument("--file", nargs="+", action="extend", metavar="PATH", help="exported threads, or their folder")
    cli.add_backend_flags(parser)
    cli.add_output_flags(parser, check="there is a difference that --accept does not name")
    parser.set_defaults(input=None, max_steps=1)
    return parser


def refuse_misfits(args: argparse.Namespace) -> None:
    if args.bisect and not args.thread_id:
        raise WrongCall("--bisect follows a step of one thread", "add --thread-id")
    if args.file and args.db:
        raise WrongCall("--file and --db both name the threads", "give one of them")
    if args.cluster and args.bisect:
        raise WrongCall("--bisect replays one thread, which a cluster cannot share out", "leave --cluster out")
    if args.cluster and (args.file or _folder_of_exports(args.db)):
        raise WrongCall("a cluster's workers read their own database, not exported threads", "leave --cluster out")
    if args.no_graph:
        raise WrongCall("a replay runs the graph", "leave --no-graph out")
    for word in args.accept:
        if word.rpartition(":")[2] not in _ACCEPTABLE or not word.rpartition(":")[0]:
            raise WrongCall(f"--accept: {word!r} is not NODE:KIND", f"KIND is one of {', '.join(_ACCEPTABLE)}")


def plan_of(args: argparse.Namespace) -> Plan:
    options = flags.run_options(args, real_tools=args.run_tool)
    if options.mocks.replies or options.mocks.tools:
        raise WrongCall("--mock: models and tools are answered from each step's record", "mock only functions here")
    selection = Selection(
        args.thread_id,
        args.since,
        until=args.until,
        meta=cli.pairs(args.meta, "--meta"),
        most_threads=0 if args.all else Selection.most_threads,
        source="checkpoints",
        uses_index=cli.uses_index(args),
    )
    return Plan(
        selection,
        files=[Path(name).expanduser().resolve() for name in args.file or _folder_of_exports(args.db)],
        takes_all=args.all,
        node=args.node,
        options=options,
        accepted={(word.rpartition(":")[0], word.rpartition(":")[2]) for word in args.accept},
        processes=args.processes or cores(),
        cluster=args.cluster,
        began=datetime.now(UTC),
    )


def _folder_of_exports(db: str | None) -> list[str]:
    """--db takes one export, so people give it their folder too. That of `langgraph dev` holds pickles."""
    return [db] if db and Path(db).is_dir() and not any(Path(db).rglob("*.pckl")) else []


def command_for(args: argparse.Namespace, example: "Example", topic: str) -> str:
    step = example.step
    node = step.node.rpartition("/")[2]
    key = step.checkpoint
    more = ["--db", os.path.relpath(example.file)] if example.file else []
    more += ["--thread-id", key.thread_id, *(["--subgraph", key.namespace] if key.namespace else [])]
    if example.is_on_recorded_write and step.result_id:
        more += ["--checkpoint-id", step.result_id, "--route", node]
    else:
        more += ["--checkpoint-id", key.id, *([] if node == "__start__" else ["--node", node])]
    more += [word for mock in args.mock for word in ("--mock", mock)]
    more += [word for name in args.run_tool if topic == "pipeline" for word in ("--run-tool", name)]
    kept = [flag for flag in _PASSED_ON if not (example.file and flag == "db")]
    return cli.command_line(__file__, args, kept, topic=topic, more=more)


def report(args: argparse.Namespace, backend: Backend) -> int:
    from _shared.backend.guard.account import in_guarded_child
    from _shared.display import output
    from _shared.display.masking import mask_from_now_on
    from _shared.display.report import Report
    from _shared.display.values import Masked
    from regression_check import bisecting, choosing, collect
    from regression_check.report import report as report_of

    refuse_misfits(args)
    plan = plan_of(args)
    mask_from_now_on(backend.environment)
    try:  # in a child, since the workers are forked from a process that has loaded neither the backend nor libpq
        choice = in_guarded_child(lambda: choosing.choose(backend, plan))
    except choosing.NotOnLangGraph as error:
        return cli.show(args, Report({"error": error.cause}, [error.cause], exit_code=2, check_code=3))
    if args.list_threads:
        ids = [chosen.thread_id for chosen in choice.threads]
        if args.json:
            return cli.show(args, Report({"threads": Masked(ids)}, []))
        output.print_lines(ids)
        return 0
    command_of = functools.partial(command_for, args)
    if args.bisect:
        return cli.show(args, bisecting.report(backend, plan, choice, args.bisect, command_of))
    found = collect.collect(backend, plan, choice, args.against)
    return cli.show(args, report_of(found, plan.accepted, command_of, cli.form_of(args)))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
