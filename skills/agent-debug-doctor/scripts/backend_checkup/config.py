"""A settings block for what was found. It never holds a password."""

import functools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from _shared.backend.candidates import graph_candidates
from _shared.backend.graphs import declared_graphs
from _shared.backend.guard.account import in_guarded_child
from _shared.backend.interpreter import backend_python
from _shared.databases.discovery import find_database
from _shared.databases.urls import SqliteAddress
from _shared.display.masking import mask_text
from _shared.display.secret_names import is_secret_name
from _shared.errors import SkillError
from _shared.settings import Backend

from .records import RECORDS, Found

_PATHS = ("python", "env_file")


def config_lines(backend: Backend) -> Iterator[str]:
    yield f"# For {backend.root.name}/pyproject.toml. In agent-debug.toml, leave the next line out."
    yield "[tool.agent-debug]"
    values = {
        name: _relative(backend, it.path) if name in _PATHS and it.from_flag else it.value
        for name, it in backend.settings.items()
    }
    yield from _database(backend, values.pop("db", None))
    try:
        python = backend_python(backend)
    except SkillError:
        python = None
    if "python" not in values and python and python.is_relative_to(backend.project):
        values["python"] = _relative(backend, python)
    yield from _add_records(backend, values)
    if "graph" not in values:
        graphs = list(declared_graphs(backend)) or [it.target for it in graph_candidates(backend) if not it.needs]
        if len(graphs) == 1:
            values["graph"] = graphs[0]
        else:
            yield from (f"# graph = {_toml(it)}" for it in graphs[:10] or ["package.module:attribute"])
    for name, value in values.items():
        is_safe = _toml(value) == _toml(value, masked=True)
        yield (
            f"{name} = {_toml(value)}" if is_safe else f"# {name} = {_toml(value, masked=True)}  # put the secret back"
        )


def _add_records(backend: Backend, values: dict[str, Any]) -> Iterator[str]:
    """Adds what was discovered or switched off. Rivals are given as comments, to choose from."""
    for setting in sorted(backend.switched_off):
        _set_default(values, setting, False)
    for record in RECORDS.values():
        try:
            names = list(Found(*in_guarded_child(functools.partial(record.probe, backend))).names)
        except SkillError:  # the report says why
            continue
        if record.rotates:
            if names and record.setting not in values:
                yield f"# {record.setting} = {_toml(names[:10])}  # found without it, and so are later files"
        elif len(names) == 1 or (names and record.takes_list):
            _set_default(values, record.setting, names if names[1:] else names[0])
        else:
            yield from (f"# {record.setting} = {_toml(name)}" for name in names)


def _set_default(values: dict[str, Any], setting: str, value: Any) -> None:
    section, _, name = setting.rpartition(".")
    if section:
        values[section] = {name: value, **values.get(section, {})}
    else:
        values.setdefault(name, value)


def _database(backend: Backend, named: str | None) -> Iterator[str]:
    try:
        address = find_database(backend)
    except SkillError as error:
        yield f"# {mask_text(error.cause)[:600]}"
        address = None
    variable = re.match(r"(\w+) in (the environment|.*\.env.*)", address.origin) if address else None
    if named and re.fullmatch(r"\$\{?\w+\}?", named):
        yield f"db = {_toml(named)}"
    elif variable and not named:
        yield f'db = "${{{variable[1]}}}"'
    elif isinstance(address, SqliteAddress):
        yield f"db = {_toml(_relative(backend, address.path))}"
    else:
        found = f"  # {address.shown} was found by {address.origin}" if address else ""
        yield f'# db = "${{DATABASE_URL}}"{found}'


def _relative(backend: Backend, path: os.PathLike[str]) -> str:
    relative = os.path.relpath(path, backend.root)
    return os.fspath(path) if relative.startswith("../..") else relative


def _toml(value: Any, masked: bool = False) -> str:
    if isinstance(value, dict):
        pairs = (
            f"{json.dumps(key)} = "
            f"{_toml('***' if masked and is_secret_name(key) and isinstance(it, str) else it, masked)}"
            for key, it in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(_toml(it, masked) for it in value)}]"
    return json.dumps(mask_text(value) if masked and isinstance(value, str) else value, ensure_ascii=False, default=str)
