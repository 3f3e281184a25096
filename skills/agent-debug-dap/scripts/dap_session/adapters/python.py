"""debugpy. It may come from any interpreter: the program's own needs nothing installed."""

import contextlib
import dataclasses
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from _shared.errors import Unreadable, WrongCall
from _shared.host.debuggers import DEBUGGERS, debugpy_of, locate

from ..messages import STOP_ON, Request, launches
from ..protocol import Message, Refused
from . import probe, python_functions
from .base import Adapter, Ask, Children, Job, Plan, program_of
from .python_environment import interpreter, interpreter_to_launch

_RUNNERS = ("pytest", "unittest")
_PLUGINS = "agent_debug_plugins"
_OLDEST = (3, 8)  # that our own debugpy runs on
_ENTRY = Path(__file__).with_name("debugpy_entry.py")
_CALLABLES = {"function", "builtin_function_or_method", "method", "method-wrapper", "classmethod", "staticmethod"}
_DEFINITIONS = {"module", "type", "ABCMeta", "EnumType", "ModelMetaclass", "_TypedDictMeta", "_Feature", *_CALLABLES}
_CONTAINERS = {"list", "tuple", "dict", "set", "frozenset", "deque", "defaultdict", "OrderedDict", "Counter"}
_NOT_FAILURES = ("SystemExit", "GeneratorExit", "StopIteration", "StopAsyncIteration", "Skipped", "XFailed", "SkipTest")
_FILTERS: dict[str, list[str]] = {"crash": ["uncaught"], "raised": ["raised", "uncaught"], "none": []}
_FATAL_SIGNALS = ("SIGILL", "SIGABRT", "SIGBUS", "SIGFPE", "SIGKILL", "SIGSEGV", "SIGTERM")
_PRESENTATION = {"special": "hide", "function": "inline", "class": "inline", "protected": "inline"}


