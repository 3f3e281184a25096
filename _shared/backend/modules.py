"""The folders from which a backend imports, and the names that its files have there."""

import dataclasses
import functools
import importlib.util
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from ..errors import WrongCall
from ..settings import Backend, Setting

_IMPORTED = re.compile(r"^(?:from|import) +(\w+)", re.MULTILINE)


def import_roots(backend: Backend) -> list[Path]:
    declared = [
        entry for entry in backend.langgraph_json.get("dependencies", []) if (backend.root / str(entry)).is_dir()
    ]
    folders = [backend.root, *((backend.root / entry).resolve() for entry in declared), backend.project]
    roots = [root for folder in folders for root in (folder, folder / "src") if root.is_dir()]
    # Inside a package, a module such as `types.py` would hide the standard library's.
    return [root for root in dict.fromkeys(roots) if root == backend.root or not (root / "__init__.py").exists()]


def module_of_file(backend: Backend, setting: Setting) -> tuple[str, list[Path]]:
    """The name under which the application itself imports a file: classes in checkpoints are stored under it.

    Also gives the folders that this put on the import path.
    """
    path = setting.path if setting.path.is_file() else dataclasses.replace(setting, base=backend.root).path
    if not path.is_file():
        raise WrongCall(f"{setting.origin}: there is no file {setting.path}", "correct the path before the colon")
    return _put_on_path(path, backend.project)


@functools.cache  # a second look would take the folders that the first one added for the application's own
def _put_on_path(path: Path, project: Path) -> tuple[str, list[Path]]:
    above_package = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    implied = _root_by_its_imports(path, above_package, project)
    roots = {*map(Path, sys.path), *implied}
    for root in (*path.parents, above_package):
        parts = path.with_suffix("").relative_to(root).parts
        if root in roots and above_package.is_relative_to(root) and all(part.isidentifier() for part in parts):
            break
    added = list(dict.fromkeys((above_package, *implied)))
    sys.path += map(str, added)
    return ".".join(parts).removesuffix(".__init__"), added


def _root_by_its_imports(path: Path, nearest: Path, project: Path) -> list[Path]:
    """`backend/api/graph.py` that imports `api.tools` is run from `backend`, though no settings file lies there."""
    names = set(_IMPORTED.findall(path.read_text(errors="replace"))) - sys.modules.keys()
    unfound = [name for name in names if importlib.util.find_spec(name) is None]
    if nearest == path.parent:  # a module beside it comes first, as for a script
        unfound = [name for name in unfound if not _holds(nearest, name)]
    for folder in path.parents[1:]:
        has_one = any(_holds(folder, name) for name in unfound)
        if has_one and folder.is_relative_to(project) and not (folder / "__init__.py").exists():
            return [folder]
    return []


def _holds(folder: Path, name: str) -> bool:
    return (folder / name).is_dir() or (folder / f"{name}.py").is_file()


def module_is_in(name: str, roots: Iterable[Path]) -> bool:
    *packages, last = name.split(".")
    return any(_holds(root.joinpath(*packages), last) for root in roots)
