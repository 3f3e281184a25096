"""The backend's folder, and what flags, settings files, langgraph.json and .env files say about it."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .errors import SkillError, WrongCall, did_you_mean
from .files import env
from .files.decoding import read_text

KNOWN_SETTINGS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("graph", "db", "schema", "python", "env_file", "step_key", "messages_key"), str),
    **dict.fromkeys(("reader", "decoder", "saver", "serializer"), str),
    **dict.fromkeys(("table", "thread_column", "blob_column", "time_column"), str),
    **dict.fromkeys(("merge", "thread_fetcher", "context_builder", "stages"), str),
    **dict.fromkeys(("trace_service", "thread_attribute", "span_mapper"), str),
    **dict.fromkeys(("traces", "app_log", "tools", "unknown_tool_replies"), (str, list)),
    "git": str,
    "failed_results": (str, list, dict),
    **dict.fromkeys(("token_budget", "token_ceiling", "token_jump", "processes"), int),
    "expected_fields": list,
    "import_may_connect": bool,
    **dict.fromkeys(("caches", "span_nodes", "activity", "loop_allowances", "mcp_servers", "prices"), dict),
    **dict.fromkeys(("locks", "progress", "audit", "claims", "agents", "checks"), dict),
}
# Each is found where no setting names it, unless that setting is false.
DISCOVERIES = (
    *("traces", "app_log", "git"),
    *("activity.table", "audit.table", "locks.table", "progress.table", "claims.tables"),
)
_KINDS: dict[object, str] = {list: "a list", dict: "a table", int: "a whole number", bool: "true or false"}
_PROJECT_MARKERS = (
    "agent-debug.toml",
    "langgraph.json",
    "aegra.json",
    "pyproject.toml",
    "setup.py",
    "requirements.txt",
    ".git",
)
_STAGE_VARIABLES = ("APP_ENV", "ENVIRONMENT", "ENV", "STAGE")
_NAMED_ENV = ("?*.env", "env/?*.env", "envs/?*.env")
_TEMPLATES = {"example", "sample", "template", "dist", "bak", "old", "vault", "enc"}


@dataclass(frozen=True)
class Setting:
    value: Any
    origin: str  # the flag or file that gave it
    base: Path  # what a relative path in it starts from

    @property
    def from_flag(self) -> bool:
        return self.origin.startswith("--")

    @property
    def values(self) -> list[str]:
        """Of a setting that takes one string or several."""
        return [self.value] if isinstance(self.value, str) else [str(item) for item in self.value]

    @property
    def path(self) -> Path:
        return Path(os.path.normpath(self.base / os.path.expanduser(self.value)))


class UnknownSetting(str):
    """The warning about one."""

    name: str


@dataclass(frozen=True)
class Backend:
    root: Path
    project: Path  # the root, or the folder above it when the application lives under backend/
    settings: Mapping[str, Setting]
    langgraph_json: Mapping[str, Any]
    process_environment: Mapping[str, str]  # as it was before any .env file was loaded
    timeout: float
    warnings: tuple[str, ...]
    failures: list[SkillError] = field(default_factory=list)  # of optional code of the backend's, met while reading
    switched_off: frozenset[str] = frozenset()  # of the DISCOVERIES
    today: "Backend | None" = None  # if the folders above hold another version of its code

    @property
    def checkout(self) -> "Backend":
        """In the user's own folder, where its data and its environment are, whichever version of the code runs."""
        return self.today or self

    @property
    def unknown_settings(self) -> list["UnknownSetting"]:
        return [warning for warning in self.warnings if isinstance(warning, UnknownSetting)]

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys((self.root, self.project)))

    @cached_property
    def folders_upwards(self) -> list[Path]:
        """Its folders, and those above them as far as the top of its repository."""
        top = next((folder for folder in (self.root, *self.root.parents) if os.path.exists(folder / ".git")), None)
        above = [folder for folder in self.root.parents if top and top != Path.home() and folder.is_relative_to(top)]
        return list(dict.fromkeys((*self.folders, *above)))

    def table(self, name: str, known: Mapping[str, Any]) -> dict[str, Any]:
        """A setting that is a table, checked; empty if it is not set."""
        return checked_table(self.settings[name], known) if name in self.settings else {}

    def get(self, name: str) -> Any:
        return self.settings[name].value if name in self.settings else None

    def is_flagged(self, name: str) -> bool:
        """Whether a flag gave that setting."""
        return name in self.settings and self.settings[name].from_flag

    @cached_property
    def env_files(self) -> dict[str, dict[str, str]]:
        """The variables of each environment file in use, by file name, the strongest first."""
        if self.today:
            return self.today.env_files
        named = self.langgraph_json.get("env")
        if isinstance(named, dict) and "env_file" not in self.settings:
            return {"langgraph.json": {name: str(value) for name, value in named.items()}, **self._read(self._usual())}
        if setting := self.settings.get("env_file"):
            return self._read([setting.path])
        if isinstance(named, str) and (self.root / named).is_file():
            return self._read([self.root / named])
        return self._read(self._usual())

    @cached_property
    def other_env_files(self) -> dict[str, dict[str, str]]:
        """The `.env.<stage>` and `<name>.env` files that nothing selects."""
        found = self.checkout._read(self.checkout._stage_files())
        return {name: variables for name, variables in found.items() if name not in self.env_files}

    @cached_property
    def environment(self) -> dict[str, str]:
        """What the backend's code is given. Of several stage files none is taken unless one is selected."""
        files = self.env_files or (self.other_env_files if len(self.other_env_files) == 1 else {})
        merged = {name: value for variables in reversed(files.values()) for name, value in variables.items()}
        return {**merged, **self.process_environment}

    def _usual(self) -> list[Path]:
        stages = [self.process_environment[name] for name in _STAGE_VARIABLES if name in self.process_environment]
        names = [*(f".env.{stage}" for stage in stages), ".env.local", ".env"]
        return [folder / name for folder in self.folders for name in names if (folder / name).is_file()]

    def _stage_files(self) -> list[Path]:
        paths = [path for folder in self.folders for path in sorted(folder.glob(".env*"))]
        paths = [path for path in paths if path.name.startswith(".env.") or path.name == ".env"]
        paths += [path for folder in self.folders for form in _NAMED_ENV for path in sorted(folder.glob(form))]
        return [path for path in paths if path.is_file() and not _TEMPLATES & set(path.name.split("."))]

    def _read(self, paths: list[Path]) -> dict[str, dict[str, str]]:
        return {os.path.relpath(path, self.root): env.read(path, self.process_environment) for path in paths}


