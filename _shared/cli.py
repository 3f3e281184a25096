"""The flags that skills have in common, and the one place where an error becomes an exit code."""

import argparse
import contextlib
import errno
import gc
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from . import times
from .display import output
from .display.text import shell_word
from .errors import STARTED_BY, SkillError, WrongCall, describe

if TYPE_CHECKING:
    from .display import Display
    from .display.report import Form, Report
    from .settings import Backend

T = TypeVar("T")

# At the default of 700, the collector takes a fifth of the time that importing LangGraph does.
_GC_THRESHOLD = 100_000
_LONGEST_VALUE = 100_000  # characters
_STARTED_IN = os.path.abspath("")  # importing a backend changes the folder
LAUNCHED_AS = "AGENT_DEBUG_LAUNCHED_AS"
_FLAG_NAMES = {"log_table": "--table"}  # `table` is the setting for a table of checkpoints
BACKEND_FLAGS = ("backend", "db", "schema", "graph", "no_graph", "python", "env_file")

_told_warnings: set[str] = set()  # the others, such as of a misspelt setting, go to stderr at the end


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False, **options})
        self.commands: dict[str, Parser] = {}

    def add_command(self, name: str, summary: str) -> "Parser":
        if not self.commands:
            self._chooser = self.add_subparsers(dest="command", metavar="COMMAND", required=True)
        self.commands[name] = self._chooser.add_parser(name, help=summary, description=summary)
        return self.commands[name]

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
    group.add_argument("--no-index", action="store_true", help="use no index that search --index has made")
    group.add_argument("--python", metavar="PATH", help="the backend's interpreter")
    group.add_argument("--env-file", metavar="FILE", help="the backend's environment file")
    group.add_argument(
        "--timeout",
        type=checked(times.duration),
        default="30s",
        help="for each query and each call into the backend's code (default 30s)",
    )


def add_cluster_flag(parser: "argparse._ActionsContainer", does: str) -> None:
    parser.add_argument(
        "--cluster", type=_scheduler_address, metavar="ADDRESS", help=f"{does} on the workers of this Dask scheduler"
    )


def _scheduler_address(text: str) -> str:
    if not text.rpartition(":")[2].isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a scheduler's address, such as tcp://scheduler:8786")
    return text


def add_output_flags(parser: argparse.ArgumentParser, check: str | None) -> None:
    group = parser.add_argument_group("output")
    form = group.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="the same report as data")
    form.add_argument("--raw-json", action="store_true", help="the full decoded material")
    if check:
        group.add_argument("--check", action="store_true", help=f"exit 1 if {check}")
    group.add_argument("--show-secrets", action="store_true", help="do not mask secrets")


def command_line(
    script: str,
    args: argparse.Namespace,
    flags: Sequence[str],
    command: str = "",
    *,
    topic: str | None = None,
    more: Sequence[str] = (),
) -> str:
    """How the user started this skill, or would start the one on `topic`, with those of `flags` that were given."""
    from .display.masking import mask_text

    python = os.environ.get(STARTED_BY, sys.executable)
    python = "python3" if shutil.which("python3") == python else python
    words = os.environ[LAUNCHED_AS].split() if LAUNCHED_AS in os.environ else [python, script]
    if topic and LAUNCHED_AS in os.environ:
        words[-1] = topic
    elif topic:
        words[-1] = os.path.normpath(
            f"{script}/../../../agent-debug-{topic}/scripts/debug_{topic.replace('-', '_')}.py"
        )
    if LAUNCHED_AS not in os.environ and Path(words[-1]).is_relative_to(_STARTED_IN):
        words[-1] = os.path.relpath(words[-1], _STARTED_IN)
    words += command.split()
    for name in flags:
        if value := getattr(args, name, None):
            values = [] if value is True else value if isinstance(value, list) else [value]
            spelled = [it.isoformat() if isinstance(it, datetime) else str(it) for it in values]
            words += [
                _FLAG_NAMES.get(name) or f"--{name.replace('_', '-')}",
                *(it if name.endswith("_id") else mask_text(it) for it in spelled),
            ]
    return " ".join(map(shell_word, [*words, *more]))


def uses_index(args: argparse.Namespace) -> bool:
    """An index has no secrets to show."""
    return not (args.no_index or getattr(args, "show_secrets", False))


def form_of(args: argparse.Namespace) -> "Form":
    from .display.report import Form

    return Form(
        json=getattr(args, "json", False),
        raw_json=getattr(args, "raw_json", False),
        show_secrets=getattr(args, "show_secrets", False),
        check=bool(getattr(args, "check", False)),
        limit=args.limit if getattr(args, "is_limit_given", False) else None,
        has_limit_flag=hasattr(args, "limit"),
    )


