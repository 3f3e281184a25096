"""The command line, and the request that it becomes."""

import argparse
import os
import select
import stat
from collections.abc import Callable, Sequence
from typing import cast

from _shared import cli, times
from _shared.errors import WrongCall

from .messages import ONE_SHOT, STOP_ON, Request, launches

CONVERSATION_VARIABLE = "AGENT_DEBUG_CONVERSATION"
MAX_TTL = 3600
_WAITS = {"watch": 60.0, "dump": 30.0}  # seconds; for the others, 10
_TIME_TO_CLOSE = 30.0
_PLACE = "FILE:LINE or a function's name, perhaps followed by ' if CONDITION'"
EXAMPLES = """examples:
  %(prog)s launch --pytest tests/test_cart.py::test_total
  %(prog)s launch --program app.py --break 'app.py:42 if total < 0' -- --verbose input.csv
  %(prog)s launch --go-test TestTotal --program ./cart
  %(prog)s watch --pytest tests/test_cart.py --at cart.total
  %(prog)s watch --program app.py --at app.py:42 --expression row.id total
  %(prog)s dump --pid 4242
  %(prog)s attach --port 5678 --break app.py:42
  %(prog)s evaluate --expression 'order.items[:3]' --frame-id 2
  %(prog)s terminate

exit codes: 0 a reply; 2 wrong call, or no session; 3 the adapter or the session failed"""


def seconds(text: str) -> float:
    length = times.duration(text).total_seconds()
    if length <= 0:
        raise ValueError("it must be longer than 0")
    return length


def line_numbers(text: str) -> list[int]:
    return [cli.positive(part.strip()) for part in text.split(",") if part.strip()]


def whole(text: str) -> int:
    return 0 if text == "0" else cli.positive(text)


def stop_on(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f"give {', '.join(STOP_ON)} or one exception's name")
    return text.lower() if text.lower() in STOP_ON else text


