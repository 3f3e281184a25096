"""debugpy. It may come from any interpreter: the program's own needs nothing installed."""

import contextlib
import dataclasses
import json
import os
import shutil
import sys
from pathlib import Path

from _shared.errors import Unreadable
from _shared.host.debuggers import DEBUGGERS, locate

from ..options import Request
from ..protocol import Message, Refused
from .base import Adapter, Ask, Children, Job, Plan, program_of

_PLUGIN = Path(__file__).parents[1] / "in_debuggee/agent_debug_pytest.py"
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
    has_stacks_while_running = True
    own_traceback_line = r'  File "[^"]*(/debugpy/|/runpy.py"|<frozen runpy>)'
    empty_value = r"^(\[\]|\{\}|\(\)|\w+\((\[\]|\{\})?\)|defaultdict\(.*, \{\}\))$"

    def locate(self, project: Path, request: Request) -> str | None:
        return locate(self.tool, interpreter(project, request))

    def launch(self, binary: str, job: Job) -> Plan:
        request, python = job.request, interpreter(job.home if _has_environment(job.home) else job.project, job.request)
        module = "pytest" if request["pytest"] else request["module"]
        environment = {"PYTHONDONTWRITEBYTECODE": "1", "PYDEVD_INTERRUPT_THREAD_TIMEOUT": "5", **job.environment}
        environment.setdefault("PATH", f"{os.path.dirname(python)}{os.pathsep}{os.environ.get('PATH', '')}")
        arguments, filters = job.arguments, _filters(request)
        if module == "pytest":
            shutil.copy(_PLUGIN, job.scratch)
            inherited = environment.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, (inherited, str(job.scratch))))
            own = ["-p", _PLUGIN.stem, "-o", f"cache_dir={job.scratch}/pytest", "-q", "--tb=short"]
            arguments = [*own, *([_test_id(job)] if request["pytest"] else []), *arguments]
        # A test runner catches the failure, so it is never "uncaught". Our plugin reports it, if debugpy can take that.
        takes_reports = (
            module == "pytest" and "def trigger_exception_handler" in Path(binary, "public_api.py").read_text()
        )
        if filters and module in ("pytest", "unittest") and not takes_reports:
            filters.append("userUnhandled")
        launch = {
            **({"module": module} if module else {"program": str(program_of(job))}),
            "args": arguments,
            "cwd": str(job.cwd),
            "env": environment,
            "python": [python],
            "console": "internalConsole",
            "redirectOutput": True,
        }
        return self._plan(binary, launch, request, filters, runs_with=f"{python} (debugpy from {Path(binary).parent})")

    def attach(self, binary: str | None, job: Job) -> Plan:
        request = job.request
        if request["port"]:
            return self._plan(
                None, {"connect": {"host": "127.0.0.1", "port": request["port"]}}, request, _filters(request)
            )
        if sys.platform == "linux" and not shutil.which("gdb"):
            raise Unreadable("debugpy needs gdb to enter a running process", "apt-get install gdb, or attach by --port")
        plan = self._plan(binary, {"processId": request["pid"]}, request, _filters(request))
        return dataclasses.replace(plan, command=[sys.executable, "-P", str(_ENTRY), str(binary), "adapter"])

    def needs_binary_to_attach(self, request: Request) -> bool:
        return not request["port"]

    def is_not_worth_a_stop(self, stopped: Message, frames: list[Message]) -> bool:
        name = stopped.get("text", "").partition(" ")[0].rpartition(".")[2]
        return stopped["reason"] == "exception" and name in _NOT_FAILURES

    def explain(self, stopped: Message, frames: list[Message], ask: Ask) -> tuple[str, str | None]:
        if stopped["reason"] != "exception":
            return stopped["reason"], None
        return (
            "exception",
            f"{stopped.get('text', '').partition(' ')[0]}: {stopped.get('description', '')}".removesuffix(": "),
        )

    def frames(self, frames: list[Message]) -> list[Message]:
        return [{**it, "name": it["name"].removesuffix(" (Current frame)"), "column": 0} for it in frames]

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
        length = next((int(it["value"]) for it in listed if it["name"] == "len()"), None)
        items = self.tidy(listed, parent)
        if length is None or not any(_is_cut_mark(it) for it in listed):
            definitions = sum(it.get("type") in _DEFINITIONS for it in listed) if parent.get("is_global") else 0
            note = f"{definitions} modules, classes and functions are not listed" if definitions else None
            return Children(items[start : start + count], len(items), note)
        sliced = ask(
            "evaluate", {**_call("page", parent["variablesReference"], start, start + count), "frameId": frame_id}
        )
        items = self.tidy(ask("variables", {"variablesReference": sliced["variablesReference"]})["variables"], sliced)
        if sliced.get("type") == "list":
            items = [{**item, "name": str(index)} for index, item in enumerate(items, start)]
        return Children(items, length)

    def tidy(self, variables: list[Message], parent: Message | None) -> list[Message]:
        parent = parent or {"is_scope": True}
        kept = []
        for variable in variables:
            name, kind = variable["name"], variable.get("type")
            is_attribute = not parent.get("is_scope") and name.isidentifier()
            is_noise = name == "len()" or name.startswith(("@py", "(return) ")) or _is_cut_mark(variable)
            is_method = is_attribute and (kind in _CALLABLES - {"function"} or parent.get("type") in _CONTAINERS)
            if not (is_noise or is_method or (parent.get("is_global") and kind in _DEFINITIONS)):
                kept.append(
                    {**variable, "name": str(int(name)) if name.isdecimal() and parent.get("type") != "dict" else name}
                )
        return kept

    def refine(self, variables: list[Message], ask: Ask, frame_id: int | None) -> None:
        super().refine([it for it in variables if it.get("type") in _CONTAINERS], ask, frame_id)
        unclear = []
        for variable in variables:
            if variable.get("type") in _CALLABLES:
                variable["variablesReference"] = 0
            elif variable.get("variablesReference") and variable.get("type") not in _CONTAINERS:
                unclear.append(variable)
        with contextlib.suppress(Refused, ValueError):  # then they stay as debugpy gave them
            references = [variable["variablesReference"] for variable in unclear]
            question = {**_call("survey", *references), "frameId": frame_id}
            answers = json.loads(ask("evaluate", question)["result"]) if unclear else []
            for variable, (has_contents, preview) in zip(unclear, answers, strict=True):
                variable["variablesReference"] *= has_contents
                if preview and " object at 0x" in variable["value"]:
                    variable["value"] = preview

    def _plan(
        self, binary: str | None, arguments: Message, request: Request, filters: list[str], runs_with: str = ""
    ) -> Plan:
        # With subProcess on, each child waits for a client of its own, and the program waits for the child.
        common = {"justMyCode": not request["libraries"], "subProcess": False, "variablePresentation": _PRESENTATION}
        return Plan(
            {**arguments, **common},
            command=[sys.executable, os.path.join(binary, "adapter")] if binary else None,
            port=request.get("port"),
            exception_filters=filters,
            setup=[
                # Otherwise a condition with a misspelt name is skipped without a word.
                ("setDebuggerProperty", {"skipPrintBreakpointException": []}),
                ("evaluate", _call("release_forked_children")),
            ],
            runs_with=runs_with,
        )


