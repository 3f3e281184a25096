"""Finding the backend's Python, restarting a skill under it, and lending it the pack's packages that it lacks."""

import contextlib
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from .. import OLDEST_PYTHON
from ..errors import STARTED_BY, WrongCall
from ..host.installation import packs_python
from ..settings import Backend, workspace_of

_LENT_FROM = "AGENT_DEBUG_LENT_FROM"
_OURS = (STARTED_BY, _LENT_FROM, "AGENT_DEBUG_LAUNCHED_AS")
# The pack's own dependencies. Never LangGraph: only the backend's copy may speak for the backend.
_LENT = {"psycopg", "psycopg_binary", "typing_extensions", "msgpack", "zstandard", "yaml", "charset_normalizer"}
_LENT |= {"opentelemetry.proto", "google.protobuf", "google._upb"}
_LENT |= {"jsonschema", "jsonschema_specifications", "referencing", "rpds", "attr", "attrs"}


def project_python(folders: Sequence[Path]) -> Path | None:
    """uv's, `.venv`, `venv`, a uv workspace's, the active environment, Poetry's, then one further down."""
    uv_folder = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    environments = []
    for folder in folders:
        environments += [folder / uv_folder] if (folder / "uv.lock").is_file() else []
        environments += [folder / ".venv", folder / "venv"]
    environments += [workspace / uv_folder for workspace in map(workspace_of, folders) if workspace]
    environments += [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    if os.environ.get("CONDA_DEFAULT_ENV") == "base" and os.environ.get("CONDA_PREFIX"):
        environments.pop()  # active in every shell, so it says nothing about this project
    for environment in environments:
        if os.access(environment / "bin/python", os.X_OK):
            return environment / "bin/python"
    for folder in folders:
        if (folder / "poetry.lock").is_file() and shutil.which("poetry"):
            found = _ask(["poetry", "env", "info", "--path"], folder)
            if found and os.access(Path(found, "bin/python"), os.X_OK):
                return Path(found, "bin/python")
    return _only_one_below(folders[-1])


def _only_one_below(project: Path) -> Path | None:
    """As in `backend/api/.venv`. Other parts of a repository have environments too, so it must have LangGraph."""
    if not (project / ".git").exists() and not any(project.glob("*compose*.y*ml")):
        return None
    found = [it / "bin/python" for pattern in ("*/.venv", "*/*/.venv") for it in project.glob(pattern)]
    found = [python for python in found if any(python.parents[1].glob("lib/python*/site-packages/langgraph"))]
    return found[0] if len(found) == 1 else None


def backend_python(backend: Backend) -> Path | None:
    setting = backend.settings.get("python")
    if setting is None:
        return project_python(backend.folders)
    path = setting.path / "bin/python" if setting.path.is_dir() else setting.path
    found = shutil.which(path) or shutil.which(setting.value)
    if found is None:
        raise WrongCall(
            f"{setting.origin}: there is no interpreter at {path}",
            "name the Python that runs your backend, such as .venv/bin/python",
        )
    return Path(found)


def restart_under_backend(backend: Backend, command: Sequence[str]) -> str | None:
    """Replace this process by `command` under the backend's Python. Returns the reason if that one is too old."""
    if STARTED_BY in os.environ:
        sys.meta_path.append(Lender(os.environ.get(_LENT_FROM, "").split(os.pathsep)))
        return None
    lent = packs_packages()
    python = backend_python(backend) or _in_place_of_a_bare_python(lent)
    if python is None or _is_running(python):
        sys.meta_path += [Lender(lent)] if lent else []
        return None
    version = _version(python)
    if version is None:
        raise WrongCall(f"{python} does not run as a Python interpreter", "name the backend's Python with --python")
    if version < OLDEST_PYTHON:
        sys.meta_path += [Lender(lent)] if lent else []
        return (
            f"the backend's interpreter {python} is Python {version[0]}.{version[1]} and the skills need 3.11, "
            f"so {sys.executable} and its packages were used"
        )
    packages = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    environment = {**os.environ, STARTED_BY: sys.executable, _LENT_FROM: os.pathsep.join([*packages, *lent])}
    try:
        os.execve(python, [str(python), *command], environment)
    except OSError as error:
        raise WrongCall(f"cannot start {python}: {error.strerror}", "name the backend's Python with --python") from None


def own_environment(backend: Backend) -> dict[str, str]:
    """For a program that we start: the environment that we were started in."""
    return {name: value for name, value in backend.process_environment.items() if name not in _OURS}


@contextlib.contextmanager
def borrowing() -> Iterator[None]:
    """For importing an optional package of the starting Python's, with whatever it needs that the backend lacks."""
    before = sys.path[:]
    sys.path += [
        folder for finder in sys.meta_path if isinstance(finder, Lender) for folder in finder.folders if folder
    ]
    try:
        yield
    finally:
        sys.path[:] = before


def _in_place_of_a_bare_python(lent: Sequence[str]) -> Path | None:
    """The pack's compiled packages load only in its own release of Python."""
    if not lent or any(f"python{sys.version_info.major}.{sys.version_info.minor}/" in folder for folder in lent):
        return None
    return None if any(map(importlib.util.find_spec, ("langgraph", "psycopg"))) else packs_python()


def _is_running(python: Path) -> bool:
    # Every virtual environment links to the same binary, so its folder is what tells them apart.
    running = Path(sys.executable)
    return python.parent.resolve() == running.parent.resolve() and python.resolve() == running.resolve()


def _version(python: Path) -> tuple[int, int] | None:
    config = python.parent.parent / "pyvenv.cfg"
    found = re.search(r"^version\w* = (\d+)\.(\d+)", config.read_text(), re.MULTILINE) if config.is_file() else None
    probe = [str(python), "-S", "-c", "import sys; print('python %d.%d' % sys.version_info[:2])"]
    found = found or re.fullmatch(r"python (\d+)\.(\d+)", _ask(probe, None))
    return (int(found[1]), int(found[2])) if found else None


def _ask(command: list[str], folder: Path | None) -> str:
    import subprocess  # slow to import, and rarely needed

    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()


def packs_packages() -> list[str]:
    """The folders of the pack's own installation, unless that is the running one."""
    python = packs_python()
    found = [] if python is None else python.parents[1].glob("lib/python*/site-packages")
    return [str(folder) for folder in found if str(folder) not in sys.path]


class Lender:
    """Last in line for an import: offers what the backend lacks from the starting Python or the pack's."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _LENT or name.endswith("__mypyc"):  # mypyc puts a package's compiled part beside it
            return PathFinder.find_spec(name, [os.path.join(folder, *name.split(".")[:-1]) for folder in self.folders])
        # An empty namespace, such as `google`, for a lent package to stand in.
        return ModuleSpec(name, None, is_package=True) if any(it.startswith(f"{name}.") for it in _LENT) else None
