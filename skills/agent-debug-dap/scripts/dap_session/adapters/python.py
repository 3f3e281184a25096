"""debugpy. It may come from any interpreter: the program's own needs nothing installed."""

import ast
import contextlib
import dataclasses
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from _shared.errors import Unreadable
from _shared.files.project import source_files
from _shared.host.debuggers import DEBUGGERS, debugpy_of, locate

from ..messages import Request
from ..protocol import Message, Refused
from . import probe
from .base import Adapter, Ask, Children, Job, Plan, program_of

_RUNNERS = ("pytest", "unittest")
_PLUGINS = "agent_debug_plugins"
_OLDEST = (3, 8)  # that our own debugpy runs on
_ENTRY = Path(__file__).with_name("debugpy_entry.py")
_CALLABLES = {"function", "builtin_function_or_method", "method", "method-wrapper", "classmethod", "staticmethod"}
_DEFINITIONS = {"module", "type", "ABCMeta", "EnumType", "ModelMetaclass", "_TypedDictMeta", "_Feature", *_CALLABLES}
_CONTAINERS = {"list", "tuple", "dict", "set", "frozenset", "deque", "defaultdict", "OrderedDict", "Counter"}
_NOT_FAILURES = ("SystemExit", "GeneratorExit", "StopIteration", "StopAsyncIteration", "Skipped", "XFailed", "SkipTest")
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
        python = interpreter(job.home if _has_environment(job.home) else job.project, job.request)
        version, own_copy = debugpy_of(python)
        if own_copy is None and version and version < _OLDEST:
            cause = f"{python} is Python {version[0]}.{version[1]}, which the debugpy in {binary} does not run on"
            raise Unreadable(cause, f"{python} -m pip install debugpy")
        if (
            own_copy
            and (request["pytest"] or request["module"] in _RUNNERS)
            and _cannot_stop_on_tests(own_copy, version)
        ):
            own_copy = None
            binary = locate(self.tool) or binary
        binary = own_copy or binary
        module = "pytest" if request["pytest"] else request["module"]
        environment = {"PYTHONDONTWRITEBYTECODE": "1", "PYDEVD_INTERRUPT_THREAD_TIMEOUT": "5", **job.environment}
        environment.setdefault("PATH", f"{os.path.dirname(python)}{os.pathsep}{os.environ.get('PATH', '')}")
        arguments = job.arguments
        filters = _filters(request)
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
        plan = self._plan(binary, launch, request, filters, runs_with=f"{python} (debugpy from {Path(binary).parent})")
        if job.stdin:
            plan.setup.append(("evaluate", probe.call("objects.read_input_from", str(job.stdin))))
        return dataclasses.replace(plan, command=[python, os.path.join(binary, "adapter")]) if own_copy else plan

    def attach(self, binary: str | None, job: Job) -> Plan:
        request = job.request
        if request["port"]:
            return self._plan(
                None, {"connect": {"host": "127.0.0.1", "port": request["port"]}}, request, _filters(request)
            )
        if sys.platform == "linux":
            _require_working_gdb()
        plan = self._plan(binary, {"processId": request["pid"]}, request, _filters(request))
        return dataclasses.replace(plan, command=[sys.executable, "-P", str(_ENTRY), str(binary), "adapter"])

    def needs_binary_to_attach(self, request: Request) -> bool:
        return not request["port"]

    def find_function(self, name: str, project: Path) -> list[tuple[str, int]]:
        """debugpy would call any name placed, and knows no class or module."""
        found = []
        for file in (path for path in source_files(project) if path.endswith(".py")):
            with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
                if f"def {name.rpartition('.')[2]}".encode() in (source := Path(file).read_bytes()):
                    module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                    functions = _functions_in(ast.parse(source), module)
                    found += [(file, line) for dotted, line in functions if dotted.endswith(f".{name}")]
        return found

    def before_breaking_in(self, file: str) -> list[tuple[str, Message]]:
        is_library = re.search(r"/(site-packages|dist-packages|lib(64)?/python[\d.]+t?)/", file)
        return [("evaluate", probe.call("objects.enter_libraries"))] if is_library else []

    def returned(self, frame: Message, ask: Ask, function: str) -> Message | None:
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
        return "exception", f"{kind}: {stopped.get('description', '')}".removesuffix(": ")

    def frames(self, frames: list[Message]) -> list[Message]:
        return [{**frame, "name": frame["name"].removesuffix(" (Current frame)"), "column": 0} for frame in frames]

    def total_frames(self, stack: Message) -> int | None:
        return stack.get("totalFrames")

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

    def _plan(
        self, binary: str | None, arguments: Message, request: Request, filters: list[str], runs_with: str = ""
    ) -> Plan:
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
            exception_filters=filters,
            setup=[
                # Otherwise a condition with a misspelt name is skipped without a word.
                ("setDebuggerProperty", {"skipPrintBreakpointException": []}),
                ("evaluate", probe.call("objects.release_forked_children")),
            ],
            runs_with=runs_with,
        )


def interpreter(project: Path, request: Request) -> str:
    from _shared.backend.interpreter import backend_python
    from _shared.settings import find_backend

    found = backend_python(find_backend({"backend": str(project), "python": request.get("python")}))
    return str(found or shutil.which("python3") or shutil.which("python") or sys.executable)


def _cannot_stop_on_tests(debugpy: str, python: tuple[int, int] | None) -> bool:
    """From Python 3.12 that takes a call which older releases lack."""
    has_call = "def trigger_exception_handler" in Path(debugpy, "public_api.py").read_text()
    return python is not None and python >= (3, 12) and not has_call


def _has_environment(folder: Path) -> bool:
    from _shared.settings import workspace_of

    return any((folder / name).exists() for name in (".venv", "venv", "poetry.lock")) or bool(workspace_of(folder))


def _functions_in(node: ast.AST, prefix: str) -> Iterator[tuple[str, int]]:
    """Each one's dotted name, and the line of its first statement."""
    for child in ast.iter_child_nodes(node):
        is_named = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        name = f"{prefix}.{vars(child)['name']}" if is_named else prefix
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            body = child.body[1:] if ast.get_docstring(child) is not None else child.body
            running = [statement for statement in body if not isinstance(statement, ast.Global | ast.Nonlocal)]
            yield name, (running or child.body)[0].lineno
        yield from _functions_in(child, name)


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


def _filters(request: Request) -> list[str]:
    return {"crash": ["uncaught"], "raised": ["raised", "uncaught"], "none": list[str]()}[request["stop_on"]]


def _test_id(job: Job) -> str:
    path, separator, name = str(job.request["pytest"]).partition("::")
    is_from_here = not (job.cwd / path).exists() and os.path.exists(path)
    return f"{os.path.abspath(path) if is_from_here else path}{separator}{name}"


def _is_cut_mark(variable: Message) -> bool:
    return variable.get("type") in ("MoreItems", "MoreItemsRange") or variable["name"] == "Unable to handle:"