def interpreter(project: Path, request: Request) -> str:
    from _shared.backend.interpreter import backend_python
    from _shared.settings import find_backend

    found = backend_python(find_backend({"backend": str(project), "python": request.get("python")}))
    return str(found or shutil.which("python3") or shutil.which("python") or sys.executable)


def _has_environment(folder: Path) -> bool:
    return any((folder / name).exists() for name in (".venv", "venv", "poetry.lock"))


def _filters(request: Request) -> list[str]:
    return {"crash": ["uncaught"], "raised": ["raised", "uncaught"], "none": list[str]()}[request["stop_on"]]


def _test_id(job: Job) -> str:
    path, separator, name = job.request["pytest"].partition("::")
    is_from_here = not (job.cwd / path).exists() and os.path.exists(path)
    return f"{os.path.abspath(path) if is_from_here else path}{separator}{name}"


def _is_cut_mark(variable: Message) -> bool:
    return (
        variable.get("type") == "MoreItems"
        or variable["name"] == "Unable to handle:"
        or variable.get("type") == "MoreItemsRange"
    )


def _call(function: str, *arguments: int) -> Message:
    """An `evaluate` that runs a function of in_debuggee/objects.py."""
    source = _PLUGIN.with_name("objects.py").read_text()
    call = f"(lambda names: __import__('builtins').exec({source!a}, names) or names[{function!r}](*{arguments}))({{}})"
    return {"expression": call, "context": "watch", "format": {"rawString": True}}
