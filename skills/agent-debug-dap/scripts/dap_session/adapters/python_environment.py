"""The Python that runs a project's program, and the console scripts that are installed beside it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from _shared.backend.interpreter import backend_python
from _shared.display.text import listed
from _shared.errors import Unreadable
from _shared.settings import find_backend, project_dependencies, project_name, workspace_of

from ..messages import Request

_MAKES_THE_ENVIRONMENT = {"uv.lock": "uv sync", "poetry.lock": "poetry install", "pdm.lock": "pdm install"}
_ASK_FOR_MISSING = """import sys, importlib.metadata as installed
print(*(name for name in sys.argv[1:] if not list(installed.distributions(name=name))))"""
# Where the interpreter's path is long or has a space, an installer writes a script that sh and Python both run.
_SHEBANG = re.compile(rb"""#!(?:/bin/sh\n'''exec' ["']?(.*?python[^/"' ]*)["' ]|\s*(\S*python[^/\s]*)|.*python)""")


def interpreter(project: Path, request: Request) -> str:
    return _projects_own(project, request) or _on_path()


def interpreter_to_launch(home: Path, project: Path, program: Path | None, request: Request) -> str:
    """A project that is locked but not installed would only stop at a false ModuleNotFoundError."""
    has_own = any((home / name).exists() for name in (".venv", "venv", *_MAKES_THE_ENVIRONMENT)) or workspace_of(home)
    folder = home if has_own else project
    is_installed_elsewhere = program and not program.suffix and not program.is_relative_to(project)
    if program and is_installed_elsewhere and not request["python"] and (own := _named_in(program)):
        return own
    for each in dict.fromkeys((folder, project)):
        if own := _projects_own(each, request):
            return own
    python = _on_path()
    lock = next((name for name in _MAKES_THE_ENVIRONMENT if ((workspace_of(folder) or folder) / name).is_file()), None)
    if lock and (missing := _missing(python, folder, request)):
        raise Unreadable(
            f"the project has {lock} but no environment, and {python} lacks {listed(missing, 200)}",
            f"run `{_MAKES_THE_ENVIRONMENT[lock]}`, or name an interpreter with --python",
        )
    return python


def console_script(name: str, project: Path, request: Request) -> Path | None:
    """Of the project's environment, or else of PATH."""
    folders = [os.path.dirname(interpreter(project, request)), *os.get_exec_path()]
    found = (Path(folder, name) for folder in folders)
    return next((path for path in found if path.is_file() and is_script(path)), None)


def is_script(path: Path) -> bool:
    return _shebang(path) is not None


def _shebang(path: Path) -> re.Match[bytes] | None:
    with path.open("rb") as file:
        return _SHEBANG.match(file.read(1000))


def _named_in(script: Path) -> str | None:
    found = _shebang(script)
    python = os.fsdecode(found[1] or found[2] or b"") if found else ""
    return python if os.access(python, os.X_OK) else None


def _projects_own(project: Path, request: Request) -> str | None:
    found = backend_python(find_backend({"backend": str(project), "python": request.get("python")}))
    return str(found) if found else None


def _on_path() -> str:
    return shutil.which("python3") or shutil.which("python") or sys.executable


def _missing(python: str, folder: Path, request: Request) -> list[str]:
    """A package under `src` cannot be imported until it is installed."""
    own = project_name(folder) if (folder / "src").is_dir() else None
    needed = filter(None, (own, *project_dependencies(folder), "pytest" if request["pytest"] else None))
    asked = subprocess.run([python, "-c", _ASK_FOR_MISSING, *needed], capture_output=True, text=True, cwd="/")
    return asked.stdout.split()
