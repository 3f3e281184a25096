"""Which adapter serves a request. One is usable when the project has its marker and its binary resolves."""

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from _shared.errors import Unreadable, WrongCall, did_you_mean
from _shared.host import processes

from ..messages import STOP_ON, Request, launches
from ..places import MARKERS, Place
from .base import Adapter, Job, Plan
from .dart import Dart, Flutter
from .go import Go
from .lldb import Lldb
from .python import Python
from .python_environment import console_script, is_script

ADAPTERS: dict[str, Adapter] = {adapter.name: adapter for adapter in (Python(), Go(), Lldb(), Dart(), Flutter())}
_BY_FLAG = {"module": "python", "pytest": "python", "go_test": "go", "cargo_test": "lldb", "vm_service": "dart"}
_TARGETS = ("program", *_BY_FLAG)
_INTERPRETED = ("python", "dart")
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
    if request["stop_on"] not in STOP_ON and not adapter.can_be_probed:
        cause = f"--stop-on {request['stop_on']}: only Python's exceptions can be chosen by name"
        raise WrongCall(cause, f"give one of: {', '.join(STOP_ON)}")
    if marker is None and not request["adapter"] and not request.get("pid"):
        raise WrongCall(
            f"{place.project} has none of {adapter.languages}'s markers ({', '.join(MARKERS[adapter.name])})",
            f"run this in the project, name it with --backend, or add --adapter {adapter.name}",
        )
    # The program's own project, which may be one of several in a repository, or lie elsewhere.
    evidence = marker or job.program
    home = evidence.parent if evidence else _folder_of(request.get("pid")) or place.project
    job = replace(job, project=place.project if home.is_relative_to(place.project) else home, home=home)
    is_launch = launches(request["operation"])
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
    if not launches(request["operation"]):
        return Job(request, place.project, place.project, place.scratch, cwd)
    if request["program"] and (request["module"] or request["pytest"]):
        raise WrongCall("--program does not go with --module or --pytest", "give one of them")
    program = _program(request["program"], place.project, cwd, request) if request["program"] else None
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


def _program(name: str, project: Path, cwd: Path, request: Request) -> Path:
    """A console script goes before a folder, since its package usually has the same name."""
    paths = [(base / os.path.expanduser(name)).resolve() for base in (Path(request["here"]), cwd)]
    program = next((path for path in paths if path.exists()), None)
    if os.sep not in name and (program is None or (program.is_dir() and not any(program.glob("*.go")))):
        program = console_script(name, project, request) or program
    if program is None:
        hint = did_you_mean(paths[0].name, [path.name for path in paths[0].parent.glob("*")])
        script = "" if os.sep in name or paths[0].suffix else ", and no console script of that name is installed"
        raise WrongCall(f"there is no {paths[0]}{hint}{script}", "correct --program")
    return program


def _choose(job: Job, folders: list[Path]) -> Adapter:
    request = job.request
    if named := str(request["adapter"] or ""):
        if named not in ADAPTERS:
            raise WrongCall(f"there is no adapter {named!r}", f"use one of: {', '.join(ADAPTERS)}")
        return ADAPTERS[named]
    if launches(request["operation"]) and not any(map(request.get, _TARGETS)):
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
    for flag, name in _BY_FLAG.items():
        if request.get(flag):
            return name
    if pid := request.get("pid"):
        try:
            os.kill(pid, 0)
        except (OSError, OverflowError) as error:
            raise WrongCall(f"cannot reach process {request['pid']}: {error}", "check the pid and its owner") from None
        _refuse_a_launcher(pid, job)
        return _adapter_of_process(pid)
    return _adapter_of_file(job.program) if job.program else None


def _refuse_a_launcher(pid: int, job: Job) -> None:
    """Such as uv, a shell or `go run`: not the project's own binary, and the parent of a program that may be."""
    process = processes.find_process(pid)
    if process is None or _adapter_of_process(pid) in _INTERPRETED or _executable(pid).is_relative_to(job.project):
        return
    children = [
        (child.pid, ADAPTERS[name].languages)
        for child in processes.with_descendants(process)[1:]
        if _executable(child.pid) != _executable(pid) and not processes.is_above_us(child.pid)
        if (name := _adapter_of_process(child.pid))
        if name != "lldb" or _executable(child.pid).is_relative_to(job.project)
    ]
    if children:
        named = ", ".join(f"{child} ({language})" for child, language in children[:8])
        raise WrongCall(
            f"process {pid} is {process.name}, and the program is probably its child: {named}",
            f"{job.request['operation']} --pid {children[0][0]}, or add --adapter if {process.name} itself is meant",
        )


def _executable(pid: int) -> Path:
    return Path(os.path.realpath(f"/proc/{pid}/exe"))


def _folder_of(pid: int | None) -> Path | None:
    """A service's working directory is often no project."""
    folder = Path(os.path.realpath(f"/proc/{pid}/cwd"))
    return folder if os.path.isdir(folder) and not Path.home().is_relative_to(folder) else None


def _adapter_of_process(pid: int) -> str | None:
    name = _executable(pid).name
    return next((each for each in _INTERPRETED if name.startswith(each)), None) or _adapter_of_file(
        Path(f"/proc/{pid}/exe")
    )


def _adapter_of_file(program: Path) -> str | None:
    if not os.path.isfile(program):
        return "go" if os.path.isdir(program) and any(program.glob("*.go")) else None
    with program.open("rb") as file:
        head = file.read(8192)
    if head.startswith(_NATIVE):
        return "go" if b"Go\0\0" in head or b"Go build ID" in head else "lldb"
    by_suffix = next((adapter.name for adapter in ADAPTERS.values() if program.suffix in adapter.suffixes), None)
    return by_suffix or ("python" if is_script(program) else None)
