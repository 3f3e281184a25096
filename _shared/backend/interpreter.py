"""Finding the backend's Python, and restarting a skill under it."""

import contextlib
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from .. import OLDEST_PYTHON
from ..errors import STARTED_BY, WrongCall
from ..settings import Backend

_LENT_FROM = "AGENT_DEBUG_LENT_FROM"
_OURS = (STARTED_BY, _LENT_FROM, "AGENT_DEBUG_LAUNCHED_AS")
# The pack's own dependencies. Never LangGraph: only the backend's copy may speak for the backend.
_LENT = {"psycopg", "psycopg_binary", "typing_extensions", "msgpack", "zstandard"}
_LENT |= {"opentelemetry.proto", "google.protobuf", "google._upb"}
_LENT |= {"jsonschema", "jsonschema_specifications", "referencing", "rpds", "attr", "attrs"}


def project_python(folders: Sequence[Path]) -> Path | None:
    """`.venv`, `venv`, a uv workspace's, the active environment, then Poetry's."""
    environments = [folder / name for folder in folders for name in (".venv", "venv")]
    uv_folder = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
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
    return None


def workspace_of(folder: Path) -> Path | None:
    """The uv workspace that has this folder as a member."""
    for root in folder.parents:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            workspace = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["uv"]["workspace"]
            members, excluded = (
                {path for pattern in workspace.get(key, ()) for path in root.glob(pattern)}
                for key in ("members", "exclude")
            )
            return root if folder in members - excluded else None
    return None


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
        sys.meta_path.append(_Lender(os.environ.get(_LENT_FROM, "").split(os.pathsep)))
        return None
    python = backend_python(backend)
    if python is None or _is_running(python):
        return None
    version = _version(python)
    if version is None:
        raise WrongCall(f"{python} does not run as a Python interpreter", "name the backend's Python with --python")
    if version < OLDEST_PYTHON:
        return (
            f"the backend's interpreter {python} is Python {version[0]}.{version[1]} and the skills need 3.11, "
            f"so {sys.executable} and its packages were used"
        )
    packages = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    environment = {**os.environ, STARTED_BY: sys.executable, _LENT_FROM: os.pathsep.join(packages)}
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
    sys.path += filter(None, os.environ.get(_LENT_FROM, "").split(os.pathsep))
    try:
        yield
    finally:
        sys.path[:] = before


class _Lender:
    """Last in line for an import: offers what the backend lacks from the Python that started the skill."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _LENT:
            return PathFinder.find_spec(name, [os.path.join(folder, *name.split(".")[:-1]) for folder in self.folders])
        # An empty namespace, such as `google`, for a lent package to stand in.
        return ModuleSpec(name, None, is_package=True) if any(it.startswith(f"{name}.") for it in _LENT) else None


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