class Python(Adapter):
    name = "python"
    languages, tool, install = DEBUGGERS[name]
    suffixes = (".py",)
    can_be_probed = True
    own_traceback_line = r'  File "[^"]*(/debugpy/|/runpy.py"|<frozen runpy>)'
    empty_value = r"^(\[\]|\{\}|\(\)|\w+\((\[\]|\{\})?\)|defaultdict\(.*, \{\}\))$"

    def locate(self, project: Path, request: Request) -> str | None:
        return locate(self.tool, interpreter(project, request))

    def launch(self, binary: str, job: Job) -> Plan:
        request = job.request
        python = interpreter_to_launch(job.home, job.project, job.program, request)
        version, own_copy = debugpy_of(python)
        if own_copy is None and version and version < _OLDEST:
            cause = f"{python} is Python {version[0]}.{version[1]}, which the debugpy in {binary} does not run on"
            raise Unreadable(cause, f"{python} -m pip install debugpy")
        module = "pytest" if request["pytest"] or (job.program and job.program.name == "pytest") else request["module"]
        if own_copy and module in _RUNNERS and _cannot_stop_on_tests(own_copy, version):
            own_copy = None
            binary = locate(self.tool) or binary
        binary = own_copy or binary
        environment = {"PYTHONDONTWRITEBYTECODE": "1", "PYDEVD_INTERRUPT_THREAD_TIMEOUT": "5", **job.environment}
        environment.setdefault("PATH", f"{os.path.dirname(python)}{os.pathsep}{os.environ.get('PATH', '')}")
        arguments = job.arguments
        if module in _RUNNERS:  # they catch a failure, so our plugins must report it
            shutil.copytree(probe.FOLDER, job.scratch / _PLUGINS, ignore=shutil.ignore_patterns("__pycache__"))
            inherited = environment.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, (inherited, str(job.scratch))))
        if module == "pytest":
            own = ["-p", f"{_PLUGINS}.agent_debug_pytest", "-o", f"cache_dir={job.scratch}/pytest", "-q", "--tb=short"]
            arguments = [*own, "--capture=tee-sys", *([_test_id(job)] if request["pytest"] else []), *arguments]
        elif module == "unittest":
            module = f"{_PLUGINS}.agent_debug_unittest"
        launch = {
            **({"module": module} if module else {"program": str(program_of(job))}),
            "args": arguments,
            "cwd": str(job.cwd),
            "env": environment,
            "python": [python],
            "console": "internalConsole",
            "redirectOutput": True,
        }
        plan = self._plan(binary, launch, job, runs_with=f"{python} (debugpy from {Path(binary).parent})")
        if job.stdin:
            plan.setup.append(("evaluate", probe.call("objects.read_input_from", str(job.stdin))))
        return dataclasses.replace(plan, command=[python, os.path.join(binary, "adapter")]) if own_copy else plan

    def attach(self, binary: str | None, job: Job) -> Plan:
        request = job.request
        if request["port"]:
            return self._plan(None, {"connect": {"host": "127.0.0.1", "port": request["port"]}}, job)
        if sys.platform == "linux":
            _require_working_gdb()
        plan = self._plan(binary, {"processId": request["pid"]}, job)
        return dataclasses.replace(plan, command=[sys.executable, "-P", str(_ENTRY), str(binary), "adapter"])

    def needs_binary_to_attach(self, request: Request) -> bool:
        return not request["port"]

    def find_function(self, name: str, project: Path) -> list[tuple[str, int]]:
        return python_functions.find(name, project)

    def similar_functions(self, name: str, project: Path) -> list[str]:
        return python_functions.similar(name, project)

    def take_breakpoints(self, file: str, wanted: list[Message], ask: Ask) -> list[Message]:
        if wanted and re.search(r"/(site-packages|dist-packages|lib(64)?/python[\d.]+t?)/", file):
            ask("evaluate", probe.call("objects.enter_libraries"))
        answers: list[Message] = probe.answer(ask, "resident.set", file, wanted)
        return answers

    def returned(self, frame: Message, ask: Ask, function: str) -> Message | None:
        if probe.answer(ask, "resident.has_raised", function, frame_id=frame["id"]):
            return {"value": "nothing: it raised an exception"}
        scope = ask("scopes", {"frameId": frame["id"]})["scopes"][0]
        listed = ask("variables", {"variablesReference": scope["variablesReference"]})["variables"]
        return next(
            (item for item in listed if re.fullmatch(rf"\(return\) (.*\.)?{re.escape(function)}", item["name"])), None
        )

    def is_not_worth_a_stop(self, stopped: Message, frames: list[Message]) -> bool:
        name = stopped.get("text", "").partition(" ")[0].rpartition(".")[2]
        return stopped["reason"] == "exception" and name in _NOT_FAILURES

    def explain(self, stopped: Message, frames: list[Message], ask: Ask) -> tuple[str, str | None]:
        if stopped["reason"] != "exception":
            return stopped["reason"], None
        kind = stopped.get("text", "").partition(" ")[0]
        detail = f"{kind}: {stopped.get('description', '')}"
        return "exception", detail.removesuffix(": exception: no description").removesuffix(": ")

    def frames(self, frames: list[Message]) -> list[Message]:
        return [{**frame, "name": frame["name"].removesuffix(" (Current frame)"), "column": 0} for frame in frames]

    def total_frames(self, stack: Message) -> int | None:
        return stack.get("totalFrames")

    def note_on_exit(self, code: int) -> str | None:
        fatal = {256 - each: each.name for each in signal.Signals if each.name in _FATAL_SIGNALS}
        return f"debugpy gives this exit code for a program that {fatal[code]} killed" if code in fatal else None

    def before_detaching(self, files: set[str]) -> list[tuple[str, Message]]:
        """Another client may come to that port."""
        return [("evaluate", probe.call("objects.restore"))]

    def evaluation_error(self, message: str) -> str:
        return message.splitlines()[-1] if message.startswith("Traceback") else message

    def evaluation_context(self, expression: str, *, in_full: bool) -> str:
        try:
            compile(expression.strip(), "<expression>", "eval")
        except SyntaxError:
            return "repl"  # a statement
        return "clipboard" if in_full else "watch"

    def children(self, parent: Message, start: int, count: int, ask: Ask, frame_id: int | None) -> Children:
        listed = ask("variables", {"variablesReference": parent["variablesReference"]})["variables"]
        length = next((int(item["value"]) for item in listed if item["name"] == "len()"), None)
        items = self.tidy(listed, parent)
        if length is None or not any(_is_cut_mark(item) for item in listed):
            definitions = sum(item.get("type") in _DEFINITIONS for item in listed) if parent.get("is_global") else 0
            note = f"{definitions} modules, classes and functions are not listed" if definitions else None
            return Children(items[start : start + count], len(items), note)
        sliced = ask(
            "evaluate",
            probe.call("objects.page", parent["variablesReference"], start, start + count, frame_id=frame_id),
        )
        items = self.tidy(ask("variables", {"variablesReference": sliced["variablesReference"]})["variables"], sliced)
        if sliced.get("type") == "list":
            items = [{**item, "name": str(index)} for index, item in enumerate(items, start)]
        return Children(items, length)

    def tidy(self, variables: list[Message], parent: Message | None) -> list[Message]:
        parent = parent or {"is_scope": True}
        kept = []
        for variable in variables:
            name = variable["name"]
            kind = variable.get("type")
            is_attribute = not parent.get("is_scope") and name.isidentifier()
            is_noise = name == "len()" or name.startswith(("@py", "(return) ")) or _is_cut_mark(variable)
            is_method = is_attribute and (kind in _CALLABLES - {"function"} or parent.get("type") in _CONTAINERS)
            if not (is_noise or is_method or (parent.get("is_global") and kind in _DEFINITIONS)):
                kept.append(
                    {**variable, "name": str(int(name)) if name.isdecimal() and parent.get("type") != "dict" else name}
                )
        return kept

    def refine(self, variables: list[Message], ask: Ask, frame_id: int | None) -> None:
        super().refine([variable for variable in variables if variable.get("type") in _CONTAINERS], ask, frame_id)
        unclear = []
        for variable in variables:
            if variable.get("type") in _CALLABLES:
                variable["variablesReference"] = 0
            elif variable.get("variablesReference") and variable.get("type") not in _CONTAINERS:
                unclear.append(variable)
        with contextlib.suppress(Refused, ValueError):  # then they stay as debugpy gave them
            references = [variable["variablesReference"] for variable in unclear]
            answers = probe.answer(ask, "objects.survey", *references, frame_id=frame_id) if unclear else []
            for variable, (has_contents, preview) in zip(unclear, answers, strict=True):
                variable["variablesReference"] *= has_contents
                if preview and " object at 0x" in variable["value"]:
                    variable["value"] = preview

    def _plan(self, binary: str | None, arguments: Message, job: Job, runs_with: str = "") -> Plan:
        request = job.request
        pipe = job.scratch / "watched" if request["operation"] == "watch" else None
        if pipe:
            os.mkfifo(pipe)
        exception_name = None if request["stop_on"] in STOP_ON else request["stop_on"]
        if exception_name and exception_name.rpartition(".")[2] in _NOT_FAILURES:
            raise WrongCall(
                f"{exception_name} is no failure, and never stops it", "give --break the line that raises it"
            )
        setup: list[tuple[str, Message]] = []
        if request["operation"] != "dump":
            is_launched = launches(request["operation"])
            setup.append(("evaluate", probe.call("hits.install", exception_name, pipe and str(pipe), is_launched)))
        # With subProcess on, each child waits for a client of its own, and the program waits for the child.
        common = {
            "justMyCode": not request["libraries"],
            "subProcess": False,
            "showReturnValue": True,
            "variablePresentation": _PRESENTATION,
        }
        return Plan(
            {**arguments, **common},
            command=[sys.executable, os.path.join(binary, "adapter")] if binary else None,
            port=request.get("port"),
            exception_filters=_FILTERS.get(request["stop_on"], _FILTERS["raised"]),
            setup=setup,
            runs_with=runs_with,
            pipe=pipe,
        )


