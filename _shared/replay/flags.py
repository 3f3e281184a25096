"""Flags of the skills that run the backend's code. Light, since it is imported before the restart."""

import argparse
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..cli import positive
from ..errors import WrongCall, did_you_mean
from ..files.decoding import read_json_object

_MOCK_FILE = '{"model": [replies], "tools": {name: result}, "functions": {name: result}}'


@dataclass(frozen=True)
class ThreadChoice:
    thread_id: str  # or its start
    checkpoint_id: str | None
    subgraph: str | None
    no_graph: bool


@dataclass
class Mocks:
    replies: list[Any] = field(default_factory=list)
    tools: dict[str, Any] = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict)  # by module:function


@dataclass(frozen=True)
class RunOptions:
    input: Mapping[str, Any] | None
    configurable: Mapping[str, Any]
    context: Mapping[str, Any] | None
    mocks: Mocks
    max_steps: int
    real_tools: Collection[str]
    live: bool


def add_thread_flags(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument("--thread-id", metavar="T", required=required)
    parser.add_argument("--checkpoint-id", metavar="CHECKPOINT", help="an id, a step number or latest")
    parser.add_argument("--subgraph", metavar="NAMESPACE", help="work inside this subgraph call")
    parser.add_argument("--input", metavar="JSON|@FILE", help="an input to the graph, as a JSON object; - for stdin")


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--at", metavar="REF", help="run the code of this commit, tag or release, not today's")
    parser.add_argument("--config", metavar="JSON|@FILE", help="`configurable` values, on top of the thread's own")
    parser.add_argument("--context", metavar="JSON|@FILE", help="the graph's runtime context")
    parser.add_argument(
        "--mock",
        action="append",
        default=[],
        metavar="FILE|MODULE:FUNCTION=VALUE",
        help=f"a fixed result; a file holds {_MOCK_FILE}",
    )
    parser.add_argument(
        "--max-steps", type=positive, default=25, metavar="N", help="end the run after N steps (default 25)"
    )


def thread_choice(args: argparse.Namespace) -> ThreadChoice:
    return ThreadChoice(args.thread_id, args.checkpoint_id, args.subgraph, args.no_graph)


def run_options(args: argparse.Namespace, *, real_tools: Collection[str] = (), live: bool = False) -> RunOptions:
    """Reads the flags' files, so call it before the backend's folder becomes the working directory."""
    given = read_json_object(args.input, "--input")
    config = read_json_object(args.config, "--config") or {}
    context = read_json_object(args.context, "--context")
    return RunOptions(
        given, config.get("configurable", config), context, _mocks(args.mock), args.max_steps, real_tools, live
    )


def _mocks(given: Sequence[str]) -> Mocks:
    mocks = Mocks()
    for text in given:
        name, is_inline, value = text.partition("=")
        if is_inline and ":" in name:
            mocks.functions[name] = json_or_text(value)
            continue
        sections = read_json_object(f"@{text.removeprefix('@')}", f"--mock {text}") or {}
        for section, entries in sections.items():
            if ":" in section:
                mocks.functions[section] = entries
            elif section == "model":
                mocks.replies += entries if isinstance(entries, list) else [entries]
            elif section == "tools" and isinstance(entries, dict):
                mocks.tools |= entries
            elif section == "functions" and isinstance(entries, dict):
                mocks.functions |= entries
            else:
                hint = did_you_mean(section, ("model", "tools", "functions"))
                raise WrongCall(f"--mock {text}: cannot use {section!r}{hint}", f"write {_MOCK_FILE}")
    return mocks


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
