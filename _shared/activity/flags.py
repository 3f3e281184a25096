"""The flags that say where an agent's activity is recorded."""

import argparse
import dataclasses

from .. import cli
from ..events.selection import Selection
from ..spans import flags as span_flags

FLAGS = (*cli.BACKEND_FLAGS, *span_flags.FLAGS, "source", "log_table", "column", "timezone", "date_order", "since")


def add_activity_flags(parser: argparse.ArgumentParser, *, graph: bool = False) -> None:
    span_flags.add_source_flags(parser, "logs or traces")
    group = parser.add_argument_group("activity (default: the settings, else the checkpoints of the last 24h)")
    group.add_argument("--thread-id", "--run", help="one thread, session or run")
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
    return Selection(**given, columns=cli.pairs(args.column, "--column"), prefers_database=bool(args.db))
