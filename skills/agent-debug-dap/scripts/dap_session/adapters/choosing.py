"""Which adapter serves a request. One is usable when the project has its marker and its binary resolves."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from _shared.errors import Unreadable, WrongCall, did_you_mean

from ..messages import Request
from ..places import MARKERS, Place
from .base import Adapter, Job, Plan
from .dart import Dart, Flutter
from .go import Go
from .lldb import Lldb
from .python import Python

ADAPTERS: dict[str, Adapter] = {adapter.name: adapter for adapter in (Python(), Go(), Lldb(), Dart(), Flutter())}
_BY_FLAG = {"module": "python", "pytest": "python", "go_test": "go", "cargo_test": "lldb", "vm_service": "dart"}
_TARGETS = ("program", *_BY_FLAG)
_NATIVE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def marker_of(adapter: Adapter, *folders: Path) -> Path | None:
    return next(
        (folder / name for folder in folders for name in MARKERS[adapter.name] if (folder / name).is_file()), None
    )


def prepare(place: Place, request: Request) -> tuple[Adapter, Job, Plan]:
    job = _job(place, request)
    folders = [*((job.program, *job.program.parents) if job.program else ()), job.cwd, place.project]
    folders = [
        folder
        for folder in folders
        if folder.is_dir() and (folder == place.project or not place.project.is_relative_to(folder))
    ]
    adapter = _choose(job, folders)
    marker = marker_of(adapter, *folders)
    if marker is None and not request["adapter"]:
        raise WrongCall(
            f"{place.project} has none of {adapter.languages}'s markers ({', '.join(MARKERS[adapter.name])})",
            f"run this in the project, name it with --backend, or add --adapter {adapter.name}",
        )
    # The program's own project, which may be one of several in a repository, or lie elsewhere.
    evidence = marker or job.program
    home = evidence.parent if evidence else place.project
    job = replace(job, project=place.project if home.is_relative_to(place.project) else home, home=home)
    is_launch = request["operation"] == "launch"
    binary = None
    if is_launch or adapter.needs_binary_to_attach(request):
        binary = adapter.locate(job.project, request)
        if binary is None:
            raise Unreadable(f"{adapter.tool} was not found", adapter.install)
    return adapter, job, adapter.launch(str(binary), job) if is_launch else adapter.attach(binary, job)


def _job(place: Place, request: Request) -> Job:
    here = place.project if request["backend"] else Path(request["here"])
    cwd = Path(named).expanduser().resolve() if (named := request.get("cwd")) else here
    if not cwd.is_dir():
        raise WrongCall(f"--cwd: {cwd} is not a folder", "give the folder that the program runs in")
    if request["operation"] == "attach":
        return Job(request, place.project, place.project, place.scratch, cwd)
    if request["program"] and (request["module"] or request["pytest"]):
        raise WrongCall("--program does not go with --module or --pytest", "give one of them")
    program = None
    if request["program"]:
        paths = [(base / os.path.expanduser(request["program"])).resolve() for base in (Path(request["here"]), cwd)]
        program = next((path for path in paths if path.exists()), None)
        if program is None:
            beside = [path.name for path in paths[0].parent.glob("*")]
            raise WrongCall(f"there is no {paths[0]}{did_you_mean(paths[0].name, beside)}", "correct --program")
    if malformed := [text for text in request["env"] if not text.partition("=")[0] or "=" not in text]:
        raise WrongCall(f"--env {malformed[0]!r} is not NAME=VALUE", "write it like --env DEBUG=1")
    try:
        arguments = [*shlex.split(request["args"]), *request["arguments"]]
    except ValueError as error:
        raise WrongCall(f"--args: {error}", "put the program's arguments after -- instead") from None
    stdin = Path(request["stdin"]).expanduser().resolve() if request["stdin"] else None
    if stdin and not stdin.is_file():
        raise WrongCall(f"--stdin: there is no file {stdin}", "save the input in a file, and name that")
    environment = dict(text.split("=", 1) for text in request["env"])
    return Job(request, place.project, place.project, place.scratch, cwd, program, stdin, arguments, environment)


def _choose(job: Job, folders: list[Path]) -> Adapter:
    request = job.request
    if named := str(request["adapter"] or ""):
        if named not in ADAPTERS:
            raise WrongCall(f"there is no adapter {named!r}", f"use one of: {', '.join(ADAPTERS)}")
        return ADAPTERS[named]
    if request["operation"] == "launch" and not any(map(request.get, _TARGETS)):
        raise WrongCall("launch has nothing to run", "give --program, --module, --pytest, --go-test or --cargo-test")
    name = _evident(job)
    marked = [
        adapter.name for adapter in ADAPTERS.values() if marker_of(adapter, *folders) and adapter.name != "flutter"
    ]
    if name is None and len(marked) != 1:
        raise WrongCall(
            f"the language is not clear: the project's markers are for {', '.join(marked) or 'none'}",
            f"add --adapter {' or '.join(marked or ADAPTERS)}",
        )
    adapter = ADAPTERS[name or marked[0]]
    pubspec = marker_of(adapter, *folders) if adapter.name == "dart" else None
    return ADAPTERS["flutter"] if pubspec and re.search(rb"sdk:\s*flutter", pubspec.read_bytes()) else adapter


def _evident(job: Job) -> str | None:
    """The adapter that the target itself shows."""
    request = job.request
    program = job.program
    for flag, name in _BY_FLAG.items():
        if request.get(flag):
            return name
    if pid := request.get("pid"):
        try:
            os.kill(pid, 0)
        except (OSError, OverflowError) as error:
            raise WrongCall(f"cannot reach process {request['pid']}: {error}", "check the pid and its owner") from None
        program = Path(f"/proc/{request['pid']}/exe").resolve()
        if interpreter := re.match("python|dart", program.name):
            return interpreter[0]
    if program is None or not program.is_file():
        return "go" if program and any(program.glob("*.go")) else None
    with program.open("rb") as file:
        head = file.read(8192)
    if head.startswith(_NATIVE):
        return "go" if b"Go\0\0" in head or b"Go build ID" in head else "lldb"
    by_suffix = next((adapter.name for adapter in ADAPTERS.values() if program.suffix in adapter.suffixes), None)
    return by_suffix or ("python" if re.match(rb"#!.*python", head) else None)
