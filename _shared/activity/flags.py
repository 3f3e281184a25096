"""The flags that say where an agent's activity is recorded."""

import argparse
import dataclasses

from .. import cli, times
from ..events.selection import Selection
from ..spans import flags as span_flags

SOURCE_FLAGS = (*cli.BACKEND_FLAGS, *span_flags.FLAGS, "source", "log_table", "column", "timezone", "date_order")
FLAGS = (*SOURCE_FLAGS, "since", "until", "meta")
MOST_THREADS = 20_000


def add_activity_flags(parser: argparse.ArgumentParser, *, graph: bool = False, usual: str = "of the last 24h") -> None:
    span_flags.add_source_flags(parser, "logs or traces")
    group = parser.add_argument_group(f"activity (default: the settings, else the checkpoints {usual})")
    group.add_argument("--thread-id", "--run", help="one thread; the start of its id will do")
    group.add_argument("--until", type=cli.checked(times.instant), metavar="AGE|TIME", help="events up to then")
    group.add_argument("--meta", nargs="+", action="extend", metavar="KEY=VALUE", help="runs with this metadata")
    group.add_argument("--source", choices=("checkpoints", "traces"), help="which of the backend's own to read")
    group.add_argument("--log-table", "--table", metavar="NAME", help="your own Postgres table or view of calls")
    group.add_argument("--column", nargs="+", action="extend", metavar="FIELD=NAME", help="such as tool=fn run=job_id")
    group.add_argument("--timezone", metavar="ZONE", help="of times that have none (default UTC, or the database's)")
    group.add_argument("--date-order", choices=("dmy", "mdy"), help="for dates such as 01/02/2026")
    cli.add_backend_flags(parser, graph=graph)


def selection_of(args: argparse.Namespace) -> Selection:
    given = {
        field.name: getattr(args, field.name) for field in dataclasses.fields(Selection) if hasattr(args, field.name)
    }
    given["meta"] = cli.pairs(args.meta, "--meta")
    return Selection(**given, columns=cli.pairs(args.column, "--column"), prefers_database=bool(args.db))


def whole_selection_of(args: argparse.Namespace) -> Selection:
    """For the skills that look for something whose time is not known: all threads, up to a limit."""
    return dataclasses.replace(selection_of(args), usual_window=None, most_threads=MOST_THREADS, with_metadata=True)
