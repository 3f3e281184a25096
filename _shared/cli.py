"""The flags that skills have in common, and the one place where an error becomes an exit code."""

import argparse
import contextlib
import gc
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from . import output, times
from .errors import STARTED_BY, SkillError, WrongCall, describe
from .text import shell_word

if TYPE_CHECKING:
    from .display import Display
    from .settings import Backend

T = TypeVar("T")

# At the default of 700, the collector takes a fifth of the time that importing LangGraph does.
_GC_THRESHOLD = 100_000
LAUNCHED_AS = "AGENT_DEBUG_LAUNCHED_AS"
BACKEND_FLAGS = ("backend", "db", "schema", "graph", "no_graph", "python", "env_file")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False, **options})

    def error(self, message: str) -> NoReturn:
        raise WrongCall(message, f"{self.prog} --help lists the options, with examples")


def checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    """An argparse type that keeps the converter's own message."""

    def converted(text: str) -> T:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return converted


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def pairs(given: Sequence[str] | None, flag: str) -> dict[str, str]:
    """The NAME=VALUE words of a flag."""
    for word in given or ():
        if "=" not in word:
            raise WrongCall(f"{flag}: {word!r} has no =", "write it like NAME=VALUE")
    return dict(word.split("=", 1) for word in given or ())


def add_backend_flags(parser: argparse.ArgumentParser, *, graph: bool = True, database: bool = True) -> None:
    """Each of these but --backend and --no-graph overrides the setting of the same name."""
    group = parser.add_argument_group("where to read")
    group.add_argument("--backend", metavar="DIR", help="the application's folder (default: found from here)")
    if database:
        group.add_argument("--db", metavar="URL|FILE", help="a Postgres URL or a SQLite file")
        group.add_argument("--schema", help="the Postgres schema that holds the tables")
    if graph:
        either = group.add_mutually_exclusive_group()
        either.add_argument("--graph", metavar="MODULE:ATTRIBUTE", help="the graph, or its name in langgraph.json")
        either.add_argument("--no-graph", action="store_true", help="never import the graph")
    group.add_argument("--python", metavar="PATH", help="the backend's interpreter")
    group.add_argument("--env-file", metavar="FILE", help="the backend's environment file")
    group.add_argument(
        "--timeout",
        type=checked(times.duration),
        default="30s",
        help="for each query and each call into the backend's code (default 30s)",
    )


def add_output_flags(parser: argparse.ArgumentParser, check: str) -> None:
    group = parser.add_argument_group("output")
    form = group.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="the same report as data")
    form.add_argument("--raw-json", action="store_true", help="the full decoded material")
    group.add_argument("--check", action="store_true", help=f"exit 1 if {check}")
    group.add_argument("--show-secrets", action="store_true", help="do not mask secrets")


def command_line(script: str, args: argparse.Namespace, flags: Sequence[str]) -> str:
    """How the user started this skill, with those of `flags` that were given: the start of a command to paste."""
    from .masking import mask_text

    python = os.environ.get(STARTED_BY, sys.executable)
    python = "python3" if shutil.which("python3") == python else python
    words = os.environ[LAUNCHED_AS].split() if LAUNCHED_AS in os.environ else [python, script]
    for name in flags:
        if value := getattr(args, name, None):
            values = [] if value is True else value if isinstance(value, list) else [value]
            spelled = [it.isoformat() if isinstance(it, datetime) else str(it) for it in values]
            words += [f"--{name.replace('_', '-')}", *(it if name.endswith("_id") else mask_text(it) for it in spelled)]
    return " ".join(map(shell_word, words))


def head_lines(display: "Display", source: str, skipped: Sequence[str], warnings: Sequence[str]) -> list[str]:
    """What was read, and what of it was not."""
    return [
        f"source: {display.text(source)}",
        *(f"skipped: {display.text(line, 300)}" for line in skipped[:6]),
        *(f"warning: {display.text(warning)}" for warning in warnings[:6]),
    ]


def run(parser: Parser, command: Callable[[argparse.Namespace], int], argv: Sequence[str] | None) -> int:
    gc.set_threshold(_GC_THRESHOLD)
    try:
        return command(parser.parse_args(argv))
    except SkillError as error:
        output.print_error(error)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get("AGENT_DEBUG_TRACEBACK"):
            raise
        remedy = "run it again with AGENT_DEBUG_TRACEBACK=1 and report the traceback"
        output.print_error(SkillError(f"unexpected {describe(error, Path(__file__).parents[1])}", remedy))
        return SkillError.exit_code


def run_on_backend(
    script: str, parser: Parser, command: Callable[[argparse.Namespace, "Backend"], int], argv: Sequence[str] | None
) -> int:
    """`run`, under the backend's interpreter and with stdout kept for the report."""
    started_as, *arguments = sys.argv if argv is None else [script, *argv]

    def on_backend(args: argparse.Namespace) -> int:
        from .backend_imports import setup_backend_path

        backend = setup_backend_path(args, [started_as, *arguments], lazily=True)
        output.reserve_stdout()
        return command(args, backend)

    return run(parser, on_backend, arguments)


def leave(code: int) -> NoReturn:
    """Exit at once: a pool or thread that the backend started on import could hold the process for ever."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