def find_backend(flags: Mapping[str, Any] | None = None) -> Backend:
    """Read the settings. A flag with a setting's name wins over agent-debug.toml, and that over pyproject.toml."""
    flags = flags or {}
    project = _project_folder(flags.get("backend"))
    nested = not (project / "langgraph.json").is_file() and (project / "backend/langgraph.json").is_file()
    root = project / "backend" if nested else project
    if root.name == "backend" and (root / "langgraph.json").is_file() and not (root / ".git").exists():
        project = root.parent
    settings: dict[str, Setting] = {}
    switches: dict[str, bool] = {}
    warnings: list[str] = []
    for folder in dict.fromkeys((project, root)):
        for path in (folder / "pyproject.toml", folder / "agent-debug.toml"):
            table = _table_in(path)
            own_switches = _take_switches(table)
            switches |= own_switches
            settings = {name: setting for name, setting in settings.items() if own_switches.get(name, True)}
            settings |= _settings_in(table, path, warnings)
    for name in KNOWN_SETTINGS:
        if flags.get(name) is not None:
            if flags[name] == "":
                raise WrongCall(f"--{name.replace('_', '-')} is empty", "give it a value; is a shell variable unset?")
            settings[name] = Setting(flags[name], f"--{name.replace('_', '-')}", Path.cwd())
    timeout = flags["timeout"].total_seconds() if flags.get("timeout") else 30.0
    manifest = _langgraph_json(manifest_in(root), warnings)
    switched_off = frozenset(name for name, is_on in switches.items() if not is_on)
    return Backend(root, project, settings, manifest, dict(os.environ), timeout, tuple(warnings), [], switched_off)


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


