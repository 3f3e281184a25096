"""The flags that say where an agent's activity is recorded."""

import argparse
import dataclasses
import sys
from datetime import timedelta

from .. import cli, times
from ..events.selection import Selection

TRACE_FLAGS = ("file", "url", "server", "service", "max_traces", "max_mb", "timezone", "date_order")
SOURCE_FLAGS = (*cli.BACKEND_FLAGS, *TRACE_FLAGS, "source", "log_table", "column", "scan")
FLAGS = (*SOURCE_FLAGS, "since", "until", "meta")


def add_source_flags(parser: argparse.ArgumentParser, files: str) -> None:
    group = parser.add_argument_group("the input")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--file", nargs="+", action="extend", metavar="PATH", help=f"{files}, folders, or - for stdin")
    either.add_argument("--url", help="Jaeger, Tempo or Phoenix; headers come from AGENT_DEBUG_TRACE_HEADERS")
    group.add_argument("--server", choices=("jaeger", "tempo", "phoenix"), help="default: ask the server")
    group.add_argument("--service", metavar="NAME", help="one service or Phoenix project (default: all)")
    group.add_argument("--since", type=cli.checked(times.instant), metavar="AGE|TIME", help="such as 2h")
    group.add_argument("--max-traces", type=cli.positive, metavar="N", help="to take from a server (default 500)")
    group.add_argument("--max-mb", type=cli.positive, metavar="N", help="for a line, document or frame (default 512)")
    group.add_argument("--timezone", metavar="ZONE", help="of times that have none (default UTC, or the database's)")
    group.add_argument("--date-order", choices=("dmy", "mdy"), help="for dates such as 01/02/2026")


def add_activity_flags(
    parser: argparse.ArgumentParser, *, graph: bool = False, check_window: timedelta | None = timedelta(hours=24)
) -> None:
    """`check_window` is how far back --check reads checkpoints, where no flag says."""
    parser.set_defaults(check_window=check_window)
    add_source_flags(parser, "logs or traces")
    group = parser.add_argument_group("activity (default: the settings, else the checkpoints)")
    group.add_argument("--thread-id", help="one thread; the start of its id will do")
    group.add_argument("--until", type=cli.checked(times.instant), metavar="AGE|TIME", help="events up to then")
    group.add_argument("--meta", nargs="+", action="extend", metavar="KEY=VALUE", help="runs with this metadata")
    group.add_argument("--source", choices=("checkpoints", "traces"), help="which of the backend's own to read")
    group.add_argument(
        "--table", dest="log_table", nargs="+", action="extend", metavar="NAME", help="your tables of calls and usage"
    )
    group.add_argument("--scan", action="store_true", help="read a large table whole where no index helps")
    group.add_argument("--column", nargs="+", action="extend", metavar="FIELD=NAME", help="such as tool=fn run=job_id")
    cli.add_backend_flags(parser, graph=graph)


def selection_of(args: argparse.Namespace, *, with_metadata: bool = False, must_be_current: bool = False) -> Selection:
    """`must_be_current` is for a skill that sets threads against the world as it is now."""
    given = {
        field.name: getattr(args, field.name) for field in dataclasses.fields(Selection) if hasattr(args, field.name)
    }
    given["meta"] = cli.pairs(args.meta, "--meta")
    index_command = cli.command_line(sys.argv[0], args, FLAGS, topic="search", more=["--index"])
    return Selection(
        **given,
        columns=cli.pairs(args.column, "--column"),
        prefers_database=bool(args.db),
        with_metadata=with_metadata,
        uses_index=cli.uses_index(args),
        may_be_out_of_date=not must_be_current,
        index_command=index_command if cli.uses_index(args) else "",
        usual_window=args.check_window if getattr(args, "check", False) else None,
    )