def _cannot_stop_on_tests(debugpy: str, python: tuple[int, int] | None) -> bool:
    """From Python 3.12 that takes a call which older releases lack."""
    has_call = "def trigger_exception_handler" in Path(debugpy, "public_api.py").read_text()
    return python is not None and python >= (3, 12) and not has_call


def _require_working_gdb() -> None:
    """On a processor with AMX, gdb before 14 fails halfway through a call, and leaves the program broken.

    So it first sets a register in a process of its own.
    """
    if not (gdb := shutil.which("gdb")):
        raise Unreadable("debugpy needs gdb to enter a running process", "apt-get install gdb, or attach by --port")
    trial = [gdb, "-nx", "-batch", "-ex", "starti", "-ex", "set $xmm0.uint128 = 1", "/bin/sh"]
    said = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, env={**os.environ, "LC_ALL": "C"})
    if b"Couldn't write extended state" in said.stderr:
        raise Unreadable(
            f"{gdb} cannot set this processor's registers, and could crash the program; it was not touched",
            "put gdb 14 or newer first on PATH, or attach by --port",
        )


def _test_id(job: Job) -> str:
    path, separator, name = str(job.request["pytest"]).partition("::")
    is_from_here = not (job.cwd / path).exists() and os.path.exists(path)
    return f"{os.path.abspath(path) if is_from_here else path}{separator}{name}"


def _is_cut_mark(variable: Message) -> bool:
    return variable.get("type") in ("MoreItems", "MoreItemsRange") or variable["name"] == "Unable to handle:"
