#!/usr/bin/env python3
"""Find the threads that said something, belong to a user or called a tool; or ask their events in SQL."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.activity.flags import SOURCE_FLAGS, add_activity_flags, selection_of
from _shared.errors import WrongCall
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s --find 'charged twice'
  %(prog)s --find ana@example.org
  %(prog)s --meta user_id=u_17 --since 2d
  %(prog)s --tool issue_refund --failed
  %(prog)s --sql "SELECT name, count(*) FROM events WHERE kind = 'tool' GROUP BY 1"
  %(prog)s --with paid="SELECT id FROM orders WHERE status = 'paid'" \\
    --sql "SELECT thread_id, id FROM events JOIN paid ON id = json_extract(arguments, '$.order_id')"
  %(prog)s --since 1d --export events.jsonl
  %(prog)s --index --since 30d"""


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    which = parser.add_argument_group("which threads; a thread must meet them all")
    which.add_argument(
        "--find",
        action="append",
        metavar="TEXT",
        help="in any letter case; may be given again. An identifier is followed through the backend's tables",
    )
    which.add_argument("--tool", metavar="NAME", help="it called this tool, or one of this pattern")
    which.add_argument("--failed", action="store_true", help="it has a failure; with --tool, one of that tool")
    what = parser.add_argument_group("what to do with their events")
    what.add_argument("--sql", metavar="QUERY", help="ask the table `events`, in SQLite's dialect, within --timeout")
    what.add_argument(
        "--with",
        dest="backend_queries",
        action="append",
        metavar="NAME=SELECT",
        help="a query on the backend's database, as one more table for --sql; may be given again",
    )
    what.add_argument("--own-check", metavar="NAME", help="the --sql and --with of this entry of the setting `checks`")
    what.add_argument("--export", metavar="FILE", help="write them to a new file, as JSON lines")
    index = parser.add_argument_group("an index: a masked copy of the chosen threads, in your cache folder")
    either = index.add_mutually_exclusive_group()
    either.add_argument("--index", action="store_true", help="make it; every skill then reads only what has changed")
    either.add_argument("--drop-index", action="store_true", help="remove it")
    index.add_argument(
        "--index-encrypted", action="store_true", help="--index, though that decrypts the store's threads"
    )
    cli.add_cluster_flag(index, "for --index, read the threads")
    parser.add_argument("--limit", type=cli.positive, metavar="N", help="threads (default 10; JSON 100) or rows")
    add_activity_flags(parser, check_window=None)
    cli.add_output_flags(parser, check="a thread or a row is found")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    is_indexing = args.index or args.index_encrypted
    if args.cluster and not is_indexing:
        raise WrongCall("--cluster is for making an index", "add --index")
    if not (is_indexing or args.drop_index):
        return search(args, backend)
    from thread_search.indexing import drop_index, make_index

    asks_more = args.find or args.tool or args.failed or args.sql or args.own_check or args.export or args.check
    selection = selection_of(args, with_metadata=True)
    if args.drop_index:
        if asks_more or is_indexing:
            raise WrongCall("--drop-index does nothing else", "give it alone, with the flags that name the source")
        return cli.show(args, drop_index(backend, selection))
    if not selection.uses_index:
        raise WrongCall("an index has no secrets to show, and --no-index uses none", "leave that flag or --index out")
    drop = cli.command_line(__file__, args, SOURCE_FLAGS, more=["--drop-index"])
    made = make_index(
        backend, selection, may_be_encrypted=args.index_encrypted, cluster=args.cluster, drop_command=drop
    )
    if not asks_more:
        return cli.show(args, made)
    return search(
        args, backend, f"a masked copy of these threads is now kept in your cache folder; to remove it: {drop}"
    )


def search(args: argparse.Namespace, backend: Backend, *notes: str) -> int:
    from _shared.activity.sources import Activity
    from _shared.checks.backend_queries import own_check, parse_queries
    from _shared.display.report import Report, origin_with
    from thread_search.collect import Listing, Search, Table
    from thread_search.matches import Criteria
    from thread_search.report import listing_parts, table_parts

    criteria = Criteria(args.find or (), args.tool, args.failed)
    if not all(text.strip() for text in criteria.texts):
        raise WrongCall("--find has no text", "give a word or a phrase")
    sql = args.sql
    backend_queries = parse_queries(args.backend_queries or ())
    if args.own_check is not None:
        if sql or backend_queries:
            raise WrongCall("--own-check has its own query", "leave out --sql and --with")
        sql, backend_queries = own_check(backend, args.own_check)
    if backend_queries and not sql:
        raise WrongCall("--with needs --sql", f"add one, such as --sql 'SELECT * FROM {backend_queries[0].name}'")
    selection = dataclasses.replace(selection_of(args, with_metadata=True), mentions=criteria.mentions)
    searching = Search(Activity(backend, selection), criteria, cli.form_of(args))
    result: Listing | Table
    if sql or args.export:
        result = searching.table(sql, args.export, backend_queries)
        parts = table_parts(result)
        is_found = bool(result.row_count if sql else result.total)
    else:
        result = searching.listing(cli.command_line(__file__, args, SOURCE_FLAGS, topic="transcript"))
        parts = listing_parts(result, criteria.texts)
        is_found = bool(result.total)
    doubt = searching.activity.doubt()
    origin = origin_with(searching.about(), notes=notes)
    return cli.show(args, Report(result, parts, origin, check_code=int(is_found), unknown=doubt))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