def show(args: argparse.Namespace, report: "Report", *, on_one_line: bool = False) -> int:
    """Prints the text or the data, as the flags ask, and gives the exit code."""
    from .backend.guard.account import guard_data, guard_lines
    from .display import Display, rendering

    form = form_of(args)
    display = Display(form.show_secrets)
    if form.json or form.raw_json:
        output.print_json(rendering.as_data(report, display) | guard_data(display), on_one_line=on_one_line)
    else:
        output.print_lines(rendering.as_lines(report, form, guard_lines(display) if report.origin else ()))
    _told_warnings.update(report.origin.get("warnings", ()))
    is_out_of_date = report.origin.get("index", {}).get("is_out_of_date")
    if form.check and (is_out_of_date or (report.unknown and not report.check_code)):
        output.print_note(f"check: unknown: {display.text(report.unknown or 'the index is out of date')}")
        return SkillError.exit_code
    return report.check_code if form.check else report.exit_code


def page_data(args: argparse.Namespace, report: "Report") -> dict[str, Any]:
    """What --json would give, for an HTML page. A page shows only the start of a long value, so no more is masked."""
    from .display import Display, rendering

    return rendering.as_data(report, Display(args.show_secrets, longest=_LONGEST_VALUE))


def alert_data(report: "Report") -> dict[str, Any]:
    """What --json would give, for a message that leaves the machine. Ids and commands are masked too, always."""
    import json

    from .display import Display, rendering

    plain = json.loads(output.json_text(rendering.as_data(report, Display(longest=_LONGEST_VALUE))))
    return dict(Display().data(plain))


def head_lines(display: "Display", source: str, skipped: Sequence[str], warnings: Sequence[str]) -> list[str]:
    """For `print_report`: what was read, what of it was not, and what the backend's code was kept from doing."""
    from .backend.guard.account import guard_lines
    from .display.rendering import origin_lines

    _told_warnings.update(warnings)
    return origin_lines({"source": source, "skipped": skipped, "warnings": warnings}, display, guard_lines(display))


def print_report(args: argparse.Namespace, data: Mapping[str, Any], lines: Iterable[str]) -> None:
    """The simple way into the renderer: plain lines, which it masks and cuts."""
    from .display.report import Report
    from .display.wording import Text

    show(args, Report(data, (Text("{:.4000}", line) for line in lines)))


def run(parser: Parser, command: Callable[[argparse.Namespace], int], argv: Sequence[str] | None) -> int:
    gc.set_threshold(_GC_THRESHOLD)
    try:
        words = sys.argv[1:] if argv is None else argv
        args = parser.parse_args(words)
        args.is_limit_given = hasattr(args, "limit") and any(word.partition("=")[0] == "--limit" for word in words)
        return command(args)
    except SkillError as error:
        output.print_error(error)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = f"cannot write {error.filename or 'the output, or a temporary file'}: {error.strerror}"
            output.print_error(SkillError(cause, "free some space on that disk, or write to another"))
            return SkillError.exit_code
        if os.environ.get("AGENT_DEBUG_TRACEBACK"):
            raise
        remedy = "run it again with AGENT_DEBUG_TRACEBACK=1 and report the traceback"
        output.print_error(SkillError(f"unexpected {describe(error, Path(__file__).parents[1])}", remedy))
        return SkillError.exit_code


def run_on_backend(
    script: str,
    parser: Parser,
    command: Callable[[argparse.Namespace, "Backend"], int],
    argv: Sequence[str] | None,
    default_command: str | None = None,
) -> int:
    """`run`, under the backend's interpreter and with stdout kept for the report."""
    started_as, *arguments = sys.argv if argv is None else [script, *argv]
    if default_command:
        arguments = _command_first(parser, arguments, default_command)

    def on_backend(args: argparse.Namespace) -> int:
        from .backend_imports import setup_backend_path

        backend = setup_backend_path(args, [started_as, *arguments], lazily=True)
        if not getattr(args, "program", None):  # a program that we run keeps its stdout
            output.reserve_stdout()
        try:
            return command(args, backend)
        except SkillError as error:
            backend.failures[:] = [failure for failure in backend.failures if failure is not error]
            if not isinstance(error, WrongCall):
                raise
            also = "; or correct the unknown setting" if backend.unknown_settings else ""
            raise WrongCall(error.cause, error.remedy + also) from None
        finally:
            for failure in backend.failures:
                output.print_error(failure, "warning")
            output.print_warnings(warning for warning in backend.warnings if warning not in _told_warnings)

    return run(parser, on_backend, arguments)


def _command_first(parser: Parser, words: list[str], default: str) -> list[str]:
    """A subcommand may be left out, or come after flags that take a value."""
    if words[:1] in (["-h"], ["--help"]):
        return words
    at = 0
    while at < len(words) and words[at].startswith("--") and words[at] != "--":
        at += 1 if "=" in words[at] or words[at] in ("--json", "--raw-json", "--check", "--show-secrets") else 2
    is_named = at < len(words) and (at == 0 or words[at] in parser.commands)
    return [words[at], *words[:at], *words[at + 1 :]] if is_named else [default, *words]


def leave(code: int) -> NoReturn:
    """Exit at once: a pool or thread that the backend started on import could hold the process for ever."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    if state := sys.modules.get("_shared.backend.guard.state"):  # not imported for this: the debugger must start fast
        state.guard.tidy_up()
    os._exit(code)
