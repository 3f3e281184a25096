"""Delve."""

import re
import shutil
from pathlib import Path

from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.host.debuggers import DEBUGGERS

from ..messages import Request
from ..protocol import Message
from .base import Adapter, Ask, Job, Plan, lines_matching, program_of

_TEST_FAILS = "testing.(*common).Fail"


class Go(Adapter):
    name = "go"
    languages, tool, install = DEBUGGERS[name]
    suffixes = (".go",)
    empty_value = r"^\S* ?(nil( <nil>)?|len: 0, cap: \d+, (\[\]|nil)|\[\]|\{\})$"
    drops_steps = True
    warning = "Too many goroutines"
    log_failure = r"(?s)\{eval err: (.*)\}"

    def launch(self, binary: str, job: Job) -> Plan:
        test = job.request["go_test"]
        arguments = job.arguments
        cwd = job.cwd
        program = job.program or job.cwd if test else program_of(job)
        mode = "test" if test or program.name.endswith("_test.go") else "debug"
        if program.is_file() and program.suffix != ".go":
            mode = "exec"
        elif not shutil.which("go"):
            raise Unreadable("dlv needs go on PATH to build the program", "install Go, or give --program a built one")
        folder = program if program.is_dir() else program.parent
        if mode == "test":
            pattern = _pattern_of(test, folder) if test else "."
            arguments = ["-test.v", f"-test.run={pattern}", *arguments]
            cwd = cwd if job.request["cwd"] else folder
        # One file of a package does not build without the others, unless it is a script beside them.
        is_script = mode == "debug" and program.is_file() and _count_mains(folder) > 1
        launch = {
            "mode": mode,
            "program": str(program if mode == "exec" or is_script else folder),
            "dlvCwd": str(folder),
            "args": arguments,
            "cwd": str(cwd),
            "env": job.environment,
            "output": str(job.scratch / "program"),
            "outputMode": "remote",
            "hideSystemGoroutines": True,
            "stdinFrom": str(job.stdin or ""),
        }
        stops = job.request["stop_on"] != "none"
        return Plan(
            launch,
            [binary, "dap", "--listen=127.0.0.1:0"],
            announces_port=True,
            environment={"GOTMPDIR": str(job.scratch)},
            exception_filters=["unrecovered-panic", "runtime-fatal-throw"] * stops,
            crash_functions=[_TEST_FAILS] * (stops and mode == "test"),
            runs_with=binary,
        )

    def attach(self, binary: str | None, job: Job) -> Plan:
        if binary is None:
            return Plan({"mode": "remote", "hideSystemGoroutines": True}, port=job.request["port"])
        attach = {"mode": "local", "processId": job.request["pid"], "hideSystemGoroutines": True}
        return Plan(attach, [binary, "dap", "--listen=127.0.0.1:0"], announces_port=True, runs_with=binary)

    def needs_binary_to_attach(self, request: Request) -> bool:
        return not request["port"]

    def find_function(self, name: str, project: Path) -> list[tuple[str, int]] | None:
        """The project's own first: dlv refuses a bare name that the standard library has too."""
        return lines_matching(rf"func (\(.*?\) )?{re.escape(name)}[(\[]", project, ".go") or None

    def is_not_worth_a_stop(self, stopped: Message, frames: list[Message]) -> bool:
        """A subtest's failure marks its parents as failed too."""
        return [frame["name"] for frame in frames[:2]] == [_TEST_FAILS] * 2

    def explain(self, stopped: Message, frames: list[Message], ask: Ask) -> tuple[str, str | None]:
        if frames and frames[0]["name"] == _TEST_FAILS:
            return "exception", "the test failed"
        if stopped["reason"] == "exception":
            return "exception", f"{stopped.get('description')}: {stopped.get('text')}"
        return stopped["reason"], None

    def before_detaching(self, files: set[str]) -> list[tuple[str, Message]]:
        """A headless dlv keeps its breakpoints, and leaves a stopped program stopped."""
        cleared = [("setBreakpoints", {"source": {"path": file}, "breakpoints": []}) for file in files if file]
        cleared += [("setFunctionBreakpoints", {"breakpoints": []})] if "" in files else []
        return [*cleared, ("continue", {"threadId": 1})]

    def evaluation_error(self, message: str) -> str:
        """In a log message it comes inside the marks of a wrong format."""
        found = re.search(r"%!e\((?:string=|.*?&\{\{.*?\} )(.*?)\}?\)[]}]*$", message)
        return found[1] if found else message.removeprefix("Unable to evaluate expression: ")

    def exit_code_in(self, console_text: str) -> int | None:
        found = re.search(r"has exited with status (-?\d+)", console_text)
        return int(found[1]) if found else None

    def tidy(self, variables: list[Message], parent: Message | None) -> list[Message]:
        return [variable for variable in variables if not variable["name"].startswith(("~r", "len()", "string()"))]


def parameters_in(declaration: str) -> set[str]:
    """The names of the receiver and the parameters, in the source that begins with a function's `func`."""
    names = set()
    opened: list[str] = []
    previous = ""
    is_receiver = bool(re.match(r"\s*func\s*\([^()]*\)\s*\w+\s*\(", declaration))
    for found in re.finditer(r"//.*|/\*(?s:.*?)\*/|\w+\.?|\S", declaration):
        token = found[0]
        if token.startswith(("//", "/*")):
            continue
        if opened == ["("] and previous in ("(", ",") and token.isidentifier():
            names.add(token)
        elif token in ("(", "[", "{"):
            opened.append(token)
        elif token in (")", "]", "}"):
            del opened[-1:]
        if token == ")" and not opened:
            if not is_receiver:
                break
            is_receiver = False
        previous = token
    return names


def _count_mains(folder: Path) -> int:
    return sum(b"\nfunc main()" in path.read_bytes() for path in folder.glob("*.go"))


def _pattern_of(test: str, folder: Path) -> str:
    """Go passes when a pattern matches no test. A part with `.*` or `|` is taken for a pattern."""
    sources = (path.read_text(errors="replace") for path in folder.glob("*_test.go"))
    known = [name for text in sources for name in re.findall(r"(?m)^func ((?:Test|Example|Fuzz)\w*)\(", text)]
    parts = [part if re.search(r"\.\*|\|", part) else re.escape(part.replace(" ", "_")) for part in test.split("/")]
    name = test.partition("/")[0]
    if name.isidentifier() and name not in known:
        cause = f"{folder} has no test {name!r}{did_you_mean(name, known)}"
        raise WrongCall(cause, "give its whole name, and --program its package's folder")
    return "/".join(f"^{part}$" for part in parts)
