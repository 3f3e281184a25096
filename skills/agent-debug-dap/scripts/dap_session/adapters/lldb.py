"""lldb-dap, for Rust, C and C++."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from _shared.display.text import listed
from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.host.debuggers import DEBUGGERS

from ..protocol import Message
from . import probe
from .base import Adapter, Ask, Children, Job, Plan, program_of

_RUST_PANIC = "rust_panic"
_RAW_ENUMS = "enums are raw with this Rust: only the variant that $discr$ selects is valid, and the others are noise"
_LONGEST_PROLOGUE = 40  # instructions
_OPTIONS = {"enableAutoVariableSummaries": True}
# A step lets the program run, so of several threads that stop together only one can be given it in the usual way.
STEP_OUT_LATER = """
class StepOut:
    def __init__(self, plan, *_):
        self.plan = plan
        self.step = plan.QueueThreadPlanForStepOut(0, False)
        plan.SetStopOthers(False)
    def explains_stop(self, _):
        return self.step.IsPlanComplete()
    def should_stop(self, _):
        if self.step.IsPlanComplete():
            self.plan.SetPlanComplete(True)
        return self.step.IsPlanComplete()
    def should_step(self):
        return False
def step_out_later(thread):
    lldb.process.GetThreadByID(thread).StepUsingScriptedThreadPlan("StepOut", False)
"""


class Lldb(Adapter):
    name = "lldb"
    languages, tool, install = DEBUGGERS[name]
    suffixes = (".rs", ".c", ".cc", ".cpp", ".cxx")
    empty_value = r'^(0x0+|<null>|\{\}|(.* )?size=0|None|(0x[0-9a-f]+ )?".*)$'
    warning = "error: stopped due to an error evaluating condition"
    log_failure = r"(?s)<error: (.*)>"

    def launch(self, binary: str, job: Job) -> Plan:
        program = None if job.request["cargo_test"] else program_of(job)
        if program and (program.suffix in self.suffixes or not program.is_file()):
            raise WrongCall(
                f"{program} is not a built program",
                "build it with debug information (cargo build, or cc -g -O0), and give --program the result",
            )
        environment = {"RUST_BACKTRACE": "0", **job.environment}  # it would push a panic's message out of sight
        launch = {
            "program": str(program),
            "args": job.arguments,
            "cwd": str(job.cwd),
            "env": [f"{name}={value}" for name, value in environment.items()],  # 19 ignores an object
            "disableASLR": False,  # many containers forbid turning it off
            "initCommands": [
                *_rust_formatters(job, program),
                f'settings set target.input-path "{job.stdin or os.devnull}"',
            ],
        }
        stop_on = job.request["stop_on"]
        return Plan(
            launch | _OPTIONS,
            [binary],
            exception_filters=["cpp_throw"] * (stop_on == "raised"),
            crash_functions=[_RUST_PANIC] * (stop_on != "none"),
            runs_with=binary,
            build=None if program else functools.partial(_build_rust_test, job),
        )

    def attach(self, binary: str | None, job: Job) -> Plan:
        request = job.request
        target = (
            {"pid": request["pid"]}
            if request["pid"]
            else {"attachCommands": [f"gdb-remote 127.0.0.1:{request['port']}"]}
        )
        attach = {**target, **_OPTIONS, "initCommands": _rust_formatters(job, None)}
        return Plan(
            attach,
            [str(binary)],
            crash_functions=[_RUST_PANIC] * (request["stop_on"] != "none"),
            runs_with=str(binary),
            holds_back_sigterm=sys.platform == "linux",
        )

    def explain(self, stopped: Message, frames: list[Message], ask: Ask) -> tuple[str, str | None]:
        if frames and _RUST_PANIC in frames[0]["name"]:
            return "exception", "panic"
        if "SIGSTOP" in stopped.get("description", ""):
            return "pause", None
        return super().explain(stopped, frames, ask)

    def frames(self, frames: list[Message]) -> list[Message]:
        return [{**frame, "name": re.sub(r"::h[0-9a-f]{16}\b", "", frame["name"])} for frame in frames]

    def returned(self, frame: Message, ask: Ask, function: str) -> Message | None:
        return returned_in(run_command(ask, "thread info", frame), function)

    def column_after_prologue(self, answer: Message, ask: Ask) -> int | None:
        """gcc does not mark a prologue's end, and lldb finds none in a function that is all on one line."""
        listing = run_command(ask, f"breakpoint list {answer['id']}")
        if not re.search(r"locations = 1,", listing) or re.search(r"where = .* \+ \d+ at ", listing):
            return None
        asked = {"memoryReference": answer.get("instructionReference"), "instructionCount": _LONGEST_PROLOGUE}
        for each in ask("disassemble", asked)["instructions"] if answer.get("column") else ():
            if each.get("line", answer["line"]) != answer["line"]:
                break
            if each.get("column", answer["column"]) != answer["column"]:
                return int(each["column"])
            if re.match(r"\s*(j|b|cb|tb|call|ret)", each["instruction"]):  # what follows may not run
                break
        return None

    def note_on(self, variables: list[Message]) -> str | None:
        texts = (f"{variable['name']} {variable.get('value')}" for variable in variables)
        return _RAW_ENUMS if any("$variant" in text for text in texts) else None

    def evaluation_error(self, message: str) -> str:
        return re.sub(r"error: (<user expression[^ ]* \d+>:\d+:\d+: )?|\n +\d* \|.*", "", message)

    def evaluation_context(self, expression: str, *, in_full: bool) -> str:
        return "watch"

    def children(self, parent: Message, start: int, count: int, ask: Ask, frame_id: int | None) -> Children:
        if parent.get("is_scope") or parent.get("indexedVariables"):
            return super().children(parent, start, count, ask, frame_id)
        # An evaluated array does not say that it is one, and all of a large one would never arrive.
        page = {"variablesReference": parent["variablesReference"], "start": start, "count": count + 1}
        items = self.tidy(ask("variables", page)["variables"], parent)
        if len(items) <= count:
            return Children(items, start + len(items))
        in_value = re.search(r"size=(\d+)$|\[(\d+)\]$", str(parent.get("value")))
        size = in_value or re.search(r"\[(\d+)\]$", str(parent.get("type")))
        return Children(items[:count], int(size[1] or size[2]) if size else None)

    def tidy(self, variables: list[Message], parent: Message | None) -> list[Message]:
        return [variable for variable in variables if variable["name"] != "[raw]"]


