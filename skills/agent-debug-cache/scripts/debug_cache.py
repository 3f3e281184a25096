#!/usr/bin/env python3
"""Tell whether cached values are older than their source of truth. Reads only."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
SKILLS = SCRIPTS.parent.parent
sys.path += [str(SCRIPTS), str(SKILLS), str(SKILLS.parent)]  # each way to install puts _shared in one of these

from _shared import cli
from _shared.settings import Backend

EXAMPLES = """examples:
  %(prog)s                                     every cache in the settings
  %(prog)s --cache scores --key acct_301
  %(prog)s --table scores --key-column account_id --source-table accounts --source-key-column id
  %(prog)s --store memories --ttl 1d
  %(prog)s --node-cache cache.db --ttl 10m"""
DEFINITION = {
    "table": "the cache's table",
    "store": "or a namespace prefix of LangGraph's store, joined with dots; '' for all",
    "node_cache": "or the SQLite file of LangGraph's node cache",
    "cache_reader": "or module:function, taking a key or None and giving rows",
    "key_column": "default: key, cache_key or id",
    "value_column": "default: value, score or result",
    "computed_column": "default: computed_at, cached_at, updated_at or created_at",
    "expires_column": "default: expires_at, if there is one",
    "ttl": "how long a value is good for, such as 1h",
    "source_table": "the source of truth; of several rows for a key the newest counts",
    "source_query": "or a SELECT that gives key, changed_at",
    "source_key_column": "default: the cache's key column, or id",
    "source_changed_column": "default: updated_at, changed_at or modified_at",
    "timezone": "of timestamps that have none (default: the database's; UTC elsewhere)",
}


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__, epilog=EXAMPLES)
    parser.add_argument("--cache", metavar="NAME", help="one of [tool.agent-debug.caches.NAME]")
    parser.add_argument("--key", metavar="K", help="one key; without it, the whole cache")
    parser.add_argument("--limit", type=cli.positive, default=10, metavar="N", help="entries to list (default 10)")
    group = parser.add_argument_group("a cache (each is also a setting of a named one)")
    for name, text in DEFINITION.items():
        group.add_argument(f"--{name.replace('_', '-')}", dest=f"define_{name}", metavar=name.upper(), help=text)
    cli.add_backend_flags(parser, graph=False)
    cli.add_output_flags(parser, check="an entry is stale or expired, or its source is gone")
    return parser


def report(args: argparse.Namespace, backend: Backend) -> int:
    from cache_freshness.collect import Question, read_caches
    from cache_freshness.report import report_of

    flags = {name: getattr(args, f"define_{name}") for name in DEFINITION}
    results = read_caches(backend, Question(args.cache, flags, args.key, args.limit))
    return cli.show(args, report_of(results, backend.warnings))


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_on_backend(__file__, make_parser(), report, argv)


if __name__ == "__main__":
    cli.leave(main())
