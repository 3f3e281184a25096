"""The Dart SDK's adapter, and Flutter's, which is built on it."""

import re
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from _shared.errors import WrongCall
from _shared.host.debuggers import DEBUGGERS

from ..protocol import Message
from .base import Adapter, Job, Plan, lines_matching, program_of

# The adapter sends no types: a literal shows its own, and anything else prints as its class.
_LITERALS = {
    "int": r"-?\d+",
    "double": r"-?(\d+\.\d+(e[+-]?\d+)?|Infinity|NaN)",
    "bool": "true|false",
    "String": '".*',
    "Null": "null",
}
# The adapter calls `dart [options] run FILE`, and `run` does a `pub get` that writes into the project.
_WITHOUT_RUN = """#!/bin/sh
past=
for word do
  shift
  case $past$word in -*) ;; run) past=1; continue ;; *) past=1 ;; esac
  set -- "$@" "$word"
done
"""


class Dart(Adapter):
    name = "dart"
    languages, tool, install = DEBUGGERS[name]
    suffixes = (".dart",)
    steps_within_lines = True
    logs_unconditionally = True
    warning = "Debugger failed to evaluate breakpoint condition"
    cut_value = '…"$'
    empty_value = r"\(0 items\)$"

    def launch(self, binary: str, job: Job) -> Plan:
        launch: Message = {"program": str(program_of(job)), "args": job.arguments, "env": job.environment}
        if self.name == "dart":
            tool = job.scratch / "dart"
            redirect = f" < {shlex.quote(str(job.stdin))}" if job.stdin else ""
            tool.write_text(f'{_WITHOUT_RUN}exec {shlex.quote(binary)} "$@"{redirect}\n')
            tool.chmod(0o700)
            launch |= {"customTool": str(tool), "vmAdditionalArgs": ["--enable-asserts"]}
            launch |= {"vmServiceInfoFile": str(job.scratch / "vm.json")}
        elif job.stdin:
            raise WrongCall("a Flutter program has no input", "leave --stdin out")
        return self._plan(binary, job, launch)

    def attach(self, binary: str | None, job: Job) -> Plan:
        uri = job.request["vm_service"] or (f"http://127.0.0.1:{job.request['port']}/" if job.request["port"] else None)
        if not uri or urlsplit(uri).hostname not in ("127.0.0.1", "localhost", "::1"):
            raise WrongCall(
                "Dart attaches through a VM service on this machine",
                "start the program with --enable-vm-service, and give --vm-service the URI that it prints",
            )
        return self._plan(str(binary), job, {"vmServiceUri": uri})

    def find_function(self, name: str, project: Path) -> list[tuple[str, int]]:
        """Its adapter has no breakpoints by name. A declaration is a type, the name, and the start of a body."""
        declaration = rf"\s*(?!\s|return|await|else)[\w<>?,() ]+ {re.escape(name)}(<.*>)?\(.*(\{{$|=>)"
        return lines_matching(declaration, project, ".dart")

    def failed_log(self, text: str) -> str | None:
        found = re.match(r"(?s)Debugger failed to evaluate breakpoint log message .*?Error: (.*?)\n", text)
        fields = re.findall(r"\$\{(.*?)\}\\u001f", text.partition("\n")[0])
        return found and f"{', '.join(fields)} failed: {found[1]}"

    def resumes_itself(self, stopped: Message) -> bool:
        return stopped["reason"] in ("entry", "exit")

    def frames(self, frames: list[Message]) -> list[Message]:
        return [frame for frame in frames if frame.get("presentationHint") != "label"]  # <asynchronous gap>

    def tidy(self, variables: list[Message], parent: Message | None) -> list[Message]:
        return [{"type": _type_of(variable["value"]), **variable} for variable in variables]

    def _plan(self, binary: str, job: Job, arguments: Message) -> Plan:
        libraries = job.request["libraries"]
        common = {"cwd": str(job.cwd), "debugSdkLibraries": libraries, "debugExternalPackageLibraries": libraries}
        filters = {"crash": ["Unhandled"], "raised": ["All"]}.get(job.request["stop_on"], [])
        options = {**common, "showGettersInDebugViews": False, "additionalProjectPaths": [str(job.project)]}
        return Plan(arguments | options, [binary, "debug_adapter"], exception_filters=filters, runs_with=binary)


class Flutter(Dart):
    name = "flutter"
    languages, tool, install = DEBUGGERS[name]


def _type_of(value: str) -> str | None:
    literal = next((name for name, pattern in _LITERALS.items() if re.fullmatch(pattern, value, re.DOTALL)), None)
    return literal or value.partition(" (")[0][:80] or None