def project_name(folder: Path) -> str | None:
    """Under which its pyproject.toml has it installed."""
    with contextlib.suppress(OSError, SkillError, ValueError, LookupError, TypeError):
        document = tomllib.loads(read_text(folder / "pyproject.toml"))
        about = document["project"] if "name" in document.get("project", ()) else document["tool"]["poetry"]
        return str(about["name"])
    return None


def project_dependencies(folder: Path) -> list[str]:
    """The names of those that its pyproject.toml needs on every platform."""
    with contextlib.suppress(OSError, SkillError, ValueError, LookupError, TypeError):
        requirements = tomllib.loads(read_text(folder / "pyproject.toml"))["project"]["dependencies"]
        return [re.split(r"[^\w.-]", each.strip())[0] for each in requirements if ";" not in each]
    return []


def manifest_in(root: Path) -> Path:
    """Aegra's file has the layout of LangGraph's."""
    ours, aegras = root / "langgraph.json", root / "aegra.json"
    return aegras if aegras.is_file() and not ours.is_file() else ours


def checked_table(setting: Setting, known: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that is a table, with each entry's name and type checked."""
    if not isinstance(setting.value, dict):
        raise WrongCall(f"{setting.origin} is not a table", "write it as a table")
    table = {name.replace("-", "_"): value for name, value in setting.value.items()}
    for name, value in table.items():
        if name not in known:
            cause = f"{setting.origin}: unknown setting {name!r}{did_you_mean(name, known)}"
            raise WrongCall(cause, f"it takes: {', '.join(known)}")
        if not isinstance(value, known[name]):
            kind = _KINDS.get(known[name], "a quoted string")
            raise WrongCall(f"{setting.origin}: {name} is not {kind}", f"write it as {kind}")
    return table


def _project_folder(named: str | None) -> Path:
    if named is not None:
        folder = Path(named).expanduser().resolve()
        if not folder.is_dir():
            raise WrongCall(f"--backend: {folder} is not a folder", "give the folder of your application")
        return folder
    here = Path.cwd()
    for folder in (here, *here.parents):
        if any(os.path.exists(folder / name) for name in (*_PROJECT_MARKERS, "backend/langgraph.json")):
            return folder
        if folder == here and os.path.isfile(folder / ".env"):
            return folder
    return here


def _table_in(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise WrongCall(f"{path} is not valid TOML: {error}", "correct that line") from None
    table: dict[str, Any] = document.get("tool", {}).get(
        "agent-debug", {} if path.name == "pyproject.toml" else document
    )
    return table


def _take_switches(table: dict[str, Any]) -> dict[str, bool]:
    """For each discovery that the table sets, whether it is on. A true or false is taken out, as it names nothing."""
    switches = {}
    for discovery in DISCOVERIES:
        section, _, name = discovery.rpartition(".")
        entries = table.get(section) if section else table
        if not isinstance(entries, dict):
            continue
        for spelled in entries.keys() & {name, name.replace("_", "-")}:
            switches[discovery] = entries.pop(spelled) if isinstance(entries[spelled], bool) else True
    return switches


def _settings_in(table: Mapping[str, Any], path: Path, warnings: list[str]) -> dict[str, Setting]:
    found = {}
    for spelled, value in table.items():
        name = spelled.replace("-", "_")
        if name not in KNOWN_SETTINGS:
            warning = UnknownSetting(f"{path.name}: unknown setting {spelled!r}{did_you_mean(name, KNOWN_SETTINGS)}")
            warning.name = name
            warnings.append(warning)
        elif not isinstance(value, KNOWN_SETTINGS[name]):
            kind = _KINDS.get(KNOWN_SETTINGS[name], "a quoted string")
            raise WrongCall(f"{path}: {spelled} is not {kind}", f"write it as {kind}")
        else:
            found[name] = Setting(value, f"{spelled} in {path.name}", path.parent)
    return found


def _langgraph_json(path: Path, warnings: list[str]) -> Mapping[str, Any]:
    if not path.is_file():
        return {}
    try:
        document = json.loads(read_text(path))
    except ValueError as error:
        warnings.append(f"{path.name} was ignored, as it is not valid JSON: {error}")
        return {}
    return document if isinstance(document, dict) else {}