def run_command(ask: Ask, command: str, frame: Message | None = None) -> str:
    """One of lldb's own."""
    in_frame = {"frameId": frame["id"]} if frame else {}
    return str(ask("evaluate", {"expression": f"`{command}", "context": "repl", **in_frame})["result"])


def returned_in(thread_info: str, function: str) -> Message | None:
    """lldb goes by C's rules, and Rust returns anything but a number in its own way."""
    found = re.search(r"Return value: \((.*?)\) \$\d+ = (.*)", thread_info, re.DOTALL)
    is_sure = found and ("::" not in function or re.fullmatch(r"-?[\d.]+|true|false", found[2].strip()))
    return {"type": found[1], "value": " ".join(found[2].split())} if found and is_sure else None


def _rust_formatters(job: Job, program: Path | None) -> list[str]:
    """Without them a Vec or a String is a bare address."""
    folders = (job.project, job.home, *(program.parents if program else ()))
    if not shutil.which("rustc") or not any((folder / "Cargo.toml").is_file() for folder in folders):
        return []
    found = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, cwd=job.project, timeout=30)
    etc = Path(found.stdout.strip(), "lib/rustlib/etc")
    commands = {"lldb_lookup.py": "command script import", "lldb_commands": "command source -s 1"}
    loading = [f'{command} "{etc / name}"' for name, command in commands.items() if (etc / name).is_file()]
    mend = shutil.copy(probe.FOLDER / "rust_enums.py", job.scratch)  # lldb writes bytecode beside it
    return [*loading, f'command script import "{mend}"']


def _build_rust_test(job: Job, environment: dict[str, str]) -> Message:
    """The launch's program, arguments and folder. A project that has never been built gets no `target` from us."""
    name = str(job.request["cargo_test"])
    crates = (folder for folder in (job.home, *job.home.parents) if (folder / "Cargo.toml").is_file())
    if not any((folder / "target").is_dir() for folder in crates):
        environment = {"CARGO_TARGET_DIR": str(job.scratch / "target"), **environment}
    built = _output_of(["cargo", "test", "--no-run", "--message-format=json-render-diagnostics"], job.home, environment)
    artifacts = [json.loads(line) for line in built.splitlines() if line.startswith("{")]
    tests = [
        (line.removesuffix(": test"), artifact)
        for artifact in artifacts
        if artifact.get("executable") and artifact["profile"]["test"]
        for line in _output_of([artifact["executable"], "--list"], job.home, environment).splitlines()
        if line.endswith(": test")
    ]
    matches = [test for test in tests if test[0] == name] or [test for test in tests if test[0].endswith(f"::{name}")]
    if len(matches) != 1:
        names = [test for test, _ in matches or tests]
        cause = f"{len(matches)} tests are called {name!r}{'' if matches else did_you_mean(name, names)}"
        raise WrongCall(cause, f"give one of: {listed(names, 300)}")
    test, artifact = matches[0]
    return {
        "program": artifact["executable"],
        "args": [test, "--exact", "--nocapture", "--include-ignored", *job.arguments],
        "cwd": str(job.cwd if job.request["cwd"] else Path(artifact["manifest_path"]).parent),
    }


def _output_of(command: list[str], folder: Path, environment: dict[str, str]) -> str:
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = done.stderr[max(0, done.stderr.find("error")) :]
        raise Unreadable(f"{command[0]} failed: {' '.join(said.split())[:600]}", "fix that, and launch again")
    return done.stdout
