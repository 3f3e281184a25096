"""Flags of the skills that run the backend's code. Light, since it is imported before the restart."""

import argparse

from ..cli import positive


def add_thread_flags(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--thread-id", metavar="T", required=required)
    parser.add_argument("--checkpoint-id", metavar="CHECKPOINT", help="an id, a step number or latest")
    parser.add_argument("--subgraph", metavar="NAMESPACE", help="work inside this subgraph call")
    parser.add_argument("--input", metavar="JSON|@FILE", help="an input to the graph, as a JSON object; - for stdin")


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="JSON|@FILE", help="`configurable` values, on top of the thread's own")
    parser.add_argument("--context", metavar="JSON|@FILE", help="the graph's runtime context")
    parser.add_argument(
        "--mock",
        action="append",
        default=[],
        metavar="FILE|MODULE:FUNCTION=VALUE",
        help='a fixed result; a file holds {"model": [replies], "tools": {name: result}, "functions": {name: result}}',
    )
    parser.add_argument(
        "--max-steps", type=positive, default=25, metavar="N", help="end the run after N steps (default 25)"
    )