def _breakpoint_details(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--condition", metavar="EXPRESSION", help="stop only if this is true")
    parser.add_argument("--hit-count", type=cli.positive, metavar="N", help="stop at the Nth hit only")
    parser.add_argument("--log-message", metavar="TEXT", help="do not stop; print this, with {expressions} filled in")


def _breakpoints(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file", help="without it, list the breakpoints")
    parser.add_argument("--lines", type=line_numbers, metavar="7,9", help="these replace the file's breakpoints")
    parser.add_argument("--function", metavar="NAME", help="add one at the start of this function")
    parser.add_argument("--add", action="store_true", help="keep the file's other breakpoints")
    parser.add_argument("--clear", action="store_true", help="remove the file's breakpoints, or all")
    _breakpoint_details(parser)


def _stopping(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--break", dest="breaks", action="append", default=[], metavar="PLACE", help=_PLACE)
    _breakpoint_details(parser)
    kinds = f"{', '.join(STOP_ON)}, or a Python exception's name, even if it is caught (default: {default})"
    parser.add_argument("--stop-on", type=cli.checked(stop_on), default=default, metavar="WHAT", help=kinds)
    parser.add_argument("--ttl", type=cli.checked(seconds), default="10m", help="the session's life (10m; at most 60m)")


def _opening(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--libraries", action="store_true", help="also step and break in library code")
    parser.add_argument("--adapter", help="python, go, lldb, dart or flutter; this also waives the project marker")
    parser.add_argument("--python", metavar="PATH", help="default: .venv, venv, the active environment, PATH")


def _launch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--program",
        metavar="PATH",
        help="a source file, a console script's name, a Go package, or a built C or Rust program",
    )
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--module", help="as python -m")
    kind.add_argument("--pytest", metavar="TEST_ID", help="stops at the first failure")
    kind.add_argument("--go-test", metavar="NAME", help="a test in the package --program (default: here)")
    kind.add_argument("--cargo-test", metavar="NAME", help="a Rust test, which is built first")
    parser.add_argument("--stdin", metavar="FILE", help="the program's input (default: none)")
    parser.add_argument("--args", default="", metavar="TEXT", help="the program's arguments; or put them after --")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--cwd", metavar="DIR", help="the program's working directory (default: here)")
    _stopping(parser, "crash")


def _watch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--at", action="append", required=True, metavar="PLACE", help=f"{_PLACE}; repeatable")
    columns = "read before the line runs, or as the function begins; it really runs"
    parser.add_argument(
        "--expression", dest="expressions", action="extend", nargs="+", default=[], metavar="E", help=columns
    )
    parser.add_argument("--start", type=whole, metavar="N", help="show the hits after the Nth, in order")
    parser.set_defaults(ttl=MAX_TTL)  # so that it lasts as long as --wait


def _attach(parser: argparse.ArgumentParser) -> None:
    _stopping(parser, "none")


def _dump(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(stop_on="none", ttl=MAX_TTL)


def _running_program(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--port", type=cli.positive, help="a debug server on 127.0.0.1")
    target.add_argument("--pid", type=cli.positive)
    target.add_argument("--vm-service", metavar="URI", help="the loopback URI that a Dart program prints")


def _paged(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--start", type=whole, metavar="N", help="skip this many")


def _threaded(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--thread", type=int, metavar="ID", help="default: the one that stopped")


def _of_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", metavar="NAME", help="a task of asyncio or trio, as `tasks` names it")


def _continue(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", metavar="PLACE", help="stop here once: FILE:LINE or a function's name")


def _framed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frame-id", type=cli.positive, metavar="N", help="N of #N (default: the one marked *)")
    _threaded(parser)


def _variables(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reference", type=int, required=True, metavar="N", help="N of [expand: reference N]")
    parser.add_argument("--depth", type=cli.positive, default=1, metavar="N", help="levels to show (default 1)")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--expression", required=True, help="it really runs, side effects included")
    parser.add_argument("--depth", type=whole, default=0, metavar="N", help="levels of its children to show too")


OPERATIONS: dict[str, tuple[str, Sequence[Callable[[argparse.ArgumentParser], None]]]] = {
    "adapters": ("which debuggers are usable here, and how to install the others", ()),
    "breakpoints": ("set or list breakpoints, before or during a session", (_breakpoints,)),
    "launch": ("start a program, and wait for its first stop", (_launch, _opening)),
    "watch": ("run a program to its end, and give the values at each hit of a place", (_launch, _watch, _opening)),
    "dump": ("a running program's threads and tasks, with what they wait on", (_running_program, _dump, _opening)),
    "attach": ("join a running program; it keeps running afterwards", (_running_program, _attach, _opening)),
    "status": ("where the program is; with --wait, wait for it to stop", ()),
    "stack": ("the frames of a thread", (_threaded, _paged)),
    "threads": ("each thread, with where it is", (_paged,)),
    "tasks": ("each task of asyncio or trio: what it waits on, where, and its locals", (_of_task, _paged)),
    "scopes": ("a frame's source and variables", (_framed, _of_task)),
    "variables": ("what is behind a reference", (_variables, _paged)),
    "evaluate": ("an expression's value in a frame", (_evaluate, _framed, _of_task, _paged)),
    "continue": ("run to the next stop", (_continue,)),
    "step_over": ("run one line", (_threaded,)),
    "step_in": ("go into the call", (_threaded,)),
    "step_out": ("run to the caller", (_threaded,)),
    "pause": ("stop a running program, or show where a blocked one waits", ()),
    "output": ("what the program printed", (_paged,)),
    "restart": ("launch it again, with the same breakpoints and what is left of the TTL", ()),
    "terminate": ("end the session; an attached program is left running", ()),
}


def _common(parser: argparse.ArgumentParser) -> None:
    absent = argparse.SUPPRESS  # so that they may stand before or after the operation
    parser.add_argument(
        "--wait", type=cli.checked(seconds), default=absent, help="reply within this (10s; watch 60s, dump 30s)"
    )
    parser.add_argument(
        "--conversation", metavar="ID", default=absent, help=f"default: ${CONVERSATION_VARIABLE}, else the project"
    )
    parser.add_argument("--backend", metavar="DIR", default=absent, help="the project (default: found from here)")
    parser.add_argument("--json", action="store_true", default=absent, help="the same reply as data")
    parser.add_argument("--show-secrets", action="store_true", default=absent, help="do not mask secrets")


def make_parser(description: str | None, words: Sequence[str]) -> cli.Parser:
    """Only operations that `words` mention get their flags: building them all takes longer than a command does."""
    parser = cli.Parser(description=description, epilog=EXAMPLES)
    _common(parser)
    parser.set_defaults(wait=None, conversation=None, backend=None, json=False, show_secrets=False)
    operations = parser.add_subparsers(dest="operation", required=True, metavar="OPERATION", parser_class=cli.Parser)
    mentioned = {word.replace("-", "_") for word in words} & OPERATIONS.keys()
    for name, (summary, adders) in OPERATIONS.items():
        if name in mentioned or not mentioned:
            aliases = [name.replace("_", "-")] if "_" in name else []
            operation = operations.add_parser(name, aliases=aliases, help=summary, description=summary)
            for add in (*adders, _common):
                add(operation)
    return parser


def split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our own words, and those after `--`, which are the program's."""
    end = words.index("--") if "--" in words else len(words)
    own: list[str] = []
    for word in words[:end]:
        # argparse would take a value such as `-v` or `-x` for a flag.
        if own and own[-1] in ("--args", "--expression", "--condition") and word.startswith("-"):
            own[-1] += f"={word}"
        else:
            own.append(word)
    return own, list(words[end + 1 :])


def as_request(args: argparse.Namespace, program_arguments: list[str], started: float) -> Request:
    request = {**vars(args), "operation": args.operation.replace("-", "_"), "here": os.getcwd()}
    is_launch = launches(args.operation)
    if program_arguments and not is_launch:
        raise WrongCall("only launch and watch take arguments after --", "leave them out")
    if request.get("ttl", 0) > MAX_TTL:
        raise WrongCall("--ttl is longer than the most that a session may live", "give 60m or less")
    wait = args.wait or _WAITS.get(args.operation, 10.0)
    if args.operation in ONE_SHOT:
        request["ttl"] = min(request["ttl"], wait + _TIME_TO_CLOSE)
    request["conversation"] = args.conversation or os.environ.get(CONVERSATION_VARIABLE)
    request |= {
        "has_piped_input": is_launch and not args.stdin and _has_piped_input(),
        "arguments": program_arguments,
        "waits": args.wait is not None,
        "wait": wait,
        "deadline": started + wait,
    }
    return cast(Request, request)


def _has_piped_input() -> bool:
    try:
        found = os.fstat(0)
    except OSError:
        return False
    if not stat.S_ISFIFO(found.st_mode):
        return stat.S_ISREG(found.st_mode) and found.st_size > 0
    poller = select.poll()
    poller.register(0, select.POLLIN)
    return any(events & select.POLLIN for _, events in poller.poll(0))
