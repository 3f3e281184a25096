"""Flags of the skills that run the backend's code. Light, since it is imported before the restart."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

from ..cli import positive


@dataclass(frozen=True)
class ThreadChoice:
    thread_id: str  # or its start
    checkpoint_id: str | None
    subgraph: str | None
    no_graph: bool


@dataclass(frozen=True)
class RunFlags:
    """As they were typed. `Replay` reads the JSON and the files."""

    input: str | None
    config: str | None
    context: str | None
    mocks: Sequence[str]
    max_steps: int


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


def thread_choice(args: argparse.Namespace) -> ThreadChoice:
    return ThreadChoice(args.thread_id, args.checkpoint_id, args.subgraph, args.no_graph)


def run_flags(args: argparse.Namespace) -> RunFlags:
    return RunFlags(args.input, args.config, args.context, args.mock, args.max_steps)
