"""Digests of all that an entry depends on, other than its thread. With another digest it is not trusted."""

import contextlib
import functools
import hashlib
import os
import pickle
import site
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import VERSION
from ..backend.interpreter import packs_packages
from ..backend.modules import import_roots
from ..errors import SkillError
from ..events.selection import Selection
from ..sessions.stores import find_store
from ..settings import Backend, Setting

_OWN_CODE = ("reader", "decoder", "saver", "serializer", "span_mapper")
# Any other setting may bear on what a thread is. These name the source, or act on its threads afterwards.
_WITHOUT_BEARING = {
    *("db", "schema", "python", "env_file", "graph", "processes", "activity", "import_may_connect", "app_log", "git"),
    *("merge", "thread_fetcher", "context_builder", "stages", "expected_fields", "caches", "tools", "mcp_servers"),
    *("token_budget", "token_ceiling", "token_jump", "loop_allowances", "prices"),
    *("locks", "progress", "audit", "claims", "agents", "checks"),
}
_VARIABLES = ("LANGGRAPH_AES_KEY", "PGUSER", "PGSERVICE", "PGOPTIONS")


def tie_of(backend: Backend, selection: Selection, options: Mapping[str, Any]) -> str:
    """The role, the settings, the backend's code that reads, its packages, and our release."""
    role = None
    with contextlib.suppress(SkillError):
        address = None if selection.file or selection.url else find_store(backend)
        role = address and address.shown
    return short_digest(
        role,
        [backend.environment.get(name) for name in _VARIABLES],
        {name: backend.get(name) for name in sorted(backend.settings.keys() - _WITHOUT_BEARING)},
        options,
        reading_code(backend),
        backend.env_files if reading_code(backend) else None,
        sys.version,
        _packages_in(site.getsitepackages()),
        _release(),
    )


def reading_code(backend: Backend) -> list[str]:
    """A digest for each function or class of the backend's own that the settings name for reading."""
    return [_code_in(_files_near(backend, backend.settings[name])) for name in _OWN_CODE if name in backend.settings]


def kind_of(question: object) -> str:
    """Under which its answers are kept. A pickle names a function, so the running skill's code counts too."""
    return short_digest(pickle.dumps(question), _skill_and_packages())


@functools.cache
def _release() -> str:
    """By content, as the pack is mostly installed from a commit. It is the same for each way to install it."""
    shared = Path(__file__).parents[1]
    return VERSION + _code_in(file for file in _modules_in(shared) if file.parent != shared / "pack")


@functools.cache
def _skill_and_packages() -> str:
    folder = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve().parent
    files = [file for file in _modules_in(folder) if "_shared" not in file.parts] if folder.name == "scripts" else []
    return short_digest(_code_in(files), _packages_in([*site.getsitepackages(), *packs_packages()]))


def _modules_in(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("*.py") if file.name != "__init__.py")


def _files_near(backend: Backend, setting: Setting) -> Iterator[Path]:
    """Those of the package that it names, and the modules beside that. Nothing is imported to find out more."""
    where = setting.value.rpartition(":")[0]
    top = where.partition("/" if where.removeprefix("./").endswith(".py") else ".")[0]
    for root in import_roots(backend):
        yield from root.glob("*.py")
        yield from (root / top).rglob("*.py") if top.isidentifier() else (root / where).parent.glob("*.py")


def _code_in(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in sorted(map(str, files)):
        with contextlib.suppress(OSError), open(file, "rb") as opened:
            digest.update(opened.read())
    return digest.hexdigest()


def _packages_in(folders: Iterable[str]) -> list[str]:
    """With their versions."""
    names = (name for folder in folders if os.path.isdir(folder) for name in os.listdir(folder))
    return sorted({name for name in names if name.endswith(".dist-info")})


def short_digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
